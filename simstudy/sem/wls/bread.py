"""The inverse information of several groups, in a form whose size grows only with their number.

In the slots of groups g and h it is [g = h] G_g + E_g K E_h'. G_g inverts the block of the group's
own parameters. K is the covariance matrix of the shared ones, and E_g says how the others follow.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel
from simstudy.sem import constrained
from simstudy.sem.ml.robust import inverse
from simstudy.sem.objective import slots
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.dense import product, sweep


def over_groups(parts: np.ndarray) -> np.ndarray:
    """The sum along the second axis, in an order that does not depend on the first."""
    return sum(parts.swapaxes(0, 1)[1:], parts[:, 0])


def traces(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """tr(a b) for stacks of square matrices."""
    return np.vecdot(a, b.mT).sum(axis=-1)


class Bread(NamedTuple):
    own: np.ndarray  # G (reps, groups, slots, slots)
    follow: np.ndarray  # E (reps, groups, slots, shared)
    shared: np.ndarray  # K (reps, shared, shared)

    def within_groups(self) -> np.ndarray:
        """The blocks where g = h."""
        if not self.shared.size:
            return self.own
        return self.own + self.follow @ self.shared[:, None] @ self.follow.mT

    def quadratic(self, parts: np.ndarray) -> np.ndarray:
        """x' I^-1 x, for the vector whose groups' `parts` are (reps, groups, slots)."""
        x = parts[..., None]
        tip = over_groups(self.follow.mT @ x)
        return (over_groups(x.mT @ self.own @ x) + tip.mT @ self.shared @ tip)[:, 0, 0]

    def sandwich(self, meat: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """I^-1 B I^-1 for the parameters at `places`, tr(I^-1 B) and tr((I^-1 B)^2).

        `meat` holds the groups' parts of B, and `places` (wanted, 2) a group and slot for each.
        """
        (group, slot), size = places.T, meat.shape[2]
        half = product(self.own, meat)
        trace, square = over_groups(half.trace(0, 2, 3)), over_groups(traces(half, half))
        inner = product(self.own, half.mT).reshape(len(meat), -1)
        covariance = inner.take((group * size + slot)[:, None] * size + slot, axis=1)
        if meat.shape[1] > 1:
            covariance *= group[:, None] == group
        if not self.shared.size:
            return covariance, trace, square
        pulled, carried = meat @ self.follow, half @ self.follow  # B E and G B E
        core = self.shared @ over_groups(self.follow.mT @ pulled)
        trace += core.trace(0, 1, 2)
        square += 2 * traces(self.shared, over_groups(pulled.mT @ carried)) + traces(core, core)
        follow = np.ascontiguousarray(self.follow[:, group, slot])
        cross = (carried[:, group, slot] + follow @ core / 2) @ self.shared @ follow.mT
        return covariance + cross + cross.mT, trace, square


def bread_of(table: ParameterTable, theta: np.ndarray, information: np.ndarray) -> Bread:
    """From the lower triangles of the groups' `information`. It is NaN where that is singular."""
    at = slots(table)
    if table.constraints:  # they may join any parameters, so all count as shared
        whole = assembled(table, information + np.tril(information, -1).mT)
        follow = 1.0 * (at[..., None] == np.arange(table.size))
        follow = np.broadcast_to(follow, (len(theta), *follow.shape))
        within = constrained.inverse_within(table, theta, whole)
        return Bread(np.zeros(information.shape), follow, within)
    shared = np.count_nonzero(np.bincount(at[at >= 0]) > 1)
    own, follow, corner = _eliminate(information, (at >= 0).sum(axis=1) - shared, shared)
    return Bread(own, follow, inverse(corner) if shared else corner)


def assembled(
    table: ParameterTable, parts: np.ndarray, columns: ParameterTable | None = None
) -> np.ndarray:
    """(reps, free, free): the sum of the groups' `parts`. The columns may be another table's."""
    columns = columns or table
    whole = np.zeros((len(parts), table.size + 1, columns.size + 1))
    for g, (own, other) in enumerate(zip(slots(table), slots(columns), strict=True)):
        whole[:, own[:, None], other] += parts[:, g]
    return whole[:, :-1, :-1]


@kernel
def _eliminate(
    information: np.ndarray, counts: np.ndarray, shared: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """G, E and K^-1, given how many parameters each group has of its own."""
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
