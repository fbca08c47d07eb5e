"""From bytes to text."""

from pathlib import Path

import pyarrow as pa
from bs4.dammit import UnicodeDammit


def decoded(content: bytes, encoding: str | None = None) -> str:
    """In the given encoding; by default in that of a byte-order mark, UTF-8 or Windows-1252."""
    if encoding or not content:  # for no content, the library would log a false alarm
        return content.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")
    usual = ["utf-8", "windows-1252", "latin-1"]  # the last has a character for every byte
    return UnicodeDammit(content, user_encodings=usual).unicode_markup or ""


def read_text(path: Path, encoding: str | None = None) -> str:
    with pa.input_stream(path) as stream:  # it unpacks .gz, .bz2 and .zst
        return decoded(stream.read(), encoding)
