"""Designs whose models vary and whose methods are crossed, against their hand-written twins."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import tomli_w

import simstudy
from simstudy import Design, InputError
from simstudy.design.study import prepare
from simstudy.design.varying import plain
from simstudy.execution import slurm
from simstudy.execution.simulate import simulate
from simstudy.store.folder import Folder

POPULATION = """
f =~ (0.8 - 0.3*(group > 1 and i == items))*x{i}  for i in 1:items
x{i} ~~ 0.5*x{i}  for i in 1:items
f ~~ 1*f
"""
FIELDS = {
    "seed": 1,
    "replications": 6,
    "factors": {"items": [3, 4], "k": [2, 3]},
    "population": {"groups": "k", "size": "100*group", "model": POPULATION},
    "analysis": {"model": "f =~ x{1:items}", "estimands": "f=~x{2:items}"},
    "methods": {"ml": {}},
}
CROSSED = FIELDS | {
    "analysis": FIELDS["analysis"] | {"factors": {"robust": ["ml", "mlr"]}},
    "methods": {"ml": {"estimator": "{robust}"}, "2sls": {"when": "items > 3"}},
}
VARIANTS = ["ml[robust=ml]", "ml[robust=mlr]", "2sls"]


def design(fields=FIELDS, **changes):
    merged = {
        k: fields[k] | v if k in ("population", "analysis") else v for k, v in changes.items()
    }
    return Design(**fields | merged)


def run(study, out, **options):
    return simstudy.run(study, out, workers=1, progress=False, **options)


def results(study, method="ml", **levels):
    return simulate(study, study.condition(levels), range(6), [method])[method].columns()


def assert_same(first, second):
    assert first.keys() == second.keys()
    assert not first["status"].all()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key])


def files(out):
    return set(out.glob("estimates/*/*.parquet"))


def test_a_varying_design_gives_the_bits_of_its_twin():
    rules = {"variables": "x{3:items}", "groups": "{2:k}", "rate": 0.1}
    options = {"equal": "loadings", "partial": "f=~x{items}", "missing": "fiml"}
    varying = design(
        common_random_numbers=True,
        population={"missing": rules},
        methods={"ml": options | {"wald": {"t{i} for i in 2:3": ["f=~x{i}"]}}},
    )
    twin = Design(
        seed=1,
        replications=6,
        common_random_numbers=True,
        population={
            "groups": {"1": 100, "2": 200, "3": 300},
            "model": """f =~ 0.8*x1 + 0.8*x2 + 0.8*x3 + c(0.8, 0.5, 0.5)*x4; f ~~ 1*f
                x1 ~~ 0.5*x1; x2 ~~ 0.5*x2; x3 ~~ 0.5*x3; x4 ~~ 0.5*x4""",
            "missing": {"variables": ["x3", "x4"], "groups": ["2", "3"], "rate": 0.1},
        },
        analysis={"model": "f =~ x1 + x2 + x3 + x4", "estimands": ["f=~x2", "f=~x3", "f=~x4"]},
        methods={"ml": options | {"partial": "f=~x4", "wald": {"t2": "f=~x2", "t3": "f=~x3"}}},
    )
    assert_same(results(varying, items=4, k=3), results(twin))
    assert prepare(varying).estimands[-1] == prepare(twin).estimands[0]
    assert_same(results(pickle.loads(pickle.dumps(varying)), items=4, k=3), results(twin))


def test_braces_fix_a_value_in_an_analysis_model():
    fields = {
        "seed": 1,
        "replications": 6,
        "factors": {"n": 50, "rho": [-0.3, 0.00001]},
        "population": {"size": "n", "model": "x ~~ 1*x; y ~~ 1*y; x ~~ rho*y"},
    }
    for rho in fields["factors"]["rho"]:
        varying, twin = (
            Design(**fields, methods={"ml": {"model": f"x ~~ {value}*y"}})
            for value in ("{rho}", rho)
        )
        assert_same(results(varying, n=50, rho=rho), results(twin, n=50, rho=rho))


@pytest.mark.parametrize("rule", [{"variables": "x{4:items}"}, {"groups": "{3:k}"}])
def test_a_rule_for_nothing_is_not_a_rule_for_everything(rule):
    population = design(population={"missing": rule | {"rate": 0.1}}).built_population
    assert plain(population, {"items": 3, "k": 2}).missing == ()
    assert len(plain(population, {"items": 4, "k": 3}).missing) == 1


def test_a_value_that_is_named_by_braces_is_seen_to_change(tmp_path):
    population = {"model": POPULATION.replace("0.5*", "e{min(i, 1)}*")}
    run(design(population=population, derived={"e1": 0.5}), tmp_path, only={"k": 2})
    with pytest.raises(InputError, match=r"derived\.e1"):
        run(design(population=population, derived={"e1": 0.6}), tmp_path)


def test_names_with_the_words_of_clauses_stay_names():
    groups = {"treated for pain in 2020": 100, "control if any": 100}
    methods = {"ml": {"wald": {"test if equal": "f=~x2"}}}
    study = design(
        factors={"items": 3}, population={"groups": groups, "size": None}, methods=methods
    )
    assert plain(study.built_population, {"items": 3}).groups == groups
    assert "test if equal" in prepare(study).estimands[0]["ml"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analysis": {"model": "f =~ x{1:itms}"}}, "ml: model: line 1: unknown name 'itms'; did"),
        ({"analysis": {"model": "f =~ x{1:items + 1}"}}, "at items=3, k=2: .*variable 'x4'"),
        (
            {"population": {"model": POPULATION + "x{i} ~~ 0.1*x3 for i in 2:items"}},
            r"(?s)at items=3, k=2: model: line 5: .*x3 ~~ 0.1\*x3.*x\{i\} ~~ 0.1\*x3 for i in",
        ),
        ({"population": {"model": POPULATION + "f ~ shft*1"}}, "unknown name 'shft'"),
        ({"population": {"model": POPULATION + "f ~ 0*1 for k in 1:1"}}, "'k' has a value already"),
        ({"population": {"groups": "1e9*k"}}, "groups: .*50,000 times"),
        ({"population": {"size": "10{1:k}"}}, "size: a range gives several values"),
        ({"population": {"groups": "k/2"}}, "k=3: groups: .*not a whole number"),
        ({"factors": {"items": 3, "k": 2, "x1": [1, 2]}}, "factors.x1: neither"),
        ({"analysis": {"factors": {"r": [1, 2]}}}, "analysis.factors.r: no method reads it"),
        ({"analysis": {"factors": {"k": [1, 2]}}}, "analysis.factors.k: a factor"),
        ({"analysis": {"factors": {"r": 1}, "model": "x1 ~ r*x2"}}, r"write \{r\}"),
        ({"analysis": {"factors": {"s": "a"}, "model": "x1 ~ x2 if s == 'b'"}}, "level 'b'"),
        ({"methods": {"ml": {"when": "items > 9"}}}, "methods.ml: when: it holds in no condition"),
        ({"methods": {"ml": {"when": "itms > 3"}}}, "when: unknown name 'itms'"),
    ],
)
def test_mistakes_are_refused_with_their_place(changes, message):
    with pytest.raises(InputError, match=message):
        prepare(design(**changes))


def test_check_shows_the_expanded_models():
    shown = repr(simstudy.check(design(CROSSED), only={"k": 2}))
    assert "at items=4:\n    f =~ x1 + x2 + x3 + x4\n" in shown
    assert "    x4 ~~ 0.5*x4\n" in shown


def test_variants_fit_the_same_data_as_separate_methods_do():
    crossed, separate = design(CROSSED), design(methods={"ml": {"estimator": "mlr"}})
    assert list(crossed.built_methods) == VARIANTS
    assert_same(results(crossed, VARIANTS[1], items=4, k=2), results(separate, items=4, k=2))


def test_a_new_level_computes_only_what_is_new_and_old_levels_stay(tmp_path):
    run(design(CROSSED), tmp_path, only={"robust": "ml", "k": 2})
    assert Folder(tmp_path).methods == ["ml[robust=ml]", "2sls"]
    before = files(tmp_path)
    run(design(CROSSED, analysis={"factors": {"robust": "mlm"}}), tmp_path, only={"k": 2})
    assert {path.parent.name for path in files(tmp_path) - before} == {
        "method=ml%5Brobust%3Dmlm%5D"
    }
    stored = Folder(tmp_path).design
    assert stored["analysis"]["factors"] == {"robust": ["ml", "mlr", "mlm"]}
    assert stored["variants"]["ml[robust=ml]"] == {"method": "ml", "levels": {"robust": "ml"}}
    replayed = simstudy.replay(tmp_path, only={"items": 4}, replication=2, methods="ml")
    assert replayed.as_stored == {"ml[robust=ml]": True, "ml[robust=mlm]": True}
    replayed = simstudy.replay(tmp_path, only={"items": 3, "robust": "mlm"}, replication=2)
    assert replayed.as_stored == {"ml[robust=mlm]": True}


def test_replacing_a_method_replaces_all_of_its_variants(tmp_path):
    run(design(CROSSED), tmp_path, only={"k": 2, "items": 4})
    methods = CROSSED["methods"] | {"ml": {"estimator": "{robust}", "indices": "cfi"}}
    changed = design(CROSSED, analysis={"factors": {"robust": "ml"}}, methods=methods)
    with pytest.raises(InputError, match=r"with --replace ml$"):
        run(changed, tmp_path)
    with pytest.warns(UserWarning, match="it is kept as"):
        run(changed, tmp_path, only={"k": 2, "items": 4}, replace="ml")
    folder = Folder(tmp_path)
    folder.verify()
    assert (sorted(folder.methods), folder.foreign) == (["2sls", "ml[robust=ml]"], [])


def test_when_may_leave_a_condition_without_methods_and_be_widened(tmp_path):
    def study(when):
        return design(CROSSED, methods={"ml": {"estimator": "{robust}", "when": when}})

    narrow = study("items == 4 and (k == 2 or robust == 'ml')")
    for shard in "1/2", "2/2":
        summary = run(narrow, tmp_path, shard=shard)
    planned = simstudy.status(tmp_path).frame[["items", "k", "method"]].to_numpy().tolist()
    assert planned == [[4, 2, VARIANTS[0]], [4, 2, VARIANTS[1]], [4, 3, VARIANTS[0]]]
    assert not summary.partial
    before = files(tmp_path)
    assert not run(study("items == 4"), tmp_path).partial
    assert [len(pd.read_parquet(path)) for path in files(tmp_path) - before] == [6]


def test_a_slurm_task_builds_its_variants_from_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm.shutil, "which", lambda _: "sbatch")
    monkeypatch.setattr(slurm.Job, "submit", lambda *_: "1")
    monkeypatch.setattr(slurm, "usable_cpus", lambda: 1)
    simstudy.submit(design(CROSSED), tmp_path / "slurm", tasks=1, only={"k": 2})
    slurm.run_task(next(tmp_path.glob("slurm/slurm/*.json")), 1)
    here = run(design(CROSSED), tmp_path / "here", only={"k": 2})
    pd.testing.assert_frame_equal(simstudy.summarize(tmp_path / "slurm").frame, here.frame)


def test_a_model_may_come_from_a_function():
    def analysis(items, spec):
        return "f =~ " + " + ".join(f"x{i + 1}" for i in range(items)) + spec

    study = design(
        population={"model": lambda items: POPULATION},
        analysis={"model": analysis, "factors": {"spec": ["", "; x1 ~~ x2"]}},
    )
    assert list(study.built_methods) == ["ml[spec=]", "ml[spec=; x1 ~~ x2]"]
    assert_same(results(study, "ml[spec=]", items=4, k=2), results(design(), items=4, k=2))
    json.dumps(study.document())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda items: 1 / 0, "ZeroDivisionError"),
        (lambda items: None, "must return text"),
        (lambda items, itms: "", "unknown name 'itms'"),
        (lambda items: f"x1 ~ {np.random.default_rng().random()}*x2", "two different models"),
    ],
)
def test_a_bad_model_function_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        prepare(design(analysis={"model": function}))


def test_a_model_function_is_not_run_unasked_and_its_edits_are_noticed(tmp_path):
    code, path, out = tmp_path / "mine.py", tmp_path / "study.toml", tmp_path / "out"
    code.write_text("def model(items):\n    return 'f =~ x{1:items}'\n")
    analysis = FIELDS["analysis"] | {"model": "mine.py:model"}
    path.write_text(tomli_w.dumps(FIELDS | {"analysis": analysis}))
    run(path, out, only={"k": 2, "items": 4})
    assert simstudy.replay(out, replication=1).as_stored == {"ml": True}
    with pytest.raises(InputError, match="No code is run unasked"):
        simstudy.replay(out.rename(tmp_path / "received"), replication=1)
    code.write_text("def model(items):\n    return 'f =~ x{1:items}; x1 ~~ x2'\n")
    with pytest.raises(InputError, match=r"mine\.py has been edited"):
        run(path, tmp_path / "received", only={"items": 4})


def test_a_function_gets_levels_and_expanded_options_but_keeps_its_own_braces():
    def seen(data, k, trim, columns, title, code, when):
        assert (title, code, when) == ("{k} groups", "function(x) {x}", "now")
        return {"trim": trim, "columns": len(data[columns].columns)}

    options = {"columns": "x{1:items}", "title": "{k} groups", "code": "function(x) {x}"}
    study = design(
        analysis={"factors": {"trim": [0.1, 0.2]}},
        methods={"own": options | {"use": seen, "when": "now"}},
    )
    found = results(study, "own[trim=0.2]", items=4, k=2)
    assert (found["estimate:trim"][0], found["estimate:columns"][0]) == (0.2, 4)


def test_true_values_with_ranges_are_restated_unless_they_are_random(tmp_path):
    def study(true):
        model = POPULATION.replace("0.8", "l{i}")
        population = {"model": model, "random": {"l{1:items}": "runif(0.7, 0.8)"}}
        return design(population=population, true={"f=~x2": "l2/l1"} | true)

    run(study({"f=~x{3:items}": 1}), tmp_path, only={"items": 4, "k": 2})
    run(study({"f=~x{3:items}": "k"}), tmp_path, only={"items": 3, "k": 3})
    assert Folder(tmp_path).conditions[-1].estimands["ml"]["f=~x4"].true == 2
    with pytest.raises(InputError, match=r"true\.f=~x2: it has changed"):
        run(study({"f=~x2": "l2"}), tmp_path, only={"items": 3, "k": 3})
