"""Cholesky's method on Lanes, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import flat, indices, load, store, zeros
from simstudy.kernels.linalg import cholesky, set_floors


@kernel
def factored(matrix, pivots, envelope):
    n, out = len(envelope), np.empty_like(matrix)
    a, floors = zeros((n, n)), zeros((n,))
    load(a, 0, matrix)
    set_floors(a, n, floors)
    cholesky(a, n, pivots, floors, envelope)
    store(a, 0, out)
    return out


@given(st.integers(1, 12), st.data())
def test_a_partial_factor_within_an_envelope_matches_numpy(n, data):
    pivots, rng = data.draw(st.integers(0, n)), np.random.default_rng(n)
    envelope = np.array([data.draw(st.integers(0, min(i, pivots))) for i in range(n)])
    lower = np.tril(rng.uniform(-1, 1, (n, n)), -1) * (np.arange(n) >= envelope[:, None])
    matrix = lower + lower.T + n * np.eye(n)

    root = np.linalg.cholesky(matrix)
    expected, rest = root.copy(), root[pivots:, pivots:]
    expected[pivots:, pivots:] = rest @ rest.T
    expected[range(pivots), range(pivots)] **= -1
    found = factored(flat(matrix[None]), pivots, indices(envelope)).reshape(n, n)
    np.testing.assert_allclose(np.tril(found), np.tril(expected), atol=1e-13)
