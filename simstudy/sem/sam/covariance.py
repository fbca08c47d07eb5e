"""The covariances of both steps' estimates, by the delta method from the sample's moments.

To first order, an ML fit's error is its inverse information times its score. The structural score
also moves with the measurement's parameters, and so with the blocks' scores. Every estimate's
error is therefore a combination of the parts' scores, whose covariances are those of normal data.
"""

from typing import NamedTuple

import numpy as np

from simstudy.sem.ram import Implied
from simstudy.sem.sam.measurement import Measured, PartFit
from simstudy.sem.sam.parts import Parts
from simstudy.sem.table import ParameterTable


class Directions(NamedTuple):
    """Vectors (reps, variables, entries) for one group's free entries of A and S.

    As derivatives, an entry moves the covariances by u v' + v u' and the means by w. As scores,
    it has n (u' dS v + w' dm), where dS and dm are the errors of the sample's moments.
    """

    u: np.ndarray
    v: np.ndarray
    w: np.ndarray

    def times(self, left: np.ndarray) -> "Directions":
        return Directions(*(left @ vectors for vectors in self))

    def paired(self, moves: "Directions") -> np.ndarray:
        """(reps, entries, their entries): how much these scores, over n, change with `moves`."""
        u, v, w = (vectors.mT for vectors in self)
        return (u @ moves.u) * (v @ moves.v) + (u @ moves.v) * (v @ moves.u) + w @ moves.w


def two_step_covariance(
    parts: Parts, measured: Measured, structure: PartFit, joint: Implied, jacobian: np.ndarray
) -> np.ndarray:
    """(reps, wanted, wanted), given their `jacobian` (reps, wanted, parts.size) by the estimates.

    `joint` is what the measurement implies with the factors' estimated moments.
    """
    table, weights = parts.measurement, measured.scores.weights
    p, counts = len(table.layout.observed), structure.moments.counts[..., None, None]
    last = _by_score(structure, jacobian)
    latent = [_structural_scores(structure, g) for g in range(table.groups)]
    jacobian = jacobian.copy()
    for g, scores in enumerate(latent):
        # The factors' moments are W (S - Theta) W' and W (m - nu), with W Lambda = I. So they fall
        # by as much as an entry raises the moments that the model implies for W x.
        slopes = scores.paired(_derivatives(table, joint, g).times(weights[:, g]))
        falls = counts[:, g] * last.take(_free(structure.part.table, g), -1) @ slopes
        for entry, free in enumerate(_free(table, g)):
            jacobian[..., free] -= falls[..., entry]

    fits = *measured.fits, structure
    by_score = [*(_by_score(fit, jacobian) for fit in measured.fits), last]
    total = np.zeros((*jacobian.shape[:2], jacobian.shape[1]))
    for g in range(table.groups):
        each = [_block_scores(fit, g, table.layout.observed) for fit in measured.fits]
        each.append(latent[g].times(weights[:, g].mT))
        scores = Directions(*(np.concatenate(vectors, -1) for vectors in zip(*each, strict=True)))
        covariances = counts[:, g] * scores.paired(scores.times(joint.covariances[:, g, :p, :p]))
        own = [a.take(_free(fit.part.table, g), -1) for a, fit in zip(by_score, fits, strict=True)]
        multiples = np.concatenate(own, -1)
        total += multiples @ covariances @ multiples.mT
    return total


def _free(table: ParameterTable, g: int) -> np.ndarray:
    """The parameter of each of a group's free entries."""
    return table.free[g, table.free[g] >= 0]


def _by_score(fit: PartFit, jacobian: np.ndarray) -> np.ndarray:
    """J I^-1, (reps, wanted, the part's parameters): how the estimates move with its score."""
    return jacobian.take(fit.part.places, -1) @ fit.covariance.take(fit.part.own, 1)


def _derivatives(table: ParameterTable, implied: Implied, g: int) -> Directions:
    """Those of the observed variables' moments, as in `sem.index.Derivatives`."""
    is_path, row, column = table.positions[table.free[g] >= 0].T
    t, c = (matrices[:, g, : len(table.layout.observed)] for matrices in implied)
    u, v = t.take(row, -1), np.where(is_path, c.take(column, -1), t.take(column, -1))
    means = is_path * implied.means[:, g].take(column, -1)
    return Directions(u, v / np.where(row == column, 2, 1), u * means[:, None])


def _block_scores(fit: PartFit, g: int, observed: tuple[str, ...]) -> Directions:
    """A score's vectors are Sigma^-1 times the derivative's, here among all `observed`."""
    table = fit.part.table
    placed = 1.0 * np.equal.outer(observed, table.layout.observed)
    return _derivatives(table, fit.implied, g).times(placed @ fit.precision[:, g])


def _structural_scores(fit: PartFit, g: int) -> Directions:
    """The structure may not fit, so its S counts as S + d d', with d the means' misfit.

    With the observed information, its estimates' derivatives are then exact.
    """
    u, v, w = _derivatives(fit.part.table, fit.implied, g).times(fit.precision[:, g])
    d = (fit.moments.means[:, g] - fit.implied.means[:, g, : u.shape[1]])[:, None]
    return Directions(u, v, w + u * (d @ v) + v * (d @ u))
