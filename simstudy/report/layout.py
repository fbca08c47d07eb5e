"""A table as it is laid out, in no particular format: headings, cells and notes."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from simstudy.report import formats
from simstudy.store import outputs

MISSING = "-"


class Number(NamedTuple):
    """A number in a cell. Spreadsheets get `value` in full; other formats round it."""

    value: float
    digits: int = 3
    bounded: bool = False  # it cannot exceed 1, so APA style drops its leading zero
    se: float | None = None  # shown after it, in parentheses
    marks: str = ""  # keys of the table's footnotes, one character each
    unsigned: bool = False  # it is the size of numbers of both signs

    def __str__(self) -> str:
        se = "" if self.se is None else f" ({self.rounded(self.se)})"
        return ("±" if self.unsigned else "") + self.rounded(self.value) + se

    def rounded(self, value: float) -> str:
        if math.isnan(value):
            return MISSING
        if abs(value) >= 1e9:
            return f"{value:.2e}"
        text = f"{value:z,.{self.digits}f}"
        return re.sub(r"^(-?)0\.", r"\1.", text) if self.bounded else text


Cell = Number | str


class Span(NamedTuple):
    """A heading over `width` columns, the first of which is `start`."""

    text: str
    start: int
    width: int


@dataclass(frozen=True, repr=False)
class Table:
    """A table ready for a manuscript: `print` it, `render` it or `save` it.

    `frame` holds the numbers behind it, unrounded.
    """

    title: str
    columns: Sequence[tuple[str, ...]]  # each column's headings, the outermost first
    rows: Sequence[Sequence[Cell]]
    stub: int = 1  # how many of the first columns label the rows
    notes: Sequence[str] = ()
    footnotes: Mapping[str, str] = field(default_factory=dict)
    number: str = ""
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, /, title: str, digits: int = 3, **fields: Any
    ) -> "Table":
        """The index becomes the stub, and the outer levels of the columns become spanners.

        Values are text, `Number`s, integers, or floats to show with `digits` decimals.
        """
        stub = [("" if name is None else str(name),) for name in frame.index.names]
        columns = [tuple(map(str, _parts(column))) for column in frame.columns]
        rows = [
            [*map(str, _parts(label)), *(_cell(value, digits) for value in values)]
            for label, *values in frame.itertuples(name=None)
        ]
        return cls(title, stub + columns, rows, len(stub), **{"frame": frame} | fields)

    def headings(self) -> list[list[Span]]:
        """The rows of headings, from the top. Each covers every column."""
        paths = [tuple(filter(None, column)) for column in self.columns]
        depth = max(1, *map(len, paths))
        paths = [("",) * (depth - len(path)) + path for path in paths]
        rows = []
        for level in range(1, depth):
            runs = [list(run) for _, run in groupby(range(len(paths)), lambda i: paths[i][:level])]  # noqa: B023
            rows.append([Span(paths[run[0]][level - 1], run[0], len(run)) for run in runs])
        return [*rows, [Span(path[-1], i, 1) for i, path in enumerate(paths)]]

    def body(self) -> list[list[list[Cell]]]:
        """The rows in groups that share their first label. A repeated label is left blank."""
        groups: list[list[list[Cell]]] = []
        above: Sequence[Cell] = ()
        for row in self.rows:
            same = sum(row[:i] == above[:i] for i in range(1, self.stub))
            if not groups or (self.stub > 1 and not same):
                groups.append([])
            groups[-1].append([*[""] * same, *row[same:]])
            above = row
        return groups if len(groups) < len(self.rows) else [[r for g in groups for r in g]]

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)

    def render(self, format: str = "text") -> str:
        """The table as `text`, `markdown`, `csv`, `latex` or `html`."""
        return formats.as_text([self], format)

    def save(self, path: str | Path) -> Path:
        """Write a .txt, .md, .csv, .tex, .html, .xlsx or .docx file."""
        return outputs.save(path, formats.encoded([self], Path(path)))

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        return html_of([self])


class Tables(dict[str, Table]):
    """Several tables, by name."""

    def render(self, format: str = "text") -> str:
        """The tables one after another, as `text`, `markdown`, `csv`, `latex` or `html`."""
        return formats.as_text(list(self.values()), format)

    def save(self, path: str | Path) -> Path:
        """Write them all to one file, in the format that its suffix names."""
        return outputs.save(path, formats.encoded(list(self.values()), Path(path)))

    def save_each(self, folder: str | Path, format: str | Iterable[str] = ()) -> list[Path]:
        """Write each to its own file in `folder`: in these formats, or else in all of them."""
        wanted = [format] if isinstance(format, str) else list(format) or list(formats.FORMATS)
        suffixes = [formats.named(name).suffix for name in wanted]
        tables = {Path(folder, name + s): t for name, t in self.items() for s in suffixes}
        return outputs.save_all({path: formats.encoded([t], path) for path, t in tables.items()})

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        return html_of(self.values())


def html_of(tables: Iterable[Table]) -> str:
    """Tables with their style sheet, for a notebook."""
    from simstudy.report.formats import html

    return f"<style>{html.STYLE}</style>\n" + "\n".join(map(html.fragment, tables))


def _parts(label: Any) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def _cell(value: Any, digits: int) -> Cell:
    if isinstance(value, Number | str):
        return value
    if pd.isna(value):
        return Number(math.nan)
    if pd.api.types.is_bool(value):
        return str(value)
    return Number(float(value), 0 if pd.api.types.is_integer(value) else digits)
