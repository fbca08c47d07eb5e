"""Each kind of realistic data hits its target, within four standard errors."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from simstudy import Design, InputError
from simstudy.design.design import draw
from simstudy.design.study import prepare
from simstudy.execution.simulate import simulate
from simstudy.sem.population.fleishman import cubic
from simstudy.sem.population.normal import NormalGenerator

MODEL = """
f =~ 0.8*x1 + 0.6*x2 + 1.2*x3
f ~~ 1*f
f ~ c(0, -0.5)*1
x1 ~~ 0.36*x1; x2 ~~ 0.64*x2; x3 ~~ 0.5*x3
x2 ~~ 0.1*x3
"""
LOADINGS = np.array([0.8, 0.6, 1.2])
COVARIANCES = np.outer(LOADINGS, LOADINGS) + [[0.36, 0, 0], [0, 0.64, 0.1], [0, 0.1, 0.5]]  # noqa: RUF005
N = 200
EVERYTHING = {
    "nonnormal": {"skewness": 1, "kurtosis": 3},
    "ordinal": {"variables": "x2", "thresholds": [-1, 0, 1]},
    "selection": {"score": "x1 + f", "above": -1},
    "missing": {"variables": "x3", "rate": 0.2, "score": "x2", "strength": 0.5},
    "planned": {"patterns": [[], "x1"]},
    "random_sizes": True,
}


def design(factors=(), common=False, **rules):
    return Design(
        seed=6,
        replications=1,
        factors=dict(factors),
        common_random_numbers=common,
        population={"model": MODEL, "groups": {"reference": N, "focal": N}, **rules},
        methods={"ml": {"model": "f =~ x1 + c(a, a)*x2 + x3\nloading := a"}},
    )


def rows(study, replications, condition=0):
    return draw(study, study.conditions()[condition], replications).rows(["x1", "x2", "x3"])


def groups(**rules):
    """The reference and focal groups' values, each (replications, cases, variables)."""
    return np.split(rows(design(**rules), range(1000)).values, 2, axis=1)


def assert_mean(values, expected):
    """Replications are independent even where the cases in one are not."""
    each = values.mean(axis=1)
    assert (abs(each.mean(0) - expected) <= 4 * each.std(0) / len(each) ** 0.5).all(), each.mean(0)


def assert_model_moments(values, latent_mean):
    centred = values - LOADINGS * latent_mean
    assert_mean(centred, 0)
    assert_mean(centred[..., None] * centred[..., None, :], COVARIANCES)
    return centred / COVARIANCES.diagonal() ** 0.5


@given(st.floats(-3, 3), st.floats(0, 15))
def test_cubics_have_their_moments_by_quadrature(skewness, spare):
    kurtosis = 1.8 * skewness**2 - 1 + spare
    z, weights = np.polynomial.hermite_e.hermegauss(10)
    y = np.polynomial.polynomial.polyval(z, cubic(skewness, kurtosis))
    moments = [weights @ y**power / weights.sum() for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, skewness, kurtosis + 3], atol=1e-7)
    assert cubic(skewness, kurtosis)[1] > 0


def test_observed_variables_get_their_shape_and_keep_their_covariances():
    shaped = [
        {"groups": "focal", "variables": ["x1", "x2"], "skewness": 2, "kurtosis": 7},
        {"groups": "focal", "variables": "x3", "kurtosis": -1},
    ]
    reference, focal = groups(nonnormal=shaped)
    for z, skewness, kurtosis in (
        (assert_model_moments(reference, 0), 0, 0),
        (assert_model_moments(focal, -0.5), [2, 2, 0], [7, 7, -1]),
    ):
        assert_mean(z**3, skewness)
        assert_mean(z**4 - 3, kurtosis)


