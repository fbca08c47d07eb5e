"""A method given by a user's function."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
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
        fit = partial(self._fit, caller, self.call.bound(sample.values), sample)
        drawn = sample.drawn if isinstance(sample, OwnSample) else [Attempt(None)] * len(sample)
        positions = [position for position, attempt in enumerate(drawn) if not attempt.error]
        if self.call.batch and positions:
            attempt = fit(positions)
            # After an error or a warning, fit each replication alone to find its source.
            if not attempt.error and not attempt.warnings:
                yield positions, attempt
                return
        for position in positions:
            yield [position] if self.call.batch else position, fit([position])

    def _fit(
        self, caller: Caller, function: Callable[..., Any], sample: Sample, at: list[int]
    ) -> Attempt:
        span = sample.replications[at[0] : at[-1] + 1]
        if not self.call.batch:
            rng, data = sample.rng(at[0], "method"), self.call.function.data(sample, at[0])
            one = {"rng": rng} if self.call.asks else {}
            return caller.attempt(lambda: returned.columns(function(data, **one), None), rng, span)
        each = {"rngs": [sample.rng(i, "method") for i in at]} if self.call.asks else {}
        return caller.attempt(
            lambda: returned.columns(function(data_sets(sample, at), **each), len(at)),
            sample.rng(at[0], "global"),
            span,
        )


def _collected(attempts: Iterator[tuple[Any, Attempt]], reps: int) -> Estimates:
    columns: dict[str, np.ndarray] = {"status": np.full(reps, Status.ERROR, np.int8)}
    for at, (found, error, warned) in attempts:
        for key, value in (found or {}).items():
            if key not in columns:
                columns[key] = np.full(reps, None if key in TEXTS else np.nan)
            columns[key][at] = value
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
    if not isinstance(sample, OwnSample) or not any(o.error or o.warnings for o in sample.drawn):
        return estimates
    status = estimates.status.copy()
    errors, warnings = (
        np.full(len(sample), None) if texts is None else texts.copy()
        for texts in (estimates.errors, estimates.warnings)
    )
    for position, (_, error, warned) in enumerate(sample.drawn):
        if error:
            status[position], errors[position] = Status.ERROR, error
        warnings[position] = _joined(warned, warnings[position])
    return replace(estimates, status=status, errors=errors, warnings=warnings)
