"""The solution of a structural equation model, and its completely standardised estimates."""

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


@np.errstate(all="ignore")  # a negative variance has no standard deviation
def standardized(table: ParameterTable, theta: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """(groups, entries) from one data set's parameters and variances, as lavaan's `std.all`.

    A path from j to i is multiplied by sd_j / sd_i. A residual variance becomes a share of the
    total, and a residual covariance a correlation.
    """
    is_path, row, column = table.positions.T
    values, sd = table.values(theta), np.sqrt(variances)
    sd[:, table.layout.constant] = 1
    residual = np.zeros_like(sd)
    residual[:, row[row == column]] = np.sqrt(values[:, row == column])
    covariance = np.where(row == column, sd[:, row] ** 2, residual[:, row] * residual[:, column])
    return values * np.where(is_path, sd[:, column] / sd[:, row], 1 / covariance)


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
