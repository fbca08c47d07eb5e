"""Solve with an information matrix in which groups meet only in their shared parameters.

Each group's own parameters are eliminated from its block. What is left of all the blocks adds up
to the shared parameters' matrix, so the cost grows only in proportion to the number of groups.
"""

from typing import NamedTuple

from simstudy.kernels.compiling import allocator, subroutine
from simstudy.kernels.lanes import Lanes, clear, zeros
from simstudy.kernels.linalg import SINGULAR, backward, cholesky, dot, forward, set_floors
from simstudy.sem.ml.plan import Blocks


class BlockSystem(NamedTuple):
    blocks: Lanes  # (groups, slots, slots) each group's part of the information, then its factor
    parts: Lanes  # (groups, slots) each group's part of a right-hand side
    corner: Lanes  # (shared, shared)
    tip: Lanes  # (shared,)
    floors: Lanes  # (slots,)
    heads: Lanes  # (wanted, slots) L^-1 e for each wanted parameter: its group's part
    tails: Lanes  # (wanted, shared) and the shared part


@allocator
def arrow_for(blocks: Blocks) -> BlockSystem:
    (groups, slots), shared, wanted = blocks.parameters.shape, blocks.shared, len(blocks.wanted)
    return BlockSystem(
        *(zeros((groups, slots, slots)), zeros((groups, slots))),
        *(zeros((shared, shared)), zeros((shared,)), zeros((slots,))),
        *(zeros((wanted, slots)), zeros((wanted, shared))),
    )


@subroutine
def factor(blocks: Blocks, arrow: BlockSystem) -> Lanes:
    """Factor the information. Returns how many parameters it cannot tell apart from the rest."""
    shared, dropped = blocks.shared, 0.0
    clear(arrow.corner)
    clear(arrow.tip)
    for g in range(len(blocks.own)):
        own, block = int(blocks.own[g]), arrow.blocks[g]
        for i in range(shared):
            arrow.tip[i] += SINGULAR * abs(block[own + i, own + i])
        set_floors(block, own, arrow.floors)
        dropped += cholesky(block, own + shared, own, arrow.floors)
        for i in range(shared):
            for j in range(i + 1):
                arrow.corner[i, j] += block[own + i, own + j]
    return dropped + cholesky(arrow.corner, shared, shared, arrow.tip)


@subroutine
def solve(blocks: Blocks, arrow: BlockSystem, total: Lanes, solution: Lanes) -> None:
    """Add the right-hand side's parts up into `total`, and give I^-1 total, both by parameter."""
    shared = blocks.shared
    clear(total)
    clear(arrow.tip)
    for g in range(len(blocks.own)):
        own, part = int(blocks.own[g]), arrow.parts[g]
        for slot in range(own + shared):
            total[blocks.parameters[g, slot]] += part[slot]
        forward(arrow.blocks[g], own + shared, own, part, 0)
        for i in range(shared):
            arrow.tip[i] += part[own + i]
    forward(arrow.corner, shared, shared, arrow.tip, 0)
    backward(arrow.corner, shared, shared, arrow.tip)
    for g in range(len(blocks.own)):
        own, part = int(blocks.own[g]), arrow.parts[g]
        for i in range(shared):
            part[own + i] = arrow.tip[i]
        backward(arrow.blocks[g], own + shared, own, part)
        for slot in range(own + shared):
            solution[blocks.parameters[g, slot]] = part[slot]


@subroutine
def whiten_wanted(blocks: Blocks, arrow: BlockSystem) -> None:
    """Prepare `inverse_row`: y = L^-1 e for each wanted parameter's unit vector e."""
    shared = blocks.shared
    for a in range(len(blocks.wanted)):
        g, slot = blocks.wanted[a, 0], int(blocks.wanted[a, 1])
        own, head = int(blocks.own[g]), arrow.heads[a]
        clear(head[slot:])
        head[slot] = 1.0
        forward(arrow.blocks[g], own + shared, own, head, slot)
        for i in range(shared):
            arrow.tails[a, i] = head[own + i]
        forward(arrow.corner, shared, shared, arrow.tails[a], 0)


@subroutine
def inverse_row(blocks: Blocks, arrow: BlockSystem, a: int, out: Lanes) -> None:
    """out[b] = y_a' y_b for b <= a: the inverse information between wanted parameters."""
    g, slot = blocks.wanted[a, 0], int(blocks.wanted[a, 1])
    for b in range(a + 1):
        out[b] = dot(arrow.tails[a], arrow.tails[b], 0, blocks.shared)
        if blocks.wanted[b, 0] == g:
            out[b] += dot(arrow.heads[a], arrow.heads[b], slot, int(blocks.own[g]))
