"""ROC fits against JAGS, pROC and ordinal::clm, on the same data."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import simstudy
from benchmarks.harness import ROOT, SIMSTUDY, Row, cpu_seconds, r_peer
from benchmarks.startup import LIBRARIES, libraries, quickest
from simstudy.design.design import draw
from simstudy.real_data.roc.people import Columns, scores_of

# In each of four chains, for both samplers: enough that JAGS's start-up does not count against it.
DRAWS = {"one": 50_000, "two": 2000, "ordinal": 10_000}
BAYESIAN = {
    "one": ("One-level", "binormal", "ID", None, None),
    "two": ("Two-level", "binormal", "ID", "gender", "cluster"),
    "ordinal": ("Ordinal", "ordinal", "rank_sci", None, None),
}


def _sample(n: int, reps: int, clusters: int = 5) -> simstudy.Sample:
    """People like those of the BROCA paper."""
    scores = {
        "ID": {"a": {"f": 0.55, "m": 0.23}, "b": 0.92, "mean": 134, "sd": 38},
        "rank_sci": {"a": 0.42, "b": 0.84, "thresholds": [-0.98, -0.41, 0.03, 0.49, 1.05]},
    }
    population = {"use": "binormal", "groups": {"f": n // 2, "m": n // 2}, "prevalence": 0.44}
    design = simstudy.Design(
        seed=1,
        replications=reps,
        population=population | {"clusters": clusters, "scores": scores},
        methods={"roc": {"method": "empirical", "score": "ID"}},
    )
    return draw(design, design.conditions()[0], range(reps))


def _saved(sample: simstudy.Sample, path: Path) -> pd.DataFrame:
    table = sample.frame(0).astype({"status": int, "cluster": int, "rank_sci": int})
    table["gender"] = table.pop("group").cat.codes
    table.to_csv(path, index=False)
    return table


def _sampler(model: str, path: Path, n: int, clusters: int, target: float | None) -> Iterator[Row]:
    """Set-up, warm-up and drawing, over the least bulk ESS of a, b, AUC and c."""
    label, method, score, group, cluster = BAYESIAN[model]
    table = _saved(_sample(n, 1, clusters), path)
    columns = Columns("status", [score], group, cluster, None, None, [])
    roc = simstudy.ROC(score=columns.formulas, method=method, bayes=True, clusters=cluster)
    _, data, _ = scores_of(table, columns, roc, 0)
    options = {"group": group, "cluster": cluster, "bayes": True, "draws": DRAWS[model]}

    def sample() -> object:
        with np.errstate(all="ignore"):
            return roc.posterior(replace(data)).draw_with_areas(0, DRAWS[model])

    draws = simstudy.roc(table, "status", score, method, **options).draws
    reported = [x for name, x in draws.items() if name.partition("[")[0] in ("a", "b", "auc", "c")]
    ess = array_stats.ess(np.stack(reported)).min()
    jags = r_peer("roc_jags.R", path, model, "stats", DRAWS[model])["seconds"]
    size = f"{n:,} people" + f" in {clusters} clusters" * bool(cluster)
    baseline = "JAGS on sufficient statistics"
    yield Row(
        f"{label} posterior, {size}",
        cpu_seconds(sample) / ess,
        baseline,
        jags,
        target,
        "per effective draw",
    )
    if target:
        whole = cpu_seconds(lambda: simstudy.roc(table, "status", score, method, **options))
        note = "also checks, summaries and tests, which JAGS's time leaves out"
        yield Row("The same through `simstudy.roc`", whole / ess, baseline, jags, None, note)


def _frequentist(path: Path, n: int, targets: tuple[float | None, float | None]) -> Iterator[Row]:
    sample = _sample(n, min(5000, max(1, 250_000 // n)))  # a batch as large as a run makes
    table = _saved(sample, path)
    peers = r_peer("roc_frequentist.R", path)
    cases = [
        ("AUC with DeLong", "empirical", "ID", "pROC", peers["proc"]),
        ("Ordinal ML from rows", "ordinal", "rank_sci", "`clm` on ready counts", peers["clm"]),
    ]
    for (label, method, score, *peer), target in zip(cases, targets, strict=True):
        roc = simstudy.ROC(score=score, method=method, by_group=False)
        seconds = cpu_seconds(lambda roc=roc: roc(sample)) / len(sample)
        yield Row(f"{label}, n = {n:,}, batched", seconds, *peer, target, "per data set")
    if targets[0]:
        seconds = cpu_seconds(lambda: simstudy.roc(table, "status", "ID"))
        yield Row(f"`simstudy.roc`, one AUC, n = {n:,}", seconds, "pROC", peers["proc"], 1)


def _command(path: Path, n: int, runs: int) -> Row:
    _saved(_sample(n, 1), path)
    command = *SIMSTUDY, "roc", path, "--status", "status", "--score", "ID"
    peer = quickest("Rscript", ROOT / "scripts/peers/roc_once.R", path, runs=runs)
    case, ours = f"`simstudy roc`, a file of {n:,} rows", quickest(*command, runs=runs)
    return Row(case, ours, "Rscript with pROC", peer, 1, "whole process")


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "people.csv")
        for model in BAYESIAN:
            yield from _sampler(model, path, 1930, 5, 10)
        yield from _sampler("two", path, 180, 30, None)
        yield from _sampler("ordinal", path, 40, 5, None)
        yield from _frequentist(path, 1000, (10, 100))
        for n in (50, 200_000):
            yield from _frequentist(path, n, (None, None))
        yield (small := _command(path, 100, 5))
        yield Row(small.case, small.ours, LIBRARIES, libraries(), None, small.note)
        yield _command(path, 1_000_000, 1)
