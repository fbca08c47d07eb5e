"""Hand the missing work to workers, task by task, until none is left."""

import sys
import time
import warnings
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from itertools import product

from tqdm import tqdm

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution import disk_space
from simstudy.execution.chunks import Chunk, size
from simstudy.execution.recheck import recheck
from simstudy.execution.simulate import simulate
from simstudy.execution.task import Task, TaskResult, compute
from simstudy.execution.task_queue import TaskQueue
from simstudy.execution.workers import Workers
from simstudy.store.folder import Folder, save

_PILOT_SECONDS = 0.1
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
            f"({size(fatal):,} in all):{named}\n"
            "They are left out, as is the rest of a condition in which several in a row do so. "
            "`simstudy status` shows what is missing, and `simstudy replay` runs one of them."
        )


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
        with _bar(size(chunks), size(chunks) - queue.remaining, progress) as bar:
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
                    conditions = [
                        c.condition for c in folder.conditions if method in c.fingerprints
                    ]
                    refuse_if_always_raising(method, conditions, first)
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
            import simstudy.performance.summarize  # noqa: F401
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
