"""Put the population's latent responses in the units of an analysis model's ordered variables.

An ordered variable shows its response y only through thresholds t, so the analysis's response is
a y + b, with thresholds a t + b.

1. a follows from the variable's fixed scale factor (delta) or residual variance (theta). Where that
   is free, it follows from thresholds that are fixed or equal to earlier ones.
2. What the data identify of the origin is the intercept less a threshold. With that difference as
   its intercept, the variable is converted like a continuous one: see `continuous`.
3. b then follows from the variable's fixed intercept, or else from a constrained threshold.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import agree
from simstudy.sem.truth.anchors import transformed
from simstudy.sem.truth.constraints import constraints
from simstudy.sem.truth.readings import Reading
from simstudy.sem.truth.reduction import absorbing


class _Rows(NamedTuple):
    """The table's rows that concern each ordered variable: (groups, items)."""

    size: np.ndarray  # its scale factor under delta, and its residual variance under theta
    intercept: np.ndarray
    threshold: np.ndarray  # the first that is constrained in any group, or else the first


@lru_cache(maxsize=64)
def _rows_of(table: ParameterTable) -> _Rows:
    found, names = constraints(table), list(table.categories)
    is_used = found.is_constrained.copy()
    is_used[found.first[found.is_constrained]] = True
    order = np.lexsort((~is_used[table.thresholds.rows].any(axis=0), table.threshold_items))
    chosen = order[np.searchsorted(table.threshold_items, range(len(names)))]
    variances = table.entries.rows[:, table.variance_entries[table.ordered_columns]]
    return _Rows(
        table.scales.rows if table.parameterization == "delta" else variances,
        table.entries.rows[:, [table.rows[f"{name}~1"] for name in names]],
        table.thresholds.rows[:, chosen],
    )


@lru_cache(maxsize=64)
def continuous(table: ParameterTable) -> ParameterTable:
    """The table without thresholds, in which an item's intercept is its own less a threshold."""
    if not table.categories:
        return table
    rows, known = _rows_of(table), table.parameters
    keys: list[Any] = [p.free if p.free >= 0 else p.value for p in known[: table.free.size]]
    for row in table.entries.rows[:, table.variance_entries[table.ordered_columns]].flat:
        keys[row] = "variance", row
    for row, other in zip(rows.intercept.flat, rows.threshold.flat, strict=True):
        both = known[row], known[other]
        offset = float(np.nan_to_num(both[0].value) - np.nan_to_num(both[1].value))
        keys[row] = offset if max(p.free for p in both) < 0 else (offset, *(p.free for p in both))
    free: dict[Any, int] = {}
    parameters = [
        p._replace(free=-1, value=key)
        if isinstance(key, float)
        else p._replace(free=free.setdefault(key, len(free)), value=np.nan)
        for p, key in zip(known, keys, strict=False)
    ]
    return replace(table, parameters=tuple(parameters), categories={}, constraints=())


class Items(NamedTuple):
    """A population, or a stack of them, after step 1. Its intercepts are those of step 2."""

    table: ParameterTable
    population: Ram
    thresholds: np.ndarray  # (..., groups, thresholds)
    scales: np.ndarray  # (..., groups, items) the scale factors
    unsettled: frozenset[str] = frozenset()  # the variables whose a or b nothing here decides

    @classmethod
    def of(
        cls, table: ParameterTable, population: Ram, at: np.ndarray, cuts: Mapping[Any, Any]
    ) -> "Items":
        """`at` has each variable's index in the population, and `cuts` arrays (..., thresholds)."""
        if not table.categories:
            nothing = np.zeros((*population.paths.shape[:-2], 0))
            return cls(table, population, nothing, nothing)
        items, thresholds = at[table.ordered_columns], thresholds_in(table, cuts)
        sd = size = _sds_given(population, items, at[table.covariate_columns])
        if table.parameterization == "theta":
            residuals = absorbing(continuous(table), population, at).residuals
            size = np.sqrt(residuals[..., table.ordered_columns, table.ordered_columns])
        a, unsettled = _factors(table, size, thresholds)
        scales = np.ones(population.paths.shape[:-1])
        scales[..., items] = a
        thresholds = thresholds * a[..., table.threshold_items]
        population = transformed(population, scales)
        population.paths[..., items, -1] -= _chosen(table, thresholds)
        return cls(table, population, thresholds, 1 / (a * sd), unsettled | _without_origin(table))

    def reading(self, ram: Ram) -> Reading:
        """Step 3, for the population in the terms of `continuous(table)`."""
        table, thresholds = self.table, self.thresholds
        if table.categories:
            at, paths = table.ordered_columns, ram.paths.copy()
            paths[..., at, -1] += _chosen(table, thresholds)
            origins = np.zeros(paths.shape[:-1])
            origins[..., at] = _origins(table, paths, thresholds)
            ram = transformed(replace(ram, paths=paths), np.ones_like(origins), origins)
            thresholds = thresholds + origins[..., at[table.threshold_items]]
        *stack, groups, _ = thresholds.shape
        parts = [
            part.reshape(*stack, groups * part.shape[-1]) for part in (thresholds, self.scales)
        ]
        return Reading(ram, np.concatenate(parts, axis=-1))


