"""The solution of an ROC model. Subclasses refine its intervals and tests.

Arrays here have the curves or terms first and the replications last.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from simstudy.core.estimates import Estimates, Status, Test
from simstudy.core.inference import critical_value, deviate, total, two_sided_p, wald_statistic
from simstudy.core.solution import Gradient, Solution
from simstudy.roc_models.contrasts import Contrasts
from simstudy.roc_models.curves import BINORMAL, Curves, CurveTerm, RateRange
from simstudy.roc_models.data import Scores, failing
from simstudy.roc_models.empirical import PARTIAL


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


@dataclass(frozen=True, kw_only=True)
class RocSolution(Solution[Contrasts]):
    """`theta` holds each curve's quantities in turn.

    Intervals are estimate ± z SE, with areas clipped to their range; each test is m' S^-1 m.
    """

    curves: Curves
    counts: np.ndarray  # (2, curves, reps): the negatives and the positives
    rates: RateRange
    alpha: float

    @classmethod
    def of(cls, data: Scores, curves: Curves, rates: RateRange, alpha: float) -> Self:
        curves, status = _without_failures(curves)
        reps, size = len(data), curves.value[0].size
        return cls(
            table=Contrasts(data.layout, curves.quantities),
            theta=curves.value.reshape(reps, size),
            wanted=tuple(range(size)),
            parts=curves.covariance.reshape(reps, 1, size, size),
            status=status,
            curves=curves,
            counts=data.ranges[0].reshape(reps, -1, 2).T,
            rates=rates,
            alpha=alpha,
        )

    @cached_property
    def terms(self) -> dict[str, CurveTerm]:
        return self.table.estimands()

    @cached_property
    def critical(self) -> float:
        return float(critical_value(self.alpha))

    def position(self, quantity: str, curve: int) -> int:
        """Where a curve's quantity is in `theta`."""
        return curve * len(self.curves.quantities) + self.curves.quantities.index(quantity)

    def quantities(self, names: Sequence[str]) -> list[tuple[Any, Gradient]]:
        found = []
        for term in (self.terms[name] for name in names):
            gradient = {self.position(term.quantity, term.curve): 1.0}
            if term.baseline is not None:
                gradient[self.position(term.quantity, term.baseline)] = -1.0
            found.append((term.of(self.curves.of(term.quantity)), gradient))
        return found

    @np.errstate(all="ignore")
    def estimates(self, names: Sequence[str] | None = None) -> Estimates:
        """The estimands `names`, or all, with limits at `alpha`; and every test."""
        terms, parts = self.terms.values(), []
        for _, alike in itertools.groupby(terms, lambda t: (t.quantity, t.baseline is None)):
            stacked = CurveTerm.stacked(list(alike))
            parts.append([*self.curves.moments(stacked), *self.infer(stacked)])
        found = np.concatenate(parts, axis=1)
        found[..., self.status > 0] = np.nan
        deviates = dict(zip(terms, found[-1], strict=True))
        tests = {
            name: self.test(name.partition("[")[0], hypothesis, deviates)
            for name, hypothesis in self.table.hypotheses().items()
        }
        if names is not None:
            found = found[:, [list(self.terms).index(name) for name in names]]
        names = tuple(self.terms if names is None else names)
        estimate, variance, lower, upper, z = found.mT
        nulls = [self.terms[name].null(self.rates) for name in names]
        plain = Estimates(names, estimate, np.sqrt(variance), self.status, tests=tests)
        p, p_null = two_sided_p(z), np.broadcast_to(nulls, z.shape)
        return replace(plain, lower=lower, upper=upper, p=p, p_null=p_null)

    def infer(self, terms: CurveTerm) -> Interval:
        """The intervals and tests of stacked terms."""
        found = self.symmetric(*self.curves.moments(terms), terms.null(self.rates))
        if terms.quantity not in ("auc", *PARTIAL) or terms.baseline is not None:
            return found
        least, span = self.bounds(terms.quantity)
        lower, upper = np.clip(found[:2], least, least + span)
        return Interval(lower, upper, found.deviate)

    def bounds(self, area: str) -> tuple[float, float]:
        """An area's least value, and its range."""
        if area == "pauc_mcclish":
            least = self.rates.mcclish(0.0)
            return least, 1 - least
        return 0.0, self.rates.width if area == "pauc" else 1.0

    def symmetric(self, estimate: np.ndarray, variance: np.ndarray, null: float = 0) -> Interval:
        se = np.sqrt(variance)
        margin = self.critical * se
        return Interval(estimate - margin, estimate + margin, deviate(estimate, se, null))

    def test(self, kind: str, terms: list[CurveTerm], deviates: Deviates) -> Test:
        """The test of one of `Contrasts.hypotheses`, given the deviates of the estimands."""
        return self.chi_square(terms)

    def chi_square(self, terms: list[CurveTerm]) -> Test:
        """m' S^-1 m. NaN where S is singular, as it is for a score given twice."""
        mean = np.array([t.of(self.curves.of(t.quantity)) - t.null(self.rates) for t in terms]).T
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
        df = np.full(len(mean), float(len(terms)))
        return Test(wald_statistic(mean, covariance, df, 1e-10 * scale), df)


class Calibrated(RocSolution):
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


def sum_of_squares(deviates: np.ndarray, estimated: int = 0) -> Test:
    df = np.full(deviates.shape[1], float(len(deviates) - estimated))
    return Test(total(deviates**2), df)


def _without_failures(curves: Curves) -> tuple[Curves, np.ndarray]:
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
