"""Parameters drawn anew in each replication, and standardised populations."""

import numpy as np
import pytest
from scipy import stats

import simstudy
from simstudy import Design, InputError
from simstudy.design.design import draw
from simstudy.design.estimands import estimands_at
from simstudy.execution.simulate import simulate
from support import assert_close

LOADINGS = {f"l{i}": "runif(0.5, 0.9)" for i in (1, 2, 3, 4)}
FACTOR = "f =~ l1*x1 + l2*x2 + l3*x3 + l4*x4"
GROWTH = "i =~ 1*x1 + 1*x2 + 1*x3 + 1*x4; x1 + x2 + x3 + x4 ~ 0*1"
ERRORS = "x1 ~~ 1*x1; x2 ~~ 1*x2; x3 ~~ 1*x3; x4 ~~ 1*x4"


def design(model, random, method, groups=1, size=200, replications=20, **more):
    population = {"model": model, "random": random, "standardized": True, **more}
    population["groups"] = {f"g{g}": size for g in range(groups)}
    return Design(seed=1, replications=replications, population=population, methods={"m": method})


def results(study, replications=None):
    return simulate(study, study.conditions()[0], replications or range(study.replications))["m"]


def drawn(study):
    return draw(study, study.conditions()[0], range(study.replications)).true


def ml(model, **options):
    return {"use": "ml", "model": model, **options}


CASES = {
    "marker": (
        f"{FACTOR}; y ~ b*f",
        {"b": "rnorm(0, 0.2)"},
        ml("f =~ x1 + x2 + x3 + x4; y ~ f"),
        1,
    ),
    "signs": (
        "f =~ (l1 * (2*s - 1))*x1 + l2*x2 + l3*x3 + l4*x4\n"
        "g =~ (l1 * (1 - 2*s))*y1 + l2*y2 + l3*y3",
        {"s": "rbinom(1, 0.5)"},
        ml("f =~ x1 + x2 + x3 + x4; g =~ NA*y1 + y2 + y3; g ~~ 1*g"),
        1,
    ),
    "invariant": (
        f"{FACTOR}; f ~~ c(1, v, 1.1)*f; f ~ c(m, 0, 2*m)*1; {ERRORS}",
        {"v": "rlnorm(0, 0.2)", "m": "rnorm()"},
        ml("f =~ x1 + x2 + x3 + x4", equal=["loadings", "intercepts"]),
        3,
    ),
    "configural": (
        "f =~ c(l1, l2)*x1 + l2*x2 + l3*x3 + (l4 - 0.3*d)*x4; f ~ c(0, m)*1",
        {"m": "rnorm(sd = 0.5)", "d": "rbinom(1, 0.3)"},
        ml("f =~ x1 + x2 + x3 + x4"),
        2,
    ),
    "absorbed": (
        f"{FACTOR}; f ~ b*z; z ~ 1*1; x2 ~ 0.2*w",
        {"b": "rbeta(2, 5)"},
        ml("f =~ x1 + x2 + x3 + x4", meanstructure=True),
        1,
    ),
    "recoded": (
        f"{GROWTH}; s =~ 1*x2 + 2*x3 + 3*x4; i ~ l1*1; s ~ l2*1; i ~~ l3*i; s ~~ l4*s; {ERRORS}",
        {},
        ml(f"{GROWTH}; s =~ -3*x1 + -2*x2 + -1*x3; i ~ 1; s ~ 1"),
        1,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_replications_truth_is_what_its_huge_sample_gives(case):
    model, random, method, groups = CASES[case]
    found = results(design(model, LOADINGS | random, method, groups, size=10**8))
    assert found.succeeded.all()
    assert found.true.std(axis=0).max() > 0.05
    assert (abs(found.estimate - found.true) < 5.5 * found.se).all()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("more", [{}, {"missing": {"rate": 0.05}}])
def test_a_replication_does_not_depend_on_its_batch(case, more):
    model, random, method, groups = CASES[case]
    study = design(model, LOADINGS | random, method, groups, **more)
    whole, part = results(study, range(495, 505)), results(study, range(501, 503))
    assert part.succeeded.any()
    np.testing.assert_array_equal(part.estimate, whole.estimate[6:8])
    np.testing.assert_array_equal(part.true, whole.true[6:8])


def test_random_bias_in_every_anchor_stays_a_bias():
    shifts = {f"d{i}": "rnorm(0, 0.2)" for i in (1, 2, 3, 4)}
    biased = "; ".join(f"x{i} ~ c(0, d{i})*1" for i in (1, 2, 3, 4))
    method = ml("f =~ x1 + x2 + x3 + x4", equal=["loadings", "intercepts"], estimands="f~1.g2")
    study = design(f"{FACTOR}; f ~ c(0, 0.5)*1; {biased}", LOADINGS | shifts, method, groups=2)
    assert_close(results(study).true[:, 0], 0.5 * drawn(study)["l1"])
    assert estimands_at(study, study.conditions()[0])["m"]["chisq"].true == 1


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("runif(max = 2, -1)", stats.uniform(-1, 3)),
        ("rnorm(1, min(2, 3))", stats.norm(1, 2)),
        ("rlnorm(sdlog = 0.5)", stats.lognorm(0.5)),
        ("rbeta(2, 5)", stats.beta(2, 5)),
        ("rbinom(10, 0.3)", stats.binom(10, 0.3)),
    ],
)
def test_distributions_take_rs_arguments(text, law):
    values = drawn(design("x ~ a*1", {"a": text}, ml("x ~~ x"), replications=5000))["a"]
    for power in (1, 2):
        powers = values**power
        assert abs(powers.mean() - law.moment(power)) < 4 * powers.std() / 5000**0.5


