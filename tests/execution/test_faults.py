"""Real processes, really killed."""

import os
import random
import resource
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

import simstudy
from simstudy.execution.scheduler import TaskQueue, WorkersKeepDying
from simstudy.execution.task import Chunk, TaskResult
from toys import SIMSTUDY, THOROUGH, Mean, contents, eventually, expected, pieces, study_file, toy


def start(design, out, *options, nap=0.0, **keywords):
    return subprocess.Popen(
        [*SIMSTUDY, "run", design, "--out", out, "--workers", "2", *options],
        env=os.environ | {"NAP": str(nap)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **keywords,
    )


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_kills_at_random_moments_change_no_bit(tmp_path):
    kills, chance = 50 if THOROUGH else 3, random.Random(1)
    design, out = study_file(tmp_path, replications=100 * kills), tmp_path / "out"
    for kill in range(kills):
        stored = len(pieces(out))
        run = start(design, out, nap=0.02)
        if kill % 3:  # otherwise a busy machine would only ever be killed while starting
            eventually(lambda stored=stored: len(pieces(out)) > stored)
        time.sleep(chance.uniform(0, 3))
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
        assert run.wait() == -signal.SIGKILL
        eventually(lambda children=children: not any(map(is_running, children)), seconds=20)
    progress = simstudy.status(out, verify=True)
    assert not progress.complete
    assert not progress.damaged
    assert start(design, out).wait() == 0
    assert contents(out) == expected(design, tmp_path / "calm")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_workers_and_keeps_what_is_finished(tmp_path, number):
    def as_in_a_terminal():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it

    run = start(study_file(tmp_path, 1000), tmp_path / "out", nap=0.05, preexec_fn=as_in_a_terminal)
    eventually(lambda: len(pieces(tmp_path / "out")) > 2)
    children = psutil.Process(run.pid).children(recursive=True)
    # A terminal sends Ctrl-C to every process; a scheduler may signal just the first.
    (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
    messages = run.communicate(timeout=30)[1]
    assert run.returncode == 128 + number
    assert "Stopped" in messages
    assert "Traceback" not in messages
    eventually(lambda: not any(map(is_running, children)), seconds=10)
    assert simstudy.status(tmp_path / "out").frame.n_attempted.sum() > 0


def test_shards_can_write_to_one_folder_at_once(tmp_path):
    design = study_file(tmp_path)
    runs = [
        start(design, tmp_path / "out", "--shard", f"{i}/3", "--workers", "1") for i in (2, 3, 1)
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert contents(tmp_path / "out") == expected(design, tmp_path / "calm")
    assert not simstudy.Summary.read(tmp_path / "out").partial


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path):
    only = [f"--only={name}=0" for name in ("d_kappa", "d_tau2", "d_beta0", "d_beta1")]
    levels = dict(option[7:].split("=") for option in only)
    simstudy.run("mipi", tmp_path, only=levels, replications=10)
    before = contents(tmp_path)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    run = start("mipi", tmp_path, *only, preexec_fn=limit)
    messages = run.communicate()[1]
    assert (run.returncode, "no room" in messages, "Traceback" in messages) == (2, True, False)
    after = contents(tmp_path)
    assert all(after[key].startswith(values) for key, values in before.items())
    assert not list(tmp_path.rglob(".*"))
    assert not simstudy.run("mipi", tmp_path, only=levels).partial


@pytest.mark.filterwarnings("ignore:a worker died", "ignore:.*crashed its worker")
def test_a_replication_that_kills_workers_is_named_and_costs_nothing_else(tmp_path):
    methods = {"safe": Mean(), "deadly": Mean(fatal=(3,))}
    design = toy(methods=methods, replications=6, factors={"n": [5, 20], "size": 0})
    with pytest.raises(WorkersKeepDying, match="deadly on replication 4 at n=5, size=0"):
        simstudy.run(design, tmp_path, workers=2)
    assert simstudy.status(tmp_path).frame.n_missing.tolist() == [0, 1, 0, 0]
    assert simstudy.Summary.read(tmp_path).partial


@pytest.mark.parametrize(
    ("kills", "stored"),
    [
        (lambda n, number: n == 1 and number % 1000 == 7, 5 * 5000 - 5),
        (lambda n, number: n == 1 and number < 5, 5 * 5000 - 5),
        (lambda n, number: n == 1, 4 * 5000),
        (lambda n, number: True, 0),
    ],
)
def test_the_search_for_fatal_replications_is_short(kills, stored):
    conditions = toy(factors={"n": [1, 2, 3, 4, 5], "size": 0}).conditions()
    queue = TaskQueue(Chunk(c, range(5000), {"mean": c.key}) for c in conditions)
    done = deaths = 0
    while queue:
        task = queue.take(2)
        numbers = [
            (chunk.condition.levels["n"], i) for chunk in task.chunks for i in chunk.replications
        ]
        if any(kills(*number) for number in numbers):
            queue.died(task)
            deaths += 1
        else:
            computed = {chunk.condition.key for chunk in task.chunks}
            queue.finished(TaskResult([], None, len(numbers), {}, {"mean"}, fingerprints=computed))
            done += len(numbers)
    assert (done, queue.remaining) == (stored, 0)
    assert deaths < 3 * 6 * 2 + 20  # conditions, replications in a row and tries; and the search
