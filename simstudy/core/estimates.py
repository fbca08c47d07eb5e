"""What a method returns for a batch: estimates, standard errors, tests and statuses."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.inference import critical_value, deviate, two_sided_p

OWN_LEVEL = 0.95
"""The level of a method's own intervals, unless it gives another."""


class Status(IntEnum):
    """How one replication's fit ended. The numbers are stored: add to them, never change them."""

    OK = 0
    IMPROPER = 1  # converged, outside the parameter space: a negative variance, say
    NOT_CONVERGED = 2
    SINGULAR = 3  # the data or the information matrix lack full rank
    ERROR = 4  # a user's function raised
    ONE_CLASS = 5
    CONSTANT_SCORE = 6
    TOO_FEW_CATEGORIES = 7
    SEPARATED = 8
    NOT_MIXED = 9
    INVALID_DATA = 10  # values that the method cannot take, such as a status that is not 0 or 1

    def __str__(self) -> str:
        return self.name.lower()


class Test(NamedTuple):
    """A test of a whole model or hypothesis. Without `p`, it refers to chi-square on `df`."""

    statistic: np.ndarray  # (reps,)
    df: np.ndarray  # (reps,)
    p: np.ndarray | None = None

    def p_value(self) -> np.ndarray:
        from scipy.special import chdtrc

        if self.p is not None:
            return self.p
        return chdtrc(np.asarray(self.df, float), np.maximum(self.statistic, 0.0, dtype=float))


