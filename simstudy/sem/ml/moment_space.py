"""Robust results that need the saturated model's parameters: the means and covariances themselves.

D is the Jacobian of a model's moments, and W the saturated model's information. Matrices are
(reps, moments, ...), with the moments of all groups in the saturated model's order.
"""

from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Moments
from simstudy.sem.ml.data import Data, complete_data, unstructured
from simstudy.sem.ml.optimum import search
from simstudy.sem.ml.robust import Meat, directions, inverse
from simstudy.sem.table import ParameterTable


class Saturated(NamedTuple):
    """The saturated model's fit to incomplete rows."""

    observed: np.ndarray  # the inverse of its observed information
    chosen: np.ndarray  # the inverse of the information that the method uses
    meat: Meat


def observed_satorra_bentler(
    table: ParameterTable, theta: np.ndarray, data: Data, gamma: np.ndarray
) -> tuple[Meat, np.ndarray]:
    """MLM with the observed W at the model's moments, given the sample moments' covariances.

    Gives B = D'W gamma W D, and the test's expectation tr(W gamma) - tr((D'W D)^-1 B).
    """
    implied, p = table.ram(theta).implied, len(table.layout.observed)
    w = _information(table, data.moments, implied.means[..., :p], implied.covariances[..., :p, :p])
    d = _jacobian(table, theta)
    meat = Meat(gamma[:, None], (w @ d)[:, None])
    trace = meat.sandwich(_inverse_where_used(d.mT @ w @ d), ())[1]
    return meat, np.vecdot(w, gamma).sum(axis=1) - trace


def as_if_complete(
    table: ParameterTable, theta: np.ndarray, data: Data, saturated: Saturated
) -> tuple[np.ndarray, np.ndarray]:
    """The chi-square that complete rows would give, and its expectation if the model is true.

    This is FIML-C (V3) of Zhang and Savalei. The saturated moments stand in for complete data,
    whose information is C. The residual moments are R s, for R = W^-1 - D (D'W D)^-1 D' and the
    saturated score s with covariances B, so the expectation is tr(C R B R).
    """
    complete = complete_data(table, data.moments)
    chisq = 2 * (search(table, complete.cells, theta, (), 0).discrepancy - complete.least)

    varies = ~_of_covariates(unstructured(table), table)  # the covariates are conditioned on
    observed, chosen = (inverse(v) * np.outer(varies, varies) for v in saturated[:2])
    d = _jacobian(table, theta)
    r = _inverse_where_used(observed) - d @ _inverse_where_used(d.mT @ chosen @ d) @ d.mT
    c = _information(table, data.moments, *data.moments[1:])
    residual_covariances = saturated.meat.sandwich(r, tuple(range(r.shape[1])))[0]
    return chisq, np.vecdot(c, residual_covariances).sum(axis=1)


def _jacobian(table: ParameterTable, theta: np.ndarray) -> np.ndarray:
    """D, with zeros for the covariates' own moments.

    An entry moves the covariances by c (u v' + v u'), and a path the means by mean_j u.
    """
    implied, (is_path, _, column) = table.ram(theta).implied, table.positions.T
    u, v = directions(table, implied)
    u = np.concatenate([u, 0 * u[:, :, :1]], axis=2)  # one more row, for the constant
    v = np.concatenate([v, (is_path * implied.means[..., column])[:, :, None]], axis=2)
    _, i, j = unstructured(table).positions.T
    gather = 1.0 * (table.free[..., None] == np.arange(table.size))
    d = (u[:, :, i] * v[:, :, j] + u[:, :, j] * v[:, :, i]) @ gather
    return d.reshape(len(d), -1, table.size) * ~_of_covariates(table, table)


def _information(
    table: ParameterTable, sample: Moments, means: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """W for complete rows: the Hessian of the discrepancy at these `means` and `covariances`.

    With K = Sigma^-1 and M = K (S + d d') K, it pairs K with M both ways, less K with K. For the
    means, K is bordered by zeros, and M by K d and 1.
    """
    k = np.pad(inverse(covariances), [(0, 0), (0, 0), (0, 1), (0, 1)])
    pulled = k[..., :-1] @ (sample.means - means)[..., None]
    pulled[:, :, -1] = 1
    m = k[..., :-1] @ sample.covariances @ k[..., :-1, :] + pulled @ pulled.mT
    _, i, j = unstructured(table).positions.T

    def paired(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x, y = x.take(i, 2), y.take(j, 2)
        return x.take(i, 3) * y.take(j, 3) + x.take(j, 3) * y.take(i, 3)

    c = np.where(i == j, 0.5, 1)
    each = sample.counts[..., None, None] * np.outer(c, c) * (paired(k, m - k) + paired(m, k))
    blocks = each[:, :, :, None] * np.eye(table.groups)[:, None, :, None]
    return blocks.reshape(len(each), table.groups * len(c), -1)


def _of_covariates(table: ParameterTable, model: ParameterTable) -> np.ndarray:
    """Which free parameters of `table` are moments of the covariates of `model`."""
    _, row, column = table.positions.T
    own = model.covariate_columns
    entries = np.isin(row, own) & np.isin(column, [*own, table.layout.constant])
    return np.isin(np.arange(table.size), table.free[:, entries])


def _inverse_where_used(matrices: np.ndarray) -> np.ndarray:
    """The inverse over the rows and columns that are not all zero."""
    unused = (matrices.diagonal(0, 1, 2) == 0)[:, None] * np.eye(matrices.shape[-1])
    return inverse(matrices + unused) - unused
