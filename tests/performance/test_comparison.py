"""Comparisons with published tables."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from simstudy import InputError, Summary, compare, summarize
from simstudy.cli import main


def study(rates, replications, seed, published=None):
    """Binomial rates of two methods at six conditions, whose factors are named like our columns."""
    index = [[20, 50, 100], ["normal", "t"], ["F", "W"]]
    frame = pd.MultiIndex.from_product(index, names=["n", "z", "method"]).to_frame(index=False)
    rate = np.random.default_rng(seed).binomial(replications, rates, 12) / replications
    frame = frame.assign(
        estimand="test",
        kind="test",
        true=np.tile([0.2, 0.2, 0.5**0.5, 0.5**0.5], 3),
        null=0.0,
        n_used=replications,
        n_tested=replications,
        rejection_rate=rate,
        rejection_rate_mcse=np.sqrt(rate * (1 - rate) / replications),
    )
    return Summary(frame, {"n": index[0], "z": index[1]}, {"name": "s", "published": published})


def with_table(table, **described):
    return study(0.5, 10**8, 0, {"replications": 100, "table": table} | described)


def test_the_difference_is_in_combined_standard_errors_after_rounding():
    estimates = pd.DataFrame({"estimate": np.tile([0.0, 2.0], 50)})
    summary = summarize(estimates, true=1)
    (cell,) = compare(summary, pd.DataFrame({"mean": [1.5]}), 25).frame.itertuples()
    sd = estimates.estimate.std()
    assert cell.combined_mcse == pytest.approx(sd * np.sqrt(1 / 100 + 1 / 25))
    assert cell.z == pytest.approx(-0.45 / cell.combined_mcse)


def test_faithful_tables_are_rarely_said_to_differ_and_wrong_ones_are():
    rates = np.tile([0.002, 0.05, 0.5, 0.999], 3)
    verdicts = {0: [], 0.1: []}
    for seed in range(40):
        ours = study(rates, 5000, seed)
        for error, found in verdicts.items():
            theirs = study(rates + error * (np.arange(12) == 2), 2000, seed + 100).frame
            table = theirs[["n", "z", "method", "rejection_rate"]].round(3)
            found.append(compare(ours, table, 2000).agrees)
    assert sum(verdicts[0]) >= 38  # at 1%, three false alarms in 40 have a chance of under 1%
    assert not any(verdicts[0.1])


def test_the_limit_grows_with_the_number_of_cells():
    one = compare(with_table("n,F\n20,0.50")).frame.limit[0]
    six = compare(with_table("n,F,W\n20,0.5,0.5\n50,0.5,0.5\n100,0.5,0.5")).frame.limit[0]
    assert (one, six) == pytest.approx((2.576, 3.144), abs=0.001)


def test_left_out_factors_are_averaged_over_and_true_may_be_rounded():
    (cell,) = compare(with_table("true,W\n0.707,0.5")).frame.itertuples()
    assert cell.combined_mcse == pytest.approx(0.5 / np.sqrt(300), rel=1e-3)


@pytest.mark.parametrize(
    ("table", "described", "rounding"),
    [
        ("n,F\n20,0.5\n50,0.512", {}, 0.0005),
        ("n,F\n20,0.500", {}, 0.0005),
        ("n,F\n20,1", {}, 0.005),
        ("n,F\n20,51.2", {"percent": True}, 0.0005),
        ("N, f\n20, 51%", {}, 0.005),
        ("n,F\n20,0.5", {"decimals": 4}, 0.00005),
    ],
)
def test_rounding_is_read_from_the_figures(table, described, rounding):
    assert compare(with_table(table, **described)).frame.rounding[0] == pytest.approx(rounding)


def test_cells_that_were_not_run_are_named():
    comparison = compare(with_table("n,z,F\n20,t,0.5\n30,t,0.5"))
    assert (len(comparison.frame), len(comparison.not_run)) == (1, 1)
    assert "not run: 1, such as n=30" in comparison.verdict


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("n,rejection_rate\n20,0.5", "add a column 'method'"),
        ("n,method,rejection_rat\n20,F,0.5", "did you mean 'rejection_rate'"),
        ("n,method,Rejection Rate\n20,F,0.5\n20,W.,0.5", "did you mean 'W'"),
        ("n,F\n20,51.2", "is it a percent"),
        ("n,F\n20,<.001", "is not a number"),
        ("n,F\n30,0.5", "none of its cells has been run"),
        ("n,F\n20,0.5,0.4", "more values than its header"),
        ("n,F\n,0.5", "row 1 is blank"),
        ("n,F", "no figures"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(table, message):
    with pytest.raises(InputError, match=message):
        compare(with_table(table))


def test_the_command_exits_with_1_if_the_table_differs(tmp_path):
    study(0.5, 10000, 0).write(tmp_path / "summary.parquet")
    for figure, code in (("0.51", 0), ("0.61", 1)):
        (tmp_path / "t.csv").write_text(f"n,z,F\n20,t,{figure}\n")
        arguments = ["compare", str(tmp_path), str(tmp_path / "t.csv"), "--replications", "1000"]
        assert CliRunner().invoke(main, arguments).exit_code == code


def test_csv_output_leaves_line_ends_to_the_stream(tmp_path, monkeypatch):
    """On Windows the stream turns each \\n into \\r\\n."""
    monkeypatch.setattr("os.linesep", "\r\n")
    study(0.5, 1000, 0).write(tmp_path / "summary.parquet")
    (tmp_path / "table.csv").write_text("Table 2, rates\n20;normal;0,5;*\n")
    reading = ["--skip", "1", "--names", "n,z,F,W", "--na", "*"]
    command = ["compare", str(tmp_path), str(tmp_path / "table.csv"), "--replications", "100"]
    result = CliRunner().invoke(main, [*command, *reading, "--csv"])
    assert result.exit_code == 0, result.output
    assert (result.stdout_bytes.count(b"\n"), result.stdout_bytes.count(b"\r")) == (2, 0)


def test_remarks_are_passed_over_but_a_misspelt_key_is_not():
    table = pd.DataFrame({"n": [20], "z": "t", "F": 0.5, "note": "from table 2"})
    assert len(compare(study(0.5, 1000, 0), table, 100).frame) == 1
    with pytest.raises(InputError, match="unknown factor, method, estimand or measure 'zz'"):
        compare(study(0.5, 1000, 0), table.rename(columns={"z": "zz"}), 100)
