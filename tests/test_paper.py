"""MI&PI against a separate implementation, and the committed results against the code."""

import numpy as np
import pytest

import simstudy
from support import DATA, ROOT

RATES = DATA / "mipi_rejection_rates.csv"


@pytest.fixture
def committed():
    summary = simstudy.Summary.read(ROOT / "results/mipi/summary.parquet")
    if any(ROOT.glob("results/mipi/summary-*.parquet")) and summary.frame.n_used.sum() < 1e8:
        pytest.skip("a smaller run has taken the committed summary's place")
    return summary


def test_a_short_run_agrees_with_a_separate_implementation(tmp_path):
    summary = simstudy.run(
        "mipi", tmp_path, replications=500, only={"n": 250}, workers=1, progress=False
    )
    comparison = simstudy.compare(summary, RATES, replications=5000)
    assert len(comparison.frame) == 162
    assert comparison.agrees


def test_the_committed_run_agrees_with_it_too_and_a_part_is_reproduced(committed, tmp_path):
    comparison = simstudy.compare(committed, RATES, replications=5000)
    assert len(comparison.frame) == 486
    assert comparison.agrees

    only = {"n": 1000, "p": 0.1, "rxx": 0.5}
    fresh = simstudy.run("mipi", tmp_path, only=only, workers=1, progress=False)
    again = simstudy.compare(fresh, RATES, replications=5000)
    both = again.frame.merge(comparison.frame, on=[*only, "method", "estimand", "true"])
    assert len(both) == 18
    assert again.agrees
    # A borderline fit may end differently on another processor: allow 10 of the 135,000.
    np.testing.assert_allclose(both.ours_x, both.ours_y, atol=10 / 135_000)


def test_the_committed_run_is_what_the_code_gives(committed, tmp_path):
    only = {
        "n": 500,
        "p": 0.3,
        "rxx": 0.7,
        "d_kappa": -0.25,
        "d_tau2": -0.5,
        "d_beta0": -0.5,
        "d_beta1": -0.125,
    }
    fresh = simstudy.run("mipi", tmp_path, only=only, workers=1, progress=False).frame
    both = fresh.merge(committed.frame, on=[*only, "method", "estimand"])
    assert len(both) == len(fresh) == 12
    for measure in ("mean", "model_se", "rejection_rate"):
        np.testing.assert_allclose(both[f"{measure}_x"], both[f"{measure}_y"], rtol=1e-6)


def test_the_committed_broca_run_covers_at_95_percent_and_a_short_one_agrees(tmp_path):
    committed = simstudy.Summary.read(ROOT / "results/broca").frame.query("kind == 'estimate'")
    coverage = committed.groupby("method").coverage.mean()
    assert list(coverage[["one_level", "ordinal"]]) == pytest.approx([0.95, 0.95], abs=0.005)
    # Bradley's (1978) band: these clusters are fixed, not drawn from the model's own prior.
    assert coverage["two_level"] == pytest.approx(0.95, abs=0.025)

    only = {"n": 500, "truth": "published"}
    fresh = simstudy.run("broca", tmp_path, replications=50, only=only, workers=1, progress=False)
    both = fresh.frame.merge(committed, on=[*only, "method", "estimand"], suffixes=("", "_full"))
    assert len(both) == len(committed) / 6
    np.testing.assert_allclose(both.true, both.true_full, atol=1e-6)
    for measure in ("mean", "interval_width"):  # within 4 Monte Carlo SEs, for some 100 figures
        mcse = both[f"{measure}_mcse_full"] * np.sqrt(1000 / 50)
        assert ((both[measure] - both[f"{measure}_full"]).abs() < 4 * mcse).all()
