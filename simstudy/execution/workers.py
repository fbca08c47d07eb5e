"""Places where tasks can run: this process, or joblib's processes on this machine."""

import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any, Self

from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution.hangs import Hangs
from simstudy.execution.task import PickledDesign, has_own_code, opened
from simstudy.execution.worker_process import Process
from simstudy.user_functions import marker, watching

_REPLICATIONS_WORTH_A_PROCESS = 500_000
_BATCHES_WORTH_PROCESSES = 30
_MOST_CRASHES = 5  # that one call is made again for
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
        if has_own_code(design):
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
        future.set_result(function(self.design, *arguments))
        return future

    def tolerating(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of `submit`. Where it can be, a crash of a user's function is its error."""
        return self.submit(function, *arguments).result()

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
        self._hangs = Hangs()
        self._skipped: dict[marker.Turn, str] = {}
        self._crashed: dict[marker.Turn, str] = {}  # skipped only where crashes are tolerated

    @property
    def started(self) -> bool:
        return bool(self._processes)

    def expect(self, replications: int, first: Condition) -> None:
        for _ in range(min(self.slots, replications // _REPLICATIONS_WORTH_A_PROCESS)):
            self._processes.append(process := Process())
            process.submit(_warm_up, self.pickled, first)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._submit(False, function, self.pickled, *arguments)

    def tolerating(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._submit(True, function, self.pickled, *arguments).result()

    def _submit(self, tolerant: bool, *call: Any) -> Future[Any]:
        if not (process := next((p for p in self._processes if p.is_idle), None)):
            self._processes.append(process := Process())
        if self.pickled.own_code:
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
            self._hangs.notice(turn, seconds)
        return None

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
        for process in self._processes:
            if self.pickled.own_code and not process.is_idle:
                turn, seconds = process.turn()
                if seconds > _WORTH_NAMING_SECONDS:
                    warnings.warn(f"{turn} was stopped after {seconds:.0f} seconds", stacklevel=1)
            # Tidying up takes a process half a second, which only users' code might need.
            process.close(kill=failure is not None or not self.pickled.own_code)
        self._watchers.shutdown(wait=False)


def _warm_up(design: PickledDesign, condition: Condition) -> None:
    """Import and load what drawing needs. Its mistakes are the parent's to report."""
    opened(design).built_population.at(condition.values)


def _apply(_design: PickledDesign, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return function(*arguments)


def in_a_process(pickled: PickledDesign, function: Callable[..., Any], *arguments: Any) -> Any:
    """Make a call on a Dask worker in a process of its own, which can be stopped."""
    import multiprocessing

    multiprocessing.current_process().daemon = False  # or it may start none; ours ends with it
    with Processes(opened(pickled), 1) as workers:
        return workers.submit(function, *arguments).result()
