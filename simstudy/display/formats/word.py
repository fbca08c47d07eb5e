"""Tables in Word, in APA style: horizontal rules only, one table to a page."""

from collections.abc import Sequence
from typing import Any

from docx import Document
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH as Align
from docx.enum.text import WD_TAB_ALIGNMENT
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from simstudy.display.formats.sheets import undated
from simstudy.display.formats.typography import one_line, symbol_and_rest, typeset
from simstudy.display.layout import Number, TableLayout, marks

POINTS = 11
PADDING = 2.5  # a cell's margins, in characters
CHARACTER = 0.52  # the width of a digit, with a little to spare, in ems


def word(tables: Sequence[TableLayout]) -> bytes:
    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    style = document.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(POINTS)
    style.paragraph_format.space_after, style.paragraph_format.line_spacing = Pt(6), 1
    for position, table in enumerate(tables):
        section = document.add_section() if position else document.sections[0]
        _add(document, section, table)
    return undated(document.save)


def _add(document: Any, section: Any, table: TableLayout) -> None:
    characters = [width + PADDING for width in table.widths()]
    room = _set_page(section, landscape=sum(characters) * CHARACTER * 9 > 6.5 * 72)
    points = max(6, min(POINTS, int(room / (sum(characters) * CHARACTER))))
    widths = [room * width / sum(characters) for width in characters]
    if table.number:
        document.add_paragraph().add_run(f"Table {one_line(table.number)}").bold = True
    document.add_paragraph().add_run(one_line(table.title)).italic = True
    grid = document.add_table(0, len(widths))
    grid.autofit = False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = Pt(width)
    style = _style(document, points).style_id
    _add_headings(grid, table, style)
    _add_body(
        grid, table, style, [_decimal_stop(table, i, w, points) for i, w in enumerate(widths)]
    )
    _add_notes(document, table)


def _set_page(section: Any, landscape: bool) -> float:
    """Letter paper with margins of an inch. Returns the width of a line, in points."""
    width, height = (11, 8.5) if landscape else (8.5, 11)
    section.orientation = WD_ORIENT.LANDSCAPE if landscape else WD_ORIENT.PORTRAIT
    section.page_width, section.page_height = Inches(width), Inches(height)
    section.left_margin = section.right_margin = Inches(1)
    return (width - 2) * 72


def _add_headings(grid: Any, table: TableLayout, style: str) -> None:
    headings = table.headings()
    for spans in headings:
        row = grid.add_row()
        row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # repeats on each page
        cells, last = row.cells, spans is headings[-1]
        for text, start, width in spans:
            cell = cells[start].merge(cells[start + width - 1])
            paragraph = cell.paragraphs[0]
            paragraph._p.style = style
            if text and not last:  # a paragraph's rule stops short of the next spanner's
                paragraph._p.get_or_add_pPr().append(_rules("w:pBdr", bottom=True))
            symbol, rest = symbol_and_rest(typeset(text))
            paragraph.add_run(symbol).italic = True
            paragraph.add_run(rest)
            layout = paragraph.paragraph_format
            layout.alignment = Align.LEFT if last and not table.is_numeric(start) else Align.CENTER
            layout.space_before, layout.space_after = Pt(3), Pt(2 if last else 0)
            edges = _rules("w:tcBorders", top=spans is headings[0], bottom=last)
            cell._tc.get_or_add_tcPr().append(edges)


def _add_body(grid: Any, table: TableLayout, style: str, stops: list[float]) -> None:
    groups = table.body()
    for group in groups:
        for row in group:
            for target, cell, stop in zip(grid.add_row().cells, row, stops, strict=True):
                paragraph = target.paragraphs[0]
                paragraph._p.style = style  # by its id: a search by name is slow in every cell
                paragraph.add_run(typeset(cell))
                if marks(cell):
                    paragraph.add_run(marks(cell)).font.superscript = True
                layout = paragraph.paragraph_format
                if isinstance(cell, Number):
                    layout.tab_stops.add_tab_stop(Pt(stop), WD_TAB_ALIGNMENT.DECIMAL)
                if row is group[0]:
                    layout.space_before = Pt(6)
                if row is groups[-1][-1]:
                    layout.space_after = Pt(4)
                    target._tc.get_or_add_tcPr().append(_rules("w:tcBorders", bottom=True))


def _decimal_stop(table: TableLayout, column: int, width: float, points: int) -> float:
    """Where the decimal point goes, in points, so that the column's longest number is centred."""
    longest = max((str(row[column]) for row in table.rows), key=len, default="")
    before = len(longest.partition(".")[0])
    digit = CHARACTER * points
    return max(width / 2 - (PADDING / 2 + 0.4 * len(longest)) * digit, 1) + before * digit


def _add_notes(document: Any, table: TableLayout) -> None:
    style = _style(document, POINTS - 1)
    if table.notes:
        paragraph = document.add_paragraph(style=style)
        paragraph.paragraph_format.space_before = Pt(6)
        paragraph.add_run("Note. ").italic = True
        paragraph.add_run(one_line(" ".join(table.notes)))
    for mark, note in table.footnotes.items():
        paragraph = document.add_paragraph(style=style)
        paragraph.add_run(mark).font.superscript = True
        paragraph.add_run(f" {one_line(note)}")


def _style(document: Any, points: int) -> Any:
    if (name := f"Table text {points}") not in document.styles:
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, style.font.size = document.styles["Normal"], Pt(points)
        style.paragraph_format.space_before = Pt(2)
        style.paragraph_format.space_after = Pt(0)
    return document.styles[name]


def _rules(tag: str, **sides: bool) -> Any:
    """The borders of a cell or paragraph, to which python-docx has no interface."""
    borders = OxmlElement(tag)
    line = {qn("w:val"): "single", qn("w:sz"): "6", qn("w:space"): "2"}
    borders.extend(OxmlElement(f"w:{side}", line) for side, ruled in sides.items() if ruled)
    return borders
