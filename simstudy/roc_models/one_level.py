"""The posterior of the one-level binormal model.

`classes` is (3, 2): the count, mean and variance (divisor n) of the negatives and positives.
"""

import math

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.roc_models.sampling import WIDTH, draw_normal, slice_sampler

# The paper's priors, in score units: mu_0 ~ N(0, 100), mu_1 - mu_0 ~ N(0, 1000), and each
# precision uniform up to 10,000.
_MEAN_SD, _DISTANCE_SD, _LARGEST_PRECISION = 100.0, 1000.0, 1e4


def exact_draws(
    rng: np.random.Generator, classes: np.ndarray, shape: float, rate: float, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Independent draws of a and b, under flat means and precisions Gamma(shape, rate).

    The prior is on scores in units of the pooled SD s, so in score units its rate is rate s^2.
    Given the precisions, mu_1 - mu_0 is normal, and a has variance b^2 / n_0 + 1 / n_1.
    """
    n, mean, variance = classes
    squares = n * variance
    rates = rate * squares.sum() / (n.sum() - 2) + squares / 2
    negative, positive = (rng.gamma(shape + (n[d] - 1) / 2, 1 / rates[d], size) for d in (0, 1))
    ratio = positive / negative
    noise = np.sqrt(ratio / n[0] + 1 / n[1]) * rng.standard_normal(size)
    return (mean[1] - mean[0]) * np.sqrt(positive) + noise, np.sqrt(ratio)


@subroutine
def _log_precision_density(x: float, given: tuple[float, float]) -> float:
    n, squares = given
    inside = x <= math.log(_LARGEST_PRECISION)
    return (n / 2 + 1) * x - math.exp(x) * squares / 2 if inside else -math.inf


_move_log_precision = slice_sampler(_log_precision_density)


@kernel
def paper_draws(
    rng: np.random.Generator, classes: np.ndarray, warmup: int, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of a and b under the paper's priors: (mu_0, distance), then each precision."""
    n, mean, variance = classes[0], classes[1], classes[2]
    a, b = np.empty(size), np.empty(size)
    log_precision, location, matrix = np.empty(2), np.empty(2), np.empty((2, 2))
    for chain in range(size[0]):
        for d in range(2):
            log_precision[d] = min(-math.log(variance[d]), math.log(_LARGEST_PRECISION))
        for draw in range(-warmup, size[1]):
            w0, w1 = n[0] * math.exp(log_precision[0]), n[1] * math.exp(log_precision[1])
            matrix[0, 0], matrix[1, 0] = w0 + w1 + _MEAN_SD**-2, w1
            matrix[1, 1] = w1 + _DISTANCE_SD**-2
            location[0], location[1] = w0 * mean[0] + w1 * mean[1], w1 * mean[1]
            draw_normal(rng, matrix, location)
            for d in range(2):
                squares = n[d] * (variance[d] + (mean[d] - location[0] - d * location[1]) ** 2)
                width = WIDTH * math.sqrt(2 / n[d])
                given = n[d], squares
                log_precision[d] = _move_log_precision(rng, log_precision[d], width, given)
            if draw >= 0:
                a[chain, draw] = location[1] * math.exp(log_precision[1] / 2)
                b[chain, draw] = math.exp((log_precision[1] - log_precision[0]) / 2)
    return a, b
