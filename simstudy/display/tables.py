"""Tables for a manuscript, which can be printed, rendered and saved."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.display import formats
from simstudy.display.displayed import Displayed, Part
from simstudy.display.layout import Cell, Number, TableLayout
from simstudy.store import outputs


@dataclass(frozen=True, repr=False)
class Table(TableLayout, Displayed):
    """A table ready for a manuscript: `print` it, `render` it or `save` it.

    `frame` holds the numbers behind it, unrounded.
    """

    frame: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, /, title: str, **fields: Any) -> "Table":
        """The index becomes the stub, and the outer levels of the columns become spanners.

        Values are text, `Number`s, integers, or floats to show with three decimals.
        """
        stub = [("" if name is None else str(name),) for name in frame.index.names]
        columns = [tuple(map(str, _levels(column))) for column in frame.columns]
        rows = [
            [*map(str, _levels(label)), *map(_cell, values)]
            for label, *values in frame.itertuples(name=None)
        ]
        return cls(title, stub + columns, rows, len(stub), **{"frame": frame} | fields)

    @classmethod
    def from_columns(
        cls, stub: pd.Index, cells: Mapping[Any, Sequence[Cell]], title: str, **fields: Any
    ) -> "Table":
        """As `from_frame`, for columns of finished cells. The stub has no headings."""
        columns = [("",)] * stub.nlevels + [*map(_levels, cells)]
        lines = zip(stub, *cells.values(), strict=True)
        rows = [[*map(str, _levels(label)), *own] for label, *own in lines]
        return cls(title, columns, rows, stub.nlevels, **fields)

    def render(self, format: str = "text") -> str:
        """The table as `text`, `markdown`, `csv`, `latex` or `html`."""
        return formats.as_text([self], format)

    def save(self, path: str | Path) -> Path:
        """Write a .txt, .md, .csv, .tex, .html, .xlsx or .docx file."""
        return outputs.save(path, formats.encoded([self], Path(path)))

    def _parts(self) -> list[Part]:
        return [self]


class Tables(Displayed, dict[str, Table]):
    """Several tables, by name."""

    def render(self, format: str = "text") -> str:
        """The tables one after another, as `text`, `markdown`, `csv`, `latex` or `html`."""
        return formats.as_text(list(self.values()), format)

    def save(self, path: str | Path) -> Path:
        """Write them all to one file, in the format that its suffix names."""
        return outputs.save(path, formats.encoded(list(self.values()), Path(path)))

    def save_each(self, folder: str | Path, format: str | Iterable[str] = ()) -> list[Path]:
        """Write each to its own file in `folder`: in these formats, or else in all of them."""
        wanted = [format] if isinstance(format, str) else list(format) or list(formats.SUFFIXES)
        suffixes = [formats.suffix_of(name) for name in wanted]
        tables = {Path(folder, name + s): t for name, t in self.items() for s in suffixes}
        return outputs.save_all({path: formats.encoded([t], path) for path, t in tables.items()})

    def _parts(self) -> list[Part]:
        return list(self.values())


def _levels(label: Any) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def _cell(value: Any) -> Cell:
    if isinstance(value, Number | str):
        return value
    if pd.isna(value):
        return Number(math.nan)
    if pd.api.types.is_bool(value):
        return str(value)
    return Number(float(value), 0 if pd.api.types.is_integer(value) else 3)
