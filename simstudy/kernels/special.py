"""The exponential and the normal distribution on Lanes, as vector instructions.

Processors have no such instructions, and the C library would be called once for each lane.
"""

import math

import numpy as np

from simstudy.kernels.compiling import inlined, instruction, subroutine
from simstudy.kernels.lanes import Lanes, where

_LEAST_EXPONENT = -300.0  # the product of two results is still a normal number, and so is fast
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves an integer, plus the bias, in the last bits
_LOG_2 = math.log(2)
_ROOT_2_PI = math.sqrt(2 * math.pi)
_BEND = 5.0  # maps x >= 0 to t = _BEND / (_BEND + x), where the Mills ratio is nearly polynomial
_FARTHEST = 25.0


@instruction
def _power_of_two(rounded: Lanes) -> Lanes:
    """2^k, given k + _ROUNDER."""


@inlined
def exp(x: Lanes) -> Lanes:
    """e^x for x < 709, to 13 digits. It is never less than e^-300."""
    x = where(x < _LEAST_EXPONENT, _LEAST_EXPONENT, x)
    rounded = x * (1 / _LOG_2) + _ROUNDER
    r = x - (rounded - _ROUNDER) * _LOG_2
    # Taylor's series for |r| < 0.35, in even and odd halves that do not wait for each other.
    s = r * r
    even = 1 / 24 + s * (1 / 720 + s * (1 / 40320 + s * (1 / 3628800)))
    odd = 1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800)))
    series = 1 + s * (1 / 2 + s * even) + r * (1 + s * (1 / 6 + s * odd))
    return series * _power_of_two(rounded)


@inlined
def normal_density(x: Lanes) -> Lanes:
    return exp(-0.5 * x * x) * (1 / _ROOT_2_PI)


def _mills_polynomial() -> np.ndarray:
    """Coefficients of (1 - Phi(x)) / (t phi(x)) in t - 1/2, from the highest power."""

    def ratio(centred: np.ndarray) -> np.ndarray:
        x = _BEND / (centred + 0.5) - _BEND
        tail = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in x])
        return tail * np.exp(x * x / 2) * _ROOT_2_PI / (centred + 0.5)

    domain = [_BEND / (_BEND + _FARTHEST) - 0.5, 0.5]
    series = np.polynomial.Chebyshev.interpolate(ratio, 17, domain)
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].copy()


_MILLS = _mills_polynomial()


@subroutine
def normal_cdf(x: Lanes) -> Lanes:
    """Phi(x). The lower tail has 12 digits down to x = -24."""
    t, ratio = _BEND / (_BEND + abs(x)), 0.0
    for coefficient in _MILLS:
        ratio = ratio * (t - 0.5) + coefficient
    tail = ratio * t * normal_density(x)
    return where(x > 0, 1 - tail, tail)


@subroutine
def normal_between(lower: Lanes, upper: Lanes) -> Lanes:
    """Phi(upper) - Phi(lower), with full precision in either tail."""
    sign = where(lower + upper > 0, -1, 1)
    return sign * (normal_cdf(sign * upper) - normal_cdf(sign * lower))
