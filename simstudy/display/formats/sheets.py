"""Tables for spreadsheets: numbers in full, and each standard error in a column of its own."""

import io
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from csv import writer as csv_writer
from dataclasses import replace
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from simstudy.display.formats.plain import flat_heading, note_lines
from simstudy.display.formats.typography import one_line
from simstudy.display.layout import Cell, Number, TableLayout, marks

_DATE = re.compile(rb"<dcterms:(created|modified)\b.*?</dcterms:\1>")


def _with_se_columns(table: TableLayout) -> TableLayout:
    columns: list[tuple[str, ...]] = []
    rows: list[list[Cell]] = [[] for _ in table.rows]
    for i, heading in enumerate(table.columns):
        cells = [row[i] for row in table.rows]
        split = any(isinstance(cell, Number) and cell.se is not None for cell in cells)
        columns += [heading, (*heading[:-1], f"{heading[-1]} (SE)")] if split else [heading]
        for row, cell in zip(rows, cells, strict=True):
            se: Cell = ""
            if isinstance(cell, Number) and cell.se is not None:
                se = Number(cell.se, cell.digits, cell.bounded)
                cell = cell._replace(se=None)
            row += [cell, se] if split else [cell]
    return replace(table, columns=columns, rows=rows)


def csv(table: TableLayout, titled: bool) -> str:
    """One row of headings, so that programs can read it. Footnotes and a title get columns."""
    table = _with_se_columns(table)
    headings = [flat_heading(column) for column in table.columns]
    rows: list[list[Cell]] = [[*headings, "Notes"] if table.footnotes else [*headings]]
    for row in table.rows:
        marked = zip(headings, map(marks, row), strict=True)
        notes = " ".join(f"{h}: {table.footnotes[m]}" for h, found in marked for m in found)
        rows.append([*row, notes] if table.footnotes else [*row])
    if titled:
        rows = [[*rows[0], "Table"], *([*row, table.title] for row in rows[1:])]
    text = io.StringIO()
    csv_writer(text, lineterminator="\n").writerows(map(_csv_field, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _csv_field(cell: Cell) -> object:
    if isinstance(cell, Number):
        whole = cell.digits == 0 and float(cell.value).is_integer()
        return "" if math.isnan(cell.value) else int(cell.value) if whole else float(cell.value)
    # A spreadsheet would run =1+1 as a formula. After a space it shows it as it is.
    text = one_line(cell)
    return f" {text}" if re.match(r"[=+@]|-(?![\d.]+(e-?\d+)?$)", text) else text


def excel(tables: Sequence[TableLayout]) -> bytes:
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    book.properties.creator = None
    for position, table in enumerate(tables, 1):
        name = re.sub(r"[^\w.-]", "", table.number)[:20] or position
        _fill(book.create_sheet(f"Table {name}"), _with_se_columns(table))
    return undated(book.save)


def _fill(sheet: Any, table: TableLayout) -> None:
    from openpyxl.styles import Alignment, Border, Font, Side
    from openpyxl.utils import get_column_letter

    def rule(row: int, start: int = 0, width: int = len(table.columns)) -> None:
        for column in range(start, start + width):
            sheet.cell(row, column + 1).border = Border(bottom=Side("thin"))

    _put(sheet, 1, 0, f"Table {table.number}" if table.number else "").font = Font(bold=True)
    _put(sheet, 2, 0, table.title).font = Font(italic=True)
    rule(row := 2)
    for row, spans in enumerate(table.headings(), 3):
        for text, start, width in spans:
            side = "center" if width > 1 else "right" if table.is_numeric(start) else "left"
            _put(sheet, row, start, text).alignment = Alignment(horizontal=side)
            if width > 1:
                sheet.merge_cells(None, row, start + 1, row, start + width)
            if text:
                rule(row, start, width)
    rule(top := row)
    for row, cells in enumerate(table.rows, top + 1):
        for column, cell in enumerate(cells):
            _put(sheet, row, column, cell)
    rule(row)
    lines = (line for note in note_lines(table) for line in textwrap.wrap(note, 90))
    for below, line in enumerate(lines, row + 1):
        _put(sheet, below, 0, line)
    for column, characters in enumerate(table.widths(), 1):
        sheet.column_dimensions[get_column_letter(column)].width = characters + 3
    sheet.freeze_panes = sheet.cell(top + 1, 1)
    sheet.sheet_view.showGridLines = False
    sheet.sheet_properties.pageSetUpPr.fitToPage, sheet.page_setup.fitToHeight = True, 0


def _put(sheet: Any, row: int, column: int, cell: Cell) -> Any:
    target = sheet.cell(row, column + 1)
    if isinstance(cell, Number) and math.isfinite(cell.value):
        target.value = float(cell.value)
        digits = ("#" if cell.bounded else "#,##0") + f".{'0' * cell.digits}".rstrip(".")
        target.number_format = digits + (f'" {cell.marks}"' if cell.marks else "")
    elif text := one_line(f"{cell}{marks(cell)}"):
        target.value = text
        target.data_type = "s"  # or openpyxl would store =1+1 as a formula
    return target


def undated(save: Callable[[io.BytesIO], object]) -> bytes:
    """An Excel or Word file without its dates, so that the same tables give the same bytes."""
    saved, content = io.BytesIO(), io.BytesIO()
    save(saved)
    with ZipFile(saved) as source, ZipFile(content, "w") as target:
        for name in source.namelist():
            member, part = ZipInfo(name), source.read(name)
            member.create_system = 0  # by default, the system that this runs on
            part = _DATE.sub(b"", part) if name == "docProps/core.xml" else part
            target.writestr(member, part, ZIP_DEFLATED)
    return content.getvalue()
