"""Read a published table as cells: the rows of a summary that each stands for, and its figure."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from io import StringIO
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.quantiles import probability_of, quantile_name
from simstudy.design.displays import Published
from simstudy.design.factors import find_level
from simstudy.performance.columns import RATES, check_measure, is_logical, measures_in, same
from simstudy.performance.foreign_columns import with_row_numbers
from simstudy.performance.rows import UNREAD
from simstudy.performance.summary import Summary


def parsed(published: Published) -> pd.DataFrame:
    """The table as text, so that trailing zeros still tell how it was rounded."""
    try:
        text = StringIO(published.table.strip())
        table = pd.read_csv(text, dtype=str, skipinitialspace=True, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"table: {str(error).strip()}") from None
    if not isinstance(table.index, pd.RangeIndex):
        raise InputError("table: its rows have more values than its header has names")
    return table.rename(columns=str.strip).map(str.strip, na_action="ignore")


def cells_of(
    table: pd.DataFrame, published: Published, summary: Summary
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For each figure: its keys; and its `measure`, `published` value and `rounding` error."""
    names = [*summary.all_factors, "method", "estimand", "true"]
    spellings = dict.fromkeys([*names, "quantile"])
    table = with_row_numbers(table).rename(columns=lambda name: _spelled(name, spellings) or name)
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"there are two columns '{repeated[0]}'")
    given = pd.DataFrame({k: _key(table[k], summary) for k in names if k in table}, table.index)
    figures = table.drop(columns=given.columns)
    quantiles = _quantiles(figures.pop("quantile"), summary) if "quantile" in figures else None
    parts = []
    for column in figures:
        with located(f"column '{column}'"):
            meaning = _meaning(column, given.columns, published, summary)
            described = given.assign(**meaning)
            if quantiles is not None and meaning.keys() != {"measure"}:
                described["measure"] = quantiles
            described["is_rate"] = _are_rates(described, summary)
            found = _figures(figures[column], described["is_rate"], published)
            parts += [found.join(described[[*meaning, "is_rate"]])]
    if not any(len(part) for part in parts):
        raise InputError("it has no figures")
    cells = pd.concat(parts).sort_index(kind="stable")
    keys, cells = given.loc[cells.index].reset_index(drop=True), cells.reset_index(drop=True)
    for name in cells.columns.intersection(["method", "estimand"]):
        if cells[name].isna().any():
            raise InputError(f"some columns of figures name their {name} and others do not")
        keys[name] = cells[name]
    for name in keys.columns.intersection(summary.analysis_factors) if "method" in keys else ():
        readers = summary.frame.method[summary.frame[name].notna()].unique()
        keys[name] = keys[name].where(keys["method"].isin(readers), UNREAD)
    tests = summary.frame.estimand[summary.frame.kind == "test"]
    of_test = keys["estimand"].isin(tests) if "estimand" in keys else False
    decimals = _decimals(cells.assign(of_test=of_test), published)
    cells["rounding"] = cells["scale"] / 2 / 10.0**decimals
    return keys.filter(names), cells[["measure", "published", "rounding", "is_rate"]]


def _quantiles(column: pd.Series, summary: Summary) -> pd.Series:
    """The measure in each row, from a column of probabilities such as 0.05 or 5%."""
    with located("column 'quantile'"):
        found = _figures(column, pd.Series(True, column.index), Published(replications=1))
        if len(blank := column.index.difference(found.index)):
            raise InputError(f"row {blank[0]} is blank")
        measures = found["published"].map(quantile_name)
        for name in measures.unique():
            check_measure(name, measures_in(summary.frame))
    return measures


def _are_rates(cells: pd.DataFrame, summary: Summary) -> pd.Series:
    """Whether each cell is a proportion, as the mean of a logical outcome is."""
    logical = summary.frame.estimand[is_logical(summary.frame)].unique()
    of_logical = cells["estimand"].isin(logical) if "estimand" in cells else False
    return cells["measure"].isin(RATES) | ((cells["measure"] == "mean") & of_logical)


