"""Alignment beside lavaan with sirt, and Mantel-Haenszel and logistic regression beside R's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import NormalDist
from tempfile import TemporaryDirectory

import simstudy
from benchmarks.harness import SIMSTUDY, Row, cpu_seconds, process, r_peer
from simstudy.execution.simulate import simulate

# Groups, items, cases in a group, categories (0 for continuous items).
HEADLINE = (30, 6, 200, 0)
ALIGNMENT_SHAPES = [(2, 6, 200, 0), (10, 20, 500, 0), (5, 10, 500, 4)]
MATCHING_SHAPES = [(2, 6, 100, 2), (2, 40, 2000, 2), (2, 12, 500, 5), (30, 10, 200, 2)]
_REPLICATIONS = 1000
_BATCH = 32
_DESIGN = '''
seed = 1
replications = {replications}

[population]
groups = {groups}
size = {n}
{ordinal}
model = """
f =~ 0.7*x{{1:{items}}}
x{{i}} ~~ 0.5*x{{i}}  for i in 1:{items}
x2 ~ (0.4*(group - 4*floor(group/4) == 2))*1
f ~ (0.2*(group - 3*floor(group/3) - 1))*1
f ~~ (1 + 0.2*(group - 2*floor(group/2)))*f
"""

[methods.dif]
model = "f =~ x{{1:{items}}}"
strategy = "{strategy}"
purify = false
'''


def _write(folder: str, strategy: str, shape: tuple[int, ...]) -> Path:
    groups, items, n, categories = shape
    cuts = [NormalDist().inv_cdf(k / categories) for k in range(1, categories)]
    ordinal = f"ordinal.thresholds = {cuts}" if cuts else ""
    sizes = {"replications": _REPLICATIONS, "groups": groups, "items": items, "n": n}
    path = Path(folder, "design.toml")
    path.write_text(_DESIGN.format(strategy=strategy, ordinal=ordinal, **sizes))
    return path


def _case(strategy: str, shape: tuple[int, ...], how: str) -> str:
    groups, items, n, categories = shape
    kind = f" of {categories} categories" if categories else ""
    return f"{strategy}, {groups} × {n:,} cases, {items} items{kind}, {how}"  # noqa: RUF001


def _whole_process(folder: str) -> Row:
    """R's time is its start-up, and 1,000 times that of a replication."""
    design, peer = _write(folder, "alignment", HEADLINE), r_peer("sirt_alignment.R", *HEADLINE, 5)
    run = [*SIMSTUDY, "run", design, "--workers", 1, "--out"]
    process(*run, Path(folder, "warm"), "--replications", 2)
    ours = process(*run, Path(folder, "timed")).cpu
    case = _case("alignment", HEADLINE, f"{_REPLICATIONS:,} replications, whole process")
    return Row(case, ours, "lavaan and sirt", peer["start"] + _REPLICATIONS * peer["seconds"], 100)


def rows(folder: str, strategy: str, shape: tuple[int, ...], name: str, r: float) -> Iterator[Row]:
    design = simstudy.load_design(_write(folder, strategy, shape))
    for reps, how in (1, "alone"), (_BATCH, "in a batch"):
        work = partial(simulate, design, design.conditions()[0], range(reps))
        yield Row(_case(strategy, shape, how), cpu_seconds(work, 0.2) / reps, name, r, 1)


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        yield _whole_process(folder)
        for shape in ALIGNMENT_SHAPES:
            seconds = r_peer("sirt_alignment.R", *shape, 0.5)["seconds"]
            yield from rows(folder, "alignment", shape, "lavaan and sirt", seconds)
        for shape in MATCHING_SHAPES:
            peer = r_peer("matching.R", *shape, 0.3)
            yield from rows(folder, "mh", shape, "mantelhaen.test", peer["mh"])
            yield from rows(folder, "logistic", shape, "glm.fit or polr", peer["logistic"])
