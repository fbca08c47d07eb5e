"""Cold and warm starts."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import SIMSTUDY, Row, process

ONE_CONDITION = [f"--only={level}" for level in ("n=500", "p=.3", "rxx=.7", "d_kappa=0")]
COLD_SECONDS = 20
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


def quickest(*command: object) -> float:
    return min(process(*command).cpu for _ in range(5))


def cold_and_warm(method: str) -> list[float]:
    """The CPU seconds of a run with an empty cache, and of the next."""
    with TemporaryDirectory() as scratch:
        (items := Path(scratch, "items.toml")).write_text(f"{ITEMS}[methods.{method}]\n")
        design = ["mipi", "--replications=10", *ONE_CONDITION] if method == "ml" else [items]
        run = [*SIMSTUDY, "run", *design, "--out"]
        return [process(*run, f"{scratch}/{i}", SIMSTUDY_CACHE=scratch).cpu for i in (1, 2)]


def measure() -> Iterator[Row]:
    pandas = quickest(sys.executable, "-c", "import pandas")
    yield Row("`simstudy --help`", quickest(*SIMSTUDY, "--help"), "importing pandas", pandas, 1)
    lavaan = quickest("Rscript", "-e", "library(lavaan)")
    for method in "ml", "wls", "mml":
        cold, warm = cold_and_warm(method)
        case = f"A small `{method}` study"
        yield Row(f"{case}, the first ever: it compiles", cold, "the limit", COLD_SECONDS, 1)
        yield Row(f"{case}, warm", warm, "starting R with lavaan", lavaan)
    yield Row(
        "`simstudy check mipi`",
        quickest(*SIMSTUDY, "check", "mipi"),
        "starting R with lavaan",
        lavaan,
    )
