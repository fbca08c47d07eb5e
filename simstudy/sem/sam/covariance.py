"""The covariances of both steps' estimates, by the delta method from the sample's moments.

To first order, an estimate's error is the sum over groups of tr(A dS) + a'dm, where dS and dm are
the errors of the sample's covariances and means. For normal data with covariances Sigma,

    Cov(first, second) = the sum over groups of [ 2 tr(A1 Sigma A2 Sigma) + a1' Sigma a2 ] / n

A and a are found backwards: through the structural fit to the factors' moments, from those to the
sample's and to the measurement parameters, and through the blocks' fits.
"""

from typing import NamedTuple

import numpy as np

from simstudy.sem.ram import Implied
from simstudy.sem.sam.measurement import Measured, PartFit
from simstudy.sem.sam.parts import Parts
from simstudy.sem.table import ParameterTable


class Slopes(NamedTuple):
    """Some estimates' derivatives by one group's moments."""

    covariances: np.ndarray  # A, (reps, estimates, p, p) and symmetric
    means: np.ndarray  # a, (reps, estimates, p)


def two_step_covariance(
    parts: Parts, measured: Measured, structure: PartFit, joint: Implied, jacobian: np.ndarray
) -> np.ndarray:
    """(reps, wanted, wanted), given their `jacobian` (reps, wanted, parts.size) by the estimates.

    `joint` is what the measurement implies with the factors' estimated moments.
    """
    table, weights = parts.measurement, measured.scores.weights
    p, counts = len(table.layout.observed), structure.moments.counts
    step = _step(structure, jacobian)
    latent = [_structural_slopes(structure, step, g) for g in range(table.groups)]
    jacobian = jacobian.copy()
    for g, slopes in enumerate(latent):
        by_entry = _measurement_slopes(table, joint, g, weights[:, g], slopes)
        for entry in np.flatnonzero(table.free[g] >= 0):
            jacobian[..., table.free[g, entry]] += by_entry[..., entry]
    steps = [_step(fit, jacobian) for fit in measured.fits]

    total = np.zeros((*jacobian.shape[:2], jacobian.shape[1]))
    for g, slopes in enumerate(latent):
        w = weights[:, g, None]
        by_covariances, by_means = w.mT @ slopes.covariances @ w, slopes.means @ w[:, 0]
        for fit, step in zip(measured.fits, steps, strict=True):
            at = np.array([table.layout.index[name] for name in fit.part.table.layout.observed])
            own = _ml_slopes(fit, step, g)
            by_covariances[..., at[:, None], at] += own.covariances
            by_means[..., at] += own.means
        sigma = joint.covariances[:, g, :p, :p]
        total += _normal(Slopes(by_covariances, by_means), sigma) / counts[:, g, None, None]
    return total


def _normal(slopes: Slopes, sigma: np.ndarray) -> np.ndarray:
    """2 tr(A1 Sigma A2 Sigma) + a1' Sigma a2, for each pair of estimates."""
    product = slopes.covariances @ sigma[:, None]
    flat = (*product.shape[:2], -1)
    traces = product.reshape(flat) @ product.mT.reshape(flat).mT
    return 2 * traces + slopes.means @ sigma @ slopes.means.mT


def _step(fit: PartFit, jacobian: np.ndarray) -> np.ndarray:
    """J I^-1, (reps, estimates, the part's parameters): how estimates move with its score."""
    return jacobian.take(fit.part.places, -1) @ fit.covariance.take(fit.part.own, 1)


def _directions(
    table: ParameterTable, implied: Implied, g: int, left: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An entry moves the covariances of `left` x by u v' + v u', and its means by m u.

    u and v are (reps, 1, rows of left, entries), and m is (reps, 1, entries).
    """
    (is_path, row, column), p = table.positions.T, len(table.layout.observed)
    t, c = (left @ matrices[:, g, :p] for matrices in implied)
    v = np.where(is_path, c.take(column, -1), t.take(column, -1)) / np.where(row == column, 2, 1)
    m = is_path * implied.means[:, g].take(column, -1)
    return t.take(row, -1)[:, None], v[:, None], m[:, None]


def _ml_slopes(fit: PartFit, step: np.ndarray, g: int) -> Slopes:
    """An entry's score is n [tr(K dSigma K S) / 2 + dmu' K m] and a constant, for K = Sigma^-1."""
    table = fit.part.table
    u, v, m = _directions(table, fit.implied, g, fit.precision[:, g])
    moves = step.take(table.free[g], -1) * (table.free[g] >= 0)
    moves *= fit.moments.counts[:, g, None, None]
    half = (u * moves[:, :, None]) @ v.mT
    return Slopes((half + half.mT) / 2, (moves * m) @ u[:, 0].mT)


def _structural_slopes(fit: PartFit, step: np.ndarray, g: int) -> Slopes:
    """The structure may not fit, so its S counts as S + d d' with d the means' misfit.

    With the observed information in `step`, these derivatives are then exact.
    """
    slopes, means = _ml_slopes(fit, step, g), fit.moments.means[:, g]
    misfit = means - fit.implied.means[:, g, : means.shape[-1]]
    pull = 2 * (slopes.covariances @ misfit[:, None, :, None])[..., 0]
    return Slopes(slopes.covariances, slopes.means + pull)


def _measurement_slopes(
    table: ParameterTable, joint: Implied, g: int, weights: np.ndarray, latent: Slopes
) -> np.ndarray:
    """(reps, estimates, entries): the derivatives by the measurement's entries, at a fixed sample.

    The factors' moments are W (S - Theta) W' and W (m - nu), with W Lambda = I. So they move by as
    much as an entry moves the implied moments of the scores, but the other way.
    """
    u, v, m = _directions(table, joint, g, weights)
    by_covariances = 2 * (u * (latent.covariances @ v)).sum(axis=2)
    return -by_covariances - (latent.means @ u[:, 0]) * m
