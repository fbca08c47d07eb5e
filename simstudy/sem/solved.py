"""The solution of a structural equation model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from simstudy.core.solution import Solution
from simstudy.sem.quantities import Quantity
from simstudy.sem.slopes import quantities_at
from simstudy.sem.table import ParameterTable


class Solved(Solution[ParameterTable]):
    """`theta` holds the free parameters. The quantities are parameters, `:=` lines and `std()`."""

    def quantities(self, names: Sequence[str]) -> list[Quantity]:
        at = {parameter: position for position, parameter in enumerate(self.wanted)}
        found = quantities_at(self.table, self.theta, names)
        return [(value, {at[f]: slope for f, slope in by_free.items()}) for value, by_free in found]

    def reflected(self, signs: np.ndarray) -> Self:
        """The same solution with its parameters multiplied by `signs`, (reps, free)."""
        wanted = signs[:, None, None, list(self.wanted)]
        return replace(self, theta=self.theta * signs, parts=self.parts * wanted * wanted.mT)


def variances_given_paths(
    table: ParameterTable, group: int, effects: np.ndarray, sample: np.ndarray
) -> np.ndarray:
    """The observed variables' variances, then the latent ones' by least squares.

    Given the paths, T S T' is linear in S. It is fitted to the correlations, so that the result
    does not depend on units.
    """
    is_path, row, column = table.positions.T
    row, column, fixed = row[is_path == 0], column[is_path == 0], table.fixed[group, is_path == 0]
    p, free, sd = len(sample), np.isnan(fixed), np.sqrt(sample.diagonal())
    t, halves = effects[:p] / sd[:, None], np.where(row == column, 0.5, 1)
    products = t[:, None, row] * t[None, :, column] * halves
    design = (products + products.swapaxes(0, 1)).reshape(p * p, -1)
    target = (sample / np.outer(sd, sd)).ravel() - design @ np.nan_to_num(fixed)
    norms = np.linalg.norm(design[:, free], axis=0) + 1e-300
    solution, _, rank, _ = np.linalg.lstsq(design[:, free] / norms, target)
    fixed[free] = solution / norms if rank == free.sum() else np.nan
    variances = (2 * halves * effects[:, row] * effects[:, column]) @ fixed
    return np.concatenate([sample.diagonal(), variances[p:]])
