"""The correlations of the normal variables that give shaped sources the correlations wanted.

Expand each source in orthonormal Hermite polynomials of its normal variable, y = sum a_k h_k(z).
If two z correlate r, their y correlate sum a_k b_k r^k (Mehler's formula). For cubics that is
Vale and Maurelli's equation. Under a t copula it holds given the chi-square, and is averaged.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from math import inf, pi, sqrt

import numpy as np

from simstudy.core.errors import InputError
from simstudy.sem.population import margins
from simstudy.sem.population.margins import Shape, Steps

_TERMS = 200
_GRID = np.linspace(-10, 10, 2001)
_MIXING = np.linspace(-8, 8, 65)  # normal scores of the chi-square
_MIXING_SHARES = np.exp(-(_MIXING**2) / 2) / np.exp(-(_MIXING**2) / 2).sum()


def _weighted_hermite(z: np.ndarray) -> np.ndarray:
    """(terms, z): h_k(z) times the normal density."""
    h = np.zeros((_TERMS, len(z)))
    h[0] = np.exp(-z * z / 2) / sqrt(2 * pi)
    for k in range(1, _TERMS):
        h[k] = (z * h[k - 1] - sqrt(k - 1) * h[k - 2]) / sqrt(k)
    return h


@cache
def _quadrature() -> np.ndarray:
    return _weighted_hermite(_GRID).T * (_GRID[1] - _GRID[0])


@lru_cache(maxsize=256)
def _expansion(shape: Shape) -> np.ndarray:
    """(chi-squares, terms): the a_k at each value of the chi-square. Without one, a single row."""
    from scipy.special import chdtri, ndtr

    margin, df = shape.margin, shape.df
    if isinstance(margin, Steps):  # a step at c adds its height times h_(k-1)(c) phi(c) / sqrt(k)
        a = _weighted_hermite(margin.cuts)[:-1] @ np.diff(margin.values)
        return np.r_[0, a / np.sqrt(np.arange(1, _TERMS) * margin.covariance(margin))][None]
    scales = np.ones(1) if df == inf else np.sqrt(df / chdtri(df, ndtr(_MIXING)))
    t = np.outer(scales, _GRID)
    if margin is not None:
        return margins.interpolated(margins.table(margin, df), t) @ _quadrature()
    if df < inf:  # multivariate t, scaled so that the sum over the chi-squares is exact
        return t @ _quadrature() / sqrt(_MIXING_SHARES @ scales**2)
    return np.polynomial.polynomial.polyval(t, shape.cubic) @ _quadrature()


@lru_cache(maxsize=64)
def _series(shapes: tuple[Shape, ...]) -> np.ndarray:
    """(terms, shapes, shapes): the coefficients of r^0, r^1, ... for each pair of sources."""
    if all(shape.margin is None and shape.df == inf for shape in shapes):
        _, b, c, d = np.array([shape.cubic for shape in shapes]).T
        terms = np.outer(b + 3 * d, b + 3 * d), 2 * np.outer(c, c), 6 * np.outer(d, d)
        return np.array([np.zeros((len(b), len(b))), *terms])
    each = [_expansion(shape) for shape in shapes]
    averages = np.array([a[0] if len(a) == 1 else _MIXING_SHARES @ a for a in each]).T
    averages[0] = 0  # the sources' means
    series = averages[:, None] * averages[:, :, None]
    for i, j in np.ndindex(len(shapes), len(shapes)):
        if shapes[i].df < inf and shapes[i].tie == shapes[j].tie:
            series[:, i, j] = _MIXING_SHARES @ (each[i] * each[j])
    series[abs(series) < 1e-11] = 0
    return series[: 1 + np.flatnonzero(series.any(axis=(1, 2)))[-1]]


def _polynomial(series: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and slope at r, by Horner's rule."""
    value = slope = np.zeros(r.shape)
    for k in range(len(series) - 1, 1, -1):
        value = r * (series[k] + value)
        slope = k * r * series[k] if k == len(series) - 1 else r * (k * series[k] + slope)
    return series[0] + r * (series[1] + value), series[1] + slope


def normal_correlations(
    wanted: np.ndarray, shapes: Sequence[Shape], names: Sequence[str]
) -> np.ndarray:
    """Solve for r by Newton's method, in a stack of matrices (reps, sources, sources)."""
    if (kinds := tuple(dict.fromkeys(shapes))) == (margins.NORMAL,):
        return wanted
    kind = np.array([kinds.index(shape) for shape in shapes])
    # Without a common chi-square, uncorrelated normal variables give uncorrelated sources.
    mixed = np.array([shape.df < inf for shape in shapes])
    i, j = np.nonzero(
        (wanted.any(axis=0) | np.outer(mixed, mixed)) & ~np.eye(len(kind), dtype=bool)
    )
    if not len(i):
        return wanted
    series, r = _series(kinds)[:, kind[i], kind[j]], wanted.copy()
    for _ in range(100):
        value, slope = _polynomial(series, r[:, i, j])
        missed = value - wanted[:, i, j]
        is_open = ~(abs(missed).max(axis=1) < 1e-9)  # in a stack, each is solved alone
        if not is_open.any():
            missed = _omitted(series, r[:, i, j])
            if missed.max() < 1e-5:
                return r
            break
        stepped = r.copy()
        stepped[:, i, j] -= missed / slope
        r[is_open] = stepped[is_open].clip(-1, 1)
    rep, pair = np.unravel_index(abs(missed).argmax(), missed.shape)
    a, b = int(i[pair]), int(j[pair])
    raise InputError(
        f"with these shapes, {names[a]} and {names[b]} cannot correlate {wanted[rep, a, b]:.3g}"
    )


def _omitted(series: np.ndarray, r: np.ndarray) -> np.ndarray:
    """Roughly what the series' omitted terms add. It is large only for steps at r near 1 or -1."""
    return abs(series[_TERMS - 20 :]).sum(axis=0) * abs(r) ** _TERMS * 20
