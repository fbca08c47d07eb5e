"""A measure against a factor, in panels: as curves of means, or as a dot for each condition."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from simstudy.design.displays import PlotOptions
from simstudy.display.formats.typography import typeset
from simstudy.performance import captions
from simstudy.performance.prose import listed
from simstudy.performance.rows import NOT_NULL
from simstudy.performance.summary import Summary
from simstudy.performance.view import NothingToShow, View
from simstudy.report.plots import style
from simstudy.report.plots.panelling import caption, draw_target, full_title, grid, label_axes

Z = 1.96
DEFAULT_PANELS, DEFAULT_LINES = 9, 6
WHOLE_PANELS = 24  # as many as are drawn if every factor then has its place
_BARS = "Bars are 95% Monte Carlo intervals."
LOGARITHMIC = 15  # an axis is, when its largest level is this many times its smallest
FEW = 15  # dots in a swarm that still have room for their intervals


class Arrangement(NamedTuple):
    x: str
    lines: list[str]
    panels: list[str]

    @property
    def placed(self) -> list[str]:
        return [*self.panels, *self.lines, self.x]


def power(summary: Summary, options: PlotOptions) -> style.Plot:
    view = View.of(summary, options, ["rejection_rate"])
    if view.levels("hypothesis") == ["null"]:
        raise NothingToShow("the null hypothesis holds in all of these conditions")
    x = _x(view, options)
    # Along an effect size, a curve starts from its Type I error. Otherwise it leaves that out.
    if not view.settles(["estimand", x], "hypothesis") or x in ("method", "estimand"):
        view = view.where(view.rows.hypothesis != "null")
    layout = _layout(view, options, x, averaging=True)
    if panel := [view.rows[name] for name in layout.panels]:
        powered = view.rows.hypothesis != "null"
        view = view.where(powered.groupby(panel, dropna=False).transform("any"))
    figure = _curves(view, layout, options)
    for axes in figure.axes:
        axes.set_ylim(0, 1.04)
        axes.grid(axis="y")
    return figure


def curves(summary: Summary, options: PlotOptions) -> style.Plot:
    view = View.of(summary, options)
    return _curves(view, _layout(view, options, _x(view, options), averaging=True), options)


def dots(summary: Summary, options: PlotOptions) -> style.Plot:
    """The measure that the kind of plot is named for, without any averaging."""
    view = View.of(summary, options, [options.kind])
    return _dots(view, _layout(view, options, _x(view, options), averaging=False), options)


def _dots(view: View, layout: Arrangement, options: PlotOptions) -> style.Plot:
    view = _repeated(view, layout)
    crowded = view.count(layout.placed) < len(view.rows)
    figure, notes = _draw(view, view.rows, layout, options, _swarm if crowded else _bars)
    hidden = [view.heading(f) for f in view.factors if not view.settles(layout.placed, f)]
    notes += ["Each point is a condition."]
    notes += [f"Those in a cluster differ in {listed(hidden)}."] if hidden else []
    notes += [_BARS] if any(axes.collections for axes in figure.axes) else []
    figure.caption = caption(view, layout.placed, _subject(view, layout), notes)
    return figure


def _curves(view: View, layout: Arrangement, options: PlotOptions) -> style.Plot:
    if not view.can_average(layout.placed):
        return _dots(view, layout, options)
    view = _repeated(view, layout)
    cells = view.averaged(layout.placed)
    joined = _is_scale(view, layout.x)
    figure, notes = _draw(view, cells, layout, options, _band if joined else _bars)
    notes += captions.averaging_note(view, layout.placed, cells, "point") + captions.uneven_note(
        view, layout.placed
    )
    notes += [_BARS.replace("Bars", "Bands") if joined else _BARS]
    figure.caption = caption(view, layout.placed, _subject(view, layout), notes)
    return figure


def _repeated(view: View, layout: Arrangement) -> View:
    """A method that does not read an analysis factor is level along it, and in all its panels."""
    return view.repeated([layout.x, *([] if "method" in layout.panels else layout.panels)])


def _subject(view: View, layout: Arrangement) -> str:
    return f"{captions.subject(view, layout.placed)}, by {view.heading(layout.x)}"


def _is_scale(view: View, name: str) -> bool:
    column = view.rows[name]
    return column.dtype.kind in "iuf" and np.isfinite(column).all() and view.varies(name)


def _x(view: View, options: PlotOptions) -> str:
    """That asked for, or else the numeric factor with the most levels, any factor or the method."""
    free = [name for name in view.factors if name not in options.placed()]
    free = [name for name in free if name not in view.analysis_factors] or free
    best = max(free, key=lambda f: (_is_scale(view, f), view.count([f])), default="method")
    return options.x or best


def _layout(view: View, options: PlotOptions, x: str, averaging: bool) -> Arrangement:
    """The lines and panels asked for, with whatever else must be kept apart."""
    lines, panels = list(options.lines or ()), list(options.panels or ())

    def unplaced(name: str) -> bool:
        return view.varies(name) and name not in (x, *lines, *panels)

    if unplaced("method"):
        side_by_side = options.lines is None and not view.settles(["estimand"], "method")
        (lines if side_by_side else panels).insert(0, "method")
    if unplaced("estimand"):
        only_tests = (view.rows.kind == "test").all()
        (lines if only_tests and options.lines is None else panels).insert(0, "estimand")
    if options.lines is None:
        analysis = list(filter(unplaced, view.analysis_factors))
        lines += view.fitting(analysis, DEFAULT_LINES, lines)
    if options.panels is None:
        panels += filter(unplaced, view.analysis_factors)
    if not lines and options.lines is None and options.panels is None:
        free = [name for name in view.factors if not view.settles([x, *panels], name)]
        lines = view.fitting(free, DEFAULT_LINES)[:1]
    rest = [name for name in view.factors if not view.settles([x, *lines, *panels], name)]
    if options.panels is None and view.count([*panels, *rest]) <= WHOLE_PANELS:
        panels += rest
    elif averaging and options.panels is None:
        tells_more = not view.settles([x, *lines, *panels], "true")
        tells_more &= NOT_NULL not in view.levels("true")
        free = list(filter(unplaced, [*view.deciding_factors(), *view.factors]))
        for name in ["true", *free] if tells_more else free:
            if not view.settles([x, *lines, *panels], name):
                panels += view.fitting([name], DEFAULT_PANELS, panels)
    elif options.panels is None and not panels:
        panels += view.fitting(filter(unplaced, view.factors), DEFAULT_PANELS)[:2]
    if averaging and not view.settles([x, *lines, *panels], view.truth):
        panels.append(view.truth)
    return Arrangement(x, lines, panels)


class Series(NamedTuple):
    """What one line, or one swarm of dots, shows in one panel."""

    x: np.ndarray
    y: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    room: float  # its share of the distance between two levels of x
    look: dict[str, Any]
    shade: float  # the opacity of its band


def _draw(
    view: View,
    cells: pd.DataFrame,
    layout: Arrangement,
    options: PlotOptions,
    draw: Callable[[Axes, Series], None],
) -> tuple[style.Plot, list[str]]:
    """The figure, and what its caption must say about the targets drawn in it."""
    by_estimand = "estimand" in layout.panels
    same_y = view.is_rate or not by_estimand or _alike(view)
    same_x = layout.x != "true" or not by_estimand
    figure, panels = grid(view, layout.panels, sharey=same_y, sharex=same_x)
    names = [view.described(layout.lines, key) for key, _ in view.parts(cells, layout.lines)]
    shade = min(0.25, 0.6 / len(names))  # many bands must not hide the lines
    notes: list[str] = []
    first: dict[str, Axes] = {}  # each estimand's first panel
    for axes, (levels, panel) in zip(panels, view.parts(cells, layout.panels), strict=True):
        here = replace(view, rows=panel)
        axes.set_title(full_title(view, layout.panels, levels))
        if not same_y and first.setdefault(panel.estimand.iloc[0], axes) is not axes:
            axes.sharey(first[panel.estimand.iloc[0]])
        places = _set_x(axes, view if same_x else here, layout.x, to_scale=draw is _band)
        lines = view.parts(view.in_order(panel, [layout.x]), layout.lines)
        room = 0 if draw is _band else min(0.8 / len(lines), 0.18 if draw is _bars else 0.8)
        for position, (key, line) in enumerate(lines):
            x = line[layout.x].astype(object).map(places).to_numpy(float)
            x = x + (position - (len(lines) - 1) / 2) * room
            name = view.described(layout.lines, key)
            look = style.series(names.index(name)) | {"label": typeset(name)}
            draw(axes, Series(x, *_with_interval(line, view), room, look, shade))
        notes = draw_target(axes, here, options.band) or notes
    label_axes(figure, view.heading(layout.x), view.measure_name())
    style.legend(figure)
    return figure, notes


def _with_interval(line: pd.DataFrame, view: View) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    y, margin = line[view.measure].to_numpy(), Z * line[f"{view.measure}_mcse"].to_numpy()
    least, most = (0, 1) if view.is_rate else (-np.inf, np.inf)
    return y, np.maximum(y - margin, least), np.minimum(y + margin, most)


def _alike(view: View) -> bool:
    """Whether the estimands' measures are near enough in size to share an axis."""
    largest = view.rows[view.measure].abs().groupby(view.rows.estimand, observed=True).max()
    return bool(largest.max() <= 4 * largest.min())


