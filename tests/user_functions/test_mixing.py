"""Results are never added to a folder once something that decided its results has changed."""

import os
import shutil
import time
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import simstudy
from simstudy import Design, InputError
from simstudy.store import provenance
from support import DATA
from toys import Mean, Normal, contents, snapshot, study_file, toy

DESIGN = """
seed = 1
replications = 20
factors = { n = [10, 20] }
population = { use = "mine.py:gen" }
[methods.m]
use = "mine.py:est"
"""
HEAD = """
import os, subprocess, sys, time
from pathlib import Path
def gen(n, rng): return rng.normal(size=n)
def est(x):
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(design="d.toml", out="out", **choices):
    return simstudy.run(design, out, workers=1, progress=False, **choices)


def write(folder, body, table="", **files):
    (folder / "d.toml").write_text(DESIGN + table)
    (folder / "mine.py").write_text(HEAD + "".join(f"    {line}\n" for line in body.split("; ")))
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)


def is_refused(message, design="d.toml", **choices):
    before = snapshot("out")
    with pytest.raises(InputError, match=message):
        run(design, **{"replications": 100} | choices)
    return snapshot("out") == before


def live(method, **options):
    methods = {"m": {"use": method, **options}}
    return Design(seed=1, replications=20, population=lambda rng: rng.random(5), methods=methods)


@pytest.mark.parametrize(
    ("case", "file", "changed"),
    [
        ("json", "params.json", '{"mu": 10}'),
        ("neighbour_csv", "pilot.csv", "x\n9\n11\n"),
        ("lib_constant", "lib/consts.py", "MU = 10"),
    ],
)
def test_a_changed_file_is_named(tmp_path, case, file, changed):
    shutil.copytree(DATA / "faults/functions" / case, tmp_path, dirs_exist_ok=True)
    run()
    original = (tmp_path / file).read_text()
    (tmp_path / file).write_text(changed)
    assert is_refused(f"population: {file} has changed")
    assert abs(run(out="new").frame.bias[0] - 10) < 0.1
    with pytest.raises(InputError, match=f"cannot be merged.*{file} has changed"):
        simstudy.merge(["out", "new"], "merged")
    shutil.copytree("out/estimates", "new/estimates", dirs_exist_ok=True)
    with pytest.raises(InputError, match=f"must not be mixed.*{file} has changed"):
        simstudy.summarize("new")
    (tmp_path / file).write_text(original)
    row = run(replications=100).frame.iloc[0]
    assert row.n_used == 100 and abs(row.bias) < 4 * row.bias_mcse


def test_a_file_that_one_late_replication_reads_is_watched_and_its_method_replaced(tmp_path):
    write(tmp_path, "return int(Path('k.txt').read_text()) if x[0] > 1.5 else 0", k_txt="1")
    assert run(replications=80).frame["mean"].sum() > 0
    (tmp_path / "k.txt").write_text("-1")
    assert is_refused("(?s)methods.m: k.txt has changed.*--replace m", replications=80)
    with pytest.warns(UserWarning, match="kept as"):
        run(replications=80, replace="m")
    run(out="fresh", replications=80)
    assert contents("out") == contents("fresh")


def test_a_called_script_is_watched_and_the_files_that_pass_between_them_are_not(tmp_path):
    body = "Path('in').write_text(str(x[0])); os.system('sh fit.sh in > fit'); "
    write(tmp_path, body + "return float(Path('fit').read_text())", fit_sh="cat $1")
    run(replications=3)
    assert run(replications=6).frame.n_used.tolist() == [6, 6]
    (tmp_path / "fit.sh").write_text("cat $1 # or something else")
    assert is_refused("methods.m: fit.sh has changed")


def test_depends_names_what_cannot_be_seen(tmp_path):
    write(tmp_path, "return x[0]", 'depends = ["model.stan"]')
    with pytest.raises(InputError, match=r"depends: .*model.stan is not a readable file"):
        run()
    (tmp_path / "model.stan").write_text("a")
    run()
    (tmp_path / "model.stan").write_text("b")
    assert is_refused("methods.m: model.stan has changed", shard="1/2")


def test_a_file_that_changes_during_a_run_stops_it(tmp_path):
    (tmp_path / "k.txt").write_text("1")
    calls = iter(range(10**6))

    class Editor:
        def __call__(self, x):
            if next(calls) == 15:  # as an editor would, from another process
                os.system("echo 2 > k.txt")
            return x[0] + int((tmp_path / "k.txt").read_text())

    with pytest.raises(InputError, match=r"k.txt has changed since the run began"):
        run(live(Editor()))
    assert not (tmp_path / "out/estimates").exists()


@pytest.mark.parametrize(("shift", "differs"), [("1e-12", False), ("0.01", True)])
def test_recomputation_finds_what_no_file_shows(monkeypatch, shift, differs):
    design = live(lambda x: x.mean() + float(os.environ.get("SHIFT", 0)))
    run(design)
    monkeypatch.setenv("SHIFT", shift)
    if differs:
        assert is_refused("cannot be repeated.*in replication 1, estimate:estimate was", design)
    else:
        assert run(design, replications=30).frame.n_used[0] == 30


def test_built_in_methods_are_recomputed_too(monkeypatch):
    only = {"n": 250, "p": 0.5, "rxx": 0.7, "d_kappa": 0, "d_tau2": 0, "d_beta0": 0}
    run("mipi", only=only, replications=5)
    sound = simstudy.TSLS.__call__
    altered = lambda *given: replace(found := sound(*given), se=1.01 * found.se)  # noqa: E731
    monkeypatch.setattr(simstudy.TSLS, "__call__", altered)
    assert is_refused("cannot be repeated", "mipi", only=only)


def test_a_method_that_reports_its_time_must_say_so():
    def timed(x):
        return {"mean": x.mean(), "seconds": time.perf_counter_ns() % 999_983}

    with pytest.raises(InputError, match="repeatable = false"):
        run(live(timed))
    run(design := live(timed, repeatable=False))
    assert run(design, replications=30).frame.n_used.tolist() == [30, 30]
    assert "not repeatable" in repr(simstudy.replay("out", replication=1, design=design))


def test_a_second_function_and_edits_to_it_leave_the_first_alone(tmp_path):
    write(tmp_path, "return x.mean()")
    run()
    kept = snapshot("out/estimates")
    for k in 2, 3:
        write(tmp_path, "return x.mean()  # as before", '[methods.b]\nuse = "mine.py:mean"')
        with (tmp_path / "mine.py").open("a") as file:
            file.write(f"import math\nK = {k}\ndef mean(x): return K * math.pi")
        with pytest.warns(UserWarning, match="kept as") if k == 3 else nullcontext():
            frame = run(replace="b").frame
        assert frame.query("method == 'b'")["mean"].tolist() == pytest.approx([k * 3.14159] * 2)
    assert kept.items() <= snapshot("out/estimates").items()


def test_an_edited_subclass_is_refused():
    def subclass(rare, default):
        class Mine(Mean):
            floor: float = default

            def __call__(self, sample):
                return super().__call__(sample) if len(sample) < rare else None

        return toy(methods={"m": Mine()}, population=Normal())

    run(subclass(10**6, 0))
    run(subclass(10**6, 0), replications=45)
    assert is_refused("methods.m.code: has been edited", subclass(10**7, 0))
    assert is_refused("methods.m.code: has been edited", subclass(10**6, 1))


def test_a_numpy_with_other_binomial_draws_is_refused(monkeypatch):
    run(design := live(lambda x: x[0]))
    monkeypatch.setattr(provenance, "further_random_numbers", lambda: "another")
    assert is_refused("population: this version of NumPy draws other random numbers", design)


def test_the_probe_tells_numpy_2_5_from_earlier_ones():
    is_new = np.lib.NumpyVersion(np.__version__) >= "2.5.0"
    assert (provenance.further_random_numbers() != "250681d6540bd227") == is_new  # under 2.4.6


def test_a_notebooks_function_is_recomputed_under_another_python(monkeypatch):
    run(live(lambda x: f"{x[0]:.2f}".count("1")))
    elsewhere = SimpleNamespace(version_info=SimpleNamespace(major=3, minor=99))
    monkeypatch.setattr("simstudy.user_functions.function.sys", elsewhere)
    assert is_refused("cannot be repeated", live(lambda x: f"{x[0]:.2f}".count("2")))
    with pytest.warns(UserWarning, match="cannot be compared"):
        frame = run(live(lambda x: f"{x[0]:.2f}".count("1")), replications=30).frame
    assert frame.n_used[0] == 30 and not simstudy.status("out").foreign


def test_functions_stored_by_the_first_release_are_recomputed_and_extended(tmp_path, monkeypatch):
    shutil.copytree(DATA / "folder-format-1", "out")
    design = study_file(tmp_path, replications=14)
    design.write_text(design.read_text().replace("[methods.ml]\n", ""))
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        assert is_refused("NumPy draws other random numbers", design)
        return
    source = (tmp_path / "sums.py").read_text()
    (tmp_path / "sums.py").write_text(source.replace("mean(1)", "sum(1)"))
    assert is_refused("methods.sums: stored results cannot be repeated", design)
    (tmp_path / "sums.py").write_text(source)
    with pytest.warns(UserWarning, match="cannot be compared"):
        run(design)
    assert simstudy.status("out").frame.n_attempted.tolist() == [12, 14] * 4
    (tmp_path / "sums.py").write_text(source.replace("    x =", "    assert len(data)\n    x ="))
    assert is_refused("sums.py has been edited", design)
