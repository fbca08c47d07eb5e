"""The kernel cache, when sources change, many processes start at once, or it cannot be written."""

import os
import shutil
import subprocess
import sys

from support import ROOT

_FIT = """
import numpy as np
from simstudy.core.sample import Rows, moments_of
print(moments_of(Rows(np.arange(4.0).reshape(1, 4, 1), np.zeros((1, 4))), 1).covariances.item())
"""


def run_at_once(count, cache):
    """How many of the processes had to compile."""
    environment = os.environ | {"SIMSTUDY_CACHE": str(cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [
        subprocess.Popen([sys.executable, "-c", _FIT], env=environment, **pipes)
        for _ in range(count)
    ]
    outputs = [run.communicate() for run in runs]
    assert [out for out, _ in outputs] == ["1.25\n"] * count, outputs
    return sum("Compiling" in messages for _, messages in outputs)


def test_a_cache_survives_first_runs_at_once_and_truncation(tmp_path):
    assert run_at_once(3, tmp_path) > 0
    assert run_at_once(1, tmp_path) == 0
    for file in tmp_path.rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert run_at_once(1, tmp_path) == 1
    assert run_at_once(1, tmp_path) == 0


_KERNEL = """
from simstudy.by_name import one
from simstudy import (
    by_module as renamed,
)
from simstudy.kernels.compiling import kernel
from simstudy.package import hundred

@kernel
def total():
    return one() + renamed.ten() + hundred()

print(total())
"""
_CALLEE = """
from simstudy.kernels.compiling import subroutine
{}
@subroutine
def {}():
    return {}
"""


def test_an_edit_to_any_file_that_a_kernel_calls_recompiles_it(tmp_path):
    """Numba itself notices only edits to the kernel's own file, which stays as it is."""
    package = tmp_path / "simstudy"
    shutil.copytree(ROOT / "simstudy/kernels", package / "kernels")
    (package / "package").mkdir()
    (tmp_path / "main.py").write_text(_KERNEL)
    files = {
        "__init__.py": "",
        "unused.py": "UNUSED = 1",
        "indirect.py": "ONE = 1",
        "by_name.py": _CALLEE.format("from simstudy.indirect import ONE", "one", "ONE"),
        "by_module.py": _CALLEE.format("", "ten", 10),
        "package/__init__.py": _CALLEE.format("", "hundred", 100),
    }
    for name, text in files.items():
        (package / name).write_text(text)

    def run_after_editing(name):
        """The total, and whether it was compiled."""
        (package / name).write_text(files[name].replace("1", "2"))
        paths = {"SIMSTUDY_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", tmp_path / "main.py"]
        run = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        return int(run.stdout), "Compiling" in run.stderr

    assert run_after_editing("__init__.py") == (111, True)
    assert run_after_editing("unused.py") == (111, False)
    assert run_after_editing("indirect.py") == (112, True)
    assert run_after_editing("by_module.py") == (122, True)
    assert run_after_editing("package/__init__.py") == (222, True)
    with (package / "kernels/instructions.py").open("a") as file:  # which no kernel imports
        file.write("# edited\n")
    assert run_after_editing("unused.py") == (222, True)


def test_a_cache_that_cannot_be_written_costs_only_a_compilation(tmp_path):
    (tmp_path / "file").touch()  # root ignores permissions, but cannot make a folder in a file
    assert run_at_once(1, tmp_path / "file/cache") == 1
