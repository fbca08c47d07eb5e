"""Published moments: each group's n, means, and covariances or correlations with SDs.

They are a table with a column for each variable and a column `statistic`, which says what each
row holds: `n`, `mean`, `sd`, or one variable's row of the matrix. Half of the matrix is enough.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.sample import Moments
from simstudy.readers.columns import labels, levels, numbers, place

_MARGINS = {"n": 0, "mean": 1, "means": 1, "m": 1, "sd": 2, "sds": 2}
_KEYS = ("n", "means", "sds", "covariances", "correlations", "variables")


class RowCells(NamedTuple):
    """The cell, a group within a cohort, that each row of the table describes."""

    of_row: np.ndarray  # cohort * groups + group, or -1
    describe: Callable[[int, int], str]
    shape: tuple[int, int]

    def refuse(self, faulty: np.ndarray, message: str, names: Sequence[str] = ()) -> None:
        """Raise at the first true entry of `faulty`, (cells, ...); `message` takes its names."""
        if faulty.any():
            cell, *at = np.argwhere(faulty)[0].tolist()
            where = self.describe(*divmod(cell, self.shape[1]))
            raise InputError(message.format(*(names[i] for i in at), where=where))


def _statistic_column(frame: pd.DataFrame) -> str | None:
    return next((name for name in frame.columns.tolist() if name.lower() == "statistic"), None)


def holds_moments(frame: pd.DataFrame) -> bool:
    name = _statistic_column(frame)
    if name is None:
        return False
    try:
        return any(label.lower() in _MARGINS for label in labels(frame, name)[2])
    except InputError:  # then it is some other column, which the analysis does not use
        return False


def read(
    frame: pd.DataFrame, variables: Sequence[str], cells: RowCells, divisor: str, need_means: bool
) -> Moments:
    """The moments of `variables`, with divisor n. A cell without any row has no cases."""
    grid = _grid(frame, variables, cells)
    present = np.isin(np.arange(len(grid)), cells.of_row)
    n, least = np.fmax.reduce(grid[:, 0], axis=1), np.fmin.reduce(grid[:, 0], axis=1)
    cells.refuse(present & ~((n >= 1) & (n % 1 == 0)), "n{where} is missing or no whole number")
    cells.refuse(present & (n != least), "n{where} differs between variables")
    means = grid[:, 1] if need_means else np.nan_to_num(grid[:, 1])
    lacks_mean = present[:, None] & np.isnan(means)
    cells.refuse(lacks_mean, "the mean of '{}'{where} is missing", variables)
    covariances = _covariances(grid[:, 3:], grid[:, 2], cells, variables)
    cells.refuse(
        present[:, None, None] & np.isnan(covariances),
        "the covariance or correlation of '{}' and '{}'{where} is missing",
        variables,
    )
    if divisor == "n-1":
        covariances *= ((n - 1) / n)[:, None, None]
    arrays = np.nan_to_num(n), means, covariances
    return Moments(*(array.reshape(*cells.shape, *array.shape[1:]) for array in arrays))


def _grid(frame: pd.DataFrame, variables: Sequence[str], cells: RowCells) -> np.ndarray:
    """(cells, 3 + variables, variables): the rows of n, means and SDs, then the matrix."""
    values = np.stack([numbers(frame, name) for name in variables], axis=1)
    column = str(_statistic_column(frame))
    statistics = levels(frame, column, order=[*filter(None, labels(frame, column)[2])])
    slots = []
    for name in statistics.names:
        if name not in frame.columns and name.lower() not in _MARGINS:
            raise InputError(unknown("statistic", name, ["n", "mean", "sd", *variables]))
        other = -1 if name in frame.columns else _MARGINS[name.lower()]
        slots.append(3 + variables.index(name) if name in variables else other)
    slot = np.array([*slots, -1])[statistics.codes]
    used = np.flatnonzero((slot >= 0) & (cells.of_row >= 0))
    at = cells.of_row[used], slot[used]
    if len(again := used[pd.MultiIndex.from_arrays(at).duplicated()]):
        raise InputError(
            f"{place(frame, again[0])} gives '{frame[column].iloc[again[0]]}' again; "
            "name the columns of the groups and cohorts that tell such rows apart"
        )
    grid = np.full((np.prod(cells.shape), 3 + len(variables), len(variables)), np.nan)
    grid[at] = values[used]
    return grid


def _covariances(
    matrix: np.ndarray, sd: np.ndarray, cells: RowCells, variables: Sequence[str]
) -> np.ndarray:
    """With SDs the matrix holds correlations, and without them covariances."""
    unequal = abs(matrix - matrix.mT) > 1e-6 * abs(matrix)
    cells.refuse(unequal, "the matrix{where} has two values for '{}' and '{}'", variables)
    matrix = np.where(np.isnan(matrix), matrix.mT, matrix)
    diagonal = matrix.diagonal(0, 1, 2)
    has_sds, is_unit = ~np.isnan(sd).all(axis=1, keepdims=True), ~(abs(diagonal - 1) > 1e-6)
    cells.refuse(has_sds & ~(sd >= 0), "the SD of '{}'{where} is missing or negative", variables)
    cells.refuse(
        ~has_sds & (diagonal <= 0),
        "the published covariance matrix{where} is not positive definite: "
        "the variance of '{}' is not above 0",
        variables,
    )
    cells.refuse(
        has_sds & ~is_unit,
        "the correlation of '{}' with itself{where} is not 1; covariances take no row of SDs",
        variables,
    )
    cells.refuse(
        ~has_sds[:, 0] & is_unit.all(axis=1) & ~np.isnan(matrix).all(axis=(1, 2)),
        "the correlations{where} need a row 'sd' (of ones, if the variables are standardised)",
    )
    correlations = np.where(np.eye(len(variables)), 1, matrix)
    return np.where(has_sds[..., None], correlations * sd[:, None] * sd[..., None], matrix)


def as_table(given: Mapping[Any, Any]) -> tuple[pd.DataFrame, str | None]:
    """The table of one group's dictionary, or of `{group: dictionary}`; and its group column."""
    if not given or not all(isinstance(value, Mapping) for value in given.values()):
        return _rows_of(given), None
    parts = []
    for group, moments in given.items():
        with located(f"group '{group}'"):
            parts.append(_rows_of(moments).assign(group=str(group)))
    table = pd.concat(parts, ignore_index=True)
    return table.assign(group=pd.Categorical(table.group, [*map(str, given)])), "group"


def _rows_of(given: Mapping[str, Any]) -> pd.DataFrame:
    if others := [key for key in given if key not in _KEYS]:
        raise InputError(f"moments: {unknown('key', str(others[0]), _KEYS)}")
    if "n" not in given or ("covariances" in given) == ("correlations" in given):
        raise InputError("moments need 'n', and either 'covariances' or 'correlations'")
    matrix = given.get("covariances", given.get("correlations"))
    names = list(given.get("variables", getattr(matrix, "columns", ())))
    if not names:
        raise InputError("moments need 'variables', or a matrix that is a DataFrame")
    if ("sds" in given) != ("correlations" in given):
        raise InputError("moments take 'sds' with 'correlations', and only then")
    try:
        labelled = pd.DataFrame(matrix, index=names, columns=names)
        rows = {key: pd.Series(given[key], names) for key in _KEYS[:3] if key in given}
    except ValueError as error:
        raise InputError(f"the moments do not fit {len(names)} variables: {error}") from None
    return pd.concat([pd.DataFrame(rows).T, labelled]).rename_axis("statistic").reset_index()
