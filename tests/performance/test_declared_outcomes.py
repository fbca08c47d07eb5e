"""A design's outcomes, against the same quantities computed by hand from the estimates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import simstudy
from simstudy.core import estimates
from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates, Status
from simstudy.core.interfaces import Estimand
from simstudy.design.outcomes import Declared
from simstudy.design.study import prepare
from simstudy.execution.simulate import simulate
from simstudy.performance.outcomes import derive

NAN = np.nan


def fitted(status=(0, 0, 0, 0), **columns):
    values = np.array(list(columns.values()), float).T
    tests = {"chisq": estimates.Test(np.array([1.0, 4, 9, NAN]), np.ones(4))}
    return Estimates(tuple(columns), values, np.ones_like(values), np.int8(status), tests=tests)


ONE = {
    "a": fitted(b=[-1, 1, 3, NAN], d1=[0, 3, 3, 3], d2=[0, 0, 3, NAN], **{"f=~x2": [1, 2, 3, 4]})
}


def computed(text, results=ONE, variants=None, **others):
    """Each method's values of the outcome, with NaN where it has none."""
    declared = Declared({"y": text} | others, {"ds": ["d{1:k}"]}, variants or {})
    aims = {method: {"b": Estimand(0.5, 1.0)} for method in results}
    found = derive(declared, {"k": 2, "b": 99, "shape": "flat"}, results, aims, 0.1).outcomes
    return {
        key.method: np.where(one.succeeded, one.estimate, NAN)[0]
        for key, one in found.items()
        if key.estimand == "y"
    }


Z = stats.norm.ppf(0.95)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("b > 0", [0, 1, 1, NAN]),
        ("b != 1", [1, 0, 1, NAN]),
        ("not b > 0", [1, 0, 0, NAN]),
        ("d1 < 0 and b > 0", [0, 0, 0, NAN]),
        ("d1 > 0 or b > 0", [0, 1, 1, NAN]),
        ("b^0", [1, 1, 1, NAN]),
        ("ifelse(b > 0, 1, 2)", [2, 1, 1, NAN]),
        ("ifelse(d1 > 0, log(d1 - 2), 7)", [7, 0, 0, 0]),
        ("sqrt(b) > 0", [NAN, 1, 1, NAN]),
        ("`f =~ x2` * k + {b}", [101, 103, 105, 107]),
        ("`f=~x{k}` * (shape == 'flat')", [1, 2, 3, 4]),
        ("se(b) + truth(b)", [1.5, 1.5, 1.5, NAN]),
        ("lower(b)", [-1 - Z, 1 - Z, 3 - Z, NAN]),
        ("upper(a$b)", [-1 + Z, 1 + Z, 3 + Z, NAN]),
        ("p(b)", 2 * stats.norm.sf([2, 0, 2, NAN])),
        ("chisq", [1, 4, 9, NAN]),
        ("p(chisq)", stats.chi2.sf([1, 4, 9, NAN], 1)),
        ("any(p(d{1:k}) < 0.05)", [0, 1, 1, NAN]),
        ("all(d{1:2} > 1)", [0, 0, 1, NAN]),
        ("sum(d{1:k} / se(d{1:k}), 1)", [1, 4, 7, NAN]),
        ("mean(ds > 1)", [0, 0.5, 1, NAN]),
        ("min(d{1:k}) + max(d{1:k}) + max(b, 0)", [0, 4, 9, NAN]),
        ("any(d{1:0} > 0) + 2*all(d{1:0} > 0) + sum(d{1:0})", [2, 2, 2, 2]),
    ],
)
def test_values_are_missing_where_an_input_is(text, expected):
    np.testing.assert_allclose(computed(text)["a"], expected)


def test_the_mean_of_no_items_does_not_exist():
    assert computed("mean(d{1:0})") == {}


def test_a_failed_fit_leaves_no_value_even_if_it_has_numbers():
    results = ONE | {"2sls": fitted([0, Status.NOT_CONVERGED, 0, 0], b=[0, 0, 0, 0])}
    np.testing.assert_array_equal(computed("a$b > 2sls$b", results)["a"], [0, NAN, 1, NAN])
    np.testing.assert_array_equal(computed("k", results)["2sls"], [2, NAN, 2, 2])


