"""Run a design: compute what its results folder lacks, then summarise the folder."""

import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.design.design import Design
from simstudy.design.files import load_design
from simstudy.execution import memory_needs, shards
from simstudy.execution.preflight import (
    check_size,
    open_request,
    results_path,
    rough_size,
    still_missing,
)
from simstudy.execution.scheduler import Incomplete, WorkersKeepDying, fill
from simstudy.execution.task import Chunk, missing, total_replications
from simstudy.execution.workers import Workers, local_workers, worker_count
from simstudy.store.folder import Folder

if TYPE_CHECKING:
    from simstudy.performance.summary import Summary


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
    size, first = rough_size(design, only or {}, parts)
    if scheduler is None:
        pool = local_workers(design, count, here=workers == 1)
    else:
        from simstudy.execution.dask_workers import DaskWorkers

        pool = DaskWorkers(design, scheduler)
    with pool:
        if first and not Folder.has_requests(path):
            pool.expect(size, first)
        if scheduler is None:
            need = pool.delegated(memory_needs.of_design, only, path)
            pool.slots = memory_needs.workers_that_fit(need, pool.slots)
        # A shard's estimates may be summarised on another machine.
        pool.delegated(check_size, path, size, first, math.inf if parts > 1 else None)
        folder, wanted = open_request(pool, path, only, by_condition, replace)
        if parts > 1:
            wanted = shards.deal(design, wanted, parts)[number - 1]
        todo = still_missing(folder, wanted)
        if progress:
            print(_opening(design, wanted, todo), file=sys.stderr)
        fatal = fill(folder, todo, pool, progress)
        del folder, wanted  # a large plan is read again for the summary
        summary = None
        if _is_to_be_summarised(path, shard is not None, bool(fatal)):
            summary = _summarised(path, pool)
    if fatal:
        raise WorkersKeepDying(fatal)
    if summary is None or summary.partial:
        _check_stored(path, todo)
    return summary


def _summarised(path: Path, pool: Workers) -> "Summary":
    # These are slow to import, and workers and unfinished shards need none of them.
    from simstudy.performance.folder_summary import summarize_folder
    from simstudy.performance.measures import SummaryChoices
    from simstudy.performance.summary import renew

    renew(summary := summarize_folder(path, SummaryChoices(), pool.map), path)
    return summary


def _is_to_be_summarised(path: Path, is_shard: bool, has_fatal: bool) -> bool:
    """A shard waits for the whole folder. A run with fatal replications needs some results."""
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
    """Raise if results were computed but are not in the folder."""
    folder = Folder(path, quiet=True)
    if lost := list(missing(folder, todo)):
        raise Incomplete(
            f"{total_replications(lost):,} replications were computed but are not in {path}, "
            f"such as {lost[0]}. Were its files moved or deleted? The same command computes them "
            "again."
        )


def _opening(design: Design, wanted: list[Chunk], todo: list[Chunk]) -> str:
    asked, left = total_replications(wanted), total_replications(todo)
    if not left:
        return f"{design.name}: all {asked:,} replications are already stored."
    stored = f"; {asked - left:,} are already stored" if left < asked else ""
    return f"{design.name}: {left:,} replications to run{stored}."
