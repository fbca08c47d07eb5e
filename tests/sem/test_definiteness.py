"""A matrix that is not positive definite is named."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.sem.population import SemPopulation

BASE = "f =~ 1*a + 1*b; g =~ 1*c; f ~~ 1*f; g ~~ 1*g; c ~~ 1*c; "
UNIQUE = "a ~~ 1*a; b ~~ 1*b; "


@pytest.mark.parametrize(
    ("rest", "matrix", "names"),
    [
        (UNIQUE + "f ~~ c(0, 1.2)*g", r"\(residual\) covariance matrix of the latent", "f, g"),
        (UNIQUE + "a ~~ c(0, 1.2)*b", "residual covariance matrix of the observed", "a, b"),
        (UNIQUE + "a ~~ c(0, 1.2)*g", "joint residual covariance matrix", "a, g"),
        ("a ~~ c(1, 0)*a; b ~~ 0*b", "implied covariance matrix", "a, b"),
    ],
)
def test_population(rest, matrix, names):
    message = f"population's {matrix}.* not positive definite in group 'two'; look at {names}$"
    with pytest.raises(InputError, match=message):
        SemPopulation(model=BASE + rest, groups={"one": 50, "two": 50}).at({})


@pytest.mark.parametrize("matrix", [[[1, 3], [3, 4]], [[-1, 0], [0, 4]]])
def test_published_moments(matrix):
    with pytest.raises(InputError, match="published covariance matrix is not positive definite"):
        simstudy.fit({"n": 50, "covariances": matrix, "variables": ["x", "y"]}, "y ~ x")


def test_a_groups_data():
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    rows = pd.DataFrame({"x": x, "y": np.r_[y[:10], 2 * x[10:]], "g": np.repeat(["a", "b"], 10)})
    with pytest.raises(InputError, match=r"sample covariance matrix is not .* in group 'b'"):
        simstudy.fit(rows, "y ~ x", group="g")
