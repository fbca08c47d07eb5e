"""Data sets as users' functions make and take them: anything, alone or stacked."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.sample import Sample
from simstudy.user_functions.calling import Attempt


class Foreign(ABC):
    """A data set made in another language. It is converted only if Python needs it."""

    @property
    @abstractmethod
    def in_python(self) -> Any: ...

    @property
    @abstractmethod
    def numbers(self) -> int:
        """About how many numbers it holds."""


def in_python(data: Any) -> Any:
    return data.in_python if isinstance(data, Foreign) else data


@dataclass(frozen=True)
class Stacked(Sequence[Attempt]):
    """One successful call of a batched generator. Its data sets are taken apart only on demand."""

    arrays: Any  # an array, or a dict or tuple of them, with replications along the first axis
    length: int
    warnings: str | None = None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        kept, part = range(self.length)[at], _each_array(self.arrays, itemgetter(at))
        if isinstance(kept, range):
            return Stacked(part, len(kept), self.warnings)
        return Attempt(part, None, self.warnings)


@dataclass(frozen=True)
class OwnSample(Sample):
    """What a user's generator returned, or how it failed, in each replication."""

    drawn: Sequence[Attempt] = ()

    def _part(self, at: slice) -> Sample:
        true = {name: values[at] for name, values in self.true.items()}
        return replace(self, replications=self.replications[at], drawn=self.drawn[at], true=true)

    @property
    def mishaps(self) -> dict[int, Attempt]:
        """The draws that failed or warned, by position."""
        if isinstance(self.drawn, Stacked) and not self.drawn.warnings:
            return {}
        return {at: draw for at, draw in enumerate(self.drawn) if draw.error or draw.warnings}

    def frame(self, position: int) -> Any:
        import pandas as pd

        data, error, _ = self.drawn[position]
        if error:
            raise InputError(f"the generator failed in this replication:\n{error}")
        data = in_python(data)
        try:
            return pd.DataFrame(deepcopy(data))
        except (TypeError, ValueError):
            return pd.DataFrame({"data": [deepcopy(data)]})


@dataclass(frozen=True)
class WithTrue:
    """What `with_true` returns."""

    data: Any
    true: Mapping[str, Any]


def with_true(data: Any, /, **true: Any) -> WithTrue:
    """What a generator returns if true values differ between replications: its data, and those.

    Each is named as the methods name its estimate, and is a number or, from a batched generator,
    an array of `reps` numbers. The methods are given only the data.
    """
    return WithTrue(data, true)


def checked(returned: Any, reps: int) -> tuple[Any, dict[str, np.ndarray]]:
    """A copy of the data that a generator returned, and each replication's true values.

    `reps` is 0 unless the generator is batched.
    """
    given = returned if isinstance(returned, WithTrue) else WithTrue(returned, {})
    if given.data is None:
        raise InputError("the generator returned nothing")
    data = _each_array(given.data, partial(_batch_copy, reps=reps)) if reps else copied(given.data)
    return data, {name: _true_values(name, value, reps) for name, value in given.true.items()}


def _true_values(name: str, value: Any, reps: int) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or np.isinf(array).any():
        raise InputError(f"with_true: '{name}' is {value!r:.80}, not a finite number")
    if array.size != 1 and array.shape != (reps or 1,):
        wanted = f"one number for each replication, ({reps},)" if reps else "one number"
        raise InputError(f"with_true: '{name}' has shape {array.shape}, but must be {wanted}")
    return np.full(reps or 1, array.ravel(), float)


def copied(data: Any) -> Any:
    """A copy that shares nothing with `data`, so that no function can spoil another's."""
    if isinstance(data, Foreign):  # it is never changed
        return data
    return data.copy() if type(data) is np.ndarray and data.dtype != object else deepcopy(data)


def is_table(data: Any) -> bool:
    """Whether `data` has named columns: a dict, or a pandas or Polars data frame."""
    return isinstance(data, Mapping) or hasattr(data, "columns")


def columns_of(table: Any) -> dict[Any, Any]:
    return {name: table[name] for name in getattr(table, "columns", table)}


def numbers_in(data: Any) -> int:
    """How many numbers there are in the arrays and data frames that make up `data`."""
    if isinstance(data, Foreign):
        return data.numbers
    if isinstance(data, Mapping | tuple | list):
        return sum(map(numbers_in, data.values() if isinstance(data, Mapping) else data))
    return math.prod(data.shape) if hasattr(data, "shape") else int(isinstance(data, int | float))


def data_set(sample: Sample, position: int) -> Any:
    """One replication's data for a user's method: as generated, or else a data frame."""
    if isinstance(sample, OwnSample):
        return copied(in_python(sample.drawn[position].value))
    return sample.frame(position)


def data_sets(sample: Sample, positions: np.ndarray) -> Any:
    """Several replications' data for a batched method. A table becomes a dict of arrays."""
    if isinstance(sample, OwnSample) and isinstance(sample.drawn, Stacked):
        return _each_array(sample.drawn.arrays, itemgetter(positions))
    if isinstance(sample, OwnSample):
        return _stacked([in_python(sample.drawn[position].value) for position in positions])
    values, group = sample.rows(sample.variables)
    data = {name: values[positions, :, i] for i, name in enumerate(sample.variables)}
    for column in data.values():
        column[group[positions] < 0] = np.nan
    return data | {"group": group[positions]} if len(sample.groups) > 1 else data


def _stacked(sets: Sequence[Any]) -> Any:
    if is_table(sets[0]):
        return {name: _stacked([data[name] for data in sets]) for name in columns_of(sets[0])}
    if isinstance(sets[0], tuple):
        return tuple(_stacked(parts) for parts in zip(*sets, strict=True))
    return np.array(sets)


def _each_array(batch: Any, change: Callable[[Any], Any]) -> Any:
    """A batch is an array, or a dict or tuple of batches."""
    if isinstance(batch, Mapping):
        return {name: _each_array(part, change) for name, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_each_array(part, change) for part in batch)
    return change(batch)


def _batch_copy(data: Any, reps: int) -> np.ndarray:
    if is_table(data) or np.shape(data)[:1] != (reps,):
        raise InputError(
            f"a batched generator returns arrays whose first axis has length reps = {reps}, "
            f"not a {type(data).__name__} of shape {np.shape(data)}"
        )
    return np.array(data, order="C")
