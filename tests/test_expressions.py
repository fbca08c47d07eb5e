import math
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.core.expressions import FUNCTIONS, count, number, parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 - r^2", 0.75),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2^-1", 0.5),
        ("2**3 / 4 / 2", 1),
        ("1 - 2 - 3", -4),
        ("lambda * 1e-1", 0.3),
        ("round(2.5) + round(3.5)", 6),
        ("0.1 * 3 == 0.3", True),
        ("not r > 1 and (shape == 'flat' | false)", True),
        ("ifelse(shape != 'flat', 1, qnorm(0.975))", 1.959963984540054),
        ("sqrt((r > 0) + (r > 0))", math.sqrt(2)),
    ],
)
def test_arithmetic_follows_r(text, value):
    assert parse(text)({"r": 0.5, "lambda": 3, "shape": "flat"}) == pytest.approx(value, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(1 - rx) / rxx", r"unknown name 'rx'; did you mean 'rxx'\?.*\n.*\n {9}\^\^$"),
        ("sqr(2)", "did you mean 'sqrt'"),
        ("rxx = 1", "write == to compare"),
        ("0 < rxx < 1", "do not chain"),
        ("1 / (rxx - 1)", "not a finite number"),
        ("'a' + 1", "needs a number"),
        ("min(1)", "takes 2"),
        ("__import__('os')", "unknown function"),
        ("(" * 60 + "1" + ")" * 60, "nested more than 50"),
        ("1+" * 6000, "10,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        number(text, {"rxx": 1})


def test_a_count_must_be_whole():
    assert count("250 * 0.1", {}) == 25
    with pytest.raises(InputError, match="use round"):
        count("255 * 0.1", {})


def test_a_long_sum_needs_no_recursion():
    assert pickle.loads(pickle.dumps(parse("1+" * 4000 + "1")))({}) == 4001


@pytest.mark.parametrize("name", [*FUNCTIONS, "^", "/", "*", "-"])
@given(a=st.floats(0.1, 0.4), b=st.floats(0.6, 0.9))
def test_gradient_matches_finite_differences(name, a, b):
    arity = FUNCTIONS[name].arity if name in FUNCTIONS else 0
    text = [f"a {name} b", f"{name}(a * b)", f"{name}(a, b)", f"{name}(a < b, a * b, b)"][arity]
    expression, h = parse(text), 1e-6
    _, gradient = expression.differentiate({"a": a, "b": b}, {"a": {0: 1.0}, "b": {1: 2.0}})
    by_a = (expression({"a": a + h, "b": b}) - expression({"a": a - h, "b": b})) / (2 * h)
    by_b = (expression({"a": a, "b": b + h}) - expression({"a": a, "b": b - h})) / h
    assert [gradient.get(0, 0), gradient.get(1, 0)] == pytest.approx([by_a, by_b], abs=1e-6)


PIECES = [
    *"ab01.e+-*/^()<>=!&|,'\" ",
    "sqrt(",
    "ifelse(",
    "not ",
    " and ",
    "1e999",
    "'x'",
    "é",
    "²",
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_finite_number_or_an_input_error(text):
    try:
        assert math.isfinite(number(text, {"a": 2, "b": "x"}))
    except InputError as error:
        assert str(error)
