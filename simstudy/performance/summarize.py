"""Summarise a results folder, or estimates that another program made."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core import memory
from simstudy.core.errors import InputError, located
from simstudy.core.resampling import too_few_resamples
from simstudy.design.outcomes import Declared
from simstudy.design.variants import stored_variants
from simstudy.performance.assembly import SummaryRows, assemble
from simstudy.performance.foreign import summarize_table
from simstudy.performance.foreign_columns import ForeignColumns
from simstudy.performance.measures import SummaryChoices
from simstudy.performance.replications import NAMELESS, UNKNOWN, Key
from simstudy.performance.stored import measure_batch
from simstudy.performance.summary import FILE_NAME, Summary, renew
from simstudy.performance.variants import analysis_factors
from simstudy.readers import read_table
from simstudy.readers.options import file_options
from simstudy.store.folder import Folder
from simstudy.store.plan import PlannedCondition
from simstudy.store.reading import Batch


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


def summarize_folder(
    path: Path, choices: SummaryChoices, mapper: Callable[..., Any] = map
) -> Summary:
    """The summary of a folder's estimates. Nothing is written."""
    folder = Folder(path)
    factors, design, provenance = folder.factors, folder.design, folder.provenance
    methods = stored_variants(design)
    choices = choices.completed(methods, design.get("quantiles") or ())
    if folder.plan.history[-1]["simstudy"] == "0.1.0" and "model" in folder.design["population"]:
        warnings.warn(
            f"{path} has true values from simstudy 0.1.0, which got some wrong (see the "
            "changelog). Run the design again to renew them.",
            stacklevel=1,
        )
    for name, options in design["methods"].items():
        if reason := too_few_resamples(options, choices.alpha):
            warnings.warn(f"{name}: {reason}; its rejection rates may be 0 for that", stacklevel=1)
    _check_memory(folder)
    conditions = pd.DataFrame([p.levels for p in folder.conditions], columns=list(factors))
    parts = _named(
        _measured(folder.batches(), choices, Declared.of(design), mapper), folder.conditions
    )
    del folder  # a large plan is freed as soon as the last part is read
    frame = assemble(parts, conditions, methods, choices, list(analysis_factors(design)))
    if not frame.n_attempted.any():
        raise InputError(f"{path}: no replication is stored yet")
    partial = bool((frame.n_attempted < frame.n_planned).any())
    return Summary(frame, factors, design, provenance, partial=partial, **choices.recorded())


def _check_memory(folder: Folder) -> None:
    largest = max(folder.conditions, key=lambda planned: sum(planned.replications.values()))
    stored = min(folder.stored(largest, method) for method in largest.replications)
    memory.require_for_summary(stored, sum(map(len, largest.estimands.values())))


def _measured(
    batches: list[Batch], choices: SummaryChoices, declared: Declared, mapper: Callable[..., Any]
) -> Iterator[SummaryRows]:
    starts = list(accumulate((len(batch.located) for batch in batches[:-1]), initial=0))
    for parts in mapper(
        measure_batch, batches, starts, [choices] * len(batches), [declared] * len(batches)
    ):
        yield from (SummaryRows(part.positions, part.key, part.columns) for part in parts)


def _named(
    parts: Iterable[SummaryRows], planned: Sequence[PlannedCondition]
) -> Iterator[SummaryRows]:
    """Where a method has no results, give it the rows that it has elsewhere, to hold its counts.

    An estimand that the plan gives only to other conditions does not exist there.
    """
    nameless = []
    first_seen: dict[Key, int] = {}
    for part in parts:
        if part.key.estimand == NAMELESS:
            nameless.append(part)
        else:
            first_seen[part.key] = min(part.positions[0], first_seen.get(part.key, len(planned)))
            yield part
    found = sorted(first_seen, key=first_seen.__getitem__)
    somewhere, everywhere = {}, {}
    for method in {part.key.method for part in nameless}:
        names = [set(p.estimands[method]) for p in planned if method in p.estimands]
        somewhere[method], everywhere[method] = set.union(*names), set.intersection(*names)
    for positions, (method, *_), columns in nameless:
        expected = [planned[position].estimands[method] for position in positions]
        aims = {name: aim for found in expected for name, aim in found.items()}
        planned_keys = [
            Key(method, name, "test" if aim.is_test else "estimate")
            for name, aim in (aims or {"estimate": UNKNOWN}).items()
        ]
        keys = [key for key in found if key.method == method]
        elsewhere = {key.estimand for key in keys} | everywhere[method]
        own_keys = [key for key in planned_keys if key.estimand in aims.keys() - elsewhere]
        for key in keys + own_keys if keys else planned_keys:
            anywhere = key.estimand not in somewhere[method]
            exists = np.array([anywhere or key.estimand in aims for aims in expected])
            true, null = np.array([aims.get(key.estimand, UNKNOWN)[:2] for aims in expected]).T
            own = columns | {"true": true, "null": null}
            if exists.any():
                yield SummaryRows(positions[exists], key, {k: v[exists] for k, v in own.items()})
