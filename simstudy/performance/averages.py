"""Average measures over conditions, with the Monte Carlo standard errors of the averages."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, unknown
from simstudy.performance.columns import COUNTS, MEASURES, PAIRED, hypothesis
from simstudy.performance.summary_data import SummaryData


def average(
    summary: SummaryData,
    by: Sequence[str],
    measures: Sequence[str] | None = None,
    rows: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The mean of each measure over the rows that share the columns `by`, in order of appearance.

    `rows` is a part of the summary's frame, by default all of it; `by` may include "hypothesis".
    Every row that has a measure gets the same weight, for RMSE and standard errors too. Counts
    are added up, and `n_conditions` counts the conditions.

    Conditions are independent unless they have common random numbers. Rows that share their data
    are taken to be perfectly correlated, so their average's standard error is an upper bound.
    """
    rows = summary.frame if rows is None else rows
    rows = rows.reset_index(drop=True).assign(hypothesis=hypothesis(rows))
    known = [name for name in MEASURES | PAIRED if name in rows]
    measures = known if measures is None else list(measures)
    for kind, names, allowed in (("measure", measures, known), ("column", by, rows.columns)):
        for name in sorted(set(names) - set(allowed)):
            raise InputError(unknown(kind, name, allowed))

    cell, condition = numbered(rows, by), numbered(rows, list(summary.factors))
    data = condition * (not summary.design.get("common_random_numbers"))
    cells = rows.groupby(cell)
    mcse = rows[[f"{name}_mcse" for name in measures]]
    present = rows[measures].notna().set_axis(mcse.columns, axis="columns")
    variance = (mcse.where(present).groupby([cell, data]).sum() ** 2).groupby(level=0).sum()
    lacking = (present & mcse.isna()).groupby(cell).any()
    return pd.concat(
        [
            rows[list(by)].groupby(cell).first(),
            pd.Series(condition, name="n_conditions").groupby(cell).nunique(),
            cells[[name for name in COUNTS if name in rows]].sum(),
            cells[measures].mean(),
            (np.sqrt(variance) / present.groupby(cell).sum()).mask(lacking),
        ],
        axis="columns",
    ).reset_index(drop=True)


def numbered(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """For each row, the number of its combination of values in `columns`."""
    if not columns:
        return np.zeros(len(rows), int)
    return rows.groupby(list(columns), sort=False, dropna=False, observed=True).ngroup().to_numpy()
