"""True values against closed forms, and the cases that have none."""

import numpy as np
import pytest

import simstudy
from simstudy import Design, InputError
from simstudy.design.estimands import estimands_at
from simstudy.execution.simulate import simulate
from support import assert_close

ERRORS = "x1 ~~ .5*x1; x2 ~~ .5*x2; x3 ~~ .5*x3; y ~~ .5*y"
ONE_FACTOR = "f =~ 1*x1 + 1*x2 + 1*x3; f ~~ 1*f"
TWO_FACTORS = (
    "f =~ .8*x1 + .8*x2 + .8*x3; g =~ .8*x4 + .8*x5 + .8*x6; f ~~ 1*f + .3*g; g ~~ 1*g\n"
    "x4 ~~ .5*x4; x5 ~~ .5*x5; x6 ~~ .5*x6"
)
STANDARDISED = "f =~ NA*x1 + x2 + x3; g =~ NA*x4 + x5 + x6; f ~~ 1*f; g ~~ 1*g"


def design_of(population, analysis, groups=1, rules=None, true=None, **options):
    sizes = {f"g{g}": 500 for g in range(groups)}
    return Design(
        seed=1,
        replications=1,
        population={"model": f"{population}; {ERRORS}", "groups": sizes, **(rules or {})},
        methods={"m": {"use": "ml", "model": analysis, **options}},
        true=true or {},
    )


def aims(*arguments, **options):
    design = design_of(*arguments, **options)
    return estimands_at(design, design.conditions()[0])["m"]


def truths(population, analysis, *names, **options):
    found = aims(population, analysis, estimands=names, **options)
    return pytest.approx([found[name].true for name in names], abs=1e-12)


def assert_doubted(reason, population, analysis, name, **options):
    with pytest.raises(InputError, match=f"true value of .* is not clear: .*{reason}"):
        aims(population, analysis, estimands=[name], **options)


def growth(scores, names="is", waves=("x1", "x2", "x3", "y")):
    slopes = " + ".join(f"{score}*{wave}" for score, wave in zip(scores, waves, strict=True))
    means = "; ".join(f"{wave} ~ 0*1" for wave in waves)
    return f"{names[0]} =~ 1*{' + 1*'.join(waves)}; {names[1]} =~ {slopes}; {means}"


LATENT_GROWTH = "i ~~ 1*i + .1*s; s ~~ .2*s; i ~ 1*1; s ~ .5*1"


@pytest.mark.parametrize("names", ["is", "si", ("level", "slope")])
@pytest.mark.parametrize("misfit", ["", "; x1 ~~ .2*x2"])
def test_recoded_time_is_converted_whatever_the_names_and_other_misfit(names, misfit):
    population, (i, s) = f"{growth([0, 1, 2, 3])}; {LATENT_GROWTH}{misfit}", names
    analysis = f"{growth([-6, -4, -2, 0], names)}; {i} ~ 1; {s} ~ 1"
    found = truths(population, analysis, f"{i}~1", f"{s}~1", f"{i}~~{i}", f"{i}~~{s}")
    assert found == [2.5, 0.25, 3.4, 0.35]


def test_time_is_recoded_for_latent_waves_too():
    waves = [f"w{t}" for t in range(4)]
    items = "; ".join(f"{w} =~ .8*{w}a + .8*{w}b; {w} ~~ .3*{w}" for w in waves)
    errors = "; ".join(f"{w}{x} ~~ .4*{w}{x}" for w in waves for x in "ab")
    population = f"{items}; {errors}; {growth([0, 1, 2, 3], waves=waves)}; {LATENT_GROWTH}"
    measured = "; ".join(f"{w} =~ {w}a + {w}b; {w}a ~ 0*1" for w in waves)
    analysis = f"{measured}; {growth([-3, -2, -1, 0], waves=waves)}; i ~ 1; s ~ 1"
    assert truths(population, analysis, "i~1", "i~~i") == [0.8 * 2.5, 0.64 * 3.4]


def test_wrong_time_scores_are_a_bias_only_where_origin_and_unit_are_right():
    population = f"{growth([0, 1, 2, 3.5])}; {LATENT_GROWTH}"
    assert truths(population, f"{growth([0, 1, 2, 3])}; i ~ 1; s ~ 1", "i~1", "s~1") == [1, 0.5]
    assert_doubted("mix", population, f"{growth([-2, 0, 2, 4])}; i ~ 1; s ~ 1", "i~1")


