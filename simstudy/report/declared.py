"""One table of a study, or its whole set of tables or plots: those declared, or the usual."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.quantiles import probability_of
from simstudy.design.displays import DisplayOptions, TableOptions
from simstudy.display.tables import Table, Tables
from simstudy.performance.columns import LOSSES
from simstudy.performance.rows import first_estimands, is_model_test
from simstudy.performance.summary import Summary
from simstudy.performance.tabulation import table_of
from simstudy.performance.view import OF_FITS, NothingToShow, View

if TYPE_CHECKING:
    from simstudy.design.design import Design
    from simstudy.report.plots.style import Plot

Declared = dict[str, dict[str, Any]]
DesignGiven: TypeAlias = "Design | str | Path | None"
Made = TypeVar("Made")

USUAL_ESTIMANDS = 6


def table(
    results: Summary | str | Path, measure: str | Sequence[str] = (), **options: Any
) -> Table:
    """A table of one or more measures, from a summary or a results folder.

    `rows` and `columns` name factors, "method", "estimand", "true", "hypothesis" or "measure".
    Other factors are averaged over; methods, estimands, and null and non-null conditions never
    are, nor are rejection rates of unknown truth. Where biases of both signs would cancel, the
    entry is their root mean square. `estimand`, `method` and `only={"n": [250, 500]}` choose the
    results. `title`, `number`, `note`, `labels`, `digits`, `mcse` and `band` decide how they are
    shown.
    """
    summary = Summary.read(results)
    chosen = TableOptions(measure=measure, **options)
    return table_of(View.of(summary, chosen), chosen)


def tables(
    results: Summary | str | Path, *names: str, design: DesignGiven = None, **changes: Any
) -> Tables:
    """The tables that the design declares, by name; or the usual ones, if it declares none.

    `names` picks some of them, and `changes` overrides options of `table` in all. With `design`,
    the declarations and labels are read from there, so that editing them needs no run.
    """
    summary = Summary.read(results)
    declared, labels = _declarations(summary, design, "tables")
    wanted = _picked("table", declared or usual_tables(summary), names)
    made = tables_for(summary, _changed(wanted, labels, changes), "tables" if declared else None)
    return Tables(_some(made))


def plots(
    results: Summary | str | Path, *names: str, design: DesignGiven = None, **changes: Any
) -> dict[str, "Plot"]:
    """The plots that the design declares, by name; or the usual ones, if it declares none.

    The arguments are as in `tables`.
    """
    from simstudy.report.plots.kinds import plot

    summary = Summary.read(results)
    declared, labels = _declarations(summary, design, "plots")
    wanted = _changed(_picked("plot", declared or usual_plots(summary), names), labels, changes)
    return _some(_each(wanted, lambda o: plot(results, **o), "plots" if declared else None))


def tables_for(summary: Summary, wanted: Declared, section: str | None = None) -> dict[str, Table]:
    return _each(wanted, lambda options: table(summary, **options), section)


def _declarations(
    summary: Summary, design: DesignGiven, section: str
) -> tuple[Declared, dict[str, str]]:
    if design is None:
        return summary.design.get(section, {}), {}
    from simstudy.design.files import load_design

    edited = load_design(design)
    return getattr(edited, section), edited.labels


def _changed(wanted: Declared, labels: dict[str, str], changes: dict[str, Any]) -> Declared:
    """Labels and `only` add to a declaration's own; other changes replace its options."""
    return {
        name: own
        | changes
        | {"labels": labels | own.get("labels", {}) | changes.get("labels", {})}
        | {"only": own.get("only", {}) | changes.get("only", {})}
        for name, own in wanted.items()
    }


def _each(
    wanted: Declared, make: Callable[[dict[str, Any]], Made], section: str | None
) -> dict[str, Made]:
    """Make those that the results allow. Warn of the others, if the design declares them."""
    made = {}
    for name, options in wanted.items():
        with located(f"{section}.{name}" if section else name):
            try:
                made[name] = make(options)
            except NothingToShow as reason:
                if section:
                    warnings.warn(f"{section}.{name} is left out: {reason}", stacklevel=1)
    return made


