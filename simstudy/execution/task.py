"""The units of work, chunks and tasks, and how a worker computes and stores a task."""

import sys
import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from simstudy.core.allocation import reuse_memory
from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates, Status
from simstudy.core.streams import BLOCK
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.execution import inputs
from simstudy.execution.pickled_design import has_own_code
from simstudy.execution.pooling import simulate_pooled
from simstudy.execution.simulate import simulate
from simstudy.kernels.lanes import WIDTH
from simstudy.store import parquet
from simstudy.store.combining import changed_input
from simstudy.store.folder import Folder, save
from simstudy.store.parquet import Inputs
from simstudy.user_functions import marker

_STEP_SECONDS = 1.0  # between looks at the clock
_LANE_SECONDS = 15.0  # a step may take this long in order to fill a kernel's lanes
_GROWTH = 16
_MOST_BYTES = 24_000_000
_SEGMENT_BYTES = 5000  # of Python's objects, for each method in each condition


class Chunk(NamedTuple):
    """Consecutive replications of one condition that the same methods are to fit."""

    condition: Condition
    replications: range
    fingerprints: dict[str, str]  # by method

    def part(self, start: int | None, stop: int | None) -> "Chunk":
        return Chunk(self.condition, self.replications[start:stop], self.fingerprints)

    def __str__(self) -> str:
        first, last = self.replications.start + 1, self.replications.stop
        which = f"replication {last}" if first == last else f"replications {first} to {last}"
        return f"{', '.join(self.fingerprints)} on {which} at {self.condition}"


def missing(folder: Folder, wanted: Iterable[Chunk]) -> Iterator[Chunk]:
    """The parts of `wanted` that are not stored."""
    for chunk in wanted:
        lacks = {
            method: _without(chunk.replications, (s.replications for s in folder.segments(f)))
            for method, f in chunk.fingerprints.items()
        }
        starts = {(span.start, method) for method, found in lacks.items() for span in found}
        stops = {(span.stop, method) for method, found in lacks.items() for span in found}
        methods: dict[str, str] = {}
        for start, stop in pairwise(sorted({edge for edge, _ in starts | stops})):
            methods = {
                m: fingerprint
                for m, fingerprint in chunk.fingerprints.items()
                if (start, m) in starts or (m in methods and (start, m) not in stops)
            }
            if methods:
                yield Chunk(chunk.condition, range(start, stop), methods)


def _without(whole: range, parts: Iterable[range]) -> list[range]:
    """What is left of `whole` when `parts`, which may overlap, are taken away."""
    left, start = [], whole.start
    for part in sorted(parts, key=lambda part: part.start):
        left.append(range(start, min(part.start, whole.stop)))
        start = max(start, part.stop)
    return [span for span in [*left, range(start, whole.stop)] if span]


def total_replications(chunks: Iterable[Chunk]) -> int:
    """The number of data sets to draw."""
    return sum(len(chunk.replications) for chunk in chunks)


class Task(NamedTuple):
    """A piece of work for one worker. What does not fit into `seconds` is handed back."""

    chunks: list[Chunk]
    seconds: float
    pace: float | None = None  # seconds per replication, as last seen
    inputs: Inputs | None = None  # that the run has used so far


@dataclass
class TaskResult:
    """What a worker did of a task, and the chunks that are `left`."""

    left: list[Chunk]
    pace: float | None
    done: int = 0
    bytes_each: dict[str, float] = field(default_factory=dict)  # per replication, by method
    working: set[str] = field(default_factory=set)  # the methods that did not only raise
    files: parquet.Files = field(default_factory=dict)  # unless the worker has stored them
    fingerprints: set[str] = field(default_factory=set)  # of which something was computed
    inputs: Inputs = field(default_factory=dict)


def compute(design: Design, task: Task, folder: Path | None) -> TaskResult:
    """Work on `task`. Store the results in `folder`, or else return their files."""
    reuse_memory()
    with _thread_pools(len(sys.modules)).limit(limits=1):
        segments, result = _compute(design, task)
    result.inputs = _unchanged_inputs(design, task.inputs or {})
    for segment in segments:
        result.fingerprints.add(segment.fingerprint)
        is_known = segment.method in result.working
        if not is_known and (segment.estimates.status != Status.ERROR.value).any():
            result.working.add(segment.method)
    for method, last in {segment.method: segment for segment in segments}.items():
        result.bytes_each[method] = parquet.row_bytes(last.estimates)
    encoded = parquet.encode(segments, result.inputs)
    if folder:
        save(folder, encoded)
    else:
        result.files = encoded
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


@lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> ThreadpoolController:
    """Those of the loaded libraries. The search is slow, and is repeated only after an import."""
    return ThreadpoolController()