@dataclass(frozen=True)
class Estimates:
    """One method's results. Arrays are (reps, len(names)); `status` and messages are (reps,).

    Intervals and p values follow from `estimate` and `se`, by t where there is a `df` and by z
    otherwise. A method that has its own gives `lower` and `upper` or `p`, and NaN where
    it has none. Its own p value decides a test; failing that its own interval, and only then the
    standard error. The numbers of a failed replication are never used.
    """

    names: tuple[str, ...]
    estimate: np.ndarray
    se: np.ndarray
    status: np.ndarray  # int8 values of Status
    df: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    p: np.ndarray | None = None
    tests: dict[str, Test] = field(default_factory=dict)
    errors: np.ndarray | None = None  # object: a traceback, or None
    warnings: np.ndarray | None = None  # object: the warnings' text, or None
    rows_left_out: np.ndarray | None = None  # for missing values; None where none can be missing
    p_null: np.ndarray | None = None  # the value that `p` tests, if it cannot follow the design's
    level: np.ndarray | float | None = None  # of `lower` and `upper`; 95% by default
    true: np.ndarray | None = None  # where the true values differ between replications
    outcomes: dict[str, np.ndarray] = field(default_factory=dict)  # such as decisions; (reps,)
    failed_resamples: np.ndarray | None = None  # the refits left out; None without resampling

    def __post_init__(self) -> None:
        if self.level is not None:
            object.__setattr__(self, "level", np.full(len(self), self.level, float))

    def __len__(self) -> int:
        return len(self.status)

    @property
    def succeeded(self) -> np.ndarray:
        return self.status <= Status.IMPROPER.value  # an enum would be compared as int64

    def interval(self, alpha: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper limits at level 1 - alpha. A method's own exist only at its `level`."""
        margin = critical_value(alpha, self.df) * self.se
        level = self.own_level[:, None]
        return limits(self.estimate, margin, self.lower, self.upper, alpha, level)

    @property
    def own_level(self) -> np.ndarray:
        return _own(np.asarray(self.level, float), np.full(len(self), OWN_LEVEL))

    def p_value(self, null: np.ndarray | float = 0.0) -> np.ndarray:
        """Two-sided p values against `null`, unless the method has its own.

        There is none from a standard error of 0, nor beside an interval of the method's own,
        which it could contradict.
        """
        se = np.where(_has_own(self.lower, self.upper), np.nan, self.se)
        with np.errstate(all="ignore"):
            return _own(self.p, two_sided_p(deviate(self.estimate, se, null), self.df))

    def with_true(self, true: Mapping[str, np.ndarray]) -> "Estimates":
        """With each replication's `true` values, for those of its estimands that have them."""
        if not true.keys() & set(self.names):
            return self
        known = np.full(self.estimate.shape, np.nan) if self.true is None else self.true
        columns = [true.get(name, known[:, i]) for i, name in enumerate(self.names)]
        return replace(self, true=np.column_stack(columns))

    @property
    def form(self) -> Hashable:
        """Equal for results that have the same `columns`."""
        tests = [(name, test.df is None, test.p is None) for name, test in self.tests.items()]
        lacking = [array is None for array in _arrays(self)]
        return tuple(self.names), tuple(tests), tuple(self.outcomes), tuple(lacking)

    def columns(self) -> dict[str, np.ndarray]:
        """One flat array per quantity, named `status`, `se:<estimand>`, `test_df:<test>`..."""
        columns = {key: a for key in _PER_REPLICATION if (a := getattr(self, key)) is not None}
        for key in _PER_ESTIMAND:
            if (array := getattr(self, key)) is not None:
                columns |= {f"{key}:{name}": array[:, i] for i, name in enumerate(self.names)}
        for name, test in self.tests.items():
            columns |= {f"test_{k}:{name}": a for k, a in test._asdict().items() if a is not None}
        return columns | {f"outcome:{name}": a for name, a in self.outcomes.items()}

    @classmethod
    def from_columns(cls, columns: dict[str, np.ndarray]) -> "Estimates":
        """The inverse of `columns`."""
        reps = len(columns["status"])
        missing = np.broadcast_to(np.nan, reps)
        names = tuple(_named("estimate", columns))
        fields: dict[str, Any] = {key: columns.get(key) for key in _PER_REPLICATION}
        for key in _PER_ESTIMAND:
            if key in ("estimate", "se") or _named(key, columns):
                stacked = [columns.get(f"{key}:{name}", missing) for name in names]
                fields[key] = np.array(stacked, float).reshape(len(names), reps).T
        tests = {
            name: Test(*(columns.get(f"test_{key}:{name}") for key in Test._fields))  # type: ignore[arg-type]
            for name in _named("test_statistic", columns)
        }
        outcomes = {name: columns[f"outcome:{name}"] for name in _named("outcome", columns)}
        return cls(names=names, tests=tests, outcomes=outcomes, **fields)

    def take(self, positions: slice | np.ndarray) -> "Estimates":
        """The results of some replications."""
        arrays = zip(_ARRAYS, _arrays(self), strict=True)
        tests = {
            name: Test._make([None if array is None else array[positions] for array in test])
            for name, test in self.tests.items()
        }
        return Estimates(
            self.names,
            tests=tests,
            outcomes={name: array[positions] for name, array in self.outcomes.items()},
            **{key: array[positions] for key, array in arrays if array is not None},
        )

    @classmethod
    def join(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """Batches end to end. What one of them lacks is missing there."""
        if len(parts) == 1:
            return parts[0]

        def joined(arrays: Sequence[Any], blank: float | None = np.nan) -> Any:
            if all(array is None for array in arrays):
                return None
            pairs = zip(arrays, parts, strict=True)
            return np.concatenate([np.full(len(p), blank) if a is None else a for a, p in pairs])

        fields: dict[str, Any] = {
            key: joined([getattr(part, key) for part in parts], None if key in TEXTS else np.nan)
            for key in _PER_REPLICATION
        }
        names = _union(part.names for part in parts)
        for key in _PER_ESTIMAND:
            if any(getattr(part, key) is not None for part in parts):
                rows = [part._by_estimand(key, names) for part in parts]
                out = np.empty((len(names), len(fields["status"])))
                fields[key] = np.concatenate(rows, axis=1, out=out).T
        tests = {
            name: Test(
                *map(joined, zip(*[p.tests.get(name, _NO_TEST) for p in parts], strict=True))
            )
            for name in _union(part.tests for part in parts)
        }
        outcomes = {
            name: joined([part.outcomes.get(name) for part in parts])
            for name in _union(part.outcomes for part in parts)
        }
        return cls(names=names, tests=tests, outcomes=outcomes, **fields)

    def _by_estimand(self, key: str, names: tuple[str, ...]) -> np.ndarray:
        """One field as (names, reps), for names that include its own."""
        array = getattr(self, key)
        if array is not None and self.names == names:
            return array.T
        rows = np.full((len(names), len(self)), np.nan)
        if array is not None:
            places = {name: i for i, name in enumerate(names)}
            rows[[places[name] for name in self.names]] = array.T
        return rows


TEXTS = ("errors", "warnings")
_PER_REPLICATION = ("status", *TEXTS, "rows_left_out", "failed_resamples", "level")
_PER_ESTIMAND = ("estimate", "se", "df", "lower", "upper", "p", "p_null", "true")
_ARRAYS = _PER_REPLICATION + _PER_ESTIMAND
_arrays = attrgetter(*_ARRAYS)
_NO_TEST = (None, None, None)


def limits(
    estimate: np.ndarray,
    margin: np.ndarray | float,
    lower: np.ndarray | None,
    upper: np.ndarray | None,
    alpha: float,
    level: np.ndarray | float = OWN_LEVEL,
) -> tuple[np.ndarray, np.ndarray]:
    """The interval at 1 - alpha: the method's own where it gives one, or else estimate ± margin.

    Its own is at `level`. At any other there is none, as a Wald interval would be another method.
    """
    wald = estimate - margin, estimate + margin
    if lower is None or upper is None:
        return wald
    own, known = _has_own(lower, upper), np.where(is_level(level, alpha), 1.0, np.nan)
    return np.where(own, lower * known, wald[0]), np.where(own, upper * known, wald[1])


def is_level(level: np.ndarray | float, alpha: float) -> np.ndarray:
    return np.abs(1 - alpha - level) < 1e-9


def _has_own(lower: np.ndarray | None, upper: np.ndarray | None) -> np.ndarray:
    if lower is None or upper is None:
        return np.array(False)
    return ~np.isnan(lower) | ~np.isnan(upper)


def _union(several: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(several)))


def _named(key: str, columns: dict[str, np.ndarray]) -> list[str]:
    return [name.partition(":")[2] for name in columns if name.startswith(f"{key}:")]


def _own(own: np.ndarray | None, otherwise: np.ndarray) -> np.ndarray:
    return otherwise if own is None else np.where(np.isnan(own), otherwise, own)
