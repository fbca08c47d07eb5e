"""A design's outcomes and sets in one condition: what their names refer to, and their values."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Estimates
from simstudy.core.expansion import BRACES, expand_list
from simstudy.core.expressions import CONSTANTS, parse
from simstudy.core.interfaces import Values
from simstudy.core.outcome_expressions import Reference, parse_outcome

Read = Callable[[str, str, str], Any]
"""A quantity's value in each replication, given the method, the name and the quantity."""

_QUANTITIES_OF = {"test": ("estimate", "p", "truth"), "outcome": ("estimate", "truth")}


class Absent(Exception):
    """A name does not exist for this method in this condition, though it may elsewhere."""

    def __init__(self, written: object, kind: str, name: str, known: Iterable[str]) -> None:
        super().__init__(written, kind, name, known)
        self.written = written  # the reference or member; None if it is known to be no mistake

    def __str__(self) -> str:
        return unknown(*self.args[1:])


@dataclass(frozen=True)
class Declared:
    """The outcomes and sets of a design, and its methods' analysis levels."""

    outcomes: Mapping[str, str] = field(default_factory=dict)
    sets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> "Declared":
        """From a design as it is stored."""
        return cls(*(document.get(key) or {} for key in ("outcomes", "sets", "variants")))

    def __bool__(self) -> bool:
        return bool(self.outcomes or self.sets)

    @cached_property
    def order(self) -> list[str]:
        """The outcomes, each after those that it reads."""
        reads = {}
        for name, text in self.outcomes.items():
            with located(f"outcomes.{name}"):
                references: Any = parse_outcome(text).names
            reads[name] = sorted({r.name for r in references} & self.outcomes.keys() - {name})
        try:
            return list(TopologicalSorter(reads).static_order())
        except CycleError as error:
            names = ", ".join(error.args[1])
            raise InputError(f"outcomes: these define each other: {names}") from None

    def base(self, method: str) -> str:
        """The method's name in the design, without its analysis levels."""
        return self.variants.get(method, {}).get("method", method)

    def levels(self, method: str) -> Values:
        return self.variants.get(method, {}).get("levels", {})


@dataclass
class Computed:
    """One outcome for one method, and what went into it."""

    values: Any = np.nan
    methods: dict[str, None] = field(default_factory=dict)  # whose fits it reads, in order
    is_own: bool = False  # whether it reads a result without naming the method
    has_empty_range: bool = False

    def include(self, other: "Computed", is_named: bool) -> None:
        self.methods |= other.methods
        self.is_own |= other.is_own and not is_named
        self.has_empty_range |= other.has_empty_range


class Member(NamedTuple):
    name: str
    kind: str


