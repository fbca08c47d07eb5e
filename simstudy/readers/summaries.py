"""Rows that hold totals, means or other statistics: under the cases, above or among them."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from simstudy.readers.grid import tidy_text
from simstudy.readers.numerals import BLANKS, is_numeral

_LAST_ROWS = 12  # the most that a block of summaries is taken to have
_RECENT_ROWS = 200  # those above it that show what a case looks like
_LEADING = 3  # the columns in which a label is sought
FEWEST_CASES = 4
_MOST_SORTED = 20_000  # rows, for the quantiles and for subtotals that have no label
_MOST_SUSPECTS = 5  # of such subtotals
_QUANTILES = ("minimum", "median", "maximum")
_BY_CHANCE = 1e-5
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


def summaries_in(table: pd.DataFrame, columns: Mapping[str, np.ndarray]) -> Summaries | None:
    """The first summaries that are found. Notes above and below the numbers are passed over."""
    filled = np.flatnonzero(np.any([np.isfinite(values) for values in columns.values()], axis=0))
    if not len(filled):
        return None
    first, last = filled[[0, -1]].tolist()
    table = pd.DataFrame(table, copy=False)  # without `attrs`, which every slice would copy
    if labelled := _labelled_subtotals(table, columns, (first, last)):
        return labelled
    leading = table.iloc[:, :_LEADING]

    def part(rows: slice) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        return leading.iloc[rows], {name: values[rows] for name, values in columns.items()}

    if found := _last_summary(*part(slice(last + 1))):
        return Summaries(*found, [(found[0], -1)])
    if found := _first_subtotal(leading, columns):
        return Summaries(*found, [(found[0], found[0])])
    # Upside down, summaries above the cases are summaries under them.
    upwards = slice(None, first - 1 if first else None, -1)
    if _opens_without_a_case(table, first) and (found := _last_summary(*part(upwards))):
        at = len(table) - 1 - found[0]
        return Summaries(at, found[1].replace("rows above", "rows below"), [(0, at)])
    return None


def _opens_without_a_case(table: pd.DataFrame, first: int) -> bool:
    """Whether the first cell of row `first` is neither a number, an identifier nor a group."""
    label, *below = _as_text(table.iloc[first : first + 3 * _LAST_ROWS, 0])
    return not any(map(str.isdigit, label)) and label not in below[_LAST_ROWS:]


def _labelled_subtotals(
    table: pd.DataFrame, used: Mapping[str, np.ndarray], ends: tuple[int, int]
) -> Summaries | None:
    """Excel's `ctl Total` beside the rows of `ctl`, and its `Grand Total`, in any column.

    One of them is at an end of the numbers, and no other row has its label.
    """
    for name, dtype in table.dtypes.items():
        if name in used or dtype.kind not in "OU":
            continue
        cells = table[name]
        for end in ends:
            match = _SUBTOTAL.fullmatch(_as_text(cells.array[end : end + 1])[0][:200])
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


def _first_subtotal(
    table: pd.DataFrame, columns: Mapping[str, np.ndarray]
) -> tuple[int, str] | None:
    """A row among the cases with the sums of all rows above it; or their means, if it is set off.

    Some case in a long table is bound to lie near the means, so those alone prove nothing.
    """
    rows = np.arange(FEWEST_CASES, min(len(table), _MOST_SORTED))
    summing = _matching_rows(columns, rows, means=False)
    suspects = np.union1d(summing, _matching_rows(columns, rows, means=True))
    for at in suspects[:_MOST_SUSPECTS].tolist():
        marked = any(_is_set_off(table[name], at) for name in table if name not in columns)
        scores = [values[: at + 1] for values in columns.values() if np.isfinite(values[at])]
        filled = [(values, _running_moments(values, at)[0]) for values in scores]
        if (marked or at in summing) and (
            statistic := _statistic(filled, at, "" if marked else None)
        ):
            return at, f"the {statistic} of the rows above"
    return None


def _matching_rows(columns: Mapping[str, np.ndarray], rows: np.ndarray, means: bool) -> np.ndarray:
    """Those `rows` whose numbers, not all 0, are the sums or means above them to two decimals."""
    nonzero = np.zeros(len(rows), bool)
    for values in columns.values():
        if not len(rows):
            break
        x = values[: rows[-1] + 1]
        present = np.isfinite(x)
        x = np.where(present, x, 0)
        with np.errstate(all="ignore"):
            above = x.cumsum()[rows - 1] / (present.cumsum()[rows - 1] if means else 1)
            matches = (abs(x[rows] - above) <= 0.0051 + 1e-6 * abs(above)) | ~present[rows]
        rows, nonzero = rows[matches], (nonzero | (x[rows] != 0))[matches]
    return rows[nonzero]


def _is_set_off(cells: pd.Series, at: int) -> bool:
    """Whether a cell is blank or names a statistic, unlike all above it and the one below."""
    texts = _as_text(cells.iloc[: at + 2])
    return texts.count(texts[at]) == 1 and bool(not texts[at] or _STATISTIC_WORD.search(texts[at]))


def _last_summary(table: pd.DataFrame, columns: Mapping[str, np.ndarray]) -> tuple[int, str] | None:
    """The first of the last rows that summarises those above it, and what shows that it does.

    A label such as Total is enough. So are numbers that equal one statistic of the rows above,
    if chance cannot explain that, or if the row is set off from the cases. Such a row may also
    hold a statistic that is not known here; then most of its numbers are unlike any case's.
    """
    start = max(min(len(table) - 1, 2), len(table) - _LAST_ROWS)
    if start < 1:
        return None
    marks = _marks(table, start, columns)
    moments = [_running_moments(values, start) for values in columns.values()]
    for k, at in enumerate(range(start, len(table))):
        pairs = zip(columns.values(), moments, strict=True)
        filled = [(values, above[k]) for values, above in pairs if np.isfinite(values[at])]
        if not filled:
            continue
        if marks[k] and _STATISTIC.fullmatch(marks[k] or ""):
            return at, f"'{marks[k]}'"
        if at >= FEWEST_CASES and (statistic := _statistic(filled, at, marks[k])):
            return at, f"the {statistic} of the rows above"
        if marks[k] is not None and at >= 2 * FEWEST_CASES and len(filled) > 1:
            scores = [values for values, _ in filled]
            if _holds_group_means(table.drop(columns=list(columns), errors="ignore"), scores, at):
                return at, "the means of a group"
            if 2 * sum(_is_unlike(values[at], values[:at]) for values in scores) > len(scores):
                return at, "set off from the cases, and unlike them"
    return None


def _holds_group_means(table: pd.DataFrame, scores: list[np.ndarray], at: int) -> bool:
    """Whether row `at` has the means of the rows that share one of its cells in `table`."""
    for _, cells in table.items():
        *above, label = _as_text(cells.iloc[: at + 1])
        members = np.flatnonzero(np.array(above) == label)
        if label and len(members) >= FEWEST_CASES:
            pairs = ((pd.Series(values[members]).mean(), values[at]) for values in scores)
            if all(_rounds_to(mean, value, _unit(value)) for mean, value in pairs):
                return True
    return False


def _marks(table: pd.DataFrame, start: int, used: Mapping[str, np.ndarray]) -> list[str | None]:
    """For each row from `start`: its label if it and all below are set off, and otherwise None.

    A row is set off by a statistic's name in its first filled cell, by a first cell that breaks
    a column of distinct identifiers, or by standing below the table's only empty line.
    """
    recent = table.iloc[max(0, start - _RECENT_ROWS) :]
    start -= len(table) - len(recent)
    leading = [
        # Scores name nothing, so those above the last rows need not be written out.
        [""] * start + _as_text(cells.array[start:])
        if name in used and cells.dtype.kind in "fi"
        else _as_text(cells)
        for name, cells in islice(recent.items(), _LEADING)
    ]
    breaks = [] if table.columns[0] in used else _not_identifiers(leading[0], start)
    gap = _only_gap(recent.index)
    marks: list[str | None] = []
    for at in range(start, len(recent)):
        texts = next((texts for texts in leading if texts[at]), leading[0])
        label = texts[at]
        is_named = _STATISTIC.fullmatch(label) or _SHORT_STATISTIC.fullmatch(label)
        if at in breaks and leading[0][at] and (word := _STATISTIC_WORD.search(label)):
            marks.append(word[0])
        elif is_named and texts.count(label) == 1:
            marks.append(label)
        elif at in breaks or at >= gap >= start:
            marks.append("")
        else:
            marks = [None] * (len(marks) + 1)
    return marks


def _not_identifiers(texts: list[str], start: int) -> list[int]:
    """The rows from `start` that are blank under identifiers, or no number under whole numbers."""
    above, below = texts[:start], range(start, len(texts))
    if "" in above or len(set(above)) < len(above):
        return []
    if all(text.isdecimal() for text in above):
        return [at for at in below if not texts[at].isdecimal()]
    return [] if all(map(is_numeral, above)) else [at for at in below if not texts[at]]


def _only_gap(index: pd.Index) -> int:
    """The position of the row below the only empty line, or -1."""
    if index.name not in ("line", "sheet row"):
        return -1
    gaps = np.flatnonzero(abs(np.diff(index)) > 1)
    return int(gaps[0]) + 1 if len(gaps) == 1 else -1


def _as_text(cells: pd.Series | ExtensionArray) -> list[str]:
    """Blank where a cell is missing, or of a kind that cannot label a row."""
    try:
        values = cells.tolist()
    except (ValueError, OverflowError, KeyError):  # such as a date that Python cannot hold
        values = [None] * len(cells)
    texts = (tidy_text(v) if isinstance(v, str | int | float) else "" for v in values)
    return ["" if text in BLANKS else text.removesuffix(".0") for text in texts]


def _running_moments(values: np.ndarray, start: int) -> np.ndarray:
    """(rows from `start`, 3): the count, mean and sum of squares of the values above each."""
    present = np.isfinite(values)
    origin = values[present.argmax()]  # near the mean, so that the squares lose no precision
    with np.errstate(all="ignore"):
        x = values - origin
        x[~present] = 0
        above = np.count_nonzero(present[:start]), x[:start].sum(), np.square(x[:start]).sum()
        steps = np.c_[present[start:-1], x[start:-1], x[start:-1] ** 2]
        n, total, squares = np.cumsum([above, *steps], axis=0).T
        return np.c_[n, origin + total / n, np.maximum(squares - total**2 / n, 0)]


def _statistic(
    filled: list[tuple[np.ndarray, np.ndarray]], at: int, mark: str | None
) -> str | None:
    """The statistic that row `at` holds, given each column's values and its moments above."""
    chances: dict[str, list[float]] = {}
    for seen, (values, moments) in enumerate(filled):
        if 2 * seen > len(filled) and not chances:  # none can be in half of the columns
            return None
        for name, chance in _matches(values[at], values[:at], *moments):
            chances.setdefault(name, []).append(chance)
    for name, each in chances.items():
        # Max and Min are people too, so such a label speaks only for its own statistic.
        is_other = str(mark).lower() in {"min", "max"} - {name[:3]}
        marked = mark is not None and not is_other
        by_chance = math.comb(len(filled), len(each)) * math.prod(each)
        if (marked and len(each) == len(filled) > 1) or (
            2 * len(each) >= len(filled) and by_chance < (0.1 if marked else _BY_CHANCE)
        ):
            return name
    return None


