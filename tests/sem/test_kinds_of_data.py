"""Items, discrete covariates, further shapes and dropout match their closed forms.

Random checks allow four Monte Carlo standard errors.
"""

from math import inf, pi

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import simstudy
from simstudy import Design, InputError
from simstudy.core.streams import Streams
from simstudy.design.design import draw
from simstudy.design.study import prepare
from simstudy.execution.simulate import simulate
from simstudy.sem.population import SemPopulation, margins
from simstudy.sem.population.copula import normal_correlations
from simstudy.sem.population.independent import pearson
from simstudy.sem.population.normal import NormalGenerator

FACTOR = "f =~ 0.8*x1 + 0.6*x2 + 1.2*x3; f ~~ 1*f\n"
MODEL = FACTOR + "x1 ~~ 0.36*x1; x2 ~~ 0.64*x2; x3 ~~ 0.5*x3; x2 ~~ 0.1*x3\n"
LOADINGS = np.array([0.8, 0.6, 1.2])
COVARIANCES = np.outer(LOADINGS, LOADINGS) + np.array([[0.36, 0, 0], [0, 0.64, 0.1], [0, 0.1, 0.5]])
SD = COVARIANCES.diagonal() ** 0.5
BINARY = FACTOR + "x1 | -1*t1; x2 | 0*t1; x3 | 1.5*t1\n"
DIFFICULTIES = np.array([-1, 0, 1.5])
TREATED = "y ~ 0.5*treat + 0.3*age + 1*1; y ~~ 1*y; age ~~ 1*age\n"
WAVES = "i =~ 1*y1 + 1*y2 + 1*y3 + 1*y4; i ~~ 0.5*i\n" + "; ".join(
    f"y{w} ~~ 0.5*y{w}" for w in range(1, 5)
)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def generator(model=MODEL, **options):
    options = options if "groups" in options else {"size": 400} | options
    return SemPopulation(model=model, **options).at({})


def values(model=MODEL, replications=500, **options):
    """(replications, cases, variables)."""
    source = generator(model, **options)
    return source.draw(Streams(3), range(replications)).rows(source.variables).values


def assert_mean(found, expected):
    each = np.asarray(found, float).mean(axis=1)
    allowed = 4 * each.std(0) / len(each) ** 0.5 + 1e-12
    assert (abs(each.mean(0) - expected) <= allowed).all(), (each.mean(0), expected)


def assert_covariances(x, expected=COVARIANCES):
    assert_mean(x, 0)
    assert_mean(x[..., None] * x[..., None, :], expected)


def assert_margin(x, distribution):
    """`x` is standardised."""
    shares = np.array([0.001, 0.05, 0.3, 0.5, 0.9, 0.999])
    quantiles = (distribution.ppf(shares) - distribution.mean()) / distribution.std()
    assert_mean(x[..., None] < quantiles, shares)


# Items


def test_thresholds_in_the_model_give_each_group_its_shares():
    model = MODEL + "x3 | -1*t1 + c(0.2, 0.7)*t2; x3 ~ 0.3*1"
    source = generator(model, groups={"a": 400, "b": 400})
    assert source.cuts == {(0, "x3"): (-1, 0.2), (1, "x3"): (-1, 0.7)}
    sample = source.draw(Streams(3), range(500))
    assert sample.ordinal == ("x3",)
    both = np.split(sample.rows(["x3"]).values, 2, axis=1)
    for x3, upper in zip(both, [0.2, 0.7], strict=True):
        assert_mean(x3 == [1, 2, 3], np.diff(stats.norm.cdf([-inf, -1, upper, inf], 0.3, SD[2])))


def test_thresholds_give_the_same_data_in_the_model_as_in_a_rule():
    by_rule = values(ordinal={"variables": "x2", "thresholds": [-0.5, 0.5]}, replications=3)
    np.testing.assert_array_equal(by_rule, values(MODEL + "x2 | 0.5*t2 + -0.5*t1", 3))


