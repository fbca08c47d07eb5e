"""Check a run before any work: the design, its size, and what its results folder holds."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from simstudy.core import memory
from simstudy.core.errors import InputError, located
from simstudy.design import study
from simstudy.design.design import MAX_CONDITIONS, MAX_REPLICATIONS, Design
from simstudy.design.estimands import Estimands, estimands_at, warn_of_doubts
from simstudy.design.factors import Condition
from simstudy.design.study import Study
from simstudy.design.variants import named
from simstudy.execution import disk_space
from simstudy.execution.pickled_design import has_own_code
from simstudy.execution.recheck import recheck
from simstudy.execution.task import Chunk, missing
from simstudy.execution.workers import Workers
from simstudy.store import trust
from simstudy.store.folder import Folder
from simstudy.store.plan import Plan


def prepare(workers: Workers, only: Mapping[str, Any] | None) -> Study:
    """The design, checked at each condition that `only` keeps."""
    checked = _checked(workers, only)
    warn_of_doubts({id(found): found for found in checked.estimands}.values())
    return checked


def _checked(workers: Workers, only: Mapping[str, Any] | None) -> Study:
    """Users' code is tried in a worker. If that keeps crashing, the run will say where."""
    design = workers.design
    if not workers.own_code:
        return study.prepare(design, only, find=partial(workers.shared_out, study.estimands_of))
    for trial in True, False:
        with suppress(*workers.death):
            estimands = workers.tolerating(_estimands, only, trial)
            return Study(design, design.conditions(only), estimands)
    raise InputError(
        f"{design.name}: its code crashed every worker that checked it, before any replication"
    )


def _estimands(design: Design, only: Mapping[str, Any] | None, trial: bool) -> list[Estimands]:
    return study.prepare(design, only, trial).estimands


def results_path(design: Design, out: str | Path | None) -> Path:
    path = Path("results", design.name) if out is None else Path(out).expanduser()
    for place in [path, *path.parents]:
        if place.exists() and not place.is_dir():
            raise InputError(f"out: {place} is a file, and results go into a folder")
    return path


def rough_size(
    design: Design, only: Mapping[str, Any], shards: int
) -> tuple[int, Condition | None]:
    """The replications in a shard, and the first condition, without checking the grid."""
    try:
        factors = design.levels_kept(only)
        count = math.prod(map(len, factors.values()))
        if design.exclude or design.whens or count > MAX_CONDITIONS:
            kept = design.conditions(only)
            count, first = len(kept), kept[0]
        else:
            first = design.condition({name: levels[0] for name, levels in factors.items()})
    except InputError:  # `prepare` reports these, with their place
        return 0, None
    return count * design.replications // shards, first


def check_size(
    design: Design,
    path: Path,
    replications: int,
    first: Condition | None,
    summary_memory: float | None = None,
) -> None:
    """Refuse a run that is too large for the disk or the memory, by quick lower bounds.

    `summary_memory` is the limit where the summary will be made, if that is not here.
    """
    methods = len(design.methods_at(first)) if first else 1
    estimands, bytes_each = methods, 9 * methods
    if first and not has_own_code(design):
        with suppress(InputError):
            by_method = estimands_at(design, first).values()
            estimands = sum(not e.is_test for found in by_method for e in found.values())
            bytes_each = methods + 16 * estimands
    disk_space.check_lower_bound(path, replications, bytes_each)
    memory.require_for_plan(replications // design.replications, estimands)
    memory.require_for_summary(design.replications, estimands, summary_memory)


def open_request(
    workers: Workers,
    path: Path,
    only: Mapping[str, Any] | None,
    replications: Mapping[str, int],
    replace: Sequence[str],
) -> tuple[Folder, list[Chunk]]:
    """Check a design, alone and against the folder, and list all that it asks. Stores nothing."""
    with located("replace"):
        replace = named(workers.design.variants, replace)
    checked = prepare(workers, only)
    request = Plan.of(checked, replications, replace)
    for key, count in replications.items():
        if key not in request.conditions or not 1 <= count <= MAX_REPLICATIONS:
            raise InputError(
                f"replications: {key!r} = {count!r} is not a condition's key and count"
            )
    folder = Folder(path, request)
    if workers.own_code or replace:  # built-in code is rechecked only if there is work
        recheck(folder, workers)
    trust.grant(path, request)
    wanted = []
    for condition in checked.conditions:
        asked, stored = request.conditions[condition.key], folder.plan.conditions[condition.key]
        # A folder keeps its own fingerprints, which may be from another release.
        fingerprints = {m: stored.fingerprints[m] for m in asked.fingerprints}
        wanted.append(Chunk(condition, range(max(asked.replications.values())), fingerprints))
    return folder, wanted


def still_missing(folder: Folder, wanted: list[Chunk]) -> list[Chunk]:
    """What is not stored of `wanted`, or is stored in a damaged file."""
    folder.verify(f for chunk in wanted for f in chunk.fingerprints.values())
    if folder.foreign and not folder.replaces:
        warnings.warn(
            f"{len(folder.foreign)} files, such as {folder.foreign[0]}, are from another design "
            "and are left out",
            stacklevel=1,
        )
    return list(missing(folder, wanted))
