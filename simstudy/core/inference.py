"""The one rule for intervals and p values, by z or by t, and the Wald test."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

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


def welch_p(w: np.ndarray, q: np.ndarray, parts: np.ndarray, part_df: np.ndarray) -> np.ndarray:
    """Refer the Wald statistic W, on q df, to a multiple of F with the same two moments.

    V is the sum of the `parts` V_g (k, k, groups, reps), on `part_df` f_g (groups, reps). Let
    M_g = V^+ V_g, a = sum of tr(M_g)^2 / f_g and b = sum of tr(M_g^2) / f_g. To order 1 / f_g,

        E W = q + 2b,    E W^2 = q (q + 2) + 2a + 4 (q + 3) b

    as for c q F(q, v) with v = q (q + 2) / (a + 2b) and c = 1 + 2b / q - 2 / v. This is the usual
    F test for one group, Welch's t test for one quantity, and Welch's ANOVA for groups' means.
    """
    from scipy.special import fdtrc

    size, sd = len(parts), np.sqrt(total(parts.diagonal()).T)
    parts = np.where(np.isfinite(w), parts / (sd[:, None] * sd)[:, :, None], 0)
    inverse = np.linalg.inv(total(np.moveaxis(parts, 2, 0)).T + _RIDGE * np.eye(size)).T
    m = total(inverse[:, i, None, None] * parts[i] for i in range(size))
    a = total(total(m[i, i] for i in range(size)) ** 2 / part_df)
    b = total(total(total(m * m.swapaxes(0, 1))) / part_df)
    v = q * (q + 2) / (a + 2 * b)
    return fdtrc(q, v, w / (q + 2 * b - 2 * q / v))
