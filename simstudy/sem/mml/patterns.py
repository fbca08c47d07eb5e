"""The data of an item response model: each group's distinct patterns of responses."""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import inlined, kernel


class Patterns(NamedTuple):
    """Patterns run by replication, then by group. Rows without any response are left out."""

    codes: np.ndarray  # (patterns, items) int8 categories from 0, and -1 where missing
    counts: np.ndarray  # (patterns,) float
    bounds: np.ndarray  # (reps, groups, 2) where each group's patterns begin and end

    def of(self, reps: np.ndarray) -> "Patterns":
        """Those of the replications numbered `reps`."""
        return self._replace(bounds=self.bounds[reps])

    @property
    def sizes(self) -> np.ndarray:
        """(reps, groups): the number of cases."""
        running = np.concatenate([[0], self.counts.cumsum()])
        return running[self.bounds[..., 1]] - running[self.bounds[..., 0]]


def patterns_of(codes: np.ndarray, group: np.ndarray, groups: int) -> Patterns:
    """From `codes` (reps, rows, items) and `group` (reps, rows), which is -1 for no case."""
    codes, group = np.require(codes, np.int8, ["C", "W"]), np.require(group, np.int32, ["C", "W"])
    counts = _count_at_first(codes, group)
    rep, row = np.nonzero(counts)
    key = rep * groups + group[rep, row]
    order = np.argsort(key, kind="stable")
    rep, row = rep[order], row[order]
    lengths = np.bincount(key, minlength=len(codes) * groups).reshape(len(codes), groups)
    ends = lengths.cumsum().reshape(lengths.shape)
    return Patterns(codes[rep, row], counts[rep, row], np.stack([ends - lengths, ends], axis=-1))


@inlined
def _are_alike(codes: np.ndarray, group: np.ndarray, a: int, b: int) -> bool:
    for j in range(codes.shape[1]):
        if codes[a, j] != codes[b, j]:
            return False
    return group[a] == group[b]


@kernel
def _count_at_first(codes: np.ndarray, group: np.ndarray) -> np.ndarray:
    """(reps, rows): how often each row occurs in its group, at its first occurrence, else 0."""
    reps, rows, items = codes.shape
    counts, size = np.zeros((reps, rows)), 2 * rows + 1
    firsts = np.empty(size, np.int64)  # a hash table with linear probing
    for r in range(reps):
        firsts[:] = -1
        for i in range(rows):
            key, answered = np.int64(group[r, i]), False
            for j in range(items):
                key = key * 1_000_003 + codes[r, i, j]
                answered |= codes[r, i, j] >= 0
            if group[r, i] < 0 or not answered:
                continue
            place = ((key * 6_364_136_223_846_793_005) >> 20) % size
            while firsts[place] >= 0 and not _are_alike(codes[r], group[r], i, firsts[place]):
                place = (place + 1) % size
            if firsts[place] < 0:
                firsts[place] = i
            counts[r, firsts[place]] += 1
    return counts
