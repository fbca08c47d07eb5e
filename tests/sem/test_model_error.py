"""Model error has its RMSEA, and leaves the population's parameters the ML estimates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import Design, InputError
from simstudy.core.sample import Sample
from simstudy.core.streams import Streams
from simstudy.design.study import prepare
from simstudy.sem.ml import ML
from simstudy.sem.population import SemPopulation, misfit
from simstudy.sem.ram import Ram

POPULATION = """
f =~ 1*x1 + 0.8*x2 + 1.2*x3; g =~ 1*x4 + 0.5*x5 + 7*x6
f ~~ 1*f; g ~ 0.4*f + 0.3*z; g ~~ 0.7*g; f ~ 0.2*z; z ~~ 1*z; x2 ~ 0.5*1
x1 ~~ 0.5*x1 + 0.1*x4; x2 ~~ 0.6*x2; x3 ~~ 0.7*x3; x4 ~~ 0.5*x4; x5 ~~ 0.3*x5; x6 ~~ 40*x6
"""
ANALYSIS = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; g ~ f + z; f ~ z; x1 ~~ x4"
TRUE = {"f=~x2": 0.8, "g=~x6": 7, "g~f": 0.4, "f~z": 0.2, "x1~~x4": 0.1, "g~~g": 0.7}
N = 10**8


def generator(model=POPULATION, **options):
    options = options if "groups" in options else {"size": N} | options
    return SemPopulation(model=model, **options).at({})


def fitted(source, model=ANALYSIS, estimands=TRUE, **options):
    """ML's estimates and RMSEA on the population's own moments."""
    method = ML(model=model, estimands=[*estimands], indices=["rmsea"], **options)
    found = method(Sample(source.variables, source.groups, known_moments=source.normal))
    return dict(zip(found.names, found.estimate[0], strict=True))


@given(st.floats(0.02, 0.12), st.integers(1, 1000))
@settings(max_examples=15, deadline=None)
def test_ml_finds_the_populations_parameters_and_the_rmsea(rmsea, seed):
    found = fitted(generator(misfit={"rmsea": rmsea, "seed": seed}))
    assert found == pytest.approx(TRUE | {"rmsea": rmsea}, abs=1e-4)


def test_a_factor_covariance_that_is_left_out_is_still_recovered():
    model = "f =~ 0.7*x1 + 0.6*x2 + 0.8*x3; g =~ 0.7*x4 + 0.6*x5 + 0.8*x6"
    source = generator(model, standardized=True, misfit={"rmsea": 0.08})
    found = fitted(source, "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6", ["f~~g"])
    assert found == pytest.approx({"f~~g": 0, "rmsea": 0.08}, abs=1e-5)


@pytest.mark.parametrize(("equal", "df"), [((), None), (["loadings"], 26)])
def test_several_groups_have_the_rmsea_of_the_model_with_the_given_df(equal, df):
    model = POPULATION.replace("0.6*x2", "c(0.6, 1)*x2")
    source = generator(model, groups={"a": N, "b": N // 3}, misfit={"rmsea": 0.06, "df": df})
    assert fitted(source, equal=equal) == pytest.approx(TRUE | {"rmsea": 0.06}, abs=1e-4)


def test_the_hessian_matches_finite_differences():
    ram = generator(POPULATION + "f ~ 0.2*g").ram[0]
    parameters = misfit._parameters(ram)
    tangents = misfit._Tangents(ram, parameters)
    noise = np.random.default_rng(0).normal(0, 0.05, (7, 7))
    error = tangents.residual(noise + noise.T)
    sample = tangents.root @ (np.eye(7) + error) @ tangents.root.T

    def discrepancy(step):
        matrices = np.zeros((2, *ram.paths.shape))
        matrices[tuple(parameters.T)] = tangents.basis @ step
        paths, residuals = ram.paths + matrices[1], ram.residuals + matrices[0] + matrices[0].T
        sigma = Ram(ram.layout, ram.positions, paths, residuals).implied.covariances[:7, :7]
        return np.linalg.slogdet(sigma)[1] + np.trace(np.linalg.solve(sigma, sample))

    for step in np.random.default_rng(1).normal(0, 1e-4, (5, tangents.basis.shape[1])):
        curvature = discrepancy(step) + discrepancy(-step) - 2 * discrepancy(0 * step)
        assert curvature == pytest.approx(step @ tangents.hessian(error) @ step, rel=1e-5)


def test_the_model_with_its_error_implies_the_covariances_that_are_drawn():
    source = generator(misfit={"rmsea": 0.1})
    implied = source.with_error().ram.implied.covariances[:, :7, :7]
    np.testing.assert_allclose(implied, source.normal.covariances[0], atol=1e-12)


def test_rows_of_any_shape_have_the_covariances_with_the_error():
    rule = {"misfit": {"rmsea": 0.15}, "size": 500}
    source = generator(nonnormal={"df": 8}, **rule)
    each = source.draw(Streams(1), range(500)).moments(source.variables).covariances * 500 / 499
    missed = each.mean(axis=0) - generator(**rule).normal.covariances[0]
    assert (abs(missed) < 4 * each.std(axis=0) / 500**0.5).all()


def test_each_random_population_has_the_rmsea():
    model = POPULATION.replace("0.8*x2", "l*x2")
    source = generator(model, random={"l": "runif(0.6, 1)"}, misfit={"rmsea": 0.05})
    sample = source.draw(Streams(1), range(5))
    found = ML(model=ANALYSIS, estimands=["f=~x2"], indices=["rmsea"])(sample).estimate
    np.testing.assert_allclose(found[:, 0], sample.true["l"], atol=1e-3)  # 10^8 cases
    np.testing.assert_allclose(found[:, 1], 0.05, atol=1e-3)


@pytest.mark.parametrize("random", [{}, {"l": "runif(0.6, 1)"}])
def test_rejections_of_fit_are_power_but_true_constraints_stay_true(random):
    model = POPULATION.replace("0.8*x2", "l*x2") if random else POPULATION
    study = Design(
        seed=1,
        replications=1,
        factors={"rmsea": [0, 0.05]},
        population={"model": model, "groups": 2, "size": 200, "misfit": {"rmsea": "rmsea"}}
        | {"random": random},
        methods={"ml": {"model": ANALYSIS, "compare": {"metric": {"equal": "loadings"}}}},
    )
    exact, approximate = (aims["ml"] for aims in prepare(study).estimands)
    assert (exact["chisq"].true, approximate["chisq"].true) == (0, 1)
    assert exact["metric"].true == approximate["metric"].true == 0
    assert random or approximate["g=~x6"].true == pytest.approx(7)


@pytest.mark.parametrize(
    ("model", "rules", "message"),
    [
        (POPULATION, {"misfit": {"rmsea": 5}}, "rmsea is 5"),
        (POPULATION, {"misfit": {"rmsea": 0.9}}, "other parameters would fit better"),
        (POPULATION, {"misfit": [{"rmsea": 0.1}] * 2}, "two tables"),
        ("y ~ 1*x; y ~~ 1*y; x ~~ 1*x", {"misfit": {"rmsea": 0.05}}, "no degrees of freedom"),
        (
            POPULATION,
            {"misfit": {"rmsea": 0.05}, "nonnormal": {"errors": "x2", "kurtosis": 2}},
            "does not go with",
        ),
    ],
)
def test_impossible_error_is_refused_before_the_run(model, rules, message):
    with pytest.raises(InputError, match=message):
        generator(model, **rules)
