"""Cut the missing work into tasks and hand them to workers, trying again where a worker dies."""

import math
import sys
import time
import warnings
from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from itertools import chain, groupby, islice, product

from tqdm import tqdm

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution import disk_space, inputs
from simstudy.execution.recheck import recheck
from simstudy.execution.simulate import simulate
from simstudy.execution.task import Chunk, Task, TaskResult, compute, total_replications
from simstudy.execution.workers import Workers
from simstudy.store.folder import Folder, save
from simstudy.store.parquet import Inputs

_MOST_REPLICATIONS = 100_000
_LEAST_SECONDS = 0.2  # so that a run does not end in many tiny files
_SECONDS = 2.0, 45.0  # a task's time: short while a run is young, and never near a minute
_PARTS = 8
_IN_A_ROW = 6  # fatal replications, after which a method is given up in that condition
_IN_A_ROW_AFTER_SUCCESS = 20
_CONDITIONS_GIVEN_UP = 3
_PILOT_SECONDS = 0.05
_TRIAL_REPLICATIONS = 10
_WORTH_WORKERS_SECONDS = 2.0  # of work; starting them takes about half of that


class Incomplete(RuntimeError):
    """A run has ended without storing all that it was asked for."""


class WorkersKeepDying(Incomplete):
    """Some replications kill every worker that tries them. All the others are stored."""

    def __init__(self, fatal: list[Chunk]) -> None:
        named = "".join(f"\n  {chunk}" for chunk in fatal[:12])
        if len(fatal) > 12:
            named += "\n  ..."
        super().__init__(
            "these kill the worker that runs them, by a crash or for lack of memory "
            f"({total_replications(fatal):,} in all):{named}\n"
            "They are left out, as is the rest of a condition in which several in a row do so. "
            "`simstudy status` shows what is missing, and `simstudy replay` runs one of them."
        )


