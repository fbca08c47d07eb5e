"""The solution of a structural equation model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from simstudy.core.solution import Solution
from simstudy.sem.table import ParameterTable, Quantity


class Solved(Solution[ParameterTable]):
    """`theta` holds the free parameters. The quantities are parameters and `:=` lines."""

    def quantities(self, names: Sequence[str]) -> list[Quantity]:
        at = {parameter: position for position, parameter in enumerate(self.wanted)}
        read: dict[str, Quantity] = {}
        for name, row in self.table.reads(names).items():
            free, value = self.table.parameters[row][-2:]
            read[name] = (value, {}) if free < 0 else (self.theta[:, free], {at[free]: 1.0})
        return self.table.quantities(names, read)

    def reflected(self, signs: np.ndarray) -> Self:
        """The same solution with its parameters multiplied by `signs`, (reps, free)."""
        wanted = signs[:, None, None, list(self.wanted)]
        return replace(self, theta=self.theta * signs, parts=self.parts * wanted * wanted.mT)
