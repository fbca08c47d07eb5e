"""What a study lacks: the share of a partial run that is stored, and rows that were left out."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import simstudy
from simstudy.cli import main
from toys import Mean, toy


class Listwise(Mean):
    """It says that it left out 0, 1, 2 or 3 rows in turn, or twice that where n is 20."""

    def __call__(self, sample):
        rows = np.array(sample.replications) % 4 * (1 + (sample.values["n"] == 20))
        return replace(super().__call__(sample), rows_left_out=rows)


def test_a_study_says_how_many_rows_each_method_left_out(tmp_path):
    design = toy(methods={"whole": Mean(), "listwise": Listwise()})
    summary = simstudy.run(design, tmp_path, workers=1, progress=False)
    rows = summary.frame.set_index("method")
    assert rows.rows_left_out["whole"].isna().all()
    assert (rows.rows_left_out["listwise"] == np.where(rows.n["listwise"] == 20, 3, 1.5)).all()
    sentence = "listwise: left out a mean of 2.2 rows per replication for missing values (1.5 to 3"
    assert sentence in repr(summary)
    assert "whole: left out" not in repr(summary)
    assert sentence in simstudy.write_report(summary, tmp_path / "r.html").read_text("utf-8")
    assert set(simstudy.tables(summary)["rows_left_out"].frame.value) == {1.5, 3}

    older = replace(summary, frame=summary.frame.filter(regex="^(?!rows_left_out)"))
    assert "left out a mean" not in repr(older)
    assert "rows_left_out" not in simstudy.tables(older)


class Many(Mean):
    def __call__(self, sample):
        found = super().__call__(sample)
        return replace(found, tests=dict.fromkeys("abcde", found.tests["zero"]))


@pytest.mark.parametrize("lost", ["many", "few"])
def test_every_command_gives_the_same_share_stored(tmp_path, lost):
    simstudy.run(toy(methods={"many": Many(), "few": Mean()}), tmp_path, workers=1, progress=False)
    shutil.rmtree(tmp_path / f"estimates/method={lost}")
    for command in ("status", "summarize", "table"):
        text = " ".join(CliRunner().invoke(main, [command, str(tmp_path)]).output.split())
        assert set(re.findall(r"partial[:,] ([\d.]+%)", text)) == {"50.0%"}
