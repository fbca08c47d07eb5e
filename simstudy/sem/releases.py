"""What a score test would set free: fixed, absent or tied parameters, and equality constraints."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, product
from math import nan
from typing import NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.sem.roles import Triple
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import Parameter, ParameterTable

"""A parameter's lhs, op and rhs."""

_FORMULA = re.compile(r"([^=~]+)(=~|~~|~)([^=~]+)")


class Release(NamedTuple):
    """Rows of `table`, which may have gained some that are fixed at 0, and its constraints."""

    table: ParameterTable
    rows: tuple[int, ...]
    constraints: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        rows = [self.table.parameters[row].name for row in self.rows]
        return rows + [_squeezed(self.table.constraints[i].text) for i in self.constraints]


class Freed(NamedTuple):
    """The larger model, in which each released row has a free parameter of its own."""

    table: ParameterTable
    origin: np.ndarray  # (free,) the smaller model's parameter that each one was, or -1
    fixed: np.ndarray  # (free,) or else the value at which it was fixed

    def theta(self, smaller: np.ndarray) -> np.ndarray:
        return np.where(self.origin < 0, self.fixed, smaller[:, self.origin])


@lru_cache(maxsize=16)
def freed(release: Release) -> Freed:
    table, released = release.table, set(release.rows)
    numbers: dict[int, int] = {}
    parameters, was = [], {}
    for row, p in enumerate(table.parameters):
        if p.free < 0 and row not in released:
            parameters.append(p)
            continue
        number = numbers.setdefault(-1 - row if row in released else p.free, len(numbers))
        parameters.append(Parameter(*p[:5], number, nan))
        was[number] = p[5:]
    kept = tuple(c for i, c in enumerate(table.constraints) if i not in release.constraints)
    larger = replace(table, parameters=tuple(parameters), constraints=kept, start_values={})
    return Freed(larger, *map(np.array, zip(*was.values(), strict=True)))


def extended(table: ParameterTable, formulas: Sequence[Triple]) -> ParameterTable:
    """The same model, with these entries fixed at 0 after each group's others."""
    if not formulas:
        return table
    parameters: list[Parameter] = []
    for g, rows in enumerate(table.entries.rows):
        parameters += table.parameters[rows[0] : rows[-1] + 1]
        parameters += [Parameter(*formula, g, "", -1, 0.0) for formula in formulas]
    return replace(table, parameters=(*parameters, *table.parameters[table.free.size :]))


def fixed_rows(table: ParameterTable) -> list[int]:
    """Those of fixed parameters. A value that follows from the others is no parameter."""
    implied = set(table.implied_rows.ravel().tolist())
    return [row for row, p in enumerate(table.parameters) if p.free < 0 and row not in implied]


def tied_rows(table: ParameterTable) -> list[int]:
    """Those that share their free parameter with another."""
    count = Counter(p.free for p in table.parameters)
    return [row for row, p in enumerate(table.parameters) if p.free >= 0 and count[p.free] > 1]


def absent(table: ParameterTable) -> list[Triple]:
    """The parameters that the model lacks and lavaan's `modindices` considers."""
    written = {tuple(position) for position in table.positions.tolist()}
    return [f for f in _plausible(table) if table.layout.position(*f) not in written]


def _plausible(table: ParameterTable) -> Iterator[Triple]:
    """Any loading, any covariance of a kind, and any path between variables of regressions."""
    layout, entries = table.layout, table.parameters[: len(table.positions)]
    regressions = [p for p in entries if p.op == "~" and p.rhs != CONSTANT]
    structural = dict.fromkeys([*(p.lhs for p in regressions), *(p.rhs for p in regressions)])
    indicators = dict.fromkeys(p.rhs for p in entries if p.op == "=~" and p.rhs in layout.observed)
    modelled = [
        name
        for name in indicators | structural
        if name in layout.observed and name not in table.covariates
    ]
    others = [n for n in layout.observed if n not in modelled and n not in table.covariates]
    for latent, name in product(layout.latent, modelled + others):
        if name not in structural:
            yield latent, "=~", name
    for names in modelled, layout.latent:
        yield from ((a, "~~", b) for a, b in combinations(names, 2))
    for a, b in product(structural, structural):
        if a != b and not (a in indicators and b in layout.latent):
            yield a, "~", b


