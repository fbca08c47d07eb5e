"""A command imports only what it uses."""

import subprocess
import sys

FIT = """
import sys, numpy, pandas, simstudy
data = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(50, 2)), columns=["x", "y"])
simstudy.fit(data, "y ~ x")
print(*sys.modules)
"""
UNUSED = [
    "simstudy.design",
    "simstudy.execution",
    "simstudy.sem.mml",
    "simstudy.sem.sam",
    "simstudy.sem.wls",
    "numba.np.arraymath",  # which only compiling needs
    "scipy.linalg",
    "scipy.stats",
]


def test_a_warm_fit_imports_no_other_estimator_and_no_compiler():
    def imported():
        command = [sys.executable, "-c", FIT]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    imported()  # compiles, if that is still to do
    assert not {*imported()} & {*UNUSED}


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
