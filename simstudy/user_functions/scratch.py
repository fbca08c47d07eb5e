"""Notice when two workers on this machine use one file for different replications.

A worker claims a file before it overwrites it, and holds the claim until its task is over. One
that finds the file claimed marks the claim, so that neither of the two stores its results.
A file that is only written, such as a note of progress, decides no result and stops nothing.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from simstudy.core.errors import InputError

PROGRAM = "<program>"  # which may read any file
_CONTESTED = b"!"

_worker: int | None = None  # the process that is at work; those that it forks claim nothing
_held: dict[str, str] = {}  # the place in the design that uses each path
_contested: dict[str, str] = {}
read_back: set[str] = set()  # written files that were read again, and PROGRAM if one was started


@contextmanager
def claiming() -> Iterator[None]:
    """Surround a piece of a worker's work."""
    global _worker
    _worker = os.getpid()
    try:
        yield
    finally:
        _worker = None
        release()


def claim(place: str, path: str) -> None:
    if _worker != os.getpid() or path in _held or path in _contested:
        return
    file = _claim_on(path)
    with suppress(FileNotFoundError):
        if _is_abandoned(file):
            file.unlink()
    try:
        with file.open("xb") as new:
            new.write(b"%d" % _worker)
        _held[path] = place
    except FileExistsError:
        _contested[path] = place
        with file.open("r+b") as theirs:
            theirs.seek(0, os.SEEK_END)
            theirs.write(_CONTESTED)


def release() -> None:
    """Give up this worker's claims, and raise if another worker has used one of those files."""
    shared = dict(_contested)
    _contested.clear()
    while _held:
        path, place = _held.popitem()
        with suppress(OSError):
            if _CONTESTED in _claim_on(path).read_bytes():
                shared[path] = place
            _claim_on(path).unlink()
    harmful = shared.keys() if PROGRAM in read_back else shared.keys() & read_back
    read_back.clear()
    if harmful:
        path = min(harmful)
        raise InputError(
            f"{shared[path]}: two workers use the file {path} at once, and would get each other's "
            "results. None of those are stored. Give each call its own folder, with "
            "tempfile.TemporaryDirectory() or R's tempfile(), or run with --workers 1 and one "
            "shard at a time"
        )


def _claim_on(path: str) -> Path:
    key = xxh3_64_hexdigest(os.fsencode(os.path.realpath(path)))
    return Path(tempfile.gettempdir(), f"simstudy-claim-{key}")


def _is_abandoned(claim: Path) -> bool:
    """Whether the worker that made a claim was killed."""
    import psutil

    owner = claim.read_bytes().rstrip(_CONTESTED)
    return owner.isdigit() and not psutil.pid_exists(int(owner))
