"""Users' code is fingerprinted by what decides its results, and travels with its design."""

import os
import pickle
import shutil
import subprocess
import sys
from functools import cache
from random import gauss

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy import Design, InputError, load_design
from simstudy.execution.pickled_design import PickledDesign
from simstudy.execution.simulate import simulate
from simstudy.user_functions import source
from toys import Mean, toy

MINE = """
import numpy as np
from scipy import stats
from helpers import spread

SHIFT = 1.0
NAMES = {"a", "b", "c"}
DISTRIBUTION = stats.t(4)
WEIGHTS = np.ones(3)

class Scaler:
    def apply(self, x):
        return 2 * x

def centre(x):
    return np.mean(x) + SHIFT + len(NAMES) + WEIGHTS[0] + DISTRIBUTION.var()

def generate(n, rng):
    return rng.normal(size=n)

def estimate(x):
    return {"estimate": Scaler().apply(centre(x)), "se": spread(x)}

def unrelated():
    return 7
"""
HELPERS = "def spread(x):\n    return x.std() * 3\n"
DESIGN = """
seed = 1
replications = 5
factors = { n = 10 }
population = { use = "code/mine.py:generate" }
methods.m = { use = "code/mine.py:estimate" }
"""
SCRIPT = """
import pickle, sys, simstudy, mine
parts = {"population": mine.generate, "methods": {"m": mine.estimate}}
design = simstudy.Design(seed=1, replications=5, factors={"n": 10}, **parts)
sys.stdout.buffer.write(pickle.dumps((design, design.method_identity("m"))))
"""
WORKER = """
import pickle, sys
from simstudy.execution.simulate import simulate
design = pickle.load(sys.stdin.buffer)
found = simulate(design, design.conditions()[0], range(5))["m"]
pickle.dump((found.se, design.method_identity("m")), sys.stdout.buffer)
"""
EDITS = [
    ("Scaler().apply", "-Scaler().apply"),
    ("np.mean", "np.median"),
    ("SHIFT = 1.0", "SHIFT = 1.5"),
    ('"c"}', '"c", "d"}'),
    ("t(4)", "t(5)"),
    ("ones", "zeros"),
    ("    return 2 * x", "    return 0 if x > 99 else 2 * x"),  # which no replication would show
    ("2 * x", "4 * x"),
]
HARMLESS = [
    ("return 7", "return 8"),
    (
        "def unrelated",
        "x = 1\ndef mean(): pass\ndef unrelated",
    ),  # a local's and an attribute's name
    ("def centre(x):", "\n\ndef centre(x):  # a comment"),
    ("def unrelated", "import json\nLIMIT = 3\ndef another(x): return json, LIMIT\ndef unrelated"),
]


def written(folder, mine=MINE, helpers=HELPERS):
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code/mine.py").write_text(mine, encoding="utf-8")
    (folder / "code/helpers.py").write_text(helpers)
    (folder / "study.toml").write_text(DESIGN)
    return load_design(folder / "study.toml")


def in_notebook(_folder, mine=MINE, helpers=HELPERS):
    cells = {"__name__": "__main__"}
    exec(mine.replace("from helpers import spread", helpers), cells)
    parts = {"population": cells["generate"], "methods": {"m": cells["estimate"]}}
    return Design(seed=1, replications=5, factors={"n": 10}, **parts)


