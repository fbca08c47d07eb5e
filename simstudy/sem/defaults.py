"""Complete an analysis model into a parameter table, with the defaults of lavaan's `sem()`."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, combinations_with_replacement
from typing import Literal

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import NAME, Expression, number, parse
from simstudy.sem.ram import Layout, Position, per_group
from simstudy.sem.syntax import CONSTANT, Syntax, Term, read
from simstudy.sem.table import Parameter, ParameterTable

MAX_ROWS = 100_000

Equality = Literal[
    "loadings",
    "intercepts",
    "means",
    "regressions",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
]
FREE = math.nan


@dataclass
class _Entry:
    """One parameter across the groups. A value is a number, FREE, or None for the default."""

    lhs: str
    op: str
    rhs: str
    values: list[float | None]
    labels: list[str]
    written: bool = False


@dataclass(frozen=True)
class _Roles:
    """What each variable does in the model, which decides its defaults."""

    layout: Layout
    indicators: dict[str, list[str]]  # by latent variable
    covariates: list[str]  # observed predictors about which nothing else is said
    exogenous: list[str]  # latent variables that nothing predicts
    outcomes: list[str]  # predicted variables that predict and measure nothing

    @classmethod
    def of(cls, terms: tuple[Term, ...]) -> "_Roles":
        layout = Layout.of(terms)
        indicators: dict[str, list[str]] = {name: [] for name in layout.latent}
        for lhs, rhs in dict.fromkeys((t.lhs, t.rhs) for t in terms if t.op == "=~"):
            indicators[lhs].append(rhs)
        measured = {name for names in indicators.values() for name in names}
        regressions = [t for t in terms if t.op == "~" and t.rhs != CONSTANT]
        predicted, predictors = {t.lhs for t in regressions}, {t.rhs for t in regressions}
        described = {t.lhs for t in terms} | {t.rhs for t in terms if t.op != "~"}
        return cls(
            layout,
            indicators,
            [name for name in layout.observed if name not in described],
            [name for name in layout.latent if name not in predicted and name not in measured],
            [n for n in layout.latent + layout.observed if n in predicted - predictors - measured],
        )

    def unwritten(self, has_means: bool) -> Iterator[tuple[str, str, str]]:
        """The parameters that `sem()` adds if the model does not mention them."""
        own = [n for n in self.layout.observed + self.layout.latent if n not in self.covariates]
        yield from ((name, "~~", name) for name in own)
        pairs = [*combinations(self.exogenous, 2), *combinations(self.outcomes, 2)]
        pairs += combinations_with_replacement(self.covariates, 2)
        yield from ((a, "~~", b) for a, b in pairs)
        if has_means:
            yield from ((name, "~", CONSTANT) for name in self.layout.names[:-1])

    def kind(self, entry: _Entry) -> Equality | None:
        latent = entry.lhs in self.indicators
        if entry.lhs in self.covariates:
            return None
        if entry.op == "=~":
            return "loadings"
        if entry.rhs == CONSTANT:
            return "means" if latent else "intercepts"
        if entry.op == "~":
            return "regressions"
        if entry.lhs == entry.rhs:
            return "lv.variances" if latent else "residuals"
        either = latent or entry.rhs in self.indicators
        return "lv.covariances" if either else "residual.covariances"

    def default(self, entry: _Entry, equal: tuple[Equality, ...], group: int) -> float:
        kind = self.kind(entry)
        if kind == "loadings" and self.indicators[entry.lhs][0] == entry.rhs:
            # Where loadings are equal, later groups take their scale from the first.
            return FREE if group and "loadings" in equal else 1.0
        if entry.written:
            return FREE
        if kind == "means":
            return FREE if group and "intercepts" in equal and "means" not in equal else 0.0
        return 0.0 if kind == "residuals" and self._measures_alone(entry.lhs) else FREE

    def _measures_alone(self, name: str) -> bool:
        """Whether it is the only indicator of one latent variable, and measures no other."""
        return [names for names in self.indicators.values() if name in names] == [[name]]


@lru_cache(maxsize=64)
def parameter_table(
    text: str,
    groups: int = 1,
    equal: tuple[Equality, ...] = (),
    partial: tuple[str, ...] = (),
    meanstructure: bool = False,
) -> ParameterTable:
    """The table of a model. `equal` and `partial` are lavaan's group.equal and group.partial."""
    syntax = read(text)
    roles = _Roles.of(syntax.terms)
    has_means = meanstructure or groups > 1 or any(t.rhs == CONSTANT for t in syntax.terms)
    if equal and groups == 1:
        raise InputError("equal: there is only one group")
    entries = _written(syntax, roles.layout, groups)
    for formula in roles.unwritten(has_means):
        entries.setdefault(roles.layout.position(*formula), _blank(*formula, groups))
    if len(entries) * groups > MAX_ROWS:
        raise InputError(f"a model may have {MAX_ROWS:,} parameters over all groups")
    tied = _tied(entries, roles, equal, partial)
    parameters = _numbered(entries, roles, equal, tied)
    definitions = _in_order(syntax.definitions, {p.label for p in parameters} - {""})
    defined, covariates = tuple(syntax.definitions), tuple(roles.covariates)
    return ParameterTable(
        roles.layout, groups, parameters, definitions, defined, covariates, has_means
    )


