"""A record of what users' functions give for a few replications, to be stored among the inputs.

It tells folders apart whose code and files look the same, as after a change to the environment
or to a file that a compiled library opens. A few sums stand for the numbers, so that they can be
compared beyond rounding, and without running any code.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from simstudy.design.design import Design, draw
from simstudy.design.factors import Condition
from simstudy.execution.simulate import simulate
from simstudy.store.parquet import PROBE, Inputs
from simstudy.user_functions.data import columns_of, data_set, is_table

_MOST_PROBES = 8
_SECONDS = 0.1  # for those after the first
_SEPARATE_PARTS = 8  # of a data set; the sums of further ones are added up
_MOST_PARTS, _DEEPEST = 500, 4
_ROUNDING = 1e-4  # an optimiser magnifies the differences between processors


def probed(design: Design, cases: list[tuple[Condition, list[str]]]) -> Inputs:
    """The first replications of these conditions, with these methods, while there is time."""
    reps = range(design.replications)
    found: Inputs = {}
    end = None
    with threadpool_limits(1):
        for r, (condition, methods) in islice(((r, c) for r in reps for c in cases), _MOST_PROBES):
            values = ", ".join(f"{name}={value}" for name, value in condition.values.items())
            name = f"{PROBE}replication {r + 1}" + (f" at {values}" if values else "")
            for place, result in _results(design, condition, methods, range(r, r + 1)):
                if sums := _sums(result):
                    found.setdefault(place, {})[name] = sums
            end = end or time.monotonic() + _SECONDS
            if time.monotonic() > end:
                break
    return found


def differences(before: Inputs, now: Inputs) -> Iterator[tuple[str, str]]:
    """The place and name of each probe that both have, with other numbers."""
    for place, probes in now.items():
        for name, sums in probes.items():
            if name.startswith(PROBE) and not _alike(before.get(place, {}).get(name, sums), sums):
                yield place, name


def _results(
    design: Design, condition: Condition, methods: list[str], span: range
) -> Iterator[tuple[str, Any]]:
    """What the user's functions give, where they succeed."""
    if design.built_population.is_plain_function:
        sample = draw(design, condition, span)
        yield "population", [data_set(sample, 0), sample.true]
    for name in methods:
        method = design.built_methods[name]
        if method.is_plain_function and method.is_repeatable:
            fit = simulate(design, condition, span, [name], resample=False)[name]
            numbers = [fit.estimate[0], fit.se[0], *(t.p_value() for t in fit.tests.values())]
            yield f"methods.{name}", np.concatenate(numbers) if fit.succeeded[0] else None


def _sums(result: Any) -> str:
    """Each part's weighted sum and the same of its absolute values, as text."""
    sums = []
    for numbers in islice(_parts(result), _MOST_PARTS):
        numbers = np.where(np.isfinite(numbers), numbers, 0)
        weights = 2 + np.sin(np.arange(len(numbers)))  # so that their order counts
        sums.append(np.array([weights @ numbers, weights @ np.abs(numbers)]))
    if len(sums) > _SEPARATE_PARTS:
        sums[_SEPARATE_PARTS:] = [np.sum(sums[_SEPARATE_PARTS:], axis=0)]
    return " ".join(f"{number:.6g}" for pair in sums for number in pair)


def _parts(data: Any, depth: int = 0) -> Iterator[np.ndarray]:
    """The columns and arrays of numbers in `data`. Text is left out: it may name a scratch file."""
    inner: Iterable[Any] = ()
    with suppress(Exception):  # a user's object may be anything, and need not hold numbers
        if is_table(data):
            inner = columns_of(data).values()
        elif isinstance(data, list | tuple):
            inner = data
        elif isinstance(data, int | float) or hasattr(data, "__array__"):
            yield np.asarray(np.real(data), float).ravel()
        else:
            inner = vars(data).values()
    if depth < _DEEPEST:
        for part in islice(inner, _MOST_PARTS):
            yield from _parts(part, depth + 1)


def _alike(one: str, other: str) -> bool:
    a, b = (np.array(text.split(), float).reshape(-1, 2) for text in (one, other))
    allowed = _ROUNDING * a[:, 1:] + 1e-9
    return one == other or (a.shape == b.shape and bool((np.abs(a - b) <= allowed).all()))
