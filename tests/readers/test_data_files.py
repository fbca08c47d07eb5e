"""Whole analyses of awkward files give the clean result, or a message whose option leads to it."""

import io
import json
import re
import shlex

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import simstudy
from simstudy import InputError
from simstudy.cli import main
from simstudy.readers import read_table
from simstudy.readers.columns import levels, numbers
from support import ROOT

FILES = ROOT / "tests/data/faults/files"
MODEL = FILES / "model.txt"
CLEAN = pd.read_csv(FILES / "comment-line.csv", skiprows=1)
NAMES = ",".join(CLEAN)


def fit(path, *options):
    return CliRunner().invoke(main, ["fit", str(path), "--model", str(MODEL), "--json", *options])


def assert_same(result, expected):
    assert result.exit_code == 0, result.output
    found, expected = json.loads(result.stdout), json.loads(expected.to_json())
    assert found["n"] == expected["n"]
    for ours, theirs in zip(found["estimates"], expected["estimates"], strict=True):
        assert ours == pytest.approx(theirs)


def test_the_clean_data_have_the_known_chi_square():
    assert simstudy.fit(CLEAN, MODEL).indices["chisq"] == pytest.approx(0.72, abs=0.005)


@pytest.mark.parametrize(
    ("name", "message", "options"),
    [
        ("mean-and-sd-rows.csv", r"line 62\) is a summary.*--skip 62-63", "--skip 62-63"),
        ("unlabelled-averages.xlsx", r"sheet row 63\) is a summary.*--skip 63-63", "--skip 63-"),
        ("minus-999.dat", r"line 5\): -999 .*--na -999", "--na -999"),
        ("no-header.dat", "--names", f"--names {NAMES} --na -999"),
        ("star-for-missing.dat", r"line 5\).*--na '\*'", "--na '*'"),
        ("three-header-rows.csv", None, "--skip 2,3"),
        ("three-header-rows.csv", None, f"--skip 3 --names '{NAMES.replace(',', ' ')}'"),
        ("comment-line.csv", None, "--skip 1"),
    ],
)
def test_faulty_file_is_read_or_names_the_option_that_reads_it(name, message, options):
    expected, plain = simstudy.fit(CLEAN, MODEL), fit(FILES / name)
    if message:
        assert plain.exit_code == 2
        assert re.search(message, plain.stderr), plain.stderr
    else:
        assert_same(plain, expected)
    assert_same(fit(FILES / name, *shlex.split(options)), expected)


def test_options_work_alike_in_python():
    found = simstudy.fit(FILES / "no-header.dat", MODEL, names=list(CLEAN), na=-999, skip=[1, 2])
    pd.testing.assert_frame_equal(found.estimates, simstudy.fit(CLEAN[2:], MODEL).estimates)
    coded = CLEAN.fillna(-99)
    found = simstudy.fit(coded, MODEL, na={"x2": -99}, skip=2)
    pd.testing.assert_frame_equal(found.estimates, simstudy.fit(CLEAN[2:], MODEL).estimates)
    assert (coded.attrs, coded.x2.min()) == ({}, -99)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--skip 3-2", "expected a count, or lines"),
        ("--skip 99", "--skip leaves no lines"),
        ("--encoding klingon", "unknown encoding 'klingon'"),
        ("--na x22=9", "did you mean 'x2'"),
        ("--names a,b", "--names gives 2"),
    ],
)
def test_bad_option_is_refused(options, message):
    assert message in fit(FILES / "minus-999.dat", *options.split()).stderr


def test_stray_quote_names_its_line():
    assert "line 31: a quote" in fit(FILES / "stray-quote.tsv").stderr


@pytest.mark.parametrize("rows", [60, 60_000])
@pytest.mark.parametrize("delimiter", ",\t;")
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("closing", [None, 'tall 5"', '"again'])
def test_no_stray_quote_loses_a_row(tmp_path, rows, delimiter, column, closing):
    table = [["a", "b", "c"], *([str(i), "0.5", "123456789012"] for i in range(rows))]
    table[20][column] = '"too long'
    table[25][column] = closing or "1"
    (tmp_path / "a.txt").write_text("\n".join(map(delimiter.join, table)))
    with pytest.raises(InputError, match="line 21: a quote"):
        read_table(tmp_path / "a.txt")


@pytest.mark.filterwarnings("ignore:.*(has the status|NA is read)")
@pytest.mark.parametrize(
    ("name", "groups"),
    [("groups-1.1-and-1.10.csv", ["1.1", "1.10"]), ("group-named-NA.csv", ["AS", "NA"])],
)
def test_groups_are_those_of_a_data_frame_of_text(name, groups):
    frame = CLEAN.assign(group=pd.read_csv(FILES / name, dtype=str, na_filter=False).group)
    result = fit(FILES / name, "--group", "group")
    assert_same(result, simstudy.fit(frame, MODEL, group="group"))
    assert set(groups) <= set(json.loads(result.stdout)["groups"]) == set(frame.group)


