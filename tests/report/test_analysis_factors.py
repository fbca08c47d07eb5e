"""Analysis factors, methods with `when`, and estimands that exist in only some conditions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError, summarize
from simstudy.performance.headline import losses
from simstudy.report.sums_of_squares import type_two

DESIGN = """
seed = 1
replications = 60
quantiles = [0.1]

[factors]
items = [3, 5]
n = [200, 400]

[population]
size = "n"
model = '''
f =~ 0.7*x{i} for i in 1:items
x{i} ~~ 0.5*x{i} for i in 1:items
f ~~ 1*f
'''

[analysis]
model = "f =~ x{1:items}"
estimands = "f=~x{2:items}"

[analysis.factors]
robust = ["ml", "mlr"]

[methods.sem]
use = "ml"
estimator = "{robust}"

[methods.plain]
use = "ml"
when = "n > 200"

[outcomes]
high = "`f=~x2` > 1"

[sets]
loadings = "f=~x{2:items}"

[true]
high = "n - 200"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("analysis")
    (root / "study.toml").write_text(DESIGN)
    simstudy.run(root / "study.toml", root / "results", workers=1, progress=False)
    return root / "results"


@pytest.fixture(scope="module")
def summary(folder):
    return simstudy.Summary.read(folder)


def test_what_does_not_exist_has_no_row_and_is_no_failure(folder, summary, tmp_path):
    frame = summary.frame
    assert frame.groupby("method").robust.count().to_dict()["plain"] == 0
    assert set(frame.query("method == 'sem'").robust) == {"ml", "mlr"}
    assert set(frame.query("method == 'plain'").n) == {400}
    assert set(frame.query("estimand == 'f=~x5'")["items"]) == {5}
    assert not summary.partial
    assert losses(summary) == ["No fit failed."]
    strict = summarize(folder, all_succeeded=True, out=tmp_path).frame
    assert strict.n_used.tolist() == frame.n_used.tolist()


def test_a_level_is_compared_within_each_method(folder, tmp_path):
    frame = summarize(folder, reference="robust=ml", out=tmp_path).frame
    rows = frame.query("estimand == 'f=~x2'").set_index(["robust", "items", "n"])
    expected = rows.coverage["mlr"] - rows.coverage["ml"]
    np.testing.assert_allclose(rows.coverage_difference["mlr"], expected, atol=1e-12)
    assert frame.query("method == 'plain'").coverage_difference.isna().all()


def test_a_method_with_several_levels_is_no_reference_for_one_without(folder, tmp_path):
    with pytest.warns(UserWarning, match="plain: not compared with sem"):
        frame = summarize(folder, reference="sem", out=tmp_path / "a").frame
    assert not frame.query("method == 'plain'").n_paired.any()
    frame = summarize(folder, reference="sem,robust=ml", out=tmp_path / "b").frame
    assert (frame.query("method == 'plain' and kind == 'estimate'").mse_difference == 0).all()
    with pytest.raises(InputError, match="did you mean 'mlr'"):
        summarize(folder, reference="robust=mlrr")


def test_a_mean_over_identical_levels_is_no_more_precise_than_one(summary):
    options = {"estimand": "f=~x2", "method": "sem", "rows": ["items"], "columns": ["n"]}
    both = simstudy.table(summary, "bias", **options)
    one = simstudy.table(summary, "bias", only={"robust": "ml"}, **options)
    np.testing.assert_allclose(both.frame.mcse, one.frame.mcse)
    assert any("share their data sets" in note for note in both.notes)


def test_a_method_shows_at_every_level_that_it_does_not_read(summary):
    options = {"estimand": "f=~x2", "only": {"n": 400}}
    cells = simstudy.table(summary, "rmse", rows=["robust"], **options).frame
    assert cells.query("method == 'plain'").robust.tolist() == ["ml", "mlr"]
    assert "plain" in set(simstudy.table(summary, "rmse", only={"robust": "mlr"}).frame.method)
    figure = simstudy.plot(summary, "curves", measure="rmse", panels=["robust"], **options)
    assert [axes.get_legend_handles_labels()[1] for axes in figure.axes] == [["sem", "plain"]] * 2


def test_means_over_fewer_conditions_are_marked(summary):
    def marked(**options):
        table = simstudy.table(summary, "rmse", method="sem", **options)
        return {row[0] for row in table.rows if "d" in getattr(row[-1], "marks", "")}

    assert marked(rows=["n"]) == {"f=~x4", "f=~x5"}
    assert not marked(rows=["items"])
    figure = simstudy.plot(
        summary, "curves", measure="rmse", estimand="f=~x2", x="items", panels=[]
    )
    assert "only at fixed n" in figure.caption


def test_shared_data_do_not_make_noise_an_effect(summary):
    """Twenty conditions without an effect, each repeated at six levels that change nothing."""
    levels = list("abcdef")
    variants = {f"m[a={a}]": {"method": "m", "levels": {"a": a}} for a in levels}
    rng, alarms = np.random.default_rng(1), 0
    for _ in range(20):
        rows = summary.frame.iloc[[0] * 120].reset_index(drop=True).drop(columns="robust")
        rows = rows.assign(method="m", n=np.repeat(range(20), 6), a=levels * 20, n_used=10_000)
        rows = rows.assign(bias=np.repeat(rng.normal(size=20), 6), bias_mcse=1.0)
        fields = {"frame": rows, "factors": {"n": [*range(20)]}, "design": {"variants": variants}}
        alarms += simstudy.anova(replace(summary, **fields), "bias").frame.exceeds_noise.any()
    assert alarms <= 2  # three or more has a chance of .001 at the level of 1%


