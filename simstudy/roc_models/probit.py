"""The ordinal probit model for one table of ratings: its log posterior, and its mode.

    P(Y <= j | negative) = Phi(l_j)        P(Y <= j | positive) = Phi(b l_j - a)

`theta` is (a, log b, l_1, l_2, ...) and `counts` is (2, categories). `prior` holds the precisions
of a, log b and the thresholds, then the weight of the Jacobian of log gaps between thresholds.
Maximum likelihood is the prior of four zeros.
"""

import math

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.roc_models.sampling import backward, cholesky, forward

_MOST_ITERATIONS = 200
_LARGEST_VARIANCE = 1e6  # beyond it, the search has stalled on a ridge that rises for ever


@subroutine
def log_posterior(
    theta: np.ndarray, counts: np.ndarray, prior: np.ndarray, chances: np.ndarray
) -> float:
    """Also fills `chances`, the probabilities of the categories."""
    categories, total = counts.shape[1], 0.0
    for i in range(len(theta)):
        total -= prior[min(i, 2)] * theta[i] ** 2 / 2
        if i > 2:
            if not theta[i] > theta[i - 1]:
                return -math.inf
            total += prior[3] * math.log(theta[i] - theta[i - 1])
    for d in range(2):
        a, b = d * theta[0], math.exp(d * theta[1])
        # Each edge carries its nearer tail, which keeps its digits far from the centre.
        below, tail_below = -math.inf, 0.0
        for j in range(categories):
            above = b * theta[2 + j] - a if j < categories - 1 else math.inf
            tail = math.erfc(abs(above) / math.sqrt(2)) / 2
            chances[d, j] = 1 - tail - tail_below if below < 0 <= above else abs(tail - tail_below)
            if counts[d, j]:
                total += counts[d, j] * math.log(chances[d, j])
            below, tail_below = above, tail
    return total


@subroutine
def _edge_terms(
    theta: np.ndarray, d: int, j: int, weight: float, slopes: np.ndarray, information: np.ndarray
) -> None:
    """Add what F = Phi(x), x = b l_j - a, gives to the two categories that it divides.

    F' = phi(x) x' goes to their slopes; `weight` F'' = weight phi(x) (x'' - x x' x'^T) comes off
    the information.
    """
    b = math.exp(d * theta[1])
    x = b * theta[2 + j] - d * theta[0]
    density = math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    at, change = (0, 1, 2 + j), (-1.0 * d, d * b * theta[2 + j], b)
    for i in range(3):
        slopes[j, at[i]] += density * change[i]
        slopes[j + 1, at[i]] -= density * change[i]
        for k in range(i + 1):
            information[at[i], at[k]] += weight * density * x * change[i] * change[k]
    information[1, 1] -= weight * density * change[1]
    information[2 + j, 1] -= weight * density * d * b


@subroutine
def _likelihood_terms(
    theta: np.ndarray,
    counts: np.ndarray,
    chances: np.ndarray,
    scores: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> None:
    """Add the gradient and the observed information (lower triangle).

    Fills `scores` (2, categories, parameters) with the gradient that one person gives.
    """
    scores[:] = 0
    for d in range(2):
        ratio = counts[d, 0] / chances[d, 0] if counts[d, 0] else 0.0
        for j in range(counts.shape[1] - 1):
            following = counts[d, j + 1] / chances[d, j + 1] if counts[d, j + 1] else 0.0
            _edge_terms(theta, d, j, ratio - following, scores[d], information)
            ratio = following
        for j in range(counts.shape[1]):
            for i in range(len(theta)):
                scores[d, j, i] = scores[d, j, i] / chances[d, j] if counts[d, j] else 0.0
                gradient[i] += counts[d, j] * scores[d, j, i]
                for k in range(i + 1 if scores[d, j, i] else 0):
                    information[i, k] += counts[d, j] * scores[d, j, i] * scores[d, j, k]


@subroutine
def _prior_terms(
    theta: np.ndarray, prior: np.ndarray, gradient: np.ndarray, information: np.ndarray
) -> None:
    information[:] = 0
    for i in range(len(theta)):
        gradient[i], information[i, i] = -prior[min(i, 2)] * theta[i], prior[min(i, 2)]
        if i > 2:
            gap = theta[i] - theta[i - 1]
            gradient[i] += prior[3] / gap
            gradient[i - 1] -= prior[3] / gap
            information[i, i] += prior[3] / gap**2
            information[i - 1, i - 1] += prior[3] / gap**2
            information[i, i - 1] -= prior[3] / gap**2


@subroutine
def _climb(
    theta: np.ndarray,
    counts: np.ndarray,
    prior: np.ndarray,
    scores: np.ndarray,
    root: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
) -> bool:
    """Newton's method, damped wherever its step is not uphill (Levenberg).

    If it converges, `root` is the Cholesky root of the information at the mode.
    """
    chances, step = scratch
    height, damping = log_posterior(theta, counts, prior, chances), 0.0
    for _ in range(_MOST_ITERATIONS):
        _prior_terms(theta, prior, step, root)
        _likelihood_terms(theta, counts, chances, scores, step, root)
        for i in range(len(theta)):
            root[i, i] += damping
        reached = -math.inf
        if cholesky(root):
            forward(root, step)
            backward(root, step)
            largest = 0.0
            for i in range(len(theta)):
                largest, step[i] = max(largest, abs(step[i])), theta[i] + step[i]
            if largest < 1e-7 and not damping:
                return True
            reached = log_posterior(step, counts, prior, chances)
        if reached >= height - 1e-12 * abs(height):
            height, damping = reached, damping / 10 if damping > 1e-3 else 0.0
            for i in range(len(theta)):
                theta[i] = step[i]
        else:
            damping = max(10 * damping, 0.1)
            log_posterior(theta, counts, prior, chances)
    return False


@subroutine
def _invert(root: np.ndarray, covariance: np.ndarray) -> bool:
    """False if the data leave a parameter all but undetermined."""
    for i in range(len(root)):
        covariance[i, i] = 1
        forward(root, covariance[i])
        backward(root, covariance[i])
        if not covariance[i, i] < _LARGEST_VARIANCE:
            return False
    return True


@kernel
def modes(
    theta: np.ndarray, counts: np.ndarray, categories: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move each table's `theta` to its mode. Tables of fewer than three categories are skipped.

    Returns whether each converged, its covariance, and the scores of `_likelihood_terms`.
    """
    tables, most = theta.shape
    converged = np.zeros(tables, np.bool_)
    covariance, scores = np.zeros((tables, most, most)), np.zeros((tables, 2, most - 1, most))
    root, chances, step = np.empty((most, most)), np.empty((2, most)), np.empty(most)
    for t, used in enumerate(categories):
        m = used + 1
        if used >= 3:
            table, own = counts[t, :, :used], root[:m, :m]
            found = _climb(theta[t, :m], table, prior, scores[t], own, (chances, step[:m]))
            converged[t] = found and _invert(own, covariance[t])
    return converged, covariance, scores
