"""A method given by a user's function."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import StrictBool

from simstudy.core.estimates import TEXTS, Estimates, Status
from simstudy.core.interfaces import Estimand, Generator, Method, Values
from simstudy.core.sample import Sample
from simstudy.core.settings import Names
from simstudy.user_functions import returned
from simstudy.user_functions.calling import Attempt, Caller
from simstudy.user_functions.data import OwnSample, data_sets
from simstudy.user_functions.function import OwnPart


class OwnMethod(OwnPart, Method):
    """Its estimands are whatever it returns. `estimands` names some that it may return rarely."""

    resampler: ClassVar[str] = "simstudy.user_functions.resampler:OwnResampler"

    estimands: Names = ()
    repeatable: StrictBool = True  # False if the same data and seed can give other results

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def is_repeatable(self) -> bool:
        return self.repeatable

    @property
    def is_batched_function(self) -> bool:
        return self.call.batch > 0

    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        names = [*self.estimands, *generator.true]
        return {name: Estimand(generator.true.get(name, np.nan)) for name in names}

    def __call__(self, sample: Sample) -> Estimates:
        with self.calls(sample.values) as caller:
            return _collected(self._attempts(caller, sample), len(sample))

    def _attempts(self, caller: Caller, sample: Sample) -> Iterator[tuple[Any, Attempt]]:
        """The result of each call, with the positions that it is for."""
        function = self.call.bound(sample.values)
        failed = [at for at, draw in _mishaps(sample).items() if draw.error]
        positions = np.delete(np.arange(len(sample)), failed)
        if not self.call.batch:
            for at in positions.tolist():
                yield at, self._fit_one(caller, function, sample, at)
        elif len(positions):
            attempt = self._fit_batch(caller, function, sample, positions)
            if not attempt.error and not attempt.warnings:
                yield positions, attempt
                return
            for alone in positions[:, None]:  # to find the source of the error or warning
                yield alone, self._fit_batch(caller, function, sample, alone)

    def _fit_one(
        self, caller: Caller, function: Callable[..., Any], sample: Sample, at: int
    ) -> Attempt:
        rng, data = sample.rng(at, "method"), self.call.function.data(sample, at)
        one, span = {"rng": rng} if self.call.asks else {}, sample.replications[at : at + 1]
        return caller.attempt(lambda: returned.columns(function(data, **one), None), rng, span)

    def _fit_batch(
        self, caller: Caller, function: Callable[..., Any], sample: Sample, at: np.ndarray
    ) -> Attempt:
        each = {"rngs": [sample.rng(i, "method") for i in at.tolist()]} if self.call.asks else {}
        return caller.attempt(
            lambda: returned.columns(function(data_sets(sample, at), **each), len(at)),
            sample.rng(at[0], "global"),
            sample.replications[at[0] : at[-1] + 1],
        )


def _mishaps(sample: Sample) -> dict[int, Attempt]:
    return sample.mishaps if isinstance(sample, OwnSample) else {}


def _collected(attempts: Iterator[tuple[Any, Attempt]], reps: int) -> Estimates:
    columns: dict[str, np.ndarray] = {"status": np.full(reps, Status.ERROR, np.int8)}
    for at, (found, error, warned) in attempts:
        for key, value in (found or {}).items():
            if key not in columns:
                columns[key] = np.full(reps, None if key in TEXTS else np.nan)
            columns[key][at] = value
        if not error and not warned:
            continue
        for key, text in (("errors", error), ("warnings", warned)):
            if text:
                texts = columns.setdefault(key, np.full(reps, None))
                for position in np.atleast_1d(at):
                    texts[position] = _joined(texts[position], text)
    return Estimates.from_columns(columns)


def _joined(*texts: str | None) -> str | None:
    return "\n".join(filter(None, texts)) or None


def with_mishaps(estimates: Estimates, sample: Sample) -> Estimates:
    """A method's results, with the errors and warnings of a user's generator added."""
    if not (mishaps := _mishaps(sample)):
        return estimates
    status = estimates.status.copy()
    errors, warnings = (
        np.full(len(sample), None) if texts is None else texts.copy()
        for texts in (estimates.errors, estimates.warnings)
    )
    for position, (_, error, warned) in mishaps.items():
        if error:
            status[position], errors[position] = Status.ERROR, error
        warnings[position] = _joined(warned, warnings[position])
    return replace(estimates, status=status, errors=errors, warnings=warnings)
