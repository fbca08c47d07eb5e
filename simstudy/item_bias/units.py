"""What is tested for bias, and the models in which all of it is equal, or free, across groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.sem.method import SemMethod
from simstudy.sem.releases import Release, freed
from simstudy.sem.roles import Equality
from simstudy.sem.solved import Solved
from simstudy.sem.syntax import CONSTANT, THRESHOLD
from simstudy.sem.table import Parameter, ParameterTable
from simstudy.sem.truth.constraints import constraints
from simstudy.sem.truth.signs import orienting

Kind = Literal["loadings", "intercepts", "thresholds", "residuals"]
"""An ordered item's thresholds count as its intercept, so those two name the same kind."""

_LADDER = ("loadings", "intercepts", "residuals")


class Unit(NamedTuple):
    """Parameters of one item that are tested, and set free, together and in all groups."""

    name: str
    item: str
    rows: np.ndarray  # (groups, parameters) in the table
    is_anchor: bool


class Link(NamedTuple):
    """The equal loadings that give groups a common scale, or intercepts a common origin."""

    latent: str
    members: np.ndarray  # (units,) which of the tested ones are among them
    is_anchored: bool  # whether some are never tested


@dataclass(frozen=True, eq=False)
class Units:
    """Arrays of decisions are (reps, units), in the order of `each`, with the anchors."""

    start: SemMethod  # it fits the model in which every unit is equal across groups
    table: ParameterTable  # that model's
    each: tuple[Unit, ...]

    @classmethod
    def of(
        cls, start: SemMethod, groups: int, test: Sequence[str], anchors: Sequence[str], by: str
    ) -> Self:
        table = start.table(groups)
        found: dict[tuple[str, str], list[np.ndarray]] = {}
        if table.constraints:
            raise InputError(f"dif cannot impose the constraint '{table.constraints[0].text}'")
        for name in anchors:
            if name not in items_of(table):
                raise InputError(f"anchors: {unknown('item', name, items_of(table))}")
        for item, kind, rows in item_parameters(table):
            if kind in test and table.are_equal(rows):
                p = table.parameters[rows[0]]
                name = item if by == "item" else f"{item}|t" if p.op == THRESHOLD else p.name
                found.setdefault((name, item), []).append(rows)
        each = [Unit(name, x, np.array(rows).T, x in anchors) for (name, x), rows in found.items()]
        units = cls(start, table, tuple(each))
        units._check()
        return units

    def _check(self) -> None:
        if not self.is_tested.any():
            raise InputError(
                "nothing is left to test: each parameter of the kinds in `test` belongs to an "
                "anchor, or is free across groups by `partial` or by its labels"
            )
        for link in self.links:
            if link.members.sum() == 1 and not link.is_anchored:
                raise InputError(
                    f"too few items to anchor '{link.latent}': testing "
                    f"'{self.names[link.members.argmax()]}' would leave none equal across groups. "
                    "Name it in `anchors`"
                )

    def __len__(self) -> int:
        return len(self.each)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(unit.name for unit in self.each)

    @cached_property
    def is_tested(self) -> np.ndarray:
        return np.array([not unit.is_anchor for unit in self.each], bool)

    @cached_property
    def release(self) -> Release:
        """The tested units' rows in the later groups. Each is one tie."""
        rows = [row for unit in self.each if not unit.is_anchor for row in unit.rows[1:].flat]
        return Release(self.table, tuple(map(int, rows)))

    @cached_property
    def unit_of_tie(self) -> np.ndarray:
        counts = [0 if unit.is_anchor else unit.rows[1:].size for unit in self.each]
        return np.repeat(np.arange(len(self)), counts)

    @cached_property
    def wide(self) -> ParameterTable:
        """The table of any model after selection: no tested unit is tied in it."""
        return freed(self.release).table

    def with_tested_free(self) -> SemMethod:
        """The method that fits the model in which only the anchors are equal."""
        rows = [row for unit in self.each if not unit.is_anchor for row in unit.rows[0]]
        free = [self.table.parameters[row].name for row in rows]
        return self.start.model_copy(update={"partial": (*self.start.partial, *free)})

    @cached_property
    def links(self) -> list[Link]:
        """The links between the groups that include a tested unit."""
        table, found = self.table, []
        unit_of = {row: u for u, unit in enumerate(self.each) for row in unit.rows[0]}
        equal = [one for one in item_parameters(table) if table.are_equal(one[2])]
        loadings = {(p.lhs, p.rhs) for p in table.parameters if p.op == "=~" and p.value != 0}
        for latent in table.layout.latent:
            for kind in _LADDER[:2]:
                held = [
                    unit_of.get(rows[0], -1)
                    for item, its_kind, rows in equal
                    if (latent, item) in loadings and its_kind == kind
                    if kind != "loadings" or table.parameters[rows[0]].lhs == latent
                ]
                members = np.isin(np.arange(len(self)), held) & self.is_tested
                if members.any():
                    is_anchored = any(u < 0 or not self.is_tested[u] for u in held)
                    found.append(Link(latent, members, is_anchored))
        return found

    def orienting(self, solved: Solved, weights: np.ndarray) -> np.ndarray:
        """`signs.orienting` for a model after selection. Groups that are linked turn together."""
        own, tied = constraints(solved.table).free, constraints(self.table)
        rows = np.flatnonzero(tied.free >= 0)
        theta, signs = np.zeros((len(solved.theta), self.table.size)), np.ones(solved.theta.shape)
        theta[:, tied.free[rows]] = solved.theta[:, own[tied.first[rows]]]
        signs[:, own[rows]] = orienting(self.table, theta, weights)[:, tied.free[rows]]
        return signs

    def are_anchored(self, held: np.ndarray) -> np.ndarray:
        """(reps,): whether the `held` units are enough to link the groups.

        One named anchor is enough. Otherwise it takes two: with one item left equal, any other
        would have served as well, and the data cannot say which of them is biased.
        """
        enough = np.ones(len(held), bool)
        for link in self.links:
            enough &= link.is_anchored | (held[:, link.members].sum(axis=1) >= 2)
        return enough

    def are_most(self, flagged: np.ndarray) -> np.ndarray:
        """(reps,): whether half or more of some latent variable's items are flagged."""
        found = np.zeros(len(flagged), bool)
        of_unit, observed = np.array([unit.item for unit in self.each]), self.table.layout.observed
        for latent in self.table.layout.latent:
            items = [name for name in self.table.indicators(latent) if name in observed]
            mine = of_unit[:, None] == np.array(items, str)
            found |= 2 * (flagged @ mine).sum(axis=1) >= max(len(items), 1)
        return found


