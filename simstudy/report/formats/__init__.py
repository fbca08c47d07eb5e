"""The formats that a table can be written in. Each is imported when it is first asked for."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from simstudy.core.errors import InputError, unknown

if TYPE_CHECKING:
    from simstudy.report.layout import Table


class Format(NamedTuple):
    suffix: str
    writer: str  # a function in this package, from tables to text or bytes
    binary: bool = False

    def __call__(self, tables: Sequence["Table"]) -> str | bytes:
        return resolve_name(f"{__name__}.{self.writer}")(tables)


FORMATS = {
    "text": Format(".txt", "plain:text"),
    "markdown": Format(".md", "plain:markdown"),
    "csv": Format(".csv", "sheets:csv"),
    "latex": Format(".tex", "latex:latex"),
    "html": Format(".html", "html:page"),
    "excel": Format(".xlsx", "sheets:excel", binary=True),
    "word": Format(".docx", "word:word", binary=True),
}
_BY_SUFFIX = {format.suffix: format for format in FORMATS.values()}


def named(name: str) -> Format:
    """The format with this name or suffix."""
    if format := FORMATS.get(name.lower()) or _BY_SUFFIX.get(f".{name.lower()}"):
        return format
    raise InputError(unknown("format", name, FORMATS))


def of_file(path: Path) -> Format:
    if path.suffix.lower() not in _BY_SUFFIX:
        raise InputError(f"{path}: {unknown('suffix', path.suffix, _BY_SUFFIX)}")
    return _BY_SUFFIX[path.suffix.lower()]


def as_text(tables: Sequence["Table"], name: str) -> str:
    format = named(name)
    if format.binary:
        raise InputError(f"the format '{name}' is not text: save it as a {format.suffix} file")
    return str(format(tables))


def encoded(tables: Sequence["Table"], path: Path) -> bytes:
    """The content of a file of this name."""
    content = of_file(path)(tables)
    return content if isinstance(content, bytes) else f"{content}\n".encode()
