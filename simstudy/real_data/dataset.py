"""A user's data as the estimators read them: one replication for each cohort."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import as_typed
from simstudy.core.sample import ONE_GROUP, Moments, Rows, Sample, moments_of
from simstudy.readers import read_table
from simstudy.readers.columns import Levels, numbers
from simstudy.readers.options import FileOptions
from simstudy.readers.screening import screen, screened_levels
from simstudy.real_data import moment_tables, ordinal

Data: TypeAlias = str | Path | pd.DataFrame | Mapping[Any, Any]
Fault = tuple[int, int, str, str]  # a cohort, a group, a status and the reason

MAX_GROUPS = 200
_BATCH_NUMBERS = 500_000  # the values in one batch of cohorts' rows, with their padding


class Reading(FileOptions):
    """How to read a table and divide its rows."""

    group: str | None = None
    reference: Any = None
    order: tuple[Any, ...] = ()
    by: str | None = None
    divisor: Literal["n-1", "n"] | None = None
    seed: int = Field(0, ge=0)  # of resamples


class Unfittable(NamedTuple):
    """Why a cohort cannot be fitted."""

    status: str
    message: str


@dataclass(frozen=True)
class Source:
    """A table with its groups and cohorts, before a model has chosen its variables."""

    name: str
    frame: pd.DataFrame
    reading: Reading
    groups: Levels
    cohorts: Levels

    @classmethod
    def of(cls, data: Data, reading: Reading) -> "Source":
        if reading.group is None and (reading.reference is not None or reading.order):
            raise InputError("a reference group or an order of groups needs the group's column")
        if isinstance(data, Mapping):
            data, group = moment_tables.as_table(data)
            reading = reading.model_copy(update={"group": group})
        frame = read_table(data, **reading.for_file())
        name = "data" if isinstance(data, pd.DataFrame) else str(data)
        whole = Levels(ONE_GROUP, np.zeros(len(frame), int))
        with located(name):
            groups = whole if reading.group is None else _groups(frame, reading.group, reading)
            cohorts = whole if reading.by is None else screened_levels(frame, reading.by)
            if not cohorts.names:
                raise InputError(f"column '{reading.by}' is empty")
        return cls(name, frame, reading, groups, cohorts)

    def column_of(self, variable: str) -> str:
        """A column such as `SAT-M`, which no model can name, answers to `SAT_M` and `SAT.M`."""
        if variable in self.frame.columns:
            return variable
        typed = {column: as_typed(column) for column in self.frame.columns}
        alike = [c for c, text in typed.items() if variable in (as_name(text), as_name(text, "."))]
        return alike[0] if len(alike) == 1 else variable

    def dataset(
        self,
        variables: tuple[str, ...],
        has_means: bool,
        keep_incomplete: bool,
        ordered: Sequence[str] = (),
        required: Sequence[str] = (),
    ) -> "Dataset":
        """A model's variables. `keep_incomplete` keeps rows with the `required` and any other."""
        groups = len(self.groups.names)
        columns = [self.column_of(name) for name in variables]
        cell = self.cohorts.codes * groups + self.groups.codes
        cell[(self.groups.codes < 0) | (self.cohorts.codes < 0)] = -1
        shape = len(self.cohorts.names), groups
        with located(self.name):
            if moment_tables.holds_moments(self.frame):
                if ordered:
                    raise InputError(
                        "ordered variables need the data's rows, but these are moments"
                    )
                divisor = self.reading.divisor or "n-1"
                cells = moment_tables.RowCells(cell, self.describe_cell, shape)
                moments = moment_tables.read(self.frame, columns, cells, divisor, has_means)
                return Dataset(self, variables, moments, None, {})
            if self.reading.divisor:
                raise InputError("a divisor describes published moments, but these are rows")
            read = {
                column: (ordinal.scores if name in ordered else numbers)(self.frame, column)
                for name, column in zip(variables, columns, strict=True)
            }
            screen(self.frame, read)
            values = np.stack([read[name] for name in columns], axis=1)
        is_required = np.array([name in required for name in variables])
        left_out = self._leave_out(np.isnan(values), cell, keep_incomplete, is_required)
        rows = Rows(values[None], cell[None])
        return Dataset(self, variables, _moments(rows, shape), rows, left_out)

    def _leave_out(
        self, missing: np.ndarray, cell: np.ndarray, keep_incomplete: bool, is_required: np.ndarray
    ) -> dict[str, int]:
        """Set the `cell` of each unusable row to -1, and count them by reason."""
        no_group = "in another group or none" if self.reading.order else "without a group"
        reasons: dict[str, Any] = {no_group: self.groups.codes < 0}
        reasons["without a cohort"] = self.cohorts.codes < 0
        if keep_incomplete:
            reasons["without any value"] = missing[:, ~is_required].all(axis=1)
            reasons["without a covariate"] = missing[:, is_required].any(axis=1)
        else:
            reasons["with missing values"] = missing.any(axis=1)
        counts, gone = {}, np.zeros(len(cell), bool)
        for reason, rows in reasons.items():
            counts[reason] = np.count_nonzero(rows & ~gone)
            gone |= rows
        cell[gone] = -1
        return {reason: int(count) for reason, count in counts.items() if count}

    def describe_cell(self, cohort: int | None, group: int) -> str:
        """` in group 'a' of cohort 'b'`, as far as there are several."""
        parts = [] if self.reading.group is None else [f"group '{self.groups.names[group]}'"]
        if self.reading.by is not None and cohort is not None:
            parts.append(f"cohort '{self.cohorts.names[cohort]}'")
        return f" in {' of '.join(parts)}" if parts else ""


