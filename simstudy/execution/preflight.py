"""Check a design before it is run, in a worker if that calls the user's code."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from simstudy.core.errors import InputError
from simstudy.design import study
from simstudy.design.design import Design
from simstudy.design.estimands import Estimands, warn_of_doubts
from simstudy.design.study import Study
from simstudy.execution.task import PickledDesign, has_own_code, unpacked
from simstudy.execution.workers import Workers


def prepare(workers: Workers, only: Mapping[str, Any] | None) -> Study:
    """The design, checked at each condition that `only` keeps."""
    checked = _checked(workers, only)
    warn_of_doubts({id(found): found for found in checked.estimands}.values())
    return checked


def _checked(workers: Workers, only: Mapping[str, Any] | None) -> Study:
    """If the trial keeps crashing it is left out, and the run names the replications."""
    design = workers.design
    if not has_own_code(design):
        return study.prepare(design, only)
    for trial in True, False:
        with suppress(*workers.death):
            estimands = workers.tolerating(_estimands, only, trial)
            return Study(design, design.conditions(only), estimands)
    raise InputError(
        f"{design.name}: its code crashed every worker that checked it, before any replication"
    )


def _estimands(
    pickled: Design | PickledDesign, only: Mapping[str, Any] | None, trial: bool
) -> list[Estimands]:
    with unpacked(pickled) as design:
        return study.prepare(design, only, trial).estimands
