"""What follows from the information at a constrained minimum: covariances and score tests."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from simstudy.kernels.compiling import kernel
from simstudy.optimiser.block_solve import homes_of
from simstudy.optimiser.program import OWN, UNUSED, Partition, Program
from simstudy.optimiser.quadratic import Factors, factored

TESTABLE = 1e-8
"""The share of its curvature that a release must keep when the free parameters adjust."""


class Releases(NamedTuple):
    """What a score test lets change: some slots, each on its own, and then some constraints."""

    groups: np.ndarray
    slots: np.ndarray
    constraints: np.ndarray
    slopes: np.ndarray | None = None  # (reps, slots, all constraints) if any of them reads a slot


class Scores(NamedTuple):
    """F's slope along each release, while the free parameters adjust to it.

    Matrices are (reps, releases, releases), or only their diagonals.
    """

    slope: np.ndarray  # (reps, releases)
    size: np.ndarray  # (reps, releases) about the curvature if nothing adjusted; NaN if free
    curvature: np.ndarray
    covariance: np.ndarray  # of the slopes
    response: np.ndarray  # (reps, releases, corner) how the corner's parameters adjust


@dataclass(frozen=True)
class Reduced:
    """A batch's information, with the groups' own parameters swept out."""

    partition: Partition
    places: np.ndarray  # (reps or 1, groups, slots) each replication's own
    factors: Factors
    singular: np.ndarray  # (reps,)
    sizes: np.ndarray  # (reps, groups, slots) the information's diagonal
    units: np.ndarray  # (reps, constraints) as in `quadratic.Answer`
    meat: np.ndarray | None  # the covariance of each group's gradient, if not its information

    @classmethod
    def of(cls, partition: Partition, program: Program, meat: np.ndarray | None = None) -> Self:
        answer, factors = factored(partition, program)
        sizes = program.information.diagonal(0, 2, 3)
        return cls(
            partition,
            program.places(partition),
            factors,
            answer.singular,
            sizes,
            answer.units,
            meat,
        )

    @cached_property
    def _corner_inverse(self) -> np.ndarray:
        """V, the corner's part of the inverse information where the constraints hold."""
        if not self.units.size:  # without constraints, z is the corner itself
            return -self.factors.corner[:, :-1, :-1]
        free = self.factors.basis * (self.factors.stands_for < 0)[:, None]
        return -(free @ self.factors.corner[:, :-1, :-1] @ free.mT)

    def _in_corner(self, blocks: np.ndarray, g: np.ndarray, slot: np.ndarray) -> np.ndarray:
        """(reps, k, corner): these rows of the groups' `blocks`, added up by place."""
        found = np.zeros((len(blocks), len(g), len(self.partition.corner)))
        _add_rows(blocks, self.places, np.array([g, slot], np.int64), found)
        return found

    def _follow(self, g: np.ndarray, slot: np.ndarray) -> np.ndarray:
        """(reps, k, corner): how these slots' parameters move with the corner's."""
        place, found = self.places[:, g, slot, None], self._in_corner(self.factors.blocks, g, slot)
        found *= -1.0 * (place == OWN)
        found += place == np.arange(found.shape[2])
        return found

    def inverse(self, wanted: tuple[int, ...]) -> np.ndarray:
        """The inverse information of the `wanted` parameters: (reps, wanted, wanted)."""
        g, slot = self._homes[:, list(wanted)]
        follow, is_own = self._follow(g, slot), self.places[:, g, slot] == OWN
        inverse = follow @ self._corner_inverse @ follow.mT
        a, b = np.nonzero(g[:, None] == g)
        own = self.factors.blocks[:, g[a], slot[a], slot[b]]
        inverse[:, a, b] -= own * (is_own[:, a] & is_own[:, b])
        return inverse

    def variances(self) -> np.ndarray:
        """(reps, parameters): the diagonal of the inverse information."""
        g, slot = self._homes
        follow = self._follow(g, slot)
        own = np.where(self.places[:, g, slot] == OWN, self.factors.blocks[:, g, slot, slot], 0)
        return np.vecdot(follow @ self._corner_inverse, follow) - own

    @cached_property
    def _homes(self) -> np.ndarray:
        """(2, parameters): a group and a slot for each."""
        return homes_of(self.partition.parameters, self.partition.size)

    def inverse_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """G, E and V: the inverse in the slots of groups g and h is [g = h] G_g + E_g V E_h'.

        G and V are NaN where the information is singular.
        """
        follow = self._follow(*np.indices(self.sizes.shape[1:]).reshape(2, -1))
        lost, is_own = np.where(self.singular, np.nan, 1)[:, None, None], self.places == OWN
        own = self.factors.blocks[..., :-1, :-1] * (-lost * is_own)[..., None]
        own *= is_own[..., None, :]
        return own, follow.reshape(*self.sizes.shape, -1), self._corner_inverse * lost

    def scores(self, releases: Releases, jointly: bool) -> Scores:
        """A slot with the column h of the reduced information moves the corner by x = -V h."""
        g, slot, constraints, pushed = releases
        blocks = self.factors.blocks
        pulled = -self._in_corner(blocks, g, slot) @ self._corner_inverse
        if pushed is not None:  # the corner also undoes the slot's effect on the constraints
            pulled -= pushed @ self._responses(np.arange(pushed.shape[2]))
        x = np.concatenate([pulled, self._responses(constraints)], axis=1)
        slope = np.vecdot(x, self._gradient)
        slope[:, : len(g)] += blocks[:, g, slot, -1]
        sizes = np.where(self.places[:, g, slot] == OWN, np.nan, self.sizes[:, g, slot])
        size = np.hstack([sizes, self.units[:, constraints] ** -2.0])
        forms = [self._along(*form, releases, x, jointly) for form in self._forms]
        return Scores(slope, size, forms[0], forms[-1], x)

    @cached_property
    def _gradient(self) -> np.ndarray:
        _, groups, last = self.sizes.shape
        each = self._in_corner(self.factors.blocks, np.arange(groups), np.full(groups, last))
        return each.cumsum(axis=1)[:, -1:]

    @cached_property
    def _forms(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The reduced information and any meat: each by group, and added up in the corner."""
        each = [self.factors.blocks]
        if self.meat is not None:
            each.append(self._adjusted(self.meat))
        return [(blocks, self._corner_sum(blocks)) for blocks in each]

    def _corner_sum(self, blocks: np.ndarray) -> np.ndarray:
        total = np.zeros((len(blocks), *[len(self.partition.corner)] * 2))
        _add_blocks(blocks, self.places, total)
        return total

    def _responses(self, constraints: np.ndarray) -> np.ndarray:
        """(reps, constraints, corner): the step for a unit of each one's value; 0 if inactive."""
        stands_for = self.factors.stands_for[:, None]
        z = 1.0 * (stands_for == constraints[:, None])
        z -= z @ self.factors.corner[:, :-1, :-1] * (stands_for < 0)
        return z @ self.factors.basis.mT

    def _adjusted(self, meat: np.ndarray) -> np.ndarray:
        """The covariance of each group's gradient after its own parameters are swept out."""
        is_used = self.partition.place != UNUSED
        meat = np.where(is_used[..., None] & is_used[..., None, :], meat, 0)
        swept = self.factors.blocks[..., :-1, :-1]
        moves = np.where((self.places == OWN)[..., None], -swept, np.eye(swept.shape[-1]))
        return moves.mT @ meat @ moves

    def _along(
        self,
        blocks: np.ndarray,
        corner: np.ndarray,
        releases: Releases,
        x: np.ndarray,
        jointly: bool,
    ) -> np.ndarray:
        """The quadratic form of `blocks` in the releases, each with the corner's response x."""
        g, slot = releases.groups, releases.slots
        half = x @ corner / 2
        half[:, : len(g)] += self._in_corner(blocks, g, slot)
        if not jointly:
            form = 2 * np.vecdot(half, x)
            form[:, : len(g)] += blocks[:, g, slot, slot]
            return form
        form = half @ x.mT + x @ half.mT
        form[:, : len(g), : len(g)] += blocks[:, g[:, None], slot[:, None], slot] * (
            g[:, None] == g
        )
        return form


@kernel
def _add_rows(blocks: np.ndarray, places: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for r in range(len(blocks)):
        for k in range(rows.shape[1]):
            g, slot = rows[0, k], rows[1, k]
            for j, place in enumerate(places[r % len(places), g]):
                if place >= 0:
                    out[r, k, place] += blocks[r, g, slot, j]


@kernel
def _add_blocks(blocks: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for r in range(len(blocks)):
        for g, own in enumerate(places[r % len(places)]):
            for i, row in enumerate(own):
                for j, column in enumerate(own):
                    if min(row, column) >= 0:
                        out[r, row, column] += blocks[r, g, i, j]
