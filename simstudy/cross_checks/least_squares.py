"""2SLS and OLS again, by statsmodels, from the rows.

Each equation is fitted by itself, so there are no covariances between equations.
"""

from typing import Any

import numpy as np
from statsmodels.regression import linear_model
from statsmodels.sandbox.regression.gmm import IV2SLS

from simstudy.core.estimates import Estimates
from simstudy.core.sample import Sample
from simstudy.cross_checks.refit import Refit, Uncheckable, complete_rows
from simstudy.sem.ols import OLS
from simstudy.sem.slopes import free_parameters
from simstudy.sem.table import ParameterTable
from simstudy.sem.tsls import TSLS
from simstudy.sem.tsls.equations import Equation


def ordinary(method: OLS, sample: Sample, _stored: Estimates) -> Refit:
    if method.scores != "mean":
        raise Uncheckable("statsmodels has no factor scores of a confirmatory model")
    table = method.table(len(sample.groups))
    values, group = complete_rows(method.variables(table), sample)
    _, weights, equations = method.regressions(table)
    x, fits = np.column_stack([values @ weights.T, np.ones(len(values))]), []
    for equation in equations:
        y, regressors = _sides(equation, x, group)
        fitted = linear_model.OLS(y, regressors).fit()
        fits.append((equation, fitted.params, _covariance(method.se, fitted, regressors, group)))
    return _assembled(table, fits, {})


def two_stage(method: TSLS, sample: Sample, _stored: Estimates) -> Refit:
    table = method.table(len(sample.groups))
    values, group = complete_rows(method.variables(table), sample)
    x, fits, sargan = np.column_stack([values, np.ones(len(values))]), [], {}
    wanted = free_parameters(table, method.names_needed(table))
    for equation in method.equations_for(table, wanted):
        y, regressors = _sides(equation, x, group)
        own = x[:, [*map(method.variables(table).index, equation.instruments), -1]]
        instruments = np.hstack([own * (group == g)[:, None] for g in range(table.groups)])
        fitted = IV2SLS(y, regressors, instruments).fit()
        covariance = _covariance(method.se, fitted, fitted.exog_hat, group)
        if method.se == "pooled":  # statsmodels divides by n - k, and the paper's 2SLS by n
            covariance = covariance * (fitted.df_resid / len(y))
        fits.append((equation, fitted.params, covariance))
        if equation.df:
            variances = np.full(len(y), np.mean(fitted.resid**2))
            if table.groups > 1 and method.se != "pooled":
                variances = _group_variances(fitted.resid, fitted.exog_hat, group)
            sargan[f"sargan_{equation.name}"] = _j(y, regressors, instruments, np.sqrt(variances))
    if sargan and method.se == "pooled":
        sargan["j_sum"] = sum(sargan.values())
    return _assembled(table, fits, sargan)


def _sides(equation: Equation, x: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An equation's outcome and regressors."""
    y = np.einsum("ni,ni->n", x, equation.outcome[group])
    return y, np.einsum("ni,kni->nk", x, equation.regressors[:, group])


def _assembled(table: ParameterTable, fits: list[Any], tests: dict[str, float]) -> Refit:
    """A coefficient that is no parameter has the index -1, and falls into a spare last place."""
    theta, covariance = np.full(table.size + 1, np.nan), np.full((table.size + 1,) * 2, np.nan)
    for equation, coefficients, own in fits:
        at = list(equation.parameters)
        theta[at], covariance[np.ix_(at, at)] = coefficients, own
    return Refit(theta[:-1], covariance[:-1, :-1], tests)


def _j(y: np.ndarray, regressors: np.ndarray, instruments: np.ndarray, sd: np.ndarray) -> float:
    """What the instruments explain of the residuals, with each row over its residual `sd`."""
    residuals = IV2SLS(y / sd, regressors / sd[:, None], instruments).fit().resid
    return linear_model.OLS(residuals, instruments, hasconst=False).fit().ess


def _covariance(se: str, fitted: Any, projected: np.ndarray, group: np.ndarray) -> np.ndarray:
    if se == "pooled":
        return fitted.cov_params()
    second_stage = linear_model.OLS(fitted.resid + projected @ fitted.params, projected).fit()
    if se == "hc0":
        return second_stage.cov_HC0
    influence = second_stage.model.pinv_wexog
    return influence * _group_variances(fitted.resid, projected, group) @ influence.T


def _group_variances(residuals: np.ndarray, projected: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each row, its group's residual variance, on the group's rows less their leverage."""
    leverage = linear_model.OLS(residuals, projected).fit().get_influence().hat_matrix_diag
    return (np.bincount(group, residuals**2) / np.bincount(group, 1 - leverage))[group]