def _set_x(axes: Axes, view: View, name: str, to_scale: bool) -> dict[Any, float]:
    """Put the levels of `name` on the axis. Returns the place of each."""
    levels = view.levels(name)
    places = np.array(levels if to_scale else range(len(levels)), float)
    spots = places
    if not to_scale:
        axes.set_xlim(-0.6, len(levels) - 0.4)
    elif places.max() <= 0:  # negative effects grow to the right too
        axes.xaxis.set_inverted(True)
    elif 0 < LOGARITHMIC * places.min() < places.max():
        axes.set_xscale("log")
        steps = (1, 3) if places.max() < 300 * places.min() else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        spots = np.log(places)
    texts = [typeset(view.text(name, level)) for level in levels]
    if _labels_fit(axes, spots, texts):
        axes.set_xticks(places, texts)
    elif not to_scale:
        axes.set_xticks(places, texts, rotation=40, ha="right", rotation_mode="anchor")
    return dict(zip(levels, places, strict=True))


def _labels_fit(axes: Axes, spots: np.ndarray, texts: list[str]) -> bool:
    inches = 1.1 * axes.bbox.width / axes.figure.dpi
    closest = np.diff(np.sort(spots)).min() / np.ptp(spots) if len(spots) > 1 else 1
    return bool(0.065 * max(map(len, texts)) < inches * closest * (1 - 1 / (len(spots) + 1)))


def _band(axes: Axes, line: Series) -> None:
    axes.fill_between(
        line.x, line.lower, line.upper, color=line.look["color"], alpha=line.shade, lw=0
    )
    axes.plot(line.x, line.y, **line.look)


def _bars(axes: Axes, line: Series) -> None:
    axes.vlines(line.x, line.lower, line.upper, color=line.look["color"], linewidth=1)
    axes.plot(line.x, line.y, **line.look)[0].set_linestyle("none")


def _swarm(axes: Axes, line: Series) -> None:
    # Multiples of the golden ratio spread the dots evenly, the same way every time.
    offset = (np.arange(len(line.x)) * 0.6180339887 + 0.5) % 1 - 0.5
    line = line._replace(x=line.x + 0.75 * line.room * offset)
    if len(line.x) <= FEW:
        _bars(axes, line)
    else:
        (drawn,) = axes.plot(line.x, line.y, **line.look)
        drawn.set(linestyle="none", markeredgewidth=0, markersize=2.4, alpha=0.7, rasterized=True)
