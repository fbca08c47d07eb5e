"""Every reference value from pROC, MASS, ordinal and JAGS."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from pytest import approx

from roc_support import case, first, sample_of
from simstudy import ROC, Status
from simstudy.roc_models import ordinal

EXACT = {"abs": 1e-6}
RATINGS = [
    ("hanley_mcneil_ratings", "rating"),
    ("ratings_empty_category", "rating"),
    ("interests_one_level", "rank_sci"),
    ("interests_one_level", "rank_out"),
]
PROC = {"markers": ("skewed", "rounded", "grade"), "asah_empirical": ("s100b", "ndka", "wfns")}
MARKERS = [(name, score) for name, scores in PROC.items() for score in scores]
NORMAL = [
    ("asah_binormal", "log_s100b"),
    ("asah_binormal", "log_ndka"),
    ("interests_one_level", "IS"),
    ("interests_one_level", "ID"),
]


def data_of(method, table, group=None):
    sample = sample_of(table, group)
    return method.scores(sample, method.layout(sample.groups, {}))[0]


@pytest.mark.parametrize(("name", "score"), RATINGS[:2] + MARKERS)
def test_empirical_areas_and_cutoffs_match_proc(name, score):
    table, expected = case(name)
    expected = expected["empirical"]["markers"][score]
    method = ROC(score=score, method="empirical", fpr=(0, 0.2), youden=True, interval="wald")
    found = first(method(sample_of(table)))
    assert list(found.loc["auc"]) == approx(
        [expected["auc"], expected["se"], *expected["ci95"]], **EXACT
    )
    assert found.estimate["pauc"] == approx(expected["pauc_fpr_0_to_0.2"], **EXACT)
    assert found.estimate["pauc_mcclish"] == approx(expected["pauc_fpr_0_to_0.2_mcclish"], **EXACT)
    middle = expected["youden"][(len(expected["youden"]) - 1) // 2]  # of equally good cut-offs
    assert list(found.estimate[-3:]) == approx(list(middle.values()), **EXACT)
    found = first(ROC(score=score, method="empirical", tpr=(0.9, 1))(sample_of(table)))
    assert found.estimate["pauc"] == approx(expected["pauc_tpr_0.9_to_1"], **EXACT)


@pytest.mark.parametrize("name", PROC)
def test_paired_delong_tests_match_proc(name):
    table, expected = case(name)
    for pair in expected["delong_paired"]:
        fit = ROC(score=[pair["second"], pair["first"]], method="empirical")(sample_of(table))
        at = f"[{pair['first']}-{pair['second']}]"
        difference, se, *limits = first(fit).loc[f"d_auc{at}"]
        assert [difference, difference / se] == approx([pair["difference"], pair["z"]], **EXACT)
        assert limits == approx(pair["ci95"], **EXACT)
        assert fit.tests[f"equal_auc{at}"].p_value() == approx(pair["p"], **EXACT)


@pytest.mark.parametrize("name", PROC)
def test_unpaired_delong_test_matches_proc(name):
    table, expected = case(name)
    expected = expected["delong_unpaired"]
    fit = ROC(score=expected["marker"], method="empirical")(sample_of(table, "gender"))
    assert fit.estimate[0, :2] == approx(expected["auc"], **EXACT)
    assert -fit.estimate[0, 2] / fit.se[0, 2] == approx(expected["statistic"], **EXACT)
    assert fit.tests["equal_auc[1-0]"].p_value() == approx(expected["p_normal"], **EXACT)


@pytest.mark.parametrize(("name", "score"), NORMAL)
def test_binormal_fit_matches_mass(name, score):
    table, expected = case(name)
    expected, method = expected["binormal_ml"][score], ROC(score=score, method="binormal")
    found = first(method(sample_of(table)))
    for q in ("a", "b", "auc"):
        assert list(found.loc[q][:2]) == approx([expected[q], expected[f"se_{q}"]], **EXACT)
    covariance = method.fit(data_of(method, table)).own_covariance[0, 0, :2, :2]
    assert covariance == approx(np.array(expected["cov_ab"]), **EXACT)


@pytest.mark.parametrize("name", ["asah_binormal", "interests_one_level"])
def test_equal_curves_in_independent_groups_matches_reference(name):
    table, expected = case(name)
    long = table.melt("status", list(expected["binormal_ml"]))
    long["variable"] = long["variable"].factorize()[0]
    test = ROC(score="value", method="binormal")(sample_of(long, "variable")).tests[
        "equal_curves[1-0]"
    ]
    expected = expected["equal_curves_independent"]
    assert [test.statistic, test.p_value()] == approx([expected["chi2"], expected["p"]], **EXACT)


@pytest.mark.parametrize(("name", "score"), RATINGS)
def test_ordinal_fit_matches_clm(name, score):
    table, expected = case(name)
    expected = expected["ordinal_ml"].get(score, expected["ordinal_ml"])
    method = ROC(score=score, method="ordinal")
    found = first(method(sample_of(table)))
    for q in ("a", "b", "auc"):
        se = expected[f"se_{q}"]
        assert list(found.loc[q][:2]) == approx([expected[q], se], abs=1e-4 * se)
    best = ordinal.modes(data_of(method, table), np.zeros(4))
    assert best.theta[0, 0, 2:] == approx(expected["thresholds"], abs=1e-5)
    assert np.diag(best.covariance[0, 0])[2:] ** 0.5 == approx(expected["se_thresholds"], abs=1e-5)
    assert best.curves.own_covariance[0, 0, 0, 1] == approx(expected["cov_ab"][0][1], abs=1e-5)


def assert_same_posterior(summary, draws, expected):
    """Mean, SD and limits agree within 4 combined Monte Carlo SEs (some 400 are compared)."""
    ours = {"mean": {}, "sd": {}, "q025": {"prob": 0.025}, "q975": {"prob": 0.975}}
    for value, (key, options) in zip(summary, ours.items(), strict=True):
        error = array_stats.mcse(draws, method="quantile" if options else key, **options)
        assert value == approx(expected[key], abs=4 * np.hypot(error, expected[f"mcse_{key}"]))


@pytest.mark.parametrize(("name", "score"), NORMAL + RATINGS[:3])
def test_one_curves_posterior_matches_jags(name, score):
    table, expected = case(name)
    model = "binormal" if (name, score) in NORMAL else "ordinal"
    expected = expected["posterior_one_level" if model == "binormal" else "posterior_ordinal"]
    method = ROC(score=score, method=model, bayes=True, draws=10_000)
    solution = method.solve(data_of(method, table))
    curves, found = solution.curves, first(solution.estimates())
    assert curves.status == Status.OK
    for parameter, reference in expected.get(score, expected)["parameters"].items():
        if parameter in found.index:
            assert_same_posterior(found.loc[parameter], curves.draws[parameter], reference)
        else:
            x = curves.draws[f"l{parameter[2]}"]
            assert_same_posterior(
                [x.mean(), x.std(), *np.quantile(x, [0.025, 0.975])], x, reference
            )


def test_two_level_posterior_and_tests_match_jags():
    table, expected = case("interests_two_level")
    expected = expected["posterior_two_level"]
    method = ROC(score="ID", method="binormal", bayes=True, clusters=5, draws=10_000, tests="broca")
    solution = method.solve(data_of(method, table, "gender"))
    fit, draws = solution.estimates(), solution.curves.draws
    found, parameters, tests = first(fit), expected["parameters"], expected["tests"]
    assert fit.status == Status.OK
    pairs = {"all_c_zero[1-0]": tests["all_c_zero"]}
    for k in range(1, 6):
        for g in (0, 1):
            for q, name in {
                "a": f"a[{k},{g + 1}]",
                "auc": f"auc[{k},{g + 1}]",
                "b": f"b[{k}]",
            }.items():
                assert_same_posterior(
                    found.loc[f"{q}[{k},{g}]"], draws[f"{q}[{k},{g}]"], parameters[name]
                )
            pairs[f"all_auc_half[{g}]"] = tests["all_auc_half"][f"gender{g}"]
            pairs[f"equal_clusters[{g}]"] = tests["auc_equal_across_clusters"][f"gender{g}"]
        c = draws[f"c[{k},1-0]"]
        assert_same_posterior(found.loc[f"c[{k},1-0]"], c, parameters[f"c[{k}]"])
        pairs[f"c_zero[{k},1-0]"] = tests["c_k_zero"][k - 1]
        pairs[f"equal_auc[{k},1-0]"] = tests["auc_equal_between_genders"][k - 1]
    assert pairs.keys() == fit.tests.keys()
    for name, reference in pairs.items():
        # We have 40,000 draws to the reference's 100,000, so about 1.7 times its error.
        error = reference["mcse_chi2"] * np.hypot(1, 1.7)
        assert fit.tests[name].statistic == approx(reference["chi2"], abs=4 * error)
        assert fit.tests[name].df == reference["df"]
