"""Default ROC tests hold their level, agree with their intervals, and keep separated samples."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from scipy.special import ndtr, ndtri

import simstudy
from roc_support import design_of, sample_of
from simstudy import ROC, Status, load_design
from simstudy.cli import main
from simstudy.design.estimands import estimands_at
from simstudy.execution.simulate import simulate
from support import DATA

FAULTS = DATA / "faults"


@pytest.fixture
def summary_of(tmp_path):
    def run(name, **changes):
        design = load_design(FAULTS / f"{name}.toml").replace(**changes)
        return simstudy.run(design, tmp_path / name, workers=1, progress=False).frame

    return run


def command(name, *options):
    arguments = ["roc", FAULTS / name, "--status", "ill", "--score", "score", "--json", *options]
    found = json.loads(CliRunner().invoke(main, [*map(str, arguments)]).stdout)
    return {row.pop("name"): row for row in found["estimates"]}, " ".join(found["notes"])


def study(method, reps, **population):
    """The fits of some replications, and the true values."""
    design = design_of({"score": "x", **method}, fixed_classes=True, **population)
    condition = design.conditions()[0]
    return simulate(design, condition, range(reps))["roc"], estimands_at(design, condition)["roc"]


def rejections(fit, name):
    p = fit.tests[name].p_value() if name in fit.tests else fit.p[:, fit.names.index(name)]
    return (p[fit.succeeded] <= 0.05).mean()


def nominal(reps):
    """Within 3.5 Monte Carlo SEs of .05."""
    return approx(0.05, abs=3.5 * np.sqrt(0.05 * 0.95 / reps))


def test_separated_samples_are_kept_and_covered(summary_of):
    rows = summary_of("separated-auc")
    assert (rows.n_used == 4000).all()
    assert (rows.bias.abs() < 3.5 * rows.bias_mcse).all()
    assert rows.coverage.between(0.9, 0.99).all()


def test_delongs_interval_is_there_by_name(summary_of):
    wald = ROC(method="empirical", score="x", interval="wald")
    rows = summary_of("separated-auc", methods={"wald": wald}).set_index(["n", "a"])
    assert rows.coverage[20, 2.9] == approx(1 - 1816 / 4000)  # all but the separated samples
    # A separated sample has a standard error of 0, which is no evidence.
    fit = wald(sample_of({"x": [1, 2, 3, 4], "status": [0, 0, 1, 1]}))
    assert (fit.estimate, fit.se) == (1, 0)
    assert np.isnan(fit.p_value(0.5))


def test_another_alpha_has_a_rejection_rate_and_only_walds_coverage(summary_of, tmp_path):
    methods = {i: ROC(method="binormal", score="x", interval=i) for i in ("adjusted", "wald")}
    summary_of("binormal-auc-size", methods=methods)
    with pytest.warns(UserWarning, match="adjusted gives its own 95% intervals"):
        rows = simstudy.summarize(tmp_path / "binormal-auc-size", alpha=0.2).frame
    adjusted, wald = (rows[rows.method == name] for name in methods)
    assert list(adjusted.rejection_rate) == approx([0.2] * 6, abs=3.5 * np.sqrt(0.16 / 4000))
    assert adjusted.coverage.isna().all()
    assert list(wald.coverage) == approx(list(1 - wald.rejection_rate))


def test_a_designs_own_null_is_left_to_the_interval_even_when_stated_later(summary_of):
    for true in (1.8, 2.9):  # the second run only restates the null of the stored estimates
        rows = summary_of("separated-auc", null={"auc": float(ndtr(true / 2**0.5))})
        holds = rows[rows.a == true]
        assert list(holds.rejection_rate) == approx(list(1 - holds.coverage))


def test_one_separated_site_does_not_stop_the_analysis():
    found, _ = command("one-site-separated.csv", "--group", "site")
    assert [found[f"auc[{site}]"]["estimate"] for site in ("east", "west")] == approx([8 / 9, 1])
    assert found["auc[west]"]["lower"] < 0.5 < found["auc[west]"]["upper"] == 1
    assert found["auc[west]"]["p"] > 0.05  # three against three are separated 1 time in 10


def test_the_partial_areas_test_holds_its_level(summary_of):
    rows = summary_of("partial-auc-size").query("estimand != 'auc'")
    assert (rows.n_tested == 3000).all()
    assert rows.query("a == 0").rejection_rate.between(0.025, 0.05 + 3 * 0.004).all()
    assert rows.coverage.min() > 0.92


def test_the_binormal_area_and_a_are_one_test(summary_of):
    rows = summary_of("binormal-auc-size").set_index("estimand")
    assert list(rows.rejection_rate["auc"]) == list(rows.rejection_rate["a"])
    assert list(rows.rejection_rate) == [nominal(4000)] * 6
    assert list(rows.rejection_rate) == approx(list(1 - rows.coverage))


def test_mcclishs_value_is_withheld_below_the_diagonal():
    found, notes = command("below-diagonal.csv", "--fpr", "0.8,1")
    assert set(found["pauc_mcclish"].values()) == {None}
    assert found["pauc"]["estimate"] == approx(0.125)
    assert "No pauc_mcclish: the partial area is less than that under the diagonal" in notes


def test_a_curve_below_the_diagonal_has_no_cutoff_and_no_rescaled_difference():
    people = pd.DataFrame({"s": [0, 0, 1, 0, 1, 1], "up": range(6), "down": range(6, 0, -1)})
    found = simstudy.roc(people, "s", ["up", "down"], fpr=(0, 0.5))
    missing = found.estimates.index[found.estimates.estimate.isna()]
    assert list(missing) == ["pauc_mcclish[down]", "d_pauc_mcclish[down-up]"]
    assert set(found.cutoffs.score) == {"up"}
    assert any(note.startswith("No cutoff[down]") for note in found.notes)
    assert "cutoffs" not in simstudy.roc(people, "s", "down").tables()


@pytest.mark.parametrize(("n0", "n1"), [(10, 10), (10, 100), (100, 10), (40, 15)])
@pytest.mark.parametrize("b", [0.4, 1, 2.5])
@pytest.mark.parametrize("thresholds", [[], [-0.5, 0.3, 1, 1.8]])
def test_the_empirical_interval_covers_90_percent(n0, n1, b, thresholds):
    for area in (0.5, 0.8, 0.9, 0.98):
        a = float(ndtri(area) * np.hypot(1, b))
        score = {"a": a, "b": b, "thresholds": thresholds}
        population = {"size": n0 + n1, "prevalence": n1 / (n0 + n1), "scores": {"x": score}}
        fit, _ = study({"method": "empirical"}, 1000, **population)
        true = fit.estimate.mean() if thresholds else area  # the ratings' own area
        assert ((fit.lower <= true) & (true <= fit.upper)).mean() > 0.9


@pytest.mark.parametrize("area", [0.5, 0.9, 0.97])
def test_a_small_group_that_is_often_separated_does_not_seem_better(area):
    scores = {"x": {"a": float(ndtri(area) * 2**0.5)}}
    method = {"method": "empirical", "fpr": (0, 0.3)}
    fit, _ = study(method, 2000, groups={"f": 400, "m": 20}, scores=scores)
    for name in ("d_auc[m-f]", "d_pauc[m-f]", "equal_auc[m-f]"):
        assert 0.005 < rejections(fit, name) < 0.075


FITS = [
    {"method": "empirical", "fpr": (0, 0.4)},
    {"method": "empirical", "tpr": (0.7, 0.9)},
    {"method": "empirical", "interval": "wald"},
    {"method": "binormal"},
    {"method": "binormal", "boxcox": True},
    {"method": "binormal", "bayes": True, "draws": 200},
    {"method": "ordinal"},
]


@given(st.sampled_from(FITS), st.integers(0, 10**6), st.integers(4, 25), st.floats(0.005, 0.4))
def test_p_values_agree_with_intervals_at_any_level(options, seed, n, alpha):
    rng = np.random.default_rng(seed)
    status, group = np.tile([0, 1], 2 * n), np.repeat([0, 1], 2 * n)
    x, y = np.exp((rng.normal(size=(2, 4 * n)) + rng.normal(0, 1.5, (2, 1)) * status).round() / 3)
    people = pd.DataFrame({"s": status, "g": group, "x": x, "y": y})
    try:
        found = simstudy.roc(people, "s", ["x", "y"], group="g", alpha=alpha, **options)
    except simstudy.InputError:
        assume(False)
    rows, rates = found.estimates.dropna(), options.get("fpr") or options.get("tpr") or (0, 1)
    chance = np.diff(np.square(rates if "fpr" in options else np.subtract(1, rates))).item() / 2
    nulls = {"auc": 0.5, "pauc_mcclish": 0.5, "pauc": abs(chance), "b": 1}
    null = np.array([nulls.get(name.partition("[")[0], 0) for name in rows.index])
    assert list((null < rows.lower) | (rows.upper < null)) == list(rows.p < alpha)
    for name, p in rows.p.filter(like="d_auc").items():
        assert found.tests.p[name.replace("d_", "equal_")] == approx(p)


def test_the_binormal_tests_are_welchs_t_and_nearly_the_f_test():
    rng = np.random.default_rng(5)
    negatives, positives = rng.normal(0, 1, 20), rng.normal(1, 2, 9)
    people = pd.DataFrame({"s": [0] * 20 + [1] * 9, "x": np.r_[negatives, positives]})
    p = simstudy.roc(people, "s", "x", "binormal").estimates.p
    welch = stats.ttest_ind(positives, negatives, equal_var=False).pvalue
    assert list(ndtri(p[["auc", "a"]] / 2)) == approx([ndtri(welch / 2)] * 2, rel=0.005)
    f = stats.f.cdf(negatives.var(ddof=1) / positives.var(ddof=1), 19, 8)
    assert ndtri(p["b"] / 2) == approx(ndtri(f), abs=0.35)


@pytest.mark.parametrize("options", [{"method": "empirical"}, {"method": "binormal"}])
def test_adjusted_intervals_become_walds_in_large_samples(options):
    population = {"groups": {"f": 20_000, "m": 30_000}, "scores": {"x": {"a": {"f": 1, "m": 1.1}}}}
    fit, _ = study(options, 1, **population)
    for sign, limit in ((-1, fit.lower), (1, fit.upper)):
        assert (limit - fit.estimate) / fit.se == approx(sign * 1.96, abs=0.04)


@pytest.mark.parametrize("bayes", [False, True])
def test_normal_classes_that_do_not_overlap_are_fitted(bayes):
    sample = sample_of({"x": [1, 2, 3, 4, 5, 6, 7, 8], "status": [0] * 4 + [1] * 4})
    fit = ROC(score="x", method="binormal", bayes=bayes)(sample)
    assert fit.status == Status.OK
    assert 0.5 < fit.lower[0, 0] < ndtr(4 / np.sqrt(2.5)) < fit.upper[0, 0]


@pytest.mark.parametrize("method", ["empirical", "binormal"])
def test_tests_over_small_clusters_hold_their_level(method):
    fit, _ = study(
        {"method": method, "clusters": 6}, 2000, size=180, clusters=6, scores={"x": {"a": 0}}
    )
    assert [rejections(fit, name) for name in fit.tests] == [nominal(2000)] * 2


TWO_LEVEL = {"method": "binormal", "bayes": True, "clusters": 4, "draws": 300}


def test_two_level_tests_hold_their_level():
    population = {"groups": {"f": 240, "m": 240}, "clusters": 4, "scores": {"x": {"a": 0}}}
    fit, _ = study(TWO_LEVEL, 400, **population)
    for kind in ("all_", "equal_clusters", "c_zero"):  # the means of 3, 2 and 4 tests
        rates = [rejections(fit, name) for name in fit.tests if name.startswith(kind)]
        assert np.mean(rates) == nominal(2 * 400)


def test_two_level_tests_find_effects_of_either_sign_but_spare_a_cluster_without_one():
    for male in ([0.8, 0.3, 0.3, 0.3], [0.8, 0.8, 0.1, 1.5]):
        population = {"groups": {"f": 1200, "m": 1200}, "clusters": 4}
        scores = {"x": {"a": {"f": 0.8, "m": male}}}
        fit, true = study(TWO_LEVEL, 100, **population, scores=scores)
        assert (true["c_zero[1,m-f]"].true, true["all_c_zero[m-f]"].true) == (0, 1)
        assert rejections(fit, "all_c_zero[m-f]") > 0.9
        assert rejections(fit, "c_zero[1,m-f]") == nominal(100)


def test_a_test_has_no_true_value_where_ratings_and_their_latent_scores_disagree():
    scores = {"x": {"a": 1, "thresholds": [0, 1]}, "y": {"a": 1, "thresholds": [1, 2]}}
    scores |= {"twin": scores["x"], "worse": {"a": 0.5, "thresholds": [0, 1]}}
    for method, options, unlike in (("ordinal", {}, 0), ("empirical", {"youden": True}, np.nan)):
        _, true = study(
            {"method": method, "score": [*scores], **options}, 1, size=50, scores=scores
        )
        found = [true[f"equal_auc[{name}-x]"].true for name in ("y", "twin", "worse")]
        assert found == approx([unlike, 0, 1], nan_ok=True)
    assert np.isnan(true["sensitivity[x]"].true)


def test_a_population_below_the_diagonal_has_no_true_mcclish_value():
    _, true = study({"method": "empirical", "fpr": (0.8, 1)}, 1, size=50, scores={"x": {"a": -1}})
    assert np.isnan(true["pauc_mcclish"].true)
    assert 0 < true["pauc"].true < true["pauc"].null


def test_rows_that_lack_a_value_used_are_counted():
    table = {"x": [1, 3, np.nan, 2, 4, 5], "status": [0, 0, 0, 1, 1, np.nan], "unused": np.nan}
    assert ROC(score="x", method="empirical")(sample_of(table)).rows_left_out.tolist() == [2.0]
