"""Robust ML and FIML for as many variables as a questionnaire has, and ML for many groups."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import simstudy
from benchmarks import _problems
from benchmarks._problems import Case, Problem, Shape
from benchmarks.harness import Row, r_peer

LATENTS, CASES, MISSING = 10, 1000, 0.05
FITS = [  # the variables, the options and the target
    (50, {"estimator": "MLR"}, 10),
    (40, {"missing": "fiml"}, 20),
    (100, {"estimator": "MLM"}, 1),
    (100, {"estimator": "MLMV"}, 1),
]
LARGEST = [
    Problem(Case("MLR", "sem", {"estimator": "mlr"}), Shape(100, 1, CASES)),
    Problem(
        Case("FIML, 5% missing", "sem", {"missing": "fiml"}, missing=True), Shape(100, 1, CASES)
    ),
    Problem(Case("ML, one estimand", "sem", {"estimands": ["f0=~x1"]}), Shape(30, 200, 200)),
]
PATIENCE = 25  # CPU seconds, after which lavaan is stopped


def measure() -> Iterator[Row]:
    yield from _largest()
    yield from _questionnaires()


def _largest() -> Iterator[Row]:
    with TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        for problem in LARGEST:
            (variables, groups, n), folder = problem.shape, Path(name)
            problem._replace(shape=Shape(30, min(groups, 2), CASES)).alone(
                folder
            )()  # loads kernels
            ours = _problems.ours(partial(problem.alone, folder))
            theirs = _problems.theirs(problem, folder, PATIENCE)
            size = f"n = {n:,}" if groups == 1 else f"{groups} groups of {n}"
            case = f"One fit of {variables} variables, {size}: {problem.case.name}"
            baseline = "lavaan's sem()" + ("" if theirs.finished else ", at least")
            note = f"{ours.peak:.0f} MB at most; the target is 1 GB"
            yield Row(case, ours.seconds, baseline, theirs.seconds, 1, note)


def _questionnaires() -> Iterator[Row]:
    with TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        data_file, model_file = Path(name, "data.csv"), Path(name, "model.txt")
        for variables, options, target in FITS:
            rate = MISSING if "missing" in options else 0
            simstudy.fit(*_questionnaire(30, rate), **options)  # loads the kernels
            data, model = _questionnaire(variables, rate)
            began = time.process_time()
            simstudy.fit(data, model, **options)
            ours = time.process_time() - began
            data.to_csv(data_file, index=False)
            model_file.write_text(model)
            words = [f"{key}={value}" for key, value in options.items()]
            theirs = r_peer("lavaan_once.R", data_file, model_file, *words)["seconds"]
            kind = options.get("estimator", "FIML, 5% missing")
            case = f"One fit of {variables} variables, n = {CASES:,}: {kind}"
            yield Row(case, ours, "lavaan's sem()", theirs, target, "ours with all indices of fit")


def _questionnaire(variables: int, missing: float) -> tuple[pd.DataFrame, str]:
    """Indicators of correlated latent variables, with heavy tails."""
    rng, each = np.random.default_rng(0), variables // LATENTS
    common = rng.normal(size=(CASES, LATENTS)) + rng.normal(size=(CASES, 1)) / 2
    values = np.repeat(common, each, axis=1) + rng.standard_t(10, (CASES, variables))
    data = pd.DataFrame(values).add_prefix("x").mask(rng.random(values.shape) < missing)
    lines = (f"f{f} =~ {' + '.join(data.columns[f * each :][:each])}\n" for f in range(LATENTS))
    return data, "".join(lines)
