"""What ROC models are fitted to: scores, and each person's cell, and which curves they allow."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.sample import ONE_GROUP, Moments, Rows, moments_of
from simstudy.kernels.compiling import kernel


class CurveLayout(NamedTuple):
    """There is a curve for each score in each stratum: a group within a cluster."""

    scores: tuple[str, ...]
    clusters: tuple[str, ...] = ONE_GROUP
    groups: tuple[str, ...] = ONE_GROUP

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.scores), len(self.clusters), len(self.groups)

    @property
    def strata(self) -> int:
        return len(self.clusters) * len(self.groups)

    @property
    def curves(self) -> list[tuple[str, ...]]:
        """Each curve's score, cluster and group, in the order of every array of curves."""
        return list(itertools.product(*self))

    def subscript(self, *labels: str) -> str:
        """`[IS,female]` from a score, a cluster and a group, less those that never vary."""
        kept = [label for label, axis in zip(labels, self, strict=True) if label and len(axis) > 1]
        return f"[{','.join(kept)}]" if kept else ""


@dataclass(frozen=True)
class Scores:
    """A batch of data sets. A higher score points to the positive class."""

    layout: CurveLayout
    values: np.ndarray  # (reps, scores, rows)
    cell: np.ndarray  # (reps, rows) int32: 2 * stratum + class, or -1 for a row left out
    rng: Callable[[int], np.random.Generator]  # the random numbers of one replication

    def __len__(self) -> int:
        return len(self.cell)

    def moments(self, values: np.ndarray | None = None) -> Moments:
        """Each cell's moments: of the scores, or of other `values` shaped like them."""
        values = self.values if values is None else values
        return moments_of(Rows(values.mT, self.cell), 2 * self.layout.strata)

    @cached_property
    def ranges(self) -> np.ndarray:
        """Each class's count, lowest and highest score: (3, reps, scores, strata, 2)."""
        ranges = _ranges(self.values, self.cell, 2 * self.layout.strata)
        return ranges.reshape(*ranges.shape[:3], -1, 2)

    def of_curve(self, position: int, curve: int) -> tuple[np.ndarray, np.ndarray]:
        """One curve's scores in one data set, and whether each belongs to a positive."""
        score, stratum = divmod(curve, self.layout.strata)
        inside = self.cell[position] // 2 == stratum
        return self.values[position, score, inside], self.cell[position, inside] % 2 == 1


@kernel
def _ranges(values: np.ndarray, cell: np.ndarray, cells: int) -> np.ndarray:
    reps, scores, _ = values.shape
    ranges = np.zeros((3, reps, scores, cells))
    ranges[1], ranges[2] = np.inf, -np.inf
    for r in range(reps):
        for s in range(scores):
            for row, c in enumerate(cell[r]):
                if c >= 0:
                    ranges[0, r, s, c] += 1
                    ranges[1, r, s, c] = min(ranges[1, r, s, c], values[r, s, row])
                    ranges[2, r, s, c] = max(ranges[2, r, s, c], values[r, s, row])
    return ranges


def screen(ranges: np.ndarray, needs_spread: bool = False) -> np.ndarray:
    """Each curve's status (reps, curves) from `Scores.ranges`.

    A variance needs two people in each class. With `needs_spread`, their scores must differ.
    """
    count, low, high = ranges.reshape(3, ranges.shape[1], -1, 2)
    faults = {
        Status.ONE_CLASS: count.min(-1) < 2,
        Status.INVALID_DATA: np.isinf(low.min(-1)) | np.isinf(high.max(-1)),
        Status.CONSTANT_SCORE: (low.min(-1) == high.max(-1)) | needs_spread & (low == high).any(-1),
    }
    return np.select(list(faults.values()), list(faults), Status.OK).astype(np.int8)


def over_clusters(ranges: np.ndarray, clusters: int) -> np.ndarray:
    """`ranges` with each stratum's replaced by those of its whole group."""
    count, low, high = ranges.reshape(*ranges.shape[:3], clusters, -1, 2)
    return np.tile(np.stack([count.sum(2), low.min(2), high.max(2)]), (clusters, 1))


def failing(status: np.ndarray, where: np.ndarray, reason: Status) -> np.ndarray:
    """`status` with `reason` wherever `where` holds and nothing had failed yet."""
    return np.where((status == Status.OK) & where, np.int8(reason), status)
