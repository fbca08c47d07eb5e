"""A map of where fits failed or were improper."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from simstudy.core.errors import InputError
from simstudy.design.displays import PlotOptions
from simstudy.display.formats.typography import typeset
from simstudy.performance import captions
from simstudy.performance.summary import Summary
from simstudy.performance.view import FIT_RATES, View
from simstudy.report.plots import style
from simstudy.report.plots.panelling import title

DEFAULT_ROWS, DEFAULT_COLUMNS = 12, 5


def failures(summary: Summary, options: PlotOptions) -> style.Plot:
    if not set(options.measure) <= set(FIT_RATES):
        raise InputError(f"a map of failures shows {' or '.join(FIT_RATES)}")
    view = View.of(summary, options, FIT_RATES)
    troubled = view.rows.groupby("method", sort=False)[list(view.measures)].max() > 0
    shown = [pair for pair, found in troubled.stack().items() if found]
    shown = shown or [(method, view.measure) for method in troubled.index]
    rows, columns = _layout(replace(view, measures=(shown[0][1],)), options)
    view = view.repeated(rows + columns)
    cells = view.averaged(rows + columns)
    down, across = (list(dict(view.parts(cells, names))) for names in (rows, columns))
    per_row = min(len(shown), max(1, 12 // len(across)), 3)
    figure, panels = style.panels(len(shown), per_row)
    widest = max(style.PAGE_WIDTH, 0.4 * len(across))
    width = min(1.6 + per_row * max(0.62 * len(across), 2), widest)
    figure.set_size_inches(width, 0.6 + math.ceil(len(shown) / per_row) * (0.7 + 0.26 * len(down)))
    for axes, (method, measure) in zip(panels, shown, strict=True):
        percent = np.full((len(down), len(across)), np.nan)
        for row, part in view.parts(cells[cells.method == method], rows):
            for column, cell in view.parts(part, columns):
                percent[down.index(row), across.index(column)] = 100 * cell[measure].iloc[0]
        _draw(axes, percent)
        what = "failed" if measure == "failure_rate" else "improper"
        axes.set_title(f"{view.text('method', method)}: % {what}")
        axes.set_yticks(range(len(down)), [title(view, rows, key, ", ") for key in down])
        ticks = ["\n".join(map(typeset, map(view.text, columns, key))) for key in across]
        axes.set_xticks(range(len(across)), ticks, rotation=40 if max(map(len, ticks)) > 9 else 0)
        axes.set_xlabel(", ".join(map(view.heading, columns)))
    figure.caption = _caption(view, rows + columns, cells, troubled)
    return figure


def _layout(view: View, options: PlotOptions) -> tuple[list[str], list[str]]:
    """The rows and columns asked for, or else the factors that matter most."""
    for name in options.placed():
        if name not in view.summary.all_factors:
            raise InputError(f"a map of failures is laid out by factors, and '{name}' is not one")
    free = [name for name in view.by_influence() if name not in options.placed()]
    rows = list(options.rows or view.fitting(free[:1] + free[2:], DEFAULT_ROWS) or free[:1])
    free = [name for name in free if name not in rows]
    return rows, list(options.columns or view.fitting(free, DEFAULT_COLUMNS))


def _draw(axes: Axes, percent: np.ndarray) -> None:
    shade = PowerNorm(0.5, 0, np.nanmax(percent, initial=0) * 1.2 or 1)
    axes.imshow(percent, cmap="Blues", norm=shade, aspect="auto", interpolation="none")
    for (row, column), value in np.ndenumerate(percent):
        if not np.isnan(value):
            digits = 3 if value > 10 else 2
            text = np.format_float_positional(value, digits, fractional=False, trim="-")
            colour = "white" if shade(value) > 0.6 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=7)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _caption(view: View, placed: list[str], cells: pd.DataFrame, troubled: pd.DataFrame) -> str:
    notes = ["Percentage of fits that failed or were improper; each panel has its own shading."]
    notes += captions.fixed_note(view, placed) + captions.averaging_note(
        view, placed, cells, "cell"
    )
    notes += captions.uneven_note(view, placed)
    if troubled.any(axis=None) and not troubled.all(axis=None):
        notes += ["A panel that would be all zeros is left out."]
    return " ".join(notes + view.summary.notes[1:])
