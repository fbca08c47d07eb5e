"""What the formats share about setting text: italic symbols and minus signs."""

import re

from simstudy.display.layout import MISSING, Cell, Number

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
