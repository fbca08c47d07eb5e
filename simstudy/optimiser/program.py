"""A quadratic program and its answer: minimise g'd + d'H d / 2 subject to c + J d = 0 or >= 0.

H is a sum over groups. Parameters that belong to one group and to no constraint are its own, and
the rest form the `corner`.
"""

from typing import NamedTuple

import numpy as np

OWN, HELD, UNUSED = -1, -2, -3
"""The places of slots outside the corner. A slot that is held keeps its value."""


class Partition(NamedTuple):
    parameters: np.ndarray  # (groups, slots) the parameter in each slot, or -1
    place: np.ndarray  # (groups, slots) its place in the corner, or OWN, HELD or UNUSED
    corner: np.ndarray  # the parameters that constraints read, then the others in several slots
    size: int  # the number of parameters

    @classmethod
    def of(cls, slots: np.ndarray, origin: np.ndarray, read: np.ndarray) -> "Partition":
        """`origin` turns the numbers in `slots` into parameters, or into -1 for what is held."""
        parameters = np.where(slots < 0, -1, origin[slots])
        count = np.bincount(parameters[parameters >= 0], minlength=read.max(initial=0) + 1)
        corner = np.concatenate([read, np.setdiff1d(np.flatnonzero(count > 1), read)]).astype(int)
        places = np.full(len(count), OWN)
        places[corner] = np.arange(len(corner))
        place = np.select([slots < 0, parameters < 0], [UNUSED, HELD], places[parameters])
        return cls(parameters, place, corner, len(count))


class Program(NamedTuple):
    """A batch of these problems."""

    gradient: np.ndarray  # (reps, groups, slots)
    information: np.ndarray  # (reps, groups, slots, slots) H, in its lower triangle
    values: np.ndarray  # (reps, constraints) c
    jacobian: np.ndarray  # (reps or 1, constraints, read) J, by the first places in the corner
    is_equality: np.ndarray  # (constraints,)
    applies: np.ndarray  # (reps, constraints) the others are ignored
    loose: np.ndarray | None = None  # (reps, groups, slots) these are OWN, whatever their place

    def places(self, partition: Partition) -> np.ndarray:
        """(reps or 1, groups, slots): each replication's own `partition.place`."""
        if self.loose is None:
            return partition.place[None]
        return np.where(self.loose, OWN, partition.place)


class Answer(NamedTuple):
    step: np.ndarray  # (reps, parameters) d
    gradient: np.ndarray  # (reps, parameters) that of the Lagrangian, g - J' multipliers
    active: np.ndarray  # (reps, constraints) in: a guess
    multipliers: np.ndarray  # (reps, constraints) the minimum's slope in each constraint's value
    units: np.ndarray  # (reps, constraints) about a standard error of each, given all else
    singular: np.ndarray  # (reps,) whether d is not unique, or no active set was found
