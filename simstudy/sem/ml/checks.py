"""What can be known about a model before there are data: is it identified, and is it nested?"""

from functools import lru_cache

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.core.sample import Sample
from simstudy.sem.method import generic_point
from simstudy.sem.ml.data import complete_data
from simstudy.sem.ml.optimum import maximise, search
from simstudy.sem.table import ParameterTable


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
