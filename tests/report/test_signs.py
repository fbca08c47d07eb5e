"""Biases of opposite sign do not cancel, and Monte Carlo error is not shown as bias."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.performance.averages import SIGNED, has_both_signs, root_mean_square
from simstudy.performance.headline import overview
from support import ROOT


@pytest.fixture(scope="module")
def opposite(tmp_path_factory):
    design, out = ROOT / "tests/data/faults/opposite-biases.toml", tmp_path_factory.mktemp("signs")
    return simstudy.run(design, out, replications=100, workers=1, progress=False)


def test_the_headline_gives_the_size_of_opposite_biases(opposite):
    # OLS is attenuated by the sum's unreliability, theta / (3 + theta), at slopes of ±0.5.
    expected = 0.5 * np.sqrt(((1 / 4) ** 2 + (2 / 5) ** 2) / 2)
    cells = overview(opposite)["estimands"].frame.query("measure == 'bias' and method == 'ols'")
    null, other = cells.itertuples()
    assert abs(other.value - expected) < 4 * other.mcse < 0.01
    assert abs(null.value) < 4 * null.mcse
    assert f"±{other.value:.3f}c" in repr(opposite)
    assert not null.unsigned


def test_a_bias_of_one_sign_keeps_it(opposite):
    cells = simstudy.table(opposite, "bias", rows="beta", method="ols").frame.set_index("beta")
    assert cells.value[-0.5] > 0.15 > -0.15 > cells.value[0.5]
    assert not cells.unsigned.any()


@pytest.mark.parametrize("measure", SIGNED)
def test_no_signed_measure_cancels_whatever_sets_its_sign(opposite, measure):
    values = {measure: np.where(opposite.frame.theta == 1, 0.2, -0.2), f"{measure}_mcse": 0.001}
    summary = replace(opposite, frame=opposite.frame.assign(**values))
    table = simstudy.table(summary, measure, rows="n")
    np.testing.assert_allclose(table.frame.value, 0.2, rtol=1e-4)
    assert "both signs" in table.render("csv")
    for kind, layout in ("curves", {"x": "n", "panels": []}), ("nested_loop", {"loops": "n"}):
        axes = simstudy.plot(summary, kind, measure=measure, **layout).axes[0]
        drawn = [line.get_ydata() for line in axes.lines if line.get_label() == "ols"]
        assert set(np.round(drawn[0], 9)) == {-0.2, 0.2}


def repeated(biases, studies=2000):
    """Each study's conditions have 50 replications, with SDs that differ."""
    sd = np.linspace(0.5, 2, len(biases))
    rng, shape = np.random.default_rng(1), (studies, len(biases))
    rows = pd.DataFrame(
        {
            "bias": rng.normal(biases, sd / 50**0.5, shape).ravel(),
            "bias_mcse": (sd * np.sqrt(rng.chisquare(49, shape) / 49 / 50)).ravel(),
        }
    )
    study, at = np.divmod(rows.index, len(biases))
    rows = rows.assign(study=study, at=at, half=2 * at // len(biases), n_used=50, true=1, null=0)
    return simstudy.Summary(rows, {"at": [], "half": []}, {}), ["study"], "bias", rows


@pytest.mark.parametrize("biases", [[0] * 2, [0] * 200, [0] * 20 + [2] * 20])
def test_noise_is_seldom_taken_for_both_signs(biases):
    assert has_both_signs(*repeated(biases)).mean() < 0.01 + 3 * np.sqrt(0.01 * 0.99 / 2000)


def test_signs_too_weak_to_show_in_one_condition_show_at_the_levels_of_a_factor():
    assert has_both_signs(*repeated([0.15] * 20 + [-0.25] * 20)).mean() > 0.95


def test_the_root_mean_square_is_net_of_noise_and_has_its_standard_error():
    biases = [0.3, -0.3] * 10 + [0] * 20
    size, mcse = root_mean_square(*repeated(biases))
    assert size.mean() == pytest.approx(0.3 / 2**0.5, abs=size.std() / 4)
    assert 0.9 < mcse.mean() / size.std() < 1.2
