"""lavaan's constrained fits and score tests, and our methods for the same models."""

import json

import numpy as np
import pandas as pd

from sem_cases import ml_options, sample_of
from simstudy import ML, WLS
from simstudy.core.sample import ONE_GROUP, Moments, Sample
from support import DATA

EXPECTED = json.loads((DATA / "constraints/expected.json").read_text())
FITS = EXPECTED["fits"]
ROWS = pd.read_csv(DATA / "sem_assorted/data.csv")
ROWS = ROWS.assign(
    **{f"o{j}": np.digitize(ROWS[f"x{j}"] - j, [-0.7005, 0.4005]) + 1 for j in range(1, 9)}
)
POOLED, GROUPED = sample_of(ROWS.drop(columns="G")), sample_of(ROWS, "G", ["a", "b", "c"])
TWO = "f =~ x1 + a*x2 + b*x3 + c*x4; h =~ x5 + d*x6 + e*x8"


def method_of(fit):
    """Our method for one of lavaan's fits, and its sample."""
    given = fit["options"] or {}
    options = ml_options(fit) | {"model": fit["model"], "std_lv": "std.lv" in given}
    if "ordered" in given or given.get("estimator") == "GLS":
        items = {name: ROWS[name] for name in ROWS if name[0] == "o" and name in fit["model"]}
        method = WLS(
            **{key: options[key] for key in ("model", "equal")},
            **{
                key: given[key].lower() for key in ("estimator", "parameterization") if key in given
            },
            ordered=list(items),
        ).knowing(items)
    else:
        method = ML(**options, bounds="variances" if "bounds" in given else None)
    return method, GROUPED if "group" in given else POOLED


def frame(columns):
    """One of the reference's tables, indexed by our names if it lists parameters."""
    table = pd.DataFrame({key: np.atleast_1d(column) for key, column in columns.items()})
    if "op" not in table:
        return table
    names = [
        row.lhs if row.op == ":=" else name_of(row.lhs, row.op, row.rhs, row.group)
        for row in table.itertuples()
    ]
    return table.set_index(pd.Index(names))


def name_of(lhs, op, rhs, group):
    return f"{lhs}{op}{rhs}" + (f".g{group}" if group > 1 else "")


def normal_sample(names, covariances, n, reps, seed):
    """Data sets of n cases in each group, with zero means and these `covariances`."""
    rng, p = np.random.default_rng(seed), len(names)
    rows = rng.normal(size=(reps, len(covariances), n, p)) @ np.linalg.cholesky(covariances).mT
    centred = rows - rows.mean(axis=2, keepdims=True)
    moments = Moments(
        np.full(rows.shape[:2], float(n)), rows.mean(axis=2), centred.mT @ centred / n
    )
    groups = tuple("abcdef"[: len(covariances)]) if len(covariances) > 1 else ONE_GROUP
    return Sample(tuple(names), groups, range(reps), known_moments=moments)


def one_factor(loadings):
    return np.outer(loadings, loadings) + np.diag(1 - np.square(loadings))
