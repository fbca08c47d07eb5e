"""The work that a results folder still lacks."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from simstudy.design.factors import Condition
from simstudy.store import spans
from simstudy.store.folder import Folder
from simstudy.store.plan import PlannedCondition


class Chunk(NamedTuple):
    """Consecutive replications of one condition that the same methods have yet to fit."""

    condition: Condition
    replications: range
    fingerprints: dict[str, str]  # by method

    def part(self, start: int | None, stop: int | None) -> "Chunk":
        return self._replace(replications=self.replications[start:stop])

    def __str__(self) -> str:
        first, last = self.replications.start + 1, self.replications.stop
        which = f"replication {last}" if first == last else f"replications {first} to {last}"
        return f"{', '.join(self.fingerprints)} on {which} at {self.condition}"


def whole(asked: PlannedCondition, stored: PlannedCondition) -> Chunk:
    """All that one request asks of a condition, under the fingerprints that its folder has."""
    fingerprints = {method: stored.fingerprints[method] for method in asked.fingerprints}
    return Chunk(asked.condition, range(max(asked.replications.values())), fingerprints)


def missing(folder: Folder, wanted: Iterable[Chunk]) -> Iterator[Chunk]:
    """The parts of `wanted` that are not stored."""
    for chunk in wanted:
        lacks = {
            method: spans.without(chunk.replications, (s.replications for s in folder.segments(f)))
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


def size(chunks: Iterable[Chunk]) -> int:
    """The number of data sets to draw."""
    return sum(len(chunk.replications) for chunk in chunks)
