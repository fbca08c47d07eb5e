"""The values that a search for power may give one factor, from the weakest to the strongest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from simstudy.core.errors import InputError
from simstudy.performance.columns import same

Effect = Callable[[float], float]
"""True value less null at a value of the factor: NaN if unknown, an InputError if impossible.

For a model test it may tell only whether the null hypothesis holds, by being 0 or 1.
"""

_LARGEST_SIZE, _LARGEST_EFFECT = 100, 4  # by default, as multiples of the design's largest level
_STEPS = range(1, 21)


@dataclass(frozen=True)
class Axis:
    """Positions along it start at 0, and the probit of power is nearly linear in them."""

    weakest: float
    strongest: float
    step: float = 0  # values are its multiples; 0 for any value
    is_size: bool = False
    obstacle: str = ""  # why the strongest value is not as strong as was asked

    def position(self, value: float) -> float:
        if self.is_size:
            return math.sqrt(value) - math.sqrt(self.weakest)
        return abs(value - self.weakest)

    @property
    def length(self) -> float:
        return self.position(self.strongest)

    def value(self, position: float) -> float:
        """The allowed value that is nearest to `position`."""
        if not 0 < position < self.length:
            return self.weakest if position <= 0 else self.strongest
        if self.is_size:
            return _snapped((math.sqrt(self.weakest) + position) ** 2, self.step)
        sign = math.copysign(1, self.strongest - self.weakest)
        return _snapped(self.weakest + sign * position, self.step)

    def values(self, start: float, stop: float) -> list[float]:
        """The allowed values between two positions, or a fine grid of them."""
        return list(dict.fromkeys(map(self.value, np.linspace(start, stop, 1001).tolist())))

    def around(self, value: float, reach: float) -> tuple[float, float]:
        """The values at `reach` on either side, or the next ones if those are further."""
        step = math.copysign(self.step, self.strongest - self.weakest)
        here = self.position(value)
        weaker = 0 if value == self.weakest else self.position(value - step)
        stronger = self.position(value + step)
        return self.value(min(here - reach, weaker)), self.value(max(here + reach, stronger))

    def gap(self, value: float) -> float:
        """The distance from `value` to the further of the allowed values next to it."""
        return max(abs(self.position(v) - self.position(value)) for v in self.around(value, 0))

    def turned(self) -> "Axis":
        return replace(self, weakest=self.strongest, strongest=self.weakest, obstacle="")


def _snapped(value: float, step: float, rounding: Callable[[float], int] = round) -> float:
    if not step:
        return float(f"{value:.10g}")
    multiple = rounding(round(value / step, 9)) * step
    return int(multiple) if step == int(step) else float(f"{multiple:.12g}")


def axis_for(
    levels: Sequence[float],
    effect: Effect,
    between: Sequence[float] | None = None,
    step: float | None = None,
    divides: Callable[[int], bool] = lambda size: True,
) -> Axis:
    """A factor is a size if its levels are whole numbers above 1 that leave the effect alone.

    `divides` tells whether a size suits the design as well as its own levels do.
    """
    anchor = max(levels, key=abs)
    is_size = all(n == int(n) > 1 for n in levels) and (step is None or step == int(step) > 0)
    if is_size:
        whole = int(step or 0) or _least_step(int(anchor), effect, divides)
        nearby = _snapped(anchor, whole) + whole
        effects = [effect(size) for size in [*levels, nearby] if not problem_at(effect, size)]
        is_size = not any(abs(other - effects[0]) > 1e-10 for other in effects)
    if is_size:
        step, ends = whole, between or (2, _LARGEST_SIZE * anchor)
        ends = [max(end, 1) for end in ends]
    else:
        step, ends = step or 0, between or _effects_range(levels, effect)
    low, high = _snapped(min(ends), step, math.ceil), _snapped(max(ends), step, math.floor)
    inside = min(max(_snapped(anchor, step), low), high)
    effect(inside)  # raises if nothing in the range is possible
    (low, below), (high, above) = (_furthest(inside, end, step, effect) for end in (low, high))
    if not low < high:
        raise InputError(f"there is nothing to search between {min(ends):g} and {max(ends):g}")
    if not is_size and _passes_null(low, high, levels, effect):
        raise InputError(
            f"the effect changes sign between {low:g} and {high:g}; choose a side with --between"
        )
    if not is_size and abs(effect(low)) > abs(effect(high)):
        return Axis(high, low, step, obstacle=below)
    return Axis(low, high, step, is_size, above)


def _passes_null(low: float, high: float, levels: Sequence[float], effect: Effect) -> bool:
    """Whether there is an effect on both sides of a value that has none."""
    first, last = effect(low), effect(high)
    if first == last != 0:  # as for a model test, which has no sign
        inside = [v for v in (0.0, *levels) if low < v < high and not problem_at(effect, v)]
        return any(effect(value) == 0 for value in inside)
    return first * last < -1e-10 * (last - first) ** 2


def problem_at(effect: Effect, value: float) -> str:
    """Why the design is impossible at `value`, or nothing."""
    try:
        effect(value)
    except InputError as error:
        return str(error)
    return ""


def _least_step(size: int, effect: Effect, divides: Callable[[int], bool]) -> int:
    """A design with groups of n / 2 can only have even sizes."""
    possible = []
    for step in _STEPS:
        multiples = [(size // step + k) * step for k in (1, 2)]
        if not any(problem_at(effect, multiple) for multiple in multiples):
            if all(map(divides, multiples)):
                return step
            possible.append(step)
    return min(possible, default=1)


def _effects_range(levels: Sequence[float], effect: Effect) -> tuple[float, float]:
    largest = max(levels, key=lambda level: (abs(level), level))
    if largest and not problem_at(effect, 0.0) and same(effect(0.0), 0.0):
        return 0.0, _LARGEST_EFFECT * largest
    if len(levels) == 1:
        raise InputError("say where to search, with --between LOW HIGH")
    return min(levels), max(levels)


def _furthest(inside: float, end: float, step: float, effect: Effect) -> tuple[float, str]:
    """The possible value that is nearest to `end`, and what is wrong beyond it."""
    problem, tolerance = problem_at(effect, end), step * 1.5 or abs(end - inside) / 1000
    if not problem:
        return end, ""
    while abs(end - inside) > tolerance:
        middle = _snapped((inside + end) / 2, step)
        if found := problem_at(effect, middle):
            end, problem = middle, found
        else:
            inside = middle
    return inside, problem
