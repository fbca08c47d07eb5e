"""The moments that a RAM model implies, for drawing data and for fitting alike.

T = (I - A)^-1 and C = T S T'. Only the entries that the model's pattern lets be nonzero are
computed.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import inlined, kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, flat, indices, load, store, zeros


class Pattern(NamedTuple):
    """Where a model's matrices can be nonzero."""

    reach: np.ndarray  # (m, m) whether some chain of paths leads from j to i
    halfway: np.ndarray  # (terms, 3) each i, j, k with a term T[i, k] S[j, k] in (T S)[i, j]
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
    return Pattern(reach, indices(np.argwhere(halfway)), indices(np.argwhere(complete)))


@subroutine
def total_effects(t: Lanes, reach: np.ndarray) -> None:
    """Turn A into (I - A)^-1 in place, by Gauss-Jordan elimination."""
    m = len(t)
    for k in range(m):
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


@subroutine
def _times_transpose(x: Lanes, y: Lanes, terms: np.ndarray, out: Lanes) -> None:
    """out = x y', from its `terms`, which come sorted by their entry of `out`."""
    total = 0.0
    for n in range(len(terms)):
        i, j, k = terms[n, 0], terms[n, 1], terms[n, 2]
        total += x[i, k] * y[j, k]
        if n + 1 == len(terms) or terms[n + 1, 1] != j or terms[n + 1, 0] != i:
            out[i, j] = total
            total = 0.0


@inlined
def imply(pattern: Pattern, t: Lanes, s: Lanes, scratch: Lanes, c: Lanes) -> None:
    """Given A in `t` and S in `s`, leave T in `t` and C in `c`."""
    total_effects(t, pattern.reach)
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
