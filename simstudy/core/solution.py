"""A fitted model of any kind: its parameters, their covariance, and quantities made from them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from simstudy.core.estimates import Estimates, Status, Test
from simstudy.core.inference import Joint, satterthwaite, total, wald_statistic, welch_p

Gradient = dict[int, Any]
"""A quantity's derivatives, by position among a solution's `wanted` parameters."""

T = TypeVar("T")


@dataclass(frozen=True)
class Solution(ABC, Generic[T]):
    """A model's parameters in a batch, with the covariances of the `wanted` ones.

    A kind of model supplies `quantities`; standard errors and joint tests follow. The covariance
    matrix may come in parts, one from each group's residual variance. Given their degrees of
    freedom, tests use t and F on Welch and Satterthwaite's.
    """

    table: T  # names the parameters and defines the quantities
    theta: np.ndarray  # (reps, parameters); NaN for what the method does not estimate
    wanted: tuple[int, ...]
    parts: np.ndarray  # (reps, parts, wanted, wanted)
    status: np.ndarray
    tests: dict[str, Test] = field(default_factory=dict)
    part_df: np.ndarray | None = None  # (reps, parts, wanted)

    @abstractmethod
    def quantities(self, names: Sequence[str]) -> list[tuple[Any, Gradient]]:
        """Each quantity's value at `theta`, and its gradient."""

    def covariance(self, first: Gradient, second: Gradient) -> np.ndarray:
        """The delta method's g' V h for each part of V: (parts, reps)."""
        found = np.zeros(self.parts.shape[1::-1])
        for a, slope in first.items():
            for b, other in second.items():
                found = found + slope * other * self.parts[:, :, a, b].T  # which may broadcast
        return found

    def variance(self, gradient: Gradient) -> tuple[np.ndarray, np.ndarray | None]:
        """The parts of one quantity's variance, and their degrees of freedom if they have any."""
        has_df = self.part_df is not None and bool(gradient)
        return self.covariance(gradient, gradient), self._least_df([gradient]) if has_df else None

    def joint(self, gradients: Sequence[Gradient]) -> Joint:
        """The covariance of several quantities."""
        return Joint.of(np.array([[self.covariance(g, h) for g in gradients] for h in gradients]))

    @np.errstate(all="ignore")
    def estimates(self, names: Sequence[str]) -> Estimates:
        """The quantities `names`, with their standard errors."""
        estimate, se, df = np.full((3, len(names), len(self.status)), np.nan)
        for i, (value, gradient) in enumerate(self.quantities(names)):
            variances, part_df = self.variance(gradient)
            estimate[i], se[i] = value, np.sqrt(total(variances))
            if part_df is not None:
                df[i] = satterthwaite(variances, part_df)
        failed = np.flatnonzero(self.status > Status.IMPROPER)
        for array in (estimate.T, se.T, df.T, *(test.statistic for test in self.tests.values())):
            array[failed] = np.nan
        own_df = None if self.part_df is None else df.T
        return Estimates(tuple(names), estimate.T, se.T, self.status, own_df, tests=self.tests)

    @np.errstate(all="ignore")
    def wald(self, names: Sequence[str]) -> Test:
        """The joint test that the quantities `names` are zero. Redundant ones add nothing to it."""
        values, gradients = zip(*self.quantities(names), strict=True)
        v = (joint := self.joint(gradients)).covariance
        z = np.stack(np.broadcast_arrays(*values), axis=-1) / np.sqrt(v.diagonal(0, 1, 2))
        usable = (self.status <= Status.IMPROPER) & np.isfinite(z).all(axis=1)
        df = self._rank(gradients, usable)
        statistic = np.where(usable, wald_statistic(z, _correlations(v), df, 1e-12), np.nan)
        if self.part_df is None or not all(gradients):
            return Test(statistic, df)
        return Test(statistic, df, welch_p(statistic, df, joint, self._least_df(gradients)))

    def _least_df(self, gradients: Sequence[Gradient]) -> np.ndarray:
        """Each part's fewest degrees of freedom among the parameters involved: (parts, reps)."""
        assert self.part_df is not None
        return np.min([self.part_df[:, :, a].T for g in gradients for a in g], axis=0)

    def _rank(self, gradients: Sequence[Gradient], usable: np.ndarray) -> np.ndarray:
        """The gradients' rank. That of V would count nearly collinear estimates as redundant."""
        slopes = np.zeros((len(self.status), len(gradients), len(self.wanted)))
        for i, gradient in enumerate(gradients):
            for a, slope in gradient.items():
                slopes[:, i, a] = slope * np.sqrt(total(self.parts[:, :, a, a].T))
        overlaps = np.where(usable[:, None, None], _correlations(slopes @ slopes.mT), 0)
        return (np.linalg.eigvalsh(overlaps) > 1e-10).sum(axis=1, dtype=float)


def _correlations(covariances: np.ndarray) -> np.ndarray:
    sd = np.sqrt(covariances.diagonal(0, 1, 2))
    return covariances / sd[:, None] / sd[:, :, None]
