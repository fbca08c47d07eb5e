"""RMSEA's interval, and MLMV's scaled and shifted tests, against lavaan."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sem_cases import ml_options, sample_of
from simstudy import ML, InputError, Sample
from simstudy.core.sample import Rows
from simstudy.sem.fit_indices import Misfit, rmsea_limit
from support import DATA

FITS = json.loads((DATA / "scaled_tests/expected.json").read_text())["fits"]
MLMV = [fit for fit in FITS if "rival" in fit]
ROWS = pd.read_csv(DATA / "sem_assorted/data.csv")


def sample_for(fit):
    grouped = "group" in fit["options"]
    return sample_of(ROWS, "G", ["a", "b", "c"]) if grouped else sample_of(ROWS.drop(columns="G"))


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit["name"])
def test_the_test_and_the_indices_match_lavaan(fit):
    indices = {name: value for name, value in fit["indices"].items() if value != "NA"}
    found = ML(model=fit["model"], indices=list(indices), **ml_options(fit))(sample_for(fit))
    if fit["df"]:
        test = found.tests["chisq"]
        assert (test.statistic[0], test.df[0]) == pytest.approx((fit["chisq"], fit["df"]), rel=1e-4)
    for name, value in indices.items():
        assert found.columns()[f"estimate:{name}"][0] == pytest.approx(value, abs=2e-5), name


@pytest.mark.parametrize("fit", MLMV, ids=lambda fit: fit["name"])
def test_mlmvs_standard_errors_and_difference_test_match_lavaan(fit):
    rival = {key.removeprefix("group."): value for key, value in fit["rival"].items()}
    options = {"estimands": fit["names"], "compare": {"lr": rival}, **ml_options(fit)}
    found = ML(model=fit["model"], **options)(sample_for(fit))
    np.testing.assert_allclose(found.se[0], fit["se"], rtol=1e-3)
    assert found.tests["lr"].df[0] == fit["difference_df"]
    assert found.tests["lr"].statistic[0] == pytest.approx(fit["difference"], rel=1e-4)


def test_mlmvs_difference_test_ignores_the_order_of_the_models_and_their_signs():
    larger = "f =~ NA*x1 + x2 + x3 + x4 + x5; f ~~ 1*f"
    smaller = "f =~ NA*x5 + a*x4 + x3 + x2 + a*x1; f ~~ 1*f"
    sample = sample_of(ROWS.drop(columns="G"))
    method = ML(model=larger, estimator="mlmv", compare={"lr": {"model": smaller}})
    reverse = ML(model=smaller, estimator="mlmv", compare={"lr": {"model": larger}})
    solved = method.solve(sample, ())
    signs = np.array([[-1.0 if "=~" in name else 1 for name in solved.table.free_names]])
    expected = method(sample).tests["lr"].statistic
    assert expected > 0
    assert reverse(sample).tests["lr"].statistic == pytest.approx(expected)
    reflected = method.model_tests(solved.reflected(signs), sample)
    assert reflected["lr"].statistic == pytest.approx(expected)


def test_mlmvs_difference_test_survives_a_bound_that_binds():
    model, rng = "f =~ a + b + c + d", np.random.default_rng(3)
    values = rng.normal(size=(40, 60, 1)) + rng.normal(size=(40, 60, 4)) * [0, 1, 1, 1]
    rows = Rows(values, np.zeros((40, 60), int))
    sample = Sample(tuple("abcd"), replications=range(40), make_rows=lambda: rows)
    rivals = {"zero": {"model": model + "; a ~~ 0*a"}, "one": {"model": "f =~ a + 1*b + c + d"}}
    options = {"estimator": "mlmv", "bounds": "variances", "estimands": "a~~a"}
    found = ML(model=model, compare=rivals, **options)(sample)
    is_inside = found.estimate[:, 0] > 1e-6
    assert 0 < is_inside.sum() < 40
    assert np.isfinite(found.tests["one"].statistic).all()
    assert (found.tests["zero"].statistic[is_inside] > 0).all()
    assert not (found.tests["zero"].statistic[~is_inside] > 1).any()


def test_mlmv_refuses_what_it_cannot_test():
    model = "f =~ x1 + x2 + x3 + x4"
    with pytest.raises((InputError, ValueError), match="MLMV needs complete rows"):
        ML(model=model, estimator="MLMV", missing="fiml")
    method = ML(model=model, estimator="mlmv", compare={"lr": {"model": model + "; x1 ~ 1*1"}})
    with pytest.raises(InputError, match="set meanstructure"):
        method.check(method.table(1))


@pytest.mark.parametrize("information", ["expected", "observed"])
@pytest.mark.parametrize("estimator", ["mlm", "mlmv", "mlr"])
def test_nearly_collinear_variables_keep_their_scaling(estimator, information):
    """With their residuals free to covary, replacing x2 by x1 + x2 / 300 changes no test."""
    model = "f =~ x3 + x4 + x5 + x1 + x2; x1 ~~ x2; x6 ~~ f"
    method = ML(model=model, estimator=estimator, information=information)
    before = method.solve(sample_of(ROWS.drop(columns="G")), ())
    rows = ROWS.drop(columns="G").assign(x2=ROWS.x1 + ROWS.x2 / 300)
    assert method.solve(sample_of(rows), ()).scaling == pytest.approx(before.scaling, rel=1e-4)


@given(st.floats(0.01, 1e5), st.integers(1, 2000), st.sampled_from([0.05, 0.95]))
def test_a_limit_puts_the_statistic_at_its_quantile(chisq, df, quantile):
    misfit = Misfit(np.array([chisq, np.nan]), np.full(2, float(df)))
    limit, failed = rmsea_limit(misfit, np.full(2, 500), 2, quantile)
    assert np.isnan(failed)
    if limit:
        assert stats.ncx2.cdf(chisq, df, limit**2 * 250 * df) == pytest.approx(quantile, abs=1e-5)
    else:
        assert stats.chi2.cdf(chisq, df) <= quantile


@pytest.mark.parametrize("units", [1, 1000])
@pytest.mark.parametrize("information", ["expected", "observed"])
def test_a_constraint_that_never_binds_changes_no_robust_result(information, units):
    """With a constraint, the difference test goes through whole matrices instead of groups."""
    rows = ROWS.assign(x2=ROWS.x2 * units, x3=ROWS.x3 / units)
    sample, model = sample_of(rows, "G", ["a", "b", "c"]), "f =~ x1 + x2 + x3 + x4; f ~ z1"
    options = {"estimator": "mlmv", "information": information, "equal": "loadings"}
    options |= {"compare": {"scalar": {"equal": ["loadings", "intercepts"]}}}
    by_group = ML(model=model, **options)(sample)
    whole = ML(model=model, bounds="variances", **options)(sample)
    np.testing.assert_allclose(by_group.se, whole.se, rtol=1e-7)
    for name in "chisq", "scalar":
        assert by_group.tests[name].statistic == pytest.approx(whole.tests[name].statistic)
