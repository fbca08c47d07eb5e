"""What is known of a model before a fit: whether it suits marginal ML, is identified or nested."""

from functools import lru_cache

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.sem import constrained
from simstudy.sem.generic import generic_point
from simstudy.sem.method import abridged
from simstudy.sem.mml.moments import Distance, Probits
from simstudy.sem.mml.quadrature import MOST_DIMENSIONS
from simstudy.sem.mml.reduction import Form, Reduction, form_of
from simstudy.sem.mml.start import made_definite, start
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import ParameterTable

_USE_WLS = 'use the method "wls"'


def objection(table: ParameterTable, lhs: str, op: str, rhs: str) -> str:
    """Why the likelihood has no place for this parameter, or nothing if it has."""
    items = table.layout.observed
    if op == "~~" and (lhs in items or rhs in items):
        return "takes items to be independent given the latent variables"
    if op == "~" and rhs in items:
        return "cannot take an item as a predictor"
    return "has no scale factors" if op == "~*~" else ""


@lru_cache(maxsize=64)
def check_suitable(table: ParameterTable) -> None:
    layout = table.layout
    if table.covariates:
        names = abridged(table.covariates)
        raise InputError(f"mml takes no covariates ({names}); fit groups, or {_USE_WLS}")
    if others := [name for name in layout.observed if name not in table.categories]:
        raise InputError(
            f"mml fits only ordered items, and so not {abridged(others)}. Name each item in "
            f"`ordered`; for continuous indicators beside them, {_USE_WLS}"
        )
    if not layout.latent:
        raise InputError("mml needs a latent variable, as in f =~ x1 + x2 + x3")
    if len(layout.latent) > MOST_DIMENSIONS:
        raise InputError(
            f"mml integrates over one or two latent variables, but the model has "
            f"{len(layout.latent)} ({abridged(layout.latent)}); {_USE_WLS}"
        )
    for p in table.parameters:
        is_given = p.op == "~*~" or p.rhs == CONSTANT or (p.lhs == p.rhs and p.free < 0)
        if p.value != 0 and not is_given and (reason := objection(table, p.lhs, p.op, p.rhs)):
            raise InputError(f"mml {reason}, so it cannot fit {p.lhs} {p.op} {p.rhs}; {_USE_WLS}")


def _distance(table: ParameterTable, theta: np.ndarray) -> Distance:
    """To the moments that the model implies at `theta` (1, free)."""
    at = Reduction(form_of(table, is_logit=False), theta)
    if not at.is_definite[0]:
        raise InputError(
            "mml needs latent variables with positive variances, which do not correlate perfectly"
        )
    implied = Probits.of(at.form.items, at.reduced)
    return Distance(implied.gamma, implied.correlations)


def _generic(table: ParameterTable) -> np.ndarray:
    return made_definite(form_of(table, is_logit=False), generic_point(table)[0])


def _check_thresholds(form: Form) -> None:
    owner, names = form.items.owner[form.items.intercepts], form.table.layout.observed
    free, fixed = form.thresholds.free, form.thresholds.fixed
    is_crossed = (np.diff(fixed) <= 0) | ((np.diff(free) == 0) & (free[:, 1:] >= 0))
    if len(crossed := np.flatnonzero(is_crossed.any(axis=0) & (np.diff(owner) == 0))):
        raise InputError(f"the thresholds of '{names[owner[crossed[0]]]}' must increase")


@lru_cache(maxsize=64)
def check_identified(table: ParameterTable) -> None:
    """Raise unless the moments' Jacobian has full rank at arbitrary parameter values."""
    check_suitable(table)
    if not table.size:
        raise InputError("the model has no free parameter")
    form, theta = form_of(table, is_logit=False), _generic(table)
    _check_thresholds(form)
    distance = _distance(table, theta)
    if table.constraints:
        constrained.check_constraints(table, theta)
        return constrained.check_identified(distance, table, theta)
    inverse = form.inverse(distance.at(table, theta, np.arange(1)).information).inverse
    parts = np.array_split(np.arange(table.size), table.size // 500 + 1)
    variances = np.concatenate([inverse(tuple(part))[0].diagonal() for part in parts])
    if len(lost := np.flatnonzero(~((variances > 0) & (variances < 1e7)))):
        names = ", ".join(table.free_names[i] for i in lost[:8])
        raise InputError(
            f"the model is not identified: no data could tell {names} apart from other "
            "parameters. Does each latent variable have enough items, and a scale and an origin "
            "in every group?"
        )


@lru_cache(maxsize=64)
def check_nested(first: ParameterTable, second: ParameterTable) -> None:
    """Raise unless the larger model fits what the smaller implies (Bentler and Satorra, 2010)."""
    small, large = sorted((first, second), key=lambda table: -table.df)
    if small.categories != large.categories:
        raise InputError("the models are not nested: their items differ")
    if small.df == large.df:
        raise InputError("the models have the same degrees of freedom, so there is nothing to test")
    theta = _generic(small)
    own = _distance(small, constrained.feasible(_distance(small, theta), small, theta))
    order = np.array([small.layout.index[name] for name in large.layout.observed])
    gamma = own.gamma[..., np.argsort(np.argsort(order)[small.threshold_items], kind="stable")]
    correlations = own.correlations[:, :, order][..., order]
    sizes = np.ones(correlations.shape[:3])
    theta = start(form_of(large, is_logit=False), gamma, correlations.mean(axis=1), sizes)
    fit = constrained.minimum(Distance(gamma, correlations), large, theta, (), 1000)
    if not fit.discrepancy[0] < 1e-6:
        found = fit.status[0] != Status.NOT_CONVERGED
        raise InputError(f"the models {'are not' if found else 'could not be shown to be'} nested")
