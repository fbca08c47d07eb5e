"""WLSMV as a whole process, in a study and on real data, beside lavaan."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import simstudy
from benchmarks.harness import SIMSTUDY, Row, Usage, cpu_seconds, process, r_peer

CUTS = [-1.645, -0.643, 0.643, 1.645]
REPLICATIONS = 50_000


def _run(folder: Path, items: int, replications: int) -> Usage:
    """Draw, fit and store, with every parameter as an estimand."""
    design = folder / "study.toml"
    design.write_text(
        f"""seed = 1
        replications = {replications}
        population.size = 500
        population.model = "f =~ 0.7*x{{1:{items}}}; f ~~ 1*f"
        population.standardized = true
        population.ordinal.thresholds = {CUTS}
        analysis.model = "f =~ x{{1:{items}}}"
        methods.wls.std_lv = true
        """
    )
    out = folder / f"{items}-{replications}"
    return process(*SIMSTUDY, "run", design, "--workers", 1, "--out", out)


def _studies(folder: Path) -> Iterator[Row]:
    _run(folder, 10, 10)  # compiles
    used, lavaan = _run(folder, 10, REPLICATIONS), r_peer("lavaan_wlsmv.R")["seconds"]
    case = f"WLSMV, 10 five-point items, 500 cases: one of {REPLICATIONS:,} replications"
    note = f"whole process; with 20 items it takes {_run(folder, 20, 2000).megabytes:.0f} MB"
    yield Row(case, used.cpu / REPLICATIONS, "lavaan", lavaan, 400, note)


def _real_data(folder: Path) -> Iterator[Row]:
    rng, data, model = np.random.default_rng(0), folder / "data.csv", folder / "model.txt"
    latent = 0.8 * rng.normal(size=(1000, 4)) + 0.6 * rng.normal(size=(1000, 1))
    responses = 0.7 * latent.repeat(10, axis=1) + 0.71 * rng.normal(size=(1000, 40))
    items = pd.DataFrame(np.searchsorted(CUTS, responses)).add_prefix("x")
    items.assign(group=np.repeat([1, 2], 500)).to_csv(data, index=False)
    lines = (f"f{k} =~ {' + '.join(items.columns[10 * k :][:10])}\n" for k in range(4))
    model.write_text("".join(lines))
    options = ["--estimator", "wlsmv", "--group", "group", "--equal", "thresholds,loadings"]
    command = [*SIMSTUDY, "fit", data, "--model", model, *options]
    process(*command)  # compiles
    lavaan, case = r_peer("lavaan_ordinal_fit.R", data, model), "WLSMV, 40 items, two groups of 500"
    yield Row(f"{case}: `fit`, whole process", process(*command).cpu, "lavaan", lavaan["process"])
    given = {"ordered": "all", "group": "group", "equal": ["thresholds", "loadings"]}
    frame, names = pd.read_csv(data), (f"f{k}_" for k in count())

    def fit() -> None:  # new names, so that nothing is remembered of the model
        simstudy.fit(frame, model.read_text().replace("f", next(names)), method="wls", **given)

    yield Row(f"{case}: one fit", cpu_seconds(fit), "lavaan", lavaan["fit"], 10)


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        yield from _studies(Path(scratch))
        yield from _real_data(Path(scratch))
