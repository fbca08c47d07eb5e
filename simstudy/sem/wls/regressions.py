"""Muthen's (1984) first step: each variable's regression on the covariates.

It is a probit regression, or else least squares. Each lane holds one case, in blocks.

A case's likelihood reads a variable through two ends: the bounds of its category less the
regression, or else its mean and its variance. Both are linear in the variable's statistics, with
the coefficients in `design`. A `pull` is the log-likelihood's derivative by an end.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.kernels.across import lane_sum
from simstudy.kernels.compiling import allocator, inlined, subroutine
from simstudy.kernels.lanes import Lanes, where, zeros
from simstudy.kernels.special import normal_between, normal_density
from simstudy.sem.dense import sweep
from simstudy.sem.wls.bivariate import FAR

_NEWTON_STEPS = 20  # more are needed only if the covariates separate the categories
_TOLERANCE = 1e-12


class Variable(NamedTuple):
    """Its statistics are its thresholds or its mean, its slopes, and then any variance."""

    categories: int  # 0 if it is continuous
    values: Lanes  # (blocks,) NaN where missing
    ends: Lanes  # (blocks, 2) or, if continuous, its standardised residual and 1 / its SD
    design: Lanes  # (statistics, blocks, 2)
    influence: Lanes  # (statistics, blocks)


@subroutine
def _write_design(y: Variable, covariates: Lanes) -> None:
    cuts = max(y.categories - 1, 1)
    for b in range(len(y.values)):
        seen = y.values[b] == y.values[b]
        for k in range(y.categories - 1):
            y.design[k, b, 0], y.design[k, b, 1] = y.values[b] == k + 2, y.values[b] == k + 1
        for k in range(len(covariates)):
            x = where(seen, covariates[k, b], 0)
            y.design[cuts + k, b, 0] = -x if y.categories else x
            y.design[cuts + k, b, 1] = -x if y.categories else 0.0
        if not y.categories:
            y.design[0, b, 0] = y.design[-1, b, 1] = seen


@inlined
def _end(design: Lanes, b: int, side: int, estimates: np.ndarray) -> Lanes:
    total = 0.0
    for k in range(len(estimates)):
        total += design[k, b, side] * estimates[k]
    return total


@inlined
def score_of(design: Lanes, pulls: Lanes, b: int) -> Lanes:
    """A block's scores for the statistic that has this `design` (blocks, 2)."""
    return design[b, 0] * pulls[b, 0] + design[b, 1] * pulls[b, 1]


@subroutine
def _information(design: Lanes, pulls: Lanes, bends: Lanes, out: np.ndarray) -> None:
    """The scores' outer products, plus those of each end's design times its `bend`."""
    for k in range(len(out)):
        for m in range(k + 1):
            total, first, second = 0.0, design[k], design[m]
            for b in range(len(pulls)):
                total += score_of(first, pulls, b) * score_of(second, pulls, b)
                total += bends[b, 0] * first[b, 0] * second[b, 0]
                total += bends[b, 1] * first[b, 1] * second[b, 1]
            out[k, m] = out[m, k] = lane_sum(total)


@subroutine
def _newton(
    design: Lanes, pulls: Lanes, inverse: np.ndarray, gradient: np.ndarray, estimates: np.ndarray
) -> float:
    """Add `inverse` times the summed scores to `estimates`. Returns the step's squared length."""
    for k in range(len(inverse)):
        total = 0.0
        for b in range(len(pulls)):
            total += score_of(design[k], pulls, b)
        gradient[k] = lane_sum(total)
    length = 0.0
    for k in range(len(inverse)):
        for m in range(len(inverse)):
            estimates[k] += inverse[k, m] * gradient[m]
            length += gradient[k] * inverse[k, m] * gradient[m]
    return length


@allocator
def _probit(y: Variable, pulls: Lanes, estimates: np.ndarray) -> bool:
    """By Newton's method, from the `estimates` given. The log-likelihood is concave."""
    count, bends = len(estimates), zeros((len(pulls), 2))
    information, scratch = np.empty((count, count)), np.empty(count)
    for _ in range(_NEWTON_STEPS):
        for b in range(len(pulls)):
            low = where(y.values[b] > 1, _end(y.design, b, 0, estimates), -FAR)
            high = where(y.values[b] < y.categories, _end(y.design, b, 1, estimates), FAR)
            inverse = 1 / normal_between(low, high)
            y.ends[b, 0], y.ends[b, 1] = low, high
            pulls[b, 0] = -normal_density(low) * inverse
            pulls[b, 1] = normal_density(high) * inverse
            bends[b, 0], bends[b, 1] = low * pulls[b, 0], high * pulls[b, 1]
        _information(y.design, pulls, bends, information)
        if not sweep(information, count, scratch):
            return False
        if _newton(y.design, pulls, information, scratch, estimates) < _TOLERANCE:
            return True
    return False


@allocator
def _least_squares(y: Variable, pulls: Lanes, estimates: np.ndarray) -> bool:
    """The variance has the divisor n."""
    count = len(estimates) - 1
    information, scratch = np.empty((count, count)), np.empty(count)
    for b in range(len(pulls)):
        y.ends[b, 0] = 1.0
    _information(y.design, pulls, y.ends, information)  # X'X, since the pulls are still 0
    for b in range(len(pulls)):
        pulls[b, 0] = where(y.design[0, b, 0], y.values[b], 0)
    if not sweep(information, count, scratch):
        return False
    _newton(y.design, pulls, information, scratch, estimates)
    n, squares, size = 0.0, 0.0, 0.0
    for b in range(len(pulls)):
        y.ends[b, 0] = residual = pulls[b, 0] - _end(y.design, b, 0, estimates)
        n, squares = n + y.design[0, b, 0], squares + residual * residual
        size += pulls[b, 0] * pulls[b, 0]
    estimates[count] = lane_sum(squares) / lane_sum(n)
    inverse = 1 / sqrt(estimates[count])
    for b in range(len(pulls)):
        z = y.ends[b, 0] * inverse
        y.ends[b, 0], y.ends[b, 1] = z, inverse
        pulls[b, 0], pulls[b, 1] = z * inverse, (z * z - 1) * inverse * inverse / 2
    return lane_sum(squares) > 1e-24 * lane_sum(size)


@allocator
def regress(y: Variable, covariates: Lanes, estimates: np.ndarray) -> bool:
    """Find the `estimates`, the ends and the influences. Returns whether there is a solution.

    As in lavaan, the influences are the scores times the inverse of their outer products.
    """
    _write_design(y, covariates)
    count, pulls = len(estimates), zeros((len(y.values), 2))
    found = _probit(y, pulls, estimates) if y.categories else _least_squares(y, pulls, estimates)
    inverse = np.empty((count, count))
    _information(y.design, pulls, zeros((len(pulls), 2)), inverse)
    found &= sweep(inverse, count, np.empty(count))
    for k in range(count):
        for m in range(count):
            for b in range(len(pulls)):
                y.influence[k, b] += inverse[k, m] * score_of(y.design[m], pulls, b)
    return found