@pytest.mark.parametrize(
    ("link", "curve", "variance"), [("logit", expit, pi**2 / 3), ("probit", stats.norm.cdf, 1)]
)
@pytest.mark.parametrize("guessing", [[0, 0, 0], [0.2, 0, 0.35]])
def test_response_patterns_have_the_probabilities_of_the_irt_model(link, curve, variance, guessing):
    rule = {"link": link, "guessing": guessing}
    source = generator(BINARY, ordinal=rule)
    assert source.ram.residuals[0].diagonal()[:3] == pytest.approx(variance)
    assert source.logistic == ({"x1", "x2", "x3"} if link == "logit" else set())
    assert source.guessing == ({"x1", "x3"} if any(guessing) else set())
    c = np.array(guessing)
    right = c + (1 - c) * curve(np.outer(NODES, LOADINGS) - DIFFICULTIES)
    patterns = np.array(list(np.ndindex(2, 2, 2)))
    expected = np.where(patterns[:, None], right, 1 - right).prod(axis=2) @ WEIGHTS
    drawn = (values(BINARY, ordinal=rule) - 1) @ [4, 2, 1]
    assert_mean(drawn[..., None] == np.arange(8), expected)


def test_graded_logistic_items_have_their_cumulative_probabilities():
    x = values(FACTOR, ordinal={"thresholds": [-4, 0.5, 2], "link": "logit"})
    above = expit(np.multiply.outer(NODES, LOADINGS)[..., None] - [-4, 0.5, 2])
    assert_mean(x[..., None] > [1, 2, 3], np.tensordot(WEIGHTS, above, 1))


def test_random_difficulties_and_guessing_are_each_replications_own():
    study = Design(
        seed=2,
        replications=1,
        factors={"items": [3]},
        population={
            "size": 400,
            "model": "f =~ 0*x{1:items}; f ~~ 1*f\nx{i} | (b{i} + group - 1)*t1 for i in 1:items",
            "random": {"b{1:items}": "rnorm()", "c{1:items}": "rbeta(5, 17)"},
            "ordinal": {"link": "logit", "guessing": "c{1:items}"},
        },
        methods={"ml": {"model": "x1 ~~ x2"}},
    )
    sample = draw(study, study.conditions()[0], range(500))
    x = sample.rows(["x1", "x2", "x3"]).values
    for i in (1, 2, 3):
        b, c = sample.true[f"b{i}"], sample.true[f"c{i}"]
        np.testing.assert_allclose(sample.cuts[0, f"x{i}"][:, 0], b, atol=1e-12)
        right = (c + (1 - c) * expit(-b))[:, None]
        z = ((x[..., i - 1] == 2) - right).mean(axis=1, keepdims=True)
        z = z / np.sqrt(right * (1 - right) / 400)
        assert_mean(z, 0)
        assert_mean(z**2, 1)


def test_random_thresholds_that_rarely_cross_are_counted_failures():
    source = generator(MODEL + "x1 | b*t1 + 3.1*t2", size=10, random={"b": "rnorm()"})
    sample = source.draw(Streams(1), range(5000))
    assert sample.invalid.any()
    np.testing.assert_array_equal(sample.invalid, sample.true["b"] >= 3.1)
    assert source.trial_cuts()[0, "x1"].shape == (200, 2)


# Discrete covariates


def test_a_dummy_acts_on_the_outcome_as_coded():
    rule = {"variables": "treat", "shares": [0.7, 0.3]}
    y, treat, age = np.moveaxis(values(TREATED, discrete=rule), 2, 0)
    assert {*treat.flat} == {0, 1}
    assert_mean(treat, 0.3)
    error = y - 1 - 0.5 * treat - 0.3 * age
    assert_mean(error * treat, 0)
    assert_mean(error**2 * treat, 0.3)
    assert_margin(error, stats.norm)


@pytest.mark.parametrize("covariance", [-0.9, 0.4])
def test_a_discrete_covariate_keeps_its_covariances(covariance):
    rules = [
        {"variables": "treat", "values": [3, -1, 0.1], "shares": [0.2, 0.3, 0.5]},
        {"variables": "sex"},
    ]
    model = TREATED + f"treat ~~ {covariance}*age + 0.1*sex"
    _, treat, age, sex = np.moveaxis(values(model, discrete=rules), 2, 0)
    assert_mean(treat[..., None] == [3, -1, 0.1], [0.2, 0.3, 0.5])
    assert_mean(treat * age, covariance)
    assert_mean(treat * (sex - 0.5), 0.1)


@given(st.floats(-0.75, 0.75))
@settings(max_examples=20)
def test_two_fair_dummies_follow_sheppards_formula(phi):
    coin = margins.Shape(margin=margins.Steps((0, 1), (0.5, 0.5)))
    found = normal_correlations(np.array([[[1, phi], [phi, 1]]]), [coin, coin], "ab")
    assert found[0, 0, 1] == pytest.approx(np.sin(pi * phi / 2), abs=1e-6)


