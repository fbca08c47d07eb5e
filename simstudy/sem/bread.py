"""The inverse information of several groups, in a form whose size grows only with their number.

In the slots of groups g and h it is [g = h] G_g + E_g K E_h'. G_g inverts the block of the group's
own parameters. K is the covariance matrix of the shared ones, and E_g says how the others follow.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.linalg import SINGULAR
from simstudy.sem import constrained
from simstudy.sem.dense import add_multiple, add_product, diagonal, semidefinite_roots, traces
from simstudy.sem.objective import slots
from simstudy.sem.table import ParameterTable


def over_groups(parts: np.ndarray) -> np.ndarray:
    """The sum along the second axis, in an order that does not depend on the first."""
    return sum(parts.swapaxes(0, 1)[1:], parts[:, 0])


class Bread(NamedTuple):
    own: np.ndarray  # G (reps, groups, slots, slots)
    follow: np.ndarray  # E (reps, groups, slots, shared)
    shared: np.ndarray  # K (reps, shared, shared)

    @classmethod
    def with_root(cls, own: np.ndarray, follow: np.ndarray, root: np.ndarray) -> "Bread":
        """For K = R'R: E R' takes the place of E, and K becomes the identity."""
        eye = np.tile(np.eye(root.shape[1]), (len(root), 1, 1))
        return cls(own, follow @ root.mT[:, None], eye)

    def whitened(self) -> "Bread":
        """The same, with K = I. A sandwich would lose twice over the digits that cancel in E K."""
        return self.with_root(self.own, self.follow, semidefinite_roots(self.shared.copy()))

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

    def at(self, places: np.ndarray) -> np.ndarray:
        """The matrix for the parameters at `places`, which holds a group and a slot for each."""
        follow = np.ascontiguousarray(self.follow[:, places[0], places[1]])
        found = follow @ self.shared @ follow.mT
        _add_blocks(np.ascontiguousarray(self.own), np.ascontiguousarray(places), found)
        return found

    def sandwich(self, meat: np.ndarray) -> tuple["Bread", np.ndarray, np.ndarray]:
        """I^-1 B I^-1, tr(I^-1 B) and tr((I^-1 B)^2). `meat` holds the groups' parts of B."""
        blocks, own_traces, carried = _own_sandwich(self.own, meat, self.follow)
        trace, square = over_groups(own_traces).T
        pulled = meat @ self.follow
        core = self.shared @ over_groups(self.follow.mT @ pulled)
        trace += core.trace(0, 1, 2)
        square += 2 * traces(self.shared, over_groups(pulled.mT @ carried)) + traces(core, core)
        sandwich = self.around(blocks, carried @ self.shared[:, None], core @ self.shared)
        return sandwich, trace, square

    def around(self, blocks: np.ndarray, carried: np.ndarray, middle: np.ndarray) -> "Bread":
        """I^-1 B I^-1, from each group's G B G and G B E K, and the sum of K E'B E K."""
        reps, count, _ = middle.shape
        shared = np.zeros((reps, 2 * count, 2 * count))
        shared[:, :count, :count] = middle
        shared[:, :count, count:] = shared[:, count:, :count] = np.eye(count)
        return Bread(blocks, np.concatenate([self.follow, carried], 3), shared)


def bread_of(table: ParameterTable, theta: np.ndarray, information: np.ndarray) -> Bread:
    """From the lower triangles of the groups' `information`. It is NaN where that is singular.

    The constraints that bind hold. The result is `whitened`.
    """
    if not constrained.bounds_of(table):
        return _within_joining(table, theta, information)
    # A parameter on its bound is cut off from the others, and then loses its own variance.
    is_held = constrained.on_bounds(table, theta, information)
    is_free = ~(is_held[..., None] | is_held[..., None, :])
    apart = np.where(is_free, information, diagonal(is_held))
    own, follow, shared = _within_joining(table, theta, apart)
    return Bread(own * is_free, follow * ~is_held[..., None], shared)


def _within_joining(table: ParameterTable, theta: np.ndarray, information: np.ndarray) -> Bread:
    """The parameters that such constraints read count as shared."""
    if len(constrained.joining(table).is_equality):
        return Bread(*constrained.reduced_at(table, theta, information).inverse_parts()).whitened()
    own, follow, corner = eliminated(table, information)
    return Bread.with_root(own, follow, _inverse_roots(corner))


