"""The backward search of the shipped design jung-yoon, beside the same loop in lavaan."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import ROOT, SIMSTUDY, Row, process, r_peer

REPLICATIONS = 100_000  # of each of three conditions


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        design = Path(scratch, "backward.toml")
        design.write_text(
            (ROOT / "designs/jung-yoon.toml").read_text().split("[methods.forward]")[0]
        )
        run = *SIMSTUDY, "run", design, "--workers", 1
        process(*run, "--replications", 10, "--out", Path(scratch, "warm"))
        used = process(*run, "--replications", REPLICATIONS, "--out", Path(scratch, "timed"))
    lavaan = r_peer("lavaan_backward.R", 20)["seconds"]
    case = "Backward search for biased loadings (jung-yoon): a replication, whole process"
    note = f"{3 * REPLICATIONS:,} replications"
    yield Row(case, used.cpu / (3 * REPLICATIONS), "lavaan", lavaan, 2000, note)
