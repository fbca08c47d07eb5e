"""Split results into panels, keeping apart what must not be averaged."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from simstudy.core.errors import InputError
from simstudy.display.formats.typography import symbol_and_rest, typeset
from simstudy.performance import captions
from simstudy.performance.band import Band
from simstudy.performance.rows import UNREAD
from simstudy.performance.view import View
from simstudy.report.plots import style

MAX_PANELS = 48
_COLUMNS_OF_PAGE = 5
_ROWS_OF_PAGE = 5


def title(view: View, names: Sequence[str], levels: Sequence[Any], joint: str = "\n") -> str:
    return joint.join(
        typeset(view.named(name, level))
        for name, level in zip(names, levels, strict=True)
        if level != UNREAD
    )


def full_title(view: View, names: Sequence[str], levels: Sequence[Any]) -> str:
    """A panel's title, in which a text level has its factor's name too."""
    return "\n".join(
        typeset(f"{view.heading(name)} = {view.text(name, level)}")
        if name in view.summary.all_factors
        else title(view, [name], [level])
        for name, level in zip(names, levels, strict=True)
        if level != UNREAD
    )


def grid(view: View, by: Sequence[str], **options: Any) -> tuple[style.Plot, list[Axes]]:
    """A panel for each combination of `by`. If it can, a new row starts with a new level."""
    count = view.count(by)
    if count > MAX_PANELS:
        raise InputError(
            f"the plot would have {count:,} panels, but the limit is {MAX_PANELS}; "
            "choose some estimands or levels"
        )
    if len(by) > 1 and "columns" not in options:
        per_row, uneven = divmod(count, view.count(by[:-1]))
        options["columns"] = per_row if not uneven and 1 < per_row <= _COLUMNS_OF_PAGE else None
        options |= _lined_up(view, by)
    figure, panels = style.panels(count, **options)
    if len(by) > 2:  # titles of many lines must not squash the panels
        rows = len({axes.get_position().y0 for axes in panels})
        figure.set_figheight(figure.get_figheight() + rows * 0.25 * (len(by) - 2))
    return figure, panels


def _lined_up(view: View, by: Sequence[str]) -> dict[str, Any]:
    """A column for each level of the last dimension or two, if that leaves few cells empty."""
    is_tall = len(by) > 2 and view.count(by[:-1]) > _ROWS_OF_PAGE
    split = -2 if is_tall and view.count(by[-2:]) <= _COLUMNS_OF_PAGE else -1
    down = [key for key, _ in view.parts(view.rows, by[:split])]
    across = [key for key, _ in view.parts(view.rows, by[split:])]
    present = {key for key, _ in view.parts(view.rows, by)}
    cells = [(*row, *column) for row in down for column in across]
    empty = [number for number, cell in enumerate(cells) if cell not in present]
    is_whole = len(cells) - len(empty) == len(present)  # an unknown true value matches nothing
    if is_whole and 1 < len(across) <= _COLUMNS_OF_PAGE and 3 * len(empty) <= len(cells):
        return {"columns": len(across), "empty": empty}
    return {}


def label_axes(figure: style.Plot, x: str, y: str) -> None:
    slant = "normal" if symbol_and_rest(x)[1] else "italic"
    if len(figure.axes) == 1:
        figure.axes[0].set_xlabel(x, style=slant)
        figure.axes[0].set_ylabel(y)
    else:
        figure.supxlabel(x, style=slant)
        figure.supylabel(y)


def draw_target(axes: Axes, view: View, band: float) -> list[str]:
    """Mark where the measure should lie, if anywhere. Returns sentences for the caption."""
    null = view.measure == "rejection_rate" and view.levels("hypothesis") == ["null"]
    if null or view.measure in ("coverage", "bias_eliminated_coverage"):
        lower, nominal, upper = shown = Band.of(view.measure, view.summary.alpha, band)
        axes.axhspan(lower, upper, color=style.PALE, linewidth=0, zorder=0)
        axes.axhline(nominal, color=style.GREY, linewidth=0.7, zorder=4)
        return [f"The grey area is Bradley's (1978) band, {shown}."]
    if any(word in view.measure for word in ("bias", "difference", "relative")):
        axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=4)
    return []


def caption(view: View, placed: Sequence[str], first: str, notes: Sequence[str]) -> str:
    failed = ["Failed replications are left out."] if view.rows.n_failed.any() else []
    return " ".join(
        [
            f"{first}.",
            *captions.fixed_note(view, placed),
            *notes,
            *failed,
            *captions.summary_notes(view),
        ]
    )
