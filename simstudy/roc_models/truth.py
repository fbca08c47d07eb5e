"""The true ROC curves of a population.

The true area is always P(a positive outscores a negative). The true a and b are those of the
classes' means and SDs, so where the classes are not normal, Phi(a / sqrt(1 + b^2)) is not quite
the true area, and a binormal fit shows that as bias.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, owens_t

from simstudy.core.expressions import parse
from simstudy.core.interfaces import Generator
from simstudy.core.sample import Moments
from simstudy.roc_models.curves import RateRange, normal_density, probit_area
from simstudy.roc_models.data import CurveLayout
from simstudy.roc_models.population import BinormalGenerator

_GRID = np.linspace(-8.5, 8.5, 20_001)


class TrueCurve(NamedTuple):
    """`densities` gives a grid of scores, and each class's density there up to a constant."""

    a: float
    b: float
    auc: float
    d: float  # the distance between the class means
    densities: Callable[[], tuple[np.ndarray, np.ndarray, np.ndarray]]
    scale: tuple[float, float]  # the grid's origin and unit, as scores
    rated: Mapping[str, float] = {}  # for a latent score, the quantities of its ratings

    def quantities(self, rates: RateRange | None, youden: bool) -> dict[str, float]:
        found = {"a": self.a, "b": self.b, "auc": self.auc, "d": self.d}
        if not (rates or youden):
            return found
        grid, *densities = self.densities()
        fpr, tpr = (1 - _distribution(grid, density) for density in densities)
        if rates:
            x, y = (1 - tpr, 1 - fpr) if rates.mirrored else (fpr[::-1], tpr[::-1])
            inside = np.r_[rates.low, x[(rates.low < x) & (x < rates.high)], rates.high]
            area = np.trapezoid(np.interp(inside, x, y), inside)
            found["pauc"] = float(area)
            if not rates.below_diagonal(area):
                found["pauc_mcclish"] = float(rates.mcclish(area))
        gain = tpr - fpr
        best = gain.argmax()
        # No cut-off is best on or below the diagonal, and ratings cannot reach the latent one.
        if gain[best] > 1e-6 and not self.rated:
            cutoff = self.scale[0] + self.scale[1] * grid[best]
            found |= {"cutoff": cutoff, "sensitivity": tpr[best], "specificity": 1 - fpr[best]}
        return found


def _distribution(grid: np.ndarray, density: np.ndarray) -> np.ndarray:
    mass = np.r_[0, np.cumsum(np.diff(grid) * (density[1:] + density[:-1]))]
    return mass / mass[-1]


def binormal_curve(a: float, b: float, mean: float, sd: float) -> TrueCurve:
    """Normal classes, the negatives having this `mean` and `sd`."""

    def densities() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        grid = np.union1d(_GRID, (_GRID + a) / b)
        return grid, normal_density(grid), normal_density(b * grid - a)

    return TrueCurve(a, b, ndtr(probit_area(*np.array([a, b]))), a / b * sd, densities, (mean, sd))


def _of_ratings(a: float, b: float, cuts: np.ndarray) -> dict[str, float]:
    """The quantities of the ratings 1, 2, ..., given the negatives' standardised thresholds."""
    negatives, positives = (np.diff(ndtr(x), prepend=0, append=1) for x in (cuts, b * cuts - a))
    shares, ratings = np.array([negatives, positives]), np.arange(len(negatives))
    mean = shares @ ratings
    sd = np.sqrt(shares @ ratings**2 - mean**2)
    auc, d = positives @ (negatives.cumsum() - negatives / 2), mean[1] - mean[0]
    return {"a": d / sd[1], "b": sd[0] / sd[1], "auc": auc, "d": d}


