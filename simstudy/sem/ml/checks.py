"""What is known of a model before a fit: whether it is identified or nested, and its memory."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.core.interfaces import DataShape
from simstudy.core.memory import NEGLIGIBLE_BYTES, NUMBER_BYTES, Need, process_limit
from simstudy.core.sample import Moments, Sample
from simstudy.kernels.lanes import WIDTH
from simstudy.sem import constrained
from simstudy.sem.block_parts import is_deferred
from simstudy.sem.bread import bread_of
from simstudy.sem.generic import generic_point
from simstudy.sem.ml.data import complete_data
from simstudy.sem.ml.moment_space import moment_count
from simstudy.sem.ml.optimum import Likelihood, information_at, maximise, search
from simstudy.sem.ml.patterns import number_cells
from simstudy.sem.objective import slots
from simstudy.sem.table import ParameterTable

_LANES = WIDTH * NUMBER_BYTES  # the kernels hold each number for 16 replications, even for one
_VARIANCES_AT_ONCE = 2000  # each comes with its covariances with the others
_SMALLER = "Use a smaller model"


@lru_cache(maxsize=64)
def check_identified(table: ParameterTable) -> None:
    """Raise unless the information has full rank at arbitrary parameter values."""
    if not table.size:
        raise InputError("the model has no free parameter")
    theta, moments = generic_point(table)
    if table.constraints:
        constrained.check_constraints(table, theta)
    if table.df < 0:
        raise InputError(
            f"the model is not identified: it has {table.size} free parameters, "
            f"but the data give only {table.size + table.df} moments"
        )
    data = complete_data(table, moments)
    if np.isnan(data.least[0]):
        raise InputError("the model's fixed values make its covariance matrix singular")
    if table.constraints:
        return constrained.check_identified(Likelihood(data.cells), table, theta)
    if is_deferred(table, table.size):
        bread = bread_of(table, theta, information_at(table, data.cells, theta, observed=False))
        variances = bread.within_groups()[0].diagonal(0, 1, 2)[slots(table) >= 0]
        if _is_estimable(variances).all():
            return None
    # The optimiser's own inverse gives a variance of 0 to each parameter that it drops.
    variances = np.concatenate(
        [
            search(table, data.cells, theta, tuple(run.tolist()), 0).covariance[0].diagonal().copy()
            for run in np.array_split(np.arange(table.size), 1 + table.size // _VARIANCES_AT_ONCE)
        ]
    )
    if len(lost := np.flatnonzero(~_is_estimable(variances))):
        names = ", ".join(table.free_names[i] for i in lost[:8])
        raise InputError(
            f"the model is not identified: no data could tell {names} apart from other "
            "parameters. Does each latent variable have a scale and an origin in every group?"
        )


def _is_estimable(variances: np.ndarray) -> np.ndarray:
    return (variances > 0) & (variances < 1e7)


@lru_cache(maxsize=64)
def check_nested(first: ParameterTable, second: ParameterTable) -> None:
    """Raise unless the larger model fits what the smaller implies (Bentler and Satorra, 2010)."""
    small, large = sorted((first, second), key=lambda table: -table.df)
    if {*small.layout.observed} != {*large.layout.observed}:
        raise InputError("the models are not nested: their observed variables differ")
    if small.df == large.df:
        raise InputError("the models have the same degrees of freedom, so there is nothing to test")
    implied = Sample(small.layout.observed, known_moments=_feasible_moments(small))
    data = complete_data(large, implied.moments(large.layout.observed))
    solution = maximise(large, data.cells, data.moments, (), 1000, observed=False)
    if solution.discrepancy[0] - data.least[0] > 1e-6 or small.has_means < large.has_means:
        found = solution.status[0] != Status.NOT_CONVERGED
        raise InputError(f"the models {'are not' if found else 'could not be shown to be'} nested")


def _feasible_moments(table: ParameterTable) -> Moments:
    """Those that the model implies at arbitrary parameter values that meet its constraints."""
    theta, moments = generic_point(table)
    theta = constrained.feasible(Likelihood(complete_data(table, moments).cells), table, theta)
    implied, p = table.ram(theta).implied, len(table.layout.observed)
    return Moments(moments.counts, implied.means[..., :p], implied.covariances[..., :p, :p])


def model_need(table: ParameterTable, wanted: int) -> Need:
    """The groups' informations, and the inverse for the `wanted` parameters."""
    own = slots(table).shape[1]
    size = _LANES * table.groups * own**2
    if not is_deferred(table, wanted):
        size += _LANES * own * wanted + NUMBER_BYTES * wanted**2
    return Need(size, f"a model with {table.size:,} parameters", _SMALLER)


def patterns_need(table: ParameterTable, shape: DataShape) -> Need:
    """Each pattern's covariances: as found, as dealt out to the lanes, and in the lanes."""
    p, patterns = len(table.layout.observed), _patterns(table.layout.observed, shape)
    work = f"FIML for {p} variables in {shape.rows:,} rows"
    if patterns > 1:
        work += f" with {patterns:,} patterns of missing values"
    numbers = max(3 * shape.groups * patterns * p**2, shape.rows * p)
    return Need(NUMBER_BYTES * numbers, work, f"{_SMALLER} or fewer rows")


def saturated_need(table: ParameterTable) -> Need:
    """MLR with FIML sums the saturated model's information, and then rearranges it."""
    p, moments = len(table.layout.observed), moment_count(table)
    work = f"the saturated model of {p} variables, with {table.groups * moments:,} parameters,"
    size = 2 * NUMBER_BYTES * table.groups * moments**2
    return Need(size, f"under MLR with FIML, {work}", f"{_SMALLER} or plain FIML")


def _patterns(variables: Sequence[str], shape: DataShape) -> int:
    """The most patterns of missing values in any group, if they could matter, or else 1."""
    most = shape.groups * min(shape.rows, 2 ** len(variables))
    if 3 * NUMBER_BYTES * most * len(variables) ** 2 < NEGLIGIBLE_BYTES:
        return 1
    if 4 * NUMBER_BYTES * shape.rows * len(variables) > process_limit():
        return 1  # there is no room to count them
    return int(number_cells(shape.sample().rows(variables), shape.groups)[1].max())
