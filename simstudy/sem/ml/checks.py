"""What is known of a model before a fit: whether it is identified or nested, and its memory."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.core.interfaces import DataShape
from simstudy.core.memory import NEGLIGIBLE_BYTES, NUMBER_BYTES, Need, process_limit
from simstudy.core.sample import Sample
from simstudy.sem.method import generic_point
from simstudy.sem.ml.data import complete_data
from simstudy.sem.ml.optimum import maximise, search
from simstudy.sem.table import ParameterTable

_LANES = 16 * NUMBER_BYTES  # the kernels hold each number for 16 replications, even for one


@lru_cache(maxsize=64)
def check_identified(table: ParameterTable) -> None:
    """Raise unless the information has full rank at arbitrary parameter values."""
    if not table.size:
        raise InputError("the model has no free parameter")
    if table.df < 0:
        raise InputError(
            f"the model is not identified: it has {table.size} free parameters, "
            f"but the data give only {table.size + table.df} moments"
        )
    theta, moments = generic_point(table)
    data = complete_data(table, moments)
    if np.isnan(data.least[0]):
        raise InputError("the model's fixed values make its covariance matrix singular")
    covariance = search(table, data.cells, theta, tuple(range(table.size)), 0).covariance
    variances = covariance[0].diagonal()
    if len(lost := np.flatnonzero(~((variances > 0) & (variances < 1e7)))):
        names = ", ".join(table.free_names[i] for i in lost[:8])
        raise InputError(
            f"the model is not identified: no data could tell {names} apart from other "
            "parameters. Does each latent variable have a scale and an origin in every group?"
        )


@lru_cache(maxsize=64)
def check_nested(first: ParameterTable, second: ParameterTable) -> None:
    """Raise unless the larger model fits what the smaller implies (Bentler and Satorra, 2010)."""
    small, large = sorted((first, second), key=lambda table: -table.df)
    if {*small.layout.observed} != {*large.layout.observed}:
        raise InputError("the models are not nested: their observed variables differ")
    if small.df == large.df:
        raise InputError("the models have the same degrees of freedom, so there is nothing to test")
    implied = Sample(small.layout.observed, known_moments=generic_point(small)[1])
    data = complete_data(large, implied.moments(large.layout.observed))
    solution = maximise(large, data.cells, data.moments, (), 1000, observed=False)
    if solution.discrepancy[0] - data.least[0] > 1e-6 or small.has_means < large.has_means:
        found = solution.status[0] != Status.NOT_CONVERGED
        raise InputError(f"the models {'are not' if found else 'could not be shown to be'} nested")


def largest_need(table: ParameterTable, estimator: str, missing: str, shape: DataShape) -> Need:
    """The least memory that an ML fit takes."""
    groups = shape.groups
    p, robust = len(table.layout.observed), estimator != "ml"
    own = max(len(np.unique(free[free >= 0])) for free in table.free)
    moments = p * (p + 1) // 2 + p * table.has_means
    model = f"a model with {table.size:,} parameters"
    saturated = f"the saturated model of {p} variables, with {groups * moments:,} parameters,"
    smaller = "Use a smaller model"
    needs = [Need(_covariances(groups, own, table.size, robust), model, smaller)]
    if estimator == "mlr":
        size = _covariances(groups, moments, groups * moments, robust)
        needs.append(Need(size, f"under MLR, {saturated}", f"{smaller} or MLM"))
    if missing == "fiml":
        patterns = _patterns(table.layout.observed, shape)
        information, cells = _LANES * groups * moments**2, _LANES * groups * patterns * p**2
        work = f"FIML for {p} variables in {shape.rows:,} rows"
        if patterns > 1:
            work += f" with {patterns:,} patterns of missing values"
        size = max(information + cells, 2 * NUMBER_BYTES * shape.rows * p)
        needs.append(Need(size, work, f"{smaller} or fewer rows"))
    return max(needs)


def _covariances(groups: int, own: int, total: int, robust: bool) -> int:
    """The inverse information of `total` parameters, of which `own` concern any one group."""
    inverting = _LANES * own * (groups * own + total) + NUMBER_BYTES * total**2
    return max(inverting, 4 * NUMBER_BYTES * total**2) if robust else inverting


def _patterns(variables: Sequence[str], shape: DataShape) -> int:
    """The most patterns of missing values in any group, if they could matter, or else 1."""
    if _LANES * len(variables) ** 2 * min(shape.rows, 2 ** len(variables)) < NEGLIGIBLE_BYTES:
        return 1
    if 4 * NUMBER_BYTES * shape.rows * len(variables) > process_limit():
        return 1  # there is no room to count them
    values, group = shape.sample().rows(variables)
    missing = np.packbits(np.isnan(values[0]), axis=1)
    patterns = missing.view(f"V{missing.shape[1]}")[:, 0]
    return max(len(np.unique(patterns[group[0] == g])) for g in range(shape.groups))
