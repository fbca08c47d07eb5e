"""The memory that can be used, and the refusal of jobs that need more."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from joblib import cpu_count

import simstudy
from simstudy import InputError
from simstudy.cli import main
from simstudy.core import memory
from simstudy.core.sample import Rows
from simstudy.execution import memory_needs
from simstudy.execution.workers import usable_cpus
from simstudy.real_data.fitting import memory_need
from toys import study_file

GIBIBYTE = 2**30
SKEW = {"nonnormal": {"variables": "x1", "skewness": 1, "kurtosis": 2}}
HOLES = {"missing": {"variables": [f"x{i}" for i in range(40)], "rate": 0.3}}
ROBUST_FIML = {"estimator": "mlr", "missing": "fiml"}


@pytest.fixture
def one_gibibyte(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")


def factor_model(n, p=4, groups=1, rules=None, method=None, **fields):
    items = [f"x{i}" for i in range(p)]
    model = "\n".join(["f ~~ 1*f", *(f"f =~ 0.8*{x}; {x} ~~ 0.5*{x}" for x in items)])
    fields = {
        "population": {"model": model, "groups": {f"g{g}": "n" for g in range(groups)}}
        | (rules or {}),
        "analysis": {"model": "f =~ " + " + ".join(items)},
        "methods": {"ml": method or {}},
        "factors": {"n": n},
        "replications": 2,
    } | fields
    return simstudy.Design(seed=1, **fields)


def sampler(draws):
    return simstudy.Design(
        seed=1,
        replications=1,
        population={"use": "binormal", "size": 100, "scores": {"s": {"a": 1, "b": 1}}},
        methods={"roc": {"method": "binormal", "score": "s", "bayes": True, "draws": draws}},
    )


@pytest.mark.parametrize(
    ("variables", "mebibytes"),
    [({"MEM_PER_NODE": "700"}, 700), ({"MEM_PER_CPU": "300", "CPUS_ON_NODE": "2"}, 600)],
)
def test_slurms_grant_limits_the_memory(monkeypatch, variables, mebibytes):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.shared_limit() == mebibytes * 2**20


@pytest.mark.parametrize(("granted", "used"), [(1, 1), (100_000, cpu_count())])
def test_slurms_grant_limits_the_cpus_but_adds_none(monkeypatch, granted, used):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(granted))
    assert usable_cpus() == used


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "500000000\n"}),
        ("0::/job/step", {"job/memory.max": "500000000\n", "job/step/memory.max": "max\n"}),
        ("3:cpu:/\n2:memory:/docker/1", {"memory/memory.limit_in_bytes": "500000000\n"}),
    ],
)
def test_a_control_group_limits_the_memory(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.shared_limit() == 500_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_ulimit_limits_a_process():
    code = "from simstudy.core import memory; print(memory.process_limit())"
    command = ["bash", "-c", 'ulimit -v 1048576; exec "$@"', "-", sys.executable, "-c", code]
    assert int(subprocess.check_output(command)) == GIBIBYTE


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (lambda: factor_model([50, 10**8, 70], method={"estimator": "mlm"}), "100,000,000 rows"),
        (lambda: factor_model([10**8], rules=SKEW), "at n.*100,000,000 rows needs at least 6.5"),
        (lambda: factor_model([300], 100, 100), "a model with 30,000 parameters"),
        (lambda: factor_model([300], 100, 2, method=ROBUST_FIML), "saturated model of 100"),
        (lambda: factor_model([30_000], 40, 1, HOLES, {"missing": "fiml"}), r"\d,\d+ patterns"),
        (lambda: sampler(2_000_000), "2,000,000 draws"),
    ],
)
def test_what_cannot_fit_is_named(design, message):
    with pytest.raises(InputError, match=message):
        memory_needs.of_design(design(), None).require(limit=800_000_000)


def test_real_data_are_judged_by_their_own_patterns(one_gibibyte):
    names = [f"x{i}" for i in range(40)]
    fiml = simstudy.ML(model="f =~ " + " + ".join(names), missing="fiml")
    rows = Rows(np.ones((1, 30_000, 40)), np.zeros((1, 30_000), int))
    memory_need(fiml, 1, names, rows).require()
    rows.values[np.random.default_rng(1).random(rows.values.shape) < 0.5] = np.nan
    with pytest.raises(InputError, match="30,000 patterns"):
        memory_need(fiml, 1, names, rows).require()


def test_only_what_will_be_drawn_counts(one_gibibyte):
    memory_needs.of_design(factor_model([10**9]), None).require()  # its moments alone are drawn
    memory_needs.of_design(factor_model([50, 10**8], rules=SKEW), {"n": 50}).require()
    factors = {"factors": {"n": [50, 10**8], "k": [1, 2]}, "exclude": "n > 50 and k == 2"}
    method = {"use": "roc", "method": "empirical", "score": "x1", "status": "x0", "cut": "k"}
    design = factor_model([], method=method, **factors)
    memory_needs.of_design(design, {"k": 2}).require()
    with pytest.raises(InputError, match="100,000,000 rows"):
        memory_needs.of_design(design, None).require()


def test_a_condition_that_is_stored_is_no_obstacle(tmp_path):
    design = factor_model([50, 2_000_000], rules=SKEW, replications=1)
    simstudy.run(design, tmp_path, only={"n": 2_000_000}, workers=1, progress=False)
    memory_needs.of_design(design, None, tmp_path).require(limit=200_000_000)
    with pytest.raises(InputError, match="2,000,000 rows"):
        memory_needs.of_design(design.replace(replications=2), None, tmp_path).require(200_000_000)


def test_fewer_workers_are_used_if_all_would_not_fit(one_gibibyte):
    need = memory_needs.of_design(factor_model([2_000_000], rules=SKEW), None)
    with pytest.warns(UserWarning, match="2 of the 8 workers"):
        assert memory_needs.workers_that_fit(need, 8) == 2


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (lambda: factor_model([50], replications=9_000_000), "summarising 9,000,000 replications"),
        (lambda: factor_model([*range(50, 200_050)]), "a grid of 200,000 conditions"),
    ],
)
def test_a_run_whose_results_cannot_be_held_is_refused(tmp_path, one_gibibyte, design, message):
    with pytest.raises(InputError, match=message):
        simstudy.run(design(), tmp_path / "out", workers=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", [simstudy.run, simstudy.check, simstudy.power])
def test_a_data_set_that_cannot_be_held_is_refused(tmp_path, monkeypatch, one_gibibyte, command):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="30,000,000 rows needs at least"):
        command(factor_model([50, 30_000_000], rules=SKEW))
    assert list(tmp_path.iterdir()) == []


def test_a_run_goes_on_with_the_workers_that_fit(tmp_path, one_gibibyte):
    design = factor_model([4_000_000], rules=SKEW, replications=1)
    with pytest.warns(UserWarning, match="1 of the 2 workers"):
        assert not simstudy.run(design, tmp_path, workers=2, progress=False).partial


def test_a_fit_that_cannot_be_held_is_refused(one_gibibyte):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 130))).add_prefix("x")
    with pytest.raises(
        InputError, match="under MLR with FIML, the saturated model of 130 variables"
    ):
        simstudy.fit(data, "f =~ " + " + ".join(data), **ROBUST_FIML)


def test_a_summary_that_cannot_be_held_is_refused(tmp_path, monkeypatch):
    simstudy.run(factor_model([50], replications=5000), tmp_path, workers=1, progress=False)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "96")
    with pytest.raises(InputError, match="summarising 5,000 replications"):
        simstudy.summarize(tmp_path)


def test_a_submission_is_held_to_the_memory_that_it_asks_for(tmp_path, one_gibibyte):
    design = factor_model([10**8], rules=SKEW)
    with pytest.raises(InputError, match=r"rows needs at least 6.50GB of memory, but 2.15GB"):
        simstudy.submit(design, tmp_path, tasks=1, mem="2G", dry_run=True)
    for mem in "8gb", 8000, 0, None:
        assert simstudy.submit(design, tmp_path, tasks=1, mem=mem, dry_run=True).tasks == 1


def test_a_file_that_cannot_be_held_is_refused(tmp_path, one_gibibyte):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(GIBIBYTE // 2)
    with pytest.raises(InputError, match="reading this file needs at least"):
        simstudy.fit(tmp_path / "data.csv", "y ~ x")


def test_a_shortage_that_was_not_foreseen_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("simstudy.execution.run.check_size", lambda *_: bytearray(2**60))
    words = ["run", str(study_file(tmp_path)), f"--out={tmp_path / 'out'}", "--workers=1"]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 2
    assert "Error: there is not enough memory;" in result.stderr
