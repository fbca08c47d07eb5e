"""What tables, plots, reports and summaries leave on the disk."""

import io
import shutil
import time
from dataclasses import replace
from zipfile import ZipFile

import pytest
from click.testing import CliRunner
from PIL import Image

import simstudy
from simstudy.cli import main
from simstudy.performance.summary import Summary


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["table", "--measure", "bias"], "data.csv"),
        (["anova"], "paper.docx"),
        (["plot", "bias"], "photo.png"),
        (["report"], "index.html"),
    ],
)
def test_a_command_replaces_only_what_it_wrote(studies, tmp_path, arguments, name):
    def exit_code(shape):
        words = [arguments[0], studies(shape), *arguments[1:], "--out", tmp_path / name]
        return CliRunner().invoke(main, list(map(str, words))).exit_code

    (path := tmp_path / name).write_text("precious")
    assert (exit_code("one_factor"), path.read_text()) == (2, "precious")
    path.unlink()
    assert exit_code("one_factor") == 0
    first = path.read_bytes()
    assert exit_code("awkward") == 0
    assert path.read_bytes() != first


def test_a_table_is_the_same_bytes_at_any_time_with_single_line_ends(
    crossed, tmp_path, monkeypatch
):
    tables = simstudy.tables(crossed)
    first = tables.save_each(tmp_path / "first")
    monkeypatch.setattr(time, "time", lambda: 2e9)
    monkeypatch.setattr("os.linesep", "\r\n")
    for old, new in zip(first, tables.save_each(tmp_path / "second"), strict=True):
        assert old.read_bytes() == new.read_bytes()
        if new.suffix in (".docx", ".xlsx"):
            assert b"W3CDTF" not in ZipFile(new).read("docProps/core.xml")  # the type of a date
    assert "\r" not in tables.render("csv")


def test_a_picture_that_is_only_compressed_differently_is_left_alone(crossed, tmp_path):
    figure = simstudy.plot(crossed, "bias")
    Image.open(io.BytesIO(figure.rendered(".png"))).save(tmp_path / "a.png", compress_level=1)
    before = (tmp_path / "a.png").read_bytes()
    assert figure.save(tmp_path / "a.png").read_bytes() == before != figure.rendered(".png")


def test_a_summary_is_rewritten_only_if_its_results_differ(crossed, tmp_path):
    path = tmp_path / "summary.parquet"
    old = Summary.read(crossed)
    frame = old.frame

    def rewrites(**changes):
        before = shutil.copy(crossed / "summary.parquet", path).read_bytes()
        replace(old, provenance={"date": "later"}, **changes).write(path)
        return path.read_bytes() != before

    assert not rewrites()
    assert not rewrites(frame=frame.assign(bias=frame.bias + 1e-12, rmse=frame.rmse * (1 + 1e-9)))
    assert rewrites(frame=frame.assign(bias=frame.bias + 1e-6))
    assert rewrites(frame=frame.assign(bias=frame.bias.mask(frame.index == 0)))
    assert rewrites(frame=frame.assign(n_used=frame.n_used - 1))
    assert rewrites(frame=frame[1:])
    assert rewrites(alpha=0.01)
    assert rewrites(design=old.design | {"labels": {}})
