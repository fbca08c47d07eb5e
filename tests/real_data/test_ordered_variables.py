"""Ordered variables on real data: how they are named and read, their ladder, and MI&PI."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import simstudy
from simstudy import InputError
from simstudy.cli import main
from support import DATA, assert_close

FILE = DATA / "ladder/data.csv"
ROWS = pd.read_csv(FILE)
EXPECTED = json.loads((DATA / "ladder/expected.json").read_text())
MODEL, ITEMS = "f =~ p1 + p2 + p3 + p4", ["p1", "p2", "p3", "p4"]


@pytest.mark.parametrize("parameterization", ["delta", "theta"])
@pytest.mark.parametrize("ladder", EXPECTED["ladders"], ids=["five", "three", "two"])
def test_ladder_is_that_of_wu_and_estabrook(ladder, parameterization):
    options = {"group": "G", "ordered": "all", "parameterization": parameterization}
    found = simstudy.invariance(ROWS, ladder["model"], **options)
    assert [name.split(" = ")[0] for name in found.models.index] == ladder["steps"]
    assert found.models.df.tolist() == ladder["df"]
    assert_close(found.models.chisq, ladder["chisq"], atol=0.01)
    assert_close(found.tests.statistic, ladder["difference"], atol=0.01)


def test_ladder_takes_binary_beside_other_items_and_item_response_models():
    mixed = "f =~ p1 + p2 + p3 + b1; h =~ b2 + b3 + b4 + r1"
    found = simstudy.invariance(ROWS, mixed, group="G", estimator="wlsmv")
    # Equal thresholds add 2 df for each five-point item; binary items' loadings add none.
    assert found.tests.df.tolist() == [6, 2, 6, 8]
    irt = simstudy.invariance(ROWS, MODEL, "mml", group="G")
    assert irt.tests.df.to_dict() == {"metric": 3, "scalar": 15}
    assert_close(irt.tests.statistic, -2 * np.diff(irt.models.loglik))
    assert "AIC" in str(irt)


def test_mipi_with_ordered_indicators_matches_lavaan():
    roles = {
        "indicators": ITEMS,
        "criterion": "y",
        "test": ["p4"],
        "covariates": ["z"],
        "group": "G",
    }
    found, expected = simstudy.mipi(ROWS, ordered="all", **roles), EXPECTED["mipi"]
    rows = found.estimates.loc[expected["names"]]
    assert (abs(rows.estimate - expected["estimate"]) < 0.01 * rows.se).all()
    assert_close(rows.se, expected["se"], rtol=0.01)
    plain = simstudy.mipi(ROWS, **roles).estimates
    assert_close(found.estimates.observed_p["d_beta0"], plain.observed_p["d_beta0"])

    both = pd.concat([ROWS.assign(site=1), ROWS.assign(site=2, y=ROWS.y + 1)])
    cohorts = simstudy.mipi(both, ordered="all", by="site", **roles)
    assert_close(cohorts.summary["mean"][expected["names"]], rows.estimate, atol=1e-5)


def test_each_way_to_name_the_ordered_variables_gives_one_fit(tmp_path):
    named = simstudy.fit(ROWS, MODEL, "wls", ordered=ITEMS)
    words = pd.CategoricalDtype(["never", "rarely", "sometimes", "often", "always"], ordered=True)
    worded = ROWS.assign(**{x: pd.Categorical.from_codes(ROWS[x] - 1, dtype=words) for x in ITEMS})
    for other in (
        simstudy.fit(ROWS, MODEL, estimator="WLSMV"),
        simstudy.fit(ROWS[ITEMS] * 10 - 30, MODEL, ordered="all"),
        simstudy.fit(worded, MODEL, "wls"),
    ):
        assert_close(other.estimates.estimate, named.estimates.estimate)
        assert "Ordered: p1, p2, p3, p4 (5 categories)." in other.notes
    assert "p1|t1" not in simstudy.fit(ROWS, MODEL, estimator="uls").estimates.index

    (tmp_path / "model.txt").write_text(MODEL)
    command = ["fit", str(FILE), "--model", str(tmp_path / "model.txt"), "--estimator", "wlsmv"]
    printed = json.loads(CliRunner().invoke(main, [*command, "--json"]).output)
    assert_close(printed["tests"][0]["statistic"], named.tests.statistic["chisq"])
    assert "Thresholds" in CliRunner().invoke(main, command).output


@pytest.mark.parametrize("method", ["wls", "mml"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"p2": ROWS.p2.where(ROWS.G == "a", ROWS.p2.clip(upper=4))},
            "category 5 on 'p2' in group 'b'",
        ),
        ({"p3": ROWS.p3.where(ROWS.G == "a", 2)}, "'p3' is constant in group 'b'"),
        ({"p1": ROWS.y}, "'p1' looks continuous"),
    ],
)
def test_faults_of_an_item_are_named_with_its_group(changes, message, method):
    with pytest.raises(InputError, match=message):
        simstudy.fit(ROWS.assign(**changes), MODEL, method, ordered="all", group="G")


def test_a_score_that_nobody_has_is_noted():
    notes = simstudy.fit(ROWS.assign(p1=ROWS.p1.replace(3, 2)), MODEL, ordered="all").notes
    assert "The categories of p1 are 1, 2, 4, 5; nobody has a score between them." in notes


def test_pairwise_deletion_counts_the_rows_that_lack_a_covariate():
    holed = ROWS.assign(z=ROWS.z.mask(ROWS.index < 30), p1=ROWS.p1.mask(ROWS.index % 7 == 0))
    options = {"ordered": "all", "missing": "pairwise"}
    fitted = simstudy.fit(holed, f"{MODEL}; f ~ z", **options)
    assert (fitted.details["n"], fitted.details["n_left_out"]) == (770, 30)
    same = simstudy.fit(holed[30:], f"{MODEL}; f ~ z", **options)
    assert_close(fitted.estimates.estimate, same.estimates.estimate)
