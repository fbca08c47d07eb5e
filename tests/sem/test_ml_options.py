"""Every combination of estimator, missing values and information, against lavaan."""

import json

import numpy as np
import pandas as pd
import pytest

import simstudy
from sem_cases import case, ml_options, sample_of
from simstudy import ML
from support import DATA, assert_close, needs_shared

FITS = json.loads((DATA / "sem_options/expected.json").read_text())["fits"]
ROWS = pd.read_csv(DATA / "sem_assorted/data.csv")


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit["name"])
def test_options_match_lavaan(fit):
    grouped = "group" in fit["options"]
    sample = sample_of(ROWS, "G", ["a", "b", "c"]) if grouped else sample_of(ROWS.drop(columns="G"))
    method = ML(model=fit["model"], **ml_options(fit))
    solved = method.solve(sample, fit["names"])
    ours, indices = solved.estimates(fit["names"]), method.fit_indices(solved, sample)

    assert solved.data.moments.counts.sum() == fit["n"]
    assert (abs(ours.estimate[0] - fit["est"]) <= 0.001 * np.array(fit["se"])).all()
    assert_close(ours.se[0], fit["se"], rtol=0.001)
    assert ours.tests["chisq"].df[0] == fit["df"]
    assert ours.tests["chisq"].statistic[0] == pytest.approx(fit["chisq"], rel=1e-4)
    # With a missing covariate, lavaan's conditional fit holds the covariates' moments at their
    # saturated estimates, where ours estimates them with the model. That moves it a little.
    slack = 10 if fit["name"].startswith("missing_covariate") and "missing" in fit["options"] else 1
    assert indices["npar"][0] == fit["npar"]
    assert indices["loglik"][0] == pytest.approx(fit["loglik"], abs=5e-4 * slack)
    for name, value in fit["indices"].items():
        expected = np.nan if value == "NA" else value
        assert indices[name][0] == pytest.approx(expected, abs=2e-5 * slack, nan_ok=True), name


@needs_shared
def test_partial_frees_a_markers_loading_as_in_lavaan():
    model, data, expected = case("holzinger_swineford")
    options = {"group": expected["group_column"], "equal": ["loadings", "intercepts"]}
    test = simstudy.fit(data, model, partial="visual=~x1", **options).tests.loc["chisq"]
    assert (test.statistic, test.df) == pytest.approx((162.15, 59), abs=0.005)


def test_real_data_keep_the_rows_that_lack_a_covariate():
    theirs = next(fit for fit in FITS if fit["name"] == "missing_covariate-ML-ml-observed")
    ours = simstudy.fit(ROWS, theirs["model"], missing="fiml")
    assert (ours.details["n"], ours.details["n_left_out"]) == (theirs["n"], 0)
    assert ours.tests.statistic["chisq"] == pytest.approx(theirs["chisq"], rel=1e-4)
