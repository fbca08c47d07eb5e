"""What an estimator minimises, as constraints, score tests and likelihood intervals read it.

An estimator gives F, on the scale of half a chi-square, and its derivatives. It must do so for
any table with the fitted one's variables and groups: score tests free entries and add new ones.
Groups are independent, so derivatives come group by group, in `slots`.
"""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from simstudy import optimiser
from simstudy.optimiser.block_solve import blocks_of, homes_of
from simstudy.sem.table import ParameterTable


class Slopes(optimiser.Slopes):
    """F and its derivatives, in the `slots` of a table."""

    @classmethod
    def evaluated(cls, table: ParameterTable, found: optimiser.Minimum) -> "Slopes":
        """From a search with no wanted parameters and `optimiser.EVALUATE`."""
        shape = (len(found.theta), *slots(table).shape)
        informations = found.informations.reshape(*shape, shape[-1])
        return cls(found.discrepancy, found.gradients.reshape(shape), informations)


class Objective(ABC):
    """One estimator's F for a batch of data."""

    @abstractmethod
    def at(
        self, table: ParameterTable, theta: np.ndarray, reps: np.ndarray, observed: bool = False
    ) -> Slopes:
        """For the replications numbered `reps`, which may repeat, at `theta` (len(reps), free).

        The information is positive semidefinite, such as the expected one. With `observed`, it
        is whichever the estimator's standard errors use. The table's constraints play no part.
        """

    def meat(
        self, table: ParameterTable, theta: np.ndarray, observed: bool = False
    ) -> np.ndarray | None:
        """The gradient's covariance (reps, groups, slots, slots), or None if it is the information.

        It is for the whole batch, and both triangles are read. With `observed`, it is the one that
        the estimator's standard errors use.
        """
        return None


@lru_cache(maxsize=64)
def slots(table: ParameterTable) -> np.ndarray:
    """(groups, slots): each group's own free parameters, then all shared ones, then -1.

    This is the order of `blocks_of`, with no parameter wanted.
    """
    free: list[list[int]] = [[] for _ in range(table.groups)]
    for parameter in table.parameters:
        free[parameter.group].append(parameter.free)
    blocks = blocks_of(np.array(free), ())
    is_used = np.arange(blocks.parameters.shape[1]) < blocks.own[:, None] + blocks.shared
    return np.where(is_used, blocks.parameters.astype(int), -1)


@lru_cache(maxsize=64)
def places_of(table: ParameterTable, wanted: tuple[int, ...]) -> np.ndarray:
    """(2, wanted): a group and a slot for each of these free parameters."""
    return homes_of(slots(table), table.size).take(list(wanted), 1)


def in_slots(table: ParameterTable, total: np.ndarray) -> np.ndarray:
    """Split a gradient (reps, free) or a matrix (reps, free, free) of all the groups by group.

    What concerns shared parameters alone goes to the first group. Only its sum is ever used.
    """
    at = slots(table)
    is_repeat = (np.arange(table.groups) > 0)[:, None] & np.isin(at, at[0])
    if total.ndim == 2:
        return np.where(is_repeat, 0, total[:, at])
    both = is_repeat[:, :, None] & is_repeat[:, None]
    return np.where(both, 0, total[:, at[:, :, None], at[:, None]])
