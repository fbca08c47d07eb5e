"""Tables in HTML."""

from collections.abc import Iterable, Sequence
from html import escape

from simstudy.display.formats.typography import symbol_and_rest, typeset
from simstudy.display.layout import Cell, Span, TableLayout, marks

# The rules are specific enough to override a notebook's own style for tables.
STYLE = """
figure.apa { margin: 1.5em 0; width: fit-content; max-width: 100%; min-width: min(100%, 32em) }
figure.apa > figcaption, figure.apa > p { contain: inline-size; text-align: left }
figure.apa > figcaption { margin-bottom: .5em }
figure.apa > figcaption b { display: block }
figure.apa > p { margin: .4em 0 0; font-size: .85em }
figure.apa > div { overflow-x: auto }
figure.apa table { border-collapse: collapse; border: solid currentColor; border-width: 1.5px 0;
  width: 100%; margin: 0; table-layout: auto; font-variant-numeric: tabular-nums }
figure.apa table tbody tr:nth-child(n) { background: none }
figure.apa table thead { border-bottom: 1px solid currentColor }
figure.apa table :is(th, td) { padding: .12em .7em; border: 0; font-weight: normal;
  text-align: left; vertical-align: top }
figure.apa table thead th { vertical-align: bottom; padding-block: .25em }
figure.apa table tbody tr:first-child > * { padding-top: .45em }
figure.apa table tbody:last-child tr:last-child > * { padding-bottom: .45em }
figure.apa table .number { text-align: center; white-space: nowrap }
figure.apa table thead .number { white-space: normal }
figure.apa table td.number > span { display: inline-block; text-align: right }
figure.apa table th.spanner { text-align: center; padding-block: .25em 0 }
figure.apa table th.spanner > div { border-bottom: 1px solid currentColor; padding-bottom: .25em }
figure.apa table sup { display: inline-block; width: 0; line-height: 0 }
"""


def page(tables: Sequence[TableLayout]) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(tables[0].title)}</title>",
            f"<style>body {{ font-family: serif; margin: 1em 2em }}{STYLE}</style>",
            *map(fragment, tables),
            "</html>",
        ]
    )


def fragment(table: TableLayout) -> str:
    """One table, for a page that has `STYLE`."""
    # Numbers are set flush right in a box as wide as their column's longest, which is centred.
    boxes = [
        max(_width(str(row[i])) for row in table.rows) if table.is_numeric(i) else None
        for i in range(len(table.columns))
    ]
    *spanners, headings = table.headings()
    number = f"<b>Table {escape(table.number)}</b>" if table.number else ""
    lines = [f'<figure class="apa"><figcaption>{number}<i>{escape(table.title)}</i></figcaption>']
    lines += ["<div><table><thead>", *(_row(map(_spanner, spans)) for spans in spanners)]
    lines += [_row(_heading(span, boxes[span.start]) for span in headings), "</thead>"]
    for group in table.body():
        rows = (_row(map(_cell, row, boxes)) for row in group)
        lines += ["<tbody>", *rows, "</tbody>"]
    lines.append("</table></div>")
    if table.notes:
        lines.append(f"<p><i>Note.</i> {escape(' '.join(table.notes))}</p>")
    lines += [f"<p><sup>{escape(m)}</sup> {escape(n)}</p>" for m, n in table.footnotes.items()]
    return "\n".join([*lines, "</figure>"])


def _width(number: str) -> float:
    """In digits' widths: points, commas, spaces and parentheses are narrower than a digit."""
    return sum(1 if c.isalnum() else 1.3 if c == "-" else 0.65 for c in number)


def _row(cells: Iterable[str]) -> str:
    return f"<tr>{''.join(cells)}</tr>"


def _label(text: str) -> str:
    symbol, rest = symbol_and_rest(typeset(text))
    return (f"<i>{symbol}</i>" if symbol else "") + escape(rest)


def _spanner(span: Span) -> str:
    text = f"<div>{_label(span.text)}</div>" if span.text else ""
    return f'<th class="spanner" colspan="{span.width}">{text}</th>'


def _heading(span: Span, box: float | None) -> str:
    kind = ' class="number"' if box else ""
    return f'<th scope="col"{kind}>{_label(span.text)}</th>'


def _cell(cell: Cell, box: float | None) -> str:
    text = escape(typeset(cell))
    if not box:
        return f"<td>{text}</td>"
    raised = f"<sup>{escape(marks(cell))}</sup>" if marks(cell) else ""
    return f'<td class="number"><span style="min-width:{box:.1f}ch">{text}</span>{raised}</td>'
