"""Logistic regression of an item on the matching score (Swaminathan and Rogers, 1990).

logit P(item > k) = (slope + own slope) score + own intercept - threshold k: proportional odds,
where the first group has no terms of its own. Uniform bias is the other groups' intercepts, and
non-uniform bias their slopes. Counts are (reps, groups, scores, categories).
"""

from functools import lru_cache
from math import log
from typing import Any

import numpy as np

from simstudy.core.estimates import Status
from simstudy.item_bias import matching
from simstudy.item_bias.matching import Tested
from simstudy.item_bias.strategy import Findings, Task
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import Lanes, clear, flat, where, zeros
from simstudy.kernels.special import exp
from simstudy.optimiser import Minimum, minimiser, state_for
from simstudy.optimiser.block_solve import Blocks, blocks_of

_MOST_ITERATIONS = 200


def logistic(task: Task) -> Findings:
    return matching.matched(task, _tested)


@np.errstate(all="ignore")
def _tested(counts: np.ndarray, tests_slopes: bool, tests_intercepts: bool) -> Tested:
    """The likelihood-ratio test, with the gain in Nagelkerke's R-squared.

    Under separation the likelihood has a supremum but no maximum. The test uses that, and the
    replication counts as improper.
    """
    deviance, status = deviances(counts, 3 if tests_slopes else 2)
    is_separated = are_separated(counts, tests_slopes)
    status[is_separated & np.isin(status, (Status.OK, Status.SINGULAR))] = Status.IMPROPER
    if tests_slopes:  # a group with a single score has none
        status[(counts.any(axis=3).sum(axis=2) < 2).any(axis=1)] = Status.SINGULAR
    gains = np.maximum(-np.diff(deviance, axis=0), 0)
    smaller = deviance[0 if tests_intercepts else 1]
    margin = counts.sum(axis=(1, 2))
    n = margin.sum(axis=1)
    null = -2 * (margin * np.log(np.maximum(margin, 1) / n[:, None])).sum(axis=1)
    explained = np.exp((smaller - null) / n) - np.exp((deviance[-1] - null) / n)
    details = {
        "uniform": gains[0],
        "nonuniform": gains[1] if tests_slopes else np.full(len(n), np.nan),
        "r2_change": explained / -np.expm1(-null / n),
        "separated": np.where(is_separated, "yes", ""),
    }
    df = (counts.shape[1] - 1.0) * (tests_slopes + tests_intercepts)
    return Tested(np.maximum(smaller - deviance[-1], 0), np.full(len(n), df), status, details)


def are_separated(counts: np.ndarray, has_own_slopes: bool) -> np.ndarray:
    """(reps,): whether the score orders the responses without overlap, in a group or in all.

    With a common slope, it must be in all, unless some group gives only the lowest or the highest.
    """
    scores = np.arange(counts.shape[2], dtype=float)[:, None]
    is_apart = []
    for signed in scores, -scores:
        highest = np.maximum.accumulate(np.where(counts, signed, -np.inf).max(axis=2), axis=2)
        lowest = np.where(counts, signed, np.inf).min(axis=2)
        is_apart.append((highest[..., :-1] <= lowest[..., 1:]).all(axis=2))
    if has_own_slopes:
        return np.any(is_apart, axis=(0, 2))
    margins = counts.sum(axis=2)
    is_extreme = margins[..., [0, -1]].max(axis=2) == margins.sum(axis=2)
    return np.all(is_apart, axis=2).any(axis=0) | is_extreme.any(axis=1)


def deviances(counts: np.ndarray, models: int) -> tuple[np.ndarray, np.ndarray]:
    """-2 log L (models, reps) with 0, 1 and 2 terms of each group's own, and the worst status.

    A category that nobody chose is dropped.
    """
    is_used = counts.any(axis=(1, 2))
    order = np.argsort(~is_used, axis=1, kind="stable")
    packed, used = np.take_along_axis(counts, order[:, None, None], 3), is_used.sum(axis=1)
    found = np.full((models, len(counts)), np.nan)
    status = np.full(len(counts), Status.CONSTANT_SCORE, np.int8)
    for size in np.unique(used[used > 1]):
        reps = used == size
        found[:, reps], status[reps] = _nested_fits(packed[reps, :, :, :size], models)
    return found, status


def _nested_fits(counts: np.ndarray, models: int) -> tuple[np.ndarray, np.ndarray]:
    """Each model starts from the one before. The score is standardised, which changes no fit."""
    reps, groups, scores, size = counts.shape
    n, raw = counts.sum(axis=(1, 3)), np.arange(scores)
    centred = raw - (n * raw).sum(axis=1, keepdims=True) / n.sum(axis=1, keepdims=True)
    spread = np.sqrt((n * centred**2).sum(axis=1, keepdims=True) / n.sum(axis=1, keepdims=True))
    score = centred / np.maximum(spread, 0.1)
    below = counts.sum(axis=(1, 2)).cumsum(axis=1)
    theta = np.column_stack([np.zeros(reps), np.log(below / (below[:, -1:] - below))[:, :-1]])
    found = []
    for terms in range(models):
        own = counts if terms else counts.sum(axis=1, keepdims=True)
        blocks = _blocks(own.shape[1], size, terms)
        start = np.hstack([theta, np.zeros((reps, groups - 1 if terms else 0))])
        found.append(Minimum.starting_at(start, blocks))
        _minimise_all(blocks, flat(own), flat(score), _MOST_ITERATIONS, found[-1])
        theta = found[-1].theta
    return 2 * np.array([f.discrepancy for f in found]), np.max([f.status for f in found], axis=0)


