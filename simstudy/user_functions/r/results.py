"""Turn what an R method returns into what a Python method would have returned."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.user_functions.r.serialization import Vector
from simstudy.user_functions.r.values import as_array, dimnames, is_data_frame, is_factor
from simstudy.user_functions.returned import MISSPELT, QUANTITIES

_EXPECTED = "an R method returns a named list, such as list(estimate = b, se = s)"
_FLAGS = {"converged", "improper"}
# The columns of coef(summary(fit)), lavaan's parameterEstimates() and broom's tidy().
_COLUMNS = {
    "estimate": ("Estimate", "est", "est.std"),
    "se": ("Std. Error", "std.error"),
    "statistic": ("t value", "z value", "z"),
    "p": ("Pr(>|t|)", "Pr(>|z|)", "pvalue", "p.value"),
    "lower": ("ci.lower", "conf.low"),
    "upper": ("ci.upper", "conf.high"),
}
_QUANTITY_OF = {column: key for key, columns in _COLUMNS.items() for column in columns}
_LAVAANS = {"lhs", "op", "rhs", "label", "block", "group", "exo", "std.lv", "std.all", "std.nox"}


def as_dict(returned: Vector | None) -> Any:
    """A dict or a number, for `returned.columns`."""
    if returned and _is_fitted_model(returned):
        raise InputError(f"{_EXPECTED}, not an object of class {returned.get('class')[0]}")
    found = _converted(returned)
    if isinstance(found, float):
        return found
    if not isinstance(found, dict):
        shown = "NULL" if found is None else f"{found!r:.80}"
        raise InputError(f"{_EXPECTED}, not {shown}")
    flags = {key: _is_true(key, found.pop(key)) for key in _FLAGS & found.keys()}
    found = _nested(found)
    quantities = {key: value for key, value in found.items() if key in QUANTITIES}
    named = {key: _entry(value) for key, value in found.items() if key not in QUANTITIES}
    return flags | _aligned(quantities) | named


def _is_fitted_model(vector: Vector) -> bool:
    """Whether it is a list with a class and parts of its own, as `lm` and `t.test` return."""
    has_class = vector.is_list and "class" in vector.attributes and not is_data_frame(vector)
    return has_class and not {*(vector.get("names") or ())} <= QUANTITIES | _FLAGS


def _converted(vector: Vector | None) -> Any:
    """A dict if it has names, or else its one item, or else a list."""
    if vector is None:
        return None
    if is_data_frame(vector):
        return _of_data_frame(vector)
    names = vector.get("names")
    if "dim" in vector.attributes:
        if len(vector.items) > 1 and len(vector.get("dim")) == 2 and all(dimnames(vector)):
            return _of_matrix(vector)
        names = next((n for n in dimnames(vector) if n and len(n) == len(vector.items)), None)
    items = _items(vector)
    if names and any(names):
        return _named(names, items)
    return items[0] if len(items) == 1 and not vector.is_list else items


def _items(vector: Vector) -> list[Any]:
    if vector.is_list:
        return [*map(_converted, vector.items)]
    if isinstance(vector.items, list):
        return vector.items
    numbers = [*map(float, vector.items.tolist())]
    if is_factor(vector):
        levels = vector.get("levels")
        return [None if math.isnan(code) else levels[int(code) - 1] for code in numbers]
    return numbers


def _named(names: Sequence[str | None], items: Sequence[Any]) -> dict[str, Any]:
    """A name may be repeated with its value, as lavaan repeats a label that parameters share."""
    found: dict[str, Any] = {}
    for name, item in zip(names, items, strict=True):
        if not name:
            raise InputError(f"the method returned {item!r:.80} without a name; give each a name")
        if name in found and not _is_same(found[name], item):
            raise InputError(f"the method returned two different values named '{name}'")
        found.setdefault(name, item)
    return found


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return all(_is_same(one[key], other[key]) for key in one)
    if isinstance(one, float) and isinstance(other, float):
        return bool(np.isclose(one, other, 1e-6, 1e-9, equal_nan=True))
    return one == other


def _of_matrix(matrix: Vector) -> dict[str, Any]:
    """Quantities along one side and names along the other, or names along one row or column."""
    cells, (rows, columns) = as_array(matrix), dimnames(matrix)
    assert rows and columns
    if QUANTITIES.issuperset(rows) or (len(rows) == 1 and not _has_quantity(columns)):
        cells, rows, columns = cells.T, columns, rows
    if len(columns) == 1 and not _has_quantity(columns):
        return _named(rows, cells[:, 0].tolist())
    return _of_table(rows, dict(zip(columns, cells.T.tolist(), strict=True)))


def _has_quantity(columns: Sequence[str]) -> bool:
    return any(_QUANTITY_OF.get(column, column) in QUANTITIES for column in columns)


def _of_data_frame(frame: Vector) -> dict[str, Any]:
    """A row for each estimate or test, or one row that is read as a named list."""
    columns = dict(zip(frame.get("names"), map(_items, frame.items), strict=True))
    texts = [key for key, cells in columns.items() if cells and isinstance(cells[0], str)]
    if {"lhs", "op", "rhs"} <= columns.keys():
        kept = {key: cells for key, cells in columns.items() if key not in _LAVAANS}
        return _of_table(_lavaan_names(columns), kept)
    if len(texts) == 1 and _has_quantity([*columns]):
        return _of_table(columns.pop(texts[0]), columns)
    if all(len(cells) == 1 for cells in columns.values()):
        row = {key: cells[0] for key, cells in columns.items()}
        rows = frame.get("row.names")
        return _of_table(rows, columns) if isinstance(rows, list) and _has_quantity([*row]) else row
    if isinstance(frame.get("row.names"), list):
        return _of_table(frame.get("row.names"), columns)
    raise InputError(
        "the method's data frame needs row names, or one column of text, to name its rows"
    )


def _lavaan_names(columns: dict[str, list[Any]]) -> list[str]:
    """As lavaan's `coef` gives them: the label, or else such as "f=~x2" and "f=~x2.g2"."""
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [
        row.get("label")
        or (row["lhs"] if row["op"] == ":=" else "{lhs}{op}{rhs}".format_map(row))
        + (f".g{row['group']:.0f}" if row.get("group", 1) > 1 else "")
        for row in rows
    ]


