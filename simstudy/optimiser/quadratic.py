"""Solve a batch of quadratic programs, by sweeping and an active set.

Each group's own parameters are swept out of its block. In the corner, each active constraint's
value takes the place of one parameter, and the others are swept out too. So H need be positive
definite only where the constraints hold.

Sweeping turns [[A, B], [B', C]] into [[-A^-1, A^-1 B], [B'A^-1, C - B'A^-1 B]]. Each matrix has
the gradient as its last row and column.
"""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.linalg import SINGULAR
from simstudy.optimiser.program import OWN, UNUSED, Answer, Partition, Program

_DEPENDENT = 1e-9  # the share of a constraint's gradient that earlier ones must leave
_SLACK = 1e-11  # in standard errors: by how much an inequality or its multiplier may be negative
_BOLD_ROUNDS = 5  # in which the active set may change by more than one constraint


class Factors(NamedTuple):
    """The swept matrices. The corner's step is `basis` z, and `corner` is in terms of z."""

    blocks: np.ndarray  # (reps, groups, slots + 1, slots + 1)
    corner: np.ndarray  # (reps, corner + 1, corner + 1)
    basis: np.ndarray  # (reps, corner, corner)
    stands_for: np.ndarray  # (reps, corner) the constraint whose value an element of z is, or -1


class _Scratch(NamedTuple):
    total: np.ndarray  # (corner + 1, corner + 1) the sum of what is left of the blocks
    diagonal: np.ndarray  # (corner,) that of H before any sweep
    floors: np.ndarray  # (corner,) the same in terms of z, roughly
    row: np.ndarray  # (corner + 1,)
    z: np.ndarray  # (corner + 1,) followed by 1
    d: np.ndarray  # (corner,)
    column: np.ndarray  # the pivot's, in a block or the corner


def solve(partition: Partition, program: Program, guess: np.ndarray) -> Answer:
    """Each replication's solution, from a `guess` at which constraints are active."""
    return _solved(partition, program, guess, 1)[0]


def factored(partition: Partition, program: Program) -> tuple[Answer, Factors]:
    """The same, with the matrices from which covariances and score tests follow."""
    return _solved(partition, program, program.applies, len(program.values))


def _solved(
    partition: Partition, program: Program, guess: np.ndarray, kept: int
) -> tuple[Answer, Factors]:
    (reps, c), (groups, slots), k = guess.shape, partition.place.shape, len(partition.corner)
    active = np.array((guess | program.is_equality) & program.applies, order="C")
    step, gradient = np.zeros((2, reps, partition.size))
    multipliers, units = np.zeros((2, reps, c))
    answer = Answer(step, gradient, active, multipliers, units, np.zeros(reps, bool))
    blocks, corner = np.empty((kept, groups, slots + 1, slots + 1)), np.empty((kept, k + 1, k + 1))
    factors = Factors(blocks, corner, np.empty((kept, k, k)), np.empty((kept, k), int))
    vectors = (np.empty(size) for size in (k, k, k + 1, k + 1, k, max(k, slots) + 1))
    scratch = _Scratch(np.empty((k + 1, k + 1)), *vectors)
    places = program.places(partition)
    program = Program(*(np.require(array, None, ["C", "W"]) for array in program[:-1]))
    _solve_all(partition, places, program, answer, factors, scratch)
    return answer, factors


@subroutine
def _sweep(a: np.ndarray, k: int, floor: float, column: np.ndarray) -> bool:
    """Sweep the lower triangle on k. A pivot not above `floor` is dropped, and gives False."""
    pivot: Any = np.uintp(k)  # unsigned, to spare the checks for negative indices
    size: Any = np.uintp(len(a))
    is_kept = a[pivot, pivot] > floor
    inverse = 1 / a[pivot, pivot] if is_kept else 0.0
    for i in range(size):
        column[i] = a[max(i, pivot), min(i, pivot)]
    for i in range(size):
        share = column[i] * inverse
        if share != 0:
            for j in range(i + np.uintp(1)):
                a[i, j] -= share * column[j]
    for i in range(size):
        a[max(i, pivot), min(i, pivot)] = column[i] * inverse
    a[pivot, pivot] = -inverse
    return is_kept


@subroutine
def _mirror(a: np.ndarray) -> None:
    for i in range(len(a)):
        for j in range(i):
            a[j, i] = a[i, j]


@subroutine
def _sweep_group(
    place: np.ndarray, gradient: np.ndarray, h: np.ndarray, block: np.ndarray, work: _Scratch
) -> bool:
    """Sweep out a group's own parameters, and add what is left to the corner."""
    last, is_regular = len(place), True
    for i in range(last):
        block[last, i] = 0.0 if place[i] == UNUSED else gradient[i]
        for j in range(i + 1):
            block[i, j] = 0.0 if min(place[i], place[j]) == UNUSED else h[i, j]
    block[last, last] = 0.0
    for i in range(last):
        if place[i] == OWN:
            is_regular &= _sweep(block, i, SINGULAR * abs(h[i, i]), work.column)
    _mirror(block)
    for i in range(last):
        if place[i] >= 0:
            work.diagonal[place[i]] += abs(h[i, i])
            total = work.total[place[i]]
            total[-1] += block[i, last]
            for j in range(last):
                if place[j] >= 0:
                    total[place[j]] += block[i, j]
    return is_regular


