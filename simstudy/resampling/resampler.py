"""Refit one data set's resamples. A kind of method says in a subclass what is special to it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Estimates
from simstudy.core.interfaces import Generator, Method
from simstudy.core.resampling import Resampling
from simstudy.core.sample import Rows, Sample
from simstudy.core.streams import Streams
from simstudy.resampling.draws import Cases, Draws, Folds

Fit = Callable[[Sample], Estimates]
Columns = dict[str, np.ndarray]
"""As `Estimates.columns` gives them, with NaN for the resamples that failed."""

LOWER, BOTH, UPPER = -1, 0, 1
_NUMBERS_AT_ONCE = 1_000_000
_BETWEEN_REPORTS = 64  # resamples, while progress is shown


class Tested(NamedTuple):
    """What gets its p value from one set of resamples."""

    tests: Collection[str]
    estimates: Mapping[str, int]  # each with the tail in which it speaks against the null
    nulls: Mapping[str, float] | None = {}  # their null values, by default 0; None if unknown


class Contrast(NamedTuple):
    """An estimate, less any `baseline` estimate, and its value under a joint test's null."""

    name: str
    baseline: str = ""
    null: float = 0.0


@dataclass(frozen=True)
class Resampler:
    """`sample` is a batch of one, and `fit` is `method` as it was fitted to that."""

    method: Any
    fit: Fit
    sample: Sample
    asked: Resampling
    progress: bool = False

    @classmethod
    def check_options(cls, method: Any, asked: Resampling) -> None:
        """Raise an InputError if this kind of method cannot give what is asked."""
        if asked.interval in ("monte_carlo", "likelihood"):
            raise InputError(
                f"interval: '{asked.interval}' needs a model in lavaan syntax; "
                "this method can take percentile, bc, bca or normal"
            )
        if asked.p_values == "bollen_stine":
            raise InputError("p_values: bollen_stine needs a model's moments, from ml or wls")

    @classmethod
    def check_population(cls, method: Any, generator: Generator) -> None:
        """Raise an InputError if the population's data cannot be resampled as is asked."""
        cls.check_data(method, generator.variables, len(generator.groups))

    @classmethod
    def check_data(cls, method: Method, variables: Collection[str], groups: int) -> None:
        asked = method.resampling
        assert asked is not None
        if asked.resample_by and asked.resample_by not in variables:
            raise InputError(f"resample_by: {unknown('variable', asked.resample_by, variables)}")
        if asked.p_values == "permutation" and groups < 2:
            raise InputError("p_values: a permutation shuffles groups, but these data have one")

    # What a subclass may change.

    def groups(self) -> np.ndarray:
        """Each row's group, or -1 if the method does not use it."""
        return self._rows.group

    def classes(self) -> np.ndarray:
        """Each row's stratum within its group."""
        return np.zeros(len(self.groups()), int)

    def column(self, name: str) -> np.ndarray:
        return self._rows.values[:, self.sample.variables.index(name)]

    def estimands(self, found: Estimates) -> tuple[str, ...]:
        """The estimates that get intervals."""
        return found.names

    def wald_tests(self) -> Mapping[str, Sequence[Contrast]]:
        """The tests that rest on the estimates' covariances, which a bootstrap replaces."""
        return {}

    def for_estimates(self) -> tuple[Fit, bool]:
        """The quickest fit that gives the estimands and contrasts, and whether it needs rows."""
        return self.fit, self.method.needs_rows

    def for_tests(self) -> Fit:
        return self.fit

    def permuted(self, found: Estimates) -> Tested:
        """What compares the groups."""
        return Tested(found.tests, dict.fromkeys(found.names, BOTH), None)

    def under_null(self, found: Estimates) -> Iterator[tuple["Resampler", Tested]]:
        """For Bollen and Stine's test: the data made to fit each null model, and what it tests."""
        raise NotImplementedError

    def simulated(self, names: tuple[str, ...]) -> np.ndarray:
        """(names, resamples): the quantities at draws from the estimates' normal distribution."""
        raise NotImplementedError

    @classmethod
    def likelihood_limits(cls, method: Any, fit: Fit, sample: Sample) -> Columns:
        """The limits of a whole batch, which takes no resamples."""
        raise NotImplementedError

    def resamples(self, draws: Draws, needs_rows: bool, **place: Any) -> Sample:
        """The drawn data sets as a batch. Rows are built only if they are asked for."""
        sample, values, moments = self.sample, self._rows.values, None
        if not needs_rows and draws.group.ndim == 1 and np.isfinite(self._means).all():
            from simstudy.resampling.moments import resampled_moments

            moments = resampled_moments(values, self._means, *draws[:2], len(sample.groups))
        rows = partial(self._rows_of, draws)
        place |= {"known_moments": moments, "make_rows": rows, "ordinal": sample.ordinal}
        return Sample(sample.variables, sample.groups, **place)

    def width(self) -> int:
        """The numbers in one row."""
        return len(self.sample.variables)

    # The sets of resamples.

    @cached_property
    def cases(self) -> Cases:
        groups, cluster = self.groups(), None
        rows = np.flatnonzero(groups >= 0)
        if self.asked.resample_by:
            cluster = np.unique_inverse(self.column(self.asked.resample_by)[rows])[1]
        return Cases(rows, groups[rows].astype(np.intp), self.classes()[rows], cluster)

    @cached_property
    def bootstrap(self) -> Columns:
        return self._drawn("bootstrap", self.cases.bootstrap, *self.for_estimates())

    @cached_property
    def observed(self) -> Columns:
        """What the bootstrap's fit gives for the data set itself."""
        return statistics_of(self.for_estimates()[0](self.sample))

    @cached_property
    def folds(self) -> Folds:
        return self.cases.folds(self.sample.rng(0, "jackknife"))

    @cached_property
    def jackknife(self) -> Columns:
        draw, count = partial(self.cases.jackknife, self.folds), len(self.folds.stratum)
        return self._refitted("jackknife", draw, count, *self.for_estimates())

    def null_distributions(self, found: Estimates) -> Iterator[tuple[Columns, Tested]]:
        how = self.for_tests(), self.method.needs_rows
        if self.asked.p_values == "permutation":
            yield self._drawn("permutation", self.cases.permutation, *how), self.permuted(found)
            return
        for null, tested in self.under_null(found):
            yield null._drawn("bootstrap", self.cases.bootstrap, *how), tested

    def _drawn(self, purpose: str, draw: Callable[..., Draws], fit: Fit, rows: bool) -> Columns:
        if purpose == "bootstrap" and self.cases.has_lone_cluster:
            return {}
        rng, count = self.sample.rng(0, purpose), self.asked.resamples
        return self._refitted(purpose, lambda span: draw(rng, len(span)), count, fit, rows)

    def _refitted(
        self, purpose: str, draw: Callable[[range], Draws], count: int, fit: Fit, needs_rows: bool
    ) -> Columns:
        sample, columns = self.sample, dict[str, np.ndarray]()
        number = sample.replications[0]
        streams = Streams(sample.streams.seed, f"{sample.streams.key}/{purpose}/{number}")
        # A call that crashes is known by its condition's values and its number.
        values = {**sample.values, f"{purpose} of replication": number + 1}
        for span in self._spans(purpose, count, needs_rows):
            place = {"replications": span, "streams": streams, "values": values}
            found = fit(self.resamples(draw(span), needs_rows, **place))
            for key, column in statistics_of(found).items():
                if key not in columns:
                    columns[key] = np.full(count, np.nan)
                columns[key][span.start : span.stop] = column
        return columns

    def _spans(self, purpose: str, count: int, needs_rows: bool) -> Iterator[range]:
        rows, p = len(self.cases.rows), self.width()
        builds_rows = needs_rows or self.asked.resample_by or not np.isfinite(self._means).all()
        numbers = rows * p if builds_rows else rows + len(self.sample.groups) * p * p
        size = max(1, _NUMBERS_AT_ONCE // numbers)
        if not self.progress:
            yield from (range(count)[first : first + size] for first in range(0, count, size))
            return
        from tqdm import tqdm

        size = min(size, _BETWEEN_REPORTS)
        with tqdm(desc=purpose, total=count, unit="fit", delay=2, leave=False) as bar:
            for first in range(0, count, size):
                yield (span := range(count)[first : first + size])
                bar.update(len(span))

    @cached_property
    def _rows(self) -> Rows:
        return Rows(*(array[0] for array in self.sample.rows(self.sample.variables)))

    @cached_property
    def _means(self) -> np.ndarray:
        """NaN for a variable that some usable row lacks."""
        return self._rows.values[self.cases.rows].mean(axis=0)

    def _rows_of(self, draws: Draws) -> Rows:
        rows, group, cluster = draws.packed()
        values = self._rows.values.take(rows, axis=0)
        values[rows < 0] = 0
        if cluster is not None:
            values[..., self.sample.variables.index(self.asked.resample_by)] = cluster + 1
        return Rows(values, group)


def statistics_of(found: Estimates) -> Columns:
    """The estimates, and each test's statistic and p value. An infinite estimate has failed."""
    usable = found.succeeded
    estimates = np.where(np.isfinite(found.estimate.T) & usable, found.estimate.T, np.nan)
    columns = {f"estimate:{name}": row for name, row in zip(found.names, estimates, strict=True)}
    for name, test in found.tests.items():
        columns[f"test_statistic:{name}"] = np.where(usable, test.statistic, np.nan)
        columns[f"test_p:{name}"] = np.where(usable, test.p_value(), np.nan)
    return columns
