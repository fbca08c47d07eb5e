"""Solve for power with one method at one combination of levels, and check the level there."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import Field, FiniteFloat
from scipy.special import bdtrc
from threadpoolctl import threadpool_limits

from simstudy.core.errors import InputError, located
from simstudy.core.interfaces import Estimand, Level
from simstudy.core.settings import Settings
from simstudy.design.design import Design
from simstudy.design.estimands import estimands_at
from simstudy.design.factors import Condition
from simstudy.execution.simulate import simulate
from simstudy.performance.columns import same
from simstudy.performance.measures import measure
from simstudy.performance.replications import UNKNOWN, Choices, Key, replications_of
from simstudy.power_analysis.axis import Axis, axis_for, problem_at
from simstudy.power_analysis.search import PROBE, Answer, PowerSearch

_TOLERATED_LEVEL = 1.2  # times alpha: .06 at .05
NOTED_FAILURES = 0.01


class Question(Settings):
    """What is asked at every combination of levels. `power` describes each field."""

    solve: str
    between: tuple[FiniteFloat, FiniteFloat] | None
    step: float | None = Field(ge=0, allow_inf_nan=False)
    target: float = Field(gt=0, lt=1)
    mcse: float = Field(ge=0.0002, le=0.05)
    null_at: dict[str, Level]
    choices: Choices


class Problem(NamedTuple):
    question: Question
    levels: dict[str, Level]  # of the other factors
    key: Key

    def condition(self, design: Design, value: Any, /, **changed: Level) -> Condition:
        return design.condition(self.levels | {self.question.solve: value} | changed)

    def estimand(self, design: Design, condition: Condition) -> Estimand:
        if self.key.method not in design.methods_at(condition):
            raise InputError(f"methods.{self.key.method}: `when` leaves it out at {condition}")
        return estimands_at(design, condition)[self.key.method].get(self.key.estimand, UNKNOWN)

    def axis(self, design: Design) -> Axis:
        def effect(value: float) -> float:
            estimand = self.estimand(design, self.condition(design, value))
            return 0.0 if same(estimand.true, estimand.null) else estimand.true - estimand.null

        def whole(size: int) -> set[str]:
            derived = self.condition(design, size).derived
            return {name for name, value in derived.items() if isinstance(value, int)}

        def divides(size: int) -> bool:
            """Whether derived values that are whole at all of the design's sizes are here too."""
            return whole(size) >= set.intersection(*map(whole, levels))

        levels: Any = design.levels[self.question.solve]
        levels = [level for level in levels if not problem_at(effect, level)] or levels
        with located(self.question.solve):
            return axis_for(levels, effect, self.question.between, self.question.step, divides)


class _Rate(NamedTuple):
    events: int
    total: int

    @property
    def value(self) -> float:
        return self.events / self.total if self.total else math.nan

    @property
    def mcse(self) -> float:
        return math.sqrt(self.value * (1 - self.value) / max(self.total, 1))


@dataclass
class _Simulator:
    """Gives each batch new replication numbers, so batches never share random numbers."""

    design: Design
    problem: Problem
    spent: int = 0
    seen: dict[float, Counter[str]] = field(default_factory=dict)

    def counts(self, condition: Condition, replications: int) -> Counter[str]:
        """How many were attempted, tested and rejected, had an interval, and missed with it."""
        key, numbers = self.problem.key, range(self.spent, self.spent + replications)
        self.spent += replications
        estimand = self.problem.estimand(self.design, condition)
        results = simulate(self.design, condition, numbers, [key.method])[key.method]
        counts = Counter(attempted=replications)
        if key.estimand in (results.tests if key.kind == "test" else results.names):
            outcomes = replications_of([results], key.estimand, key.kind, [estimand])
            columns = measure({key: outcomes}, self.problem.question.choices)[key]
            found = {name: column[0] for name, column in columns.items() if column[0] >= 0}
            counts["tested"] = int(found["n_tested"])
            counts["rejected"] = round(found.get("rejection_rate", 0) * counts["tested"])
            if "coverage" in found:
                counts["intervals"] = int(found["n_intervals"])
                counts["missed"] = round((1 - found["coverage"]) * counts["intervals"])
        return counts

    def rejections(self, value: float, replications: int) -> int:
        counts = self.counts(self.problem.condition(self.design, value), replications)
        self.seen.setdefault(value, Counter()).update(counts)
        return counts["rejected"]


def solve(design: Design, problem: Problem) -> dict[str, Any]:
    """One row of the power analysis."""
    question = problem.question
    axis, simulator = problem.axis(design), _Simulator(design, problem)
    estimand = problem.estimand(design, problem.condition(design, axis.strongest))
    if same(estimand.true, estimand.null):
        return {"reached": False, "note": "There is no effect to detect."}
    with threadpool_limits(1):
        if not axis.is_size and not _effect_grows(design, problem, axis):
            weak, strong = (simulator.rejections(v, PROBE) for v in (axis.weakest, axis.strongest))
            axis = axis.turned() if weak > strong else axis
        search = PowerSearch(axis, simulator.rejections, question.target, question.mcse)
        answer = search.solve(start(axis, design.levels[question.solve]))
        level, null = _level(simulator, answer.value) if answer.reached else (_Rate(0, 0), "")
    busiest = max(simulator.seen.values(), key=lambda counts: counts["attempted"])
    holds = _holds(level, question.choices.alpha)
    notes = [about_search(answer, axis, question), _about_failures(busiest)]
    if answer.reached:
        notes.append(_about_level(level, null, holds))
    return solution(answer, axis) | {
        "type1_error": level.value,
        "type1_error_mcse": level.mcse,
        "null_at": null,
        "holds_level": holds,
        "failure_rate": 1 - busiest["tested"] / busiest["attempted"],
        "n_attempted": simulator.spent,
        "note": " ".join(filter(None, notes)),
    }


