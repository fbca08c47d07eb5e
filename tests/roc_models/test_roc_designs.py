"""ROC populations and methods inside designs, and their true values."""

import runpy

import numpy as np
import pytest
from pytest import approx

from roc_support import design_of
from simstudy import ROC, InputError, load_design
from simstudy.design.design import draw
from simstudy.design.estimands import estimands_at
from simstudy.design.study import prepare
from simstudy.execution.simulate import simulate
from support import ROOT

LEVELS = {
    "n": 250,
    "p": 0.3,
    "rxx": 0.7,
    "d_kappa": -0.5,
    "d_tau2": -0.25,
    "d_beta0": -0.5,
    "d_beta1": -0.25,
}


def test_adding_roc_methods_leaves_2sls_and_ml_identical():
    plain, with_roc = (
        simulate(design, design.condition(LEVELS), range(700))
        for design in map(load_design, ("mipi", "mipi-roc"))
    )
    assert with_roc["empirical"].succeeded.all()
    for method, estimates in plain.items():
        np.testing.assert_equal(with_roc[method].columns(), estimates.columns())


def assert_estimates_reach_the_truth(design, condition, skip=()):
    """In large samples the mean estimate is within 4 Monte Carlo SEs of the true value."""
    truth = estimands_at(design, condition)
    for method, fit in simulate(design, condition, range(40)).items():
        assert (*fit.names, *fit.tests) == tuple(truth[method])
        for name, x in zip(fit.names, fit.estimate.T, strict=True):
            if (method, name.partition("[")[0]) not in skip:
                assert x.mean() == approx(truth[method][name].true, abs=4 * x.std() / 40**0.5), name


def test_true_values_of_a_criterion_above_a_cut_are_what_large_samples_show():
    common = {"score": "x1 + 2 * x2 - 3", "status": "y", "cut": "rxx"}
    methods = {
        "empirical": ROC(method="empirical", fpr=(0.1, 0.4), youden=True, **common),
        "mirrored": ROC(method="empirical", tpr=(0.8, 1), **common),
        "binormal": ROC(method="binormal", **common),
    }
    design = load_design("mipi-roc").replace(methods=methods)
    # The classes are not quite normal, so the binormal area is not quite the true one.
    skip = {("binormal", "auc"), ("binormal", "d_auc")}
    assert_estimates_reach_the_truth(design, design.condition(LEVELS | {"n": 40_000}), skip)


@pytest.mark.parametrize(
    ("method", "score"),
    [
        ({"method": "binormal"}, {}),
        ({"method": "binormal", "boxcox": True}, {"lognormal": True}),
        ({"method": "ordinal"}, {"thresholds": [1, 2, 3.5]}),
        ({"method": "empirical", "tpr": [0.5, 0.9], "youden": True}, {}),
    ],
)
def test_binormal_populations_have_the_curves_they_claim(method, score):
    curves = {"a": {"f": [0.5, 1], "m": 1.2}, "b": [0.7, 1.3], "mean": 2, "sd": 1.5}
    groups = {"f": 9000, "m": 11_000}
    method = {"score": "x", "clusters": 2, **method}
    design = design_of(method, groups=groups, clusters=[1, 2], scores={"x": curves | score})
    assert_estimates_reach_the_truth(design, design.conditions()[0], {("roc", "lambda")})


def test_fixed_classes_and_clusters_have_exactly_their_sizes():
    population = {"clusters": [1, 3], "prevalence": [0.2, 0.5], "fixed_classes": True}
    design = design_of(
        ROC(score="x", method="binormal"), size=80, scores={"x": {"a": 1}}, **population
    )
    rows = draw(design, design.conditions()[0], range(2)).frame(1)
    assert rows.groupby(["cluster", "status"]).size().tolist() == [16, 4, 30, 30]


def test_the_broca_design_has_true_nulls_and_the_papers_gender_effects():
    design = load_design("broca")
    published, null = (
        estimands_at(design, design.condition({"n": 1930, "truth": truth}))
        for truth in ("published", "null")
    )
    effects = [e.true for name, e in published["two_level"].items() if name.startswith("c[")]
    assert effects == approx([-14.62, -10.55, -11.78, -12.58, -16.82], abs=0.005)
    assert published["one_level"]["auc[IS]"][:2] == approx((0.612, 0.5), abs=5e-4)
    assert published["ordinal"]["equal_curves[outdoor-science]"].true == 1
    assert null["two_level"]["all_c_zero[male-female]"].true == 0
    for found in null.values():
        assert all(e.true == approx(0) for name, e in found.items() if name[:2] in ("d_", "c["))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "x1 + x4"}, "unknown name 'x4'"),
        ({"score": "x1 * x2"}, "true value of .* is not clear"),
        ({"by_group": False}, "true value of .* is not clear"),
        ({"by_group": False, "clusters": 2, "cluster": "1 + (x3 > 0)"}, "is not clear"),
        ({"cut": None}, "give the `cut`"),
        ({"method": "ordinal"}, "needs ratings"),
        ({"bayes": True}, "'bayes' needs the binormal or the ordinal"),
        ({"fpr": [0.3, 0.1]}, "from the lower rate"),
        ({"method": "binormal", "bayes": True, "priors": {"rat": 1}}, "did you mean 'rate'"),
        ({"clusters": 1000, "cluster": "x3"}, "the limit is 500"),
    ],
)
def test_a_method_that_cannot_run_is_refused(options, message):
    method = {"use": "roc", "method": "empirical", "score": "x1", "status": "y", "cut": 0} | options
    with pytest.raises(InputError, match=message):
        prepare(load_design("mipi-roc").replace(methods={"roc": method}), LEVELS)


@pytest.mark.parametrize(
    ("population", "message"),
    [
        ({"scores": {"x": {"a": 1, "b": 0}}}, "scores.x: b: it must be positive"),
        ({"scores": {"x": {"a": 1, "treshold": [1]}}}, "did you mean 'thresholds'"),
        ({"scores": {"x": {"a": 1, "thresholds": [1, 0]}}}, "must increase"),
        ({"scores": {"x": {"a": [1, 2]}}}, "one value for each cluster"),
        ({"scores": {"x": {"a": [1, 2]}}, "clusters": 2}, "unlike strata are pooled"),
        ({"scores": {"x": {"a": 1, "mean": [0, 1], "lognormal": True}}, "clusters": 2}, "pooled"),
        ({"prevalence": 1}, "between 0 and 1"),
    ],
)
def test_a_population_that_cannot_exist_is_refused(population, message):
    population = {"size": 50, "scores": {"x": {"a": 1}}} | population
    with pytest.raises(InputError, match=message):
        prepare(design_of({"score": "x", "method": "binormal"}, **population))


@pytest.mark.parametrize(
    "case", ["two-level, 12 clusters of about 6", "ordinal, 4 ratings of 40 people"]
)
def test_samplers_pass_a_short_simulation_based_calibration(case):
    check = runpy.run_path(str(ROOT / "scripts/checks/roc_calibration.py"))
    p = check["uniformity"](check["CASES"][case], 300)
    assert p.min() > 0.01 / len(p)
