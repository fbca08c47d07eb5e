"""Parameter tables against lavaan's, for random models, modifiers, `equal` and `partial`."""

import json

import pytest

from simstudy import InputError
from simstudy.sem.defaults import parameter_table, table_revision
from simstudy.sem.roles import Conventions
from support import DATA

CASES = json.loads((DATA / "sem_tables/expected.json").read_text())["cases"]


def described(table, names):
    """Each of the rows `names` as its fixed value, or as the first of them that it equals."""
    rows = [table.parameters[table.rows[name]] for name in names]
    first = {row.free: name for name, row in reversed(list(zip(names, rows, strict=True)))}
    return {n: p.value if p.free < 0 else first[p.free] for n, p in zip(names, rows, strict=True)}


def test_tables_match_lavaan_or_are_refused():
    compared = 0
    for case in CASES:
        if isinstance(case["rows"], str):  # lavaan stopped with an error of its own
            continue
        options = case["groups"], tuple(case["equal"]), tuple(case["partial"])
        try:
            table = parameter_table(case["model"], *options)
        except InputError as error:  # lavaan overwrites the later groups' values
            assert "is fixed at different values in the groups" in str(error), case
            continue
        assert described(table, list(case["rows"])) == case["rows"], case
        listed = {table.rows[name] for name in case["rows"]}
        assert all(i in listed or p.lhs in table.covariates for i, p in enumerate(table.parameters))
        compared += 1
    assert compared > 0.9 * len(CASES)


def test_tables_match_lavaan_with_ordered_variables_and_other_defaults():
    for case in json.loads((DATA / "sem_tables/ordinal.json").read_text())["cases"]:
        categories = tuple(dict(case["categories"]).items())
        conventions = Conventions(
            case["std_lv"], case["defaults"], categories, case["parameterization"]
        )
        options = case["groups"], tuple(case["equal"]), tuple(case["partial"]), False, conventions
        table = parameter_table(case["model"], *options)
        implied = {table.parameters[row].name for row in table.implied_rows.flat}
        implied |= {name for name in case["rows"] if name.startswith("z1")}  # a covariate's moments
        expected = {name: v for name, v in case["rows"].items() if name not in implied}
        assert described(table, list(expected)) == expected, {**case, "rows": ""}
        listed = {table.rows[name] for name in case["rows"]}
        assert all(i in listed or "z1" in p[:3] for i, p in enumerate(table.parameters))


def test_equal_parameter_with_unequal_values_is_refused():
    with pytest.raises(InputError, match=r"'y~x' is fixed at different values.*`partial`"):
        parameter_table("y ~ c(0.5, 1)*x + z", 2, ("regressions",))


@pytest.mark.parametrize(
    ("text", "equal", "partial", "revision"),
    [
        ("f =~ a + b + c", ("loadings", "lv.covariances"), ("f=~b",), 1),
        ("f =~ a + c(1, NA)*b + c", ("loadings",), (), 1),
        ("f =~ a + b + c", ("loadings",), ("f =~ a",), 2),
        ("f =~ c(p, q)*a + b + c", ("loadings",), (), 2),
        ("f =~ a + c(p, NA)*b + c", ("loadings",), (), 2),
        ("f =~ a + b + c; f + y ~ x", ("lv.covariances",), (), 2),
    ],
)
def test_revision_marks_the_tables_that_changed(text, equal, partial, revision):
    assert table_revision(text, equal, partial) == revision
