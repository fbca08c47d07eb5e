"""Files that appear whole or not at all, and that are named by a digest of their bytes."""

import errno
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path
from xxhash import xxh3_128_hexdigest

NAME = "[0-9a-f]" * 32
"""The glob that a stored file's stem matches. Other files are someone else's."""

SUMMARY = "summary.parquet"

_ABANDONED_SECONDS = 3600


def user_cache() -> Path:
    return Path(os.environ.get("SIMSTUDY_CACHE") or user_cache_path("simstudy"))


def name_for(content: bytes, suffix: str) -> str:
    return xxh3_128_hexdigest(content) + suffix


def read_intact(path: Path) -> bytes | None:
    """The file's bytes, or None if they are not the ones that it was named after."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:  # another process has set it aside
        return None
    return content if name_for(content, path.suffix) == path.name else None


def temporary_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.writing")


def write(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Write under a hidden name and then rename, so that no reader sees half a file."""
    temporary = temporary_beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
        temporary.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"there is no room to write in {path.parent} ({error.strerror}). Everything finished "
            "so far is safe: make room, then run the same command again."
        ) from None
    finally:
        if temporary.exists():
            temporary.unlink()


def remove_abandoned(folder: Path) -> None:
    """Delete the half-written files of processes that were killed long ago."""
    for path in folder.glob(f"*/.{NAME}.writing"):
        try:
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
        except FileNotFoundError:  # its writer has just renamed it
            continue


def folder_of(results: str | Path) -> Path:
    """The results folder, given that or the summary's file in it."""
    return Path(results).parent if Path(results).is_file() else Path(results)