class TaskQueue:
    """The work that has not been handed out."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._chunks = deque(chunks)
        self._suspects: deque[list[Chunk]] = deque()  # parts of tasks whose workers died
        self._began = time.monotonic()
        self._deaths: Counter[tuple[str, int]] = Counter()  # by fingerprint and replication
        self._given_up: dict[str, str] = {}  # the method of each fingerprint that was given up
        self._survived: set[str] = set()  # the fingerprints of which something was computed
        self.inputs: Inputs = {}
        self.remaining = total_replications(self._chunks)
        self.pace: float | None = None
        self.working: set[str] = set()
        self.fatal: list[Chunk] = []

    def __bool__(self) -> bool:
        return bool(self._chunks or self._suspects)

    def take(self, workers: int, seconds: float | None = None) -> Task:
        """The next task. They get smaller towards the end, so that workers finish together."""
        least, most = _SECONDS
        seconds = seconds or min(max(least, (time.monotonic() - self._began) / 4), most)
        if self._suspects:
            return Task(self._suspects.popleft(), seconds, self.pace, self.inputs)
        count = self.remaining // (2 * workers) if workers > 1 else self.remaining
        if self.pace:
            count = int(min(max(count, _LEAST_SECONDS / self.pace), 4 * seconds / self.pace))
        chunks = _cut(self._chunks, min(max(1, count), _MOST_REPLICATIONS), whole=True)
        return Task(chunks, seconds, self.pace, self.inputs)

    def has_last_try(self, running: Iterable[Task]) -> bool:
        """Whether the next task, or a running one, will be named as fatal if its worker dies."""
        tasks = chain(islice(self._suspects, 1), (task.chunks for task in running))
        return bool(self._deaths) and any(
            self._deaths[fingerprint, chunk.replications.start]
            for chunk, *_ in tasks
            for fingerprint in chunk.fingerprints.values()
        )

    def finished(self, result: TaskResult) -> None:
        self._chunks.extendleft(reversed(self._without_given_up(result.left)))
        self.remaining -= result.done
        self.pace = result.pace
        self.working |= result.working
        self._survived |= result.fingerprints
        self.inputs = inputs.joined(self.inputs, result.inputs)

    def died(self, task: Task) -> None:
        """Try the task again in smaller parts, down to one method on one replication, twice."""
        chunks = deque(task.chunks)
        if (count := total_replications(chunks)) > 1:
            parts = [_cut(chunks, math.ceil(count / _PARTS)) for _ in range(_PARTS)]
        elif len((chunk := chunks[0]).fingerprints) > 1:
            parts = [[chunk._replace(fingerprints={m: f})] for m, f in chunk.fingerprints.items()]
            self.remaining += len(parts) - 1
        else:
            parts = [[chunk]] if self._deserves_another_try(chunk) else []
        suspects = map(self._without_given_up, [*parts, *self._suspects])
        self._suspects = deque(part for part in suspects if part)

    def _deserves_another_try(self, chunk: Chunk) -> bool:
        [(method, fingerprint)] = chunk.fingerprints.items()
        number = chunk.replications.start
        self._deaths[fingerprint, number] += 1
        if self._deaths[fingerprint, number] < 2:
            return True
        self.fatal.append(chunk)
        self.remaining -= 1
        most = _IN_A_ROW_AFTER_SUCCESS if fingerprint in self._survived else _IN_A_ROW
        near = (self._deaths[fingerprint, n] >= 2 for n in range(number - most + 1, number + most))
        if any(fatal and len([*row]) >= most for fatal, row in groupby(near)):
            self._given_up[fingerprint] = method
            self._chunks = deque(self._without_given_up(self._chunks))
        return False

    def _without_given_up(self, chunks: Iterable[Chunk]) -> list[Chunk]:
        """Leave a method out of a condition where neighbouring replications are all fatal.

        A method given up in several conditions that has never worked is left out of all of them.
        """
        if not self._given_up:
            return list(chunks)
        lost = {m for m, n in Counter(self._given_up.values()).items() if n >= _CONDITIONS_GIVEN_UP}
        lost -= self.working
        kept = []
        for chunk in chunks:
            methods = chunk.fingerprints.items()
            if left := {m: f for m, f in methods if m not in lost and f not in self._given_up}:
                kept.append(chunk._replace(fingerprints=left))
            else:
                self.remaining -= len(chunk.replications)
        return kept


def _cut(chunks: deque[Chunk], count: int, whole: bool = False) -> list[Chunk]:
    """Take `count` replications, or all that there are, from the front of `chunks`.

    With `whole`, only the first chunk may be split. A condition in one file is quicker to read.
    """
    taken: list[Chunk] = []
    while chunks and count > 0:
        if whole and taken and len(chunks[0].replications) > count:
            break
        chunk = chunks.popleft()
        if len(chunk.replications) > count:
            chunks.appendleft(chunk.part(count, None))
        taken.append(chunk.part(None, count))
        count -= len(chunk.replications)
    return taken


def fill(folder: Folder, chunks: list[Chunk], workers: Workers, progress: bool) -> list[Chunk]:
    """Record the folder's request, and compute `chunks`. Returns those that kill workers."""
    queue = TaskQueue(chunks)
    # A short run of our own code starts no process. The pilot compiles the kernels for everyone.
    begin_here = not workers.started and not workers.own_code
    first = Workers(workers.design) if begin_here else workers
    if pilot := run_pilot(folder, chunks, queue, first):
        folder.record()
        save(folder.path, pilot.files)
    elif not chunks:
        folder.record()
    if queue:
        total = total_replications(chunks)
        with _bar(total, total - queue.remaining, progress) as bar:
            if begin_here:
                _work_while_brief(folder, queue, first)
                bar.update(bar.total - queue.remaining - bar.n)
            _hand_out(folder, queue, workers, bar)
    return queue.fatal


