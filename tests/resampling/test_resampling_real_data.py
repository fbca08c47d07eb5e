"""Resampling of real data, against lavaan, pROC and SciPy.

A limit's resampling error is measured here, as its SD over seeds.
"""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import simstudy
from simstudy import InputError
from simstudy.cli import main
from support import DATA, assert_close

FILE = DATA / "resampling/rows.csv"
ROWS = pd.read_csv(FILE)
EXPECTED = json.loads((DATA / "resampling/expected.json").read_text(encoding="utf-8"))
PATHS = "m ~ a*x; y ~ b*m + x; ab := a*b"
ITEMS = "f =~ v1 + v2 + v3 + v4"
SEEDS = 20


def assert_within_resampling_error(ours, theirs):
    """Four standard errors of one run less the mean of ours."""
    runs = np.array([ours(seed) for seed in range(SEEDS)], float)
    error = runs.std(axis=0, ddof=1) * np.sqrt(1 + 1 / SEEDS)
    assert (np.abs(runs.mean(axis=0) - theirs) < 4 * error).all()


@pytest.mark.parametrize("interval", ["percentile", "bc"])
def test_intervals_and_standard_errors_agree_with_lavaan(interval):
    theirs, count = pd.DataFrame(EXPECTED[interval]).set_index("name"), EXPECTED["resamples"]

    def ours(seed):
        found = simstudy.fit(ROWS, PATHS, interval=interval, resamples=count, seed=seed)
        return found.estimates.loc[theirs.index, theirs.columns]

    assert_within_resampling_error(ours, theirs.to_numpy())


def test_bca_in_two_groups_agrees_with_scipy():
    model = "y ~~ c(u, v)*y; y ~ c(i, j)*1; ratio := u / v"
    samples = [rows.to_numpy() for _, rows in ROWS.groupby("g").y]
    theirs = stats.bootstrap(
        samples, lambda a, b, axis: a.var(axis) / b.var(axis), n_resamples=2000, rng=1
    )

    def ours(seed):
        found = simstudy.fit(ROWS, model, group="g", interval="bca", resamples=2000, seed=seed)
        return found.estimates.loc["ratio", ["lower", "upper", "se"]]

    assert_within_resampling_error(ours, [*theirs.confidence_interval, theirs.standard_error])


def test_bollen_stine_agrees_with_lavaan():
    theirs = EXPECTED["bollen_stine"]
    options = {"group": "g", "equal": "loadings", "p_values": "bollen_stine", "resamples": 4000}
    statistic, _, p = simstudy.fit(ROWS, ITEMS, **options).tests.loc["chisq"]
    assert_close(statistic, theirs["chisq"], rtol=1e-5)
    assert abs(p - theirs["p"]) < 4 * np.sqrt(p * (1 - p) * (1 / 4000 + 1 / theirs["resamples"]))


def test_an_areas_interval_agrees_with_proc():
    def ours(seed):
        options = {"interval": "percentile", "resamples": EXPECTED["resamples"], "seed": seed}
        return simstudy.roc(ROWS, "status", "x", **options).estimates.loc["auc", ["lower", "upper"]]

    assert_within_resampling_error(ours, EXPECTED["auc"])


def test_roc_permutes_only_what_compares_groups_and_tests_areas_against_chance():
    given = ROWS, "status", ["x", "v1"]
    plain = simstudy.roc(*given, group="g", interval="wald")
    found = simstudy.roc(*given, group="g", interval="normal", p_values="permutation", resamples=99)
    on_grid = np.isclose(100 * found.tests.p, (100 * found.tests.p).round())
    assert list(found.tests.index[on_grid]) == ["equal_auc[x,b-a]", "equal_auc[v1,b-a]"]
    area = found.estimates.loc["auc[v1,a]"]
    assert_close(area.p, 2 * stats.norm.sf(abs(area.estimate - 0.5) / area.se))
    assert_close(found.estimates.se, plain.estimates.se, rtol=4 / np.sqrt(2 * 99))


def test_rows_that_repeat_in_a_cluster_add_nothing():
    people = ROWS.assign(person=range(len(ROWS)))
    options = {"interval": "percentile", "resamples": 99, "resample_by": "person"}
    for analyse, given in (simstudy.fit, [PATHS]), (simstudy.roc, ["status", "x"]):
        once, twice = (
            analyse(d, *given, **options).estimates for d in (people, pd.concat([people] * 2))
        )
        assert_close(twice[["se", "lower", "upper"]], once[["se", "lower", "upper"]], atol=1e-5)


