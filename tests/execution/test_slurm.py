"""A real Slurm: the one that `eval "$(scripts/local-slurm start)"` gives."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from joblib import cpu_count

import simstudy
from r_support import needs_r, r_study_file
from simstudy import InputError
from simstudy.cli import main
from support import ROOT
from toys import SIMSTUDY, THOROUGH, contents, eventually, expected, pieces, study_file, toy

needs_slurm = pytest.mark.skipif(
    "LOCAL_SLURM_DIR" not in os.environ, reason="no Slurm; scripts/local-slurm starts one"
)


def slurm(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def finish(submission, seconds=120):
    def is_over():
        return str(submission.summary_job) not in slurm("squeue", "-h", "-o%A").split()

    eventually(is_over, seconds)


@needs_slurm
@needs_r
def test_r_functions_give_the_same_bits_in_jobs(tmp_path):
    design = r_study_file(tmp_path / "study")
    finish(simstudy.submit(design, tmp_path / "out", tasks=2))
    assert contents(tmp_path / "out") == expected(design, tmp_path / "calm")


@needs_slurm
def test_cancelled_and_requeued_tasks_are_healed(tmp_path, monkeypatch):
    design, out = study_file(tmp_path, 100), tmp_path / "it's 100% #1; $HOME"
    monkeypatch.setenv("NAP", "0.04")
    first = simstudy.submit(design, out, tasks=2, time="10", sbatch=["--comment=test"])
    eventually(lambda: len(pieces(out)) >= 4)
    slurm("scontrol", "requeue", f"{first.job}_2")
    slurm("scancel", f"{first.job}_1")
    finish(first)
    missing = simstudy.status(out).frame.query("method == 'sums'").n_missing.sum()
    assert 0 < missing <= 200
    assert simstudy.Summary.read(out).partial
    assert (out / f"slurm/{first.job}_2.log").read_text().count("REQUEUE") == 1

    monkeypatch.delenv("NAP")
    with pytest.warns(UserWarning, match="MaxArraySize is 4"):
        second = simstudy.submit(design, out, tasks=5000, cpus=2)
    assert (second.tasks, second.replications) == (3, missing)
    finish(second)
    assert f"on {min(2, cpu_count())} CPUs" in (out / f"slurm/{second.job}_1.log").read_text()
    assert not simstudy.Summary.read(out).partial
    assert contents(out) == expected(design, tmp_path / "calm")
    assert simstudy.submit(design, out, dry_run=True).tasks == 0


@needs_slurm
@pytest.mark.skipif(not THOROUGH, reason="a time limit takes minutes; see scripts/checks")
def test_a_time_limit_is_healed(tmp_path, monkeypatch):
    design, out = study_file(tmp_path, 500), tmp_path / "out"
    monkeypatch.setenv("NAP", "0.1")
    first = simstudy.submit(design, out, tasks=1, time=1)
    finish(first, seconds=200)
    assert "TIME LIMIT" in (out / f"slurm/{first.job}_1.log").read_text()
    monkeypatch.delenv("NAP")
    second = simstudy.submit(design, out, tasks=2)
    assert 0 < second.replications < first.replications - 300
    finish(second)
    assert contents(out) == expected(design, tmp_path / "calm")


@needs_slurm
def test_a_job_that_slurm_refuses_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="invalid partition"):
        simstudy.submit(study_file(tmp_path), tmp_path / "out", tasks=1, partition="nowhere")
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def strict_site():
    """A second Slurm: two tasks to an array, and a rule that refuses one kind of summary job."""
    settings = "SchedulerParameters=max_array_tasks=2,sched_interval=1\nJobSubmitPlugins=lua"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job_submit.lua").write_text(_SITE_RULE)
        control = ROOT / "scripts/local-slurm"
        environment = os.environ | {"LOCAL_SLURM_EXTRA": settings}
        subprocess.run([control, "start", folder], env=environment, check=True)
        yield f"{folder}/slurm.conf"
        subprocess.run([control, "stop", folder], check=True)


_SITE_RULE = """
function slurm_job_submit(job, partitions, user)
    if job.comment == "last" and job.dependency then
        slurm.log_user("too many jobs")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, user)
    return slurm.SUCCESS
