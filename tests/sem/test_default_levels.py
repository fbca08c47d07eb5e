"""Default tests hold their level where variances differ or values are missing.

Rates must lie within four Monte Carlo standard errors of .05.
"""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import ML, OLS, TSLS, load_design
from simstudy.design.design import draw
from simstudy.report.ademp import description
from support import DATA, assert_close

FACTOR = "f =~ c1 + c2 + a1 + a2 + b1 + b2"


def drawn(name, reps, **changes):
    design = load_design(DATA / f"faults/{name}.toml")
    design = design.replace(population=design.population | changes)
    return design.built_methods, draw(design, design.conditions()[-1], range(reps))


def assert_level(p):
    assert np.isfinite(p).all()
    assert (p < 0.05).mean() == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / len(p)))


@pytest.mark.parametrize(
    ("name", "tests"),
    [("ols", {"both"}), ("2sls", {"both", "j", "sargan_x2", "sargan_x3", "sargan_y"})],
)
def test_unequal_variances(name, tests):
    methods, sample = drawn("unequal-variances", 3000)
    assert_level(methods[name](sample).p_value()[:, 0])
    model = methods[name].model + "; y ~ c(a0, a1)*1; x1 ~ 0*1; f ~ 1; e := a1 - a0"
    found = type(methods[name])(model=model, wald={"both": ["d", "e"]})(sample)
    assert found.tests.keys() == tests
    for test in found.tests.values():
        assert_level(test.p_value())


@pytest.mark.parametrize("kind", [OLS, TSLS])
def test_joint_test_of_one_quantity_is_its_t_test(kind):
    methods, sample = drawn("unequal-variances", 20)
    found = kind(model=methods["ols"].model, wald={"alone": "d"})(sample)
    assert_close(found.tests["alone"].p_value(), found.p_value()[:, 0])


def test_fiml_keeps_rows_that_lack_a_covariate():
    methods, sample = drawn("missing-covariate", 300)
    ours, modelled = methods["fiml"](sample), methods["real_fiml"](sample)
    assert_close([ours.estimate, ours.se], [modelled.estimate, modelled.se], 1e-5)
    assert ours.estimate.mean() == pytest.approx(0.5, abs=4 * ours.estimate.std() / np.sqrt(300))


@pytest.mark.parametrize("estimator", ["ml", "mlr"])
def test_pairs_never_observed_together_have_no_degrees_of_freedom(estimator):
    rival = {"model": "f =~ c1 + l*c2 + l*a1 + a2 + b1 + b2"}
    method = ML(model=FACTOR, missing="fiml", estimator=estimator, compare={"lr": rival})
    found = method(drawn("never-together", 1000)[1])
    for name, df in (("chisq", 5), ("lr", 1)):
        assert (found.tests[name].df == df).all()
        assert_level(found.tests[name].p_value())


def test_indices_read_only_the_pairs_that_were_observed():
    rows = drawn("never-together", 1)[1].frame(0)
    rows["c1"] += 0.5 * rows.c2  # some misfit
    fitted = simstudy.fit(rows, FACTOR, missing="fiml")
    # The saturated and baseline models, written with only what the data can tell.
    pairs = [(a, b) for a in rows for b in rows if a <= b and a[0] + b[0] != "ab"]
    saturated = simstudy.fit(rows, ";".join(f"{a}~~{b}" for a, b in pairs), missing="fiml")
    baseline = simstudy.fit(rows, ";".join(f"{a}~~{a}" for a in rows), missing="fiml")
    assert saturated.tests.empty
    excess = 2 * (saturated.indices["loglik"] - fitted.indices["loglik"]) - 5
    worst = 2 * (saturated.indices["loglik"] - baseline.indices["loglik"]) - 11

    s, e = saturated.estimates.estimate, fitted.parameters.estimate
    residuals = [(s[f"{a}~1"] - e[f"{a}~1"]) / np.sqrt(s[f"{a}~~{a}"]) for a in rows]
    for a, b in pairs:
        implied = e[f"f=~{a}"] * e[f"f=~{b}"] * e["f~~f"] + (a == b) * e[f"{a}~~{a}"]
        residuals.append((s[f"{a}~~{b}"] - implied) / np.sqrt(s[f"{a}~~{a}"] * s[f"{b}~~{b}"]))
    expected = {
        "df": 5,
        "srmr": np.sqrt(np.mean(np.square(residuals))),
        "rmsea": np.sqrt(excess / 5 / 600),
        "tli": 1 - (excess / 5) / (worst / 11),
    }
    assert {key: fitted.indices[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert any("a1 with b1" in note for note in fitted.notes)


def test_unobserved_pairs_are_counted_in_each_group():
    rows = drawn("never-together", 1)[1].frame(0).assign(g="forms")
    whole = drawn("never-together", 2, planned={"patterns": [[], ["c1"]]})[1].frame(1)
    both = pd.concat([rows, whole.assign(g="whole")], ignore_index=True)
    ladder = simstudy.invariance(both, FACTOR, group="g", missing="fiml")
    assert ladder.models.df.tolist() == [14, 19, 24, 30]


def test_pairs_in_few_rows_cost_only_the_test():
    planned = {"patterns": [["a1", "a2"], ["b1", "b2"], []], "shares": [0.5, 0.498, 0.002]}
    methods, sample = drawn("never-together", 200, planned=planned)
    complete = (~np.isnan(sample.rows(sample.variables).values).any(axis=2)).sum(axis=1)
    found = methods["ml"](sample)
    assert found.succeeded.all()
    assert_level(found.p_value(1.0)[:, 0])
    np.testing.assert_array_equal(found.tests["chisq"].df, np.where(complete, 9, 5))
    assert np.isfinite(found.tests["chisq"].statistic[complete == 0]).all()
    assert np.isnan(found.tests["chisq"].statistic[complete == 1]).all()


def test_stored_ols_without_se_is_the_pooled_one(tmp_path):
    assert OLS(model="y ~ x", se="pooled").identity() == {"model": "y~x"}
    assert OLS(model="y ~ x").identity() == {"model": "y~x", "se": "groupwise", "revision": 2}
    design = DATA / "faults/unequal-variances.toml"
    summary = simstudy.run(design, tmp_path, replications=5, workers=1, progress=False)
    assert 'se = "groupwise"' in description(summary)["methods"][0]["options"]
    del summary.design["methods"]["ols"]["se"]
    assert 'se = "pooled"' in description(summary)["methods"][0]["options"]
