"""A real Dask cluster, on loopback."""

import os
import pickle
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import PosixPath, WindowsPath

import pytest
from click.testing import CliRunner

import simstudy
from r_support import needs_r, r_study_file
from simstudy.cli import main
from support import DATA
from toys import contents, eventually, expected, pieces, study_file

distributed = pytest.importorskip("distributed", reason="Dask is not installed")


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_workers_need_neither_the_folder_nor_the_users_files(tmp_path, client, monkeypatch):
    calm = expected(study_file(tmp_path), tmp_path / "calm")
    design = simstudy.load_design(tmp_path / "study.toml")
    (tmp_path / "sums.py").unlink()
    monkeypatch.chdir(tmp_path)  # so that "out" is somewhere else for the workers
    simstudy.run(design, "out", scheduler=client)
    assert contents("out") == calm


@needs_r
def test_r_scripts_are_sent_to_the_workers(tmp_path, client):
    calm = expected(r_study_file(tmp_path / "study"), tmp_path / "calm")
    design = simstudy.load_design(tmp_path / "study/study.toml")
    shutil.rmtree(tmp_path / "study")
    simstudy.run(design, tmp_path / "out", scheduler=client)
    assert contents(tmp_path / "out") == calm


def test_threads_at_an_address_give_the_same_bits(tmp_path, client):
    run = ["run", "mipi", "--replications=700", "--only=n=250", "--only=p=0.1", "--only=rxx=0.5"]
    for out, how in ("here", "--workers=1"), ("there", f"--scheduler={client.scheduler.address}"):
        assert CliRunner().invoke(main, [*run, f"--out={tmp_path / out}", how]).exit_code == 0
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_a_client_on_windows_can_use_workers_on_linux(tmp_path, client, monkeypatch):
    """A path that is pickled on Windows is a WindowsPath, which Linux refuses to load."""
    design = study_file(tmp_path, replications=10)
    calm = expected(design, tmp_path / "calm")
    monkeypatch.setattr(PosixPath, "__reduce__", lambda path: (WindowsPath, path.parts))
    with pytest.raises(NotImplementedError):
        pickle.loads(pickle.dumps(tmp_path))
    simstudy.run(design, tmp_path / "out", scheduler=client)
    assert contents(tmp_path / "out") == calm
    simstudy.run("mipi", tmp_path / "mipi", replications=2, only={"n": 250}, scheduler=client)
    assert simstudy.status(tmp_path / "mipi").complete


def test_a_run_survives_the_loss_of_a_worker(tmp_path, client):
    design = study_file(tmp_path, replications=150)
    client.run(lambda: os.environ.update(NAP="0.01"))
    victim = min(client.run(os.getpid).values())
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(simstudy.run, design, tmp_path / "out", scheduler=client)
        eventually(lambda: len(pieces(tmp_path / "out")) > 2)
        assert not running.done()
        os.kill(victim, signal.SIGKILL)
        assert not running.result().partial
    assert contents(tmp_path / "out") == expected(design, tmp_path / "calm")


def test_workers_that_outlive_a_run_read_changed_files_anew(tmp_path, client):
    shutil.copytree(DATA / "faults/functions/lib_constant", tmp_path, dirs_exist_ok=True)
    simstudy.run(tmp_path / "d.toml", tmp_path / "old", scheduler=client)
    (tmp_path / "lib/consts.py").write_text("MU = 10")
    with pytest.raises(simstudy.InputError, match=r"lib/consts\.py has changed"):
        simstudy.run(tmp_path / "d.toml", tmp_path / "old", scheduler=client, replications=99)
    summary = simstudy.run(tmp_path / "d.toml", tmp_path / "new", scheduler=client)
    assert summary.frame.bias[0] == pytest.approx(10, abs=4 * summary.frame.bias_mcse[0])


def test_a_time_limit_holds_on_dask(tmp_path, client):
    def method(x):
        time.sleep(1000 * (x > 0.9))
        return x

    methods = {"m": {"use": method, "time_limit": 1}, "high": lambda x: float(x > 0.9)}
    parts = {"population": lambda rng: rng.random(), "methods": methods}
    design = simstudy.Design(seed=3, replications=4, **parts)
    limited, high = simstudy.run(design, tmp_path, scheduler=client).frame.itertuples()
    assert limited.n_errors == 4 * high.mean > 0