def test_a_violated_anchor_leaves_the_truth_alone():
    population = f"{ONE_FACTOR}; x1 ~ c(0, .5)*1; y ~ 1*f + c(0, .2)*1"
    analysis = "f =~ x1 + x2 + x3; x1 ~ 0*1; x3 ~ t*1; f ~ 1; y ~ f + c(a, b)*1; d := b - a"
    assert truths(population, analysis, "d", groups=2) == [0.2]


def test_a_marker_that_is_not_invariant_leaves_the_reference_groups_scale():
    population = "f =~ c(.8, .5)*x1 + .6*x2 + .7*x3; f ~~ c(1, 2)*f"
    found = truths(population, "f =~ x1 + x2 + x3", "f~~f.g2", groups=2, equal="loadings")
    assert found == [2 * 0.64]


def test_a_scale_set_in_the_reference_group_carries_over():
    population = "f =~ .5*x1 + 1*x2 + 1*x3; f ~~ c(1, 2)*f; y ~ c(1, .6)*f"
    analysis = "f =~ NA*x1 + k*x1 + l*x2 + m*x3; f ~~ c(4, NA)*f; y ~ c(a, b)*f; d := b - a"
    assert truths(population, analysis, "d", "f~~f.g2", groups=2) == [-0.2, 8]


def test_origins_that_differ_by_group_are_in_doubt_only_where_groups_are_compared():
    population = f"{ONE_FACTOR}; f ~ c(0, 1)*1; y ~ .3*f"
    analysis = "f =~ x1 + x2 + x3; y ~ c(a0, a1)*1 + c(b0, b1)*f; d := a1 - a0; e := b1 - b0"
    assert truths(population, analysis, "a1", "b1", "e", groups=2) == [0.3, 0.3, 0]
    assert_doubted("centres differently", population, analysis, "d", groups=2)


def test_bias_in_every_anchor_is_not_taken_for_a_latent_difference():
    population = f"{ONE_FACTOR}; x1 + x2 + x3 ~ c(0, .5)*1"
    options = {"groups": 2, "equal": ["loadings", "intercepts"]}
    assert_doubted("do not settle", population, "f =~ x1 + x2 + x3", "f~1.g2", **options)


def test_what_the_analysis_leaves_unexplained_takes_its_total_moments():
    population = "x2 ~ .5*x1 + 1*1; x1 ~ 2*1; y ~ 1*x3"
    assert truths(population, "x1 ~~ x2; x2 ~ 1", "x1~~x2", "x2~~x2", "x2~1") == [0.25, 0.625, 2]


def test_a_residual_takes_in_the_causes_that_the_analysis_lacks():
    population = "y ~ .3*x1 + 2*x2; x2 ~ 1*1"
    assert truths(population, "y ~ x1 + 1", "y~x1", "y~~y", "y~1") == [0.3, 2.5, 2]


@pytest.mark.parametrize("zero", ["", "; y ~ 0*x1"])
@pytest.mark.parametrize(
    ("population", "analysis", "name", "reason"),
    [
        (f"{ONE_FACTOR}; y ~ .3*f", "y ~ x1", "y~x1", "another way"),
        ("x1 ~~ .2*y", "y ~ x1", "y~x1", "another way"),
        ("x1 ~~ .2*y", "y ~ x1", "y~~y", "another way"),
        ("x1 ~ .2*y", "y ~ x1", "y~x1", "another way"),
        ("x2 ~~ .2*y + .2*x1", "y ~ x1 + x2", "y~x1", "another way"),
        ("x2 ~ .5*x1; y ~ .4*x2", "y ~ x1", "y~x1", "total effect"),
        ("x2 ~ .5*x1; y ~ .4*x2", "y ~ x1; x2 ~ x1", "y~x1", "total effect"),
        ("x2 ~ .5*x1; y ~ .4*x2", "y ~ x1; x2 ~ y + x1", "y~x1", "total effect"),
        ("y ~ .5*x2; x1 ~~ .2*x2", "y ~ x1", "y~~y", "common cause"),
        ("x2 ~ .5*x1", "x2 ~ 1*x1; x2 ~~ x1", "x2~~x1", "fixed regression"),
        (f"{ONE_FACTOR}; u =~ .3*x1 + .3*x2 + .3*x3; u ~~ 1*u", "f =~ x1 + x2 + x3", "f~~f", "mix"),
        ("x1 ~~ .2*x2 + .1*x3 + .1*y; x2 ~~ .1*x3", "h =~ x1 + x2 + x3 + y", "h=~x2", "no latent"),
        (TWO_FACTORS, "h =~ x1 + x2 + x3 + x4 + x5 + x6", "h=~x2", "no latent variable"),
        (f"{TWO_FACTORS}; g =~ .2*x1 + .2*x2 + .2*x3", STANDARDISED, "f~~g", "mix"),
    ],
)
def test_a_value_that_could_mean_two_things_is_refused(population, analysis, name, reason, zero):
    assert_doubted(reason, population + zero, analysis, name)