@subroutine
def _pivot(
    slopes: np.ndarray, unit: float, basis: np.ndarray, stands_for: np.ndarray, work: _Scratch
) -> int:
    """The free element of z that `slopes`' d reads most, or -1. Leaves its slopes in `work.row`."""
    k, row = len(basis), work.row
    for j in range(k):
        row[j] = 0.0
    for i in range(len(slopes)):
        if slopes[i] != 0:
            for j in range(k):
                row[j] += slopes[i] * basis[i, j]
    pivot, best = -1, (_DEPENDENT * unit) ** 2
    for j in range(k):
        if stands_for[j] < 0 and row[j] ** 2 > best * work.diagonal[j]:
            pivot, best = j, row[j] ** 2 / work.diagonal[j]
    return pivot


@subroutine
def _substitute(
    slopes: np.ndarray,
    unit: float,
    s: np.ndarray,
    basis: np.ndarray,
    stands_for: np.ndarray,
    work: _Scratch,
) -> int:
    """Replace an element of z by `slopes`' d. Returns which, or -1 if the others imply it."""
    k, row = len(basis), work.row
    pivot = _pivot(slopes, unit, basis, stands_for, work)
    if pivot < 0:
        return pivot
    # The old z[pivot] is (the new one - the sum of row[j] z[j]) / row[pivot].
    for j in range(k):
        if row[j] != 0 and j != pivot:
            _add_column(s, basis, j, pivot, -row[j] / row[pivot])
            work.floors[j] += work.floors[pivot] * (row[j] / row[pivot]) ** 2
    for i in range(k + 1):
        s[i, pivot] /= row[pivot]
        s[pivot, i] /= row[pivot]
    for i in range(k):
        basis[i, pivot] /= row[pivot]
    return pivot


@subroutine
def _add_column(s: np.ndarray, basis: np.ndarray, to: int, source: int, share: float) -> None:
    """The same change of variables in the basis, and on both sides of s."""
    for i in range(len(basis)):
        basis[i, to] += share * basis[i, source]
    for i in range(len(s)):
        s[i, to] += share * s[i, source]
    for j in range(len(s)):
        s[to, j] += share * s[source, j]


@subroutine
def _factor_corner(
    program: Program, answer: Answer, factors: Factors, r: int, newest: int, work: _Scratch
) -> bool:
    """Substitute the equalities, the `newest` inequality and the other active ones; then sweep."""
    at, jacobian = r % len(factors.basis), program.jacobian[r % len(program.jacobian)]
    s, basis, stands_for = factors.corner[at], factors.basis[at], factors.stands_for[at]
    k, active, is_regular = len(basis), answer.active[r], True
    for i in range(k):
        stands_for[i], work.floors[i] = -1, work.diagonal[i]
        for j in range(k):
            basis[i, j], s[i, j] = i == j, work.total[i, j]
        s[i, k] = s[k, i] = work.total[i, k]
    s[k, k] = 0.0
    for turn in range(3):
        for c in range(len(active)):
            if active[c] and turn == (0 if program.is_equality[c] else 1 if c == newest else 2):
                pivot = _substitute(jacobian[c], answer.units[r, c], s, basis, stands_for, work)
                if pivot >= 0:
                    stands_for[pivot] = c
                elif turn:
                    active[c] = False
    for i in range(k):
        if stands_for[i] < 0:
            is_regular &= _sweep(s, i, SINGULAR * work.floors[i], work.column)
    _mirror(s)
    return is_regular


@subroutine
def _solve_corner(
    values: np.ndarray, answer: Answer, factors: Factors, r: int, work: _Scratch
) -> None:
    """With the constraints' part of z known, each swept row gives the rest or a multiplier."""
    at, z = r % len(factors.basis), work.z
    s, basis, stands_for = factors.corner[at], factors.basis[at], factors.stands_for[at]
    k = len(basis)
    for c in range(len(values)):
        answer.multipliers[r, c] = 0.0
    for i in range(k):
        z[i], work.row[i] = 0.0 if stands_for[i] < 0 else -values[stands_for[i]], s[k, i]
    for j in range(k):
        if z[j] != 0:
            for i in range(k):
                work.row[i] += z[j] * s[j, i]
    for i in range(k):
        if stands_for[i] < 0:
            z[i] = -work.row[i]
        else:
            answer.multipliers[r, stands_for[i]] = work.row[i]
    for i in range(k):
        total = 0.0
        for j in range(k):
            total += basis[i, j] * z[j]
        work.d[i] = total


