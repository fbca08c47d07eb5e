"""Users' generators and methods: what they are given, what they may return, and how they fail."""

import random
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import simstudy
from simstudy import Design, InputError, Status, batched
from simstudy.design.design import draw
from simstudy.design.study import prepare
from simstudy.execution.simulate import simulate


def normal(n, rng):
    return rng.normal(size=n)


@batched(size=7)
def normals(n, reps, rng):
    return rng.normal(size=(reps, n))


def mean(x):
    return {"estimate": x.mean(), "se": x.std(ddof=1) / len(x) ** 0.5, "df": len(x) - 1}


@batched
def means(x):
    n = x.shape[1]
    return {"estimate": x.mean(1), "se": x.std(1, ddof=1) / n**0.5, "df": n - 1}


def jittered(x, rng):
    return x.mean() + rng.normal()


@batched
def all_jittered(x, rngs):
    return x.mean(1) + [rng.normal() for rng in rngs]


def design(population=normal, **fields):
    usual = {"seed": 1, "replications": 20, "factors": {"n": 10}, "methods": {"m": mean}}
    return Design(population=population, **usual | fields)


def results(study, replications=range(20)):
    return simulate(study, study.conditions()[0], replications)


def returning(value):
    return results(design(methods={"m": lambda x: value}), range(1))["m"]


def test_a_t_test_has_its_textbook_power_and_coverage(tmp_path):
    study = design(
        lambda n, mu, rng: rng.normal(mu, size=n),
        factors={"n": 10, "mu": [0, 0.8]},
        true={"estimate": "mu"},
        replications=3000,
    )
    frame = simstudy.run(study, tmp_path / "out", workers=1, progress=False).frame
    critical, shift = stats.t.isf(0.025, 9), 0.8 * 10**0.5
    power = stats.nct.sf(critical, 9, shift) + stats.nct.sf(critical, 9, -shift)
    assert list(frame.true) == [0, 0.8]
    assert (abs(frame.rejection_rate - [0.05, power]) < 4 * frame.rejection_rate_mcse).all()
    assert (abs(frame.coverage - 0.95) < 4 * frame.coverage_mcse).all()


@pytest.mark.parametrize("population", [normal, normals])
def test_simple_and_batched_methods_agree(population):
    methods = {"a": mean, "b": means, "c": jittered, "d": all_jittered}
    found = results(design(population, methods=methods))
    for simple, in_batch in ("ab", "cd"):
        for key, column in found[simple].columns().items():
            np.testing.assert_allclose(found[in_batch].columns()[key], column)
    assert found["a"].succeeded.all() and len({*found["a"].estimate[:, 0]}) == 20


@given(st.integers(0, 29), st.integers(1, 12), st.sampled_from([normal, normals]))
def test_a_replication_does_not_depend_on_which_others_are_run(first, count, population):
    study = design(population, methods={"a": jittered, "b": all_jittered})
    whole, part = results(study, range(41)), results(study, range(first, first + count))
    for name in "ab":
        np.testing.assert_array_equal(part[name].estimate, whole[name].estimate[first:][:count])


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: {"x": x}, lambda x: pd.DataFrame({"x": x})]
)
def test_the_order_of_methods_changes_no_result(wrap):
    def column(data):
        return data if isinstance(data, np.ndarray) else data["x"]

    def spoiler(data, rng):
        data[slice(None) if isinstance(data, np.ndarray) else "x"] *= 0
        return rng.normal() + np.random.normal()  # noqa: NPY002

    methods = {"spoiler": spoiler, "victim": lambda data, rng: column(data).mean() + rng.normal()}
    orders = methods, dict(reversed(methods.items())), {"victim": methods["victim"]}
    found = [results(design(lambda n, rng: wrap(normal(n, rng)), methods=m)) for m in orders]
    np.testing.assert_array_equal(found[0]["spoiler"].estimate, found[1]["spoiler"].estimate)
    for other in found[1:]:
        np.testing.assert_array_equal(found[0]["victim"].estimate, other["victim"].estimate)
    assert found[0]["spoiler"].succeeded.all()


def test_a_generator_may_reuse_its_buffer():
    buffer = np.empty(10)
    found = results(design(lambda n, rng: rng.standard_normal(out=buffer)))["m"]
    assert len({*found.estimate[:, 0]}) == 20


def test_global_random_numbers_are_seeded_and_given_back():
    study = design(lambda n: stats.norm.rvs(size=n) + random.random())
    before = np.random.get_state()[1].copy(), random.getstate()  # noqa: NPY002
    whole, part = results(study)["m"], results(study, range(5, 20))["m"]
    np.testing.assert_array_equal(whole.estimate[5:], part.estimate)
    assert len({*whole.estimate[:, 0]}) == 20
    assert (np.random.get_state()[1] == before[0]).all()  # noqa: NPY002
    assert random.getstate() == before[1]


