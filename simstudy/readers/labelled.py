"""SPSS and Stata files, whose codes may have labels."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from simstudy.readers.delimited import decoded
from simstudy.readers.grid import tidy_text

# The display formats of dates, each with its origin and the milliseconds in its unit.
_DATES = {
    r"[AEJS]?DATE|YMDHMS": ("1582-10-14", 1000),
    r"%-?t?d": ("1960-01-01", 86_400_000),
    r"%-?t[cC]": ("1960-01-01", 1),
}


def read_labelled(path: Path, encoding: str | None) -> pd.DataFrame:
    """Value labels stay codes, with `{column: {code: label}}` in the table's `attrs["labels"]`.

    The library refuses a whole file for one odd byte or date, so it is asked to convert neither:
    Latin-1 hands over the bytes as they are.
    """
    options: dict[str, Any] = {"disable_datetime_conversion": True, "encoding": "latin1"}
    kind = path.suffix.lower()[-3:]
    if kind == "por":  # portable files have a character set of their own
        del options["encoding"]
    table, about = getattr(pyreadstat, f"read_{kind}")(str(path), **options)

    def texts(values: Any) -> list[Any]:
        return list(values) if kind == "por" else _decoded(list(values), encoding)

    for name, stored in about.readstat_variable_types.items():
        if stored == "string":
            codes, values = pd.factorize(table[name], use_na_sentinel=False)
            table[name] = np.array(texts(values), object)[codes]
        for pattern, scale in _DATES.items():
            if stored != "string" and re.match(pattern, about.original_variable_types[name] or ""):
                table[name] = _dates(table[name].to_numpy(float), *scale)
    names = {name: tidy_text(*texts([name])) for name in table.columns}
    table.columns = list(names.values())
    table.attrs["labels"] = {
        names[name]: dict(zip(texts(labels), texts(labels.values()), strict=True))
        for name, labels in about.variable_value_labels.items()
    }
    return table


def _decoded(values: list[Any], encoding: str | None) -> list[Any]:
    """The values with their texts decoded, all in one call. No stored text holds a NUL."""
    joined = "\0".join(value for value in values if isinstance(value, str))
    texts = iter(decoded(joined.encode("latin-1"), encoding).split("\0"))
    return [next(texts) if isinstance(value, str) else value for value in values]


def _dates(values: np.ndarray, origin: str, unit: int) -> np.ndarray:
    """As text, to name groups or cohorts."""
    with np.errstate(all="ignore"):
        dates = np.datetime64(origin) + (values * unit).astype("timedelta64[ms]")
    codes, distinct = pd.factorize(dates.view(np.int64))
    texts = np.datetime_as_string(distinct.view(dates.dtype), unit="auto").astype(object)
    texts[texts == "NaT"] = None
    return texts[codes]
