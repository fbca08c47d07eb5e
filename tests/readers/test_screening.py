"""Summary rows and codes for missing values are refused, and clean data are not."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.readers import read_table
from simstudy.readers.columns import numbers
from simstudy.readers.screening import missing_codes, screen, screened_levels
from simstudy.readers.statistics import _running_quantiles

SCORES = ["a", "b", "c", "d"]
LIKERT = [1, 2, 2, 3, 3, 3, 4, 4, 5]


def people(seed, likert=False, n=40):
    z = np.random.default_rng(seed).normal(size=(n, 4))
    scores = (3 + z).round().clip(1, 5) if likert else (50 + 10 * z).round(2)
    return pd.DataFrame(scores, columns=SCORES)


def screened(source, **options):
    table = read_table(source, **options)
    screen(table, {name: numbers(table, name) for name in SCORES})
    return table


@settings(derandomize=True, max_examples=40)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from(["mean", "sum", "std", "var"]))
def test_an_unlabelled_summary_is_found_by_its_numbers(seed, likert, statistic):
    rows = people(seed, likert)
    screened(rows)
    rows.loc[40] = rows.agg(statistic).round(2)
    with pytest.raises(InputError, match=r"row 41 .* is a summary.*--skip 41-41"):
        screened(rows)
    assert len(screened(rows, skip="41-")) == 40


@pytest.mark.parametrize(
    ("label", "statistic"),
    [
        ("Mittelwert", "mean"),
        ("", "median"),
        ("Max", "max"),
        ("Total", "skew"),
        ("Mean of A", "kurt"),
    ],
)
def test_a_row_that_is_set_off_needs_less_evidence(tmp_path, label, statistic):
    rows = people(1, likert=True)
    rows.loc[label] = rows.agg(statistic).round()
    rows.to_csv(tmp_path / "a.csv", index_label="id")
    with pytest.raises(InputError, match=r"line 42\) is a summary"):
        screened(tmp_path / "a.csv")


@pytest.mark.parametrize("statistic", ["median", "min", "max"])
def test_a_bare_quantile_of_continuous_scores_is_found(statistic):
    rows = people(2, n=41)
    rows.loc[41] = rows.agg(statistic)
    with pytest.raises(InputError, match=f"the {statistic}"):
        screened(rows)


@pytest.mark.parametrize(("group", "decimals"), [("north", 2), ("", 6)])
def test_the_means_of_a_group_are_found_where_they_have_no_identifier(tmp_path, group, decimals):
    rows = people(2)
    rows.loc[""] = rows[:17].mean().round(decimals)
    rows.insert(0, "group", ["north"] * 17 + ["south"] * 23 + [group])
    rows.to_csv(tmp_path / "a.csv", index_label="id")
    with pytest.raises(InputError, match=r"line 42\) is a summary"):
        screened(tmp_path / "a.csv")


def test_cases_that_only_resemble_summaries_pass():
    rows = people(1, likert=True).set_axis([f"p{i}" for i in range(40)])
    rows.loc["middling"], rows.loc["Max"] = 3, [5, 4, 5, 2]
    assert len(screened(rows.reset_index().assign(note=["fine"] * 41 + ["average"]))) == 42
    imputed = people(1)
    imputed.loc[[3, 39]] = np.nan
    assert len(screened(imputed.fillna(imputed.mean()))) == 40


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*LIKERT, -9], [-9]),
        ([*LIKERT, 99], [99]),
        ([*LIKERT, -999, -99, 999], [-99, -999, 999]),
        ([*LIKERT, 98, 99], [98, 99]),
        ([0, 1, 1, 0, 1, -99.9], [-99.9]),
        ([-2.91, -0.5, 0.3, 1.1, 3.2] * 4 + [-9], [-9]),
        ([0, 12000, 45000, 90000, 31000, -999], [-999]),
        ([200, 450, 520, 610, 800] * 20 + [999, 999], [999]),
        ([60, 77, 88, 91, 96, 97, 98, 99, 99], []),
        ([-7, -3, 0, 4, 8, -9], []),
        ([420, 610, 700, 850, 999], []),
        ([-2500, -999, 300, 1200, 4000], []),
        ([np.nan, np.nan], []),
    ],
)
def test_a_code_is_a_value_that_lies_apart(values, codes):
    assert missing_codes(np.array(values, float)) == codes


def test_a_code_may_be_declared_a_score_and_other_codes_are_still_found():
    rows = people(1)
    rows.loc[0, "a"], rows.loc[1, "b"] = 999, -99
    with pytest.raises(InputError, match=r"column 'b'.*--na -99;"):
        screened(rows, na="a=")
    table = screened(rows, na=["a=", -99])
    assert (numbers(table, "a")[0], np.isnan(numbers(table, "b")[1])) == (999, True)
    assert numbers(screened(rows, na=""), "b")[1] == -99


def with_subtotals(statistic, word, above=False):
    """As Excel's Subtotal command leaves a sheet, with the groups in the last column."""
    rows = people(3).assign(group=np.repeat(["ctl", "trt"], 20))

    def summary(cases, label):
        return cases[SCORES].agg([statistic]).round(2).assign(group=f"{label} {word}")

    blocks = [part for g, cases in rows.groupby("group") for part in (cases, summary(cases, g))]
    table = pd.concat([*blocks, summary(rows, "Grand")])
    return table[::-1] if above else table


