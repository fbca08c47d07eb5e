"""A study's results in a few lines: what a finished run prints, and what a notebook shows."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd

from simstudy.design.displays import DisplayOptions, TableOptions
from simstudy.display.displayed import Part
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table, Tables
from simstudy.performance import captions
from simstudy.performance.columns import COUNTS, LOSSES
from simstudy.performance.rows import first_estimands, is_undeclared_test, one_per_fit, with_unread
from simstudy.performance.summary_data import SummaryData
from simstudy.performance.tabulation import DEFAULT_COLUMNS, table_of
from simstudy.performance.view import NothingToShow, View

MAX_ROWS = 24
_LOST = {
    "rows_left_out": "rows per replication for missing values",
    "failed_resamples": "resamples per replication whose fits failed",
}


def headline(summary: SummaryData) -> list[Part]:
    """The main results, and what was lost."""
    # It is read beside the design, so things keep the names that commands take.
    plain = replace(summary, design=summary.design | {"labels": {}})
    return [*overview(plain).values(), "\n".join(losses(plain))]


def overview(summary: SummaryData) -> Tables:
    """The estimands' main measures, the rejection rates of other tests, and outcomes' means."""
    tables, others = Tables(), is_undeclared_test(summary)
    is_outcome = summary.frame.kind == "outcome"
    with suppress(NothingToShow):
        view = View.of(
            summary, DisplayOptions(), _main_measures(summary), among=~(others | is_outcome)
        )
        view, chosen = _fitted_to_screen(view)
        if view.mixing_factors(chosen.placed()):  # such rates get a range instead of a mean
            unknown = view.rows.hypothesis == "unknown"
            others |= unknown.reindex(others.index, fill_value=False)
            view = _without_rates(view, unknown)
        if view.measures:
            tables["estimands"] = table_of(view, chosen)
    with suppress(NothingToShow):
        view = View.of(summary, DisplayOptions(), ["rejection_rate"], among=others)
        tables["tests"] = _tests(view, MAX_ROWS // 4 if tables else MAX_ROWS)
    with suppress(NothingToShow):
        tables["outcomes"] = _outcomes(View.of(summary, DisplayOptions(), ["mean"], is_outcome))
    return tables


def _outcomes(view: View) -> Table:
    """Their means, by as many factors as fit."""
    shown = first_estimands(view.rows, MAX_ROWS)
    left_out = view.count(["estimand"]) - len(shown)
    view = view.where(view.rows.estimand.isin(shown))
    columns = ["method", *view.fitting(view.analysis_factors, DEFAULT_COLUMNS, ["method"])]
    rows = ["estimand", *(name for name in view.analysis_factors if name not in columns)]
    free = [name for name in view.factors if name not in rows + columns]
    rows += view.fitting(free, MAX_ROWS, [*rows, "true"])
    note = f"{left_out:,} more outcomes are not shown." if left_out else ""
    chosen = TableOptions(rows=rows, columns=columns, title="Means of outcomes", note=note)
    return table_of(view, chosen)


def _main_measures(summary: SummaryData) -> list[str]:
    frame = summary.frame

    def has(measure: str) -> bool:
        return (frame[measure].notna() & (frame.kind == "estimate")).any()

    measures = ["bias", "rmse", "coverage"] if has("bias") else ["mean", "empirical_se", "model_se"]
    measures = list(filter(has, measures))
    if frame.rejection_rate[~is_undeclared_test(summary)].notna().any():
        measures.append("rejection_rate")
    return measures or ["bias"]


def _fitted_to_screen(view: View) -> tuple[View, TableOptions]:
    """As many estimands as fit on a screen, with the options of their table."""
    analysis = view.analysis_factors
    pairs = view.rows[["estimand", "method", *analysis]].drop_duplicates()
    shown = first_estimands(view.rows, MAX_ROWS * view.count(["estimand"]) // len(pairs) or 1)
    left_out = view.count(["estimand"]) - len(shown)
    title = f"{view.summary.design.get('name', 'Study')}: main results"
    side_by_side = len(view.measures) == 1 and not view.varies("estimand") and not analysis
    lines = 1 if side_by_side else len(pairs) / view.count(["estimand"])  # for each condition
    rows = ["estimand"] if view.varies("estimand") else []
    factors = [name for name in view.factors if name not in analysis]
    rows += factors if view.count([*rows, *factors]) * lines <= MAX_ROWS else []
    method = ["method", *analysis]
    by_method = view.settles(["estimand"], "method") and view.varies("method")
    return view.where(view.rows.estimand.isin(shown)), TableOptions(
        rows=rows if side_by_side else [*method, *rows] if by_method else [*rows, *method],
        mcse=False,
        title=title + captions.about(view, ["method"]),
        note=f"{left_out:,} more estimands are not shown." if left_out else "",
    )


def _without_rates(view: View, where: pd.Series) -> View:
    rows = view.rows.assign(rejection_rate=view.rows.rejection_rate.mask(where))
    return replace(view, rows=rows, measures=tuple(m for m in view.measures if rows[m].count()))


def _tests(view: View, most_conditions: int) -> Table:
    """Each condition's rates if they fit, and otherwise their ranges. Nothing is averaged."""
    method = ["method", *view.analysis_factors]
    factors = [name for name in view.factors if name not in method]
    title, conditions = "Rejection rates of tests", view.count(factors)
    if conditions > most_conditions or view.count(["estimand", *method]) > DEFAULT_COLUMNS:
        return _ranges(view, f"{title}, over {conditions:,} conditions")
    columns = method if view.levels("estimand") == ["test"] else [*method, "estimand"]
    return table_of(view, TableOptions(rows=factors, columns=columns, mcse=False, title=title))


