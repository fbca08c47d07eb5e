"""One worker process, and the watch that is kept on the user's functions in it."""

import gc
import mmap
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.user_functions import marker

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class Process:
    """It has a pool to itself, since a death ends all the calls in a pool, and is renewed then."""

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
        """Like `submit`, with calls of users' functions shown in `turn`, or else `skipped`."""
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

    one_thread = dict.fromkeys(_THREAD_VARIABLES, "1")
    return ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=one_thread)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed outright."""
    import psutil

    def watch(process: psutil.Process) -> None:
        try:
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        finally:
            os._exit(1)

    gc.set_threshold(50_000)  # imports are a fifth quicker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=(psutil.Process(parent),), daemon=True).start()