def solution(answer: Answer, axis: Axis) -> dict[str, Any]:
    """The columns that say where the target is reached."""
    beyond = math.copysign(math.inf, axis.strongest - axis.weakest)
    lower, upper = sorted(beyond if math.isnan(v) else v for v in (answer.lower, answer.upper))
    return {
        "solution": answer.value if answer.reached else math.nan,
        "lower": lower if lower < upper or answer.reached else math.nan,
        "upper": upper if lower < upper or answer.reached else math.nan,
        "reached": answer.reached,
        "power": answer.power,
        "power_mcse": answer.power_mcse,
    }


def _effect_grows(design: Design, problem: Problem, axis: Axis) -> bool:
    """Whether the true values show which end is the stronger. A model test's may not."""
    estimands = (
        problem.estimand(design, problem.condition(design, v))
        for v in (axis.weakest, axis.strongest)
    )
    weak, strong = (abs(estimand.true - estimand.null) for estimand in estimands)
    return weak < strong


def start(axis: Axis, levels: list[Any], pick: Any = max) -> float:
    """The strongest of the design's levels, or with `min` the weakest, brought into range."""
    low, high = sorted([axis.weakest, axis.strongest])
    return pick((min(max(level, low), high) for level in levels), key=axis.position)


def _level(simulator: _Simulator, value: float) -> tuple[_Rate, str]:
    """The Type I error at the answer, and where the null hypothesis was made true."""
    design, problem = simulator.design, simulator.problem
    alpha = problem.question.choices.alpha
    replications = max(alpha * (1 - alpha) / problem.question.mcse**2, 50 / alpha)
    replications = min(round(replications), max(simulator.spent, 1000))
    if null := problem.question.null_at or _null_levels(design, problem, value):
        counts = simulator.counts(problem.condition(design, value, **null), replications)
        return _Rate(counts["rejected"], counts["tested"]), str(Condition(null, {}))
    # An interval that misses the true value is a test that rejects it.
    counts = simulator.seen.get(value, Counter())
    if any(seen["intervals"] for seen in simulator.seen.values()):
        if (lacking := replications - counts["attempted"]) > 0:
            counts += simulator.counts(problem.condition(design, value), lacking)
        return _Rate(counts["missed"], counts["intervals"]), "the true value"
    return _Rate(0, 0), ""


def _null_levels(design: Design, problem: Problem, value: float) -> dict[str, Level]:
    """One factor's level, or 0, that makes the null hypothesis true."""
    candidates = [{name: level} for name, levels in design.levels.items() for level in levels]
    candidates += [{n: 0} for n, levels in design.levels.items() if not isinstance(levels[0], str)]
    for null in sorted(candidates, key=lambda null: problem.question.solve not in null):
        try:
            estimand = problem.estimand(design, problem.condition(design, value, **null))
        except InputError:
            continue
        if same(estimand.true, estimand.null):
            return null
    return {}


def _holds(level: _Rate, alpha: float) -> bool | None:
    """False if the Type I error is significantly above what is tolerated; None if unknown."""
    tolerated = min(_TOLERATED_LEVEL * alpha, 1)
    return bool(bdtrc(level.events - 1, level.total, tolerated) > 0.05) if level.total else None


def about_search(answer: Answer, axis: Axis, question: Question, what: str = "power") -> str:
    there = f"{what} is {answer.power:.3f} at {question.solve} = {answer.value:g}"
    if not answer.reached:
        limit = f"Beyond that, {axis.obstacle}." if axis.obstacle else "--between widens the range."
        doubt = "out of reach" if math.isnan(answer.lower) else "probably just out of reach"
        return f"The target is {doubt}: {there}. {limit}"
    if not answer.settled:
        return (
            f"The search did not settle, so the interval is rough: {what} is flat or uneven here."
        )
    if answer.value == axis.weakest:
        return f"The target is reached at the start of the range: {there}."
    return ""


def _about_failures(counts: Counter[str]) -> str:
    failed = 1 - counts["tested"] / counts["attempted"]
    if failed < NOTED_FAILURES:
        return ""
    return f"{failed:.1%} of replications failed or gave no test; they count as not rejecting."


def _about_level(level: _Rate, null: str, holds: bool | None) -> str:
    if holds is None:
        return "The test's level was not checked; --null-at says where the null hypothesis is true."
    if not holds:
        return f"The test does not hold its level: it rejects {level.value:.3f} at {null}."
    return ""
