"""Files as users save them give the clean file's table, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.readers import read_table
from simstudy.readers.columns import levels, numbers
from simstudy.readers.screening import screened_levels

CLEAN = pd.DataFrame(
    {
        "school": ["Zürich", "Bern", "Zürich", "Bern"],
        "x": [3.125, -0.5, np.nan, 2.0],
        "sat": [1230, 980, 1410, 1100],
    }
)
CSV = CLEAN.to_csv(index=False)
BODY = CSV.partition("\n")[2]
SAVED = {
    "clean": CSV,
    "byte-order mark": CSV.encode("utf-8-sig"),
    "Windows encoding and line ends": CSV.replace("\n", "\r\n").encode("cp1252"),
    "Excel's Unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands": CSV.replace("1230", '"1,230"').replace("1410", '"1,410"'),
    "European thousands": CLEAN.to_csv(index=False, sep=";", decimal=",").replace("1230", "1.230"),
    "write.csv": CLEAN.to_csv(na_rep="NA", quoting=2),
    "write.table": CLEAN.to_csv(sep=" ", na_rep="NA", index_label=False),
    "aligned columns": CLEAN.to_string(index=False),
    "aligned, with row names": CLEAN.to_string().replace("\n", " \r\n"),
    "aligned, with old Mac line ends": CLEAN.to_string(index=False).replace("\n", "\r"),
    "title": "Grades, autumn\n\n" + CSV,
    "padded title": "Grades,,\nExported,2024,\n,,\n" + CSV,
    "empty rows": "school,x,sat\n\n" + BODY.replace("\n", "\n,,\n  \n", 1) + "\n\n",
    "spaces": CSV.replace(",", " , "),
    "delimiter after each row": "school,x,sat\n" + BODY.replace("\n", ",\n"),
    "typeset minus": CSV.replace("-", "\u2212"),
    "Stata's missing": CSV.replace(",,", ",.,"),
    "decomposed accent": CSV.replace("ü", "u\u0308", 1),
    "comments": "# made, by, some, program\n#\n" + CSV,
    "only the rows aligned": "school x sat\n" + CLEAN.to_string(index=False, header=False),
    "spaces, with an empty cell": CLEAN.to_csv(index=False, sep=" "),
    "NULL": CSV.replace(",,", ",NULL,"),
}


def saved(tmp_path, content, name="data.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_clean(table):
    assert list(table) == list(CLEAN)
    schools = levels(table, "school")
    assert (schools.names, schools.codes.tolist()) == (("Bern", "Zürich"), [1, 0, 1, 0])
    for name in ("x", "sat"):
        np.testing.assert_array_equal(numbers(table, name), CLEAN[name])


@pytest.mark.parametrize("how", SAVED)
def test_text_as_users_save_it_gives_the_clean_table(tmp_path, how):
    assert_clean(read_table(saved(tmp_path, SAVED[how])))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.xlsx", lambda path: CLEAN.to_excel(path, startrow=2, startcol=1)),
        ("a.parquet", CLEAN.to_parquet),
        ("a.sav", lambda path: pyreadstat.write_sav(CLEAN, path)),
        ("a.dta", lambda path: CLEAN.to_stata(path, write_index=False, version=118)),
        ("a.csv.gz", lambda path: path.write_bytes(gzip.compress(CSV.encode()))),
    ],
)
def test_other_formats_give_the_clean_table(tmp_path, name, write):
    write(tmp_path / name)
    assert_clean(read_table(tmp_path / name))


def test_workbook_is_read_from_its_sheet_of_data(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="Notes", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False)
        CLEAN[:2].to_excel(book, sheet_name="Pilot", index=False)
    with pytest.warns(UserWarning, match="reading 'Data'"):
        assert_clean(read_table(tmp_path / "a.xlsx"))
    assert len(read_table(tmp_path / "a.xlsx", "Pilot")) == 2


def test_labelled_codes_are_numbers_and_name_their_groups(tmp_path):
    frame = pd.DataFrame({"sex": [2.0, 1, 9, 1]})
    labels = {"sex": {1: "male", 2: "female"}}
    pyreadstat.write_sav(
        frame, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"sex": [9]}
    )
    table = read_table(tmp_path / "a.sav")
    np.testing.assert_array_equal(numbers(table, "sex"), [2, 1, np.nan, 1])
    assert levels(table, "sex").names == ("male", "female")
    assert levels(table, "sex", 2).names == levels(table, "sex", "female").names
    assert levels(table, "sex", 2).codes.tolist() == [0, 1, -1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\na,x\n1,2\n\n3,absent\n", r"row 2 \(line 6\): 'absent' is not a number"),
        ("a;x\n1;2,5\n3;4,5\n5;n.a\n", r"row 3 \(line 4\): 'n.a' is not a number"),
        ("a;x\n1;2,5\n3;4.5\n5;1,5\n", r"row 2 .* another decimal mark"),
        ("a\tx\n1\t1,234\n2\t980\n", "'1,234' may have decimals or thousands"),
        ("a;x\n1;980\n2;1.234\n", "'1.234' may have decimals or thousands"),
        ("a,x\n1,2\n3,Inf\n", "row 2 .* is infinite"),
        ("a,x\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells, but the header on line 1 has 2"),
        ("a,x\n1,2,5,1\n3,4,5,1\n6,7,5,1\n", "line 2 has 4 cells, but the header on line 1 has 2"),
        ("a,x\n1,2,5\n2,4,5\n3,7,5\n", "line 2 has 3 cells, but the header on line 1 has 2"),
        ("a,b,x\n1,2,3\n1,2,3\n4,5", "line 4 has 2 cells"),
        ("x,x\n1,2\n", "several columns are named 'x'"),
        ("a,X\n1,2\n", "unknown column 'x'; did you mean 'X'"),
        ("1,2\n3,4\n", "no row names the columns"),
        ('a,x\n1,"two\nlines"\n2,3\n4,5,6\n', "line 5 has 3 cells.*--skip 5-5"),
        ('a,x\n"two\nlines",1\nb,?\n', r"row 2 \(line 4\).*--na '\?'.*--skip 4-4"),
        ("a,x\nA,B\nkg,cm\n1,2\n3,4\n5,6\n", "--skip 2-3"),
        ("a,x\n1,2\n".encode("utf-16-le"), "--encoding"),
        ('a,x,"b\n1,2,3\n4,5,6\n', "line 1: a quote"),
        ("a,x\n", "no .*rows"),
        ("", "the file is empty"),
        (b"PK\x03\x04\x00\x00\x01", "it is not text"),
    ],
)
def test_bad_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        numbers(read_table(saved(tmp_path, content)), "x")


def test_empty_file_logs_nothing_about_its_encoding(tmp_path, caplog):
    with pytest.raises(InputError, match="empty"):
        read_table(saved(tmp_path, ""))
    assert not caplog.records


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta"])
def test_damaged_file_is_refused(tmp_path, suffix):
    with pytest.raises(InputError, match=f"cannot be read as a .{suffix} file"):
        read_table(saved(tmp_path, CSV, f"a.{suffix}"))


@pytest.mark.parametrize("kind", ["Float64", "category", "object", "string", "double[pyarrow]"])
def test_data_frame_columns_of_any_type_are_numbers(kind):
    table = pd.DataFrame({"x": pd.Series([1.5, None, 3]).astype(kind)})
    np.testing.assert_array_equal(numbers(table, "x"), [1.5, np.nan, 3])


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([10, 2, None, 1.0], ("1", "2", "10")),
        (["c10", "B", "c2", "a ", "a"], ("a", "B", "c2", "c10")),
        (["focal", "reference"], ("reference", "focal")),
    ],
)
@given(data=st.data())
def test_levels_do_not_depend_on_the_order_of_rows(values, names, data):
    shuffled = data.draw(st.permutations(values))
    assert levels(pd.DataFrame({"g": shuffled}), "g").names == names


def test_categorical_column_keeps_its_order():
    table = pd.DataFrame({"g": pd.Categorical(["a", "z"], ["z", "unused", "a"])})
    assert levels(table, "g").names == ("z", "a")


def test_levels_that_differ_only_in_case_are_questioned():
    with pytest.raises(InputError, match="both 'Male' and 'male'"):
        screened_levels(pd.DataFrame({"g": ["male", "Male", "female"]}), "g")


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_numbers_survive_a_round_trip_exactly(tmp_path_factory, values, style):
    frame = pd.DataFrame({"x": values, "half": 0.5})
    text = frame.to_csv(index=False, sep=style[0], decimal=style[1])
    path = saved(tmp_path_factory.getbasetemp(), text)
    assert numbers(read_table(path), "x").tolist() == values
