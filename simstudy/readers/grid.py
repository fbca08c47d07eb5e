"""From a grid of text, as a delimited file or a sheet holds it, to a table."""

import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.core.errors import InputError
from simstudy.readers.numerals import BLANKS, Style, as_numbers, is_numeral, style_of, trimmed
from simstudy.readers.options import FileOptions

HEAD_ROWS = 100
"""The header is among this many first rows."""

_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))


class Header(NamedTuple):
    """The row that names the columns, and the evidence for it."""

    over_numbers: int  # how many words it has above columns of numbers
    words: int
    at: int

    def check(self) -> None:
        if not self.words:
            raise InputError("no row names the columns; name them with --names")


def tidy_text(value: object) -> str:
    """A name or label in one spelling: with single spaces, and its accents composed."""
    return unicodedata.normalize("NFC", " ".join(str(value).translate(_INVISIBLE).split()))


def numeric_columns(rows: Sequence[Sequence[str]]) -> set[int]:
    """The positions of the columns in which a third of the filled cells are numbers."""
    found = set()
    for position, cells in enumerate(zip_longest(*rows, fillvalue="")):
        filled = [text for cell in cells if (text := cell.strip()) not in BLANKS]
        if 3 * sum(map(is_numeral, filled)) >= len(filled) > 0:
            found.add(position)
    return found


def find_header(rows: Sequence[Sequence[str]]) -> Header:
    """The first row with the most words above numbers, and then in all. A title has fewer.

    A row that starts with # is a comment if the next row that does not would do as a header.
    """
    numeric = numeric_columns(rows)
    headers = []
    for at, row in enumerate(rows):
        words = {i for i, cell in enumerate(row) if _is_word(cell.strip())}
        headers.append(Header(len(words & numeric), len(words), at))
    plain = [h for h in headers if not "".join(rows[h.at]).lstrip().startswith("#")]
    first = next((h for h in plain if rows[h.at]), None)
    if first and 2 * first.over_numbers > len(numeric):
        headers = plain
    return max(headers, key=lambda header: header[:2], default=Header(0, 0, 0))


def _is_word(cell: str) -> bool:
    return cell not in BLANKS and any(map(str.isalpha, cell)) and not is_numeral(cell)


def tidy(
    names: Sequence[str],
    columns: list[pa.ChunkedArray],
    lines: pd.Index,
    usual_mark: str,
    blanks: tuple[str, ...],
    options: FileOptions,
) -> pd.DataFrame:
    """The table of text, without empty rows, empty margins and row numbers."""
    kept = ~_empty_rows(columns, blanks)
    first = np.flatnonzero(kept)[:2]
    if len(first) == 2 and str(columns[0][first[1]]).startswith('{"ImportId":'):
        kept[first] = False  # Qualtrics puts its questions and their codes under the names
    if not kept.all():
        columns, lines = [column.filter(kept) for column in columns], lines[kept]
    missing = (*blanks, *(item.rpartition("=")[2] for item in options.na))
    named: list[tuple[str, pa.ChunkedArray]] = []
    for position, (name, text) in enumerate(zip(names, columns, strict=True), 1):
        if name.strip() or not _is_margin(trimmed(text), is_first=not named):
            named.append((name.strip().strip('"') or f"column {position}", text))
    table = as_frame(named, lines)
    table.attrs["writing"] = style_of(columns, missing, usual_mark)._replace(blanks=blanks)
    return table


def as_frame(named: list[tuple[str, pa.ChunkedArray]], index: pd.Index) -> pd.DataFrame:
    """The columns in Arrow's own types, which hold any value. Names may repeat."""
    arrays = (pd.arrays.ArrowExtensionArray(column) for _, column in named)
    table = pd.DataFrame(dict(enumerate(arrays)), index, copy=False)
    table.columns = [name for name, _ in named]
    return table


def _empty_rows(columns: list[pa.ChunkedArray], blanks: tuple[str, ...]) -> np.ndarray:
    empty = np.ones(len(columns[0]), bool)
    for text in columns:
        if empty.any():
            cells = text if empty.all() else text.filter(empty)
            empty[empty] = trimmed(cells, blanks).is_null().to_numpy()
    return empty


def _is_margin(text: pa.ChunkedArray, is_first: bool) -> bool:
    """Whether a column without a name is empty, or only numbers the rows."""
    if text.null_count == len(text):
        return True
    numbers = as_numbers(text, Style()) if is_first else None
    if numbers is None or numbers.type != pa.int64():
        return False
    return pc.count_distinct(numbers).as_py() == len(numbers)