@pytest.mark.parametrize("more", [{}, {"nonnormal": {"skewness": 1, "kurtosis": 2}}])
def test_a_study_measures_against_each_replications_truth(more, tmp_path):
    method = {"use": "ols", "model": "y ~ x", "estimands": "y~x"}
    study = design("y ~ b*x", {"b": "runif(-0.2, 0.6)"}, method, replications=1000, **more)
    [row] = simstudy.run(study, tmp_path, workers=1, progress=False).frame.itertuples()
    assert row.true == pytest.approx(drawn(study)["b"].mean())
    assert abs(row.bias) < 3.5 * row.bias_mcse
    assert row.empirical_se < 0.08  # the slope's own SD is 0.23
    assert abs(row.coverage - 0.95) < 3.5 * row.coverage_mcse
    assert np.isnan(row.relative_bias)  # the slopes have both signs


def slope(data):
    return {"b": np.polyfit(data["x"], data["y"], 1)[0], "twice": 0.0}


def test_a_users_function_gets_the_drawn_values_as_its_truth():
    study = design("y ~ b*x", {"b": "runif()"}, slope)
    assert_close(results(study).true[:, 0], drawn(study)["b"])


def test_a_draw_that_gives_no_population_is_a_counted_failure():
    study = design("y ~ b*x", {"b": "rnorm(0, 0.3)"}, ml("y ~ x"), replications=10_000)
    impossible = abs(drawn(study)["b"]) > 1
    assert impossible.any()
    np.testing.assert_array_equal(results(study).status == simstudy.Status.INVALID_DATA, impossible)


@pytest.mark.parametrize(
    ("random", "message"),
    [
        ({"b": "runif(0, 2)"}, r"with the random values b = 1\..*'y' cannot be standardised"),
        ({"b": "runif(1, 0.1, 0.2)"}, r"random.b: runif takes \(min, max\)"),
        ({"b": "rnorm(0, -1)"}, "random.b: rnorm cannot take mean = 0, sd = -1"),
        ({"b": "runf(0, 1)"}, "did you mean 'runif'"),
        ({"b": "0.3"}, "expected a distribution"),
        ({"b": "runif(0, top)"}, "unknown name 'top'"),
        ({"b": "runif()", "c": "runif()"}, "random.c: the model does not use it"),
    ],
)
def test_bad_random_values_are_refused_before_the_run(random, message):
    with pytest.raises(InputError, match=message):
        simstudy.check(design("y ~ b*x", random, ml("y ~ x")))


def test_a_standardised_population_has_unit_variances_but_for_those_written():
    model = "f =~ .8*x1 + .6*x2; f ~ .5*a + .3*b; a ~~ .4*b; y ~ .2*f + .3*x1; x2 ~~ 2*x2 + .1*x1"
    study = design(model, {}, ml("y ~ a"))
    ram = study.built_population.at({}).ram
    variances = dict(zip(ram.layout.names, ram.implied.covariances[0].diagonal(), strict=True))
    assert_close([variances[name] for name in ("f", "x1", "a", "b", "y", "x2")], [1] * 5 + [2.36])
    f = ram.layout.index["f"]
    assert ram.residuals[0, f, f] == pytest.approx(1 - (0.25 + 0.09 + 2 * 0.5 * 0.3 * 0.4))


def test_a_stated_truth_may_read_random_values_and_is_never_mixed_with_another(tmp_path):
    random = {"a": "runif(0.2, 0.5)", "b": "runif(0.2, 0.5)"}
    study = design("m ~ a*x; y ~ b*m", random, ml("y ~ total*x", estimands="total"))
    with pytest.raises(InputError, match="direct and total effects"):
        simstudy.check(study)
    with pytest.raises(InputError, match="unknown name 'c'"):
        simstudy.check(study.replace(true={"total": "a * c"}))
    study = study.replace(true={"total": "a * b"})
    assert_close(results(study).true[:, 0], drawn(study)["a"] * drawn(study)["b"])
    simstudy.run(study, tmp_path, workers=1, progress=False)
    with pytest.raises(InputError, match=r"true\.total"):
        simstudy.run(study.replace(true={"total": "0 * a"}), tmp_path, workers=1, progress=False)


def test_an_outcomes_true_value_cannot_be_random():
    study = design("y ~ a*x", {"a": "runif()"}, ml("y ~ b*x"))
    with pytest.raises(InputError, match="'o' is an outcome or a set"):
        simstudy.check(study.replace(outcomes={"o": "2 * b"}, true={"o": "2 * a"}))
