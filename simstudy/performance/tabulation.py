"""Tables of measures: any dimensions as rows and columns, averaged over the rest."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError
from simstudy.design.displays import NAMED_RATES, TableOptions
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table
from simstudy.performance import captions
from simstudy.performance.band import Band
from simstudy.performance.columns import RATES
from simstudy.performance.prose import listed, span, uncapitalised
from simstudy.performance.rows import has_meaning
from simstudy.performance.view import OF_FITS, View

DEFAULT_ROWS = 36  # a page
DEFAULT_COLUMNS = 8
MAX_COLUMNS = 200
OUTSIDE, FAILED, LACKING, UNSIGNED, UNEVEN = "*", "a", "b", "c", "d"
_RATE_UNDER = {hypothesis: name for name, hypothesis in NAMED_RATES.items()}


def table_of(view: View, chosen: TableOptions) -> Table:
    """The table of a view, laid out as `chosen` says."""
    rows, columns = _layout(view, chosen)
    # Across from the methods, an analysis factor has a cell for each level of each method.
    distinct, view = len(view.rows), view.repeated(rows if "method" in columns else columns)
    repeats = ["A method is repeated at the levels that it does not read."]
    cells = _cells(view, [name for name in rows + columns if name != "measure"], chosen.band)
    headings, body = _grid(view, cells, rows, columns, chosen)
    return Table(
        chosen.title or _title(view, rows, columns),
        headings,
        body,
        stub=len(rows),
        notes=_notes(view, cells, rows + columns, chosen)
        + (repeats if len(view.rows) > distinct else []),
        footnotes=_footnotes(view, cells, rows + columns, chosen.band),
        number=str(chosen.number),
        frame=cells.drop(columns=["marks", "n_lost"]),
    )


def _layout(view: View, chosen: TableOptions) -> tuple[list[str], list[str]]:
    """The rows and columns asked for, with whatever else must not be averaged over."""
    rows, columns = list(chosen.rows or ()), list(chosen.columns or ())

    def unplaced(name: str) -> bool:
        return name not in rows + columns and view.varies(name)

    if unplaced("estimand"):
        rows.insert(0, "estimand")
    shared = view.count(["method", "estimand"]) / view.count(["method"]) / view.count(["estimand"])
    if unplaced("method") and "estimand" in rows and shared <= 0.5:
        rows.insert(0, "method")  # side by side, they would leave half of the table empty
    beside_method = []
    if chosen.rows is None:
        if chosen.columns is None and "method" not in rows:
            beside_method = view.fitting(view.analysis_factors, DEFAULT_COLUMNS, ["method"])
        rows += [f for f in view.analysis_factors if unplaced(f) and f not in beside_method]
        first = view.deciding_factors()
        free = [f for f in view.factors if unplaced(f) and f not in beside_method]
        free.sort(key=lambda name: name not in first)
        most = max(DEFAULT_ROWS, 4 * view.count(name for name in rows if name != "measure"))
        rows += view.fitting(free, most, [n for n in rows if n != "measure"]) or free[:1]
    rows += view.mixing_factors([n for n in rows + columns + beside_method if n != "measure"])
    if "measure" not in rows + columns and len(view.measures) > 1:
        columns.insert(0, "measure")
    if unplaced("method") or not (columns or "method" in rows):
        columns.append("method")
    columns += beside_method
    if not columns and "measure" not in rows:
        columns.append("measure")
    if view.only_outcomes:
        return _truths_apart(view, rows, columns)
    return _hypotheses_apart(view, rows, columns) if unplaced("hypothesis") else (rows, columns)


def _truths_apart(view: View, rows: list[str], columns: list[str]) -> tuple[list[str], list[str]]:
    """A layout that gives outcomes' true values, where the design's [true] makes them differ."""
    if "true" in rows + columns or view.settles(["estimand"], "true"):
        return rows, columns
    if view.settles([name for name in rows if name != "measure"], "true") or "estimand" in rows:
        return [*rows, "true"], columns
    return rows, ["true", *columns]


def _hypotheses_apart(
    view: View, rows: list[str], columns: list[str]
) -> tuple[list[str], list[str]]:
    """A layout that keeps null from non-null conditions, and says which rate is which."""
    down, across = ([name for name in names if name != "measure"] for names in (rows, columns))
    only_rates = view.measures == ("rejection_rate",)
    if only_rates and "measure" in rows + columns:  # which splits into Type I error and power
        return rows, columns
    mixed = not view.settles(down + across, "hypothesis")
    if mixed or (only_rates and view.settles(across, "hypothesis")):
        return rows, ["hypothesis", *columns]
    return ([*rows, "hypothesis"] if only_rates else rows), columns


def _cells(view: View, by: list[str], band: float) -> pd.DataFrame:
    """A row for each cell of the table: its value, standard error, counts and marks."""
    averaged = view.averaged(by)
    keys = list(averaged.columns[: averaged.columns.get_loc("n_conditions")])
    counts = averaged.filter([*keys, "n_conditions", "n_attempted", "n_used", "n_failed"])
    parts = []
    for measure in view.measures:
        value = averaged[measure]
        lost = 0 if measure in OF_FITS else averaged.n_failed
        if measure in RATES and measure not in OF_FITS:  # an estimate may come without its SE
            lost = lost + (averaged.n_used - averaged[RATES[measure]]).clip(lower=0)
        marked = {
            OUTSIDE: _outside(view, measure, averaged, band),
            FAILED: lost > 0,
            LACKING: averaged[f"{measure}_lacking"] & value.notna(),
            UNSIGNED: (unsigned := averaged[f"{measure}_unsigned"]),
            UNEVEN: averaged["is uneven"],
        }
        marks = reduce(np.strings.add, (np.where(on, mark, "") for mark, on in marked.items()))
        mcse = averaged[f"{measure}_mcse"]
        own = {"value": value, "mcse": mcse, "n_lost": lost, "marks": marks, "unsigned": unsigned}
        part = pd.DataFrame({**counts, "measure": measure, **own})
        parts.append(part[has_meaning(averaged, [measure])])
    return pd.concat(parts, ignore_index=True)


def _outside(view: View, measure: str, cells: pd.DataFrame, band: float) -> pd.Series | bool:
    if measure != "rejection_rate" and not (measure in RATES and "coverage" in measure):
        return False
    beyond = Band.of(measure, view.summary.alpha, band).beyond(cells[measure]) > 0
    return beyond & (cells.hypothesis == "null") if measure == "rejection_rate" else beyond


def _grid(
    view: View, cells: pd.DataFrame, rows: list[str], columns: list[str], chosen: TableOptions
) -> tuple[list[tuple[str, ...]], list[list[Cell]]]:
    """Each column's headings, and the rows."""
    rates = cells.hypothesis[cells.measure == "rejection_rate"].map(_RATE_UNDER)
    named = cells.assign(measure=rates.reindex(cells.index).fillna(cells.measure))
    down, across = (_combinations(view, named, names) for names in (rows, columns))
    if len(across) > MAX_COLUMNS:
        raise InputError(
            f"the table would have {len(across):,} columns, but the limit is {MAX_COLUMNS}; "
            "move a factor to the rows"
        )
    where = zip(_keys(named, rows), _keys(named, columns), strict=True)
    numbers = dict(zip(where, _numbers(view, cells, chosen), strict=True))
    body: list[list[Cell]] = [
        [*map(view.text, rows, row), *(numbers.get((row, column), "") for column in across)]
        for row in down
    ]
    stub: list[tuple[str, ...]] = [(view.heading(name),) for name in rows]
    return stub + [tuple(map(view.named, columns, column)) for column in across], body


