"""The columns of a summary, and which of its rows test a true null hypothesis."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.quantiles import probability_of, quantile_name

MEASURES = {
    "bias": "Bias",
    "empirical_se": "Empirical SE",
    "model_se": "Model SE",
    "rmse": "RMSE",
    "coverage": "Coverage",
    "rejection_rate": "Rejection rate",
    "mean": "Mean",
    "median": "Median",
    "relative_bias": "Relative bias",
    "median_bias": "Median bias",
    "mse": "MSE",
    "mean_se": "Mean SE",
    "median_se": "Median SE",
    "relative_se_error": "Relative error of the SE",
    "bias_eliminated_coverage": "Bias-eliminated coverage",
    "miss_left": "Misses to the left",
    "miss_right": "Misses to the right",
    "interval_width": "Interval width",
    "failure_rate": "Failure rate",
    "improper_rate": "Rate of improper solutions",
    "rows_left_out": "Rows left out per replication",
}
"""Each measure's column and its label. Each has a `<name>_mcse` column too."""

OF_RESAMPLES = {"failed_resamples": "Failed resamples per replication"}
"""Measures that a summary has only if some method resamples."""

LOSSES = ("rows_left_out", "failed_resamples")
"""What a method may count in each replication. A summary has their means."""

PAIRED = {
    "bias_difference": "Difference in bias",
    "mean_difference": "Difference in the mean",
    "mse_difference": "Difference in MSE",
    "coverage_difference": "Difference in coverage",
    "rejection_difference": "Difference in rejection rate",
    "relative_precision": "Relative gain in precision",
}
"""Measures against a reference method, in a summary that has one."""

COUNTS = (
    "n_planned",
    "n_attempted",
    "n_used",
    "n_failed",
    "n_improper",
    "n_errors",
    "n_warnings",
    "n_se",
    "n_intervals",
    "n_tested",
    "n_paired",
)

RATES = {
    "coverage": "n_intervals",
    "bias_eliminated_coverage": "n_intervals",
    "miss_left": "n_intervals",
    "miss_right": "n_intervals",
    "rejection_rate": "n_tested",
    "failure_rate": "n_attempted",
    "improper_rate": "n_attempted",
}
"""The measures that are proportions, and the count that each is a proportion of."""


OF_REJECTIONS = ("rejection_rate", "rejection_difference")
"""The measures that mean one thing where the null hypothesis holds, and another elsewhere."""


def measures_in(columns: Iterable[str]) -> dict[str, str]:
    """The measures among a summary's columns, and their labels."""
    columns = list(columns)
    quantiles = {name: f"{100 * p:g}% quantile" for name in columns if (p := probability_of(name))}
    labels = MEASURES | OF_RESAMPLES | quantiles | PAIRED
    return {name: label for name, label in labels.items() if name in columns}


def check_measure(name: str, known: Iterable[str]) -> None:
    """Raise unless the measure is `known`, and say how to get it."""
    if name in (known := list(known)):
        return
    if name in PAIRED:
        raise InputError(f"'{name}' needs a summary made with a reference method")
    if (p := probability_of(name)) and name == quantile_name(p):
        raise InputError(f"'{name}' needs a summary made with --quantiles {p:g}")
    raise InputError(unknown("measure", name, known))


def is_logical(frame: Any) -> Any:
    """Whether each row of a summary is of an outcome that is only ever 0 or 1.

    Its mean is then a rate, and its variance is that of a rate in every condition.
    """
    is_outcome = frame["kind"] == "outcome"
    if not is_outcome.any():
        return is_outcome
    rate, n = frame["mean"], frame["n_used"]
    excess = frame["empirical_se"].fillna(0) ** 2 * (n - 1) / n - rate * (1 - rate)
    others = frame["estimand"][excess.abs() > 1e-9].unique()
    return is_outcome & ~frame["estimand"].isin(others)


def apart(factor: str, taken: Container[str]) -> str:
    """A factor's name in a table of results that may have a column of that name too."""
    return f"{factor}_" if factor in taken else factor


def same(true: Any, other: Any) -> Any:
    """Whether true values are equal but for the rounding of the arithmetic that gave them."""
    return np.abs(true - other) <= 1e-10 * np.maximum(1.0, np.abs(other))


def hypothesis(frame: Any) -> np.ndarray:
    """For each row of a summary: "null", "alternative", or "unknown" without a true value.

    The rejection rate is a Type I error rate in the first case and power in the second. A test's
    true value says only whether its null hypothesis holds: it is no value of its statistic.
    """
    true, null = np.asarray(frame["true"], float), np.asarray(frame["null"], float)
    return np.select([np.isnan(true), same(true, null)], ["unknown", "null"], "alternative")


def share_stored(fits: Any) -> str:
    """How much of a partial run is stored, from one row for each condition and method."""
    share = fits.n_attempted.sum() / fits.n_planned.sum()
    return f"{min(share, 0.999):.1%}"  # never rounded up to the whole
