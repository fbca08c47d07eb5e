"""Fitted curves: what every ROC model gives, before curves are named and compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

BINORMAL = ("a", "b", "z", "auc")
"""The quantities of ROC(t) = Phi(a + b * Phi^-1(t)). Its area is auc = Phi(z)."""


class RateRange(NamedTuple):
    """A range of false positive rates, or of false negative rates if `mirrored`."""

    low: float = 0.0
    high: float = 1.0
    mirrored: bool = False

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def chance(self) -> float:
        """The area under the diagonal."""
        return (self.high**2 - self.low**2) / 2

    def mcclish(self, area: Any) -> Any:
        """The area rescaled so that chance gives 0.5 and a perfect test 1."""
        return (1 + (area - self.chance) / (self.width - self.chance)) / 2

    def below_diagonal(self, area: Any) -> Any:
        """Whether an area is below chance beyond rounding, so McClish's rescaling is undefined."""
        return area < self.chance - 1e-12


class CurveTerm(NamedTuple):
    """A quantity of one curve, or its difference from that of a baseline curve."""

    quantity: str
    curve: Any  # a position, or an array of them
    baseline: Any = None

    @classmethod
    def stacked(cls, terms: Sequence["CurveTerm"]) -> "CurveTerm":
        """Terms of one quantity as one, whose curves and baselines are arrays."""
        quantities, curves, baselines = zip(*terms, strict=True)
        baseline = None if baselines[0] is None else np.array(baselines)
        return cls(quantities[0], np.array(curves), baseline)

    def of(self, by_curve: Any) -> Any:
        """Its value, or its draws, given those of its quantity for each curve."""
        return by_curve[self.curve] - (0 if self.baseline is None else by_curve[self.baseline])

    def variance(self, covariance: np.ndarray) -> np.ndarray:
        """Its variance, given the covariances (curves, curves, reps) of its quantity."""
        own = covariance[self.curve, self.curve]
        if self.baseline is None:
            return own
        both = own + covariance[self.baseline, self.baseline]
        variance = both - 2 * covariance[self.curve, self.baseline]
        return np.where(variance <= 1e-10 * both, 0, variance)  # as for a score given twice

    def null(self, rates: RateRange) -> float:
        """The value that a useless score, or two equal curves, would have."""
        if self.baseline is not None:
            return 0.0
        nulls = {"auc": 0.5, "pauc_mcclish": 0.5, "pauc": rates.chance, "b": 1.0, "lambda": 1.0}
        return nulls.get(self.quantity, 0.0)


@dataclass(frozen=True)
class Curves:
    """Some quantities of each curve with their joint covariance, or their posterior's."""

    quantities: tuple[str, ...]
    value: np.ndarray  # (reps, curves, quantities)
    covariance: np.ndarray  # (reps, curves, quantities, curves, quantities)
    status: np.ndarray  # (reps, curves)
    draws: dict[str, np.ndarray] = field(default_factory=dict)  # by name, for a batch of one
    # From a posterior: each term's limits and normal deviate, (3, reps); and `Unpooled`'s fields.
    tails: dict[CurveTerm, np.ndarray] = field(default_factory=dict)
    unpooled: np.ndarray | None = None

    def of(self, quantity: str) -> np.ndarray:
        """One quantity's values: (curves, reps)."""
        return self.value[..., self.quantities.index(quantity)].T

    def covariance_of(self, quantity: str) -> np.ndarray:
        """One quantity's covariances: (curves, curves, reps)."""
        at = self.quantities.index(quantity)
        return self.covariance[:, :, at, :, at].transpose(1, 2, 0)

    def moments(self, term: CurveTerm) -> tuple[np.ndarray, np.ndarray]:
        """A term's value and its variance."""
        return term.of(self.of(term.quantity)), term.variance(self.covariance_of(term.quantity))

    @property
    def own_covariance(self) -> np.ndarray:
        """Within each curve: (reps, curves, quantities, quantities)."""
        return np.einsum("rcicj->rcij", self.covariance)

    def extended(self, values: dict[str, np.ndarray]) -> "Curves":
        """With further quantities (reps, curves), whose covariances are unknown."""
        more = (0, len(values))
        return replace(
            self,
            quantities=(*self.quantities, *values),
            value=np.dstack([self.value, *values.values()]),
            covariance=np.pad(
                self.covariance, [(0, 0), (0, 0), more, (0, 0), more], constant_values=np.nan
            ),
        )