def items_of(table: ParameterTable) -> list[str]:
    """The observed variables that measure a latent one."""
    measuring = {p.rhs for p in table.parameters[: len(table.positions)] if p.op == "=~"}
    return [name for name in table.layout.observed if name in measuring]


def item_parameters(table: ParameterTable) -> list[tuple[str, str, np.ndarray]]:
    """Item by item: the item, the kind and the rows (groups,) of each parameter that may differ."""
    found: dict[str, list[tuple[str, str, np.ndarray]]] = {item: [] for item in items_of(table)}
    for rows in np.hstack([table.entries.rows, table.thresholds.rows]).T:
        p = table.parameters[rows[0]]
        item = p.rhs if p.op == "=~" else p.lhs
        is_zero = p.op == "=~" and all(table.parameters[row].value == 0 for row in rows)
        if item in found and (kind := _kind(table, p)) and not is_zero:
            found[item].append((item, kind, rows))
    return [one for own in found.values() for one in sorted(own, key=lambda o: _LADDER.index(o[1]))]


def _kind(table: ParameterTable, p: Parameter) -> str:
    """An ordered item's intercept and residual variance only set its units."""
    if p.op in ("=~", THRESHOLD):
        return "loadings" if p.op == "=~" else "intercepts"
    if p.lhs in table.categories:
        return ""
    return {("~", CONSTANT): "intercepts", ("~~", p.lhs): "residuals"}.get((p.op, p.rhs), "")


def kinds_of(test: Sequence[str], equal: Sequence[str]) -> tuple[list[str], list[str]]:
    """What is tested, and what is equal at the start. Each follows from the other if not given."""
    tested, held = _as_intercepts(test), _as_intercepts(equal)
    tested = tested or [kind for kind in held if kind in _LADDER] or list(_LADDER[:2])
    held = held or list(_LADDER[: max(map(_LADDER.index, tested)) + 1])
    if missing := [kind for kind in tested if kind not in held]:
        raise InputError(f"test: the {missing[0]} are tested, so `equal` must list them too")
    if "intercepts" in held and "loadings" not in held:
        raise InputError("equal: intercepts or thresholds can be compared only with equal loadings")
    return tested, held


def _as_intercepts(kinds: Iterable[str]) -> list[str]:
    return list(dict.fromkeys("intercepts" if kind == "thresholds" else kind for kind in kinds))


def holding(
    base: SemMethod, groups: int, equal: Sequence[str], partial: Sequence[str]
) -> SemMethod:
    """`base`, with the items' parameters of the kinds `equal` the same in all groups.

    Other observed variables, such as a criterion, keep their own intercepts and residual
    variances, or their thresholds. An ordered variable has the intercept 0 and the residual
    variance 1 in every group, as in item response theory.
    """
    table = base.table(groups)
    items, ordered = items_of(table), list(table.categories)
    if not items:
        raise InputError("model: it has no items, that is, no observed indicators after =~")
    others = [n for n in table.layout.observed if n not in items and n not in table.covariates]
    kinds: list[Equality] = list(equal)  # type: ignore[arg-type]
    continuous = [name for name in others if name not in ordered]
    free = [f"{name}~1" for name in continuous] + [f"{name}~~{name}" for name in continuous]
    if "intercepts" in equal and set(ordered) & set(items):
        kinds += ["thresholds", "residuals"]
        free += [p.name for p in table.parameters if p.op == THRESHOLD and p.lhs in others]
        if "residuals" not in equal:
            free += [f"{name}~~{name}" for name in items if name not in ordered]
    free = [
        name for name in free if name in table.rows and not table.parameters[table.rows[name]].group
    ]
    changes = {"equal": tuple(dict.fromkeys(kinds)), "partial": (*partial, *free)}
    return base.model_copy(update=changes | {"meanstructure": True})
