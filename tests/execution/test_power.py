"""Solving for power, against the closed form for a z test, and running to a target precision."""

import math

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import ndtr, ndtri

from simstudy import Design, InputError, batched, power, run_until
from simstudy.cli import main
from simstudy.power_analysis.axis import Axis, axis_for
from simstudy.power_analysis.search import PowerSearch

SHIFT = ndtri(0.975) + ndtri(0.8)  # the effect, in standard errors, that has power .8


@batched(size=500)
def means(n, d, reps, rng):
    return np.column_stack([rng.normal(d, n**-0.5, reps), rng.random(reps)])


@batched(size=500)
def z_test(data, n, shrink=1.0, failing=0.0):
    se = np.full(len(data), shrink * n**-0.5)
    return {"d": {"estimate": data[:, 0], "se": se}, "converged": data[:, 1] >= failing}


def design(d=(0.25,), true=True, **options):
    return Design(
        seed=5,
        replications=1000,
        factors={"n": [100], "d": d},
        population=means,
        methods={"z": {"use": z_test, **options}},
        true={"d": "d"} if true else {},
    )


def solved(design, *arguments, **options):
    return power(design, *arguments, **{"mcse": 0.01, "workers": 1} | options).frame


def near(row, name, expected):
    """Within the width of its 95% interval, which is four standard errors."""
    return abs(row[name] - expected) <= row.upper - row.lower


@pytest.mark.parametrize(
    ("axis", "curve", "start", "truth"),
    [
        (Axis(2, 10000, 1, True), lambda n: ndtr(0.04 * n**0.5 - 1.96), 100, 4906),
        (Axis(0, -4), lambda d: ndtr(-9 * d - 1.96), -1, -0.31129),
    ],
    ids=["size", "negative effect"],
)
def test_the_interval_covers_over_repeated_seeds(axis, curve, start, truth):
    covered = []
    for rng in map(np.random.default_rng, range(200)):
        search = PowerSearch(axis, lambda x, n, rng=rng: rng.binomial(n, curve(x)), 0.8, 0.005)
        answer = search.solve(start)
        assert answer.power_mcse <= 0.005
        covered.append(abs(answer.lower) <= abs(truth) <= abs(answer.upper))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.046)  # three standard errors


def test_sizes_match_the_closed_form_at_each_combination():
    frame = solved(design(d=[0.25, -0.1, 0]))
    for _, row in frame[:2].iterrows():
        assert near(row, "n", (SHIFT / row.d) ** 2)
        assert (row.n % 1, row.holds_level, row.null_at, row.note) == (0, True, "d=0", "")
    assert (frame.reached[2], frame.note[2]) == (False, "There is no effect to detect.")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("true", [True, False])
def test_the_smallest_effect_is_found_on_either_side(sign, true):
    row = solved(design(d=[0, sign * 0.5], true=true), "d").iloc[0]
    assert near(row, "d", sign * SHIFT / 10)
    assert row.lower < row.d < row.upper


def test_a_failed_replication_does_not_reject():
    row = solved(design(failing=0.1)).iloc[0]
    assert near(row, "n", ((ndtri(0.975) + ndtri(0.8 / 0.9)) / 0.25) ** 2)
    assert "count as not rejecting" in row.note


def test_a_target_out_of_reach_has_no_answer():
    for row in solved(design(failing=0.3)).iloc[0], solved(design(), between=(10, 60)).iloc[0]:
        assert math.isnan(row.n)
        assert "out of reach" in row.note


def test_a_test_that_does_not_hold_its_level_is_named():
    row = solved(design(shrink=0.8)).iloc[0]
    assert row.type1_error == pytest.approx(2 * ndtr(-0.8 * 1.96), abs=4 * row.type1_error_mcse)
    assert not row.holds_level
    assert "does not hold its level" in row.note


def test_without_true_values_the_level_is_checked_only_where_told():
    assert "not checked" in solved(design(true=False)).note[0]
    assert solved(design(true=False), null_at={"d": "0"}).holds_level[0]


def test_answers_depend_on_the_seed_and_not_on_the_workers():
    study = design(d=[0.25, 0.1])
    pd.testing.assert_frame_equal(solved(study), solved(study, workers=2))
    assert not solved(study).equals(solved(study, seed=6))


def test_the_range_keeps_to_what_the_design_allows():
    def thirds(n):
        if n % 3 or n < 12:
            raise InputError("impossible")
        return 0.5

    def correlation(r):
        if abs(r) >= 1:
            raise InputError("not positive definite")
        return r

    assert axis_for([30, 60], thirds) == Axis(12, 6000, 3, True)
    axis = axis_for([-0.5], correlation)
    assert (axis.weakest, axis.obstacle) == (0, "not positive definite")
    assert -1 < axis.strongest < -0.99
    assert not axis_for([10, 20], lambda points: points).is_size


def test_sizes_keep_derived_counts_whole():
    study = design().replace(derived={"quarter": "n / 4"})
    assert solved(study).n[0] % 4 == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solve": "N"}, "did you mean 'n'"),
        ({"target": 80}, "target"),
        ({"estimand": "dd"}, "did you mean 'd'"),
        ({"only": {"n": [100]}}, "n is solved for"),
        ({"solve": "d", "between": (-1, 1)}, "changes sign"),
        ({"between": (5.2, 5.8)}, "nothing to search"),
    ],
)
def test_a_bad_question_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        solved(design(), **options)


def test_the_command_reproduces_muthen_and_muthen():
    result = CliRunner().invoke(main, ["power", "muthen", "--csv"])
    row = dict(zip(*(line.split(",") for line in result.stdout.splitlines()), strict=True))
    assert float(row["lower"]) <= 145.0
    assert float(row["upper"]) >= 142.3


def test_each_condition_is_run_until_it_reaches_the_target_mcse(tmp_path):
    options = {"out": tmp_path, "workers": 1, "progress": False}
    frame = run_until(design(d=[0, 0.2, 1]), 0.008, **options).frame
    assert (frame.rejection_rate_mcse <= 0.008).all()
    needed = np.array([0.05 * 0.95, 0.516 * 0.484]) / 0.008**2
    np.testing.assert_allclose(frame.n_attempted[:2], needed, rtol=0.5)
    assert frame.n_attempted[2] == 500
    again = run_until(design(d=[0, 0.2, 1]), 0.008, **options).frame
    pd.testing.assert_frame_equal(again, frame)


def test_a_target_mcse_that_needs_too_much_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="not reached in 1 conditions"):
        run_until(design(), 1e-6, measure="bias", out=tmp_path, workers=1, progress=False)


def test_the_effect_may_be_called_value():
    def mean(n, value, rng):
        return {"estimate": rng.normal(value, n**-0.5), "se": n**-0.5}

    factors, true = {"n": [100], "value": [0.25]}, {"estimate": "value"}
    named = design().replace(
        factors=factors, population=mean, methods={"z": lambda x: x}, true=true
    )
    assert solved(named, mcse=0.03).null_at[0] == "value=0"