@pytest.mark.parametrize(
    ("cells", "options", "names"),
    [
        ("10 01 1 2", {}, ("01", "1", "2", "10")),
        ("1 2 NA", {}, ("1", "2")),
        ("TRUE FALSE NA", {}, ("FALSE", "TRUE")),
        ("EU NA .", {"na": "NA"}, ("EU",)),
        ("1 2 -9.0", {"na": -9}, ("1", "2")),
    ],
)
def test_labels_are_kept_as_typed(tmp_path, cells, options, names):
    (tmp_path / "a.csv").write_text("g,x\n" + "".join(f"{g},1\n" for g in cells.split()))
    assert levels(read_table(tmp_path / "a.csv", **options), "g").names == names


def test_na_is_a_label_unless_r_left_it_without_quotes(tmp_path):
    (tmp_path / "a.csv").write_text('"g","x"\n"EU",1\nNA,2\n"NA",3\n')
    with pytest.warns(UserWarning, match="--na NA"):
        assert levels(read_table(tmp_path / "a.csv"), "g").codes.tolist() == [0, -1, 1]


def test_a_level_can_be_asked_for_by_its_value(tmp_path):
    (tmp_path / "a.csv").write_text("g,h\n1.0,FALSE\n2.0,TRUE\n")
    table = read_table(tmp_path / "a.csv")
    assert levels(table, "g", 2).names == ("2.0", "1.0")
    assert levels(table, "h", True).names == ("TRUE", "FALSE")


def test_an_r_factor_keeps_its_order(tmp_path):
    factor = pa.DictionaryArray.from_arrays([2, 0, None, 1], ["low", "mid", "high"])
    parquet.write_table(pa.table({"g": factor}), tmp_path / "a.parquet")
    found = levels(read_table(tmp_path / "a.parquet"), "g")
    assert (found.names, found.codes.tolist()) == (("low", "mid", "high"), [2, 0, -1, 1])


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#REF!"])
def test_an_error_cell_counts_only_in_a_column_that_is_used(tmp_path, error):
    book = openpyxl.Workbook()
    for row in (["x", "y", "g"], [1, 2, "a"], [3, error, error], [5, 6, "b"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    assert numbers(table, "x").tolist() == [1, 3, 5]
    for read, name in ((numbers, "y"), (levels, "g")):
        with pytest.raises(InputError, match=rf"sheet row 3\): '{error}' is a spreadsheet error"):
            read(table, name)
    declared = read_table(tmp_path / "a.xlsx", na=error)
    np.testing.assert_array_equal(numbers(declared, "y"), [2, np.nan, 6])


@pytest.mark.parametrize("name", ["odd-label.sav", "odd-label.dta"])
def test_an_odd_label_on_an_unused_column_does_not_matter(name):
    found = simstudy.fit(FILES / name, "y ~ x")
    assert found.details["n"] == 12
    assert found.estimates.estimate["y~x"] == pytest.approx(-0.058, abs=5e-4)


@pytest.mark.parametrize(
    ("suffix", "write", "date", "day"),
    [
        ("sav", pyreadstat.write_sav, "DATE11", 12_219_379_200 + 86_400),
        ("dta", pyreadstat.write_dta, "%td", 3654),
    ],
)
def test_labelled_files_keep_their_letters_and_survive_bad_dates(
    tmp_path, suffix, write, date, day
):
    frame = pd.DataFrame({"x": [1, 2], "g": ["voilà", "日本"], "day": [day, 1e15]})
    path = tmp_path / f"a.{suffix}"
    labels = {"x": {1: "Åland", 2: "Москва"}}
    write(frame, path, variable_format={"day": date}, variable_value_labels=labels)
    table = read_table(path)
    assert levels(table, "g").names == ("voilà", "日本")
    assert levels(table, "x").names == ("Åland", "Москва")
    assert "1970-01-02" in levels(table, "day").names


def test_names_and_dates_of_any_kind(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"größe_à": [1.0], "возраст": [2.0]}), tmp_path / "a.sav")
    assert list(read_table(tmp_path / "a.sav")) == ["größe_à", "возраст"]
    book = openpyxl.Workbook()
    for row in (["x", "day"], [1, 1e12], [2, -1e9], [3, 2958466], [4, 1e300]):
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = "yyyy-mm-dd"
    book.save(tmp_path / "a.xlsx")
    assert numbers(read_table(tmp_path / "a.xlsx"), "x").tolist() == [1, 2, 3, 4]


def test_unused_parquet_columns_may_hold_anything(tmp_path):
    n = len(CLEAN)
    odd = [
        pa.array([2**31 - 1] * n, pa.int32()).view(pa.date32()),
        pa.array([2**62] * n, pa.timestamp("ms", "Mars/Olympus")),
        pa.array([b"\xff"] * n).view(pa.string()),
        pa.array([[{"a": [1]}]] * n),
        pa.array([[("k", 1)]] * n, pa.map_(pa.string(), pa.int8())),
        pa.nulls(n),
    ]
    for first in odd:
        table = pa.Table.from_pandas(CLEAN).add_column(0, "", first)
        for name, array in zip(["a", "a", "a (1)", "statistic", "", "b"], odd, strict=True):
            table = table.append_column(name, array)
        parquet.write_table(table, tmp_path / "a.parquet")
        assert_same(fit(tmp_path / "a.parquet"), simstudy.fit(CLEAN, MODEL))


