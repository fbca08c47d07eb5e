"""The vector exponential and normal distribution, against NumPy and SciPy."""

import numpy as np
from scipy.special import ndtr

from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import WIDTH, load, store, zeros
from simstudy.kernels.special import exp, normal_between, normal_cdf


@kernel
def _evaluate(x: np.ndarray) -> np.ndarray:
    lanes, results, out = zeros((1,)), zeros((3,)), np.empty((len(x), 3))
    for first in range(0, len(x), WIDTH):
        load(lanes, first, x)
        results[0], results[1] = exp(12 * lanes[0]), normal_cdf(lanes[0])
        results[2] = normal_between(lanes[0], lanes[0] + 0.5)
        store(results, first, out)
    return out


def test_relative_errors_are_tiny_even_in_the_tails():
    x = np.linspace(-23, 23, 20_001)
    between = np.where(x > 0, ndtr(-x) - ndtr(-x - 0.5), ndtr(x + 0.5) - ndtr(x))
    expected = np.column_stack([np.exp(12 * x), ndtr(x), between])
    np.testing.assert_allclose(_evaluate(x[:, None].copy()), expected, rtol=2e-12)


def test_nan_stays_nan():
    assert np.isnan(_evaluate(np.array([[np.nan]]))).all()
