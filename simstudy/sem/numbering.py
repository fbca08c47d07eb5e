"""Number a model's free parameters, given which of its rows are fixed and which are equal."""

import math
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from simstudy.core.errors import InputError, unknown
from simstudy.core.expressions import NAME, number
from simstudy.sem.syntax import Relation
from simstudy.sem.table import Parameter


class Row(NamedTuple):
    """A parameter before it is numbered. Rows that share a key are one, and fixed if any is."""

    parameter: Parameter
    key: Hashable  # its label, or else what `equal` makes it
    equal_to: str  # the parameter that `equal()` names


class _Classes:
    """Sets of keys that stand for one parameter, and the values of those that are fixed."""

    def __init__(self) -> None:
        self.parents: dict[Hashable, Hashable] = {}
        self.fixed: dict[Hashable, float] = {}

    def root(self, key: Hashable) -> Hashable:
        while key in self.parents:
            key = self.parents[key]
        return key

    def join(self, first: Hashable, second: Hashable) -> str:
        """Make them one. Says what is wrong with that, if anything."""
        first, second = self.root(first), self.root(second)
        values = {self.fixed[key] for key in (first, second) if key in self.fixed}
        if len(values) > 1:
            return (
                f"contradicts the rest of the model, which has {min(values):g} and {max(values):g}"
            )
        if first == second or (first in self.fixed and second in self.fixed):
            return "is redundant: the rest of the model implies it"
        self.parents[second] = first
        if second in self.fixed:
            self.fixed[first] = self.fixed[second]
        return ""


def numbered(
    rows: Sequence[Row], relations: Iterable[Relation]
) -> tuple[tuple[Parameter, ...], list[Relation]]:
    """The parameters, and the relations that do more than equate two labels or fix one."""
    classes = _fixed(rows)
    _join_named(rows, classes)
    labels = {row.parameter.label for row in rows}
    left = [relation for relation in relations if not _absorbed(relation, labels, classes)]
    free: dict[Hashable, int] = {}
    parameters = []
    for row in rows:
        key = classes.root(row.key)
        place = -1 if key in classes.fixed else free.setdefault(key, len(free))
        parameters.append(Parameter(*row.parameter[:5], place, classes.fixed.get(key, math.nan)))
    return tuple(parameters), left


def _fixed(rows: Sequence[Row]) -> _Classes:
    classes = _Classes()
    for p, key, _ in rows:
        if math.isnan(p.value) or classes.fixed.setdefault(key, p.value) == p.value:
            continue
        if isinstance(key, str):
            raise InputError(f"the parameters labelled '{key}' are fixed at different values")
        raise InputError(
            f"equal: '{p.lhs}{p.op}{p.rhs}' is fixed at different values in the "
            "groups; give it one value, or list it in `partial`"
        )
    return classes


def _join_named(rows: Sequence[Row], classes: _Classes) -> None:
    """Follow the modifier `equal()`."""
    if not (naming := [row for row in rows if row.equal_to]):
        return
    keys = {p._replace(lhs=p.rhs, rhs=p.lhs).name: key for p, key, _ in rows if p.op == "~~"}
    keys |= {name: key for p, key, _ in rows for name in (p.name, p.label) if name}
    for p, key, name in naming:
        if name not in keys:
            raise InputError(f"equal() in {p.name}: {unknown('parameter', name, keys)}")
        if (fault := classes.join(keys[name], key)).startswith("contradicts"):
            raise InputError(f"equal() in {p.name} {fault}")


def _absorbed(relation: Relation, labels: set[str], classes: _Classes) -> bool:
    """Whether it equates a label with another or with a number, which is then done."""
    keys: list[Hashable] = []
    for side in (relation.left, relation.right):
        if re.fullmatch(NAME, side.text) and side.text in labels:
            keys.append(side.text)
        elif not side.names:
            classes.fixed[key := object()] = number(side.text, {})
            keys.append(key)
    if not relation.is_equality or len(keys) < 2:
        return False
    if fault := classes.join(*keys):
        relation.place.fail(f"this constraint {fault}")
    return True
