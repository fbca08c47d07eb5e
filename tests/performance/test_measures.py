"""The measures, against R, against their definitions, and over repeated studies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from simstudy import summarize
from simstudy.performance.columns import MEASURES, PAIRED
from simstudy.performance.critical import chi_square_rejects, t_critical
from support import DATA, SHARED, needs_shared

RSIMSUM = {
    "thetamean": ("mean", 1),
    "thetamedian": ("median", 1),
    "bias": ("bias", 1),
    "rbias": ("relative_bias", 1),
    "empse": ("empirical_se", 1),
    "mse": ("mse", 1),
    "relprec": ("relative_precision", 100),
    "modelse": ("model_se", 1),
    "relerror": ("relative_se_error", 100),
    "cover": ("coverage", 1),
    "becover": ("bias_eliminated_coverage", 1),
    "power": ("rejection_rate", 1),
}


def test_synthetic_estimates_match_simdesign_and_base_r():
    folder = DATA / "measures"
    summary = summarize(folder / "estimates.csv", true=0.5, reference="a", normal_theory=True)
    assert_matches(summary, pd.read_csv(folder / "expected.csv").drop(columns="source"))


@needs_shared
def test_misim_matches_rsimsum():
    folder = SHARED / "reference/misim"
    summary = summarize(folder / "MIsim.csv", true=0.5, reference="CC")
    assert_matches(summary, pd.read_csv(folder / "MIsim_summary_rsimsum.csv"))


def assert_matches(summary, expected):
    ours, theirs = summary.frame.set_index("method"), expected.set_index(["stat", "method"])
    ours["nsim"], ours["se2mean"], ours["se2median"] = (
        ours.n_used,
        ours.model_se**2,
        ours.median_se**2,
    )
    assert len(theirs) == 45
    for (stat, method), (value, mcse) in theirs.iterrows():
        name, scale = RSIMSUM.get(stat, (stat, 1))
        assert ours.loc[method, name] * scale == pytest.approx(value, abs=1e-6)
        if not np.isnan(mcse):
            assert ours.loc[method, f"{name}_mcse"] * scale == pytest.approx(mcse, abs=1e-6)


def repeated_studies(noise, studies=400, replications=500):
    """Each study is a condition. Two dependent methods estimate 1, and one sometimes fails."""
    rng = np.random.default_rng(1)
    shape = studies, replications
    shared = noise(rng, shape)
    methods = {"a": 1 + 0.5 * shared, "b": 1.1 + 0.4 * shared + 0.2 * noise(rng, shape)}
    study, replication = np.indices(shape).reshape(2, -1)
    return pd.concat(
        pd.DataFrame(
            {
                "study": study,
                "replication": replication,
                "method": method,
                "estimate": estimate.ravel(),
                "se": 0.5 * np.sqrt(rng.chisquare(10, study.size) / 10),
                "status": rng.choice(["ok", "improper", "singular"], study.size, p=[0.8, 0.1, 0.1]),
            }
        )
        for method, estimate in methods.items()
    )


def mcse_over_spread(frame):
    rows = frame[frame.method == "b"]
    return {
        name: np.sqrt((rows[f"{name}_mcse"] ** 2).mean()) / rows[name].std()
        for name in (MEASURES | PAIRED).keys() - {"rows_left_out"}  # a file does not give them
    }


@pytest.mark.parametrize(
    "noise",
    [lambda rng, shape: rng.normal(size=shape), lambda rng, shape: rng.laplace(0, 0.7, shape)],
    ids=["normal", "heavy-tailed"],
)
def test_each_mcse_matches_the_spread_over_repeated_studies(noise):
    ratios = mcse_over_spread(summarize(repeated_studies(noise), true=1, reference="a").frame)
    # The SD over 400 studies has a relative standard error of 3.5%; this allows four of them.
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.14)


def test_normal_theory_keeps_the_textbook_formula_for_heavy_tails():
    table = repeated_studies(lambda rng, shape: rng.laplace(0, 0.7, shape), studies=200)
    frame = summarize(table, true=1, reference="a", normal_theory=True).frame
    textbook = frame.empirical_se / np.sqrt(2 * (frame.n_used - 1))
    np.testing.assert_allclose(frame.empirical_se_mcse, textbook)
    assert mcse_over_spread(frame)["empirical_se"] < 0.8


@given(st.integers(0, 2**32), st.integers(8, 60), st.sampled_from([0.01, 0.05, 0.2]))
def test_measures_with_gaps_follow_their_definitions(seed, n, alpha):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"estimate": rng.normal(1, 1, n), "se": rng.uniform(0.3, 1, n), "df": rng.uniform(2, 40, n)}
    )
    table[4:] = table[4:].mask(rng.random((n - 4, 3)) < 0.2)
    row = summarize(table, true=0.8, null=0.1, alpha=alpha).frame.iloc[0]

    used = table.dropna(subset="estimate")
    tested = used.dropna(subset="se")
    margin = stats.t.isf(alpha / 2, tested.df.fillna(np.inf)) * tested.se
    expected = {
        "n_attempted": n,
        "n_used": len(used),
        "n_failed": n - len(used),
        "n_tested": len(tested),
        "bias": used.estimate.mean() - 0.8,
        "bias_mcse": used.estimate.sem(),
        "median_bias": used.estimate.median() - 0.8,
        "rmse": np.sqrt(((used.estimate - 0.8) ** 2).mean()),
        "mean_se": tested.se.mean(),
        "median_se": tested.se.median(),
        "coverage": (abs(tested.estimate - 0.8) <= margin).mean(),
        "interval_width": 2 * margin.mean(),
        "rejection_rate": (abs(tested.estimate - 0.1) > margin).mean(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("alpha", [0.9, 0.05, 0.001, 5e-8])
def test_critical_values_of_t_match_scipy(alpha):
    df = np.r_[np.geomspace(0.5, 1e7, 300), np.inf, np.nan][None]
    expected = stats.t.isf(alpha / 2, np.where(np.isnan(df), np.inf, df))
    np.testing.assert_allclose(t_critical(df, alpha), expected, rtol=1e-9)


def test_chi_square_decisions_match_p_values():
    rng = np.random.default_rng(2)
    df = np.vstack([rng.uniform(2, 9, 5000), np.full(5000, 7.0), np.zeros(5000)])
    df[:, ::50] = np.nan
    statistic = rng.chisquare(8, df.shape)
    expected = stats.chi2.sf(statistic, df) <= 0.05
    np.testing.assert_array_equal(chi_square_rejects(statistic, df, 0.05), expected)
