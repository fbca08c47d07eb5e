"""Score tests of fixed parameters, ties and constraints."""

import numpy as np
import pytest

import simstudy
from constraint_cases import (
    EXPECTED,
    FITS,
    GROUPED,
    ROWS,
    TWO,
    frame,
    method_of,
    name_of,
    normal_sample,
    one_factor,
)
from simstudy import ML, WLS, Design, InputError
from simstudy.execution.simulate import simulate
from simstudy.sem import score_tests
from simstudy.sem.releases import named
from simstudy.sem.ties import Ties
from support import assert_close

ONE, SCALAR = "f =~ x1 + x2 + x3 + x4 + y1", ["loadings", "intercepts"]
# With the observed information, lavaan's MLM also takes the gradient's covariance from it.
SCORED = [fit for fit in FITS if "singly" in fit and fit["name"] != "sums_observed_mlm"]


def slack(method, sample):
    """For least squares, lavaan's score tests weight a group's gradient by n - 1, as its fit and
    ours do, but its information by n. They are lower by that ratio."""
    return isinstance(method, WLS) / (sample.moments(["x1"]).counts.min() - 1)


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit["name"])
def test_modification_indices_match_lavaan(fit):
    (method, sample), theirs = method_of(fit), frame(fit["modindices"])
    found = score_tests.modification_indices(method, method.solve(sample, ()), sample)
    ours = {
        name_of(m["lhs"], m["op"], m["rhs"], sample.groups.index(m["group"]) + 1): m for m in found
    }
    assert sorted(ours) == sorted(theirs.index)
    mi, epc = (np.array([ours[name][key] for name in theirs.index]) for key in ("mi", "epc"))
    # On the scale of z, where lavaan's constrained fits stop within about 0.001.
    assert_close(
        np.sqrt(mi), np.sqrt(theirs.mi), rtol=0.001 + slack(method, sample) / 2, atol=0.002
    )
    assert (
        abs(epc - theirs.epc) * np.sqrt(mi)
        <= (0.005 + slack(method, sample)) * abs(epc) * (1 + np.sqrt(mi)) + 1e-9
    ).all()


@pytest.mark.parametrize("fit", SCORED, ids=lambda fit: fit["name"])
def test_each_equalitys_test_matches_lavaan(fit):
    (method, sample), theirs = method_of(fit), frame(fit["singly"])
    found = score_tests.equality_tests(method, method.solve(sample, ()), sample)
    ours = np.sort([test["statistic"] for test in found if "others" not in test["constraint"]])
    expected = np.sort(theirs.get("X2.scaled", theirs.X2).astype(float).fillna(0))
    # A constraint that only identifies the model has no test here, and 0 in lavaan.
    assert_close(
        np.pad(ours, (len(expected) - len(ours), 0)),
        expected,
        rtol=0.002 + slack(method, sample),
        atol=1e-3,
    )


@pytest.mark.parametrize(
    "name", ["shared_labels", "metric", "metric_mlm", "metric_mlr", "sums_mlm", "exponential"]
)
def test_the_joint_test_matches_lavaans_generalised_one(name):
    fit = next(fit for fit in FITS if fit["name"] == name)
    (method, sample), theirs = method_of(fit), frame(fit["jointly"]).iloc[-1]
    table = method.table(len(sample.groups))
    tied = [p.name for p in table.parameters if p.free >= 0 and (table.free == p.free).sum() > 1]
    score = {"all": (*tied, *(constraint.text for constraint in table.constraints))}
    test = method.model_copy(update={"score": score})(sample).tests["all"]
    assert (test.statistic[0], test.df[0]) == pytest.approx((theirs.X2, theirs.df), rel=0.001)


