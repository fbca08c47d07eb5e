"""Sandwich standard errors and corrected tests, for weights that are not the best ones.

With I = Delta'W Delta and U = W - W Delta I^-1 Delta'W, the plain statistic is a sum of
chi-squares weighted by the roots of U V (Satorra and Bentler, 1994).
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.kernels.lanes import indices
from simstudy.sem.block_parts import parts_from
from simstudy.sem.bread import Bread, bread_of, over_groups
from simstudy.sem.objective import Slopes
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.data import Data
from simstudy.sem.wls.discrepancy import index_of
from simstudy.sem.wls.optimum import Evaluation, LeastSquares, evaluate
from simstudy.sem.wls.shape import Shape
from simstudy.sem.wls.spread import Jacobian, Spread
from simstudy.sem.wls.structure import free_entries


class Sandwich(NamedTuple):
    parts: np.ndarray  # (reps, 1, wanted, wanted)
    trace: np.ndarray  # (reps,) tr(U V)
    square_trace: np.ndarray  # (reps,) tr((U V)^2)


class Robust(LeastSquares):
    """F with diagonal weights, beside the statistics' sampling covariances.

    As in lavaan, F counts n - 1 cases in each group, but the corrections count n.
    """

    def __init__(self, data: Data, spreads: dict[tuple[int, int], Spread]) -> None:
        super().__init__(data)
        self.spreads, self.counts = spreads, data.covariates.counts
        self.share = ((self.counts - 1) / self.counts)[..., None]
        self.of_all = data._replace(weights=data.weights / self.share)

    def _sums(
        self, delta: Jacobian, weights: np.ndarray, bread: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each group's meat, and the sums over groups of the three traces of `sandwiched`."""
        meat, traces = np.zeros(bread.shape), np.full((*self.counts.shape, 3), np.nan)
        for place, spread in self.spreads.items():
            own = Jacobian(delta.statistic, delta.slot[place[1]], delta.value[place])
            traces[place] = spread.sandwiched(own, weights[place], bread[place], meat[place])
        return meat, over_groups(traces).T

    def meat_at(self, table: ParameterTable, found: Evaluation) -> np.ndarray:
        (statistic, slot), meat = _terms(table, self.data.shape), np.zeros(found.information.shape)
        slots = found.gradient.shape[2]
        for place, spread in self.spreads.items():
            own = Jacobian(statistic, slot[place[1]], found.derivatives[place])
            meat[place] = spread.meat(own, self.of_all.weights[place], slots)
        return meat

    def leading_traces(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """tr(W V) and tr((W V)^2) for the first `count` statistics."""
        stack = self.data.values.shape[:2]
        delta = Jacobian(indices([]), np.zeros((stack[1], 0), int), np.zeros((*stack, 0)))
        weights = self.of_all.weights * (np.arange(self.data.shape.size) < count)
        total, squares, _ = self._sums(delta, weights, np.zeros((*stack, 0, 0)))[1]
        return total, squares

    def meat(self, table: ParameterTable, theta: np.ndarray, observed: bool = False) -> np.ndarray:
        return self.meat_at(table, evaluate(table, self.of_all, theta)) * self.share[..., None]

    def sandwich(
        self, table: ParameterTable, theta: np.ndarray, wanted: tuple[int, ...]
    ) -> Sandwich:
        found = evaluate(table, self.of_all, theta)
        bread = bread_of(table, theta, found.information)
        delta = Jacobian(*_terms(table, self.data.shape), found.derivatives)
        meat, (total, squares, through) = self._sums(
            delta, self.of_all.weights, bread.within_groups()
        )
        sandwich, trace, square = bread.sandwich(meat)
        scale = (self.counts.sum(axis=1) / (self.counts - 1).sum(axis=1))[:, None, None]
        scaled = Bread(sandwich.own * scale[:, None], sandwich.follow, sandwich.shared * scale)
        parts = parts_from(scaled, table, wanted)
        return Sandwich(parts, total - trace, squares - 2 * through + square)


def residual_statistic(table: ParameterTable, theta: np.ndarray, best: Slopes) -> np.ndarray:
    """Browne's (1984) statistic: what a step with the `best` weights would leave of 2 F."""
    return 2 * best.value - bread_of(table, theta, best.information).quadratic(best.gradient)


@lru_cache(maxsize=64)
def _terms(table: ParameterTable, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Each term's statistic, and its slot in each group."""
    index = index_of(table, shape, ())
    slot = np.full(free_entries(table).shape, -1)
    for g, count in enumerate(index.counts):
        slot[g, index.entries[g, :count, 1]] = index.entries[g, :count, 0]
    return index.structure.terms, slot.repeat(np.diff(index.structure.ends).astype(int), axis=1)


def dense_jacobian(table: ParameterTable, shape: Shape, found: Evaluation) -> np.ndarray:
    """Delta' as (reps, groups, slots, statistics)."""
    statistic, slot = _terms(table, shape)
    delta = np.zeros((*found.gradient.shape, shape.size))
    g, n = np.nonzero(slot >= 0)
    places = np.ravel_multi_index((g, slot[g, n], statistic[n]), delta.shape[1:])
    for own, values in zip(delta, found.derivatives[:, g, n], strict=True):
        np.add.at(own.reshape(-1), places, values)
    return delta
