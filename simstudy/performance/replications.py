"""What each replication came to: whether it counts, its interval, and its test's decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from simstudy.core.estimates import OWN_LEVEL, Estimates, Status, Test, is_level, limits
from simstudy.core.interfaces import Estimand
from simstudy.core.settings import Settings
from simstudy.performance.columns import LOSSES, same
from simstudy.performance.critical import chi_square_rejects, t_critical
from simstudy.performance.statistics import Among, blanked

ABSENT = -1
"""The status of a replication that this method has no result for, though another has."""

NAMELESS = ""
"""Stands for a method's estimands where it has no result that would tell what they are."""

UNKNOWN = Estimand(np.nan)
"""What an estimate or a test aims at, unless the design says."""


class Choices(Settings):
    """What is chosen at summary time. `summarize` describes each."""

    alpha: float = Field(0.05, gt=0, lt=1)
    drop_improper: bool = False
    all_succeeded: bool = False
    reference: str | None = None
    normal_theory: bool = False


class Key(NamedTuple):
    method: str
    estimand: str
    kind: str  # "estimate", "test", "outcome" or "set"


class Inference(NamedTuple):
    """Limits are NaN where there is no interval. `rejected` means nothing unless `tested`."""

    lower: np.ndarray
    upper: np.ndarray
    tested: np.ndarray
    rejected: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Replications:
    """One method's results for one estimand, test or outcome, as (conditions, replications).

    `null` is (conditions, 1), and so is `true` unless it differs between replications. A test's
    statistic, or an outcome's value, is its `estimate`.
    """

    kind: str
    status: np.ndarray
    estimate: np.ndarray
    true: np.ndarray
    null: np.ndarray
    se: np.ndarray | None = None
    df: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    p: np.ndarray | None = None
    warned: np.ndarray | None = None
    rows_left_out: np.ndarray | None = None
    failed_resamples: np.ndarray | None = None
    level: np.ndarray | float = OWN_LEVEL  # of `lower` and `upper`
    may_be_blank: bool = False  # as a method's own rate is, where its denominator is 0

    @cached_property
    def mean_true(self) -> np.ndarray:
        """(conditions,): the true value, or its mean over the replications that succeeded."""
        if self.true.shape[1] == 1:
            return self.true[:, 0]
        with np.errstate(all="ignore"):
            return Among(self.succeeded).average(self.true)

    @property
    def true_deviations(self) -> np.ndarray:
        """Each replication's true value less their mean."""
        deviations = np.nan_to_num(self.true - self.mean_true[:, None])
        return np.broadcast_to(deviations, self.status.shape)

    @property
    def is_mixed(self) -> np.ndarray:
        """(conditions,): whether the null holds in only some replications."""
        holds = same(self.true, self.null)
        return holds.any(axis=1) & (~holds & ~np.isnan(self.true)).any(axis=1)

    @property
    def shown_true(self) -> np.ndarray:
        """The summary's `true`, which says whether a rate is Type I error or power."""
        return np.where(self.is_mixed, np.nan, self.mean_true)

    def has(self, status: Status) -> np.ndarray:
        return self.status == status.value  # NumPy would widen the array to compare with an enum

    @cached_property
    def succeeded(self) -> np.ndarray:
        """A good status and an estimate; or a test or interval, where none has an estimate."""
        good = self.has(Status.OK) | self.has(Status.IMPROPER)
        found = ~np.isnan(self.estimate) if self.kind == "test" else np.isfinite(self.estimate)
        needs_estimate = (found & good).any(axis=1, keepdims=True) & (self.kind != "test")
        for other in (self.p, self.lower):
            if other is not None:
                found |= ~np.isnan(other) & ~needs_estimate
        return good & found

    @property
    def failed(self) -> np.ndarray:
        if self.may_be_blank:
            return ~(self.has(Status.OK) | self.has(Status.IMPROPER))
        return ~self.succeeded

    def usable(self, drop_improper: bool) -> np.ndarray:
        return self.succeeded & self.has(Status.OK) if drop_improper else self.succeeded

    def inference(self, alpha: float) -> Inference:
        """A method's own p value decides; failing that its own interval, then its SE."""
        with np.errstate(all="ignore"):
            found = self._chi_square(alpha) if self.kind == "test" else self._by_interval(alpha)
        if self.p is None:
            return found
        own = ~np.isnan(self.p)
        rejected = np.where(own, self.p <= alpha, found.rejected)
        return found._replace(tested=found.tested | own, rejected=rejected)

    def p_value(self) -> np.ndarray:
        """The method's own, or else from the chi-square or the standard error."""
        if self.kind == "test":
            df = self._chi_square_df()
            found = Test(self.estimate, np.where(df > 0, df, np.nan)).p_value()
            return found if self.p is None else np.where(np.isnan(self.p), found, self.p)
        se = np.full_like(self.estimate, np.nan) if self.se is None else self.se
        own = self.df, self.lower, self.upper, self.p
        return Estimates((), self.estimate, se, self.status, *own).p_value(self.null)

    def _chi_square_df(self) -> np.ndarray:
        df = np.broadcast_to(np.nan, self.status.shape) if self.df is None else self.df
        if self.p is None:
            return df
        # A statistic that comes with p values need not be a chi-square.
        return np.where(np.isnan(self.p).all(axis=1, keepdims=True), df, np.nan)

    def _chi_square(self, alpha: float) -> Inference:
        nothing, df = np.broadcast_to(np.nan, self.status.shape), self._chi_square_df()
        tested = (df > 0) & ~np.isnan(self.estimate)
        return Inference(nothing, nothing, tested, chi_square_rejects(self.estimate, df, alpha))

    def _by_interval(self, alpha: float) -> Inference:
        """An interval without width, as from a standard error of 0, is no evidence: it accepts."""
        se = np.nan if self.se is None else blanked(self.se, self.se < 0)
        margin = t_critical(self.df, alpha) * se
        lower, upper = limits(self.estimate, margin, self.lower, self.upper, alpha, self.level)
        excludes = (self.null < lower) | (upper < self.null)
        return Inference(lower, upper, lower <= upper, excludes & (lower < upper))

    def has_intervals_at(self, alpha: float) -> bool:
        return self.lower is None or bool(
            (is_level(self.level, alpha) | np.isnan(self.lower)).all()
        )