def _picked(kind: str, known: Declared, names: tuple[str, ...]) -> Declared:
    for name in names:
        if name not in known:
            raise InputError(unknown(kind, name, known))
    return {name: known[name] for name in names} or known


def _some(made: dict[str, Made]) -> dict[str, Made]:
    if not made:
        raise NothingToShow("these results have nothing to show")
    return made


def main_estimands(summary: Summary, measure: str, most: int = USUAL_ESTIMANDS) -> dict[str, Any]:
    """The option that keeps a display to the first few estimands that have this measure."""
    if summary.frame.estimand[~is_model_test(summary)].nunique() > most:
        with suppress(NothingToShow):
            rows = View.of(summary, DisplayOptions(), [measure]).rows
            return {"estimand": first_estimands(rows, most)}
    return {}


def usual_tables(summary: Summary) -> Declared:
    frame = summary.frame
    measures = ["rejection_rate"]
    if frame.bias[frame.kind == "estimate"].notna().any():
        measures += ["bias", "relative_bias", "rmse", "relative_se_error", "coverage"]
        measures += ["interval_width"]
    elif (frame.kind == "estimate").any():
        measures += ["mean", "empirical_se", "relative_se_error", "interval_width"]
    if frame.n_failed.any():
        measures += ["failure_rate"]
    measures += [name for name in LOSSES if name in frame and frame[name].any()]
    usual: Declared = {measure: {"measure": measure} for measure in measures}
    usual |= {name: {"measure": name} for name in frame if probability_of(name)}
    for name in usual.keys() - set(OF_FITS):
        usual[name] |= _sets_instead(summary, name)
    if outcomes := frame.estimand[frame.kind == "outcome"].unique().tolist():
        usual["outcomes"] = {"measure": "mean", "estimand": outcomes, "title": "Means of outcomes"}
    if tests := frame.estimand[is_model_test(summary)].unique().tolist():
        columns = ["method", "estimand"]
        usual["model_tests"] = {"measure": "rejection_rate", "estimand": tests, "columns": columns}
        usual["model_tests"]["title"] = "Rejection rates of the model tests"
    return usual


def _sets_instead(summary: Summary, measure: str) -> dict[str, Any]:
    """The options that keep a table of many estimands to the design's sets and a few others."""
    sets = summary.frame.estimand[summary.frame.kind == "set"].nunique()
    if sets and (few := main_estimands(summary, measure, sets + USUAL_ESTIMANDS)):
        return few | {"note": "Sets and the first estimands are shown; --estimand gives others."}
    return {}


def usual_plots(summary: Summary) -> Declared:
    kinds = ("power", "type1_error", "bias", "coverage")
    usual = {kind: {"kind": kind} | main_estimands(summary, kind) for kind in kinds}
    if sum(len(levels) > 1 for levels in summary.all_factors.values()) > 1:
        usual["nested_loop"] = {"kind": "nested_loop"} | main_estimands(summary, "rmse", 3)
    estimates = summary.frame[summary.frame.kind == "estimate"]
    if len(estimates) and estimates.bias.isna().all():
        usual["mean"] = {"kind": "curves", "measure": "mean"} | main_estimands(summary, "mean")
    if outcomes := summary.frame.estimand[summary.frame.kind == "outcome"].unique().tolist():
        shown = outcomes[:USUAL_ESTIMANDS]
        usual["outcomes"] = {"kind": "curves", "measure": "mean", "estimand": shown}
    usual["zip"] = {"kind": "zip"}
    if estimates.groupby("estimand").method.nunique().gt(1).any() or summary.analysis_factors:
        usual["versus"] = {"kind": "versus"}
    if summary.frame.n_failed.any() or summary.frame.n_improper.any():
        usual["failures"] = {"kind": "failures"}
    return usual
