"""What R methods may return, and values on their way to R and back."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from r_support import needs_r
from simstudy import Design, Status
from simstudy.design.design import draw
from simstudy.design.study import prepare
from simstudy.execution.simulate import simulate
from simstudy.user_functions import watching
from simstudy.user_functions.r import RFunction

pytestmark = needs_r

SCRIPT = """
generate <- function() 1
returns <- function(x, code) eval(str2lang(code))
make <- function(code) eval(str2lang(code))
is_same <- function(x, code) isTRUE(all.equal(x, make(code)))
echo <- function(value) list(value = value, shape = dim(value), missing = sum(is.na(value)))
fit <- lm(y ~ x, list(x = c(-1, 0, 1), y = c(0, 3, 3)))
"""
LONE = {"estimate:estimate": 1, "se:estimate": 2}
TWO = {"estimate:a": 1, "se:a": 3, "estimate:b": 2, "se:b": 4}
LINE = {"estimate:(Intercept)": 2, "se:(Intercept)": 0.5**0.5, "estimate:x": 1.5, "se:x": 0.75**0.5}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("r")).joinpath("mine.R").write_text(SCRIPT)
    yield folder
    watching.end()


def result(folder, code):
    parts = {"population": "mine.R:generate", "methods": {"m": {"use": "mine.R:returns"}}}
    design = Design(seed=1, replications=1, factors={"code": code}, source=folder / "d", **parts)
    return simulate(design, design.conditions()[0], range(1))["m"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("list(estimate = 1L, se = matrix(2), converged = TRUE)", LONE),
        ("c(estimate = 1, se = 2)", LONE),
        ("c(estimate = c(x = 1), se = 2)", LONE),
        ("list(estimate = c(mean = 1), se = 2, df = c(df = 9))", LONE | {"df:estimate": 9}),
        ("data.frame(estimate = 1, se = 2)", LONE),
        ("list(estimate = TRUE, se = NA, p = NULL)", {"estimate:estimate": 1}),
        ("5", {"estimate:estimate": 5}),
        ("list(estimate = c(x = 1), se = c(x = 2))", {"estimate:x": 1, "se:x": 2}),
        ("list(a = c(x = 1), b = NA_integer_, c = 2)", {"estimate:a": 1, "estimate:c": 2}),
        ("table(c('a', 'b', 'b'))", {"estimate:a": 1, "estimate:b": 2}),
        ("list(estimate = c(a = 1, b = 2), se = c(b = 4, a = 3))", TWO),
        ("list(estimate = rbind(a = 1, b = 2), se = 3:4)", TWO),
        ("c(estimate = c(a = 1, b = 2), se = c(a = 3, b = 4))", TWO),
        ("list(a = list(estimate = c(x = 1), se = 3), b = c(estimate = 2, se = 4))", TWO),
        ("list(estimate = structure(c(a = 1, b = 2, a = 1), class = 'lavaan.vector', f = sum),"
         "se = c(a = 3, b = 4, a = 3))", TWO),
        ("cbind(estimate = c(a = 1, b = 2), se = 3:4)", TWO),
        ("rbind(estimate = c(a = 1, b = 2), se = 3:4)", TWO),
        ("data.frame(estimate = 1:2, se = 3:4, row.names = c('a', 'b'))", TWO),
        ("data.frame(term = factor(c('a', 'b')), estimate = 1:2, std.error = 3:4)", TWO),
        ("coef(summary(fit))[, 1:3]", LINE),
        ("list(estimate = coef(fit), se = sqrt(diag(vcov(fit))))", LINE),
        ("list(p = c(a = 0.1, b = 0.2))", {"test_p:a": 0.1, "test_p:b": 0.2}),
        ("list(statistic = c(F = 3), df = c(df = 2))",
         {"test_statistic:test": 3, "test_df:test": 2}),
    ],
)  # fmt: skip
def test_what_r_users_return_is_read(folder, code, expected):
    found = result(folder, code)
    assert found.errors is None
    numbers = {key: column[0] for key, column in found.columns().items() if not np.isnan(column[0])}
    assert numbers == pytest.approx(expected | {"status": Status.OK})


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("list(converged = FALSE)", Status.NOT_CONVERGED),
        ("list(estimate = 1, converged = NA)", Status.NOT_CONVERGED),
        ("c(estimate = 1, converged = 0)", Status.NOT_CONVERGED),
        ("data.frame(a = c('a', 'b'), estimate = 1, converged = 1:0)", Status.NOT_CONVERGED),
        ("list(estimate = 1, improper = c(any = TRUE))", Status.IMPROPER),
    ],
)
def test_flags_give_the_status(folder, code, status):
    assert result(folder, code).status[0] == status


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("NULL", "returns a named list, such as list(estimate = b, se = s), not NULL"),
        ("1:2", "not [1.0, 2.0]"),
        ("sum", "not '<function>'"),
        ("fit", "not an object of class lm"),
        ("c(a = 1, 2)", "2.0 without a name"),
        ("c(a = 1, a = 2)", "two different values named 'a'"),
        ("list(estimate = factor('7'))", "'7', not a number"),
        ("list(estimate = 1:2)", "has 2 numbers; give each a name"),
        ("list(estimate = 1, p.value = 0.2)", "unknown key 'p.value'"),
        ("list(estimate = 1, converged = 'no')", "not TRUE or FALSE"),
        ("data.frame(estimate = 1:2)", "needs row names"),
        ("cbind(estimate = c(a = 1, b = 2), stderr = 1)", "unknown column 'stderr'"),
    ],
)
def test_what_cannot_be_read_is_an_error_with_its_cause(folder, code, message):
    found = result(folder, code)
    assert found.status[0] == Status.ERROR and message in found.errors[0]


@pytest.mark.parametrize(
    "code",
    [
        "fit",
        "new.env()",
        "methods::getClass('numeric')",
        "list(1, a = sum, a = NULL, 2i, as.raw(1), quote(b), formals(lm), ts(1:3), table(1, 2))",
        "list(data.frame(), data.frame(row.names = 1:2), array(0, 1:3), matrix(list(1, 'a')))",
        "data.frame(a = addNA(c(1, NA)), b = as.Date('2000-01-01'), c = I(list(x = 1, y = 1:2)))",
        "within(data.frame(a = 1:2), {b <- data.frame(c = 3:4); d <- diag(2)})",
    ],
)
def test_any_object_reaches_an_r_method_and_can_be_shown(folder, code):
    parts = {"population": "mine.R:make", "methods": {"m": "mine.R:is_same"}}
    design = Design(seed=1, replications=1, factors={"code": code}, source=folder / "d", **parts)
    [condition] = prepare(design).conditions
    assert simulate(design, condition, range(1))["m"].estimate.tolist() == [[1]]
    assert len(draw(design, condition, range(1)).frame(0))


def echoed(folder, value):
    function = RFunction.load("mine.R", "echo", folder)
    function.prepare("population")
    return function.bound({"value": value}, {})().data.in_python


@given(arrays(float, array_shapes(max_dims=3, min_side=0)))
def test_arrays_reach_r_and_come_back_unchanged(folder, array):
    back = echoed(folder, array)
    np.testing.assert_array_equal(np.atleast_1d(back["value"]), array, strict=True)
    assert array.ndim == 1 or tuple(back["shape"]) == array.shape
    assert back["missing"] == np.isnan(array).sum()


@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)), min_size=1))
def test_texts_reach_r_and_come_back_unchanged(folder, texts):
    assert echoed(folder, [*texts, None])["value"] == [*texts, None]
    assert echoed(folder, 2 * texts)["value"].tolist() == 2 * texts


def test_a_large_data_set_arrives_whole(folder):
    array = np.random.default_rng(1).normal(size=(100_000, 10))
    assert (echoed(folder, array)["value"] == array).all()
