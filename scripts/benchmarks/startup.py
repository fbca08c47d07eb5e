"""Cold and warm starts."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import SIMSTUDY, Row, process

ONE_CONDITION = [f"--only={level}" for level in ("n=500", "p=.3", "rxx=.7", "d_kappa=0")]
COLD_SECONDS = 20
LIBRARIES = "importing its libraries"
ITEMS = """
seed = 1
replications = 10
[population]
size = 300
model = "f =~ 1*x{1:6}; f ~~ 1*f"
ordinal = { link = "logit", thresholds = [-1, 0, 1] }
[analysis]
model = "f =~ x{1:6}"
"""


def quickest(*command: object, runs: int = 5) -> float:
    """The least CPU time of some runs, after the first of which the bytecode is cached."""
    return min(process(*command, PYTHONDONTWRITEBYTECODE="").cpu for _ in range(runs))


def libraries() -> float:
    """What any command that estimates must import, without garbage collections."""
    imports = "import click, numba, pandas, pydantic.main, scipy.special"
    return quickest(sys.executable, "-c", f"import gc; gc.disable(); {imports}; gc.freeze()")


def cold_and_warm(method: str) -> tuple[float, float]:
    """The CPU seconds of a run with an empty cache, and the least of the next three."""
    with TemporaryDirectory() as scratch:
        (items := Path(scratch, "items.toml")).write_text(f"{ITEMS}[methods.{method}]\n")
        design = ["mipi", "--replications=10", *ONE_CONDITION] if method == "ml" else [items]
        run = [*SIMSTUDY, "run", *design, "--out"]
        settings = {"SIMSTUDY_CACHE": scratch, "PYTHONDONTWRITEBYTECODE": ""}
        cold, *warm = (process(*run, f"{scratch}/{i}", **settings) for i in range(4))
    return cold.cpu, min(each.cpu for each in warm)


def measure() -> Iterator[Row]:
    pandas = quickest(sys.executable, "-c", "import pandas")
    yield Row("`simstudy --help`", quickest(*SIMSTUDY, "--help"), "importing pandas", pandas, 1)
    floor = libraries()
    for method in "ml", "wls", "mml":
        cold, warm = cold_and_warm(method)
        case = f"A small `{method}` study"
        yield Row(f"{case}, the first ever: it compiles", cold, "the limit", COLD_SECONDS, 1)
        yield Row(f"{case}, warm", warm, LIBRARIES, floor)
    yield Row("`simstudy check mipi`", quickest(*SIMSTUDY, "check", "mipi"), LIBRARIES, floor)