def test_dummies_of_one_factor_take_their_values_together():
    rows = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    rule = {"variables": ["a", "b", "c"], "values": rows, "shares": [0.4, 0.3, 0.2, 0.1]}
    model = "y ~ 1*a + 2*b + -1*c; y ~~ 1*y"
    x = values(model, discrete=rule)
    assert_mean((x[..., None, 1:] == rows).all(axis=3), rule["shares"])
    assert x[..., 1:].sum(axis=2).max() == 1
    implied = generator(model, discrete=rule).ram.implied
    assert_covariances(x - implied.means[0, :4], implied.covariances[0, :4, :4])


def test_true_values_with_a_dummy_are_those_of_its_coding():
    study = Design(
        seed=4,
        replications=1,
        population={"model": TREATED, "size": 200, "discrete": {"variables": "treat"}},
        methods={"ml": {"model": "y ~ 1 + treat + age", "estimands": ["y~1", "y~treat"]}},
    )
    aims = prepare(study).estimands[0]["ml"]
    assert [aims[name].true for name in ("y~1", "y~treat")] == pytest.approx([1, 0.5])
    assert_mean(
        simulate(study, study.conditions()[0], range(500))["ml"].estimate[:, None], [1, 0.5]
    )


# Shapes


@pytest.mark.parametrize("df", [None, 4])
@pytest.mark.parametrize(
    ("margin", "distribution"),
    [
        ("rchisq(1)", stats.chi2(1)),
        ("rexp()", stats.expon()),
        ("rgamma(shape = 3)", stats.gamma(3)),
        ("rlnorm(sdlog = 0.5)", stats.lognorm(0.5)),
        ("runif()", stats.uniform()),
        ("rbeta(5, 0.5)", stats.beta(5, 0.5)),
        ("rt(9)", stats.t(9)),
        ("rlogis()", stats.logistic()),
        ("rweibull(1.5)", stats.weibull_min(1.5)),
        ("rnorm()", stats.norm()),
    ],
)
def test_a_copula_has_the_given_margins_and_the_models_covariances(margin, distribution, df):
    x = values(nonnormal={"margin": margin, "df": df})
    assert_covariances(x)
    assert_margin(x / SD, distribution)


def test_copula_correlations_match_closed_forms():
    wanted = np.array([[[1, 0.6], [0.6, 1]]])
    for call, expected in (
        ("runif()", 2 * np.sin(pi * 0.6 / 6)),
        ("rlnorm()", np.log1p(0.6 * (np.e - 1))),
    ):
        shape = margins.Shape(margin=margins.named(call, {}))
        found = normal_correlations(wanted, [shape, shape], "ab")
        assert found[0, 0, 1] == pytest.approx(expected, abs=1e-5)


def test_a_t_copula_makes_uncorrelated_variables_extreme_together():
    x = values("a ~~ 1*a; b ~~ 1*b", nonnormal={"margin": "rnorm()", "df": 3})
    cut = stats.t(3).isf(0.025)
    both = stats.chi2(3).expect(lambda w: (2 * stats.norm.sf(cut * (w / 3) ** 0.5)) ** 2)
    assert_mean((abs(x) > stats.norm.isf(0.025)).all(axis=2), both)


def test_multivariate_t_has_f_distributed_distances():
    x = values(nonnormal={"df": 5})
    assert_covariances(x)
    distances = (x @ np.linalg.inv(COVARIANCES) * x).sum(axis=2) * 5 / (5 - 2) / 3
    shares = np.array([0.05, 0.5, 0.95, 0.999])
    assert_mean(distances[..., None] < stats.f(3, 5).ppf(shares), shares)


@pytest.mark.parametrize(
    "rules",
    [
        [{"variables": "x1", "df": 5}, {"variables": "x3", "df": 7}],
        [{"variables": "x1", "margin": "rchisq(3)"}, {"variables": "x2", "kurtosis": 4}],
        {"variables": ["x1", "x2"], "df": 6, "skewness": 2, "kurtosis": 7},
        {"variables": "f", "errors": ["x1", "x2", "x3"], "df": 6},
        {"errors": ["x1", "x2", "x3"], "margin": "rexp()", "df": 5},
    ],
)
def test_mixed_shapes_keep_the_models_covariances(rules):
    assert_covariances(values(nonnormal=rules))