def test_incomplete_rows_are_resampled_only_if_the_fit_uses_them():
    rows = ROWS.assign(y=ROWS.y.mask(ROWS.index % 2 == 0))
    options = {"interval": "normal", "resamples": 200}
    listwise, complete = (
        simstudy.fit(d, PATHS, **options).estimates for d in (rows, rows.dropna())
    )
    assert_close(listwise.se, complete.se)
    fiml = simstudy.fit(rows, PATHS, missing="fiml", **options).estimates
    assert_close(fiml.se["a"], simstudy.fit(ROWS, PATHS, **options).estimates.se["a"], rtol=1e-3)


def test_a_monte_carlo_interval_needs_only_moments_but_a_bootstrap_needs_rows():
    used = ROWS[["x", "m", "y"]]
    moments = {g: {"n": 160, "means": used.mean(), "covariances": used.cov()} for g in "ab"}
    model = "m ~ c(a, a)*x; y ~ c(b, b)*m + x; ab := a*b"
    found = simstudy.fit(moments, model, interval="monte_carlo", resamples=20_000, alpha=0.1)
    a, b, ab = (found.estimates.loc[name] for name in ("a", "b", "ab"))
    rng = np.random.default_rng(0)
    products = rng.normal(a.estimate, a.se, 10**6) * rng.normal(b.estimate, b.se, 10**6)
    tails = [(products < ab.lower).mean(), (products > ab.upper).mean()]
    assert_close(tails, 0.05, atol=4 * np.sqrt(0.05 * 0.95 / 20_000))
    with pytest.raises(InputError, match="moments alone"):
        simstudy.fit(moments, model, interval="percentile")


def test_a_cohort_gets_the_same_resamples_whatever_the_others():
    rows, options = (
        ROWS.assign(year=ROWS.index % 3),
        {"by": "year", "interval": "bc", "resamples": 99},
    )
    every, fewer = (
        simstudy.fit(d, PATHS, **options).estimates for d in (rows, rows[rows.year > 0])
    )
    assert_close(every.loc[fewer.index], fewer)
    assert not np.allclose(every.lower, simstudy.fit(rows, PATHS, by="year").estimates.lower)


def test_the_ladder_permutes_each_step_as_a_fit_with_a_rival_does():
    options = {"group": "g", "p_values": "permutation", "resamples": 99}
    step = simstudy.invariance(ROWS, ITEMS, **options).tests.loc["metric"]
    tests = simstudy.fit(ROWS, ITEMS, compare={"m": {"equal": "loadings"}}, **options).tests
    assert [step.p, step.p_d_cfi] == tests.p[["m", "m.d_cfi"]].tolist()


def test_effect_sizes_are_permuted_and_a_groups_own_accuracy_is_not():
    options = {"group": "g", "equal": ["loadings", "intercepts"], "partial": "v4~1"}
    options |= {"impact": {"select": 0.3}, "estimands": ["bias.v4", "sensitivity.f.g2"]}
    own = simstudy.fit(ROWS, ITEMS, **options).estimates.p
    found = simstudy.fit(ROWS, ITEMS, p_values="permutation", resamples=19, **options).estimates.p
    assert_close(found["bias.v4"] * 10, round(found["bias.v4"] * 10))
    assert found["sensitivity.f.g2"] == own["sensitivity.f.g2"] < 1e-6


def test_an_unsigned_effect_size_near_zero_is_no_evidence_of_bias():
    items = ROWS[["v1", "v2", "v3", "v4"]]
    rows = pd.concat([items.assign(g="a"), (1.0001 * items).assign(g="b")])
    options = {"group": "g", "equal": ["loadings", "intercepts"], "partial": "v4~1"}
    options |= {"impact": True, "estimands": "dmacs.v4", "p_values": "permutation", "resamples": 19}
    assert simstudy.fit(rows, ITEMS, **options).estimates.p["dmacs.v4"] > 0.9


