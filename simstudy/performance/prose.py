"""Lists, labels and counts as they stand in a sentence."""

from collections.abc import Iterable

import pandas as pd


def listed(items: Iterable[str], word: str = "and") -> str:
    """`a`, `a and b`, or `a, b, and c`."""
    items = list(items)
    if len(items) <= 2:
        return f" {word} ".join(items)
    return f"{', '.join(items[:-1])}, {word} {items[-1]}"


def uncapitalised(label: str) -> str:
    """A measure's label within a sentence: `bias`, but `RMSE` and `Type I error`."""
    is_plain_word = label[1:2].islower() and not label.startswith("Type I")
    return label[0].lower() + label[1:] if is_plain_word else label


def series_of(labels: Iterable[str]) -> str:
    """Measures' labels as the start of a sentence."""
    first, *rest = labels
    return listed([first, *map(uncapitalised, rest)])


def span(counts: pd.Series) -> str:
    """`27`, or `9 to 27`."""
    least, most = counts.min(), counts.max()
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"
