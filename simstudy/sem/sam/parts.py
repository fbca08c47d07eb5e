"""Split a model into measurement blocks and a structural part, each a table that ML can fit.

The factors are the latent variables that measure no other. They and the observed variables that
are no indicators make up the structural part.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement, count
from typing import NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.sem.ram import Layout
from simstudy.sem.sam.units import Polynomial, Units, merged, units_of
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import Parameter, ParameterTable

Joined = tuple[tuple[str, tuple[str, ...]], ...]
"""Named sets of factors that are to be measured together."""


class Part(NamedTuple):
    """A table of its own, and which of its free parameters are which of the whole model's."""

    table: ParameterTable
    own: np.ndarray
    places: np.ndarray


class Block(NamedTuple):
    name: str
    factors: tuple[str, ...]
    part: Part


class Parts(NamedTuple):
    """The parameters of `Units` are numbered after the model's, and `size` counts both."""

    variables: tuple[str, ...]  # of the structural part
    blocks: tuple[Block, ...]
    measurement: ParameterTable  # the model without its structural rows
    structure: Part  # its observed variables are the scores of `variables`
    size: int
    conversions: dict[int, Polynomial]


@lru_cache(maxsize=64)
def parts_of(table: ParameterTable, joined: Joined) -> Parts:
    """Raises an InputError if the measurement cannot be told from the structure."""
    if not table.layout.latent:
        raise InputError("the model has no latent variable (=~) to measure")
    indicators = {p.rhs for p in table.parameters if p.op == "=~"}
    measuring, structural = _divided(table, indicators)
    variables = tuple(name for name in table.layout.names[:-1] if name not in indicators)
    factors = [name for name in variables if name in table.layout.latent]
    units = units_of(table, factors, measuring, structural)
    blocks = tuple(
        _block(table, name, members, [f for f in factors if f in members], measuring, units)
        for name, members in _members(factors, measuring, joined).items()
    )
    measurement = _table(table, table.layout, measuring)
    structure = _structure(table, variables, structural, units)
    return Parts(variables, blocks, measurement, structure, units.size, units.conversions)


def _divided(
    table: ParameterTable, indicators: set[str]
) -> tuple[list[Parameter], list[Parameter]]:
    """The rows that concern indicators, and the rest. One that joins the two must be 0."""
    measuring, structural = [], []
    for p in table.parameters:
        within = [name in indicators for name in (p.lhs, p.rhs) if name != CONSTANT]
        if p.op == "=~" or all(within):
            measuring.append(p)
        elif not any(within):
            structural.append(p)
        elif p.value != 0:
            raise InputError(
                f"'{p.name}' joins an indicator to the structural part, so the measurement "
                "cannot be fitted first"
            )
    if shared := {p.free for p in measuring} & {p.free for p in structural} - {-1}:
        raise InputError(
            f"the measurement is fitted first, so it cannot share "
            f"'{table.free_names[min(shared)]}' with the structural part"
        )
    return measuring, structural


def _members(
    factors: Sequence[str], measuring: Sequence[Parameter], joined: Joined
) -> dict[str, frozenset[object]]:
    """Each block's variables, by its name: those that a row, a label or the user links."""
    for name, members in joined:
        if strange := set(members) - set(factors):
            raise InputError(f"measurement.{name}: {unknown('factor', min(strange), factors)}")
    links: list[Iterable[object]] = [[name] for name in factors]
    links += [members for _, members in joined]
    links += [[p.rhs] for p in measuring if p.op == "=~"]
    links += [{p.lhs, p.rhs, p.free} - {CONSTANT, -1} for p in measuring if p.value != 0]
    named: dict[str, frozenset[object]] = {}
    for block in merged(links):
        if block.isdisjoint(factors):
            name = min(member for member in block if isinstance(member, str))
            raise InputError(f"'{name}' measures nothing, since its loadings are fixed at 0")
        given = [name for name, members in joined if block.intersection(members)]
        name = given[0] if given else next(f for f in factors if f in block)
        if named.setdefault(name, block) is not block:
            raise InputError(f"measurement: '{name}' is the name of another block's factor")
    return named


def _block(
    table: ParameterTable,
    name: str,
    members: frozenset[object],
    factors: Sequence[str],
    measuring: Sequence[Parameter],
    units: Units,
) -> Block:
    rows = [p for p in measuring if p.lhs in members and (p.rhs in members or p.rhs == CONSTANT)]
    estimated = {p.free for p in rows} - {-1}
    formulas = [(a, "~~", b) for a, b in combinations_with_replacement(factors, 2)]
    formulas += [(factor, "~", CONSTANT) for factor in factors if table.has_means]
    numbers = count(units.size)
    for group in range(table.groups):
        for formula in formulas:
            row = Parameter(*formula, group, "", next(numbers), np.nan)
            rows.append(units.moment(row) if estimated else row)
    names = table.layout.observed, table.layout.latent
    layout = Layout(*(tuple(n for n in kind if n in members) for kind in names))
    return Block(name, tuple(factors), _part(table, layout, rows, estimated))


def _structure(
    table: ParameterTable, variables: Sequence[str], rows: Sequence[Parameter], units: Units
) -> Part:
    """A factor that its block measures in other units stays latent, behind its score."""
    latent = tuple(name for name in variables if name in units.converted)
    scores = {name: f"{name} score" if name in latent else name for name in variables}
    rows = [*rows, *_score_rows(table, {name: scores[name] for name in latent}, units)]
    layout = Layout(tuple(scores.values()), latent)
    return _part(table, layout, rows, {p.free for p in rows} - {-1})


def _score_rows(table: ParameterTable, scores: dict[str, str], units: Units) -> Iterator[Parameter]:
    """score = scale * factor + origin, without error."""
    for group in range(table.groups):
        for name, score in scores.items():
            rows = [(name, "=~", score, units.scales, 1.0), (score, "~~", score, {}, 0.0)]
            if table.has_means:
                rows.append((score, "~", CONSTANT, units.origins, 0.0))
            for lhs, op, rhs, numbers, value in rows:
                free = numbers.get((name, group), -1)
                yield Parameter(lhs, op, rhs, group, "", free, value if free < 0 else np.nan)


def _part(
    whole: ParameterTable, layout: Layout, rows: Sequence[Parameter], estimated: set[int]
) -> Part:
    rows = sorted(rows, key=lambda p: p.group)
    number = {free: i for i, free in enumerate(dict.fromkeys(p.free for p in rows if p.free >= 0))}
    table = _table(whole, layout, [p._replace(free=number.get(p.free, -1)) for p in rows])
    places = sorted(estimated)
    return Part(table, np.array([number[free] for free in places], int), np.array(places, int))


def _table(whole: ParameterTable, layout: Layout, rows: Sequence[Parameter]) -> ParameterTable:
    return ParameterTable(layout, whole.groups, tuple(rows), {}, (), (), whole.has_means)