def as_name(text: str, filler: str = "_") -> str:
    """`text` as a name that model syntax can hold."""
    return re.sub(r"^(?=[\d.])", "X", re.sub(r"[^\w.]", filler, text))


def _groups(frame: pd.DataFrame, column: str, reading: Reading) -> Levels:
    groups = screened_levels(frame, column, reading.reference, reading.order)
    if len(groups.names) < 2:
        found = f"only one group, '{groups.names[0]}'" if groups.names else "no values"
        raise InputError(f"column '{column}' has {found}; comparing groups takes two or more")
    if len(groups.names) > MAX_GROUPS:
        count = len(groups.names)
        raise InputError(f"column '{column}' has {count:,} groups, but the limit is {MAX_GROUPS}")
    return groups


def _moments(rows: Rows, shape: tuple[int, int]) -> Moments:
    flat = moments_of(rows, shape[0] * shape[1])
    return Moments(*(array.reshape(*shape, *array.shape[2:]) for array in flat))


@dataclass(frozen=True)
class Dataset:
    """A model's variables in every cohort."""

    source: Source
    variables: tuple[str, ...]
    moments: Moments  # (cohorts, groups, ...) of the complete rows
    rows: Rows | None  # one long data set, whose groups are the cells: cohort * groups + group
    left_out: dict[str, int]  # rows, by reason
    levels: tuple[tuple[str, tuple[float, ...]], ...] = ()  # the ordered variables' scores
    takes_unasked_items: bool = False  # whether a group may lack all values of one of those

    @property
    def groups(self) -> tuple[str, ...]:
        return self.source.groups.names

    @cached_property
    def counts(self) -> np.ndarray:
        """(cohorts, groups): the rows that are used, complete or not."""
        if self.rows is None:
            return self.moments.counts
        cells = self.moments.counts
        counts = np.bincount(self.rows.group[0] + 1, minlength=cells.size + 1)
        return counts[1:].reshape(cells.shape)

    @cached_property
    def margins(self) -> np.ndarray:
        """(3, cohorts, groups, variables): each variable's count, mean and variance."""
        counts, means, covariances = self.moments
        if self.rows is None or (self.counts == counts).all():
            n = np.broadcast_to(counts[..., None], means.shape)
            return np.array([n, means, covariances.diagonal(0, 2, 3)])
        values, cell = self.rows
        singles = (Rows(values[..., [i]], cell) for i in range(values.shape[2]))
        each = (_moments(single, counts.shape) for single in singles)
        return np.stack([[n, mean[..., 0], s[..., 0, 0]] for n, mean, s in each], axis=-1)

    def centred(self, variables: Sequence[str]) -> "Dataset":
        """With `variables` measured from the mean of each cohort's reference group."""
        shift = np.nan_to_num(self.margins[1, :, 0]) * np.isin(self.variables, variables)
        moments = self.moments._replace(means=self.moments.means - shift[:, None])
        rows = self.rows and self.rows._replace(
            values=self.rows.values - shift[self.rows.group // len(self.groups)]
        )
        levels = tuple(level for level in self.levels if level[0] not in variables)
        return replace(self, moments=moments, rows=rows, levels=levels)

    @cached_property
    def problems(self) -> dict[int, Unfittable]:
        """The cohorts that cannot be fitted, each with the first reason."""
        found: dict[int, Unfittable] = {}
        for cohort, group, status, fault in _faults(self):
            where = self.source.describe_cell(None, group)
            found.setdefault(cohort, Unfittable(status, fault + where))
        return found

    def only_sample(self) -> Sample:
        """The data set when there are no cohorts. Raises if it cannot be fitted."""
        if self.problems:
            raise InputError(f"{self.source.name}: {self.problems[0].message}")
        rows = self.rows
        return Sample(self.variables, self.groups, range(1), self.moments, rows and (lambda: rows))

    def column(self, variable: str) -> np.ndarray:
        """Its values in the rows that are used."""
        assert self.rows is not None
        return self.rows.values[0, self.rows.group[0] >= 0, self.variables.index(variable)]

    def batches(self, with_rows: bool) -> Iterator[tuple[np.ndarray, Sample]]:
        """The cohorts that can be fitted, with their positions.

        Rows are padded to one length, so cohorts of like size go together when rows are needed.
        """
        sizes = self.counts.sum(axis=1).astype(int)
        left = np.setdiff1d(np.arange(len(sizes)), list(self.problems))
        left = left[np.argsort(-sizes[left], kind="stable")] if with_rows else left
        while len(left):
            per_cohort = sizes[left[0]] * len(self.variables)
            most = _BATCH_NUMBERS // per_cohort if with_rows else len(left)
            at, left = np.split(left, [max(1, most)])
            moments = Moments(*(array[at] for array in self.moments))
            rows = self.rows and partial(self._padded, self.rows, at)
            yield at, Sample(self.variables, self.groups, range(len(at)), moments, rows)

    @cached_property
    def _rows_by_cohort(self) -> list[np.ndarray]:
        cohort = np.where(self.rows.group[0] < 0, -1, self.source.cohorts.codes)  # type: ignore[union-attr]
        order = np.argsort(cohort, kind="stable")
        return np.split(order, np.searchsorted(cohort[order], range(len(self.counts))))[1:]

    def _padded(self, rows: Rows, cohorts: np.ndarray) -> Rows:
        members = [self._rows_by_cohort[c] for c in cohorts]
        at = np.full((len(members), max(map(len, members))), -1)
        for line, own in zip(at, members, strict=True):
            line[: len(own)] = own
        return Rows(rows.values[0, at], np.where(at < 0, -1, self.source.groups.codes[at]))

    def details(self) -> dict[str, Any]:
        """The JSON keys that describe the data."""
        sizes = dict(zip(self.groups, self.counts.sum(axis=0).astype(int).tolist(), strict=True))
        described = {"n": sum(sizes.values()), "n_left_out": sum(self.left_out.values())}
        if self.source.reading.group is None:
            return described
        return described | {"reference": self.groups[0], "groups": self.groups, "n_by_group": sizes}

    def notes(self) -> list[str]:
        """Sentences on the groups, and on the rows used and left out."""
        sizes, reading = self.counts.sum(axis=0), self.source.reading
        notes = []
        if reading.group is not None:
            each = [f"{name} (n = {n:,.0f})" for name, n in zip(self.groups, sizes, strict=True)]
            notes.append(f"Groups, in order: {', '.join(each)}. Reference: {self.groups[0]}.")
        if self.rows is None:
            divisor = (reading.divisor or "n-1").replace("-", " - ")
            notes.append(f"Moments of {sizes.sum():,.0f} cases, taken to have divisor {divisor}.")
            return notes
        gone = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        notes.append(f"Rows used: {sizes.sum():,} of {len(self.source.frame):,}.")
        if incomplete := int(sizes.sum() - self.moments.counts.sum()):
            notes.append(f"Incomplete rows among them: {incomplete:,}.")
        if gone:
            notes.append(f"Left out: {gone}.")
        return notes + ordinal.notes(self)


def _faults(data: Dataset) -> Iterator[Fault]:
    """Why no model can be fitted to a group, the plainest reasons first."""
    yield from _too_small(data)
    n, means, variances = data.margins
    # A constant's variance is the rounding error of its mean, which grows with n.
    for c, g, i in np.argwhere(~(variances > (n * 1e-16 * means) ** 2)).tolist():
        fault = "is constant" if n[c, g, i] else "has no values"
        if n[c, g, i] or not data.takes_unasked_items:
            yield c, g, "singular", f"'{data.variables[i]}' {fault}"
    yield from ordinal.empty_categories(data)
    yield from _collinear(data)


def _too_small(data: Dataset) -> Iterator[Fault]:
    p = len(data.variables) - len(data.levels)  # ordered variables are not inverted together
    for c, g in np.argwhere(data.counts <= p).tolist():
        if data.rows and not data.counts[c, g] and len(data.counts) == 1:
            values = data.rows.values[0, data.source.groups.codes == g]
            for i in np.flatnonzero(np.isnan(values).all(axis=0)):
                yield c, g, "too_small", f"'{data.variables[i]}' has no values"
        few = f"{p} variables need more than the {data.counts[c, g]:.0f} usable rows"
        yield c, g, "too_small", few if data.counts[c, g] else "there are no usable rows"


def _collinear(data: Dataset) -> Iterator[Fault]:
    """The groups whose correlation matrix is singular, and the variables that make it so."""
    complete, _, covariances = data.moments
    with np.errstate(all="ignore"):
        sd = np.sqrt(covariances.diagonal(0, 2, 3))
        correlations = covariances / sd[..., None] / sd[..., None, :]
    # Under FIML, a few complete rows say nothing about the rest.
    p = len(data.variables)
    enough = complete > np.maximum(data.counts / 2, p)
    correlations[~(enough & np.isfinite(correlations).all(axis=(2, 3)))] = np.eye(p)
    for c, g in np.argwhere(np.linalg.eigvalsh(correlations)[..., 0] < 1e-10).tolist():
        roots, axes = np.linalg.eigh(correlations[c, g])
        weights = abs(axes[:, 0])
        names = ", ".join(np.compress(weights > 0.01 * weights.max(), data.variables))
        cause = f"{names} are collinear"
        if roots[0] < -1e-8:
            cause = f"no data could have these correlations of {names}"
        whose = "published" if data.rows is None else "sample"
        yield c, g, "singular", f"the {whose} covariance matrix is not positive definite: {cause}"
