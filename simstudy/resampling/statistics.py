"""Intervals and p values from resampled statistics (Davison and Hinkley, 1997).

Arrays are (quantities, resamples) or (quantities,). A resample that failed is NaN.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from simstudy.core.inference import wald_statistic
from simstudy.resampling.draws import Folds

_TIES = 1e-9  # statistics this close, relative to their size, differ by rounding alone


def successes(resampled: np.ndarray) -> np.ndarray:
    return (~np.isnan(resampled)).sum(axis=-1)


def mean_and_sd(resampled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The SD of a constant is exactly 0."""
    count, least = successes(resampled), np.fmin.reduce(resampled, axis=1)
    above = resampled - least[:, None]
    mean = np.nansum(above, axis=1) / count
    return least + mean, np.sqrt(np.nansum((above - mean[:, None]) ** 2, axis=1) / (count - 1))


def wald(resampled: np.ndarray, estimate: np.ndarray, df: float) -> float:
    """m' V^+ m, where V is the covariance matrix of resamples that all succeeded."""
    covariance = np.atleast_2d(np.cov(resampled))
    sd = np.sqrt(covariance.diagonal())
    correlations = covariance / sd / sd[:, None]
    return wald_statistic((estimate / sd)[None], correlations[None], np.array([df]), 1e-12)[0]


def median_bias(resampled: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """z0, the normal quantile of the share of resamples below the estimate. Ties count half."""
    signs = np.nansum(np.sign(estimate[:, None] - resampled), axis=1)
    return ndtri((1 + signs / successes(resampled)) / 2)


def acceleration(deleted: np.ndarray, folds: Folds) -> np.ndarray:
    """a = sum u^3 / (6 (sum u^2)^1.5), from the estimates with each fold `deleted`.

    u = (1 - d / n) (the stratum's mean - the estimate) is the influence of d of its n units.
    """
    u = np.empty_like(deleted)
    for stratum in np.unique(folds.stratum):
        own = deleted[:, folds.stratum == stratum]
        u[:, folds.stratum == stratum] = mean_and_sd(own)[0][:, None] - own
    u = np.nan_to_num(u * folds.kept)
    squares = (u * u).sum(axis=1)
    return np.where(squares > 0, (u * u * u).sum(axis=1) / (6 * squares**1.5), 0)


def limits(
    resampled: np.ndarray, alpha: float, z0: np.ndarray, a: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The BCa interval. It is the BC interval if a = 0, and the percentile one if z0 = 0 too.

    The limit with nominal quantile z is at Phi(z0 + w / (1 - a w)), for w = z0 + z. Of B ordered
    resamples, that with a tail t is number floor((B + 1) t) from its end.
    """
    ordered, count = np.sort(resampled, axis=1), successes(resampled)
    found = []
    for side in 1, -1:
        w = z0 + side * ndtri(alpha / 2)
        tail = ndtr(side * (z0 + w / np.maximum(1 - a * w, 0)))
        rank = np.clip(np.floor((count + 1) * np.nan_to_num(tail) + 1e-9), 1, count).astype(int)
        limit = ordered[np.arange(len(count)), rank - 1 if side == 1 else count - rank]
        found.append(np.where(np.isfinite(z0 + a), limit, np.nan))
    return found[0], found[1]


def inverted(resampled: np.ndarray, null: np.ndarray, z0: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The least alpha at which `limits` leave out `null`: their formula, solved for z.

    It is at least 2 / (B + 1), since the resamples say nothing of thinner tails.
    """
    count, tails = successes(resampled), []
    for side in 1, -1:
        beyond = (side * resampled <= side * null[:, None]).sum(axis=1)
        v = side * ndtri(np.minimum(beyond + 1, count + 0.5) / (count + 1)) - z0
        tails.append(ndtr(side * (v / np.maximum(1 + a * v, 0) - z0)))
    return np.clip(2 * np.minimum(*tails), 2 / (count + 1), 1)


def agreeing(p: np.ndarray, rejected: np.ndarray, alpha: float) -> np.ndarray:
    """`p` on the side of alpha that the interval decides.

    The two differ by rounding, or where a limit's tail is too thin for the number of resamples.
    """
    return np.where(rejected, np.minimum(p, alpha), np.maximum(p, alpha * (1 + _TIES)))


def at_least(resampled: np.ndarray, observed: np.ndarray | float) -> np.ndarray:
    return resampled >= observed - _TIES * np.nan_to_num(np.abs(observed), posinf=0)


def p_value(is_as_extreme: np.ndarray, count: int) -> float:
    """The data count as one of the resamples, which makes a permutation test exact."""
    return (is_as_extreme.sum() + 1) / (count + 1)
