"""Solve for the rate of an outcome, which may rise or fall with the factor."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from simstudy.core.errors import InputError, located
from simstudy.design.design import Design
from simstudy.design.estimands import estimands_at
from simstudy.design.factors import Condition
from simstudy.design.outcomes import Declared
from simstudy.execution.simulate import simulate
from simstudy.performance.outcomes import derive
from simstudy.performance.replications import Choices, Key, Replications
from simstudy.power_analysis.axis import Axis
from simstudy.power_analysis.problem import NOTED_FAILURES, Problem, about_search, solution, start
from simstudy.power_analysis.search import PROBE, PowerSearch

_MOST_EXTRA = 9  # times a batch, to make up for replications without a value
_CLEAR_CHANGE = 3  # standard errors


@dataclass
class OutcomeSimulator:
    """Simulates a design's outcomes. Each batch has new replication numbers."""

    design: Design
    choices: Choices
    spent: int = 0

    @cached_property
    def _declared(self) -> Declared:
        return Declared.of(self.design.document())

    def outcomes(
        self, condition: Condition, replications: int, method: str | None = None
    ) -> dict[Key, Replications]:
        """Every method is fitted, unless one is given and no outcome names another."""
        numbers = range(self.spent, self.spent + replications)
        self.spent += replications
        aims, methods = estimands_at(self.design, condition), self.design.methods_at(condition)
        if method and not any("$" in text for text in self.design.outcomes.values()):
            methods = [method]
        results = simulate(self.design, condition, numbers, methods)
        with located(f"at {condition}"):
            derived = derive(self._declared, condition.values, results, aims, self.choices.alpha)
        return dict(derived.outcomes)


@dataclass
class _Rates:
    """One problem's rate, among the replications in which its outcome has a value."""

    simulator: OutcomeSimulator
    problem: Problem
    seen: dict[float, Counter[str]] = field(default_factory=dict)

    def _values(self, value: float, replications: int) -> np.ndarray:
        key, condition = self.problem.key, self.problem.condition(self.simulator.design, value)
        values = np.empty(0)
        if found := self.simulator.outcomes(condition, replications, key.method).get(key):
            values = found.estimate[found.usable(self.simulator.choices.drop_improper)]
        if ((values < 0) | (values > 1)).any():
            raise InputError(
                f"estimand: '{key.estimand}' has values outside 0 to 1, so it has no rate; "
                "make it a comparison"
            )
        self.seen.setdefault(value, Counter()).update(attempted=replications, used=len(values))
        return values

    def at(self, value: float, replications: int) -> float:
        """The rate in about that many replications with a value; NaN if none has one."""
        values = self._values(value, replications)
        if 0 < len(values) < replications:
            extra = math.ceil(replications * min(replications / len(values) - 1, _MOST_EXTRA))
            values = np.concatenate([values, self._values(value, extra)])
        return float(values.mean()) if len(values) else math.nan

    def falls(self, axis: Axis, levels: list[Any]) -> bool:
        """Whether the rate is clearly lower at the strong end.

        It is compared first with the design's weakest level, since tiny samples behave oddly.
        """
        replications = 4 * PROBE
        strong = self.at(axis.strongest, replications)
        for value in dict.fromkeys([start(axis, levels, min), axis.weakest]):
            weak = self.at(value, replications)
            variance = (weak * (1 - weak) + strong * (1 - strong)) / replications
            if abs(weak - strong) > _CLEAR_CHANGE * math.sqrt(variance):
                return weak > strong
        return False


def solve_rate(design: Design, problem: Problem) -> dict[str, Any]:
    """One row of the analysis. A rate that falls is found as the rise of its complement."""
    question, levels = problem.question, design.levels[problem.question.solve]
    axis, rates = problem.axis(design), _Rates(OutcomeSimulator(design, question.choices), problem)

    def rising(rate: float) -> float:
        return 1 - rate if falls else rate

    def events(value: float, replications: int) -> float:
        rate = rates.at(value, replications)
        return 0.0 if math.isnan(rate) else replications * rising(rate)

    with threadpool_limits(1):
        falls = rates.falls(axis, levels)
        search = PowerSearch(axis, events, rising(question.target), question.mcse)
        answer = search.solve(start(axis, levels))
    busiest = max(rates.seen.values(), key=lambda counts: counts["attempted"])
    failed = 1 - busiest["used"] / busiest["attempted"]
    answer = answer._replace(power=rising(answer.power) if failed < 1 else math.nan)
    notes = (
        [f"The rate falls as {question.solve} goes from {axis.weakest:g} to {axis.strongest:g}."]
        if falls
        else []
    )
    notes.append(about_search(answer, axis, question, "the rate"))
    if failed >= NOTED_FAILURES:
        notes.append(f"{failed:.1%} of replications gave no value; the rate is that of the others.")
    return solution(answer, axis) | {
        "failure_rate": failed,
        "n_attempted": rates.simulator.spent,
        "note": " ".join(filter(None, notes)),
    }
