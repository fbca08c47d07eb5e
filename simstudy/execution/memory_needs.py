"""The least memory that fitting one data set takes, and how many workers that leaves room for."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simstudy import registry
from simstudy.core import memory
from simstudy.core.errors import InputError
from simstudy.core.expressions import count
from simstudy.core.interfaces import Method, Values
from simstudy.core.sample import Rows, Sample
from simstudy.design.design import Design, draw
from simstudy.design.factors import Condition, restricted
from simstudy.store.folder import Folder

_NUMBER = 8  # bytes
_LANES = 16 * _NUMBER  # the kernels hold each number for 16 replications, even for one
_HEADROOM = 2  # what a worker may take, as a multiple of the least
_NEGLIGIBLE = 100_000_000
_MOST_CORNERS = 2**14


class Need(NamedTuple):
    """The largest part of some work."""

    size: float = 0
    work: str = ""
    cure: str = ""

    def require(self, limit: float | None = None) -> None:
        if self.size:
            memory.require(self.size, self.work, self.cure, limit)


class _Shape(NamedTuple):
    """What decides a fit's memory, besides the method."""

    rows: int
    groups: int
    values: Values
    sample: Callable[[], Sample]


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
    if need.size > _NEGLIGIBLE and path and Folder.has_requests(path):
        done = _finished(design, Folder(path))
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


def of_real_data(method: Method, groups: int, variables: Sequence[str], rows: Rows | None) -> Need:
    """What a method needs besides the data, which may be moments without `rows`."""
    sample = Sample(tuple(variables), make_rows=(lambda: rows) if rows else None)
    shape = _Shape(rows.group.size if rows else 0, groups, {}, lambda: sample)
    return _of_method(method, shape)


def _of_method(method: Method, shape: _Shape) -> Need:
    """What a method needs besides the data, if it can be large."""
    estimate = {"ml": _of_ml, "roc": _of_roc}.get(registry.name_of(method))
    return estimate(method, shape) if estimate else Need()


def _corners(design: Design, only: Mapping[str, Any]) -> list[Condition]:
    """The conditions at the least and the greatest of each factor's numbers, and at any text."""
    with suppress(InputError):  # `prepare` reports these, with their place
        ends = {
            name: levels if isinstance(levels[0], str) else sorted({min(levels), max(levels)})
            for name, levels in restricted(design.levels, only).items()
        }
        if math.prod(map(len, ends.values())) <= _MOST_CORNERS:
            return design.conditions(ends)
    return []


def _finished(design: Design, folder: Folder) -> set[str]:
    return {
        planned.condition.key
        for planned in folder.conditions
        if design.methods.keys() <= planned.fingerprints.keys()
        and all(folder.stored(planned, name) >= design.replications for name in design.methods)
    }


def _at(design: Design, condition: Condition) -> Need:
    """One data set, with the method that needs the most."""
    try:
        generator = design.built_population.at(condition.values)
        rows, p = sum(generator.sizes), len(generator.variables)
        methods = design.built_methods.values()
        # Rows that are drawn first are shaped in a copy. Others follow from the moments in place.
        numbers = 0  # for each row
        if generator.draws_rows:
            numbers = 2 * p
        elif any(method.needs_rows for method in methods):
            numbers = p + 2
        data = Need(_NUMBER * rows * numbers, f"a data set of {rows:,} rows", "Ask for fewer rows")
        fitting = Need()
        if data.size < memory.process_limit():  # or else not even one can be drawn to look at
            sample = partial(draw, design, condition, range(1), generator)
            shape = _Shape(rows, len(generator.groups), condition.values, sample)
            fitting = max(_of_method(method, shape) for method in methods)
    except InputError:  # `prepare` reports these, with their place
        return Need()
    _, work, cure = max(data, fitting)
    rows_kept = _NUMBER * rows * p if numbers else 0
    size = max(data.size, rows_kept + fitting.size)
    return Need(size, f"at {condition}, {work}" if condition.levels else work, cure)


def _of_ml(method: Any, shape: _Shape) -> Need:
    table, groups = method.table(shape.groups), shape.groups
    p, robust = len(table.layout.observed), method.estimator != "ml"
    own = max(len(np.unique(free[free >= 0])) for free in table.free)
    moments = p * (p + 1) // 2 + p * table.has_means
    model = f"a model with {table.size:,} parameters"
    saturated = f"the saturated model of {p} variables, with {groups * moments:,} parameters,"
    smaller = "Use a smaller model"
    needs = [Need(_covariances(groups, own, table.size, robust), model, smaller)]
    if method.estimator == "mlr":
        size = _covariances(groups, moments, groups * moments, robust)
        needs.append(Need(size, f"under MLR, {saturated}", f"{smaller} or MLM"))
    if method.missing == "fiml":
        patterns = _patterns(table.layout.observed, shape)
        information, cells = _LANES * groups * moments**2, _LANES * groups * patterns * p**2
        work = f"FIML for {p} variables in {shape.rows:,} rows"
        if patterns > 1:
            work += f" with {patterns:,} patterns of missing values"
        size = max(information + cells, 2 * _NUMBER * shape.rows * p)
        needs.append(Need(size, work, f"{smaller} or fewer rows"))
    return max(needs)


def _covariances(groups: int, own: int, total: int, robust: bool) -> int:
    """The inverse information of `total` parameters, of which `own` concern any one group."""
    inverting = _LANES * own * (groups * own + total) + _NUMBER * total**2
    return max(inverting, 4 * _NUMBER * total**2) if robust else inverting


def _patterns(variables: Sequence[str], shape: _Shape) -> int:
    """The most patterns of missing values in any group, if they could matter, or else 1."""
    if _LANES * len(variables) ** 2 * min(shape.rows, 2 ** len(variables)) < _NEGLIGIBLE:
        return 1
    if 4 * _NUMBER * shape.rows * len(variables) > memory.process_limit():
        return 1  # there is no room to count them
    values, group = shape.sample().rows(variables)
    missing = np.packbits(np.isnan(values[0]), axis=1)
    patterns = missing.view(f"V{missing.shape[1]}")[:, 0]
    return max(len(np.unique(patterns[group[0] == g])) for g in range(shape.groups))


def _of_roc(method: Any, shape: _Shape) -> Need:
    if not method.bayes:
        return Need()
    clusters = 1 if method.clusters is None else count(method.clusters, shape.values)
    curves = len(method.score) * clusters * (shape.groups if method.by_group else 1)
    # Four chains, and each draw's quantities with the copies that their summaries make.
    size = _NUMBER * 4 * 12 * curves * method.draws
    return Need(size, f"a sampler with {method.draws:,} draws", "Ask for fewer draws")
