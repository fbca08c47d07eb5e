"""Minimise the least-squares discrepancy, and evaluate it with its derivatives."""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel
from simstudy.kernels.lanes import WIDTH, as_lanes, flat, load, store, zeros
from simstudy.optimiser import Minimum, minimiser, state_for
from simstudy.sem.objective import Objective, Slopes
from simstudy.sem.restarts import Reps, best_minimum
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.data import Data
from simstudy.sem.wls.discrepancy import (
    FULL,
    Index,
    discrepancy,
    group_discrepancy,
    index_of,
    model_for,
)
from simstudy.sem.wls.start import start_for

_minimise = minimiser(discrepancy)


@kernel
def _search(
    index: Index,
    form: int,
    values: np.ndarray,
    weights: np.ndarray,
    full: np.ndarray,
    most: int,
    out: Minimum,
) -> None:
    model = model_for(index, form, weights.shape[1] // len(index.counts), full)
    sample = values, as_lanes(model.sample, (model.sample.size,))
    data = sample, (weights, as_lanes(model.weights, (model.weights.size,)))
    _minimise(model, data, state_for(index.blocks, out.theta.shape[1]), most, out)


def _for_kernels(data: Data) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `sample`, `weights` and `full` of `discrepancy.Model`, by replication."""
    if data.form != FULL:
        return flat(data.values), flat(data.weights), np.empty((0, 0))
    numbers = 1.0 + np.indices(data.values.shape[:2])[0]
    return flat(data.values), numbers, flat(data.weights)


def search(
    table: ParameterTable,
    data: Data,
    start: np.ndarray,
    wanted: tuple[int, ...],
    max_iterations: int,
) -> Minimum:
    """Iterate from `start`. The covariances are those of the free parameters `wanted`."""
    index = index_of(table, data.shape, wanted)
    minimum = Minimum.starting_at(start, index.blocks, max_iterations)
    _search(index, data.form, *_for_kernels(data), max_iterations, minimum)
    return minimum


def minimise(
    table: ParameterTable, data: Data, wanted: tuple[int, ...], max_iterations: int
) -> Minimum:
    """The solution under the table's constraints, with the inverse information."""

    def start(reps: Reps, cautious: bool, turn: int) -> np.ndarray:
        return start_for(table, data.take(reps), cautious, turn)

    def unconstrained(reps: Reps, theta: np.ndarray) -> Minimum:
        return search(table, data.take(reps), theta, wanted, max_iterations)

    def objective(reps: Reps) -> Objective:
        return LeastSquares(data.take(reps))

    return best_minimum(table, start, unconstrained, objective, wanted, max_iterations)


class Evaluation(NamedTuple):
    """Arrays are (reps, groups, ...)."""

    value: np.ndarray
    gradient: np.ndarray  # (slots,)
    information: np.ndarray  # (slots, slots) its lower triangle
    implied: np.ndarray  # (statistics,)
    derivatives: np.ndarray  # (terms,) as in `Structure`; only those of free entries are set

    @property
    def slopes(self) -> Slopes:
        return Slopes(sum(self.value.T, np.zeros(len(self.value))), self.gradient, self.information)


@kernel
def _evaluate(
    index: Index,
    form: int,
    values: np.ndarray,
    weights: np.ndarray,
    full: np.ndarray,
    thetas: np.ndarray,
    out: Evaluation,
) -> None:
    groups, slots = index.blocks.parameters.shape
    model = model_for(index, form, weights.shape[1] // groups, full)
    theta, value = zeros((thetas.shape[1],)), zeros((1,))
    gradient, information = zeros((slots,)), zeros((slots, slots))
    for first in range(0, len(thetas), WIDTH):
        load(theta, first, thetas)
        load(model.sample, first, values)
        load(model.weights, first, weights)
        for g in range(groups):
            value[0] = group_discrepancy(model, g, theta, gradient, information)
            store(value, first, out.value, g)
            store(gradient, first, out.gradient, g * slots)
            for a in range(slots):
                store(information[a, : a + 1], first, out.information, (g * slots + a) * slots)
            store(model.work.implied, first, out.implied, g * model.work.implied.size)
            store(model.work.derivatives, first, out.derivatives, g * model.work.derivatives.size)


def evaluate(table: ParameterTable, data: Data, theta: np.ndarray) -> Evaluation:
    """Each group's part of F and of its derivatives, in the order of `objective.slots`."""
    index = index_of(table, data.shape, ())
    slots, terms = index.blocks.parameters.shape[1], len(index.structure.terms)
    shapes = (), (slots,), (slots, slots), (data.shape.size,), (terms,)
    found = Evaluation(*(np.zeros((len(theta), table.groups, *shape)) for shape in shapes))
    arrays = *_for_kernels(data), flat(theta)
    _evaluate(index, data.form, *arrays, Evaluation(*map(flat, found)))
    return found


class LeastSquares(Objective):
    """F with the weights of `data`, where they are the best ones."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def at(
        self, table: ParameterTable, theta: np.ndarray, reps: np.ndarray, observed: bool = False
    ) -> Slopes:
        return evaluate(table, self.data.take(reps), theta).slopes