@pytest.mark.parametrize(
    ("population", "analysis", "name", "true", "limit"),
    [
        ("y ~ .5*x2; x1 ~~ .2*x2", "y ~ x1", "y~x1", 0, 0.2),
        ("y ~ 0*x1 + .5*x2; x1 ~~ .2*x2", "y ~ x1", "y~x1", 0, 0.2),
        ("y ~ .3*x1; y ~~ .1*x1", "y ~ x1", "y~x1", 0.3, 0.5),
        (f"{ONE_FACTOR}; x1 ~~ .25*x2", "f =~ x1 + x2 + x3", "f~~f", 1, 1.25),
        (f"{ONE_FACTOR}; y ~ .3*f", "f =~ x1; y ~ f", "y~f", 0.3, 0.2),
    ],
)
def test_a_violated_assumption_is_a_bias_although_the_fit_is_exact(
    population, analysis, name, true, limit
):
    design = design_of(population, analysis, estimands=name)
    [row] = simstudy.check(design).true.query("kind == 'estimate'").itertuples()
    assert (row.true, row.limit) == pytest.approx((true, limit), abs=1e-6)


@pytest.mark.parametrize("crossing", [".3*x3", ".1*x1 + .2*x2 + .3*x3"])
def test_omitted_cross_loadings_leave_the_truth_alone(crossing):
    found = truths(f"{TWO_FACTORS}; g =~ {crossing}", STANDARDISED, "f~~g", "x3~~x3")
    assert found == [0.3, 0.5]


def test_a_parameter_over_unequal_values_has_none_unless_each_group_is_named():
    population, model = "f =~ 1*x1 + 1*x2 + c(1, .5)*x3; f ~~ 1*f", "f =~ x1 + x2 + x3"
    options = {"groups": 2, "equal": "loadings"}
    assert_doubted("stands for both", population, model, "f=~x3", **options)
    assert truths(population, model, "f=~x3", "f=~x3.g2", **options) == [1, 0.5]
    assert_doubted("stands for both", population, "f =~ x1 + c(a, b)*x2 + b*x3", "b", groups=2)


def test_a_doubt_about_what_is_only_reported_by_default_stops_nothing():
    population = "f =~ 1*x1 + 1*x2 + c(1, .5)*x3; f ~~ 1*f"
    with pytest.warns(UserWarning, match="left blank where the true value of 'f=~x3'"):
        found = simstudy.check(design_of(population, "f =~ x1 + x2 + x3", 2, equal="loadings")).true
    assert list(found.estimand[found.true.isna()]) == ["f=~x3"]


def test_cut_variables_leave_only_the_values_that_have_no_scale():
    cut = {"rules": {"ordinal": {"thresholds": [-1, 0, 1]}}}
    markers = "f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; f ~~ v*f + c*g; g ~~ w*g; r := c / sqrt(v*w)"
    assert truths(TWO_FACTORS, STANDARDISED, "f~~g", **cut) == [0.3]
    assert truths(TWO_FACTORS, markers, "r", **cut) == [0.3]
    assert truths(TWO_FACTORS, f"{markers}; y ~ f + g", "y~f", **cut) == [0]
    for name in ("c", "f=~x2", "x1~~x1"):
        assert_doubted("cut into categories", TWO_FACTORS, markers, name, **cut)
    assert aims(TWO_FACTORS, markers, estimands="c", true={"c": 0.2}, **cut)["c"].true == 0.2