@pytest.mark.parametrize(
    ("names", "larger", "df"),
    [
        (["f=~x2"], {"partial": "f=~x2"}, 2),
        (["f=~x2", "x2~1"], {"partial": ["f=~x2", "x2~1"]}, 4),
        (["x2~~x3"], {"model": f"{ONE}; x2 ~~ x3"}, 3),
        (["x2~~x3.g2"], {"model": f"{ONE}; x2 ~~ c(0, NA, 0)*x3"}, 1),
    ],
)
def test_near_the_null_a_release_foretells_the_larger_models_fit(names, larger, df):
    loadings = np.array([0.8, 0.7, 0.6, 0.7, 0.5])
    variables = ["x1", "x2", "x3", "x4", "y1"]
    sample = normal_sample(variables, [one_factor(loadings)] * 3, 100_000, 2, seed=2)
    method = ML(model=ONE, equal=SCALAR, score={"s": names}, compare={"lr": larger})
    found = method(sample)
    assert (found.tests["s"].df == df).all()
    # They differ by a share of order 1 / sqrt(n).
    assert_close(found.tests["s"].statistic, found.tests["lr"].statistic, rtol=0.03)

    release = named(method.table(3), tuple(names))
    changes = score_tests.change_names("s", release)
    after = ML(**{"model": ONE, "equal": SCALAR} | larger, estimands=release.names)(sample)
    before = release.table.row_values(method.solve(sample, ()).theta)[:, list(release.rows)]
    expected = before + found.estimate[:, [found.names.index(name) for name in changes]]
    assert (abs(expected - after.estimate) < 0.03 * after.se).all()


def test_a_constraint_still_holds_when_a_parameter_that_it_reads_is_freed():
    model = "f =~ x1 + a*x2 + b*x3 + x4 + x5; h =~ x6 + x7 + x8; std(a) == std(b)"
    covariances = np.kron([[1, 0.5], [0.5, 1]], np.full((5, 5), 0.5))[:8, :8] + np.eye(8) / 2
    sample = normal_sample([f"x{i}" for i in range(1, 9)], [covariances], 100_000, 4, seed=6)
    larger = {"lr": {"model": f"{model}; h =~ x2"}}
    found = ML(model=model, score={"s": "h=~x2"}, compare=larger)(sample).tests
    assert_close(found["s"].statistic, found["lr"].statistic, rtol=0.03)


@pytest.mark.parametrize("theirs", EXPECTED["added"], ids=lambda theirs: theirs["estimator"])
def test_robust_tests_of_added_parameters_match_lavaan(theirs):
    fit = simstudy.fit(ROWS, TWO, estimator=theirs["estimator"], score={"s": ["f=~x6", "x1~~x2"]})
    robust = fit.modindices.set_index(["lhs", "rhs"]).mi_robust
    assert_close([robust["f", "x6"], robust["x1", "x2"]], theirs["singly"], rtol=1e-4)
    assert fit.tests.statistic["s"] == pytest.approx(theirs["jointly"], rel=1e-4)


def test_indices_do_not_depend_on_how_many_are_taken_at_once(monkeypatch):
    model = f"{TWO}; k =~ x9 + x10 + x11 + x12"
    parts = simstudy.fit(ROWS, model, group="G", equal="loadings").modindices
    monkeypatch.setattr(score_tests, "_FEWEST_AT_ONCE", 10_000)
    whole = simstudy.fit(ROWS, model, group="G", equal="loadings").modindices
    assert_close(parts[["mi", "epc"]], whole[["mi", "epc"]], rtol=1e-7, atol=1e-9)


def test_a_change_that_would_not_be_identified_is_missing():
    found = ML(model=ONE, equal=SCALAR, score={"marker": "f=~x1"}, estimands="f=~x2")(GROUPED)
    assert found.tests["marker"].df[0] == 2
    assert np.isnan(found.estimate[0, 1:]).all()


