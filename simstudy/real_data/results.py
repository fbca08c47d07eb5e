"""The results of one real data set: in a terminal, in a notebook, as data frames and as JSON."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.estimates import Estimates, Test
from simstudy.display.displayed import Displayed, Part
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table, Tables

TEST_COLUMNS = ("statistic", "df", "p")


class Exportable(Displayed):
    """A result that shows itself as its `tables()`, and is exported as its `to_dict()`."""

    @abstractmethod
    def tables(self) -> Tables: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def to_json(self) -> str:
        """One JSON object, with null for a number that is missing or infinite."""
        return json.dumps(self.to_dict(), allow_nan=False)

    def save(self, path: str | Path) -> Path:
        """Write the tables to a .txt, .md, .csv, .tex, .html, .xlsx or .docx file."""
        return self.tables().save(path)

    def _parts(self) -> list[Part]:
        return list(self.tables().values())


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Results(Exportable):
    """What an analysis found. The rows of `estimates` and `tests` are indexed by name."""

    title: str
    status: str  # "ok", "improper", "not_converged" or another named failure
    estimates: pd.DataFrame  # estimate, se, lower, upper, p, and whatever the analysis adds
    tests: pd.DataFrame  # statistic, df, p
    notes: tuple[str, ...] = ()  # sentences on the data and the method
    details: Mapping[str, Any] = field(default_factory=dict)  # further keys of the JSON object
    alpha: float = 0.05

    def to_dict(self) -> dict[str, Any]:
        found = {"status": self.status, "estimates": self.estimates, "tests": self.tests}
        return plain(found | dict(self.details) | {"notes": self.notes})


def estimate_columns(found: Estimates, alpha: float = 0.05) -> dict[str, np.ndarray]:
    """The columns of `Results.estimates`, each (reps, names). A failed fit's are NaN."""
    lower, upper = found.interval(alpha)
    columns = {"estimate": found.estimate, "se": found.se, "lower": lower, "upper": upper}
    columns["p"] = np.where(found.se == 0, np.nan, found.p_value())
    if found.df is not None:
        columns["df"] = found.df
    return {key: np.where(found.succeeded[:, None], a, np.nan) for key, a in columns.items()}


def tests_frame(tests: Mapping[str, Test]) -> pd.DataFrame:
    """`Results.tests` from a batch of one."""
    rows = [(test.statistic[0], test.df[0], test.p_value()[0]) for test in tests.values()]
    columns = np.array(rows, float).reshape(-1, 3).T
    return numbers_frame(dict(zip(TEST_COLUMNS, columns, strict=True)), tests)


def numbers_frame(columns: Mapping[str, np.ndarray], names: Iterable[str]) -> pd.DataFrame:
    """From one array, which takes pandas a fifth of the time that separate columns do."""
    values = np.array([*columns.values()], float).T
    return pd.DataFrame(values, names_index(names), _headings(*columns).view(), copy=False)


@lru_cache(maxsize=64)
def _headings(*names: str) -> pd.Index:
    return pd.Index(names)


def names_index(names: Iterable[str]) -> pd.Index:
    return pd.Index(list(names), object, name="name")  # a third of the time of Arrow's strings


def p_cell(p: float) -> Cell:
    return "<.001" if p < 0.001 else Number(p, bounded=True)


def df_cell(df: float) -> Number:
    return Number(df, 0 if abs(df - np.round(df)) < 1e-6 else 1)


def adjusted_test_cells(tests: pd.DataFrame) -> dict[str, list[Cell]]:
    """The columns of tests whose p values are adjusted for their number."""
    return {
        "Statistic": [Number(value, 2) for value in tests.statistic],
        "df": [*map(df_cell, tests.df)],
        "p": [*map(p_cell, tests.p)],
        "Adjusted p": [*map(p_cell, tests.p_adjusted)],
    }


def precise(values: Iterable[float], errors: Iterable[float]) -> list[Number]:
    """Three decimals, or as many as show two digits of a small standard error."""
    return [
        Number(value, min(12, 1 - math.floor(math.log10(se))) if 0 < se < 0.005 else 3)
        for value, se in zip(values, errors, strict=True)
    ]


def estimates_table(frame: pd.DataFrame, title: str, alpha: float, notes: Any = ()) -> Table:
    """The index of `frame` is the stub."""
    interval, se = f"{100 * (1 - alpha):g}% interval", frame["se"].tolist()
    cells: dict[tuple[str, str], Sequence[Cell]] = {
        ("", "Estimate"): precise(frame["estimate"], se),
        ("", "SE"): precise(se, se),
    }
    if "statistic" in frame:
        label = "t" if "df" in frame else "z"
        cells["", label] = [Number(value, 2) for value in frame["statistic"]]
    if "df" in frame:
        cells["", "df"] = [*map(df_cell, frame["df"])]
    if not np.isnan(p := frame["p"].tolist()).all():
        cells["", "p"] = [*map(p_cell, p)]
    cells[interval, "Lower"] = precise(frame["lower"], se)
    cells[interval, "Upper"] = precise(frame["upper"], se)
    if "standardized" in frame and not np.isnan(scaled := frame["standardized"].tolist()).all():
        cells["", "Std."] = [*map(Number, scaled)]
    return Table.from_columns(frame.index, cells, title, notes=notes, frame=frame)


def plain(value: Any) -> Any:
    """`value` in the types that JSON has. A data frame is a list of its rows."""
    if isinstance(value, pd.DataFrame):
        value = value.reset_index(drop=not any(value.index.names)).to_dict("records")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
