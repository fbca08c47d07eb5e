"""The impact on real data, and `mipi` with anchors of its own finding."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import simstudy
from simstudy import InputError
from simstudy.cli import main
from support import assert_close

ITEMS = ["x1", "x2", "x3", "x4", "x5"]
ROLES = {"indicators": ITEMS, "criterion": "y", "group": "g"}
PARTIAL = {"group": "g", "equal": ["loadings", "intercepts"], "partial": ["x1~1", "y~1"]}
MODEL = "xi =~ x2 + x1 + x3 + x4 + x5; y ~ xi"


def people(shifts, n=900, seed=0):
    rng = np.random.default_rng(seed)
    is_focal = np.arange(n) % 3 == 0
    f = rng.normal(size=n) - 0.4 * is_focal
    x = 0.8 * f[:, None] + 0.6 * rng.normal(size=(n, 5)) + np.outer(is_focal, shifts)
    y = 3 + 0.5 * f + 0.7 * rng.normal(size=n)
    return pd.DataFrame(50 + 10 * x, columns=ITEMS).assign(y=y, g=np.where(is_focal, "B", "A"))


DATA = people([-0.5, 0, 0, 0, 0])


def test_a_search_ends_in_the_analysis_of_what_it_flags():
    found = simstudy.mipi(DATA, **ROLES, find_anchors=True)
    assert found.search.flagged == [("x1",)]
    pd.testing.assert_frame_equal(
        found.estimates, simstudy.mipi(DATA, **ROLES, test="x1").estimates
    )
    assert "Flagged as biased: x1. Anchors: x2, x3, x4, x5." in str(found)


def test_a_search_keeps_to_the_indicators_named():
    found = simstudy.mipi(DATA, **ROLES, find_anchors=True, test=["x1", "x2"])
    assert found.search.items.p.notna().tolist() == [True, True, False, False, False]


def test_a_search_that_runs_out_of_anchors_gives_no_result():
    with pytest.raises(InputError, match="too few indicators are left to anchor"):
        simstudy.mipi(people([-1.2, -0.6, 0, 0.6, 1.2]), **ROLES, find_anchors=True)


def test_most_indicators_flagged_is_said():
    found = simstudy.mipi(people([-1, 0.6, 1.2, 0, 0]), **ROLES, find_anchors=True)
    assert "Half or more are flagged" in found.answers()[1]


def test_the_impact_is_that_of_the_written_model_in_the_scores_own_units():
    ours = simstudy.mipi(DATA, **ROLES, test="x1", impact={"cut": 265}).impact.estimates
    written = simstudy.fit(DATA, MODEL, **PARTIAL, impact={"cut": 265, "criterion": "y"})
    assert_close(ours, written.impact.estimates.loc[ours.index], atol=1e-4)
    observed = (DATA[ITEMS].sum(axis=1) >= 265).groupby(DATA.g).agg(["mean", "sem"])
    gaps = ours.estimate[["selected.g1", "selected.g2"]].to_numpy() - observed["mean"]
    assert (abs(gaps) < 3 * observed["sem"]).all()


def test_groups_are_weighed_by_their_sizes_unless_shares_are_given():
    def selected(**options):
        found = simstudy.fit(DATA, MODEL, **PARTIAL, impact={"select": 0.25} | options)
        return found.estimates.estimate[["selected.g1", "selected.g2"]]

    assert_close(selected() @ np.array([2, 1]) / 3, 0.25)
    assert_close(selected(shares=[1, 9]) @ np.array([0.1, 0.9]), 0.25)


@pytest.mark.parametrize("interval", ["monte_carlo", "percentile"])
def test_resampled_intervals_are_near_the_delta_methods(interval):
    """A limit of 400 draws has a Monte Carlo error of .13 SE; .7 SE allows 4 and some skew."""
    options = PARTIAL | {"impact": {"select": 0.25}, "estimands": ["dmacs.x1", "selected.g2"]}
    plain = simstudy.fit(DATA, MODEL, **options).estimates
    drawn = simstudy.fit(DATA, MODEL, **options, interval=interval, resamples=400).estimates
    for side in "lower", "upper":
        assert (
            (abs(drawn[side] - plain[side]) > 0) & (abs(drawn - plain)[side] < 0.7 * plain.se)
        ).all()


def test_each_cohort_has_its_own_anchors_and_impact():
    parts = {
        "first": DATA,
        "clean": people([0] * 5, 600, 1),
        "last": people([0, 0, 0, 0.6, 0], 750, 2).iloc[:-90:][::-1],
        "lost": people([-1.2, -0.6, 0, 0.6, 1.2]),
    }
    data = pd.concat(parts, names=["c"]).reset_index("c")
    options = ROLES | {"find_anchors": True, "impact": {"select": 0.3}}
    with pytest.warns(UserWarning, match="cohort 'lost' is left out: the search stopped"):
        found = simstudy.mipi(data, by="c", **options)
    assert found.cohorts.status["lost"] == "too_few_anchors"
    assert found.estimates.loc["lost"].estimate.isna().all()
    for name in "first", "clean", "last":
        alone = simstudy.mipi(parts[name], **options)
        for rows in alone.estimates, alone.impact.estimates:
            ours = found.estimates.loc[name].loc[rows.index]
            assert_close(ours[["estimate", "se"]], rows[["estimate", "se"]], atol=1e-6)
    assert found.summary.cohorts[["d_tau_x1", "d_tau_x4", "d_beta0"]].tolist() == [1, 1, 3]
    assert found.impact.loc["bias.xi", ["cohorts", "below", "above"]].tolist() == [3, 1, 1]
    assert {"search", "impact"} <= json.loads(found.to_json()).keys() & found.tables().keys()


def test_ordered_items_are_added_up_by_their_own_scores():
    data = DATA.assign(**{x: np.digitize(DATA[x], [44, 52, 58]) for x in ITEMS})
    options = ROLES | {"ordered": "all", "find_anchors": True}
    found = simstudy.mipi(data, **options, impact={"cut": 9})
    assert found.search.flagged == [("x1",)]
    observed = (data[ITEMS].sum(axis=1) >= 9).groupby(data.g).agg(["mean", "sem"])
    ours = found.impact.estimates.loc[["selected.g1", "selected.g2"]]
    assert (abs(ours.estimate.to_numpy() - observed["mean"]) < 2 * observed["sem"]).all()
    assert_close(ours.se, observed["sem"], rtol=0.3)
    doubled = simstudy.mipi(data.assign(**2 * data[ITEMS] + 1), **options, impact={"cut": 23})
    assert_close(doubled.impact.estimates.loc[ours.index], ours, atol=1e-6)
    curve = found.impact.curves.query("against == 'xi' and group == 'B' and has_bias")
    assert_close(-np.trapezoid(curve.tpr, curve.fpr), found.impact.estimates.estimate["auc.xi.g2"])


def test_the_command_ends_with_the_answer_and_draws_the_curves(tmp_path):
    DATA.to_csv(data := tmp_path / "data.csv")
    command = f"mipi {data} --indicators {','.join(ITEMS)} --criterion y --group g --find-anchors"

    def run(options):
        return CliRunner().invoke(main, f"{command} {options}".split())

    shown = run(f"--select 0.25 --plot {tmp_path / 'curves.svg'}").output
    assert "adverse-impact ratio is 0." in shown.partition("In short")[2]
    assert (tmp_path / "curves.svg").stat().st_size > 10_000
    found = json.loads(run("--impact --json").output)
    assert found["flagged"] == ["x1"]
    assert "dmacs.x1" in [row["name"] for row in found["impact"]]
    assert "needs --select or --cut" in run("--impact --plot curves.png").output


def test_without_a_flag_the_answer_says_where_any_impact_comes_from():
    found = simstudy.mipi(people([0] * 5, 600, 1), **ROLES, find_anchors=True, impact=True)
    assert "does not prove" in found.answers()[0]
    assert "that of residual variances" in found.answers()[2]
    assert (found.impact.estimates.estimate == 0).all()


def test_a_stored_impact_is_crosschecked(tmp_path):
    simstudy.run("selection-accuracy", out=tmp_path, replications=2, only={"n": 500}, workers=1)
    checked = simstudy.crosscheck(tmp_path, replications=1)
    assert checked.agrees
    assert "adverse_impact" in set(checked.differences.name)
