"""The moments that a RAM model implies, for drawing data and for fitting alike.

T = (I - A)^-1 and C = T S T'. Only the entries that the model's pattern lets be nonzero are
computed.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, as_lanes, flat, indices, load, store, zeros


class Pattern(NamedTuple):
    """Where a model's matrices can be nonzero."""

    reach: np.ndarray  # (m, m) whether some chain of paths leads from j to i
    mediators: np.ndarray  # the variables that paths both enter and leave
    halfway: np.ndarray  # (terms, 3) for each term T[i, k] S[j, k] of (T S)[i, j], see `_terms`
    complete: np.ndarray  # (terms, 3) the same for C = (T S) T'


def reachable(paths: np.ndarray) -> np.ndarray:
    """Whether some chain of the true entries of `paths` leads from j to i."""
    reach = paths.copy()
    for k in range(len(reach)):
        reach |= np.outer(reach[:, k], reach[k])
    return reach


def pattern_of(paths: np.ndarray, residuals: np.ndarray) -> Pattern:
    """The pattern of a model whose A and S can be nonzero where these are true."""
    reach = reachable(paths)
    effects = reach | np.eye(len(reach), dtype=bool)
    halfway = effects[:, None] & residuals
    complete = halfway.any(axis=2)[:, None] & effects
    mediators = np.flatnonzero(reach.any(axis=0) & reach.any(axis=1))
    return Pattern(reach, indices(mediators), _terms(halfway), _terms(complete))


def _terms(is_term: np.ndarray) -> np.ndarray:
    """The places of [i, j], [i, k] and [j, k] in a flat matrix, for each true [i, j, k]."""
    m, (i, j, k) = len(is_term), np.nonzero(is_term)
    return indices(np.column_stack([i * m + j, i * m + k, j * m + k]))


@subroutine
def total_effects(t: Lanes, reach: np.ndarray, mediators: Iterable[int]) -> None:
    """Turn A into (I - A)^-1 in place, by Gauss-Jordan elimination of the `mediators`."""
    m = len(t)
    for k in mediators:
        loops = 1 / (1 - t[k, k]) if reach[k, k] else 1.0
        for i in range(m):
            if reach[i, k] and i != k:
                t[i, k] *= loops
                for j in range(m):
                    if reach[k, j] and j != k:
                        t[i, j] += t[i, k] * t[k, j]
        for j in range(m if reach[k, k] else 0):
            t[k, j] *= loops
        t[k, k] = loops
    for k in range(m):
        if not reach[k, k]:
            t[k, k] = 1.0


@subroutine
def _times_transpose(x: Lanes, y: Lanes, terms: np.ndarray, out: Lanes) -> None:
    """out = x y', from its `terms`, which come sorted by their entry of `out`."""
    shape, total = (out.size,), 0.0
    left, right, product = as_lanes(x, shape), as_lanes(y, shape), as_lanes(out, shape)
    for n in range(len(terms)):
        total += left[terms[n, 1]] * right[terms[n, 2]]
        if n + 1 == len(terms) or terms[n + 1, 0] != terms[n, 0]:
            product[terms[n, 0]] = total
            total = 0.0


@inlined
def imply(pattern: Pattern, t: Lanes, s: Lanes, scratch: Lanes, c: Lanes) -> None:
    """Given A in `t` and S in `s`, leave T in `t` and C in `c`."""
    total_effects(t, pattern.reach, pattern.mediators)
    _times_transpose(t, s, pattern.halfway, scratch)
    _times_transpose(scratch, t, pattern.complete, c)


@kernel
def _imply_all(
    pattern: Pattern, paths: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    shape = pattern.reach.shape
    t, s, scratch, c = zeros(shape), zeros(shape), zeros(shape), zeros(shape)
    effects, covariances = np.zeros(paths.shape), np.zeros(paths.shape)
    for first in range(0, len(paths), WIDTH):
        load(t, first, paths)
        load(s, first, residuals)
        imply(pattern, t, s, scratch, c)
        store(t, first, effects)
        store(c, first, covariances)
    return effects, covariances


def implied_moments(paths: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """T and C for a stack of matrices A and S, all of shape (..., m, m)."""
    m = paths.shape[-1]
    a, s = flat(paths.reshape(-1, m, m)), flat(residuals.reshape(-1, m, m))
    pattern = _remembered_pattern(m, a.any(axis=0).tobytes(), s.any(axis=0).tobytes())
    effects, covariances = _imply_all(pattern, a, s)
    return effects.reshape(paths.shape), covariances.reshape(paths.shape)


@lru_cache(maxsize=64)
def _remembered_pattern(m: int, paths: bytes, residuals: bytes) -> Pattern:
    return pattern_of(*(np.frombuffer(x, bool).reshape(m, m) for x in (paths, residuals)))
