"""The first step: fit each measurement block, and find the weights of its factor scores."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.estimates import Status
from simstudy.core.sample import Moments, Rows, Sample
from simstudy.optimiser import Minimum
from simstudy.sem.constrained import with_variance_bounds
from simstudy.sem.dense import inverse
from simstudy.sem.generic import generic_point
from simstudy.sem.ml.checks import check_identified
from simstudy.sem.ml.data import Data, complete_data
from simstudy.sem.ml.likelihood import Cells
from simstudy.sem.ml.optimum import is_improper, maximise, search
from simstudy.sem.ram import Implied
from simstudy.sem.sam.parts import Block, Joined, Part, parts_of
from simstudy.sem.table import ParameterTable

FactorScores = Literal["regression", "bartlett"]
_MAX_ITERATIONS = 200


class PartFit(NamedTuple):
    """The ML fit of one part to a batch."""

    part: Part
    moments: Moments  # those that were fitted
    theta: np.ndarray  # (reps, the part's free parameters)
    covariance: np.ndarray  # the inverse information, if it was asked for
    status: np.ndarray
    chisq: np.ndarray
    implied: Implied
    precision: np.ndarray  # (reps, groups, p, p) the inverse of the implied covariances

    def store(self, theta: np.ndarray) -> None:
        """Write its estimates into their places among the whole model's."""
        theta[:, self.part.places] = self.theta[:, self.part.own]


class Scores(NamedTuple):
    """score = weights x + offset. Arrays are (reps, groups, scores, ...), or 1 where shared."""

    weights: np.ndarray
    offsets: np.ndarray

    def rows(self, of: Rows) -> Rows:
        values = np.full((*of.group.shape, self.offsets.shape[-1]), np.nan)
        for g in range(self.offsets.shape[1]):
            own = np.einsum("rni,rsi->rns", of.values, self.weights[:, g])
            is_shared = self.offsets.shape[1] == 1
            members = (is_shared | (of.group == g))[..., None]
            values = np.where(members, own + self.offsets[:, g, None], values)
        return Rows(values, of.group)

    def moments(self, of: Moments) -> Moments:
        # A product for each replication, so that its rounding does not depend on the batch.
        means = (self.weights @ of.means[..., None])[..., 0] + self.offsets
        return Moments(of.counts, means, self.weights @ of.covariances @ self.weights.mT)


class Measured(NamedTuple):
    fits: tuple[PartFit, ...]  # block by block
    scores: Scores  # of the structural part's variables; an observed one is its own score
    status: np.ndarray


def fit_part(
    part: Part,
    moments: Moments,
    with_covariance: bool,
    *,
    observed: bool = False,
    bounded: bool = False,
) -> PartFit:
    """With the expected or `observed` information, and variances that may be `bounded` at 0."""
    table, p = part.table, len(part.table.layout.observed)
    data = complete_data(table, moments)
    wanted = tuple(range(table.size)) if with_covariance else ()
    found = maximise(table, data.cells, data.moments, wanted, _MAX_ITERATIONS, observed)
    if bounded:
        _keep_within_bounds(table, data, wanted, found)
    status = np.where(data.singular, np.int8(Status.SINGULAR), found.status)
    status[(status == Status.OK) & is_improper(table, found.theta)] = Status.IMPROPER
    chisq = np.maximum(2 * (found.discrepancy - data.least), 0)
    implied = table.ram(found.theta).implied
    precision = inverse(implied.covariances[..., :p, :p])
    return PartFit(
        part, data.moments, found.theta, found.covariance, status, chisq, implied, precision
    )


def _keep_within_bounds(
    table: ParameterTable, data: Data, wanted: tuple[int, ...], found: Minimum
) -> None:
    """Fit again where there was no proper solution, with no variance below 0.

    The covariances ignore the bounds: a variance that ends at 0 is not thereby known to be 0.
    """
    is_doubtful = (found.status != Status.OK) | is_improper(table, found.theta)
    if not len(at := np.flatnonzero(is_doubtful & ~data.singular)):
        return
    cells, moments = Cells(*(a[at] for a in data.cells)), Moments(*(a[at] for a in data.moments))
    again = maximise(with_variance_bounds(table), cells, moments, (), _MAX_ITERATIONS, False)
    found.theta[at], found.discrepancy[at] = again.theta, again.discrepancy
    found.status[at] = again.status
    found.covariance[at] = search(table, cells, again.theta, wanted, 0).covariance


def worst(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The status after two steps: the first one's if it failed, or else the worse of the two."""
    return np.where(first > Status.IMPROPER, first, np.maximum(first, second)).astype(np.int8)


@np.errstate(all="ignore")
def measure(
    table: ParameterTable,
    joined: Joined,
    moments: Moments,
    kind: FactorScores,
    with_covariance: bool = False,
    bounded: bool = False,
) -> Measured:
    """Fit the blocks to the `moments` of all of the model's observed variables."""
    parts, observed = parts_of(table, joined), table.layout.observed
    sample, k = Sample(observed, known_moments=moments), len(parts.variables)
    weights = np.zeros((*moments.counts.shape, k, len(observed)))
    weights[:] = np.equal.outer(parts.variables, observed)
    scores = Scores(weights, np.zeros(weights.shape[:-1]))
    fits, status = [], np.zeros(len(weights), np.int8)
    for block in parts.blocks:
        indicators = block.part.table.layout.observed
        fit = fit_part(block.part, sample.moments(indicators), with_covariance, bounded=bounded)
        own = _scores(block, fit, kind)
        rows = np.array([parts.variables.index(name) for name in block.factors])
        scores.weights[..., rows[:, None], [*map(observed.index, indicators)]] = own.weights
        scores.offsets[..., rows] = own.offsets
        is_singular = ~np.isfinite(own.weights).all(axis=(1, 2, 3))
        scoring = np.where(is_singular, Status.SINGULAR, Status.OK)
        status = worst(status, worst(fit.status, scoring))
        fits.append(fit)
    return Measured(tuple(fits), scores, status)


def _scores(block: Block, fit: PartFit, kind: FactorScores) -> Scores:
    """Regression scores have W = Phi L' Sigma^-1, and Bartlett's (L' Sigma^-1 L)^-1 L' Sigma^-1.

    Bartlett's usually have Theta in place of Sigma. They are the same, but Theta may be singular.
    """
    layout, (effects, covariances) = block.part.table.layout, fit.implied
    p, at = len(layout.observed), [layout.index[name] for name in block.factors]
    loadings, phi = effects[..., :p, :].take(at, -1), covariances.take(at, -1).take(at, -2)
    weighted = loadings.mT @ fit.precision
    weights = (phi if kind == "regression" else inverse(weighted @ loadings)) @ weighted
    means = fit.implied.means
    offsets = means.take(at, -1) - (weights @ means[..., :p, None].copy())[..., 0]
    return Scores(weights, offsets)


@lru_cache(maxsize=64)
def check_measurement(table: ParameterTable, joined: Joined) -> None:
    """Raise unless each block is identified by itself, and gives a score for each factor."""
    for block in parts_of(table, joined).blocks:
        own, factors = block.part.table, ", ".join(block.factors)
        with located(f"the measurement of {factors} is fitted by itself (see `measurement`)"):
            check_identified(own)
            effects = own.ram(generic_point(own)[0]).implied.effects[0]
            at = [own.layout.index[name] for name in block.factors]
            loadings = effects[:, : len(own.layout.observed), at]
            if (np.linalg.matrix_rank(loadings) < len(block.factors)).any():
                raise InputError("its factors have no scores, as their loadings are collinear")
