"""What a worker does: compute a task of work for a limited time, and store what it has."""

import pickle
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from simstudy import registry
from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates, Status
from simstudy.core.streams import BLOCK
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution import inputs
from simstudy.execution.chunks import Chunk
from simstudy.execution.hangs import Hangs
from simstudy.execution.simulate import simulate
from simstudy.store import parquet, provenance
from simstudy.store.combining import changed_input
from simstudy.store.folder import save
from simstudy.store.parquet import Inputs
from simstudy.user_functions import marker, watching
from simstudy.user_functions.pickling import with_users_code

_STEP_SECONDS = 1.0  # between looks at the clock
_GROWTH = 16
_MOST_BYTES = 24_000_000
_TRIAL_REPLICATIONS = 10

# Dask's workers may have threads, and users' code need not be safe to load or run in them.
_ONE_THREAD = threading.RLock()
_HANGS = Hangs()


def has_own_code(design: Design) -> bool:
    """Whether the user wrote the population or a method, which might then do anything."""
    return any(map(registry.is_own, design.parts.values()))


class PickledDesign(NamedTuple):
    """A design on its way to workers."""

    pickled: bytes
    own_code: bool
    software: tuple[str, str]
    token: str  # of the run, for workers that outlive it

    @classmethod
    def of(cls, design: Design) -> "PickledDesign":
        pickled = with_users_code(design, [type(part) for part in design.parts.values()])
        return cls(pickled, has_own_code(design), _software(), uuid.uuid4().hex)


@lru_cache(maxsize=4)
def _unpacked(pickled: PickledDesign) -> Design:
    if pickled.software != _software():
        raise InputError(
            "a worker has another version of simstudy, or a NumPy that draws other random "
            "numbers; install the same versions everywhere"
        )
    return pickle.loads(pickled.pickled)


def _software() -> tuple[str, str]:
    return version("simstudy"), provenance.random_numbers()


class Task(NamedTuple):
    """Work for one worker. What does not fit into `seconds` is handed back."""

    chunks: list[Chunk]
    seconds: float
    pace: float | None = None  # seconds per replication, as last seen
    inputs: Inputs | None = None  # that the run has used so far


@dataclass
class TaskResult:
    """What became of a task."""

    left: list[Chunk]
    pace: float | None
    done: int = 0
    bytes_each: dict[str, float] = field(default_factory=dict)  # per replication, by method
    working: set[str] = field(default_factory=set)  # the methods that did not only raise
    files: dict[str, bytes] = field(default_factory=dict)  # unless the worker has stored them
    fingerprints: set[str] = field(default_factory=set)  # of which something was computed
    inputs: Inputs = field(default_factory=dict)


def compute(design: Design | PickledDesign, task: Task, folder: Path | None) -> TaskResult:
    """Work on `task`. Store the results in `folder`, or else return their files."""
    _reuse_memory()
    with unpacked(design) as design, threadpool_limits(1):
        segments, result = _compute(design, task)
        result.inputs = _unchanged_inputs(design, task.inputs or {})
    for segment in segments:
        count = len(segment.replications)
        result.fingerprints.add(segment.fingerprint)
        result.bytes_each[segment.method] = parquet.stored_bytes(segment.estimates) / count
        if (segment.estimates.status != Status.ERROR).any():
            result.working.add(segment.method)
    if folder:
        save(folder, parquet.encode(segments, result.inputs))
    else:
        result.files = parquet.encode(segments, result.inputs)
    return result


def _unchanged_inputs(design: Design, known: Inputs) -> Inputs:
    seen = inputs.seen(design)
    used = inputs.joined(known, seen)
    if changes := [changed_input(*found) for found in inputs.changed(design, used, seen)]:
        raise InputError(
            f"{changes[0]} since the run began. It is stopped, so that no results are mixed; "
            "undo the change to go on"
        )
    return used


def _reuse_memory() -> None:
    """Have glibc keep freed arrays for the next batch, which spares a page fault per 4 kB.

    It raises its thresholds to the largest block that it has seen freed, up to 32 MB.
    """
    np.empty(32_000_000, np.uint8)


