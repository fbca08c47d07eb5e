"""Workbooks: Excel's formats and OpenDocument."""

import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from simstudy.core.errors import InputError, unknown
from simstudy.readers.grid import HEAD_ROWS, find_header, numeric_columns, tidy
from simstudy.readers.numerals import BLANKS
from simstudy.readers.options import FileOptions

_Rows = list[list[Any]]


def read_workbook(path: Path, options: FileOptions) -> pd.DataFrame:
    """The named sheet, or the one with the most numbers."""
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    names = [s.name for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None and options.sheet not in names:
        raise InputError(unknown("sheet", options.sheet, names))
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
            skip_empty_area=False, preserve_errors=True
        )
        for name in names
        if options.sheet in (None, name)
    }
    sizes = {
        name: len(rows) * len(numeric_columns(_head(rows)[1])) for name, rows in sheets.items()
    }
    chosen = max(sizes, key=sizes.__getitem__)
    if sum(size > 0 for size in sizes.values()) > 1:
        warnings.warn(
            f"{path} has several sheets of data; reading '{chosen}' (see --sheet)", stacklevel=1
        )
    return _table(sheets[chosen], options)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, CellError) else str(cell)


def _head(rows: _Rows) -> tuple[list[int], list[list[str]]]:
    """The first rows that hold anything: their positions, and their cells as text."""
    filled = (position for position, row in enumerate(rows) if row.count("") < len(row))
    at = list(islice(filled, HEAD_ROWS))
    return at, [[*map(_text, rows[position])] for position in at]


def _table(rows: _Rows, options: FileOptions) -> pd.DataFrame:
    for lines in options.skipped:
        rows[lines] = [[""] * len(row) for row in rows[lines]]
    at, head = _head(rows)
    if not head:
        return pd.DataFrame()
    if options.names:
        start, filled = 0, [i for i in range(len(head[0])) if any(row[i] != "" for row in rows)]
        width = filled[-1] + 1 - filled[0]
        if width != len(options.names):
            raise InputError(f"--names gives {len(options.names)} names for {width} columns")
        names = [""] * filled[0] + list(options.names)
    else:
        header = find_header(head)
        header.check()
        start, names = at[header.at] + 1, head[header.at]
    columns = [
        pa.chunked_array([[_text(row[i]) for row in rows[start:]]], pa.string())
        for i in range(len(names))
    ]
    index = pd.RangeIndex(start + 1, len(rows) + 1, name="sheet row")
    # In a workbook, #N/A is a formula that failed.
    return tidy(names, columns, index, ".", tuple(b for b in BLANKS if "#" not in b), options)
