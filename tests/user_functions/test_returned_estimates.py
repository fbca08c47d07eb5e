"""A plain function may return `Estimates`, batched or not."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import simstudy
from simstudy import Estimates, Status
from simstudy.design.design import draw

REPS = 12


def generate(rng):
    return rng.normal(size=8)


def estimates_of(x):
    mean, first = x.mean(axis=1, keepdims=True), x[:, :1]
    return Estimates(
        names=("mean",),
        estimate=mean,
        se=abs(first),
        status=np.where(x[:, 1] > 0, Status.OK, Status.SINGULAR),
        lower=mean - 1,
        upper=mean + 1,
        level=0.9,
        true=first,
        tests={"t": simstudy.Test(x[:, 2] ** 2, np.ones(len(x)))},
        outcomes={"positive": x[:, 3] > 0},
    )


def fitted(function):
    design = simstudy.Design(
        seed=1, replications=REPS, population=generate, methods={"m": function}
    )
    sample = draw(design, design.conditions()[0], range(REPS))
    return design.built_methods["m"](sample), np.array([drawn.value for drawn in sample.drawn])


@pytest.mark.parametrize(
    "function", [lambda x: estimates_of(x[None]), simstudy.batched(lambda x: estimates_of(x))]
)
def test_every_field_arrives(function):
    found, data = fitted(function)
    assert set(found.status) == {Status.OK, Status.SINGULAR}
    np.testing.assert_equal(found.columns(), estimates_of(data).columns())


def test_its_own_warnings_are_kept_beside_those_raised():
    def warning(x):
        warnings.warn("raised", stacklevel=1)
        return replace(estimates_of(x[None]), warnings=np.array(["own"], object))

    assert fitted(warning)[0].warnings.tolist() == ["own\nUserWarning: raised"] * REPS


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimate": np.zeros(1)}, "'estimate' must be an array of shape (1, 1)"),
        ({"true": np.zeros((1, 2))}, "'true' must be an array of shape (1, 1)"),
        ({"status": np.zeros(2, int), "level": None}, "'status' must be an array of Status"),
        ({"status": np.array([99])}, "'status' must be an array of Status"),
        ({"status": np.array([Status.ERROR])}, "returned the status error"),
        ({"names": ("a", "a")}, "has a name twice"),
        ({"se": -np.ones((1, 1))}, "'se' is -1"),
        ({"level": 90}, "'level' is 90"),
        ({"lower": np.full((1, 1), 99)}, "'lower' is above its 'upper'"),
        ({"outcomes": {"o": np.zeros(3)}}, "'outcome' has shape (3,)"),
    ],
)
def test_a_malformed_result_is_an_error_with_its_cause(changes, message):
    found, _ = fitted(lambda x: replace(estimates_of(x[None]), **changes))
    assert (found.status == Status.ERROR).all()
    assert message in found.errors[0]
