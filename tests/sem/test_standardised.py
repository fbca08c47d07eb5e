"""Standardised estimates: their errors against lavaan's, and their true values in closed form."""

import json

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import Design, InputError
from simstudy.design.estimands import estimands_at
from simstudy.execution.simulate import simulate
from support import DATA, assert_close

CASES = json.loads((DATA / "standardised/expected.json").read_text())["cases"]
CUTS = [0], [-0.5, 0.5], [-0.8, 0, 0.8], [-1, -0.3, 0.3, 1]
ROWS = pd.read_csv(DATA / "sem_assorted/data.csv")
for j in range(1, 9):
    ROWS[f"o{j}"] = np.digitize(ROWS[f"x{j}"] - j, np.add(CUTS[(j - 1) % 4], 1e-6)) + 1


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_standardised_solution_matches_lavaan(case):
    options, names = dict(case["options"]), [f"std({name})" for name in case["names"]]
    found = simstudy.fit(ROWS, case["model"], estimands=names, **options).estimates
    se = np.nan_to_num(np.array(case["se"], float))
    assert (abs(found.estimate - case["estimate"]) <= 0.01 * se + 1e-7).all()
    assert_close(found.se, se, rtol=0.01, atol=1e-6)

    listed = simstudy.fit(ROWS, case["model"], **options).parameters
    shared = [name for name in case["names"] if name in listed.index]
    assert len(shared) >= len(names) - case["model"].count(":=")
    same = found.loc[[f"std({name})" for name in shared]]
    assert_close(listed.standardized[shared], same.estimate, atol=1e-9)
    assert_close(listed.standardized_se[shared], same.se, atol=1e-7)


def test_covariances_of_estimates_give_a_difference_its_error():
    fitted = simstudy.fit(ROWS, "f =~ x1 + a*x2 + b*x4; d := a - b")
    v = fitted.covariance
    assert_close(np.sqrt(np.diag(v)), fitted.estimates.se)
    assert_close(v.d["d"], v.a["a"] + v.b["b"] - 2 * v.a["b"])
    observed = ["x1", "x2", "x4"]  # the model is saturated
    implied = fitted.implied_covariances["all"].loc[observed, observed]
    assert_close(implied, ROWS[observed].cov(ddof=0), rtol=1e-6)


POPULATION = (
    "f =~ 2*x1 + a*x2 + 1*x3; y ~ 0.5*f + 0.4*z; f ~~ 4*f; z ~~ 1*z\n"
    "x1 ~~ 9*x1 + 1*x2; x2 ~~ 1*x2; x3 ~~ 2*x3; y ~~ 1*y"
)


def design_of(analysis, estimands, **population):
    return Design(
        seed=1,
        replications=2000,
        population={"size": 2000, "model": POPULATION.replace("a*", "1.5*"), **population},
        methods={"ml": {"model": analysis, "estimands": estimands}},
    )


def test_true_values_are_the_populations_whatever_the_analysis_leaves_out():
    names = ["std(f=~x1)", "std(x1~~x2)", "std(y~~y)", "r2", "std(b)"]
    design = design_of("f =~ x1 + x2 + x3; x1 ~~ x2; y ~ b*f; r2 := std(b)^2", names)
    found = estimands_at(design, design.conditions()[0])["ml"]
    true = [0.8, 1 / 3, 1.16 / 2.16, 1 / 2.16, 2.16**-0.5]
    assert_close([found[name].true for name in names], true)

    estimates = simulate(design, design.conditions()[0], range(2000))["ml"]
    lower, upper = estimates.interval()
    coverage = ((lower < true) & (true < upper)).mean(axis=0)
    assert_close(coverage, 0.95, atol=4 * np.sqrt(0.95 * 0.05 / 2000))


def test_true_values_follow_random_parameters():
    random = {"model": POPULATION, "random": {"a": "runif(1, 2)"}}
    design = design_of("f =~ x1 + x2 + x3; x1 ~~ x2; y ~ f + z", ["std(f=~x2)", "f=~x2"], **random)
    true = simulate(design, design.conditions()[0], range(50))["ml"].true
    a = 2 * true[:, 1]
    assert a.std() > 0.1
    assert_close(true[:, 0], 2 * a / np.sqrt(4 * a**2 + 1))


@pytest.mark.parametrize(
    ("constraints", "loading", "mean"),
    [
        ("a + b + c == 3; p + q + r == 0", 2 / 1.5, 1),
        ("a*b*c == 1; p == 2*q", 2 / 3 ** (1 / 3), 3 * 3 ** (1 / 3)),
    ],
)
def test_true_values_follow_constraints_that_set_the_scale(constraints, loading, mean):
    analysis = (
        "f =~ NA*x1 + a*x1 + b*x2 + c*x3; x1 ~~ x2; y ~ f; x1 ~ p*1; x2 ~ q*1; x3 ~ r*1; f ~ 1"
    )
    model = POPULATION.replace("a*", "1.5*") + "; x2 ~ 1.5*1; x3 ~ 1.5*1"
    design = design_of(f"{analysis}; {constraints}", ["a", "f~1"], model=model)
    found = estimands_at(design, design.conditions()[0])["ml"]
    assert_close(
        [found[name].true for name in ("a", "f~1", "chisq")], [loading, mean, 0], atol=1e-9
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("d := std(e)", "unknown name 'std\\(e\\)'"),
        ("a == 1; a == 2", "line 2: this constraint contradicts"),
        ("a == b; b == a", "line 2: this constraint is redundant"),
        ("a > e", "line 2: unknown name 'e'"),
        ("0 < a < 1", "compares two expressions"),
        (".p2. == .p3.", "give this parameter a label"),
        ('y1 ~ equal("f=~x5")*f', "unknown parameter 'f=~x5'"),
        ("x1 | t1", "fitted by the method wls or mml"),
    ],
)
def test_mistaken_constraints_are_refused_with_the_cause(lines, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(ROWS, f"f =~ x1 + a*x2 + b*x3 + x4\n{lines}")


def test_a_standardised_variance_that_is_all_of_the_total_is_exactly_one():
    design = design_of("f =~ x1 + x2 + x3; x1 ~~ x2; y ~ f + z", ["std(f~~f)"])
    assert (simulate(design, design.conditions()[0], range(200))["ml"].estimate == 1).all()
