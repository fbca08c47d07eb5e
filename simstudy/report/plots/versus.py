"""Method against method: in each replication of one condition, or in each condition."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from simstudy.core.errors import InputError
from simstudy.design.displays import PlotOptions
from simstudy.performance import captions
from simstudy.performance.summary import Summary
from simstudy.performance.view import NothingToShow, View
from simstudy.report.plots import style
from simstudy.report.plots.panelling import MAX_PANELS, caption, title
from simstudy.report.plots.replications import MAX_DRAWN, OneCondition, central_range

DEFAULT_PANELS = 9

Paired = Mapping[tuple[str, ...], pd.DataFrame]
"""For each panel's levels, values with a column for each method."""


def estimates(replications: OneCondition) -> style.Plot:
    view, results, why = replications
    paired: Paired = {
        (estimand,): pd.DataFrame(
            {method: found.estimate for (e, method), found in results.items() if e == estimand}
        ).head(MAX_DRAWN)
        for estimand in view.levels("estimand")
    }
    figure = _scatter(view, ["estimand"], paired, trimmed=True)
    notes = [
        "Each dot is a replication that both methods fitted, and the line is equality. The most "
        "extreme estimates are beyond the axes."
    ]
    figure.caption = caption(view, [], "Estimates of one method against another's", [*why, *notes])
    return figure


def measures(summary: Summary, options: PlotOptions) -> style.Plot:
    view = View.of(summary, options).by_variant()
    by = ["hypothesis", "estimand"] if view.measure == "rejection_rate" else ["estimand"]
    paired = {
        levels: part.set_index([*summary.factors, "estimand", "method"])[view.measure]
        .unstack("method")
        .filter(view.levels("method"))
        for levels, part in view.parts(view.rows, by)
    }
    figure = _scatter(view, by, paired, trimmed=False)
    first = f"{captions.subject(view, by)}, one method against another"
    figure.caption = caption(view, [], first, ["Each dot is a condition; the line is equality."])
    return figure


def _scatter(view: View, by: list[str], paired: Paired, trimmed: bool) -> style.Plot:
    pairs = [
        (levels, both)
        for levels, values in paired.items()
        for methods in combinations(values, 2)
        if not (both := values[list(methods)].dropna()).empty
    ]
    if not pairs:
        raise NothingToShow("this plot needs two methods with results for the same estimand")
    if len(pairs) > DEFAULT_PANELS:  # keep each method against the first
        pairs = [pair for pair in pairs if pair[1].columns[0] == paired[pair[0]].columns[0]]
    if len(pairs) > MAX_PANELS:
        raise InputError(f"the plot would have {len(pairs):,} panels; choose methods or estimands")
    figure, panels = style.panels(len(pairs), aspect=1, sharex=False, sharey=False)
    for axes, (levels, both) in zip(panels, pairs, strict=True):
        many = len(both) > 100
        look: dict[str, Any] = {"markersize": 2, "alpha": 0.4} if many else {}
        axes.plot(*both.to_numpy().T, "o", color=style.COLOURS[0], mew=0, rasterized=many, **look)
        limits = central_range(both if trimmed else both.agg(["min", "max"]))
        axes.plot(limits, limits, color="black", linewidth=0.7)
        x, y = (view.text("method", method) for method in both)
        axes.set(xlim=limits, ylim=limits, xlabel=x, ylabel=y, title=title(view, by, levels))
        axes.set_box_aspect(1)
    return figure
