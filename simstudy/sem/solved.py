"""The solution of a structural equation model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from simstudy.core.sample import Sample
from simstudy.core.solution import Gradient, Solution
from simstudy.sem.deferred import reflected
from simstudy.sem.impact.names import catalogue
from simstudy.sem.quantities import DenseGradient, Quantity
from simstudy.sem.slopes import quantities_at
from simstudy.sem.table import ParameterTable


@dataclass(frozen=True)
class Solved(Solution[ParameterTable]):
    """`theta` holds the free parameters. The quantities are parameters, `:=` lines and `std()`."""

    sizes: np.ndarray | None = field(default=None, kw_only=True)  # (reps, groups)

    def among(self, sample: Sample) -> Self:
        """With the sizes of the sample's groups, if the option `impact` needs them."""
        if self.table.impact is None or self.table.impact.options.shares:
            return self
        observed = self.table.layout.observed
        if sample.make_rows is None:
            return replace(self, sizes=sample.moments(observed).counts)
        is_member = sample.rows(observed).group[..., None] == np.arange(self.table.groups)
        return replace(self, sizes=is_member.sum(axis=1, dtype=float))

    def values(self, names: Sequence[str]) -> list[np.ndarray]:
        """The quantities alone, which spares those of `impact` their costly gradients."""
        impacts = [name for name in names if name in catalogue(self.table)]
        others = [name for name in names if name not in impacts]
        found = {n: value for n, (value, _) in zip(others, self.quantities(others), strict=True)}
        if impacts:
            from simstudy.sem.impact.values import values_at  # late, since few analyses need it

            rows = self.table.row_values(self.theta)
            found |= zip(impacts, values_at(self.table, impacts, rows, self.sizes), strict=True)
        return [found[name] for name in names]

    def quantities(self, names: Sequence[str]) -> list[Quantity]:
        at = {parameter: position for position, parameter in enumerate(self.wanted)}
        found = quantities_at(self.table, self.theta, names, self.sizes)
        return [
            (value, type(by_free)({at[f]: slope for f, slope in by_free.items()}))
            for value, by_free in found
        ]

    def covariance(self, first: Gradient, second: Gradient) -> np.ndarray:
        if not (isinstance(first, DenseGradient) and first and first is second):
            return super().covariance(first, second)
        at = np.fromiter(first, int)
        slopes = np.ascontiguousarray(np.array([*first.values()]).T)[:, None]
        halfway = np.vecdot(self.parts.take(at, 2).take(at, 3), slopes[:, :, None])
        # Where tied parameters cancel, rounding can leave a variance just below 0.
        return abs((halfway * slopes).sum(axis=2).T)

    def reflected(self, signs: np.ndarray) -> Self:
        """The same solution with its parameters multiplied by `signs`, (reps, free)."""
        parts = reflected(self.parts, signs[:, list(self.wanted)])
        return replace(self, theta=self.theta * signs, parts=parts)


def variances_given_paths(
    table: ParameterTable, group: int, effects: np.ndarray, sample: np.ndarray
) -> np.ndarray:
    """The observed variables' variances, then the latent ones' by least squares.

    Given the paths, T S T' is linear in S. It is fitted to the correlations, so that the result
    does not depend on units.
    """
    is_path, row, column = table.positions.T
    row, column, fixed = row[is_path == 0], column[is_path == 0], table.fixed[group, is_path == 0]
    p, free, sd = len(sample), np.isnan(fixed), np.sqrt(sample.diagonal())
    t, halves = effects[:p] / sd[:, None], np.where(row == column, 0.5, 1)
    products = t[:, None, row] * t[None, :, column] * halves
    design = (products + products.swapaxes(0, 1)).reshape(p * p, -1)
    target = (sample / np.outer(sd, sd)).ravel() - design @ np.nan_to_num(fixed)
    norms = np.linalg.norm(design[:, free], axis=0) + 1e-300
    solution, _, rank, _ = np.linalg.lstsq(design[:, free] / norms, target)
    fixed[free] = solution / norms if rank == free.sum() else np.nan
    variances = (2 * halves * effects[:, row] * effects[:, column]) @ fixed
    return np.concatenate([sample.diagonal(), variances[p:]])
