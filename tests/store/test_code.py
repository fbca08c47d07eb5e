"""The folder and the report keep the text of users' functions, and reading never runs it."""

import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import simstudy
from simstudy import Design
from simstudy.report.page import write_report

MINE = """from pathlib import Path
from helpers import SCALE
Path("loaded").touch()  # </pre><script>alert("ü")</script>

def generate(rng):
    return rng.normal(size=5)

def first(x):
    return SCALE * x[0]
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE, encoding="utf-8")
    Path("helpers.py").write_text("SCALE = 2\n")


def run(methods, out="out", **options):
    design = Design(seed=1, replications=3, population="mine.py:generate", methods=methods)
    return simstudy.run(design, out, workers=1, progress=False, **options)


def test_a_study_can_be_read_when_its_files_are_gone():
    run({"first": "mine.py:first"})
    for name in "mine.py", "helpers.py", "loaded":
        Path(name).unlink()
    simstudy.merge(["out"], "merged")
    shutil.copy("merged/summary.parquet", "alone.parquet")
    page = write_report("alone.parquet", "page.html").read_text(encoding="utf-8")
    page = BeautifulSoup(page, "html.parser")
    shown = {d.summary.text: d.pre.text for d in page.find_all("details") if d.pre}
    assert shown["mine.py, for the population and first"] == MINE
    assert shown["helpers.py, for the population and first"] == "SCALE = 2\n"
    assert not page.find("script") and "SCALE" not in shown["The design as run"]
    copies = {file.read_text(encoding="utf-8") for file in Path("merged/code").glob("*.txt")}
    assert copies == {MINE, "SCALE = 2\n"}
    assert not Path("loaded").exists()


def test_each_method_keeps_the_text_that_made_its_results():
    Path("one.py").write_text("def kept(x): return 1\ndef replaced(x): return 2\n")
    run({"kept": "one.py:kept", "replaced": "one.py:replaced"})
    Path("one.py").write_text("def replaced(x): return 3\n")
    with pytest.warns(UserWarning, match="it is kept as"):
        code = run({"replaced": "one.py:replaced"}, replace=["replaced"]).design["code"]
    assert "def kept" in code["methods.kept"]["one.py"]
    assert code["methods.replaced"] == {"one.py": "def replaced(x): return 3\n"}


def halved(x):
    return x / 2


def test_a_function_from_a_script_is_kept_with_its_helpers():
    def mean(x):
        return halved(x.mean())

    [text] = run({"m": mean}).design["code"]["methods.m"].values()
    assert (
        text == "def mean(x):\n    return halved(x.mean())\n\n\ndef halved(x):\n    return x / 2\n"
    )
