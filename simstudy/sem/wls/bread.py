"""The inverse information of several groups, in a form whose size grows only with their number.

In the slots of groups g and h it is [g = h] G_g + E_g K E_h'. G_g inverts the block of the group's
own parameters. K is the covariance matrix of the shared ones, and E_g says how the others follow.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.sem import constrained
from simstudy.sem.ml.robust import inverse
from simstudy.sem.objective import slots
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.dense import add_product, sweep


def over_groups(parts: np.ndarray) -> np.ndarray:
    """The sum along the second axis, in an order that does not depend on the first."""
    return sum(parts.swapaxes(0, 1)[1:], parts[:, 0])


def traces(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """tr(a b) for stacks of square matrices."""
    return np.vecdot(a, b.mT).sum(axis=-1)


def symmetric(lower: np.ndarray) -> np.ndarray:
    """Matrices, from their lower triangles."""
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.mT)


class Bread(NamedTuple):
    own: np.ndarray  # G (reps, groups, slots, slots)
    follow: np.ndarray  # E (reps, groups, slots, shared)
    shared: np.ndarray  # K (reps, shared, shared)

    def within_groups(self) -> np.ndarray:
        """The blocks where g = h."""
        if not self.shared.size:
            return self.own
        return self.own + self.follow @ self.shared[:, None] @ self.follow.mT

    def less(self, other: "Bread") -> "Bread":
        between = np.zeros((*self.shared.shape[:2], other.shared.shape[1]))
        shared = np.block([[self.shared, between], [between.mT, -other.shared]])
        return Bread(self.own - other.own, np.concatenate([self.follow, other.follow], 3), shared)

    def quadratic(self, parts: np.ndarray) -> np.ndarray:
        """x' I^-1 x, for the vector whose groups' `parts` are (reps, groups, slots)."""
        x = parts[..., None]
        tip = over_groups(self.follow.mT @ x)
        return (over_groups(x.mT @ self.own @ x) + tip.mT @ self.shared @ tip)[:, 0, 0]

    def sandwich(self, meat: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """I^-1 B I^-1 for the parameters at `places`, tr(I^-1 B) and tr((I^-1 B)^2).

        `meat` holds the groups' parts of B, and `places` (wanted, 2) a group and slot for each.
        """
        group, slot = places.T
        covariance, own_traces, carried = _own_sandwich(self.own, meat, self.follow, places)
        trace, square = over_groups(own_traces).T
        if not self.shared.size:
            return covariance, trace, square
        pulled = meat @ self.follow
        core = self.shared @ over_groups(self.follow.mT @ pulled)
        trace += core.trace(0, 1, 2)
        square += 2 * traces(self.shared, over_groups(pulled.mT @ carried)) + traces(core, core)
        follow = np.ascontiguousarray(self.follow[:, group, slot])
        cross = (carried[:, group, slot] + follow @ core / 2) @ self.shared @ follow.mT
        return covariance + cross + cross.mT, trace, square


def bread_of(table: ParameterTable, theta: np.ndarray, information: np.ndarray) -> Bread:
    """From the lower triangles of the groups' `information`. It is NaN where that is singular."""
    if table.constraints:  # they may join any parameters, so all count as shared
        whole = assembled(table, symmetric(information))
        follow = 1.0 * (slots(table)[..., None] == np.arange(table.size))
        follow = follow[None].repeat(len(theta), axis=0)
        within = constrained.inverse_within(table, theta, whole)
        return Bread(np.zeros(information.shape), follow, within)
    own, follow, corner = eliminated(table, information)
    return Bread(own, follow, inverse(corner) if corner.size else corner)


def eliminated(table: ParameterTable, information: np.ndarray) -> tuple[np.ndarray, ...]:
    """G, E and K^-1."""
    at = slots(table)
    shared = int(np.count_nonzero(np.bincount(at[at >= 0]) > 1))
    return _eliminate(information, (at >= 0).sum(axis=1) - shared, shared)


def assembled(
    table: ParameterTable, parts: np.ndarray, columns: ParameterTable | None = None
) -> np.ndarray:
    """(reps, free, free): the sum of the groups' `parts`. The columns may be another table's."""
    columns = columns or table
    whole = np.zeros((len(parts), table.size + 1, columns.size + 1))
    for g, (own, other) in enumerate(zip(slots(table), slots(columns), strict=True)):
        whole[:, own[:, None], other] += parts[:, g]
    return whole[:, :-1, :-1]


@subroutine
def _own_traces(half: np.ndarray, out: np.ndarray) -> None:
    for a in range(len(half)):
        out[0] += half[a, a]
        square = 0.0
        for b in range(a):
            square += half[a, b] * half[b, a]
        out[1] += 2 * square + half[a, a] * half[a, a]


@subroutine
def _gather(block: np.ndarray, members: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for a in members:
        row, found = block[places[a, 1]], out[a]
        for b in members:
            found[b] = row[places[b, 1]]


@kernel
def _own_sandwich(
    own: np.ndarray, meat: np.ndarray, follow: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """G B G at `places`, each group's tr(G B) and tr((G B)^2), and G B E."""
    reps, groups, size, _ = own.shape
    covariance, found = np.zeros((reps, len(places), len(places))), np.zeros((reps, groups, 2))
    carried = np.zeros(follow.shape)
    for g in range(groups):
        members = np.array([np.uint32(a) for a in range(len(places)) if places[a, 0] == g])
        for r in range(reps):
            half, block = np.zeros((size, size)), np.zeros((size, size))
            add_product(own[r, g], meat[r, g], half)
            add_product(own[r, g], half.T, block)
            if follow.shape[3]:
                add_product(half, follow[r, g], carried[r, g])
            _own_traces(half, found[r, g])
            _gather(block, members, places, covariance[r])
    return covariance, found, carried


@kernel
def _eliminate(
    information: np.ndarray, counts: np.ndarray, shared: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`counts` says how many parameters each group has of its own."""
    reps, groups, size, _ = information.shape
    own, follow = np.zeros(information.shape), np.zeros((reps, groups, size, shared))
    corner, floors = np.zeros((reps, shared, shared)), np.empty(size)
    for r in range(reps):
        for g, count in enumerate(counts):
            a = own[r, g]
            for i in range(count + shared):
                for j in range(i + 1):
                    a[i, j] = a[j, i] = information[r, g, i, j]
            if not sweep(a, count, floors):
                a[:] = np.nan
            for j in range(shared):
                follow[r, g, count + j, j] = 1.0
                for i in range(count):
                    follow[r, g, i, j] = -a[i, count + j]
                    a[i, count + j] = a[count + j, i] = 0.0
                for i in range(shared):
                    corner[r, i, j] += a[count + i, count + j]
                    a[count + i, count + j] = 0.0
    return own, follow, corner