def _compute(design: Design, task: Task) -> tuple[list[parquet.SegmentEstimates], TaskResult]:
    # The cost of a replication with rows can be anything, so each condition starts with a few.
    methods = (design.method_at(m, c.condition) for c in task.chunks for m in c.fingerprints)
    distinct = {id(method): method for method in methods}.values()
    own_code = has_own_code(design)
    wary = own_code or any(m.needs_rows or m.resampling for m in distinct)
    clock = _Clock(task, 4 if wary else 10 * BLOCK, 0 if own_code else _LANE_SECONDS)
    segments: list[parquet.SegmentEstimates] = []
    left, done = [], 0
    for chunk, steps in clock.worked(design, task.chunks, may_pool=not wary):
        if not steps:
            left.append(chunk)
            continue
        count = sum(len(next(iter(step.values()))) for step in steps)
        span, levels = chunk.replications[:count], chunk.condition.levels
        for method, fingerprint in chunk.fingerprints.items():
            estimates = Estimates.join([step[method] for step in steps])
            segments.append(parquet.SegmentEstimates(method, levels, fingerprint, span, estimates))
        done += count
        if count < len(chunk.replications):
            left.append(chunk.part(count, None))
    return segments, TaskResult(left, clock.pace, done)


class _Clock:
    """Takes replications in steps of about a second, until the task's time or room is used."""

    def __init__(self, task: Task, first_step: int, lane_seconds: float) -> None:
        self._lane_seconds = lane_seconds
        self.pace, self._first_step = task.pace, first_step
        self._seconds_left, self._bytes_left = task.seconds, _MOST_BYTES
        self._row_bytes: dict[Hashable, int] = {}  # by the estimates' form

    @property
    def running(self) -> bool:
        return self._seconds_left > 0 and self._bytes_left > 0

    def worked(
        self, design: Design, chunks: list[Chunk], may_pool: bool
    ) -> Iterator[tuple[Chunk, list[dict[str, Estimates]]]]:
        """Each chunk with the results of its steps, which are none once the task is over."""
        waiting = deque(chunks)
        while waiting:
            pooled = []
            if may_pool and (most := self._room_for_pool(waiting)):
                began = _now()
                pooled = simulate_pooled(design, waiting, most)
                may_pool = len(pooled) > 1  # or else each chunk would be looked at twice
                self._count(began, pooled)
            for results in pooled:
                yield waiting.popleft(), [results]
            if not pooled:
                yield (chunk := waiting.popleft()), self._steps(design, chunk)

    def _room_for_pool(self, waiting: deque[Chunk]) -> int:
        """The replications in a step, if that holds the next two chunks."""
        if not (self.running and self.pace and len(waiting) > 1):
            return 0
        most = min(self._first_step, int(min(_STEP_SECONDS, self._seconds_left) / self.pace))
        return most if total_replications(islice(waiting, 2)) <= most else 0

    def _steps(self, design: Design, chunk: Chunk) -> list[dict[str, Estimates]]:
        steps = []
        todo, most = chunk.replications, self._first_step
        while todo and self.running:
            step = self._next_step(todo, most, design.built_population.drawn_together)
            began = _now()
            steps.append(simulate(design, chunk.condition, step, chunk.fingerprints))
            self._count(began, steps[-1:])
            todo, most = todo[len(step) :], min(_GROWTH * len(step), 100 * BLOCK)
        return steps

    def _count(self, began: float, results: list[dict[str, Estimates]]) -> None:
        """Take the time and the room of one step's results."""
        if not results:
            return
        spent = max(_now() - began, 1e-9)
        # The first replication of a run pays for imports and compiling, and is not counted.
        self._seconds_left -= spent if self.pace else 0
        count = sum(len(next(iter(own.values()))) for own in results)
        for estimates in results[0].values():  # pooled results are all of one form
            if (form := estimates.form) not in self._row_bytes:
                self._row_bytes[form] = parquet.row_bytes(estimates)
            self._bytes_left -= len(results) * _SEGMENT_BYTES + count * self._row_bytes[form]
        self.pace = spent / count

    def _next_step(self, todo: range, most: int, together: int) -> range:
        seconds = min(_STEP_SECONDS, self._seconds_left)
        count = max(1, min(most, int(seconds / self.pace))) if self.pace else 1
        if self.pace:
            count = max(count, min(most, WIDTH, int(self._lane_seconds / self.pace)))
        if BLOCK <= count < len(todo):  # blocks are drawn whole, so end with one
            count -= (todo.start + count) % BLOCK
        to_end_of_batch = -(todo.start + count) % together
        return todo[: count + to_end_of_batch]


def _now() -> float:
    """A call that is skipped at its time limit counts as having taken that long."""
    return time.perf_counter() + marker.seconds_skipped
