"""Refuse a run whose estimates would not fit on the disk, or its plan or summary in memory."""

import math
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy.core import memory
from simstudy.core.errors import InputError
from simstudy.core.memory import in_bytes
from simstudy.design.design import MAX_CONDITIONS, Design
from simstudy.design.estimands import estimands_at
from simstudy.design.factors import Condition, restricted
from simstudy.execution.chunks import Chunk, size
from simstudy.execution.task import has_own_code
from simstudy.store.parquet import ESTIMATES


def free_bytes(path: Path) -> int:
    """The free space on the disk that holds `path`, or that would."""
    path = path.absolute()
    return shutil.disk_usage(next(p for p in [path, *path.parents] if p.exists())).free


def check_chunks(path: Path, chunks: Iterable[Chunk], bytes_each: Mapping[str, float]) -> None:
    """`bytes_each` is per replication, for the methods that have been tried."""
    chunks, typical = list(chunks), min(bytes_each.values())
    needed = sum(
        len(g.replications) * bytes_each.get(m, typical) for g in chunks for m in g.fingerprints
    )
    _check(path, size(chunks), needed, "about")


def foreseen(design: Design, only: Mapping[str, Any], shards: int) -> tuple[int, Condition | None]:
    """The replications in a shard, and the first condition, without checking the grid."""
    try:
        factors = restricted(design.levels, only)
        count = math.prod(map(len, factors.values()))
        if design.exclude or count > MAX_CONDITIONS:
            kept = design.conditions(only)
            count, first = len(kept), kept[0]
        else:
            first = design.condition({name: levels[0] for name, levels in factors.items()})
    except InputError:  # `prepare` reports these, with their place
        return 0, None
    return count * design.replications // shards, first


def check_design(
    path: Path,
    design: Design,
    replications: int,
    first: Condition | None,
    summary_memory: float | None = None,
) -> None:
    """Refuse by bounds that take no time, since checking a huge grid's conditions takes long.

    `summary_memory` is the limit where the summary will be made, if that is not here.
    """
    estimands, bytes_each = len(design.methods), 9 * len(design.methods)
    if first and not has_own_code(design):
        with suppress(InputError):
            by_method = estimands_at(design, first).values()
            estimands = sum(not aim.is_test for found in by_method for aim in found.values())
            bytes_each = len(design.methods) + 16 * estimands
    if replications * bytes_each > free_bytes(path):
        stored = sum(file.stat().st_size for file in path.glob(f"{ESTIMATES}/*/*.parquet"))
        _check(path, replications, replications * bytes_each - stored, "at least")
    memory.require_for_plan(replications // design.replications, estimands)
    memory.require_for_summary(design.replications, estimands, summary_memory)


def _check(path: Path, replications: int, needed: float, roughly: str) -> None:
    if needed > (free := free_bytes(path)):
        raise InputError(
            f"{replications:,} replications need {roughly} {in_bytes(needed)}, but the disk of "
            f"{path} has {in_bytes(free)} free. Ask for fewer replications or conditions, or put "
            "the results elsewhere with --out."
        )
