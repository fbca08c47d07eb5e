import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.sem.defaults import parameter_table
from simstudy.sem.population.model import population_model
from simstudy.sem.syntax import canonical
from support import assert_close


def rows(text, *options):
    """The table in short: a fixed row ends with =value."""
    parameters = parameter_table(text, *options).parameters
    return {p.name + (f"={p.value:g}" if p.free < 0 else "") for p in parameters}


def test_a_pasted_model_reads_like_a_clean_one():
    pasted = "\ufeff#a\r\n f =~ x1 + !b\r\n\r\n\tx2\r\n + 'a'*x3; y ~\r\n f\r\n d := a *\n 2"
    clean = "f =~ x1 + x2 + a*x3\ny ~ f\nd := a*2"
    assert parameter_table(pasted).parameters == parameter_table(clean).parameters
    assert canonical(pasted.replace("'", "")) == canonical(clean)


def test_mentioning_a_default_frees_it():
    assert {"f~1=0", "x1~~x1=0"} <= rows("f =~ x1; x1 ~ 1")
    assert {"f~1", "x1~~x1", "f=~x1"} <= rows("f =~ NA*x1; f ~ 1; x1 ~~ x1")


def test_a_label_shared_with_a_marker_is_fixed_too():
    assert "f=~x2=1" in rows("f =~ x1 + a*x2 + x3; h =~ a*x4 + x5 + x6")


def test_one_label_holds_in_every_group():
    table = parameter_table("f =~ x1 + a*x2 + c(b, NA)*x3", 2)
    free = {p.name: p.free for p in table.parameters}
    assert free["f=~x2"] == free["f=~x2.g2"]
    assert free["f=~x3"] != free["f=~x3.g2"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x1 | t1", "thresholds"),
        ("x1 ~*~ x1", "scale factors"),
        ("c <~ x1 + x2", "composites"),
        ("level: 1", "blocks"),
        ("y ~ x1:x2", "interactions"),
        ('efa("e")*g =~ x1 + x2', r"efa\(\)"),
        ("y ~ c(a, b, c)*f", "3 items, but there are 2 groups"),
        ("y ~ (a + 1)*f", "a number, a label or NA"),
        ("y ~ c(a, b*f", "not closed"),
        ("y ~ f +\nz ~ f", "a second operator"),
        ("y ~ y", "itself"),
        ("x2 ~ f", "both a loading and a regression"),
        ("y ~ 1*f + 2*f", "another value"),
        ("model <- 'y ~ f'", "without R's assignment"),
        ("y = f", "expected one of the operators"),
    ],
)
def test_unsupported_or_mistaken_syntax_is_refused_at_its_line(line, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        parameter_table(f"f =~ x1 + a*x2 + b*x3\n{line}", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ slope*x; d := slop", "did you mean 'slope'"),
        ("y ~ a*x; d := e; e := d", "define each other"),
        ("y ~ a*x; a := 1", "same label"),
        ("# nothing", "empty"),
        ("y ~ " + "+".join(f"x{i}" for i in range(300)), "200 variables"),
        ("y ~ x\n" * 40_000, "200,000 characters"),
    ],
    ids=range(6),
)
def test_other_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parameter_table(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x; x ~~ 1*x; y ~~ 1*y", "needs a value"),
        ("y ~ 1*x; y ~~ 1*y", "variance of 'x' is not given"),
        ("x ~~ 1*x; x ~~ 2*x", "already"),
        ("x ~~ 1 - r*r*x", "difference in brackets"),
        ("y ~ 0.5*x - 0.3*z", "join terms with"),
    ],
)
def test_a_population_has_no_hidden_values(text, message):
    with pytest.raises(InputError, match=message):
        population_model(text, 1)


@pytest.mark.parametrize(
    ("modifier", "value"),
    [("(1 - r*r)", 0.75), ("1 - r^2", 0.75), ("-r*-2", 1), ("2^-1*r", 0.25), ("1e-1*r", 0.05)],
)
def test_a_minus_that_leaves_no_doubt_is_read(modifier, value):
    assert population_model(f"x ~~ {modifier}*x", 1).at({"r": 0.5}).residuals[0, 0, 0] == value


