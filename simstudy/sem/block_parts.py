"""The covariances of very many parameters, found from a `Bread` as they are needed.

The whole matrix grows with the square of the number of groups, and is seldom read.
"""

from typing import Any

import numpy as np

from simstudy.sem.bread import Bread
from simstudy.sem.constrained import joining
from simstudy.sem.deferred import DeferredParts
from simstudy.sem.objective import places_of, slots
from simstudy.sem.table import ParameterTable

_FEWEST_TO_DEFER = 500  # parameters; with fewer, the whole matrix is quicker


def is_deferred(table: ParameterTable, wanted: int) -> bool:
    """Whether the covariances of so many parameters would far outgrow the groups' blocks."""
    return wanted >= _FEWEST_TO_DEFER and wanted**2 > _in_blocks(table)


def numbers_held(table: ParameterTable, wanted: int) -> int:
    """By one replication's covariances of so many parameters."""
    return min(wanted**2, max(_FEWEST_TO_DEFER**2, _in_blocks(table)))


def _in_blocks(table: ParameterTable) -> int:
    """The numbers in a `Bread`, in which each slot also follows what joining constraints read."""
    own = slots(table).shape[1]
    return 4 * table.groups * own * (own + len(joining(table).read))


def parts_from(covariance: Bread, table: ParameterTable, wanted: tuple[int, ...]) -> Any:
    """`Solution.parts` for the `wanted` parameters: (reps, 1, wanted, wanted)."""
    places = places_of(table, wanted)
    if is_deferred(table, len(wanted)):
        return BlockParts(covariance, places)
    return covariance.at(places)[:, None]


class BlockParts(DeferredParts):
    """Gives `parts[:, :, a, b]` for two parameters, or for a column and a row of them."""

    def __init__(self, covariance: Bread, places: np.ndarray) -> None:
        self._covariance, self._places = covariance, places
        self.shape = (len(covariance.own), 1, places.shape[1], places.shape[1])
        self._follow = np.ascontiguousarray(covariance.follow[:, places[0], places[1]])
        self._pulled = self._follow @ covariance.shared

    def reflected(self, signs: np.ndarray) -> "BlockParts":
        own, follow, shared = self._covariance
        in_slots = np.ones(own.shape[:3])
        in_slots[:, self._places[0], self._places[1]] = signs
        column = in_slots[..., None]
        return BlockParts(Bread(own * column * column.mT, follow * column, shared), self._places)

    def __getitem__(self, key: Any) -> np.ndarray:
        match key:
            case (slice() as reps, slice() as parts, a, b) if slice not in (type(a), type(b)):
                (g, i), (h, j) = self._places[:, a], self._places[:, b]
                own = np.where(g == h, self._covariance.own[:, g, i, j], 0)
                through_shared = np.vecdot(self._pulled[:, a], self._follow[:, b])
                return (own + through_shared)[:, None][reps, parts]
        return self._whole[key]

    def _assembled(self) -> np.ndarray:
        return self._covariance.at(self._places)[:, None]
