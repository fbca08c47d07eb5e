"""Data sets and options, from Python to R and back."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePath
from typing import Any

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.sample import Sample
from simstudy.user_functions.data import Foreign, OwnSample, columns_of
from simstudy.user_functions.r import serialization as r
from simstudy.user_functions.r.serialization import Vector

_DATA_FRAME = r.texts(["data.frame"])
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,8}")
_WAS_MATRIX = "r_matrix"  # marks a DataFrame, so that its resamples reach R as matrices again


@dataclass(frozen=True)
class RData(Foreign):
    """What an R generator returned. R methods get the very object, whatever its class."""

    plain: bytes  # its vectors and lists
    whole: bytes

    @cached_property
    def in_python(self) -> Any:
        return to_python(r.read(self.plain))

    @property
    def numbers(self) -> int:
        return len(self.whole) // 8


def serialized_data(sample: Sample, position: int) -> bytes:
    """One replication's data for an R method: as generated, or else a data frame."""
    if isinstance(sample, OwnSample):
        data = sample.drawn[position].value
        if isinstance(data, RData):
            return data.whole
        return r.message(_table(data) if _is_rectangular(data) else to_r(data))
    values, group = (array[position] for array in sample.rows(sample.variables))
    present = group >= 0
    columns = dict(zip(sample.variables, r.columns(values[present]), strict=True))
    if len(sample.groups) > 1:
        columns["group"] = _factor(group[present], sample.groups)
    return r.message(data_frame(columns, int(present.sum())))


def to_r(value: Any) -> bytes:
    """Whole numbers become doubles, as they are when typed in R, where integers soon overflow."""
    if value is None:
        return r.NULL
    if getattr(value, "attrs", {}).get(_WAS_MATRIX):
        names = r.listed([r.NULL, _names(tuple(value.columns))])
        return _array(value.to_numpy(), dimnames=names)
    if hasattr(value, "columns"):
        return _table(value)
    if isinstance(value, Mapping):
        return r.listed([*map(to_r, value.values())], names=_names(tuple(map(str, value))))
    if isinstance(value, list | tuple) and not _is_one_vector(value):
        return r.listed([*map(to_r, value)])
    if hasattr(value, "cat"):
        return _factor(value.cat.codes.to_numpy(), value.cat.categories, value.cat.ordered)
    return _array(np.asarray(value.as_posix() if isinstance(value, PurePath) else value))


def _is_one_vector(items: Sequence[Any]) -> bool:
    kinds = (str, int | float | np.number | np.bool_)
    return any(all(isinstance(item, kind) for item in items) for kind in kinds)


def _is_rectangular(data: Any) -> bool:
    """Whether it is a dict of columns."""
    if not isinstance(data, Mapping):
        return False
    shapes = {getattr(column, "shape", ()) for column in data.values()}
    return len(shapes) == 1 and len(shapes.pop()) == 1


def _array(array: np.ndarray, **more: bytes) -> bytes:
    shape = {"dim": r.integers(array.shape), **more} if array.ndim > 1 else {}
    if array.dtype.kind == "b":
        return r.logicals(array, **shape)
    if array.dtype.kind in "iuf":
        return r.doubles(array.astype(float), **shape)
    import pandas as pd

    cells = [None if pd.isna(cell) is True else cell for cell in array.ravel("F").tolist()]
    known = [cell for cell in cells if cell is not None]
    if array.dtype.kind not in "OUT" or not _is_one_vector(known):
        raise InputError(f"R cannot be given {array.tolist()!r:.80}")
    if known and isinstance(known[0], str):
        return r.texts(cells, **shape)
    return r.doubles(np.array(cells, float), **shape)


def _table(table: Any) -> bytes:
    columns = columns_of(table)
    rows = max(map(len, columns.values()), default=0)
    return data_frame({str(name): to_r(column) for name, column in columns.items()}, rows)


def data_frame(columns: Mapping[str, bytes], rows: int) -> bytes:
    counted = r.integers([r.NA_INTEGER, -rows])  # R's short form of the row names 1, 2, ...
    attributes = {"names": _names(tuple(columns)), "class": _DATA_FRAME, "row.names": counted}
    return r.listed([*columns.values()], **attributes)


@lru_cache(maxsize=64)
def _names(names: tuple[str, ...]) -> bytes:
    return r.texts(names)


def _factor(codes: np.ndarray, levels: Sequence[Any], is_ordered: bool = False) -> bytes:
    """`codes` count from 0, and are -1 where missing."""
    classes = ("ordered", "factor") if is_ordered else ("factor",)
    attributes = {"levels": _names(tuple(map(str, levels))), "class": _names(classes)}
    return r.integers(np.where(codes < 0, r.NA_INTEGER, codes.astype(np.int32) + 1), **attributes)


def to_python(vector: Vector | None) -> Any:
    """A data frame, or a matrix with column names, becomes a DataFrame. A named list is a dict."""
    import pandas as pd

    if vector is None:
        return None
    if is_factor(vector):
        levels: list[Any] = ["NA" if level is None else level for level in vector.get("levels")]
        if all(map(_WHOLE.fullmatch, levels)):  # such as an item's scores
            levels = [*map(int, levels)]
        codes = np.nan_to_num(vector.items).astype(int) - 1
        return pd.Categorical.from_codes(codes, levels, "ordered" in vector.get("class"))
    if is_data_frame(vector):
        return pd.DataFrame(dict(_columns(vector)))
    if vector.is_list:
        names = vector.get("names")
        is_named = names and all(names) and len({*names}) == len(names)
        return dict(zip(names, _items(vector), strict=True)) if is_named else _items(vector)
    array = as_array(vector)
    if array.ndim == 2 and (names := dimnames(vector)[1]):
        frame = pd.DataFrame(array, columns=names)
        frame.attrs[_WAS_MATRIX] = True
        return frame
    return array


def _items(listed: Vector) -> list[Any]:
    """In a list, a vector of length 1 is a single value."""
    items = map(to_python, listed.items)
    return [i.item() if isinstance(i, np.ndarray) and i.shape == (1,) else i for i in items]


def _columns(frame: Vector) -> Iterator[tuple[str, Any]]:
    """A column that is a table or a matrix, as `scale` returns, is taken apart as R prints it."""
    for name, column in zip(frame.get("names") or (), frame.items, strict=False):
        if is_data_frame(column):
            yield from ((f"{name}.{inner}", part) for inner, part in _columns(column))
        elif (shape := column.get("dim")) is None:
            yield name, _items(column) if column.is_list else to_python(column)
        else:
            parts = as_array(column).reshape(shape[0], math.prod(shape[1:])).T
            labels = dimnames(column)[-1] or range(1, len(parts) + 1)
            names = [name] if len(parts) == 1 else [f"{name}.{label}" for label in labels]
            yield from zip(names, parts, strict=False)


def as_array(vector: Vector) -> np.ndarray:
    shape = vector.get("dim")
    array = np.array(vector.items, object if isinstance(vector.items, list) else None)
    if array.dtype == float:
        array[np.isnan(array)] = np.nan  # arithmetic on R's NA would warn of an invalid value
    return array if shape is None else array.reshape(shape, order="F")


def dimnames(vector: Vector) -> list[list[str] | None]:
    """The names along each dimension of a matrix or array."""
    found = vector.get("dimnames") or [None] * len(vector.get("dim"))
    return [None if names is None else names.items for names in found]


def is_data_frame(vector: Vector) -> bool:
    return vector.is_list and "data.frame" in (vector.get("class") or ())


def is_factor(vector: Vector) -> bool:
    return "factor" in (vector.get("class") or ())
