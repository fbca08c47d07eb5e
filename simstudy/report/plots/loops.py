"""The nested-loop plot (Rücker & Schwarzer, 2014): every combination of factors along one axis."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simstudy.design.displays import PlotOptions
from simstudy.display.formats.typography import typeset
from simstudy.performance import captions
from simstudy.performance.summary import Summary
from simstudy.performance.view import NothingToShow, View
from simstudy.report.plots import style
from simstudy.report.plots.panelling import MAX_PANELS, caption, draw_target, title

DEFAULT_STEPS = 100


def nested_loop(summary: Summary, options: PlotOptions) -> style.Plot:
    frame = summary.frame
    has_rmse = frame.rmse[frame.estimand.isin(options.estimand or frame.estimand)].notna().any()
    view = View.of(summary, options, ["rmse"] if has_rmse else [])
    loops = _loops(view, options)
    view = view.repeated(loops)
    apart = [name for name in ("estimand", "method") if view.varies(name) and name not in loops]
    only_tests = (view.rows.kind == "test").all()
    panels = [name for name in apart if name == "estimand" and not only_tests]
    lines = [name for name in apart if name not in panels]
    cells = view.averaged(loops)
    steps = view.in_order(cells[loops].drop_duplicates(), loops)
    heights = [1.25] * view.count(panels) + [0.36 * len(loops)]
    if len(heights) > MAX_PANELS:
        raise NothingToShow("there are too many estimands for one plot; choose some")
    if len(heights) == 2:  # a single panel has room to be taller
        heights[0] += 1
    figure = style.Plot((style.PAGE_WIDTH, sum(heights) + 0.6), layout="constrained")
    *above, below = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    names = [view.described(lines, key) for key, _ in view.parts(cells, lines)]
    for axes, (levels, panel) in zip(above, view.parts(cells, panels), strict=True):
        axes.set_title(title(view, panels, levels), loc="left")
        for key, line in view.parts(panel, lines):
            look = style.series(names.index(name := view.described(lines, key))) | {"marker": ""}
            values = steps.merge(line, "left", on=loops)[view.measure]
            _stairs(axes, values.to_numpy(), label=typeset(name), linewidth=1, **look)
        notes = draw_target(axes, view, options.band)
        axes.set_ylabel(view.measure_name())
        axes.set_xticks([])
    _draw_loops(below, view, steps)
    style.legend(figure)
    notes += [f"The steps below give the levels in each of {len(steps):,} combinations."]
    notes += captions.averaging_note(view, loops, cells, "step") + captions.uneven_note(view, loops)
    first = f"{captions.subject(view, [*apart, *loops])}, in a nested-loop plot"
    figure.caption = caption(view, loops, first, notes)
    return figure


def _loops(view: View, options: PlotOptions) -> list[str]:
    """Those asked for, or else the factors that matter most, the outermost first."""
    loops = list(options.loops or view.fitting(view.by_influence(), DEFAULT_STEPS))
    loops = loops or view.factors[:1]
    if not loops:
        raise NothingToShow("a nested-loop plot needs a factor that varies")
    if not view.can_average(loops):
        loops += [factor for factor in view.factors if factor not in loops]
    if not view.settles(["estimand", "method", *loops], view.truth):
        loops.insert(0, view.truth)
    return loops


def _stairs(axes: Axes, values: Sequence[float] | np.ndarray, **look: object) -> None:
    edges = np.repeat(np.arange(len(values) + 1), 2)[1:-1]
    axes.plot(edges, np.repeat(values, 2), **look)  # type: ignore[arg-type]


def _draw_loops(axes: Axes, view: View, steps: pd.DataFrame) -> None:
    for depth, name in enumerate(steps.columns):
        levels = view.levels(name)
        rank = steps[name].astype(object).map({level: i for i, level in enumerate(levels)})
        height = 0.4 * rank.to_numpy(float) / max(len(levels) - 1, 1)
        _stairs(axes, height - depth, color=style.GREY, linewidth=0.7)
        texts = [typeset(view.text(name, level)) for level in levels]
        texts = texts if len(texts) <= 8 else [*texts[:4], "...", texts[-1]]
        axes.text(0, 0.55 - depth, f"{view.heading(name)}: {', '.join(texts)}", fontsize=7.5)
    axes.set(xlim=(0, len(steps)), ylim=(0.9 - len(steps.columns), 0.95))
    axes.set_axis_off()
