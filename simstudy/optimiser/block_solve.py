"""Solve with an information matrix in which groups meet only in their shared parameters.

Each group's own parameters are eliminated from its block. What is left of all the blocks adds up
to the shared parameters' matrix, so the cost grows only in proportion to the number of groups.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import allocator, subroutine
from simstudy.kernels.lanes import Lanes, clear, indices, store_symmetric, zeros
from simstudy.kernels.linalg import SINGULAR, backward, cholesky, dot, forward, set_floors, whiten


class Blocks(NamedTuple):
    """Each group's block of the information: its own parameters, then those that groups share."""

    own: np.ndarray  # (groups,) how many parameters belong to that group alone
    shared: int
    parameters: np.ndarray  # (groups, slots) the parameter in each slot
    wanted: np.ndarray  # (wanted, 2) a group and slot for each whose covariances are asked for
    envelope: np.ndarray  # (groups, slots) how many zeros each row of a block begins with


class Orthogonal(NamedTuple):
    """Two sets of parameters, between which the information is zero."""

    first: frozenset[int] = frozenset()
    second: frozenset[int] = frozenset()


def blocks_of(
    free: np.ndarray, wanted: tuple[int, ...], orthogonal: Orthogonal | None = None
) -> Blocks:
    """`free` is (groups, entries): the parameters that each group depends on, with -1 for none."""
    used = [np.unique(row[row >= 0]) for row in free]
    is_shared = np.bincount(np.concatenate(used)) > 1
    (first, second), is_wanted = orthogonal or Orthogonal(), set(wanted).__contains__

    def order(k: int) -> tuple[bool, ...]:
        """Orthogonal sets lead, so that zeros stay zeros. Covariances cost the least at the end."""
        return k not in first, k not in second, is_wanted(k)

    shared = sorted(np.flatnonzero(is_shared).tolist(), key=is_wanted)
    own = [sorted(row[~is_shared[row]].tolist(), key=order) for row in used]
    homes = {k: (g, slot) for g, row in enumerate(own) for slot, k in enumerate(row + shared)}
    most = max(map(len, own))
    parameters = indices([row + shared + [0] * (most - len(row)) for row in own])
    places = indices([homes[k] for k in wanted]).reshape(-1, 2)
    leading = [[len(first.intersection(row))] for row in own]
    envelope = indices(np.isin(parameters, list(second)) * leading)
    return Blocks(indices([len(row) for row in own]), len(shared), parameters, places, envelope)


def homes_of(parameters: np.ndarray, size: int) -> np.ndarray:
    """(2, size): a group and a slot for each parameter, given each slot's parameter or -1."""
    homes = np.zeros(size, int)
    homes[parameters[parameters >= 0]] = np.flatnonzero(parameters >= 0)
    return np.array(np.divmod(homes, parameters.shape[1]))


class BlockSystem(NamedTuple):
    blocks: Lanes  # (groups, slots, slots) each group's part of the information, then its factor
    parts: Lanes  # (groups, slots) each group's part of a right-hand side
    corner: Lanes  # (shared, shared) the Schur complement, then its factor
    tip: Lanes  # (shared,) the corner's right-hand side; while factoring, its smallest pivots
    floors: Lanes  # (slots,)
    heads: Lanes  # (wanted, slots) L^-1 e for each wanted parameter: its group's part
    tails: Lanes  # (wanted, shared) and the shared part
    row: Lanes  # (wanted,) of the inverse


@allocator
def block_system(blocks: Blocks) -> BlockSystem:
    (groups, slots), shared, k = blocks.parameters.shape, blocks.shared, len(blocks.wanted)
    each, parts = zeros((groups, slots, slots)), zeros((groups, slots))
    corner, tip, floors = zeros((shared, shared)), zeros((shared,)), zeros((slots,))
    heads, tails, row = zeros((k, slots)), zeros((k, shared)), zeros((k,))
    return BlockSystem(each, parts, corner, tip, floors, heads, tails, row)


@subroutine
def factor(blocks: Blocks, system: BlockSystem) -> Lanes:
    """Factor the information. Returns how many parameters it cannot tell apart from the rest."""
    shared, dropped = blocks.shared, 0.0
    clear(system.corner)
    clear(system.tip)
    for g in range(len(blocks.own)):
        own, block = int(blocks.own[g]), system.blocks[g]
        for i in range(shared):
            system.tip[i] += SINGULAR * abs(block[own + i, own + i])
        set_floors(block, own, system.floors)
        dropped += cholesky(block, own + shared, own, system.floors, blocks.envelope[g])
        for i in range(shared):
            for j in range(i + 1):
                system.corner[i, j] += block[own + i, own + j]
    return dropped + cholesky(system.corner, shared, shared, system.tip)


@subroutine
def solve(blocks: Blocks, system: BlockSystem, total: Lanes, solution: Lanes) -> None:
    """Add the right-hand side's parts up into `total`, and give I^-1 total, both by parameter."""
    shared = blocks.shared
    clear(total)
    clear(system.tip)
    for g in range(len(blocks.own)):
        own, part = int(blocks.own[g]), system.parts[g]
        for slot in range(own + shared):
            total[blocks.parameters[g, slot]] += part[slot]
        forward(system.blocks[g], own + shared, own, part, 0)
        for i in range(shared):
            system.tip[i] += part[own + i]
    forward(system.corner, shared, shared, system.tip, 0)
    backward(system.corner, shared, shared, system.tip)
    for g in range(len(blocks.own)):
        own, part = int(blocks.own[g]), system.parts[g]
        for i in range(shared):
            part[own + i] = system.tip[i]
        backward(system.blocks[g], own + shared, own, part)
        for slot in range(own + shared):
            solution[blocks.parameters[g, slot]] = part[slot]


@subroutine
def store_inverse(blocks: Blocks, system: BlockSystem, lanes: np.ndarray, out: np.ndarray) -> None:
    """Write the wanted part of I^-1 to out[r], for each pair (lane, r) in `lanes`.

    With y = L^-1 e for a parameter's unit vector e, the entry for a and b is y_a' y_b.
    """
    shared, heads, tails, row = blocks.shared, system.heads, system.tails, system.row
    for a in range(len(row)):
        g, slot = blocks.wanted[a, 0], int(blocks.wanted[a, 1])
        own = int(blocks.own[g])
        clear(heads[a, slot:])
        heads[a, slot] = 1.0
        forward(system.blocks[g], own + shared, own, heads[a], slot)
        for i in range(shared):
            tails[a, i] = heads[a, own + i]
    whiten(system.corner, shared, tails)
    for a in range(len(row)):
        g, slot = blocks.wanted[a, 0], int(blocks.wanted[a, 1])
        own = int(blocks.own[g])
        for b in range(a + 1):
            row[b] = dot(tails[a], tails[b], 0, shared)
            if blocks.wanted[b, 0] == g:
                row[b] += dot(heads[a], heads[b], max(slot, blocks.wanted[b, 1]), own)
        store_symmetric(row, a, lanes, out)
