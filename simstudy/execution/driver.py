"""Hand the missing work to workers, piece by piece, until none is left."""

import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from importlib import import_module
from typing import Any

from tqdm import tqdm

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution import room
from simstudy.execution.backlog import Backlog
from simstudy.execution.gaps import Gap, size
from simstudy.execution.pieces import Outcome, Parcel, Piece, compute, constant_error, has_own_code
from simstudy.execution.rechecking import recheck
from simstudy.execution.workers import Processes, Workers, in_a_process
from simstudy.store.folder import Folder, save
from simstudy.user_functions.pickling import Unsendable

_PILOT_SECONDS = 0.1
_WORTH_WORKERS_SECONDS = 2.0  # of work; starting them takes about half of that


class Incomplete(RuntimeError):
    """A run has ended without storing all that it was asked for."""


class WorkersKeepDying(Incomplete):
    """Some replications kill every worker that tries them. All the others are stored."""

    def __init__(self, fatal: list[Gap]) -> None:
        named = "".join(f"\n  {gap}" for gap in fatal[:12]) + "\n  ..." * (len(fatal) > 12)
        super().__init__(
            "these kill the worker that runs them, by a crash or for lack of memory "
            f"({size(fatal):,} in all):{named}\n"
            "They are left out, as is the rest of a condition in which several in a row do so. "
            "`simstudy status` shows what is missing, and `simstudy replay` runs one of them."
        )


def workers_for(design: Design, count: int, scheduler: Any = None, here: bool = False) -> Workers:
    """Users' code runs in other processes.

    A design built in Python stays in this one, where a debugger can reach it, if it is wanted
    `here` or cannot be sent, and has no time limit.
    """
    limited = any(getattr(part, "time_limit", None) for part in design.parts.values())
    if scheduler is not None:
        return _dask_workers(design, scheduler, limited)
    if count > 1 or limited or (design.source and has_own_code(design)):
        return Processes(design, count)
    if has_own_code(design) and not here:
        with suppress(Unsendable):
            Parcel.of(design)
            return Processes(design, count)
    return Workers(design)


def _dask_workers(design: Design, scheduler: Any, limited: bool) -> Workers:
    from simstudy.execution.dask_workers import DaskWorkers

    class Limited(DaskWorkers):
        def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            return super().submit(in_a_process, function, *arguments)

    return (Limited if limited else DaskWorkers)(design, scheduler)


def fill(folder: Folder, gaps: list[Gap], workers: Workers, progress: bool) -> list[Gap]:
    """Record the folder's request, and compute `gaps`. Returns those that kill workers."""
    backlog = Backlog(gaps)
    # A short run of our own code starts no process. The pilot compiles the kernels for everyone.
    begin_here = not workers.started and not has_own_code(workers.design)
    first = Workers(workers.design) if begin_here else workers
    if pilot := run_pilot(folder, gaps, backlog, first):
        folder.record()
        save(folder.path, pilot.files)
    elif not gaps:
        folder.record()
    if backlog:
        with _bar(size(gaps), size(gaps) - backlog.remaining, progress) as bar:
            if begin_here:
                _work_while_brief(folder, backlog, first)
            _work_off(folder, backlog, workers, bar)
    return backlog.fatal


def run_pilot(folder: Folder, gaps: list[Gap], backlog: Backlog, first: Workers) -> Outcome | None:
    """Compute a little without storing it, and refuse a run that is bound to fail."""
    if backlog:
        recheck(folder, first)
        backlog.inputs = folder.inputs or {}
    while backlog:
        piece = backlog.take(1, _PILOT_SECONDS)
        if outcome := _collect(first.submit(compute, piece, None), piece, backlog, first):
            for method in {m for gap in gaps for m in gap.fingerprints} - outcome.working:
                if not _has_worked(folder, method):
                    conditions = [
                        c.condition for c in folder.conditions if method in c.fingerprints
                    ]
                    refuse_if_always_raising(method, conditions, first)
            room.check_gaps(folder.path, gaps, outcome.bytes_each)
            return outcome
    return None


def _has_worked(folder: Folder, method: str) -> bool:
    stored = (s for c in folder.conditions for s in folder.segments(c.fingerprints.get(method, "")))
    return any(s.flagged.get(str(Status.ERROR), 0) < len(s.replications) for s in stored)


def refuse_if_always_raising(method: str, conditions: list[Condition], workers: Workers) -> None:
    """Failing in one corner of a design is a result, so other corners are tried too."""
    corners = [conditions[i] for i in sorted({0, len(conditions) // 2, len(conditions) - 1})]
    with suppress(*workers.death):
        if (error := workers.submit(constant_error, method, corners).result()) is not None:
            raise InputError(
                f"methods.{method}: all of the first replications raised an error. "
                f"At {corners[0]}:\n{error.rstrip()}"
            )


def _work_while_brief(folder: Folder, backlog: Backlog, here: Workers) -> None:
    end = time.monotonic() + _WORTH_WORKERS_SECONDS
    while backlog and time.monotonic() + backlog.remaining * (backlog.pace or 0) < end:
        backlog.finished(here.submit(compute, backlog.take(1, 1.0), folder.path).result())


def _work_off(folder: Folder, backlog: Backlog, workers: Workers, bar: tqdm) -> None:
    target = folder.path.absolute() if workers.sees_folder else None
    running: dict[Future[Outcome], Piece] = {}
    while backlog or running:
        slots = workers.slots
        while backlog and len(running) < slots:
            if running and workers.shares_workers and backlog.has_last_try(running.values()):
                break  # it runs alone, so as not to be blamed for a neighbour
            piece = backlog.take(slots)
            running[workers.submit(compute, piece, target)] = piece
        if workers.slots > 1:  # now, while no worker has to wait for it
            import_module("simstudy.performance.summarize")
        for call in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            if outcome := _collect(call, running.pop(call), backlog, workers):
                save(folder.path, outcome.files)
        bar.update(bar.total - backlog.remaining - bar.n)
    bar.update(bar.total - backlog.remaining - bar.n)


def _collect(
    call: Future[Outcome], piece: Piece, backlog: Backlog, workers: Workers
) -> Outcome | None:
    try:
        outcome = call.result()
    except workers.death:
        with tqdm.external_write_mode(sys.stderr):
            warnings.warn("a worker died; its piece is tried again in parts", stacklevel=1)
        backlog.died(piece)
        return None
    backlog.finished(outcome)
    return outcome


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
