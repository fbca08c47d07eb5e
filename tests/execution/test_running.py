import json
import shutil
from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy import InputError
from simstudy.cli import main
from simstudy.execution import recheck, shards
from simstudy.execution.task import Chunk, Task, compute
from simstudy.store import files
from simstudy.store.folder import Folder
from support import DATA
from toys import Mean, contents, expected, pieces, snapshot, study_file, toy


def run(design, out, **choices):
    return simstudy.run(design, out, **{"workers": 1, "progress": False} | choices)


def command(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


def test_one_worker_and_two_give_the_same_bits(tmp_path):
    design = study_file(tmp_path)
    result = command("run", design, "--out", tmp_path / "two", "--workers", 2)
    assert result.exit_code == 0, result.output
    assert str(tmp_path / "two/summary.parquet") in result.stdout
    assert contents(tmp_path / "two") == expected(design, tmp_path / "one")


def test_the_papers_design_gives_the_same_bits_in_shards_and_when_grown(tmp_path):
    only = {"n": 250, "p": 0.1, "rxx": 0.5, "d_kappa": 0, "d_tau2": 0, "d_beta0": 0}
    whole = run("mipi", tmp_path / "whole", only=only, replications=1300)
    run("mipi", tmp_path / "grown", only=only | {"d_beta1": -0.25}, replications=333)
    for number in (3, 1, 2):
        grown = run("mipi", tmp_path / "grown", only=only, replications=1300, shard=f"{number}/3")
        assert (grown is None) == (number != 2)
    assert contents(tmp_path / "grown") == contents(tmp_path / "whole")
    assert grown.frame.equals(whole.frame)


def test_only_what_is_new_is_computed(tmp_path, monkeypatch):
    monkeypatch.setattr(recheck, "_OWN", recheck._Effort(0, conditions=1, replications=1))

    def fitted(name):
        log = tmp_path / name
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return Counter(line.split()[0] for line in lines)

    a, b = ({name: Mean(log=str(tmp_path / name))} for name in "ab")
    out = tmp_path / "out"
    run(toy(methods=a), out)
    assert fitted("a") == {"5": 80, "20": 80}
    before = snapshot(out)
    run(toy(methods=a), out)
    assert fitted("a") == {"5": 1}  # to see that it is as stored
    assert snapshot(out) == before
    run(toy(methods=a, replications=45), out)
    assert fitted("a") == {"5": 10 + 1, "20": 10}
    larger = toy(methods=b | a, replications=45, factors={"size": [0.0, 0.5], "n": [5, 10, 20]})
    run(larger, out)
    assert (fitted("a"), fitted("b")) == ({"5": 1, "10": 90}, {"5": 90, "10": 90, "20": 90})
    run(larger, tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh")


def test_the_summary_covers_all_that_was_ever_asked(tmp_path):
    run(toy(), tmp_path, only={"n": 20})
    key = toy().conditions()[0].key
    summary = run(toy(replications=10), tmp_path, replications={key: 25})
    assert summary.factors == {"n": [5, 20], "size": [0, 0.5]}
    assert summary.frame.query("estimand == 'mu'").n_attempted.tolist() == [25, 10, 40, 40]
    assert not summary.partial


def test_an_unfinished_run_shows_its_real_counts(tmp_path):
    assert run(toy(), tmp_path, shard=(1, 2)) is None
    progress, summary = simstudy.status(tmp_path), simstudy.summarize(tmp_path)
    rows = summary.frame.query("estimand == 'mu'")
    assert summary.partial
    assert "partial" in command("status", tmp_path).stdout
    assert 0 < progress.frame.n_missing.sum() < 160
    for count in ("n_planned", "n_attempted", "n_failed"):
        assert progress.frame[count].tolist() == rows[count].tolist()


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=4), st.integers(1, 50))
def test_shards_share_the_work_without_gap_or_overlap_and_evenly(lengths, count):
    design = toy(factors={"n": [5, 500], "size": [0, 1]})
    chunks = [
        Chunk(c, range(n), {"mean": ""}) for c, n in zip(design.conditions(), lengths, strict=False)
    ]
    dealt = shards.deal(design, chunks, count)

    def numbered(chunks):
        return sorted(
            (chunk.condition.key, number) for chunk in chunks for number in chunk.replications
        )

    assert numbered(chunk for part in dealt for chunk in part) == numbered(chunks)
    sizes = [
        sum(len(g.replications) * (g.condition.levels["n"] + 1) for g in part) for part in dealt
    ]
    assert max(sizes) - min(sizes) <= 2 * 11 * 501  # a replication more or less at each cut


