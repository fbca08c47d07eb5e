"""Intervals, standard errors and p values by resampling, around any method.

Data sets are resampled one at a time, so no result depends on its batch, and memory is flat.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from simstudy.core.estimates import Estimates
from simstudy.core.interfaces import Method
from simstudy.core.resampling import BOOTSTRAP_INTERVALS, Resampling
from simstudy.core.sample import Sample
from simstudy.resampling import statistics
from simstudy.resampling.resampler import BOTH, Columns, Contrast, Fit, Resampler, statistics_of

_NO_INFERENCE = ("se", "df", "lower", "upper", "p")


class Fitted(NamedTuple):
    """A method that asks for resampling, how it is fitted, and its plain results for a batch."""

    method: Method
    fit: Fit
    found: Estimates


def resampled(
    alike: Sequence[Fitted], sample: Sample, progress: bool = False, kind: Any = None
) -> list[Estimates]:
    """The results of methods that differ at most in what they make of one set of resamples.

    `kind` takes the place of the methods' own type of `Resampler`.
    """
    kind = kind or alike[0].method.resampler_type()
    results = [_Results(fitted, sample, kind) for fitted in alike]
    for position, part in enumerate(sample.split(1)):
        shared = None
        for (method, fit, found), result in zip(alike, results, strict=True):
            if found.succeeded[position] and result.asked.draws_anything:
                own = kind(method, fit, part, result.asked, progress)
                shared = shared or own
                result.infer(position, own, shared)
    return [Estimates.from_columns(result.columns) for result in results]


class _Results:
    """One method's columns for a batch, rewritten one replication at a time."""

    def __init__(self, fitted: Fitted, sample: Sample, kind: Any) -> None:
        method, fit, self.found = fitted
        assert method.resampling is not None
        self.asked: Resampling = method.resampling
        self.alpha = round(1 - self.asked.level, 12)
        self.observed = statistics_of(self.found)
        self.columns = {key: np.array(column) for key, column in self.found.columns().items()}
        self.position = 0
        if self.asked.draws_anything:
            self.columns["failed_resamples"] = np.where(self.found.succeeded, 0, np.nan)
        if self.asked.interval not in ("", "normal"):
            self.columns["level"] = replace(self.found, level=self.asked.level).own_level
        if self.asked.interval == "likelihood":
            self._take_limits(kind.likelihood_limits(method, fit, sample))

    def infer(self, position: int, own: Resampler, shared: Resampler) -> None:
        """`shared` has the bootstrap and the jackknife, which other methods may have made."""
        self.position = position
        if self.asked.is_bootstrap or self.asked.interval == "monte_carlo":
            self._estimates(own, shared)
        if self.asked.interval in BOOTSTRAP_INTERVALS:
            for name, contrasts in own.wald_tests().items():
                self._wald(name, contrasts, shared)
        for null, tested in own.null_distributions(self.found) if self.asked.p_values else ():
            failed = [self._test(name, null) for name in tested.tests]
            failed += [self._tail(name, tail, null) for name, tail in tested.estimates.items()]
            if tested.nulls is not None:
                names = list(tested.estimates)
                self._write("p_null", names, [tested.nulls.get(name, 0.0) for name in names])
            self._count([f for f in failed if f is not None])

    def _take_limits(self, limits: Columns) -> None:
        """Where a limit was not found, the standard error must not stand in for the interval."""
        for name in [key.partition(":")[2] for key in limits if key.startswith("lower:")]:
            keys = [f"{quantity}:{name}" for quantity in ("se", "lower", "upper")]
            lacks = np.isnan(limits[keys[1]]) & np.isnan(limits[keys[2]])
            self.columns[keys[0]][lacks] = np.nan
        self.columns |= limits

    @np.errstate(all="ignore")
    def _estimates(self, own: Resampler, shared: Resampler) -> None:
        """Bias correction, standard errors and intervals."""
        asked = self.asked
        names = [n for n in own.estimands(self.found) if not np.isnan(self._seen(f"estimate:{n}"))]
        estimate = np.array([self._seen(f"estimate:{name}") for name in names])
        z0 = a = np.zeros(len(names))
        if asked.is_bootstrap:
            values = self._usable(_stacked(shared.bootstrap, names, asked.resamples), asked.fewest)
            mean, sd = statistics.mean_and_sd(values)
            if asked.bias_correction:
                self._write("estimate", names, 2 * estimate - mean)
        if asked.interval in BOOTSTRAP_INTERVALS:
            self._blank(_NO_INFERENCE, names)
            self._write("se", names, sd)
        if asked.interval in ("bc", "bca"):
            z0 = statistics.median_bias(values, estimate)
        if asked.interval == "bca":
            deleted = self._usable(_stacked(shared.jackknife, names, len(shared.folds.kept)), 2)
            a = statistics.acceleration(deleted, shared.folds)
            a[statistics.successes(deleted) == 0] = np.nan
        if asked.interval == "monte_carlo":
            values = self._usable(own.simulated(tuple(names)), asked.fewest)
        if asked.interval in ("percentile", "bc", "bca", "monte_carlo"):
            self._intervals(names, values, z0, a)

    def _intervals(
        self, names: list[str], values: np.ndarray, z0: np.ndarray, a: np.ndarray
    ) -> None:
        null = np.nan_to_num([self._stored(f"p_null:{name}") for name in names])
        lower, upper = statistics.limits(values, self.alpha, z0, a)
        p = statistics.inverted(values, null, z0, a)
        p = statistics.agreeing(p, (null < lower) | (upper < null), self.alpha)
        found = {"lower": lower, "upper": upper, "p": np.where(lower < upper, p, np.nan)}
        for quantity, numbers in (found | {"p_null": null}).items():
            self._write(quantity, names, numbers)
        # A standard error would stand in for an interval that is missing.
        self._blank(["se"], [name for name, x in zip(names, lower, strict=True) if np.isnan(x)])

    @np.errstate(all="ignore")
    def _wald(self, name: str, contrasts: Sequence[Contrast], shared: Resampler) -> None:
        """The test with the bootstrap's covariances, on its own degrees of freedom."""
        values = _contrasted(shared.bootstrap, contrasts, self.asked.resamples)
        values = values[:, ~np.isnan(values).any(axis=0)]
        df, statistic = self._stored(f"test_df:{name}"), np.nan
        if df > 0 and values.shape[1] >= max(self.asked.resamples / 2, self.asked.fewest):
            statistic = statistics.wald(
                values, _contrasted(shared.observed, contrasts, 1)[:, 0], df
            )
        self._write("test_statistic", [name], [statistic])
        self._write("test_p", [name], [chdtrc(df, statistic)])

    def _test(self, name: str, null: Columns) -> np.ndarray | None:
        """A resample is more extreme if its own p value is lower, or else its statistic larger."""
        keys = f"test_p:{name}", f"test_statistic:{name}"
        p, statistic = map(self._seen, keys)
        if np.isnan(p) and np.isnan(statistic):
            return None
        ps, sizes = (null.get(key, np.full(self.asked.resamples, np.nan)) for key in keys)
        failed = np.isnan(sizes if np.isnan(p) else ps)
        # Far in the tail p values are all 0, and those of an exact test have ties.
        is_tie = np.isnan(p) | (statistics.at_least(ps, p) & statistics.at_least(-ps, -p))
        is_larger = np.isnan(statistic) | statistics.at_least(np.abs(sizes), abs(statistic))
        found = self._p_value(np.where(is_tie, is_larger, ps < p), failed)
        self._write("test_p", [name], [found])
        if np.isnan(found):  # or the chi-square distribution would stand in for it
            self._blank(["test_df"], [name])
        return failed

    def _tail(self, name: str, tail: int, null: Columns) -> np.ndarray | None:
        if np.isnan(seen := self._seen(f"estimate:{name}")):
            return None
        [values] = _stacked(null, [name], self.asked.resamples)
        sides, failed = (1, -1) if tail == BOTH else (tail,), np.isnan(values)
        each = [self._p_value(statistics.at_least(s * values, s * seen), failed) for s in sides]
        if np.isnan(found := np.minimum(len(each) * min(each), 1)):
            self._blank(_NO_INFERENCE, [name])
        self._write("p", [name], [found])
        return failed

    def _p_value(self, is_as_extreme: np.ndarray, failed: np.ndarray) -> float:
        count = len(failed) - failed.sum()
        if count < max(len(failed) / 2, self.asked.fewest):
            return np.nan
        return statistics.p_value(is_as_extreme & ~failed, count)

    def _usable(self, values: np.ndarray, fewest: int) -> np.ndarray:
        """Count the failures. A quantity that is left with too few resamples has none."""
        self._count(np.isnan(values))
        values[statistics.successes(values) < max(values.shape[1] / 2, fewest)] = np.nan
        return values

    def _count(self, failed: Any) -> None:
        """`failed` is (quantities, resamples). A resample counts if it lacks any of them."""
        self.columns["failed_resamples"][self.position] += np.any(failed, axis=0).sum()

    def _seen(self, key: str) -> float:
        return self.observed[key][self.position]

    def _stored(self, key: str) -> float:
        return self.columns[key][self.position] if key in self.columns else np.nan

    def _write(self, quantity: str, names: Sequence[str], numbers: Iterable[float]) -> None:
        for name, number in zip(names, numbers, strict=True):
            if (key := f"{quantity}:{name}") not in self.columns:
                self.columns[key] = np.full(len(self.found), np.nan)
            self.columns[key][self.position] = number

    def _blank(self, quantities: Iterable[str], names: Sequence[str]) -> None:
        for key in (f"{quantity}:{name}" for quantity in quantities for name in names):
            if key in self.columns:
                self.columns[key][self.position] = np.nan


def _contrasted(columns: Columns, contrasts: Sequence[Contrast], count: int) -> np.ndarray:
    """(contrasts, resamples), each less its null value."""
    values = _stacked(columns, [contrast.name for contrast in contrasts], count)
    for row, (_, baseline, null) in zip(values, contrasts, strict=True):
        row -= _stacked(columns, [baseline], count)[0] if baseline else null
    return values


def _stacked(columns: Mapping[str, np.ndarray], names: Sequence[str], count: int) -> np.ndarray:
    """(names, resamples): the estimates, with NaN for one that no resample gave."""
    values = np.empty((len(names), count))
    for row, name in zip(values, names, strict=True):
        row[:] = columns.get(f"estimate:{name}", np.nan)
    return values
