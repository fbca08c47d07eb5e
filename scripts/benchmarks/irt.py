"""Item response models by marginal ML, with standard errors, beside mirt."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import simstudy
from benchmarks.harness import SIMSTUDY, Row, cpu_seconds, process, r_peer
from simstudy.execution.simulate import simulate


class Shape(NamedTuple):
    groups: int
    latent: int
    items: int
    categories: int
    n: int  # in each group

    def __str__(self) -> str:
        kind = "2PL" if self.categories == 2 else f"graded, {self.categories} categories"
        cases = f"{self.groups} × {self.n:,} cases"  # noqa: RUF001
        return f"{kind}, {self.items} items, {cases}" + ", two latent variables" * (self.latent > 1)


SHAPES = [
    Shape(1, 1, 5, 2, 50),
    Shape(1, 1, 20, 5, 1000),
    Shape(1, 1, 100, 2, 1000),
    Shape(1, 1, 10, 2, 1_000_000),
    Shape(5, 1, 10, 2, 200),
    Shape(1, 2, 12, 3, 500),
]


def write_design(path: Path, shape: Shape) -> Path:
    """The population of mirt_model.R. Several groups share their items' parameters."""
    groups, latent, p, categories, n = shape
    slopes = np.linspace(0.5, 1.1, p)
    order = np.argsort(np.arange(1, p + 1) % 3, kind="stable")
    shifts = np.linspace(-1, 1, p)[order] / (categories - 1)
    cuts = [NormalDist().inv_cdf(k / categories) for k in range(1, categories)]
    truth = [f"f{k} ~~ 1*f{k}" for k in range(latent)] + ["f0 ~~ 0.5*f1"] * (latent - 1)
    for j in range(p):
        thresholds = (f"{1.7 * (cut - shifts[j]):.3f}*t{k + 1}" for k, cut in enumerate(cuts))
        truth += [f"f{j % latent} =~ {1.7 * slopes[j]:.3f}*x{j}; x{j} | {' + '.join(thresholds)}"]
    path.write_text(
        f"""seed = 1
        replications = 10
        population.groups = {groups}
        population.size = {n}
        population.model = "{"; ".join(truth)}"
        population.ordinal.link = "logit"
        analysis.model = "{"; ".join(f"f{j % latent} =~ x{j}" for j in range(p))}"
        methods.mml = {{ std_lv = true, equal = {["loadings", "thresholds"] * (groups > 1)} }}
        """
    )
    return path


def _study(path: Path) -> Iterator[Row]:
    shape, reps = Shape(1, 1, 20, 2, 1000), 3000
    run = *SIMSTUDY, "run", write_design(path, shape), "--workers", 1
    process(*run, "--out", path.with_name("warm"))
    used = process(*run, "--replications", reps, "--out", path.with_name("timed"))
    mirt = r_peer("mirt_model.R", *shape, 3)["seconds"]
    case, note = f"{shape}: a replication, whole process", f"{used.megabytes:.0f} MB a process"
    yield Row(case, used.cpu / reps, "mirt", mirt, 50, note)


def _fits(path: Path) -> Iterator[Row]:
    for shape in SHAPES:
        mirt = r_peer("mirt_model.R", *shape, 1)["seconds"]
        design = simstudy.load_design(write_design(path, shape))
        for reps in (1, 50) if shape.items * shape.n < 50_000 else (1,):
            work = partial(simulate, design, design.conditions()[0], range(reps), ["mml"])
            case = f"{shape}: {'alone' if reps == 1 else 'in a batch'}"
            yield Row(case, cpu_seconds(work) / reps, "mirt", mirt, 1)


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        yield from _study(Path(scratch, "irt.toml"))
        yield from _fits(Path(scratch, "irt.toml"))
