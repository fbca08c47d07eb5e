"""What `fit` does with rows, groups, published moments and bad input."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import simstudy
from sem_cases import FOLDERS, case
from simstudy import InputError
from simstudy.cli import main

MODEL, DATA, _ = case("paper_easy")
VARIABLES = ["X1", "X2", "X3", "Y"]
FACTOR = "f =~ X1 + X2 + X3 + Y"
METHODS = [
    {"method": "ml"},
    {"method": "ml", "estimator": "mlm"},
    {"method": "ml", "estimator": "mlr", "missing": "fiml"},
    {"method": "2sls"},
    {"method": "2sls", "se": "hc0"},
    {"method": "ols"},
]


def fit(data=DATA, model=MODEL, **options):
    return simstudy.fit(data, model, **{"group": "G"} | options)


@pytest.mark.parametrize("options", METHODS, ids=lambda options: "-".join(options.values()))
@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_units_origins_and_row_order_change_no_test(options, seed):
    rng = np.random.default_rng(seed)
    data = case("missing_fiml").data
    scale = 10 ** rng.uniform(-4, 4, 4)
    if options["method"] == "ols":
        scale[:3] = scale[0]  # the composite is a plain mean
    moved = data.assign(**dict((data[VARIABLES] + rng.uniform(-500, 500, 4)) * scale))
    # The prediction intercepts are compared where the marker is 0, which a shift moves.
    options = options | {"wald": {"wald": ["d_beta1", *["d_tau2"] * (options["method"] != "ols")]}}
    before, after = fit(data, **options), fit(moved.sample(frac=1, random_state=rng), **options)
    assert after.status == before.status == "ok"
    np.testing.assert_allclose(after.tests, before.tests, rtol=1e-4, atol=1e-5)
    for index in {"cfi", "tli", "rmsea", "srmr"} & before.indices.keys():
        assert after.indices[index] == pytest.approx(before.indices[index], abs=1e-5)
    slopes = [name for name in ("l2", "b10", "b11") if name in before.estimates.index]
    np.testing.assert_allclose(
        *(f.estimates.loc[slopes, ["statistic", "standardized"]] for f in (before, after)),
        rtol=1e-3,
    )


def test_reference_group_can_be_set_and_is_printed():
    usual, turned = fit(), fit(reference=1)
    assert turned.estimates.estimate["d_tau2"] == pytest.approx(-usual.estimates.estimate["d_tau2"])
    assert "Reference: 1." in " ".join(str(turned).split())


def test_rows_left_out_are_counted_by_reason():
    data = DATA.astype(float)
    data.loc[:2, "G"], data.loc[2:6, "X2"], data.loc[9, VARIABLES] = np.nan, np.nan, np.nan
    listwise, fiml = fit(data), fit(data, missing="fiml")
    assert "Left out: 3 without a group, 5 with missing values." in listwise.notes
    assert "Left out: 3 without a group, 1 without any value." in fiml.notes
    assert (fiml.details["n"], fiml.details["n_left_out"]) == (len(data) - 4, 4)
    pd.testing.assert_frame_equal(listwise.estimates, fit(data.dropna()).estimates)


def test_order_chooses_among_the_groups():
    data = case("three_groups").data
    chosen = fit(data, order=["ref", "focal_b"])
    alone = fit(data[data.G != "focal_a"], reference="ref")
    pd.testing.assert_frame_equal(chosen.estimates, alone.estimates)


def test_column_that_syntax_cannot_name_answers_to_underscores():
    renamed = fit(DATA.rename(columns={"X2": "SAT-M"}), MODEL.replace("X2", "SAT_M"))
    np.testing.assert_allclose(renamed.tests, fit().tests)


def moments_table(ddof=1):
    """Lower triangles of correlations, as a paper prints them."""
    parts = []
    for group, rows in DATA.groupby("G")[VARIABLES]:
        margins = {"n": {"X1": len(rows)}, "Mean": rows.mean(), "SD": rows.std(ddof=ddof)}
        lower = rows.corr().where(np.tri(4, k=-1, dtype=bool))
        parts.append(pd.concat([pd.DataFrame(margins).T, lower]).assign(G=group))
    return pd.concat(parts).rename_axis("statistic").reset_index()


@pytest.mark.parametrize("method", ["ml", "2sls", "ols"])
def test_published_moments_give_the_results_of_the_rows(tmp_path, method):
    moments_table().to_csv(tmp_path / "moments.csv", index=False)
    by_group = {
        group: {"n": len(rows), "means": rows.mean(), "covariances": rows.cov()}
        for group, rows in DATA.groupby("G")[VARIABLES]
    }
    expected = fit(method=method)
    for ours in (
        fit(tmp_path / "moments.csv", method=method),
        fit(moments_table(ddof=0), method=method, divisor="n"),
        simstudy.fit(by_group, MODEL, method),
    ):
        pd.testing.assert_frame_equal(ours.estimates, expected.estimates)
        assert "divisor n" in ours.notes[-1]


def test_one_group_needs_no_means():
    rows = DATA[VARIABLES]
    given = {"n": len(rows), "covariances": rows.cov().to_numpy(), "variables": VARIABLES}
    np.testing.assert_allclose(simstudy.fit(given, FACTOR).tests, simstudy.fit(rows, FACTOR).tests)


def changed(table, row, column, value):
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (moments_table().drop(index=0), {}, "n in group '0' is missing"),
        (moments_table().drop(index=8), {}, "the mean of 'X1' in group '1' is missing"),
        (moments_table().drop(index=2), {}, "correlations in group '0' need a row 'sd'"),
        (changed(moments_table(), 5, "X2", np.nan), {}, "of 'X2' and 'X3' in group '0' is missing"),
        (changed(moments_table(), 3, "X2", 0.1), {}, "two values for 'X1' and 'X2'"),
        (changed(moments_table(), 4, "X1", -0.9), {}, "no data could have these correlations"),
        (changed(moments_table(), 1, "statistic", "meen"), {}, "did you mean 'mean'"),
        (moments_table(), {"group": None, "model": FACTOR}, "row 8 .* gives 'n' again"),
        (moments_table(), {"estimator": "mlm"}, "needs the data's rows"),
    ],
)
def test_bad_moments_are_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        fit(table, **options)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.rename(columns={"X2": "x2"}), [], "unknown column 'X2'; did you mean 'x2'"),
        (changed(DATA.astype(object), 6, "Y", "absent"), [], "'Y', row 7 (line 8): 'absent'"),
        (DATA.assign(X3=0.1), [], "'X3' is constant in group '0'"),
        (DATA.assign(X3=np.nan), [], "'X3' has no values"),
        (DATA.assign(X3=DATA.X1 - DATA.X2), [], "X1, X2, X3 are collinear in group '0'"),
        (DATA.assign(G="a"), [], "only one group, 'a'"),
        (DATA.groupby("G").head(4), [], "need more than the 4 usable rows in group '0'"),
        (DATA, ["--reference", "2"], "unknown level '2'"),
        (DATA, ["--se", "hc0"], "'se' is an option of 2sls and ols, not of ml"),
        (DATA, ["--method", "2sls", "--missing", "fiml"], "'missing' is an option of ml"),
        (DATA, ["--method", "2sls", "--instruments", "Y=X9"], "unknown variable 'X9'"),
        (DATA, ["--equal", "loading"], "'loadings'"),
        (DATA, ["--wald", "both=d_tau,d_beta0"], "did you mean 'd_tau2'"),
        (DATA, ["--alpha", "5"], "alpha must lie between 0 and 1"),
        (DATA, ["--by", "X1"], "no cohort can be fitted"),
        (DATA, ["--model", "absent.txt"], "no such model file"),
        (DATA, ["--out", "data.csv"], "exists already"),
    ],
)
def test_bad_input_exits_with_a_message(tmp_path, monkeypatch, data, options, message):
    monkeypatch.chdir(tmp_path)
    data.to_csv("data.csv", index=False)
    model = str(FOLDERS["paper_easy"] / "model.txt")
    result = CliRunner().invoke(
        main, ["fit", "data.csv", "--model", model, "--group", "G", *options]
    )
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_failed_fit_has_a_status_and_no_numbers():
    with pytest.warns(UserWarning, match="not_converged"):
        failed = fit(max_iterations=1)
    printed = json.loads(failed.to_json(), parse_constant=pytest.fail)
    assert printed["status"] == "not_converged"
    assert {row[key] for row in printed["estimates"] for key in ("estimate", "se", "p")} == {None}
    assert {row["p"] for row in printed["tests"]} == {None}
    assert "not_converged" in str(failed)


def test_improper_fit_names_its_negative_variance():
    model, data, expected = case("paper_heywood")
    row = next(p for p in expected["ml"][0]["parameters"] if p["lhs"] == p["rhs"] and p["est"] < 0)
    with pytest.warns(UserWarning, match=f"negative variance: {row['lhs']}~~"):
        assert "improper" in str(fit(data, model))


def test_labels_stay_text_in_a_notebook():
    shown = fit(DATA.assign(G=DATA.G.map({0: "<script>", 1: "b"})))._repr_html_()
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown


def test_first_stage_matches_statsmodels():
    model, data, _ = case("covariate")
    ours = fit(data, model, method="2sls").first_stage.set_index(["equation", "group"])
    for group, rows in data.groupby("G"):
        full, reduced = (smf.ols(f, rows).fit() for f in ("X1 ~ X2 + X3 + X4", "X1 ~ X4"))
        f, _, df = full.compare_f_test(reduced)
        found = ours.loc[("Y", str(group)), ["f", "df", "residual_df", "partial_r2"]].tolist()
        assert found == pytest.approx([f, df, full.df_resid, 1 - full.ssr / reduced.ssr])


def test_conditional_first_stage_follows_its_definition():
    data = pd.read_csv(FOLDERS["paper_easy"].parents[1] / "sem_assorted/data.csv")
    ours = simstudy.fit(data, "f =~ x1 + x2 + x3; h =~ x5 + x6 + x7; y1 ~ f + h", "2sls")
    instruments = "x2 + x3 + x6 + x7"
    data["fitted"] = smf.ols(f"x5 ~ {instruments}", data).fit().fittedvalues
    data["own"] = data.x1 - smf.ols("x1 ~ fitted", data).fit().params["fitted"] * data.x5
    f = smf.ols(f"own ~ {instruments}", data).fit().fvalue * 4 / 3
    assert ours.first_stage.query("equation == 'y1'").f.iloc[0] == pytest.approx(f)


def test_overridden_instruments_are_used_and_shown():
    ours = fit(method="2sls", instruments={"Y": "X3"})
    assert ours.instruments["Y"] == ("X3",)
    assert "sargan_Y" not in ours.tests.index
    s = DATA[DATA.G == 0].cov()
    assert ours.estimates.estimate["b10"] == pytest.approx(s.X3["Y"] / s.X3["X1"])


def test_standardised_2sls_estimates_recover_the_population():
    loadings = np.array([0.9, 0.8, 0.7, 0.6])
    correlations = np.where(np.eye(4), 1, np.outer(loadings, loadings))
    given = {"n": 500, "correlations": correlations, "sds": [1, 20, 3, 0.4], "variables": VARIABLES}
    ours = simstudy.fit(given, FACTOR, "2sls")
    np.testing.assert_allclose(ours.parameters.standardized, loadings)


def test_nested_fits_are_compared_only_on_the_same_data():
    larger, smaller = fit(model=FACTOR), fit(model=FACTOR, equal="loadings")
    test = simstudy.compare_fits(smaller, larger).tests.iloc[0]
    difference = smaller.indices["chisq"] - larger.indices["chisq"]
    assert (test.statistic, test.df) == pytest.approx((difference, 3))
    in_one_call = fit(model=FACTOR, compare={"metric": {"equal": "loadings"}})
    assert in_one_call.tests.statistic["metric"] == pytest.approx(difference)
    with pytest.raises(InputError, match="different data"):
        simstudy.compare_fits(larger, fit(DATA[1:], FACTOR, equal="loadings"))
    with pytest.raises(InputError, match="not nested"):
        simstudy.compare_fits(smaller, fit(model=FACTOR, equal="residuals"))


def test_ladder_and_compare_commands_give_the_same_metric_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)
    (tmp_path / "free.txt").write_text(FACTOR)
    (tmp_path / "equal.txt").write_text("f =~ X1 + c(a, a)*X2 + c(b, b)*X3 + c(y, y)*Y")
    shared = ["data.csv", "--model", "free.txt", "--group", "G", "--json"]
    ladder = CliRunner().invoke(main, ["invariance", *shared, "--out", "ladder.md"])
    compared = CliRunner().invoke(main, ["fit", *shared, "--compare", "equal.txt"])
    metric, test = json.loads(ladder.stdout)["tests"][0], json.loads(compared.stdout)["tests"][-1]
    assert (metric.pop("name"), test.pop("name")) == ("metric", "compare")
    assert test == pytest.approx(metric)
    assert f"{metric['statistic']:.3f}" in (tmp_path / "ladder.md").read_text()


def test_ladder_does_not_call_a_constrained_model_merely_configural():
    usual = simstudy.invariance(DATA, FACTOR, group="G").models
    ladder = simstudy.invariance(DATA, FACTOR, group="G", equal="loadings").models
    assert list(ladder.index) == ["configural = metric", "scalar", "strict"]
    np.testing.assert_allclose(ladder.chisq, usual.chisq[1:])


def test_just_identified_equations_say_why_they_have_no_test():
    exact = simstudy.fit(DATA, "f =~ X1 + X2 + X3", "2sls")
    assert exact.tests.empty
    assert "no J or Sargan test, since every equation is just identified" in " ".join(exact.notes)
    partly = simstudy.fit(DATA, "f =~ X1 + X2 + X3; Y ~ f", "2sls", instruments={"Y": "X2"})
    assert "no Sargan test for Y: each is just identified" in " ".join(partly.notes)


def test_stray_group_is_named_when_the_model_has_fewer():
    data = DATA.assign(G=["?", *DATA.G[1:]])
    with pytest.raises(InputError, match=r"groups '0', '1', '\?'.*c\(\) has 2 items"):
        fit(data)


def test_cohort_without_one_of_the_groups_says_so():
    data = pd.concat([DATA.assign(year=1), DATA[DATA.G == 0].assign(year=2)])
    with pytest.warns(UserWarning, match="'2' is left out: there are no usable rows in group '1'"):
        fit(data, by="year")


@pytest.mark.parametrize(
    ("options", "errors"), [({"se": "pooled"}, "nonrobust"), ({"se": "hc0"}, "HC0")]
)
def test_observed_test_takes_the_standard_errors_asked_for(options, errors):
    data = DATA.assign(score=DATA[VARIABLES[:3]].mean(axis=1), year=1)
    expected = smf.ols("Y ~ G * score", data).fit(cov_type=errors).bse["G:score"]
    roles = {"indicators": VARIABLES[:3], "criterion": "Y", "group": "G"}
    written = fit(data, method="2sls", by="year", **options).estimates.loc["1"]
    for found in (simstudy.mipi(data, **roles, **options).estimates, written):
        assert found.observed_se["d_beta1"] == pytest.approx(expected)


def test_fiml_keeps_rows_without_a_covariate_and_pairs_that_never_meet():
    data = DATA[VARIABLES].copy()
    data.loc[::2, "X2"], data.loc[1::2, "X3"], data.loc[::5, "X1"] = np.nan, np.nan, np.nan
    found = simstudy.fit(data, "f =~ Y + X2 + X3; f ~ X1", missing="fiml")
    assert (found.status, found.details["n"]) == ("ok", len(data))
    assert found.tests.df["chisq"] == 1  # 2, less the covariance of X2 and X3
