"""A batch of data sets: what generators draw and what methods fit.

Replications run along the first axis. A real data set is a batch of one, and published
moments are a sample without rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.streams import Streams

if TYPE_CHECKING:
    import pandas as pd

ONE_GROUP = ("all",)


class Moments(NamedTuple):
    """Each group's count, means and covariances (divisor n)."""

    counts: np.ndarray  # (reps, groups), float
    means: np.ndarray  # (reps, groups, variables)
    covariances: np.ndarray  # (reps, groups, variables, variables)


class Rows(NamedTuple):
    """One row per person. Data sets of unequal length are padded with rows of group -1."""

    values: np.ndarray  # (reps, rows, variables), NaN where missing
    group: np.ndarray  # (reps, rows), position in `Sample.groups`


@dataclass(frozen=True)
class Sample:
    """Data sets with the same variables and groups. The first group is the reference."""

    variables: tuple[str, ...]
    groups: tuple[str, ...] = ONE_GROUP
    replications: range = range(1)
    known_moments: Moments | None = None
    make_rows: Callable[[], Rows] | None = None
    streams: Streams = Streams(0)  # noqa: RUF009 - immutable
    values: Mapping[str, Any] = field(default_factory=dict)  # factor levels and derived values
    ordinal: tuple[str, ...] = ()  # the variables that are ordered categories; the rest are scores
    true: Mapping[str, np.ndarray] = field(default_factory=dict)  # (reps,), by estimand
    invalid: np.ndarray | None = None  # (reps,) where the drawn parameters gave no population

    def __len__(self) -> int:
        return len(self.replications)

    @cached_property
    def _rows(self) -> Rows:
        if self.make_rows is None:
            raise InputError("this analysis needs the data's rows, but only moments were given")
        return self.make_rows()

    def _columns(self, variables: Sequence[str]) -> list[int]:
        for name in variables:
            if name not in self.variables:
                raise InputError(unknown("variable", name, self.variables))
        return [self.variables.index(name) for name in variables]

    def rows(self, variables: Sequence[str]) -> Rows:
        """The rows, with `variables` as their columns. Drawn when first asked for."""
        if tuple(variables) == self.variables:
            return self._rows
        return Rows(self._rows.values[:, :, self._columns(variables)], self._rows.group)

    def moments(self, variables: Sequence[str]) -> Moments:
        """The moments of `variables`, over the rows that have all of them."""
        if self.known_moments is None:
            return moments_of(self.rows(variables), len(self.groups))
        if tuple(variables) == self.variables:
            return self.known_moments
        counts, means, covariances = self.known_moments
        at = self._columns(variables)
        return Moments(counts, means.take(at, 2), covariances.take(at, 2).take(at, 3))

    def split(self, size: int) -> list["Sample"]:
        """The same data sets in batches of at most `size`."""
        if len(self) <= size:
            return [self]
        return [self._part(slice(first, first + size)) for first in range(0, len(self), size)]

    def _part(self, at: slice) -> "Sample":
        moments = self.known_moments and Moments(*(array[at] for array in self.known_moments))
        return replace(
            self,
            replications=self.replications[at],
            known_moments=moments,
            true={name: values[at] for name, values in self.true.items()},
            make_rows=lambda: Rows(*(array[at] for array in self._rows)),
        )

    def frame(self, position: int) -> "pd.DataFrame":
        """One data set as a table, with a `group` column if there are several groups."""
        import pandas as pd

        values, group = self._rows
        present = group[position] >= 0
        frame = pd.DataFrame(values[position, present], columns=list(self.variables))
        if len(self.groups) > 1:
            frame["group"] = pd.Categorical.from_codes(group[position, present], self.groups)
        return frame

    def rng(self, position: int, purpose: str) -> np.random.Generator:
        """Random numbers for a method's own use on one data set, whatever its neighbours."""
        return self.streams.rng(purpose, self.replications[position])


def moments_of(rows: Rows, groups: int) -> Moments:
    """Moments of the complete rows. A group without any has NaN means and covariances."""
    from simstudy.kernels.moments import listwise_moments

    values = np.ascontiguousarray(rows.values, float)
    return Moments(*listwise_moments(values, np.array(rows.group, np.int32, order="C"), groups))
