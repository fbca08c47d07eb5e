"""The columns of a summary, and which of its rows test a true null hypothesis."""

from collections.abc import Container
from typing import Any

import numpy as np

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
    "interval_width": "Interval width",
    "failure_rate": "Failure rate",
    "improper_rate": "Rate of improper solutions",
    "rows_left_out": "Rows left out per replication",
}
"""Each measure's column and its label. Each has a `<name>_mcse` column too."""

PAIRED = {
    "bias_difference": "Difference in bias",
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
    "rejection_rate": "n_tested",
    "failure_rate": "n_attempted",
    "improper_rate": "n_attempted",
}
"""The measures that are proportions, and the count that each is a proportion of."""


OF_REJECTIONS = ("rejection_rate", "rejection_difference")
"""The measures that mean one thing where the null hypothesis holds, and another elsewhere."""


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
