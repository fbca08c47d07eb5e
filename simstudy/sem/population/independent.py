"""Independent generators (Foldnes & Olsson, 2016): x = A y, where A A' holds the correlations.

Cumulants of independent variables add, so x has the skewness A^3 s and the excess kurtosis A^4 k,
with powers taken entry by entry. These give the s and k of the y, which have Pearson distributions.
"""

from collections.abc import Sequence
from math import copysign, sqrt

import numpy as np

from simstudy.core.errors import InputError
from simstudy.sem.population.margins import (
    NORMAL,
    Margin,
    Shape,
    has_unit_variance,
    quantiles,
    standard_quantiles,
)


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
    from scipy import stats

    if skewness < 0:
        return -pearson(-z, -skewness, kurtosis)
    # Types III and V lie between the others, and are approached as their limits.
    beyond_gamma = 3 * skewness**2 - 2 * kurtosis
    r = 6 * (kurtosis - skewness**2 + 2) / copysign(max(abs(beyond_gamma), 1e-6), beyond_gamma)
    discriminant = (r + 2) ** 2 * skewness**2 + 16 * (r + 1)
    if discriminant < 1e-6:
        return _type_four(z, -r, r * (r + 2) * skewness / sqrt(max(-discriminant, 1e-6)))
    a = r / 2 * (1 - abs(r + 2) * skewness / sqrt(discriminant))
    if r > 0:
        return standard_quantiles(z, stats.beta(a, r - a))
    # Type VI is B / (1 - B) for a beta variable B. Each is found directly, for the tails' sake.
    b = 1 - r
    odds = quantiles(z, stats.beta(a, b)) / quantiles(-z, stats.beta(b, a))
    return (odds - a / (b - 1)) * (b - 1) / sqrt(a * (a + b - 1) / (b - 2))


def _type_four(z: np.ndarray, r: float, nu: float) -> np.ndarray:
    """Integrate the density (1 + x^2)^(-1 - r/2) exp(nu atan x), over asinh of x's z score."""
    from scipy.special import ndtri

    edges = np.linspace(-12, 12, 24_001)
    middles = (edges[1:] + edges[:-1]) / 2
    x = nu / r + np.sinh(middles) * sqrt((r * r + nu * nu) / (r - 1)) / r
    log_density = nu * np.arctan(x) - (1 + r / 2) * np.log1p(x * x)
    mass = np.exp(log_density - log_density.max()) * np.cosh(middles)
    below, above = mass.cumsum()[:-1] / mass.sum(), mass[::-1].cumsum()[-2::-1] / mass.sum()
    scores = np.sign(below - above) * -ndtri(np.minimum(below, above).clip(1e-300))
    return np.sinh(np.interp(z, scores, edges[1:-1]))
