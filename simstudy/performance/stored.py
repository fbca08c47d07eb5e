"""Measure the estimates in one batch of a results folder."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from simstudy.core.allocation import reuse_memory
from simstudy.core.errors import located
from simstudy.core.estimates import Estimates
from simstudy.design.outcomes import Declared
from simstudy.performance.measures import Columns, SummaryChoices
from simstudy.performance.outcomes import Derived, derive, stacked_outcome
from simstudy.performance.replications import (
    ABSENT,
    NAMELESS,
    UNKNOWN,
    Key,
    Replications,
    replications_of,
)
from simstudy.performance.sets import measure_with_sets
from simstudy.store.plan import PlannedCondition
from simstudy.store.reading import Batch, StoredEstimates

_STACKED_REPLICATIONS = 100_000  # enough to outweigh the fixed cost of some hundred NumPy calls


class _Condition(NamedTuple):
    position: int
    planned: PlannedCondition
    results: dict[str, Estimates]
    derived: Derived


class Packed(NamedTuple):
    """One key's columns as one array, which another process sends many times faster."""

    positions: np.ndarray
    key: Key
    names: tuple[str, ...]
    values: np.ndarray  # (names, positions)

    @property
    def columns(self) -> Columns:
        return dict(zip(self.names, self.values, strict=True))


def measure_batch(
    batch: Batch, start: int, choices: SummaryChoices, declared: Declared
) -> list[Packed]:
    """The columns for the conditions of `batch`, with their positions, counted from `start`."""
    reuse_memory()
    parts: list[Packed] = []
    alike: dict[Hashable, list[_Condition]] = defaultdict(list)
    for position, (planned, stored) in enumerate(batch, start):
        results = lined_up_results(stored, list(planned.replications))
        length = max(map(len, results.values()))
        derived = _derived(declared, planned, results, choices.alpha)
        forms = length, derived.form, *((method, found.form) for method, found in results.items())
        alike[forms].append(_Condition(position, planned, results, derived))
        if length * len(alike[forms]) >= _STACKED_REPLICATIONS:
            parts += _measured(alike.pop(forms), choices)
    for conditions in alike.values():
        parts += _measured(conditions, choices)
    return parts


def _derived(
    declared: Declared, planned: PlannedCondition, results: dict[str, Estimates], alpha: float
) -> Derived:
    if not declared:
        return Derived()
    with located(f"at {planned.condition}"):
        return derive(declared, planned.condition.values, results, planned.estimands, alpha)


def lined_up_results(
    stored: Mapping[str, StoredEstimates], methods: Sequence[str]
) -> dict[str, Estimates]:
    """Each method's results, over the replications that any method has."""
    numbers = [found.replications for found in stored.values()] or [np.zeros(1, int)]
    every = reduce(lambda a, b: a if np.array_equal(a, b) else np.union1d(a, b), numbers)
    lined_up = {}
    for method in methods:
        if method not in stored:
            absent = Estimates.from_columns({"status": np.full(len(every), ABSENT)})
            lined_up[method] = _nameless(absent)
            continue
        own, results = stored[method]
        if len(own) < len(every):
            results = _with_gaps(results, np.isin(every, own))
        if not (results.names or results.tests or results.outcomes):
            results = _nameless(results)
        lined_up[method] = results
    return lined_up


def _with_gaps(results: Estimates, present: np.ndarray) -> Estimates:
    spread_out = results.take(np.cumsum(present) - 1)
    return replace(spread_out, status=np.where(present, spread_out.status, ABSENT))


def _nameless(results: Estimates) -> Estimates:
    nothing = np.full((len(results), 1), np.nan)
    return replace(results, names=(NAMELESS,), estimate=nothing, se=nothing)


def stack_of(
    planned: PlannedCondition, stored: Mapping[str, StoredEstimates]
) -> dict[Key, Replications]:
    """One condition's results, with the methods' replications lined up."""
    results = lined_up_results(stored, list(planned.replications))
    return _stack([_Condition(0, planned, results, Derived())])


def _stack(conditions: Sequence[_Condition]) -> dict[Key, Replications]:
    stack = {}
    for method, first in conditions[0].results.items():
        results = [condition.results[method] for condition in conditions]
        kinds = {"estimate": first.names, "test": first.tests, "outcome": first.outcomes}
        for kind, names in kinds.items():
            for name in names:
                aims = [c.planned.estimands[method].get(name, UNKNOWN) for c in conditions]
                stack[Key(method, name, kind)] = replications_of(results, name, kind, aims)
    for key in conditions[0].derived.outcomes:
        stack[key] = stacked_outcome([c.derived.outcomes[key] for c in conditions])
    return stack


def _measured(conditions: Sequence[_Condition], choices: SummaryChoices) -> Iterator[Packed]:
    positions = np.array([condition.position for condition in conditions])
    stack, sets = _stack(conditions), conditions[0].derived.sets
    stated = {
        key: np.array(
            [c.planned.estimands[key.method].get(key.estimand, UNKNOWN).true for c in conditions]
        )
        for key in sets
    }
    for key, columns in measure_with_sets(stack, sets, stated, choices).items():
        planned = [condition.planned.replications[key.method] for condition in conditions]
        values = np.array([*columns.values(), planned], float)
        yield Packed(positions, key, (*columns, "n_planned"), values)
