"""The names that the option `impact` adds to a table, and the parameters behind each."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, located, unknown
from simstudy.sem.impact import Impact

if TYPE_CHECKING:
    from simstudy.sem.table import ParameterTable

OF_FOCAL = ("bias", "signed_dmacs", "dmacs")
ACCURACY = ("sensitivity", "specificity", "success_ratio", "auc")
RATIOS = ("selected_ratio", "adverse_impact")
CELLS = ("true_positive", "false_positive", "true_negative", "false_negative")
SCENARIOS = ("", "unbiased", "change")
MATCHED = "matched"


class Key(NamedTuple):
    """What a name stands for."""

    measure: str
    subject: str = ""  # an item; a latent variable, for its total score; or what qualifies
    group: int | None = None
    scenario: str = ""

    @property
    def is_effect_size(self) -> bool:
        return self.measure in (*OF_FOCAL, "fmacs")

    def name(self, groups: int) -> str:
        """What sets a group against the reference names it only if there are several."""
        is_only = groups == 2 and self.measure in (*OF_FOCAL, *RATIOS)
        group = "" if self.group is None or is_only else f"g{self.group + 1}"
        return ".".join(filter(None, (self.scenario, self.measure, self.subject, group)))


def options_of(table: "ParameterTable") -> Impact:
    assert table.impact is not None
    return table.impact.options


@lru_cache(maxsize=64)
def scales(table: "ParameterTable") -> dict[str, tuple[str, ...]]:
    """Each latent variable's items: the observed variables that load on it."""
    observed = table.layout.observed
    loads = {(p.lhs, p.rhs) for p in table.parameters if p.op == "=~" and p.value != 0}
    found = {f: tuple(x for x in observed if (f, x) in loads) for f in table.layout.latent}
    return {latent: items for latent, items in found.items() if items}


def items_of(table: "ParameterTable", subject: str) -> tuple[str, ...]:
    return scales(table).get(subject, (subject,))


def tested_latent(table: "ParameterTable") -> str:
    """The one whose total score selects."""
    return options_of(table).latent or next(iter(scales(table)))


def targets_of(table: "ParameterTable") -> tuple[str, ...]:
    """What selection is judged against."""
    return tuple(filter(None, (tested_latent(table), options_of(table).criterion)))


def parents(table: "ParameterTable", items: Sequence[str]) -> np.ndarray:
    """The variables with a path to any of these."""
    at = [table.layout.index[name] for name in items]
    return np.flatnonzero(table.pattern[0][at, :-1].any(axis=0))


def has_ordered(table: "ParameterTable", items: Sequence[str]) -> bool:
    return any(name in table.categories for name in items)


def _can_integrate(table: "ParameterTable", items: Sequence[str]) -> bool:
    """Ordered items' expected scores are integrated over one variable, on which they depend."""
    if not has_ordered(table, items):
        return True
    at = [table.layout.index[name] for name in items]
    covaries = np.count_nonzero(table.pattern[1][np.ix_(at, at)] & ~np.eye(len(at), dtype=bool))
    return len(parents(table, items)) == 1 and not covaries


def subjects(table: "ParameterTable") -> list[str]:
    """The items, and then the total scores, that have effect sizes."""
    items = dict.fromkeys(item for own in scales(table).values() for item in own)
    return [s for s in (*items, *scales(table)) if _can_integrate(table, items_of(table, s))]


def _listed_keys(table: "ParameterTable") -> Iterator[Key]:
    every, focal = range(table.groups), range(1, table.groups)
    for subject in subjects(table):
        yield from (Key(measure, subject, g) for measure, g in product(OF_FOCAL, focal))
        yield Key("fmacs", subject)
    if not options_of(table).selects:
        return
    keys = [Key("selected", "", g) for g in every]
    keys += [Key(measure, "", g) for measure, g in product(RATIOS, focal)]
    keys += [Key(m, target, g) for target, m, g in product(targets_of(table), ACCURACY, every)]
    if options_of(table).select is not None:
        keys.insert(0, Key("cut"))
    yield from (key._replace(scenario=scenario) for key, scenario in product(keys, SCENARIOS))


def _further_keys(table: "ParameterTable") -> Iterator[Key]:
    if not options_of(table).selects:
        return
    every, targets = range(table.groups), targets_of(table)
    yield from (Key("cut", subject) for subject in ("", *targets))
    yield from (Key("selected", "", g, MATCHED) for g in every)
    for fields in product((*CELLS, *ACCURACY), targets, every, (*SCENARIOS, MATCHED)):
        yield Key(*fields)


@lru_cache(maxsize=64)
def listed(table: "ParameterTable") -> tuple[str, ...]:
    """Those that are estimands unless some are named."""
    return tuple(key.name(table.groups) for key in _listed_keys(table)) if table.impact else ()


@lru_cache(maxsize=64)
def catalogue(table: "ParameterTable") -> dict[str, Key]:
    if table.impact is None:
        return {}
    return {key.name(table.groups): key for key in (*_listed_keys(table), *_further_keys(table))}


