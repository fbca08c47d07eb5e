"""Numba's cache, when many processes start at once or cannot write to it."""

import os
import subprocess
import sys

from simstudy.kernels import compiling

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


def test_the_cache_follows_both_kinds_of_import(tmp_path, monkeypatch):
    (tmp_path / "simstudy").mkdir()
    top = "from simstudy.a import f\nfrom simstudy import (\n    b,\n    c as d,\n)\n"
    for name, text in {"top": top, "a": "", "b": "", "c": "", "unused": ""}.items():
        (tmp_path / f"simstudy/{name}.py").write_text(text)
    monkeypatch.setattr(compiling, "_ROOT", tmp_path)
    assert {*compiling._sources("simstudy.top", {})} == {f"simstudy.{n}" for n in ["top", *"abc"]}


def test_a_cache_that_cannot_be_written_costs_only_a_compilation(tmp_path):
    (tmp_path / "file").touch()  # root ignores permissions, but cannot make a folder in a file
    assert run_at_once(1, tmp_path / "file/cache") == 1
