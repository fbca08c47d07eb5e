"""`simstudy.roc` and its command: columns, bad input, JSON, tables and plots."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pytest import approx

import simstudy
from roc_support import case, first, sample_of
from simstudy import ROC, InputError
from simstudy.cli import main
from support import DATA

FILE = DATA / "roc/interests_two_level/data.csv"


@pytest.fixture(scope="module")
def people():
    return pd.read_csv(FILE).assign(rank=case("interests_one_level")[0].rank_sci)


@pytest.fixture(scope="module")
def two_level(people):
    named = people.assign(gender=people.gender.map({0: "female", 1: "male"}))
    options = {"group": "gender", "cluster": "cluster", "bayes": True, "draws": 500}
    return simstudy.roc(named, "status", "ID", "binormal", **options)


def command(*arguments):
    return CliRunner().invoke(main, ["roc", *map(str, arguments)])


@pytest.mark.parametrize(
    ("method", "bayes", "names"),
    [
        ("empirical", [], ["auc"]),
        ("binormal", [], ["auc", "a", "b"]),
        ("binormal", ["--bayes"], ["auc", "a", "b"]),
    ],
)
def test_json_has_the_fixed_names(method, bayes, names):
    done = command(
        FILE, "--status", "status", "--score", "ID", "--method", method, "--json", *bayes
    )
    found = json.loads(done.stdout)
    assert (found["status"], found["tests"]) == ("ok", [])
    assert [row["name"] for row in found["estimates"]] == names
    assert list(found["estimates"][0]) == ["name", "estimate", "se", "lower", "upper", "p"]
    assert found["estimates"][0]["estimate"] == approx(0.612, abs=0.003)


@pytest.mark.parametrize(
    "options", [{"method": "empirical"}, {"method": "ordinal", "bayes": True, "draws": 300}]
)
def test_a_real_data_set_is_a_batch_of_one(people, options):
    real = simstudy.roc(people, "status", "rank", group="gender", **options).estimates
    batched = first(ROC(score="rank", **options)(sample_of(people, "gender")))
    assert real[batched.columns].to_dict() == batched.to_dict()


def test_p_values_test_chance_and_equal_spread(people):
    found = simstudy.roc(people, "status", "ID", "binormal", interval="wald").estimates
    assert found.p["b"] == approx(0.00243, abs=1e-5)  # (1 - 0.910403) / 0.029548 = 3.032


def test_direction_is_fixed_until_the_user_reverses_it(people):
    plain, flipped = simstudy.roc(people, "status", "ID"), people.assign(ID=-people.ID)
    auc = plain.estimates.estimate["auc"]
    assert simstudy.roc(flipped, "status", "ID").estimates.estimate["auc"] == approx(1 - auc)
    back = simstudy.roc(flipped, "status", "ID", reverse="ID")
    assert back.estimates.estimate["auc"] == approx(auc)
    assert back.cutoffs.cutoff.item() == approx(-plain.cutoffs.cutoff.item())


def test_a_reversed_score_can_be_transformed(people):
    positive = people.assign(ID=np.exp(people.ID / 100))
    plain, back = (
        simstudy.roc(positive, "status", "ID", "binormal", boxcox=True, reverse=r)
        for r in ((), "ID")
    )
    assert back.estimates.estimate["auc"] == approx(1 - plain.estimates.estimate["auc"])


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ((False, True), None),
        (("No", "Yes"), None),
        (("poor", "good"), "good"),
        ((2, 1), "1"),
        ((1, 0), 0),
    ],
)
def test_the_positive_class_is_plain_or_named(people, labels, positive):
    relabelled = people.assign(status=[labels[status] for status in people.status])
    found = simstudy.roc(relabelled, "status", "ID", positive=positive)
    assert found.estimates.equals(simstudy.roc(people, "status", "ID").estimates)


def test_ordered_categories_are_ratings(people):
    words = pd.Categorical.from_codes(people["rank"] - 1, list("uvwabc"), ordered=True)
    found = simstudy.roc(people.assign(rank=words), "status", "rank", "ordinal")
    assert found.estimates.estimate["a"] == approx(0.419735, abs=1e-5)


def test_incomplete_rows_are_left_out_and_counted(people):
    holed = people.astype(float)
    holed.loc[0, "ID"] = holed.loc[1, "status"] = holed.loc[2, "gender"] = np.nan
    found = simstudy.roc(holed, "status", "ID", group="gender")
    assert found.estimates.equals(
        simstudy.roc(people[3:], "status", "ID", group="gender").estimates
    )
    assert "Rows left out for a missing value: 3 of 1,930." in found.notes


def test_every_best_cutoff_is_listed():
    table = pd.DataFrame({"x": [1, 2, 3, 4], "status": [0, 1, 0, 1]})
    assert simstudy.roc(table, "status", "x").cutoffs.cutoff.tolist() == [3.5, 1.5]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"status": 1}, {}, "needs two classes"),
        ({"status": lambda t: t.cluster}, {}, "must have two values, not 5"),
        ({"status": lambda t: t.status + 1}, {}, "which is the positive class"),
        ({}, {"positive": "yes"}, "unknown level 'yes'"),
        ({"ID": 3}, {}, "all the same"),
        ({"ID": lambda t: t.gender}, {"method": "ordinal"}, "three rating categories"),
        ({}, {"method": "ordinal"}, "may have 101 categories"),
        ({"ID": lambda t: t.gender + 2 * t.status}, {"method": "ordinal"}, "are separated"),
        ({"ID": lambda t: t.ID - 100}, {"method": "binormal", "boxcox": True}, "scores above 0"),
        (
            {"status": lambda t: t.status * t.gender},
            {"group": "gender"},
            "in group '0'.*two positives",
        ),
        ({"ID": np.nan}, {}, "no row has"),
        ({}, {"group": "gendr"}, "did you mean 'gender'"),
        ({}, {"group": "status"}, "named twice"),
        ({}, {"cluster": "ID2"}, "unknown column"),
        ({"id": range(1930)}, {"cluster": "id"}, "the limit is 500"),
        ({}, {"method": "binormal", "priors": "paper"}, "'priors' needs bayes"),
        ({}, {"seed": -1}, "seed"),
        ({}, {"alpha": 5}, "alpha must lie between"),
        ({}, {"tests": "broca"}, "'tests' needs bayes"),
        ({}, {"method": "binormal", "bayes": True, "interval": "wald"}, "not Bayesian"),
    ],
)
def test_bad_input_names_its_cause(people, columns, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.roc(people.assign(**columns), "status", "ID", **options)


def test_the_command_refuses_bad_input_and_overwrites_no_table(tmp_path):
    (tmp_path / "kept.csv").write_text("mine")
    for extra in (
        ["--bayes"],
        ["--fpr", "0.2"],
        ["--plot", "x.gif"],
        ["--out", tmp_path / "kept.csv"],
    ):
        done = command(FILE, "--status", "status", "--score", "ID", *extra)
        assert (done.exit_code, done.stdout) == (2, "")
    assert (tmp_path / "kept.csv").read_text() == "mine"


def test_the_command_writes_tables_plot_and_draws(tmp_path):
    files = {"--out": "t.md", "--plot": "p.png", "--save-draws": "d.csv"}
    extra = [word for option, name in files.items() for word in (option, tmp_path / name)]
    model = ["--method", "binormal", "--bayes", "--draws", 200, "--priors", "shape=1, rate=1"]
    assert command(FILE, "--status", "status", "--score", "ID", *model, *extra).exit_code == 0
    assert "shape = 1, rate = 1" in (tmp_path / "t.md").read_text()
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv(tmp_path / "d.csv").shape == (800, 5)


def test_the_two_level_model_allows_an_empty_cell(people):
    holed = people[~((people.cluster == 1) & (people.gender == 1) & (people.status == 1))]
    options = {"group": "gender", "cluster": "cluster"}
    with pytest.raises(InputError, match=r"in cluster '1' in group '1'.*two-level model"):
        simstudy.roc(holed, "status", "ID", "binormal", **options)
    found = simstudy.roc(holed, "status", "ID", "binormal", bayes=True, draws=500, **options)
    assert found.status == "ok"
    assert found.estimates.se["auc[1,1]"] > found.estimates.se["auc[2,1]"]
    assert len(found.plot().axes) == 5
    # The empty cell says nothing of its own cluster, and the others are still compared.
    assert np.isnan(found.tests.p["c_zero[1,1-0]"])
    assert found.tests.df[["equal_clusters[0]", "equal_clusters[1]"]].tolist() == [4, 3]
    assert "χ²(4, 3)" in repr(found)
    assert found.tests.p["all_c_zero[1-0]"] < 1


def test_chains_that_have_not_mixed_give_diagnostics_but_no_estimates(people):
    options = {"cluster": "cluster", "bayes": True, "draws": 100}
    found = simstudy.roc(people, "status", "ID", "binormal", **options)
    assert found.status == "not_mixed"
    assert found.estimates.isna().all(axis=None)
    assert found.tests.p.isna().all()
    assert found.diagnostics.ess_bulk.min() < 200
    assert "Try more draws" in " ".join(repr(found).split())


def test_the_cluster_table_is_laid_out_like_the_papers(two_level):
    rows = two_level.tables()["clusters"].rows
    c, tests = two_level.estimates.loc["c[2,male-female]"], two_level.tests.statistic
    assert [row[0] for row in rows] == [*"12345", "χ²(2)", "p", "χ²(4)", "p"]
    assert [cell.value for cell in rows[1][1:5]] == [
        c.estimate,
        c.lower,
        c.upper,
        tests["c_zero[2,male-female]"],
    ]
    assert rows[1][7].value == two_level.estimates.estimate["auc[2,male]"]
    assert [rows[5][i].value for i in (1, 6)] == [
        tests["all_c_zero[male-female]"],
        tests["all_auc_half[female]"],
    ]


def test_each_cluster_has_a_panel_with_each_groups_curve(two_level):
    axes = two_level.plot().axes
    assert [ax.get_title() for ax in axes] == [f"cluster {k}" for k in range(1, 6)]
    line = next(line for line in axes[2].lines if line.get_label() == "male")
    area = np.trapezoid(line.get_ydata(), line.get_xdata())
    assert area == approx(two_level.estimates.estimate["auc[3,male]"], abs=1e-3)


def test_the_three_kinds_of_band_agree_on_normal_scores(people):
    fits = [{"method": "binormal"}, {"method": "binormal", "bayes": True}, {"method": "empirical"}]
    bands = [simstudy.roc(people, "status", "ID", **fit).curves[50:150] for fit in fits]
    likelihood, posterior, bootstrap = ((band.upper - band.lower).mean() for band in bands)
    assert posterior == approx(likelihood, rel=0.03)
    assert likelihood < bootstrap < 1.5 * likelihood  # the price of assuming nothing


def test_json_counts_the_rows_used_and_left_out():
    people = pd.DataFrame({"s": [0, 0, 0, 1, 1, 1, None], "x": [1, 3, None, 2, 4, 5, 6]})
    found = simstudy.roc(people, "s", "x").to_dict()
    assert (found["n"], found["n_left_out"]) == (5, 2)
