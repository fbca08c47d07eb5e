"""A design checked at every condition, with the true values there."""

from collections.abc import Callable, Iterable, Mapping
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


def prepare(
    design: Design,
    only: Mapping[str, Any] | None = None,
    trial: bool = True,
    find: Callable[[list[Condition]], list[Estimands]] | None = None,
) -> Study:
    """Check every condition, and raise an InputError at the first that could not run.

    This calls users' functions, so commands go through `execution.preflight.prepare`. That may
    give a `find` which shares the work of `estimands_of` among workers.
    """
    with located(design.source.name if design.source else design.name):
        conditions = design.conditions(only)
        found = find(conditions) if find else estimands_of(design, conditions)
        distinct = {id(estimands): estimands for estimands in found}
        check_stated(design, conditions, distinct.values())
        if only and design.analysis_levels:
            kept = zip(found, (design.methods_at(c, only) for c in conditions), strict=True)
            found = _shared({name: every[name] for name in names} for every, names in kept)
        study = Study(design, conditions, found)
        if isinstance(population := design.built_population, Varying) and not only:
            _check_factors_used(design, population, conditions)
        if trial:
            try_functions(design, conditions[0])
        check_outcomes(design, conditions, study.estimands, trial)
        return study


def estimands_of(design: Design, conditions: list[Condition]) -> list[Estimands]:
    """Those of every method, at each of the conditions."""
    return _shared(_estimands(design, condition) for condition in conditions)


def _shared(each: Iterable[Estimands]) -> list[Estimands]:
    """A large grid repeats few, so keep one copy of each."""
    distinct: dict[str, Estimands] = {}
    return [distinct.setdefault(_text(found), found) for found in each]


def _text(found: Estimands) -> str:
    """Equal for equal estimands, though NaN is not equal to itself. Plain tuples are quickest."""
    return repr([(method, [*aims], [*map(tuple, aims.values())]) for method, aims in found.items()])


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