def test_the_noise_of_clustered_errors_is_the_trace_of_av():
    rng = np.random.default_rng(1)
    clusters, sd = np.repeat(range(6), 2), rng.uniform(1, 2, 12)
    x = (clusters[:, None] < 3) * 1.0
    terms, rest = type_two(rng.normal(size=12), sd**2, {("x",): x}, [clusters])
    shared = np.outer(sd, sd) * (clusters[:, None] == clusters)
    centred = x - x.mean()
    effect = centred @ centred.T / np.sum(centred**2)
    for found, a in ((terms["x",], effect), (rest, np.eye(12) - 1 / 12 - effect)):
        av = max(a @ shared, a @ np.diag(sd**2), key=np.trace)
        assert found[2:] == pytest.approx((np.trace(av), np.trace(av) ** 2 / np.trace(av @ av)))


def test_an_outcome_is_shown_by_its_mean_and_true_value(summary):
    table = simstudy.table(summary, estimand="high", rows=["items"])
    assert set(table.frame.measure) == {"mean"}
    assert set(table.frame.true) == {0, 200}
    shown = str(table) + simstudy.plot(summary, "curves", estimand="high", x="items").caption
    assert not any(word in shown for word in ("Type I", "Power", "Null", "alpha"))
    with pytest.raises(InputError, match="an outcome's rate is its mean"):
        simstudy.table(summary, "power", estimand="high")


def test_a_published_table_may_give_an_outcomes_rate_by_analysis_factor(summary):
    table = pd.DataFrame({"method": ["sem", "plain"], "robust": ["mlr", None], "high": [50, 50]})
    compared = simstudy.compare(summary, table, 1000, percent=True)
    assert compared.frame.published.tolist() == [0.5, 0.5]
    assert compared.agrees


def test_the_report_and_the_usual_plots_are_made(folder):
    assert {"outcomes", "zip", "versus", "nested_loop"} <= simstudy.plots(folder).keys()
    page = simstudy.write_report(folder).read_text("utf-8")
    assert all(text in page for text in ("robust, in the analysis", "10% quantile", "loadings"))


def test_the_replications_give_the_summary(folder, summary):
    rows = simstudy.read_estimates(folder)
    keys = ["items", "n", "robust", "method", "estimand", "kind"]
    assert not rows.duplicated([*keys, "replication"]).any()
    assert (rows.replication.min(), rows.replication.max()) == (1, 60)
    covers = ((rows.lower <= rows.true) & (rows.true <= rows.upper)).where(rows.lower.notna())
    rejects = (rows.p <= 0.05).where(rows.p.notna())
    rows = rows.assign(mean=rows.estimate, coverage=covers * 1.0, rejection_rate=rejects * 1.0)
    measures = ["mean", "coverage", "rejection_rate"]
    found = rows.groupby(keys, dropna=False)[measures].mean().astype(float)
    expected = summary.frame.query("kind != 'set'").groupby(keys, dropna=False)[measures].first()
    pd.testing.assert_frame_equal(found, expected)


def test_a_part_of_the_replications_can_be_chosen(folder):
    whole = simstudy.read_estimates(folder)
    only = {"n": 400, "robust": "mlr"}
    part = simstudy.read_estimates(folder, only=only, method="sem", estimand="high", replications=5)
    query = "n == 400 and robust == 'mlr' and estimand == 'high' and replication <= 5"
    pd.testing.assert_frame_equal(part, whole.query(query).reset_index(drop=True))
    with pytest.raises(InputError, match="did you mean 'high'"):
        simstudy.read_estimates(folder, estimand="hihg")


def _draw(p, rng):
    return rng.standard_normal(p)


def _fragile(x):
    if len(x) < 5 or x[0] > 0.5:
        raise ValueError("no luck")
    return {"mu": {"estimate": x.mean(), "se": 1.0}}


@pytest.mark.filterwarnings("ignore")
def test_failed_replications_keep_their_rows(tmp_path):
    fields = {"seed": 1, "replications": 30, "factors": {"p": [10, 2]}, "true": {"mu": 0}}
    design = simstudy.Design(population=_draw, methods={"fragile": _fragile}, **fields)
    frame = simstudy.run(design, tmp_path, workers=1, progress=False).frame
    rows = simstudy.read_estimates(tmp_path)
    assert (len(rows), set(rows.estimand), set(rows.true)) == (60, {"mu"}, {0})
    failed = rows[rows.status == "error"]
    assert failed.groupby("p_", sort=False).size().tolist() == frame.n_failed.tolist()
    assert failed.estimate.isna().all()


def _draw_items(items, broken, rng):
    return rng.standard_normal((1 if broken else 10, items))


def _item_means(x):
    if len(x) == 1:
        raise ValueError("too few rows")
    return {f"m{j}": {"estimate": mean, "se": 1.0} for j, mean in enumerate(x.mean(axis=0), 1)}


@pytest.mark.filterwarnings("ignore")
def test_a_condition_in_which_all_fits_failed_has_each_of_its_rows_once(tmp_path):
    design = simstudy.Design(
        seed=1,
        replications=10,
        factors={"items": [2, 3], "broken": [False, True]},
        population=_draw_items,
        methods={"means": _item_means},
        true={"m{1:items}": 0},
        outcomes={"high": "m1 > 0"},
        sets={"every": "m{1:items}"},
    )
    frame = simstudy.run(design, tmp_path, workers=1, progress=False).frame
    names = frame.groupby(["broken", "items"]).estimand.agg(sorted)
    assert names[True].tolist() == names[False].tolist()
    assert (frame.n_failed == 10 * frame.broken).all()
