"""Summarise a table that another program made, with a row for each estimate."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Status
from simstudy.design.factors import RESULT_COLUMNS
from simstudy.design.variants import Variant
from simstudy.performance.assembly import SummaryRows, assemble
from simstudy.performance.columns import apart, same
from simstudy.performance.foreign_columns import ForeignColumns, key_column, with_row_numbers
from simstudy.performance.measures import SummaryChoices, measure
from simstudy.performance.replications import ABSENT, Key, Replications
from simstudy.performance.summary import Summary
from simstudy.readers.columns import NUMBERED, column, numbers
from simstudy.readers.screening import screen

_RANGES = {
    "estimate": (-np.inf, np.inf),
    "se": (0, np.inf),
    "lower": (-np.inf, np.inf),
    "upper": (-np.inf, np.inf),
    "p": (0, 1),
    "df": (1e-9, np.inf),
}
_FEW_LEVELS = 20
_STATUSES = {str(status): status for status in Status} | {"failed": Status.NOT_CONVERGED}
_CONVERGED = dict.fromkeys(("true", "t", "yes", "1", "1.0"), Status.OK)
_CONVERGED |= dict.fromkeys(("false", "f", "no", "0", "0.0"), Status.NOT_CONVERGED)


def summarize_table(
    table: pd.DataFrame, name: str, layout: ForeignColumns, choices: SummaryChoices
) -> Summary:
    """The summary of the estimates in `table`."""
    if table.empty:
        raise InputError("there are no estimates")
    if table.index.name not in NUMBERED:
        table = with_row_numbers(table).rename_axis("row")
    roles = layout.columns_in(table)
    factors = layout.factors_in(table, roles)
    values = _values(table, roles, layout)
    keys = _keys(table, roles, factors)
    rows = values.join(_places(keys, roles, factors)).rename_axis(None)
    methods = [*map(str, keys[roles["method"]].cat.categories)] if "method" in roles else ["method"]
    variants = {method: Variant(method, {}) for method in methods}
    choices = choices.completed(variants)
    if "replication" not in roles and (choices.reference is not None or choices.all_succeeded):
        raise InputError("pairing methods needs the replications' numbers; see --replication")
    if rows["true"].isna().all() and "estimate" in roles:
        warnings.warn("without --true there is no bias, RMSE or coverage", stacklevel=1)
    varying = _varying_truth(rows)
    if not layout.true_varies:
        _check_not_levels(varying, roles.get("true", ""))

    first_rows = keys.iloc[np.unique(rows["condition"], return_index=True)[1]]
    conditions = pd.DataFrame(
        {_factor_name(name): first_rows[name].tolist() for name in factors}, range(len(first_rows))
    )
    parts = (
        SummaryRows(positions, key, columns | {"n_planned": columns["n_attempted"]})
        for positions, stack in _stacks(rows, layout.level)
        for key, columns in measure(stack, choices).items()
    )
    return Summary(
        assemble(parts, conditions, variants, choices),
        {factor: levels.drop_duplicates().tolist() for factor, levels in conditions.items()},
        {"name": name},
        {"columns": roles} | ({"true_varies": True} if len(varying) else {}),
        **choices.recorded(),
    )


def _factor_name(column: str) -> str:
    return apart(column, (*RESULT_COLUMNS, *(f"{name}_mcse" for name in RESULT_COLUMNS)))


def _values(table: pd.DataFrame, roles: dict[str, str], layout: ForeignColumns) -> pd.DataFrame:
    """Each row's numbers and status, checked."""
    constants = {"estimate": np.nan, "true": np.nan, "null": 0.0}
    constants |= {k: v for k in ("true", "null") if isinstance(v := getattr(layout, k), float)}
    values = pd.DataFrame(constants | {"status": Status.OK.value}, index=table.index)
    numeric = [role for role in roles if role in (*_RANGES, "true", "null")]
    read = {role: numbers(table, roles[role], finite=False) for role in numeric}
    screen(table, {roles[role]: read[role] for role in read if role not in ("df", "true", "null")})
    for role, name in roles.items():
        with located(f"column '{name}'"):
            if role in read:
                values[role] = read[role]
                _check_range(values[role], *_RANGES.get(role, (-1e300, 1e300)))
            elif role in ("status", "converged"):
                meanings = _STATUSES if role == "status" else _CONVERGED
                status = _statuses(column(table, name), meanings)
                values["status"] = np.maximum(values["status"], status)
    if "lower" in roles and len(rows := values.index[values["lower"] > values["upper"]]):
        raise InputError(f"row {rows[0]}: the interval's lower limit is above its upper one")
    return values


def _check_range(values: pd.Series, least: float, most: float) -> None:
    if len(wrong := values[values.notna() & ~values.between(least, most)]):
        raise InputError(
            f"row {wrong.index[0]}: '{wrong.iloc[0]:g}' is not a possible value; "
            f"if it stands for a missing one, give --na {wrong.iloc[0]:g}"
        )


def _statuses(given: pd.Series, meanings: dict[str, Status]) -> np.ndarray:
    codes, found = pd.factorize(given)
    words = [str(value).strip().lower().replace(" ", "_") for value in found]
    if others := set(words) - meanings.keys():
        raise InputError(unknown("status", min(others), meanings))
    return np.array([*(meanings[word] for word in words), Status.NOT_CONVERGED])[codes]  # -1: blank


