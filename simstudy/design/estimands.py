"""What each method estimates in a condition, and the true values there."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from math import isnan, nan

import numpy as np

from simstudy import registry
from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Estimates
from simstudy.core.expansion import expand_stated
from simstudy.core.expressions import names_in, number, parse
from simstudy.core.interfaces import Estimand, Fitter, Generator, Values
from simstudy.core.sample import Sample
from simstudy.design.design import Design
from simstudy.design.factors import Condition

Estimands = dict[str, dict[str, Estimand]]
"""By method, then by estimand."""


def estimands_at(design: Design, condition: Condition) -> Estimands:
    """Each method's estimands in one condition. The design's own true values come first."""
    values, place, names = condition.values, "population", design.methods_at(condition)
    try:
        generator = design.built_population.at(values)
        place = "true"
        true = _stated(design.true, values, generator.random_names)
        derived = {name: Estimand(nan) for name in true if name in design.outcomes | design.sets}
        if random := [name for name in derived if isnan(true[name])]:
            raise InputError(
                f"'{random[0]}' is an outcome or a set, so it cannot read random values"
            )
        place = "null"
        null = _stated(design.null, values)
        estimands = {}
        for name in names:
            place, method = f"methods.{name}", design.built_methods[name]
            found = (fitter := method.at(values, generator)).estimands()
            if fitter.method.resampling:
                fitter.method.resampler_type().check_population(fitter.method, generator)
            if method.is_plain_function:  # it may return any name that the design knows
                found = dict.fromkeys(true | null, Estimand(nan)) | found
                if analysis := _analysis(design, name, generator, values):
                    found |= {n: aim for n, aim in analysis.estimands().items() if not aim.is_test}
            estimands[name] = _settled(derived | found, true, null)
    except InputError as error:
        raise InputError(f"{place}, at {condition}: {error}") from error.__cause__
    return estimands


def _stated(
    table: Mapping[str, float | str], values: Values, random: frozenset[str] = frozenset()
) -> dict[str, float]:
    """A value that reads `random` ones is NaN here, and comes with each replication."""
    return {
        name: nan if names_in(setting) & random else number(setting, values)
        for name, setting in expand_stated(table, values).items()
    }


def _analysis(design: Design, name: str, generator: Generator, values: Values) -> Fitter | None:
    """The `[analysis]` model, whose true values are those of users' functions too."""
    if "model" not in design.analysis or not generator.has_model:
        return None
    analysis = design.analysis_for(name)
    return analysis.at(values, generator) if analysis else None


def with_true_values(
    estimates: Estimates, design: Design, name: str, fitter: Fitter, sample: Sample
) -> Estimates:
    """A method's estimates, with the true values that differ between replications."""
    if not sample.true:
        return estimates
    method, values, generator = fitter.method, fitter.values, fitter.generator
    # A random parameter is not a built-in method's estimand just because they share a name.
    if estimates.true is None and (registry.is_own(method) or not generator.has_model):
        estimates = estimates.with_true(sample.true)
        if method.is_plain_function and (analysis := _analysis(design, name, generator, values)):
            estimates = estimates.with_true(analysis.true_values(sample))
    stated = {
        estimand: parse(str(setting))({**values, **sample.true}) * np.ones(len(sample))
        for estimand, setting in expand_stated(design.true, values).items()
        if names_in(setting) & generator.random_names
    }
    return estimates.with_true(stated)


def check_stated(design: Design, checked: Sequence[Condition], found: Iterable[Estimands]) -> None:
    """Refuse a name in `[true]` or `[null]` that no method has in any condition."""
    known = _names(found)
    for place, table in ("true", design.true), ("null", design.null):
        conditions = checked if any("{" in key for key in table) else checked[:1]
        for name in dict.fromkeys(n for c in conditions for n in expand_stated(table, c.values)):
            if name not in known and len(every := design.conditions()) > len(checked):
                known = _names(estimands_at(design, condition) for condition in every)
            if name not in known:
                raise InputError(f"{place}: {unknown('estimand', name, known)}")


def _names(found: Iterable[Estimands]) -> dict[str, None]:
    return {name: None for by_method in found for aims in by_method.values() for name in aims}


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
