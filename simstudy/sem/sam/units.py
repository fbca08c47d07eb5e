"""The scales and origins of factors, where only the structural part fixes them.

A model may fix the residual variance or the intercept of a factor that others predict. Its block
knows no predictors, so it fixes the factor's variance at 1, or its mean at 0, instead:

    the block's factor = scale * the model's factor + origin

The structural part estimates `scale` and `origin`. In the model's units, a loading is then the
block's times `scale`, and an intercept is the block's plus the loading times `origin`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from simstudy.core.errors import InputError
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import Parameter, ParameterTable

Node = tuple[str, int]
"""A variable in one group."""

Polynomial = list[tuple[float, tuple[int, ...]]]
"""A sum of terms, each a number times some parameters."""

_Loadings = dict[Node, list[Parameter]]
_FIXED = -1  # as in `Parameter.free`


@dataclass(frozen=True)
class Units:
    scales: dict[Node, int]  # the number of each one's parameter, which linked factors share
    origins: dict[Node, int]
    anchors: dict[str, float]  # what the blocks fix, by its row's name
    known: dict[str, Parameter]  # the model's rows that are moments of factors, by name
    exogenous: set[Node]
    conversions: dict[int, Polynomial]  # the model's parameters that differ from the blocks'
    size: int  # the model's free parameters and these

    @property
    def converted(self) -> set[str]:
        return {name for name, _ in (*self.scales, *self.origins)}

    def moment(self, free: Parameter) -> Parameter:
        """A block's row for a moment of its factors: `free`, unless something constrains it."""
        if free.name in self.anchors:
            return free._replace(free=_FIXED, value=self.anchors[free.name])
        nodes = {(name, free.group) for name in (free.lhs, free.rhs) if name != CONSTANT}
        is_shifted = free.rhs == CONSTANT and (free.lhs, free.group) in self.origins
        if is_shifted or not nodes <= self.exogenous:
            return free
        return self.known.get(free.name, free._replace(free=_FIXED, value=0.0))


def merged(sets: Iterable[Iterable[Any]]) -> list[frozenset[Any]]:
    """The unions of the sets that overlap, in the order of their first members."""
    home: dict[Any, frozenset[Any]] = {}
    for members in sets:
        found = {home.setdefault(member, frozenset([member])) for member in members}
        if len(found) > 1:
            union = frozenset().union(*found)
            home |= dict.fromkeys(union, union)
    return list(dict.fromkeys(home.values()))


def units_of(
    table: ParameterTable,
    factors: Sequence[str],
    measuring: Sequence[Parameter],
    structural: Sequence[Parameter],
) -> Units:
    nodes = [(name, group) for group in range(table.groups) for name in factors]
    loadings: _Loadings = defaultdict(list)
    for p in measuring:
        if p.op == "=~" and p.value != 0:
            loadings[p.lhs, p.group].append(p)
    slopes = [p for p in structural if p.op == "~" and p.rhs != CONSTANT and p.value != 0]
    exogenous = set(nodes) - {(p.lhs, p.group) for p in slopes}
    known = {p.name: p for p in structural}
    known |= {p._replace(lhs=p.rhs, rhs=p.lhs).name: p for p in structural if p.op == "~~"}

    def is_fixed(name: str) -> bool:
        return name in known and known[name].free == _FIXED

    with_scale = [node for node in exogenous if is_fixed(_variance(node))]
    unscaled = _without_scale(nodes, loadings, measuring, with_scale)
    scales = {node: table.size + i for i, linked in enumerate(unscaled) for node in linked}
    exogenous -= scales.keys()
    anchors = {_variance(linked[0]): 1.0 for linked in unscaled}
    conversions: dict[int, Polynomial] = {
        p.free: [(1.0, (p.free, scale))] for node, scale in scales.items() for p in loadings[node]
    }
    size, origins = table.size + len(unscaled), {}
    if table.has_means:
        centred = _centred(nodes, structural)
        with_origin = centred | {node for node in exogenous if is_fixed(_mean(node))}
        intercepts = {(p.lhs, p.group): p for p in measuring if p.rhs == CONSTANT}
        unplaced = _without_origin(nodes, loadings, intercepts, with_origin)
        origins = {node: size + i for i, linked in enumerate(unplaced) for node in linked}
        anchors |= {_mean(node): 0.0 for node in (*centred, *(linked[0] for linked in unplaced))}
        conversions |= _shifted_intercepts(table, origins, loadings, intercepts)
        size += len(unplaced)
    return Units(scales, origins, anchors, known, exogenous, conversions, size)


