"""A condition's model, items and model error as numbers: one population, or a stack of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.interfaces import Values
from simstudy.sem.population.definiteness import is_definite
from simstudy.sem.population.items import Items, ItemValues
from simstudy.sem.population.misfit import ModelError
from simstudy.sem.population.model import PopulationModel
from simstudy.sem.ram import Ram


@dataclass(frozen=True)
class Populations:
    """Populations of one form. Every array begins with (reps, groups)."""

    ram: Ram
    items: ItemValues
    errors: np.ndarray | None  # added to the observed variables' covariances

    def __len__(self) -> int:
        return len(self.ram.paths)

    def __getitem__(self, at: slice) -> "Populations":
        items = ItemValues(*(array[at] for array in self.items))
        return Populations(self.ram[at], items, None if self.errors is None else self.errors[at])

    @cached_property
    def covariances(self) -> np.ndarray:
        """Those of all variables, with any model error."""
        if self.errors is None:
            return self.ram.implied.covariances
        latent = 0, len(self.ram.layout.names) - self.errors.shape[-1]
        return self.ram.implied.covariances + np.pad(self.errors, ((0, 0), (0, 0), latent, latent))

    def replaced(self, where: np.ndarray, one: "Populations") -> "Populations":
        """With `one` written over some of them."""
        for own, other in zip(self._arrays(), one._arrays(), strict=True):
            own[where] = other
        return replace(self, ram=replace(self.ram))  # without the old implied moments

    def _arrays(self) -> list[np.ndarray]:
        errors = [] if self.errors is None else [self.errors]
        return [self.ram.paths, self.ram.residuals, *self.items, *errors]


class Specification(NamedTuple):
    """What one condition's populations have in common, whatever their random values."""

    model: PopulationModel
    items: Items
    error: ModelError | None

    def at(self, values: Values, groups: tuple[str, ...]) -> Populations:
        """A stack of one, or an InputError that says why there is none."""
        ram = self.model.checked_at(values, groups)
        with located("misfit"):
            errors = None if self.error is None else self.error(ram)[None]
        return Populations(ram[None], self.items.batch(values, 1)[0], errors)

    def batch(self, values: Mapping[str, Any], reps: int) -> tuple[Populations, np.ndarray]:
        """Where some `values` are arrays (reps,): the populations, and whether each is valid."""
        ram = self.model.batch(values, reps)
        items, is_valid = self.items.batch(values, reps)
        is_valid &= is_definite(ram)
        if self.error is None:
            return Populations(ram, items, None), is_valid
        p = len(ram.layout.observed)
        errors = np.zeros((*ram.paths.shape[:2], p, p))
        for rep in np.flatnonzero(is_valid).tolist():
            try:
                errors[rep] = self.error(ram[rep])
            except InputError:
                is_valid[rep] = False
        return Populations(ram, items, errors), is_valid