def run_pilot(
    folder: Folder, chunks: list[Chunk], queue: TaskQueue, first: Workers
) -> TaskResult | None:
    """Compute a little without storing it, and refuse a run that is bound to fail."""
    if queue:
        recheck(folder, first)
        queue.inputs = folder.inputs or {}
    while queue:
        task = queue.take(1, _PILOT_SECONDS)
        if result := _collect(first.submit(compute, task, None), task, queue, first):
            for method in {m for chunk in chunks for m in chunk.fingerprints} - result.working:
                if not _has_worked(folder, method):
                    used = [c.condition for c in folder.conditions if method in c.fingerprints]
                    refuse_if_always_raising(method, used, first)
            disk_space.check_chunks(folder.path, chunks, result.bytes_each)
            return result
    return None


def _has_worked(folder: Folder, method: str) -> bool:
    stored = (s for c in folder.conditions for s in folder.segments(c.fingerprints.get(method, "")))
    return any(s.flagged.get(str(Status.ERROR), 0) < len(s.replications) for s in stored)


def refuse_if_always_raising(method: str, conditions: list[Condition], workers: Workers) -> None:
    """Try the first, middle and last conditions, since failing in only some is a result."""
    corners = [conditions[i] for i in sorted({0, len(conditions) // 2, len(conditions) - 1})]
    with suppress(*workers.death):
        if (error := workers.submit(_constant_error, method, corners).result()) is not None:
            raise InputError(
                f"methods.{method}: all of the first replications raised an error. "
                f"At {corners[0]}:\n{error.rstrip()}"
            )


def _constant_error(design: Design, method: str, conditions: list[Condition]) -> str | None:
    """The first traceback, if `method` raises on all of these conditions' first replications."""
    tracebacks = []
    first = range(min(design.replications, _TRIAL_REPLICATIONS))
    for condition, part in product(conditions, filter(None, [first[:1], first[1:]])):
        found = simulate(design, condition, part, [method])[method]
        if (found.status != Status.ERROR).any():
            return None
        tracebacks.append("" if found.errors is None else found.errors[0])
    return tracebacks[0]


def _work_while_brief(folder: Folder, queue: TaskQueue, here: Workers) -> None:
    end = time.monotonic() + _WORTH_WORKERS_SECONDS
    while queue and time.monotonic() + queue.remaining * (queue.pace or 0) < end:
        queue.finished(here.submit(compute, queue.take(1, 1.0), folder.path).result())


def _hand_out(folder: Folder, queue: TaskQueue, workers: Workers, bar: tqdm) -> None:
    target = folder.path.absolute() if workers.sees_folder else None
    running: dict[Future[TaskResult], Task] = {}
    while queue or running:
        slots = workers.slots
        while queue and len(running) < slots:
            if running and workers.shares_workers and queue.has_last_try(running.values()):
                break  # it runs alone, so as not to be blamed for a neighbour
            task = queue.take(slots)
            running[workers.submit(compute, task, target)] = task
        if workers.slots > 1:  # a slow import, made while the workers are busy
            import simstudy.performance.folder_summary  # noqa: F401
        for call in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            if result := _collect(call, running.pop(call), queue, workers):
                save(folder.path, result.files)
        bar.update(bar.total - queue.remaining - bar.n)


def _collect(
    call: Future[TaskResult], task: Task, queue: TaskQueue, workers: Workers
) -> TaskResult | None:
    try:
        result = call.result()
    except workers.death:
        with tqdm.external_write_mode(sys.stderr):
            warnings.warn("a worker died; its piece is tried again in parts", stacklevel=1)
        queue.died(task)
        return None
    queue.finished(result)
    return result


def _bar(total: int, done: int, shown: bool) -> tqdm:
    return tqdm(
        total=total,
        initial=done,
        disable=not shown,
        smoothing=0.02,
        miniters=0,
        mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10,
        bar_format="{l_bar}{bar}| {n:,}/{total:,} replications [{elapsed}, {remaining} left]",
    )