def normal_density(x: np.ndarray) -> np.ndarray:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def probit_area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / np.sqrt(1 + b * b)


def binormal_curves(ab: np.ndarray, covariance: np.ndarray, status: np.ndarray) -> Curves:
    """Add the area to (a, b), by the delta method. Shapes are those of `Curves`."""
    a, b = ab[..., 0], ab[..., 1]
    z = probit_area(a, b)
    slopes = np.zeros((*a.shape, 4, 2))
    slopes[..., :2, :] = np.eye(2)
    slopes[..., 2, 0] = 1 / np.sqrt(1 + b * b)
    slopes[..., 2, 1] = -z * b / (1 + b * b)
    slopes[..., 3, :] = slopes[..., 2, :] * normal_density(z)[..., None]
    return Curves(BINORMAL, np.dstack([a, b, z, ndtr(z)]), _mapped(covariance, slopes), status)


def separately(own: np.ndarray) -> np.ndarray:
    """The joint covariance of independent curves, from each one's own (reps, curves, q, q)."""
    return within_strata(own[:, :, None, :, None])


def within_strata(covariance: np.ndarray) -> np.ndarray:
    """The joint covariance from each stratum's (reps, strata, scores, q, scores, q)."""
    reps, strata, scores, q = covariance.shape[:4]
    joint = np.zeros((reps, scores, strata, q, scores, strata, q))
    np.einsum("rstiutj->rtsiuj", joint)[:] = covariance
    return joint.reshape(reps, scores * strata, q, scores * strata, q)


def paired(fit: Curves, guide: Curves, noise: float = 0.0) -> Curves:
    """`fit`, with its curves as closely correlated as those of `guide`.

    Scores fitted one at a time still come from the same people. Rescaling the guide's
    cross-covariances to the fit's own variances keeps every variance of a difference positive.
    `noise` is the share of those variances that is Monte Carlo error, which no two curves share.
    """
    rescaling = _root(fit.own_covariance) @ _inverse_root(guide.own_covariance)
    covariance = (1 - noise) * _mapped(guide.covariance, rescaling)
    np.einsum("rcicj->rcij", covariance)[:] = fit.own_covariance
    return replace(fit, covariance=covariance)


def _mapped(covariance: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The covariance of linear maps (reps, curves, new, old) of each curve's quantities."""
    # With the replications last in memory, this is quicker than a product of each small block.
    s, c = (np.ascontiguousarray(np.moveaxis(x, 0, -1)) for x in (slopes, covariance))
    old = range(s.shape[2])
    rows = reduce(iadd, (s[:, :, k, None, None] * c[:, None, k] for k in old))
    return np.moveaxis(reduce(iadd, (rows[:, :, :, None, k] * s[:, :, k] for k in old)), -1, 0)


def _root(own: np.ndarray) -> np.ndarray:
    """The Cholesky root of the (a, b) block, then the other quantities' standard errors."""
    root = np.sqrt(own * np.eye(len(BINORMAL)))
    root[..., 1, 0] = own[..., 1, 0] / root[..., 0, 0]
    root[..., 1, 1] = np.sqrt(own[..., 1, 1] - root[..., 1, 0] ** 2)
    return root


def _inverse_root(own: np.ndarray) -> np.ndarray:
    root = _root(own)
    inverse = np.where(np.eye(len(BINORMAL)), 1 / root, 0)
    inverse[..., 1, 0] = -root[..., 1, 0] * inverse[..., 0, 0] * inverse[..., 1, 1]
    return inverse
