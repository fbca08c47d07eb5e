"""From fitted curves to estimates, intervals and tests, by Wald's rule or one that refines it.

Arrays here have the curves or terms first and the replications last.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from simstudy.core.estimates import Estimates, Status, Test
from simstudy.roc_models.contrasts import Contrasts
from simstudy.roc_models.curves import BINORMAL, Curves, CurveTerm, Part
from simstudy.roc_models.empirical import PARTIAL
from simstudy.roc_models.screening import failing


class Interval(NamedTuple):
    """An interval, and the normal deviate of the test that it inverts, at the term's null value."""

    lower: np.ndarray
    upper: np.ndarray
    deviate: np.ndarray


class Pivot(NamedTuple):
    """A test's statistic, which is 0 at the null, its critical value and its normal deviate."""

    t: np.ndarray
    critical: np.ndarray
    deviate: np.ndarray

    def interval(self, estimate: np.ndarray, variance: np.ndarray) -> Interval:
        """An interval that leaves out 0 just when the test rejects.

        While it holds 0, its standard error is the one that the test implies, estimate / t. As the
        test's p value falls, the variance moves from there to the estimate's own.
        """
        own, ratio = self.critical**2 * variance, (self.critical / self.t) ** 2
        weight = np.maximum(1 - ratio, 0)
        squared = (1 - weight) * ratio * estimate**2 + weight * np.minimum(own, estimate**2)
        margin = np.sqrt(np.where(np.abs(self.t) > 1e-6, squared, own))
        return Interval(estimate - margin, estimate + margin, self.deviate)


Deviates = Mapping[CurveTerm, np.ndarray]


@dataclass(frozen=True)
class Wald:
    """Estimate ± z SE, with areas clipped to their range; each test is m' S^-1 m."""

    curves: Curves
    counts: np.ndarray  # (2, curves, reps): the negatives and the positives
    part: Part
    alpha: float

    @property
    def critical(self) -> float:
        return float(-ndtri(self.alpha / 2))

    def infer(self, terms: CurveTerm) -> Interval:
        """The intervals and tests of one quantity's terms: its curves are an array."""
        found = self.symmetric(*self.curves.moments(terms), terms.null(self.part))
        if terms.quantity not in ("auc", *PARTIAL) or terms.baseline is not None:
            return found
        least, span = self.bounds(terms.quantity)
        lower, upper = np.clip(found[:2], least, least + span)
        return Interval(lower, upper, found.deviate)

    def bounds(self, area: str) -> tuple[float, float]:
        """An area's least value, and its range."""
        if area == "pauc_mcclish":
            least = self.part.mcclish(0.0)
            return least, 1 - least
        return 0.0, self.part.width if area == "pauc" else 1.0

    def symmetric(self, estimate: np.ndarray, variance: np.ndarray, null: float = 0) -> Interval:
        se = np.sqrt(variance)
        deviate = np.where(se > 0, (estimate - null) / se, np.nan)
        return Interval(estimate - self.critical * se, estimate + self.critical * se, deviate)

    def test(self, kind: str, terms: list[CurveTerm], deviates: Deviates) -> Test:
        """The test of one of `Contrasts.hypotheses`, given the deviates of the estimands."""
        return self.chi_square(terms)

    def chi_square(self, terms: list[CurveTerm]) -> Test:
        """m' S^-1 m. NaN where S is singular, as it is for a score given twice."""
        mean = np.array([t.of(self.curves.of(t.quantity)) - t.null(self.part) for t in terms]).T
        at = np.array([self.curves.quantities.index(term.quantity) for term in terms])
        curve = np.array([term.curve for term in terms])

        def between(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return self.curves.covariance[:, rows[:, None], at[:, None], columns, at]

        covariance = between(curve, curve)
        scale = covariance.diagonal(axis1=1, axis2=2).max(1)
        if terms[0].baseline is not None:
            baseline = np.array([term.baseline for term in terms])
            shared = between(curve, baseline)
            covariance = covariance + between(baseline, baseline) - shared - shared.mT
        known = np.isfinite(covariance).all((1, 2))
        variances, axes = np.linalg.eigh(np.where(known[:, None, None], covariance, 0))
        variances[variances[:, 0] <= 1e-10 * scale] = np.nan
        rotated = total(mean.T[:, None] * axes.transpose(1, 2, 0))
        return sum_of_squares(rotated / np.sqrt(variances.T))


class Calibrated(Wald):
    """Tests of areas are made from the deviates behind their intervals, so that the two agree."""

    def test(self, kind: str, terms: list[CurveTerm], deviates: Deviates) -> Test:
        if kind == "equal_clusters":
            return self.homogeneity(terms)
        if kind == "equal_curves":
            return self.chi_square(terms)
        return sum_of_squares(np.array([deviates[t._replace(quantity="auc")] for t in terms]))

    def homogeneity(self, terms: list[CurveTerm]) -> Test:
        return self.chi_square(terms)


def compared(terms: list[CurveTerm]) -> list[int]:
    """The curves of terms that share a baseline, with that baseline."""
    return [terms[0].baseline, *(term.curve for term in terms)]


def total(x: np.ndarray) -> np.ndarray:
    """The sum over the first axis, in one order whatever the number of replications."""
    return reduce(np.add, x)


def sum_of_squares(deviates: np.ndarray, estimated: int = 0) -> Test:
    df = np.full(deviates.shape[1], float(len(deviates) - estimated))
    return Test(total(deviates**2), df)


def without_failures(curves: Curves) -> tuple[Curves, np.ndarray]:
    """A replication fails with the first of its curves that does, and its numbers become NaN."""
    status = curves.status[np.arange(len(curves.status)), (curves.status > 0).argmax(1)]
    if "a" in curves.quantities:
        variance = np.diagonal(curves.own_covariance, axis1=2, axis2=3)
        overflowed = ~np.isfinite(curves.value + variance)[..., : len(BINORMAL)].all((1, 2))
        status = failing(status, overflowed, Status.SINGULAR)
    if not status.any():
        return curves, status
    value, covariance = np.copy(curves.value), np.copy(curves.covariance)
    value[status > 0] = covariance[status > 0] = np.nan
    return replace(curves, value=value, covariance=covariance), status


def estimates(rule: Wald, contrasts: Contrasts, status: np.ndarray) -> Estimates:
    """Every estimand and test. The limits are at the rule's `alpha`."""
    terms, parts = contrasts.estimands(), []
    for _, alike in itertools.groupby(terms.values(), lambda t: (t.quantity, t.baseline is None)):
        stacked = CurveTerm.stacked(list(alike))
        parts.append([*rule.curves.moments(stacked), *rule.infer(stacked)])
    found = np.concatenate(parts, axis=1)
    found[..., status > 0] = np.nan
    estimate, variance, lower, upper, deviate = found
    deviates = dict(zip(terms.values(), deviate, strict=True))
    tests = {
        name: rule.test(name.partition("[")[0], hypothesis, deviates)
        for name, hypothesis in contrasts.hypotheses().items()
    }
    return Estimates(
        names=tuple(terms),
        estimate=estimate.T,
        se=np.sqrt(variance.T),
        status=status,
        lower=lower.T,
        upper=upper.T,
        p=2 * ndtr(-np.abs(deviate.T)),
        p_null=np.broadcast_to([term.null(rule.part) for term in terms.values()], deviate.T.shape),
        tests=tests,
    )
