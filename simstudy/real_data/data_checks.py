"""Why no model can be fitted to a group: too few rows, or a constant or collinear variable."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from simstudy.real_data.dataset import Dataset

Fault = tuple[int, int, str, str]
"""A cohort, a group, a status and the reason."""


def faults(data: "Dataset") -> Iterator[Fault]:
    """The plainest faults come first."""
    yield from _too_small(data)
    n, means, variances = data.margins
    # A constant's variance is the rounding error of its mean, which grows with n.
    for c, g, i in np.argwhere(~(variances > (n * 1e-16 * means) ** 2)).tolist():
        fault = "is constant" if n[c, g, i] else "has no values"
        yield c, g, "singular", f"'{data.variables[i]}' {fault}"
    yield from _collinear(data)


def _too_small(data: "Dataset") -> Iterator[Fault]:
    p = len(data.variables)
    for c, g in np.argwhere(data.counts <= p).tolist():
        if data.rows and not data.counts[c, g] and len(data.counts) == 1:
            values = data.rows.values[0, data.source.groups.codes == g]
            for i in np.flatnonzero(np.isnan(values).all(axis=0)):
                yield c, g, "too_small", f"'{data.variables[i]}' has no values"
        few = f"{p} variables need more than the {data.counts[c, g]:.0f} usable rows"
        yield c, g, "too_small", few if data.counts[c, g] else "there are no usable rows"


def _collinear(data: "Dataset") -> Iterator[Fault]:
    """The groups whose correlation matrix is singular, and the variables that make it so."""
    complete, _, covariances = data.moments
    with np.errstate(all="ignore"):
        sd = np.sqrt(covariances.diagonal(0, 2, 3))
        correlations = covariances / sd[..., None] / sd[..., None, :]
    # Under FIML, a few complete rows say nothing about the rest.
    p = len(data.variables)
    telling = np.isfinite(correlations).all(axis=(2, 3)) & (
        complete > np.maximum(data.counts / 2, p)
    )
    correlations[~telling] = np.eye(p)
    for c, g in np.argwhere(np.linalg.eigvalsh(correlations)[..., 0] < 1e-10).tolist():
        roots, axes = np.linalg.eigh(correlations[c, g])
        weights = abs(axes[:, 0])
        names = ", ".join(np.compress(weights > 0.01 * weights.max(), data.variables))
        cause = f"{names} are collinear"
        if roots[0] < -1e-8:
            cause = f"no data could have these correlations of {names}"
        whose = "published" if data.rows is None else "sample"
        yield c, g, "singular", f"the {whose} covariance matrix is not positive definite: {cause}"
