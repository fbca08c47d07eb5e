"""Critical values for many degrees of freedom, without a special function for each."""

from functools import lru_cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import chdtrc, chdtri

from simstudy.core.inference import critical_value
from simstudy.performance.statistics import blanked

_SMOOTH_DF = 10


def t_critical(df: np.ndarray | None, alpha: float) -> np.ndarray | float:
    """The two-sided critical value of t, or of z where `df` is missing."""
    if df is None:
        return critical_value(alpha)
    inverse = np.fmax(1 / np.maximum(df, _SMOOTH_DF), 0.0)
    critical = np.zeros_like(inverse)
    for coefficient in _log_t_critical(alpha)[::-1]:  # in place: polyval is three times slower
        critical *= inverse
        critical += coefficient
    np.exp(critical, out=critical)
    few = df < _SMOOTH_DF
    distinct, which = np.unique(df[few], return_inverse=True)
    critical[few] = critical_value(alpha, distinct)[which]
    return critical


@lru_cache
def _log_t_critical(alpha: float) -> np.ndarray:
    """Its coefficients as a polynomial in 1 / df, good to ten digits from `_SMOOTH_DF` up."""
    series = Chebyshev.interpolate(
        lambda inverse: np.log(critical_value(alpha, 1 / inverse)), 10, [0, 1 / _SMOOTH_DF]
    )
    return series.convert(kind=Polynomial).coef


def chi_square_rejects(statistic: np.ndarray, df: np.ndarray, alpha: float) -> np.ndarray:
    """Whether p <= alpha, for (conditions, replications). False without positive `df`.

    Only statistics between a condition's least and greatest critical values need their p.
    """
    df = blanked(df, df <= 0)
    least, greatest = (
        chdtri(extreme.reduce(df, axis=1, keepdims=True).astype(float), alpha)
        for extreme in (np.fmin, np.fmax)
    )
    rejects = (statistic >= least) & (df > 0)
    unsure = np.flatnonzero(rejects & (statistic < greatest))
    rejects.put(unsure, chdtrc(df.take(unsure).astype(float), statistic.take(unsure)) <= alpha)
    return rejects