@pytest.mark.parametrize(("loading", "intercept"), [(1, 0), (0.7, 0), (1, 0.3)])
def test_tests_know_whether_their_null_holds(loading, intercept):
    population = (
        f"f =~ 1*x1 + 1*x2 + c(1, {loading})*x3 + 1*y; f ~~ c(1, 2)*f; x2 ~ c(0, {intercept})*1"
    )
    found = aims(
        population,
        "f =~ x1 + x2 + c(a, b)*x3 + y; x2 ~ c(s, t)*1; d := a - b; e := s - t",
        groups=2,
        estimator="mlr",
        wald={"both": ["d", "e"]},
        compare={"metric": {"model": "f =~ x1 + x2 + x3 + y", "equal": "loadings"}},
    )
    nulls = [found[name].true == 0 for name in ("chisq", "metric", "both")]
    assert nulls == [True, loading == 1, loading == 1 and not intercept]


def test_a_difference_tests_null_can_hold_where_neither_model_does():
    population = f"{ONE_FACTOR}; f =~ 1*y; x1 ~~ .2*x2"
    found = aims(population, "f =~ x1 + x2 + x3 + y", 2, compare={"metric": {"equal": "loadings"}})
    assert (found["chisq"].true, found["metric"].true) == (1, 0)


def test_only_the_equations_with_spoilt_instruments_have_a_false_null():
    population = f"{ONE_FACTOR}; y ~ .5*f; x2 ~~ .2*x3"
    found = aims(population, "f =~ x1 + x2 + x3; y ~ f", use="2sls", estimands="y~f")
    assert [found[name].true for name in ("j", "sargan_x2", "sargan_y")] == [1, 1, 0]


def test_a_joint_test_follows_the_designs_own_true_values():
    options = {"estimands": "y~x1", "wald": {"slopes": ["y~x1", "y~x3"]}}
    for true in (0, 0.2):
        found = aims("x2 ~ .5*x1; y ~ .4*x2", "y ~ x1 + x3", true={"y~x1": true}, **options)
        assert found["slopes"].true == bool(true)


def test_a_test_named_like_an_estimand_is_refused():
    with pytest.raises(InputError, match="both named 'b'"):
        aims("y ~ .3*x1", "y ~ b*x1 + c*x2", wald={"b": ["b", "c"]})


def test_second_order_and_tied_latent_variables_are_oriented_like_the_populations():
    items = "; ".join(f"{f} =~ -.7*{f}1 + .7*{f}2 + .7*{f}3; {f} ~~ 1*{f}" for f in "abc")
    errors = "; ".join(f"{f}{i} ~~ .5*{f}{i}" for f in "abc" for i in (1, 2, 3))
    population = f"{items}; {errors}; g =~ -.9*a + .9*b + -.9*c; g ~~ 1*g; y ~ .4*g"
    measured = "; ".join(f"{f} =~ NA*{f}1 + {f}2 + {f}3; {f} ~~ c(1, NA)*{f}" for f in "abc")
    analysis = f"{measured}; g =~ NA*a + b + c; g ~~ c(1, NA)*g; y ~ g"
    true = {"a=~a1": -0.7, "g=~a": -0.9, "g=~b": 0.9, "y~g": 0.4, "y~g.g2": 0.4}
    design = design_of(population, analysis, 2, equal="loadings", estimands=[*true])
    assert truths(population, analysis, *true, groups=2, equal="loadings") == [*true.values()]
    found = simulate(design, design.conditions()[0], range(40))["m"]
    assert (np.sign(found.estimate) == np.sign([*true.values()])).all()
    alone = simulate(design, design.conditions()[0], range(7, 8))["m"]
    assert (alone.estimate[0] == found.estimate[7]).all()


def test_reflecting_a_solution_keeps_its_standard_errors_right():
    population = "f =~ -.8*x1 + .7*x2 + .6*x3; f ~~ 1*f; y ~ .4*f"
    rest = "f ~~ 1*f; y ~ b*f; y ~~ v*y; total := b + v"
    fits = [
        simulate(design := design_of(population, model), design.conditions()[0], range(5))["m"]
        for model in (f"f =~ NA*x1 + x2 + x3; {rest}", f"f =~ NA*x2 + x1 + x3; {rest}")
    ]
    assert_close(fits[0].estimate, fits[1].estimate, rtol=1e-5)
    assert_close(fits[0].se, fits[1].se, rtol=1e-4)


