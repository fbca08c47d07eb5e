"""A design checked at every condition, with the true values there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simstudy.core.errors import InputError, located
from simstudy.design.design import Design
from simstudy.design.estimands import Estimands, check_stated, estimands_at
from simstudy.design.factors import Condition
from simstudy.design.function_checks import try_functions
from simstudy.design.outcome_checks import check_outcomes
from simstudy.design.varying import Varying


@dataclass(frozen=True)
class Study:
    """What is ready to run. `estimands` has one item for each of `conditions`."""

    design: Design
    conditions: list[Condition]
    estimands: list[Estimands]


def prepare(design: Design, only: Mapping[str, Any] | None = None, trial: bool = True) -> Study:
    """Check every condition, and raise an InputError at the first that could not run.

    This calls users' functions, so commands go through `execution.preflight.prepare`.
    """
    with located(design.source.name if design.source else design.name):
        conditions = design.conditions(only)
        distinct: dict[str, Estimands] = {}  # a large grid repeats few, so keep one copy of each
        study = Study(design, conditions, [])
        for condition in conditions:
            found = _estimands(design, condition)
            found = distinct.setdefault(repr(found), found)
            if len(names := design.methods_at(condition, only)) < len(found):
                found = {name: found[name] for name in names}
                found = distinct.setdefault(repr(found), found)
            study.estimands.append(found)
        check_stated(design, conditions, distinct.values())
        if isinstance(population := design.built_population, Varying) and not only:
            _check_factors_used(design, population, conditions)
        if trial:
            try_functions(design, conditions[0])
        check_outcomes(design, conditions, study.estimands, trial)
        return study


def _estimands(design: Design, condition: Condition) -> Estimands:
    """A mistake in an expanded model shows what was written."""
    try:
        return estimands_at(design, condition)
    except InputError as error:
        for place, part in design.parts.items():
            if isinstance(part, Varying) and str(error).startswith(f"{place}, at "):
                raise InputError(part.explained(str(error))) from error.__cause__
        raise


def _check_factors_used(design: Design, population: Varying, conditions: list[Condition]) -> None:
    """Only the plain populations tell for sure which values they read."""
    plain = {id(part): part for part in (population.recipe(c.values) for c in conditions)}
    design.check_factors_used(
        {*population.recipe.reads}.union(*(p.names() for p in plain.values()))
    )
