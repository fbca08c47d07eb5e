"""Whether a row's numbers are a statistic of the rows above it, to the last digit written."""

import math
from collections.abc import Sequence

import numpy as np

RECENT_ROWS = 200  # those above a row that show what a case looks like
MOST_SORTED = 20_000  # rows, for the quantiles and for subtotals that have no label
_QUANTILES = ("minimum", "median", "maximum")
_NAMES = ("mean", "sum", "count", "SD", "variance", "standard error", *_QUANTILES)
_BY_CHANCE = 1e-5


class RowsAbove:
    """The rows from `start` to the end of some columns, each set against all rows above it."""

    @np.errstate(all="ignore")
    def __init__(self, columns: Sequence[np.ndarray], start: int) -> None:
        self._columns, self._start = columns, start
        written = np.array([values[start:] for values in columns])  # (columns, rows)
        self._filled = np.isfinite(written)
        self._units = np.reshape([*map(unit_of, written.ravel().tolist())], written.shape)
        n, mean, squares = _running_moments(columns, start)
        self._n, self._variances = n, squares / (n - 1)
        # An SD or a variance may have been divided by n.
        variances = np.array([self._variances, squares / n])
        statistics = [mean, n * mean, n, np.sqrt(variances[0]), variances[0]]
        statistics += [np.sqrt(variances[0] / n), *_running_quantiles(columns, start, n)]
        equal = rounds_to(np.array(statistics), written, self._units)
        equal[_NAMES.index("SD")] |= rounds_to(np.sqrt(variances[1]), written, self._units)
        equal[_NAMES.index("variance")] |= rounds_to(variances[1], written, self._units)
        self._equal = equal & (n >= 2) & np.isfinite(squares)  # (statistics, columns, rows)
        counts = self._equal.sum(axis=1)
        self._in_half = ((counts > 0) & (2 * counts >= self._filled.sum(axis=0))).T.tolist()

    def statistic(self, at: int, mark: str | None) -> str | None:
        """The statistic that row `at` holds. `mark` is its label, if it is set off."""
        row = at - self._start
        suspects = [k for k, is_in_half in enumerate(self._in_half[row]) if is_in_half]
        for k in sorted(suspects, key=lambda k: self._equal[k, :, row].argmax()):
            name, filled = _NAMES[k], np.count_nonzero(self._filled[:, row])
            columns = np.flatnonzero(self._equal[k, :, row]).tolist()
            each = [self._chance(name, column, at) for column in columns]
            # Max and Min are people too, so such a label speaks only for its own statistic.
            is_other = str(mark).lower() in {"min", "max"} - {name[:3]}
            marked = mark is not None and not is_other
            by_chance = math.comb(filled, len(each)) * math.prod(each)
            if (marked and len(each) == filled > 1) or by_chance < (0.1 if marked else _BY_CHANCE):
                return name
        return None

    def _chance(self, name: str, column: int, at: int) -> float:
        """The chance that a case's value would equal the statistic `name`, as this one does.

        A density is at most about 1 / sd, so a value rounded to a unit has about unit / sd. One
        case in n is unlike all before it. A value that other cases share shows nothing.
        """
        value, above = self._columns[column][at], self._columns[column][:at]
        # A quantile is itself the value of one case.
        if np.count_nonzero(above == value) > (name in _QUANTILES):
            return 1.0
        cell = column, at - self._start
        variance = self._variances[cell]
        chance = min(1.0, self._units[cell] / math.sqrt(variance)) if variance else 1.0
        return chance * (2 / min(self._n[cell], RECENT_ROWS) if is_unlike(value, above) else 1.0)


def _running_moments(columns: Sequence[np.ndarray], start: int) -> tuple[np.ndarray, ...]:
    """The count, mean and sum of squares of the values above each row: (columns, rows)."""
    steps = np.empty((3, len(columns), len(columns[0]) - start))
    origins = np.empty((len(columns), 1))
    for c, values in enumerate(columns):
        present = np.isfinite(values)
        origins[c] = origin = values[present.argmax()]  # near the mean, so squares stay precise
        x = np.where(present, values - origin, 0)
        for sums, terms in zip(steps[:, c], (present, x, x * x), strict=True):
            sums[0], sums[1:] = terms[:start].sum(), terms[start:-1]
    n, total, squares = steps.cumsum(axis=2)
    return n, origins + total / n, np.maximum(squares - total**2 / n, 0)


def _running_quantiles(columns: Sequence[np.ndarray], start: int, n: np.ndarray) -> np.ndarray:
    """The minimum, median and maximum of the `n` values above each row: (3, columns, rows).

    The values above `start` are sorted once. Each later one moves a rank by one place at most,
    so only those of them near the middle and at the ends are sorted again with the later ones.
    """
    found = np.full((3, *n.shape), np.nan)
    if (count := min(len(columns[0]), MOST_SORTED + 1) - start) <= 0:
        return found
    values = np.array([values[: start + count] for values in columns])
    head, later = np.sort(values[:, :start]), values[:, start:]
    last, each = n[:, :count].astype(int) - 1, np.arange(len(values))[:, None]
    is_above = np.tri(count, k=-1, dtype=bool)
    added = np.where(is_above, later[:, None], np.nan)  # (columns, rows, later values)
    passed = np.maximum(last[:, :1] // 2 - count, 0)  # so many are below every median
    places = passed + np.arange(2 * count + 2)
    middle = np.where(places < start, head[each, np.minimum(places, start - 1)], np.nan)
    ranked = np.sort(np.dstack([middle[:, None].repeat(count, 1), added]))
    lower, upper = ranked[each, np.arange(count), np.array([last, last + 1]) // 2 - passed]
    found[0, :, :count] = np.fmin(head[:, :1], np.fmin.reduce(added, axis=2))
    found[1, :, :count] = (lower + upper) / 2
    found[2, :, :count] = np.fmax(head[each, last[:, :1]], np.fmax.reduce(added, axis=2))
    return found


def is_unlike(value: float, above: np.ndarray) -> bool:
    """Whether a value is beyond all those above it, or has more decimals than the recent ones."""
    above = above[np.isfinite(above)]
    if not len(above):
        return False
    unit = unit_of(value)
    is_finer = all(unit < unit_of(other) for other in above[-RECENT_ROWS:])
    return is_finer or not above.min() <= value <= above.max()


def rounds_to(exact: np.ndarray, written: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    return abs(exact - written) <= 0.5001 * unit


def unit_of(value: float) -> float:
    """That of the last digit of a number as it was written; of the seventh at most."""
    if not math.isfinite(value):
        return math.nan
    digits, exponent = f"{abs(value):.6e}".split("e")
    first, decimals = int(exponent), len(digits[2:].rstrip("0"))
    return 10.0 ** max(min(first - decimals, 0), first - 6)