def test_a_sign_that_can_be_neither_trusted_nor_oriented_is_refused():
    analysis = "f =~ NA*x1 + x2 + x3; f ~~ 100*f; f ~ 50*1"
    assert truths(ONE_FACTOR, analysis, "f=~x2", "x2~1") == [0.1, -5]
    with pytest.raises(InputError, match="sign of 'f' would follow its first loading"):
        aims("f =~ -1*x1 + 1*x2 + 1*x3; f ~~ 1*f", analysis)


@pytest.mark.parametrize("table", ["factors", "derived"])
def test_a_designs_value_is_a_label_only_where_it_is_estimated_by_name(table):
    def study(**method):
        population = {"size": 50, "model": "y ~ b*x; x ~~ 1*x; y ~~ 1*y"}
        design = {"population": population, "methods": {"ml": method}, table: {"b": 0.3}}
        return simstudy.check(Design(seed=1, replications=1, **design))

    with pytest.raises(InputError, match="'b' is one of the design's values"):
        study(model="y ~ b*x; y ~~ v*y", estimands="v")
    assert list(study(model="y ~ b*x; slope := b").true.true) == [0.3]


@pytest.mark.parametrize(
    ("population", "analysis"),
    [
        ("y ~ b*x1; y ~~ .2*x1", "y ~ x1"),
        (f"{ONE_FACTOR}; y ~ b*z + .5*f; z ~~ 1*z + .3*f", "y ~ z + x1"),
    ],
)
def test_a_path_that_the_design_varies_keeps_its_value_at_zero(population, analysis):
    name = analysis.partition(" +")[0].replace(" ", "")
    study = Design(
        seed=1,
        replications=1,
        factors={"b": [0, 0.3]},
        population={"model": f"{population}; {ERRORS}", "size": 100},
        methods={"ols": {"model": analysis, "estimands": name}},
    )
    found = simstudy.check(study).true
    assert list(found.true) == [0, 0.3]
    assert (found.limit > found.true + 0.05).all()


def test_an_omitted_latent_confounder_leaves_a_zero_path_at_zero():
    assert truths(f"{TWO_FACTORS}; y ~ .4*g", "f =~ x1 + x2 + x3; y ~ f", "y~f") == [0]
    assert_doubted("another way", TWO_FACTORS, "f =~ x1 + x2 + x3 + x4", "f=~x4")


def test_an_omitted_quadratic_trend_is_a_bias():
    curve = "q =~ 1*x2 + 4*x3 + 9*y; q ~~ .01*q; q ~ .1*1"
    linear = growth([0, 1, 2, 3])
    assert truths(f"{linear}; {LATENT_GROWTH}; {curve}", f"{linear}; i ~ 1; s ~ 1", "s~1") == [0.5]


def test_a_namesake_that_is_not_the_indicators_main_cause_is_not_taken():
    swapped = "g =~ x1 + x2 + x3; f =~ x4 + x5 + x6"
    assert_doubted("no latent", f"{TWO_FACTORS}; g =~ .1*x1; f =~ .1*x4", swapped, "g=~x3")
    general = "h =~ 1*x1 + .9*x2 + 1.2*x3 + 1.3*x4 + 1*x5 + .9*x6; h ~~ 1*h"
    assert_doubted("no latent", f"{TWO_FACTORS}; {general}", STANDARDISED, "f~~g")


@pytest.mark.parametrize("loading", [1, 0.7])
def test_equalities_that_hold_are_a_true_null_in_a_misspecified_baseline(loading):
    population = f"f =~ 1*x1 + 1*x2 + 1*x3 + c(1, {loading})*y; f ~~ c(1, 2)*f; x1 ~~ .2*x2"
    found = aims(population, "f =~ x1 + x2 + x3 + y", 2, compare={"metric": {"equal": "loadings"}})
    assert (found["chisq"].true, found["metric"].true) == (1, loading != 1)


def test_only_a_model_whose_signs_may_be_open_has_a_new_revision():
    assert simstudy.ML(model=growth([0, 1, 2, 3])).revision == 1
    assert simstudy.ML(model="f =~ NA*x1 + x2 + c(1, NA)*x3").revision == 2
