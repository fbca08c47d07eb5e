"""A batch's sample statistics with their sampling covariances, and those of continuous data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.sample import Moments, Rows
from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import indices
from simstudy.sem.wls.shape import COVARIANCE, MEAN, Shape
from simstudy.sem.wls.spread import Covariances, Influences, Spread, has_few_cases

_CASES_AT_ONCE = 2048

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
        kind, i, j = shape.statistics.T
        factors = indices([i, np.where(kind == MEAN, means.shape[2], j)])
        expected = np.ascontiguousarray(np.where(kind == MEAN, 0, s[..., i, j]))
        for place, own in rows_by_group(group, counts, status == Status.OK):
            deviations = rows.values[place[0], own] - means[place]
            spreads[place] = _fourth_moments(deviations, factors, expected[place])
    covariates = no_covariates(counts)
    return Statistics(shape, counts, values, covariates, status.astype(np.int8), spreads, findings)


def _fourth_moments(deviations: np.ndarray, factors: np.ndarray, expected: np.ndarray) -> Spread:
    """A case's influence is the product of two `factors` less what is `expected`, over n.

    Those are two of its deviations, or for a mean, one of them and a last one of 1.
    """
    n, size = len(deviations), len(expected)
    if has_few_cases(n, size):
        return Influences(_influences(deviations, factors, expected, n))
    run = max(_CASES_AT_ONCE, size // 2)
    runs = (_influences(deviations[k : k + run], factors, expected, n) for k in range(0, n, run))
    return Covariances(reduce(iadd, (z @ z.T for z in runs)))


@kernel
def _influences(
    deviations: np.ndarray, factors: np.ndarray, expected: np.ndarray, n: int
) -> np.ndarray:
    cases, p = deviations.shape
    columns, z = np.empty((p + 1, cases)), np.empty((len(expected), cases))
    for case in range(cases):
        columns[p, case] = 1.0
        for i in range(p):
            columns[i, case] = deviations[case, i]
    for m in range(len(z)):
        first, second, share = columns[factors[0, m]], columns[factors[1, m]], 1 / n
        for case in range(cases):
            z[m, case] = (first[case] * second[case] - expected[m]) * share
    return z


def with_normal_spreads(statistics: Statistics) -> Statistics:
    """Means and covariances, with the sampling covariances that they have in normal data."""
    shape, spreads = statistics.shape, dict[Place, Spread]()
    matrices, kinds = shape.unpacked(statistics.values)[2], indices(shape.statistics.T)
    for (r, g), n in np.ndenumerate(statistics.counts):
        if statistics.status[r] == Status.OK:
            v = np.empty((shape.size, shape.size))
            _normal_covariances(kinds, np.ascontiguousarray(matrices[r, g]), float(n), v)
            spreads[r, g] = Covariances(v)
    return replace(statistics, spreads=spreads)


@kernel
def _normal_covariances(statistics: np.ndarray, c: np.ndarray, n: float, out: np.ndarray) -> None:
    """n V is C[i, k] for two means, and C[i, k] C[j, l] + C[i, l] C[j, k] for two covariances."""
    kind, first, second = statistics[0], statistics[1], statistics[2]
    share = 1 / n
    for a in range(len(out)):
        of_i, of_j = c[first[a]], c[second[a]]
        for b in range(len(out)):
            both = of_i[first[b]] * of_j[second[b]] + of_i[second[b]] * of_j[first[b]]
            own = both if kind[a] == COVARIANCE else of_i[first[b]]
            out[a, b] = own * share if kind[a] == kind[b] else 0.0
