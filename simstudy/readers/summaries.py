"""Rows that hold totals, means or other statistics: under the cases, above or among them."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from simstudy.readers.grid import tidy_text
from simstudy.readers.numerals import BLANKS, is_numeral
from simstudy.readers.statistics import (
    MOST_SORTED,
    RECENT_ROWS,
    RowsAbove,
    is_unlike,
    rounds_to,
    unit_of,
)

_LAST_ROWS = 12  # the most that a block of summaries is taken to have
_LEADING = 3  # the columns in which a label is sought
FEWEST_CASES = 4
_MOST_SUSPECTS = 5  # of subtotals that have no label
_LABELS = (str, int, float)
_STATISTIC = re.compile(
    r"((grand|overall|column) )?(totals?|sums?|means?|averages?|avg|median|variance|count"
    r"|(st|std|standard)\.? ?dev(iation)?|std|minimum|maximum)[.:]?",
    re.IGNORECASE,
)
_STATISTIC_WORD = re.compile(rf"\b{_STATISTIC.pattern}\b", re.IGNORECASE)
_SHORT_STATISTIC = re.compile(r"(n|m|mdn|s\.?d|se|var|min|max)[.:]?", re.IGNORECASE)
_SUBTOTAL = re.compile(rf"(.+) ({_STATISTIC.pattern}|min|max|varp?|stddevp)", re.IGNORECASE)


class Summaries(NamedTuple):
    """Rows that are no cases."""

    at: int  # the position of one of them
    what: str  # what shows that it is a summary
    spans: list[tuple[int, int]]  # the first and last position of each run to leave out


class _Rows(NamedTuple):
    """What is screened of a table. Arrays are sliced many times faster than a data frame."""

    index: pd.Index
    leading: dict[str, ExtensionArray]  # the columns in which a label is sought
    scores: Mapping[str, np.ndarray]

    def part(self, rows: slice) -> "_Rows":
        leading = {name: cells[rows] for name, cells in self.leading.items()}
        scores = {name: values[rows] for name, values in self.scores.items()}
        return _Rows(self.index[rows], leading, scores)

    @property
    def labels(self) -> list[ExtensionArray]:
        return [cells for name, cells in self.leading.items() if name not in self.scores]


def summaries_in(table: pd.DataFrame, columns: Mapping[str, np.ndarray]) -> Summaries | None:
    """The first summaries that are found. Notes above and below the numbers are passed over."""
    is_filled = np.any([np.isfinite(values) for values in columns.values()], axis=0)
    if not is_filled.any():
        return None
    first, last = int(is_filled.argmax()), len(is_filled) - 1 - int(is_filled[::-1].argmax())
    if table.attrs:
        table = pd.DataFrame(table, copy=False)  # without them, since every column would copy them
    if labelled := _labelled_subtotals(table, columns, (first, last)):
        return labelled
    leading = {name: table[name].array for name in table.columns[:_LEADING].tolist()}
    rows = _Rows(table.index, leading, columns)
    if found := _last_summary(rows.part(slice(last + 1))):
        return Summaries(*found, [(found[0], -1)])
    if found := _first_subtotal(rows):
        return Summaries(*found, [(found[0], found[0])])
    # Upside down, summaries above the cases are summaries under them.
    upwards = slice(None, first - 1 if first else None, -1)
    if _opens_without_a_case(rows, first) and (found := _last_summary(rows.part(upwards))):
        at = len(table) - 1 - found[0]
        return Summaries(at, found[1].replace("rows above", "rows below"), [(0, at)])
    return None


def _opens_without_a_case(rows: _Rows, first: int) -> bool:
    """Whether the first cell of row `first` is neither a number, an identifier nor a group."""
    cells = next(iter(rows.leading.values()))
    if any(map(str.isdigit, label := _as_text(cells[first : first + 1])[0])):
        return False
    return label not in _as_text(cells[first + 1 + _LAST_ROWS : first + 3 * _LAST_ROWS])


def _labelled_subtotals(
    table: pd.DataFrame, used: Mapping[str, np.ndarray], ends: tuple[int, int]
) -> Summaries | None:
    """Excel's `ctl Total` beside the rows of `ctl`, and its `Grand Total`, in any column.

    One of them is at an end of the numbers, and no other row has its label.
    """
    for name, dtype in zip(table.columns.tolist(), table.dtypes.tolist(), strict=True):
        if name in used or dtype.kind not in "OU":
            continue
        cells = table[name].array
        for end in ends:
            match = _SUBTOTAL.fullmatch(_as_text(cells[end : end + 1])[0][:200])
            if not match:
                continue
            texts = _as_text(cells)
            counts = Counter(texts)
            possible = (f"{group} {match[2]}" for group in ("Grand", *counts))
            subtotals = {label for label in possible if counts[label] == 1}
            if match[0] in subtotals:
                rows = [at for at, text in enumerate(texts) if text in subtotals]
                return Summaries(rows[0], f"'{texts[rows[0]]}'", [(at, at) for at in rows])
    return None


def _first_subtotal(rows: _Rows) -> tuple[int, str] | None:
    """A row among the cases with the sums of all rows above it; or their means, if it is set off.

    Some case in a long table is bound to lie near the means, so those alone prove nothing.
    """
    summing, averaging = _matching_rows(rows.scores, min(len(rows.index), MOST_SORTED))
    for at in np.flatnonzero(summing | averaging)[:_MOST_SUSPECTS].tolist():
        marked = any(_is_set_off(cells, at) for cells in rows.labels)
        if not (marked or summing[at]):
            continue
        above = RowsAbove([values[: at + 1] for values in rows.scores.values()], at)
        if statistic := above.statistic(at, "" if marked else None):
            return at, f"the {statistic} of the rows above"
    return None


@np.errstate(all="ignore")
def _matching_rows(columns: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """(2, count): whether a row's numbers, not all 0, are the sums above it; or the means.

    They must agree to two decimals.
    """
    matches, nonzero = np.zeros((2, count), bool), np.zeros(count, bool)
    matches[:, FEWEST_CASES:] = True
    for values in columns.values():
        if not matches.any():
            break
        present = np.isfinite(values[:count])
        x = np.where(present, values[:count], 0)
        sums = x.cumsum()[:-1]
        above = np.array([sums, sums / present.cumsum()[:-1]])
        matches[:, 1:] &= (abs(x[1:] - above) <= 0.0051 + 1e-6 * abs(above)) | ~present[1:]
        nonzero |= x != 0
    return matches & nonzero


def _is_set_off(cells: ExtensionArray, at: int) -> bool:
    """Whether a cell is blank or names a statistic, unlike all above it and the one below."""
    texts = _as_text(cells[: at + 2])
    return texts.count(texts[at]) == 1 and bool(not texts[at] or _STATISTIC_WORD.search(texts[at]))


def _last_summary(rows: _Rows) -> tuple[int, str] | None:
    """The first of the last rows that summarises those above it, and what shows that it does.

    A label such as Total is enough. So are numbers that equal one statistic of the rows above,
    if chance cannot explain that, or if the row is set off from the cases. Such a row may also
    hold a statistic that is not known here; then most of its numbers are unlike any case's.
    """
    count = len(rows.index)
    start = max(min(count - 1, 2), count - _LAST_ROWS)
    if start < 1:
        return None
    above = RowsAbove(list(rows.scores.values()), start)
    for at, mark in enumerate(_marks(rows, start), start):
        scores = [] if mark is None else [x for x in rows.scores.values() if np.isfinite(x[at])]
        if scores and _STATISTIC.fullmatch(mark or ""):
            return at, f"'{mark}'"
        if at >= FEWEST_CASES and (statistic := above.statistic(at, mark)):
            return at, f"the {statistic} of the rows above"
        if at >= 2 * FEWEST_CASES and len(scores) > 1:
            if _holds_group_means(rows.labels, scores, at):
                return at, "the means of a group"
            if 2 * sum(is_unlike(values[at], values[:at]) for values in scores) > len(scores):
                return at, "set off from the cases, and unlike them"
    return None


def _holds_group_means(labels: list[ExtensionArray], scores: list[np.ndarray], at: int) -> bool:
    """Whether row `at` has the means of the rows that share one of its `labels`."""
    for cells in labels:
        *above, label = _as_text(cells[: at + 1])
        members = np.flatnonzero(np.array(above) == label)
        if label and len(members) >= FEWEST_CASES:
            pairs = ((pd.Series(values[members]).mean(), values[at]) for values in scores)
            if all(rounds_to(mean, value, unit_of(value)) for mean, value in pairs):
                return True
    return False


def _marks(rows: _Rows, start: int) -> list[str | None]:
    """For each row from `start`: its label if it and all below are set off, and otherwise None.

    A row is set off by a statistic's name in its first filled cell, by a first cell that breaks
    a column of distinct identifiers, or by standing below the table's only empty line.
    """
    top, count = max(0, start - RECENT_ROWS), len(rows.index)
    (name, first), *_ = rows.leading.items()
    breaks = [] if name in rows.scores else _not_identifiers(first[top:], start - top)
    gap = _only_gap(rows.index, top)
    marks: list[str | None] = []
    for at in reversed(range(start, count)):
        filled = ((cells, _as_text(cells[at : at + 1])[0]) for cells in rows.leading.values())
        cells, label = next((pair for pair in filled if pair[1]), (first, ""))
        is_named = _STATISTIC.fullmatch(label) or _SHORT_STATISTIC.fullmatch(label)
        if at - top in breaks and cells is first and (word := _STATISTIC_WORD.search(label)):
            marks.append(word[0])
        elif is_named and _as_text(cells[top:]).count(label) == 1:
            marks.append(label)
        elif at - top in breaks or at >= gap >= start:
            marks.append("")
        else:
            break
    return [None] * (count - start - len(marks)) + marks[::-1]


def _not_identifiers(cells: ExtensionArray, start: int) -> list[int]:
    """The rows from `start` that are blank under identifiers, or no number under whole numbers."""
    below = dict(enumerate(_as_text(cells[start:]), start))
    if not (odd := [at for at, text in below.items() if not text.isdecimal()]):
        return []
    above = _as_text(cells[:start])
    if "" in above or len(set(above)) < len(above):
        return []
    if all(text.isdecimal() for text in above):
        return odd
    return [] if all(map(is_numeral, above)) else [at for at in odd if not below[at]]


def _only_gap(index: pd.Index, top: int) -> int:
    """The position of the row below the only empty line from row `top` on, or -1."""
    if index.name not in ("line", "sheet row"):
        return -1
    gaps = np.flatnonzero(abs(np.diff(index[top:])) > 1)
    return top + int(gaps[0]) + 1 if len(gaps) == 1 else -1


def _as_text(cells: ExtensionArray) -> list[str]:
    """Blank where a cell is missing, or of a kind that cannot label a row."""
    try:
        values = cells.tolist()
    except (ValueError, OverflowError, KeyError):  # such as a date that Python cannot hold
        values = [None] * len(cells)
    return [_label(str(v)) if isinstance(v, _LABELS) else "" for v in values]


@lru_cache(maxsize=1024)
def _label(cell: str) -> str:
    text = tidy_text(cell)
    return "" if text in BLANKS else text.removesuffix(".0")
