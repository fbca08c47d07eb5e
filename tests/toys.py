"""A tiny population and method, for tests of running and storing."""

import os
import sys
import time
import tomllib
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simstudy import Design, Estimates, Sample, Status, run
from simstudy.core.estimates import Test as ModelTest
from simstudy.core.interfaces import Estimand, Generator, Method, Population
from simstudy.core.sample import Rows
from simstudy.store.folder import Folder


@dataclass(frozen=True, kw_only=True)
class _Normal(Generator):
    def draw(self, streams, replications):
        values = np.array([streams.rng("data", r).normal(size=self.sizes) for r in replications])
        rows = Rows(values[:, :, None] + self.true["mu"], np.zeros(values.shape, int))
        return Sample(("x",), replications=replications, make_rows=lambda: rows)


class Normal(Population):
    """`n` draws about `mu`."""

    def names(self):
        return {"n", "mu"}

    def at(self, values):
        return _Normal(variables=("x",), sizes=(values["n"],), true={"mu": values["mu"]})


class Mean(Method):
    """The mean, which does not converge if the first value is above `limit`."""

    shrink: float = 1.0
    limit: float = 2.0
    log: str = ""  # a file that gets a line for each replication fitted
    sleep: float = 0.0
    fatal: tuple[int, ...] = ()  # replications that end the process, where n is 5

    def identity(self):
        return {"shrink": self.shrink, "limit": self.limit}

    def estimands_in(self, generator, values):
        return {"mu": Estimand(generator.true["mu"])}

    def __call__(self, sample):
        if sample.values["n"] == 5 and {*self.fatal} & {*sample.replications}:
            os._exit(1)
        time.sleep(self.sleep * len(sample))
        if self.log:
            with Path(self.log).open("a") as log:
                log.writelines(f"{sample.values['n']} {r}\n" for r in sample.replications)
        x = sample.rows(["x"]).values
        estimate, se = self.shrink * x.mean(1), x.std(1, ddof=1) / np.sqrt(x.shape[1])
        status = np.where(x[:, 0, 0] > self.limit, Status.NOT_CONVERGED, Status.OK).astype("i1")
        tests = {"zero": ModelTest((estimate / se)[:, 0] ** 2, np.ones(len(x)))}
        return Estimates(("mu",), estimate, se, status, tests=tests)


def toy(**changes):
    fields = {
        "name": "toy",
        "seed": 1,
        "replications": 40,
        "factors": {"n": [5, 20], "size": [0, 0.5]},
        "derived": {"mu": "2 * size"},
        "population": Normal(),
        "methods": {"mean": Mean()},
    }
    return Design(**fields | changes)


def contents(path):
    """Every stored number, as bytes, by condition, method and column."""
    return {
        (str(planned.condition), method, key): values.tobytes()
        for planned, by_method in Folder(path).read()
        for method, (numbers, estimates) in by_method.items()
        for key, values in (estimates.columns() | {"replication": numbers}).items()
    }


def snapshot(path):
    """Every file below `path`, with its bytes."""
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


SIMSTUDY = [sys.executable, "-m", "simstudy"]
THOROUGH = bool(os.environ.get("SIMSTUDY_THOROUGH"))  # set by scripts/checks/clusters.py

_STUDY = '''
seed = 7
replications = {replications}
[factors]
n = [60, 120]
b = [0, 0.3]
[population]
size = "n"
model = """
f =~ 1*x1 + 0.8*x2 + 0.9*x3
f ~~ 1*f
x1 ~~ 0.6*x1
x2 ~~ 0.6*x2
x3 ~~ 0.6*x3
y ~ b*f
y ~~ 1*y
"""
[analysis]
model = """
f =~ x1 + x2 + x3
y ~ b*f
slope := b
"""
[methods.ml]
[methods.sums]
use = "sums.py:slope"
'''
_SUMS = """
import os, time
import numpy as np

def slope(data, rng):
    time.sleep(float(os.environ.get("NAP", 0)))
    x = data.to_numpy()[rng.integers(len(data), size=len(data))]
    return {"slope": np.polyfit(x[:, :3].mean(1), x[:, 3], 1)[0]}
"""


def study_file(folder, replications=60):
    """A design with ML and a user's method, which sleeps for $NAP seconds in each replication."""
    (folder / "sums.py").write_text(_SUMS)
    (folder / "study.toml").write_text(_STUDY.format(replications=replications))
    return folder / "study.toml"


def expected(design, folder, **choices):
    """The contents of an undisturbed run in this process."""
    with chdir(design.parent):
        run(
            Design(**tomllib.loads(design.read_text())),
            folder,
            workers=1,
            progress=False,
            **choices,
        )
    return contents(folder)


def eventually(condition, seconds=60):
    """Wait until `condition()` is true, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def pieces(folder):
    return sorted(Path(folder).glob("estimates/*/*.parquet"))
