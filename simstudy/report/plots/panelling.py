"""Split results into panels, keeping apart what must not be averaged."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from simstudy.core.errors import InputError
from simstudy.display.formats.typography import symbol_and_rest, typeset
from simstudy.performance.rows import UNREAD
from simstudy.performance.view import View
from simstudy.report.plots import style

MAX_PANELS = 48


def title(view: View, names: Sequence[str], levels: Sequence[Any], joint: str = "\n") -> str:
    return joint.join(
        typeset(view.named(name, level))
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
        options["columns"] = per_row if not uneven and 1 < per_row <= 5 else None
    return style.panels(count, **options)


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
        lower, nominal, upper = view.band(view.measure, band)
        axes.axhspan(lower, upper, color=style.PALE, linewidth=0, zorder=0)
        axes.axhline(nominal, color=style.GREY, linewidth=0.7, zorder=4)
        return [f"The grey area is Bradley's (1978) band, {view.band_text(view.measure, band)}."]
    if any(word in view.measure for word in ("bias", "difference", "relative")):
        axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=4)
    return []


def caption(view: View, placed: Sequence[str], first: str, notes: Sequence[str]) -> str:
    failed = ["Failed replications are left out."] if view.rows.n_failed.any() else []
    return " ".join([f"{first}.", *view.fixed_note(placed), *notes, *failed, *view.summary_notes])
