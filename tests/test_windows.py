"""Every command, with text handled as Windows does when output is redirected."""

import builtins
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simstudy.cli import main

DESIGN = """
seed = 1
replications = 50
factors = { n = [50, 100], b = [0, 0.3] }
labels = { b = "β₁" }
population = { size = "n", model = "x ~~ 1*x; y ~ b*x; y ~~ 1*y" }
analysis = { model = "y ~ b*x", estimands = "b" }
methods = { "σls" = { use = "ols" } }
"""  # noqa: RUF001
PUBLISHED = "n,b,method,estimand,bias\n50,0,σls,b,0.00\n"  # noqa: RUF001
FIT = "données.csv --group group"
COMMANDS = [
    "new δοκιμή",
    "check study.toml",
    "run study.toml --out α --workers 1",  # noqa: RUF001
    "run study.toml --out shard1 --workers 1 --replications 60",
    "merge shard* --out merged",
    "submit study.toml --out β --tasks 1 --dry-run",
    "status merged",
    "replay merged --only n=50 --only b=0 --replication 1 --save one.csv",
    "crosscheck merged --replications 2",
    "summarize merged",
    "table merged --measure bias",
    "table merged --measure bias --format csv",
    "table merged --measure bias --out table.csv",
    "anova merged --measure empirical_se --order 1",
    "anova merged --measure empirical_se --order 1 --format csv",
    "plot merged curves --measure bias --out plot.svg",
    "report merged",
    "compare merged published.csv --replications 50 --csv",
    "power study.toml --only b=0.3 --mcse 0.02 --workers 1 --csv",
    f"fit {FIT} --model model.txt --out fit.csv",
    f"invariance {FIT} --model model.txt --out invariance.csv",
    f"dif {FIT} --model model.txt --out dif.csv",
    f"mipi {FIT} --indicators x1,x2,x3 --criterion y --out mipi.csv",
    f"roc {FIT} --status ill --score x1 --cluster site --method binormal --out roc.csv",
    "roc données.csv --status ill --score x1 --method binormal --bayes --save-draws draws.csv",
]


def write_inputs():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(240, 1)) + rng.normal(size=(240, 5))
    data = pd.DataFrame(values, columns=["x1", "x2", "x3", "y", "ill"])
    data = data.assign(ill=1 * (data.ill > 0), group=["Łódź", "東京"] * 120, site=[1, 2, 3] * 80)
    data.to_csv("données.csv", index=False)
    texts = {"study.toml": DESIGN, "model.txt": "f =~ x1 + x2 + x3 + y", "published.csv": PUBLISHED}
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8", newline="\r\n")


def windows_open(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, **rest):
    if "b" not in mode:
        encoding = "cp1252" if encoding in (None, "locale") else encoding
        newline = "\r\n" if newline is None and "r" not in mode else newline
    return _OPEN(file, mode, buffering, encoding, errors, newline, **rest)


_OPEN = open


def redirected(command):
    """The exit status, and the bytes of both streams."""
    streams = [io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n") for _ in range(2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "linesep", "\r\n")
        patch.setattr(sys, "stdout", streams[0])
        patch.setattr(sys, "stderr", streams[1])
        for module in builtins, io:
            patch.setattr(module, "open", windows_open)
        status = main(shlex.split(command), standalone_mode=False) or 0
    return status, *(stream.detach().getvalue() for stream in streams)


def test_every_command_writes_whole_text_with_single_line_ends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    printed = b""
    for command in COMMANDS:
        status, output, messages = redirected(command)
        assert status == 0, (command, messages)
        assert b"\r\r" not in output + messages, command
        printed += output
    assert [text for text in ("η²", "β₁", "Łódź", "東京") if text.encode() not in printed] == []
    texts = [path for path in tmp_path.rglob("*") if path.suffix in (".csv", ".toml", ".html")]
    assert [path.name for path in texts if b"\r\r" in path.read_bytes()] == []
    assert "β₁" in Path("table.csv").read_text(encoding="utf-8")
    visible = {name for name, command in main.commands.items() if not command.hidden}
    assert {command.split()[0] for command in COMMANDS} == visible


def test_a_script_can_print_our_results(tmp_path):
    (tmp_path / "study.toml").write_text(DESIGN, encoding="utf-8")
    code = "import simstudy as s; print(s.anova(s.run('study.toml'), 'empirical_se', order=1))"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert r"\u03b7²" in printed.decode("cp1252")


def test_an_error_names_a_file_in_any_script():
    status, _, messages = redirected("check 東京.toml")
    assert status == 2
    assert "東京.toml".encode() in messages
