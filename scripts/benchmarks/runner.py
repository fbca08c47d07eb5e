"""How a run scales with workers, replications and conditions, and what resuming costs."""

import shutil
import sys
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
ONE = [*SLICE, *(f"--only=d_{name}=0" for name in ("kappa", "tau2", "beta0", "beta1"))]
IN_PROPORTION = 0.9
SERIAL_SHARE = 0.015
CONDITION_SECONDS = 1.6e-3 / 3
# The command line, which then writes its own CPU time, without its workers', to a file.
TIMED = """
import pathlib, sys, time
from simstudy.cli import main
main(sys.argv[2:], standalone_mode=False)
pathlib.Path(sys.argv[1]).write_text(str(time.process_time()))
"""


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        _run(out, MIPI, *SLICE, "--replications=10")  # compiles, if need be
        yield from _workers(out)
        yield from _more_replications(out)
        yield from _more_conditions(out)
        yield _long_condition(out)
        yield from _small_runs(out)
        yield _writing(out)


def _run(out: Path, *arguments: object) -> Usage:
    shutil.rmtree(out, ignore_errors=True)
    return process(sys.executable, "-c", TIMED, _own_time(out), "run", *arguments, "--out", out)


def _own_time(out: Path) -> Path:
    return out.with_name("seconds")


def _peak(usage: Usage) -> str:
    return f"{usage.megabytes:.0f} MB in the largest process"


def _workers(out: Path) -> Iterator[Row]:
    runs = [_run(out, MIPI, "--workers", workers) for workers in (1, 2, 1, 2)]
    one, two = (min(runs[i::2], key=lambda usage: usage.wall) for i in (0, 1))
    sizes = [file.stat().st_size for file in out.rglob("*") if file.is_file()]
    note = f"wall time, the better of two runs each; {_peak(two)}; "
    note += f"{sum(sizes) / 1e9:.2f} GB in {len(sizes)} files"
    yield Row("The paper's grid, two workers", two.wall, "one worker", one.wall, 1.8, note)
    parent, case = float(_own_time(out).read_text()), "Its parent process, in CPU time"
    note = f"{parent / runs[-1].cpu:.1%}; the target is {SERIAL_SHARE:.1%}"
    yield Row(case, parent, "all processes", runs[-1].cpu, 1 / SERIAL_SHARE, note)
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
    yield _summarising(out, "those 21,870 conditions", more, 760)
    usual, more = (_run(out, d, "--replications=1", "--workers=1") for d in (MIPI, larger))
    each, case = (more.cpu - usual.cpu) / (9 * 2187), "One more condition, of one replication"
    yield Row(case, each, "the target", CONDITION_SECONDS, 1, "checked, run, stored, summarised")


def _long_condition(out: Path) -> Row:
    run = _run(out, MIPI, *ONE, "--replications=1000000")
    return _summarising(out, "a million replications of one condition", run, 1400)


def _summarising(out: Path, what: str, run: Usage, limit: int) -> Row:
    (out / "summary.parquet").unlink()
    used = process(*SIMSTUDY, "summarize", out)
    note = f"{used.megabytes:.0f} MB, and {run.megabytes:.0f} MB for the whole run; "
    note += f"the target is well under {limit:,}"
    return Row(f"`summarize` of {what}", used.cpu, "their run", run.cpu, note=note)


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
