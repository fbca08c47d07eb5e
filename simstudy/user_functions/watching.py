"""Note the user's files that a population or method reads, imports or runs as a script.

Python's audit events tell of these. What a compiled library or another program opens is not
seen, and is what `depends` is for.
"""

import atexit
import hashlib
import math
import os
import re
import site
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from simstudy.user_functions import scratch, source

_LOADING = "<loading>"
_SCRIPTS = (".py", ".r", ".sh", ".bat", ".ps1", ".jl", ".m", ".pl", ".do", ".sps", ".sas")
_COMPILED = (".pyc", ".nbi", ".nbc")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/bin", "/run", "/System", "/Library")
_CACHES = (".cache", ".config", ".matplotlib", "Library/Caches")  # in the home folder
_WORD = re.compile(r""""([^"]+)"|'([^']+)'|([^\s"'<>|;&=()]+)""")
_NOT_READERS = ("tokenize", "simstudy.user_functions.files")  # tracebacks, and code that we hold
_SKEW_SECONDS = 2.0
_TICK_SECONDS = 0.02  # by which a file's time may lag the clock


@dataclass
class Run:
    """What this process has seen since it began on a run. Paths are absolute."""

    token: str = ""
    began: float = field(default_factory=time.time)
    read: dict[str, dict[str, str]] = field(default_factory=dict)  # digests, by place and path
    written: set[str] = field(default_factory=set)  # files that a function wrote are not inputs
    new: set[str] = field(default_factory=set)  # changed since the run began: a program's output
    called: float = math.inf  # when a function last started a program
    outputs: set[str] = field(default_factory=set)  # the files read that have changed since then
    batches: dict[str, int] = field(default_factory=dict)  # the generator's, by condition
    learnt: dict[str, Any] = field(default_factory=dict)  # from its other trial draws
    started: ExitStack = field(default_factory=ExitStack)  # ends the programs that serve it

    def share(self, loading: str, place: str) -> None:
        """What was read while a function's file was loading counts as read by the function."""
        self.read[place] = self.read.get(place, {}) | self.read.get(loading, {})


class _Thread(threading.local):
    place: str | None = None
    moved = False  # whether the working folder may have changed


run = Run()
thread = _Thread()


def begin(token: str) -> None:
    """Forget what other runs have read."""
    global run
    if token != run.token:
        run.started.close()
        run = Run(token)


@atexit.register
def end() -> None:
    """End the programs that were started for this run."""
    run.started.close()


def loading_place() -> str:
    """A new place, which stands for the loading of a file."""
    return _LOADING + uuid.uuid4().hex


@contextmanager
def watched(place: str | None) -> Iterator[None]:
    """Whatever this thread reads inside is read by `place`, such as "methods.m"."""
    _listen()
    outer, thread.place = thread.place, place
    try:
        yield
    finally:
        thread.place = outer


def opened_elsewhere(path: str, flags: int) -> None:
    """Note a file that another program has opened for this thread."""
    if place := thread.place:
        with watched(None), suppress(OSError, ValueError):
            _note(place, *_opened(place, path, None, flags))


def name_from(folder: Path, path: str | Path) -> str:
    """How a design in `folder` would name a file."""
    with suppress(ValueError):  # it is on another drive
        path = os.path.relpath(path, folder)
    return Path(path).as_posix()


def read_by(place: str) -> dict[str, str]:
    found = run.read.get(place, {})
    return {path: known for path, known in found.items() if path not in run.written}


def digest(path: str | Path) -> str | None:
    """Of a file as it is now, or None if it is not there."""
    try:
        status = Path(path).stat()
        return _digest(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


@lru_cache(maxsize=100_000)
def _digest(path: str, *_version: int) -> str:
    if path.endswith(".py"):
        with suppress(SyntaxError, ValueError):
            return source.digest(Path(path).read_bytes())
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and (place := thread.place):
            thread.place = None  # what we open ourselves is no event
            try:
                if sys._getframe(1).f_globals.get("__name__") not in _NOT_READERS:
                    for path in _EVENTS[event](place, *arguments) or ():
                        _note(place, path)
            except (OSError, TypeError, ValueError):  # a bad path is the caller's to fail on
                pass
            finally:
                thread.place = place

    sys.addaudithook(hook)


def _note(place: str, path: str) -> None:
    read = run.read.setdefault(place, {})
    if path in read or path in run.written or path in run.new or not _is_users(path):
        return
    if not os.path.isfile(path):  # noqa: PTH113 - it raises nothing, whatever the name
        return
    if run.began < Path(path).stat().st_mtime < time.time() + _SKEW_SECONDS:
        run.new.add(path)
    elif found := digest(path):
        read[path] = found


def _is_users(path: str) -> bool:
    installed = "site-packages" in path or "dist-packages" in path
    return not (installed or path.endswith(_COMPILED) or path.startswith(_not_users()))


@cache
def _not_users() -> tuple[str, ...]:
    python = [Path(os.__file__).parent, *site.getsitepackages(), Path(__file__).parents[1]]
    system = [folder for folder in _SYSTEM if not Path.cwd().is_relative_to(folder)]
    caches = [Path(f"~/{folder}").expanduser() for folder in _CACHES]
    return tuple(f"{folder}{os.sep}" for folder in [*python, *system, *caches])


def _absolute(path: Any, folder: Any = None) -> str:
    return os.path.abspath(Path(os.fsdecode(folder or "."), os.fsdecode(path)))  # noqa: PTH100


def _opened(place: str, file: Any, _mode: Any, flags: int) -> list[str]:
    path = _absolute(file)
    if not flags & os.O_WRONLY and path in run.written:
        scratch.read_back.add(path)
    if flags & (os.O_WRONLY | os.O_RDWR):
        run.written.add(path)
        if flags & os.O_TRUNC:
            _claim(place, path)
    elif path not in run.written and Path(path).stat().st_mtime > run.called - _TICK_SECONDS:
        run.outputs.add(path)
        scratch.read_back.add(path)
        _claim(place, path)
    return [path]


def _claim(place: str, path: str) -> None:
    # What a file does as it loads is the same in every worker, and a lock is meant to be shared.
    if place.startswith(_LOADING) or path.endswith(".lock") or not _is_users(path):
        return
    with suppress(OSError):
        if not Path(path).is_dir():  # tempfile names the folder when it opens a file there
            scratch.claim(place, path)


def _renamed(_place: str, _old: Any, new: Any, *_: Any) -> None:
    run.written.add(_absolute(new))


def _executed(_place: str, code: Any) -> list[str]:
    return [_absolute(code.co_filename)] if code.co_filename.endswith(".py") else []


def _called(place: str, _program: Any, command: Any, folder: Any = None, *_: Any) -> list[str]:
    """The program and its scripts. Its other arguments may as well name its output."""
    run.called = time.time()
    scratch.read_back.add(scratch.PROGRAM)
    while run.outputs:  # it is likely to write where the last program did
        _claim(place, run.outputs.pop())
    parts = [*map(os.fsdecode, command if isinstance(command, list | tuple) else [command])]
    words = ["".join(word) for part in parts for word in _WORD.findall(part)]
    scripts = [word for word in [*parts, *words] if word.lower().endswith(_SCRIPTS)]
    return [_absolute(word, folder) for word in [*parts[:1], *words[:1], *scripts]]


def _moved(_place: str, _path: Any) -> None:
    thread.moved = True


_EVENTS: dict[str, Any] = {
    "open": _opened,
    "os.rename": _renamed,
    "exec": _executed,
    "subprocess.Popen": _called,
    "os.system": lambda place, command: _called(place, None, command),
    "os.chdir": _moved,
}