def test_a_parameter_keeps_an_option_whose_name_is_also_ours():
    study = design(methods={"m": {"use": lambda x, time_limit: time_limit, "time_limit": -3}})
    assert results(study)["m"].estimate[0, 0] == -3


def test_parameters_are_filled_by_name():
    def method(x, half, shift, scale=3, label="none", **rest):
        return half + shift + scale + len(label) + rest["n"]

    study = design(
        factors={"n": 10, "label": "ab"},
        derived={"half": "n / 2"},
        methods={"m": {"use": method, "shift": 100}},
    )
    assert results(study)["m"].estimate[0, 0] == 5 + 100 + 3 + 2 + 10


@pytest.mark.parametrize(
    ("value", "columns"),
    [
        (1.5, {"estimate:estimate": 1.5}),
        ({"estimate": 1, "lower": 0, "upper": 3}, {"lower:estimate": 0, "upper:estimate": 3}),
        ({"a": 1, "b": np.float32(2)}, {"estimate:a": 1, "estimate:b": 2}),
        ({"p": {"estimate": 0.4, "se": 0.1}}, {"estimate:p": 0.4, "se:p": 0.1}),
        ({"estimate": pd.Series({"a": 1}), "se": {"a": 2}, "df": 9}, {"se:a": 2, "df:a": 9}),
        ({"p": 0.2}, {"test_p:test": 0.2}),
        ({"p": {"t": 0.2, "u": 0.3}}, {"test_p:t": 0.2, "test_p:u": 0.3}),
        ({"a": 1, "fit": {"statistic": 3, "df": 2}}, {"estimate:a": 1, "test_df:fit": 2}),
        ({"estimate": np.array([1.0]), "se": None}, {"se:estimate": np.nan, "status": Status.OK}),
        ({"estimate": 1, "improper": True}, {"status": Status.IMPROPER}),
        ({"converged": False}, {"status": Status.NOT_CONVERGED}),
    ],
)
def test_natural_ways_to_return_results(value, columns):
    found = returning(value).columns()
    np.testing.assert_equal({key: found[key][0] for key in columns}, columns)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "returns a dict"),
        ((1, 2), "returns a dict"),
        ({}, "neither an estimate nor a test"),
        ({"estimate": 1, "stderr": 2}, "unknown key 'stderr'"),
        ({"pvalue": 0.5}, "unknown key 'pvalue'"),
        ({"a": {"estimat": 1}}, "did you mean 'estimate'"),
        ({"estimate": np.ones(3)}, "has 3 numbers"),
        ({"estimate": "1"}, "not a number"),
        ({"p": 1.96}, "'p' is 1.96"),
        ({"estimate": 1, "se": -1}, "'se' is -1"),
        ({"estimate": 0, "lower": 1, "upper": -1}, "'lower' is above its 'upper'"),
        ({"statistic": 3}, "needs a 'p'"),
    ],
)
def test_results_that_cannot_be_read_are_errors(value, message):
    found = returning(value)
    assert found.status[0] == Status.ERROR and message in found.errors[0]


@pytest.mark.parametrize("form", [lambda f: f, batched])
def test_errors_and_warnings_belong_to_their_own_replications(form):
    def fragile(x):
        first = x[..., 0]
        if (first > 1).any():
            raise ZeroDivisionError("too high")
        if (first < -1).any():
            warnings.warn("too low", stacklevel=1)
        return {"estimate": first, "converged": abs(first) > 0.1}

    study = design(methods={"m": form(fragile), "first": lambda x: x[0]})
    found, first = results(study, range(100)).values()
    first = first.estimate[:, 0]
    status = np.select([first > 1, abs(first) <= 0.1], [Status.ERROR, Status.NOT_CONVERGED])
    np.testing.assert_array_equal(found.status, status)
    np.testing.assert_array_equal(found.warnings == "UserWarning: too low", first < -1)
    traceback = found.errors[first.argmax()]
    assert "in fragile" in traceback and traceback.endswith("ZeroDivisionError: too high")


def regression(n, rng):
    group = pd.Categorical.from_codes(rng.integers(2, size=n), ["reference", "focal"])
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": x * (1 + group.codes) + rng.normal(size=n), "group": group})


def slope_difference(data):
    reference, focal = (np.polyfit(d.x, d.y, 1)[0] for _, d in data.groupby("group", observed=True))
    return {"d": focal - reference}


