"""Resampling for users' functions, which get their generator's data in the form that it has."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.interfaces import Generator
from simstudy.core.sample import Sample
from simstudy.core.streams import Streams
from simstudy.resampling.draws import Draws
from simstudy.resampling.resampler import Resampler
from simstudy.user_functions.calling import Attempt
from simstudy.user_functions.data import OwnSample, columns_of, data_set, is_table, numbers_in
from simstudy.user_functions.population import OwnGenerator

_GROUP = "group"


@dataclass(frozen=True)
class OwnResampler(Resampler):
    """A table is resampled within its `group` column, and an array along its first axis."""

    @classmethod
    def check_population(cls, method: Any, generator: Generator) -> None:
        if not isinstance(generator, OwnGenerator):
            return super().check_population(method, generator)
        if (data := data_set(generator.draw(Streams(0), range(1)), 0)) is not None:
            _length(data)
            columns = columns_of(data) if is_table(data) else {}
            groups = len(np.unique(_labels(columns[_GROUP]))) if _GROUP in columns else 1
            cls.check_data(method, list(columns), groups)

    @cached_property
    def _data(self) -> Any:
        """None if the population is a built-in one."""
        return data_set(self.sample, 0) if isinstance(self.sample, OwnSample) else None

    def groups(self) -> np.ndarray:
        if self._data is None:
            return super().groups()
        if is_table(self._data) and _GROUP in columns_of(self._data):
            return np.unique_inverse(self.column(_GROUP))[1]
        return np.zeros(_length(self._data), int)

    def column(self, name: str) -> np.ndarray:
        return super().column(name) if self._data is None else _labels(self._data[name])

    def width(self) -> int:
        if self._data is None:
            return super().width()
        return max(1, numbers_in(self._data) // len(self.cases.rows))

    def resamples(self, draws: Draws, needs_rows: bool, **place: Any) -> Sample:
        if self._data is None:
            return super().resamples(draws, needs_rows, **place)
        rows, group, cluster = draws.packed()
        examples = np.unique(self.cases.group, return_index=True)[1]  # a row of each group
        drawn = []
        for i, kept in enumerate(rows >= 0):
            clusters = {} if cluster is None else {self.asked.resample_by: cluster[i, kept] + 1}
            taken = _taken(self._data, rows[i, kept], examples[group[i, kept]], clusters)
            drawn.append(Attempt(taken))
        return OwnSample((), drawn=drawn, **place)


def _labels(column: Any) -> np.ndarray:
    labels = np.asarray(column)
    return labels.astype(str) if labels.dtype == object else labels


def _length(data: Any) -> int:
    """The number of rows. A dict may hold single values too, which every resample keeps."""
    if isinstance(data, Mapping):
        lengths = {len(column) for column in data.values() if np.ndim(column)}
        if len(lengths) == 1:
            return lengths.pop()
    elif len(getattr(data, "shape", ())):
        return len(data)
    raise InputError(
        "resampling draws rows, so the generator must return a data frame, an array, or a dict of "
        f"equally long columns, with any groups in `group`; this {type(data).__name__} is not one"
    )


def _taken(data: Any, rows: np.ndarray, like: np.ndarray, new: dict[str, np.ndarray]) -> Any:
    """These `rows`, with the groups of the rows `like`, and some `new` columns."""
    if isinstance(data, Mapping):
        return {
            name: _at(column, like if name == _GROUP else rows) if np.ndim(column) else column
            for name, column in data.items()
        } | new
    taken = _at(data, rows)
    if is_table(data) and _GROUP in data.columns:
        new = new | {_GROUP: _at(data[_GROUP], like)}
    if not new:
        return taken
    return taken.assign(**new) if hasattr(taken, "iloc") else taken.with_columns(**new)


def _at(data: Any, rows: np.ndarray) -> Any:
    if hasattr(data, "iloc"):
        return data.iloc[rows].reset_index(drop=True)
    return data[rows] if hasattr(data, "shape") else [data[row] for row in rows]
