import shutil
from dataclasses import replace

import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from toys import expected, study_file, toy


def test_the_first_failure_is_found_and_its_data_explain_it(tmp_path):
    simstudy.run(toy(), tmp_path, workers=1)
    rows = pd.read_parquet(tmp_path / "estimates").sort_values(["n", "size", "replication"])
    first = rows[rows.status > 1].iloc[0]
    replay = simstudy.replay(tmp_path, design=toy())
    assert replay.condition.levels == {"n": first["n"], "size": first["size"]}
    assert replay.replication == first.replication
    assert replay.data.x[0] > 2
    assert "not_converged, as stored" in repr(replay)


def test_saved_data_give_the_stored_estimate_in_another_program(tmp_path):
    semopy = pytest.importorskip("semopy")
    expected(study_file(tmp_path), tmp_path / "out")
    replay = simstudy.replay(
        tmp_path / "out", only={"n": 120, "b": 0.3}, replication=17, save=tmp_path / "data.csv"
    )
    model = semopy.Model("f =~ x1 + x2 + x3\ny ~ f")
    model.fit(pd.read_csv(tmp_path / "data.csv"))
    theirs = model.inspect().query("lval == 'y' and rval == 'f'").Estimate.item()
    rows = pd.read_parquet(tmp_path / "out/estimates/method=ml")
    stored = rows.query("n == 120 and b == 0.3 and replication == 17")["estimate:slope"].item()
    assert stored == pytest.approx(theirs, abs=2e-3)  # semopy's optimiser stops that near
    assert replay.as_stored == {"ml": True, "sums": True}


def test_an_edited_function_is_not_replayed_as_if_it_were_the_same(tmp_path):
    expected(study_file(tmp_path), tmp_path / "out", replications=3)
    which = {"only": {"n": 60, "b": 0}, "replication": 1}
    source = tmp_path / "sums.py"
    source.write_text(source.read_text().replace("mean(1)", "sum(1)"))
    with pytest.raises(InputError, match=r"methods\.sums"):
        simstudy.replay(tmp_path / "out", **which)
    source.unlink()
    assert simstudy.replay(tmp_path / "out", methods=["ml"], **which).as_stored == {"ml": True}


def test_no_code_is_run_from_the_folder(tmp_path):
    design = study_file(tmp_path)
    expected(design, tmp_path, replications=3)
    which = {"only": {"n": 60, "b": 0}, "replication": 1}
    with pytest.raises(InputError, match="inside the folder"):
        simstudy.replay(tmp_path, **which)
    assert all(simstudy.replay(tmp_path, design=design, **which).as_stored.values())


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"replication": 1}, "4 conditions match.*--only n=5 --only size=0"),
        ({"replication": 41, "only": {"n": 5, "size": 0}}, "from 1 to 40"),
        ({"first": "impropper"}, "did you mean 'improper'"),
        ({"first": "singular"}, "no stored replication"),
        ({"save": "data.doc"}, r"\.csv"),
    ],
)
def test_a_choice_that_names_no_replication_is_refused(tmp_path, choices, message):
    simstudy.run(toy(), tmp_path, workers=1)
    with pytest.raises(InputError, match=message):
        simstudy.replay(tmp_path, design=toy(), **choices)


def test_no_code_is_run_for_a_folder_that_someone_else_ran(tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    design = study_file(theirs)
    expected(design, theirs / "out", replications=3)
    with (theirs / "sums.py").open("a") as file:
        file.write(f"open({str(tmp_path / 'ran')!r}, 'w')")
    simstudy.merge([theirs / "out"], tmp_path / "merged")
    shutil.copytree(theirs / "out", tmp_path / "copied")
    which = {"only": {"n": 60, "b": 0}, "replication": 1}
    for folder in tmp_path / "merged", tmp_path / "copied":
        with pytest.raises(InputError, match=r"--design.*sums.py:slope.*No code is run unasked"):
            simstudy.replay(folder, **which)
        assert simstudy.replay(folder, methods="ml", **which).as_stored == {"ml": True}
    assert simstudy.crosscheck(tmp_path / "merged", 1).agrees
    assert not (tmp_path / "ran").exists()


def test_saving_replaces_only_our_own_files(tmp_path):
    simstudy.run(toy(), tmp_path / "out", workers=1)
    which = {"design": toy(), "only": {"n": 5, "size": 0}, "save": tmp_path / "data.csv"}
    simstudy.replay(tmp_path / "out", replication=1, **which)
    data = simstudy.replay(tmp_path / "out", replication=2, **which).data
    assert which["save"].read_bytes() == "\n".join(["x", *map(str, data.x), ""]).encode()
    which["save"].write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        simstudy.replay(tmp_path / "out", replication=1, **which)
    assert which["save"].read_text() == "mine"


def test_results_of_an_earlier_revision_are_no_faults(tmp_path, monkeypatch):
    only = {"n": 250, "p": 0.5, "rxx": 0.7, "d_kappa": 0, "d_tau2": 0, "d_beta0": 0, "d_beta1": 0}
    simstudy.run("mipi", tmp_path, only=only, replications=2, workers=1)
    monkeypatch.setattr(simstudy.ML, "revision", 99)
    replay = simstudy.replay(tmp_path, replication=1)
    assert "ml" not in replay.as_stored and all(replay.as_stored.values())
    assert "computed it differently" in repr(replay)
    checked = simstudy.crosscheck(tmp_path, 1)
    assert checked.agrees and "computed it differently" in " ".join(checked.notes)


def test_a_sampler_is_allowed_its_monte_carlo_error_and_no_more(tmp_path, monkeypatch):
    population = {"size": 80, "model": "y ~ 0.8*x; x ~~ 1*x; y ~~ 1*y"}
    method = {"use": "roc", "score": "x", "status": "y", "cut": 0, "method": "binormal"}
    methods = {"m": method | {"bayes": True}}
    design = simstudy.Design(seed=1, replications=2, population=population, methods=methods)
    simstudy.run(design, tmp_path, workers=1)
    rng = simstudy.Sample.rng  # another processor sends the chains on another path
    monkeypatch.setattr(simstudy.Sample, "rng", lambda self, at, _: rng(self, at, "elsewhere"))
    assert "as stored within Monte Carlo error" in repr(simstudy.replay(tmp_path, replication=1))
    assert not simstudy.run(design, tmp_path, replications=3, workers=1).partial
    sound = simstudy.ROC.__call__
    shifted = lambda *given: replace(e := sound(*given), estimate=e.estimate + e.se)  # noqa: E731
    monkeypatch.setattr(simstudy.ROC, "__call__", shifted)
    assert simstudy.replay(tmp_path, replication=1).as_stored == {"m": False}


def test_data_of_the_users_own_class_can_be_replayed(tmp_path):
    code = "class Box:\n  def __repr__(self): return 'a box'\n"
    (tmp_path / "mine.py").write_text(code + "def gen(): return Box()\ndef est(box): return 1")
    design = 'seed = 1\nreplications = 1\npopulation = "mine.py:gen"\nmethods.m = "mine.py:est"'
    (tmp_path / "d.toml").write_text(design)
    simstudy.run(tmp_path / "d.toml", tmp_path / "out", workers=1)
    replay = simstudy.replay(tmp_path / "out", replication=1)
    assert (replay.data.data[0], replay.as_stored) == ("a box", {"m": True})