end
"""


def held(tmp_path, sbatch=(), **resources):
    """What Slurm holds of each job of a submission that is not allowed to start."""
    out, sbatch = tmp_path / "out", ["--hold", *sbatch]
    submission = simstudy.submit(study_file(tmp_path), out, tasks=2, sbatch=sbatch, **resources)
    jobs = [str(submission.job), str(submission.summary_job)]
    shown = [slurm("scontrol", "show", "job", job) for job in jobs]
    slurm("scancel", *jobs)
    return [dict(re.findall(r"(\S+?)=(\S*)", text)) for text in shown]


@needs_slurm
def test_the_environment_overrides_nothing_that_was_asked_for(tmp_path, monkeypatch):
    rivals = {
        **{"ACCOUNT": "other", "PARTITION": "nowhere", "TIMELIMIT": "99", "JOB_NAME": "other"},
        **{"MEM_PER_CPU": "77", "CPUS_PER_GPU": "3", "ARRAY_INX": "0-2", "NO_REQUEUE": "1"},
        **{"OUTPUT": str(tmp_path / "a"), "ERROR": str(tmp_path / "b"), "WAIT": "1"},
    }
    for name, value in rivals.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    asked = {"account": "mine", "partition": "local", "time": 10, "mem": "1G", "cpus": 2}
    array, summary = held(tmp_path, ["--requeue", "--comment 'two words'"], **asked)
    right = {"Account": "mine", "Partition": "local", "TimeLimit": "00:10:00", "Requeue": "1"}
    for job in array, summary:
        assert job.items() >= (right | {"MinMemoryNode": "1G", "CPUs/Task": "2"}).items()
        assert Path(job["StdOut"]).parent == Path(job["StdErr"]).parent == tmp_path / "out/slurm"
    assert (array["JobName"], array["ArrayTaskId"]) == ("study", "1-2")
    assert "ArrayTaskId" not in summary


@needs_slurm
def test_the_environment_supplies_what_was_not_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "usual")
    assert [job["Account"] for job in held(tmp_path)] == ["usual", "usual"]


@needs_slurm
def test_a_task_uses_no_more_cpus_than_it_is_bound_to(tmp_path):
    bind = f"taskset -pc {psutil.Process().cpu_affinity()[0]} $$"
    design, out = study_file(tmp_path, 5), tmp_path / "out"
    submission = simstudy.submit(design, out, tasks=1, cpus=3, setup=bind)
    finish(submission)
    assert "on 1 CPUs" in (out / f"slurm/{submission.job}_1.log").read_text()


@needs_slurm
def test_a_task_keeps_to_the_memory_that_it_was_granted(tmp_path):
    design, out = study_file(tmp_path, 5), tmp_path / "out"
    submission = simstudy.submit(design, out, tasks=1, cpus=2, sbatch="--mem-per-cpu=40M")
    finish(submission)
    assert "but 83.9MB can be used" in (out / f"slurm/{submission.job}_1.log").read_text()


@needs_slurm
def test_an_array_keeps_to_max_array_tasks(tmp_path, monkeypatch, strict_site):
    monkeypatch.setenv("SLURM_CONF", strict_site)
    with pytest.warns(UserWarning, match="max_array_tasks is 2, so 2 tasks"):
        submission = simstudy.submit(study_file(tmp_path), tmp_path / "out", sbatch="--hold")
    assert "ArrayTaskId=1-2 " in slurm("scontrol", "show", "job", str(submission.job))


@needs_slurm
def test_a_refused_summary_job_is_reported_with_the_running_array(
    tmp_path, monkeypatch, strict_site
):
    monkeypatch.setenv("SLURM_CONF", strict_site)
    design, out = study_file(tmp_path, 5), tmp_path / "out"
    words = ["submit", design, f"--out={out}", "--tasks=1", "--sbatch=--comment=last"]
    done = subprocess.run([*SIMSTUDY, *words], capture_output=True, text=True)
    [job] = re.findall(r"the array is running as job (\d+)", done.stderr)
    assert done.returncode == 1
    assert "too many jobs" in done.stderr
    assert f"simstudy summarize {out}" in done.stdout
    eventually(lambda: job not in slurm("squeue", "-h", "-o%F").split(), 120)
    assert not simstudy.summarize(out).partial


def test_a_dry_run_prints_the_script_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # it needs no Slurm
    options = "--dry-run --tasks 3 --max-running 2 --mem 2G --sbatch=--qos=long --setup".split()  # noqa: SIM905
    words = ["submit", str(study_file(tmp_path)), f"--out={tmp_path / 'out'}", *options, "ml py"]
    lines = CliRunner().invoke(main, words).stdout.splitlines()
    assert {"#SBATCH --array=1-3%2", "#SBATCH --mem=2G", "#SBATCH --qos=long", "ml py"} < {*lines}
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"account": "a\nrm x"}, "line break"),
        ({"sbatch": "qos=long"}, "such as --qos=long"),
        ({"sbatch": "--array=1-9"}, "--tasks"),
        ({"sbatch": "--comment='open"}, "not closed"),
        ({"partiton": "x"}, "did you mean 'partition'"),
    ],
)
def test_bad_resources_are_refused(tmp_path, resources, message):
    with pytest.raises(InputError, match=message):
        simstudy.submit(study_file(tmp_path), tmp_path / "out", tasks=1, dry_run=True, **resources)


def test_a_design_that_jobs_could_not_load_is_refused(tmp_path):
    with pytest.raises(InputError, match="loads the design from files"):
        simstudy.submit(toy(), tmp_path, tasks=1, dry_run=True)
