"""Which of a group's variables are its sources of chance, and what shape each has."""

from collections.abc import Collection, Mapping, Sequence
from math import inf, sqrt
from typing import NamedTuple, cast

from simstudy.core.errors import InputError
from simstudy.core.expressions import number
from simstudy.core.interfaces import Values
from simstudy.sem.population import fleishman, margins
from simstudy.sem.population.margins import Shape
from simstudy.sem.population.rules import Nonnormal, Setting, give
from simstudy.sem.ram import Ram


class Shapes(NamedTuple):
    """At most one of these has entries. Variables that are not listed are normal."""

    observed: dict[str, Shape]
    residual: dict[str, Shape]  # of exogenous variables, and of the others' errors
    independent: dict[str, tuple[float, float]]  # observed variables' skewness and kurtosis


def shapes(
    rules: Sequence[Nonnormal],
    discrete: Mapping[str, Shape],
    logistic: Collection[str],
    ram: Ram,
    group: int,
    values: Values,
) -> Shapes:
    layout = ram.layout
    found = Shapes({}, dict(discrete) | dict.fromkeys(logistic, margins.LOGISTIC), {})
    parts = [(position, part) for position, rule in enumerate(rules) for part in rule.split(layout)]
    for position, rule in parts:
        variables = rule.variables if rule.variables or rule.errors else layout.observed
        if number(rule.independent, values):
            for name in variables if any(moments := _for_generators(rule, ram, values)) else ():
                give(found.independent, name, moments)
        elif (shape := _shape(rule, str(position), values)) != margins.NORMAL:
            for name in variables:
                if name in layout.latent and ram.paths[group, layout.index[name], :-1].any():
                    raise InputError(f"'{name}' depends on other variables; name it under `errors`")
                give(found.observed if name in layout.observed else found.residual, name, shape)
            for name in rule.errors:
                give(found.residual, name, shape)
    if (found.observed or found.independent) and (discrete or logistic):
        raise InputError(
            "beside discrete covariates or logistic items, shape only latent variables and `errors`"
        )
    if (found.observed or found.independent) and found.residual:
        raise InputError("shape either observed variables, or latent variables and errors")
    if found.observed and found.independent:
        raise InputError("`independent` must hold for all of a group's shapes, or for none")
    return found


def _moments(rule: Nonnormal, values: Values) -> tuple[float, float]:
    """Of a rule that has been split, and so has no lists."""
    skewness, kurtosis = cast(tuple[Setting, Setting], (rule.skewness, rule.kurtosis))
    return number(skewness, values), number(kurtosis, values)


def _for_generators(rule: Nonnormal, ram: Ram, values: Values) -> tuple[float, float]:
    if rule.margin is not None or rule.df is not None:
        raise InputError(
            "independent generators take a skewness and kurtosis, not `margin` or `df`"
        )
    if rule.errors or {*rule.variables} & {*ram.layout.latent}:
        raise InputError(
            "independent generators shape observed variables. Latent variables and errors that "
            "are uncorrelated are independent already"
        )
    return _moments(rule, values)


def _shape(rule: Nonnormal, tie: str, values: Values) -> Shape:
    moments = _moments(rule, values)
    cubic = fleishman.cubic(*moments) if any(moments) else fleishman.NORMAL
    margin = None if rule.margin is None else margins.named(rule.margin, values)
    if margin and any(moments):
        raise InputError("give either a `margin`, or a skewness and kurtosis")
    if (df := _degrees(rule, values)) == inf:
        return Shape(cubic, margin)
    if margin or any(moments):  # a t copula
        return Shape(margin=margin or margins.cubic_margin(cubic), df=df, tie=tie)
    return Shape((0.0, sqrt((df - 2) / df), 0.0, 0.0), df=df, tie=tie)


def _degrees(rule: Nonnormal, values: Values) -> float:
    if rule.df is None:
        return inf
    if (df := number(rule.df, values)) <= 2:
        raise InputError(f"df is {df:g}, but must exceed 2 for a t variable to have a variance")
    return df
