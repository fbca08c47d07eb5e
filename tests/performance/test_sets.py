"""Sets of estimands: their averages, and their Monte Carlo SEs against repeated runs."""

import numpy as np
import pytest

import simstudy
from simstudy.core.errors import InputError
from simstudy.design.study import prepare
from simstudy.performance.columns import MEASURES, PAIRED, hypothesis
from simstudy.performance.measures import SummaryChoices
from simstudy.performance.replications import Key, Replications
from simstudy.performance.sets import measure_with_sets

RUNS, REPS = 600, 400
CHOICES = SummaryChoices(reference="b", references={"a": "b"}, quantiles=(0.1,))
SET = Key("a", "all", "set")


def measured(trues, shifts=(0.1, 0.1, 0.1), runs=RUNS, stated=np.nan):
    """Each row is a run. Members share errors, standard errors and failures, to varying degrees."""
    rng, shape = np.random.default_rng(7), (runs, REPS)
    common, scale, stack = rng.normal(size=shape), rng.normal(size=shape), {}
    status = rng.choice(3, shape, p=[0.85, 0.1, 0.05])
    for j, (true, shift, loading) in enumerate(zip(trues, shifts, (0.9, 0.8, -0.4), strict=False)):
        error = loading * common + np.sqrt(1 - loading**2) * rng.normal(size=shape)
        for method, noise in ("a", 0.2), ("b", 0.5):
            estimate = true + (j + 1) * (shift + error + noise * rng.normal(size=shape))
            stack[Key(method, f"x{j}", "estimate")] = Replications(
                kind="estimate",
                status=status,
                estimate=np.where(rng.random(shape) < 0.05, np.nan, estimate),
                se=(j + 1) * np.exp(0.2 * scale + 0.1 * rng.normal(size=shape)),
                true=np.full((runs, 1), true),
                null=np.zeros((runs, 1)),
                rows_left_out=1.0 * (scale > j),
            )
    members = [key for key in stack if key.method == "a"]
    found = measure_with_sets(stack, {SET: members}, {SET: np.full(runs, stated)}, CHOICES)
    return found[SET], [found[key] for key in members]


@pytest.fixture(scope="module")
def repeated():
    return measured([2.0, 3.0, -4.0])


@pytest.mark.parametrize("name", [*MEASURES, *PAIRED, "quantile_0.1"])
def test_monte_carlo_errors_match_the_spread_over_repeated_runs(name, repeated):
    whole, members = repeated
    np.testing.assert_allclose(whole[name], np.mean([m[name] for m in members], axis=0))
    ratio = np.sqrt(np.mean(whole[f"{name}_mcse"] ** 2)) / whole[name].std(ddof=1)
    assert abs(ratio - 1) < 4 / np.sqrt(2 * RUNS)  # four standard errors of a standard deviation


def test_a_set_of_one_is_its_member():
    whole, (member,) = measured([2.0], runs=3)
    for name, column in member.items():
        np.testing.assert_allclose(whole[name], column, err_msg=name)


@pytest.mark.parametrize(
    ("trues", "label", "has_rate"),
    [
        ([0, 0], "null", True),
        ([1, 2], "alternative", True),
        ([1, -1], "unknown", True),
        ([0, 1], "alternative", False),
    ],
)
def test_type_1_error_and_power_are_kept_apart(trues, label, has_rate):
    whole, _ = measured(trues, runs=1)
    assert (hypothesis(whole)[0], np.isfinite(whole["rejection_rate"][0])) == (label, has_rate)
    assert np.isfinite(whole["bias"][0])


def test_biases_that_cancel_are_pointed_out():
    with pytest.warns(UserWarning, match="biases of both signs"):
        measured([1, 1], shifts=(0.5, -0.5), runs=1)


def design(**sets):
    return simstudy.Design(
        seed=1,
        replications=100,
        factors={"items": [3, 5]},
        population={"size": 300, "standardized": True, "model": "f =~ 0.7*x{1:items}"},
        methods={"ml": {"model": "f =~ x{1:items}", "estimands": "f=~x{2:items}"}},
        outcomes={"high": "`f=~x2` > 1"},
        sets=sets,
    )


def test_members_follow_the_condition(tmp_path):
    study = design(every="f=~x{2:items}", late="f=~x{4:items}", decided="high")
    frame = simstudy.run(study, tmp_path, workers=1, progress=False).frame
    sets = frame[frame.kind == "set"].set_index(["estimand", "items"])
    assert sets.loc["late"].index.tolist() == [5]
    members = frame[frame.kind == "estimate"].groupby("items")[["true", "bias", "rmse", "coverage"]]
    np.testing.assert_allclose(sets.loc["every"][members.mean().columns], members.mean())
    assert sets.loc["decided"]["mean"].tolist() == frame[frame.kind == "outcome"]["mean"].tolist()


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"s": "f=~x{1:items}"}, "sets.s: unknown estimand 'f=~x1'"),
        ({"s": ["f=~x2", "chisq"]}, "cannot be averaged"),
        ({"chisq": "f=~x2"}, "a method gives that name"),
        ({"high": "f=~x2"}, "an outcome has the same name"),
    ],
)
def test_mistakes_are_refused_before_the_run(sets, message):
    with pytest.raises(InputError, match=message):
        prepare(design(**sets))
