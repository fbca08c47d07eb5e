"""Which columns of a user's data are ordered categories."""

from typing import Any

import numpy as np

MOST_TAKEN_AS_ORDERED = 10  # categories


def is_ordered(column: Any) -> bool:
    """Whether it is an ordered categorical column, as R's `ordered()` makes."""
    return bool(getattr(getattr(column, "dtype", None), "ordered", False))


def has_ordered_texts(column: Any) -> bool:
    return is_ordered(column) and column.dtype.categories.dtype.kind not in "biuf"


def ranks(column: Any) -> np.ndarray:
    """The rank of each value's category, from 1; NaN where it is missing."""
    codes = np.asarray(getattr(column, "cat", column).codes)
    return np.where(codes < 0, np.nan, codes + 1.0)


def looks_ordered(values: np.ndarray) -> bool:
    """Whether it has only a few values, all of them whole numbers."""
    distinct = np.unique(values[~np.isnan(values)])
    return len(distinct) <= MOST_TAKEN_AS_ORDERED and bool((distinct % 1 == 0).all())
