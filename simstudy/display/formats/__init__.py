"""The formats that a table can be written in."""

from collections.abc import Sequence
from pathlib import Path

from simstudy.core.errors import InputError, unknown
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
BINARY = (".xlsx", ".docx")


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
    if suffix in BINARY:
        raise InputError(f"the format '{format}' is not text: save it as a {suffix} file")
    return str(_written(tables, suffix))


def encoded(tables: Sequence[TableLayout], path: Path) -> bytes:
    """The content of a file of this name."""
    content = _written(tables, suffix_of_file(path))
    return content if isinstance(content, bytes) else f"{content}\n".encode()


def _written(tables: Sequence[TableLayout], suffix: str) -> str | bytes:
    """A writer is imported only when it is needed, because some have slow libraries."""
    match suffix:
        case ".txt" | ".md":
            from simstudy.display.formats import plain

            return plain.text(tables) if suffix == ".txt" else plain.markdown(tables)
        case ".csv" | ".xlsx":
            from simstudy.display.formats import sheets

            return sheets.csv(tables) if suffix == ".csv" else sheets.excel(tables)
        case ".tex":
            from simstudy.display.formats import latex

            return latex.latex(tables)
        case ".html":
            from simstudy.display.formats import html

            return html.page(tables)
    from simstudy.display.formats import word

    return word.word(tables)
