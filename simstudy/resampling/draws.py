"""Which rows each resample has, and in which groups: bootstrap, jackknife and permutation.

Each resample takes its own run of uniform numbers, so it is the same however many are drawn
with it.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

_MOST_FOLDS = 1000  # of the jackknife in one stratum; beyond that it deletes several at a time


class Draws(NamedTuple):
    """Some resamples of one data set."""

    rows: np.ndarray  # (resamples, places): the row in each place, or -1 for none
    group: np.ndarray  # that of each place: (places,) if all resamples agree, else like `rows`
    cluster: np.ndarray | None = None  # like `rows`, where a cluster drawn twice counts as two

    def packed(self) -> "Draws":
        """With the empty places last, and a group for each place, which is -1 if it is empty."""
        rows, empty = self.rows, self.rows < 0
        if not empty.any():
            return self._replace(group=np.broadcast_to(self.group, rows.shape))
        order = np.argsort(empty, axis=1, kind="stable")[:, : (~empty).sum(axis=1).max()]
        moved = partial(np.take_along_axis, indices=order, axis=1)
        cluster = None if self.cluster is None else moved(self.cluster)
        return Draws(moved(rows), moved(np.where(empty, -1, self.group)), cluster)


class Folds(NamedTuple):
    """The sets of units that a jackknife deletes in turn."""

    of_unit: np.ndarray  # (units,); -1 for one that is never deleted
    stratum: np.ndarray  # (folds,)
    kept: np.ndarray  # (folds,) the share of its stratum that is left


@dataclass(frozen=True)
class Cases:
    """A data set's usable rows. The units that are drawn are these, or their clusters."""

    rows: np.ndarray  # their positions in the data set
    group: np.ndarray
    classes: np.ndarray  # further strata, which a permutation keeps
    cluster: np.ndarray | None  # numbered from 0, without gaps

    @cached_property
    def _stratum(self) -> np.ndarray:
        """Each unit's. Strata that some cluster spans are joined."""
        finest = self.group * (self.classes.max() + 1) + self.classes
        if self.cluster is None:
            return finest
        nested = (of for of in map(self._of_clusters, (finest, self.group)) if of is not None)
        return next(nested, np.zeros(self.cluster.max() + 1, int))

    def _of_clusters(self, labels: np.ndarray) -> np.ndarray | None:
        """Each cluster's label, if all of its rows have the same."""
        assert self.cluster is not None
        found = np.zeros(self.cluster.max() + 1, int)
        found[self.cluster] = labels
        return found if (found[self.cluster] == labels).all() else None

    @cached_property
    def _strata(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The units by stratum, and for each of them where its stratum starts, and its size."""
        sizes = np.bincount(self._stratum)
        units = np.argsort(self._stratum, kind="stable")
        return units, np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)

    @property
    def has_lone_cluster(self) -> bool:
        """Whether a stratum has just one cluster, so that its variance cannot be estimated."""
        return self.cluster is not None and self._strata[2].min() < 2

    def bootstrap(self, rng: np.random.Generator, count: int) -> Draws:
        """As many units as each stratum has, with replacement."""
        units, start, size = self._strata
        uniform = rng.random((count, len(units)))
        uniform *= size
        picks = uniform.astype(np.intp)
        picks += start
        if self.cluster is None:
            return Draws(self.rows[units].take(picks), self.group[units])
        return self._whole_clusters(units[picks])

    def _whole_clusters(self, picks: np.ndarray) -> Draws:
        assert self.cluster is not None
        sizes, members = np.bincount(self.cluster), np.argsort(self.cluster, kind="stable")
        lengths = sizes[picks].ravel()
        pick = np.repeat(np.arange(picks.size), lengths)
        within = np.arange(len(pick)) - (lengths.cumsum() - lengths)[pick]
        cases = members[(sizes.cumsum() - sizes)[picks.ravel()[pick]] + within]
        totals = sizes[picks].sum(axis=1)
        arrays = np.full((3, len(picks), totals.max()), -1)
        filled = np.arange(totals.max()) < totals[:, None]
        arrays[:, filled] = self.rows[cases], self.group[cases], pick % picks.shape[1]
        return Draws(*arrays)

    def permutation(self, rng: np.random.Generator, count: int) -> Draws:
        """Groups are shuffled among clusters if each has only one, and otherwise within them."""
        blocks = self.classes
        if self.cluster is not None:
            if (labels := self._of_clusters(self.group)) is not None:
                shuffled = labels[rng.random((count, len(labels))).argsort(axis=1)]
                return Draws(np.tile(self.rows, (count, 1)), shuffled[:, self.cluster])
            blocks = self.cluster * (blocks.max() + 1) + blocks
        places = np.argsort(blocks, kind="stable")
        order = (blocks[places] + rng.random((count, len(places)))).argsort(axis=1)
        return Draws(self.rows[places].take(order), self.group[places])

    def folds(self, rng: np.random.Generator) -> Folds:
        """Each unit alone, or equal random sets of them in a large stratum."""
        of_unit, strata, kept = np.full(len(self._stratum), -1), list[int](), list[float]()
        for stratum in np.flatnonzero(np.bincount(self._stratum) > 1).tolist():
            units = rng.permutation(np.flatnonzero(self._stratum == stratum))
            each = -(-len(units) // _MOST_FOLDS)
            count = len(units) // each
            of_unit[units[: count * each]] = len(strata) + np.arange(count * each) // each
            strata += [stratum] * count
            kept += [1 - each / len(units)] * count
        return Folds(of_unit, np.array(strata, int), np.array(kept))

    def jackknife(self, folds: Folds, numbers: range) -> Draws:
        """The data set without each of these folds."""
        fold = folds.of_unit if self.cluster is None else folds.of_unit[self.cluster]
        return Draws(np.where(fold == np.array(numbers)[:, None], -1, self.rows), self.group)
