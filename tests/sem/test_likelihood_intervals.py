"""Likelihood-based intervals, against closed forms and profiles found by brute force."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import chi2

from constraint_cases import normal_sample, one_factor
from simstudy import ML
from simstudy.sem.profile import likelihood_intervals
from support import assert_close

CRITICAL = chi2.ppf(0.95, 1)
MEDIATION = "m ~ a*x; y ~ b*m + x; ab := a*b; ratio := a/b; square := a^2"


def intervals(method, sample, name, level=0.95):
    solved = method.solve(sample, [name])
    return np.hstack(likelihood_intervals(method, solved, sample, [name], level))


def mediation(a, b, n, reps):
    effects = np.linalg.inv(np.eye(3) - np.diag([a, b], -1))
    return normal_sample(["x", "m", "y"], [effects @ effects.T], n, reps, seed=4)


def slopes(sample):
    """a and b, and the k in each one's rise in chi-square, n log(1 + k (value - estimate)^2)."""
    s = sample.moments(["x", "m", "y"]).covariances[:, 0]
    root = np.linalg.cholesky(s)
    a, b = root[:, 1, 0] / root[:, 0, 0], root[:, 2, 1] / root[:, 1, 1]
    return a, b, (root[:, 0, 0] / root[:, 1, 1]) ** 2, (root[:, 1, 1] / root[:, 2, 2]) ** 2


@pytest.mark.parametrize("level", [0.8, 0.99])
def test_a_slopes_interval_has_its_closed_form(level):
    sample = mediation(0.3, 0.3, 30, 20)
    a, _, k, _ = slopes(sample)
    half = np.sqrt(np.expm1(chi2.ppf(level, 1) / 30) / k)
    assert_close(
        intervals(ML(model=MEDIATION), sample, "a", level), np.c_[a - half, a + half], atol=1e-6
    )


@pytest.mark.parametrize("effects", [(0, 0), (0.2, 0.2), (0.6, 0.1)])
def test_a_products_limits_are_its_extremes_on_the_likelihoods_contour(effects):
    sample, share = mediation(*effects, 60, 200), np.sin(np.linspace(0, np.pi / 2, 4000)) ** 2
    a, b, k_a, k_b = (column[:, None] for column in slopes(sample))
    d_a = np.sqrt(np.expm1(share * CRITICAL / 60) / k_a)
    d_b = np.sqrt(np.expm1((1 - share) * CRITICAL / 60) / k_b)
    products = np.hstack([(a + i * d_a) * (b + j * d_b) for i in (-1, 1) for j in (-1, 1)])
    expected = np.c_[products.min(axis=1), products.max(axis=1)]
    assert_close(intervals(ML(model=MEDIATION), sample, "ab"), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["f=~x2", "x1~~x1", "std(f=~x3)"])
def test_a_factor_models_limits_match_a_profile_by_scipy(name):
    variables = ["x1", "x2", "x3", "x4"]
    sample = normal_sample(variables, [one_factor([0.8, 0.7, 0.6, 0.5])], 120, 2, seed=5)
    quantity = {
        "f=~x2": lambda x: x[1] / x[0],
        "x1~~x1": lambda x: x[4],
        "std(f=~x3)": lambda x: x[2] / np.sqrt(x[2] ** 2 + x[6]),
    }[name]
    limits = intervals(ML(model="f =~ x1 + x2 + x3 + x4"), sample, name)
    for s, pair in zip(sample.moments(variables).covariances[:, 0], limits, strict=True):

        def discrepancy(x, s=s):
            sigma = np.outer(x[:4], x[:4]) + np.diag(x[4:])
            return np.linalg.slogdet(sigma)[1] + np.trace(np.linalg.solve(sigma, s))

        best = minimize(discrepancy, np.full(8, 0.6), method="SLSQP", tol=1e-13)
        assert pair[0] < quantity(best.x) < pair[1]
        for limit in pair:
            held = {"type": "eq", "fun": lambda x, limit=limit: quantity(x) - limit}
            fit = minimize(discrepancy, best.x, method="SLSQP", constraints=held, tol=1e-13)
            assert 120 * (fit.fun - best.fun) == pytest.approx(CRITICAL, abs=1e-4)


def test_an_interval_stops_at_a_bound_or_at_the_edge_of_its_range():
    sample = mediation(0.1, 0.3, 60, 20)
    lower, upper = intervals(ML(model=MEDIATION), sample, "a").T
    assert 0 < (lower < 0).sum() < 20
    squares = np.c_[
        np.where(lower * upper < 0, 0, np.minimum(lower**2, upper**2)),
        np.maximum(lower**2, upper**2),
    ]
    positive = slopes(sample)[0] > 0
    bounded = intervals(ML(model=f"{MEDIATION}; a > 0"), sample, "a")
    assert_close(bounded[positive], np.c_[np.maximum(lower, 0), upper][positive], rtol=1e-4)
    assert (bounded[~positive, 0] == 0).all()
    assert (bounded[~positive, 1] > np.maximum(upper, 0)[~positive]).all()
    assert_close(intervals(ML(model=MEDIATION), sample, "square"), squares, rtol=1e-3)


def test_a_ratio_is_unbounded_just_where_its_denominator_may_be_zero():
    sample, method = mediation(0.8, 0.25, 60, 30), ML(model=MEDIATION)
    may_vanish = intervals(method, sample, "b").prod(axis=1) < 0
    assert 0 < may_vanish.sum() < 30
    assert (np.isinf(intervals(method, sample, "ratio")).any(axis=1) == may_vanish).all()


def test_limits_do_not_depend_on_the_batch():
    sample, method = mediation(0.2, 0.2, 50, 12), ML(model=MEDIATION)
    parts = [intervals(method, part, "ab") for part in sample.split(1)]
    np.testing.assert_array_equal(np.vstack(parts), intervals(method, sample, "ab"))
