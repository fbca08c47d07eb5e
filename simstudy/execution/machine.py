"""What this machine offers a run."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from tqdm import tqdm

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
MEBIBYTE = 2**20  # Slurm's unit


def in_bytes(count: float) -> str:
    return f"{tqdm.format_sizeof(count)}B".replace(".0B", "B")


def usable_cpus() -> int:
    """The CPUs that this process is bound to and has a quota for, up to Slurm's grant."""
    from joblib import cpu_count

    return min(cpu_count(), _granted_cpus() or cpu_count())


def usable_memory() -> int:
    """The most bytes that this process and its workers could have, if nothing else ran."""
    per_cpu = _granted("SLURM_MEM_PER_CPU") * (_granted_cpus() or 1)
    granted = MEBIBYTE * (_granted("SLURM_MEM_PER_NODE") or per_cpu)
    return min(filter(None, [psutil.virtual_memory().total, granted, *_cgroup_limits()]))


def process_memory() -> int:
    """The most bytes that one process could have, which `ulimit` may lower."""
    limits = [usable_memory()]
    if psutil.LINUX:
        limits += [psutil.Process().rlimit(r)[0] for r in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def out_of_memory(error: MemoryError) -> str:
    """What to say of a shortage that was not foreseen."""
    return (
        f"there is not enough memory{f' ({error})' if str(error) else ''}; "
        f"{in_bytes(process_memory())} can be used here. Whatever a run has stored is safe. Try "
        "fewer --workers, smaller data or models, or a machine with more memory."
    )


def _granted(variable: str) -> int:
    """The number in one of Slurm's variables, or 0."""
    value = os.environ.get(variable, "")
    return int(value) if value.isdigit() else 0


def _granted_cpus() -> int:
    return _granted("SLURM_CPUS_PER_TASK") or _granted("SLURM_CPUS_ON_NODE")


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control group and of those above it, on Linux."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 names no controllers; version 1 has a tree for each.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            if (limit := _text(_CGROUPS / controllers / folder / name).strip()).isdigit():
                yield int(limit)


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8")
    return ""