def selected_curve(mean: np.ndarray, covariance: np.ndarray, cut: float) -> TrueCurve:
    """A score and a criterion are jointly normal, and positives have a criterion above `cut`.

    Standardised, with correlation r, cut c and p = Phi(-c), a class whose criterion has mean m
    has scores of mean r m and variance 1 - r^2 m (m - c). By Owen's T function,

        AUC = 1/2 + T(c, r / sqrt(2 - r^2)) / (p (1 - p))
    """
    sd = np.sqrt(np.diag(covariance))
    r, c = np.clip(covariance[0, 1] / sd.prod(), -1, 1), (cut - mean[1]) / sd[1]
    shares = ndtr([c, -c])
    m = normal_density(c) / shares * [-1, 1]
    sd0, sd1 = np.sqrt(1 - r * r * m * (m - c))
    distance = r * (m[1] - m[0])
    auc = 0.5 + owens_t(c, r / np.sqrt(2 - r * r)) / shares.prod()

    def densities() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        above = (r * _GRID - c) / max(np.sqrt(1 - r * r), 1e-12)
        return _GRID, normal_density(_GRID) * ndtr(-above), normal_density(_GRID) * ndtr(above)

    return TrueCurve(distance / sd1, sd0 / sd1, auc, distance * sd[0], densities, (mean[0], sd[0]))


def of_normal(
    generator: Generator, layout: CurveLayout, scores: list[str], criterion: str, cut: float | None
) -> tuple[list[TrueCurve | None], str]:
    """The curves of a normal population, with None for an unknown one, and the reason."""
    assert generator.normal is not None
    curves: list[TrueCurve | None] = []
    for score in scores:
        joint = _linear_moments([score, criterion], generator.variables, generator.normal)
        if joint is None or cut is None or layout.shape[1:] != (1, len(generator.groups)):
            curves += [None] * layout.strata
        else:
            curves += [selected_curve(*group, cut) for group in zip(*joint, strict=True)]
    return curves, "it is known within groups, for a weighted sum and a criterion with a `cut`"


def of_binormal(
    generator: Generator, layout: CurveLayout, scores: list[str]
) -> tuple[list[TrueCurve | None], str]:
    """The same for a binormal population. Any other has no known curves."""
    if not isinstance(generator, BinormalGenerator):
        return [None] * len(layout.curves), "the population is neither normal nor binormal"
    curves: list[TrueCurve | None] = []
    for s, k, g in np.ndindex(layout.shape):
        strata = generator.latent.get(scores[s].strip(), np.empty((0, 0, 4)))
        strata = strata[k : k + 1] if len(layout.clusters) > 1 else strata
        strata = strata[:, g : g + 1] if len(layout.groups) > 1 else strata
        distinct = np.unique(strata.reshape(-1, 4), axis=0)
        curves.append(
            _observed(generator, scores[s].strip(), *distinct[0]) if len(distinct) == 1 else None
        )
    return curves, "it is known for the population's own scores, unless unlike strata are pooled"


def _observed(
    generator: BinormalGenerator, score: str, a: float, b: float, mean: float, sd: float
) -> TrueCurve:
    """A score's curve. Cut-offs and distances are unknown for ratings and lognormal scores."""
    settings = generator.population.scores[score]
    if not (settings.thresholds or settings.lognormal):
        return binormal_curve(a, b, mean, sd)
    cuts = (generator.thresholds[score] - mean) / sd
    rated = _of_ratings(a, b, cuts) if len(cuts) else {}
    return binormal_curve(a, b, np.nan, np.nan)._replace(rated=rated)


def null_fails(departures: list[float]) -> float:
    """A test's true value from its terms' distances from their nulls: 0, 1 or, if unknown, NaN."""
    if (np.abs(departures) > 1e-10).any():
        return 1.0
    return np.nan if np.isnan(departures).any() else 0.0


def _linear_moments(
    formulas: list[str], variables: tuple[str, ...], population: Moments
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each group's means and covariances of some formulas, or None unless all are linear."""
    p = len(variables)
    # The origin and the unit vectors give the weights; scattered points of every size test them.
    scattered = (
        np.sin(np.arange(1, 12 * p + 1).reshape(12, p) ** 2) * np.logspace(-1, 6, 12)[:, None]
    )
    points = np.vstack([np.zeros(p), np.eye(p), scattered, -scattered])
    columns = dict(zip(variables, points.T, strict=True))
    results = np.array([parse(formula)(columns) for formula in formulas], float)
    origin, weights = results[:, :1], results[:, 1 : p + 1] - results[:, :1]
    if not np.allclose(origin + weights @ points.T, results, rtol=1e-7, atol=1e-9):
        return None
    _, means, covariances = population
    return means[0] @ weights.T + origin.T, weights @ covariances[0] @ weights.T
