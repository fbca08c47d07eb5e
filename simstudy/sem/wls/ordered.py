"""Thresholds, slopes and correlations, for variables of which some are ordered."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.sample import Rows, Sample, moments_of
from simstudy.kernels.lanes import WIDTH
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.categorical import Responses
from simstudy.sem.wls import polychoric, tabulated
from simstudy.sem.wls.bivariate import LARGEST
from simstudy.sem.wls.casewise import by_case
from simstudy.sem.wls.shape import THRESHOLD, Shape
from simstudy.sem.wls.spread import Covariances, Spread, has_few_cases, spread_of
from simstudy.sem.wls.statistics import Findings, Statistics, no_covariates, rows_by_group

_LEAST_INFORMATION = 1e-3  # below this, the likelihood is flat from the correlation on to 1 or -1


class _Group(NamedTuple):
    """One group of one data set. The last three arrays are to be filled in."""

    codes: np.ndarray  # (items, cases)
    margins: np.ndarray  # (items, 3, side)
    rows: np.ndarray | None  # (cases, variables then covariates), unless tables are enough
    values: np.ndarray  # (statistics,) at first only the margins' thresholds
    results: np.ndarray  # (pairs, 3) as `polychorics` gives them
    unsolved: np.ndarray  # (variables,)


def of_ordered(shape: Shape, sample: Sample, responses: Responses) -> Statistics:
    """As in lavaan, a single group may lack categories. Their thresholds are then `absent`."""
    p, groups, group = len(shape.variables), len(sample.groups), responses.group
    rows = sample.rows(shape.variables + shape.covariates).values
    if responses.codes.min() < 0:  # as in lavaan, a case without any response is not counted
        group = np.where(np.isnan(rows[..., :p]).all(axis=2), -1, group)
    counts = _counts(group, groups)
    margins = polychoric.margins_of(responses.counts)
    values, results = _thresholds(shape, margins), np.zeros((*counts.shape, shape.pairs, 3))
    findings, spreads = Findings.none(shape, counts.shape), {}

    lacks_categories = (responses.status == Status.TOO_FEW_CATEGORIES) & (groups == 1)
    usable = (responses.status == Status.OK) | lacks_categories
    needs_cases = shape.covariates or not shape.is_ordered.all()
    for at, own in rows_by_group(group, counts, usable):
        codes = polychoric.item_by_item(responses.codes[at[0]], own)
        cases = rows[at[0], own] if needs_cases else None
        one = _Group(codes, margins[at], cases, values[at], results[at], findings.unsolved[at])
        if lacks_categories[at[0]]:
            spreads[at], findings.absent[at] = _of_seen(shape, one, responses.counts[at])
        else:
            spreads[at] = _estimate(shape, one)

    covariates, unsolved = no_covariates(counts), np.full(len(counts), Status.CONSTANT_SCORE)
    if findings.unsolved.any():  # if it is not constant, then it has only two values
        unsolved[~shape.is_constant(values).any(axis=(1, 2))] = Status.SINGULAR
    if shape.covariates:
        covariates = moments_of(Rows(rows[..., p:], group), groups)
        is_collinear = np.isnan(log_determinants(covariates.covariances)).any(axis=1)
        unsolved = np.where(is_collinear, Status.SINGULAR, Status.SEPARATED)
    _examine(results, usable, findings)
    faults = findings.unsolved, findings.unseen, findings.perfect, findings.absent
    status = np.select(
        [~usable, *(fault.any(axis=(1, 2)) for fault in faults)],
        [responses.status, unsolved, Status.SINGULAR, Status.IMPROPER, Status.IMPROPER],
    ).astype(np.int8)
    has_failed = (status > Status.IMPROPER).tolist()
    spreads = {at: spread for at, spread in spreads.items() if not has_failed[at[0]]}
    return Statistics(shape, counts, values, covariates, status, spreads, findings)


def _counts(group: np.ndarray, groups: int) -> np.ndarray:
    places = group + 1 + (groups + 1) * np.arange(len(group))[:, None]
    counts = np.bincount(places.ravel(), minlength=len(group) * (groups + 1))
    return counts.reshape(len(group), -1)[:, 1:].astype(float)


def _thresholds(shape: Shape, margins: np.ndarray) -> np.ndarray:
    """(..., statistics), with 0 for those that are no thresholds."""
    values, (at, i, k) = np.zeros((*margins.shape[:-3], shape.size)), shape.of_kind(THRESHOLD)
    values[..., at] = margins[..., shape.is_ordered.cumsum()[i] - 1, polychoric.THRESHOLD, k + 1]
    return values


def _examine(results: np.ndarray, usable: np.ndarray, findings: Findings) -> None:
    """Fill in what was found of the pairs."""
    correlations, information, adjusted = np.moveaxis(results, -1, 0)
    is_solved = usable[:, None, None] & ~findings.unsolved.any(axis=2, keepdims=True)
    findings.adjusted[:] = adjusted > 0
    findings.unseen[:] = is_solved & ~(information > 0)
    is_perfect = (abs(correlations) >= LARGEST) | (information < _LEAST_INFORMATION)
    findings.perfect[:] = is_solved & is_perfect & ~findings.unseen


def _estimate(shape: Shape, group: _Group) -> Spread:
    return _from_tables(shape, group) if group.rows is None else _by_case(shape, group, group.rows)


def _from_tables(shape: Shape, group: _Group) -> Spread:
    codes, margins = group.codes, group.margins
    group.results[:], tables, influences = polychoric.polychorics(codes, margins, shape.sizes)
    group.values[: len(tables)] = group.results[:, 0]
    if not has_few_cases(codes.shape[1], len(group.values)):
        return Covariances(tabulated.covariances(codes, margins, shape.starts, tables, influences))
    _, i, k = shape.of_kind(THRESHOLD)
    share, _, weight = margins[i, :, k + 1].T[..., None]
    z = np.empty((shape.size, codes.shape[1]))
    z[: shape.pairs] = tabulated.case_influences(codes, margins.shape[2], influences).T
    z[shape.pairs :] = weight * ((codes[i] <= k[:, None] + 1) - share) * (codes[i] > 0)
    return spread_of(z)


def _by_case(shape: Shape, group: _Group, rows: np.ndarray) -> Spread:
    """Without covariates, two ordered variables still need only their table."""
    codes, margins, _, values, results, unsolved = group
    n, ordered = len(rows), np.flatnonzero(shape.is_ordered)
    columns = np.full((rows.shape[1], n + -n % WIDTH), np.nan)
    columns[:, :n] = rows.T
    columns[ordered, :n] = np.where(codes, codes, np.nan)
    tabled, others = _pairs_by_kind(shape)
    solved, results[:, :2], z = by_case(columns, shape.sizes, shape.starts, others, values)
    unsolved[:] = ~solved
    if len(tabled):
        results[tabled], _, influences = polychoric.polychorics(
            codes, margins, shape.sizes[ordered]
        )
        values[tabled] = results[tabled, 0]
        z[tabled, :n] = tabulated.case_influences(codes, margins.shape[2], influences).T
    return spread_of(z)


@lru_cache(maxsize=64)
def _pairs_by_kind(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Those that need only a table; and the others with their variables, any ordered one first."""
    _, i, j = shape.statistics[: shape.pairs].T
    is_tabled = shape.is_ordered[i] & shape.is_ordered[j] & (not shape.covariates)
    first = np.where(shape.is_ordered[i], i, j)
    others = np.column_stack([np.arange(shape.pairs), first, i + j - first])[~is_tabled]
    return np.flatnonzero(is_tabled), others