def opened(design: Design | PickledDesign) -> Design:
    if not isinstance(design, PickledDesign):
        return design
    if design.own_code:
        watching.begin(design.token)
    return _unpacked(design)


@contextmanager
def unpacked(design: Design | PickledDesign) -> Iterator[Design]:
    """The design, for the time in which its code is run."""
    if not (design.own_code if isinstance(design, PickledDesign) else has_own_code(design)):
        yield opened(design)
        return
    is_watched = not isinstance(marker.buffer, bytearray)  # by the process that started this one
    with _ONE_THREAD, nullcontext() if is_watched else _HANGS.noticed_here():
        yield opened(design)


def _compute(design: Design, task: Task) -> tuple[list[parquet.SegmentEstimates], TaskResult]:
    # The cost of a replication with rows can be anything, so each condition is felt out first.
    wary = has_own_code(design) or any(m.needs_rows for m in design.built_methods.values())
    clock = _Clock(task, first_step=4 if wary else 10 * BLOCK)
    segments: list[parquet.SegmentEstimates] = []
    left, done = [], 0
    for chunk in task.chunks:
        steps = clock.steps(design, chunk) if clock.running else []
        count = sum(len(next(iter(step.values()))) for step in steps)
        for method, fingerprint in chunk.fingerprints.items() if steps else ():
            estimates = Estimates.join([step[method] for step in steps])
            span = chunk.replications[:count]
            segments.append(
                parquet.SegmentEstimates(
                    method, chunk.condition.levels, fingerprint, span, estimates
                )
            )
        done += count
        if count < len(chunk.replications):
            left.append(chunk.part(count, None))
    return segments, TaskResult(left, clock.pace, done)


class _Clock:
    """Takes replications in steps of about a second, until the task's time or room is used."""

    def __init__(self, task: Task, first_step: int) -> None:
        self.pace, self._first_step = task.pace, first_step
        self._seconds_left, self._bytes_left = task.seconds, _MOST_BYTES

    @property
    def running(self) -> bool:
        return self._seconds_left > 0 and self._bytes_left > 0

    def steps(self, design: Design, chunk: Chunk) -> list[dict[str, Estimates]]:
        steps = []
        todo, most = chunk.replications, self._first_step
        while todo and self.running:
            step = self._next_step(todo, most, design.built_population.drawn_together)
            began = _now()
            steps.append(simulate(design, chunk.condition, step, chunk.fingerprints))
            spent = max(_now() - began, 1e-9)
            # The first replication of a run pays for imports and compiling, and is not counted.
            self._seconds_left -= spent if self.pace else 0
            self._bytes_left -= sum(map(parquet.stored_bytes, steps[-1].values()))
            self.pace = spent / len(step)
            todo, most = todo[len(step) :], min(_GROWTH * len(step), 100 * BLOCK)
        return steps

    def _next_step(self, todo: range, most: int, together: int) -> range:
        seconds = min(_STEP_SECONDS, self._seconds_left)
        count = max(1, min(most, int(seconds / self.pace))) if self.pace else 1
        if BLOCK <= count < len(todo):  # blocks are drawn whole, so end with one
            count -= (todo.start + count) % BLOCK
        return todo[: count + -(todo.start + count) % together]


def _now() -> float:
    """A call that is skipped at its time limit counts as having taken that long."""
    return time.perf_counter() + marker.seconds_skipped


def constant_error(
    design: Design | PickledDesign, method: str, conditions: list[Condition]
) -> str | None:
    """The first traceback, if `method` raises on all of these conditions' first replications."""
    tracebacks = []
    with unpacked(design) as design:
        first = range(min(design.replications, _TRIAL_REPLICATIONS))
        for condition, part in product(conditions, filter(None, [first[:1], first[1:]])):
            found = simulate(design, condition, part, [method])[method]
            if (found.status != Status.ERROR).any():
                return None
            tracebacks.append("" if found.errors is None else found.errors[0])
    return tracebacks[0]
