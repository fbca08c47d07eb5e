"""What the usual tables and plots show without being asked."""

from dataclasses import replace

import pytest

import simstudy


def test_usual_tables_cover_relative_bias_standard_errors_and_width(crossed):
    summary = simstudy.Summary.read(crossed)
    tables = simstudy.tables(replace(summary, design=summary.design | {"tables": {}}))
    assert {"relative_bias", "relative_se_error", "interval_width"} <= tables.keys()
    assert set(tables["relative_bias"].frame.mu) == {0.3, 0.6}


def test_a_constant_has_the_usual_decimals(crossed):
    summary = simstudy.Summary.read(crossed)
    constant = replace(summary, frame=summary.frame.assign(mean=0.3, mean_mcse=5e-18))
    assert str(simstudy.table(constant, "mean").rows[0][-1]) == "0.300 (0.000)"


@pytest.mark.parametrize("kind", ["bias", "coverage"])
def test_default_panels_name_every_factor(crossed, kind):
    titles = {axes.get_title() for axes in simstudy.plot(crossed, kind).axes}
    assert titles == {
        f"n = {n}\nnoise = {noise}" for n in (10, 40) for noise in ("normal", "heavy")
    }


def test_a_caption_names_the_factors_that_have_no_place(crossed):
    assert "cluster differ in noise." in simstudy.plot(crossed, "bias", panels="n").caption


def test_an_excluded_combination_leaves_its_cell_empty(studies):
    figure = simstudy.plot(studies("excluded"), "bias", x="n", panels=["noise", "mu"])
    cells = {axes.get_title(): axes.get_subplotspec().num1 for axes in figure.axes}
    assert sorted(cells.values()) == [0, 1, 2, 4, 5]
    assert cells["noise = heavy\nmu = 0.3"] == 4
    assert figure.axes[3].get_yticklabels()
