"""The look that every figure shares: legible in grey, to colour-blind readers, and in print.

Draw inside `with styled():` or a function under `@styled()`, on a figure from `panels`.
"""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.image import imread

from simstudy.core.errors import InputError, unknown
from simstudy.store import outputs

PAGE_WIDTH = 6.5  # inches of text on a manuscript's page
SUFFIXES = (".png", ".svg", ".pdf")
GREY, PALE = "0.35", "0.9"

# Okabe and Ito's colours. The first two also differ most in lightness.
COLOURS = ("#0072B2", "#E69F00", "#000000", "#009E73", "#D55E00", "#56B4E9", "#CC79A7")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (8, 2)))

_SETTINGS: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "axes.titlepad": 4,
    "axes.titley": 1.0,  # or every draw would measure the axes again to place it
    "figure.labelsize": 9,
    "figure.titlesize": 10,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.8,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "text.parse_math": False,  # a level such as $5-$10 is text
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "simstudy",  # the same figure gives the same file
}
_NO_DATE_OR_VERSION: dict[str, Any] = {
    ".png": {"Software": None},
    ".svg": {"Date": None, "Creator": None},
    ".pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}


class Plot(Figure):
    """A matplotlib figure that shows itself in a notebook, and has a caption for a manuscript."""

    caption = ""

    def save(self, path: str | Path) -> Path:
        """Write a .png, .svg or .pdf file."""
        return outputs.save(path, self.encoded(checked_path(path)))

    def encoded(self, path: Path) -> bytes:
        """The content for this file. If it holds the same picture already, its bytes are kept."""
        content = self.rendered(path.suffix.lower())
        return path.read_bytes() if _same_pixels(path, content) else content

    def rendered(self, suffix: str, **options: Any) -> bytes:
        content, metadata = io.BytesIO(), _NO_DATE_OR_VERSION[suffix]
        with styled():
            self.savefig(content, format=suffix[1:], metadata=metadata, **options)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.rendered(".png", dpi=120)


def _same_pixels(path: Path, content: bytes) -> bool:
    """Builds of the imaging library compress one picture differently."""
    if path.suffix.lower() != ".png" or not path.is_file():
        return False
    try:
        existing = path.read_bytes()
        return existing == content or np.array_equal(imread(path), imread(io.BytesIO(content)))
    except (OSError, SyntaxError):  # it is no picture
        return False


def checked_path(path: str | Path) -> Path:
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: {unknown('suffix', path.suffix, SUFFIXES)}")
    return path


def styled() -> Any:
    """A context, or a decorator, in which matplotlib has this look."""
    return matplotlib.rc_context(_SETTINGS)


def series(index: int) -> dict[str, Any]:
    """Arguments of `Axes.plot` for a series: its colour, marker and dashes all tell it apart."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
    }


def panels(
    count: int,
    columns: int | None = None,
    aspect: float = 0.8,
    empty: Sequence[int] = (),
    **options: Any,
) -> tuple[Plot, list[Axes]]:
    """A figure at most a page wide with `count` panels, row by row, that share their scales.

    `aspect` is a panel's height over its width, and `empty` numbers the cells that are skipped.
    `options` go to `Figure.subplots`.
    """
    columns = columns or (2 if count == 4 else min(count, 3 if count <= 9 else 4))
    rows = math.ceil((count + len(empty)) / columns)
    width = 4.2 if columns == 1 and aspect > 0.6 else max(PAGE_WIDTH, 1.2 * columns)
    height = min(aspect * (width - 0.5) / columns, max(6.6 / rows, 1.6))  # to fit a page
    figure = Plot((width, 0.7 + rows * height), layout="constrained")
    options = {"sharex": True, "sharey": True} | options
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    filled = [cell for cell in range(len(axes)) if cell not in empty][:count]
    for cell, panel in enumerate(axes):
        if cell not in filled:
            panel.remove()
            continue
        if cell + columns not in filled:
            panel.xaxis.set_tick_params(labelbottom=True)
        if cell % columns and cell - 1 not in filled:
            panel.yaxis.set_tick_params(labelleft=True)
    return figure, [axes[cell] for cell in filled]


def legend(figure: Figure) -> None:
    """One legend above the panels, with each label once."""
    drawn = [a for axes in figure.axes for a in (*axes.lines, *axes.collections, *axes.patches)]
    labelled = {str(artist.get_label()): artist for artist in drawn}
    handles = {k: a for k, a in labelled.items() if k and not k.startswith(("_child", "_nolegend"))}
    if handles:
        inches = sum(0.6 + 0.065 * len(label) for label in handles)
        fit = math.ceil(len(handles) / math.ceil(inches / (0.95 * figure.get_figwidth())))
        box = figure.legend(handles.values(), handles, loc="outside upper center", ncols=fit)
        for line in box.get_lines():  # a swarm's dots are small and faint
            line.set(markersize=4.5, alpha=1)


def add_title(figure: Figure, title: str) -> None:
    """A title above the legend, or above the panels if there is none."""
    if figure.legends:
        figure.legends[0].set_title(title, FontProperties(size="large"))
    else:
        figure.suptitle(title)