def _numbers(view: View, cells: pd.DataFrame, chosen: TableOptions) -> Iterator[Number]:
    rates = {*RATES, view.measure} if view.is_rate else RATES
    digits = {
        measure: _digits(measure, part, chosen.mcse) if chosen.digits is None else chosen.digits
        for measure, part in cells.groupby("measure")
    }
    for measure, value, mcse, marks in cells[["measure", "value", "mcse", "marks"]].to_numpy():
        se = mcse if chosen.mcse else None
        yield Number(value, digits[measure], measure in rates, se, marks, UNSIGNED in marks)


def _keys(cells: pd.DataFrame, names: list[str]) -> list[tuple[Any, ...]]:
    # Every unknown true value becomes the same NaN object, so that they are one key.
    levels = [[math.nan if level != level else level for level in cells[n].tolist()] for n in names]
    return list(zip(*levels, strict=True)) if names else [()] * len(cells)


def _combinations(view: View, cells: pd.DataFrame, names: list[str]) -> list[tuple[Any, ...]]:
    return list(dict.fromkeys(_keys(view.in_order(cells[names], names), names)))


def _digits(measure: str, cells: pd.DataFrame, with_mcse: bool) -> int:
    """Enough decimals to show the first digit of a typical standard error."""
    if measure in RATES and measure not in OF_FITS and not with_mcse:
        return 3
    # A constant's standard error is only the rounding of its arithmetic.
    varies = cells.mcse > 1e-13 * np.maximum(cells.value.abs(), 1)
    typical = cells.mcse[varies & np.isfinite(cells.mcse)].median()
    needed = 3 if pd.isna(typical) else math.ceil(-math.log10(typical * 2))
    return min(max(needed, 3 if measure in RATES or typical < 0.1 else 1), 12)


