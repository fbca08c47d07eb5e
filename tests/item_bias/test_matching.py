"""Mantel-Haenszel and logistic regression, against statsmodels and R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel

import simstudy
from simstudy import Status
from simstudy.core.sample import Rows, Sample
from simstudy.execution.simulate import simulate
from simstudy.item_bias import Dif
from simstudy.item_bias.mantel_haenszel import (
    ets_class,
    log_odds_ratio_se,
    mean_score_statistic,
    odds_ratios,
)

ITEMS = tuple(f"x{i}" for i in range(1, 7))
MODEL = "f =~ " + " + ".join(ITEMS)


def responses(groups, cuts, n=300, seed=1):
    """The second item is easier in the second group."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), n)
    latent = rng.normal(0.3 * group, 1)[:, None] + rng.normal(size=(len(group), 6))
    latent[:, 1] += 0.9 * (group == 1)
    return np.digitize(latent, cuts).astype(float), group


def findings(strategy, *data_sets, model=MODEL, **options):
    rows = Rows(*map(np.array, zip(*data_sets, strict=True)))
    groups = tuple("abcd"[: rows.group.max() + 1])
    sample = Sample(ITEMS, groups, range(len(data_sets)), make_rows=lambda: rows)
    method = Dif(model=model, strategy=strategy, ordered="all", **{"purify": False} | options)
    base = method.fitting_method(True).knowing(dict(zip(ITEMS, rows.values.T, strict=True)))
    return method.find(method.units(base, len(groups)), sample)


def stratified(item, group, score):
    tables = [
        [[((score == s) & (group == g) & (item == k)).sum() for k in (1, 0)] for g in (0, 1)]
        for s in np.unique(score)
        if (score == s).sum() > 1
    ]
    return sm.stats.StratifiedTable(np.moveaxis(np.array(tables, float), 0, 2))


@pytest.mark.parametrize("anchors", [(), ("x4", "x5", "x6")])
def test_mantel_haenszel_agrees_with_statsmodels(anchors):
    x, group = responses(2, [0.2])
    found = findings("mh", (x, group), anchors=anchors)
    for j in range(6 - len(anchors)):
        score = x[:, j] + x[:, 3:].sum(axis=1) if anchors else x.sum(axis=1)
        theirs = stratified(x[:, j], group, score)
        test = theirs.test_null_odds(correction=False)
        assert found.test.statistic[0, j] == pytest.approx(test.statistic)
        assert found.test.p[0, j] == pytest.approx(test.pvalue)
        assert found.details["odds_ratio"][0, j] == pytest.approx(theirs.oddsratio_pooled)
        assert found.details["ets_delta"][0, j] == pytest.approx(-2.35 * theirs.logodds_pooled)
        pair = np.moveaxis(theirs.table, 2, 1)[None, :, :, ::-1]
        assert log_odds_ratio_se(pair)[0] == pytest.approx(theirs.logodds_pooled_se)


@pytest.mark.parametrize(
    ("focal", "times", "expected"),
    [(45, 100, "A"), (30, 0.1, "A"), (38, 100, "B"), (33, 1, "B"), (33, 100, "C"), (0, 1, "B")],
)
def test_ets_classes_need_both_size_and_significance(focal, times, expected):
    """Half of the first group are right. Deltas are -0.47, -1.99, -1.15, -1.66 and infinite."""
    pair = times * np.array([[[[50.0, 50]], [[100 - focal, focal]]]])
    with np.errstate(all="ignore"):
        assert ets_class(pair, odds_ratios(pair)[:, 0])[0] == expected


def test_several_groups_agree_with_r():
    expected = json.loads((Path(__file__).parents[1] / "data/matching/expected.json").read_text())
    counts = np.array(expected["counts"], float)[None]
    assert mean_score_statistic(counts)[0] == pytest.approx(expected["statistic"])


def test_ordered_items_give_the_permutation_test_of_their_sum():
    """In one stratum, the statistic is (n - 1) times the share of variance between the groups."""
    x, group = responses(3, [-0.5, 0.3, 1])
    counts = pd.crosstab(group, x[:, 0]).to_numpy(float)[None, :, None]
    share = sm.OLS(x[:, 0], np.eye(3)[group]).fit().rsquared
    assert mean_score_statistic(counts)[0] == pytest.approx((len(x) - 1) * share)
    twice = np.concatenate([counts, 0 * counts, counts], axis=2)
    assert mean_score_statistic(twice)[0] == pytest.approx(2 * (len(x) - 1) * share)


def test_the_cumulative_odds_ratio_is_that_of_proportional_odds():
    below = 1 / (1 + np.exp(np.array([[0.7], [0]]) - [-1, 0.2, 1.5]))
    shares = np.diff(below, prepend=0, append=1)
    assert odds_ratios(100 * shares[None, :, None])[0, 0] == pytest.approx(np.exp(0.7))


def log_likelihoods(item, group, score):
    dummies = np.eye(group.max() + 1)[group, 1:]
    terms = [score[:, None], dummies, dummies * score[:, None]]
    for count in 1, 2, 3:
        x = np.hstack(terms[:count])
        if item.max() == 1:
            yield sm.Logit(item, sm.add_constant(x)).fit(disp=0).llf
        else:
            yield OrderedModel(item, x, distr="logit").fit(method="bfgs", disp=0, gtol=1e-7).llf


