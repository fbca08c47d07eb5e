"""The ordered variables of a real data set: which they are, and what their categories lack."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.core.ordered import has_ordered_texts, is_ordered, ranks
from simstudy.core.ordered import looks_ordered as looks_ordered
from simstudy.readers.columns import numbers

if TYPE_CHECKING:
    from simstudy.real_data.dataset import Dataset, Fault


def is_declared(frame: pd.DataFrame, column: str) -> bool:
    return is_ordered(frame.get(column))


def scores(frame: pd.DataFrame, column: str) -> np.ndarray:
    """An ordered variable's numbers, or the ranks of its categories if those are declared texts."""
    return ranks(frame[column]) if has_ordered_texts(frame.get(column)) else numbers(frame, column)


def empty_categories(data: "Dataset") -> Iterator["Fault"]:
    """A group in which nobody gives some answer has no threshold for it."""
    for name, levels in data.levels:
        assert data.rows is not None
        values, cell = data.rows.values[0, :, data.variables.index(name)], data.rows.group[0]
        used = (cell >= 0) & ~np.isnan(values)
        places = cell[used] * len(levels) + np.searchsorted(levels, values[used])
        counts = np.bincount(places, minlength=data.counts.size * len(levels))
        counts = counts.reshape(*data.counts.shape, -1)
        for c, g, k in np.argwhere((counts == 0) & counts.any(axis=2, keepdims=True)).tolist():
            yield (
                c,
                g,
                "too_few_categories",
                f"nobody has {_shown(data, name, levels[k])} on '{name}'",
            )


def _shown(data: "Dataset", name: str, score: float) -> str:
    frame, column = data.source.frame, data.source.column_of(name)
    if has_ordered_texts(frame.get(column)):
        return f"the category '{frame[column].cat.categories[int(score) - 1]}'"
    return f"the category {score:g}"


def notes(data: "Dataset") -> list[str]:
    """The ordered variables by their numbers of categories, and any scores that nobody has."""
    by_count: dict[int, list[str]] = {}
    for name, levels in data.levels:
        by_count.setdefault(len(levels), []).append(name)
    each = [f"{', '.join(names)} ({count} categories)" for count, names in by_count.items()]
    found = [f"Ordered: {'; '.join(each)}."] if each else []
    for name, levels in data.levels:
        if looks_ordered(np.array(levels)) and (np.diff(levels) != np.diff(levels).min()).any():
            listed = ", ".join(f"{score:g}" for score in levels)
            found.append(f"The categories of {name} are {listed}; nobody has a score between them.")
    return found
