"""Draw one stored replication again, and fit it again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Estimates, Status
from simstudy.design.agreement import differing
from simstudy.design.design import Design, draw
from simstudy.design.factors import Condition, restricted
from simstudy.design.variants import named, stored_variants
from simstudy.display.displayed import Displayed
from simstudy.execution.simulate import simulate
from simstudy.execution.stored_design import REVISED, design_of, revised
from simstudy.execution.workers import Processes, local_workers
from simstudy.store import outputs
from simstudy.store.folder import Folder
from simstudy.store.plan import PlannedCondition
from simstudy.user_functions.files import is_from_files

FAILED = "failed"
_NEARLY = "as stored within Monte Carlo error, as on another kind of processor"
_FORMATS = (".csv", ".tsv", ".parquet")


@dataclass(frozen=True, repr=False, eq=False)
class Replay(Displayed):
    """One replication, counted from 1: its data and each method's results.

    `as_stored` says whether a method's results equal the stored ones, where there are any that
    they should equal. `remarks` says, by method, what was allowed for or why there is no verdict.
    """

    condition: Condition
    replication: int
    fits: dict[str, Estimates]
    as_stored: dict[str, bool]
    data: pd.DataFrame | None  # None if a user's generator raised
    remarks: dict[str, str] = field(default_factory=dict)

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each method and estimand or test."""
        columns = ["method", "estimand", "status", "estimate", "se", "statistic", "df", "p"]
        rows = [row for method, fit in self.fits.items() for row in _rows(method, fit)]
        return pd.DataFrame(rows, columns=columns)

    def _parts(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [f"Replication {self.replication} at {self.condition}"]
        if not self.frame.empty:
            parts.append(self.frame.dropna(axis="columns", how="all"))
        for method, fit in self.fits.items():
            for verb, texts in ("raised", fit.errors), ("warned", fit.warnings):
                if texts is not None and texts[0]:
                    parts.append(f"{method} {verb}:\n{texts[0]}")
        verdicts = {True: "as stored", False: "NOT AS STORED", None: "not stored"}
        said = {method: verdicts[self.as_stored.get(method)] for method in self.fits} | self.remarks
        lines = (f"{m}: {Status(fit.status[0])}, {said[m]}" for m, fit in self.fits.items())
        return [*parts, "\n".join(lines)]


def replay(
    folder: str | Path,
    *,
    only: Mapping[str, Any] | None = None,
    replication: int | None = None,
    first: str | None = None,
    methods: Sequence[str] = (),
    save: str | Path | None = None,
    design: Design | str | Path | None = None,
) -> Replay:
    """Regenerate one replication of a results folder: by default, the first that failed.

    Args:
        only: The levels of the condition, or of the conditions to search.
        replication: Its number, counted from 1.
        first: In place of a number, the first with this status, such as "improper".
        methods: The methods to search and to fit; all, by default.
        save: A .csv, .tsv or .parquet file for the data, written before any fit. It replaces
            only a file that simstudy wrote.
        design: The design, if its functions have moved, were defined in Python, or were not run
            into this folder by you.
    """
    if replication is not None and first is not None:
        raise InputError("give either a replication's number or a status to look for, not both")
    if save is not None and Path(save).suffix.lower() not in _FORMATS:
        raise InputError(f"{save}: the data can be saved as {', '.join(_FORMATS)}")
    opened = Folder(folder)
    candidates, methods = _matching(opened, only or {}, methods)
    rebuilt = design_of(opened, methods, design)
    if replication is None:
        planned, replication = _first(opened, candidates, methods, first or FAILED)
    else:
        planned = _the_one(candidates, replication)
    span = range(replication - 1, replication)
    methods = [method for method in methods if method in planned.replications] or methods
    with local_workers(rebuilt, here=True) as workers:
        is_remote = isinstance(workers, Processes)
        data = workers.tolerating(_data, planned.condition, span, save is not None, is_remote)
        if save is not None:
            outputs.save(save, _encoded(data, Path(save).suffix.lower()))
        fits = workers.tolerating(simulate, planned.condition, span, methods)
    [(_, stored)] = opened.read([planned])
    before = {
        method: estimates.take(numbers == span.start)
        for method, (numbers, estimates) in stored.items()
        if method in fits and span.start in numbers
    }
    as_stored, remarks = _verdicts(rebuilt, fits, before, revised(rebuilt, opened.plan))
    return Replay(planned.condition, replication, fits, as_stored, data, remarks)


def _verdicts(
    design: Design, fits: dict[str, Estimates], stored: dict[str, Estimates], older: list[str]
) -> tuple[dict[str, bool], dict[str, str]]:
    as_stored, remarks = {}, {}
    for name, before in stored.items():
        method, now = design.built_methods[name], fits[name]
        if name in older:
            remarks[name] = f"not compared, since it {REVISED}"
        elif not method.is_repeatable:
            remarks[name] = "not compared, since it is not repeatable"
        else:
            as_stored[name] = not differing(method, now, before)
            if as_stored[name] and differing(method, now, before, exactly=True):
                remarks[name] = _NEARLY
    return as_stored, remarks


def _matching(
    folder: Folder, only: Mapping[str, Any], methods: Sequence[str]
) -> tuple[list[PlannedCondition], list[str]]:
    """The conditions, and the variants of `methods`, at the levels that `only` keeps."""
    with located("only"):
        kept = restricted(folder.design["analysis"].get("factors", {}) | folder.factors, only)
    stored = stored_variants(folder.design)
    variants = {name: stored[name] for name in folder.methods}
    names = [name for name in named(variants, methods or variants) if stored[name].is_among(kept)]
    chosen = only.keys() & folder.factors.keys()
    matching = [c for c in folder.conditions if all(c.levels[f] in kept[f] for f in chosen)]
    if not matching or not names:
        raise InputError(f"only: {folder.path} has no condition with these levels")
    return matching, names


def _the_one(candidates: list[PlannedCondition], replication: int) -> PlannedCondition:
    planned = candidates[0]
    if undecided := [f for f in planned.levels if len({c.levels[f] for c in candidates}) > 1]:
        example = " ".join(f"--only {name}={planned.levels[name]}" for name in undecided)
        raise InputError(f"{len(candidates):,} conditions match; choose one, as with {example}")
    if not 1 <= replication <= (most := max(planned.replications.values())):
        raise InputError(f"replication: expected a number from 1 to {most:,}, not {replication}")
    return planned


def _first(
    folder: Folder, candidates: list[PlannedCondition], methods: list[str], wanted: str
) -> tuple[PlannedCondition, int]:
    """The first replication with this status. The footers tell which condition to read."""
    statuses: dict[str, list[Status]] = {
        str(status): [status] for status in Status if status != Status.OK
    }
    statuses[FAILED] = [status for status in Status if status > Status.IMPROPER]
    if wanted not in statuses:
        raise InputError(f"first: {unknown('status', wanted, statuses)}")
    names = set(map(str, statuses[wanted]))
    for planned in candidates:
        fingerprints = (f for method, f in planned.fingerprints.items() if method in methods)
        if any(names & s.flagged.keys() for f in fingerprints for s in folder.segments(f)):
            [(_, stored)] = folder.read([planned])
            found = [
                number
                for method, (numbers, estimates) in stored.items()
                if method in methods
                for number in numbers[np.isin(estimates.status, statuses[wanted])][:1]
            ]
            if found:
                return planned, int(min(found)) + 1
    raise InputError(
        f"no stored replication has the status '{wanted}'; choose one with --replication"
    )


def _data(
    design: Design, condition: Condition, span: range, needed: bool, is_remote: bool
) -> pd.DataFrame | None:
    try:
        data = draw(design, condition, span).frame(0)
    except InputError:  # the fits will show the generator's traceback
        if needed:
            raise
        return None
    if is_remote:
        for name in data.columns[data.dtypes == "O"]:
            data[name] = data[name].map(_portable)
    return data


def _portable(cell: Any) -> Any:
    """A class from a user's file exists only in the worker, so its objects come back as text."""
    return repr(cell) if is_from_files(cell) else cell


def _encoded(data: pd.DataFrame, suffix: str) -> bytes:
    if suffix == ".parquet":
        return data.rename(columns=str).to_parquet(index=False)
    separator = "\t" if suffix == ".tsv" else ","
    return data.to_csv(index=False, sep=separator, na_rep="NA", lineterminator="\n").encode()


def _rows(method: str, fit: Estimates) -> Iterator[dict[str, Any]]:
    shared = {"method": method, "status": str(Status(fit.status[0]))}
    for i, name in enumerate(fit.names):
        yield shared | {"estimand": name, "estimate": fit.estimate[0, i], "se": fit.se[0, i]}
    for name, test in fit.tests.items():
        numbers = {"statistic": test.statistic[0], "df": test.df[0], "p": test.p_value()[0]}
        yield shared | {"estimand": name} | numbers
