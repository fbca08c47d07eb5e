"""Before a folder is extended, make sure that the design still gives what is stored there."""

import math
import random
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates
from simstudy.design.agreement import differing
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution import inputs, probes
from simstudy.execution.pickled_design import has_own_code
from simstudy.execution.simulate import simulate
from simstudy.execution.workers import Workers
from simstudy.store import provenance
from simstudy.store.combining import Conflict, changed_input
from simstudy.store.folder import Folder
from simstudy.store.parquet import DRAWS, Inputs
from simstudy.store.plan import PlannedCondition
from simstudy.store.reading import StoredEstimates


class _Effort(NamedTuple):
    """How much to recompute. Each method is done at least once, however long that takes."""

    seconds: float  # after the first condition, which pays for imports
    conditions: int
    replications: int  # of each method, shared among the conditions


_BUILT_IN = _Effort(0.5, conditions=3, replications=3)
_OWN = _Effort(0.5, conditions=100, replications=16)
_WITHOUT_DIGESTS = _Effort(30.0, conditions=10_000, replications=2000)


def recheck(folder: Folder, workers: Workers) -> None:
    """Raise a Conflict if new results would differ from stored ones, and set `folder.inputs`.

    A method that differs and is to be replaced is discarded instead.
    """
    if folder.inputs is not None:
        return
    design = workers.design
    now = inputs.declared(design)
    _settle(folder, _changed_inputs(folder, design, now))
    for found, seen in _recomputed(folder, workers):
        _settle(folder, _changed_inputs(folder, design, seen) or found)
    probed = _probed(folder, workers)
    _settle(folder, _changed_probes(folder, probed))
    for place in folder.unverified:
        warnings.warn(
            f"{place}: its code cannot be compared with that of the stored results, which are from "
            "another release or version of Python. No recomputed replication differs.",
            stacklevel=1,
        )
    folder.inputs = inputs.joined(inputs.declared(design), *folder.stored_inputs(), probed)


def _settle(folder: Folder, changes: dict[str, list[str]]) -> None:
    for method in folder.replaces:
        if changes.pop(f"methods.{method}", None):
            folder.discard(method)
    if changes:
        lines = changes.get("population") or [line for found in changes.values() for line in found]
        methods = [] if "population" in changes else [p.removeprefix("methods.") for p in changes]
        raise Conflict(list(dict.fromkeys(lines)), methods).explained(folder.path)


def _changed_inputs(folder: Folder, design: Design, now: Inputs) -> dict[str, list[str]]:
    changes = defaultdict(list)
    for stored in folder.stored_inputs():
        for place, name in inputs.changed(design, stored, now):
            changes[place].append(changed_input(place, name))
    if provenance.drew_other_counts(folder.earlier_history):
        for place in folder.places_without_inputs() & now.keys():
            changes[place].append(changed_input(place, DRAWS))
    return changes


def _probed(folder: Folder, workers: Workers) -> Inputs:
    """The design's first condition is always probed, so that any two of its folders share one."""
    if not workers.own_code:
        return {}
    design = workers.design
    cases: dict[str, tuple[Condition, list[str]]] = {}
    with suppress(InputError):  # the whole grid is too large, or fails where it is not to be run
        first = design.conditions()[0]
        cases[first.key] = first, []
    for planned in _spread(list(folder.conditions))[: _OWN.conditions]:
        cases[planned.key] = (
            planned.condition,
            [m for m in design.built_methods if m in planned.fingerprints],
        )
    with suppress(*workers.death):
        return workers.tolerating(probes.probed, list(cases.values()))
    return {}


def _changed_probes(folder: Folder, probed: Inputs) -> dict[str, list[str]]:
    found = (pair for old in folder.stored_inputs() for pair in probes.differences(old, probed))
    return {place: [changed_input(place, name)] for place, name in found}


def _recomputed(folder: Folder, workers: Workers) -> Iterator[tuple[dict[str, list[str]], Inputs]]:
    """For some conditions, how each method differs there, and the inputs that were read."""
    design = workers.design
    methods = [name for name, method in design.built_methods.items() if method.is_repeatable]
    conditions = _spread([c for c in folder.conditions if _stored_methods(folder, c, methods)])
    effort = _WITHOUT_DIGESTS if folder.unverified else _OWN if workers.own_code else _BUILT_IN
    count = max(1, min(len(conditions), effort.conditions))
    seconds, most = effort.seconds / count, math.ceil(effort.replications / count)
    spent, tried = 0.0, set[str]()
    for number, planned in enumerate(conditions):
        enough = spent > effort.seconds or number >= count
        due = [m for m in _stored_methods(folder, planned, methods) if not (enough and m in tried)]
        if not due:
            continue
        began = time.monotonic()
        folder.verify(planned.fingerprints[method] for method in due)
        [(_, stored)] = folder.read([planned])
        first = {m: _first_stretch(stored[m], most) for m in due if m in stored}
        with suppress(*workers.death):  # the run will name what kills workers
            yield workers.tolerating(_compare, planned.condition, first, seconds / len(due))
        spent += time.monotonic() - began if number else 0
        tried.update(first)


def _stored_methods(folder: Folder, planned: PlannedCondition, methods: list[str]) -> list[str]:
    return [m for m in methods if folder.segments(planned.fingerprints.get(m, ""))]


def _spread(conditions: list[PlannedCondition]) -> list[PlannedCondition]:
    """The first and last conditions, and then the rest in an order that favours no level."""
    inner = conditions[1:-1]
    return [*conditions[:1], *conditions[1:][-1:], *random.Random(0).sample(inner, len(inner))]


def _first_stretch(stored: StoredEstimates, most: int) -> tuple[range, Estimates]:
    """Consecutive replications, from the first that succeeded."""
    start = int(stored.estimates.succeeded.argmax())
    numbers = stored.replications[start : start + most]
    count = int((numbers - numbers[0] == np.arange(len(numbers))).sum())
    span = range(int(numbers[0]), int(numbers[0]) + count)
    return span, stored.estimates.take(np.arange(start, start + count))


def _compare(
    design: Design,
    condition: Condition,
    stored: dict[str, tuple[range, Estimates]],
    seconds: float,
) -> tuple[dict[str, list[str]], Inputs]:
    with threadpool_limits(1):
        found = {
            f"methods.{method}": [_explained(design, method, condition, difference)]
            for method, (span, results) in stored.items()
            if (difference := _first_difference(design, condition, method, span, results, seconds))
        }
        return found, inputs.seen(design)


def _first_difference(
    design: Design, condition: Condition, name: str, span: range, stored: Estimates, seconds: float
) -> str | None:
    """Recompute one replication, and then ever more while there is time."""
    part, end = slice(0, 1), time.monotonic() + seconds
    while span[part]:
        again = simulate(design, condition, span[part], [name])[name]
        if found := differing(design.built_methods[name], again, stored.take(part)):
            at, description = found[0]
            error = None if again.errors is None else again.errors[at]
            ending = f":\n{error}\n" if error else ". "
            return f"in replication {span[part][at] + 1}, {description}{ending}"
        if time.monotonic() > end:
            break
        part = slice(part.stop, 4 * part.stop)
    return None


def _explained(design: Design, method: str, condition: Condition, difference: str) -> str:
    text = f"methods.{method}: stored results cannot be repeated. At {condition}, {difference}"
    if has_own_code(design):
        text += (
            "Something that it or the population uses has changed, such as a library, a program or"
            " a setting. If the method cannot repeat itself, set `repeatable = false`."
        )
    return text.rstrip()
