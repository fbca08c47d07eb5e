"""A Numba number type that holds one value for each of WIDTH replications.

A kernel written for one replication, on `Lanes` in place of floats, fits WIDTH of them at once:
each operation becomes the processor's widest vector instructions. Lanes never mix, so a
replication's result does not depend on its neighbours. Comparisons give 1.0 or 0.0 in each
lane, and `where` takes the place of `if`.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from simstudy.kernels.compiling import allocator, instruction, subroutine

WIDTH = 16

Lanes: TypeAlias = Any
"""In annotations: one such number, or an array of them."""


@instruction
def where(test: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    """`yes` in the lanes where `test` holds, and `no` in the others."""


@instruction
def lane_of(value: Lanes, lane: int) -> float:
    """One lane of `value`, as a float."""


@instruction
def split_power(value: Lanes) -> tuple[Lanes, Lanes]:
    """x and k with value = x 2^k and 1 / sqrt(2) <= x < sqrt(2), for a positive normal number."""


@instruction
def as_lanes(array: Any, shape: tuple[int, ...]) -> Lanes:
    """A view of `array` as Lanes in this `shape`."""


@instruction
def as_floats(array: Lanes, shape: tuple[int, ...]) -> Any:
    """A view of `array` as floats in this `shape`."""


@allocator
def zeros(shape: tuple[int, ...]) -> Lanes:
    """A new array of Lanes."""
    size = 1
    for length in shape:
        size *= length
    return as_lanes(np.zeros((size + 1) * WIDTH), shape)


@subroutine
def clear(array: Lanes) -> None:
    flat = as_lanes(array, (array.size,))
    for i in range(len(flat)):
        flat[i] = 0.0


@instruction
def _copy_one_by_one() -> None:
    """Call it in a function that moves single lanes, which the compiler would gather or scatter."""


@subroutine
def load_lane(array: Lanes, lane: int, source: np.ndarray) -> None:
    """Copy one replication's flat `source` into one lane of `array`."""
    _copy_one_by_one()
    floats = as_floats(array, (array.size, WIDTH))
    for i in range(len(source)):
        floats[i, lane] = source[i]


@subroutine
def store_lane(array: Lanes, lane: int, target: np.ndarray) -> None:
    """Copy one lane of `array` out to one replication's flat `target`."""
    _copy_one_by_one()
    floats = as_floats(array, (array.size, WIDTH))
    for i in range(len(target)):
        target[i] = floats[i, lane]


@subroutine
def load_lanes(array: Lanes, pairs: np.ndarray, source: np.ndarray) -> None:
    """Copy row r of `source` into that lane of `array`, for each (lane, r) in `pairs`."""
    _copy_one_by_one()
    for n in range(len(pairs)):
        load_lane(array, pairs[n, 0], source[pairs[n, 1]])


@subroutine
def store_symmetric(row: Lanes, a: int, pairs: np.ndarray, target: np.ndarray) -> None:
    """Give target[r] its row and column a, up to the diagonal, for each (lane, r) in `pairs`."""
    _copy_one_by_one()
    floats = as_floats(row, (len(row), WIDTH))
    for n in range(len(pairs)):
        lane, matrix = pairs[n, 0], target[pairs[n, 1]]
        for b in range(a + 1):
            matrix[a, b] = matrix[b, a] = floats[b, lane]


@subroutine
def load(array: Lanes, first: int, source: np.ndarray) -> None:
    """Fill the lanes from the rows of `source`, starting at `first`, as far as there are any."""
    _copy_one_by_one()
    for lane in range(min(WIDTH, len(source) - first)):
        load_lane(array, lane, source[first + lane])


@subroutine
def store(array: Lanes, first: int, target: np.ndarray, column: int = 0) -> None:
    """The inverse of `load`, into the columns of `target` from `column` on."""
    _copy_one_by_one()
    for lane in range(min(WIDTH, len(target) - first)):
        store_lane(array, lane, target[first + lane, column : column + array.size])


@instruction
def _put(value: Lanes, target: np.ndarray, place: int) -> None:
    """Write the lanes of `value` to WIDTH elements of the flat `target`, in one move."""


@subroutine
def store_columns(array: Lanes, first: int, target: np.ndarray, row: int = 0) -> None:
    """As `store`, but quicker, for a `target` with a column for each replication."""
    values, reps = as_lanes(array, (array.size,)), target.shape[1]
    for i in range(len(values)):
        if first + WIDTH <= reps:
            _put(values[i], target, (row + i) * reps + first)
        else:
            for lane in range(reps - first):
                target[row + i, first + lane] = lane_of(values[i], lane)


def flat(array: np.ndarray) -> np.ndarray:
    """A batch as the kernels take it: one writable row of floats for each replication."""
    return np.require(array, float, ["C", "W"]).reshape(len(array), math.prod(array.shape[1:]))


def in_whole_lanes(reps: int) -> int:
    """A size of batch near `reps` that leaves no lane idle, but is at most four times as large."""
    return reps - reps % WIDTH or min(WIDTH, 4 * reps)


def indices(values: Any) -> np.ndarray:
    """An index table for the kernels. Being unsigned, it is not checked for negative indices."""
    return np.array(values, np.uint32, order="C")
