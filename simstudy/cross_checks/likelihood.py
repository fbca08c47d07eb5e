"""ML again, with semopy's likelihood, gradient and information, and scipy's optimiser.

semopy fits one group, so each group gets its own model and their objectives are added. Means
enter as paths from a constant variable, with cross-products in place of covariances.
"""

import numpy as np
import pandas as pd
import semopy
from scipy.optimize import minimize
from statsmodels.tools.numdiff import approx_fprime

from simstudy.core.estimates import Estimates
from simstudy.core.sample import Sample
from simstudy.cross_checks.refit import Refit, Uncheckable, complete_rows, gaps_between
from simstudy.sem.ml import ML
from simstudy.sem.ml.start import starting_values
from simstudy.sem.table import ParameterTable

MOST_PARAMETERS = 400  # semopy's information takes minutes beyond that
_CONVERGED = 1e-6  # g'I^-1 g: within 0.001 standard errors of the maximum
_MARGIN = 1e-6  # added to semopy's loss, which it makes infinite if it rounds to below 0


def refit(method: ML, sample: Sample, stored: Estimates) -> Refit | None:
    """The higher of the maxima from the usual start and from ours. None if there is neither."""
    table = method.table(len(sample.groups))
    values, group = complete_rows(table.layout.observed, sample)
    present = sample.rows(table.layout.observed).group >= 0
    if method.keeps_incomplete_rows and len(group) < present.sum():
        raise Uncheckable("semopy cannot fit this kind of model to incomplete rows by FIML")
    moments = sample.moments(table.layout.observed)
    moments = moments._replace(means=moments.means * table.has_means)
    first = _maximum(method, table, values, group, starting_values(table, moments)[0])
    if first is not None:
        gaps = dict(gaps_between(method, sample, stored, first)).values()
        if all(abs(gap.get("estimate", 0)) <= 1e-3 for gap in gaps):
            return first
    # A hard sample can have several peaks. semopy judges whether ours is the higher one.
    other = _maximum(method, table, values, group, method.solve(sample, ()).theta[0])
    if first is None or (other is not None and other.loss < first.loss + 1e-6):
        return other
    return first


def _maximum(
    method: ML, table: ParameterTable, values: np.ndarray, group: np.ndarray, start: np.ndarray
) -> Refit | None:
    """The maximum that is reached from `start`, or None if none is."""
    if table.size > MOST_PARAMETERS:
        raise Uncheckable(f"semopy is too slow for more than {MOST_PARAMETERS} parameters")
    likelihood = _Likelihood(table, values, group)
    try:
        theta = start
        for _ in range(3):
            # In units of the standard errors, one tolerance suits variables of any scale.
            theta = _descend(likelihood, theta, np.linalg.cholesky(likelihood.covariance(theta)))
            gradient, covariance = likelihood.gradient(theta), likelihood.covariance(theta)
            if gradient @ covariance @ gradient < _CONVERGED:
                break
        else:
            return None
        if method.uses_observed_information:
            steps = 1e-4 * np.sqrt(covariance.diagonal())
            covariance = np.linalg.inv(
                approx_fprime(theta, likelihood.gradient, steps, centered=True)
            )
    except np.linalg.LinAlgError:
        return None
    chisq = 2 * likelihood(theta)
    if method.estimator != "ml":
        return Refit(theta, np.full_like(covariance, np.nan), {}, chisq)
    return Refit(theta, covariance, {"chisq": chisq} if table.df else {}, chisq)


def _descend(likelihood: "_Likelihood", start: np.ndarray, root: np.ndarray) -> np.ndarray:
    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        return likelihood(start + root @ z), likelihood.gradient(start + root @ z) @ root

    with np.errstate(all="ignore"):
        found = minimize(objective, 0 * start, jac=True, method="BFGS", options={"gtol": 1e-5})
    return start + root @ found.x


class _Likelihood:
    """Half the chi-square of all groups, as a function of the free parameters."""

    def __init__(self, table: ParameterTable, values: np.ndarray, group: np.ndarray) -> None:
        self.groups = []
        for g in range(table.groups):
            rows = values[group == g]
            rows = rows if table.has_means else rows - rows.mean(axis=0)
            x = pd.DataFrame(rows).add_prefix("v").assign(one=1.0)
            model = _model(table, g)
            model.load(cov=x.T @ x / len(x), n_samples=len(x))
            model.cov_logdet -= _MARGIN
            entries = [int(name[1:]) for name, p in model.parameters.items() if p.active]
            self.groups.append((model, len(x), np.eye(table.size)[table.free[g, entries]]))

    def __call__(self, theta: np.ndarray) -> float:
        return sum(n / 2 * (model.obj_mlw(own @ theta) - _MARGIN) for model, n, own in self.groups)

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        return np.sum([n / 2 * m.grad_mlw(own @ theta) @ own for m, n, own in self.groups], axis=0)

    def covariance(self, theta: np.ndarray) -> np.ndarray:
        """The inverse of the expected information."""
        for model, _, own in self.groups:
            model.update_matrices(own @ theta)
        return np.linalg.inv(sum(own.T @ model.calc_fim() @ own for model, _, own in self.groups))


def _model(table: ParameterTable, group: int) -> semopy.Model:
    """One group's model, with a label for each of the table's entries, so that none is implicit."""
    names = [*(f"v{i}" for i in range(table.layout.constant)), "one"]
    lines = [f"DEFINE(latent) {name}" for name in names[len(table.layout.observed) : -1]]
    lines += [f"{name} ~ 0*one" for name in names[:-1] if not table.has_means]
    for e, (is_path, row, column) in enumerate(table.positions):
        lines.append(f"{names[row]} {'~' if is_path else '~~'} e{e}*{names[column]}")
    model = semopy.Model("\n".join([*lines, "one ~~ 1*one"]), mimic_lavaan=True, cov_diag=True)
    for e, (free, value) in enumerate(zip(table.free[group], table.fixed[group], strict=True)):
        parameter = model.parameters[f"e{e}"]
        parameter.active, parameter.start = free >= 0, np.nan_to_num(value)
    return model
