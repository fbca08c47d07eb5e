"""The unit of work, a chunk of replications, and the chunks that a results folder lacks."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from simstudy.design.factors import Condition
from simstudy.store.folder import Folder


class Chunk(NamedTuple):
    """Consecutive replications of one condition that the same methods are to fit."""

    condition: Condition
    replications: range
    fingerprints: dict[str, str]  # by method

    def part(self, start: int | None, stop: int | None) -> "Chunk":
        return self._replace(replications=self.replications[start:stop])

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


def size(chunks: Iterable[Chunk]) -> int:
    """The number of data sets to draw."""
    return sum(len(chunk.replications) for chunk in chunks)
