"""Searches for biased items in one data set, against the same loops in lavaan and mirt."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

import simstudy
from simstudy.cli import main
from simstudy.item_bias.strategy import adjusted

FOLDER = Path(__file__).parents[1] / "data/item_bias"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ITEMS = [f"x{i}" for i in range(1, 7)]
MODEL = "f =~ " + " + ".join(ITEMS)

THREE = pd.read_csv(FOLDER / "data.csv")
TWO = THREE[THREE.group != "c"]
GAPS = TWO.assign(x2=TWO.x2.mask(TWO.index % 5 == 0), x3=TWO.x3.mask(TWO.index % 7 == 1))
GRADED = TWO.assign(**{x: 1 * (TWO[x] > -0.5) + (TWO[x] > 0.6) for x in ITEMS})


def dif(data, model=MODEL, **options):
    return simstudy.dif(data, model, group="group", **options)


@pytest.mark.parametrize(
    ("case", "data", "options"),
    [
        ("two", TWO, {}),
        ("three", THREE, {}),
        ("singly", TWO, {"unit": "parameter", "adjust": "none"}),
        ("fiml", GAPS, {"missing": "fiml", "information": "expected"}),
    ],
)
@pytest.mark.parametrize("std_lv", [False, True])
def test_a_backward_search_takes_lavaans_steps(case, data, options, std_lv):
    found, expected = dif(data, std_lv=std_lv, **options), EXPECTED["backward"][case]
    assert list(found.items.step.dropna().sort_values().index) == expected["freed"]
    assert set(found.flagged) == set(expected["freed"])
    latest = {name: value for step in expected["statistics"] for name, value in step.items()}
    assert found.items.statistic.to_dict() == pytest.approx(latest, rel=1e-3, abs=2e-3)
    if std_lv:
        mean = found.estimates.loc["f~1.g2", ["estimate", "se"]]
        assert list(mean) == pytest.approx(list(expected["after"].values()), abs=1e-4)


def test_score_tests_are_lavaans_first_step():
    first = EXPECTED["backward"]["three"]["statistics"][0]
    found = dif(THREE, strategy="score", anchors="x2")
    del (first := dict(first))["x2"]
    assert found.tests.statistic.to_dict() == pytest.approx(first, rel=1e-3)
    assert set(found.tests.df) == {4}


def test_robust_standard_errors_after_selection_are_lavaans():
    found = dif(TWO, estimator="mlr", std_lv=True, anchors=["x2", "x4", "x5", "x6"])
    assert found.flagged == ["x1", "x3"]
    mean = found.estimates.loc["f~1.g2", ["estimate", "se"]]
    assert list(mean) == pytest.approx(list(EXPECTED["mlr"].values()), abs=1e-4)


@pytest.mark.parametrize(
    ("estimator", "data", "strategy"),
    [
        ("ml", THREE, "wald"),
        ("ml", THREE, "lr"),
        ("mlm", TWO, "wald"),
        ("mlm", TWO, "lr"),
        ("wlsmv", GRADED, "wald"),
        ("wlsmv", GRADED, "lr"),
        ("mml", GRADED, "lr"),
    ],
)
def test_tests_against_anchors_are_lavaans_and_mirts(estimator, data, strategy):
    model, anchors = "f =~ x2 + x1 + x3 + x4 + x5 + x6", ["x2", "x4"]
    found = dif(data, model, strategy=strategy, estimator=estimator, anchors=anchors)
    expected = {item: both[strategy] for item, both in EXPECTED["anchors"][estimator].items()}
    assert found.tests.statistic.to_dict() == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("strategy", ["wald", "lr"])
def test_purification_ends_with_the_unflagged_items_as_anchors(strategy):
    options = {"strategy": strategy, "alpha": 0.001}
    purified, once = dif(THREE, **options), dif(THREE, purify=False, **options)
    assert purified.flagged == ["x1", "x3", "x5"]
    assert not np.allclose(purified.tests.statistic, once.tests.statistic, rtol=0.01)
    named = dif(THREE, anchors=["x2", "x4", "x6"], **options)
    assert list(purified.tests.statistic[purified.flagged]) == pytest.approx(
        list(named.tests.statistic), rel=1e-4
    )


def test_differences_are_those_of_the_partial_model():
    found = dif(THREE)
    free = [name for item in found.flagged for name in (f"f=~{item}", f"{item}~1")]
    model = MODEL + "\nx5 ~ c(a, b, c)*1\nd := c - a"
    fit = simstudy.fit(THREE, model, group="group", equal=["loadings", "intercepts"], partial=free)
    ours = found.differences.set_index(["parameter", "group"]).loc["x5~1", "c"]
    columns = ["estimate", "se", "p"]
    assert list(ours[columns]) == pytest.approx(list(fit.estimates.loc["d", columns]), abs=1e-4)
    invariant = simstudy.fit(THREE, MODEL, group="group", equal=["loadings", "intercepts"])
    naive = invariant.estimates.estimate["f~1.g3"]
    assert found.estimates.if_invariant["f~1.g3"] == pytest.approx(naive, abs=1e-4)


def test_effect_sizes_are_those_of_the_partial_model():
    found = dif(THREE, impact={"select": 0.3})
    free = [name for item in found.flagged for name in (f"f=~{item}", f"{item}~1")]
    options = {"equal": ["loadings", "intercepts"], "partial": free, "impact": {"select": 0.3}}
    expected = simstudy.fit(THREE, MODEL, group="group", **options).impact.estimates
    pd.testing.assert_frame_equal(found.impact.estimates, expected, atol=2e-4, rtol=0)
    assert "dMACS" in dif(THREE).answer
    assert dif(THREE, impact=False).impact is None


def test_a_criterion_keeps_its_own_intercept():
    found = dif(TWO, "f =~ x2 + x4 + x5\nx3 ~ f", estimands=["x3~1", "x3~1.g2"], alpha=1e-4)
    assert list(found.items.index) == ["x2", "x4", "x5"]
    assert found.estimates.estimate.diff()["x3~1.g2"] > 0.3


def test_an_ordered_criterion_keeps_its_own_thresholds():
    recut = GRADED.assign(x6=GRADED.x6.where(TWO.group == "a", 1 * (TWO.x6 > 0.3) + (TWO.x6 > 1.2)))
    for data in GRADED, recut:
        found = dif(data, "f =~ x1 + x2 + x3 + x4 + x5\nx6 ~ f", ordered="all")
        assert list(found.flagged) == ["x1", "x3"]


def shifted(by):
    return TWO.assign(x4=TWO.x4 + by * (TWO.group == "b"), x5=TWO.x5 - by * (TWO.group == "b"))


@pytest.mark.parametrize("strategy", ["wald", "lr"])
def test_tests_against_named_anchors_need_no_fit_of_the_invariant_model(strategy):
    model = "f =~ x2 + x4 + x5"
    with pytest.warns(UserWarning, match="not_converged"):
        dif(shifted(1.5), model)
    found = dif(shifted(1.5), model, strategy=strategy, anchors="x2")
    assert (found.status, found.flagged) == ("ok", ["x4", "x5"])
    assert found.estimates.if_invariant.isna().all()


@pytest.mark.parametrize("strategy", ["score", "backward", "wald", "lr"])
def test_too_few_anchors_stop_the_search_and_give_no_clean_bill(strategy):
    with pytest.warns(UserWarning, match="too few items are left to anchor"):
        found = dif(shifted(0.6), "f =~ x2 + x4 + x5", strategy=strategy)
    assert found.status == "too_few_anchors"
    assert len(found.flagged) >= 2
    assert found.estimates.empty
    assert "too few anchors" in str(found)
    named = dif(shifted(0.6), "f =~ x2 + x4 + x5", strategy=strategy, anchors="x2")
    assert (named.status, named.flagged) == ("ok", ["x4", "x5"])


def test_a_result_against_the_assumption_is_pointed_out():
    assert "contradicts the assumption" in dif(THREE).answer
    found = dif(TWO, alpha=1e-5)
    assert "contradicts" not in found.answer
    assert any("Most items are assumed" in note for note in found.notes)


def test_a_failed_fit_is_no_clean_bill():
    with pytest.warns(UserWarning, match="nothing can be said"):
        found = dif(TWO, max_iterations=1)
    assert found.status == "not_converged"
    assert "nothing flagged" not in str(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchors": "x9"}, "anchors: unknown item 'x9'"),
        ({"anchors": ITEMS}, "nothing is left to test"),
        ({"strategy": "backwards"}, "did you mean 'backward'"),
        ({"test": "intercepts", "equal": "loadings"}, "`equal` must list them"),
        ({"equal": "intercepts"}, "only with equal loadings"),
        ({"purify": True}, "does not test against anchors"),
        ({"estimator": "mlr", "link": "logit"}, "link: the estimator mlr has no such option"),
        ({"model": "x1 ~ x2"}, "no items"),
        ({"model": MODEL + "\nx1 ~~ c(a, b)*x1\na > b"}, "cannot impose"),
        ({"model": "f =~ x1 + x2 + x3\ng =~ x4"}, "too few items to anchor 'g'"),
        ({"alpha": 2}, "alpha"),
        ({"estimands": "f~1.g3"}, "f~1.g3"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(simstudy.InputError, match=message):
        dif(TWO, **options)


def test_the_command_prints_the_answer_and_json():
    command = ["dif", str(FOLDER / "data.csv"), "--group", "group", "--model", MODEL]
    assert "x1, x3, x5 flagged" in CliRunner().invoke(main, command).output
    options = ["--strategy", "wald", "--anchors", "x2,x4", "--test", "loadings", "--json"]
    found = json.loads(CliRunner().invoke(main, command + options).stdout)
    assert found["flagged"] == ["x1"]
    assert [row["anchor"] for row in found["items"]] == [False, True, False, True, False, False]
    assert CliRunner().invoke(main, command[:2] + command[4:]).exit_code == 2


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1) | st.just(np.nan), min_size=1, max_size=8))
def test_adjusted_p_values_are_statsmodels(values):
    p = np.array([0.02, *values])
    for ours, theirs in ("holm", "holm"), ("bh", "fdr_bh"):
        found, is_known = adjusted(p[None], ours)[0], ~np.isnan(p)
        assert found[is_known] == pytest.approx(multipletests(p[is_known], method=theirs)[1])
        assert np.isnan(found[~is_known]).all()


@pytest.mark.parametrize(("method", "estimator"), [("wls", "ml"), ("ml", "WLSMV"), ("mml", "mlr")])
def test_an_estimator_of_another_method_is_refused(method, estimator):
    with pytest.raises(
        simstudy.InputError, match=f"{estimator.lower()} belongs .* not to {method}"
    ):
        dif(GRADED, method=method, estimator=estimator)


def test_a_method_takes_each_of_its_own_estimators():
    both, alone = dif(TWO, method="ml", estimator="mlm"), dif(TWO, estimator="mlm")
    pd.testing.assert_frame_equal(both.items, alone.items)
