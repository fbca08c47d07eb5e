"""Places where tasks can run: this process, or joblib's processes on this machine."""

import math
import os
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any, Self

from simstudy.core.errors import InputError
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution.pickled_design import PickledDesign, guarded, has_own_code
from simstudy.execution.worker_process import Process, SlowCalls
from simstudy.user_functions import marker, watching
from simstudy.user_functions.fingerprint import Unsendable

MAX_WORKERS = 1024

_REPLICATIONS_WORTH_PROCESSES = 500_000
_REPLICATIONS_FOR_EACH = 100_000  # a task's worth; each would be started for one later
_BATCHES_WORTH_PROCESSES = 15
_ITEMS_WORTH_A_PROCESS = 200
_MOST_CRASHES = 5  # after which a call is not tried again
_LOOK_SECONDS = 0.05
_WORTH_NAMING_SECONDS = 3.0


class Workers:
    """Runs functions of a design, here and one at a time. Subclasses run them elsewhere."""

    slots = 1  # how many calls to have under way
    sees_folder = True
    shares_workers = False  # whether one call's death can take others with it
    death: tuple[type[Exception], ...] = ()  # what a call raises if its worker dies

    def __init__(self, design: Design) -> None:
        self.design = design
        self.own_code = has_own_code(design)
        if self.own_code:
            watching.begin(uuid.uuid4().hex)

    @property
    def started(self) -> bool:
        """Whether using the workers no longer costs the time to start them."""
        return True

    @cached_property
    def pickled(self) -> PickledDesign:
        return PickledDesign.of(self.design)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call `function` with the design and `arguments`."""
        future: Future[Any] = Future()
        with guarded(self.own_code):
            future.set_result(function(self.design, *arguments))
        return future

    def tolerating(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of `submit`. In local processes, a user's call that crashes is an error."""
        return self.submit(function, *arguments).result()

    def expect(self, replications: int, first: Condition) -> None:
        """Get ready for this much work, while the design is still being checked."""

    def map(self, function: Callable[..., Any], *lists: list[Any]) -> Iterable[Any]:
        """Like the built-in, for work on the results folder."""
        return map(function, *lists)

    def delegated(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` with the design and `arguments`: in a worker, if one has started."""
        return function(self.design, *arguments)

    def shared_out(self, function: Callable[..., list[Any]], items: list[Any]) -> list[Any]:
        """Call `function` with the design and `items`, or with a part of them in each worker."""
        return function(self.design, items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.own_code:
            watching.end()


class Processes(Workers):
    """Processes on this machine.

    A call of a user's function that passes its time limit costs its process. The work is then
    done again in a new one, where that call is skipped and counts as an error.
    """

    death = (BrokenExecutor,)

    def __init__(self, design: Design, count: int) -> None:
        super().__init__(design)
        self.slots = count
        self._processes: list[Process] = []
        self._watchers = ThreadPoolExecutor(count + 1)
        self._slow_calls = SlowCalls()
        self._skipped: dict[marker.Turn, str] = {}
        self._crashed: dict[marker.Turn, str] = {}  # skipped only where crashes are tolerated

    @property
    def started(self) -> bool:
        return bool(self._processes)

    def expect(self, replications: int, first: Condition) -> None:
        if replications < _REPLICATIONS_WORTH_PROCESSES:
            return
        for _ in range(min(self.slots, replications // _REPLICATIONS_FOR_EACH)):
            self._processes.append(process := Process())
            process.submit(_warm_up, self.pickled, first)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._submit(False, self.pickled.call, function, *arguments)

    def tolerating(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._submit(True, self.pickled.call, function, *arguments).result()

    def _submit(self, tolerant: bool, *call: Any) -> Future[Any]:
        if not (process := next((p for p in self._processes if p.is_idle), None)):
            self._processes.append(process := Process())
        if self.own_code:
            process.call = self._watchers.submit(self._watched, process, tolerant, call)
        else:
            process.call = process.submit(*call)
        return process.call

    def _watched(self, process: Process, tolerant: bool, call: tuple[Any, ...]) -> Any:
        crashes = 0
        while True:
            skipped = self._skipped | (self._crashed if tolerant else {})
            running = process.submit_marked(skipped, *call)
            if overdue := self._overdue(process, running):
                process.stop()
                limit = f"{overdue.subject.time_limit:g} seconds"
                self._skipped[overdue] = f"{marker.TIME_LIMIT} of {limit}"
                warnings.warn(f"{overdue} is stopped at its time limit of {limit}", stacklevel=1)
                continue
            if not isinstance(running.exception(), self.death):
                return running.result()
            turn, crashes = process.turn()[0], crashes + 1
            if turn:
                warnings.warn(f"{turn} crashed its worker", stacklevel=1)
            if not turn or turn in skipped or not (tolerant or turn.subject.is_probe):
                return running.result()
            (self._skipped if turn.subject.is_probe else self._crashed)[turn] = marker.CRASH
            if crashes == _MOST_CRASHES:
                return running.result()

    def _overdue(self, process: Process, running: Future[Any]) -> marker.Turn | None:
        """Wait until the work is over, or a call in it has passed its time limit."""
        while not wait([running], _LOOK_SECONDS).done:
            turn, seconds = process.turn()
            if turn and turn.subject.time_limit and seconds > turn.subject.time_limit:
                return turn
            self._slow_calls.notice(turn, seconds)
        return None

    def map(self, function: Callable[..., Any], *lists: list[Any]) -> Iterable[Any]:
        items = list(zip(*lists, strict=True))
        if self.slots == 1 or len(items) < (2 if self.started else _BATCHES_WORTH_PROCESSES):
            return super().map(function, *lists)
        return self._spread(function, items)

    def delegated(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.started or self.own_code:
            return super().delegated(function, *arguments)
        return next(self._spread(self.pickled.call, [(function, *arguments)]))

    def shared_out(self, function: Callable[..., list[Any]], items: list[Any]) -> list[Any]:
        size = max(_ITEMS_WORTH_A_PROCESS, math.ceil(len(items) / self.slots))
        if not self.started or len(items) <= size:
            return super().shared_out(function, items)
        parts = [(function, items[at : at + size]) for at in range(0, len(items), size)]
        return list(chain.from_iterable(self._spread(self.pickled.call, parts)))

    def _spread(self, function: Callable[..., Any], items: list[tuple[Any, ...]]) -> Iterator[Any]:
        """Results in order, as they come. What a dead worker had is done here."""
        waiting = deque(items)
        calls: deque[tuple[Future[Any], tuple[Any, ...]]] = deque()
        while waiting or calls:
            busy = [call for call, _ in calls if not call.done()]
            if waiting and len(busy) < self.slots:
                calls.append((self._submit(False, function, *waiting[0]), waiting.popleft()))
            elif calls[0][0].done():
                call, item = calls.popleft()
                yield function(*item) if isinstance(call.exception(), self.death) else call.result()
            else:
                wait(busy, return_when=FIRST_COMPLETED)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for process in self._processes:
            if self.own_code and not process.is_idle:
                turn, seconds = process.turn()
                if seconds > _WORTH_NAMING_SECONDS:
                    warnings.warn(f"{turn} was stopped after {seconds:.0f} seconds", stacklevel=1)
            # Tidying up takes a process half a second, which only users' code might need.
            process.close(kill=failure is not None or not self.own_code)
        self._watchers.shutdown(wait=False)
        super().__exit__(failure)


def _warm_up(pickled: PickledDesign, condition: Condition) -> None:
    """Import and load what drawing needs. The parent reports any mistake in the design."""
    pickled.load().built_population.at(condition.values)


def local_workers(design: Design, count: int = 1, here: bool = False) -> Workers:
    """This process, or `count` others. Users' code runs in others even if one would do.

    A design built in Python stays in this one, where a debugger can reach it, if it is wanted
    `here` or cannot be sent, and has no time limit.
    """
    if count > 1 or has_time_limit(design) or (design.source and has_own_code(design)):
        return Processes(design, count)
    if has_own_code(design) and not here:
        with suppress(Unsendable):
            PickledDesign.of(design)
            return Processes(design, count)
    return Workers(design)


def has_time_limit(design: Design) -> bool:
    return any(getattr(part, "time_limit", None) for part in design.parts.values())


def worker_count(workers: int | None) -> int:
    """None, and -1 as in joblib, mean all the CPUs that may be used."""
    if workers is None or workers == -1:
        return usable_cpus()
    if not isinstance(workers, Integral) or not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"workers: expected a number from 1 to {MAX_WORKERS:,}, not {workers!r}")
    return workers


def usable_cpus() -> int:
    """The CPUs that this process is bound to and has a quota for, up to Slurm's grant."""
    from joblib import cpu_count

    for variable in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if os.environ.get(variable, "").isdigit():
            return min(int(os.environ[variable]), cpu_count())
    return cpu_count()
