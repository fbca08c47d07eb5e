"""Fits of real data, beside lavaan's sem() and beside merely reading the file."""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import simstudy
from benchmarks.harness import ROOT, SIMSTUDY, Row, cpu_seconds, process, r_peer
from benchmarks.startup import LIBRARIES, libraries, quickest
from simstudy.core.sample import Rows, Sample

ABILITIES = "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9\n"
TESTS = [f"x{i}" for i in range(1, 10)]
SCALAR = {"group": "school", "equal": ["loadings", "intercepts"]}
ROLES = ["--indicators", "reading,writing,math", "--criterion", "gpa", "--test", "math"]
COHORTS = 320


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        folder = Path(name)
        yield from _files(folder)  # first, since a child's peak memory starts at its parent's
        yield from _single_fits(folder)
        yield from _batches(folder)


def _holzinger() -> pd.DataFrame:
    from semopy.examples import holzinger39

    return holzinger39.get_data()[["school", *TESTS]]


def _items(latents: int, each: int, groups: int, n: int) -> tuple[pd.DataFrame, str]:
    """Correlated latent variables with `each` indicators, and n cases in every group."""
    rng = np.random.default_rng(0)
    common = rng.normal(size=(groups * n, latents)) + rng.normal(size=(groups * n, 1)) / 2
    values = np.repeat(common, each, axis=1) + rng.normal(size=(groups * n, latents * each))
    data = pd.DataFrame(values).add_prefix("x").assign(school=np.repeat(range(groups), n))
    lines = (f"f{f} =~ {' + '.join(data.columns[f * each :][:each])}\n" for f in range(latents))
    return data, "".join(lines)


def _saved(folder: Path, data: pd.DataFrame, model: str) -> tuple[Path, Path]:
    data.to_csv(folder / "data.csv", index=False)
    (folder / "model.txt").write_text(model)
    return folder / "data.csv", folder / "model.txt"


def _in_r(options: dict[str, Any]) -> list[str]:
    renamed = {key.replace("equal", "group.equal"): value for key, value in options.items()}
    return [f"{k}={v if isinstance(v, str) else ','.join(v)}" for k, v in renamed.items()]


def _lavaan(folder: Path, data: pd.DataFrame, model: str, calls: int, options: Any) -> float:
    return r_peer("lavaan_fit.R", *_saved(folder, data, model), calls, *_in_r(options))["seconds"]


def _single_fits(folder: Path) -> Iterator[Row]:
    cases = {
        "Holzinger-Swineford, one group": (_holzinger(), ABILITIES, {}, 20, 10),
        "Holzinger-Swineford, scalar": (_holzinger(), ABILITIES, SCALAR, 10, 10),
        "3 indicators, n = 50": (*_items(1, 3, 1, 50), {}, 20, 10),
        "12 indicators, 10 groups, scalar": (*_items(2, 6, 10, 200), SCALAR, 1, 10),
        "40 indicators, 2 groups, scalar": (*_items(5, 8, 2, 1000), SCALAR, 1, 10),
    }
    for name, (data, model, options, calls, target) in cases.items():
        ours = cpu_seconds(lambda: simstudy.fit(data, model, **options))  # noqa: B023
        theirs = _lavaan(folder, data, model, calls, options)
        yield Row(f"One warm ML fit: {name}", ours, "lavaan's sem()", theirs, target)
    data, model = _saved(folder, _holzinger(), ABILITIES)
    scalar = ["--group", "school", "--equal", "loadings,intercepts"]
    ours = quickest(*SIMSTUDY, "fit", data, "--model", model, *scalar)
    peer = "Rscript", ROOT / "scripts/peers/lavaan_fit.R", data, model, 0, *_in_r(SCALAR)
    case = "`simstudy fit`, whole process: scalar"
    yield Row(case, ours, "Rscript with lavaan", quickest(*peer), 1)
    yield Row(case, ours, LIBRARIES, libraries())


def _resampled(missing: float) -> pd.DataFrame:
    """Bootstrap samples of Holzinger and Swineford's data, as cohorts."""
    rng, data = np.random.default_rng(0), _holzinger()
    drawn = data.iloc[rng.integers(len(data), size=COHORTS * len(data))].reset_index(drop=True)
    drawn[TESTS] = drawn[TESTS].mask(rng.random((len(drawn), len(TESTS))) < missing)
    return drawn.assign(cohort=np.repeat(range(COHORTS), len(data)))


def _batches(folder: Path) -> Iterator[Row]:
    cases = {
        "ML": ({}, 0.0, 300),
        "MLM": ({"estimator": "mlm"}, 0.0, 200),
        "FIML, 5% missing": ({"missing": "fiml"}, 0.05, 50),
    }
    for name, (options, missing, target) in cases.items():
        data = _resampled(missing)
        theirs = _lavaan(folder, data[data.cohort == 0], ABILITIES, 3, SCALAR | options)
        group = pd.factorize(data.school)[0].reshape(COHORTS, -1)
        rows = Rows(data[TESTS].to_numpy().reshape(COHORTS, -1, len(TESTS)).copy(), group)
        sample = Sample(tuple(TESTS), ("a", "b"), range(COHORTS), make_rows=lambda: rows)  # noqa: B023
        method = simstudy.ML(model=ABILITIES, equal=SCALAR["equal"], **options)
        works = {
            "as a study's method": lambda: method(sample),  # noqa: B023
            "by cohort": lambda: simstudy.fit(data, ABILITIES, by="cohort", **SCALAR, **options),  # noqa: B023
        }
        for how, work in works.items():
            case = f"A batch of the scalar model {how}, per fit: {name}"
            note = "with all indices of fit" if how == "by cohort" else ""
            yield Row(case, cpu_seconds(work) / COHORTS, "lavaan's sem()", theirs, target, note)


def _files(folder: Path) -> Iterator[Row]:
    path = folder / "cohorts.csv"
    simstudy.synthetic_cohorts(2).to_csv(path, index=False)
    command = [*SIMSTUDY, "mipi", path, *ROLES, "--group", "group"]
    process(*command)  # compile, if that is still to do
    for rows in (1_000_000, 4_000_000):
        cohorts = f"simstudy.synthetic_cohorts({rows // 2000})[:{rows}]"
        process(
            sys.executable, "-c", f"import simstudy; {cohorts}.to_csv({str(path)!r}, index=False)"
        )
        read = process(sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r})")
        for how, extra in {"": [], " by college": ["--by", "college"]}.items():
            used = process(*command, *extra)
            note = f"{used.megabytes:,.0f} MB against {read.megabytes:,.0f} MB"
            case = f"`simstudy mipi`{how}, whole process: {rows:,} rows of CSV"
            yield Row(case, used.cpu, "pandas.read_csv alone", read.cpu, None, note)