def _keys(table: pd.DataFrame, roles: dict[str, str], factors: list[str]) -> pd.DataFrame:
    """The columns that tell the rows apart. Estimands may differ in capitals alone, as a and A."""
    keys = {name: key_column(table, name) for name in factors}
    for role in roles.keys() & {"method", "estimand"}:
        keys[roles[role]] = key_column(table, roles[role], role == "method", numeric=False)
    if "replication" in roles:
        keys[roles["replication"]] = column(table, roles["replication"])
    for name, key in keys.items():
        if len(blank := table.index[key.isna()]):
            raise InputError(f"column '{name}': row {blank[0]} is blank")
    return pd.DataFrame(keys, table.index)


def _places(table: pd.DataFrame, roles: dict[str, str], factors: list[str]) -> pd.DataFrame:
    """Each row's method, estimand, condition number and replication number within the condition."""
    places = pd.DataFrame({"method": "method", "estimand": "estimate"}, index=table.index)
    for role in places.columns.intersection(roles):
        places[role] = table[roles[role]].cat.rename_categories(str)
    numbered = [table[name].cat.codes.to_numpy() for name in factors]
    places["condition"] = places.groupby(numbered).ngroup() if factors else 0
    places["key"] = places.groupby(["method", "estimand"], sort=False, observed=True).ngroup()
    if "replication" not in roles:
        return places.assign(replication=places.groupby(["condition", "key"]).cumcount())
    codes = pd.Series(pd.factorize(table[roles["replication"]])[0], table.index)
    places["replication"] = codes.groupby(places["condition"]).rank("dense").astype(int) - 1
    if len(again := places.index[places.duplicated(["condition", "key", "replication"])]):
        raise InputError(
            f"row {again[0]} repeats replication {table[roles['replication']][again[0]]}; "
            "name the columns that tell such rows apart, with --by, --method or --estimand"
        )
    return places


def _varying_truth(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows whose true value differs between the replications of their condition."""
    truths = rows.groupby(["condition", "key"])["true"]
    least, most = truths.transform("min"), truths.transform("max")
    varying = rows[least.notna() & ~same(least, most)]
    fitted = varying["estimate"].notna() & varying["status"].isin([Status.OK, Status.IMPROPER])
    if len(blank := varying.index[fitted & varying["true"].isna()]):
        raise InputError(f"row {blank[0]}: the true value varies, so it cannot be blank")
    return varying.dropna(subset="true")


def _check_not_levels(varying: pd.DataFrame, name: str) -> None:
    """True values that are few, or equally frequent, are more likely a factor than random draws."""
    for _, truths in varying.groupby(["condition", "key"])["true"]:
        counts = truths.value_counts()
        is_balanced = counts.min() == counts.max() > 1
        if is_balanced or (len(counts) <= _FEW_LEVELS and 2 * len(counts) <= len(truths)):
            raise InputError(
                f"row {truths.index[~same(truths, truths.max())][0]}: the true value differs "
                f"within one condition, and its {len(counts)} values look like a factor's levels; "
                f"name what it depends on, with --by or --estimand (--true {name} --by {name} if "
                "nothing else), or give --true-varies if it is drawn in each replication"
            )


def _stacks(
    rows: pd.DataFrame, level: float
) -> Iterator[tuple[np.ndarray, dict[Key, Replications]]]:
    """The conditions that have the same methods, estimands and number of replications, together."""
    cells = rows.drop_duplicates(["condition", "key"])
    keys = pd.factorize(cells.groupby("condition")["key"].agg(frozenset))[0]
    lengths = rows.groupby("condition")["replication"].max().to_numpy() + 1
    condition = rows["condition"].to_numpy()
    for (_, length), alike in rows.groupby([keys[condition], lengths[condition]]):
        positions = np.unique(alike["condition"])
        stack = {
            Key(*part[["method", "estimand"]].iloc[0], "estimate"): _replications(  # type: ignore[call-arg]
                part, positions, length, level
            )
            for _, part in alike.groupby("key")
        }
        yield positions, stack


def _replications(
    rows: pd.DataFrame, positions: np.ndarray, length: int, level: float
) -> Replications:
    where = np.searchsorted(positions, rows["condition"]), rows["replication"].to_numpy()

    def spread_out(role: str, blank: float) -> np.ndarray:
        array = np.full((len(positions), length), blank)
        array[where] = rows[role]
        return array

    arrays: dict[str, Any] = {role: spread_out(role, np.nan) for role in _RANGES if role in rows}
    for role in ("true", "null"):
        values = spread_out(role, np.nan)
        arrays[role] = np.fmax.reduce(values, axis=1, keepdims=True)
        differing = (~same(values, arrays[role]) & ~np.isnan(values))[where]
        if differing.any() and role == "true":
            varies = np.isin(np.arange(len(positions)), where[0][differing])
            arrays[role] = np.where(varies[:, None], values, arrays[role])
        elif differing.any():
            raise InputError(
                f"row {rows.index[differing][0]}: the null value differs within one condition; "
                "name what it depends on, with --by or --estimand"
            )
    arrays["null"] = np.nan_to_num(arrays["null"])
    return Replications(kind="estimate", status=spread_out("status", ABSENT), level=level, **arrays)