def _title(view: View, rows: list[str], columns: list[str]) -> str:
    by = [view.heading(name) for name in rows + columns if name in view.summary.all_factors]
    return captions.subject(view, rows + columns) + (f", by {listed(by)}" if by else "")


def _notes(view: View, cells: pd.DataFrame, placed: list[str], chosen: TableOptions) -> list[str]:
    notes = [" ".join(chosen.note.split())] if chosen.note else []
    named = "measure" in placed or ("hypothesis" in placed and view.measure == "rejection_rate")
    if chosen.title and not named and view.measure_name().lower() not in chosen.title.lower():
        notes += [f"Entries give the {uncapitalised(captions.subject(view, placed))}."]
    notes += captions.fixed_note(view, placed)
    notes += captions.averaging_note(
        view, [name for name in placed if name != "measure"], cells, "entry"
    )
    if chosen.rows is not None and (added := view.mixing_factors(chosen.placed())):
        notes += [
            f"Rates are not averaged over {listed(map(view.heading, added))}, because the design's "
            "[true] does not say where the null hypothesis holds."
        ]
    if (attempted := view.rows.n_attempted[view.rows.n_attempted > 0]).size:
        notes += [f"Replications per condition: {span(attempted)}."]
    if chosen.mcse:
        notes += ["Monte Carlo standard errors (SE) are in parentheses."]
    elif cells.mcse.notna().any():
        notes += [f"The largest Monte Carlo standard error is {_two_digits(cells.mcse.max())}."]
    if view.summary.design.get("common_random_numbers") and cells.n_conditions.max() > 1:
        notes += ["Conditions share their random numbers, so the SE of a mean is an upper bound."]
    return notes + captions.summary_notes(view)


def _footnotes(view: View, cells: pd.DataFrame, placed: list[str], band: float) -> dict[str, str]:
    footnotes = {}
    if measures := cells.measure[cells.marks.str.contains(OUTSIDE, regex=False)].unique().tolist():
        limits = sorted({str(Band.of(measure, view.summary.alpha, band)) for measure in measures})
        footnotes[OUTSIDE] = f"Outside Bradley's (1978) band, {listed(limits, 'or')}."
    if cells.n_lost.any():
        worst = cells.loc[(cells.n_lost / cells.n_attempted).idxmax()]
        most = f"{worst.n_lost:,} of {worst.n_attempted:,}"
        footnotes[FAILED] = (
            f"Some replications failed and are left out (in the worst entry, {most})."
        )
    if cells.marks.str.contains(LACKING).any():
        footnotes[LACKING] = "Some of the conditions have no result and are left out."
    if cells.unsigned.any():
        footnotes[UNSIGNED] = (
            "The conditions have both signs, which a mean would cancel. This is their root mean "
            "square, net of Monte Carlo error."
        )
    if cells.marks.str.contains(UNEVEN).any():
        footnotes[UNEVEN] = captions.uneven_note(view, placed)[0]
    return footnotes


def _two_digits(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-")