def replications_of(
    results: Sequence[Estimates], name: str, kind: str, aims: Sequence[Estimand]
) -> Replications:
    """One estimand, test or outcome, from equally long results of one form, one a condition."""

    def stacked(rows: list[Any], dtype: type | None = float) -> np.ndarray | None:
        if rows[0] is None:
            return None
        # A condition that is measured alone may be very long, and is not copied.
        return np.array(rows, dtype) if len(rows) > 1 else np.asarray(rows[0], dtype)[None]

    true, null = np.array([[aim[:2]] for aim in aims], float).transpose(2, 0, 1)
    arrays: dict[str, Any] = {}
    if kind == "test":
        statistic, df, p = map(list, zip(*[r.tests[name] for r in results], strict=True))
        arrays = {"estimate": stacked(statistic), "df": stacked(df, None), "p": stacked(p)}
    elif kind == "outcome":
        arrays["estimate"] = stacked([result.outcomes[name] for result in results])
        arrays["may_be_blank"] = True
    else:
        column = results[0].names.index(name)
        for field in ("estimate", "se", "df", "lower", "upper", "p", "p_null", "true"):
            if getattr(results[0], field) is not None:
                arrays[field] = stacked([getattr(result, field)[:, column] for result in results])
        if "p_null" in arrays:  # a p value for another null leaves the decision to the interval
            arrays["p"] = np.where(same(arrays.pop("p_null"), null), arrays["p"], np.nan)
        if "true" in arrays:  # a value that the design states comes first
            true = np.where(np.isnan(true), arrays.pop("true"), true)
        if results[0].level is not None:
            arrays["level"] = np.array([result.own_level for result in results])
    arrays |= {key: stacked([getattr(result, key) for result in results]) for key in LOSSES}
    if results[0].warnings is not None:
        arrays["warned"] = np.array([result.warnings for result in results]).astype(bool)
    return Replications(
        kind=kind,
        status=np.array([result.status for result in results]),
        true=true,
        null=null,
        **arrays,
    )
