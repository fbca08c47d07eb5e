"""The paper's whole grid beside tuned lavaan, from start-up to the summary."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import SIMSTUDY, Row, process, r_peer

REPLICATIONS = 3**7 * 5000


def lavaan_seconds() -> float:
    return r_peer("lavaan_tuned.R", 300)["cpu_ms_per_replication"] / 1000


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        process(*SIMSTUDY, "run", "mipi", "--replications", 1, "--out", f"{scratch}/compile")
    call = "import sys, simstudy; simstudy.run('mipi', sys.argv[1], workers=1)"
    for way, command in {
        "command line, one core": [*SIMSTUDY, "run", "mipi", "--workers=1", "--out"],
        "Python, one core": [sys.executable, "-c", call],
        "command line, two cores": [*SIMSTUDY, "run", "mipi", "--workers=2", "--out"],
    }.items():
        with TemporaryDirectory() as scratch:
            before, used, after = lavaan_seconds(), process(*command, scratch), lavaan_seconds()
            sizes = [path.stat().st_size for path in Path(scratch).rglob("*") if path.is_file()]
        note = f"{used.wall:.0f} s in all; {used.megabytes:.0f} MB a process; "
        note += f"{sum(sizes) / 1e9:.2f} GB in {len(sizes):,} files"
        case = f"`mipi`, a replication, {way}"
        yield Row(case, used.cpu / REPLICATIONS, "tuned lavaan", min(before, after), 7000, note)
