"""Numbers that are no data: codes for missing values, and summaries of the cases.

Both are refused rather than left out, since only the user can be sure.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError
from simstudy.readers.columns import (
    Levels,
    declared_missing,
    levels,
    number_in,
    place,
    skipping,
    two_spellings,
)
from simstudy.readers.summaries import FEWEST_CASES, summaries_in

_CODE = re.compile(r"-9|-?(9+[789]|99+\.9+|88+|77+)|-66+")


def screen(table: pd.DataFrame, columns: Mapping[str, np.ndarray]) -> None:
    """Raise if the numbers of these columns hold a summary or a code."""
    if found := summaries_in(table, columns):
        raise InputError(
            f"{place(table, found.at)} is a summary ({found.what}), not a row of data. Delete the "
            f"summaries, or give {skipping(table, *found.spans)}. "
            "If it is a case after all, move it elsewhere among the cases"
        )
    for name, values in columns.items():
        _refuse_codes(table, name, values, missing_codes(values), "score")


def screened_levels(
    table: pd.DataFrame,
    name: str,
    first: object = None,
    order: Sequence[object] = (),
    keep_na: bool = True,
) -> Levels:
    """The `levels` that divide people. Unless `order` names them, doubtful ones are refused."""
    found = levels(table, name, first, order, keep_na=keep_na, one_spelling=False)
    if order:
        return found
    if pair := two_spellings(found.names):
        raise InputError(f"column '{name}' has {pair}: are they one level?")
    values = np.array([*map(number_in, found.names), np.nan])
    if codes := _codes_among_levels(values[:-1]):
        _refuse_codes(table, name, values[found.codes], codes, "level")
    return found


def _codes_among_levels(values: np.ndarray) -> list[float]:
    """The only negative levels, and those far above the rest. A word's value is NaN.

    Gaps between labels mean little, so 99 is no code among schools numbered up to 40.
    """
    is_code = np.array([*map(_is_code, values)], bool)
    if is_code.all() or not is_code.any():
        return []
    others = np.nan_to_num(values[~is_code])
    apart = np.where(values < 0, others.min() >= 0, values > 5 * abs(others).max())
    return values[is_code & apart].tolist()


def _refuse_codes(
    table: pd.DataFrame, name: str, values: np.ndarray, codes: list[float], kind: str
) -> None:
    if codes and "" not in declared_missing(table, name):
        at = int(np.isin(values, codes).argmax())
        listed = ",".join(f"{code:.7g}" for code in codes)
        raise InputError(
            f"column '{name}', {place(table, at)}: {values[at]:.7g} lies apart from the other "
            f"values, like a code for a missing one. If it is, give --na {listed}; "
            f"if it is a {kind}, say that the column has no codes with --na '{name}='"
        )


def missing_codes(values: np.ndarray) -> list[float]:
    """The values such as -999 or 99 that lie apart from the rest, at either end."""
    ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if not any(map(_is_code, ends)):
        return []
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    positions = range(len(distinct))
    low = next((i for i in positions if not _is_code(distinct[i])), 0)
    high = next((i for i in reversed(positions) if not _is_code(distinct[i])), 0)
    n = counts[low : high + 1].sum()
    if low == high or n < FEWEST_CASES:
        return []
    scores = distinct[low : high + 1]
    codes = []
    for beyond, step in ((positions[:low][::-1], -1), (positions[high + 1 :], 1)):
        for k, i in enumerate(beyond):
            if _lies_apart(distinct[i], counts[i] > 1, distinct[i - step], scores, n):
                codes += distinct[beyond[k:]].tolist()
                break
    return codes


def _is_code(value: float) -> bool:
    written = f"{value:.7g}"  # which also restores a -99.9 that was stored in single precision
    return _CODE.fullmatch(written) is not None


def _lies_apart(code: float, repeated: bool, nearest: float, scores: np.ndarray, n: int) -> bool:
    """The likelier a value is as a score, the wider the gap must be that sets it apart.

    `scores` are the distinct values of `n` cases. A few cases understate their range.
    """
    if code < 0 <= nearest and (repeated or code < -9):  # the only negative values
        return True
    gap, spread = abs(code - nearest) / (1 + 12 / n), scores[-1] - scores[0]
    if repeated:
        return gap > max(spread / 4, 8)
    if code < 0 and np.mean(scores % 1 != 0) > 0.5:  # a whole number among decimals
        return gap > spread / 4
    return gap > spread * (3 if 0 < code < 100 else 1)
