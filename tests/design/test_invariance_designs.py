"""Whole studies of differences in fit: varying models, random parameters, outcomes and sets."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from support import DATA, ROOT

QUIET = {"workers": 1, "progress": False}


def test_fit_differences_agree_with_the_milav_vignette(tmp_path):
    """milav.csv has the figures of a vignette in github.com/jflournoy/milav (commit a635636).

    Both runs have 1,000 replications, and so the same Monte Carlo SE. Theirs are rounded.
    """
    frame = simstudy.run("fit-differences", tmp_path, **QUIET).frame
    ours = frame.set_index(["loading_from", "estimand"])
    assert (frame.n_failed == 0).all()
    assert (ours["mean"].xs("groups", level=1) - 36).abs().max() < 4 * np.sqrt(72 / 1000)  # its df
    for row in pd.read_csv(DATA / "fit_differences/milav.csv").itertuples():
        measure = f"quantile_{float(row.quantile[:-1]) / 100}"
        for index in ("d_cfi", "d_rmsea"):
            found = ours.loc[row.loading_from, f"groups.{index}"]
            tolerance = 3 * np.sqrt(2) * found[f"{measure}_mcse"] + 0.00005
            assert found[measure] == pytest.approx(getattr(row, index), abs=tolerance)


def test_chen_is_one_short_file_with_its_table_and_figure(tmp_path):
    assert len((ROOT / "designs/chen.toml").read_text().splitlines()) < 60
    frame = simstudy.run("chen", tmp_path, replications=200, **QUIET).frame
    assert "metric.d_cfi" in simstudy.tables(tmp_path)["cutoffs"].render()
    assert "flagged" in simstudy.plots(tmp_path)
    rates = frame.groupby(["estimand", "share"])["mean"].mean()
    assert abs(rates["by_test", 0] - 0.05) < 4 * np.sqrt(0.05 * 0.95 / 1200)
    assert rates["by_cfi", 0] < rates["by_cfi", 0.25] < rates["by_cfi", 0.5]


def test_a_design_that_varies_everything_gives_what_its_estimates_do(tmp_path):
    design = DATA / "fit_differences/varying.toml"
    frame = simstudy.run(design, tmp_path, replications=50, **QUIET).frame
    cell = ["items", "k", "biased", "robust"]
    rows = simstudy.read_estimates(tmp_path)
    changes = rows[(rows.estimand == "metric.d_cfi") & rows.estimate.notna()]
    by_hand = changes.assign(flagged=changes.estimate <= -0.01).groupby(cell).flagged.mean()
    flagged = frame[frame.kind == "outcome"].groupby(cell)[["mean", "true"]].first()
    assert len(flagged) == 24
    np.testing.assert_allclose(flagged["mean"], by_hand)
    np.testing.assert_array_equal(flagged["true"], flagged.index.get_level_values("biased"))
    loadings = frame[frame.estimand.str.startswith("f=~")].groupby(cell).bias.mean()
    np.testing.assert_allclose(frame[frame.kind == "set"].groupby(cell).bias.first(), loadings)
