"""A batch's sample statistics with their sampling covariances, and those of continuous data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.sample import Moments, Rows
from simstudy.sem.wls.shape import COVARIANCE, MEAN, Shape
from simstudy.sem.wls.spread import Covariances, Influences, Spread, has_few_cases

_CASES_AT_ONCE = 2048
_ROWS_AT_ONCE = 256

Place = tuple[int, int]
"""A replication and a group."""


class Findings(NamedTuple):
    """What users are told about their data. Arrays are (reps, groups, pairs) unless noted."""

    adjusted: np.ndarray  # a 2 by 2 table had an empty cell
    perfect: np.ndarray  # a correlation is at 1 or -1
    unseen: np.ndarray  # no case has both variables
    unsolved: np.ndarray  # (variables) its regression has no solution
    absent: np.ndarray  # (statistics) an empty category leaves no estimate of this threshold

    @classmethod
    def none(cls, shape: Shape, stack: tuple[int, ...]) -> "Findings":
        sizes = shape.pairs, shape.pairs, shape.pairs, len(shape.variables), shape.size
        return cls(*(np.zeros((*stack, size), bool) for size in sizes))


@dataclass(frozen=True)
class Statistics:
    shape: Shape
    counts: np.ndarray  # (reps, groups)
    values: np.ndarray  # (reps, groups, statistics)
    covariates: Moments
    status: np.ndarray  # (reps,) IMPROPER if a correlation or a threshold is at its limit
    spreads: dict[Place, Spread]  # of the replications that have not failed
    findings: Findings


def rows_by_group(
    group: np.ndarray, counts: np.ndarray, usable: np.ndarray
) -> Iterator[tuple[Place, np.ndarray]]:
    """Each group of each usable replication, with the numbers of its rows."""
    order = np.argsort(group, kind="stable")
    ends = (group.shape[1] - counts.sum(axis=1, keepdims=True) + counts.cumsum(axis=1)).astype(int)
    for r in np.flatnonzero(usable).tolist():
        for g, (end, count) in enumerate(zip(ends[r].tolist(), counts[r].tolist(), strict=True)):
            yield (r, g), order[r, end - int(count) : end]


def no_covariates(counts: np.ndarray) -> Moments:
    return Moments(counts, np.zeros((*counts.shape, 0)), np.zeros((*counts.shape, 0, 0)))


@np.errstate(all="ignore")
def of_continuous(shape: Shape, moments: Moments, rows: Rows | None) -> Statistics:
    """Means and covariances, with their sampling covariances if there are `rows`.

    As in lavaan, the covariances have the divisor n - 1, and the fourth moments n.
    """
    counts, means, s = moments
    values = shape.packed(Moments(counts, means, s * (counts / (counts - 1))[..., None, None]))
    findings = Findings.none(shape, counts.shape)
    findings.unsolved[:] = ~(s.diagonal(0, 2, 3) > 1e-24 * means**2)
    status = np.where(findings.unsolved.any(axis=(1, 2)), Status.CONSTANT_SCORE, Status.OK)
    spreads: dict[Place, Spread] = {}
    if rows is not None:
        group = np.where(np.isnan(rows.values).any(axis=2), -1, rows.group)
        for place, own in rows_by_group(group, counts, status == Status.OK):
            deviations = rows.values[place[0], own] - means[place]
            spreads[place] = _fourth_moments(shape, deviations, s[place])
    covariates = no_covariates(counts)
    return Statistics(shape, counts, values, covariates, status.astype(np.int8), spreads, findings)


def _fourth_moments(shape: Shape, deviations: np.ndarray, covariances: np.ndarray) -> Spread:
    """A case's influence is its deviation, or a product of two less their covariance, over n."""
    (n, p), (kind, i, j) = deviations.shape, shape.statistics.T
    is_mean, expected = kind == MEAN, np.where(kind == MEAN, 0, covariances[i, j])[:, None]

    def influences(cases: np.ndarray) -> np.ndarray:
        factors = np.vstack([cases.T, np.ones(len(cases))])
        z = factors[i]
        z *= factors[np.where(is_mean, p, j)]
        z -= expected
        return np.divide(z, n, out=z)

    if has_few_cases(n, shape.size):
        return Influences(influences(deviations))
    matrix, run = np.zeros((shape.size, shape.size)), max(_CASES_AT_ONCE, shape.size // 2)
    for first in range(0, n, run):
        z = influences(deviations[first : first + run])
        matrix += z @ z.T
    return Covariances(matrix)


def with_normal_spreads(statistics: Statistics) -> Statistics:
    """Means and covariances, with the sampling covariances that they have in normal data."""
    spreads: dict[Place, Spread] = {}
    shape = statistics.shape
    (at, i, j), (means, k, _) = shape.of_kind(COVARIANCE), shape.of_kind(MEAN)
    matrices = shape.unpacked(statistics.values)[2]
    for (r, g), n in np.ndenumerate(statistics.counts):
        if statistics.status[r] == Status.OK:
            c, v = matrices[r, g], np.zeros((shape.size, shape.size))
            of_i, of_j = c[:, i], c[:, j]
            for first in range(0, len(at), _ROWS_AT_ONCE):
                own, a, b = (x[first : first + _ROWS_AT_ONCE] for x in (at, i, j))
                v[own[:, None], at] = of_i[a] * of_j[b] + of_j[a] * of_i[b]
            v[np.ix_(means, means)] = c[np.ix_(k, k)]
            spreads[r, g] = Covariances(np.divide(v, n, out=v))
    return replace(statistics, spreads=spreads)
