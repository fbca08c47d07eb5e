"""The ANOVA against statsmodels' formula interface and closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

import simstudy
from simstudy.performance.summary import Summary
from simstudy.report.sums_of_squares import type_two
from support import ROOT


def analysed(results, measure="rmse", **options):
    frame = simstudy.anova(results, measure, method="mean", **options).frame
    return frame.set_index(frame.term.str.replace(" \N{MULTIPLICATION SIGN} ", ":"))


@pytest.mark.parametrize(("shape", "order"), [("crossed", 2), ("excluded", 1)])
def test_balanced_and_unbalanced_designs_match_anova_lm(studies, shape, order):
    rows = pd.read_parquet(studies(shape) / "summary.parquet").query("method == 'mean'")
    fit = ols(f"rmse ~ (n + mu + noise) ** {order}", rows.astype({"n": str, "mu": str})).fit()
    expected = anova_lm(fit, typ=2)
    ours = analysed(studies(shape), order=order).loc[expected.index]
    np.testing.assert_allclose(ours[["sum_sq", "df", "F", "p"]], expected, rtol=1e-8)
    effects, error = expected.sum_sq[:-1], expected.sum_sq["Residual"]
    np.testing.assert_allclose(ours.eta_sq, expected.sum_sq / fit.centered_tss)
    np.testing.assert_allclose(ours.partial_eta_sq[:-1], effects / (effects + error))
    omega = (effects - expected.df[:-1] * fit.scale) / (fit.centered_tss + fit.scale)
    np.testing.assert_allclose(ours.omega_sq[:-1], omega)


def test_an_excluded_combination_costs_its_interaction_a_degree_of_freedom(studies):
    ours = analysed(studies("excluded"))
    assert ours.df["n:mu"] == 1
    assert ours.df.sum() == 8 - 1


def test_a_measure_set_by_one_factor_is_all_explained_by_it(crossed):
    summary = Summary.read(crossed)
    ours = analysed(replace(summary, frame=summary.frame.assign(rmse=1 / summary.frame.n)))
    assert ours.eta_sq["n"] == pytest.approx(1)
    assert ours.eta_sq.drop("n").max() < 1e-12


def test_one_factor_leaves_no_residual_to_test_against(studies):
    ours = analysed(studies("one_factor"))
    assert ours.eta_sq["mu"] == pytest.approx(1)
    assert np.isnan(ours.F["mu"])


def test_type_one_error_and_power_are_analysed_apart(crossed):
    frame = analysed(crossed, "rejection_rate")
    assert frame.groupby("hypothesis").df.sum().to_dict() == {"null": 3, "alternative": 7}


def test_a_study_without_factors_is_refused(studies):
    with pytest.raises(simstudy.InputError, match="needs a factor that varies"):
        simstudy.anova(studies("no_factors"), "bias")


def test_a_saturated_anova_of_pure_noise_shows_no_effect(tmp_path):
    design = ROOT / "tests/data/faults/saturated-anova.toml"
    table = simstudy.anova(simstudy.run(design, tmp_path, workers=1, progress=False), "bias")
    assert table.notes[0].startswith("Nothing exceeds Monte Carlo error")
    assert [str(cell) for cell in table.rows[0]] == ["n", "2", *"-----"]


def test_a_real_effect_is_shown_even_without_a_residual(studies):
    table = simstudy.anova(studies("one_factor"), "mean", method="mean")
    assert str(table.rows[0][4]) == "1.000"


def test_the_monte_carlo_share_is_at_most_one(crossed):
    summary = Summary.read(crossed)
    ours = analysed(replace(summary, frame=summary.frame.assign(rmse_mcse=10.0)))
    assert (ours.noise_share == 1).all()


def test_the_test_against_noise_holds_its_level_with_unequal_errors_beside_a_real_effect():
    rng, sd = np.random.default_rng(1), np.repeat([1.0, 1, 2, 6], 3)[1:]
    a, b = np.eye(4)[np.arange(1, 12) // 3, 1:], np.eye(3)[np.arange(1, 12) % 3, 1:]
    found = []
    for y in rng.normal(50 * b[:, 0], sd, (2000, 11)):
        terms, residual = type_two(y, sd**2, {("a",): a, ("b",): b})
        found.append([terms["a",], residual])
    _, sum_sq, noise, df = np.transpose(found)
    rates = (chi2.sf(df * sum_sq / noise, df) < 0.05).mean(axis=1)
    assert rates == pytest.approx([0.05, 0.05], abs=3 * np.sqrt(0.05 * 0.95 / 2000))
