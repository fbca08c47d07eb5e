"""The derivatives that constraints, score tests and likelihood intervals read."""

import numpy as np

from simstudy.sem.defaults import parameter_table
from simstudy.sem.generic import generic_point
from simstudy.sem.ml.data import complete_data
from simstudy.sem.ml.optimum import Likelihood
from simstudy.sem.objective import in_slots, slots

TABLE = parameter_table("f =~ x1 + x2 + x3 + x4", 3, ("loadings", "intercepts"))


def summed(gradient):
    at = slots(TABLE)
    return np.array([np.bincount(at[at >= 0], each[at >= 0]) for each in gradient])


def test_slopes_match_finite_differences():
    theta, moments = generic_point(TABLE)
    objective = Likelihood(complete_data(TABLE, moments).cells, True)
    q, h = TABLE.size, 1e-6
    points = 1.1 * theta + h * np.concatenate([np.zeros((1, q)), np.eye(q), -np.eye(q)])
    found = objective.at(TABLE, points, np.zeros(len(points), int), observed=True)
    gradient = summed(found.gradient)
    up, down = slice(1, q + 1), slice(q + 1, None)
    assert np.allclose(gradient[0], (found.value[up] - found.value[down]) / 2 / h, atol=1e-4)

    hessian = np.zeros((q + 1, q + 1))
    for at, part in zip(slots(TABLE), found.information[0], strict=True):
        hessian[np.ix_(at, at)] += np.tril(part) + np.tril(part, -1).T
    assert np.allclose(hessian[:q, :q], (gradient[up] - gradient[down]) / 2 / h, atol=1e-4)


def test_a_total_split_by_group_adds_up_again():
    total = np.random.default_rng(0).normal(size=(2, TABLE.size))
    assert np.array_equal(summed(in_slots(TABLE, total)), total)