def _matches(
    value: float, above: np.ndarray, n: float, mean: float, squares: float
) -> Iterator[tuple[str, float]]:
    """Each statistic that `value` equals to its last digit, and the chance that a case would.

    A density is at most about 1 / sd, so a value rounded to a unit has about unit / sd. One case
    in n is unlike all before it. A value that other cases share shows nothing.
    """
    if n < 2 or not np.isfinite(squares):
        return
    variance, unit = squares / (n - 1), _unit(value)
    statistics = {"mean": [mean], "sum": [n * mean], "count": [n]}
    statistics["SD"] = [math.sqrt(variance), math.sqrt(squares / n)]
    statistics["variance"] = [variance, squares / n]
    statistics["standard error"] = [math.sqrt(variance / n)]
    if len(above) <= _MOST_SORTED:
        ranked = np.sort(above)[: int(n)]
        middle = (ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2
        statistics |= {"minimum": [ranked[0]], "median": [middle], "maximum": [ranked[-1]]}
    for name, versions in statistics.items():
        if not any(_rounds_to(version, value, unit) for version in versions):
            continue
        # A quantile is itself the value of one case.
        if np.count_nonzero(above == value) > (name in _QUANTILES):
            yield name, 1.0
        else:
            chance = min(1.0, unit / math.sqrt(variance)) if variance else 1.0
            yield name, chance * (2 / min(n, _RECENT_ROWS) if _is_unlike(value, above) else 1.0)


def _is_unlike(value: float, above: np.ndarray) -> bool:
    """Whether a value is beyond all those above it, or has more decimals than the recent ones."""
    above = above[np.isfinite(above)]
    if not len(above):
        return False
    unit = _unit(value)
    is_finer = all(unit < _unit(other) for other in above[-_RECENT_ROWS:])
    return is_finer or not above.min() <= value <= above.max()


def _rounds_to(exact: float, written: float, unit: float) -> bool:
    return abs(exact - written) <= 0.5001 * unit


def _unit(value: float) -> float:
    """That of the last digit of a number as it was written; of the seventh at most."""
    digits = Decimal(f"{value:.7g}").normalize()
    return 10.0 ** max(min(int(digits.as_tuple().exponent), 0), digits.adjusted() - 6)
