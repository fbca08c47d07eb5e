"""The names of quantiles as measures, which designs, summaries and published tables share."""

import re

import numpy as np


def quantile_name(probability: float) -> str:
    return f"quantile_{np.format_float_positional(probability, 12)}"


def probability_of(measure: str) -> float | None:
    """That of a measure which is a quantile."""
    found = re.fullmatch(r"quantile_(0\.\d+)", measure)
    return float(found[1]) if found else None
