"""How a run scales with workers, replications and conditions, and what resuming costs."""

import shutil
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

import simstudy
from benchmarks.harness import ROOT, SIMSTUDY, Row, Usage, cpu_seconds, process
from simstudy.execution.simulate import simulate
from simstudy.store import parquet
from simstudy.store.folder import save

MIPI = ROOT / "designs/mipi.toml"
SLICE = ["--only=n=500", "--only=p=0.3", "--only=rxx=0.7"]  # 81 conditions
IN_PROPORTION = 0.9


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        _run(out, MIPI, *SLICE, "--replications=10")  # compiles, if need be
        yield from _workers(out)
        yield from _more_replications(out)
        yield from _more_conditions(out)
        yield from _small_runs(out)
        yield _writing(out)


def _run(out: Path, *arguments: object) -> Usage:
    shutil.rmtree(out, ignore_errors=True)
    return process(*SIMSTUDY, "run", *arguments, "--out", out)


def _peak(usage: Usage) -> str:
    return f"{usage.megabytes:.0f} MB in the largest process"


def _workers(out: Path) -> Iterator[Row]:
    runs = [_run(out, MIPI, "--workers", workers) for workers in (1, 2, 1, 2)]
    one, two = (min(runs[i::2], key=lambda usage: usage.wall) for i in (0, 1))
    sizes = [file.stat().st_size for file in out.rglob("*") if file.is_file()]
    note = f"wall time, the better of two runs each; {_peak(two)}; "
    note += f"{sum(sizes) / 1e9:.2f} GB in {len(sizes)} files"
    yield Row("The paper's grid, two workers", two.wall, "one worker", one.wall, 1.8, note)
    again = process(*SIMSTUDY, "run", MIPI, "--out", out, "--workers=2")
    note = "verifies every file and summarises again"
    yield Row("The same command again", again.cpu, "the first run", two.cpu, note=note)
    status = process(*SIMSTUDY, "status", out)
    yield Row("`status` of that folder", status.cpu, "the first run", two.cpu)


def _more_replications(out: Path) -> Iterator[Row]:
    usual, more = (_run(out, MIPI, *SLICE, "--replications", count) for count in (5000, 50_000))
    case = "Ten times the replications, on 81 of the conditions"
    yield Row(case, more.cpu, "10 runs of 5,000", 10 * usual.cpu, IN_PROPORTION, _peak(more))


def _more_conditions(out: Path) -> Iterator[Row]:
    text, levels = MIPI.read_text(), tomllib.loads(MIPI.read_text())["factors"]["n"]
    larger = out.with_name("larger.toml")
    larger.write_text(text.replace(f"n = {levels}", f"n = {[*range(250, 1750, 50)]}"))
    usual, more = (_run(out, design, "--replications=100") for design in (MIPI, larger))
    case = "Ten times the conditions (21,870), at 100 replications"
    yield Row(case, more.cpu, "10 runs of 2,187", 10 * usual.cpu, IN_PROPORTION, _peak(more))


def _small_runs(out: Path) -> Iterator[Row]:
    design = simstudy.load_design(MIPI)
    only = {name: levels[0] for name, levels in design.levels.items()}

    def seconds(workers: int) -> float:
        shutil.rmtree(out, ignore_errors=True)
        began = time.perf_counter()
        simstudy.run(design, out, only=only, replications=1000, workers=workers, progress=False)
        return time.perf_counter() - began

    one, eight = (min(seconds(workers) for _ in range(5)) for workers in (1, 8))
    case = "One condition of 1,000 from Python, eight workers allowed"
    yield Row(case, eight, "one worker", one, note="wall time; no process is started")


def _writing(out: Path) -> Row:
    design, count = simstudy.load_design(MIPI), 5000
    conditions = design.conditions()[:10]

    def fit() -> list[parquet.SegmentEstimates]:
        return [
            parquet.SegmentEstimates(method, condition.levels, "", range(count), estimates)
            for condition in conditions
            for method, estimates in simulate(design, condition, range(count)).items()
        ]

    def write() -> None:
        shutil.rmtree(out, ignore_errors=True)
        save(out, parquet.encode(results))

    results, each = fit(), count * len(conditions)
    writing, fitting = cpu_seconds(write) / each, cpu_seconds(fit) / each
    return Row("Storing one replication of the paper's", writing, "drawing and fitting it", fitting)