def _of_seen(shape: Shape, group: _Group, counts: np.ndarray) -> tuple[Spread, np.ndarray]:
    """Estimate as if the items had only the categories that occur. Also returns what is absent.

    An absent threshold stands as an unrelated statistic of 0, which a free parameter absorbs.
    """
    is_seen = counts > 0
    ranks = np.zeros((len(counts), 1 + counts.shape[1]), np.uint8)
    ranks[:, 1:] = is_seen.cumsum(axis=1)
    sizes = shape.sizes.copy()
    sizes[shape.is_ordered] = ranks[:, -1]
    fewer = replace(shape, categories=tuple(sizes.tolist()))
    order = np.argsort(~is_seen, kind="stable")
    margins = polychoric.margins_of(np.take_along_axis(counts, order, 1))
    codes, values = np.take_along_axis(ranks, group.codes, 1), _thresholds(fewer, margins)
    spread = _estimate(fewer, group._replace(codes=codes, margins=margins, values=values))

    at, i, k = shape.of_kind(THRESHOLD)
    item, is_absent = shape.is_ordered.cumsum()[i] - 1, np.zeros(shape.size, bool)
    is_absent[at] = ~is_seen[item, k] | (ranks[item, k + 1] == ranks[item, -1])
    group.values[is_absent], group.values[~is_absent] = 0, values
    return spread.padded(is_absent, 1 / codes.shape[1]), is_absent