@dataclass
class Evaluation:
    """The outcomes and sets of one condition.

    `kinds` says for each method what it gives: "estimate", "test" or "outcome" by name. It is
    None for a method that never got far enough to tell, all of whose results are missing.
    """

    declared: Declared
    values: Values
    kinds: Mapping[str, Mapping[str, str] | None]
    read: Read
    resolved: set[object] = field(default_factory=set)  # references and members that exist here
    as_values: set[Reference] = field(default_factory=set)  # those that are the condition's values
    absent: dict[str, list[Absent]] = field(default_factory=dict)  # by place in the design
    _computed: dict[tuple[str, str], Computed | Absent] = field(default_factory=dict)
    _begun: set[tuple[str, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        for place, names in ("outcomes", self.declared.outcomes), ("sets", self.declared.sets):
            if taken := names.keys() & self._results.keys():
                raise InputError(f"{place}.{min(taken)}: a method gives that name; choose another")

    @cached_property
    def outcomes(self) -> dict[tuple[str, str], Computed]:
        """By method and name, under the methods where they are listed."""
        for name in self.declared.order:  # so that a long chain of outcomes needs no recursion
            for method in self.kinds:
                self._outcome(method, name)
        pairs = [(m, name) for m in self._telling for name in self.declared.outcomes]
        found = {pair: self._computed[pair] for pair in pairs}
        return {
            (method, name): one
            for (method, name), one in found.items()
            if isinstance(one, Computed) and self._is_listed(one, method)
        }

    @cached_property
    def sets(self) -> dict[tuple[str, str], tuple[Member, ...]]:
        """By method and name: the members that exist here, for each method that has them all."""
        kinds = {method: dict(self.kinds[method] or {}) for method in self._telling}
        for method, name in self.outcomes:
            kinds[method][name] = "outcome"
        existing = dict.fromkeys(name for found in kinds.values() for name in found)
        sets = {}
        for (method, own), name in product(kinds.items(), self.declared.sets):
            with located(place := f"sets.{name}"):
                written, absent = self._members(name, method), self.absent.setdefault(place, [])
                members = [member for member in written if member in existing]
                self.resolved.update(members)
                absent += [Absent(m, "estimand", m, existing) for m in written if m not in existing]
                if lacking := [member for member in members if member not in own]:
                    absent.append(Absent(lacking[0], f"estimand for {method}", lacking[0], own))
                elif members:
                    sets[method, name] = _of_one_kind([Member(m, own[m]) for m in members])
        return sets

    @cached_property
    def _telling(self) -> list[str]:
        return [method for method, kinds in self.kinds.items() if kinds is not None]

    @cached_property
    def _results(self) -> dict[str, str]:
        """The names that any method gives here, by their spelling without spaces."""
        return {_tight(name): name for kinds in self.kinds.values() for name in kinds or ()}

    def _is_listed(self, computed: Computed, method: str) -> bool:
        """One that names all of its methods stands under the first that tells them all."""
        if computed.is_own or not computed.methods:
            return True
        return method == max(computed.methods, key=lambda m: len(self.declared.levels(m)))

    def _values_for(self, method: str) -> Values:
        return {**self.values, **self.declared.levels(method)}

    def _spelt(self, name: str) -> str:
        return self._results.get(_tight(name), name)

    def _members(self, name: str, method: str) -> list[str]:
        members = expand_list(self.declared.sets[name], self._values_for(method))
        return list(dict.fromkeys(map(self._spelt, members)))

    def _outcome(self, method: str, name: str) -> Computed | Absent:
        if (method, name) not in self._computed:
            if (method, name) in self._begun:
                raise InputError(f"'{name}' is defined by itself")
            self._begun.add((method, name))
            with located(place := f"outcomes.{name}"):
                try:
                    self._computed[method, name] = self._evaluated(method, name)
                except Absent as absent:
                    self._computed[method, name] = absent
                    self.absent.setdefault(place, []).append(absent)
        return self._computed[method, name]

    def _evaluated(self, method: str, name: str) -> Computed:
        expression, computed = parse_outcome(self.declared.outcomes[name]), Computed()
        references: Any = expression.names
        value = expression({r: self._resolve(r, method, name, computed) for r in references})
        if isinstance(value, str):
            raise InputError(f"this is the text '{value}', not a number or a comparison")
        if np.ndim(value) == 2:
            raise InputError("a range gives several values; put it in any, all, sum or mean")
        computed.values = 1.0 * value
        return computed

    def _resolve(self, reference: Reference, method: str, outcome: str, into: Computed) -> Any:
        """A plain name is a result, or else an outcome or a value, or else a set."""
        name, values = reference.name, {**CONSTANTS, **self._values_for(method)}
        if reference.is_bare and name[0] == "{" and name.index("}") == len(name) - 1:
            crossed = {factor for other in self.kinds for factor in self.declared.levels(other)}
            if lacking := crossed.intersection(parse(name[1:-1]).names) - values.keys():
                raise Absent(None, f"analysis factor of {method}", min(lacking), values)
            return parse(name[1:-1])(values)
        if reference.is_bare and name in values and name not in self._results:
            if name in self.declared.outcomes and name != outcome:
                raise InputError(
                    f"write {{{name}}} for the condition's value, or `{name}` for the outcome"
                )
            self.as_values.add(reference)
            return values[name]
        if reference.method:
            method = self._beside(method, reference)
        if name in self.declared.sets and name not in self._results:
            names, is_range = self._members(name, method), True
        else:
            names = expand_list(name, values)
            is_range = len(names) != 1 or ("{" in name and ":" in name)
        found = [self._one(reference, self._spelt(one), method, into) for one in names]
        if found:
            self.resolved.add(reference)
        else:
            self._check_concerns(method, reference)
            into.has_empty_range = True
            into.include(Computed(methods={method: None}, is_own=True), bool(reference.method))
        if not is_range:
            return found[0]
        return np.array(np.broadcast_arrays(*map(np.atleast_1d, found)) or np.empty((0, 1)))

    def _check_concerns(self, method: str, reference: Reference) -> None:
        """An empty range is not a method's if only other methods have names of its form."""
        items = self.declared.sets.get(reference.name, [reference.name])
        form = "|".join(r"\d+".join(map(re.escape, BRACES.split(_tight(item)))) for item in items)
        having = [
            other
            for other, kinds in self.kinds.items()
            if any(re.fullmatch(form, _tight(name)) for name in kinds or ())
        ]
        if having and method not in having and (kinds := self.kinds[method]) is not None:
            raise Absent(None, f"name for {method}", reference.name, kinds)

    def _one(self, reference: Reference, name: str, method: str, into: Computed) -> Any:
        kinds, quantity = self.kinds[method], reference.quantity
        kind = "outcome" if name in self.declared.outcomes else (kinds or {}).get(name)
        if kind is None and kinds is not None:
            known = [*self._results.values(), *self.declared.outcomes, *self.declared.sets]
            if name in self._results.values():
                raise Absent(reference, f"name for {method}", name, kinds)
            raise Absent(reference, "name", name, [*known, *self._values_for(method)])
        if kind in _QUANTITIES_OF and quantity not in _QUANTITIES_OF[kind]:
            raise InputError(f"the {kind} '{name}' has no {quantity}()")
        if name in self.declared.outcomes and quantity == "estimate":
            if isinstance(other := self._outcome(method, name), Absent):
                raise other
            into.include(other, bool(reference.method))
            return other.values
        into.include(Computed(methods={method: None}, is_own=True), bool(reference.method))
        return np.nan if kinds is None else self.read(method, name, quantity)

    def _beside(self, method: str, reference: Reference) -> str:
        """The method that a reference names, at the analysis levels of `method`."""
        declared, levels = self.declared, self.declared.levels(method).items()
        for other in self.kinds:
            is_alike = declared.base(other) == reference.method
            if other == reference.method or (is_alike and declared.levels(other).items() <= levels):
                return other
        raise Absent(reference, "method", reference.method, [*map(declared.base, self.kinds)])


def kinds_in(results: Estimates) -> dict[str, str]:
    """The kind of each name that a method gave."""
    kinds = {"estimate": results.names, "test": results.tests, "outcome": results.outcomes}
    return {name: kind for kind, names in kinds.items() for name in names}


def _tight(name: str) -> str:
    return "".join(name.split())


def _of_one_kind(members: list[Member]) -> tuple[Member, ...]:
    first = members[0]
    if other := next((member for member in members if member.kind != first.kind), None):
        both = f"the {first.kind} '{first.name}' and the {other.kind} '{other.name}'"
        raise InputError(f"{both} cannot be averaged")
    return tuple(members)
