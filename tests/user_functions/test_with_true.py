"""A generator's own true values for each replication reach the estimates and the measures."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import Design, InputError, batched, with_true
from simstudy.execution.simulate import simulate


def one(rng):
    mu = rng.uniform(-5, 5)
    return with_true(mu + rng.normal(size=25), mu=mu)


@batched(size=7)
def many(reps, rng):
    mu = rng.uniform(-5, 5, reps)
    return with_true(mu[:, None] + rng.normal(size=(reps, 25)), mu=mu)


def mean(x):
    return {"mu": {"estimate": x.mean(), "se": 0.2}}


def design(population, method=mean, **more):
    return Design(seed=1, replications=400, population=population, methods={"m": method}, **more)


def fitted(study, replications):
    return simulate(study, study.conditions()[0], replications)["m"]


@pytest.mark.parametrize("generator", [one, many])
def test_measures_use_each_replications_true_value(generator, tmp_path):
    row = simstudy.run(design(generator), tmp_path, workers=1, progress=False).frame.iloc[0]
    stored = pd.read_parquet(tmp_path / "estimates").sort_values("replication")
    assert row.bias == pytest.approx((stored["estimate:mu"] - stored["true:mu"]).mean())
    assert abs(row.coverage - 0.95) < 4 * np.sqrt(0.95 * 0.05 / 400)
    assert abs(row.rmse - 0.2) < 4 * 0.2 / np.sqrt(2 * 400)
    part = fitted(design(generator), range(5, 17))
    np.testing.assert_array_equal(part.true[:, 0], stored["true:mu"][5:17])


def test_a_failed_draw_has_no_true_value_and_shifts_no_other():
    def generate(rng):
        if (mu := rng.random()) < 0.3:
            raise ValueError("rare")
        return with_true(np.array([mu]), mu=mu)

    found = fitted(design(generate), range(30))
    assert 0 < found.succeeded.sum() < 30
    np.testing.assert_array_equal(found.true, found.estimate)


def test_a_built_in_method_is_judged_against_them():
    def generate(rng):
        x, b = rng.normal(size=50), rng.normal()
        return with_true({"x": x, "y": b * x + 1e-4 * rng.normal(size=50)}, b=b)

    study = design(generate, {"use": "ols", "model": "y ~ b*x", "estimands": ["b"]})
    found = fitted(study, range(10))
    np.testing.assert_allclose(found.true, found.estimate, atol=1e-3)


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (lambda: with_true(1.0, mu="high"), "'mu' is 'high', not a finite number"),
        (lambda: with_true(1.0, mu=[1, 2]), r"'mu' has shape \(2,\), but must be one number"),
        (batched(lambda reps: with_true(np.ones(reps), mu=np.ones(3))), r"replication, \(100,\)"),
        (lambda: with_true(None, mu=1), "returned nothing"),
    ],
)
def test_unusable_true_values_are_refused(generator, message, tmp_path):
    with pytest.raises(InputError, match=message):
        simstudy.run(design(generator), tmp_path, workers=1, progress=False)
