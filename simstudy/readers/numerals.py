"""Numbers as people write them: with a decimal point or a decimal comma, in thousands or not."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

BLANKS = ("", ".", "NA", "N/A", "n/a", "#N/A", "#NULL!", "<NA>", "NaN", "nan")
_NOT_NUMBERS = ("NULL", "null", "None", "na")  # missing among numbers, but labels among words
_OTHER = {".": ",", ",": "."}
_SPACES = " '\u00a0\u2019\u202f"
_MINUS = "\u2212"
_NUMERAL = {
    mark: rf"^[-+{_MINUS}]?(([1-9]\d?\d?([{other}{_SPACES}]\d\d\d)+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for mark, other in _OTHER.items()
}
_ANY_NUMERAL = re.compile("|".join(_NUMERAL.values()), re.ASCII)
_EVIDENCE_ROWS = 2000


class Style(NamedTuple):
    """How a file of text writes its numbers."""

    mark: str = "."  # of decimals
    proven: bool = False  # whether its numbers prove that mark
    blanks: tuple[str, ...] = BLANKS  # what stands for a missing number


def is_numeral(cell: str) -> bool:
    return _ANY_NUMERAL.match(cell) is not None


def may_hold(text: pa.ChunkedArray, *pieces: bytes) -> bool:
    """False if no cell holds one of `pieces`. It is ten times as fast as searching each cell."""
    buffers = (chunk.buffers()[2] for chunk in text.chunks)
    contents = (buffer.to_pybytes() for buffer in buffers if buffer is not None)
    return any(piece in content for content in contents for piece in pieces)


def trimmed(text: pa.ChunkedArray, blanks: tuple[str, ...] = BLANKS) -> pa.ChunkedArray:
    """The cells without spaces around them, and null where they are blank."""
    return _without(pc.utf8_trim_whitespace(text), blanks)


def _without(text: pa.ChunkedArray, blanks: tuple[str, ...]) -> pa.ChunkedArray:
    blank = pc.is_in(text, pa.array(blanks, pa.string()))
    return pc.if_else(blank, None, text) if pc.any(blank).as_py() else text


def style_of(
    columns: Iterable[pa.ChunkedArray], missing: tuple[str, ...], usual_mark: str
) -> Style:
    """A column that only one mark can explain proves that mark, unless another proves the other."""
    heads = (trimmed(text[:_EVIDENCE_ROWS], missing) for text in columns)
    proven = {m[0] for head in heads if len(m := _marks(head)) == 1}
    return Style(proven.pop(), proven=True) if len(proven) == 1 else Style(usual_mark)


def _marks(text: pa.ChunkedArray) -> list[str]:
    """The decimal marks with which every cell is a number."""
    text = _without(text, _NOT_NUMBERS)
    return [m for m, p in _NUMERAL.items() if pc.all(pc.match_substring_regex(text, p)).as_py()]


def as_numbers(text: pa.ChunkedArray, style: Style) -> pa.ChunkedArray | None:
    """The column's numbers; None if it holds words, or numbers like 1,234 that prove nothing."""
    mark, other = style.mark, _OTHER[style.mark]
    if may_hold(text, other.encode()) and pc.any(pc.match_substring(text, other)).as_py():
        marks = _marks(text)
        if len(marks) != 1 and not (marks and style.proven):
            return None
        mark = marks[0] if len(marks) == 1 else mark
        text = pc.replace_substring(text, _OTHER[mark], "")
    text = pc.replace_substring(text, ",", ".") if mark == "," else text
    numbers = _cast(text)
    if numbers is None and _marks(text[:_EVIDENCE_ROWS]) and _marks(text):
        text = pc.replace_substring(_without(text, _NOT_NUMBERS), _MINUS, "-")
        return _cast(pc.replace_substring_regex(text, f"[{_SPACES}]", ""))
    return numbers


def _cast(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            text[:100].cast(kind)  # a cast that fails is slow, so let it fail on a few cells
            return text.cast(kind)
    return None


def first_fault(text: pa.ChunkedArray) -> tuple[int, str]:
    """The position of the cell that keeps `as_numbers` from reading a column, and the reason."""
    cells = _without(text, _NOT_NUMBERS).to_pylist()
    for at, cell in enumerate(cells):
        if cell is not None and not is_numeral(cell):
            return at, "is not a number"
    misfits = [
        [at for at, cell in enumerate(cells) if cell and not re.match(pattern, cell)]
        for pattern in _NUMERAL.values()
    ]
    if fewest := min(misfits, key=len):
        return fewest[0], "has another decimal mark than the rest of its column"
    at = next((at for at, cell in enumerate(cells) if cell and re.search("[.,]", cell)), 0)
    return at, "may have decimals or thousands; save the file with decimal points and no thousands"