def _spelled(given: Any, names: Iterable[str]) -> str | None:
    """The one of `names` that `given` is, but for capitals and spaces."""

    def plain(name: str) -> str:
        return name.lower().replace(" ", "_")

    names, text = list(names), str(given).strip()
    alike = [name for name in names if plain(name) == plain(text)]
    return text if text in names else alike[0] if len(alike) == 1 else None


def _key(column: pd.Series, summary: Summary) -> pd.Series:
    """A key column with the summary's own values. A level that was not run stays as it is."""
    is_blank = column.isna() | (column == "")
    if column.name in summary.analysis_factors:
        column = column.astype(object).mask(is_blank, UNREAD)
    elif is_blank.any():
        raise InputError(f"column '{column.name}': row {column.index[is_blank][0]} is blank")
    known = summary.frame[column.name].dropna().unique().tolist()

    def own(given: Any) -> Any:
        with suppress(InputError, ValueError):
            if column.name == "true":
                return _true_value(float(given), known)
            spelled = _spelled(given, map(str, known))
            return find_level(given if spelled is None else spelled, known)
        if column.name in ("method", "estimand"):
            raise InputError(unknown(str(column.name), str(given), known))
        return given

    return column.map({given: own(given) for given in column.unique()}).astype(object)


def _true_value(given: float, known: list[float]) -> float:
    """A table may print 0.707 for the root of a half."""
    rounded = min(10.0 ** -_places(given) / 2, abs(given) / 100)
    near = [t for t in known if same(t, given)] or [t for t in known if abs(t - given) <= rounded]
    return near[0] if len(near) == 1 else given


def _meaning(column: str, keys: pd.Index, published: Published, summary: Summary) -> dict[str, str]:
    measures = list(measures_in(summary.frame))
    check_measure(published.measure, measures)
    if probability_of(column):
        check_measure(column, measures)
    outcomes = set(summary.frame.estimand[summary.frame.kind == "outcome"])
    named = {k: summary.frame[k].unique().tolist() for k in ("method", "estimand") if k not in keys}
    for role, names in {"measure": measures, **named}.items():
        if (name := _spelled(column, names)) is not None:
            is_outcome = role == "estimand" and name in outcomes
            is_mean = is_outcome and published.measure == "rejection_rate"  # it has no other rate
            return {"measure": "mean" if is_mean else published.measure, role: name}
    known = [*summary.all_factors, *(name for names in named.values() for name in names), *measures]
    raise InputError(unknown("factor, method, estimand or measure", column, known))


def _figures(column: pd.Series, is_rate: pd.Series, published: Published) -> pd.DataFrame:
    text = column.dropna().astype(str).str.strip().str.replace("\N{MINUS SIGN}", "-")
    text = text[~text.isin(["", "NA", "-", "--", "\N{EN DASH}", "\N{EM DASH}"])]
    is_rate = is_rate[text.index]
    scale = np.where(text.str.endswith("%") | (is_rate & published.percent), 0.01, 1.0)
    text = text.str.rstrip("% ")
    figures = pd.to_numeric(text, errors="coerce").astype(float) * scale
    if len(rows := text.index[~np.isfinite(figures)]):
        raise InputError(f"row {rows[0]}: '{column[rows[0]]}' is not a number")
    if len(rows := text.index[is_rate & ~figures.between(0, 1)]):
        raise InputError(f"row {rows[0]}: {column[rows[0]]} is no proportion; is it a percent?")
    return pd.DataFrame({"published": figures, "scale": scale, "places": text.map(_places)})


def _places(figure: Any) -> int:
    return -int(Decimal(str(figure)).as_tuple().exponent)


def _decimals(cells: pd.DataFrame, published: Published) -> Any:
    """Programs drop trailing zeros, so a figure has as many decimals as any of its kind shows."""
    if published.decimals is not None:
        return published.decimals
    places = cells.groupby(["measure", "of_test"])["places"].transform("max").astype(int)
    is_proportion = cells["is_rate"] & (cells["scale"] == 1)
    return places.mask(is_proportion, places.clip(lower=2))  # even a column of 0 and 1
