"""A design checked at every condition, with the true values there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simstudy.core.errors import located
from simstudy.design.design import Design
from simstudy.design.estimands import Estimands, check_stated, estimands_at
from simstudy.design.factors import Condition
from simstudy.design.function_checks import try_functions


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
        found = (estimands_at(design, condition) for condition in conditions)
        study = Study(design, conditions, [distinct.setdefault(repr(e), e) for e in found])
        check_stated(design, conditions, distinct.values())
        if trial:
            try_functions(design, conditions[0])
        return study