SLOPES = {"model": "y ~ c(a, b)*x\nd := b - a"}


def test_built_in_methods_fit_tables_and_share_the_generators_mishaps():
    def fragile(n, rng):
        if rng.random() < 0.3:
            raise ValueError("no data")
        warnings.warn("careful", stacklevel=1)
        return regression(n + rng.integers(5), rng)

    methods = {"ml": "ml", "own": slope_difference}
    ml, own = results(design(fragile, factors={"n": 60}, analysis=SLOPES, methods=methods)).values()
    failed = own.status == Status.ERROR
    assert 0 < failed.sum() < 20
    np.testing.assert_allclose(ml.estimate[~failed], own.estimate[~failed], atol=1e-6)
    for found in (ml, own):
        np.testing.assert_array_equal(found.status == Status.ERROR, failed)
        assert all(error.endswith("no data") for error in found.errors[failed])
        assert {*found.warnings[~failed]} == {"UserWarning: careful"}


def test_own_methods_run_on_built_in_populations_and_share_their_true_values():
    @batched
    def focal_mean(data):
        return {"focal": np.mean(data["y"], axis=1, where=data["group"] == 1)}

    groups = {"reference": "n", "focal": "n"}
    study = design(
        {"groups": groups, "model": "y ~ c(1, 1.5)*x\nx ~~ 1*x\ny ~~ 1*y"},
        analysis=SLOPES,
        methods={"own": slope_difference, "ml": "ml", "focal": focal_mean},
    )
    own, ml, focal = results(study).values()
    np.testing.assert_allclose(own.estimate, ml.estimate, atol=1e-6)
    sample = draw(study, study.conditions()[0], range(20))
    np.testing.assert_allclose(focal.estimate, sample.moments(["y"]).means[:, 1])
    assert prepare(study).estimands[0]["own"]["d"].true == pytest.approx(0.5)


def test_estimands_that_only_some_conditions_return_are_summarised(tmp_path):
    study = design(
        factors={"n": [2, 3]},
        methods={"m": lambda x: {f"x{i}": value for i, value in enumerate(x)}},
        true={"x2": 0},
    )
    frame = simstudy.run(study, tmp_path / "out", workers=1, progress=False).frame
    rows = {(row.n, row.estimand): row.true for row in frame.itertuples() if row.n_used == 20}
    expected = dict.fromkeys([(2, "x0"), (2, "x1"), (3, "x0"), (3, "x1")], np.nan) | {(3, "x2"): 0}
    np.testing.assert_equal(rows, expected)
    assert len(frame) == 5


def test_a_generator_may_seed_the_part_of_its_data_that_is_fixed():
    def fixed_x(n, rng):
        return np.random.default_rng(1).normal(size=n) + rng.normal(size=n)

    assert len(prepare(design(fixed_x)).conditions) == 1


OUTSIDE = np.random.default_rng(1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"true": {"estimat": 0}}, "true: unknown estimand 'estimat'; did you mean 'estimate'"),
        ({"factors": {"n": 10, "unused": 1}}, "factors.unused: neither"),
        ({"factors": {"N": 10}}, "population: unknown name 'n'; did you mean 'N'"),
        ({"methods": {"m": {"use": mean, "trim": 1}}}, "methods.m: unknown option 'trim'"),
        ({"methods": {"m": lambda: 1}}, "first parameter is the data"),
        ({"methods": {"m": batched(lambda x, rng: 1)}}, "takes `rngs`"),
        ({"methods": {"m": batched(lambda x: x.mean(1) / x.std())}}, "Is an `axis` missing"),
        ({"population": batched(lambda n: 1)}, "needs the parameter `reps`"),
        ({"population": lambda n: OUTSIDE.normal(size=n)}, "two different data sets"),
        ({"methods": {"m": lambda x: OUTSIDE.choice(x, 9).mean()}}, "two different results"),
        ({"methods": {"m": {"use": mean, "time_limit": 0}}}, "time_limit: it should be greater"),
        ({"population": lambda n: np.random.default_rng(1).normal(size=n)}, "the same data"),
        ({"analysis": SLOPES, "methods": {"ml": "ml"}}, "a data frame or a dict of columns"),
        (
            {
                "population": lambda n: {"x": range(4), "y": range(4), "group": [*"abab"]},
                "analysis": SLOPES,
                "methods": {"ml": "ml"},
            },
            "reference group first",
        ),
    ],
)
def test_mistakes_are_refused_before_the_run(fields, message):
    with pytest.raises(InputError, match=message):
        prepare(design(**fields))
