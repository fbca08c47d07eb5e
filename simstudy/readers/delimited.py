"""Text files: decode them, find the delimiter and the header, then let Arrow split the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from simstudy.core.errors import InputError
from simstudy.readers.grid import HEAD_ROWS, Header, find_header, tidy
from simstudy.readers.numerals import BLANKS, is_numeral, may_hold
from simstudy.readers.options import FileOptions

_HEAD_CHARACTERS = 1_000_000
_PADDING = re.compile(r"(?<![^\r\n ]) +| +(?![^\r\n])")
# A cell in quotes whose own quotes all follow a backslash, as R's write.table has them.
_ESCAPING_CELL = re.compile(r'(?<![^\s;,|])"(?:[^"]*\\")+[^"]*(?<!\\)"(?![^\s;,|])')
_LINE_END = r"\r\n|\r|\n"
_OPEN_QUOTE = 'line {}: a quote (") is not closed, and takes in the rows below; close or delete it'


class _Record(NamedTuple):
    """A row of cells, and its lines: a cell in quotes may have several."""

    cells: list[str]
    first: int
    last: int


class _HeadShape(NamedTuple):
    """How the head of a file looks when it is split at one delimiter."""

    header: Header
    delimiter: str
    names: list[str]
    lines: int = 0  # how many come up to the header's end
    first_line: int = 0  # the header's
    fitting: int = 0  # how many rows have a cell for each name


def decoded(content: bytes, encoding: str | None = None) -> str:
    """In the given encoding; by default in that of a byte-order mark, UTF-8 or Windows-1252."""
    if encoding or content.isascii():
        return content.decode(encoding or "ascii", "replace").removeprefix("\ufeff")
    from bs4.dammit import UnicodeDammit  # slow to import

    usual = ["utf-8", "windows-1252", "latin-1"]  # the last has a character for every byte
    return UnicodeDammit(content, user_encodings=usual).unicode_markup or ""


def read_text(path: Path, encoding: str | None = None) -> str:
    with pa.input_stream(path) as stream:  # it unpacks .gz, .bz2 and .zst
        return decoded(stream.read(), encoding)


def read_delimited(path: Path, options: FileOptions) -> pd.DataFrame:
    text = _without_lines(read_text(path, options.encoding), options.skipped)
    if "\\" in text and '\\"' in text:  # one character is found many times faster than two
        text = _ESCAPING_CELL.sub(lambda cell: cell[0].replace('\\"', '""'), text)
    head = text[:_HEAD_CHARACTERS]
    if not head.strip():
        raise InputError("--skip leaves no lines" if options.skip else "the file is empty")
    first_line = re.split(_LINE_END, head[:100])[0]
    if first_line.count("\0") > len(first_line) / 4:
        raise InputError(
            "it is not text, or needs --encoding, such as utf-16-le; "
            "the formats are CSV, TSV, Excel, Parquet, SPSS and Stata"
        )
    shape, is_aligned = _best_shape(head, options.names)
    if not options.names:
        shape.header.check()
    if any(_holds_rows(name, shape) for name in shape.names):
        raise InputError(_OPEN_QUOTE.format(shape.first_line))
    quotes_text = _quotes_text(head, shape)
    content = (_PADDING.sub("", text) if is_aligned else text).encode()
    del text
    columns, lines = _split(content, shape, quotes_text)
    del content
    usual_mark = "," if shape.delimiter == ";" else "."
    return tidy(shape.names, columns, lines, usual_mark, BLANKS, options)


def _without_lines(text: str, skipped: list[slice]) -> str:
    """Skipped lines are left empty, so that the others keep their numbers."""
    if not skipped:
        return text
    lines = io.StringIO(text, newline=None).readlines()
    for part in skipped:
        lines[part] = ["\n"] * len(lines[part])
    return "".join(lines)


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    """The rows that hold anything."""
    reader, first = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), 1
    try:
        for cells in reader:
            if "".join(cells).strip(" \t\x1a"):
                yield _Record(cells, first, reader.line_num)
            first = reader.line_num + 1
    except csv.Error:  # a cell has passed the library's limit of 131,072 characters
        raise InputError(_OPEN_QUOTE.format(first)) from None


def _best_shape(head: str, names: tuple[str, ...]) -> tuple[_HeadShape, bool]:
    """The shape with the best header, and whether its columns are aligned with spaces."""

    def merit(shape: _HeadShape) -> tuple[int, int]:
        return (shape.fitting, shape.header.words) if names else shape.header[:2]

    shape = max((_shape(head, delimiter, names) for delimiter in "\t;,|"), key=merit)
    is_split = shape.fitting if names else len(shape.names) > 1
    if is_split and (names or shape.header.over_numbers):
        return shape, False
    spaced, aligned = _shape(head, " ", names), _shape(_PADDING.sub("", head), " ", names)
    # Two spaces in a row are either padding or an empty cell.
    is_aligned = (
        spaced.names.count("") > 1 or aligned.fitting > spaced.fitting or not spaced.fitting
    )
    best = max(shape, aligned if is_aligned else spaced, key=merit)
    if is_split and not best.header.over_numbers:  # a table of words, with spaces in them
        return shape, False
    return best, is_aligned and best is aligned


def _shape(head: str, delimiter: str, names: tuple[str, ...]) -> _HeadShape:
    records: list[_Record] = []
    with suppress(InputError):  # at another delimiter, the quotes may be in order
        for record in islice(_records(head, delimiter), HEAD_ROWS):
            records.append(record)
    rows = [record.cells for record in records]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0
    if not rows or (width == 1 and delimiter != ","):
        return _HeadShape(Header(0, 0, 0), delimiter, list(names))
    if names:
        header, record, body = Header(0, width, 0), _Record(list(names), 0, 0), rows
    else:
        header = find_header([row if abs(len(row) - width) <= 1 else [] for row in rows])
        if not header.over_numbers and 2 * header.words <= width:  # none of the usual width
            header = find_header(rows)
        record, body = records[header.at], rows[header.at + 1 :]
    cells = record.cells
    usual = [row for row in body if len(row) == width]
    if len(cells) == width - 1:
        if not any(row[-1].strip() for row in usual):  # a delimiter ends each line
            cells = [*cells, ""]
        elif not names and _has_row_names(usual, delimiter == "," and '"' not in head):
            cells = ["", *cells]
    cells = cells if any(cells[width:]) else cells[:width]
    fitting = sum(len(row) == len(cells) for row in body)
    return _HeadShape(header, delimiter, cells, record.last, record.first, fitting)


def _has_row_names(body: list[list[str]], commas_are_bare: bool) -> bool:
    """R leaves its row names without a heading. A bare decimal comma also adds a cell."""
    first = [row[0] for row in body]
    return len(set(first)) == len(first) and not (commas_are_bare and is_numeral(first[0]))


def _quotes_text(head: str, shape: _HeadShape) -> bool:
    """Whether all text is in quotes, as R writes it. An NA without them is then no label."""
    header = re.split(_LINE_END, head, maxsplit=shape.lines + 1)[max(0, shape.lines - 1)]
    return all(f'"{name}"' in header for name in shape.names if name)


def _split(
    content: bytes, shape: _HeadShape, quotes_text: bool
) -> tuple[list[pa.ChunkedArray], pd.Index]:
    """The cells below the header as text, and each row's line."""
    blank: list[int] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        blank.append(row.number - shape.lines - 1)
        return "error" if row.text.strip(f" \t\x1a{shape.delimiter}") else "skip"

    keys = [str(i) for i in range(len(shape.names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, skip_rows=shape.lines, column_names=keys),
            arrow_csv.ParseOptions(
                delimiter=shape.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                check_utf8=False,
                null_values=["NA"],
                strings_can_be_null=quotes_text,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid as error:
        raise InputError(_first_fault(content.decode(), shape)) from error
    lines = np.delete(np.arange(len(table) + len(blank)), blank) + shape.lines + 1
    if b'"' in content:
        lines = _past_line_breaks(table.columns, lines, shape)
    return table.columns, pd.Index(lines, name="line")


def _past_line_breaks(
    columns: list[pa.ChunkedArray], lines: np.ndarray, shape: _HeadShape
) -> np.ndarray:
    """Each row's line, counting the line breaks in cells. Raises if a cell has taken in rows."""
    breaks, suspects = np.zeros(len(lines), int), []
    for text in (text for text in columns if may_hold(text, b"\n", b"\r")):
        own = pc.count_substring_regex(text, _LINE_END).fill_null(0).to_numpy()
        breaks += own
        at = np.flatnonzero(own)
        cells = zip(at, text.take(at).to_pylist(), strict=True)
        suspects += [row for row, cell in cells if _holds_rows(cell, shape)]
    lines = lines + np.cumsum(breaks) - breaks
    if suspects:
        raise InputError(_OPEN_QUOTE.format(lines[min(suspects)]))
    return lines


def _holds_rows(cell: str, shape: _HeadShape) -> bool:
    """Whether most line breaks in a cell come with a row's worth of cells, some of them numbers."""
    lines = [line for line in re.split(_LINE_END, cell) if line.strip()]
    parts = [part.strip() for line in lines for part in line.split(shape.delimiter)]
    enough = (len(lines) // 2) * (len(shape.names) - 1)
    return len(lines) > 1 and len(parts) - len(lines) >= enough and any(map(is_numeral, parts))


def _first_fault(text: str, shape: _HeadShape) -> str:
    """Why Arrow could not split the text."""
    width = len(shape.names)
    for cells, first, last in _records(text, shape.delimiter):
        if last <= shape.lines:
            continue
        if any(_holds_rows(cell, shape) for cell in cells):
            return _OPEN_QUOTE.format(first)
        if len(cells) != width:
            expected = f"the header on line {shape.lines} has" if shape.lines else "--names gives"
            hint = "; without a header, give --names" if shape.lines else ""
            return (
                f"line {first} has {len(cells)} cells, but {expected} {width}: "
                f"{shape.delimiter.join(cells)!r:.80}. Correct it, or leave it out with "
                f"--skip {first}-{last}{hint}"
            )
    return "there are no whole rows below the header"
