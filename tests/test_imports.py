"""A command imports only what it uses."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

COMMAND = """
import contextlib, io, sys
from simstudy.cli import main
with contextlib.redirect_stdout(io.StringIO()):
    main(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""
UNUSED = {
    "simstudy.design",
    "simstudy.execution",
    "simstudy.sem.mml",
    "simstudy.sem.sam",
    "simstudy.sem.tsls",
    "simstudy.sem.wls",
    "numba.np.arraymath",  # which only compiling needs
    "numba.np.arrayobj",
    "bs4",
    "joblib",
    "matplotlib",
    "pyarrow.parquet",
    "scipy.linalg",
    "scipy.stats",
    "tqdm",
}


@pytest.mark.parametrize(
    ("words", "foreign"),
    [
        (["fit", "--model", "y ~ x"], "simstudy.roc_models"),
        (["roc", "--status", "ill", "--score", "x"], "simstudy.sem"),
    ],
)
def test_a_warm_command_imports_no_other_estimator_and_no_compiler(tmp_path, words, foreign):
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    pd.DataFrame({"x": x, "y": y, "ill": y > 0}).to_csv(path := tmp_path / "data.csv", index=False)

    def imported():
        command = [sys.executable, "-c", COMMAND, *words, path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    imported()  # compiles, if that is still to do
    assert {*imported()} & {*UNUSED, foreign, "numba"} == {"numba"}


def test_declaring_kernels_does_not_import_numba():
    """Only a process that calls one pays for it, and not the parent of a run's workers."""
    code = """
import importlib, pkgutil, sys, simstudy
late = {f"simstudy.kernels.{name}" for name in ("cache", "compiler", "instructions")}
for module in pkgutil.walk_packages(simstudy.__path__, "simstudy."):
    if module.name not in late and "dask" not in module.name:
        importlib.import_module(module.name)
print(*sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "simstudy.sem.wls.polychoric" in run.stdout.split()
    assert not {"numba", "llvmlite"} & {*run.stdout.split()}
