"""A variable's own distribution, as a function of the normal or t variable behind it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import inf, pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.interfaces import Values
from simstudy.sem.population import fleishman
from simstudy.sem.population.distributions import Distribution, read_distribution

# A table has its knots where t / (SCALE + |t|) is a multiple of 1 / HALF. Interpolating between
# them is right to about 1e-5 standard deviations.
HALF, SCALE = 2048, 3.0
TABLE = 2 * HALF + 2

FARTHEST = 9.0
"""The normal score at which a margin ends. One value in 10^19 would lie beyond it."""

_SCIPY: dict[str, Callable[..., Any]] = {  # location and scale are the model's
    "runif": lambda stats, _min, _max: stats.uniform(),
    "rnorm": lambda stats, _mean, _sd: stats.norm(),
    "rlnorm": lambda stats, _meanlog, sdlog: stats.lognorm(sdlog),
    "rbeta": lambda stats, shape1, shape2: stats.beta(shape1, shape2),
    "rchisq": lambda stats, df: stats.chi2(df),
    "rexp": lambda stats, _rate: stats.expon(),
    "rgamma": lambda stats, shape, _rate: stats.gamma(shape),
    "rlogis": lambda stats, _location, _scale: stats.logistic(),
    "rt": lambda stats, df: stats.t(df),
    "rweibull": lambda stats, shape, _scale: stats.weibull_min(shape),
}


class Margin(NamedTuple):
    """A continuous distribution with mean 0 and variance 1."""

    quantiles: Callable[..., np.ndarray]  # at normal scores, given the parameters
    parameters: tuple[Any, ...] = ()

    def at(self, t: np.ndarray, df: float = inf) -> np.ndarray:
        """Its quantiles at the probabilities that `t` has in Student's distribution."""
        from scipy.special import ndtri, stdtr

        z = t if df == inf else -np.sign(t) * ndtri(stdtr(df, -abs(t)))
        return self.quantiles(z.clip(-FARTHEST, FARTHEST), *self.parameters)


@dataclass(frozen=True)
class Steps:
    """A discrete distribution: `values` in the order in which a normal variable passes them."""

    values: tuple[float, ...]
    shares: tuple[float, ...]

    @cached_property
    def mean(self) -> float:
        return float(np.dot(self.shares, self.values))

    @cached_property
    def cuts(self) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(np.cumsum(self.shares)[:-1].clip(0, 1 - 1e-16))

    def covariance(self, other: "Steps") -> float:
        """With itself, or with another column of the same patterns."""
        deviations = np.subtract(self.values, self.mean) * np.subtract(other.values, other.mean)
        return float(np.dot(self.shares, deviations))


class Shape(NamedTuple):
    """A source is margin(cubic(z / sqrt(chi-square(df) / df))), for a standard normal z.

    Sources with the same `tie` share their chi-square or, if they are discrete, their z.
    """

    cubic: tuple[float, ...] = fleishman.NORMAL
    margin: Margin | Steps | None = None
    df: float = inf
    tie: str = ""


NORMAL = Shape()


def _logistic(z: np.ndarray) -> np.ndarray:
    from scipy.special import log_ndtr

    return (log_ndtr(z) - log_ndtr(-z)) * sqrt(3) / pi


LOGISTIC = Shape(margin=Margin(_logistic))


def _named_quantiles(z: np.ndarray, family: str, numbers: tuple[float, ...]) -> np.ndarray:
    """The standardised ones of a SciPy distribution at normal scores, each from its nearer tail."""
    from scipy import stats
    from scipy.special import ndtr

    distribution, found = _SCIPY[family](stats, *numbers), np.empty(z.shape)
    found[z <= 0] = distribution.ppf(ndtr(z[z <= 0]))
    found[z > 0] = distribution.isf(ndtr(-z[z > 0]))
    return (found - distribution.mean()) / distribution.std()


def margin_call(text: str) -> Distribution:
    return read_distribution(text, _SCIPY)


def named(text: str, values: Values) -> Margin:
    """The margin that a call such as `rchisq(3)` has in one condition."""
    call = margin_call(text)
    margin = Margin(_named_quantiles, (call.family, call.numbers(values)))
    if not has_unit_variance(margin):
        raise InputError(f"{text} has no variance, or too much of it lies in its farthest tail")
    return margin


@lru_cache(maxsize=256)
def has_unit_variance(margin: Margin) -> bool:
    """Whether its table holds all but a thousandth of its variance."""
    z = np.linspace(-FARTHEST, FARTHEST, 1801)
    with np.errstate(all="ignore"):
        variance = np.average(interpolated(table(margin, inf), z) ** 2, weights=np.exp(-z * z / 2))
    return bool(abs(variance - 1) < 1e-3)


def cubic_margin(cubic: tuple[float, ...]) -> Margin:
    return Margin(np.polynomial.polynomial.polyval, (cubic,))


@lru_cache(maxsize=1024)
def table(margin: Margin | Steps, df: float) -> np.ndarray:
    """(TABLE,): a margin at the knots, or a discrete one's values."""
    if isinstance(margin, Steps):
        return np.pad(np.array(margin.values, float), (0, TABLE - len(margin.values)))
    u = (np.arange(TABLE) / HALF - 1).clip(-1 + 0.5 / HALF, 1 - 0.5 / HALF)
    knots = margin.at(SCALE * u / (1 - abs(u)), df)
    # SciPy's beta quantiles can fail at probabilities below 1e-16. Their neighbours stand in.
    found = np.flatnonzero(np.isfinite(knots))
    return np.interp(np.arange(TABLE), found, knots[found]) if len(found) else knots


def interpolated(knots: np.ndarray, t: np.ndarray) -> np.ndarray:
    """A continuous margin's table at `t`, as the cases are drawn from it."""
    return np.interp(HALF * (t / (SCALE + abs(t)) + 1), np.arange(TABLE), knots)
