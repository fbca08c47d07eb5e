"""A model's numbers in RAM form: z = A z + e, with Cov(e) = S."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.sem.layout import Layout


class Implied(NamedTuple):
    """What a model implies for all of its variables, in the order and shapes of `Ram`."""

    effects: np.ndarray  # T = (I - A)^-1, whose last column holds the means
    covariances: np.ndarray  # C = T S T'

    @property
    def means(self) -> np.ndarray:
        return self.effects[..., -1]


@dataclass(frozen=True)
class Ram:
    """Matrices (..., groups, m, m) whose rows and columns follow `layout`.

    `paths[i, j]` is the effect of j on i, so an intercept is a path from the constant.
    """

    layout: Layout
    positions: np.ndarray  # (entries, 3) those that the model writes, even as 0
    paths: np.ndarray  # A
    residuals: np.ndarray  # S

    @classmethod
    def filled(cls, layout: Layout, positions: np.ndarray, values: np.ndarray) -> "Ram":
        """The matrices with `values` (..., groups, entries) at `positions` (entries, 3)."""
        m = len(layout.names)
        matrices = np.zeros((*values.shape[:-1], 2, m, m))
        is_path, row, column = positions.T
        matrices[..., is_path, row, column] = values
        residuals = matrices[..., 0, :, :]
        residuals = np.where(residuals == 0, residuals.mT, residuals)
        return cls(layout, positions, matrices[..., 1, :, :], residuals)

    @cached_property
    def entries(self) -> np.ndarray:
        """(..., groups, entries): the values at `positions`."""
        is_path, row, column = self.positions.T
        return np.where(is_path, self.paths[..., row, column], self.residuals[..., row, column])

    @cached_property
    def implied(self) -> Implied:
        from simstudy.sem.implied import implied_moments

        return Implied(*implied_moments(self.paths, self.residuals))
