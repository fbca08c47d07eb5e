"""Run a design: compute what its results folder lacks, then summarise the folder."""

import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.core.errors import InputError, unknown
from simstudy.design.design import MAX_REPLICATIONS, Design
from simstudy.design.files import load_design
from simstudy.execution import chunks, disk_space, memory_needs, shards
from simstudy.execution.chunks import Chunk
from simstudy.execution.machine import usable_cpus
from simstudy.execution.preflight import prepare
from simstudy.execution.recheck import recheck
from simstudy.execution.scheduler import Incomplete, WorkersKeepDying, fill, workers_for
from simstudy.execution.task import has_own_code
from simstudy.execution.workers import Workers
from simstudy.store import trust
from simstudy.store.folder import Folder
from simstudy.store.plan import Plan

if TYPE_CHECKING:
    from simstudy.performance.summary import Summary

MAX_WORKERS = 1024


def run(
    design: Design | str | Path,
    out: str | Path | None = None,
    *,
    replications: int | Mapping[str, int] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    only: Mapping[str, Any] | None = None,
    shard: str | tuple[int, int] | None = None,
    scheduler: Any = None,
    replace: Sequence[str] = (),
    progress: bool = True,
) -> "Summary | None":
    """Compute what the folder `out` lacks of a design, and summarise everything in it.

    Args:
        design: A Design, the path of a design file, or the name of a shipped design.
        out: The results folder; `results/<name>` by default.
        replications: In place of the design's: one number, or numbers by condition key.
        seed: In place of the design's.
        workers: The number of processes; by default, the CPUs that this process may use.
        only: The levels to keep of some factors, as in `{"n": [250, 500]}`.
        shard: "I/N" computes only the I-th of N parts of equal cost, counted from 1.
        scheduler: A Dask Client, cluster or scheduler address, in place of local workers.
        replace: Methods that have changed, whose stored estimates are to be discarded.
        progress: Whether to show progress on standard error.

    Returns:
        The summary, which is also in `summary.parquet`. A shard returns None while the
        folder is incomplete. Results depend on none of `workers`, `shard` and `scheduler`.

    Raises:
        Incomplete: After the summary is written, if something that was asked for is missing.
    """
    by_condition = replications if isinstance(replications, Mapping) else {}
    overall = None if isinstance(replications, Mapping) else replications
    design = load_design(design).replace(replications=overall, seed=seed)
    path, count = results_path(design, out), worker_count(workers)
    number, parts = (1, 1) if shard is None else shards.parse_shard(shard)
    size, first = disk_space.foreseen(design, only or {}, parts)
    with workers_for(design, count, scheduler, here=workers == 1) as pool:
        if first and not Folder.has_requests(path):
            pool.expect(size, first)
        if scheduler is None:
            need = memory_needs.of_design(design, only, path)
            pool.slots = memory_needs.workers_that_fit(need, pool.slots)
        # A shard's estimates may be summarised on another machine.
        disk_space.check_design(path, design, size, first, math.inf if parts > 1 else None)
        folder, wanted = open_request(design, path, only, by_condition, replace, pool)
        if parts > 1:
            wanted = shards.deal(design, wanted, parts)[number - 1]
        todo = still_missing(folder, wanted)
        if progress:
            print(_opening(design, wanted, todo), file=sys.stderr)
        fatal = fill(folder, todo, pool, progress)
        del folder, wanted  # a large plan is read again for the summary
        summary = None
        if _is_to_be_summarised(path, shard is not None, bool(fatal)):
            from simstudy.performance.summarize import summarize

            summary = summarize(path, mapper=pool.map)
    if fatal:
        raise WorkersKeepDying(fatal)
    if summary is None or summary.partial:
        _check_stored(path, todo)
    return summary


def _is_to_be_summarised(path: Path, is_shard: bool, has_fatal: bool) -> bool:
    if not Folder.has_requests(path):
        return False
    if not is_shard and not has_fatal:
        return True
    folder = Folder(path)
    counts = [
        (folder.stored(planned, method), count)
        for planned in folder.conditions
        for method, count in planned.replications.items()
    ]
    return all(have == want for have, want in counts) if is_shard else any(n for n, _ in counts)


def _check_stored(path: Path, todo: list[Chunk]) -> None:
    """Whatever has become of them, results that are not in the folder are no success."""
    folder = Folder(path, quiet=True)
    if lost := list(chunks.missing(folder, todo)):
        raise Incomplete(
            f"{chunks.size(lost):,} replications were computed but are not in {path}, such as "
            f"{lost[0]}. Were its files moved or deleted? The same command computes them again."
        )


def results_path(design: Design, out: str | Path | None) -> Path:
    path = Path("results", design.name) if out is None else Path(out).expanduser()
    for place in [path, *path.parents]:
        if place.exists() and not place.is_dir():
            raise InputError(f"out: {place} is a file, and results go into a folder")
    return path


def worker_count(workers: int | None) -> int:
    """None, and -1 as in joblib, mean all the CPUs that may be used."""
    if workers is None or workers == -1:
        return usable_cpus()
    if not isinstance(workers, Integral) or not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"workers: expected a number from 1 to {MAX_WORKERS:,}, not {workers!r}")
    return workers


def open_request(
    design: Design,
    path: Path,
    only: Mapping[str, Any] | None,
    replications: Mapping[str, int],
    replace: Sequence[str],
    workers: Workers | None = None,
) -> tuple[Folder, list[Chunk]]:
    """Check a design, alone and against the folder, and list all that it asks. Writes nothing."""
    replace = [replace] if isinstance(replace, str) else replace
    for name in set(replace) - design.methods.keys():
        raise InputError(f"replace: {unknown('method', name, design.methods)}")
    with nullcontext(workers) if workers else workers_for(design, 1) as workers:
        request = Plan.of(prepare(workers, only), replications, replace)
        for key, count in replications.items():
            if key not in request.conditions or not 1 <= count <= MAX_REPLICATIONS:
                raise InputError(
                    f"replications: {key!r} = {count!r} is not a condition's key and count"
                )
        folder = Folder(path, request)
        if has_own_code(design) or replace:  # built-in code is rechecked only if there is work
            recheck(folder, workers)
    trust.grant(path, request)
    stored = folder.plan.conditions
    return folder, [chunks.whole(asked, stored[key]) for key, asked in request.conditions.items()]


def still_missing(folder: Folder, wanted: list[Chunk]) -> list[Chunk]:
    """What is not stored of `wanted`, or is stored in a damaged file."""
    folder.verify(f for chunk in wanted for f in chunk.fingerprints.values())
    if folder.foreign and not folder.replaces:
        warnings.warn(
            f"{len(folder.foreign)} files, such as {folder.foreign[0]}, are from another design "
            "and are left out",
            stacklevel=1,
        )
    return list(chunks.missing(folder, wanted))


def _opening(design: Design, wanted: list[Chunk], todo: list[Chunk]) -> str:
    asked, left = chunks.size(wanted), chunks.size(todo)
    if not left:
        return f"{design.name}: all {asked:,} replications are already stored."
    stored = f"; {asked - left:,} are already stored" if left < asked else ""
    return f"{design.name}: {left:,} replications to run{stored}."
