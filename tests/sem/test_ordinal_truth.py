"""True values in delta, theta and logit units: closed forms, and what huge samples estimate."""

import numpy as np
import pytest

from simstudy import Design, InputError
from simstudy.design.estimands import estimands_at
from simstudy.execution.simulate import simulate
from support import assert_close

LOADINGS = "f =~ 0.9*x1 + 1.4*x2 + 0.7*x3 + 1.1*x4; f ~~ c(1.5, 2)*f; f ~ c(0.3, 0.8)*1\n"
CUTS = "x1 | -0.5*t1 + 0.4*t2 + 1.5*t3; x2 | 0.2*t1; x3 | 0*t1 + 1*t2; x4 | -1*t1 + 0.5*t2 + 1*t3\n"
ERRORS = "x1 ~~ c(0.5, 0.8)*x1; x2 ~~ 2*x2; x3 ~~ c(1, 0.6)*x3; x4 ~~ 0.7*x4; x4 ~ 0.4*1\n"
NORMAL = LOADINGS + CUTS + ERRORS
CFA, SCALAR = "f =~ x1 + x2 + x3 + x4", ["thresholds", "loadings", "intercepts"]
WAVES = "i =~ 1*x1 + 1*x2 + 1*x3 + 1*x4; s =~ 0*x1 + 1*x2 + 2*x3 + 3*x4\n"
GROWTH = f"""{WAVES}i ~~ 2*i + 0.1*s; s ~~ 0.2*s; i ~ 0.5*1; s ~ 0.3*1
x{{j}} ~~ (0.5 + j/4)*x{{j}} for j in 1:4
x{{j}} | 0*t1 + 1.5*t2 for j in 1:4"""
SAME_CUTS = f"""{WAVES}s ~ 1; x{{j}} | a*t1 + b*t2 for j in 1:4
x{{j}} ~*~ NA*x{{j}} for j in 2:4"""
COVARIATE = "f ~ 0.5*z; x3 ~ 0.3*z; y ~ 0.6*f; y ~~ 1*y; z ~~ 2*z; z ~ 0.5*1"


def design_of(population, method, size=100_000, **rules):
    population = {"model": population, "groups": {"a": size, "b": size}, **rules}
    return Design(seed=1, replications=1, population=population, methods={"m": method})


def aims(design):
    return estimands_at(design, design.conditions()[0])["m"]


def test_closed_forms_of_delta_and_theta():
    names = ["f=~x2", "x2|t1", "x4|t1", "x2~~x2", "x2~*~x2", "std(f=~x2)"]
    method = {"use": "wls", "model": CFA, "std_lv": True, "estimands": names}
    sd, other = np.sqrt(1.4**2 * 1.5 + 2), np.sqrt(1.1**2 * 1.5 + 0.7)
    loading, threshold, last = 1.4 * 1.5**0.5, 0.2 - 1.4 * 0.3, -1 - 0.4 - 1.1 * 0.3
    delta = [loading / sd, threshold / sd, last / other, 2 / sd**2, 1, loading / sd]
    theta = [loading / 2**0.5, threshold / 2**0.5, last / 0.7**0.5, 1, 2**0.5 / sd, loading / sd]
    for parameterization, expected in {"delta": delta, "theta": theta}.items():
        found = aims(design_of(NORMAL, method | {"parameterization": parameterization}))
        assert_close([found[name].true for name in names], expected)


@pytest.mark.parametrize(
    ("population", "method", "rules"),
    [
        (NORMAL, {"model": CFA}, {}),
        (NORMAL, {"model": CFA, "parameterization": "theta", "std_lv": True}, {}),
        (NORMAL, {"model": CFA, "equal": "thresholds"}, {}),
        (NORMAL, {"model": CFA, "equal": SCALAR, "parameterization": "theta"}, {}),
        (NORMAL, {"model": f"{CFA}; x2 ~*~ c(1, NA)*x2", "equal": SCALAR, "std_lv": True}, {}),
        (
            NORMAL.replace("0.4*1", "c(0.4, 0.9)*1"),
            {"model": CFA, "equal": SCALAR, "partial": "x4~1", "parameterization": "theta"},
            {},
        ),
        (NORMAL + COVARIATE, {"model": f"{CFA}; f + x3 ~ z; y ~ f"}, {}),
        (GROWTH, {"model": SAME_CUTS}, {}),
        (
            LOADINGS + CUTS,
            {"use": "mml", "model": CFA, "equal": SCALAR[:2]},
            {"ordinal": {"link": "logit"}},
        ),
        (NORMAL, {"use": "mml", "model": CFA, "link": "probit", "std_lv": True}, {}),
    ],
    ids=range(10),
)
def test_a_correct_model_has_no_bias_in_its_own_units(population, method, rules):
    design = design_of(population, {"use": "wls", **method}, **rules)
    found, fitted = aims(design), simulate(design, design.conditions()[0], range(1))["m"]
    true = np.array([found[name].true for name in fitted.names])
    z = (fitted.estimate[0] - true) / fitted.se[0]
    assert abs(z).max() < 4.2, dict(zip(fitted.names, z.round(1), strict=True))  # of 300 in all
    assert "chisq" not in found or found["chisq"].true == 0


def test_tests_are_labelled_by_what_the_population_violates():
    compare = {"metric": {"equal": SCALAR[:2]}, "scalar": {"equal": SCALAR}}
    method = {"use": "wls", "model": CFA, "parameterization": "theta", "compare": compare}
    found = aims(design_of(NORMAL.replace("0.4*1", "c(0.4, 0.9)*1"), method))
    assert [found[name].true for name in ("chisq", "metric", "scalar")] == [0, 0, 1]


def test_another_link_leaves_only_what_has_no_units():
    logistic = {"ordinal": {"link": "logit"}}
    method = {
        "use": "wls",
        "model": CFA,
        "std_lv": True,
        "equal": SCALAR,
        "parameterization": "theta",
    }
    found = aims(design_of(LOADINGS + CUTS, method | {"estimands": "f~1.g2"}, **logistic))
    assert_close(found["f~1.g2"].true, 0.5 / 1.5**0.5)
    for name in ("f=~x2", "x1|t1"):
        with pytest.raises(InputError, match="whose link or guessing the analysis does not have"):
            aims(design_of(LOADINGS + CUTS, method | {"estimands": name}, **logistic))


def test_true_values_follow_random_items():
    model = "f =~ a{j}*x{j} for j in 1:5\nx{j} | b{j}*t1 for j in 1:5\nf ~~ 4*f; f ~ c(1, 2)*1"
    random = {"a{1:5}": "runif(0.4, 0.8)", "b{1:5}": "rnorm(0.5, 0.3)"}
    method = {"use": "mml", "model": "f =~ x{1:5}", "std_lv": True, "equal": SCALAR[:2]}
    method["estimands"] = ["f=~x2", "x2|t1", "f~1.g2"]
    design = design_of(model, method, 200, random=random, ordinal={"link": "logit"})
    condition = design.conditions()[0]
    drawn = design.built_population.at(condition.values).draw(design.streams(condition), range(9))
    a, b = drawn.true["a2"], drawn.true["b2"]
    expected = np.column_stack([2 * a, b - a, np.full(9, 0.5)])
    assert_close(simulate(design, condition, range(9))["m"].true, expected)