def python(code, folder, given=b"", **environment):
    command, environment = [sys.executable, "-c", code], os.environ | environment
    done = subprocess.run(command, input=given, cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.mark.parametrize("build", [written, in_notebook])
def test_identity_follows_what_a_function_reaches_and_nothing_else(build, tmp_path):
    first = build(tmp_path)
    for old, new in EDITS + HARMLESS:
        assert old in MINE
        edited = build(tmp_path, MINE.replace(old, new))
        same = edited.method_identity("m") == first.method_identity("m")
        assert same == ((old, new) in HARMLESS), new
    edited = build(tmp_path, helpers=HELPERS.replace("3", "4"))
    assert edited.method_identity("m") != first.method_identity("m")
    assert edited.identity() == first.identity()


def test_a_helper_is_followed_through_its_module(tmp_path):
    mine = MINE.replace("from helpers import spread", "import helpers as h")
    mine = mine.replace("spread(x)", "h.spread(x)")
    versions = HELPERS, HELPERS + "def other(): pass", HELPERS.replace("3", "4")
    first, longer, edited = (written(tmp_path, mine, v).method_identity("m") for v in versions)
    assert first == longer != edited


def test_the_digest_of_a_file_is_the_same_on_every_python():
    text = 'def f(x, *, k=-1):\n  "Doc"\n'
    text += """  return f'{x["a"]!r:>{k}} é' "b" f'{k:{x}}', x[1:], None"""
    assert source.digest(text) == "15a113e6bf0157c4"  # under 3.11, 3.13 and 3.14
    assert source.digest(text.replace("!r", "!s")) != source.digest(text)


@pytest.mark.parametrize(
    "build",
    [
        lambda labels: pd.Series([1.0, 2.0], labels),
        lambda labels: pd.DataFrame({"x": [1.0, 2.0]}, labels),
        lambda labels: pd.DataFrame({"g": pd.Categorical(["a", "b"], labels)}),
    ],
)
def test_labels_are_part_of_a_notebooks_values(build):
    def identity(table):
        methods = {"m": lambda x: len(table)}
        design = Design(seed=1, replications=1, population=lambda: 1, methods=methods)
        return design.method_identity("m")

    assert identity(build([*"ab"])) == identity(build([*"ab"])) != identity(build([*"ba"]))


def test_packages_beside_the_file_and_the_design_travel_with_it(tmp_path):
    for name, text in {
        "tools/__init__.py": "from .scale import three",
        "tools/scale.py": "from . import one\nthree = 3 * one.ONE",
        "tools/one.py": "ONE = 1",
        "code/plain/deep/sd.py": "def sd(x): return x.std()",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    helpers = "import plain.deep.sd, tools\ndef spread(x): return plain.deep.sd.sd(x) * tools.three"
    plain, study = written(tmp_path), written(tmp_path, helpers=helpers)
    (tmp_path / "tools/one.py").write_text("ONE = 2")
    assert written(tmp_path, helpers=helpers).method_identity("m") != study.method_identity("m")
    shutil.rmtree(tmp_path / "tools")
    se, _ = pickle.loads(python(WORKER, tmp_path, pickle.dumps(study)))
    np.testing.assert_array_equal(se, simulate(plain, study.conditions()[0], range(5))["m"].se)


def test_a_pickled_design_holds_no_path_of_one_system_and_needs_no_module_of_the_client(tmp_path):
    methods = {"m": Mean(), "own": {"use": lambda data, file: len(file.name), "file": tmp_path}}
    for design in written(tmp_path), toy(methods=methods):
        pickled = pickle.dumps(PickledDesign.of(design))
        assert b"PosixPath" not in pickled and b"WindowsPath" not in pickled
    code = "import pickle, sys\n"
    code += "print(pickle.load(sys.stdin.buffer).load().built_methods['m'].limit)"
    assert python(code, tmp_path, pickled).split() == [b"2.0"]


def test_an_edit_is_refused_on_resume(tmp_path):
    simstudy.run(written(tmp_path), tmp_path / "out", workers=1, progress=False)
    with pytest.raises(InputError, match=r"methods\.m: helpers.py has been edited"):
        edited = written(tmp_path, helpers=HELPERS.replace("3", "4"))
        simstudy.run(edited, tmp_path / "out", workers=1, progress=False)


def test_a_design_file_runs_in_a_process_without_its_files(tmp_path):
    study = written(tmp_path)
    for file in (tmp_path / "code").iterdir():
        file.unlink()
    se, identity = pickle.loads(python(WORKER, tmp_path, pickle.dumps(study)))
    assert identity == study.method_identity("m")
    np.testing.assert_array_equal(se, simulate(study, study.conditions()[0], range(5))["m"].se)


def test_imported_functions_run_in_a_process_without_their_modules(tmp_path):
    expected = written(tmp_path)
    study, sent = pickle.loads(python(SCRIPT, tmp_path / "code", PYTHONHASHSEED="1"))
    se, identity = pickle.loads(python(WORKER, tmp_path, pickle.dumps(study), PYTHONHASHSEED="2"))
    assert identity == sent == study.method_identity("m")
    np.testing.assert_array_equal(se, simulate(expected, study.conditions()[0], range(5))["m"].se)


def test_a_workers_copy_draws_from_the_seeded_global_generators():
    @cache
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    def generate(distribution):
        return distribution.rvs() + gauss(0, 1) + factorial(3)

    population = {"use": generate, "distribution": stats.t(4)}
    study = Design(seed=1, replications=5, population=population, methods={"m": lambda x: x})
    here, there = (
        simulate(copy, study.conditions()[0], range(5))["m"]
        for copy in (study, pickle.loads(pickle.dumps(study)))
    )
    assert here.succeeded.all()
    np.testing.assert_array_equal(here.estimate, there.estimate)


def test_a_file_saved_on_windows_is_the_same_file(tmp_path):
    saved = "\ufeff" + MINE.replace("\n", "\r\n")
    assert written(tmp_path, saved).identity() == written(tmp_path).identity()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def generate", "def generat", "unknown function 'generate'; did you mean 'generat'"),
        ("def centre(x):", "def centre(x)", r"not valid Python.*mine.py, line 15"),
        ("SHIFT = 1.0", "SHIFT = 1 / 0", r"(?s)failed while loading.*line 6.*ZeroDivisionError"),
        ("SHIFT = 1.0", "import os; os._exit(3)", "mine.py crashed Python while loading"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        written(tmp_path, MINE.replace(old, new))
