"""What each replication came to: whether it counts, its interval, and its test's decision."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import OWN_LEVEL, Estimates, Status, is_level, limits
from simstudy.core.interfaces import Estimand
from simstudy.core.settings import Settings
from simstudy.performance.columns import same
from simstudy.performance.critical import chi_square_rejects, t_critical

ABSENT = -1
"""The status of a replication that this method has no result for, though another has."""

UNKNOWN = Estimand(np.nan)
"""What an estimate or a test aims at, unless the design says."""


class Choices(Settings):
    """What is chosen at summary time. `summarize` describes each."""

    alpha: float = Field(0.05, gt=0, lt=1)
    drop_improper: bool = False
    all_succeeded: bool = False
    reference: str | None = None
    normal_theory: bool = False

    def check_reference(self, methods: Sequence[str]) -> None:
        if self.reference is not None and self.reference not in methods:
            raise InputError(f"reference: {unknown('method', self.reference, methods)}")


class Key(NamedTuple):
    method: str
    estimand: str
    kind: str  # "estimate" or "test"


class Inference(NamedTuple):
    """Limits are NaN where there is no interval. `rejected` means nothing unless `tested`."""

    lower: np.ndarray
    upper: np.ndarray
    tested: np.ndarray
    rejected: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Replications:
    """One method's results for one estimand or model test, as (conditions, replications).

    `true` and `null` are (conditions, 1). A model test's statistic is its `estimate`.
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
    level: float = OWN_LEVEL  # of `lower` and `upper`

    @cached_property
    def succeeded(self) -> np.ndarray:
        """A good status and an estimate; or a test or interval, where none has an estimate."""
        good = (self.status == Status.OK) | (self.status == Status.IMPROPER)
        found = ~np.isnan(self.estimate) if self.kind == "test" else np.isfinite(self.estimate)
        needs_estimate = (found & good).any(axis=1, keepdims=True) & (self.kind != "test")
        for other in (self.p, self.lower):
            if other is not None:
                found |= ~np.isnan(other) & ~needs_estimate
        return good & found

    def usable(self, drop_improper: bool) -> np.ndarray:
        return self.succeeded & (self.status == Status.OK) if drop_improper else self.succeeded

    def inference(self, alpha: float) -> Inference:
        """A method's own p value decides; failing that its own interval, then its SE."""
        with np.errstate(all="ignore"):
            found = self._chi_square(alpha) if self.kind == "test" else self._by_interval(alpha)
        if self.p is None:
            return found
        own = ~np.isnan(self.p)
        rejected = np.where(own, self.p <= alpha, found.rejected)
        return found._replace(tested=found.tested | own, rejected=rejected)

    def _chi_square(self, alpha: float) -> Inference:
        nothing = np.broadcast_to(np.nan, self.status.shape)
        df = nothing if self.df is None else self.df
        if self.p is not None:  # a statistic that comes with p values need not be a chi-square
            df = np.where(np.isnan(self.p).all(axis=1, keepdims=True), df, np.nan)
        tested = (df > 0) & ~np.isnan(self.estimate)
        return Inference(nothing, nothing, tested, chi_square_rejects(self.estimate, df, alpha))

    def _by_interval(self, alpha: float) -> Inference:
        """An interval without width, as from a standard error of 0, is no evidence: it accepts."""
        se = np.nan if self.se is None else np.where(self.se >= 0, self.se, np.nan)
        margin = t_critical(self.df, alpha) * se
        lower, upper = limits(self.estimate, margin, self.lower, self.upper, alpha, self.level)
        excludes = (self.null < lower) | (upper < self.null)
        return Inference(lower, upper, lower <= upper, excludes & (lower < upper))

    def has_intervals_at(self, alpha: float) -> bool:
        return self.lower is None or is_level(self.level, alpha)


def replications_of(
    results: Sequence[Estimates], name: str, kind: str, aims: Sequence[Estimand]
) -> Replications:
    """One estimand or model test, from equally long results of one form, one for each condition."""

    def stacked(rows: list[Any]) -> np.ndarray | None:
        return None if rows[0] is None else np.array(rows, float)

    null = np.array([[aim.null] for aim in aims], float)
    arrays: dict[str, Any] = {}
    if kind == "test":
        for position, field in enumerate(("estimate", "df", "p")):
            arrays[field] = stacked([result.tests[name][position] for result in results])
    else:
        column = results[0].names.index(name)
        for field in ("estimate", "se", "df", "lower", "upper", "p", "p_null"):
            if getattr(results[0], field) is not None:
                arrays[field] = stacked([getattr(result, field)[:, column] for result in results])
        if "p_null" in arrays:  # a p value for another null leaves the decision to the interval
            arrays["p"] = np.where(same(arrays.pop("p_null"), null), arrays["p"], np.nan)
    if results[0].warnings is not None:
        arrays["warned"] = np.array([result.warnings for result in results]).astype(bool)
    return Replications(
        kind=kind,
        status=np.array([result.status for result in results]),
        rows_left_out=stacked([result.rows_left_out for result in results]),
        true=np.array([[aim.true] for aim in aims], float),
        null=null,
        **arrays,
    )


def form(results: Estimates) -> Hashable:
    """Equal for results that have the same arrays."""
    optional = [results.df, results.lower, results.upper, results.p, results.p_null]
    optional += [results.warnings, results.rows_left_out]
    tests = tuple((name, test.df is None, test.p is None) for name, test in results.tests.items())
    return results.names, tests, *(array is None for array in optional)
