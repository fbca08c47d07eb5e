"""Independent generators (Foldnes & Olsson, 2016): x = A y, where A A' holds the correlations.

Cumulants of independent variables add, so x has the skewness A^3 s and the excess kurtosis A^4 k,
with powers taken entry by entry. These give the s and k of the y, which have Pearson distributions.
"""

from collections.abc import Callable, Sequence
from math import copysign, log, pi, sqrt

import numpy as np

from simstudy.core.errors import InputError
from simstudy.sem.population.margins import NORMAL, Margin, Shape, has_unit_variance

# A density is integrated over asinh of its z score, by Gauss's rule of three points in each cell.
_EDGES = np.linspace(-20, 20, 3001)
_HALF_CELL = (_EDGES[1] - _EDGES[0]) / 2
_NODES = _EDGES[:-1] + _HALF_CELL * (1 + sqrt(0.6) * np.array([[-1], [0], [1]]))
_POINTS = np.sinh(_NODES), np.sinh(_EDGES)
_WEIGHTS = _HALF_CELL * np.array([[5], [8], [5]]) / 9 * np.cosh(_NODES)
_SLOPES = np.cosh(_EDGES)
_LEAST_TAIL = 1e-30


def generators(
    root: np.ndarray, moments: np.ndarray, names: Sequence[str]
) -> tuple[np.ndarray, list[Shape]]:
    """A, and the shape of each y, from the correlations' Cholesky factor.

    The first variables have the skewness and kurtosis in `moments`, (p, 2). Their block of A is
    the symmetric root, in which their order plays no part. The others' own generators are normal.
    """
    p, mixing = len(moments), root.copy()
    left, _, right = np.linalg.svd(root[:p, :p])
    mixing[:, :p] = root[:, :p] @ (left @ right).T
    skewness = np.linalg.solve(mixing[:p, :p] ** 3, moments[:, 0]).round(9)
    kurtosis = np.linalg.solve(mixing[:p, :p] ** 4, moments[:, 1]).round(9)
    shapes = []
    for name, s, k in zip(names, skewness.tolist(), kurtosis.tolist(), strict=False):
        margin = Margin(pearson, (s, k)) if s or k else None
        if margin and (k < s * s - 1.99 or not has_unit_variance(margin)):
            raise InputError(
                f"independent generators cannot give these shapes: that of '{name}' would need "
                f"skewness {s:.3g} and excess kurtosis {k:.3g}, but kurtosis must clearly exceed "
                "skewness^2 - 2"
            )
        shapes.append(Shape(margin=margin))
    return mixing, shapes + [NORMAL] * (len(root) - p)


def pearson(z: np.ndarray, skewness: float, kurtosis: float) -> np.ndarray:
    """At normal scores z, the standardised quantiles of Pearson's distribution with this shape."""
    if skewness < 0:
        return -pearson(-z, -skewness, kurtosis)
    # Types III and V lie between the others, and are approached as their limits.
    beyond_gamma = 3 * skewness**2 - 2 * kurtosis
    r = 6 * (kurtosis - skewness**2 + 2) / copysign(max(abs(beyond_gamma), 1e-6), beyond_gamma)
    discriminant = (r + 2) ** 2 * skewness**2 + 16 * (r + 1)
    if discriminant < 1e-6:
        return _type_four(z, -r, r * (r + 2) * skewness / sqrt(max(-discriminant, 1e-6)))
    a = r / 2 * (1 - abs(r + 2) * skewness / sqrt(discriminant))
    if r > 0:  # type I is a beta variable B
        b = r - a
        return (1 / (1 + 1 / _beta_odds(z, a, b)) - a / r) * r * sqrt((r + 1) / (a * b))
    b = 1 - r  # and type VI is B / (1 - B)
    return (_beta_odds(z, a, b) - a / (b - 1)) * (b - 1) / sqrt(a * (a + b - 1) / (b - 2))


def _beta_odds(z: np.ndarray, a: float, b: float) -> np.ndarray:
    """Their logarithm u has the density exp(a u) / (1 + exp u)^(a + b), with its mode at a / b."""
    mode, scale = log(a / b), min(1, sqrt(1 / a + 1 / b))

    def log_density(x: np.ndarray) -> np.ndarray:
        u = mode + scale * x
        rest = np.log1p(np.exp(-np.minimum(abs(u), 100)))
        return np.minimum(a * u, -b * u) - (a + b) * rest

    return np.exp((mode + scale * _quantiles(z, log_density)).clip(-100, 100))


def _type_four(z: np.ndarray, r: float, nu: float) -> np.ndarray:
    """Its density is (1 + t^2)^(-1 - r/2) exp(nu atan t), with the mean nu / r."""
    sd = sqrt((r * r + nu * nu) / (r - 1)) / r

    def log_density(x: np.ndarray) -> np.ndarray:
        t = nu / r + sd * x
        return nu * np.arctan(t) - (1 + r / 2) * np.log1p(t * t)

    return _quantiles(z, log_density)


def _quantiles(z: np.ndarray, log_density: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """At normal scores z, for a density of about unit scale that is known but for a constant.

    Integration gives each edge's normal score, and the slope there is the ratio of the two
    densities. Hermite's cubics join the edges.
    """
    from scipy.special import ndtri

    at_nodes, at_edges = map(log_density, _POINTS)
    top = at_nodes.max()
    mass = (_WEIGHTS * np.exp(np.maximum(at_nodes - top, -200))).sum(axis=0)
    below, above = mass.cumsum()[:-1], mass[::-1].cumsum()[-2::-1]
    tail = np.minimum(below, above) / mass.sum()
    kept = np.flatnonzero(tail > _LEAST_TAIL)
    scores = np.copysign(ndtri(tail[kept]), (below - above)[kept])
    density = np.exp(at_edges[kept + 1] - top) * _SLOPES[kept + 1] / mass.sum()
    slopes = np.exp(-scores * scores / 2) / sqrt(2 * pi) / density

    position = np.interp(z, scores, np.arange(len(kept)))
    cell = np.minimum(position.astype(int), len(kept) - 2)
    t, width, rise = position - cell, np.diff(scores)[cell], 2 * _HALF_CELL
    bend = (1 - t) * (slopes[cell] * width - rise) - t * (slopes[cell + 1] * width - rise)
    return np.sinh(_EDGES[kept[0] + 1] + rise * position + t * (1 - t) * bend)
