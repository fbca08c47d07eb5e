"""The coefficients' covariances, group by group, from those of the slots."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from simstudy.core.sample import Rows
from simstudy.kernels.compiling import kernel
from simstudy.sem.tsls.index import SHARED, Wanted


class GroupParts(NDArrayOperatorsMixin):
    """Stands for `Solution.parts`, whose size would be cubic in the groups.

    A group's own coefficient is its fit with the shared coefficients at 0, less `gains` times
    those. So `parts[:, :, a, b]` follows from the slots' parts. Any other use makes the array.
    """

    def __init__(self, slots: np.ndarray, gains: np.ndarray, wanted: Sequence[Wanted]) -> None:
        """`slots` is (reps, groups, slots, slots), and `gains` (reps, slots, groups, shared)."""
        self.slots, self.gains, self.wanted = slots, gains, wanted
        self.shape = (*slots.shape[:2], len(wanted), len(wanted))

    def _weights(self, a: int) -> dict[int, np.ndarray]:
        """A coefficient's multiple of each slot, to broadcast against (reps, groups)."""
        _, slot, group, shared = self.wanted[a]
        weights = {s: -self.gains[:, slot, group, i, None] for i, s in enumerate(shared)}
        return weights | {slot: (np.arange(self.shape[1]) == group) | (group == SHARED)}

    def __getitem__(self, key: Any) -> np.ndarray:
        match key:
            case (slice() as reps, slice() as groups, int(a), int(b)):
                entry = np.zeros(self.shape[:2])
                for s, first in self._weights(a).items():
                    for t, second in self._weights(b).items():
                        entry += first * second * self.slots[:, :, s, t]
                return entry[reps, groups]
        return self._whole[key]

    @cached_property
    def _whole(self) -> np.ndarray:
        weights = np.zeros((*self.slots.shape[:3], len(self.wanted)))
        for a in range(len(self.wanted)):
            for slot, weight in self._weights(a).items():
                weights[:, :, slot, a] = weight
        return weights.mT @ np.ascontiguousarray(self.slots) @ weights

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._whole, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)


def white(forms: np.ndarray, equations: np.ndarray, rows: Rows) -> np.ndarray:
    """HC0, (reps, groups, slots, slots): cross-products of each row's influence times residual.

    `forms` is (reps, slots + equations, groups, p + 1), and `equations` has each slot's.
    """
    parts = np.zeros((len(forms), forms.shape[2], len(equations), len(equations)))
    values = np.require(rows.values, float, ["C", "W"])
    group = np.array(np.where(np.isnan(values).any(axis=2), -1, rows.group), np.int64, order="C")
    residuals = len(equations) + equations.astype(np.int64)
    _add_rows(np.array(forms.transpose(0, 2, 3, 1), order="C"), residuals, values, group, parts)
    return parts


@kernel
def _add_rows(
    forms: np.ndarray, residuals: np.ndarray, values: np.ndarray, group: np.ndarray, out: np.ndarray
) -> None:
    p, k, terms = values.shape[2], len(residuals), np.empty(forms.shape[3])
    for r in range(len(values)):
        for row in range(values.shape[1]):
            g = group[r, row]
            if g < 0:
                continue
            for a in range(len(terms)):
                terms[a] = forms[r, g, p, a]
            for i in range(p):
                for a in range(len(terms)):
                    terms[a] += values[r, row, i] * forms[r, g, i, a]
            for a in range(k):
                terms[a] *= terms[residuals[a]]
            for a in range(k):
                for b in range(k):
                    out[r, g, a, b] += terms[a] * terms[b]
