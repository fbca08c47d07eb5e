"""What must hold on any data, and checks against independent calculations."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

from roc_support import design_of, first, sample_of
from simstudy import ROC, Status
from simstudy.design.design import draw
from simstudy.roc_models.posterior import mixed

RATED = {"a": 0.8, "b": 0.8, "thresholds": [-0.8, 0, 0.6, 1.3, 3]}
ratings = st.lists(st.integers(0, 6), min_size=2, max_size=25)


def classes(negatives, positives):
    return {"x": [*negatives, *positives], "status": [0] * len(negatives) + [1] * len(positives)}


def batch(reps, **population):
    design = design_of(ROC(score="x", method="empirical"), **population)
    return draw(design, design.conditions()[0], reps if isinstance(reps, range) else range(reps))


@given(ratings, ratings)
def test_auc_and_its_variance_are_those_of_all_pairs(negatives, positives):
    fit = ROC(score="x", method="empirical")(sample_of(classes(negatives, positives)))
    assume(fit.status == Status.OK)
    wins = (np.sign(np.subtract.outer(positives, negatives)) + 1) / 2
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    auc, se, lower, upper = first(fit).loc["auc"]
    assert [auc, se**2] == approx([wins.mean(), variance], abs=1e-12)
    assert 0 <= lower <= auc <= upper <= 1


@given(ratings, ratings, st.sampled_from([0.1, 0.25, 0.5, 0.8]), st.sampled_from(["fpr", "tpr"]))
def test_partial_areas_add_up_to_the_whole(negatives, positives, split, axis):
    sample = sample_of(classes(negatives, positives))
    left, right = (
        ROC(score="x", method="empirical", **{axis: r})(sample) for r in [(0, split), (split, 1)]
    )
    assume(left.status == Status.OK)
    assert left.estimate[0, 1] + right.estimate[0, 1] == approx(left.estimate[0, 0], abs=1e-12)


def test_delong_is_right_at_200_000_rows():
    rng = np.random.default_rng(1)
    negatives, positives = rng.normal(0, 1, 110_000).round(2), rng.normal(1, 1, 90_000).round(2)
    overall = np.split(stats.rankdata(np.r_[negatives, positives]), [len(negatives)])
    beaten = (overall[1] - stats.rankdata(positives)) / len(negatives)
    beating = (overall[0] - stats.rankdata(negatives)) / len(positives)
    se = np.sqrt(beaten.var(ddof=1) / len(positives) + beating.var(ddof=1) / len(negatives))
    found = first(ROC(score="x", method="empirical")(sample_of(classes(negatives, positives))))
    assert list(found.loc["auc"][:2]) == approx([beaten.mean(), se], rel=1e-10)


def test_boxcox_matches_a_general_optimiser_and_its_hessian():
    from statsmodels.tools.numdiff import approx_hess

    rng = np.random.default_rng(2)
    negatives, positives = rng.gamma(3, 1, 150), rng.gamma(4, 1.3, 120)

    def deviance(x):
        a, b, power, mean, sd = x
        sides = (negatives, mean, sd), (positives, mean + a * sd / b, sd / b)
        return -sum(
            (stats.norm.logpdf((y**power - 1) / power, m, s) + (power - 1) * np.log(y)).sum()
            for y, m, s in sides
        )

    best = optimize.minimize(deviance, [1, 1, 0.3, 1.2, 0.8], method="BFGS", jac="3-point").x
    se = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, deviance))))
    found = first(
        ROC(score="x", method="binormal", boxcox=True)(sample_of(classes(negatives, positives)))
    )
    assert list(found.estimate[["a", "b", "lambda"]]) == approx(best[:3], abs=1e-5)
    assert list(found.se[["a", "b"]]) == approx(se[:2], rel=1e-3)


def test_the_papers_one_level_priors_match_quadrature():
    # Means far from 0 and few people, so that the prior on mu_0 matters.
    rng = np.random.default_rng(3)
    y = rng.normal(500, 100, 12), rng.normal(600, 120, 10)
    n, means, squares = (
        np.array([f(x) for x in y]) for f in (len, np.mean, lambda x: x.var() * len(x))
    )
    precision = np.stack(np.meshgrid(*[np.geomspace(1e-7, 1e-3, 300)] * 2), -1)
    prior = np.array([[1e4, 1e4], [1e4, 1e4 + 1e6]])
    total = prior + np.eye(2) / (n * precision)[..., None]
    pull = np.linalg.solve(total, means[:, None])[..., 0]
    log_weight = ((n + 1) / 2 * np.log(precision) - squares * precision / 2 - means * pull / 2).sum(
        -1
    )
    weight = np.exp(log_weight - log_weight.max()) / np.sqrt(np.linalg.det(total))
    a = np.diff(pull @ prior)[..., 0] * np.sqrt(precision[..., 1])
    b = np.sqrt(precision[..., 1] / precision[..., 0])
    method = ROC(score="x", method="binormal", bayes=True, priors="paper", draws=20_000)
    found = first(method(sample_of(classes(*y))))
    for name, x in {"a": a, "b": b}.items():  # 4 Monte Carlo SEs, at 20,000 effective draws
        assert found.estimate[name] == approx(
            np.average(x, weights=weight), abs=0.03 * found.se[name]
        )


def test_a_tight_prior_pulls_the_estimate():
    sample = batch(1, size=200, scores={"x": RATED})
    options = {"score": "x", "method": "ordinal", "bayes": True}
    assert first(ROC(**options)(sample)).estimate["a"] > 0.5
    assert first(ROC(**options, priors={"a": 0.001})(sample)).estimate["a"] == approx(0, abs=0.001)


METHODS = {
    "empirical": {"method": "empirical", "fpr": (0, 0.3), "youden": True},
    "binormal": {"method": "binormal"},
    "boxcox": {"method": "binormal", "boxcox": True},
    "ordinal": {"method": "ordinal"},
    "one-level": {"method": "binormal", "bayes": True, "draws": 100},
    "two-level": {"method": "binormal", "bayes": True, "clusters": 2, "draws": 400},
    "ordinal-bayes": {"method": "ordinal", "bayes": True, "draws": 400},
}


@pytest.mark.parametrize("options", METHODS.values(), ids=METHODS)
def test_a_replication_does_not_depend_on_its_batch(options):
    scores = {"x": RATED, "y": RATED | {"thresholds": list(np.linspace(-2, 4, 12))}}
    population = {"groups": {"f": 70, "m": 50}, "clusters": 2, "scores": scores}
    method = ROC(score=["x", "y"], **options)
    together = method(batch(6, **population))
    assert together.succeeded.any()
    for r in range(6):
        alone = method(batch(range(r, r + 1), **population))
        for name, column in together.take(slice(r, r + 1)).columns().items():
            np.testing.assert_array_equal(alone.columns()[name], column, name)


@pytest.mark.parametrize("name", ["binormal", "one-level", "two-level", "ordinal-bayes"])
def test_default_results_do_not_depend_on_the_scores_units(name):
    sample = batch(1, size=200, clusters=2, scores={"x": RATED})
    plain, rescaled = (ROC(score=s, **METHODS[name])(sample) for s in ("x", "1024 * x + 4096"))
    # Rounding sends the two-level chains along other paths, so they agree to Monte Carlo error.
    margin = 0.2 * plain.se if name == "two-level" else 1e-6
    assert (np.abs(rescaled.estimate - plain.estimate) < margin).all()


@pytest.mark.parametrize("name", ["empirical", "binormal", "boxcox", "ordinal", "one-level"])
def test_tests_of_correlated_scores_hold_their_size(name):
    score = RATED if name == "ordinal" else {"a": 0.8, "b": 0.8, "lognormal": name == "boxcox"}
    reps = 1000 if name == "boxcox" else 2000
    sample = batch(reps, size=400, correlation=0.7, scores={"x": score, "y": score})
    fit = ROC(score=["x", "y"], **METHODS[name])(sample)
    assert fit.succeeded.all()
    for test in fit.tests.values():
        assert (test.p_value() < 0.05).mean() == approx(0.05, abs=3.5 * np.sqrt(0.05 * 0.95 / reps))
    for i in (i for i, n in enumerate(fit.names) if n.startswith("d_")):
        ratio = np.sqrt((fit.se[:, i] ** 2).mean()) / fit.estimate[:, i].std()
        assert ratio == approx(1, abs=3.5 / np.sqrt(2 * reps))


@pytest.mark.parametrize("method", ["empirical", "binormal", "ordinal"])
def test_the_mean_null_auc_is_one_half(method):
    sample = batch(4000, size=60, scores={"x": {"a": 0, "thresholds": [-1, 0, 1]}})
    fit = ROC(score="x", method=method)(sample)
    auc = fit.estimate[fit.succeeded, 0]
    assert len(auc) > 3950
    assert auc.mean() == approx(0.5, abs=3 * auc.std() / np.sqrt(len(auc)))


BAD_DATA = [
    ("empirical", [1, 2, 3], [], Status.ONE_CLASS),
    ("binormal", [1, 2, 3], [2], Status.ONE_CLASS),
    ("empirical", [2, 2], [2, 2], Status.CONSTANT_SCORE),
    ("binormal", [1, 2, 3], [2, 2], Status.CONSTANT_SCORE),
    ("ordinal", [1, 2, 1], [2, 1, 2], Status.TOO_FEW_CATEGORIES),
    ("ordinal", range(0, 200, 2), range(1, 200, 2), Status.INVALID_DATA),
    ("empirical", [1, 3], [2, np.inf], Status.INVALID_DATA),
]


@pytest.mark.parametrize(("method", "negatives", "positives", "status"), BAD_DATA)
def test_unusable_data_get_a_status(method, negatives, positives, status):
    sample = sample_of(classes(negatives, positives))
    for bayes in {False, method != "empirical"}:
        assert ROC(score="x", method=method, bayes=bayes)(sample).status == status


def test_a_third_status_is_invalid_but_a_missing_one_is_left_out():
    method, scores = ROC(score="x", method="empirical"), [1, 3, 2, 4, 9]
    assert method(sample_of({"x": scores, "status": [0, 0, 1, 1, 2]})).status == Status.INVALID_DATA
    assert method(sample_of({"x": scores, "status": [0, 0, 1, 1, np.nan]})).estimate == 0.75


def test_ratings_whose_likelihood_has_no_maximum_fail():
    # No negative is in the top category and no positive in the bottom one.
    fit = ROC(score="x", method="ordinal")(sample_of(classes([1, 1, 1, 2, 2], [2, 2, 3, 3])))
    assert fit.status == Status.SEPARATED
    assert ROC(score="x", method="ordinal")(sample_of(classes([1, 2], [3, 4]))).status == fit.status
    # The negatives lie wholly inside the positives' range, so b runs to 0.
    fit = ROC(score="x", method="ordinal")(sample_of(classes([2, 2, 3, 3], [1, 1, 1, 4, 4])))
    assert fit.status == Status.NOT_CONVERGED


def test_chains_that_disagree_or_stick_have_not_mixed():
    noise = np.random.default_rng(4).standard_normal((4, 1000))
    apart, stuck = noise + np.array([[0], [0], [0], [1]]), noise[:, :25].repeat(40, 1)
    assert mixed([noise, apart, stuck, noise * np.nan]).tolist() == [
        True,
        False,
        False,
        False,
    ]


def test_chains_that_are_too_short_get_a_failing_status():
    sample = batch(5, size=60, clusters=10, scores={"x": {"a": 1}})
    options = {"score": "x", "method": "binormal", "bayes": True, "clusters": 10}
    assert Status.NOT_MIXED in ROC(**options, draws=100)(sample).status
    assert ROC(**options)(sample).succeeded.all()
