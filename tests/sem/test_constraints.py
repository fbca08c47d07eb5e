"""Fits under equalities, inequalities and bounds."""

import numpy as np
import pytest

import simstudy
from constraint_cases import (
    EXPECTED,
    FITS,
    GROUPED,
    POOLED,
    ROWS,
    TWO,
    frame,
    method_of,
    normal_sample,
    one_factor,
)
from simstudy import ML, InputError, Status
from support import assert_close

SMALL = normal_sample(["x1", "x2", "x3", "x4"], [one_factor([0.9, 0.5, 0.4, 0.3])], 40, 60, seed=1)
ONE = "f =~ x1 + a*x2 + b*x3 + c*x4; x1 ~~ v*x1"


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit["name"])
def test_fits_match_lavaan(fit):
    (method, sample), theirs = method_of(fit), frame(fit["parameters"])
    method.check(method.table(len(sample.groups)))
    solved = method.solve(sample, list(theirs.index))
    ours, measures = solved.estimates(list(theirs.index)), method.fit_measures(solved, sample)

    se = theirs.se.astype(float).fillna(0).to_numpy()
    assert solved.status[0] <= Status.IMPROPER
    assert (abs(ours.estimate[0] - theirs.est) <= 0.001 * np.maximum(se, 0.01)).all()
    assert_close(ours.se[0][se > 0], se[se > 0], rtol=0.001, atol=1e-6)
    for name in {"chisq", "df", "npar", "aic"} & measures.keys():
        assert measures[name] == pytest.approx(fit["fit"][name], rel=1e-5, abs=1e-4), name
    if "scaled" in fit["fit"]:
        assert ours.tests["chisq"].statistic[0] == pytest.approx(fit["fit"]["scaled"], rel=1e-4)
    if "rmsea" in fit["fit"] and method.estimator in ("mlm", "mlr", "mlmv"):
        assert measures["rmsea"] == pytest.approx(fit["fit"]["rmsea"], abs=1e-5)


@pytest.mark.parametrize("pair", EXPECTED["nested"], ids=lambda pair: pair["estimator"])
def test_a_comparison_of_constrained_models_matches_lavaan(pair):
    rival = {"less": {"model": pair["larger"]}}
    method = ML(model=pair["smaller"], estimator=pair["estimator"], compare=rival)
    method.check(method.table(1))
    test = method(POOLED).tests["less"]
    assert (test.statistic[0], test.df[0]) == pytest.approx((pair["statistic"], 1), rel=1e-4)


def test_models_with_different_constraints_are_not_nested():
    method = ML(model=f"{TWO}; a + b == 0", compare={"x": {"model": f"{TWO}; a == 2*d; c == 2*e"}})
    with pytest.raises(InputError, match="not nested"):
        method.check(method.table(1))


def test_a_constraint_gives_the_fit_of_the_model_that_builds_it_in():
    written = ML(model=f"{ONE}; 2*a == 2*b; log(c) == log(0.5)", estimands=["a", "v"])(SMALL)
    built_in = ML(model=f"{ONE}; a == b; c == 0.5", estimands=["a", "v"])(SMALL)
    # In so few cases the likelihood can have two maxima, and the two searches start apart.
    same = abs(written.tests["chisq"].statistic - built_in.tests["chisq"].statistic) < 1e-6
    assert same.mean() > 0.95
    assert (abs(written.estimate - built_in.estimate) < 0.002 * built_in.se)[same].all()
    assert_close(written.se[same], built_in.se[same], rtol=0.002)


def test_a_bounded_variance_is_exactly_zero_where_it_would_be_negative():
    free = ML(model=ONE, estimands=["v", "a"])(SMALL)
    bounded = ML(model=ONE, estimands=["v", "a"], bounds="variances")(SMALL)
    at_zero = ML(model=f"{ONE}; v == 0", estimands=["v", "a"])(SMALL)
    proper, negative = free.status == Status.OK, free.succeeded & (free.estimate[:, 0] < 0)
    assert negative.sum() > 5
    assert (bounded.status == Status.OK).all()
    assert (bounded.estimate[negative, 0] == 0).all()
    for other, same in (free, proper), (at_zero, negative):
        assert_close(bounded.estimate[same], other.estimate[same], atol=1e-3)
        assert_close(bounded.se[same], other.se[same], rtol=0.002)


