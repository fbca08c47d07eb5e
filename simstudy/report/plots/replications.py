"""One condition's replications, read from the store, and the zip plot of their intervals."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy.core.errors import InputError
from simstudy.design.displays import PlotOptions
from simstudy.design.factors import Condition
from simstudy.performance import captions
from simstudy.performance.measures import used_in
from simstudy.performance.replications import Choices
from simstudy.performance.rows import first_estimands
from simstudy.performance.stored import stack_of
from simstudy.performance.summary import Summary
from simstudy.performance.view import NothingToShow, View
from simstudy.report.plots import style
from simstudy.report.plots.panelling import caption, grid, label_axes, title
from simstudy.store.files import folder_of
from simstudy.store.folder import Folder

DEFAULT_ESTIMANDS = 3
MAX_DRAWN = 5000
LONG_NAME = 14  # characters, beyond which a method's name takes a line of a panel's title


class NoEstimates(NothingToShow):
    """The summary is here, but not the estimates that it was made from."""


class OneCondition(NamedTuple):
    view: View  # the summary's rows for the condition
    results: dict[tuple[str, str], pd.DataFrame]  # by estimand and method; indexed by replication
    why: list[str]  # how the condition was chosen, if it was not given


def of_one_condition(
    results: Summary | str | Path, summary: Summary, options: PlotOptions
) -> OneCondition:
    """The usable replications of the chosen condition; of several, the one that covers worst."""
    view = View.of(
        summary, options, ["coverage"] if options.kind == "zip" else ["mean", "coverage"]
    ).by_variant()
    view = view.where((view.rows.kind == "estimate") & view.rows[view.measure].notna())
    if view.rows.empty:
        raise NothingToShow("these results have no estimates, only tests or outcomes")
    if not options.estimand:
        view = view.where(view.rows.estimand.isin(first_estimands(view.rows, DEFAULT_ESTIMANDS)))
    coverage = view.rows.coverage
    worst = coverage.idxmin() if coverage.notna().any() else coverage.index[0]
    levels = {name: view.rows[name].loc[[worst]].tolist()[0] for name in summary.factors}
    reason = "has the lowest coverage" if coverage.notna().any() else "is the first"
    why = [f"Of {view.count(view.factors):,} conditions, this {reason}."] if view.factors else []
    view = view.where((view.rows[list(levels)] == pd.Series(levels)).all(axis="columns"))
    found = _read(results, summary, Condition(levels, {}), view.levels("estimand"))
    shown = [key for key, _ in view.parts(view.rows, ["estimand", "method"])]
    if not found.keys() >= set(shown):
        raise NoEstimates(f"{results} does not hold the estimates for this condition")
    return OneCondition(view, {key: found[key] for key in shown}, why)


def _read(
    results: Summary | str | Path, summary: Summary, condition: Condition, estimands: list[str]
) -> dict[tuple[str, str], pd.DataFrame]:
    if isinstance(results, Summary):
        raise NoEstimates("this plot reads the stored estimates, so it needs the results folder")
    try:
        folder = Folder(folder_of(results))
    except InputError as error:
        raise NoEstimates(error) from None
    choices = Choices(drop_improper=summary.drop_improper, all_succeeded=summary.all_succeeded)
    found = {}
    for planned, stored in folder.read(c for c in folder.conditions if c.key == condition.key):
        stack = stack_of(planned, stored)
        for key, used in used_in(stack, choices).items():
            if key.estimand in estimands and key.kind == "estimate" and used.any():
                lower, upper, *_ = stack[key].inference(summary.alpha)
                columns = {"estimate": stack[key].estimate[0], "lower": lower[0], "upper": upper[0]}
                centred = pd.DataFrame(columns).sub(stack[key].true_deviations[0], axis=0)
                found[key.estimand, key.method] = centred[used[0]]
    return found


def zip_plot(replications: OneCondition) -> style.Plot:
    """The zip plot of Morris, White and Crowther (2019)."""
    view, results, why = replications
    by = [name for name in ("estimand", "method") if view.varies(name)]
    is_long = max(len(view.text("method", name)) for name in view.levels("method")) > LONG_NAME
    narrow = {"columns": min(view.count(by), 3)} if is_long else {}
    figure, panels = grid(view, by, aspect=0.75, sharex=False, **narrow)
    truths = view.rows.set_index(["estimand", "method"]).true
    for axes, (key, found) in zip(panels, results.items(), strict=True):
        pooled = pd.concat([other for name, other in results.items() if name[0] == key[0]])
        axes.set_xlim(central_range(pooled[["lower", "upper"]], truths[key]))
        coverage = _draw_zip(axes, found[found.lower <= found.upper], truths[key])
        axes.axhline(100 * (1 - view.summary.alpha), color="black", linewidth=0.7, linestyle="--")
        name = title(view, by, [key[name == "method"] for name in by])
        axes.set_title(
            ("\n" if is_long else ": ").join(filter(None, [name, f"{coverage:.1%} cover"]))
        )
    label_axes(figure, f"{100 * (1 - view.summary.alpha):g}% interval", "Centile of |z|")
    style.legend(figure)
    notes = [
        "Intervals are ranked by how nearly they miss the true value, which is the vertical line. "
        "With nominal coverage, the misses start at the dashed line. The most extreme limits are "
        "beyond the axis.",
    ]
    figure.caption = caption(
        view, [], f"{captions.subject(view, by)}, in a zip plot", [*why, *notes]
    )
    return figure


def central_range(values: pd.DataFrame, including: float = np.nan) -> tuple[float, float]:
    """An axis for all but the wildest half percent, which could flatten the rest."""
    finite = values.to_numpy()[np.isfinite(values.to_numpy())]
    ends = [*np.quantile(finite, [0.0025, 0.9975], method="nearest"), including]
    low, high = np.nanmin(ends), np.nanmax(ends)
    margin = 0.05 * (high - low) or 1
    return low - margin, high + margin


def _draw_zip(axes: Axes, intervals: pd.DataFrame, true: float) -> float:
    """Returns the share of the intervals that cover."""
    estimate, lower, upper = intervals[["estimate", "lower", "upper"]].to_numpy().T
    covers = (lower <= true) & (true <= upper)
    # The error over the margin on the truth's side: |z| / 1.96 for a Wald interval.
    with np.errstate(all="ignore"):
        nearness = (true - estimate) / (np.where(true < estimate, lower, upper) - estimate)
    order = np.lexsort((nearness, ~covers))
    step = -(-len(order) // MAX_DRAWN)
    centile = 100 * (np.arange(len(order)) + 0.5)[::step] / len(order)
    order = order[::step]
    # One broken line draws many times faster than thousands of separate ones.
    ends = np.column_stack([lower[order], upper[order], np.full(len(order), np.nan)])
    ends = ends.clip(*axes.get_xlim())  # a one-sided interval has an infinite limit
    width = np.clip(150 / len(order), 0.15, 1.2)
    for label, kept, colour in (("Covers", True, style.COLOURS[5]), ("Misses", False, "#A63603")):
        chosen = covers[order] == kept
        x, y = ends[chosen].ravel(), np.repeat(centile[chosen], 3)
        axes.plot(x, y, color=colour, linewidth=width, rasterized=len(order) > 500, snap=False)
        axes.plot([], [], color=colour, linewidth=3, label=label)
    axes.axvline(true, color="black", linewidth=0.7)
    axes.set_ylim(0, 101)
    return covers.mean()
