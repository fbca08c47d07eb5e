"""Places where pieces can run: this process, or joblib's processes on this machine."""

import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from functools import cached_property
from typing import Any, Self

from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution.pieces import Parcel, opened

_REPLICATIONS_WORTH_A_PROCESS = 500_000
_BATCHES_WORTH_PROCESSES = 30
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class Workers:
    """Runs functions of a design, here and one at a time. Subclasses run them elsewhere."""

    slots = 1  # how many calls to have under way
    sees_folder = True
    shares_workers = False  # whether one call's death can take others with it
    death: tuple[type[Exception], ...] = ()  # what a call raises if its worker dies

    def __init__(self, design: Design) -> None:
        self.design = design

    @property
    def started(self) -> bool:
        """Whether using the workers no longer costs the time to start them."""
        return True

    @cached_property
    def parcel(self) -> Parcel:
        return Parcel.of(self.design)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call `function` with the design and `arguments`."""
        future: Future[Any] = Future()
        future.set_result(function(self.design, *arguments))
        return future

    def expect(self, replications: int, first: Condition) -> None:
        """Get ready for this much work, while the design is still being checked."""

    def map(self, function: Callable[..., Any], *lists: list[Any]) -> Iterable[Any]:
        """Like the built-in, for work on the results folder."""
        return map(function, *lists)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        pass


class Processes(Workers):
    """Each process has a pool to itself, because a death ends all the calls in a pool."""

    death = (BrokenExecutor,)

    def __init__(self, design: Design, count: int) -> None:
        super().__init__(design)
        self.slots = count
        self._last_call: dict[Any, Future[Any] | None] = {}  # by pool

    @property
    def started(self) -> bool:
        return bool(self._last_call)

    def expect(self, replications: int, first: Condition) -> None:
        for _ in range(min(self.slots, replications // _REPLICATIONS_WORTH_A_PROCESS)):
            pool = _pool()
            pool.submit(_warm_up, self.parcel, first)
            self._last_call[pool] = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        idle = (pool for pool, call in self._last_call.items() if call is None or call.done())
        pool = next(idle, None) or _pool()
        try:
            call = self._last_call[pool] = pool.submit(function, self.parcel, *arguments)
        except BrokenExecutor:
            del self._last_call[pool]
            pool.shutdown()
            return self.submit(function, *arguments)
        return call

    def map(self, function: Callable[..., Any], *lists: list[Any]) -> Iterable[Any]:
        items = list(zip(*lists, strict=True))
        if self.slots == 1 or len(items) < (2 if self.started else _BATCHES_WORTH_PROCESSES):
            return super().map(function, *lists)
        return self._spread(function, items)

    def _spread(self, function: Callable[..., Any], items: list[tuple[Any, ...]]) -> Iterator[Any]:
        """Results in order, as they come. What a dead worker had is done here."""
        waiting = deque(items)
        calls: deque[tuple[Future[Any], tuple[Any, ...]]] = deque()
        while waiting or calls:
            busy = [call for call, _ in calls if not call.done()]
            if waiting and len(busy) < self.slots:
                calls.append((self.submit(_apply, function, waiting[0]), waiting.popleft()))
            elif calls[0][0].done():
                call, item = calls.popleft()
                yield function(*item) if isinstance(call.exception(), self.death) else call.result()
            else:
                wait(busy, return_when=FIRST_COMPLETED)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for pool in self._last_call:
            # Tidying up takes a process half a second, which only users' code might need.
            pool.shutdown(kill_workers=failure is not None or not self.parcel.own_code)


def _warm_up(design: Parcel, condition: Condition) -> None:
    """Import and load what drawing needs. Its mistakes are the parent's to report."""
    opened(design).built_population.at(condition.values)


def _apply(_design: Parcel, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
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