@pytest.mark.parametrize("constraints", ["a*b == c", "a > b; b > c; v > 0.2", "std(a) == std(b)"])
def test_a_replication_does_not_depend_on_its_batch(constraints):
    method = ML(model=f"{ONE}; {constraints}", score={"pair": "x3~~x4"})
    whole = method(SMALL).columns()
    for first, part in zip(range(0, 21, 7), SMALL.split(7), strict=False):
        for name, column in method(part).columns().items():
            np.testing.assert_array_equal(column, whole[name][first : first + 7], name)


@pytest.mark.parametrize("total", [0.4, 4, 400])
def test_effects_coding_with_bounds_reaches_the_marker_models_maximum(total):
    coded = f"f =~ NA*x1 + d*x1 + a*x2 + b*x3 + c*x4; a + b + c + d == {total}"
    method = ML(model=coded, bounds="variances")
    method.check(method.table(1))
    fits = method(SMALL), ML(model=ONE, bounds="variances")(SMALL)
    assert (abs(np.subtract(*(fit.tests["chisq"].statistic for fit in fits))) < 1e-6).mean() > 0.95


def test_starting_values_choose_between_equal_maxima():
    def loading(start):
        model = f"f =~ {' + '.join(f'start({start})*x{i}' for i in (1, 2, 4))}"
        return ML(model=model, std_lv=True)(POOLED).estimate[0, 0]

    assert loading(1) > 0
    assert loading(-1) == pytest.approx(-loading(1), rel=1e-5)


def test_a_start_outside_the_likelihoods_domain_is_replaced():
    fits = [ML(model=f"{TWO}; x1 ~~ {start}x1")(POOLED) for start in ("", "start(-50)*")]
    assert_close(fits[1].estimate, fits[0].estimate, rtol=1e-4)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ("a + b == 1; c > 0; a + b == 2", r"'a \+ b == 1' and 'a \+ b == 2' contradict"),
        ("a > 1; d > 0; b > a; b < 0.5", "'a > 1', 'b > a' and 'b < 0.5' contradict"),
        ("a > 0; a < 0", "'a > 0' and 'a < 0' contradict"),
        ("a^2 + b^2 == 1; a > 2", "contradict"),
        ("exp(a) == -1", r"no values .* satisfy the constraint 'exp\(a\) == -1'"),
        ("a == 1; a < 0", "no values .* satisfy the constraint 'a < 0'"),
        (
            "a == 2*b; d == 2*e; 2*a == 4*b",
            r"'2\*a == 4\*b' is redundant: it follows from 'a == 2\*b'$",
        ),
        ("a*b == 1; log(a) + log(b) == 0", "is redundant: it follows from"),
        ("a == b; a - b == 0", "is redundant: it restricts no free parameter"),
        ("f =~ NA*x1; d == 2*e", "not identified, even with its constraints"),
        ("f =~ NA*x1; a + b == 0", "not identified, even with its constraints"),
        ("f =~ NA*x1; a > 1", "not identified, even with its constraints"),
    ],
)
def test_bad_constraints_are_refused_with_the_cause(constraints, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(ROWS, f"{TWO}; {constraints}")


def test_bounds_count_in_a_contradiction():
    with pytest.raises(InputError, match="'v < -1' and 'x1~~x1 > 0' contradict"):
        simstudy.fit(ROWS, f"{ONE}; v < -1", bounds="variances")


@pytest.mark.parametrize("equal", [(), ("loadings", "residuals")])
def test_a_bound_that_binds_gives_the_sandwich_of_a_fixed_parameter(equal):
    options = {"estimator": "mlr", "equal": equal, "estimands": ["f=~x3", "f~~f.g2", "x2~~x2"]}
    bounded = ML(model="f =~ x1 + x2 + x3 + x4; x2 ~~ lower(5)*x2", **options)(GROUPED)
    fixed = ML(model="f =~ x1 + x2 + x3 + x4; x2 ~~ 5*x2", **options)(GROUPED)
    assert bounded.se[0, 2] == 0
    assert_close(bounded.se, fixed.se, rtol=1e-4)