@pytest.mark.parametrize(
    ("rule", "share"),
    [
        ({"variables": "f"}, LOADINGS**2 / COVARIANCES.diagonal()),
        ({"errors": ["x1", "x2", "x3"]}, 1 - LOADINGS**2 / COVARIANCES.diagonal()),
    ],
)
def test_a_shaped_source_adds_its_share_of_each_cumulant(rule, share):
    z = assert_model_moments(groups(nonnormal=rule | {"skewness": 2, "kurtosis": 7})[1], -0.5)
    assert_mean(z**3, 2 * share**1.5)
    assert_mean(z**4 - 3, 7 * share**2)


def test_categories_have_the_shares_that_their_thresholds_imply():
    thresholds = [-1, 0.2, 0.9]
    both = groups(ordinal={"variables": "x3", "thresholds": thresholds})
    for values, mean in zip(both, [0, -0.6], strict=True):
        below = stats.norm.cdf([-np.inf, *thresholds, np.inf], mean, COVARIANCES[2, 2] ** 0.5)
        assert_mean(values[..., 2:] == [1, 2, 3, 4], np.diff(below))
        assert_mean(values[..., 0], mean * 0.8 / 1.2)


@pytest.mark.parametrize(("score", "slopes"), [("x1", COVARIANCES[0]), ("f", LOADINGS)])
def test_a_cut_score_gives_truncated_normal_means(score, slopes):
    both = groups(selection={"score": score, "above": 0.5})
    for values, kappa in zip(both, [0, -0.5], strict=True):
        cut = 0.5 - kappa * (0.8 if score == "x1" else 1)
        assert_mean(values, kappa * LOADINGS + slopes * stats.truncnorm.mean(cut, np.inf))


def test_the_top_share_has_the_mean_of_its_order_statistics():
    reference, focal = groups(selection={"score": "x1", "top": 0.25, "groups": "reference"})
    best = np.sort(np.random.default_rng(0).normal(size=(1000, 4 * N)))[:, -N:]
    assert_mean(reference[..., 0] - best, 0)
    assert_model_moments(focal, -0.5)


def test_values_missing_completely_at_random_are_unrelated_to_the_data():
    reference, focal = groups(missing={"variables": ["x2", "x3"], "rate": 0.3, "groups": "focal"})
    assert not np.isnan(reference).any()
    assert_mean(np.isnan(focal), [0, 0.3, 0.3])
    assert_mean(np.isnan(focal[..., 1:]).all(axis=2), 0.09)
    assert_mean(np.isnan(focal[..., 1]) * (focal[..., 0] + 0.4), 0)


@pytest.mark.parametrize("strength", [0.6, -1])
def test_values_missing_at_random_follow_the_score_at_the_stated_rate(strength):
    values = groups(missing={"rate": 0.2025, "score": "x1", "strength": strength})[0]
    assert_mean(np.isnan(values), [0, 0.2025, 0.2025])
    # Ranks stand in for the score, which shrinks E[x1; lost] by about 1 / n.
    relation = np.mean(np.isnan(values[..., 1]) * values[..., 0])
    assert relation == pytest.approx(strength * stats.norm.pdf(stats.norm.isf(0.2025)), abs=0.006)


def test_planned_patterns_have_their_shares():
    plan = {"patterns": [[], ["x1"], ["x2", "x3"]], "shares": [0.5, 0.2, 0.3]}
    pattern = np.isnan(groups(planned=plan)[0]) @ [1, 2, 4]
    assert_mean(pattern[..., None] == [0, 1, 6], plan["shares"])


def test_random_group_sizes_are_binomial():
    values, group = rows(design(random_sizes=True), range(2000))
    excess = (group == 1).sum(axis=1, keepdims=True) - N
    assert_mean(excess, 0)
    assert_mean(excess**2, 2 * N / 4)
    assert_mean(values[..., 0] + 0.4 * group, 0)