@pytest.mark.filterwarnings("ignore:Maximum Likelihood optimization")
@pytest.mark.parametrize(("groups", "cuts"), [(2, [0.2]), (4, [0.5]), (3, [-0.5, 0.3, 1])])
def test_logistic_regression_agrees_with_statsmodels(groups, cuts):
    x, group = responses(groups, cuts, 150)
    found, apart = (findings("logistic", (x, group), unit=u) for u in ("item", "parameter"))
    assert found.status[0] == Status.OK
    for j in 0, 1:
        none, uniform, both = log_likelihoods(x[:, j], group, x.sum(axis=1))
        gains = [2 * (both - uniform), 2 * (uniform - none)]
        assert found.test.statistic[0, j] == pytest.approx(sum(gains), abs=1e-5)
        assert found.test.df[0, j] == 2 * (groups - 1)
        assert apart.test.statistic[0, 2 * j : 2 * j + 2] == pytest.approx(gains, abs=1e-5)
        details = [found.details[name][0, j] for name in ("nonuniform", "uniform")]
        assert details == pytest.approx(gains, abs=1e-5)
        counts = np.bincount(x[:, j].astype(int))
        null, n = counts @ np.log(counts / len(x)), len(x)
        r2 = [np.expm1(2 * (null - own) / n) / np.expm1(2 * null / n) for own in (none, both)]
        assert found.details["r2_change"][0, j] == pytest.approx(r2[1] - r2[0], abs=1e-6)


@pytest.mark.parametrize("strategy", ["mh", "logistic"])
def test_purification_ends_with_the_unflagged_items_as_anchors(strategy):
    data = responses(2, [-0.5, 0.5], 2000)
    assert findings(strategy, data).flagged.sum() > 1
    found = findings(strategy, data, purify=True)
    assert list(np.flatnonzero(found.flagged[0])) == [1]
    named = findings(strategy, data, anchors=["x1", *ITEMS[2:]])
    assert found.test.statistic[0, 1] == named.test.statistic[0, 1]


def test_each_latent_variable_has_its_own_score_and_incomplete_rows_are_left_out():
    x, group = responses(2, [0.2])
    x[:40, 5] = np.nan
    found = findings("mh", (x, group), model="f =~ x1 + x2 + x3; h =~ x4 + x5 + x6")
    theirs = stratified(x[40:, 0], group[40:], x[40:, :3].sum(axis=1))
    assert found.details["odds_ratio"][0, 0] == pytest.approx(theirs.oddsratio_pooled)


@pytest.mark.parametrize("strategy", ["mh", "logistic"])
def test_awkward_data_get_a_status_and_spoil_no_neighbour(strategy):
    x, group = responses(2, [-0.5, 0.5], 60)
    constant, no_middle, separated, apart = (x.copy() for _ in range(4))
    constant[:, 0] = 1
    no_middle[x[:, 0] == 1, 0] = 2
    separated[group == 1, 0] = 2
    apart[:] = np.where(group[:, None], 2, np.minimum(x, 1))
    batch = [(own, group) for own in (x, constant, no_middle, separated, apart)]
    found = findings(strategy, *batch, (x, 0 * group))
    improper = Status.IMPROPER if strategy == "logistic" else Status.OK
    assert list(found.status[:4]) == [Status.OK, Status.CONSTANT_SCORE, Status.OK, improper]
    assert (found.status[4:] == Status.SINGULAR).all()
    assert found.flagged[3, 0]
    assert np.isnan(found.test.statistic[[1, 4, 5]]).all()
    assert (found.test.statistic[0] == findings(strategy, (x, group)).test.statistic[0]).all()
    if strategy == "logistic":
        assert list(found.details["separated"][3]) == ["yes"] + [""] * 5
        none, _, both = log_likelihoods(no_middle[:, 0] / 2, group, no_middle.sum(axis=1))
        assert found.test.statistic[2, 0] == pytest.approx(2 * (both - none), abs=1e-5)


def study(strategy, population, **options):
    model = "f =~ 0.7*x{1:6}; x{i} ~~ 0.5*x{i} for i in 1:6\nf ~~ 1*f; x2 ~ (0.7*(group == 2))*1"
    design = simstudy.Design(
        seed=1,
        replications=10,
        population={"groups": 3, "size": 500, "model": model} | population,
        methods={"dif": {"model": MODEL, "strategy": strategy} | options},
    )
    return simulate(design, design.conditions()[0], range(10), ["dif"])["dif"]


@pytest.mark.parametrize("strategy", ["mh", "logistic"])
def test_a_study_finds_the_biased_item(strategy):
    found = study(strategy, {"ordinal": {"thresholds": [0]}}, alpha=0.001)
    assert found.outcomes["exact"].all()


@pytest.mark.parametrize(
    ("strategy", "is_ordered", "options", "message"),
    [
        ("mh", False, {}, "'x1' is treated as continuous"),
        ("logistic", False, {}, "only binary and ordered items"),
        ("mh", True, {"test": "loadings"}, "cannot test a loading"),
        ("logistic", True, {"missing": "pairwise", "estimator": "wlsmv"}, "needs complete rows"),
    ],
)
def test_what_they_cannot_take_is_refused(strategy, is_ordered, options, message):
    with pytest.raises(simstudy.InputError, match=message):
        study(strategy, {"ordinal": {"thresholds": [0]}} if is_ordered else {}, **options)
