"""2SLS against AER and sandwich, on the instruments that MIIVsem finds."""

import numpy as np
import pytest

from sem_cases import FOLDERS, case
from simstudy import TSLS
from support import assert_close

CASES = [name for name in FOLDERS if case(name).expected["tsls"]]


def contrasts(regressors, equation, variables, groups):
    """The matrix from our coefficients, one for each group, to R's treatment contrasts."""
    forms = np.zeros((len(regressors), len(groups), len(variables) + 1))
    for form, term in zip(forms, regressors, strict=True):
        variable = next((variables.index(f) for f in term.split(":") if f in variables), -1)
        form[groups.index(term.split("==")[1]) if "==" in term else slice(None), variable] = 1
    ours = equation.regressors.reshape(len(forms), -1)
    matrix, residual, *_ = np.linalg.lstsq(forms.reshape(len(forms), -1).T, ours.T)
    assert residual.sum() < 1e-20
    return matrix


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("se", "key"), [("pooled", "se"), ("hc0", "se_hc0")])
def test_equations_match_aer(name, se, key):
    reference = case(name)
    sample, model, expected = reference.sample, reference.model, reference.expected["tsls"]
    if name == "political_democracy":  # markers carry the origin, so constants are parameters
        model += "\nx1 + y1 + y5 ~ 0*1\nind60 + dem60 + dem65 ~ 1"
    method = TSLS(model=model, se=se)
    table = method.table(len(sample.groups))
    solved = method.solve(sample, method.estimable(table))
    variables = table.layout.observed
    by_outcome = {variables[e.outcome[0].argmax()]: e for e in solved.equations}
    assert len(by_outcome) == len(expected["equations"])

    for theirs in expected["equations"]:
        equation = by_outcome[theirs["outcome"]]
        assert set(equation.instruments) == set(theirs["instruments"]) & set(variables)
        to_r = contrasts(theirs["regressors"], equation, variables, sample.groups)
        at = [solved.wanted.index(free) for free in equation.parameters]
        covariance = to_r @ solved.parts[0].sum(axis=0)[np.ix_(at, at)] @ to_r.T
        estimates = to_r @ solved.theta[0, list(equation.parameters)]
        assert_close(estimates, theirs["est"], rtol=1e-7)
        assert_close(np.sqrt(covariance.diagonal()), theirs[key], rtol=1e-7)
        assert equation.df == theirs["df"]
        if equation.df and se == "pooled":
            statistic = solved.tests[f"sargan_{equation.name}"].statistic[0]
            assert statistic == pytest.approx(theirs["sargan"], rel=1e-7)
    assert ("j_sum" in solved.tests) == (se == "pooled")
    if total := solved.tests.get("j_sum"):
        assert total.statistic[0] == pytest.approx(expected["total"]["sargan"], rel=1e-7)
        assert total.df[0] == expected["total"]["df"]
