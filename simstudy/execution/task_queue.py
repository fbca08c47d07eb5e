"""Cut the missing work into tasks, and find the replications that kill their workers."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from itertools import chain, groupby, islice

from simstudy.execution import inputs
from simstudy.execution.chunks import Chunk, size
from simstudy.execution.task import Task, TaskResult
from simstudy.store.parquet import Inputs

_MOST_REPLICATIONS = 50_000
_LEAST_SECONDS = 0.2  # so that a run does not end in many tiny files
_SECONDS = 2.0, 45.0  # a task's time: short while a run is young, and never near a minute
_PARTS = 8
_IN_A_ROW = 6  # fatal replications, after which a method is given up in that condition
_IN_A_ROW_AFTER_SUCCESS = 20
_CONDITIONS_GIVEN_UP = 3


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
        self.remaining = size(self._chunks)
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
        chunks = _cut(self._chunks, min(max(1, count), _MOST_REPLICATIONS))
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
        if (count := size(chunks)) > 1:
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


def _cut(chunks: deque[Chunk], count: int) -> list[Chunk]:
    """Take `count` replications, or all that there are, from the front of `chunks`."""
    taken = []
    while chunks and count > 0:
        chunk = chunks.popleft()
        if len(chunk.replications) > count:
            chunks.appendleft(chunk.part(count, None))
        taken.append(chunk.part(None, count))
        count -= len(chunk.replications)
    return taken
