"""The shipped designs run, match their published tables, and can be copied."""

import pytest
from click.testing import CliRunner

import simstudy
from simstudy.cli import main
from simstudy.design.files import shipped_designs


@pytest.mark.parametrize(
    ("name", "figures"), [("muthen", 1), ("mplus-cfa", 32), ("brown-forsythe", 84)]
)
def test_published_tables_are_reproduced(name, figures, tmp_path):
    summary = simstudy.run(name, tmp_path / "out", replications=1000, workers=1, progress=False)
    comparison = simstudy.compare(summary)
    assert len(comparison.frame) == figures
    assert comparison.agrees, comparison.verdict


@pytest.mark.parametrize("name", ["mediation", "trimming", "mipi-realistic"])
def test_a_new_design_runs_and_fills_its_tables(name, tmp_path):
    design = simstudy.new_design(tmp_path / "my study", like=name)[0]
    summary = simstudy.run(design, tmp_path / "out", replications=20, workers=1, progress=False)
    assert summary.design["name"] == "my study"
    assert summary.frame.query("kind == 'estimate'").bias.notna().all()
    assert simstudy.tables(summary)


@pytest.mark.parametrize("name", shipped_designs())
def test_a_copy_is_the_same_study(name, tmp_path):
    copy = simstudy.load_design(simstudy.new_design(tmp_path / name)[0])
    assert copy.identity() == simstudy.load_design(name).identity()


@pytest.mark.parametrize("name", shipped_designs())
def test_a_shipped_design_passes_its_check_and_runs(name, tmp_path):
    options = {"replications": 2, "only": simstudy.load_design(name).conditions()[0].levels}
    simstudy.check(name, **options)
    frame = simstudy.run(name, tmp_path / "out", workers=1, progress=False, **options).frame
    assert (frame.groupby("method").n_failed.min() == 0).all()


def test_new_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("precious")
    refused = CliRunner().invoke(main, ["new", "mine", "--like", "trimming"])
    assert refused.exit_code == 2 and "mine.py exists already" in refused.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
    assert "simstudy run mine.toml" in CliRunner().invoke(main, ["new", "mine"]).output
