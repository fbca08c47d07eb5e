"""One worker process, and the means to see which of the user's functions it is running."""

import mmap
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.user_functions import marker
from simstudy.user_functions.calling import ONE_THREAD

LONG_SECONDS = 30.0


class Process:
    """A worker that is restarted if it dies. It has its own pool, since a death breaks a pool."""

    def __init__(self) -> None:
        self.call: Future[Any] | None = None  # the latest that it was given
        self._pool: Any = None
        self._closed = False
        self._lock = threading.RLock()

    @property
    def is_idle(self) -> bool:
        return self.call is None or self.call.done()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with self._lock:
            if self._closed:
                raise BrokenExecutor("the workers have been stopped")
            self._pool = self._pool or _pool()
            try:
                return self._pool.submit(function, *arguments)
            except BrokenExecutor:
                self.stop()
                return self.submit(function, *arguments)

    def submit_marked(
        self, skipped: Mapping[marker.Turn, str], function: Callable[..., Any], *arguments: Any
    ) -> Future[Any]:
        """Like `submit`, but `turn` shows the calls of users' functions, and some are `skipped`."""
        with self._lock:
            path, shared = self._marker
            shared[:] = bytes(marker.SIZE)
            return self.submit(_marked, str(path), skipped, function, *arguments)

    def turn(self) -> tuple[marker.Turn | None, float]:
        """The call of a user's function that it is in, or died in, and its seconds so far."""
        return marker.read(self._marker[1])

    @cached_property
    def _marker(self) -> tuple[Path, mmap.mmap]:
        with tempfile.NamedTemporaryFile(prefix="simstudy-", delete=False) as file:
            file.truncate(marker.SIZE)
            return Path(file.name), mmap.mmap(file.fileno(), marker.SIZE)

    def stop(self, kill: bool = True) -> None:
        """End it, and the programs that it has started."""
        with self._lock:
            if self._pool:
                self._pool.shutdown(kill_workers=kill)
            self._pool = None

    def close(self, kill: bool) -> None:
        with self._lock:
            self._closed = True
            self.stop(kill)
            if "_marker" in vars(self):
                with suppress(OSError):  # Windows keeps a file that is mapped
                    self._marker[0].unlink()


class SlowCalls:
    """Warns of a slow call of a user's function, and again only of one four times as slow."""

    def __init__(self) -> None:
        self._named: dict[str, float] = {}  # the seconds at which each place was last named

    def notice(self, turn: marker.Turn | None, seconds: float) -> None:
        if turn and seconds > max(LONG_SECONDS, 4 * self._named.get(turn.subject.place, 0)):
            self._named[turn.subject.place] = seconds
            advice = " If it hangs, `time_limit = SECONDS` in its table makes that a failure."
            message = f"Warning: {turn} has been running for {seconds:.0f} seconds."
            # A real warning could be caught as one of the function's own, and stored.
            print(message if turn.subject.time_limit else message + advice, file=sys.stderr)

    @contextmanager
    def watched_here(self) -> Iterator[None]:
        """Watch from a thread, for code that no other process is watching."""
        over = threading.Event()

        def watch() -> None:
            while not over.wait(LONG_SECONDS / 10):
                self.notice(*marker.read(marker.buffer))

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()


def _marked(
    path: str, skipped: Mapping[marker.Turn, str], function: Callable[..., Any], *arguments: Any
) -> Any:
    if not isinstance(marker.buffer, mmap.mmap):
        with Path(path).open("r+b") as file:
            marker.buffer = mmap.mmap(file.fileno(), marker.SIZE)
    marker.skipped = skipped
    return function(*arguments)


def _pool() -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(1, initializer=_initialise, initargs=(os.getpid(),), env=ONE_THREAD)


def _initialise(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed outright."""
    import psutil

    def watch(process: psutil.Process) -> None:
        try:
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=(psutil.Process(parent),), daemon=True).start()
