"""Refuse a run whose estimates would not fit on the disk."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from simstudy.core.errors import InputError
from simstudy.core.memory import in_bytes
from simstudy.execution.task import Chunk, total_replications
from simstudy.store.parquet import ESTIMATES


def free_bytes(path: Path) -> int:
    """The free space on the disk that holds `path`, or that would."""
    path = path.absolute()
    return shutil.disk_usage(next(p for p in [path, *path.parents] if p.exists())).free


def check_chunks(path: Path, chunks: list[Chunk], bytes_each: Mapping[str, float]) -> None:
    """`bytes_each` is per replication, for the methods that have been tried."""
    untried = min(bytes_each.values())
    needed = sum(
        len(c.replications) * bytes_each.get(m, untried) for c in chunks for m in c.fingerprints
    )
    _check(path, total_replications(chunks), needed, "about")


def check_lower_bound(path: Path, replications: int, bytes_each: int) -> None:
    """What the folder already holds takes no more space."""
    if replications * bytes_each > free_bytes(path):
        stored = sum(file.stat().st_size for file in path.glob(f"{ESTIMATES}/*/*.parquet"))
        _check(path, replications, replications * bytes_each - stored, "at least")


def _check(path: Path, replications: int, needed: float, roughly: str) -> None:
    if needed > (free := free_bytes(path)):
        raise InputError(
            f"{replications:,} replications need {roughly} {in_bytes(needed)}, but the disk of "
            f"{path} has {in_bytes(free)} free. Ask for fewer replications or conditions, or put "
            "the results elsewhere with --out."
        )