def table_revision(text: str, equal: tuple[Equality, ...], partial: tuple[str, ...]) -> int:
    """2 if the model's parameter table may differ from that of revision 1, and otherwise 1.

    It may for NA among labels, for a marker that equal loadings may free in later groups, and for
    an equal covariance of a latent variable with an observed one.
    """
    terms = read(text).terms
    roles = _Roles.of(terms)
    changed = any(_lists_labels(items) for term in terms for items in term.modifiers)
    if "loadings" in equal:
        markers = {f"{latent}=~{names[0]}" for latent, names in roles.indicators.items()}
        varied = [t for t in terms if any(len(set(items)) > 1 for items in t.modifiers)]
        excepted = {name.replace(" ", "") for name in partial}
        changed |= not markers.isdisjoint(excepted | {f"{t.lhs}{t.op}{t.rhs}" for t in varied})
    if "lv.covariances" in equal:
        formulas = [*(term[:3] for term in terms), *roles.unwritten(has_means=False)]
        latent = roles.layout.latent
        changed |= any(op == "~~" and (a in latent) != (b in latent) for a, op, b in formulas)
    return 2 if changed else 1


def _blank(lhs: str, op: str, rhs: str, groups: int) -> _Entry:
    return _Entry(lhs, op, rhs, [None] * groups, [""] * groups)


def _written(syntax: Syntax, layout: Layout, groups: int) -> dict[Position, _Entry]:
    """The model's own terms. One parameter may be written twice, as in `NA*x1 + a*x1`."""
    entries: dict[Position, _Entry] = {}
    for term in syntax.terms:
        position = layout.position(term.lhs, term.op, term.rhs)
        entry = entries.setdefault(position, _blank(term.lhs, term.op, term.rhs, groups))
        entry.written = True
        if entry.op != term.op:
            term.place.fail("this path is both a loading and a regression")
        for modifier in term.modifiers:
            items = per_group(term, modifier, groups)
            for group, item in enumerate(items):
                if item != "NA" or not _lists_labels(items):
                    _modify(entry, group, item, term)
    return entries


def _is_label(item: str) -> bool:
    return item != "NA" and re.fullmatch(NAME, item) is not None


def _lists_labels(items: tuple[str, ...]) -> bool:
    """Whether NA stands for no label here, as in c(a, NA), and so frees nothing."""
    return {item for item in items if not _is_label(item)} == {"NA"} and len(set(items)) > 1


def _modify(entry: _Entry, group: int, item: str, term: Term) -> None:
    if _is_label(item):
        if entry.labels[group] not in ("", item):
            term.place.fail(f"this parameter has the label '{entry.labels[group]}' already")
        entry.labels[group] = item
        return
    if item != "NA" and parse(item).names:
        term.place.fail("a modifier in an analysis model is a number, a label or NA")
    with located(f"line {term.place.line}"):
        value = FREE if item == "NA" else number(item, {})
    if entry.values[group] is not None and repr(entry.values[group]) != repr(value):
        term.place.fail("this parameter has been given another value already")
    entry.values[group] = value


def _tied(
    entries: dict[Position, _Entry],
    roles: _Roles,
    equal: tuple[Equality, ...],
    partial: tuple[str, ...],
) -> set[Position]:
    """The entries that `equal` holds equal across groups."""
    every = {f"{e.lhs}{e.op}{e.rhs}": position for position, e in entries.items()}
    tied = {name: at for name, at in every.items() if roles.kind(entries[at]) in equal}
    every |= {f"{e.rhs}~~{e.lhs}": position for position, e in entries.items() if e.op == "~~"}
    for name in partial:
        if name.replace(" ", "") not in every:
            raise InputError(f"partial: {unknown('parameter', name, tied or every)}")
    return set(tied.values()) - {every[name.replace(" ", "")] for name in partial}


def _numbered(
    entries: dict[Position, _Entry], roles: _Roles, equal: tuple[Equality, ...], tied: set[Position]
) -> tuple[Parameter, ...]:
    """Number the free parameters. Rows that share a key are one parameter, fixed if any is."""
    rows = []
    for group in range(len(next(iter(entries.values())).labels)):
        for position, entry in entries.items():
            value = entry.values[group]
            value = roles.default(entry, equal, group) if value is None else value
            key = entry.labels[group] or (position, 0 if position in tied else group)
            rows.append((entry, group, key, value))
    fixed: dict[object, float] = {}
    for entry, _, key, value in rows:
        if math.isnan(value) or fixed.setdefault(key, value) == value:
            continue
        if isinstance(key, str):
            raise InputError(f"the parameters labelled '{key}' are fixed at different values")
        raise InputError(
            f"equal: '{entry.lhs}{entry.op}{entry.rhs}' is fixed at different values in the "
            "groups; give it one value, or list it in `partial`"
        )
    free: dict[object, int] = {}
    parameters = []
    for e, group, key, _ in rows:
        place = -1 if key in fixed else free.setdefault(key, len(free))
        value = fixed.get(key, FREE)
        parameters.append(Parameter(e.lhs, e.op, e.rhs, group, e.labels[group], place, value))
    return tuple(parameters)


def _in_order(definitions: dict[str, Expression], labels: set[str]) -> dict[str, Expression]:
    for name, expression in definitions.items():
        with located(f"{name} :="):
            if name in labels:
                raise InputError("a parameter has the same label")
            expression.check([*sorted(labels), *definitions])
    graph = {name: [n for n in e.names if n in definitions] for name, e in definitions.items()}
    try:
        return {name: definitions[name] for name in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        raise InputError(f"these define each other: {', '.join(error.args[1])}") from None