@lru_cache(maxsize=64)
def _blocks(groups: int, categories: int, terms: int) -> Blocks:
    """The slope and the thresholds come first, then the groups' intercepts, then their slopes.

    The model without terms pools the groups, and then the slope and thresholds count as its own.
    """
    own = categories + np.arange(terms * (groups - 1)).reshape(terms, groups - 1).T
    shared = np.tile(np.arange(categories), (groups, 1))
    return blocks_of(np.hstack([shared, np.vstack([np.full((1, terms), -1), own])]), ())


@subroutine
def _add_cuts(
    counts: Lanes, score: Lanes, at: Lanes, terms: int, gradient: Lanes, information: Lanes
) -> Lanes:
    """One group's binary regressions of category k + 1 against k. `at` is in the block's order."""
    size, value = len(counts) // len(score), 0.0
    shift = at[0] if terms > 0 else 0.0
    slope = at[terms] + (at[1] if terms > 1 else 0.0)
    for k in range(size - 1):
        cut = terms + 1 + k
        r0, r1, w0, w1, w2 = 0.0, 0.0, 0.0, 0.0, 0.0
        for s in range(len(score)):
            low, high, x = counts[s * size + k], counts[s * size + k + 1], score[s]
            eta = slope * x + shift - at[cut]
            tail, n = exp(-abs(eta)), low + high
            larger = 1 / (1 + tail)
            value += where(eta > 0, low, high) * abs(eta) - n * log(larger)
            residual = n * where(eta > 0, larger, tail * larger) - high
            weight = n * tail * larger * larger
            r0, r1 = r0 + residual, r1 + residual * x
            w0, w1, w2 = w0 + weight, w1 + weight * x, w2 + weight * x * x
        gradient[cut] -= r0
        information[cut, cut] += w0
        for i in range(terms + 1):
            is_slope = i > 0 or terms == 0
            gradient[i] += r1 if is_slope else r0
            information[cut, i] -= w1 if is_slope else w0
            for j in range(i + 1):
                information[i, j] += w2 if j > 0 or terms == 0 else w1 if is_slope else w0
    return value


@subroutine
def _add_gaps(
    counts: Lanes, size: int, at: Lanes, terms: int, gradient: Lanes, information: Lanes
) -> Lanes:
    """-log(1 - exp(-gap)) for each response between two thresholds. NaN if they are reversed."""
    value = 0.0
    for k in range(1, size - 1):
        n, lower = 0.0, terms + k
        for cell in range(k, len(counts), size):
            n += counts[cell]
        ratio = exp(at[lower] - at[lower + 1])
        value -= n * log(1 - ratio)
        slope = n * ratio / (1 - ratio)
        gradient[lower] += slope
        gradient[lower + 1] -= slope
        curvature = slope / (1 - ratio)
        information[lower, lower] += curvature
        information[lower + 1, lower + 1] += curvature
        information[lower + 1, lower] -= curvature
    return value


@subroutine
def _discrepancy(model: Any, theta: Lanes, gradients: Lanes, informations: Lanes) -> Lanes:
    """-log L. With F_k = P(item > k), P(item = k) = F_(k-1) (1 - F_k) (1 - exp(-gap)).

    The gap is that between the two thresholds.
    """
    blocks, counts, score, at = model
    cells, value = len(counts) // len(blocks.own), 0.0
    size = cells // len(score)
    clear(gradients)
    clear(informations)
    for g in range(len(blocks.own)):
        terms = int(blocks.own[g]) + blocks.shared - size
        for slot in range(terms + size):
            at[slot] = theta[blocks.parameters[g, slot]]
        own = counts[g * cells : (g + 1) * cells]
        value += _add_cuts(own, score, at, terms, gradients[g], informations[g])
        value += _add_gaps(own, size, at, terms, gradients[g], informations[g])
    return value


_minimise = minimiser(_discrepancy)


@kernel
def _minimise_all(
    blocks: Blocks, counts: np.ndarray, scores: np.ndarray, max_iterations: int, out: Minimum
) -> None:
    own, score = zeros((counts.shape[1],)), zeros((scores.shape[1],))
    model = blocks, own, score, zeros((blocks.parameters.shape[1],))
    state = state_for(blocks, out.theta.shape[1])
    _minimise(model, ((counts, own), (scores, score)), state, max_iterations, out)
