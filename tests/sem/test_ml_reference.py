"""ML against lavaan. The tolerances are explained in tests/data/sem/README.md."""

import json

import numpy as np
import pandas as pd
import pytest

from sem_cases import FOLDERS, case, ml_options, sample_of
from simstudy import ML, Status
from support import DATA, assert_close

ASSORTED = json.loads((DATA / "sem_assorted/expected.json").read_text())
FITS = [
    pytest.param(name, fit, id=f"{name}-{fit['name']}")
    for name in FOLDERS
    for fit in case(name).expected["ml"]
    if name != "paper_nonconverged"
]


def parameter_name(row):
    suffix = f".g{row['group']}" if row["group"] > 1 else ""
    return f"{row['lhs']}{row['op']}{row['rhs']}{suffix}"


@pytest.mark.parametrize(("name", "fit"), FITS)
def test_reference_case_matches_lavaan(name, fit):
    reference = case(name)
    assert_matches(ML(model=reference.model, **ml_options(fit)), reference.sample, fit)


@pytest.mark.parametrize("fit", ASSORTED["ml"], ids=lambda fit: fit["name"])
def test_other_kinds_of_model_match_lavaan(fit):
    data = pd.read_csv(DATA / "sem_assorted/data.csv")
    grouped = "group" in fit["options"]
    sample = sample_of(data, "G", ["a", "b", "c"]) if grouped else sample_of(data.drop(columns="G"))
    assert_matches(ML(model=fit["model"], **ml_options(fit)), sample, fit)


def assert_matches(method, sample, fit):
    table = method.table(len(sample.groups))
    method.check(table)
    rows = [row for row in fit["parameters"] if row["lhs"] not in table.covariates]
    names = [parameter_name(row) for row in rows] + [row["name"] for row in fit["defined"]]
    est, se = np.array([[row["est"], row["se"]] for row in rows + fit["defined"]]).T

    solved = method.solve(sample, names)
    ours = solved.estimates(names)

    assert len(table.parameters) == len(fit["parameters"])
    assert ours.status[0] == (Status.OK if fit["post_check"] else Status.IMPROPER)
    assert solved.data.moments.counts[0].tolist() == np.atleast_1d(fit["n_per_group"]).tolist()
    assert (abs(ours.estimate[0] - est) <= 0.001 * se).all()
    assert_close(ours.se[0], se, rtol=0.001)

    theirs, indices = fit["fit"], method.fit_indices(solved, sample)
    assert (table.df, indices["npar"][0]) == (theirs["df"], theirs["npar"])
    assert solved.chisq[0] == pytest.approx(theirs["chisq"], abs=1e-4)
    assert indices["loglik"][0] == pytest.approx(theirs["loglik"], abs=1e-4)
    assert solved.scaling[0] == pytest.approx(theirs.get("scaling_factor", 1), abs=1e-4)
    for index in ("aic", "bic", "srmr", "cfi", "rmsea", "tli"):
        key = f"{index}_robust" if method.estimator != "ml" and index[-1] in "ia" else index
        if theirs.get(key) is not None:
            assert indices[index][0] == pytest.approx(theirs[key], abs=2e-4), index
    if wald := fit.get("wald_all_defined_zero"):
        test = solved.wald(table.defined)
        assert (test.statistic[0], test.df[0]) == pytest.approx(
            (wald["chisq"], wald["df"]), rel=0.002
        )


def test_sample_without_a_proper_maximum_is_not_reported_as_ok():
    reference = case("paper_nonconverged")
    ours = ML(model=reference.model)(reference.sample)
    assert ours.status[0] != Status.OK
    if ours.status[0] == Status.IMPROPER:
        chisq = reference.expected["ml"][1]["fit"]["chisq"]
        assert ours.tests["chisq"].statistic[0] == pytest.approx(chisq, abs=1e-4)
    else:
        assert np.isnan(ours.estimate).all()
