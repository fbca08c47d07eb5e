"""A model's solution in a batch, with the delta method and Wald tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from simstudy.core.estimates import Estimates, Status, Test
from simstudy.sem.table import ParameterTable, Quantity


@dataclass(frozen=True)
class Solved:
    """A model's free parameters in a batch, with the covariances of the `wanted` ones.

    The covariance matrix may come in parts, one from each group's residual variance. With their
    degrees of freedom, tests use t on Welch and Satterthwaite's.
    """

    table: ParameterTable
    theta: np.ndarray  # (reps, free); NaN for what the method does not estimate
    wanted: tuple[int, ...]
    parts: np.ndarray  # (reps, parts, wanted, wanted)
    status: np.ndarray
    tests: dict[str, Test] = field(default_factory=dict)
    part_df: np.ndarray | None = None  # (reps, parts, wanted)

    def _quantities(self, names: Sequence[str]) -> list[Quantity]:
        """Each quantity, with its derivatives by position in `wanted`."""
        at = {parameter: position for position, parameter in enumerate(self.wanted)}
        read: dict[str, Quantity] = {}
        for name, row in self.table.reads(names).items():
            free, value = self.table.parameters[row][-2:]
            read[name] = (value, {}) if free < 0 else (self.theta[:, free], {at[free]: 1.0})
        return self.table.quantities(names, read)

    def _covariance(self, first: dict[int, Any], second: dict[int, Any]) -> np.ndarray:
        """The delta method's g' V h, as (parts, reps)."""
        total = np.zeros(self.parts.shape[1::-1])
        for a, slope in first.items():
            for b, other in second.items():
                total += slope * other * self.parts[:, :, a, b].T
        return total

    def reflected(self, signs: np.ndarray) -> Self:
        """The same solution with its parameters multiplied by `signs`, (reps, free)."""
        wanted = signs[:, None, None, list(self.wanted)]
        return replace(self, theta=self.theta * signs, parts=self.parts * wanted * wanted.mT)

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The quantities `names`, with delta-method standard errors."""
        estimate, se, df = np.full((3, len(names), len(self.status)), np.nan)
        with np.errstate(all="ignore"):
            for i, (value, gradient) in enumerate(self._quantities(names)):
                terms = self._covariance(gradient, gradient)
                variance = sum(terms)  # NumPy would add a batch of one in another order
                estimate[i], se[i] = value, np.sqrt(variance)
                if self.part_df is not None and gradient:
                    least = np.min([self.part_df[:, :, a].T for a in gradient], axis=0)
                    df[i] = variance**2 / sum(terms**2 / least)
        failed = np.flatnonzero(self.status > Status.IMPROPER)
        for array in (estimate.T, se.T, df.T, *(test.statistic for test in self.tests.values())):
            array[failed] = np.nan
        own_df = None if self.part_df is None else df.T
        return Estimates(tuple(names), estimate.T, se.T, self.status, own_df, tests=self.tests)

    def wald(self, names: Sequence[str]) -> Test:
        """The joint test that the quantities `names` are zero. Redundant ones add nothing to it."""
        values, gradients = zip(*self._quantities(names), strict=True)
        with np.errstate(all="ignore"):
            v = np.array([[sum(self._covariance(g, h)) for g in gradients] for h in gradients]).T
            z = np.stack(np.broadcast_arrays(*values), axis=-1) / np.sqrt(v.diagonal(0, 1, 2))
            usable = (self.status <= Status.IMPROPER) & np.isfinite(z).all(axis=1)
            # The rank is the gradients': estimates can be nearly collinear yet not redundant.
            df = (_spectrum(self._overlaps(gradients), usable)[0] > 1e-10).sum(axis=1)
            roots, axes = _spectrum(v, usable)
            roots[np.arange(len(names)) < len(names) - df[:, None]] = np.inf
            statistic = (np.einsum("ra,rab->rb", z, axes) ** 2 / roots).sum(axis=1)
        return Test(np.where(usable & (roots.min(axis=1) > 1e-12), statistic, np.nan), 1.0 * df)

    def _overlaps(self, gradients: Sequence[dict[int, Any]]) -> np.ndarray:
        """The covariances that the quantities would have if the parameters were uncorrelated."""
        slopes = np.zeros((len(self.status), len(gradients), len(self.wanted)))
        for i, gradient in enumerate(gradients):
            for a, slope in gradient.items():
                slopes[:, i, a] = slope * np.sqrt(sum(self.parts[:, :, a, a].T))
        return slopes @ slopes.mT


def _spectrum(covariances: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ascending eigenvalues, and the eigenvectors, of the correlation matrices."""
    sd = np.sqrt(covariances.diagonal(0, 1, 2))
    correlations = covariances / sd[:, None] / sd[:, :, None]
    return np.linalg.eigh(np.where(usable[:, None, None], correlations, 0))
