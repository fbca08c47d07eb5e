"""Varying models where true values, method objects and other libraries meet them."""

import pytest

import simstudy
from simstudy import Design, InputError
from simstudy.design.study import prepare

FIELDS = {
    "seed": 1,
    "replications": 4,
    "factors": {"items": [3, 4]},
    "population": {
        "size": 200,
        "model": "f =~ i/5*x{i} for i in 1:items; x{i} ~~ 0.1*x{i} for i in 1:items; f ~~ 1*f",
    },
}
MODEL = "f =~ x{1:items}"


def true_values(design, method):
    return {name: aim.true for name, aim in prepare(design).estimands[-1][method].items()}


def test_a_method_object_may_have_a_model_that_varies():
    method = simstudy.ML(model=MODEL, estimands="f=~x{2:items}")
    found = true_values(Design(**FIELDS, methods={"ml": method}), "ml")
    assert found == pytest.approx({"f=~x2": 2, "f=~x3": 3, "f=~x4": 4, "chisq": 0})
    with pytest.raises(InputError, match="no partner"):
        simstudy.ML(model="f =~ x{1:items")


def test_a_function_gets_the_expanded_model_and_its_true_values():
    def terms(data, model):
        return {"f=~x3": model.count("x")}

    analysis = {"model": "f =~ x{first:items}", "estimands": "f=~x3", "factors": {"first": [1, 2]}}
    design = Design(**FIELDS | {"factors": {"items": 4}}, analysis=analysis, methods={"own": terms})
    assert true_values(design, "own[first=1]") == pytest.approx({"f=~x3": 3})
    assert true_values(design, "own[first=2]") == pytest.approx({"f=~x3": 1.5})


def test_a_stated_true_value_may_read_the_counter_of_its_key():
    true = {"f=~x{i} for i in 2:items": "10*i"}
    found = true_values(Design(**FIELDS, methods={"ml": {"model": MODEL}}, true=true), "ml")
    assert (found["f=~x2"], found["f=~x4"]) == (20, 40)


def test_a_varying_model_is_crosschecked(tmp_path):
    pytest.importorskip("statsmodels")
    design = Design(**FIELDS, methods={"2sls": {"model": MODEL}})
    simstudy.run(design, tmp_path, workers=1, progress=False)
    checked = simstudy.crosscheck(tmp_path, 8)
    assert checked.agrees
    assert "f=~x4" in {*checked.differences["name"]}


@pytest.mark.parametrize("cut", ["r", "{r}"])
def test_an_outcome_that_reads_an_analysis_factor_is_of_the_methods_that_have_it(cut, tmp_path):
    design = Design(
        seed=1,
        replications=20,
        population={"size": 500, "model": "y ~ 0.3*x + 0*z", "standardized": True},
        analysis={"factors": {"r": [0, 0.6]}},
        methods={"ml": {"model": "y ~ b*x + {r}*z"}, "ols": {"model": "y ~ b*x"}},
        outcomes={"high": f"b > {cut}"},
    )
    rows = simstudy.run(design, tmp_path, workers=1, progress=False).frame
    rows = rows[rows.estimand == "high"]
    assert [*zip(rows.method, rows["mean"], strict=True)] == [("ml", 1), ("ml", 0)]