@subroutine
def _revise(program: Program, answer: Answer, r: int, d: np.ndarray, most: int) -> tuple[int, int]:
    """Activate violated inequalities, and release those that pull the wrong way.

    Returns the number of changes, up to `most`, and the last one that was activated.
    """
    jacobian, changes, newest = program.jacobian[r % len(program.jacobian)], 0, -1
    for c in range(len(jacobian)):
        if program.is_equality[c] or not program.applies[r, c] or changes == most:
            continue
        value, unit = program.values[r, c], answer.units[r, c]
        for j in range(jacobian.shape[1]):
            value += jacobian[c, j] * d[j]
        if answer.active[r, c] and answer.multipliers[r, c] * unit < -_SLACK:
            answer.active[r, c], changes = False, changes + 1
        elif not answer.active[r, c] and value < -_SLACK * unit:
            answer.active[r, c], changes, newest = True, changes + 1, c
    return changes, newest


@subroutine
def _make_room(
    program: Program, answer: Answer, factors: Factors, r: int, newest: int, work: _Scratch
) -> None:
    """If the active constraints fix the `newest` one's value, release the first that lowers it."""
    at, slopes = r % len(factors.basis), program.jacobian[r % len(program.jacobian), newest]
    stands_for, units = factors.stands_for[at], answer.units[r]
    if _pivot(slopes, units[newest], factors.basis[at], stands_for, work) >= 0:
        return
    first = len(units)
    for j in range(len(stands_for)):
        c = stands_for[j]
        if (
            c >= 0
            and not program.is_equality[c]
            and work.row[j] * units[c] > _DEPENDENT * units[newest]
        ):
            first = min(first, c)
    if first < len(units):
        answer.active[r, first] = False


@subroutine
def _finish(
    partition: Partition,
    places: np.ndarray,
    program: Program,
    answer: Answer,
    blocks: np.ndarray,
    r: int,
    d: np.ndarray,
) -> None:
    """The whole step from the corner's, and the Lagrangian's gradient."""
    jacobian, step, gradient = (
        program.jacobian[r % len(program.jacobian)],
        answer.step[r],
        answer.gradient[r],
    )
    for i in range(len(d)):
        step[partition.corner[i]] = d[i]
    for g in range(len(blocks)):
        place, parameters, block = places[g], partition.parameters[g], blocks[g]
        for i in range(len(place)):
            if parameters[i] >= 0:
                gradient[parameters[i]] += program.gradient[r, g, i]
            if place[i] >= 0:
                step[parameters[i]] = d[place[i]]
            if place[i] == OWN:
                total = block[i, len(place)]
                for j in range(len(place)):
                    if place[j] >= 0:
                        total += block[i, j] * d[place[j]]
                step[parameters[i]] = -total
    for c in range(len(jacobian)):
        if answer.active[r, c]:
            for j in range(jacobian.shape[1]):
                gradient[partition.corner[j]] -= answer.multipliers[r, c] * jacobian[c, j]


@subroutine
def _set_units(jacobian: np.ndarray, diagonal: np.ndarray, units: np.ndarray) -> None:
    for j in range(len(diagonal)):
        # There is no information on the loadings of a variable without variance.
        if not diagonal[j] > 0:
            diagonal[j] = 1.0
    for c in range(len(jacobian)):
        variance = 0.0
        for j in range(jacobian.shape[1]):
            if jacobian[c, j] != 0:
                variance += jacobian[c, j] ** 2 / diagonal[j]
        units[c] = sqrt(variance)


@kernel
def _solve_all(
    partition: Partition,
    places: np.ndarray,
    program: Program,
    answer: Answer,
    factors: Factors,
    work: _Scratch,
) -> None:
    constraints = len(program.is_equality)
    for r in range(len(program.values)):
        blocks, is_regular = factors.blocks[r % len(factors.blocks)], True
        place = places[r % len(places)]
        work.total.fill(0.0)
        work.diagonal.fill(0.0)
        for g in range(len(blocks)):
            gradient, h = program.gradient[r, g], program.information[r, g]
            is_regular &= _sweep_group(place[g], gradient, h, blocks[g], work)
        _set_units(program.jacobian[r % len(program.jacobian)], work.diagonal, answer.units[r])
        # Changing all at once is quick but can cycle; changing only the first cannot (criss-cross).
        changes, newest, is_unique = 1, -1, True
        for rounds in range(_BOLD_ROUNDS + 10 * constraints):
            is_unique = _factor_corner(program, answer, factors, r, newest, work)
            _solve_corner(program.values[r], answer, factors, r, work)
            most = constraints if rounds < _BOLD_ROUNDS else 1
            changes, newest = _revise(program, answer, r, work.d, most)
            if not changes:
                break
            if changes == 1 and newest >= 0:
                _make_room(program, answer, factors, r, newest, work)
        _finish(partition, place, program, answer, blocks, r, work.d)
        answer.singular[r] = changes > 0 or not (is_regular and is_unique)
