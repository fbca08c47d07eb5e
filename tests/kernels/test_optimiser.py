"""The optimiser minimises a discrepancy that is not the normal likelihood.

Here it is least squares for the curve a_g x / (b + x), with a height for each group and a shared b.
"""

import numpy as np
from scipy.optimize import least_squares

from simstudy import Status
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import clear, flat, zeros
from simstudy.optimiser import Minimum, minimiser, state_for
from simstudy.optimiser.block_solve import blocks_of

X = np.array([0.2, 0.5, 1, 2, 4, 8])
START = np.array([10.0, 10, 1])
BLOCKS = blocks_of(np.array([[0, 2], [1, 2]]), wanted=(0, 1, 2))


@subroutine
def half_sum_of_squares(model, theta, gradients, informations):
    x, y = model
    value = 0.0
    clear(gradients)
    clear(informations)
    for g in range(2):
        for i in range(len(x)):
            by_a = x[i] / (theta[2] + x[i])
            by_b = -theta[g] * by_a / (theta[2] + x[i])
            residual = theta[g] * by_a - y[g * len(x) + i]
            value += residual * residual / 2
            gradients[g, 0] += residual * by_a
            gradients[g, 1] += residual * by_b
            informations[g, 0, 0] += by_a * by_a
            informations[g, 1, 0] += by_b * by_a
            informations[g, 1, 1] += by_b * by_b
    return value


minimise = minimiser(half_sum_of_squares)


@kernel
def fit_all(blocks, x, batch, max_iterations, out):
    y = zeros((batch.shape[1],))
    minimise((x, y), ((batch, y),), state_for(blocks, 3), max_iterations, out)


def curves(theta):
    return (theta[:2, None] * X / (theta[2] + X)).ravel()


def fit(batch, x=X, max_iterations=100):
    minimum = Minimum.starting_at(np.tile(START, (len(batch), 1)), BLOCKS)
    fit_all(BLOCKS, x, flat(batch), max_iterations, minimum)
    return minimum


BATCH = curves(np.array([20, 30, 1.5])) + np.random.default_rng(1).normal(size=(40, 12))


def test_least_squares_match_scipy():
    ours = fit(BATCH)
    assert (ours.status == Status.OK).all()
    for r, y in enumerate(BATCH):
        theirs = least_squares(
            lambda theta, y=y: curves(theta) - y, START, jac="cs", xtol=1e-14, ftol=1e-14
        )
        covariance = np.linalg.inv(theirs.jac.T @ theirs.jac)
        assert (abs(ours.theta[r] - theirs.x) < 1e-4 * np.sqrt(covariance.diagonal())).all()
        assert abs(ours.discrepancy[r] - theirs.cost) < 1e-8
        # It is taken before the last step, which is at most 0.0001 standard errors.
        np.testing.assert_allclose(ours.covariance[r], covariance, rtol=1e-4, equal_nan=False)


def test_failures_get_a_status_and_spare_their_neighbours():
    spoilt = BATCH.copy()
    spoilt[5, 0] = np.nan
    found, others = fit(spoilt), np.arange(40) != 5
    assert found.status[5] == Status.NOT_CONVERGED
    assert np.array_equal(found.theta[others], fit(BATCH).theta[others])
    assert (fit(BATCH, max_iterations=1).status == Status.NOT_CONVERGED).all()
    assert (fit(BATCH, x=np.ones(6)).status == Status.SINGULAR).all()