def with_impact(table: "ParameterTable", names: tuple[str, ...]) -> tuple[str, ...]:
    """`names` and all that the option adds, unless they choose from that themselves."""
    return names if any(name in catalogue(table) for name in names) else names + listed(table)


def variables_of(table: "ParameterTable", key: Key) -> tuple[str, ...]:
    """The items and the target that a quantity concerns."""
    if key.is_effect_size:
        return items_of(table, key.subject)
    return (*scales(table)[tested_latent(table)], key.subject or tested_latent(table))


def causes_of(table: "ParameterTable", variables: Sequence[str]) -> np.ndarray:
    """(m,): these variables, those from which paths lead to them, and the constant."""
    at = [*(table.layout.index[name] for name in variables), table.layout.constant]
    return np.logical_or.reduce(table.causes[at])


def rows_behind(table: "ParameterTable", name: str) -> dict[str, int]:
    """The parameters that one of these quantities depends on, each with its row."""
    return _rows_behind(table, variables_of(table, catalogue(table)[name]))


@lru_cache(maxsize=1024)
def _rows_behind(table: "ParameterTable", variables: tuple[str, ...]) -> dict[str, int]:
    rows = rows_by_group(table, variables).ravel().tolist()
    return {table.parameters[row].name: row for row in rows}


def rows_by_group(table: "ParameterTable", variables: Sequence[str]) -> np.ndarray:
    """(groups, any): the rows behind these variables. As in lavaan, covariates count as fixed."""
    causes = causes_of(table, variables)
    _, row, column = table.positions.T
    is_ordered = causes[table.ordered_columns]
    rows = [
        table.entries.rows[:, causes[row] & causes[column] & ~table.is_covariate_moment],
        table.thresholds.rows[:, is_ordered[table.threshold_items]],
        table.scales.rows[:, is_ordered],
    ]
    return np.hstack(rows)


@located("impact")
def check(table: "ParameterTable") -> None:
    """Raise unless the model has what the option needs."""
    options = options_of(table)
    if table.groups < 2:
        raise InputError("it compares groups, but there is only one")
    if not scales(table):
        raise InputError("the model has no items, that is, no observed indicators after =~")
    if len(options.shares) not in (0, table.groups):
        raise InputError(f"there are {len(options.shares)} shares for {table.groups} groups")
    if not subjects(table):
        raise InputError("an ordered item must depend on one latent variable and nothing else")
    if options.selects:
        _check_selection(table, options)
    if taken := catalogue(table).keys() & {*table.rows, *table.definitions}:
        raise InputError(f"it defines '{min(taken)}', and so does the model; rename the model's")


def _check_selection(table: "ParameterTable", options: Impact) -> None:
    if options.latent is None and len(scales(table)) > 1:
        known = ", ".join(scales(table))
        raise InputError(f"say with `latent` whose items are added up to select: {known}")
    if (latent := tested_latent(table)) not in scales(table):
        raise InputError(f"latent: {unknown('latent variable', latent, scales(table))}")
    items = scales(table)[latent]
    others = [name for name in table.layout.names[:-1] if name not in (*items, latent)]
    if options.criterion not in (None, *others):
        raise InputError(f"criterion: {unknown('variable', str(options.criterion), others)}")
    if options.criterion in table.categories:
        raise InputError(f"criterion: '{options.criterion}' is ordered, but must be continuous")
    if has_ordered(table, items):
        _check_ordered_total(table, latent)


def _check_ordered_total(table: "ParameterTable", latent: str) -> None:
    assert table.impact is not None
    items, (paths, residuals) = scales(table)[latent], table.pattern
    for name in items:
        i = table.layout.index[name]
        if name not in table.categories:
            raise InputError(f"the items of '{latent}' must be all ordered, but '{name}' is not")
        if paths[i, :-1].sum() > 1 or paths[:, i].any() or residuals[i].sum() > 1:
            raise InputError(
                f"ordered items must be independent given '{latent}', but the model relates "
                f"'{name}' to another variable"
            )
        if (np.array(dict(table.impact.levels)[name]) % 1).any():
            raise InputError(f"the scores of the ordered item '{name}' must be whole numbers")


@located("impact")
def check_linked(table: "ParameterTable") -> None:
    """Raise unless anchors put each latent variable on one scale in all groups."""

    def is_equal(name: str) -> bool:
        groups = ["", *(f".g{g + 1}" for g in range(1, table.groups))]
        return table.are_equal(table.rows[name + group] for group in groups)

    def sets_origin(item: str) -> bool:
        cuts = [f"{item}|t{k}" for k in range(1, table.categories.get(item, 0))]
        return is_equal(f"{item}~1") and (not cuts or any(map(is_equal, cuts)))

    for latent, items in scales(table).items():
        if not (any(is_equal(f"{latent}=~{x}") for x in items) and any(map(sets_origin, items))):
            raise InputError(
                f"nothing anchors '{latent}' across groups. Hold some items' loadings and "
                "intercepts (and thresholds, if ordered) equal, with `equal` and `partial`"
            )
