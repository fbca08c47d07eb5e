"""Complete an analysis model into a parameter table, with lavaan's defaults."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import NAME, number, parse
from simstudy.sem.numbering import Row, numbered
from simstudy.sem.quantities import Formula, formula_of, plan
from simstudy.sem.ram import per_group
from simstudy.sem.roles import FREE, Conventions, Equality, Roles, Triple
from simstudy.sem.syntax import CONSTANT, SCALE, THRESHOLD, Relation, Syntax, Term, read
from simstudy.sem.table import Constraint, Parameter, ParameterTable

MAX_ROWS = 100_000


@dataclass
class _Entry:
    """One parameter across the groups. A value is a number, FREE, or None for the default."""

    parameter: Triple
    values: list[float | None]
    labels: list[str]
    written: bool = False
    settings: dict[str, tuple[str, ...]] = field(default_factory=dict)  # such as "start"

    @property
    def name(self) -> str:
        return "".join(self.parameter)


@lru_cache(maxsize=64)
def parameter_table(
    text: str,
    groups: int = 1,
    equal: tuple[Equality, ...] = (),
    partial: tuple[str, ...] = (),
    meanstructure: bool = False,
    conventions: Conventions = Conventions(),  # noqa: B008 - immutable
) -> ParameterTable:
    """The table of a model. `equal` and `partial` are lavaan's group.equal and group.partial."""
    syntax = read(text)
    roles = Roles.of(syntax.terms, conventions)
    has_means = meanstructure or groups > 1 or any(t.rhs == CONSTANT for t in syntax.terms)
    has_means = has_means or conventions.defaults == "growth" or bool(roles.categories)
    if equal and groups == 1:
        raise InputError("equal: there is only one group")
    if "thresholds" in equal and not roles.categories:
        raise InputError("equal: there are no thresholds, since no variable is fitted as ordered")
    sections = _sections(syntax, roles, groups, has_means)
    entries = [entry for section in sections for entry in section]
    if len(entries) * groups > MAX_ROWS:
        raise InputError(f"a model may have {MAX_ROWS:,} parameters over all groups")
    tied = _tied(entries, roles, equal, partial)
    by_entry = [[_rows(e, roles, equal, e.name in tied) for e in section] for section in sections]
    rows = [row for section in by_entry for group in zip(*section, strict=True) for row in group]
    parameters, relations = numbered(rows, syntax.constraints)
    table = ParameterTable(
        *(roles.layout, groups, parameters, syntax.definitions, tuple(syntax.definitions)),
        covariates=tuple(roles.covariates),
        has_means=has_means,
        categories=roles.categories,
        parameterization=conventions.parameterization,
    )
    _check_definitions(table)
    _check_feedback(table)
    in_order = (entry for section in sections for _ in range(groups) for entry in section)
    settings = list(_settings(in_order, parameters))
    if not settings and not relations:
        return table
    constraints = [*(_constraint(table, relation) for relation in relations), *_bounds(settings)]
    starts = {p.free: value for p, kind, value in reversed(settings) if kind == "start"}
    return replace(table, constraints=tuple(constraints), start_values=starts)


def table_revision(text: str, equal: tuple[Equality, ...], partial: tuple[str, ...]) -> int:
    """2 if the model's parameter table may differ from that of revision 1, and otherwise 1.

    It may for NA among labels, for a marker that equal loadings may free in later groups, and for
    an equal covariance of a latent variable with an observed one.
    """
    terms = read(text).terms
    roles = Roles.of(terms)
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


def _sections(syntax: Syntax, roles: Roles, groups: int, has_means: bool) -> list[list[_Entry]]:
    """The entries of A and S, the thresholds and the scale factors.

    One parameter may be written twice, as in `NA*x1 + a*x1`.
    """

    def blank(parameter: Triple) -> _Entry:
        return _Entry(parameter, [None] * groups, [""] * groups)

    thresholds, scales = ({p: blank(p) for p in ps} for ps in (roles.thresholds(), roles.scales()))
    entries: dict[Hashable, _Entry] = {}
    for term in syntax.terms:
        if term.op in (THRESHOLD, SCALE):
            entry = thresholds.get(term[:3]) or scales.get(term[:3]) or _not_ordered(term, roles)
        else:
            entry = entries.setdefault(roles.layout.position(*term[:3]), blank(term[:3]))
        _write(entry, term, roles)
    for parameter in roles.unwritten(has_means):
        entries.setdefault(roles.layout.position(*parameter), blank(parameter))
    return [list(section.values()) for section in (entries, thresholds, scales)]