def _of_table(names: Sequence[str], columns: dict[str, list[Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, every in ("converged", all), ("improper", any):
        if key in columns:
            found[key] = every(_is_true(key, cell) for cell in columns.pop(key))
    keys = [_QUANTITY_OF.get(column, column) for column in columns]
    if strange := {*keys} - QUANTITIES:
        raise InputError(
            f"the method returned the {unknown('column', min(strange), sorted(QUANTITIES))}"
        )
    rows = [_named(keys, row) for row in zip(*columns.values(), strict=True)]
    return found | _named(names, rows)


def _is_true(key: str, flag: Any) -> bool:
    """As R's `isTRUE`, by which NA is not true."""
    flag = _number(flag)
    if not isinstance(flag, float | bool):
        raise InputError(f"the method's '{key}' is {flag!r:.80}, not TRUE or FALSE")
    return bool(flag) and not math.isnan(flag)


def _number(value: Any) -> Any:
    """A single value without the name that sticks to it in R, as to `coef(fit)[2]`."""
    if isinstance(value, dict) and len(value) == 1:
        [item] = value.values()
        return value if isinstance(item, dict) else item
    return value


def _nested(found: dict[str, Any]) -> dict[str, Any]:
    """Undo the joining of names in `c(estimate = coef(fit), se = ses)`, as to "estimate.x"."""
    if found.keys() <= QUANTITIES or found.keys() & MISSPELT:
        return found
    nested: dict[str, Any] = {}
    for key, value in found.items():
        quantity, _, name = key.partition(".")
        if quantity not in QUANTITIES or (name and quantity in found):
            return found
        nested[quantity] = nested.get(quantity, {}) | {name: value} if name else value
    return nested


def _aligned(quantities: dict[str, Any]) -> dict[str, Any]:
    """Vectors without names take those of the others. Single values keep only a name they share."""
    if "df" in quantities and _is_single(quantities["df"]):
        quantities = quantities | {"df": _number(quantities["df"])}
    rest = [value for key, value in quantities.items() if key != "df" and value is not None]
    names = [tuple(value) if isinstance(value, dict) else () for value in rest]
    if all(map(_is_single, rest)):
        is_shared = len({*names}) == 1 and quantities.keys() & {"estimate", "p"}
        return quantities if is_shared else {key: _number(v) for key, v in quantities.items()}
    first = next(filter(None, names), ())
    return {
        key: dict(zip(first, value, strict=True))
        if isinstance(value, list) and len(value) == len(first)
        else value
        for key, value in quantities.items()
        if value is not None
    }


def _is_single(value: Any) -> bool:
    return not isinstance(_number(value), dict | list)


def _entry(value: Any) -> Any:
    """What is returned under the name of an estimate or a test: its quantities, or a number."""
    if isinstance(value, dict) and (len(value) > 1 or value.keys() <= QUANTITIES):
        return {key: _number(item) for key, item in value.items()}
    return _number(value)


def true_values(true: Vector | None) -> dict[str, Any]:
    """Those that a generator gives as the attribute "true" of its data."""
    found = {} if true is None else _converted(true)
    if not isinstance(found, dict):
        raise InputError(
            f'the attribute "true" needs names, as c(estimate = mu), not {found!r:.80}'
        )
    return {name: _number(value) for name, value in found.items()}
