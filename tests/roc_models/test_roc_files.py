"""`roc` reads files as `fit` does."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import simstudy
from simstudy.cli import main

SCORES = np.random.default_rng(0).normal(50, 10, 40).round(2)
PEOPLE = pd.DataFrame({"ill": ["sick", "well"] * 20, "score": SCORES})
ROWS = PEOPLE.to_csv(index=False, header=False)


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (f"ill,score\n{ROWS}sick,-999\n", "--na -999", "--na -999"),
        (f"ill,score\n{ROWS}Mean,{SCORES.mean():.2f}\n", "--skip 42-42", "--skip 42-"),
        (f"ill,score\n{ROWS}NA,50\n", "", "--encoding ascii"),
        (ROWS, "--names", "--names ill,score"),
    ],
    ids=["code", "summary", "NA", "no header"],
)
def test_the_option_that_a_message_names_gives_the_clean_result(tmp_path, text, message, options):
    (tmp_path / "a.csv").write_text(text)
    command = ["roc", str(tmp_path / "a.csv"), "--status", "ill", "--score", "score"]
    command += ["--positive", "sick", "--json"]
    plain = CliRunner().invoke(main, command)
    assert (plain.exit_code, message in plain.stderr) == (2 if message else 0, True)
    found = json.loads(CliRunner().invoke(main, [*command, *options.split()]).stdout)
    expected = json.loads(simstudy.roc(PEOPLE, "ill", "score", positive="sick").to_json())
    assert found["estimates"] == expected["estimates"]
