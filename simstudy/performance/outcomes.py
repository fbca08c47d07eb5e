"""Compute a design's outcomes from one condition's estimates."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Estimates, Status
from simstudy.core.interfaces import Estimand, Values
from simstudy.design.outcomes import Declared, Evaluation, kinds_in
from simstudy.performance.replications import (
    ABSENT,
    NAMELESS,
    UNKNOWN,
    Key,
    Replications,
    replications_of,
)


class Derived(NamedTuple):
    """One condition's outcomes, and the members of its sets."""

    outcomes: Mapping[Key, Replications] = {}
    sets: Mapping[Key, tuple[Key, ...]] = {}

    @property
    def form(self) -> Hashable:
        """Equal for conditions that can be measured together."""
        return tuple(self.outcomes), tuple(self.sets.items())


def derive(
    declared: Declared,
    values: Values,
    results: Mapping[str, Estimates],
    aims: Mapping[str, Mapping[str, Estimand]],
    alpha: float,
) -> Derived:
    """The methods' `results` must line up. Intervals are at level 1 - alpha."""
    kinds = {method: kinds_in(found) for method, found in results.items()}

    def read(method: str, name: str, quantity: str) -> np.ndarray | float:
        aim = aims[method].get(name, UNKNOWN)
        if name in declared.outcomes:
            return aim.true
        found = replications_of([results[method]], name, kinds[method][name], [aim])
        return np.where(found.succeeded, _quantity(found, quantity, alpha), np.nan)[0]

    told = {m: found if found.keys() - {NAMELESS} else None for m, found in kinds.items()}
    evaluation = Evaluation(declared, values, told, read)
    outcomes = {}
    for (method, name), computed in evaluation.outcomes.items():
        status = _worst([results[m].status for m in computed.methods or [method]])
        value = np.broadcast_to(computed.values, status.shape)
        if computed.has_empty_range and np.isnan(value).all() and _any_succeeded(status):
            continue  # the mean of no items does not exist, which is no failure
        true, null = np.array(aims[method].get(name, UNKNOWN)[:2], float)[:, None, None]
        outcomes[Key(method, name, "outcome")] = Replications(
            kind="outcome", status=status[None], estimate=value[None], true=true, null=null
        )
    sets = {
        Key(method, name, "set"): tuple(Key(method, *member) for member in members)
        for (method, name), members in evaluation.sets.items()
    }
    return Derived(
        outcomes, {k: keys for k, keys in sets.items() if _exist(keys, declared, outcomes)}
    )


def _exist(members: Sequence[Key], declared: Declared, outcomes: Mapping[Key, object]) -> bool:
    return all(key in outcomes for key in members if key.estimand in declared.outcomes)


def _quantity(found: Replications, quantity: str, alpha: float) -> np.ndarray | float:
    if quantity == "p":
        return found.p_value()
    if quantity == "truth":
        return found.true
    if quantity == "se":
        return np.nan if found.se is None else np.where(found.se >= 0, found.se, np.nan)
    return found.estimate if quantity == "estimate" else getattr(found.inference(alpha), quantity)


def _worst(statuses: list[np.ndarray]) -> np.ndarray:
    """An outcome is absent, failed or improper if one of the fits that it reads is."""
    return np.where(np.min(statuses, axis=0) == ABSENT, ABSENT, np.max(statuses, axis=0))


def _any_succeeded(status: np.ndarray) -> bool:
    return bool(np.isin(status, (Status.OK, Status.IMPROPER)).any())


def stacked_outcome(conditions: Sequence[Replications]) -> Replications:
    """One outcome in several conditions that are equally long."""
    fields = ("status", "estimate", "true", "null")
    arrays = {name: np.concatenate([getattr(one, name) for one in conditions]) for name in fields}
    return Replications(kind="outcome", may_be_blank=False, **arrays)
