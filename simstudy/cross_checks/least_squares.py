"""2SLS and OLS again, by statsmodels, from the rows."""

from typing import Any

import numpy as np
from statsmodels.regression import linear_model
from statsmodels.sandbox.regression.gmm import IV2SLS

from simstudy.cross_checks.refit import Refit
from simstudy.sem.method import free_parameters
from simstudy.sem.ols import OLS
from simstudy.sem.table import ParameterTable
from simstudy.sem.tsls import TSLS
from simstudy.sem.tsls.equations import Equation, equations_of


def refit(
    method: TSLS | OLS, table: ParameterTable, values: np.ndarray, group: np.ndarray
) -> Refit:
    """Each equation by itself, so there are no covariances between equations."""
    variables = table.layout.observed
    if isinstance(method, OLS):
        variables, weights, equations = method.regressions(table)
        values = values @ weights.T
    else:
        wanted = free_parameters(table, method.names_needed(table))
        equations = equations_of(table, method.instruments, wanted)
    x = np.column_stack([values, np.ones(len(values))])
    theta, covariance = np.full(table.size + 1, np.nan), np.full((table.size + 1,) * 2, np.nan)
    sargan = {}
    for equation in equations:
        y = np.einsum("ni,ni->n", x, equation.outcome[group])
        regressors = np.einsum("ni,kni->nk", x, equation.regressors[:, group])
        if isinstance(method, OLS):
            fitted, projected = linear_model.OLS(y, regressors).fit(), regressors
        else:
            instruments = _instruments(equation, variables, x, group)
            fitted = IV2SLS(y, regressors, instruments).fit()
            projected = fitted.exog_hat
            if equation.df:
                variances = np.full(len(y), np.mean(fitted.resid**2))
                if table.groups > 1 and method.se != "pooled":
                    variances = _group_variances(fitted.resid, projected, group)
                sd = np.sqrt(variances)
                sargan[f"sargan_{equation.name}"] = _j(y, regressors, instruments, sd)
        at = list(equation.parameters)
        theta[at] = fitted.params
        covariance[np.ix_(at, at)] = _covariance(method, fitted, projected, group)
    summed = {"j_sum": sum(sargan.values())} if sargan and method.se == "pooled" else {}
    return Refit(theta[:-1], covariance[:-1, :-1], sargan | summed)


def _j(y: np.ndarray, regressors: np.ndarray, instruments: np.ndarray, sd: np.ndarray) -> float:
    """What the instruments explain of the residuals, with each row over its residual `sd`."""
    residuals = IV2SLS(y / sd, regressors / sd[:, None], instruments).fit().resid
    return linear_model.OLS(residuals, instruments, hasconst=False).fit().ess


def _instruments(
    equation: Equation, variables: tuple[str, ...], x: np.ndarray, group: np.ndarray
) -> np.ndarray:
    own = x[:, [*map(variables.index, equation.instruments), -1]]
    return np.hstack([own * (group == g)[:, None] for g in range(len(equation.outcome))])


def _covariance(
    method: TSLS | OLS, fitted: Any, projected: np.ndarray, group: np.ndarray
) -> np.ndarray:
    if method.se == "pooled":  # statsmodels divides by n - k, and the paper's 2SLS by n
        return fitted.cov_params() * (
            1 if isinstance(method, OLS) else fitted.df_resid / len(group)
        )
    second_stage = linear_model.OLS(fitted.resid + projected @ fitted.params, projected).fit()
    if method.se == "hc0":
        return second_stage.cov_HC0
    influence = second_stage.model.pinv_wexog
    return influence * _group_variances(fitted.resid, projected, group) @ influence.T


def _group_variances(residuals: np.ndarray, projected: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each row, its group's residual variance, on the group's rows less their leverage."""
    leverage = linear_model.OLS(residuals, projected).fit().get_influence().hat_matrix_diag
    return (np.bincount(group, residuals**2) / np.bincount(group, 1 - leverage))[group]
