"""The contributor's page adds an estimator in one file and one line, to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from support import ROOT

DESIGN = """
seed = 1
replications = 400
[factors]
n = [500, 1000]
[population]
size = "n"
model = "y ~ 0.6*x + 0.3*z; y ~~ 1*y; x ~~ 1*x; z ~~ 1*z"
[analysis]
model = "y ~ b*x + z"
[methods.ridge]
penalty = 0.5
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    [(path, code)] = re.findall(r"```python\n# (simstudy/\S+)\n(.*?)```", page, re.DOTALL)
    [line] = re.findall(r"```diff\n\+(.*\n)```", page)
    shutil.copytree(ROOT / "simstudy", folder / "simstudy")
    (folder / path).write_text(code, encoding="utf-8")
    registry = folder / "simstudy" / "registry.py"
    text = registry.read_text(encoding="utf-8")
    registry.write_text(text.replace("METHODS = {\n", "METHODS = {\n" + line), encoding="utf-8")
    return folder


def python(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def simstudy(folder, command):
    return python(folder, "-m", "simstudy", *command.split())


def test_it_works_in_a_design_a_table_and_the_report(folder):
    (folder / "study.toml").write_text(DESIGN)
    simstudy(folder, "run study.toml --out out --workers 1")
    rows = pd.read_parquet(folder / "out" / "summary.parquet").query("estimand == 'b'")
    assert rows.true.tolist() == pytest.approx([0.6, 0.6])
    # With uncorrelated predictors of variance 1, a slope shrinks by 1 / (1 + penalty).
    assert (abs(rows["mean"] - 0.6 / 1.5) < 4 * rows.bias_mcse).all()
    assert f"{rows.bias.iloc[0]:.3f}"[1:] in simstudy(folder, "table out --measure bias --digits 3")
    script = (
        "import simstudy, sys\n"
        "simstudy.write_report(simstudy.Summary.read('out'), 'report.html')\n"
        "print([name for name in sys.modules if name.startswith(('simstudy.sem', 'numba'))])"
    )
    assert python(folder, "-c", script).strip() == "[]"
    assert "Ridge regression" in (folder / "report.html").read_text(encoding="utf-8")


def test_it_fits_real_data(folder):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 3)), columns=["x", "z", "y"])
    data.assign(school=np.arange(60) % 2).to_csv(folder / "data.csv", index=False)
    (folder / "model.txt").write_text("y ~ x + z")
    # Ridge is least squares with one added row for each slope.
    centred = (data - data.mean()).to_numpy()
    x = np.vstack([centred[:, :2], np.sqrt(60 * 0.1) * np.eye(2)])
    expected = np.linalg.lstsq(x, np.r_[centred[:, 2], 0, 0])[0]
    command = "fit data.csv --model model.txt --method ridge"
    found = json.loads(simstudy(folder, f"{command} --json"))
    assert found["method"] == "ridge"
    assert [row["estimate"] for row in found["estimates"]] == pytest.approx(expected)
    script = (
        "import simstudy\n"
        "for options in {'penalty': 1}, {'by': 'school'}:\n"
        "    print(simstudy.fit('data.csv', 'y ~ x + z', 'ridge', **options))"
    )
    assert python(folder, "-c", script).count("Ridge regression") == 2


def test_help_imports_no_method():
    script = "import sys, simstudy.cli; print('numpy' in sys.modules, 'pydantic' in sys.modules)"
    assert python(ROOT, "-c", script).split() == ["False", "False"]
