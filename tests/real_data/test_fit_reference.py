"""The reference fits of lavaan and AER, through the command line and `simstudy.fit`."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import simstudy
from sem_cases import FOLDERS, case, ml_options
from simstudy.cli import main
from support import DATA

pytestmark = pytest.mark.filterwarnings("ignore:the fit has")

PUBLISHED = [name for name in FOLDERS if name != "sem_assorted"]
FITS = [
    pytest.param(name, fit, id=f"{name}-{fit['name']}")
    for name in PUBLISHED
    for fit in case(name).expected["ml"]
    if name != "paper_nonconverged"
]


def fitted(name, *options, model=None):
    expected, folder = case(name).expected, FOLDERS[name]
    words = ["fit", folder / "data.csv", "--model", model or folder / "model.txt", "--json"]
    if expected["group_column"]:
        words += ["--group", expected["group_column"], "--order", ",".join(expected["group_order"])]
    result = CliRunner().invoke(main, [*map(str, words), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def by_name(rows):
    return {row["name"]: row for row in rows}


def lavaan_name(row):
    return f"{row['lhs']}{row['op']}{row['rhs']}" + f".g{row['group']}" * (row["group"] > 1)


@pytest.mark.parametrize(("name", "fit"), FITS)
def test_command_matches_lavaan(name, fit):
    options = []
    for key, value in ml_options(fit).items():
        if value:
            items = [] if value is True else [value if isinstance(value, str) else ",".join(value)]
            options += [f"--{key}", *items]
    ours = fitted(name, "--method", "ml", *options)

    assert ours["status"] == ("ok" if fit["post_check"] else "improper")
    assert ours["n"] == np.sum(fit["n_per_group"])
    rows = by_name(ours["parameters"]) | by_name(ours["estimates"])
    for theirs in fit["parameters"] + fit["defined"]:
        row = rows[theirs.get("name") or lavaan_name(theirs)]
        assert abs(row["estimate"] - theirs["est"]) <= 0.001 * theirs["se"]
        assert (row["se"] or 0) == pytest.approx(theirs["se"], rel=0.001)
    theirs, tests = fit["fit"], by_name(ours["tests"])
    robust = "chisq_scaled" in theirs
    assert tests["chisq"]["df"] == theirs["df"]
    chisq = theirs["chisq_scaled" if robust else "chisq"]
    assert tests["chisq"]["statistic"] == pytest.approx(chisq, abs=1e-4)
    for key in ("chisq", "loglik", "npar", "srmr", "cfi", "rmsea", *["tli"] * (not robust)):
        value = theirs[f"{key}_robust" if robust and key in ("cfi", "rmsea") else key]
        assert ours["fit"][key] == pytest.approx(value, abs=1e-4)
    for key in ("aic", "bic"):
        assert ours["fit"][key] == pytest.approx(theirs[key], abs=2e-4)
    if wald := fit.get("wald_all_defined_zero"):
        assert tests["wald"]["statistic"] == pytest.approx(wald["chisq"], rel=0.002)


def test_sample_without_a_proper_maximum_is_flagged():
    ours, better = fitted("paper_nonconverged"), case("paper_nonconverged").expected["ml"][1]
    assert ours["status"] in ("improper", "not_converged")
    if ours["status"] == "improper":
        assert ours["fit"]["chisq"] == pytest.approx(better["fit"]["chisq"], abs=1e-4)
    else:
        assert {row["estimate"] for row in ours["estimates"]} == {None}


def contrast(term, outcome, parameters, latent_of, groups):
    """A term of R's regression, as an expression in our parameters' labels."""
    factors = term.split(":")
    group = next((f.split("==")[1] for f in factors if "==" in f), groups[0])
    variable = next((f for f in factors if "==" not in f), "1")
    rhs, lhs = latent_of.get(variable, variable), latent_of.get(outcome, outcome)
    rows = [p for p in parameters if {p["lhs"], p["rhs"]} == {lhs, rhs}]
    own = {p["group"]: p["name"] for p in rows}
    return (own[group], own[groups[0]]) if "==" in term else (own[group],)


@pytest.mark.parametrize("name", [name for name in PUBLISHED if case(name).expected["tsls"]])
@pytest.mark.parametrize(("se", "key"), [("pooled", "se"), ("hc0", "se_hc0")])
def test_command_matches_aer(name, se, key):
    reference = case(name)
    expected, model = reference.expected["tsls"], reference.model
    if name == "political_democracy":  # markers carry the origin, so constants are parameters
        model += "\nx1 + y1 + y5 ~ 0*1\nind60 + dem60 + dem65 ~ 1"
    pairs = re.findall(r"c\((\w+), (\w+)\)", model)
    model += "".join(f"\n{b}_less_{a} := {b} - {a}" for a, b in pairs if a != b)
    ours = fitted(name, "--method", "2sls", "--se", se, model=model)
    rows, groups = by_name(ours["parameters"]), ours.get("groups", ["all"])
    markers = {p["rhs"]: p["lhs"] for p in rows.values() if p["op"] == "=~" and not p["free"]}
    defined = [(row["estimate"], row["se"]) for row in ours["estimates"]]

    for theirs in expected["equations"]:
        equation = markers.get(theirs["outcome"], theirs["outcome"])
        assert set(ours["instruments"][equation]) == set(theirs["instruments"]) & {*reference.data}
        for term, *numbers in zip(theirs["regressors"], theirs["est"], theirs[key], strict=True):
            names = contrast(term, theirs["outcome"], rows.values(), markers, groups)
            if len(names) == 1:
                found = rows[names[0]]["estimate"], rows[names[0]]["se"]
            else:  # a difference, which the model defines
                difference = rows[names[0]]["estimate"] - rows[names[1]]["estimate"]
                found = min(defined, key=lambda pair: abs(pair[0] - difference))
            assert found == pytest.approx(tuple(numbers), rel=1e-7)
        if theirs["df"] and (se == "pooled" or len(groups) == 1):
            test = by_name(ours["tests"])[f"sargan_{equation}"]
            assert test["statistic"] == pytest.approx(theirs["sargan"], rel=1e-7)
    if se == "pooled":
        total = by_name(ours["tests"])["j_sum"]
        assert (total["statistic"], total["df"]) == pytest.approx(
            (expected["total"]["sargan"], expected["total"]["df"]), rel=1e-7
        )


EXTRAS = json.loads((DATA / "real_data/expected.json").read_text())
ASSORTED = DATA / "sem_assorted/data.csv"


def test_standardised_estimates_match_lavaan():
    theirs = EXTRAS["standardized"]
    ours = simstudy.fit(ASSORTED, theirs["model"], group="G", equal="loadings")
    found = dict(ours.estimates.standardized) | dict(ours.parameters.standardized)
    for row in theirs["rows"]:
        name = row["lhs"] if row["op"] == ":=" else lavaan_name(row)
        assert found[name] == pytest.approx(row["std"], abs=1e-4), name


@pytest.mark.parametrize("estimator", ["ml", "mlm", "mlr"])
def test_ladder_matches_lavaan(estimator):
    theirs = EXTRAS["ladder"]
    options = {"group": "G", "estimator": estimator, "partial": "x2~1"}
    ours = simstudy.invariance(ASSORTED, theirs["model"], **options)
    assert list(ours.models.index) == ["configural", "metric", "scalar", "strict"]
    np.testing.assert_allclose(ours.tests.statistic, theirs[estimator]["statistic"], atol=2e-3)
    assert ours.tests.df.tolist() == theirs[estimator]["df"]
