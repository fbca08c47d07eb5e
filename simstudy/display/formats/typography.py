"""What the formats share about setting text: italic symbols, minus signs and widths."""

import re
from collections.abc import Sequence

from simstudy.display.layout import MISSING, Cell, Number, TableLayout

MINUS = "\N{MINUS SIGN}"
_SYMBOL = re.compile(r"(?:[a-zA-Z]|df|SD|SE)(?=$| = )")


def symbol_and_rest(heading: str) -> tuple[str, str]:
    """Split off a statistical symbol, as in `n` or `n = 250`: APA style sets it in italics."""
    end = found.end() if (found := _SYMBOL.match(heading)) else 0
    return heading[:end], heading[end:]


def one_line(text: str) -> str:
    """`text` without line breaks and control characters, which no format can hold in a cell."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def typeset(cell: Cell) -> str:
    """A cell's text, with a true minus sign or a dash for a missing number."""
    if isinstance(cell, Number):
        return re.sub(r"-(?=[\d.])", MINUS, str(cell)).replace(MISSING, "\N{EM DASH}")
    return re.sub(r"(^| = )-(?=[\d.]+$)", rf"\1{MINUS}", one_line(cell))


def marks(cell: Cell) -> str:
    return cell.marks if isinstance(cell, Number) else ""


def widths(table: TableLayout, rows: Sequence[Sequence[str]], gap: int = 2) -> list[int]:
    """Each column's width in characters, with room for the headings over it."""
    width = [max((len(row[i]) for row in rows), default=0) for i in range(len(table.columns))]
    for spans in reversed(table.headings()):
        for text, start, count in spans:
            short = len(text) - sum(width[start : start + count]) - gap * (count - 1)
            for i in range(max(short, 0)):
                width[start + i % count] += 1
    return width


def natural_widths(table: TableLayout) -> list[int]:
    return widths(table, [[str(cell) + marks(cell) for cell in row] for row in table.rows])