def test_which_methods_an_outcome_is_listed_under():
    results = ONE | {"c": fitted(b=[0, 0, 0, 0])}
    assert [*computed("b", results)] == [*computed("b - a$b", results)] == ["a", "c"]
    assert [*computed("d1", results)] == [*computed("z > 0", results, z="a$b - c$b")] == ["a"]
    assert [*computed("c$b - a$d1", results)] == [*computed("c$z", results, z="b")] == ["c"]
    assert [*computed("b - z", results, z="a$d1")] == ["a", "c"]
    assert [*computed("any(d{1:0} > 0)", results)] == ["a"]


def test_a_named_method_is_taken_at_the_same_analysis_levels():
    variants = {f"{m}[r={r}]": {"method": m, "levels": {"r": r}} for m in "ac" for r in (1, 2)}
    results = {name: fitted(b=[10**i] * 4) for i, name in enumerate(variants)}
    found = computed("c$b - a$b + r", results, variants)
    assert {m: values[0] for m, values in found.items()} == {"c[r=1]": 100, "c[r=2]": 992}


PIECES = "b d{1:k} d{1:1} ds a$b `f=~x2` y ( ( ) ) , + < and ! any( "
PIECES += "mean( p( ifelse( 1 'x' shape { } $ ` {k}"


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES.split()), max_size=7))
def test_any_text_gives_values_or_a_clear_error(pieces):
    try:
        found = computed(" ".join(pieces))
    except InputError as error:
        assert "outcomes.y" in str(error)
    else:
        assert all(values.shape == (4,) for values in found.values())


def design(**fields):
    population = "y ~ {slope}*x{1:k}; y ~~ 1*y\nx{i} ~~ 1*x{i} for i in 1:k"
    usual = {
        "seed": 3,
        "replications": 200,
        "factors": {"k": [1, 2]},
        "derived": {"slope": 0.3},
        "population": {"size": 30, "model": population},
        "analysis": {"model": "y ~ x{1:k}", "estimands": "y~x{1:k}"},
        "methods": {"ml": {}, "ols": {}},
    }
    return simstudy.Design(**usual | fields)


def run(study, folder):
    return simstudy.run(study, folder, workers=1, progress=False).frame


def test_a_new_outcome_needs_no_new_replications_and_exists_where_its_names_do(tmp_path):
    run(design(), tmp_path)
    files = sorted(path for path in tmp_path.rglob("*.parquet") if path.name != "summary.parquet")
    study = design(outcomes={"both": "all(p(`y~x{1:2}`) < 0.2)"}, true={"both": 1})
    run(study, tmp_path)
    assert files and files == sorted(
        {*tmp_path.rglob("*.parquet")} - {tmp_path / "summary.parquet"}
    )

    frame = simstudy.summarize(tmp_path, reference="ml").frame
    rows = frame[frame.kind == "outcome"].set_index("method")
    results = simulate(study, study.conditions()[1], range(200))
    both = {m: 1.0 * (found.p_value() < 0.2).all(axis=1) for m, found in results.items()}
    assert rows.k.tolist() == [2, 2]
    assert rows["mean"].tolist() == pytest.approx([both["ml"].mean(), both["ols"].mean()])
    assert rows.mean_difference["ols"] == pytest.approx((both["ols"] - both["ml"]).mean())
    assert rows.mean_difference_mcse["ols"] == pytest.approx(stats.sem(both["ols"] - both["ml"]))
    assert rows.rejection_rate.isna().all() and (rows.n_tested == 0).all()


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ({"a": "`y~x11` > 0"}, "outcomes.a: unknown name 'y~x11'; did you mean 'y~x1'"),
        ({"a": "any(`y~z{2:k}` > 0)"}, "unknown name 'y~z2'"),
        ({"a": "osl$`y~x1`"}, "unknown method 'osl'; did you mean 'ols'"),
        ({"a": "y~x1 > 0"}, "in backquotes"),
        ({"a": "pp(`y~x1`)"}, "did you mean 'p'"),
        ({"a": "`y~x{1:k}` > 0"}, "put it in any"),
        ({"a": "sum(`y~x{1:k}` - `y~x{1:1}`)"}, "at k=2: outcomes.a: ranges of 1 and 2"),
        ({"a": "b", "b": "a"}, "define each other"),
        ({"a": "a + 1"}, "defined by itself"),
        ({"a": "1", "b": "se(a)"}, r"the outcome 'a' has no se\(\)"),
        ({"k": "1", "b": "k"}, "for the condition's value"),
    ],
)
def test_mistakes_are_refused_before_the_run(outcomes, message):
    with pytest.raises(InputError, match=message):
        prepare(design(outcomes=outcomes))