def test_the_command_line_takes_the_options():
    words = ["mipi", str(FILE), "--indicators", "v1,v2,v3", "--criterion", "v4", "--group", "g"]
    words += ["--interval", "bca", "--resamples", "99", "--seed", "3", "--json"]
    printed = json.loads(CliRunner().invoke(main, words).stdout)
    assert printed["resampling"].items() >= {"interval": "bca", "seed": 3, "failed": 0}.items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0.001}, "1,000 are too few for the 99.9% level"),
        ({"level": 0.9}, "give alpha"),
        ({"resample_by": "g", "group": "g"}, "at least two clusters"),
        ({"resample_by": "x"}, "a variable of the model"),
        ({"resample_by": "gap"}, "column 'gap'.*no cluster"),
        ({"p_values": "permutation"}, "these data have one"),
    ],
)
def test_bad_input_is_refused_with_the_cause(options, message):
    rows = ROWS.assign(gap=ROWS.index.where(ROWS.index != 5) % 9)
    with pytest.raises(InputError, match=message):
        simstudy.fit(rows, "m ~ x", interval="bc", **options)


def copied_rows() -> pd.DataFrame:
    """Each row four times, as one cluster, which has no more information than the row."""
    return ROWS.assign(id=range(len(ROWS))).loc[ROWS.index.repeat(4)].reset_index(drop=True)


def test_a_joint_test_follows_a_bootstrap_by_cluster():
    model = "y ~ c(i, j)*1; x ~ c(k, l)*1; y ~~ x; dy := j - i; dx := l - k; sum := dx + dy"
    options = {"group": "g", "wald": {"both": ["dy", "dx", "sum"]}, "estimands": "dy"}
    plain = simstudy.fit(ROWS, model, **options).tests.loc["both"]

    def ours(seed):
        asked = {"interval": "percentile", "resamples": 500, "resample_by": "id", "seed": seed}
        found = simstudy.fit(copied_rows(), model, **options, **asked)
        statistic, df, p = found.tests.loc["both"]
        assert df == 2
        assert_close(p, stats.chi2.sf(statistic, 2))
        assert "ignores the clusters" in found.notes[-1]
        return statistic

    assert_within_resampling_error(ours, plain.statistic)


@pytest.mark.parametrize("method", ["empirical", "binormal"])
def test_the_tests_of_roc_use_the_bootstraps_standard_errors(method):
    rows = copied_rows().assign(status=lambda d: d.y > 0, site=lambda d: d.id % 2)
    options = {"interval": "normal", "resamples": 99, "resample_by": "id", "method": method}
    found = simstudy.roc(rows, "status", "x", group="g", **options)
    assert_close(found.tests.p["equal_auc[b-a]"], found.estimates.p["d_auc[b-a]"])
    by_cluster = simstudy.roc(rows, "status", "x", cluster="site", **options)
    once = simstudy.roc(rows.drop_duplicates("id"), "status", "x", cluster="site", **options)
    assert_close(by_cluster.tests.statistic, once.tests.statistic, rtol=0.2)


def test_the_ladder_shows_the_intervals_that_it_is_asked_for():
    options = {"group": "g", "interval": "percentile", "resamples": 39}
    ladder = simstudy.invariance(ROWS, ITEMS, **options)
    own = simstudy.fit(ROWS, ITEMS, equal=["loadings", "intercepts"], **options).estimates
    rows = pd.DataFrame(ladder.to_dict()["estimates"]).set_index(["model", "name"])
    assert_close(rows.lower["scalar", "f~1.g2"], own.lower["f~1.g2"])
    assert "Estimates: scalar" in str(ladder)
    assert "Estimates" not in str(simstudy.invariance(ROWS, ITEMS, group="g"))


def test_cohorts_reject_where_a_likelihood_interval_leaves_out_zero():
    """Such an interval has no p value, but agrees with the likelihood-ratio test of 0."""
    rows = ROWS.assign(year=ROWS.index % 4)
    model, rival = "y ~ b*m + c*x", {"zero": {"model": "y ~ b*m + 0*x"}}
    found = simstudy.fit(rows, model, by="year", interval="likelihood", compare=rival, alpha=0.2)
    share = (found.tests.p.xs("zero", level="name") < 0.2).mean()
    assert 0 < share < 1
    assert found.summary.loc["c", ["cohorts", "rejecting"]].tolist() == [4, share]
    assert found.summary.rejecting_at_01.isna().all()
