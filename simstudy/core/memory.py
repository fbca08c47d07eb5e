"""The memory that can be used here, and the refusal of work that needs more.

Each estimate of a need is a little below what was measured, so nothing that fits is refused.
`scripts/checks/memory.py` repeats the measurements.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from simstudy.core.errors import InputError

MEBIBYTE = 2**20  # Slurm's unit
NUMBER_BYTES = 8
NEGLIGIBLE_BYTES = 100_000_000
PROCESS_BYTES = 100_000_000  # Python and the libraries, before any work

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_GROWTH_ON_READING = {".csv": 2, ".tsv": 2, ".dat": 2, ".txt": 2}


class Need(NamedTuple):
    """The bytes that the largest part of some work takes, and what to say if they are too many."""

    size: float = 0
    work: str = ""
    cure: str = ""

    def require(self, limit: float | None = None) -> None:
        if self.size:
            require(self.size, self.work, self.cure, limit)


def in_bytes(count: float) -> str:
    from tqdm import tqdm

    return f"{tqdm.format_sizeof(count)}B".replace(".0B", "B")


def shared_limit() -> int:
    """The most bytes that this process and its workers could have, if nothing else ran."""
    return min(filter(None, [_machine_limit(_MEMBERSHIP, _CGROUPS), _slurm_grant()]))


def process_limit() -> int:
    """The most bytes that one process could have, which `ulimit` may lower."""
    limits = [shared_limit()]
    if sys.platform == "linux":
        import resource

        limits += [resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def require(needed: float, work: str, cure: str, limit: float | None = None) -> None:
    """Refuse `work` if it needs more bytes than `limit`, which is by default a process's here."""
    limit, needed = limit or process_limit(), needed + PROCESS_BYTES
    if needed > limit:
        raise InputError(
            f"{work} needs at least {in_bytes(needed)} of memory, but {in_bytes(limit)} can be "
            f"used. {cure}, or run it with more memory."
        )


def require_for_file(path: Path) -> None:
    """A data file is read whole."""
    needed = path.stat().st_size * _GROWTH_ON_READING.get(path.suffix.lower(), 1)
    require(needed, "reading this file", "Save only the rows and columns that you use")


def require_for_summary(replications: int, estimands: int, limit: float | None = None) -> None:
    """One condition's estimates, over all of its methods, are summarised together."""
    work = f"summarising {replications:,} replications of a condition"
    cure = "Ask for fewer replications or estimands"
    require(replications * (64 + 16 * estimands), work, cure, limit)


def require_for_plan(conditions: int, estimands: int) -> None:
    """Every condition's true values and summary are held at once."""
    work, cure = f"a grid of {conditions:,} conditions", "Run parts of it into separate folders"
    require(conditions * (2000 + 500 * estimands), work, f"{cure} with --only")


def shortage(error: MemoryError) -> str:
    """The message for memory that runs out despite these checks."""
    return (
        f"there is not enough memory{f' ({error})' if str(error) else ''}; "
        f"{in_bytes(process_limit())} can be used. Whatever a run has stored is safe. Try "
        "fewer --workers, smaller data or models, or more memory."
    )


def _slurm_grant() -> int:
    """The bytes granted on this node, or 0."""
    per_node, per_cpu, cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return MEBIBYTE * (per_node or per_cpu * cpus)


@cache
def _machine_limit(membership: Path, cgroups: Path) -> int:
    """Read once, since every small fit asks for it."""
    import psutil

    return min(filter(None, [psutil.virtual_memory().total, *_cgroup_limits(membership, cgroups)]))


def _cgroup_limits(membership: Path, cgroups: Path) -> Iterator[int]:
    """The limits of this process's control group and of those above it, on Linux."""
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 names no controllers; version 1 has a tree for each.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            if (limit := _text(cgroups / controllers / folder / name).strip()).isdigit():
                yield int(limit)


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8")
    return ""
