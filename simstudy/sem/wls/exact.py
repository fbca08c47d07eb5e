"""Least squares on a population's exact statistics: does a model hold, and is it identified?"""

from functools import lru_cache

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.core.sample import Moments
from simstudy.sem import constrained
from simstudy.sem.bread import bread_of
from simstudy.sem.generic import generic_point
from simstudy.sem.objective import slots
from simstudy.sem.table import ParameterTable
from simstudy.sem.wls.data import Data, exact_data
from simstudy.sem.wls.optimum import LeastSquares, evaluate, minimise, search
from simstudy.sem.wls.shape import Shape, shape_of
from simstudy.sem.wls.structure import threshold_order

_ITERATIONS = 1000
_RIDGE = 1e-10  # of the information's diagonal: it gives what is not identified a huge variance


def exact_fit(
    table: ParameterTable, means: np.ndarray, covariances: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, float]:
    """The parameters that best give normal variables with these moments, cut at `thresholds`.

    Arrays are by group, in the table's order. Also returns the misfit, on the scale of a
    chi-square from a million cases, or NaN if the search failed.
    """
    moments = Moments(np.ones((1, table.groups)), means[None], covariances[None])
    found = minimise(table, _data(table, shape_of(table), moments, thresholds), (), _ITERATIONS)
    has_failed = found.status[0] == Status.NOT_CONVERGED
    return found.theta[0], np.nan if has_failed else 2 * found.discrepancy[0]


def _data(table: ParameterTable, shape: Shape, moments: Moments, thresholds: np.ndarray) -> Data:
    at = [table.layout.index[name] for name in shape.variables + shape.covariates]
    counts, p = moments.counts, len(shape.variables)
    means, covariances = moments.means[..., at], moments.covariances.take(at, 2).take(at, 3)
    cuts = thresholds[..., threshold_order(table, shape)]
    values = shape.packed(Moments(counts, means, covariances), cuts)
    return exact_data(shape, values, Moments(counts, means[..., p:], covariances[..., p:, p:]))


@np.errstate(all="ignore")
def _generic(table: ParameterTable, shape: Shape) -> tuple[np.ndarray, Data]:
    """Arbitrary parameter values that meet the constraints, and the statistics that they imply."""
    theta, moments = generic_point(table)
    data = _data(table, shape, moments, table.thresholds.values(theta))
    if not data.is_usable[0]:
        raise InputError("the model's fixed values leave a variable without variance")
    theta = constrained.feasible(LeastSquares(data), table, theta)
    return theta, data._replace(values=evaluate(table, data, theta).implied)


@lru_cache(maxsize=64)
def check_identified(table: ParameterTable) -> None:
    """Raise unless the information has full rank at arbitrary parameter values."""
    if not table.size:
        raise InputError("the model has no free parameter")
    if table.df < 0:
        raise InputError(
            f"the model is not identified: it has {table.size} free parameters, but the data give "
            f"only {table.size + table.df} statistics.{_advice(table)}"
        )
    if table.constraints:
        constrained.check_constraints(table, generic_point(table)[0])
    theta, data = _generic(table, shape_of(table))
    if table.constraints:
        constrained.check_identified(LeastSquares(data), table, theta)
        return
    information, at = evaluate(table, data, theta).information, slots(table)
    sizes = np.bincount(at[at >= 0], information[0].diagonal(0, 1, 2)[at >= 0])
    if not len(lost := np.flatnonzero(sizes == 0)):
        steadied = information * (1 + _RIDGE * np.eye(at.shape[1]))
        variances = bread_of(table, theta, steadied).within_groups()[0].diagonal(0, 1, 2)
        lost = np.unique(at[(at >= 0) & ~(variances * sizes[at] < 0.001 / _RIDGE)])
    if len(lost):
        names = ", ".join(table.free_names[i] for i in lost[:8])
        raise InputError(
            f"the model is not identified: no data could tell {names} apart from other parameters."
            f" Does each latent variable have a scale and an origin in every group?{_advice(table)}"
        )


def _advice(table: ParameterTable) -> str:
    if not table.categories:
        return ""
    scale = "scale factor" if table.parameterization == "delta" else "residual variance"
    return (
        f" An ordered variable's intercept and {scale} must each be fixed, or follow from "
        "thresholds and loadings that are fixed or equal. A binary item has only one threshold."
    )


@lru_cache(maxsize=64)
def check_nested(first: ParameterTable, second: ParameterTable) -> None:
    """Raise unless the larger model fits what the smaller implies (Bentler and Satorra, 2010)."""
    small, large = sorted((first, second), key=lambda table: -table.df)
    shape, other = shape_of(large), shape_of(small)
    if {*shape.variables} != {*other.variables} or {*shape.covariates} != {*other.covariates}:
        raise InputError("the models are not nested: their observed variables or covariates differ")
    if small.has_means != large.has_means:
        raise InputError("the models are not nested: only one has means; set meanstructure = true")
    if small.df == large.df:
        raise InputError("the models have the same degrees of freedom, so there is nothing to test")
    theta, data = _generic(small, shape)
    tries = [minimise(large, data, (), _ITERATIONS)]
    if not large.constraints:  # arbitrary values can give statistics that no data would have
        tries.append(search(large, data, _carried_over(small, theta, large), (), _ITERATIONS))
    if not any(found.discrepancy[0] < 1e-6 for found in tries):
        is_sure = any(found.status[0] != Status.NOT_CONVERGED for found in tries)
        raise InputError(
            f"the models {'are not' if is_sure else 'could not be shown to be'} nested"
        )


def _carried_over(source: ParameterTable, theta: np.ndarray, target: ParameterTable) -> np.ndarray:
    """The `target`'s free parameters at their namesakes' values in the `source`, or else 0."""
    values, start = source.row_values(theta), np.zeros((len(theta), target.size))
    for parameter in target.parameters:
        if parameter.free >= 0 and parameter.name in source.rows:
            start[:, parameter.free] = values[:, source.rows[parameter.name]]
    return start
