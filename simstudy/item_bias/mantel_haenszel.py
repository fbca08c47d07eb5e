"""The Mantel-Haenszel test of uniform bias, for ordered items and any number of groups.

Counts are (reps, groups, scores, categories). Each score is a stratum. One with a single group or
a single category adds nothing to any sum, which is the standard rule for sparse strata.
"""

from typing import TYPE_CHECKING

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.item_bias import matching
from simstudy.item_bias.matching import Tested
from simstudy.item_bias.strategy import Findings, Task
from simstudy.item_bias.units import Units
from simstudy.sem.dense import diagonal, inverse

if TYPE_CHECKING:
    from simstudy.item_bias import Dif

_DELTA = -2.35  # ETS's delta for each unit of the log odds ratio
_CHI_SQUARE_95, _Z_95 = 3.841459, 1.644854


def check(options: "Dif", units: Units) -> None:
    matching.check(options, units)
    if not all(matching.kinds_in(units, unit)[1] for unit in units.each):
        raise InputError(
            'the strategy mh cannot test a loading. Set test = "thresholds", or use logistic'
        )


def mantel_haenszel(task: Task) -> Findings:
    return matching.matched(task, lambda counts, *_: _tested(counts, task.sample.groups))


@np.errstate(all="ignore")
def _tested(counts: np.ndarray, groups: tuple[str, ...]) -> Tested:
    """The effect sizes are those of the group that differs most from the first."""
    statistic = mean_score_statistic(counts)
    ratios = odds_ratios(counts)
    focal = np.nan_to_num(abs(np.log(ratios)), nan=-1).argmax(axis=1)
    reps = np.arange(len(counts))
    ratio, pair = ratios[reps, focal], np.stack([counts[:, 0], counts[reps, focal + 1]], axis=1)
    details = {"odds_ratio": ratio, "ets_delta": _DELTA * np.log(ratio)}
    details["ets_class"] = (
        ets_class(pair, ratio) if counts.shape[3] == 2 else np.full(len(reps), "")
    )
    if len(groups) > 2:
        details["group"] = np.array(groups)[focal + 1]
    status = np.where(np.isnan(statistic), Status.SINGULAR, Status.OK)
    return Tested(statistic, np.full(len(reps), len(groups) - 1.0), status, details)


def mean_score_statistic(counts: np.ndarray) -> np.ndarray:
    """d' V^-1 d, on groups - 1 df, without a correction for continuity. NaN if V is singular.

    d has each group's sum of category numbers less its expectation given the strata's margins.
    A stratum of N cases, n in the groups, adds s^2 (diag(n) - n n' / N) to V, where s^2 is the
    variance of its category numbers. This is Mantel's (1963) test, and for binary items Mantel
    and Haenszel's.
    """
    numbers = np.arange(counts.shape[3], dtype=float)
    n, sums, squares = counts.sum(axis=3), counts @ numbers, (counts @ numbers**2).sum(axis=1)
    size, total = np.maximum(n.sum(axis=1), 1), sums.sum(axis=1)
    variance = (squares - total**2 / size) / np.maximum(size - 1, 1)
    d = (sums - n * (total / size)[:, None]).sum(axis=2)[:, 1:]
    shared = (n * (variance / size)[:, None]) @ n.mT * (1 - np.eye(n.shape[1]))
    v = diagonal(shared.sum(axis=2)) - shared
    return np.vecdot(d, (inverse(v[:, 1:, 1:]) @ d[..., None])[..., 0])


def odds_ratios(counts: np.ndarray) -> np.ndarray:
    """(reps, groups - 1): the first group's common odds of a higher response over each other's.

    Liu and Agresti's (1996) estimator sums Mantel and Haenszel's terms over an item's cuts.
    """
    n = counts.sum(axis=3, keepdims=True)
    below = counts.cumsum(axis=3)
    above, size = n - below, np.maximum(n[:, :1] + n[:, 1:], 1)
    ahead = (above[:, :1] * below[:, 1:] / size).sum(axis=3).sum(axis=2)
    behind = (below[:, :1] * above[:, 1:] / size).sum(axis=3).sum(axis=2)
    return ahead / behind


def log_odds_ratio_se(pair: np.ndarray) -> np.ndarray:
    """That of Robins, Breslow and Greenland (1986), for two groups and a binary item."""
    (b, a), (d, c) = np.moveaxis(pair, (1, 3), (0, 1))
    size = np.maximum(a + b + c + d, 1)
    r, s, p, q = a * d / size, b * c / size, (a + d) / size, (b + c) / size
    ahead, behind = r.sum(axis=1, keepdims=True), s.sum(axis=1, keepdims=True)
    return np.sqrt(((p / ahead + q / behind) * (r / ahead + s / behind)).sum(axis=1) / 2)


def ets_class(pair: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """A if |delta| < 1 or not significant; C if at least 1.5 and significantly above 1; else B.

    An infinite delta has no standard error, and is B if it is significant.
    """
    size, se = abs(_DELTA * np.log(ratio)), abs(_DELTA) * log_odds_ratio_se(pair)
    is_small = (size < 1) | (mean_score_statistic(pair) < _CHI_SQUARE_95)
    is_large = (size >= 1.5) & (size - 1 > _Z_95 * se)
    return np.select([np.isnan(ratio), is_small, is_large], ["", "A", "C"], "B")
