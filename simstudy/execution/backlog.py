"""Cut the missing work into pieces, and find the replications that kill their workers."""

import time
from collections import Counter, deque
from collections.abc import Iterable
from itertools import chain, groupby, islice

from simstudy.execution import inputs
from simstudy.execution.gaps import Gap, size
from simstudy.execution.pieces import Outcome, Piece
from simstudy.store.parquet import Inputs

_MOST_REPLICATIONS = 50_000
_LEAST_SECONDS = 0.2  # so that the end of a run is not a shower of tiny files
_SECONDS = 2.0, 45.0  # a piece's time: short while a run is young, and never near a minute
_PARTS = 8
_IN_A_ROW = 6  # fatal replications; if half of all are fatal, that is seldom chance
_IN_A_ROW_AFTER_SUCCESS = 20
_HOPELESS_CONDITIONS = 3


class Backlog:
    """The work that no worker has at present."""

    def __init__(self, gaps: Iterable[Gap]) -> None:
        self._gaps = deque(gaps)
        self._suspects: deque[list[Gap]] = deque()  # parts of pieces whose workers died
        self._began = time.monotonic()
        self._deaths: Counter[tuple[str, int]] = Counter()  # by fingerprint and replication
        self._hopeless: dict[str, str] = {}  # the method of each fingerprint that was given up
        self._survived: set[str] = set()  # the fingerprints of which something was computed
        self.inputs: Inputs = {}
        self.remaining = size(self._gaps)
        self.pace: float | None = None
        self.working: set[str] = set()
        self.fatal: list[Gap] = []

    def __bool__(self) -> bool:
        return bool(self._gaps or self._suspects)

    def take(self, workers: int, seconds: float | None = None) -> Piece:
        """The next piece. They get smaller towards the end, so that workers finish together."""
        least, most = _SECONDS
        seconds = seconds or min(max(least, (time.monotonic() - self._began) / 4), most)
        if self._suspects:
            return Piece(self._suspects.popleft(), seconds, self.pace, self.inputs)
        count = self.remaining // (2 * workers) if workers > 1 else self.remaining
        if self.pace:
            count = int(min(max(count, _LEAST_SECONDS / self.pace), 4 * seconds / self.pace))
        gaps = _cut(self._gaps, min(max(1, count), _MOST_REPLICATIONS))
        return Piece(gaps, seconds, self.pace, self.inputs)

    def has_last_try(self, running: Iterable[Piece]) -> bool:
        """Whether the next piece, or a running one, will be named as fatal if its worker dies."""
        pieces = chain(islice(self._suspects, 1), (piece.gaps for piece in running))
        return bool(self._deaths) and any(
            self._deaths[fingerprint, gap.replications.start]
            for gap, *_ in pieces
            for fingerprint in gap.fingerprints.values()
        )

    def finished(self, outcome: Outcome) -> None:
        self._gaps.extendleft(reversed(self._hopeful(outcome.left)))
        self.remaining -= outcome.done
        self.pace = outcome.pace
        self.working |= outcome.working
        self._survived |= outcome.fingerprints
        self.inputs = inputs.joined(self.inputs, outcome.inputs)

    def died(self, piece: Piece) -> None:
        """Try the piece again in smaller parts, down to one method on one replication, twice."""
        gaps = deque(piece.gaps)
        if (count := size(gaps)) > 1:
            parts = [_cut(gaps, -(-count // _PARTS)) for _ in range(_PARTS)]
        elif len((gap := gaps[0]).fingerprints) > 1:
            parts = [[gap._replace(fingerprints={m: f})] for m, f in gap.fingerprints.items()]
            self.remaining += len(parts) - 1
        else:
            parts = [[gap]] if self._deserves_another_try(gap) else []
        self._suspects = deque(filter(None, map(self._hopeful, [*parts, *self._suspects])))

    def _deserves_another_try(self, gap: Gap) -> bool:
        [(method, fingerprint)], number = gap.fingerprints.items(), gap.replications.start
        self._deaths[fingerprint, number] += 1
        if self._deaths[fingerprint, number] < 2:
            return True
        self.fatal.append(gap)
        self.remaining -= 1
        most = _IN_A_ROW_AFTER_SUCCESS if fingerprint in self._survived else _IN_A_ROW
        near = (self._deaths[fingerprint, n] >= 2 for n in range(number - most + 1, number + most))
        if any(fatal and len([*row]) >= most for fatal, row in groupby(near)):
            self._hopeless[fingerprint] = method
            self._gaps = deque(self._hopeful(self._gaps))
        return False

    def _hopeful(self, gaps: Iterable[Gap]) -> list[Gap]:
        """Leave a method out of a condition where neighbouring replications are all fatal.

        One that has come to that in several conditions, and has never worked, is left out of all.
        """
        if not self._hopeless:
            return list(gaps)
        lost = {m for m, n in Counter(self._hopeless.values()).items() if n >= _HOPELESS_CONDITIONS}
        lost -= self.working
        kept = []
        for gap in gaps:
            methods = gap.fingerprints.items()
            if left := {m: f for m, f in methods if m not in lost and f not in self._hopeless}:
                kept.append(gap._replace(fingerprints=left))
            else:
                self.remaining -= len(gap.replications)
        return kept


def _cut(gaps: deque[Gap], count: int) -> list[Gap]:
    """Take `count` replications, or all that there are, from the front of `gaps`."""
    taken = []
    while gaps and count > 0:
        gap = gaps.popleft()
        if len(gap.replications) > count:
            gaps.appendleft(gap.part(count, None))
        taken.append(gap.part(None, count))
        count -= len(gap.replications)
    return taken
