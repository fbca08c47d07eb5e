"""Lanes compute what NumPy computes, in each lane on its own."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import (
    WIDTH,
    as_lanes,
    clear,
    lane_of,
    load,
    store,
    store_columns,
    where,
    zeros,
)
from simstudy.kernels.linalg import log_determinants


def by_numpy(x, y):
    arithmetic = [x + y, x - y, x * y, x / y, -x, abs(x), np.sqrt(x), np.fmin(x, y), np.fmax(x, y)]
    logic = [x < y, x <= y, x > y, x >= y, x == y, (x > 0) & (y > 0), (x > 0) | (y > 0)]
    mixed = [2 - x, y / 3.0, x + 1, np.where(x < y, x, 7), np.where(abs(x) > 0, y, -1), x / y]
    return np.column_stack([*arithmetic, *logic, *mixed, np.log(x)])


@kernel
def by_lanes(pairs, out):
    xy, z = zeros((2,)), zeros((out.shape[1],))
    for first in range(0, len(pairs), WIDTH):
        load(xy, first, pairs)
        x, y = xy[0], xy[1]
        z[0], z[1], z[2], z[3], z[4], z[5] = x + y, x - y, x * y, x / y, -x, abs(x)
        z[6], z[7], z[8] = math.sqrt(x), min(x, y), max(x, y)
        z[9], z[10], z[11], z[12], z[13] = x < y, x <= y, x > y, x >= y, x == y
        z[14], z[15] = (x > 0) & (y > 0), (x > 0) | (y > 0)
        z[16], z[17], z[18] = 2 - x, y / 3.0, x + True
        z[19], z[20] = where(x < y, x, 7), where(x, y, -1)
        z[21] = x
        z[21] /= y
        z[22] = math.log(x)
        store(z, first, out)


def assert_as_numpy(pairs):
    with np.errstate(all="ignore"):
        expected = by_numpy(*pairs.T)
    found = np.full(expected.shape, 12345.0)
    by_lanes(pairs, found)
    np.testing.assert_array_equal(found[:, :-1], expected[:, :-1])
    np.testing.assert_allclose(found[:, -1], expected[:, -1], rtol=1e-15)  # two libraries' logs


def test_every_operation_on_special_values():
    values = [0.0, 1.0, -2.5, 5e-324, 1e308, np.inf, -np.inf, np.nan]
    assert_as_numpy(np.array([(x, y) for x in values for y in values]))


@given(arrays(float, st.tuples(st.integers(1, 50), st.just(2)), elements=st.floats(-1e9, 1e9)))
def test_every_operation_on_batches_of_any_length(pairs):
    assert_as_numpy(pairs)


@kernel
def transpose(batch, first, out, column):
    """Also returns the last lane of one element, before and after its row is cleared."""
    a, t = zeros((2, 3)), zeros((3, 2))
    load(a, first, batch)
    for i in range(2):
        for j in range(3):
            t[j, i] = a[i, j]
    store(t, first, out, column)
    flat = as_lanes(a, (6,))
    before = lane_of(flat[4], WIDTH - 1)
    clear(a[1])
    return before, lane_of(flat[4], WIDTH - 1), lane_of(flat[2], 0)


@pytest.mark.parametrize("first", [0, 3, WIDTH])
def test_loading_and_storing_touch_only_their_rows_and_columns(first):
    batch = np.arange(1.0, 121).reshape(20, 6)
    out, expected = np.zeros((2, 20, 9))
    lanes = transpose(batch, first, out, 2)
    rows = slice(first, first + WIDTH)
    expected[rows, 2:8] = batch[rows].reshape(-1, 2, 3).mT.reshape(-1, 6)
    np.testing.assert_array_equal(out, expected)
    last = batch[first + WIDTH - 1, 4] if first + WIDTH <= len(batch) else 0
    assert lanes == (last, 0, batch[first, 2])


@kernel
def as_columns(batch, first, out, row):
    a = zeros((2, 3))
    load(a, first, batch)
    store_columns(a, first, out, row)


@pytest.mark.parametrize("first", [0, 4, 5, WIDTH])
def test_storing_columns_touches_only_their_rows_and_columns(first):
    batch = np.arange(1.0, 121).reshape(20, 6)
    out, expected = np.zeros((2, 9, 20))
    as_columns(batch, first, out, 2)
    expected[2:8, first : first + WIDTH] = batch[first : first + WIDTH].T
    np.testing.assert_array_equal(out, expected)


@given(arrays(float, st.integers(1, 30), elements=st.floats(1e-300, 1e300)))
def test_log_determinants_are_accurate_in_any_units(variances):
    logs = np.log(variances)
    rounding = 1e-15 * (len(logs) + abs(logs).sum())
    assert abs(log_determinants(np.diag(variances)) - math.fsum(logs)) <= rounding


def test_log_determinants_are_accurate_between_powers_of_two():
    variances = np.linspace(0.1, 10, 5000)
    found = log_determinants(variances[:, None, None])
    np.testing.assert_allclose(found, np.log(variances), rtol=0, atol=1e-15)
