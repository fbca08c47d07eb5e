"""The coefficients' covariances, group by group, from those of the slots."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from simstudy.core.inference import Joint, total
from simstudy.core.sample import Rows
from simstudy.core.solution import Gradient
from simstudy.kernels.compiling import kernel
from simstudy.sem.deferred import DeferredParts
from simstudy.sem.tsls.index import SHARED, Wanted


class GroupParts(DeferredParts):
    """Stands for `Solution.parts`, whose size would be cubic in the groups.

    A group's own coefficient is its fit with the shared coefficients at 0, less `gains` times
    those. So `parts[:, :, a, b]` and `parts.sum(axis=1)` follow from the slots' parts.
    """

    def __init__(self, slots: np.ndarray, gains: np.ndarray, wanted: Sequence[Wanted]) -> None:
        """`slots` is (reps, groups, slots, slots), and `gains` (reps, slots, groups, shared)."""
        self.slots, self.gains, self.wanted = slots, gains, wanted
        self.shape = (*slots.shape[:2], len(wanted), len(wanted))
        self._numbers = np.arange(slots.shape[1])

    def groups_of(self, coefficients: Iterable[int]) -> list[int] | slice:
        """The groups outside which the parts of these coefficients are 0."""
        wanted = [self.wanted[a] for a in coefficients]
        if any(each.group == SHARED or each.shared for each in wanted):
            return slice(None)
        return sorted({each.group for each in wanted})

    def _weights(self, a: int, groups: list[int] | slice = slice(None)) -> dict[int, np.ndarray]:
        """A coefficient's multiple of each slot, to broadcast against (reps, groups)."""
        _, slot, group, shared = self.wanted[a]
        weights = {s: -self.gains[:, slot, group, i, None] for i, s in enumerate(shared)}
        return weights | {slot: (self._numbers[groups] == group) | (group == SHARED)}

    def __getitem__(self, key: Any) -> np.ndarray:
        match key:
            case (slice() as reps, slice() | list() as groups, int(a), int(b)):
                terms = product(self._weights(a, groups).items(), self._weights(b, groups).items())
                return total(x * y * self.slots[:, groups, s, t] for (s, x), (t, y) in terms)[reps]
        return self._whole[key]

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights W, (reps, groups, slots, wanted), and the slots' parts times W."""
        weights = np.zeros((*self.slots.shape[:3], len(self.wanted)))
        for a in range(len(self.wanted)):
            for slot, weight in self._weights(a).items():
                weights[:, :, slot, a] = weight
        return weights, np.ascontiguousarray(self.slots) @ weights

    def sum(self, axis: int) -> np.ndarray:
        if axis != 1:
            return self._whole.sum(axis)
        left, right = (side.reshape(len(side), -1, side.shape[-1]) for side in self._sides())
        return left.mT @ right

    def joint(self, gradients: Sequence[Gradient]) -> Joint:
        """V_g = L_g' S_g L_g for the slots' S_g, so A V_g has the traces of L_g A L_g' S_g."""
        loadings = np.zeros((*self.slots.shape[:3], len(gradients)))
        for i, gradient in enumerate(gradients):
            for a, slope in gradient.items():
                for slot, weight in self._weights(a).items():
                    loadings[:, :, slot, i] += np.reshape(slope, (-1, 1)) * weight
        spread = np.ascontiguousarray(self.slots) @ loadings
        left, right = (side.reshape(len(side), -1, len(gradients)) for side in (loadings, spread))

        def traces(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            m = ((left @ a).reshape(loadings.shape) @ spread.mT).T
            return total(m[s, s] for s in range(len(m))), total(total(m * m.swapaxes(0, 1)))

        return Joint(left.mT @ right, traces)

    def _assembled(self) -> np.ndarray:
        left, right = self._sides()
        return left.mT @ right


def summed(parts: Any) -> np.ndarray:
    """Over the groups, in an order that does not depend on the batch."""
    return parts.sum(axis=1) if isinstance(parts, GroupParts) else total(parts.swapaxes(0, 1))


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