@lru_cache(maxsize=64)
def named(table: ParameterTable, names: tuple[str, ...]) -> Release:
    """The release of parameters, labels and constraints by name.

    A parameter's name stands for it in every group, unless it ends in `.g1`, `.g2` and so on.
    """
    if not names:
        raise InputError("name at least one parameter or constraint")
    equalities = {_squeezed(c.text): i for i, c in enumerate(table.constraints) if c.is_equality}
    texts = list(dict.fromkeys(map(_squeezed, names)))
    constraints = tuple(equalities[text] for text in texts if text in equalities)
    parameters = [_merged_label(table, text) for text in texts if text not in equalities]
    for name in parameters:
        if (stem := _split(table, name)[0]) not in table.rows:
            table = extended(table, [_new_formula(table, stem)])
    held = {*fixed_rows(table), *tied_rows(table)}
    rows = [row for name in parameters for row in _held_rows(table, name, held)]
    return Release(table, tuple(dict.fromkeys(rows)), constraints)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _split(table: ParameterTable, name: str) -> tuple[str, Iterable[int]]:
    """A name without its group, and the groups that it stands for."""
    match = re.fullmatch(r"(.*[~|](.*))\.g([0-9]+)", name)
    if not match or f"{match[2]}.g{match[3]}" in table.layout.index:
        return name, range(table.groups)
    if not 1 <= int(match[3]) <= table.groups:
        raise InputError(f"'{name}': there is no group {match[3]}")
    return match[1], [int(match[3]) - 1]


def _merged_label(table: ParameterTable, text: str) -> str:
    """`a == b` and `a == 0` have become one parameter and a fixed one, so name that instead."""
    if not re.search("[<>]|==", text):
        return text
    labels = [side for side in text.split("==") if side in table.rows]
    if "==" in text and labels:
        raise InputError(
            f"'{text}' is not among the model's constraints, or only equates a label with another "
            f"or with a number. To free the parameter from that, name its label: '{labels[-1]}'"
        )
    known = [c.text for c in table.constraints if c.is_equality]
    raise InputError(unknown("equality constraint", text, known))


def _new_formula(table: ParameterTable, name: str) -> Triple:
    if not (match := _FORMULA.fullmatch(name)):
        raise InputError(unknown("parameter", name, list(table.rows)))
    lhs, op, rhs = match.groups()
    if rhs == CONSTANT:
        raise InputError(f"'{name}': the model has no such intercept; set meanstructure = true")
    for variable in lhs, rhs:
        if variable not in table.layout.names[:-1]:
            raise InputError(f"'{name}': {unknown('variable', variable, table.layout.names[:-1])}")
    if lhs == rhs or (op == "=~" and lhs not in table.layout.latent):
        raise InputError(f"'{name}' could not be a parameter of this model")
    if (same := (table.positions == table.layout.position(lhs, op, rhs)).all(axis=1)).any():
        raise InputError(f"'{name}' is written '{table.parameters[same.argmax()].name}' here")
    return lhs, op, rhs


def _held_rows(table: ParameterTable, name: str, held: set[int]) -> list[int]:
    stem, groups = _split(table, name)
    if not (rows := [row for row, p in enumerate(table.parameters) if p.label == name]):
        rows = [table.rows[stem + (f".g{g + 1}" if g else "")] for g in groups]
    if not held.intersection(rows):
        raise InputError(
            f"'{name}' is neither fixed nor equal to another parameter, so there is nothing to "
            "free. To test a constraint on it, give that constraint as the model writes it"
        )
    return [row for row in rows if row in held]
