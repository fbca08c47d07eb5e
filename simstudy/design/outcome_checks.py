"""Check a design's outcomes and sets before a run."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from simstudy import registry
from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import NAME, compared_texts
from simstudy.core.interfaces import Method
from simstudy.core.outcome_expressions import Reference
from simstudy.design.design import Design, draw
from simstudy.design.estimands import Estimands, estimands_at
from simstudy.design.factors import Condition, check_name
from simstudy.design.function_checks import each_level
from simstudy.design.outcomes import Absent, Declared, Evaluation, kinds_in
from simstudy.design.varying import Varying

_Kinds = Mapping[str, Mapping[str, str]]


@dataclass
class _Evidence:
    """What the conditions so far have shown to exist, and what was absent in some of them."""

    declared: Declared
    listed: set[str] = field(default_factory=set)  # places in the design
    resolved: set[object] = field(default_factory=lambda: {None})
    as_values: set[Reference] = field(default_factory=set)
    absent: dict[tuple[str, object], Absent] = field(default_factory=dict)

    def add(self, condition: Condition, kinds: _Kinds) -> None:
        with located(f"at {condition}"):
            found = Evaluation(self.declared, condition.values, kinds, lambda *_: np.ones(1))
            self.listed |= {f"outcomes.{name}" for _, name in found.outcomes}
            self.listed |= {f"sets.{name}" for _, name in found.sets}
        self.resolved |= found.resolved
        self.as_values |= found.as_values
        for place, absences in found.absent.items():
            self.absent |= {(place, absent.written): absent for absent in reversed(absences)}

    def problem(self) -> str:
        """A name that exists nowhere, or else names that never exist together."""
        for (place, written), absent in self.absent.items():
            if written not in self.resolved and written not in self.as_values:
                return f"{place}: {absent}"
        for (place, _), absent in self.absent.items():
            if place not in self.listed:
                return f"{place}: no method has all of its names: {absent}"
        return ""


def check_outcomes(
    design: Design, conditions: list[Condition], estimands: list[Estimands], trial: bool
) -> None:
    """Refuse an outcome or a set that names something which no condition has.

    Only a `trial` tells what users' own methods give.
    """
    if not (design.outcomes or design.sets):
        return
    _check_names(design)
    evidence = _Evidence(Declared.of(design.document()))
    own = {name for name, method in design.built_methods.items() if _is_own(method)}
    for condition, planned in _distinct(design, zip(conditions, estimands, strict=True)):
        evidence.add(condition, _planned(design, planned, own))
    if evidence.problem():  # perhaps only because this run leaves some conditions out
        every = ((c, _running(design, c)) for c in design.conditions())
        for condition, planned in _distinct(design, every):
            evidence.add(condition, _planned(design, planned, own))
    if not own and (both := evidence.as_values & evidence.resolved):
        name = min(both).name
        raise InputError(
            f"outcomes: '{name}' is an estimate in some conditions, and only a value in others; "
            f"write `{name}` for the estimate, or {{{name}}} for the value"
        )
    if own and not (trial and _tried(design, conditions[0], own, evidence)):
        return  # a method that always failed proves nothing, and the run will show its traceback
    if problem := evidence.problem():
        raise InputError(problem)


def _is_own(method: Method) -> bool:
    """Whether it may give names that it does not announce."""
    return method.is_plain_function or (registry.is_own(method) and not isinstance(method, Varying))


def _running(design: Design, condition: Condition) -> Estimands:
    found = estimands_at(design, condition)
    return {method: found[method] for method in design.methods_at(condition)}


def _check_names(design: Design) -> None:
    for place, names in ("outcomes", design.outcomes), ("sets", design.sets):
        for name in names:
            with located(f"{place}.{name}"):
                check_name(name)
    if both := design.outcomes.keys() & design.sets.keys():
        raise InputError(f"sets.{min(both)}: an outcome has the same name")
    levels = design.levels | design.analysis_levels
    for outcome, text in design.outcomes.items():
        for name, level in compared_texts(text):
            if name in levels and level not in (known := [*map(str, levels[name])]):
                raise InputError(f"outcomes.{outcome}: {name}: {unknown('level', level, known)}")


def _distinct(
    design: Design, conditions: Iterable[tuple[Condition, Estimands]]
) -> Iterator[tuple[Condition, Estimands]]:
    """One of the conditions that differ in nothing that an outcome or a set could read."""
    texts = [*design.outcomes.values(), *(item for items in design.sets.values() for item in items)]
    words, seen = {*re.findall(NAME, " ".join(texts))}, set()
    for condition, planned in conditions:
        read = tuple(value for name, value in condition.values.items() if name in words)
        if (key := (read, *((method, *names) for method, names in planned.items()))) not in seen:
            seen.add(key)
            yield condition, planned


def _planned(design: Design, planned: Estimands, own: set[str]) -> dict[str, dict[str, str]]:
    """What built-in methods will give, without the outcomes and sets that `[true]` adds."""
    stated = (design.outcomes.keys() | design.sets.keys()) & {*design.true, *design.null}
    return {
        method: {n: "test" if a.is_test else "estimate" for n, a in aims.items() if n not in stated}
        for method, aims in planned.items()
        if method not in own
    }


def _tried(design: Design, first: Condition, own: set[str], evidence: _Evidence) -> bool:
    """Add what users' methods give in a few trials. False if one of them always failed."""
    always_failed = set(own)
    for replications in (range(1), range(1, 5)):
        for condition in each_level(design, first):
            planned = _running(design, condition)
            generator = design.built_population.at(condition.values)
            sample = draw(design, condition, replications, generator)
            kinds = _planned(design, planned, own)
            for name in filter(own.__contains__, planned):
                results = design.built_methods[name].at(condition.values, generator)(sample)
                if results.succeeded.any():
                    kinds[name] = kinds_in(results)
                    always_failed.discard(name)
            evidence.add(condition, kinds)
        if not (always_failed or evidence.problem()):
            break
    return not always_failed
