"""A batch's sample statistics, with their sampling covariances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.sample import Moments, Rows, Sample, moments_of
from simstudy.kernels.lanes import WIDTH
from simstudy.sem.categorical import Responses
from simstudy.sem.wls import polychoric, tabulated
from simstudy.sem.wls.bivariate import LARGEST
from simstudy.sem.wls.casewise import by_case
from simstudy.sem.wls.shape import COVARIANCE, MEAN, THRESHOLD, Shape
from simstudy.sem.wls.spread import Covariances, Spread, has_few_cases, spread_of

_LEAST_INFORMATION = 1e-3  # below this, the likelihood is flat from the correlation on to 1 or -1


@dataclass(frozen=True)
class Statistics:
    shape: Shape
    counts: np.ndarray  # (reps, groups)
    values: np.ndarray  # (reps, groups, statistics)
    covariates: Moments
    status: np.ndarray  # (reps,) IMPROPER if a correlation is at 1 or -1
    spreads: dict[tuple[int, int], Spread]  # by replication and group, unless that has failed
    findings: "Findings"


class Findings(NamedTuple):
    """What users are told about their data. Arrays are (reps, groups, pairs or variables)."""

    adjusted: np.ndarray  # a 2 by 2 table had an empty cell
    perfect: np.ndarray  # a correlation is at 1 or -1
    unseen: np.ndarray  # no case has both variables
    unsolved: np.ndarray  # a variable's regression has no solution

    @classmethod
    def none(cls, shape: Shape, stack: tuple[int, ...]) -> "Findings":
        pairs = np.zeros((3, *stack, shape.pairs), bool)
        return cls(pairs[0], pairs[1], pairs[2], np.zeros((*stack, len(shape.variables)), bool))


def _groups(group: np.ndarray, counts: np.ndarray, usable: np.ndarray) -> Iterator[tuple]:
    """Each usable replication and group, with the numbers of its rows."""
    order = np.argsort(group.astype(np.int16) if counts.shape[1] < 2**15 else group, kind="stable")
    ends = (group.shape[1] - counts.sum(axis=1, keepdims=True) + counts.cumsum(axis=1)).astype(int)
    for r in np.flatnonzero(usable).tolist():
        for g, (end, count) in enumerate(zip(ends[r].tolist(), counts[r].tolist(), strict=True)):
            yield (r, g), order[r, end - int(count) : end]


def _counts(group: np.ndarray, groups: int) -> np.ndarray:
    places = group + 1 + (groups + 1) * np.arange(len(group))[:, None]
    counts = np.bincount(places.ravel(), minlength=len(group) * (groups + 1))
    return counts.reshape(len(group), -1)[:, 1:].astype(float)


def _no_covariates(counts: np.ndarray) -> Moments:
    return Moments(counts, np.zeros((*counts.shape, 0)), np.zeros((*counts.shape, 0, 0)))


def of_continuous(shape: Shape, moments: Moments, rows: Rows | None) -> Statistics:
    """Means and covariances, with their sampling covariances if there are `rows`.

    As in lavaan, the covariances have the divisor n - 1, and the fourth moments n.
    """
    counts, means, s = moments
    with np.errstate(all="ignore"):
        unbiased = s * (counts / (counts - 1))[..., None, None]
    values = shape.packed(Moments(counts, means, unbiased))
    findings = Findings.none(shape, counts.shape)
    findings.unsolved[:] = ~(s.diagonal(0, 2, 3) > 1e-24 * means**2)
    status = np.where(findings.unsolved.any(axis=(1, 2)), Status.CONSTANT_SCORE, Status.OK)
    spreads: dict[tuple[int, int], Spread] = {}
    if rows is not None:
        group = np.where(np.isnan(rows.values).any(axis=2), -1, rows.group)
        kind, i, j = shape.statistics.T
        j = np.where(kind == MEAN, len(shape.variables), j)
        for at, own in _groups(group, counts, status == Status.OK):
            deviations = np.vstack([(rows.values[at[0], own] - means[at]).T, np.ones(len(own))])
            z = deviations[i] * deviations[j]
            z -= z.mean(axis=1, keepdims=True)
            spreads[at] = spread_of(np.divide(z, len(own), out=z))
    covariates = _no_covariates(counts)
    return Statistics(shape, counts, values, covariates, status.astype(np.int8), spreads, findings)


def with_normal_spreads(statistics: Statistics) -> Statistics:
    """Means and covariances, with the sampling covariances that they have in normal data."""
    spreads: dict[tuple[int, int], Spread] = {}
    shape = statistics.shape
    (at, i, j), (means, k, _) = shape.of_kind(COVARIANCE), shape.of_kind(MEAN)
    for place, n in np.ndenumerate(statistics.counts):
        if statistics.status[place[0]] == Status.OK:
            c, v = shape.unpacked(statistics.values[place])[2], np.zeros((shape.size, shape.size))
            v[np.ix_(at, at)] = c[i][:, i] * c[j][:, j] + c[i][:, j] * c[j][:, i]
            v[np.ix_(means, means)] = c[np.ix_(k, k)]
            spreads[place] = Covariances(v / n)
    return replace(statistics, spreads=spreads)


def of_ordered(shape: Shape, sample: Sample, responses: Responses) -> Statistics:
    """Thresholds, slopes and correlations, for variables of which some are ordered."""
    group, is_tabulated = responses.group, shape.is_ordered.all() and not shape.covariates
    rows = sample.rows(shape.variables + shape.covariates).values
    if responses.codes.min() < 0:  # as in lavaan, a case without any response is not counted
        group = np.where(np.isnan(rows[..., : len(shape.variables)]).all(axis=2), -1, group)
    counts = _counts(group, len(sample.groups))
    covariates = _no_covariates(counts)
    if shape.covariates:
        covariates = moments_of(Rows(rows[..., len(shape.variables) :], group), counts.shape[1])

    margins = polychoric.margins_of(responses.counts)
    values = np.zeros((*counts.shape, shape.size))
    at, i, k = shape.of_kind(THRESHOLD)
    values[..., at] = margins[..., shape.is_ordered.cumsum()[i] - 1, polychoric.THRESHOLD, k + 1]
    results = np.zeros((*counts.shape, shape.pairs, 3))
    findings, spreads = Findings.none(shape, counts.shape), {}
    categories = np.array(shape.categories)
    usable = responses.status == Status.OK
    for place, own in _groups(group, counts, usable):
        items = polychoric.item_by_item(responses.codes[place[0]], own), margins[place]
        if is_tabulated:
            results[place], spreads[place] = _from_tables(shape, categories, *items)
        else:
            data = rows[place[0], own], values[place], results[place], findings.unsolved[place]
            spreads[place] = _from_cases(shape, categories, *items, *data)
    if is_tabulated:
        values[..., : shape.pairs] = results[..., 0]

    correlations, information, adjusted = np.moveaxis(results, -1, 0)
    is_solved = usable[:, None, None] & ~findings.unsolved.any(axis=2, keepdims=True)
    findings.adjusted[:] = adjusted > 0
    findings.unseen[:] = is_solved & ~(information > 0)
    is_perfect = (abs(correlations) >= LARGEST) | (information < _LEAST_INFORMATION)
    findings.perfect[:] = is_solved & is_perfect & ~findings.unseen
    faults = (findings.unsolved, findings.unseen, findings.perfect)
    status = np.select(
        [~usable, *(fault.any(axis=(1, 2)) for fault in faults)],
        [responses.status, Status.SEPARATED, Status.SINGULAR, Status.IMPROPER],
    ).astype(np.int8)
    has_failed = (status > Status.IMPROPER).tolist()
    spreads = {place: spread for place, spread in spreads.items() if not has_failed[place[0]]}
    return Statistics(shape, counts, values, covariates, status, spreads, findings)


def _from_tables(
    shape: Shape, categories: np.ndarray, codes: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, Spread]:
    results, tables, influences = polychoric.polychorics(codes, margins, categories)
    if not has_few_cases(codes.shape[1], shape.size):
        v = tabulated.covariances(codes, margins, shape.starts, tables, influences)
        return results, Covariances(v)
    _, i, k = shape.of_kind(THRESHOLD)
    share, _, weight = margins[i, :, k + 1].T[..., None]
    steps = weight * ((codes[i] <= k[:, None] + 1) - share) * (codes[i] > 0)
    pairs = tabulated.case_influences(codes, margins.shape[2], influences)
    return results, spread_of(np.ascontiguousarray(np.vstack([pairs.T, steps])))


def _from_cases(
    shape: Shape,
    categories: np.ndarray,
    codes: np.ndarray,
    margins: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    results: np.ndarray,
    unsolved: np.ndarray,
) -> Spread:
    """Fill in the last three. Without covariates, two ordered variables still need only a table."""
    n, ordered = len(rows), np.flatnonzero(categories)
    columns = np.full((rows.shape[1], n + -n % WIDTH), np.nan)
    columns[:, :n] = rows.T
    columns[ordered, :n] = np.where(codes, codes, np.nan)
    _, i, j = shape.statistics[: shape.pairs].T
    is_tabulated = (categories[i] * categories[j] > 0) & (not shape.covariates)
    first = np.where(categories[i], i, j)  # is ordered if either is
    wanted = np.column_stack([np.arange(shape.pairs), first, i + j - first])[~is_tabulated]
    solved, results[:, :2], z = by_case(columns, categories, shape.starts, wanted, values)
    unsolved[:] = ~solved
    if is_tabulated.any():
        results[is_tabulated], _, influences = polychoric.polychorics(
            codes, margins, categories[ordered]
        )
        values[: shape.pairs][is_tabulated] = results[is_tabulated, 0]
        pairs = tabulated.case_influences(codes, margins.shape[2], influences)
        z[np.flatnonzero(is_tabulated), :n] = pairs.T
    return spread_of(z)
