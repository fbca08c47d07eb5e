"""What each method estimates in a condition, and the true values there."""

import warnings
from collections.abc import Iterable
from math import nan

from simstudy.core.errors import InputError, unknown
from simstudy.core.expressions import number
from simstudy.core.interfaces import Estimand, Generator, Values
from simstudy.design import building
from simstudy.design.design import Design
from simstudy.design.factors import Condition

Estimands = dict[str, dict[str, Estimand]]
"""By method, then by estimand."""


def estimands_at(design: Design, condition: Condition) -> Estimands:
    """Each method's estimands in one condition. The design's own true values come first."""
    values, place = condition.values, "population"
    try:
        generator = design.built_population.at(values)
        place = "true"
        true = {name: number(setting, values) for name, setting in design.true.items()}
        place = "null"
        null = {name: number(setting, values) for name, setting in design.null.items()}
        estimands = {}
        for name, method in design.built_methods.items():
            place = f"methods.{name}"
            found = method.at(values, generator).estimands()
            if method.is_plain_function:  # it may return any name that the design knows
                found = dict.fromkeys(true | null, Estimand(nan)) | found
                found |= _of_analysis(design, generator, values)
            estimands[name] = _settled(found, true, null)
    except InputError as error:
        raise InputError(f"{place}, at {condition}: {error}") from error.__cause__
    known = [name for found in estimands.values() for name in found]
    for place, given in (("true", true), ("null", null)):
        for name in given.keys() - known:
            raise InputError(f"{place}: {unknown('estimand', name, known)}")
    return estimands


def _of_analysis(design: Design, generator: Generator, values: Values) -> dict[str, Estimand]:
    """The estimands of the `[analysis]` model, with their true values in the population."""
    if "model" not in design.analysis or not generator.has_model:
        return {}
    found = (
        building.method("ml", {}, design.analysis, design.folder).at(values, generator).estimands()
    )
    return {name: estimand for name, estimand in found.items() if not estimand.is_test}


def _settled(
    found: dict[str, Estimand], true: dict[str, float], null: dict[str, float]
) -> dict[str, Estimand]:
    settled = {}
    for name, estimand in found.items():
        if name in true:
            estimand = estimand._replace(true=true[name], doubt="")
        elif estimand.joint.keys() & true.keys():
            estimand = Estimand.jointly_zero({n: true.get(n, v) for n, v in estimand.joint.items()})
        elif estimand.doubt and estimand.is_asked_for:
            raise InputError(_unclear(name, estimand))
        settled[name] = estimand._replace(null=null[name]) if name in null else estimand
    return settled


def _unclear(name: str, estimand: Estimand) -> str:
    return (
        f"the true value of '{name}' is not clear: {estimand.doubt}. "
        f'Give it in the design, as [true] "{name}" = ...'
    )


def warn_of_doubts(conditions: Iterable[Estimands]) -> None:
    """Say which of the parameters that are reported by default have no true value."""
    doubted = {
        name: estimand
        for by_method in conditions
        for estimands in by_method.values()
        for name, estimand in estimands.items()
        if estimand.doubt
    }
    if doubted:
        first, *others = doubted
        listed = ", ".join(others[:8]) + (", ..." if len(others) > 8 else "")
        also = f" The same goes for {listed}." if others else ""
        warnings.warn(
            f"Bias and coverage are left blank where {_unclear(first, doubted[first])}{also}",
            stacklevel=1,
        )