def thresholds_in(table: ParameterTable, cuts: Mapping[Any, Any]) -> np.ndarray:
    """(..., groups, thresholds): a population's `cuts`, in the order of the table."""
    groups = [[cuts[g, name] for name in table.categories] for g in range(table.groups)]
    return np.stack([np.concatenate(own, axis=-1) for own in groups], axis=-2)


def _chosen(table: ParameterTable, thresholds: np.ndarray) -> np.ndarray:
    return thresholds[..., _rows_of(table).threshold[0] - table.free.size]


def _sds_given(population: Ram, items: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """(..., groups, items): the square roots of C_yy - C_yx C_xx^-1 C_xy."""
    c = population.implied.covariances
    variances = c[..., items, items]
    if len(covariates):
        c_xy = c[..., covariates[:, None], items]
        slopes = np.linalg.solve(c[..., covariates[:, None], covariates], c_xy)
        variances = variances - (c_xy * slopes).sum(axis=-2)
    return np.sqrt(variances)


@np.errstate(all="ignore")
def _factors(
    table: ParameterTable, size: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, frozenset[str]]:
    """Step 1: a as (..., groups, items), and the variables for which it is arbitrary."""
    rows, first = _rows_of(table).size, constraints(table).first
    fixed = constraints(table).values[rows] ** (-1 if table.parameterization == "delta" else 0.5)
    a, unsettled = np.where(np.isnan(fixed), 1, fixed / size), set()
    cell_of = {row: cell for cell, row in np.ndenumerate(rows)}
    for g, k in np.argwhere(np.isnan(fixed)).tolist():
        source, ratio = _spacing_ratio(table, thresholds, g, k)
        equal = cell_of.get(first[rows[g, k]], (g, k))
        if equal != (g, k):  # its scale equals an earlier one
            otherwise = (a * size)[..., *equal] / size[..., g, k]
        else:  # it keeps the population's units, which it shares with an earlier variable
            otherwise = a[..., *(source or (0, k))]
            if not source and np.isnan(ratio).all():
                unsettled.add(list(table.categories)[k])
        by_spacing = ratio * (a[..., *source] if source else 1)
        a[..., g, k] = np.where(np.isnan(by_spacing), otherwise, by_spacing)
    return a, frozenset(unsettled)


def _spacing_ratio(
    table: ParameterTable, thresholds: np.ndarray, g: int, k: int
) -> tuple[tuple[int, int] | None, np.ndarray]:
    """Whose thresholds those of item k equal, and how much further apart they lie there.

    The source is a group and an item, or None for fixed values. The ratio is NaN unless two or
    more thresholds agree on it.
    """
    found, count = constraints(table), len(table.threshold_items)
    own = [
        r for r in table.thresholds.rows[g, table.threshold_items == k] if found.is_constrained[r]
    ]
    flat = thresholds.reshape(*thresholds.shape[:-2], -1)
    nothing = np.full(flat.shape[:-1], np.nan)

    def source_of(row: int) -> tuple[int, int] | None:
        group, column = divmod(found.first[row] - table.free.size, count)
        is_threshold = found.free[row] >= 0 and group >= 0
        return (group, table.threshold_items[column]) if is_threshold else None

    if not own or (source := source_of(own[0])) == (g, k):
        return None, nothing
    rows = np.array([row for row in own if source_of(row) == source])
    if len(rows) < 2:
        return source, nothing
    theirs = flat[..., found.first[rows] - table.free.size] if source else found.values[rows]
    ratios = np.diff(theirs) / np.diff(flat[..., rows - table.free.size])
    return source, np.where(agree(ratios, ratios[..., :1]).all(axis=-1), ratios[..., 0], np.nan)


def _without_origin(table: ParameterTable) -> frozenset[str]:
    rows, found = _rows_of(table), constraints(table)
    is_set = (found.free[rows.intercept] < 0) | found.is_constrained[rows.threshold]
    return frozenset(np.compress(~is_set.all(axis=0), list(table.categories)).tolist())


def _origins(table: ParameterTable, paths: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """b, as (..., groups, items). It moves the intercepts by (I - A) b and the thresholds by b."""
    rows, found, at = _rows_of(table), constraints(table), table.ordered_columns
    flat, eye = thresholds.reshape(*thresholds.shape[:-2], -1), np.eye(len(at))
    b = np.zeros((*thresholds.shape[:-1], len(at)))
    for g in range(table.groups):
        left = eye - paths[..., g, at[:, None], at]
        right = found.values[rows.intercept[g]] - paths[..., g, at, -1]
        for k in np.flatnonzero(found.free[rows.intercept[g]] >= 0):
            row, left[..., k, :], right[..., k] = rows.threshold[g, k], eye[k], 0
            own, source = row - table.free.size, found.first[row] - table.free.size
            if found.free[row] < 0:
                right[..., k] = found.values[row] - flat[..., own]
            elif 0 <= source < own:
                group, column = divmod(source, len(table.threshold_items))
                item = table.threshold_items[column]
                right[..., k] = flat[..., source] + b[..., group, item] - flat[..., own]
                left[..., k, item] -= group == g and item != k
        b[..., g, :] = np.linalg.solve(left, right[..., None])[..., 0]
    return b