def test_merged_folders_count_each_replication_once(tmp_path):
    run(toy(), tmp_path / "a", shard="1/2")
    run(toy(), tmp_path / "b", shard="2/2")
    run(toy(), tmp_path / "c", replications=17)
    run(toy(), tmp_path / "whole")
    result = command("merge", *(tmp_path / name for name in "abca"), "--out", tmp_path / "all")
    assert result.exit_code == 0, result.output
    assert contents(tmp_path / "all") == contents(tmp_path / "whole")
    run(toy(seed=2), tmp_path / "other")
    with pytest.raises(InputError, match="seed"):
        simstudy.merge([tmp_path / "a", tmp_path / "other"], tmp_path / "mixed")
    assert not (tmp_path / "mixed").exists()


def test_a_piece_of_a_slow_method_stops_when_its_time_is_up():
    design = toy(methods={"mean": Mean(sleep=0.01)})
    chunk = Chunk(design.conditions()[0], range(100_000), {"mean": ""})
    result = compute(design, Task([chunk], seconds=0.1, pace=1e-6), None)
    assert 0 < result.done <= 14
    assert result.left == [chunk.part(result.done, None)]


def test_a_function_that_always_raises_stops_the_run_with_its_traceback(tmp_path):
    def broken(data, n):
        return {"estimate": 1 / (n - n)}

    def fragile(data, n):
        return {"estimate": 1 / (n - 5)}

    with pytest.raises(InputError, match=r"(?s)methods.m.*in broken.*ZeroDivisionError"):
        run(toy(methods={"m": broken}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    frame = run(toy(methods={"m": fragile}), tmp_path / "out").frame
    assert frame.n_errors.tolist() == [40, 40, 0, 0]


def test_check_foresees_the_disk_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    only = {"n": 250, "p": 0.5, "rxx": 0.7, "d_kappa": 0, "d_tau2": 0, "d_beta0": 0}
    forecast = simstudy.check("mipi", only=only)
    assert not snapshot(tmp_path)
    assert forecast.true.query("method == 'ml' and estimand == 'd_beta1'").true.tolist() == (
        pytest.approx([0, -0.125, -0.25])
    )
    assert "3 conditions x 5,000" in repr(forecast)
    run("mipi", None, only=only)
    size = sum(file.stat().st_size for file in pieces("results/mipi"))
    assert forecast.disk_bytes == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--replications", 10**9], "2,187,000,000,000 replications need at least 214TB"),
        (["--shard", "0/3"], "I from 1 to N"),
        (["--shard", "4/3"], "I from 1 to N"),
        (["--workers", 0], "workers"),
        (["--only", "rx=0.5"], "did you mean 'rxx'"),
        (["--replace", "mll"], "did you mean 'ml'"),
        (["--out", __file__], "is a file"),
    ],
)
def test_bad_options_exit_2_and_write_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    result = command("run", "mipi", *options)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr


def test_a_slurm_task_checks_what_its_functions_read(tmp_path):
    shutil.copytree(DATA / "faults/functions/json", tmp_path, dirs_exist_ok=True)
    run(tmp_path / "d.toml", tmp_path / "out", shard="1/2")
    [planned] = Folder(tmp_path / "out").conditions
    work = json.dumps([[[planned.key, 0, 50, planned.fingerprints]]]).encode()
    files.write(work_file := tmp_path / "out/slurm" / files.name_for(work, ".json"), work)
    (tmp_path / "params.json").write_text('{"mu": 10}')
    result = command("slurm-task", work_file, 1)
    assert result.exit_code == 2 and "params.json has changed" in result.stderr