@given(st.floats(-3, 3), st.floats(0.3, 12))
@settings(max_examples=25, deadline=None)
def test_pearson_distributions_have_their_moments_by_quadrature(skewness, spare):
    assert_pearson_moments(skewness, skewness**2 - 2 + spare)


@pytest.mark.parametrize(
    "moments",
    [
        (2, 6),
        (0, 6),
        (0, -1.2),
        (0, 1e-9),
        (2, 7),
        (1, 20),
        (-3.464102, 42),
        (1e-9, 0),
        (1, -0.21875),
    ],
)
def test_pearson_distributions_have_their_moments_between_types(moments):
    assert_pearson_moments(*moments)


@pytest.mark.parametrize(
    "distribution",
    [stats.beta(0.05, 0.3), stats.beta(2, 40), stats.betaprime(3, 9), stats.gamma(2), stats.t(7)],
)
def test_pearson_quantiles_are_those_of_the_named_distributions(distribution):
    z, (mean, variance, *shape) = np.linspace(-5, 5, 41), distribution.stats("mvsk")
    expected = (distribution.ppf(stats.norm.cdf(z)) - mean) / variance**0.5
    np.testing.assert_allclose(pearson(z, *map(float, shape)), expected, rtol=1e-5, atol=1e-5)


def assert_pearson_moments(skewness, kurtosis):
    z = np.linspace(-9, 9, 3601)
    y = margins.interpolated(margins.table(margins.Margin(pearson, (skewness, kurtosis)), inf), z)
    found = [np.average(y**power, weights=stats.norm.pdf(z)) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(found[:3], [0, 1, skewness], atol=1e-3)
    # With tails like those of t(4.3), 3% of the fourth moment lies beyond a probability of 1e-19.
    is_heavy = kurtosis > 1.5 * skewness**2 + 5
    assert found[3] == pytest.approx(kurtosis + 3, rel=0.04 if is_heavy else 2e-3)


def test_independent_generators_have_their_shapes_and_are_independent():
    rules = [
        {"variables": ["x1", "x2"], "skewness": 1.5, "kurtosis": 5, "independent": True},
        {"variables": "x3", "skewness": 1, "kurtosis": 3, "independent": True},
    ]
    x = values(nonnormal=rules, replications=2000)
    assert_covariances(x)
    assert_mean((x / SD) ** 3, [1.5, 1.5, 1])
    assert_mean((x / SD) ** 4 - 3, [5, 5, 3])
    sizes, vectors = np.linalg.eigh(COVARIANCES / np.outer(SD, SD))
    y = x / SD @ (vectors / sizes**0.5) @ vectors.T
    assert_mean((y[..., 0] * y[..., 1]) ** 2, 1)


def test_a_score_on_a_latent_variable_leaves_independent_generators_their_shapes():
    rule = {"skewness": 1, "kurtosis": 3, "independent": True}
    x = values(
        nonnormal=rule, missing={"variables": "x3", "rate": 0.1, "score": "f", "strength": 1}
    )
    assert_covariances(x[..., :2], COVARIANCES[:2, :2])
    assert_mean((x / SD)[..., :2] ** 3, 1)


# Dropout


def dropped(**rule):
    x = values(WAVES, missing={"waves": ["y1", "y2", "y3", "y4"]} | rule)
    lost = np.isnan(x)
    assert (lost[..., 1:] >= lost[..., :-1]).all()
    return x, lost


@pytest.mark.parametrize("strength", [0, 0.6, -1])
def test_dropout_is_monotone_at_the_stated_rates(strength):
    x, lost = dropped(rate=[0.2, 0.1, 0.5], strength=strength)
    assert_mean(~lost, [1, 0.8, 0.72, 0.36])
    # Ranks stand in for the score, which shrinks E[y1; lost] by about 1 / n.
    expected = strength * stats.norm.pdf(stats.norm.isf(0.2))
    assert_mean(lost[..., 1] * x[..., 0], expected * (1 - 1 / 400))


def test_dropout_follows_the_last_wave_and_no_other():
    x, lost = dropped(rate=0.3, strength=1)
    leavers = np.where(lost[..., 3] & ~lost[..., 2], x[..., 2], inf).min(axis=1)
    assert (leavers > np.where(lost[..., 3], -inf, x[..., 2]).max(axis=1)).all()


def test_dropout_may_follow_a_latent_score():
    x, lost = dropped(rate=0.2, strength=0.6, score="i")
    expected = 0.6 * 0.5**0.5 * stats.norm.pdf(stats.norm.isf(0.2))
    assert_mean(lost[..., 1] * x[..., 0], expected * (1 - 1 / 400))


def test_tied_scores_and_waves_of_several_variables_keep_the_rate():
    rule = {"waves": [["y1", "y2"], ["y3", "y4"]], "rate": 0.25, "strength": 0.9}
    x = values(WAVES, ordinal={"thresholds": [0]}, missing=rule)
    assert_mean(np.isnan(x), [0, 0, 0.25, 0.25])
    assert_mean(np.isnan(x[:, :200, 2]), 0.25)  # the order of the rows breaks no tie


# All of them


def test_rules_that_are_switched_off_leave_the_normal_generator():
    rules = {"misfit": {"rmsea": 0}, "nonnormal": {"independent": True}}
    rules |= {"missing": {"waves": ["x1", "x2"], "rate": 0}}
    assert isinstance(generator(**rules), NormalGenerator)


@pytest.mark.parametrize(
    ("model", "rules"),
    [
        (BINARY, {"ordinal": {"link": "logit", "guessing": 0.2}}),
        (MODEL + "x1 ~~ r*x2", {"nonnormal": {"margin": "rexp()", "df": 5}}),
        (MODEL + "x1 ~~ r*x2", {"nonnormal": {"kurtosis": 2, "independent": True}}),
        (MODEL, {"missing": {"waves": ["x1", "x2", "x3"], "rate": 0.2, "strength": 0.5}}),
        (TREATED + "treat ~~ r*age", {"discrete": {"variables": "treat"}}),
    ],
)
def test_a_replication_does_not_depend_on_which_others_are_drawn(model, rules):
    random = {"r": "runif(0, 0.2)"} if "r*" in model else {}
    source = generator(model, size=40, random=random, **rules)
    whole, part = (source.draw(Streams(1), span) for span in (range(7), range(4, 6)))
    names = source.variables
    np.testing.assert_array_equal(whole.rows(names).values[4:6], part.rows(names).values)


TREAT = {"variables": "treat"}
TIED = {"variables": ["treat", "b"], "values": [[0, 0], [1, 0], [0, 1]]}
SKEWED = {"skewness": 2, "kurtosis": 7}


@pytest.mark.parametrize(
    ("model", "rules", "message"),
    [
        (MODEL + "x1 | 1*t1 + 0*t2", {}, "'x1': thresholds must increase"),
        (MODEL + "x1 | a*t1 + 0*t2", {"random": {"a": "rnorm()"}}, "random values.*must increase"),
        (MODEL + "x1 | 1*t2", {}, "lacks the threshold t1"),
        (MODEL + "x1 | t1", {}, "needs a value"),
        (MODEL + "x1 | 0*t1; x1 | 0*t1", {}, "given a value already"),
        (MODEL + "f | 0*t1", {}, "'f' is latent"),
        (MODEL + "x1 ~*~ 1*x1", {}, "a scale factor belongs in the analysis"),
        (MODEL + "a > 0", {}, "a constraint belongs in the analysis"),
        (MODEL + "x1 ~ start(1)*1", {}, r"start\(\) belongs in the analysis"),
        (MODEL + "x1 | 0*t1", {"ordinal": {"variables": "x1", "thresholds": [1]}}, "set twice"),
        (MODEL, {"ordinal": {}}, "give `thresholds`"),
        (FACTOR, {"ordinal": {"link": "logit"}}, "'x1' has no thresholds"),
        (BINARY, {}, "variance of 'x1' is not given"),
        (BINARY, {"ordinal": {"link": "logit", "variables": "x1"}}, "variance of 'x2'"),
        (BINARY + "x1 ~~ 1*x1", {"ordinal": {"link": "logit"}}, "makes 'x1 ~~ x1' 3.29"),
        (BINARY, {"ordinal": {"link": "logit", "guessing": 20}}, "guessing is 20"),
        (BINARY, {"ordinal": {"link": "logit", "guessing": [0, 0]}}, "2 values for 3 items"),
        (MODEL, {"ordinal": {"thresholds": [0, 1], "guessing": 0.2}}, "one threshold"),
        (BINARY, {"ordinal": {"link": "logit"}, "nonnormal": SKEWED}, "shape only latent"),
        (
            BINARY,
            {"ordinal": {"link": "logit", "groups": "a"}, "groups": {"a": 50, "b": 50}},
            "same in all groups",
        ),
        (TREATED, {"discrete": {"variables": ["treat", "y"]}}, "makes 'y ~ 1' 0.5"),
        (TREATED + "treat ~ 1*age", {"discrete": TREAT}, "'treat' depends on other variables"),
        (TREATED + "treat ~~ 1*treat", {"discrete": TREAT}, "'treat ~~ treat' 0.25, but"),
        (TREATED + "treat ~~ 0.45*age", {"discrete": TREAT}, "cannot correlate 0.9"),
        (TREATED + "treat | 0*t1", {"discrete": TREAT}, "cannot have thresholds"),
        (TREATED + "b ~~ 0.1*age", {"discrete": TIED}, "cannot covary with 'age'"),
        (TREATED, {"discrete": TREAT | {"shares": [1, 0]}}, "would always be 0"),
        (TREATED, {"discrete": TREAT | {"shares": [0.5]}}, "1 shares for 2 values"),
        (TREATED, {"discrete": TREAT | {"values": [[0, 1], [1, 0]]}}, "one for each variable"),
        (MODEL, {"nonnormal": {"df": 2}}, "must exceed 2"),
        (MODEL, {"nonnormal": {"margin": "chisq(3)"}}, "did you mean 'rchisq'"),
        (MODEL, {"nonnormal": {"margin": "rchisq(-1)"}}, "cannot take df = -1"),
        (MODEL, {"nonnormal": {"margin": "rt(2)"}}, "has no variance"),
        (MODEL, {"nonnormal": {"margin": "runif()"} | SKEWED}, "either a `margin`"),
        (MODEL, {"nonnormal": {"margin": "rlnorm(0, 2)", "variables": "x1"}}, "cannot correlate"),
        (MODEL, {"nonnormal": {"skewness": 2, "kurtosis": 2, "independent": True}}, "would need"),
        (MODEL, {"nonnormal": {"df": 5, "independent": True}}, "not `margin` or `df`"),
        (MODEL, {"nonnormal": {"errors": "x1", "independent": True}}, "independent already"),
        (MODEL, {"missing": {"waves": ["x1"], "rate": 0.1}}, "at least 2"),
        (MODEL, {"missing": {"waves": ["x1", "x1"], "rate": 0.1}}, "listed twice"),
        (MODEL, {"missing": {"waves": ["x1", "x2"], "rate": [0.1, 0.1]}}, "give one `rate`"),
        (MODEL, {"missing": {"rate": [0.1]}}, "give one `rate`"),
    ],
)
def test_impossible_data_are_refused_before_the_run(model, rules, message):
    with pytest.raises(InputError, match=message):
        generator(model, **rules)


def test_ozenne_reproduces_its_forty_rates_and_their_closed_form(tmp_path):
    summary = simstudy.run("ozenne", tmp_path / "out", workers=1, progress=False)
    comparison = simstudy.compare(summary)
    assert len(comparison.frame) == 40
    assert comparison.agrees, comparison.verdict
    # This equation is a regression with normal errors, so z is t(n - 3) times sqrt(n / (n - 3)).
    for row in summary.frame.query("method == '2sls' and estimand == 'eta~Gene2'").itertuples():
        exact = 2 * stats.t(row.n - 3).sf(stats.norm.isf(0.025) * (1 - 3 / row.n) ** 0.5)
        assert abs(row.rejection_rate - exact) < 4 * (exact * (1 - exact) / row.n_used) ** 0.5


@pytest.mark.parametrize("kind", [{}, {"independent": True}])
def test_a_list_of_moments_gives_each_variable_its_own(kind):
    listed = {"skewness": 1, "kurtosis": [2, "1 + 2", 4]} | kind
    apart = [listed | {"variables": f"x{i}", "kurtosis": i + 1} for i in (1, 2, 3)]
    np.testing.assert_array_equal(
        values(nonnormal=listed, replications=3), values(nonnormal=apart, replications=3)
    )


def test_a_list_of_moments_runs_over_the_variables_and_then_the_errors():
    listed = {"variables": "f", "errors": ["x1", "x2"], "kurtosis": [1, 0, 3]}
    apart = [{"variables": "f", "kurtosis": 1}, {"errors": "x2", "kurtosis": 3}]
    np.testing.assert_array_equal(
        values(nonnormal=listed, replications=3), values(nonnormal=apart, replications=3)
    )
    with pytest.raises(InputError, match="kurtosis: 2 values for 3 variables"):
        generator(nonnormal=listed | {"kurtosis": [1, 3]})