def _ranges(view: View, title: str) -> Table:
    """Type I error and power get a row each. Rates that may be either have no median."""
    analysis, figures = view.analysis_factors, ["Lowest", "Median", "Highest"]
    keys = ["method", *analysis, "estimand", "hypothesis"]
    rates = view.in_order(view.rows, keys).groupby(keys, sort=False).rejection_rate
    spread = rates.agg(Lowest="min", Median="median", Highest="max")
    spread["Median"] = spread.Median.mask(spread.index.get_level_values(-1) == "unknown")
    rows: list[list[Cell]] = [
        [*map(view.text, keys, levels), *(Number(rate, bounded=True) for rate in values)]
        for levels, *values in spread.head(MAX_ROWS).itertuples(name=None)
    ]
    notes = [f"{len(spread) - MAX_ROWS:,} more are not shown."] if len(spread) > MAX_ROWS else []
    names = "Method", *map(view.heading, analysis), "Test", "Rate", *figures
    headings = [(name,) for name in names]
    return Table(title, headings, rows, len(keys), notes, frame=spread)


def losses(summary: SummaryData) -> list[str]:
    """Sentences on the fits that failed or were improper, and on what the others left out."""
    columns = [*summary.all_factors, "method", "kind", *COUNTS, *LOSSES]
    fits = one_per_fit(summary, with_unread(summary, summary.frame.filter(columns)))
    if analysis := list(summary.analysis_factors):
        view = View(summary, fits, (), summary.labels)
        names = ["method", *analysis]
        fits["method"] = [view.described(names, row) for row in fits[names].to_numpy(object)]
    return _failures(summary, fits) + _means_lost(summary, fits)


def _means_lost(summary: SummaryData, fits: pd.DataFrame) -> list[str]:
    labels, lines = summary.labels, []
    for name in fits.columns.intersection(LOSSES):
        for method, lost in fits.groupby("method", sort=False)[name]:
            if lost.any():
                mean, least, most = map(_row_count, (lost.mean(), lost.min(), lost.max()))
                by_condition = f" ({least} to {most}, by condition)" if least != most else ""
                lines.append(
                    f"{labels.get(method, method)}: left out a mean of {mean} {_LOST[name]}"
                    f"{by_condition}."
                )
    return lines


def _row_count(mean: float) -> str:
    return f"{mean:,.1f}" if mean >= 1 else f"{mean:.2g}"


def _failures(summary: SummaryData, fits: pd.DataFrame) -> list[str]:
    labels, lines = summary.labels, []
    for method, rows in fits.groupby("method", sort=False):
        failed, improper, tried = rows[["n_failed", "n_improper", "n_attempted"]].sum()
        places = f"{(rows.n_failed > 0).sum():,} of {len(rows):,} conditions"
        fate = "left out" if summary.drop_improper else "kept"
        parts = [f"{failed:,} failed, in {places}" if failed else "none failed"]
        verbs = "was improper and is" if improper == 1 else "were improper and are"
        parts += [f"{improper:,} {verbs} {fate}"] if improper else []
        if failed or improper:
            lines.append(f"{labels.get(method, method)}: of {tried:,} fits, {'; '.join(parts)}.")
    return lines or ["No fit failed."]
