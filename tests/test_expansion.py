"""Braces, ranges and clauses, against text that was written out by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.core.expansion import expand_list, expand_table, names_read
from simstudy.core.expressions import number
from simstudy.core.model_expansion import expand_model
from simstudy.core.statements import canonical
from simstudy.sem.syntax import read

VALUES = {"p": 3, "none": 0, "rho": -0.25, "spec": "a", "extra": "x1 ~~ x2", "yes": True}


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("f =~ x{1:p}", "f =~ x1 + x2 + x3"),
        ("f =~ NA*x1 + l{2:p}*x{2:p}", "f =~ NA*x1 + l2*x2 + l3*x3"),
        ("f =~ a*x{p-1:p}", "f =~ a*x2 + a*x3"),
        ("y{1:2} ~ x{1:2}_{1:2}", "y1 + y2 ~ x1_1 + x1_2 + x2_1 + x2_2"),
        ("y ~ x + z{1:none}; y ~~ z{1:none}; z{1:none} ~ x", "y ~ x"),
        ("y ~ b{1:none}*z{1:none} + x", "y ~ x"),
        ("y ~ {rho}*x + {rho^2}*z + {yes}*w", "y ~ (-0.25)*x + 0.0625*z + 1*w"),
        ("i =~ (i - 1)*y{i} for i in 1:2", "i =~ (1 - 1)*y1; i =~ (2 - 1)*y2"),
        ("x{i} ~~ x{j} for i in 1:p for j in i+1:p", "x1 ~~ x2; x1 ~~ x3; x2 ~~ x3"),
        ("x{i} ~ 1 for i in 1:p if i != 2 # or for none", "x1 ~ 1; x3 ~ 1"),
        ("y ~ x if spec == 'a'\ny ~ z if spec == 'b'", "y ~ x"),
        ("f =~ x1 +\n  x{i}\n  for i in 2:2\n  if yes", "f =~ x1 + x2"),
        ("y ~ c(b{1:p})*x", "y ~ c(b1, b2, b3)*x"),
        ("y ~ x\n{extra}", "y ~ x; x1 ~~ x2"),
        ("if ~ for + x{p}", "if ~ for + x3"),
    ],
)
def test_a_model_expands_to_what_one_would_write(written, plain):
    assert canonical(expand_model(written, VALUES)) == canonical(plain)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("f ~ 0.1*group*1", "f ~ 0.1*c(1, 2)*1"),
        ("f ~ s{group}*1 + group", "f ~ c(s1, s2)*1 + group"),
        ("f =~ c(a, b*group)*x", "f =~ c(a, b*2)*x"),
        ("f =~ l{1:2}_{group}*x{1:2}", "f =~ c(l1_1, l1_2)*x1 + c(l2_1, l2_2)*x2"),
        ("f =~ (group > i)*x{i} for i in 1:1", "f =~ c((1 > 1), (2 > 1))*x1"),
    ],
)
def test_a_modifier_that_reads_the_group_has_an_item_for_each(written, plain):
    assert canonical(expand_model(written, VALUES, groups=2)) == canonical(plain)


@given(st.lists(st.floats(0.1, 2), min_size=1, max_size=6), st.floats(-2, 2))
def test_ranges_in_a_definition_are_sums(a, rho):
    values = {f"a{i}": value for i, value in enumerate(a, 1)}
    total, squares = sum(a), sum(value**2 for value in a)
    for written, expected in {
        "(a{1:p})^2 / ((a{1:p})^2 + a{1:p}^2)": total**2 / (total**2 + squares),
        "1 - a{1:p}/{p}": 1 - total / len(a),
        "sqrt(a{1:p}*a{1:p}) + a{1:0}": squares**0.5,
        "{rho}^2 - -a{1:p}*1e-1": rho**2 + total / 10,
    }.items():
        plain = expand_model(f"d := {written}", {"p": len(a), "rho": rho})
        assert number(plain.partition(":=")[2], values) == pytest.approx(expected)


def test_lists_tables_and_options():
    assert expand_list(["f=~x{2:p}", "l{1:none}", "b if none"], VALUES) == ["f=~x2", "f=~x3"]
    assert expand_list("x{i}~~x{i} for i in 1:p if i > 1", VALUES) == ["x2~~x2", "x3~~x3"]
    assert expand_list(["p for trend", "test if equal"], VALUES) == ["p for trend", "test if equal"]
    assert expand_list("{spec}_{p/3}_{rho}", VALUES) == ["a_1_-0.25"]
    assert names_read("x{i + k} for i in 1:p if spec == 'a'") == {"k", "p", "spec"}
    table = {"l{1:2}": "m{2:3}", "e{i} for i in 1:2": "i*{rho}", "z{1:none}": 1}
    plain = {"l1": "m2", "l2": "m3", "e1": "1*(-0.25)", "e2": "2*(-0.25)"}
    assert expand_table(table, VALUES) == plain


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("f =~ x{1:pp}", "unknown name 'pp'; did you mean 'p'"),
        ("f =~ x{1:p/2}", "whole numbers, but this is 1.5"),
        ("f =~ x{1:p", "no partner"),
        ("f =~ x{}", "an expression is missing"),
        ("f =~ x{1/none}", "not a finite number"),
        ("f =~ l{1:2}*x{1:p}", "have 2 and 3 items"),
        ("f =~ x{i} for i in p", "expected a range"),
        ("f =~ x{i} for i = 1:p", "expected a counter"),
        ("f =~ x{i} if yes for i in 1:p", "one `if` comes last"),
        ("f =~ x if spec", "expected a comparison"),
        ("f =~ x if !yes", "write not"),
        ("f =~ x if group == 2", "only in a population's modifiers"),
        ("f =~ x{__import__('os')}", "unknown function"),
        ("f =~ x{1:1e12}", "50,000 times"),
        ("f =~ x for i in 1:9999 for j in 1:9999 if none", "50,000 times"),
        ("f =~ a_long_name{1:40000}", "200,000 characters"),
    ],
)
def test_a_mistake_is_shown_on_the_line_that_was_written(statement, message):
    with pytest.raises(InputError, match=r"^line 3: ") as raised:
        expand_model(f"x{{i}} ~~ x{{i}} for i in 1:p\n\n{statement}", VALUES, groups=2)
    assert message in str(raised.value)
    assert statement.partition("!")[0].strip() in str(raised.value)


def test_plain_statements_keep_their_lines():
    plain = expand_model("# items\nx{i} ~~ x{i} for i in 1:p\n\ny ~ z", VALUES)
    assert [term.place.line for term in read(plain).terms] == [2, 2, 2, 4]


def test_a_model_that_reads_no_values_needs_no_design():
    assert [term.rhs for term in read("f =~ x{1:3}").terms] == ["x1", "x2", "x3"]