def test_each_replication_can_hold_other_ties():
    sample = normal_sample(
        [f"x{i}" for i in range(1, 6)], [one_factor([0.7] * 5)] * 2, 200, 4, seed=3
    )
    method, loadings = ML(model="f =~ x1+x2+x3+x4+x5", equal=SCALAR), ["f=~x2", "f=~x3", "f=~x4"]
    solved, reps = method.solve(sample, ()), np.arange(4)
    release = named(solved.table, tuple(f"{name}.g2" for name in loadings))
    ties = Ties.of(method.objective(solved, sample), release)
    held = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 0], [0, 0, 0]], bool)
    fit = ties.fit(ties.larger.theta(solved.theta), held, reps)
    scorer = ties.scorer(fit.theta, held, reps)
    again = scorer.singly().plain
    jointly = np.column_stack([scorer.part([i]).jointly().plain.statistic for i in range(3)])
    assert (np.isnan(jointly) == ~held).all()
    assert_close(again[held], jointly[held], atol=1e-3)
    # A start at which the ties do not hold leads to the same fits.
    free = ties.fit(fit.theta, held & False, reps).theta
    assert_close(ties.fit(free, held, reps).theta, fit.theta, atol=1e-4)
    for r, mask in enumerate(held):
        score = {name: [f"{name}.g2"] for name in np.compress(mask, loadings).tolist()}
        partial = np.compress(~mask, loadings).tolist()
        alone = ML(model=method.model, equal=SCALAR, partial=partial, score=score)(sample).tests
        chisq = 2 * (fit.discrepancy[r] - solved.data.least[r])
        assert chisq == pytest.approx(alone["chisq"].statistic[r], abs=1e-6)
        assert_close(again[r, mask], [alone[name].statistic[r] for name in score], atol=1e-3)


def test_a_design_labels_each_test_by_its_own_null(tmp_path):
    population = "f =~ 0.7*x{1:4} + (0.7 - 0.3*(group == 2))*x5"
    score = {"biased": "f=~x5", "sound": "f=~x2", "pair": "x1~~x2.g1"}
    method = {"model": "f =~ x{1:5}", "equal": "loadings", "score": score, "estimands": "f=~x2"}
    design = Design(
        seed=1,
        replications=400,
        population={"model": population, "groups": 2, "size": 400, "standardized": True},
        methods={
            "ml": method,
            "right": method | {"use": "ml", "partial": "f=~x5", "score": {"sound": "f=~x2"}},
        },
    )
    summary = simstudy.run(design, tmp_path, workers=1, progress=False).frame
    rows = summary.set_index(["method", "estimand"])
    assert rows.true["ml"][["biased", "sound", "pair"]].tolist() == [1, 0, 0]
    assert rows.rejection_rate["ml", "biased"] > 0.8
    assert abs(rows.rejection_rate["right", "sound"] - 0.05) < 3 * (0.05 * 0.95 / 400) ** 0.5
    assert rows["mean"]["ml", "biased.epc(f=~x5.g2)"] < -0.1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("f=~x2", "neither fixed nor equal to another"),
        ("f=~x66", "unknown variable 'x66'"),
        ("f=~x5.g2", "there is no group 2"),
        ("x1=~x5", "could not be a parameter"),
        ("x2~f", "is written 'f=~x2' here"),
        ("x1~1", "no such intercept"),
        ("d == e", "name its label: 'e'"),
        ("a + c == 0", "unknown equality constraint"),
        ("f=~x1", "would not be identified with 'f=~x1' set free"),
        ("nothing", "unknown parameter"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(InputError, match=f"score.s: .*{message}"):
        simstudy.fit(ROWS, f"{TWO}; a + b == 0; d == e", score={"s": [name]})


@pytest.mark.parametrize("estimator", ["mlm", "mlmv"])
def test_a_robust_score_test_has_its_size_with_the_observed_information(estimator):
    """With the gradient's covariance from that information, as in lavaan, it would be 0.006."""
    population = {"model": "f =~ 0.7*x{1:6}", "size": 200, "standardized": True}
    population |= {"nonnormal": {"skewness": 2, "kurtosis": 7}}
    method = {"model": "f =~ x1 + a*x2 + a*x3 + x4 + x5 + x6", "score": {"equal": "a"}}
    method |= {"estimator": estimator, "information": "observed"}
    design = Design(seed=1, replications=2000, population=population, methods={"ml": method})
    p = simulate(design, design.conditions()[0], range(2000))["ml"].tests["equal"].p_value()
    assert abs((p < 0.05).mean() - 0.05) < 3 * (0.05 * 0.95 / 2000) ** 0.5
