"""The formats that a table can be written in."""

from collections.abc import Sequence
from pathlib import Path

from simstudy.core.errors import InputError, unknown
from simstudy.display.formats import html, plain, sheets
from simstudy.display.layout import TableLayout

SUFFIXES = {
    "text": ".txt",
    "markdown": ".md",
    "csv": ".csv",
    "latex": ".tex",
    "html": ".html",
    "excel": ".xlsx",
    "word": ".docx",
}


def suffix_of(format: str) -> str:
    """The suffix of the format with this name or suffix."""
    suffix = SUFFIXES.get(format.lower(), f".{format.lower()}")
    if suffix not in SUFFIXES.values():
        raise InputError(unknown("format", format, SUFFIXES))
    return suffix


def suffix_of_file(path: Path) -> str:
    """A file's suffix in lower case, if it is that of a format."""
    if path.suffix.lower() not in SUFFIXES.values():
        raise InputError(f"{path}: {unknown('suffix', path.suffix, SUFFIXES.values())}")
    return path.suffix.lower()


def as_text(tables: Sequence[TableLayout], format: str) -> str:
    suffix = suffix_of(format)
    if suffix in (".xlsx", ".docx"):
        raise InputError(f"the format '{format}' is not text: save it as a {suffix} file")
    return str(_written(tables, suffix))


def encoded(tables: Sequence[TableLayout], path: Path) -> bytes:
    """The content of a file of this name."""
    content = _written(tables, suffix_of_file(path))
    return content if isinstance(content, bytes) else f"{content}\n".encode()


def _written(tables: Sequence[TableLayout], suffix: str) -> str | bytes:
    """The writers of Word and LaTeX are imported only when needed: their libraries are slow."""
    if suffix == ".docx":
        from simstudy.display.formats.word import word

        return word(tables)
    if suffix == ".tex":
        from simstudy.display.formats.latex import latex

        return "\n\n".join(map(latex, tables))
    if suffix in (".txt", ".md"):
        return "\n\n".join(map(plain.text if suffix == ".txt" else plain.markdown, tables))
    if suffix == ".csv":
        return "\n\n".join(sheets.csv(table, titled=len(tables) > 1) for table in tables)
    return html.page(tables) if suffix == ".html" else sheets.excel(tables)
