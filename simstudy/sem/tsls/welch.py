"""A joint test's p value when its covariance matrix is a sum of estimated parts, one per group."""

from collections.abc import Iterable

import numpy as np

from simstudy.core.estimates import Test

_RIDGE = 1e-12  # makes V invertible where quantities are redundant, and V_g is zero there too


@np.errstate(all="ignore")
def welch_p(wald: Test, parts: np.ndarray, part_df: np.ndarray) -> np.ndarray:
    """Refer the Wald statistic W, on q df, to a multiple of F with the same two moments.

    With the `parts` V_g (k, k, groups, reps) on `part_df` f_g (groups, reps), let M_g = V^+ V_g,
    a = sum of tr(M_g)^2 / f_g and b = sum of tr(M_g^2) / f_g. To order 1 / f_g,

        E W = q + 2b,    E W^2 = q (q + 2) + 2a + 4 (q + 3) b

    as for c q F(q, v) with v = q (q + 2) / (a + 2b) and c = 1 + 2b / q - 2 / v. This is the usual
    F test for one group, Welch's t test for one quantity, and Welch's ANOVA for groups' means.
    """
    from scipy.special import fdtrc

    q, size = wald.df, len(parts)
    sd = np.sqrt(_sum(parts.diagonal()).T)
    parts = np.where(np.isfinite(wald.statistic), parts / (sd[:, None] * sd)[:, :, None], 0)
    inverse = np.linalg.inv(_sum(np.moveaxis(parts, 2, 0)).T + _RIDGE * np.eye(size)).T
    m = _sum(inverse[:, i, None, None] * parts[i] for i in range(size))
    a = _sum(_sum(m[i, i] for i in range(size)) ** 2 / part_df)
    b = _sum(_sum(_sum(m * m.swapaxes(0, 1))) / part_df)
    v = q * (q + 2) / (a + 2 * b)
    return fdtrc(q, v, wald.statistic / (q + 2 * b - 2 * q / v))


def _sum(terms: Iterable[np.ndarray]) -> np.ndarray:
    """Added in order, along the first axis. NumPy would add a batch of one in another order."""
    return np.asarray(sum(terms))
