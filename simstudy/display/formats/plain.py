"""Tables as plain text: for the terminal, and in Markdown."""

import re
import textwrap
from collections.abc import Sequence

from simstudy.display.formats.typography import one_line
from simstudy.display.layout import GAP, Cell, Span, TableLayout, marks


def text(table: TableLayout) -> str:
    groups = table.body()
    rows = _aligned(table, [row for group in groups for row in group])
    width = table.widths(rows)
    total = sum(width) + len(GAP) * (len(width) - 1)
    align = ["^" if table.is_numeric(i) else "<" for i in range(len(width))]

    def line(cells: Sequence[str]) -> str:
        return GAP.join(f"{c:{a}{w}}" for c, a, w in zip(cells, align, width, strict=True))

    def room(span: Span) -> int:
        return sum(width[span.start :][: span.width]) + len(GAP) * (span.width - 1)

    *spanners, headings = table.headings()
    title = f"Table {table.number}. {table.title}" if table.number else table.title
    lines = [*textwrap.wrap(one_line(title), max(total, 80)), "-" * total]
    for spans in spanners:
        lines.append(GAP.join(one_line(span.text).center(room(span)) for span in spans))
        lines.append(GAP.join(("-" if span.text else " ") * room(span) for span in spans))
    lines += [line([one_line(span.text) for span in headings]), "-" * total]
    remaining = iter(rows)
    for group in groups:
        lines += [*(line(next(remaining)) for _ in group), ""]
    lines[-1] = "-" * total
    for note in note_lines(table):
        lines += textwrap.wrap(note, min(max(total, 80), 100), break_on_hyphens=False)
    return "\n".join(line.rstrip() for line in lines)


def _aligned(table: TableLayout, rows: Sequence[Sequence[Cell]]) -> list[list[str]]:
    """The cells' text, padded so that a column's numbers end together, before their marks."""
    columns = []
    for i, cells in enumerate(zip(*rows, strict=True)):
        texts = [one_line(str(cell)) for cell in cells]
        if table.is_numeric(i):
            digits, after = max(map(len, texts)), max(len(marks(cell)) for cell in cells)
            texts = [f"{t:>{digits}}{marks(c):<{after}}" for t, c in zip(texts, cells, strict=True)]
        columns.append(texts)
    return [list(row) for row in zip(*columns, strict=True)]


def note_lines(table: TableLayout) -> list[str]:
    general = [f"Note. {' '.join(table.notes)}"] if table.notes else []
    return [one_line(n) for n in general + [f"{m} {note}" for m, note in table.footnotes.items()]]


def flat_heading(column: tuple[str, ...]) -> str:
    """A column's headings on one line, for formats that have no spanners."""
    return one_line(", ".join(filter(None, column)))


def markdown(table: TableLayout) -> str:
    def cell_text(cell: Cell) -> str:
        return _escaped(str(cell)) + _raised(marks(cell))

    rows = [
        [_escaped(flat_heading(column)) for column in table.columns],
        ["--:" if table.is_numeric(i) else ":--" for i in range(len(table.columns))],
        *([cell_text(cell) for cell in row] for row in table.rows),
    ]
    parts = [f"**Table {_escaped(table.number)}**"] if table.number else []
    parts += [f"*{_escaped(table.title)}*"] if table.title else []
    parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    parts += [f"*Note.* {_escaped(' '.join(table.notes))}"] if table.notes else []
    parts += [f"{_raised(mark)} {_escaped(note)}" for mark, note in table.footnotes.items()]
    return "\n\n".join(parts)


def _raised(text: str) -> str:
    return re.sub("[a-z]+", r"<sup>\g<0></sup>", _escaped(text))


def _escaped(text: str) -> str:
    # An underscore inside a word is not emphasis, so `d_tau2` can stay as it is.
    special = r"[\\`*\[\]<>|~$&^]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", one_line(text).strip())
