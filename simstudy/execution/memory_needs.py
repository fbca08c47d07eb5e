"""The least memory that fitting one data set takes, and how many workers that leaves room for."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from simstudy.core import memory
from simstudy.core.errors import InputError
from simstudy.core.interfaces import DataShape
from simstudy.core.memory import NEGLIGIBLE_BYTES, NUMBER_BYTES, Need
from simstudy.design.design import Design, draw
from simstudy.design.factors import Condition
from simstudy.store.folder import Folder

_HEADROOM = 2  # what a worker may take, as a multiple of the least
_MOST_CORNERS = 2**14


def workers_that_fit(need: Need, wanted: int) -> int:
    """How many of the `wanted` workers the memory holds. Raises if it holds none."""
    need.require()
    each = _HEADROOM * (need.size + memory.PROCESS_BYTES)
    fitting = max(1, int(memory.shared_limit() // each))
    if fitting < wanted:
        warnings.warn(
            f"{fitting} of the {wanted} workers are used, since each may take "
            f"{memory.in_bytes(each)} of the {memory.in_bytes(memory.shared_limit())} of memory",
            stacklevel=1,
        )
    return min(fitting, wanted)


def of_design(design: Design, only: Mapping[str, Any] | None, path: Path | None = None) -> Need:
    """The largest need in the grid. Conditions that are complete in `path` are left out."""
    corners = _corners(design, only or {})
    need = of_conditions(design, corners)
    if need.size > NEGLIGIBLE_BYTES and path and Folder.has_requests(path):
        done = _finished(design, Folder(path), corners)
        return of_conditions(design, [c for c in corners if c.key not in done])
    return need


def of_conditions(design: Design, conditions: Sequence[Condition]) -> Need:
    """The largest need, found by settling one factor at a time on its most demanding level."""
    if not conditions or design.built_population.is_plain_function:
        return Need()  # a user's function cannot tell its size
    for factor in design.factors:
        examples = {c.levels[factor]: c for c in conditions}
        if len(examples) > 1:
            level = max(examples.values(), key=partial(_at, design)).levels[factor]
            conditions = [c for c in conditions if c.levels[factor] == level]
    return _at(design, conditions[0])


def _corners(design: Design, only: Mapping[str, Any]) -> list[Condition]:
    """The conditions at the least and the greatest of each factor's numbers, and at any text."""
    with suppress(InputError):  # `prepare` reports these, with their place
        ends = {
            name: levels if isinstance(levels[0], str) else sorted({min(levels), max(levels)})
            for name, levels in design.levels_kept(only).items()
        }
        if math.prod(map(len, ends.values())) <= _MOST_CORNERS:
            return design.conditions(ends)
    return []


def _finished(design: Design, folder: Folder, conditions: list[Condition]) -> set[str]:
    return {
        condition.key
        for condition in conditions
        if (planned := folder.plan.conditions.get(condition.key))
        if all(
            name in planned.fingerprints and folder.stored(planned, name) >= design.replications
            for name in design.methods_at(condition)
        )
    }


def _at(design: Design, condition: Condition) -> Need:
    """One data set, with the method that needs the most."""
    try:
        generator = design.built_population.at(condition.values)
        rows, p = sum(generator.sizes), len(generator.variables)
        methods = [design.method_at(name, condition) for name in design.methods_at(condition)]
        # Rows that are drawn first are shaped in a copy. Others follow from the moments in place.
        numbers = 0  # for each row
        if generator.draws_rows:
            numbers = 2 * p
        elif any(method.needs_rows or method.resampling for method in methods):
            numbers = p + 2
        data = Need(
            NUMBER_BYTES * rows * numbers, f"a data set of {rows:,} rows", "Ask for fewer rows"
        )
        fitting = Need()
        if data.size < memory.process_limit():  # or else not even one can be drawn to look at
            sample = partial(draw, design, condition, range(1), generator)
            shape = DataShape(rows, len(generator.groups), condition.values, sample)
            fitting = max((method.memory_need(shape) for method in methods), default=Need())
    except InputError:  # `prepare` reports these, with their place
        return Need()
    _, work, cure = max(data, fitting)
    rows_kept = NUMBER_BYTES * rows * p if numbers else 0
    size = max(data.size, rows_kept + fitting.size)
    return Need(size, f"at {condition}, {work}" if condition.levels else work, cure)
