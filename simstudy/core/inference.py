"""The one rule for intervals and p values, by z or by t, and the Wald test."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

_RIDGE = 1e-12  # makes V invertible where quantities are redundant, and V_g is zero there too


def total(terms: Iterable[np.ndarray]) -> np.ndarray:
    """Add in order along the first axis. NumPy's sum would add a batch of one in another order."""
    if isinstance(terms, np.ndarray) and len(terms) ** 2 > 16 * terms.size > 0:  # many short terms
        return terms.cumsum(axis=0)[-1]
    return reduce(np.add, terms)


def critical_value(alpha: float, df: np.ndarray | None = None) -> Any:
    """The two-sided critical value of t where there is a `df`, and of z elsewhere."""
    from scipy.special import ndtri, stdtrit

    z = -ndtri(alpha / 2)
    return z if df is None else np.where(np.isnan(df), z, -stdtrit(df, alpha / 2))


def deviate(estimate: np.ndarray, se: np.ndarray, null: np.ndarray | float = 0.0) -> np.ndarray:
    """(estimate - null) / se. A standard error of 0 gives no test."""
    return (estimate - null) / np.where(se > 0, se, np.nan)


def two_sided_p(statistic: np.ndarray, df: np.ndarray | None = None) -> np.ndarray:
    """By t where there is a `df`, and by z elsewhere."""
    from scipy.special import ndtr, stdtr

    below = -np.abs(statistic)
    tail = ndtr(below) if df is None else np.where(np.isnan(df), ndtr(below), stdtr(df, below))
    return 2 * tail


def satterthwaite(variances: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The degrees of freedom of a sum of independent variances, along the first axis."""
    return total(variances) ** 2 / total(variances**2 / df)


def wald_statistic(
    mean: np.ndarray, covariance: np.ndarray, df: np.ndarray, floor: np.ndarray | float
) -> np.ndarray:
    """m' V^+ m for `mean` (reps, k) and `covariance` (reps, k, k), on V's `df` largest axes.

    It is NaN where V is unknown, or where the variance on one of those axes is at most `floor`.
    """
    known = np.isfinite(covariance).all((1, 2))
    variances, axes = np.linalg.eigh(np.where(known[:, None, None], covariance, 0))
    variances[np.arange(mean.shape[1]) < mean.shape[1] - df[:, None]] = np.inf
    variances[~known | (variances.min(1) <= floor)] = np.nan
    rotated = total(mean.T[:, None] * axes.transpose(1, 2, 0))
    return total((rotated / np.sqrt(variances.T)) ** 2)


class Joint(NamedTuple):
    """The covariance matrix V of k quantities, which is a sum of parts V_g."""

    covariance: np.ndarray  # (reps, k, k)
    traces: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    """Given A (reps, k, k), tr(A V_g) and tr((A V_g)^2), each (groups, reps)."""

    @classmethod
    def of(cls, parts: np.ndarray) -> "Joint":
        """`parts` is (k, k, groups, reps)."""

        def traces(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            m = total(a.T[:, i, None, None] * part for i, part in enumerate(parts))
            return total(m[i, i] for i in range(len(m))), total(total(m * m.swapaxes(0, 1)))

        return cls(total(np.moveaxis(parts, 2, 0)).T, traces)


def welch_p(w: np.ndarray, q: np.ndarray, joint: Joint, part_df: np.ndarray) -> np.ndarray:
    """Refer the Wald statistic W, on q df, to a multiple of F with the same two moments.

    The parts V_g of the `joint` covariance V have `part_df` f_g (groups, reps). Let
    M_g = V^+ V_g, a = sum of tr(M_g)^2 / f_g and b = sum of tr(M_g^2) / f_g. To order 1 / f_g,

        E W = q + 2b,    E W^2 = q (q + 2) + 2a + 4 (q + 3) b

    as for c q F(q, v) with v = q (q + 2) / (a + 2b) and c = 1 + 2b / q - 2 / v. This is the usual
    F test for one group, Welch's t test for one quantity, and Welch's ANOVA for groups' means.
    """
    from scipy.special import fdtrc

    sd = np.sqrt(joint.covariance.diagonal(0, 1, 2))
    scale = sd[:, None] * sd[:, :, None]
    correlations = np.where(np.isfinite(w)[:, None, None], joint.covariance / scale, 0)
    traces, squares = joint.traces(
        np.linalg.inv(correlations + _RIDGE * np.eye(sd.shape[1])) / scale
    )
    a, b = total(traces**2 / part_df), total(squares / part_df)
    v = q * (q + 2) / (a + 2 * b)
    return fdtrc(q, v, w / (q + 2 * b - 2 * q / v))