def test_rules_that_are_switched_off_leave_the_normal_generator():
    study = design(
        {"on": [0, 1]},
        nonnormal={"skewness": "on", "kurtosis": "3 * on"},
        ordinal={"when": "on == 1", "thresholds": [0]},
        selection={"score": "x1", "top": "1 - on / 2"},
        missing={"rate": "on / 10"},
        planned={"patterns": [[], "x1"], "shares": ["1 - on / 2", "on / 2"]},
        random_sizes="on",
    )
    off, on = (study.built_population.at(condition.values) for condition in study.conditions())
    assert isinstance(off, NormalGenerator) and on.normal is None
    assert prepare(study, {"on": 0}).estimands[0]["ml"]["loading"].true == pytest.approx(0.75)
    with pytest.raises(InputError, match=r"on=1: .* cut into categories"):
        prepare(study)


def test_a_replication_does_not_depend_on_which_others_are_drawn():
    study = design(**EVERYTHING)
    for whole, part in zip(rows(study, range(9)), rows(study, range(4, 7)), strict=True):
        np.testing.assert_array_equal(whole[4:7], part)


@pytest.mark.parametrize("common", [False, True])
def test_common_random_numbers_give_the_same_cases_at_every_missing_rate(common):
    study = design({"rate": [0.1, 0.2, 0.3]}, common, missing={"rate": "rate"})
    for fewer, more in pairwise(rows(study, range(3), condition).values for condition in range(3)):
        assert ((fewer == more) | np.isnan(more)).all() == common


@pytest.mark.parametrize("common", [False, True])
def test_common_random_numbers_correlate_the_estimates_of_normal_conditions(common):
    study = design({"n": [400, 420]}, common, groups={"reference": "n", "focal": "n"})
    found = [simulate(study, c, range(500))["ml"].estimate[:, 0] for c in study.conditions()]
    assert np.corrcoef(found)[0, 1] == pytest.approx(float(common), abs=4 / 500**0.5)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"nonnormal": {"skewness": 2, "kurtosis": 1}}, "no distribution has skewness 2"),
        ({"nonnormal": {"skewness": 2, "kurtosis": 4}}, "no cubic"),
        ({"nonnormal": {"kurtosis": 1e300}}, "no cubic"),
        ({"nonnormal": {"skew": 1}}, "did you mean 'skewness'"),
        ({"nonnormal": {"variables": "x4"}}, "unknown variable 'x4'"),
        ({"nonnormal": {"groups": "Focal"}}, "did you mean 'focal'"),
        ({"nonnormal": [{"kurtosis": 1}, {"kurtosis": 2}]}, "'x1' is set twice"),
        ({"nonnormal": {"variables": ["f", "x1"], "kurtosis": 1}}, "either observed"),
        (
            {
                "nonnormal": [
                    {"variables": x, "skewness": s, "kurtosis": 14}
                    for x, s in [("x1", 3), ("x3", -3)]
                ]
            },
            "x1 and x3 cannot correlate",
        ),
        ({"ordinal": {"thresholds": [1, 0]}}, "must increase"),
        ({"ordinal": {"thresholds": [0], "variables": "f"}}, "unknown observed variable 'f'"),
        ({"selection": {"score": "x1"}}, "either `top`"),
        ({"selection": {"score": "x1", "top": 50}}, "top is 50"),
        ({"selection": {"score": "x1", "above": 9}}, "fewer than 0.1%"),
        ({"selection": {"score": "X1", "top": 0.5}}, "did you mean 'x1'"),
        ({"selection": {"score": "log(x1)", "top": 0.5}}, "not a number for some cases"),
        ({"missing": {"rate": 20}}, "rate is 20"),
        ({"missing": {"rate": "lost"}}, "unknown name 'lost'"),
        ({"missing": {"rate": 0.1, "score": "x1"}}, "go together"),
        ({"planned": {"patterns": [[], "x1"], "shares": [0.5, 0.4]}}, "add up to 0.9"),
    ],
)
def test_impossible_data_are_refused_before_the_run(rules, message):
    with pytest.raises(InputError, match=message):
        prepare(design(**rules))
