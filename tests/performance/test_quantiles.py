"""Quantiles, misses on either side of an interval, and true values that differ in a file."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import simstudy
from simstudy import InputError, summarize
from simstudy.cli import main
from simstudy.performance.statistics import Among


def studies(law, count=400, replications=1000):
    """Each study is a condition."""
    draws = law.rvs((count, replications), random_state=np.random.default_rng(1))
    study = np.repeat(np.arange(count), replications)
    return pd.DataFrame({"study": study, "estimate": draws.ravel(), "se": 1.0})


@pytest.mark.parametrize("law", [stats.norm(), stats.chi2(3)], ids=["normal", "chi-square"])
def test_quantiles_and_their_errors_match_the_closed_forms(law):
    probabilities = [0.01, 0.05, 0.5, 0.95]
    frame = summarize(studies(law), true=0, quantiles=probabilities).frame
    for p in probabilities:
        found, mcse = frame[f"quantile_{p}"], frame[f"quantile_{p}_mcse"]
        asymptotic = np.sqrt(p * (1 - p) / 1000) / law.pdf(law.ppf(p))
        # The kth of n order statistics is at a beta(k, n + 1 - k) probability.
        rank = 1 + 999 * p
        expected = law.ppf(stats.beta.ppf((np.arange(5000) + 0.5) / 5000, rank, 1001 - rank)).mean()
        assert found.mean() == pytest.approx(expected, abs=4 * asymptotic / np.sqrt(400))
        # The SD over 400 studies has a relative standard error of 3.5%; this allows four of them.
        assert mcse.mean() / found.std() == pytest.approx(1, abs=0.14)


@given(st.integers(0, 2**32), st.integers(1, 60), st.sampled_from([0.025, 0.1, 0.5, 0.9]))
def test_quantiles_are_numpys_and_leave_out_failures(seed, n, p):
    rng = np.random.default_rng(seed)
    converged = np.append(True, rng.random(n) < 0.8)
    table = pd.DataFrame({"estimate": rng.normal(size=n + 1), "converged": converged})
    (row,) = summarize(table, true=0, quantiles=p).frame.to_dict("records")
    assert row[f"quantile_{p}"] == pytest.approx(np.quantile(table.estimate[converged], p))
    assert np.isnan(row[f"quantile_{p}_mcse"]) == (converged.sum() * min(p, 1 - p) < 0.999)


@pytest.mark.parametrize("p", [0, 1, 5, np.nan])
def test_a_quantile_needs_a_probability(p):
    with pytest.raises(InputError, match="quantiles"):
        summarize(studies(stats.norm(), 2, 10), true=0, quantiles=[p])


def test_misses_are_named_for_the_side_on_which_the_truth_lies():
    (row,) = summarize(studies(stats.norm(1), 1, 20_000), true=0).frame.itertuples()
    assert row.miss_left == pytest.approx(stats.norm.sf(0.96), abs=4 * row.miss_left_mcse)
    assert row.miss_right == pytest.approx(stats.norm.cdf(-2.96), abs=4 * row.miss_right_mcse)
    assert row.miss_left + row.miss_right + row.coverage == pytest.approx(1)


def test_a_quantile_is_a_measure_like_any_other(tmp_path):
    table = studies(stats.norm(), 3)
    table.assign(estimate=table.estimate + table.study).to_csv(tmp_path / "e.csv", index=False)
    arguments = ["summarize", str(tmp_path / "e.csv"), "--true", "0", "--quantiles", "0.01,.05"]
    assert "5% quantile" in CliRunner().invoke(main, arguments).output
    summary = simstudy.Summary.read(tmp_path / "e-summary")
    shown = simstudy.table(summary, "quantile_0.05")
    assert shown.frame.value.tolist() == summary.frame["quantile_0.05"].tolist()
    assert "1% quantile" in simstudy.plot(summary, "curves", measure="quantile_0.01").caption
    assert simstudy.anova(summary, "quantile_0.05").frame.exceeds_noise.iloc[0]
    wide = pd.DataFrame({"study": [0, 1], "quantile_0.05": [-1.645, -0.645]})
    assert simstudy.compare(summary, wide, 1000).agrees
    assert not simstudy.compare(summary, wide.assign(study=[1, 0]), 1000).agrees
    long = pd.DataFrame({"study": 0, "quantile": ["1%", "5%"], "estimate": [-2.326, -1.645]})
    compared = simstudy.compare(summary, long, 1000)
    assert compared.agrees
    assert compared.frame.measure.tolist() == ["quantile_0.01", "quantile_0.05"]
    with pytest.raises(InputError, match=r"--quantiles 0\.1"):
        simstudy.table(summary, "quantile_0.1")


def with_truths(true):
    noise = np.random.default_rng(2).normal(0, 0.1, len(true))
    return pd.DataFrame({"true": true, "estimate": true + noise, "se": 0.1}), noise


@pytest.mark.parametrize("decimals", [12, 2])
def test_each_estimate_in_a_file_is_held_to_its_own_true_value(decimals):
    table, noise = with_truths(np.random.default_rng(1).uniform(1, 2, 500).round(decimals))
    summary = summarize(table)
    (row,) = summary.frame.itertuples()
    expected = table.true.mean(), noise.mean(), noise.std(ddof=1), np.mean(abs(noise) <= 0.196)
    assert (row.true, row.bias, row.empirical_se, row.coverage) == pytest.approx(expected)
    assert "True values differ between replications" in summary.notes[-1]


@pytest.mark.parametrize("true", [np.repeat([0, 0.5], [90, 110]), np.tile(np.arange(40.0), 5)])
def test_true_values_that_look_like_levels_are_not_pooled_unasked(true):
    table, noise = with_truths(true)
    with pytest.raises(InputError, match=r"--by true.*--true-varies"):
        summarize(table)
    assert len(summarize(table, true="true", by=["true"]).frame) == len(set(true))
    assert summarize(table, true_varies=True).frame.bias.item() == pytest.approx(noise.mean())


def test_a_true_value_that_varies_cannot_be_blank():
    table, _ = with_truths(np.linspace(1, 2, 50))
    table.loc[3, "true"] = np.nan
    with pytest.raises(InputError, match="row 4: the true value varies"):
        summarize(table)


@given(st.integers(1, 4000), st.floats(0, 0.9), st.sets(st.floats(0.001, 0.999), min_size=1))
def test_quantiles_of_long_rows_with_gaps_are_numpys(length, lost, probabilities):
    rng = np.random.default_rng(length)
    values, mask = rng.normal(size=(3, length)), rng.random((3, length)) >= lost
    mask[:, 0] = True
    with np.errstate(all="ignore"):
        found = Among(mask).quantiles(values, [*probabilities])
        alone = Among(mask[:1]).quantiles(values[:1], [*probabilities])
    expected = np.nanquantile(np.where(mask, values, np.nan), [*probabilities], axis=1)
    np.testing.assert_allclose([figure.value for figure in found], expected, atol=1e-12)
    np.testing.assert_equal(np.array(found)[..., :1], np.array(alone))
