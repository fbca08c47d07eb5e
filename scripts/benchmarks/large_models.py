"""Robust ML and FIML for as many variables as a questionnaire has, beside lavaan's sem()."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import simstudy
from benchmarks.harness import Row, r_peer

LATENTS, CASES, MISSING = 10, 1000, 0.05
FITS = [  # the variables, the options and the target
    (50, {"estimator": "MLR"}, 10),
    (40, {"missing": "fiml"}, 20),
    (100, {"estimator": "MLM"}, 1),
    (100, {"estimator": "MLMV"}, 1),
]


def measure() -> Iterator[Row]:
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