@given(st.lists(st.floats(-0.6, 0.6), min_size=5, max_size=5))
def test_implied_moments_match_the_matrix_formula_with_feedback(values):
    text = "u ~ a*v + 2*b*w + 1*1; v ~ c*u; w ~ (d/4)*v; u ~~ 1*u + e*v; v ~~ 2*v; w ~~ 3*w"
    ram = population_model(text, 1).at(dict(zip("abcde", values, strict=True)))
    t = np.linalg.inv(np.eye(4) - ram.paths[0])
    assert ram.paths[0, 0, 2] == 2 * values[1]
    assert_close(ram.implied.effects[0], t, atol=1e-12)
    assert_close(ram.implied.covariances[0], t @ ram.residuals[0] @ t.T, atol=1e-12)


PIECES = [
    *"fxya01+*(),;\n#~ ",
    "=~",
    "~~",
    ":=",
    "c(",
    "NA",
    "f =~ x",
    "y ~ ",
    "a*",
    "1e+",
    "'",
    "-",
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.integers(1, 2))
def test_any_text_gives_a_table_or_an_input_error(text, groups):
    for read in (parameter_table, population_model):
        try:
            assert read(text, groups).layout.observed
        except InputError as error:
            assert str(error)


@pytest.mark.parametrize(
    ("pasted", "typed"),
    [
        ("y ~ 0", "y ~ 0*1"),
        ("y ~ 0 + f", "y ~ 0*1 + f"),
        ("y ~ f +\n + z", "y ~ f + z"),
        ("y ~ a*f; y ~ ~ y; d : = a", "y ~ a*f; y ~~ y; d := a"),
        ("y \u223c \u22120.5\u2217f + 1e\u22121\u00d7z", "y ~ -0.5*f + 1e-1*z"),
        ("\ufb01t =\u02dc y\u00a0+\u200b z", "fit =~ y + z"),
        ("y \uff5e \u201ca\u201d*f + \u2018b\u2019*z # it\u2019s", "y ~ a*f + b*z"),
        ("y ~ a*gro\u0308sse; d \u2254 a\u02c62", "y ~ a*gr\u00f6sse; d := a^2"),
    ],
)
def test_what_lavaan_reads_or_a_pdf_gives_is_read_as_typed(pasted, typed):
    ours, plain = (parameter_table(f"f =~ x1 + x2 + x3\n{line}") for line in (pasted, typed))
    assert repr(ours.parameters) == repr(plain.parameters)
    assert ours.definitions == plain.definitions


def test_text_in_quotes_keeps_its_dashes():
    model = population_model('x ~~ (2 \u2212 (age == "18\u201325"))*x', 1)
    assert model.at({"age": "18\u201325"}).residuals[0, 0, 0] == 1


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("y ~ f - 1", r"y ~ 0\*1"),
        ("y ~ f*0.5", "a value goes before it"),
        ("g =~ 0", r"f =~ 0\*x"),
        ("y ~ rep(a, 2)*f", r"c\(a, a\)"),
        ("y ~ 'my label'*f", "a label starts with a letter"),
        ("y ~ f z", r"join variables with \+"),
        ("y ON f", "Mplus"),
        ("y ~ 0,5*f", "decimals with a point"),
        ("y \u2190 f", "LEFTWARDS ARROW"),
    ],
)
def test_other_pasted_syntax_is_refused_with_the_cure(line, cure):
    with pytest.raises(InputError, match=f"line 2: .*{cure}"):
        parameter_table(f"f =~ x1 + x2 + x3\n{line}", 2)


def test_a_label_on_a_populations_parameter_is_explained():
    with pytest.raises(InputError, match="delete any label"):
        population_model("x ~~ 1*x + v*x", 1)
