"""A table as it is laid out, in no particular format: headings, cells and notes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

MISSING = "-"
GAP = "  "  # between columns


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


def marks(cell: Cell) -> str:
    return cell.marks if isinstance(cell, Number) else ""


class Span(NamedTuple):
    """A heading over `width` columns, the first of which is `start`."""

    text: str
    start: int
    width: int


@dataclass(frozen=True, repr=False)
class TableLayout:
    """What the formats write."""

    title: str
    columns: Sequence[tuple[str, ...]]  # each column's headings, the outermost first
    rows: Sequence[Sequence[Cell]]
    stub: int = 1  # how many of the first columns label the rows
    notes: Sequence[str] = ()
    footnotes: Mapping[str, str] = field(default_factory=dict)
    number: str = ""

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

    def widths(self, texts: Sequence[Sequence[str]] = ()) -> list[int]:
        """Each column's characters, with room for its headings. `texts` may replace the cells."""
        rows = texts or [[str(cell) + marks(cell) for cell in row] for row in self.rows]
        width = [max((len(row[i]) for row in rows), default=0) for i in range(len(self.columns))]
        for spans in reversed(self.headings()):
            for text, start, count in spans:
                short = len(text) - sum(width[start : start + count]) - len(GAP) * (count - 1)
                for i in range(max(short, 0)):
                    width[start + i % count] += 1
        return width
