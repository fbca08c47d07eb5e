"""OLS against statsmodels, and in a study against the bias that theory gives."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.oneway import anova_oneway

import simstudy
from sem_cases import case
from simstudy import InputError
from support import assert_close

MODEL, DATA, _ = case("covariate")
TERMS = {"b00": "Intercept", "d_beta0": "G", "d_beta1": "G:m", "d_beta2": "G:X4", "b10": "m"}


@pytest.mark.parametrize(
    ("options", "composite", "covariance"),
    [
        ({"se": "pooled"}, "(X1 + X2 + X3) / 3", "nonrobust"),
        ({"se": "hc0"}, "(X1 + X2 + X3) / 3", "HC0"),
        ({"se": "pooled", "composites": {"xi": ["X1", "X3"]}}, "(X1 + X3) / 2", "nonrobust"),
    ],
)
def test_regression_on_a_composite_matches_statsmodels(options, composite, covariance):
    ours = simstudy.fit(DATA, MODEL, "ols", group="G", **options)
    theirs = smf.ols("Y ~ G * (m + X4)", DATA.eval(f"m = {composite}")).fit(cov_type=covariance)
    expected = np.c_[theirs.params, theirs.bse, theirs.conf_int(), theirs.pvalues]
    at = theirs.params.index.get_indexer(TERMS.values())
    found = ours.estimates.loc[list(TERMS), ["estimate", "se", "lower", "upper", "p"]]
    assert_close(found, expected[at], rtol=1e-8)
    joint = theirs.wald_test("G = 0, G:m = 0, G:X4 = 0", scalar=True)
    assert ours.tests.p["wald"] == pytest.approx(joint.pvalue)


def test_default_errors_are_those_of_separate_regressions():
    ours = simstudy.fit(DATA, "Y ~ X1 + X4", "ols", group="G")
    theirs = smf.ols("Y ~ X1 + X4", DATA[DATA.G == 1]).fit()
    found = ours.estimates.loc[["Y~1.g2", "Y~X1.g2", "Y~X4.g2"]]
    assert_close(found[["se", "p"]], np.c_[theirs.bse, theirs.pvalues], rtol=1e-8)
    sd = DATA[DATA.G == 1].std()
    assert found.standardized["Y~X1.g2"] == pytest.approx(theirs.params["X1"] * sd.X1 / sd.Y)


def test_one_group_has_the_textbook_t_and_f_tests():
    rows = DATA.head(15)
    ours = simstudy.fit(rows, "Y ~ a*X1 + b*X2 + X4", "ols", wald={"both": ["a", "b"]})
    theirs = smf.ols("Y ~ X1 + X2 + X4", rows).fit()
    found = ours.estimates.loc["a", ["se", "df", "p"]].tolist()
    assert found == pytest.approx([theirs.bse["X1"], theirs.df_resid, theirs.pvalues["X1"]])
    assert ours.tests.p["both"] == pytest.approx(theirs.f_test("X1 = 0, X2 = 0").pvalue)


def test_joint_test_of_groups_means_is_welchs_anova():
    rows = case("three_groups").data.groupby("G").head(12).iloc[3:]
    rows = rows.assign(Y=rows.Y * (1 + rows.G.factorize()[0]))
    model = "Y ~ c(a, b, c)*1 + 1*X1; ab := b - a; ac := c - a; bc := c - b"
    ours = simstudy.fit(rows, model, "ols", group="G")
    theirs = anova_oneway((rows.Y - rows.X1).to_numpy(), rows.G.to_numpy(), use_var="unequal")
    assert ours.tests.loc["wald", ["df", "p"]].tolist() == pytest.approx([2, theirs.pvalue])


def test_welchs_anova_holds_for_many_groups():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(80), 9 + np.arange(80) % 7)
    x = rng.normal(size=len(groups))
    rows = pd.DataFrame({"G": groups, "X": x, "Y": x + rng.normal(size=len(x)) * (1 + groups % 3)})
    lines = [f"Y ~ c({', '.join(f'm{g}' for g in range(80))})*1 + 1*X"]
    lines += [f"d{g} := m{g} - m0" for g in range(1, 80)]
    ours = simstudy.fit(rows, "\n".join(lines), "ols", group="G")
    theirs = anova_oneway((rows.Y - x).to_numpy(), groups, use_var="unequal")
    assert ours.tests.loc["wald", ["df", "p"]].tolist() == pytest.approx([79, theirs.pvalue])


def test_composite_as_outcome_has_its_own_intercept():
    ours = simstudy.fit(DATA + 5, "f =~ X1 + X2 + X3; f ~ X4 + 0.5*Y", "ols")
    theirs = smf.ols("I((X1 + X2 + X3) / 3 - Y / 2) ~ X4", DATA).fit()
    found = ours.estimates.loc["f~X4", ["estimate", "se"]].tolist()
    assert found == pytest.approx([theirs.params["X4"], theirs.bse["X4"]])


def test_what_ols_cannot_estimate_is_refused():
    with pytest.raises(InputError, match="only the coefficients of regressions, not 't2"):
        simstudy.fit(DATA, MODEL, "ols", group="G", estimands="d_tau2")
    with pytest.raises(InputError, match="no regression"):
        simstudy.fit(DATA, "f =~ X1 + X2 + X3", "ols")


def test_shipped_design_shows_the_spurious_intercept_difference(tmp_path):
    only = {"n": 1000, "rxx": 0.5, "d_kappa": -1}
    summary = simstudy.run("observed-scores", tmp_path, only=only, workers=1, progress=False)
    rows = summary.frame.query("estimand == 'd_beta0' and n_used > 0").set_index("method")
    # The slope, times the composite's unreliability, times the difference in latent means.
    bias = np.array([-(0.5**0.5) * (1 - 0.75), 0])
    # Regression scores shrink towards each group's own mean, and so do not have that bias.
    for pair in ["ols", "2sls"], ["bartlett", "regression"]:
        found = rows.loc[pair]
        assert (abs(found.bias - bias) < 3.5 * found.bias_mcse).all()
    assert rows.rejection_rate["ols"] > 0.7
    latent = rows.loc[["2sls", "sam", "ml"]]
    assert (abs(latent.rejection_rate - 0.05) < 3.5 * latent.rejection_rate_mcse).all()
