"""What the rows of a summary stand for, and which of them a display takes by default."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.core.quantiles import probability_of
from simstudy.design.displays import DisplayOptions
from simstudy.performance.summary_data import SummaryData

NOT_NULL = math.inf
"""The true value in a view of a test whose null hypothesis is false, by no stated amount."""

UNREAD = "\N{EN DASH}"
"""The level in a view of an analysis factor that the row's method does not read."""

_OF_OUTCOMES = ("mean", "empirical_se", "mean_difference")


def main_measure(summary: SummaryData, chosen: DisplayOptions) -> str:
    """The measure that is shown when none is asked for: the first that the estimands have."""
    frame = summary.frame
    named = frame.estimand.isin(np.atleast_1d(chosen.only.get("estimand", chosen.estimand)))
    rows = named if named.any() else slice(None)
    if named.any() and (frame.kind[named] == "outcome").any():
        return "mean"
    wanted = ("rejection_rate", "bias", "mean")
    return next((name for name in wanted if frame[name][rows].notna().any()), "failure_rate")


def with_unread(summary: SummaryData, rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` with `UNREAD` where an analysis factor is blank."""
    blank = [name for name in summary.analysis_factors if rows[name].isna().any()]
    return rows.assign(**{f: rows[f].astype(object).where(rows[f].notna(), UNREAD) for f in blank})


def has_meaning(rows: pd.DataFrame, measures: Sequence[str]) -> pd.Series:
    """Whether the measures apply to each row, even where it has no value.

    They do if a row of the same method, estimand and hypothesis has one, or if all fits failed.
    """
    found = rows[list(measures)].notna().any(axis="columns")
    alike = [rows.method, rows.estimand, rows.hypothesis]
    failed = rows.n_used == 0
    if "kind" in rows and not any(m in _OF_OUTCOMES or probability_of(m) for m in measures):
        failed &= rows.kind != "outcome"
    return found.groupby(alike).transform("any") | failed


def is_model_test(summary: SummaryData) -> pd.Series:
    """Whether each row is a test that comes with a method's estimates, and is not in `[true]`."""
    frame = summary.frame
    estimating = frame.method[frame.kind == "estimate"].unique()
    return is_undeclared_test(summary) & frame.method.isin(estimating)


def is_undeclared_test(summary: SummaryData) -> pd.Series:
    """Whether each row is a test that the design gives no true value of its own."""
    frame = summary.frame
    return (frame.kind == "test") & ~frame.estimand.isin(list(summary.design.get("true", ())))


def true_values(summary: SummaryData) -> pd.Series:
    """Each row's true value, with `NOT_NULL` for an undeclared test whose null is false."""
    frame = summary.frame
    is_false = frame.true.notna() & (frame.true != frame.null)
    return frame.true.mask(is_undeclared_test(summary) & is_false, NOT_NULL)


def first_estimands(rows: pd.DataFrame, most: int) -> list[str]:
    """Up to `most` estimands: the first of each method, then the second of each, and so on.

    Sets come before single estimands.
    """
    pairs = rows[["method", "estimand", "kind"]].drop_duplicates()
    pairs = pairs.sort_values("kind", key=lambda kind: kind != "set", kind="stable")
    turns = pairs.groupby("method").cumcount().sort_values(kind="stable")
    return pairs.estimand[turns.index].unique().tolist()[:most]


def one_per_fit(summary: SummaryData, rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each condition and method: that of the estimand or test that failed most."""
    failed = rows.n_failed.mask(rows.kind.isin(["outcome", "set"]), -1)  # these are not the fit's
    worst = rows.loc[failed.sort_values(ascending=False, kind="stable").index]
    kept = worst.drop_duplicates([*summary.all_factors, "method"]).sort_index()
    return kept.assign(estimand="", kind="", true=math.nan, hypothesis="unknown")
