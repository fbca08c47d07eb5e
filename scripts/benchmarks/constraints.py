"""Constrained fits, modification indices and a backward search, beside lavaan."""

import warnings
from collections.abc import Iterator
from math import isclose
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import simstudy
from benchmarks.harness import Row, cpu_seconds, r_peer
from benchmarks.real_data import SCALAR, _holzinger, _items, _lavaan, _saved
from simstudy.core.sample import Rows, Sample
from simstudy.sem.releases import named
from simstudy.sem.score_tests import modification_indices
from simstudy.sem.ties import Ties

LABELLED = "f =~ x1 + a*x2 + b*x3\ng =~ x4 + c*x5 + d*x6\nh =~ x7 + e*x8 + x9\n"
BATCH, SEARCHED_IN_R = 1000, 8


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        yield from _fits(Path(name))
        yield from _modification_indices(Path(name))
        yield _backward_search(Path(name))


def _fits(folder: Path) -> Iterator[Row]:
    wide, wide_model = _items(5, 8, 1, 1000)
    wide_model = wide_model.replace("x1 ", "a*x1 ").replace("x9 ", "b*x9 ")
    cases = {
        "9 variables, linear": (_holzinger(), LABELLED + "a + b == c"),
        "9 variables, non-linear": (_holzinger(), LABELLED + "a*c == b*d\ne > a + c"),
        "40 variables, non-linear": (wide, wide_model + "a*b == 0.9"),
    }
    for name, (data, model) in cases.items():
        theirs = _lavaan(folder, data, model, 1, {})
        ours = cpu_seconds(lambda: simstudy.fit(data, model))  # noqa: B023
        yield Row(f"One warm constrained fit: {name}", ours, "lavaan's sem()", theirs, 1)
        if len(data.columns) < 20:
            values = data.drop(columns="school")
            drawn = np.random.default_rng(0).integers(len(data), size=(BATCH, len(data)))
            sample = _sample(values.to_numpy()[drawn], np.zeros_like(drawn), tuple(values))
            method = simstudy.ML(model=model)
            ours = cpu_seconds(lambda: method(sample)) / BATCH  # noqa: B023
            yield Row(
                f"A batch of constrained fits, per fit: {name}", ours, "lavaan's sem()", theirs, 1
            )


def _sample(values: np.ndarray, group: np.ndarray, names: tuple[str, ...]) -> Sample:
    rows, groups = Rows(values, group), tuple(map(str, range(group.max() + 1)))
    return Sample(names, groups, range(len(values)), make_rows=lambda: rows)


def _modification_indices(folder: Path) -> Iterator[Row]:
    for latents, each, groups in (3, 3, 1), (6, 8, 1), (2, 4, 20):
        data, model = _items(latents, each, groups, 400)
        options, column = (SCALAR, ["school"]) if groups > 1 else ({}, [])
        theirs = r_peer("lavaan_constraints.R", "modindices", *_saved(folder, data, model), *column)
        fit = simstudy.fit(data, model, **options)
        given = fit.method, fit.solved, fit.data.only_sample()
        assert isclose(fit.modindices.mi.sum(), theirs["total"], rel_tol=1e-3)
        ours = cpu_seconds(lambda: modification_indices(*given))  # noqa: B023
        case = f"Modification indices: {latents * each} variables, {groups} group(s)"
        yield Row(case, ours, "lavaan's modindices()", theirs["seconds"], 1)


def _backward_search(folder: Path) -> Row:
    """Jung and Yoon's (2016) design: two of six loadings are .5, not .7, in the second group."""
    rng, names = np.random.default_rng(0), tuple(f"x{i}" for i in range(1, 7))
    group = np.tile(np.repeat([0, 1], 250), (BATCH, 1))
    loadings = np.array([[0.7] * 6, [0.7, 0.5, 0.7, 0.5, 0.7, 0.7]])[group]
    latent = rng.normal(0.2 * group, np.sqrt(1 + 0.3 * group))
    values = 1 + loadings * latent[..., None] + rng.normal(0, 0.3**0.5, loadings.shape)
    method = simstudy.ML(model=f"f =~ {' + '.join(names)}", equal=SCALAR["equal"])
    release = named(method.table(2), tuple(f"f=~{name}.g2" for name in names[1:]))

    def search() -> np.ndarray:
        solved = method.solve(sample := _sample(values, group, names), ())
        ties = Ties.of(method.objective(solved, sample), release)
        theta, held, reps = (
            ties.larger.theta(solved.theta),
            np.ones((BATCH, 5), bool),
            np.arange(BATCH),
        )
        while len(reps):
            theta[reps] = ties.fit(theta, held, reps).theta
            statistics = np.nan_to_num(ties.scorer(theta, held, reps).singly().plain)
            is_significant = statistics.max(axis=1) > 3.841459
            reps = reps[is_significant]
            held[reps, statistics[is_significant].argmax(axis=1)] = False
        return held

    data = pd.DataFrame(values[:SEARCHED_IN_R].reshape(-1, 6), columns=list(names))
    data = data.assign(group=group[:SEARCHED_IN_R].ravel(), cohort=data.index // group.shape[1])
    theirs = r_peer("lavaan_constraints.R", "backward", *_saved(folder, data, method.model))
    assert (~search()[:SEARCHED_IN_R]).sum() == theirs["steps"]
    case = "A backward search by score tests, per replication: 6 items, 2 groups"
    return Row(case, cpu_seconds(search) / BATCH, "the same loop in lavaan", theirs["seconds"], 1)
