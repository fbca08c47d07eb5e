"""Each format, read back by another program, holds summary.parquet's numbers and users' text."""

import csv
import re
import shutil
import subprocess

import docx
import lxml.html
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from pylatexenc.latex2text import LatexNodes2Text

import simstudy
from simstudy.display.layout import Number
from simstudy.display.tables import Table


def _html(text):
    page = lxml.html.fromstring(text)
    return [[cell.text_content() for cell in row] for row in page.iter("tr")]


def _latex(path):
    lines = re.findall(r"^(.* & .*) \\\\$", path.read_text(), re.MULTILINE)
    lines = [re.sub(r"\\phantom\{.*?\}|\\makebox\[.*?\]", "", line) for line in lines]
    lines = [line.replace(r"\textbar{}", "|") for line in lines]
    return [[LatexNodes2Text().latex_to_text(c) for c in line.split(" & ")] for line in lines]


def _excel(path):
    cells = list(openpyxl.load_workbook(path).active.iter_rows())
    assert not [cell for row in cells for cell in row if cell.data_type == "f"]
    return [["" if cell.value is None else str(cell.value) for cell in row] for row in cells]


READERS = {
    ".txt": lambda path: [re.split(r" {2,}", line) for line in path.read_text().splitlines()],
    ".md": lambda path: _html(MarkdownIt().enable("table").render(path.read_text())),
    ".csv": lambda path: list(csv.reader(path.read_text().splitlines(), skipinitialspace=True)),
    ".tex": _latex,
    ".html": lambda path: _html(path.read_text()),
    ".xlsx": _excel,
    ".docx": lambda path: [[c.text for c in r.cells] for r in docx.Document(path).tables[0].rows],
}


@pytest.mark.parametrize("suffix", READERS)
def test_a_file_holds_the_summarys_numbers_and_the_levels_as_text(awkward, tmp_path, suffix):
    folder, levels = awkward
    rows = READERS[suffix](simstudy.table(folder, "bias", digits=4).save(tmp_path / f"t{suffix}"))
    frame = pd.read_parquet(folder / "summary.parquet")
    assert (frame.bias < 0).any()
    for level in levels:
        (row,) = [row for row in rows if row and row[0].strip() == level]
        text = " ".join(row[1:5]).replace("\N{MINUS SIGN}", "-")
        found = [float(number) for number in re.findall(r"-?\d+\.\d+(?:e-\d+)?", text)]
        expected = frame[frame.noise == level][["bias", "bias_mcse"]].to_numpy().ravel()
        rounding = 1e-15 if suffix in (".csv", ".xlsx") else 5.001e-5
        assert found == pytest.approx(expected, abs=rounding)
    headings = {cell.strip() for row in rows for cell in row}
    assert {"<i>5% & more</i>", "_mean_", "=SUM(A1)"} <= headings


@pytest.mark.parametrize("suffix", READERS)
def test_the_footnote_on_failures_reaches_every_format(awkward, tmp_path, suffix):
    path = simstudy.table(awkward[0], "bias").save(tmp_path / f"t{suffix}")
    if suffix == ".docx":
        text = " ".join(paragraph.text for paragraph in docx.Document(path).paragraphs)
    else:
        text = str(_excel(path)) if suffix == ".xlsx" else path.read_text()
    assert "Some replications failed" in text


def test_no_csv_field_starts_a_formula():
    table = Table("", [("@a",)], [["=1+1"], ["+x"], ["-x"], ["-0.5"], ["\t=2"]])
    assert table.render("csv").splitlines() == [" @a", " =1+1", " +x", " -x", "-0.5", " =2"]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (Number(0.0504, bounded=True, se=0.0031), ".050 (.003)"),
        (Number(0.9996, bounded=True), "1.000"),
        (Number(-0.0004), "0.000"),
        (Number(-0.25, 2), "-0.25"),
        (Number(12345.0, 0), "12,345"),
        (Number(float("nan")), "-"),
    ],
)
def test_numbers_follow_apa_style(number, text):
    assert str(number) == text


def test_a_spanner_covers_just_its_own_columns():
    columns = [("n",), ("A", "x", "1"), ("A", "x", "2"), ("B", "x", "1"), ("y", "1")]
    top, middle, _ = Table("", columns, []).headings()
    assert [span for span in top if span.text] == [("A", 1, 2), ("B", 3, 1)]
    assert [span for span in middle if span.text] == [("x", 1, 2), ("x", 3, 1), ("y", 4, 1)]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_short_long_and_wide_tables_compile_within_the_margins(awkward, tmp_path):
    def filled(rows, columns):
        frame = pd.DataFrame(-0.123, range(rows), [f"Δτ² {i}" for i in range(columns)])
        return Table.from_frame(frame, "50% of η²")

    tables = [simstudy.table(awkward[0], "bias"), filled(90, 4), filled(3, 25)]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[margin=1in]{geometry}"
        r"\usepackage{booktabs,longtable,graphicx}\begin{document}"
        + "\n".join(["", *(table.render("latex") for table in tables), r"\end{document}"])
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
