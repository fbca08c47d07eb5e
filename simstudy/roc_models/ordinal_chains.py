"""Markov chains for the ordinal probit model.

They move `white`, which would be standard normal if the posterior were normal in
(z, log b, l_1, log gaps) around its mode. Where data say little about b, the posterior has a ridge
that curves in a but is nearly straight in z = a / sqrt(1 + b^2).
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.roc_models.probit import log_posterior
from simstudy.roc_models.sampling import WIDTH, slice_sampler

_DF = 10.0  # of the t proposal
_GOOD_ACCEPTANCE = 0.6
_FEW = 3  # people in a cell


class _Target(NamedTuple):
    mode: np.ndarray
    root: np.ndarray
    counts: np.ndarray
    prior: np.ndarray
    theta: np.ndarray  # that of the latest `white`
    chances: np.ndarray


def chains(
    rng: np.random.Generator,
    counts: np.ndarray,
    prior: np.ndarray,
    mode: tuple[np.ndarray, np.ndarray],
    warmup: int,
    size: tuple[int, int],
) -> np.ndarray:
    """Draws of (a, log b, thresholds), given their `mode` and the covariance there."""
    theta, covariance = mode
    gaps, later = np.diff(theta[2:]), np.arange(3, len(theta))
    slopes, length = np.eye(len(theta)), math.hypot(1, math.exp(theta[1]))
    z = theta[0] / length
    slopes[0, :2] = 1 / length, z * (length**-2 - 1)
    slopes[later, later], slopes[later, later - 1] = 1 / gaps, -1 / gaps
    root = np.linalg.cholesky(slopes @ covariance @ slopes.T)
    centre = np.concatenate([[z], theta[1:3], np.log(gaps)])
    target = _Target(centre, root, counts.copy(), prior, theta.copy(), np.empty(counts.shape))
    return _run(rng, target, warmup, size)


@subroutine
def _set_theta(white: np.ndarray, target: _Target) -> float:
    """Returns the log Jacobian of z. That of the gaps is part of `log_posterior`."""
    for i in range(len(white)):
        x = target.mode[i]
        for k in range(i + 1):
            x += target.root[i, k] * white[k]
        target.theta[i] = x if i < 3 else target.theta[i - 1] + math.exp(x)
    length = math.sqrt(1 + math.exp(2 * target.theta[1]))
    target.theta[0] *= length
    return math.log(length)


@subroutine
def _log_density(white: np.ndarray, target: _Target) -> float:
    jacobian = _set_theta(white, target)
    return jacobian + log_posterior(target.theta, target.counts, target.prior, target.chances)


@subroutine
def _log_weight(white: np.ndarray, target: _Target) -> float:
    """The posterior's density over the proposal's."""
    squares = 0.0
    for x in white:
        squares += x * x
    return _log_density(white, target) + (_DF + len(white)) / 2 * math.log1p(squares / _DF)


@subroutine
def _axis_density(x: float, given: tuple[np.ndarray, int, _Target]) -> float:
    white, axis, target = given
    white[axis] = x
    return _log_density(white, target)


_move_on_axis = slice_sampler(_axis_density)


@kernel
def _run(
    rng: np.random.Generator, target: _Target, warmup: int, size: tuple[int, int]
) -> np.ndarray:
    """Independence Metropolis with a t proposal.

    Sparse tables have posteriors far from normal. If a cell is nearly empty, or the warm-up
    accepted few proposals, every draw also takes a slice step along each axis.
    """
    m, sparse = len(target.mode), target.counts.min() < _FEW
    draws, white, proposal = np.empty((m, *size)), np.zeros(m), np.empty(m)
    for chain in range(size[0]):
        weight, accepted = -math.inf, 0
        for draw in range(-warmup, size[1]):
            stretch = math.sqrt(_DF / 2 / rng.standard_gamma(_DF / 2))
            for i in range(m):
                proposal[i] = stretch * rng.standard_normal()
            proposed = _log_weight(proposal, target)
            if proposed > weight - rng.standard_exponential():
                white, proposal, weight = proposal, white, proposed
                accepted += draw < 0
            if sparse or accepted < _GOOD_ACCEPTANCE * (warmup + min(draw, 0)):
                for i in range(m):
                    white[i] = _move_on_axis(rng, white[i], WIDTH, (white, i, target))
                weight = _log_weight(white, target)
            if draw >= 0:
                _set_theta(white, target)
                for i in range(m):
                    draws[i, chain, draw] = target.theta[i]
    return draws
