"""Ratings: count them, and fit the ordinal probit model by maximum likelihood (Dorfman-Alf)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from simstudy.core.estimates import Status
from simstudy.kernels.compiling import kernel
from simstudy.roc_models import probit
from simstudy.roc_models.curves import Curves, binormal_curves, paired, separately, within_strata
from simstudy.roc_models.data import Scores, failing, screen

MOST_CATEGORIES = 101
FLAT_PRIOR = np.zeros(4)  # whose mode is the maximum of the likelihood


@dataclass(frozen=True)
class Modes:
    """Each curve's table of ratings and its best fit. Unused categories are padding at the end."""

    counts: np.ndarray  # (reps, curves, 2, categories)
    categories: np.ndarray  # (reps, curves): how many are in use
    theta: np.ndarray  # (reps, curves, parameters): a, log b and the thresholds
    covariance: np.ndarray  # (reps, curves, parameters, parameters)
    curves: Curves


def modes(data: Scores, prior: np.ndarray) -> Modes:
    """The maxima of the posterior under `prior`, as `probit` defines it."""
    counts, category, found = _tables(data)
    categories = (counts.sum(2) > 0).sum(-1)
    too_many = (found > MOST_CATEGORIES).repeat(data.layout.strata, 1)
    status = failing(screen(data.ranges), too_many, Status.INVALID_DATA)
    status = failing(status, categories < 3, Status.TOO_FEW_CATEGORIES)
    if not prior.any():  # the likelihood has no maximum if the classes meet in one category
        _, low, high = data.ranges.reshape(3, *status.shape, 2)
        status = failing(status, low.max(-1) >= high.min(-1), Status.SEPARATED)

    shares = counts.sum(2).cumsum(-1)
    theta = np.dstack([np.zeros((*status.shape, 2)), ndtri(shares[..., :-1] / shares[..., -1:])])
    wanted = np.where(status == Status.OK, categories, 0).ravel()
    results = probit.modes(
        theta.reshape(status.size, -1), counts.reshape(status.size, 2, -1), wanted, prior
    )
    converged, covariance, scores = (x.reshape(status.shape + x.shape[1:]) for x in results)
    status = failing(status, ~converged, Status.NOT_CONVERGED)

    ab = np.dstack([theta[..., 0], np.exp(theta[..., 1])])
    slopes = np.dstack([np.ones(status.shape), ab[..., 1]])  # of (a, b) in (a, log b)
    own = covariance[..., :2, :2] * slopes[..., None] * slopes[..., None, :]
    curves = binormal_curves(ab, separately(own), status)
    if len(data.layout.scores) > 1:
        # A cumulative sum adds in one order, however much padding the batch has.
        pull = (scores[..., None, :] * covariance[:, :, None, None, :2]).cumsum(-1)[..., -1]
        joint = _joint_covariance(data, category, pull * slopes[:, :, None, None])
        curves = paired(curves, binormal_curves(ab, joint, status))
    return Modes(counts, categories, theta, covariance, curves)


def _joint_covariance(data: Scores, category: np.ndarray, influence: np.ndarray) -> np.ndarray:
    """The sandwich: sum the products of each person's influence on the curves' (a, b).

    `influence` is (reps, curves, 2, categories, 2), for one person of each class and category.
    """
    reps, scores, rows = category.shape
    at = np.maximum(data.cell[:, None], 0) * influence.shape[3] + category
    of_rows = np.take_along_axis(influence.reshape(reps, scores, -1, 2), at[..., None], 2)
    counts, _, covariances = data.moments(of_rows.mT.reshape(reps, 2 * scores, rows))
    sums = counts[:, :, None, None] * covariances
    return within_strata((sums[:, ::2] + sums[:, 1::2]).reshape(reps, -1, scores, 2, scores, 2))


def _tables(data: Scores) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each curve's counts in order of rating, less the categories that it does not use.

    Also gives each row's category in its curve's table, and each score's number of ratings.
    """
    code, ratings, counts, found = _count(data.values, data.cell, 2 * data.layout.strata)
    reps, scores, _ = code.shape
    most = min(max(found.max(), 3), MOST_CATEGORIES)
    counts = counts[..., :most].reshape(reps, scores, -1, 2, most)
    order = np.where(counts.any(3), ratings[:, :, None, :most], np.inf).argsort(kind="stable")
    if scores > 1:
        at = np.maximum(data.cell[:, None], 0) // 2 * most + code
        code = np.take_along_axis(order.argsort().reshape(reps, scores, -1), at, 2)
    counts = np.take_along_axis(counts, order[:, :, :, None], -1)
    return np.ascontiguousarray(counts.reshape(reps, -1, 2, most)), code, found


@kernel
def _count(
    values: np.ndarray, cell: np.ndarray, cells: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Number each score's ratings as they first appear, and count them in each cell."""
    reps, scores, rows = values.shape
    code, found = np.zeros(values.shape, np.int8), np.zeros((reps, scores), np.int64)
    ratings = np.zeros((reps, scores, MOST_CATEGORIES))
    counts = np.zeros((reps, scores, cells, MOST_CATEGORIES))
    for r in range(reps):
        for s in range(scores):
            seen = 0
            for row in range(rows):
                if cell[r, row] < 0:
                    continue
                at = seen
                for j in range(seen):
                    at = j if ratings[r, s, j] == values[r, s, row] else at
                if at == seen:
                    seen += 1
                    if seen > MOST_CATEGORIES:
                        break
                    ratings[r, s, at] = values[r, s, row]
                code[r, s, row] = at
                counts[r, s, cell[r, row], at] += 1
            found[r, s] = seen
    return code, ratings, counts, found
