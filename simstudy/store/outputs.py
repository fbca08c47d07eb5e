"""Save files under names that users choose: whole or not at all, and never over their own work.

Many formats have no place for a mark of who wrote them, so the digest and name of each file
written are recorded, and a file may be replaced only while it is as recorded. A results folder
has a record of its own, which travels with it. Files elsewhere are recorded in the user's cache.

A report or figure that is older than its folder's record may have been edited or not. It is
replaced, but a copy is kept.
"""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from simstudy.core.errors import InputError
from simstudy.store import files

RECORD = ".written"
REPORT, FIGURES = "report.html", "figures"  # where they go in a results folder by default
_FOUND = b" (found)"  # ends the entry of a file that is older than the record


def save(path: str | Path, content: bytes) -> Path:
    """Write one file. An existing one with this content is left untouched."""
    return save_all({Path(path): content})[0]


def save_all(contents: Mapping[Path, bytes]) -> list[Path]:
    """Write several files, or none if one of them would overwrite something of the user's."""
    changed = [path for path, content in contents.items() if _content(path) != content]
    for path in changed:
        check_replaceable(path)
    for path, content in contents.items():
        _record(path.resolve(), content)  # first, so that a kill leaves no unrecorded file
        if path in changed:
            _keep_unless_recorded(path.resolve())
            files.write(path.resolve(), content)
    return list(contents)


def check_replaceable(path: str | Path) -> None:
    """Refuse a file that has something to lose. Call it before long work, to fail early."""
    content, resolved = _content(Path(path)), Path(path).resolve()
    if content and not (_is_recorded(resolved, content) or _is_older(resolved, content)):
        raise InputError(
            f"{path} would be overwritten, but it has been edited or simstudy has no record of "
            "writing it; delete it, or choose another name"
        )


def _keep_unless_recorded(path: Path) -> None:
    content = _content(path)
    if content and not _is_recorded(path, content) and _is_older(path, content):
        copy = path.with_stem(f"{path.stem}-old-{xxh3_128_hexdigest(content)[:8]}")
        files.write(copy, content)
        warnings.warn(
            f"{path} may have been edited, so the old one is kept as {copy.name}", stacklevel=1
        )


def _content(path: Path) -> bytes | None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; choose another name")
    return path.read_bytes() if path.exists() else None


def _records(path: Path) -> list[Path]:
    """Where a file may be recorded, the nearest first."""
    results = [folder for folder in path.parents if (folder / files.SUMMARY).exists()]
    return [folder / RECORD for folder in [*results, files.user_cache()]]


def _entry(path: Path, content: bytes) -> bytes:
    return os.fsencode(f"{xxh3_128_hexdigest(content)}  {path.name}")


def _lists(record: Path, entry: bytes) -> bool:
    return os.access(record, os.R_OK) and entry in record.read_bytes().splitlines()


def _is_recorded(path: Path, content: bytes) -> bool:
    return any(_lists(record, _entry(path, content)) for record in _records(path))


def _is_older(path: Path, content: bytes) -> bool:
    """Whether the file is as it was before its results folder had a record."""
    record = _records(path)[0]
    return path in _unrecorded(record) or _lists(record, _entry(path, content) + _FOUND)


def _unrecorded(record: Path) -> list[Path]:
    """In a results folder that has no record, the files that only simstudy names."""
    folder = record.parent
    if record.exists() or not (folder / files.SUMMARY).exists():
        return []
    return [path for path in (folder / REPORT, *folder.glob(f"{FIGURES}/*")) if path.is_file()]


def _record(path: Path, content: bytes) -> None:
    """Lines are only ever appended, so commands that share a record need no lock."""
    record, entry = _records(path)[0], _entry(path, content)
    if not _lists(record, entry):
        with suppress(OSError):  # a file that is not recorded is merely safe from replacement
            record.parent.mkdir(parents=True, exist_ok=True)
            found = [_entry(old, old.read_bytes()) + _FOUND for old in _unrecorded(record)]
            with record.open("ab") as file:
                file.write(b"\n".join([*found, entry, b""]))
