"""What follows from the information at a constrained minimum: covariances and score tests."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from simstudy.optimiser.quadratic import OWN, UNUSED, Factors, Partition, Program, factored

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
    size: np.ndarray  # (reps, releases) about the curvature if nothing adjusted
    curvature: np.ndarray
    covariance: np.ndarray  # of the slopes
    response: np.ndarray  # (reps, releases, corner) how the corner's parameters adjust


@dataclass(frozen=True)
class Reduced:
    """A batch's information, with the groups' own parameters swept out."""

    partition: Partition
    factors: Factors
    singular: np.ndarray  # (reps,)
    sizes: np.ndarray  # (reps, groups, slots) the information's diagonal
    units: np.ndarray  # (reps, constraints) as in `quadratic.Answer`
    meat: np.ndarray | None  # the covariance of each group's gradient, if not its information

    @classmethod
    def of(cls, partition: Partition, program: Program, meat: np.ndarray | None = None) -> Self:
        answer, factors = factored(partition, program)
        sizes = program.information.diagonal(0, 2, 3)
        return cls(partition, factors, answer.singular, sizes, answer.units, meat)

    @cached_property
    def _corner_inverse(self) -> np.ndarray:
        """V, the corner's part of the inverse information where the constraints hold."""
        free = self.factors.basis * (self.factors.stands_for < 0)[:, None]
        return -(free @ self.factors.corner[:, :-1, :-1] @ free.mT)

    def _in_corner(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Rows (reps, k, slots) of these `groups`, added up by place in the corner."""
        place = self.partition.place[groups]
        found = np.zeros((len(rows), len(groups), len(self.partition.corner)))
        for slot in np.flatnonzero((place >= 0).any(axis=0)):
            at = np.flatnonzero(place[:, slot] >= 0)
            found[:, at, place[at, slot]] += rows[:, at, slot]
        return found

    def inverse(self, wanted: tuple[int, ...]) -> np.ndarray:
        """The inverse information of the `wanted` parameters: (reps, wanted, wanted)."""
        parameters, place = self.partition[:2]
        homes = np.zeros(self.partition.size, int)
        homes[parameters[parameters >= 0]] = np.flatnonzero(parameters >= 0)
        g, slot = np.divmod(homes[list(wanted)], place.shape[1])
        is_own = place[g, slot] == OWN
        rows = -self.factors.blocks[:, g, slot, :-1]
        rows[:, ~is_own] = np.eye(place.shape[1])[slot[~is_own]]
        moves = self._in_corner(rows, g)
        inverse = moves @ self._corner_inverse @ moves.mT
        a, b = np.nonzero((g[:, None] == g) & is_own[:, None] & is_own)
        inverse[:, a, b] -= self.factors.blocks[:, g[a], slot[a], slot[b]]
        return inverse

    def inverse_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """G, E and V: the inverse in the slots of groups g and h is [g = h] G_g + E_g V E_h'.

        V is NaN where the information is singular.
        """
        is_own, swept = self.partition.place == OWN, self.factors.blocks[..., :-1, :-1]
        reps, groups, slots = swept.shape[:3]
        rows = self._moves.reshape(reps, -1, slots)
        follow = self._in_corner(rows, np.arange(groups).repeat(slots))
        lost = np.where(self.singular, np.nan, 0)[:, None, None]
        own = np.where(is_own[..., None] & is_own[..., None, :], lost[:, None] - swept, 0)
        return own, follow.reshape(reps, groups, slots, -1), self._corner_inverse + lost

    @cached_property
    def _moves(self) -> np.ndarray:
        """(reps, groups, slots, slots): how each slot follows those that are not swept out."""
        is_own, swept = self.partition.place == OWN, self.factors.blocks[..., :-1, :-1]
        return np.where(is_own[..., None], -swept, np.eye(swept.shape[-1]))

    def scores(self, releases: Releases, jointly: bool) -> Scores:
        """A slot with the column h of the reduced information moves the corner by x = -V h."""
        g, slot, constraints, pushed = releases
        blocks = self.factors.blocks
        pulled = -self._in_corner(blocks[:, g, slot, :-1], g) @ self._corner_inverse
        if pushed is not None:  # the corner also undoes the slot's effect on the constraints
            pulled -= pushed @ self._responses(np.arange(pushed.shape[2]))
        x = np.concatenate([pulled, self._responses(constraints)], axis=1)
        slope = np.vecdot(x, self._gradient)
        slope[:, : len(g)] += blocks[:, g, slot, -1]
        size = np.hstack([self.sizes[:, g, slot], self.units[:, constraints] ** -2.0])
        forms = [self._along(*form, releases, x, jointly) for form in self._forms]
        return Scores(slope, size, forms[0], forms[-1], x)

    @cached_property
    def _gradient(self) -> np.ndarray:
        return self._total(self.factors.blocks[:, :, None, -1, :-1])

    @cached_property
    def _forms(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The reduced information and any meat: each by group, and added up in the corner."""
        each = [self.factors.blocks[..., :-1, :-1]]
        if self.meat is not None:
            each.append(self._adjusted(self.meat))
        return [(blocks, self._corner_sum(blocks)) for blocks in each]

    def _corner_sum(self, blocks: np.ndarray) -> np.ndarray:
        place, size = self.partition.place, len(self.partition.corner)
        g, slot = np.nonzero(place >= 0)
        rows, total = self._in_corner(blocks[:, g, slot], g), np.zeros((len(blocks), size, size))
        for i, row in enumerate(place[g, slot]):
            total[:, row] += rows[:, i]
        return total

    def _responses(self, constraints: np.ndarray) -> np.ndarray:
        """(reps, constraints, corner): the step for a unit of each one's value; 0 if inactive."""
        stands_for = self.factors.stands_for[:, None]
        z = 1.0 * (stands_for == constraints[:, None])
        z -= z @ self.factors.corner[:, :-1, :-1] * (stands_for < 0)
        return z @ self.factors.basis.mT

    def _total(self, rows: np.ndarray) -> np.ndarray:
        """Rows (reps, groups, k, slots), added up over groups by place in the corner."""
        found = np.zeros((len(rows), rows.shape[2], len(self.partition.corner)))
        for g, slot in np.argwhere(self.partition.place >= 0):
            found[:, :, self.partition.place[g, slot]] += rows[:, g, :, slot]
        return found

    def _adjusted(self, meat: np.ndarray) -> np.ndarray:
        """The covariance of each group's gradient after its own parameters are swept out."""
        is_used = self.partition.place != UNUSED
        meat = np.where(is_used[..., None] & is_used[..., None, :], meat, 0)
        return self._moves.mT @ meat @ self._moves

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
        half[:, : len(g)] += self._in_corner(blocks[:, g, slot], g)
        if not jointly:
            form = 2 * np.vecdot(half, x)
            form[:, : len(g)] += blocks[:, g, slot, slot]
            return form
        form = half @ x.mT + x @ half.mT
        form[:, : len(g), : len(g)] += blocks[:, g[:, None], slot[:, None], slot] * (
            g[:, None] == g
        )
        return form
