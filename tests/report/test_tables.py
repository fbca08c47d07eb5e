"""Tables from a summary: their numbers, labels, marks and complaints."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import simstudy
from simstudy import InputError
from simstudy.cli import main
from simstudy.display.layout import Number
from simstudy.performance.summary import Summary


def stored(folder):
    return pd.read_parquet(folder / "summary.parquet")


def entries(table):
    """Each number, by its row's labels and its column's headings."""
    return {
        (*row[: table.stub], *column): cell
        for row in table.rows
        for column, cell in zip(table.columns, row, strict=True)
        if isinstance(cell, Number)
    }


def with_rates(folder, rate):
    summary = Summary.read(folder)
    return replace(summary, frame=summary.frame.assign(rejection_rate=rate, coverage=1 - rate))


def test_an_entry_is_the_mean_of_its_conditions_with_the_se_of_that_mean(crossed):
    rows = stored(crossed).query("n == 40 and method == 'median' and mu > 0")
    cell = entries(simstudy.table(crossed, "rejection_rate", rows="n"))["40", "Power", "median"]
    p = rows.rejection_rate
    assert len(rows) == 4
    assert cell.value == pytest.approx(p.mean())
    assert cell.se == pytest.approx(math.sqrt((p * (1 - p) / rows.n_tested).sum()) / 4)


@settings(max_examples=25)
@given(
    measure=st.sampled_from(["bias", "rejection_rate", ["rmse", "rejection_rate"]]),
    names=st.lists(st.sampled_from(["n", "mu", "noise", "method", "true"]), unique=True),
    split=st.integers(0, 3),
)
def test_no_layout_mixes_hypotheses_or_methods_or_loses_a_cell(crossed, measure, names, split):
    table = simstudy.table(crossed, measure, rows=names[:split], columns=names[split:])
    frame = stored(crossed).assign(null=lambda f: f.mu == 0)
    means = frame.groupby([*dict.fromkeys([*names, "method", "null"])])[measure].mean()
    shown = [cell.value for row in table.rows for cell in row if isinstance(cell, Number)]
    assert sorted(shown) == pytest.approx(sorted(np.ravel(means)))


@pytest.mark.parametrize(
    ("layout", "null", "other"),
    [
        ({"rows": "n"}, ("10", "Type I error", "mean"), ("10", "Power", "mean")),
        ({"rows": "mu"}, ("0", "Type I error", "mean"), ("0.3", "Power", "mean")),
        (
            {"rows": "method", "columns": "true"},
            ("mean", "Type I error", "True value = 0"),
            ("mean", "Power", "True value = 0.3"),
        ),
    ],
)
def test_type_one_error_and_power_are_named_wherever_they_fall(crossed, layout, null, other):
    cells = entries(simstudy.table(crossed, "rejection_rate", **layout))
    assert cells[null].value < 0.15 < cells[other].value


def test_a_title_of_ones_own_does_not_hide_which_rate_it_is(crossed):
    table = simstudy.table(crossed, "power", rows="n", title="Results")
    assert set(table.frame.hypothesis) == {"alternative"}
    assert "Entries give the power" in table.notes[0]


@pytest.mark.parametrize(
    ("rate", "band", "outside"),
    [(0.025, 0.5, False), (0.075, 0.5, False), (0.0751, 0.5, True), (0.056, 0.1, True)],
)
def test_bradleys_band_marks_type_one_error_and_coverage_only(crossed, rate, band, outside):
    summary = with_rates(crossed, rate)
    table = simstudy.table(summary, ["rejection_rate", "coverage"], rows="n", band=band)
    for key, cell in entries(table).items():
        assert ("*" in cell.marks) == (outside and "Power" not in key)
    assert ("*" in table.footnotes) == outside


def test_the_band_follows_alpha(crossed):
    table = simstudy.table(replace(with_rates(crossed, 0.05), alpha=0.01), "type1_error")
    assert ".005 to .015" in table.footnotes["*"]


def test_exactly_the_cells_with_failures_get_the_footnote(crossed):
    failed = stored(crossed).query("mu > 0").groupby(["n", "method"]).n_failed.sum()
    cells = entries(simstudy.table(crossed, "power", rows="n"))
    assert 0 < (failed > 0).sum() < len(failed)
    for (n, method), count in failed.items():
        assert ("a" in cells[str(n), method].marks) == (count > 0)


def test_a_mean_that_lacks_some_conditions_says_so(crossed):
    summary = Summary.read(crossed)
    frame = summary.frame.copy()
    frame.loc[(frame.n == 40) & (frame.noise == "heavy"), ["bias", "n_used"]] = np.nan, 0
    table = simstudy.table(replace(summary, frame=frame), "bias", rows="n")
    assert {key[0] for key, cell in entries(table).items() if "b" in cell.marks} == {"40"}


def test_a_condition_whose_fits_gave_no_intervals_is_not_dropped_in_silence(crossed):
    summary = Summary.read(crossed)
    frame = summary.frame.copy()
    frame.loc[(frame.n == 40) & (frame.mu == 0.3), ["coverage", "n_intervals"]] = np.nan, 0
    table = simstudy.table(replace(summary, frame=frame), "coverage", rows="n", method="mean")
    assert entries(table)["40", "Non-null", "mean"].marks.endswith("ab")


def test_levels_keep_the_designs_order_and_fixed_levels_are_stated(crossed):
    table = simstudy.table(crossed, "rmse", rows="noise", only={"n": 40})
    assert [row[0] for row in table.rows] == ["normal", "heavy"]
    assert "Throughout, n = 40." in table.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "bais"}, r"did you mean 'bias'\? \(known: bias, .*coverage"),
        ({"rows": "nosie"}, r"did you mean 'noise'\? \(known: n, mu, noise"),
        ({"rows": "n", "columns": "n"}, "'n' is laid out twice"),
        ({"only": {"n": 11}}, r"unknown level '11'.*known: 10, 40"),
        ({"estimand": "locaton"}, "did you mean 'location'"),
        ({"measure": "power", "only": {"mu": 0}}, "have no power"),
        ({"measure": "bias_difference"}, "needs a summary made with a reference"),
        ({"colums": "n"}, "did you mean 'columns'"),
    ],
)
def test_a_mistake_names_what_would_work(crossed, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.table(crossed, **options)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"tables": {"t": {"rows": "rx"}}}, "tables.t: unknown factor 'rx'; did you mean 'rxx'"),
        ({"tables": {"t": {"measure": "powr"}}}, "did you mean 'power'"),
        ({"tables": {"../t": {}}}, "its name is that of its file"),
        ({"plots": {"p": {"kind": "zip", "x": "n"}}}, "a zip plot has no option 'x'"),
    ],
)
def test_a_mistake_in_a_declaration_stops_the_design(declared, message):
    with pytest.raises(InputError, match=message):
        simstudy.load_design("mipi").replace(**declared)


def test_one_command_writes_the_declared_tables_in_every_format(crossed, tmp_path):
    assert "Table 2." in CliRunner().invoke(main, ["table", str(crossed)]).stdout
    CliRunner().invoke(main, ["table", str(crossed), "-o", str(tmp_path)])
    suffixes = {".txt", ".md", ".csv", ".tex", ".html", ".xlsx", ".docx"}
    assert {path.name for path in tmp_path.iterdir()} == {f"rates{s}" for s in suffixes}


def test_declarations_can_be_read_from_an_edited_design(crossed):
    edited = simstudy.load_design("trimming").replace(
        tables={"new": {"measure": "rmse", "rows": "n"}}, labels={"n": "Cases"}
    )
    (table,) = simstudy.tables(crossed, design=edited).values()
    assert table.title == "RMSE for location, by Cases"


def test_the_command_gives_the_functions_table(crossed):
    arguments = "--measure bias,rmse --rows n --rows noise --only mu=0.3,0.6 --no-mcse -f latex"
    result = CliRunner().invoke(main, ["table", str(crossed), *arguments.split()])
    options = {"rows": ["n", "noise"], "only": {"mu": [0.3, 0.6]}, "mcse": False}
    table = simstudy.table(crossed, ["bias", "rmse"], **options)
    assert result.stdout == table.render("latex") + "\n"


@pytest.mark.parametrize("arguments", ["-f word", "-f ltex", "-o x.pdf", "-f csv -o x.md", "rats"])
def test_bad_arguments_exit_with_2_and_write_nothing(crossed, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, ["table", str(crossed), *arguments.split()]).exit_code == 2
    assert not list(tmp_path.iterdir())


def test_every_shape_of_study_has_a_headline_and_tables(any_study):
    summary = Summary.read(any_study)
    rate = str(Number(summary.frame.rejection_rate.iloc[-1], bounded=True))
    assert rate in repr(summary)
    assert rate in summary._repr_html_()
    assert "<table>" in simstudy.tables(any_study)._repr_html_()


def test_the_headline_counts_failures(crossed):
    failed = stored(crossed).n_failed.sum()
    assert f"median: of 1,200 fits, {failed} failed" in repr(Summary.read(crossed))