def _not_ordered(term: Term, roles: Roles) -> _Entry:
    if count := roles.categories.get(term.lhs):
        term.place.fail(
            f"'{term.lhs}' has {count} categories, so its last threshold is t{count - 1}"
        )
    what = "thresholds" if term.op == THRESHOLD else "scale factors"
    term.place.fail(f"{what} are for ordered variables, fitted by the method wls or mml")


def _write(entry: _Entry, term: Term, roles: Roles) -> None:
    entry.written, groups = True, len(entry.labels)
    if entry.parameter[1] != term.op:
        term.place.fail("this path is both a loading and a regression")
    for modifier in term.modifiers:
        items = per_group(term, modifier, groups)
        for group, item in enumerate(items):
            if item != "NA" or not _lists_labels(items):
                _modify(entry, group, item, term)
    entry.settings |= {kind: per_group(term, items, groups) for kind, items in term.settings}
    is_set = any(value is not None for value in entry.values) or entry.settings
    labels = [label for label in entry.labels if label]
    is_shared = len({*labels}) < len(labels)
    if roles.follows(entry.parameter) and (is_set or is_shared):
        own = roles.conventions.parameterization
        term.place.fail(
            f"under the {own} parameterisation this follows from the other parameters; to set it, "
            f'use parameterization = "{"theta" if own == "delta" else "delta"}" with the method wls'
        )
    is_residual = term.lhs in roles.categories and roles.kind(entry.parameter) == "residuals"
    if roles.conventions.link and is_residual and is_set:
        term.place.fail("an item's residual variance is that of the link, and cannot be set")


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
    entries: list[_Entry], roles: Roles, equal: tuple[Equality, ...], partial: tuple[str, ...]
) -> set[str]:
    """The names of the entries that `equal` holds equal across groups."""
    tied = [entry.name for entry in entries if roles.kind(entry.parameter) in equal]
    every = {entry.name: entry.name for entry in entries}
    every |= {"".join(e.parameter[::-1]): e.name for e in entries if e.parameter[1] == "~~"}
    for name in partial:
        if name.replace(" ", "") not in every:
            raise InputError(f"partial: {unknown('parameter', name, tied or every)}")
    return set(tied) - {every[name.replace(" ", "")] for name in partial}


def _rows(entry: _Entry, roles: Roles, equal: tuple[Equality, ...], tied: bool) -> list[Row]:
    """The entry's row in each group."""
    parameter, rows = entry.parameter, []
    first, later = (roles.default(parameter, entry.written, shared) for shared in ((), equal))
    named = entry.settings.get("equal")
    for group, (value, label) in enumerate(zip(entry.values, entry.labels, strict=True)):
        if value is None:
            value = later if group else first
        key = label or (parameter, 0 if tied else group)
        rows.append(
            Row(Parameter(*parameter, group, label, -1, value), key, named[group] if named else "")
        )
    return rows


def _settings(
    entries: Iterable[_Entry], parameters: tuple[Parameter, ...]
) -> Iterator[tuple[Parameter, str, float]]:
    """The free parameters' `start()`, `lower()` and `upper()`."""
    for entry, parameter in zip(entries, parameters, strict=True):
        for kind, items in entry.settings.items():
            item = items[parameter.group]
            if kind != "equal" and item.lstrip("+-") not in ("NA", "Inf") and parameter.free >= 0:
                with located(f"{kind}() in {parameter.name}"):
                    yield parameter, kind, number(item, {})


def _bounds(settings: list[tuple[Parameter, str, float]]) -> Iterator[Constraint]:
    distinct = {(p.free, kind, value): p.name for p, kind, value in reversed(settings)}
    for (_, kind, value), name in reversed(distinct.items()):
        if kind != "start":
            op, text = (">", f"x - ({value!r})") if kind == "lower" else ("<", f"{value!r} - x")
            yield Constraint(f"{name} {op} {value:g}", Formula(parse(text), {"x": name}), False)


def _constraint(table: ParameterTable, relation: Relation) -> Constraint:
    with located(f"line {relation.place.line}"):
        for side in (relation.left, relation.right):
            formula_of(table, side)
        formula = formula_of(table, parse(f"({relation.left.text}) - ({relation.right.text})"))
    return Constraint(relation.place.text, formula, relation.is_equality)


def _check_definitions(table: ParameterTable) -> None:
    for name, expression in table.definitions.items():
        with located(f"{name} :="):
            if name in table.rows:
                raise InputError("a parameter has the same label")
            formula_of(table, expression)
    plan(table, table.defined)


def _check_feedback(table: ParameterTable) -> None:
    """Under delta, ordered variables' residual variances are found one after another."""
    if table.categories and table.parameterization == "delta":
        causes = table.causes[table.ordered_columns][:, table.ordered_columns]
        if (causes & causes.T).sum() > len(causes):
            raise InputError(
                "ordered variables that affect each other need the theta parameterisation"
            )