def test_a_name_from_a_condition_that_is_left_out_is_no_mistake():
    assert len(prepare(design(outcomes={"a": "`y~x2`"}), {"k": 1}).conditions) == 1


def test_a_name_may_not_be_an_estimate_in_one_condition_and_a_value_in_another():
    methods = {"ml": {"model": "y ~ slope*x1", "estimands": "slope", "when": "k == 1"}, "ols": {}}
    with pytest.raises(InputError, match="'slope' is an estimate in some conditions"):
        prepare(design(methods=methods, outcomes={"a": "slope > 0"}))
    assert prepare(design(methods=methods, outcomes={"a": "`slope` > {slope}"})).conditions


def sometimes(data):
    if data["y"][0] > 1:
        raise ValueError("no fit")
    return {"centre": {"estimate": data["y"].mean(), "se": 0.2}}


def test_a_users_names_are_found_by_trial_and_its_failures_are_counted(tmp_path):
    own = {"methods": {"own": sometimes}, "analysis": {}}
    with pytest.raises(InputError, match="unknown name 'center'; did you mean 'centre'"):
        prepare(design(**own, outcomes={"a": "center < 9"}))
    frame = run(design(**own, outcomes={"a": "centre < 9"}), tmp_path)
    rows = frame[frame.kind == "outcome"]
    assert rows["mean"].tolist() == [1, 1]
    assert (rows.n_failed == rows.n_errors).all() and (rows.n_failed > 10).all()


@pytest.mark.parametrize("measure", ["mean", "rejection_rate"])
def test_a_run_goes_on_until_an_outcomes_rate_is_precise(measure, tmp_path):
    outcomes = {"above": "`y~x1` > truth(`y~x1`)"}
    study = design(outcomes=outcomes, derived={"slope": 30}, methods={"ml": {}})
    options = {"measure": measure, "out": tmp_path, "workers": 1, "progress": False}
    frame = simstudy.run_until(study, 0.01, **options).frame
    rows = frame[frame.kind == "outcome"]
    assert (rows.mean_mcse <= 0.01).all() and rows.n_used.between(2450, 3000).all()


@pytest.mark.parametrize(("comparison", "target"), [("<", 0.9), (">", 0.1)])
def test_power_solves_for_a_rate_that_rises_or_falls(comparison, target):
    """The error of a mean is within 0.2 nine times in ten from n = (1.645 / 0.2)^2 = 67.6."""
    study = design(
        factors={"n": [20, 100]},
        population={"size": "n", "model": "y ~ 0*1; y ~~ 1*y"},
        analysis={"model": "y ~ m*1; y ~~ y", "estimands": "m"},
        methods={"ml": {}},
        outcomes={"off": f"abs(m) {comparison} 0.2", "size": "m"},
    )
    found = simstudy.power(study, target=target, estimand="off", workers=1, progress=False)
    row = found.frame.iloc[0]
    exact = 2 * stats.norm.cdf(0.2 * row.n**0.5) - 1
    assert abs(exact - 0.9) < 4 * 0.0025 + 0.0025  # four Monte Carlo SEs, and one step of n
    assert row.power == pytest.approx(target, abs=0.01) and np.isnan(row.type1_error)
    assert "alpha" not in str(found)
    with pytest.raises(InputError, match="has no rate"):
        simstudy.power(study, estimand="size", workers=1, progress=False)


def test_power_is_solved_for_each_analysis_level_where_a_method_runs():
    study = design(
        factors={"n": [50], "sd": [1, 2]},
        population={"size": "n", "model": "y ~ 0.4*1; y ~~ (sd^2)*y"},
        analysis={"model": "y ~ m*1; y ~~ y", "estimands": "m", "factors": {"e": ["ml", "mlm"]}},
        methods={"ml": {"estimator": "{e}", "when": "sd == 1 or e == 'ml'"}},
        outcomes={"found": "p(m) < 0.05"},
    )
    options = {"mcse": 0.01, "workers": 1, "progress": False}
    by_test, by_rate = (simstudy.power(study, estimand=e, **options).frame for e in ("m", "found"))
    for frame in by_test, by_rate:
        assert frame.method.tolist() == ["ml[e=ml]", "ml[e=mlm]", "ml[e=ml]"]
        power = stats.norm.cdf(0.4 / frame.sd * frame.n**0.5 - 1.96)
        assert (abs(power - 0.8) < 4 * 0.01 + 0.01).all()  # four SEs, and one step of n