def follow_advice(path):
    """The table once every `--skip` that the errors suggest is given, and how many those were."""
    skips = []
    while len(skips) < 5:
        try:
            return screened(path, skip=",".join(skips)), len(skips)
        except InputError as error:
            skips.append(re.search(r"is a summary.*--skip ([\d,-]+)\.", str(error))[1])
    pytest.fail(f"{skips} did not help")


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize(
    ("statistic", "word"),
    [("sum", "Total"), ("mean", "Average"), ("max", "Max"), ("std", "StdDev")],
)
def test_one_error_covers_all_of_excels_subtotals(tmp_path, statistic, word, above):
    with_subtotals(statistic, word, above).to_csv(tmp_path / "a.csv", index=False)
    table, errors = follow_advice(tmp_path / "a.csv")
    assert (len(table), set(table.group), errors) == (40, {"ctl", "trt"}, 1)


def test_subtotals_in_another_language_are_found_by_their_numbers():
    with pytest.raises(InputError, match=r"row 21 .* summary \(the sum of the rows above"):
        screened(with_subtotals("sum", "Ergebnis"))


@pytest.mark.parametrize("at", [0, 15, 40])
@pytest.mark.parametrize("notes", [0, 13])
@pytest.mark.parametrize(
    ("statistic", "label"), [("sum", "Total"), ("sum", "Summe"), ("mean", "Mean"), ("mean", "")]
)
def test_a_summary_is_found_above_among_or_far_from_the_end(tmp_path, at, notes, statistic, label):
    rows = people(4)
    summary = rows[: at or None].agg([statistic]).round(2).set_axis([label])
    text = pd.concat([rows[:at], summary, rows[at:]]).to_csv(index_label="id", lineterminator="\n")
    (tmp_path / "a.csv").write_text(text + "a note,,,,\n" * notes)
    with pytest.raises(InputError, match=rf"line {at + 2}\) is a summary"):
        screened(tmp_path / "a.csv")
    scores = numbers(follow_advice(tmp_path / "a.csv")[0], "a")
    assert scores[~np.isnan(scores)].tolist() == rows.a.tolist()


@settings(derandomize=True, max_examples=40)
@given(st.integers(0, 10**6), st.booleans())
def test_labels_that_only_resemble_subtotals_pass(seed, likert):
    rows = people(seed, likert)
    rows.insert(0, "name", ["Max", *(f"p{i}" for i in range(38)), "Lee Min"])
    rows["scale"] = ["Math", "Math Total"] * 20
    assert len(screened(rows)) == 40


@pytest.mark.parametrize(
    ("names", "code"),
    [
        ("1 2 -999", "-999"),
        ("1 -9", "-9"),
        ("0 1 99", "99"),
        ("ctl trt -99", "-99"),
        ("12 35 99", None),
        ("97 98 99", None),
        ("-9 -3 3", None),
        ("ctl trt", None),
    ],
)
def test_a_code_is_no_group(names, code):
    rows = pd.DataFrame({"g": names.split() * 3})
    if code:
        with pytest.raises(InputError, match=f"column 'g', row .*--na {code};"):
            screened_levels(rows, "g")
        assert code not in screened_levels(read_table(rows, na=code), "g").names
    found = screened_levels(read_table(rows, na="g=" if code else None), "g")
    assert set(found.names) == set(names.split())


@given(st.integers(0, 10_000), st.integers(2, 60), st.sampled_from([0, 0.3, 0.9]))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_the_quantiles_above_each_last_row_are_those_of_pandas(seed, n, missing):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((3, n)) < missing, np.nan, rng.normal(size=(3, n)).round(1))
    start, above = max(1, n - 12), pd.DataFrame(values.T).shift().expanding()
    found = _running_quantiles(list(values), start, above.count().to_numpy()[start:].T)
    expected = np.array([above.min(), above.median(), above.max()])[:, start:].mT
    np.testing.assert_allclose(found, expected)
