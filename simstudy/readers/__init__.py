"""Read a table of data as users save it: CSV, TSV, Excel, Parquet, SPSS or Stata.

Opening a file interprets no column. `columns` does that for those that an analysis uses, so
that nothing in the others can stop it.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core import memory
from simstudy.core.errors import InputError, located, unknown
from simstudy.readers.grid import as_frame, tidy_text
from simstudy.readers.options import FileOptions

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LABELLED = (".sav", ".zsav", ".por", ".dta")
_PARQUET = (".parquet", ".pq")


def read_table(
    source: str | Path | pd.DataFrame, sheet: str | None = None, **options: Any
) -> pd.DataFrame:
    """The table in a file, whose suffix tells its format, or a data frame with its names tidied.

    `options` are those of `FileOptions`. The cells of a text file or a workbook stay text, and its
    index holds each row's line. The table's `attrs` hold what `columns` needs to read the cells:
    `writing`, how such a file writes numbers; `labels`, as `{column: {code: label}}`; and `na`.
    """
    given = FileOptions(sheet=sheet, **options)
    if isinstance(source, pd.DataFrame):
        return _finished(_chosen_from(source.copy(deep=False), given), given)
    if not isinstance(source, str | Path):
        raise InputError(f"the data must be a path or a DataFrame, not {type(source).__name__}")
    path = Path(source).expanduser()
    with located(path):
        if path.is_dir() or not path.exists():
            raise InputError("this is a folder, not a file" if path.is_dir() else "no such file")
        memory.require_for_file(path)
        try:
            table = _read(path, given)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each library has its own errors for a damaged file
            raise InputError(f"it cannot be read as a {path.suffix} file: {error}") from error
        if table.empty:
            raise InputError("there are no rows of data")
        return _finished(table, given)


def _read(path: Path, options: FileOptions) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        from simstudy.readers.workbook import read_workbook

        return read_workbook(path, options)
    if options.sheet is not None:
        raise InputError("only a workbook has sheets")
    if suffix in _PARQUET:
        return _chosen_from(_read_parquet(path), options)
    if suffix in _LABELLED:
        from simstudy.readers.labelled import read_labelled

        return _chosen_from(read_labelled(path, options.encoding), options)
    from simstudy.readers.delimited import read_delimited

    return read_delimited(path, options)


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        stored = file.read()
    columns = zip(stored.column_names, stored.columns, strict=True)
    named = [(name, column) for name, column in columns if not name.startswith("__index_level_")]
    return as_frame(named, pd.RangeIndex(len(stored)))


def _chosen_from(table: pd.DataFrame, options: FileOptions) -> pd.DataFrame:
    """`names` and `skip` for a table that has no lines: they rename columns and leave rows out."""
    if options.names:
        if len(options.names) != table.shape[1]:
            raise InputError(
                f"--names gives {len(options.names)} names for {table.shape[1]} columns"
            )
        if labels := table.attrs.get("labels"):
            renamed = zip(table.columns, options.names, strict=True)
            table.attrs["labels"] = {new: labels.get(old, {}) for old, new in renamed}
        table = table.set_axis(options.names, axis=1)
    if not options.skip:
        return table
    kept = np.ones(len(table), bool)
    for rows in options.skipped:
        kept[rows] = False
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))[kept]


def _finished(table: pd.DataFrame, options: FileOptions) -> pd.DataFrame:
    # Names are looked up faster as objects than as Arrow's strings.
    table.columns = pd.Index(_distinct(table.columns.tolist()), object)
    for item in options.na:
        name, equals, _ = item.rpartition("=")
        if equals and tidy_text(name) not in table.columns:
            raise InputError(f"--na {item}: {unknown('column', name, table.columns)}")
    if options.na or "na" in table.attrs:  # pandas copies any `attrs` with each column
        table.attrs = table.attrs | {"na": options.na}
    return table


def _distinct(given: list[Any]) -> list[str]:
    """Names as text without stray spaces. A repeated one is numbered: `x (1)`, `x (2)`."""
    names = [tidy_text(name) for name in given]
    while repeats := [name for name, count in Counter(names).items() if count > 1]:
        for number, at in enumerate([i for i, name in enumerate(names) if name == repeats[0]], 1):
            names[at] = f"{repeats[0]} ({number})"
    return names
