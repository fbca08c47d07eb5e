"""Functions that crash, hang or change the working folder cost only their own replications."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import simstudy
from simstudy import Design
from simstudy.cli import main
from simstudy.core.streams import Streams
from simstudy.execution import pickled_design, scheduler, worker_process
from support import DATA

pytestmark = pytest.mark.filterwarnings("ignore:a worker died", "ignore:.*crashed its worker")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


def normal(n, rng):
    return rng.normal(0, 1, n)


def design(method, population=normal, replications=4):
    parts = {"population": population, "methods": {"m": method}}
    return Design(seed=1, replications=replications, factors={"n": 100}, **parts)


def first_values(count):
    """Of each data set, by replication."""
    study = design(lambda x: x[0], replications=count)
    simstudy.run(study, "firsts", workers=1, progress=False)
    return pd.read_parquet("firsts/estimates").set_index("replication")["estimate:estimate"]


def test_estimates_stay_in_their_folder_when_a_function_leaves_it(tmp_path):
    shutil.copytree(DATA / "faults/functions/chdir", tmp_path, dirs_exist_ok=True)
    assert command("run", "d.toml", "--workers", 2).exit_code == 0
    assert sorted(pd.read_parquet("results/d/estimates").replication) == [*range(1, 3001)]
    assert not list((tmp_path / "scratch").iterdir())


def test_every_call_begins_in_the_same_folder(tmp_path):
    def wanderer(x):
        depth = len(Path.cwd().parts)
        os.chdir("..")
        return depth

    frame = simstudy.run(design(wanderer), "out", workers=1, progress=False).frame
    assert (frame["mean"][0], Path.cwd()) == (len(tmp_path.parts), tmp_path)


def test_replications_that_crash_are_named_and_the_rest_are_run(tmp_path):
    shutil.copytree(DATA / "faults/functions/crash", tmp_path, dirs_exist_ok=True)
    crashes = first_values(4) > 0
    result = command("run", "d.toml", "--workers", 2)
    assert result.exit_code == 1 and 0 < crashes.sum() < 4
    assert [f"m on replication {r} " in result.stderr for r in crashes.index] == [*crashes]
    assert {*pd.read_parquet("results/d/estimates").replication} == {*crashes.index[~crashes]}
    assert "crashed its process" in repr(simstudy.replay("results/d", replication=crashes.idxmax()))


def test_check_survives_a_generator_that_crashes_on_its_trial_data():
    def table(n, rng):
        x = rng.normal(size=n)
        if x[0] == Streams(0).rng("data", 0).normal():
            os._exit(1)
        return {"x": x, "y": x + rng.normal(size=n)}

    with pytest.warns(UserWarning, match="population on a trial data set crashed its worker"):
        forecast = simstudy.check(design({"use": "ols", "model": "y ~ x"}, table))
    assert "y~x" in {*forecast.true.estimand}


@pytest.mark.parametrize("form", [lambda f: f, simstudy.batched])
def test_a_replication_past_its_time_limit_is_a_counted_failure(form):
    first = first_values(6)
    worst = first.max()

    def stubborn(x):
        if np.any(x[..., 0] == worst):
            sum(range(10**14))  # in C, where it heeds neither signals nor other threads
        return x[..., 0]

    study = design({"use": form(stubborn), "time_limit": 1}, replications=6)
    with pytest.warns(UserWarning, match="is stopped at its time limit of 1 seconds"):
        row = simstudy.run(study, "out", workers=1, progress=False).frame.iloc[0]
    assert (row.n_attempted, row.n_errors) == (6, 1)
    assert row["mean"] == pytest.approx(first.drop(first.idxmax()).mean())
    errors = pd.read_parquet("out/estimates").query("status > 0")
    assert errors.replication.tolist() == [first.idxmax()]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_call_that_takes_long_is_named(monkeypatch, capsys, workers):
    monkeypatch.setattr(worker_process, "LONG_SECONDS", 0.3)
    monkeypatch.setattr(pickled_design, "_SLOW_CALLS", worker_process.SlowCalls())
    slow = first_values(6)[6]
    study = design(lambda x: time.sleep(1.5 * (x[0] == slow)) or x[0], replications=6)
    assert not simstudy.run(study, "out", workers=workers, progress=False).frame.n_warnings[0]
    assert "methods.m on replication 6 at n=100 has been running" in capsys.readouterr().err


def test_power_names_a_crash_and_survives_it():
    def fragile(x):
        return os._exit(1) if x[0] > 2 else {"estimate": x.mean(), "se": len(x) ** -0.5}

    study = design(fragile, lambda n, rng: rng.normal(0.3, 1, n))
    named = pytest.warns(UserWarning, match="methods.m on replication .* crashed its worker")
    with named, pytest.raises(simstudy.InputError, match="a worker died"):
        simstudy.power(study, progress=False)


def test_a_run_whose_results_are_not_in_the_folder_fails(tmp_path, monkeypatch):
    shutil.copytree(DATA / "faults/functions/json", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(scheduler, "save", lambda *_: None)  # which loses the first piece
    result = command("run", "d.toml", "--workers", 1, "--shard", "1/2")
    assert result.exit_code == 1 and "computed but are not in" in result.stderr
