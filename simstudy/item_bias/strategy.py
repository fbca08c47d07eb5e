"""What a strategy for finding biased items is given and returns, and what strategies share.

A strategy is a function from a `Task` to `Findings`. Arrays are (reps, units), in the order of
`task.units.each`. An anchor's statistics are NaN, and it is never flagged.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from simstudy.core.estimates import Status, Test
from simstudy.core.sample import Sample
from simstudy.item_bias.units import Units
from simstudy.sem.solved import Solved

if TYPE_CHECKING:
    from simstudy.item_bias import Dif

Adjustment = Literal["holm", "bh", "none"]
MOST_ROUNDS = 10  # of purification


@dataclass(frozen=True)
class Findings:
    test: Test  # with its p values, which are not adjusted
    adjusted: np.ndarray  # the p values that were set against alpha
    flagged: np.ndarray
    status: np.ndarray  # (reps,)
    solved: Solved | None = None  # the model after selection, in terms of `units.wide`
    lacks_anchors: np.ndarray | None = None  # (reps,) where a search had to stop for want of them
    details: Mapping[str, np.ndarray] = field(default_factory=dict)  # columns for real data


Tester = Callable[[np.ndarray, np.ndarray], tuple[Test, np.ndarray, dict[str, np.ndarray]]]
"""Given the units that serve as anchors (all reps, units) and some replications' numbers: their
tests of every tested unit against the other anchors, their statuses, and any `details`."""


@dataclass(frozen=True)
class Task:
    sample: Sample
    units: Units
    options: "Dif"
    names: tuple[str, ...] = ()  # the quantities whose covariances the solution must have

    def decided(
        self,
        test: Test,
        status: np.ndarray,
        details: Mapping[str, np.ndarray] = {},
        solved: Solved | None = None,
    ) -> Findings:
        """Adjust the tests' p values, and flag the units in which they are below alpha."""
        is_used = self.units.is_tested & (status <= Status.IMPROPER)[:, None]
        statistic, df, p = (np.where(is_used, a, np.nan) for a in (*test[:2], test.p_value()))
        corrected = adjusted(p, self.options.adjust)
        flagged = corrected < self.options.alpha
        return Findings(Test(statistic, df, p), corrected, flagged, status, solved, details=details)

    def against_anchors(self, tester: Tester) -> Findings:
        """Test against the named anchors, or else against all other items; and then purify.

        Purification tests again with the units that were not flagged as anchors, until they stay
        the same. Where all items were anchors, one with a large bias can get every other flagged,
        so the less significant half stay anchors for the second round.
        """
        units, reps = self.units, np.arange(len(self.sample))
        first = ~units.is_tested | self._lack_named_anchors()
        anchors = np.tile(first, (len(reps), 1))
        found = self.decided(*tester(anchors, reps))
        purifies = first[units.is_tested].any() if (asked := self.options.purify) is None else asked
        for turn in range(MOST_ROUNDS if purifies else 0):
            kept = ~found.flagged
            if not turn:
                kept |= self._less_significant_half(found.test) & self._lack_named_anchors()
            is_new = (kept != anchors).any(axis=1) & (found.status <= Status.IMPROPER)
            if not len(live := reps[is_new & units.are_anchored(kept)]):
                break
            anchors[live] = kept[live]
            again = self.decided(*tester(anchors, live))
            for whole, part in zip(_arrays(found), _arrays(again), strict=True):
                whole[live] = part
        return found

    def _lack_named_anchors(self) -> np.ndarray:
        """(units,): whether each belongs to a latent variable without a named anchor."""
        links = self.units.links
        unanchored = [link.members for link in links if not link.is_anchored]
        return np.any([np.zeros(len(self.units), bool), *unanchored], axis=0)

    def _less_significant_half(self, test: Test) -> np.ndarray:
        kept, strength = np.zeros(test.statistic.shape, bool), significance(test)
        for link in self.units.links:
            ranks = strength[:, link.members].argsort(axis=1, kind="stable").argsort(axis=1)
            kept[:, link.members] |= ranks < max(2, link.members.sum() / 2)
        return kept


def _arrays(found: Findings) -> list[Any]:
    return [*found.test, found.adjusted, found.flagged, found.status, *found.details.values()]


def significance(test: Test) -> np.ndarray:
    """Rises as p falls, also where p is too small for a float. Without a test it is -inf."""
    p = test.p_value()
    return np.where(np.isnan(p), -np.inf, np.where(p > 1e-300, -p, test.statistic))


def adjusted(p: np.ndarray, how: Adjustment) -> np.ndarray:
    """Each row's p values, adjusted for its number m of those that are not NaN.

    Holm's is the running maximum of (m - i + 1) p(i), and Benjamini and Hochberg's the running
    minimum of m p(i) / i from the largest down.
    """
    if how == "none":
        return p.copy()
    order = p.argsort(axis=1)
    ranked, rank = np.take_along_axis(p, order, 1), np.arange(1, p.shape[1] + 1)
    m = (~np.isnan(p)).sum(axis=1, keepdims=True)
    if how == "holm":
        ranked = np.maximum.accumulate((m - rank + 1) * ranked, axis=1)
    else:
        ranked = np.fmin.accumulate((m / rank * ranked)[:, ::-1], axis=1)[:, ::-1]
    return np.take_along_axis(np.minimum(ranked, 1), order.argsort(axis=1), 1)
