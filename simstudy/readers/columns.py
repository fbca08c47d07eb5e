"""One column of a table, as numbers or as groups, or an error that names the row."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.core.errors import InputError, unknown
from simstudy.readers.grid import tidy_text
from simstudy.readers.numerals import Style, as_numbers, first_fault, is_numeral, trimmed

_TRUTHS = pa.array(["true", "false"])
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0_]{3,}[!?])")
NUMBERED = ("line", "sheet row", "row")


class Levels(NamedTuple):
    """The distinct values of a column, and each row's position among them."""

    names: tuple[str, ...]
    codes: np.ndarray  # (rows,) -1 where the value is missing or was not asked for


def cells(table: pd.DataFrame, name: str) -> pd.Series:
    """The column `name` as it is stored, or an error that suggests the near miss."""
    if name not in table.columns:
        if f"{name} (2)" in table.columns:
            raise InputError(f"several columns are named '{name}'; rename them with --names")
        message = unknown("column", name, table.columns)
        if "writing" in table.attrs and len(table):
            message += (
                f". The data start at {table.index.name} {table.index[0]}; --skip leaves out lines "
                "above the header, and --names names the columns of a file without one"
            )
        raise InputError(message + _encoding_hint(table, name))
    stored = table[name]
    kind = stored.dtype
    if isinstance(kind, pd.ArrowDtype) and pa.types.is_dictionary(kind.pyarrow_dtype):  # a factor
        return _arrow(stored).to_pandas().set_axis(stored.index)
    return stored


def _encoding_hint(table: pd.DataFrame, name: str) -> str:
    is_decoded = table.index.name == "line" or "labels" in table.attrs
    return ". If letters are garbled, give --encoding" if is_decoded and not name.isascii() else ""


def place(table: pd.DataFrame | pd.Series, position: int) -> str:
    """A row as its owner would look for it: `row 7 (line 8)`. Rows of data count from 1."""
    if table.index.name == "row":
        return f"row {table.index[position]}"
    return f"row {position + 1} ({table.index.name or 'index'} {table.index[position]})"


def skipping(table: pd.DataFrame, *spans: tuple[int, int]) -> str:
    """The option that leaves out the rows from each first position to its last."""
    lines = table.index if table.index.name in NUMBERED else range(1, len(table) + 1)
    ranges = []
    for first, last in spans:
        # A row of text goes on for as many further lines as its cells have line breaks.
        row = table.iloc[last].dropna() if table.index.name == "line" else ()
        breaks = sum(len(re.findall(r"\r\n|\r|\n", cell)) for cell in row)
        ranges.append(f"{lines[first]}-{lines[last] + breaks}")
    return f"--skip {','.join(ranges)}"


def declared_missing(table: pd.DataFrame, name: str) -> tuple[str, ...]:
    """The values that `--na` gives for a column."""
    items = (item.rpartition("=") for item in table.attrs.get("na", ()))
    return tuple(value.strip() for own, _, value in items if tidy_text(own) in ("", name))


def number_in(text: str) -> float:
    """NaN for a word."""
    with suppress(ValueError):
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return np.nan


def _arrow(stored: pd.Series) -> pa.ChunkedArray:
    array = pa.array(stored)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _texts(table: pd.DataFrame, name: str) -> tuple[pa.ChunkedArray, Style]:
    """The column as text, null where a number is missing; and how its numbers are written."""
    stored, declared = cells(table, name), declared_missing(table, name)
    style = table.attrs.get("writing", Style())
    if "writing" not in table.attrs:
        stored = stored.astype("string").replace({"True": "1", "False": "0"})
    return trimmed(_arrow(stored).cast(pa.string()), style.blanks + declared), style


def _values(text: pa.ChunkedArray, style: Style) -> pa.ChunkedArray | None:
    """The numbers or truth values that the text stands for, if all of it does."""
    if (read := as_numbers(text, style)) is not None:
        return read
    lower = pc.utf8_lower(text)
    if pc.all(pc.is_in(lower.drop_null(), _TRUTHS)).as_py():
        return pc.equal(lower, "true")
    return None


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """The column `name`, in which a file's text has become numbers if it can."""
    stored = cells(table, name)
    if "writing" in table.attrs:
        text, style = _texts(table, name)
        read = _values(text, style)
        stored = (text if read is None else read).to_pandas().set_axis(table.index)
    elif isinstance(stored.dtype, pd.ArrowDtype):
        stored = _arrow(stored).to_pandas().set_axis(table.index)
    if declared := declared_missing(table, name):
        stored = stored.mask(stored.isin([*declared, *map(number_in, declared)]))
    return stored.rename(name)


def numbers(table: pd.DataFrame, name: str, finite: bool = True) -> np.ndarray:
    """The column as floats, with NaN where it is missing."""
    stored = cells(table, name)
    if stored.dtype.kind in "biuf":
        values = stored.to_numpy(float, na_value=np.nan)
    else:
        text, style = _texts(table, name)
        if (read := _values(text, style)) is None:
            raise InputError(_not_numbers(table, name, text))
        values = read.cast(pa.float64(), safe=False).to_numpy()
    if declared := declared_missing(table, name):
        values = np.where(_among(values, declared), np.nan, values)
    if finite and np.isinf(values).any():
        first = int(np.isinf(values).argmax())
        raise InputError(f"column '{name}', {place(table, first)} is infinite")
    return values


def _among(values: np.ndarray, declared: tuple[str, ...]) -> np.ndarray:
    codes = np.array([*map(number_in, declared)])
    with np.errstate(over="ignore"):  # Stata stores -99.9 in single precision
        return np.isin(values, np.r_[codes, codes.astype(np.float32)])


