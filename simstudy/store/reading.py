"""Stream stored estimates in batches of conditions, small enough to hold in memory."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Estimates
from simstudy.store import files, parquet
from simstudy.store.parquet import Segment
from simstudy.store.plan import PlannedCondition

_BATCH_BYTES = 20_000_000

Located = tuple[PlannedCondition, dict[str, list[Segment]]]
"""A condition, and where each method's estimates are."""


class StoredEstimates(NamedTuple):
    """One method's estimates in one condition. Replications count from 0, and ascend."""

    replications: np.ndarray
    estimates: Estimates


@dataclass(frozen=True)
class Batch:
    """Neighbouring conditions. It can be sent to another process, and read there."""

    located: list[Located]

    def __iter__(self) -> Iterator[tuple[PlannedCondition, dict[str, StoredEstimates]]]:
        """Each condition, with the methods that have stored something. Files are verified."""
        read = _read([s for _, found in self.located for s in _all(found)])
        for planned, found in self.located:
            stored = {m: _joined(found[m], planned.replications[m], read) for m in found}
            yield planned, {method: own for method, own in stored.items() if own is not None}


def batches(located: Iterable[Located]) -> Iterator[Batch]:
    """Cut between files where that is possible, so that few of them are read twice."""
    batch: list[Located] = []
    size = 0
    paths: set[Path] = set()
    for planned, found in located:
        own = {segment.path for segment in _all(found)}
        if size > _BATCH_BYTES * (2 if own & paths else 1):
            yield Batch(batch)
            batch, size = [], 0
        batch.append((planned, found))
        paths = own
        for method, segments in found.items():
            width = 32 + 16 * len(planned.estimands[method])
            size += sum(2000 + width * len(segment.replications) for segment in segments)
    if batch:
        yield Batch(batch)


def once_each(segments: Iterable[Segment], planned: int) -> Iterator[tuple[Segment, range]]:
    """The part of each segment to use, so that no planned replication is counted twice."""
    start = 0
    for segment in sorted(segments, key=lambda s: (s.replications.start, -s.replications.stop)):
        span = segment.replications
        if part := range(max(span.start, start), min(span.stop, planned)):
            yield segment, part
            start = part.stop


def _all(found: dict[str, list[Segment]]) -> list[Segment]:
    return [segment for segments in found.values() for segment in segments]


def _read(segments: list[Segment]) -> dict[tuple[Path, int], Estimates]:
    """The whole of each segment whose file is intact, by path and first row."""
    by_file = defaultdict(list)
    for segment in segments:
        by_file[segment.path].append(segment)
    found = {}
    for path, wanted in by_file.items():
        if (content := files.read_intact(path)) is None:
            warnings.warn(damage(path), stacklevel=1)
            continue
        whole = Estimates.from_columns(parquet.decode(content))
        # A slice would keep the whole file in memory for the sake of a small part.
        few = 2 * sum(len(segment.replications) for segment in wanted) < len(whole)
        for segment in wanted:
            rows = segment.row, segment.row + len(segment.replications)
            found[path, segment.row] = whole.take(np.arange(*rows) if few else slice(*rows))
    return found


def _joined(
    segments: list[Segment], planned: int, read: dict[tuple[Path, int], Estimates]
) -> StoredEstimates | None:
    """The segments that were `read` are taken out of it, so that they are not held twice."""
    intact = [segment for segment in segments if (segment.path, segment.row) in read]
    own = {(s.path, s.row): read.pop((s.path, s.row)) for s in intact}
    if not (parts := list(once_each(intact, planned))):
        return None
    estimates = []
    for segment, part in parts:
        whole, first = own[segment.path, segment.row], segment.replications.start
        rows = slice(part.start - first, part.stop - first)
        estimates.append(whole if part == segment.replications else whole.take(rows))
    numbers = np.concatenate([np.arange(part.start, part.stop) for _, part in parts])
    return StoredEstimates(numbers, Estimates.join(estimates))


def damage(path: Path) -> str:
    return f"{path} is truncated or altered, and is left out. Run the design again to replace it."
