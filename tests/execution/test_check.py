"""What `check` says of true values and limits."""

import re

import pytest

import simstudy


def test_each_condition_has_its_own_limit_though_they_are_fitted_together():
    model = "f =~ 1*x\nf ~~ 1*f\nx ~~ error*x\ny ~ b*f\ny ~~ 1*y"
    design = simstudy.Design(
        seed=1,
        replications=1,
        factors={"b": [i / 100 for i in range(1, 91)], "error": [0.25, 0.5, 1]},
        population={"model": model, "size": 100},
        methods={"ols": {"model": "y ~ slope*x", "estimands": ["slope"]}},
        true={"slope": "b"},
    )
    found = simstudy.check(design).true.query("kind == 'estimate'")
    assert len(found) == 270
    assert found.limit.tolist() == pytest.approx((found.b / (1 + found.error)).tolist())


def test_a_true_value_that_varies_is_called_random_and_no_other():
    def generate(rng):
        return simstudy.with_true(rng.normal(size=5), drawn=rng.random())

    def analyse(x):
        return {"drawn": x.mean(), "other": x.std()}

    method = {"use": analyse, "estimands": ["drawn", "other"]}
    design = simstudy.Design(seed=1, replications=5, population=generate, methods={"m": method})
    shown = repr(simstudy.check(design))
    assert re.search(r"drawn +random", shown) and re.search(r"other +unknown", shown)
