"""Try users' functions on a few data sets, for mistakes that would otherwise raise nothing."""

import time
from collections.abc import Iterator

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.interfaces import Method
from simstudy.design.agreement import differing
from simstudy.design.design import Design, draw
from simstudy.design.factors import Condition
from simstudy.user_functions.data import OwnSample, in_python
from simstudy.user_functions.fingerprint import Fingerprint

_BATCH = 7  # unlikely to be the length of any other axis
_REPEATS, _REPEAT_SECONDS = 5, 0.2  # one result could be equal by chance, as a p value can
_ALIKE = 50  # data sets; rare events can make a few of them equal by chance


def try_functions(design: Design, condition: Condition) -> None:
    """Raise an InputError if the design's own functions would give wrong or useless results."""
    if design.built_population.is_plain_function:
        _check_repeatable(design, condition)
        _check_fresh(design, condition)
    methods = {name: m for name, m in design.built_methods.items() if m.is_plain_function}
    for name, method in methods.items():
        if method.is_repeatable and (where := _where_it_runs(design, name, condition)):
            _check_same_twice(name, method, design, where)
            if method.is_batched_function:
                _check_apart(name, method, design, where)
    if methods and (design.true or design.null):
        _check_returned(design, list(methods), condition)


def _where_it_runs(design: Design, name: str, preferred: Condition) -> Condition | None:
    if name in design.methods_at(preferred):
        return preferred
    return next((c for c in design.conditions() if name in design.methods_at(c)), None)


def _digests(design: Design, condition: Condition, span: range) -> set[str]:
    """A digest of each distinct data set in `span`; failed draws have none."""
    sample = draw(design, condition, span)
    assert isinstance(sample, OwnSample)
    return {Fingerprint(in_python(drawn.value)).digest for drawn in sample.drawn if not drawn.error}


def _check_repeatable(design: Design, condition: Condition) -> None:
    """A generator with random numbers of its own would repeat its data sets in every worker."""
    drawn = (r for r in range(_REPEATS) if _digests(design, condition, range(r, r + 1)))
    span = range(first := next(drawn, 0), first + 1)
    if _digests(design, condition, span) != _digests(design, condition, span):
        raise InputError(
            "population: the same seed gave two different data sets. Give the generator a "
            "parameter `rng` and draw from that, not from a generator of your own"
        )


def _check_fresh(design: Design, condition: Condition) -> None:
    """A generator that sets its own seed would give one data set in every replication."""
    if not design.built_population.may_set_seed:
        return
    if all(len(_digests(design, condition, range(n))) == 1 for n in (2, _ALIKE)):
        raise InputError(
            "population: every replication has the same data. Set no seed in the generator; "
            "in Python, give it a parameter `rng` and draw from that"
        )


def _check_same_twice(name: str, method: Method, design: Design, condition: Condition) -> None:
    """A method with random numbers of its own would repeat them in every worker."""
    for replication in range(_REPEATS):
        sample = draw(design, condition, range(replication, replication + 1))
        first, began = method(sample), time.monotonic()
        if found := differing(method, method(sample), first):
            raise InputError(
                f"methods.{name}: the same data and seed gave two different results "
                f"({found[0].description}). Give the method a parameter `rng` and draw from that, "
                "not from a generator of your own, and keep nothing between calls. If it cannot "
                "repeat itself, as when it reports its own time, set `repeatable = false`"
            )
        if first.succeeded[0] and time.monotonic() - began > _REPEAT_SECONDS / _REPEATS:
            return


def _check_apart(name: str, method: Method, design: Design, condition: Condition) -> None:
    """A batched method that forgets an `axis` mixes replications, and still has the right shape."""
    together = method(draw(design, condition, range(_BATCH))).columns()
    alone = method(draw(design, condition, range(1))).columns()
    for key in sorted((together.keys() & alone.keys()) - {"errors", "warnings"}):
        if not np.isclose(together[key][0], alone[key][0], 1e-3, 1e-6, equal_nan=True):
            raise InputError(
                f"methods.{name}: a replication's {key.partition(':')[0]} depends on the others "
                "in its batch. Is an `axis` missing, or are random numbers not drawn from `rngs`?"
            )


def _check_returned(design: Design, methods: list[str], first: Condition) -> None:
    """Every name in `[true]` and `[null]` is returned somewhere, or else is misspelt."""
    generator = design.built_population.at(first.values)
    parts = [design.built_methods[name] for name in design.methods_at(first)]
    known = [name for method in parts for name in method.at(first.values, generator).estimands()]
    given = dict.fromkeys(design.null, "null") | dict.fromkeys(design.true, "true")
    given = {name: place for name, place in given.items() if "{" not in name}
    known += [*design.outcomes, *design.sets]
    if given.keys() <= {*known}:
        return
    always_failed = set(methods)
    for replications in (range(1), range(1, 5)):
        for condition in each_level(design, first):
            sample = draw(design, condition, replications)
            generator = design.built_population.at(condition.values)
            for name in design.methods_at(condition):
                fitter = design.built_methods[name].at(condition.values, generator)
                known += fitter.estimands()
                if name in methods:
                    result = fitter(sample)
                    known += [*result.names, *result.tests]
                    always_failed -= {name} if result.succeeded.any() else set()
            if given.keys() <= {*known}:
                return
    # A method that always failed proves nothing, and the run will show its traceback.
    if not always_failed:
        name = min(given.keys() - known)
        raise InputError(f"{given[name]}: {unknown('estimand', name, known)}")


def each_level(design: Design, first: Condition) -> Iterator[Condition]:
    """`first`, then a few conditions that between them have the other levels."""
    yield first
    seen = {*first.levels.items()}
    for condition in reversed(design.conditions()):
        if not seen >= {*condition.levels.items()}:
            seen |= {*condition.levels.items()}
            yield condition
