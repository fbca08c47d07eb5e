"""The same R functions, run by simstudy and by SimDesign."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import ROOT, SIMSTUDY, Row, process

PEERS = ROOT / "scripts/peers"
DESIGN = """
seed = 1
replications = {replications}
factors.mu = {levels}
population.use = "r_functions.R:{study}_generate"
methods.mine.use = "r_functions.R:{study}_analyse"
"""
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
CONDITIONS = 2


def measure() -> Iterator[Row]:
    bare = _each(partial(_in_r, "trivial", "bare"), 50_000)
    ours, theirs = (_each(partial(run, "trivial"), 15_000) for run in (_ours, _in_r))
    case = "Trivial R generator and method: overhead per replication"
    yield Row(case, ours - bare, "SimDesign", theirs - bare, 1 / 5, "Python's and R's CPU together")
    ours, theirs = (run("lavaan", replications=500) for run in (_ours, _in_r))
    case = "lavaan in an R function, 1,000 replications: the whole command"
    yield Row(case, ours, "SimDesign", theirs, 1 / 1.05, "with the start-up of both")


def _each(run: Callable[..., float], replications: int) -> float:
    """CPU seconds per replication, without those of starting up."""
    few = 10
    spent = run(replications=replications) - run(replications=few)
    return spent / CONDITIONS / (replications - few)


def _ours(study: str, replications: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(PEERS / "r_functions.R", folder)
        levels = [*range(1, CONDITIONS + 1)]
        design = Path(folder, "study.toml")
        design.write_text(DESIGN.format(study=study, levels=levels, replications=replications))
        return process(*SIMSTUDY, "run", design, "--out", f"{folder}/out", "--workers", 1).cpu


def _in_r(study: str, *more: str, replications: int) -> float:
    scripts = PEERS / "simdesign_functions.R", PEERS / "r_functions.R"
    return process("Rscript", *scripts, study, CONDITIONS, replications, *more, **ONE_THREAD).cpu