ODD = st.text(",;|\t \"'\n\r\0#aé.-", max_size=8) | st.sampled_from(["", "1,5", "#REF!", "-999"])


@settings(max_examples=60, derandomize=True)
@given(st.lists(ODD, min_size=2, max_size=2), st.lists(ODD, min_size=1), st.sampled_from(",;\t"))
def test_unused_columns_of_a_text_file_may_hold_anything(tmp_path_factory, names, odd, delimiter):
    frame = CLEAN[["x1", "x2"]].assign(a=np.resize(np.array(odd, object), 60), b=odd[0])
    path = tmp_path_factory.getbasetemp() / "odd.csv"
    order = ["a", "x1", "x2", "b"]
    header = [name.replace("\0", "") for name in (names[0], "x1", "x2", names[1])]
    frame[order].to_csv(path, sep=delimiter, index=False, header=header, lineterminator="\r\n")
    for name in ("x1", "x2"):
        np.testing.assert_array_equal(numbers(read_table(path), name), CLEAN[name])


def test_another_encoding_is_an_option(tmp_path):
    (tmp_path / "a.csv").write_bytes(("город,x\n" + "Москва,1\n").encode("cp1251"))
    with pytest.raises(InputError, match="--encoding"):
        levels(read_table(tmp_path / "a.csv"), "город")
    assert levels(read_table(tmp_path / "a.csv", encoding="cp1251"), "город").names == ("Москва",)
    (tmp_path / "b.csv").write_bytes("größe,note\n1,".encode() + b"\x81\xff\n")
    assert numbers(read_table(tmp_path / "b.csv", encoding="utf-8"), "größe") == [1]


def test_a_code_in_the_group_column_points_to_na(tmp_path):
    CLEAN.assign(group=np.resize([1, 2, 1, 2, -999], len(CLEAN))).to_csv(tmp_path / "a.csv")
    assert re.search("line 6.*--na -999", fit(tmp_path / "a.csv", "--group", "group").stderr)
    with pytest.raises(InputError, match="--na -999"):
        simstudy.fit(tmp_path / "a.csv", MODEL, by="group")


def test_summarize_takes_methods_that_differ_in_capitals():
    rows = pd.DataFrame({"method": ["ML", "ml"] * 2, "estimate": [1.0, 2, 3, 6]})
    with pytest.warns(UserWarning, match="both 'ML' and 'ml'"):
        found = simstudy.summarize(rows, true=0).frame
    assert dict(zip(found.method, found.bias, strict=True)) == {"ML": 2, "ml": 4}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_suggested_skip_covers_a_row_with_line_breaks(tmp_path, end):
    header, body = CLEAN.to_csv(index=False, lineterminator="\n").split("\n", 1)
    questions = ",".join(f'"How, {name}?\nreally"' for name in CLEAN)
    (tmp_path / "a.csv").write_text(f"{header}\n{questions}\n{body}", newline=end)
    lines = f"2-{2 + CLEAN.shape[1]}"
    assert fit(tmp_path / "a.csv").stderr.endswith(f"--skip {lines}\n")
    assert_same(fit(tmp_path / "a.csv", "--skip", lines), simstudy.fit(CLEAN, MODEL))


@pytest.mark.parametrize("names", ["a,b", "a,b,c,d"])
def test_the_padding_of_aligned_columns_is_not_counted_as_cells(tmp_path, names):
    (tmp_path / "a.dat").write_text("     4.046     4.585    14.712\n" * 5)
    with pytest.raises(InputError, match="line 1 has 3 cells"):
        read_table(tmp_path / "a.dat", names=names)


@pytest.mark.parametrize("delimiter", " \t,;")
@pytest.mark.parametrize("escaped", ['\\"', '""'])
@pytest.mark.parametrize("note", ['said "no" twice', 'tall 5"', '"a", "b"; "c"', "C:\\data\\"])
def test_quotes_may_be_doubled_or_escaped_as_by_write_table(tmp_path, delimiter, escaped, note):
    cell = '"' + note.replace('"', escaped) + '"'
    rows = [['"x"', '"note"', '"group"'], *([f"{i}.5", cell, '"ctl"'] for i in range(4))]
    (tmp_path / "a.txt").write_text("\n".join(map(delimiter.join, rows)))
    table = read_table(tmp_path / "a.txt")
    assert numbers(table, "x").tolist() == [0.5, 1.5, 2.5, 3.5]
    assert (set(table.note), set(table.group)) == ({note}, {"ctl"})


@pytest.mark.filterwarnings("ignore:.*has the status")
def test_a_csv_of_several_tables_names_each(tmp_path):
    rows = CLEAN.assign(group=np.resize(["ctl", "trt"], len(CLEAN)))
    blocks = simstudy.fit(rows, MODEL, group="group").save(tmp_path / "a.csv").read_text()
    titles = [set(pd.read_csv(io.StringIO(block)).Table) for block in blocks.split("\n\n")]
    assert titles[-2:] == [{"Parameters of group 1: ctl"}, {"Parameters of group 2: trt"}]
