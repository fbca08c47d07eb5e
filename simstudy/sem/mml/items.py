"""One group's items in reduced form: P(x_j > t) = F(b_j' z + c_jt), for standard normal z.

The reduced parameters run item by item: the slopes b_j, then the intercepts c_jt, which fall.
Each item has a cell for a missing response, followed by one for each category.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.kernels.lanes import indices

LOGIT_SCALE = 1.702
"""The logistic distribution function at this multiple of x is within .01 of the normal one at x."""


class Places(NamedTuple):
    """Where the kernels find each item's parameters and cells."""

    dimensions: int
    is_logit: bool
    first: np.ndarray  # (items + 1,) each item's first parameter
    cells: np.ndarray  # (items + 1,) each item's first cell
    lower: np.ndarray  # (cells,) the parameter before the intercept that ends this category


@dataclass(frozen=True)
class Items:
    categories: tuple[int, ...]
    dimensions: int
    is_logit: bool

    @property
    def scale(self) -> float:
        """The link's units in one probit."""
        return LOGIT_SCALE if self.is_logit else 1.0

    @cached_property
    def owner(self) -> np.ndarray:
        """(parameters,) each one's item."""
        return np.repeat(range(len(self.categories)), np.add(self.categories, self.dimensions - 1))

    @cached_property
    def slopes(self) -> np.ndarray:
        """(items, dimensions): the places of the slopes."""
        first = np.searchsorted(self.owner, range(len(self.categories)))
        return first[:, None] + np.arange(self.dimensions)

    @cached_property
    def intercepts(self) -> np.ndarray:
        """(thresholds,) the places of the intercepts."""
        return np.delete(np.arange(len(self.owner)), self.slopes.ravel())

    @cached_property
    def places(self) -> Places:
        first = np.array([*self.slopes[:, 0], len(self.owner)])
        cells = np.cumsum([0, *np.add(self.categories, 1)])
        lower = [
            last + max(x, 0)
            for last, count in zip(self.slopes[:, -1], self.categories, strict=True)
            for x in range(-1, count)
        ]
        return Places(self.dimensions, self.is_logit, first, cells, indices(lower))

    def are_ordered(self, reduced: np.ndarray) -> np.ndarray:
        """(reps,) whether every category has a probability, given (reps, groups, parameters)."""
        at = self.intercepts[:-1][np.diff(self.intercepts) == 1]
        falls = (reduced[..., at] > reduced[..., at + 1]).all(axis=(1, 2))
        return falls & np.isfinite(reduced).all(axis=(1, 2))
