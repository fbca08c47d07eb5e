"""Average measures over conditions, with the Monte Carlo standard errors of the averages.

Biases of opposite sign must not cancel, and a mean of absolute values would show Monte Carlo error
as bias. So their mean is kept unless the conditions clearly have both signs. It then gives way to
a root mean square, net of that error.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from simstudy.performance.columns import COUNTS
from simstudy.performance.summary_data import SummaryData

SIGNED = ("bias", "relative_bias", "median_bias", "relative_se_error", "bias_difference")
_FALSE_ALARMS = 0.01


def average(
    summary: SummaryData, by: Sequence[str], measures: list[str], rows: pd.DataFrame
) -> pd.DataFrame:
    """The mean of each measure over the rows that share the columns `by`, in order of appearance.

    `rows` is a part of the summary's frame, with a column "hypothesis" if `by` names that.
    Every row that has a measure gets the same weight, for RMSE and standard errors too. Counts
    are added up, and `n_conditions` counts the conditions.

    Conditions are independent unless they have common random numbers. Rows that share their data,
    as the levels of an analysis factor do, are taken to be perfectly correlated, so their
    average's standard error is an upper bound.
    """
    cell, condition = numbered(rows, by), numbered(rows, list(summary.factors))
    data = np.zeros_like(condition) if summary.design.get("common_random_numbers") else condition
    firsts = np.unique(cell, return_index=True)[1]
    cells = dict(rows[list(by)].iloc[firsts].reset_index(drop=True))
    cells["n_conditions"] = np.bincount(_within(cell, condition)[1])
    for name in (name for name in COUNTS if name in rows):
        cells[name] = np.bincount(cell, rows[name]).astype(np.int64)
    cells |= dict(rows[measures].groupby(cell).mean())
    shared, cell_of_shared = _within(cell, data)
    for name in measures:
        present = rows[name].notna().to_numpy()
        mcse = np.bincount(shared, np.where(present, rows[f"{name}_mcse"], 0))
        with np.errstate(all="ignore"):
            total_mcse = np.sqrt(np.bincount(cell_of_shared, mcse**2))
            cells[f"{name}_mcse"] = total_mcse / np.bincount(cell, present)
    return pd.DataFrame(cells)


def _within(cell: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's combination of a cell and a code, and each combination's cell."""
    count = codes.max(initial=0) + 1
    combinations, distinct = pd.factorize(cell * count + codes)
    return combinations, distinct // count


def numbered(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Each row's combination of values in `columns`, numbered in order of appearance."""
    numbers = np.zeros(len(rows), int)
    for name in columns:
        numbers = _within(numbers, pd.factorize(rows[name], use_na_sentinel=False)[0])[0]
    return numbers


def has_both_signs(
    summary: SummaryData, by: Sequence[str], measure: str, rows: pd.DataFrame
) -> np.ndarray:
    """Whether both signs exceed chance, for each combination of `by` in the order of `average`.

    A sign may show in single conditions, or only when those at a level of a factor are pooled.
    The levels of an analysis factor share their data, so each is tested by itself.
    """
    cell = numbered(rows, [*by, *(name for name in summary.analysis_factors if name not in by)])
    df = np.maximum(rows.n_used.to_numpy() - 1, 3)  # t has the variance df / (df - 2)
    z = (rows[measure] / rows[f"{measure}_mcse"]).to_numpy() * np.sqrt((df - 2) / df)
    chances = [_chances_of_signs(z, cell)]
    if not summary.design.get("common_random_numbers"):  # pooling needs independent conditions
        for factor in summary.factors.keys() - set(by):
            chances.append(_chances_of_signs(*_pooled(z, cell, rows[factor])))
    whole = np.zeros(cell.max() + 1, int)
    whole[cell] = numbered(rows, by)
    least = pd.DataFrame(np.min(chances, axis=0).T).groupby(whole).min().to_numpy().T
    return (least < _FALSE_ALARMS / len(chances) / np.bincount(whole)).all(axis=0)  # Bonferroni


def _chances_of_signs(z: np.ndarray, cell: np.ndarray) -> list[np.ndarray]:
    """Each cell's p values for having no positive mean among its z values, and no negative one.

    If no mean is positive, the squares of the m values that came out positive add up to at most a
    chi-square on m degrees of freedom.
    """
    return [
        chdtrc(np.maximum(np.bincount(cell, side), 1), np.bincount(cell, np.where(side, z**2, 0)))
        for side in (z > 0, z < 0)
    ]


def _pooled(z: np.ndarray, cell: np.ndarray, levels: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Stouffer's z for each level within each cell, and that cell."""
    pool, cell_of_pool = _within(cell, pd.factorize(levels, use_na_sentinel=False)[0])
    finite = np.isfinite(z)
    count = np.maximum(np.bincount(pool, finite), 1)
    return np.bincount(pool, np.where(finite, z, 0)) / np.sqrt(count), cell_of_pool


def root_mean_square(
    summary: SummaryData, by: Sequence[str], measure: str, rows: pd.DataFrame
) -> tuple[pd.Series, pd.Series]:
    """The size of a measure whatever its sign, and its Monte Carlo SE, in the order of `average`.

    For b ~ N(β, s²), b² - s² is unbiased for β², and has the variance 4 β² s² + 2 s⁴.
    """
    noise = rows[f"{measure}_mcse"].fillna(0) ** 2
    square = rows[measure] ** 2 - noise
    square_mcse = np.sqrt(4 * square.clip(lower=0) * noise + 2 * noise**2)
    squares = rows.assign(**{measure: square, f"{measure}_mcse": square_mcse})
    means = average(summary, by, [measure], squares)
    mean = rows[measure].groupby(numbered(rows, by)).mean()
    mean_square = np.maximum(means[measure], mean**2)  # as the true one is
    root = np.sqrt(mean_square)
    # The delta method's value where the error is small, and still finite at a root of 0.
    return root, np.sqrt(mean_square + means[f"{measure}_mcse"]) - root
