"""Curves as true positive rates at given false positive rates, with pointwise bands."""

import numpy as np
from scipy.special import ndtr, ndtri

from simstudy.roc_models.empirical import Points
from simstudy.roc_models.posterior import central_limits
from simstudy.roc_models.solution import RocSolution

FPR = np.sin(np.linspace(0, np.pi / 2, 201)) ** 2  # closer at the ends, where curves bend most

_RESAMPLES = 1000
_MOST_CORNERS = 2000


def likelihood_band(solution: RocSolution, curve: int) -> np.ndarray:
    """Phi(a + b z) with the delta method's limits for a + b z: (3, rates)."""
    a, b, z = solution.position("a", curve), solution.position("b", curve), ndtri(FPR[1:-1])
    height, gradient = solution.theta[0, a] + solution.theta[0, b] * z, {a: 1.0, b: z}
    margin = solution.critical * np.sqrt(solution.covariance(gradient, gradient)[0])
    return _with_ends(ndtr([height, height - margin, height + margin]))


def posterior_band(a: np.ndarray, b: np.ndarray, alpha: float) -> np.ndarray:
    """The mean and limits of the curve of each draw: (3, rates)."""
    heights = ndtr(a.ravel() + b.ravel() * ndtri(FPR[1:-1, None]))
    return _with_ends(np.vstack([heights.mean(1), _limits(heights, alpha)]))


def _limits(draws: np.ndarray, alpha: float) -> np.ndarray:
    return np.array([central_limits(row, alpha) for row in np.sort(draws)]).T


def _with_ends(band: np.ndarray) -> np.ndarray:
    return np.pad(band, [(0, 0), (1, 1)], constant_values=(0, 1))


def bootstrap_band(points: Points, rng: np.random.Generator, alpha: float) -> np.ndarray:
    """The empirical curve, with percentile limits from resampling each class: (3, rates)."""
    corners = np.array([points.negatives, points.positives])
    kept = np.linspace(0, corners.shape[1] - 1, min(corners.shape[1], _MOST_CORNERS)).round()
    negatives, positives = (
        rng.multinomial(above[-1], np.diff(above, prepend=0) / above[-1], _RESAMPLES).cumsum(1)
        for above in corners[:, kept.astype(int)]
    )
    resampled = np.array([*map(_heights, negatives, positives)])
    return np.vstack([_heights(*corners), _limits(resampled.T, alpha)])


def _heights(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    return np.interp(FPR, negatives / negatives[-1], positives / positives[-1])
