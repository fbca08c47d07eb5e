"""The source code on which a kernel depends."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"\nfrom (simstudy[\w.]*) import (\([^)]*\)|.*)")


@cache
def digest(file: str) -> bytes:
    """Of `file` and of all our modules that it imports from at its top level, directly or not."""
    sources = _sources(path, {}) if (path := Path(file)).exists() else {}
    return hashlib.sha256(b"".join(sources.values())).digest()


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """The digest of the file at `path`, and the files of our modules that it imports from."""
    text = path.read_text(encoding="utf-8")
    imported = []
    for origin, names in _IMPORT.findall(f"\n{text}"):
        imported += _files_of(origin)
        if all(file.stem == "__init__" for file in _files_of(origin)):  # names may be its modules
            for name in re.findall(r"\w+", names):
                imported += _files_of(f"{origin}.{name}")
    return hashlib.sha256(text.encode()).digest(), imported


@cache
def _files_of(module: str) -> list[Path]:
    name = module.replace(".", "/")
    return [path for path in (_ROOT / f"{name}.py", _ROOT / name / "__init__.py") if path.exists()]


def _sources(path: Path, found: dict[Path, bytes]) -> dict[Path, bytes]:
    """The digest of the file at `path`, and of every module of ours that it depends on."""
    if path not in found:
        found[path], imported = _read(path)
        for other in imported:
            _sources(other, found)
    return found
