"""Tables in LaTeX, with booktabs' rules."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pylatexenc.latexencode import unicode_to_latex

from simstudy.display.formats.typography import one_line, symbol_and_rest, typeset
from simstudy.display.layout import Cell, Span, TableLayout, marks

ROWS_PER_PAGE = 36
SIZES = {72: r"\normalsize", 82: r"\small", 92: r"\footnotesize"}  # by characters in a line


def latex(table: TableLayout) -> str:
    characters = sum(table.widths()) + 2 * len(table.columns)
    size = next((size for most, size in SIZES.items() if characters <= most), None)
    columns = "".join("c" if table.is_numeric(i) else "l" for i in range(len(table.columns)))
    stretched = rf"@{{\extracolsep{{\fill}}}}{columns}@{{\quad}}"  # room for a mark
    caption = rf"\caption{{{escaped(table.title)}}}"
    if table.number:
        caption += rf"\label{{tab:{re.sub('[^0-9A-Za-z]', '-', table.number)}}}"
    head, body = _head(table), _body(table)
    if len(table.rows) > ROWS_PER_PAGE:
        packages = "booktabs,longtable"
        lines = [r"\begingroup" + (size or r"\scriptsize")]
        lines += [r"\setlength{\LTleft}{0pt}\setlength{\LTright}{0pt}\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\begin{{longtable}}{{{stretched}}}", rf"{caption}\\", *head, r"\endfirsthead"]
        lines += [*head, r"\endhead", r"\bottomrule\endfoot", *body, r"\end{longtable}"]
        lines += [r"\vspace{-\LTpost}", *_notes(table), r"\endgroup"]
    else:
        packages = "booktabs" if size else "booktabs,graphicx"
        begin, end = rf"{size}\begin{{tabular*}}{{\linewidth}}{{{stretched}}}", r"\end{tabular*}"
        if not size:
            begin = rf"\resizebox{{\linewidth}}{{!}}{{\begin{{tabular}}{{@{{}}{columns}@{{\quad}}}}"
            end = r"\end{tabular}}"
        lines = [r"\begin{table}[htbp]", caption, r"\smallskip\setlength{\tabcolsep}{3pt}"]
        lines += [begin, *head, *body, r"\bottomrule", end, *_notes(table), r"\end{table}"]
    return "\n".join([rf"% Needs \usepackage{{{packages}}}", *lines])


def _head(table: TableLayout) -> list[str]:
    *spanners, headings = table.headings()
    lines = [r"\toprule"]
    for spans in spanners:
        lines.append(_row(rf"\multicolumn{{{s.width}}}{{c}}{{{_label(s)}}}" for s in spans))
        ruled = [f"{s.start + 1}-{s.start + s.width}" for s in spans if s.text]
        lines.append(" ".join(rf"\cmidrule(l{{2pt}}r{{2pt}}){{{columns}}}" for columns in ruled))
    return [*lines, _row(_headings(table, headings)), r"\midrule"]


def _headings(table: TableLayout, spans: list[Span]) -> Iterator[str]:
    """Columns under a long spanner share its width; LaTeX would give it all to the last."""
    bare = replace(table, columns=[column[-1:] for column in table.columns])
    for span, own, shared in zip(spans, bare.widths(), table.widths(), strict=True):
        yield rf"\makebox[{shared / 2}em]{{{_label(span)}}}" if shared > own else _label(span)


def _body(table: TableLayout) -> list[str]:
    longest = [
        max((typeset(row[i]) for row in table.rows), key=len) if table.is_numeric(i) else ""
        for i in range(len(table.columns))
    ]
    lines = []
    for group in table.body():
        lines += [r"\addlinespace", *(_row(map(_cell, row, longest)) for row in group)]
    return lines[1:]


def _cell(cell: Cell, longest: str) -> str:
    """Numbers are padded on the left to their column's longest, so that their points line up."""
    text = typeset(cell)
    lacking = longest[: max(len(longest) - len(text), 0)]
    padding = rf"\phantom{{{escaped(lacking)}}}" if lacking else ""
    raised = rf"\rlap{{\textsuperscript{{{escaped(marks(cell))}}}}}" if marks(cell) else ""
    return padding + escaped(text) + raised


def _notes(table: TableLayout) -> list[str]:
    notes = [rf"\textit{{Note.}} {escaped(' '.join(table.notes))}"] if table.notes else []
    notes += [rf"\textsuperscript{{{escaped(m)}}}~{escaped(n)}" for m, n in table.footnotes.items()]
    paragraphs = (rf"\noindent {note}\par" for note in notes)
    return [r"\par\smallskip{\footnotesize\raggedright", *paragraphs, "}"] if notes else []


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _label(span: Span) -> str:
    symbol, rest = symbol_and_rest(typeset(span.text))
    return (rf"\textit{{{symbol}}}" if symbol else "") + escaped(rest)


def escaped(text: str) -> str:
    """LaTeX that prints `text`."""
    code = unicode_to_latex(one_line(text), unknown_char_warning=False)
    # After \\, a bracket or star would be read as its argument; two hyphens would become a dash.
    code = re.sub(r"[\[\]*]|-(?=-)", r"{\g<0>}", code)
    return code.replace("|", r"\textbar{}").replace(r"\ensuremath{-}", "$-$")