def own_and_shared(table: ParameterTable) -> tuple[np.ndarray, int]:
    """How many parameters each group has of its own, and how many the groups share."""
    at = slots(table)
    shared = int(np.count_nonzero(np.bincount(at[at >= 0]) > 1))
    return (at >= 0).sum(axis=1) - shared, shared


def eliminated(table: ParameterTable, information: np.ndarray) -> tuple[np.ndarray, ...]:
    """G, E and K^-1."""
    return _eliminate(np.ascontiguousarray(information), *own_and_shared(table))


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


@kernel
def _add_blocks(blocks: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Add each group's block to the rows and columns of the `places` that lie in that group."""
    group, slot = places[0], places[1]
    for r in range(len(out)):
        for a in range(len(group)):
            row = blocks[r, group[a], slot[a]]
            for b in range(len(group)):
                if group[b] == group[a]:
                    out[r, a, b] += row[slot[b]]


@kernel
def _own_sandwich(
    own: np.ndarray, meat: np.ndarray, follow: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's G B G, its tr(G B) and tr((G B)^2), and its G B E."""
    reps, groups, size, _ = own.shape
    blocks, found = np.zeros(own.shape), np.zeros((reps, groups, 2))
    carried = np.zeros(follow.shape)
    for r in range(reps):
        for g in range(groups):
            half = np.zeros((size, size))
            add_product(own[r, g], meat[r, g], half)
            add_product(own[r, g], half.T, blocks[r, g])
            if follow.shape[3]:
                add_product(half, follow[r, g], carried[r, g])
            _own_traces(half, found[r, g])
    return blocks, found, carried


@subroutine
def _factor(a: np.ndarray, pivots: int, floors: np.ndarray) -> bool:
    """Cholesky's method on the A of [[A, B], [B', C]]. Returns whether A is positive definite.

    For A = L L', it leaves L^-1 in A's lower triangle, and [-B'A^-1, C - B'A^-1 B] below A.
    A sweep would be shorter, but loses too much where A is nearly singular.
    """
    for k in range(pivots):
        floors[k] = SINGULAR * a[k, k]
    for k in range(pivots):
        if not a[k, k] > floors[k]:
            return False
        scale, a[k, k] = 1 / sqrt(a[k, k]), 1.0
        for j in range(len(a)):
            a[k, j] *= scale
        for i in range(k + 1, len(a)):
            a[i, k] = 0.0
            if a[k, i] != 0:
                add_multiple(-a[k, i], a[k], a[i])
    return True


@subroutine
def _add_square(lower: np.ndarray, count: int, out: np.ndarray) -> None:
    """out += M'M, for the triangular M in the first `count` rows of `lower`."""
    for k in range(count):
        for i in range(k + 1):
            if lower[k, i] != 0:
                add_multiple(lower[k, i], lower[k], out[i, : k + 1])


@kernel
def _eliminate(
    information: np.ndarray, counts: np.ndarray, shared: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`counts` says how many parameters each group has of its own."""
    reps, groups, size, _ = information.shape
    own, follow = np.zeros(information.shape), np.zeros((reps, groups, size, shared))
    corner, floors = np.zeros((reps, shared, shared)), np.empty(size)
    for g, count in enumerate(counts):
        a = np.empty((count + shared, count + shared))
        for r in range(reps):
            for i in range(len(a)):
                for j in range(i + 1):
                    a[i, j] = a[j, i] = information[r, g, i, j]
            if not _factor(a, count, floors):
                a.fill(np.nan)
            _add_square(a, count, own[r, g])
            for j in range(shared):
                follow[r, g, count + j, j] = 1.0
                for i in range(count):
                    follow[r, g, i, j] = a[count + j, i]
                for i in range(shared):
                    corner[r, j, i] += a[count + j, count + i]
    return own, follow, corner


@kernel
def _inverse_roots(matrices: np.ndarray) -> np.ndarray:
    """L^-1 for each A = L L', or NaN unless it is positive definite. It overwrites them."""
    size, floors = matrices.shape[1], np.empty(matrices.shape[1])
    for r in range(len(matrices)):
        is_regular = _factor(matrices[r], size, floors)
        for i in range(size):
            for j in range(size):
                matrices[r, i, j] = matrices[r, i, j] * (j <= i) if is_regular else np.nan
    return matrices