def _variance(node: Node) -> str:
    return Parameter(node[0], "~~", node[0], node[1], "", _FIXED, np.nan).name


def _mean(node: Node) -> str:
    return Parameter(node[0], "~", CONSTANT, node[1], "", _FIXED, np.nan).name


def _unfixed(nodes: Sequence[Node], links: Iterable[tuple[Node, Hashable]]) -> list[list[Node]]:
    """The sets of linked factors of which none is linked to a fixed value."""
    sets = merged([*([node] for node in nodes), *links])
    return [[node for node in nodes if node in linked] for linked in sets if _FIXED not in linked]


def _without_scale(
    nodes: Sequence[Node], loadings: _Loadings, measuring: Sequence[Parameter], fixed: list[Node]
) -> list[list[Node]]:
    """Factors that share a loading share a scale. Sharing it with another parameter fixes it."""
    own = {p.name: (node, p.free) for node in nodes for p in loadings[node]}
    others = {p.free for p in measuring if p.name not in own}
    links = [(node, _FIXED if free in others else free) for node, free in own.values()]
    return _unfixed(nodes, [*links, *((node, _FIXED) for node in fixed)])


def _centred(nodes: Sequence[Node], structural: Sequence[Parameter]) -> set[Node]:
    """The factors whose means are 0, whatever the free parameters are."""
    paths = [p for p in structural if p.op == "~" and p.value != 0]
    moved: set[Node] = set()
    while True:
        found = {(p.lhs, p.group) for p in paths if p.rhs == CONSTANT or (p.rhs, p.group) in moved}
        if found == moved:
            return set(nodes) - moved
        moved = found


def _chains(node: Node, loadings: _Loadings) -> Iterator[tuple[Node, tuple[Parameter, ...]]]:
    """Each observed variable that measures a factor, with the loadings that lead to it."""
    if not loadings[node]:
        yield node, ()
    for p in loadings[node]:
        for indicator, chain in _chains((p.rhs, p.group), loadings):
            yield indicator, (p, *chain)


def _effect(chain: Sequence[Parameter]) -> tuple[float, tuple[int, ...]]:
    fixed = prod(p.value for p in chain if p.free == _FIXED)
    return fixed, tuple(p.free for p in chain if p.free != _FIXED)


def _without_origin(
    nodes: Sequence[Node], loadings: _Loadings, intercepts: dict[Node, Parameter], fixed: set[Node]
) -> list[list[Node]]:
    """Factors share an origin if they have indicators with the same intercept and loading."""
    links: list[tuple[Node, Hashable]] = [(node, _FIXED) for node in fixed]
    for node in nodes:
        for indicator, chain in _chains(node, loadings):
            free = intercepts[indicator].free if indicator in intercepts else _FIXED
            links.append((node, _FIXED if free == _FIXED else (free, _effect(chain))))
    return _unfixed(nodes, links)


def _shifted_intercepts(
    table: ParameterTable,
    origins: dict[Node, int],
    loadings: _Loadings,
    intercepts: dict[Node, Parameter],
) -> dict[int, Polynomial]:
    shifts: dict[Node, Polynomial] = defaultdict(list)
    for node, origin in origins.items():
        for indicator, chain in _chains(node, loadings):
            fixed, free = _effect(chain)
            shifts[indicator].append((fixed, (*free, origin)))
    found: dict[int, Polynomial] = {}
    for indicator, p in intercepts.items():
        if p.free == _FIXED:
            continue
        terms = [(1.0, (p.free,)), *shifts[indicator]]
        if Counter(found.setdefault(p.free, terms)) != Counter(terms):
            raise InputError(
                f"'{table.free_names[p.free]}' is held equal, but its indicator's loading is not. "
                "With a factor whose mean depends on predictors, the measurement then cannot be "
                "fitted first: free the intercept too, or fix a marker's intercept at 0"
            )
    return {free: terms for free, terms in found.items() if len(terms) > 1}
