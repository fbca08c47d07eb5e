"""MI&PI without syntax, and cohort by cohort."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner

import simstudy
from sem_cases import case
from simstudy import InputError
from simstudy.cli import main
from simstudy.real_data import dataset

COHORTS = simstudy.synthetic_cohorts(8)
TESTS = ["reading", "writing", "math"]
ROLES = {"indicators": TESTS, "criterion": "gpa", "group": "group", "test": "math"}
PAPER = {"indicators": ["X2", "X1", "X3"], "criterion": "Y", "group": "G", "test": "X2"}


@pytest.mark.parametrize(
    ("name", "options"),
    [("sat_scale", {}), ("covariate", {"covariates": "X4"}), ("three_groups", {})],
)
def test_differences_match_lavaan_on_the_written_model(name, options):
    _, data, expected = case(name)
    options = options | {"order": expected["group_order"], "method": "ml", "center": False}
    ours = simstudy.mipi(data, **PAPER, **options).estimates
    theirs = pd.DataFrame(expected["ml"][0]["defined"])
    assert (abs(ours.estimate.to_numpy() - theirs.est) < 0.001 * theirs.se).all()
    np.testing.assert_allclose(ours.se, theirs.se, rtol=0.001)


@pytest.mark.parametrize(("observed", "terms"), [("composite", "m"), ("scores", "X1 + X2 + X3")])
def test_observed_test_is_the_usual_regression_on_centred_scores(observed, terms):
    data = case("sat_scale").data
    ours = simstudy.mipi(data, **PAPER, observed=observed, se="pooled").estimates.loc["d_beta0"]
    centred = data - data[data.G == 0].mean()
    theirs = smf.ols(f"Y ~ G * ({terms})", centred.eval("m = (X1 + X2 + X3) / 3")).fit()
    found = ours.observed_estimate, ours.observed_se, ours.observed_p
    assert found == pytest.approx((theirs.params["G"], theirs.bse["G"], theirs.pvalues["G"]))


def test_centred_tests_do_not_depend_on_the_scores_origin_or_names():
    data = case("sat_scale").data
    moved = data.assign(X1=data.X1 - 500, X2=data.X2 + 7).rename(columns={"X2": "SAT M", "Y": "xi"})
    roles = PAPER | {"indicators": ["SAT M", "X1", "X3"], "test": "SAT M", "criterion": "xi"}
    before, after = simstudy.mipi(data, **PAPER), simstudy.mipi(moved, **roles)
    np.testing.assert_allclose(
        after.estimates[["p", "observed_p"]], before.estimates[["p", "observed_p"]]
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"se": "hc0"}, {"method": "ml"}, {"method": "ml", "missing": "fiml", "estimator": "mlr"}],
    ids=str,
)
def test_batch_of_cohorts_matches_single_fits(monkeypatch, options):
    monkeypatch.setattr(dataset, "_BATCH_NUMBERS", 30_000)  # several batches of unequal cohorts
    data = COHORTS.sample(frac=1, random_state=0)
    data["writing"] = data.writing.mask(np.arange(len(data)) % 11 == 0)
    batch = simstudy.mipi(data, **ROLES, by="college", **options)
    columns = ["estimate", "se", "p", "in_sd", "observed_estimate", "observed_p"]
    for college, rows in data.groupby("college"):
        single = simstudy.mipi(rows, **ROLES, **options)
        ours = batch.estimates.loc[college].loc[single.estimates.index, columns]
        np.testing.assert_allclose(ours, single.estimates[columns], rtol=1e-6)
        np.testing.assert_allclose(batch.tests.loc[college], single.tests, rtol=1e-6)
        if single.latent.indices:
            assert batch.cohorts.rmsea[college] == pytest.approx(single.latent.indices["rmsea"])


def test_summary_counts_as_the_case_study_does():
    data = simstudy.synthetic_cohorts(60)
    ours = simstudy.mipi(data, **ROLES, by="college")
    math, gpa = (ours.estimates.xs(name, level="name") for name in ("d_tau_math", "d_beta0"))
    pooled = data.groupby("college").apply(lambda d: smf.ols("math ~ group", d).fit().scale ** 0.5)
    found = ours.summary.loc["d_tau_math"]
    assert found.rejecting_at_01 == (math.p < 0.01).mean()
    assert found.mean_in_sd == pytest.approx((math.estimate / pooled).mean())
    assert abs(found["mean"] + 25) < 3 * found.sd / 60**0.5
    significant, found = gpa[gpa.observed_p < 0.05], ours.summary.loc["d_beta0"]
    assert found.observed_significant == len(significant)
    assert found.vanishing == (significant.p >= 0.05).sum() > 0


def test_written_model_gets_the_same_summary_by_cohort():
    model = case("paper_easy").model
    data = COHORTS.rename(columns={"reading": "X1", "math": "X2", "writing": "X3", "gpa": "Y"})
    written = simstudy.fit(data, model, "2sls", group="group", by="college").summary
    named = simstudy.mipi(COHORTS, **ROLES, by="college", center=False).summary
    np.testing.assert_allclose(written.select_dtypes("number"), named.select_dtypes("number"))


def test_cohort_that_cannot_be_fitted_is_reported_and_the_rest_go_on(tmp_path):
    data = COHORTS.drop(COHORTS.query("college == 'synthetic2' and group == 'focal'").index[3:])
    data = data.query("college != 'synthetic3' or group == 'reference'")
    data = data.assign(gpa=data.gpa.mask(data.college == "synthetic5", 4))
    data.to_csv(tmp_path / "a.csv", index=False)
    words = ["mipi", str(tmp_path / "a.csv"), "--indicators", ",".join(TESTS), "--criterion", "gpa"]
    words += ["--group", "group", "--test", "math", "--by", "college"]
    with pytest.warns(UserWarning, match="is left out"):
        printed, shown = (CliRunner().invoke(main, words + extra) for extra in (["--json"], []))
    found = json.loads(printed.stdout, parse_constant=pytest.fail)
    statuses = [cohort["status"] for cohort in found["cohorts"]]
    assert statuses == ["ok", "too_small", "too_small", "ok", "singular", "ok", "ok", "ok"]
    assert {row["cohorts"] for row in found["summary"]} == {5}
    assert "the 3 usable rows in group 'focal'" in " ".join(shown.stdout.split())


def test_published_moments_of_cohorts_give_the_results_of_their_rows():
    cells = COHORTS.groupby(["college", "group"])[[*TESTS, "gpa"]]
    margins = pd.concat({"n": cells.count(), "mean": cells.mean()}, names=["statistic"])
    matrices = cells.cov().rename_axis(["college", "group", "statistic"])
    moments = pd.concat([margins.reset_index(), matrices.reset_index()])
    ours, expected = (simstudy.mipi(d, **ROLES, by="college") for d in (moments, COHORTS))
    pd.testing.assert_frame_equal(ours.summary, expected.summary)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test": TESTS}, "one indicator must stay untested"),
        ({"test": "maths"}, "did you mean 'math'"),
        ({"criterion": "math"}, "'math' is named twice"),
        ({"criterion": "GPA"}, "did you mean 'gpa'"),
        ({"group": None}, "name the column of the groups"),
    ],
)
def test_bad_roles_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        simstudy.mipi(COHORTS, **ROLES | changes)
