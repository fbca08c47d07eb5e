"""Find where a power curve reaches a target, from batches of replications placed one by one.

Bisection finds the neighbourhood. Then most replications go to the best guess so far and the
rest to either side, where they give the slope and curvature of a local probit regression.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from simstudy.power_analysis.axis import Axis

PROBE = 100  # replications at each step of the bisection
_WING = 0.4  # how far the side batches are from the target, in probits
_MOST_ROUNDS = 30
_Z = -ndtri(0.025)


class Answer(NamedTuple):
    """The weakest value that reaches the target, or else the strongest that there is."""

    value: float
    reached: bool
    lower: float  # of the 95% interval, on the weak side
    upper: float  # NaN if the target may be out of reach
    power: float
    power_mcse: float
    settled: bool


class _Curve(NamedTuple):
    """The fitted probit of power, less the target's, at neighbouring values."""

    values: list[float]
    excess: np.ndarray
    se: np.ndarray
    slope: float
    bent: bool  # whether it curves too much for a parabola over this range


@dataclass
class PowerSearch:
    """`rejections(value, n)` simulates n new replications and counts those that reject."""

    axis: Axis
    rejections: Callable[[float, int], float]
    target: float
    mcse: float  # wanted for the power at the answer
    _tried: dict[float, int] = field(default_factory=Counter)
    _rejected: dict[float, float] = field(default_factory=lambda: defaultdict(float))

    def solve(self, start: float) -> Answer:
        centre, reach = self._bisect(start)
        enough = self.target * (1 - self.target) / self.mcse**2
        size, furthest = 4 * PROBE, math.inf
        for _ in range(_MOST_ROUNDS):
            sides = self.axis.around(centre, reach)
            aside = 0.1 if furthest == math.inf else 0.3  # a short base needs more for its slope
            for value, share in zip((centre, *sides), (1 - 2 * aside, aside, aside), strict=True):
                self._observe(value, max(round(size * share), PROBE))
            here = self.axis.position(centre)
            base = max(abs(self.axis.position(side) - here) for side in sides)
            curve = self._fit(centre, base)
            answer = self._read(curve, centre)
            moved = abs(self.axis.position(answer.value) - here)
            if curve.bent and self.axis.around(centre, base / 2) != sides:
                furthest = base / 2
            elif answer.settled and moved <= max(base / 4, self.axis.gap(centre)):
                return answer
            elif moved >= base:
                furthest = math.inf
            if moved < base:
                lacking = enough * (1 - (self.mcse / max(answer.power_mcse, self.mcse)) ** 2)
                size = round(max(min(3 * size, 1.1 * lacking), enough / 8))
            centre = answer.value
            reach = min(base * np.clip(_WING / max(curve.slope * base, 1e-9), 0.5, 2), furthest)
        return answer._replace(settled=False)

    def _observe(self, value: float, replications: int) -> float:
        """The probit of the power seen at `value`, less the target's."""
        self._rejected[value] += self.rejections(value, replications)
        self._tried[value] += replications
        return ndtri(self._rate(value)) - ndtri(self.target)

    def _rate(self, value: float) -> float:
        return (self._rejected[value] + 0.1) / (self._tried[value] + 0.2)  # never 0 or 1

    def _bisect(self, start: float) -> tuple[float, float]:
        """A value near the answer, and about how far off it may be."""
        axis = self.axis
        low, high = 0.0, axis.position(start) or axis.length / 4
        below = -math.inf
        while (above := self._observe(axis.value(high), PROBE)) < 0:
            if high >= axis.length:
                return axis.strongest, (axis.length - low) / 2
            low, below, high = high, above, min(2 * high, axis.length)
        for _ in range(20):
            middle = (low + high) / 2
            if above - below < 3 * _WING or axis.value(middle) in self._tried:
                break
            if (excess := self._observe(axis.value(middle), PROBE)) < 0:
                low, below = middle, excess
            else:
                high, above = middle, excess
        return axis.value((low + high) / 2), (high - low) / 2

    def _fit(self, centre: float, reach: float) -> _Curve:
        here = self.axis.position(centre)

        def offsets(values: list[float]) -> np.ndarray:
            return (np.array([self.axis.position(value) for value in values]) - here) / reach

        tried = list(self._tried)
        near = [v for v, offset in zip(tried, offsets(tried), strict=True) if abs(offset) <= 1.5]
        terms = min(len(near), 3)
        coefficients, covariance = probit_regression(
            np.vander(offsets(near), terms, increasing=True),
            np.array([self._rate(value) for value in near]),
            np.array([self._tried[value] for value in near]),
        )
        values = self.axis.values(here - 1.5 * reach, here + 1.5 * reach)
        x = np.vander(offsets(values), terms, increasing=True)
        se = np.sqrt(((x @ covariance) * x).sum(axis=1))
        slope, bend = coefficients[1], abs(coefficients[2]) if terms == 3 else 0.0
        bent = bend > max(0.15 * slope, 2.5 * math.sqrt(covariance[-1, -1]))
        return _Curve(values, x @ coefficients - ndtri(self.target), se, slope / reach, bent)

    def _read(self, curve: _Curve, centre: float) -> Answer:
        """The interval holds the values at which power cannot be told from the target."""
        values, excess, se, *_ = curve
        last = len(values) - 1
        crossing = _crossing(excess >= 0, int(np.argmin(np.abs(np.array(values) - centre))))
        at = min(crossing, last)
        lower, upper = (_crossing(excess + z * se >= 0, at) for z in (_Z, -_Z))
        probit = excess[at] + ndtri(self.target)
        mcse = se[at] * _density(probit)
        at_an_end = values[at] == centre and centre in (self.axis.weakest, self.axis.strongest)
        clearly = at_an_end and crossing in (0, last + 1) and abs(excess[at]) > 4 * se[at]
        bounded = lower > 0 or values[0] == self.axis.weakest
        bounded &= upper <= last or values[last] == self.axis.strongest
        ends = [*values, math.nan]
        return Answer(
            value=values[at],
            reached=crossing <= last,
            lower=ends[lower],
            upper=ends[upper],
            power=ndtr(probit),
            power_mcse=mcse,
            settled=bool(bounded and (clearly or mcse <= self.mcse)),
        )


def _crossing(reached: np.ndarray, start: int) -> int:
    """Where the run of True that includes or follows `start` begins; the length if none does."""
    if reached[start]:
        return int(np.flatnonzero(~reached[:start]).max(initial=-1)) + 1
    return start + int(np.flatnonzero(reached[start:]).min(initial=len(reached) - start))


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def probit_regression(
    x: np.ndarray, rates: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and their covariance, by Fisher scoring; statsmodels takes longer to import.

    Where the curve clearly misses the rates, as it does if power rises in steps, the covariance
    grows with the misfit.
    """
    probit = ndtri(rates)
    for _ in range(12):
        fitted, density = ndtr(probit), _density(probit)
        weights = counts * density**2 / (fitted * (1 - fitted))
        residuals = (rates - fitted) / density
        covariance = np.linalg.pinv(x.T * weights @ x, hermitian=True)
        coefficients = covariance @ (x.T * weights) @ (probit + residuals)
        probit = np.clip(x @ coefficients, -4.5, 4.5)
    misfit, df = weights @ residuals**2, len(x) - len(coefficients)
    return coefficients, covariance * (misfit / df if df and chdtrc(df, misfit) < 0.01 else 1.0)