def _not_numbers(table: pd.DataFrame, name: str, text: pa.ChunkedArray) -> str:
    at, reason = first_fault(text)
    cell = text[at].as_py()
    if not is_numeral(cell):
        reason = "is a spreadsheet error" if _SPREADSHEET_ERROR.fullmatch(cell) else reason
        words = [not is_numeral(below or "") for below in text[at : at + 10].to_pylist()]
        is_header = at == 0 and not all(words)  # further rows of headings above the numbers
        last = max(0, words.index(False) - 1) if is_header else at
        reason += (
            f". If it stands for a missing value, give --na {cell!r:.60}; "
            f"if the row holds no data, {skipping(table, (at, last))}"
        )
    return f"column '{name}', {place(table, at)}: '{tidy_text(cell):.60}' {reason}"


def levels(
    table: pd.DataFrame,
    name: str,
    first: object = None,
    order: Sequence[object] = (),
    *,
    keep_na: bool = True,
    one_spelling: bool = True,
) -> Levels:
    """The column's levels, in an order that does not depend on the rows'.

    That is `order`, which may leave levels out; or else that of a categorical column, of numbers
    or of the alphabet, with a level called "reference" in front. `first` comes before them all.
    A labelled code is named by its label, and can be asked for by either. `keep_na` is as for
    `labels`, and `one_spelling` warns of levels such as "male" and "Male".
    """
    codes, values, found = labels(table, name, keep_na)
    known = {_text(v): label for v, label in zip(values, found, strict=True) if label}
    known |= {label: label for label in found if label}

    def named(level: object) -> str:
        text = _text(level)
        if text in known:
            return known[text]
        alike = {known[key] for key in known if _same_value(key, text)}  # 1 for 1.0, True for TRUE
        if len(alike) != 1:
            message = unknown("level", text, known) + _encoding_hint(table, text)
            raise InputError(f"column '{name}': {message}")
        return alike.pop()

    if one_spelling and not order and (pair := two_spellings(found)):
        warnings.warn(f"column '{name}' has {pair}; they are two levels", stacklevel=1)
    by_default = sorted(filter(None, found), key=lambda n: n.lower() != "reference")
    names = [*map(named, order)] or by_default
    names = list(dict.fromkeys(names if first is None else [named(first), *names]))
    if "NA" in names and not order and "writing" in table.attrs:
        message = f"column '{name}': NA is read as a label; if it means missing, give --na NA"
        warnings.warn(message, stacklevel=1)
    position = {level: i for i, level in enumerate(names)}
    recoded = np.array([*(position.get(level, -1) for level in found), -1])
    return Levels(tuple(names), recoded[codes])


def labels(
    table: pd.DataFrame, name: str, keep_na: bool = True
) -> tuple[np.ndarray, list[Any], list[str]]:
    """Each row's position among the sorted values; the values; and their labels, "" if missing.

    A file's text is kept as typed. So is its NA, among words and with `keep_na`.
    """
    stored = cells(table, name)
    try:
        codes, distinct = stored.array.factorize()
        values = distinct.tolist()
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"column '{name}' cannot be read as labels: {error}") from None
    given = table.attrs.get("labels", {}).get(name, {})
    found = [tidy_text(given.get(value, "")) or _text(value) for value in values]
    declared = declared_missing(table, name)
    missing = set(declared)
    is_text = "writing" in table.attrs
    if is_text:
        missing |= set(table.attrs["writing"].blanks)
        words = {text.lower() for text in found if text not in missing and not is_numeral(text)}
        if keep_na and words - {"true", "false"} and "NA" not in declared:
            missing.remove("NA")
    is_code = np.zeros(len(values), bool)
    if declared:
        is_code = _among(np.array([number_in(str(value)) for value in values]), declared)
    for i, value in enumerate(values):
        if value != value or is_code[i] or found[i] in missing:
            found[i] = ""
        elif is_text and _SPREADSHEET_ERROR.fullmatch(found[i]):
            raise InputError(
                f"column '{name}', {place(table, int((codes == i).argmax()))}: '{found[i]}' is a "
                f"spreadsheet error. If it stands for a missing value, give --na '{found[i]}'"
            )
        elif "\N{REPLACEMENT CHARACTER}" in found[i] and len(set(found)) < len(found):
            raise InputError(f"column '{name}': '{found[i]}' is garbled; give the right --encoding")
    ranks: Any = distinct.codes if isinstance(distinct, pd.Categorical) else [*map(_rank, values)]
    order = sorted(range(len(values)), key=ranks.__getitem__)
    positions = np.full(len(order) + 1, -1)
    positions[order] = range(len(order))
    return positions[codes], [values[i] for i in order], [found[i] for i in order]


def _rank(value: Any) -> tuple[Any, ...]:
    """Numbers by size, then text by the alphabet, with `c2` before `c10`."""
    text = _text(value)
    if isinstance(value, int | float):
        return 0, value, text
    if is_numeral(text) and not np.isnan(number := number_in(text)):
        return 0, number, text
    return 1, re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()), text


def _text(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return tidy_text(int(value) if whole else value)


def _same_value(a: str, b: str) -> bool:
    return number_in(a) == number_in(b) or a.lower() == b.lower() in ("true", "false")


def two_spellings(found: Sequence[str]) -> str | None:
    """Two labels that differ only in capitals, in the width of letters or in a full stop."""
    spellings: dict[str, str] = {}
    for level in filter(None, found):
        plain = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        if (other := spellings.setdefault(plain, level)) != level:
            return f"both '{other}' and '{level}'"
    return None
