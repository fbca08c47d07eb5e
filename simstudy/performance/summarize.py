"""Summarise a results folder, or estimates that another program made."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located
from simstudy.performance.folder_summary import summarize_folder
from simstudy.performance.foreign import summarize_table
from simstudy.performance.foreign_columns import ForeignColumns
from simstudy.performance.measures import SummaryChoices
from simstudy.performance.summary import FILE_NAME, Summary, renew
from simstudy.readers import read_table
from simstudy.readers.options import file_options
from simstudy.store.folder import Folder


def summarize(
    source: str | Path | pd.DataFrame,
    *,
    alpha: float = 0.05,
    drop_improper: bool = False,
    all_succeeded: bool = False,
    reference: str | None = None,
    normal_theory: bool = False,
    quantiles: float | Sequence[float] = (),
    out: str | Path | None = None,
    mapper: Callable[..., Iterable[Any]] = map,
    **layout: Any,
) -> Summary:
    """Measures of performance, with Monte Carlo standard errors.

    `source` is a results folder, whose summary.parquet is then renewed, or a file or data frame
    with a row for each replication, method and estimand.

    Args:
        alpha: The level of tests, and 1 less the level of intervals.
        drop_improper: Leave improper solutions out. They are counted either way.
        all_succeeded: Use only the replications in which every method succeeded.
        reference: A method to compare the others with, replication by replication; or a level of
            an analysis factor, as in "robust=ml".
        normal_theory: Keep the textbook's Monte Carlo standard errors for measures of spread
            even where the estimates are clearly not normal.
        quantiles: Probabilities whose quantiles to add, besides the design's.
        out: A folder to write summary.parquet in instead.
        mapper: Like `map`, to spread a folder's batches over processes: an executor's `map`, say.
        **layout: For a file, the columns that hold `estimate`, `se`, `lower`, `upper`, `p`, `df`,
            `true`, `null`, `method`, `estimand`, `replication`, `status` and `converged`, where
            their names are unusual; `by`, its factors; and `level`, that of its intervals.
            `true` and `null` may be numbers, and `true_varies` says that a few true values were
            drawn at random. Also the file's `sheet`, `na`, `names`, `skip` and `encoding`.
    """
    choices = SummaryChoices(
        alpha=alpha,
        drop_improper=drop_improper,
        all_succeeded=all_succeeded,
        reference=reference,
        normal_theory=normal_theory,
        quantiles=np.atleast_1d(quantiles).tolist(),
    )
    reading = file_options(layout)
    columns = ForeignColumns(**layout)
    path = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    if path and not path.exists():
        raise InputError(f"{source}: no such file or folder")
    folder = path if path and path.is_dir() else None
    destination = folder if out is None else Path(out).expanduser()
    if destination and not (folder and folder.resolve() == destination.resolve()):
        _check_free(destination)
    if folder:
        for name in columns.model_dump(exclude_defaults=True) | reading:
            raise InputError(f"'{name}' describes a file of estimates, not a results folder")
        summary = summarize_folder(folder, choices, mapper)
    else:
        summary = _summarize_file(source, reading, columns, choices)
    if folder and destination and folder.resolve() == destination.resolve():
        renew(summary, folder)
    elif destination:
        summary.write(destination / FILE_NAME)
    return summary


def _check_free(out: Path) -> None:
    """Only the summary of a file may be replaced: a run's may be all that is left of the run."""
    if out.is_file() or out.suffix == ".parquet":
        raise InputError(f"{out}: name a folder; {FILE_NAME} is written in it")
    if Folder.has_requests(out):
        raise InputError(f"{out} holds the results of another run; choose another folder")
    if not (out / FILE_NAME).exists():
        return
    try:
        replaceable = "columns" in Summary.read(out).provenance
    except InputError:
        replaceable = False
    if not replaceable:
        raise InputError(f"{out / FILE_NAME} would be overwritten; choose another folder")


def _summarize_file(
    source: str | Path | pd.DataFrame,
    reading: dict[str, Any],
    layout: ForeignColumns,
    choices: SummaryChoices,
) -> Summary:
    table = read_table(source, **reading)
    name = "estimates" if isinstance(source, pd.DataFrame) else Path(source).name
    with located(name):
        return summarize_table(table, name, layout, choices)
