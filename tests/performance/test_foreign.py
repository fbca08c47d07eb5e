"""Summaries of estimates that another program made."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

from simstudy import InputError, Summary, summarize
from simstudy.cli import main

NA = np.nan


def only_row(table, **options):
    (row,) = summarize(pd.DataFrame(table), **options).frame.itertuples()
    return row


def test_intervals_without_standard_errors_give_coverage_and_power():
    table = {"estimate": [1, 2, 3, 0], "conf.low": [0.5, 1.5, NA, -1], "conf.high": [2, 3, NA, 1]}
    row = only_row(table, true=1)
    assert (row.n_used, row.n_intervals, row.n_se) == (4, 3, 0)
    assert (row.coverage, row.rejection_rate) == (2 / 3, 2 / 3)
    assert np.isnan(row.model_se)


def test_own_p_value_comes_before_the_interval_and_that_before_the_standard_error():
    table = {
        "estimate": [1, 1, 1, 1],
        "pvalue": [0.05, NA, NA, NA],
        "se": [9, 0.1, 9, NA],
        "lower": [-1, NA, 0.5, NA],
        "upper": [2, NA, 2, NA],
    }
    row = only_row(table, true=1)
    assert (row.n_tested, row.rejection_rate) == (3, 1)


def test_own_intervals_count_only_at_their_level():
    table = {"estimate": [1, 2], "se": [1, 1], "lower": [0, 1.5], "upper": [2, 3]}
    with pytest.warns(UserWarning, match="own 95% intervals"):
        assert only_row(table, true=1, alpha=0.1).n_intervals == 0
    assert only_row(table, true=1, alpha=0.1, level=0.9).coverage == 0.5


def test_p_values_alone_give_a_rejection_rate():
    row = only_row({"p": [0.01, 0.2, NA, 0.6, 0.03]})
    assert (row.n_used, row.n_failed, row.rejection_rate) == (4, 1, 0.5)


def test_an_unknown_true_value_leaves_bias_and_coverage_blank():
    with pytest.warns(UserWarning, match="--true"):
        row = only_row({"estimate": [1, 2, 4], "se": [1, 1, 1]})
    assert np.isnan([row.bias, row.bias_mcse, row.coverage, row.coverage_mcse, row.rmse]).all()
    assert row.median == 2


def grid():
    index = pd.MultiIndex.from_product(
        [[500, 50], [0.1, 0.3], range(20), ["b", "a"], ["x", "y"]],
        names=["n", "p", "rep", "method", "parameter"],
    )
    table = index.to_frame(index=False)
    noise = np.random.default_rng(0).normal(size=len(table))
    return table.assign(est=table.p + noise, se=1.0, true=table.p, seconds=noise**2)


def test_factors_are_found_and_the_order_of_rows_does_not_matter():
    table = grid()
    summary = summarize(table, reference="a")
    assert summary.factors == {"n": [50, 500], "p": [0.1, 0.3]}
    assert summarize(table[1:]).factors == summary.factors
    keys = ["n", "p", "method", "estimand"]
    frame = summary.frame.set_index(keys).sort_index()
    means = table.groupby(["n", "p", "method", "parameter"]).est.mean()
    np.testing.assert_allclose(frame["mean"], means)
    shuffled = summarize(table.sample(frac=1, random_state=0), reference="a").frame
    pd.testing.assert_frame_equal(shuffled.set_index(keys).sort_index(), frame)


def test_pairs_are_matched_by_replication_where_rows_are_missing():
    table = grid().query("n == 50 and p == 0.1 and parameter == 'x'")
    table = table[
        ~((table.method == "a") & (table.rep < 3) | (table.rep == 9) & (table.method == "b"))
    ]
    wide = table.pivot(index="rep", columns="method", values="est").dropna()
    row = summarize(table, reference="a").frame.set_index("method").loc["b"]
    assert (row.n_attempted, row.n_paired) == (19, 16)
    assert row.bias_difference == pytest.approx((wide.b - wide.a).mean())
    assert row.bias_difference_mcse == pytest.approx((wide.b - wide.a).sem())
    assert list(summarize(table, all_succeeded=True).frame.n_used) == [16, 16]


def test_replications_that_did_not_converge_are_counted_and_left_out():
    row = only_row({"estimate": [1, 3, 900, 5], "converged": [True, True, False, None]}, true=2)
    assert (row.n_failed, row.bias) == (2, 0)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (grid(), {"by": "n"}, "row 81 repeats replication 0"),
        (grid().drop(columns="rep"), {"by": "n"}, "true value differs"),
        (grid().drop(columns="rep"), {"reference": "a"}, "replications' numbers"),
        (grid().assign(steps=np.arange(320) % 7), {}, "n, p, steps define the conditions"),
        (grid().rename(columns={"rep": "k"}), {}, "n, p, k define the conditions"),
        (grid()[1:].drop(columns="rep"), {}, "n, p define the conditions"),
        (grid(), {"reference": "A"}, "did you mean 'a'"),
        (grid(), {"estimate": "Est"}, "did you mean 'est'"),
        (grid(), {"alpha": 5}, "alpha"),
        (grid().drop(columns="est"), {}, "which column holds the estimates"),
        (grid().assign(se=-999), {}, "column 'se': row 1: '-999"),
        (grid().assign(est="1.2.3"), {}, "is not a number"),
        (grid().assign(status=0), {}, "unknown status '0'"),
        (grid().assign(lower=1, upper=0), {}, "lower limit is above"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(table, options, message):
    with pytest.raises(InputError, match=message):
        summarize(table, **options)


def test_the_command_writes_beside_the_file_and_never_over_a_runs_summary(tmp_path):
    file = tmp_path / "fits.csv"
    grid().to_csv(file, index=False)
    for _ in range(2):
        result = CliRunner().invoke(main, ["summarize", str(file), "--reference", "a"])
        assert result.exit_code == 0, result.output
    summary = Summary.read(tmp_path / "fits-summary")
    assert (len(summary.frame), summary.reference) == (16, "a")

    Summary(summary.frame, summary.factors, {"name": "a run"}).write(tmp_path / "summary.parquet")
    result = CliRunner().invoke(main, ["summarize", str(file), "--out", str(tmp_path)])
    assert result.exit_code == 2
    assert Summary.read(tmp_path).design == {"name": "a run"}


def fits(df=8):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"est": rng.normal(0.3, 0.1, 200), "se": 0.1})
    chisq = rng.chisquare(df, 200)
    return table, {"chisq": chisq, "df": df, "pvalue": stats.chi2.sf(chisq, df)}


def test_a_models_df_and_p_value_are_not_the_estimates():
    table, model = fits()
    plain = only_row(table, true=0.3)
    with pytest.warns(UserWarning, match="taken to describe the model"):
        row = only_row(table.assign(**model), true=0.3)
    assert (row.coverage, row.rejection_rate) == (plain.coverage, plain.rejection_rate)
    told = only_row(table.assign(**model), true=0.3, p="pvalue", df="df")
    assert told.rejection_rate == np.mean(model["pvalue"] <= 0.05)
    assert told.coverage > plain.coverage


def test_a_misfitting_models_p_value_does_not_pass_for_that_of_a_powerful_test():
    table, model = fits()
    table["est"] = np.r_[np.zeros(4), np.ones(196)]
    with pytest.warns(UserWarning, match="taken to describe the model"):
        assert only_row(table.assign(**model | {"pvalue": 0.0}), true=1).rejection_rate == 0.98


@pytest.mark.parametrize("columns", [["df", "pvalue"], ["pvalue"]])
def test_without_fit_indices_the_user_says_whose_they_are(columns):
    table, model = fits()
    beside = table.assign(**{name: model[name] for name in columns})
    with pytest.raises(InputError, match=r'--p pvalue.*--p ""'):
        summarize(beside, true=0.3)
    assert only_row(beside, true=0.3, p="", df="").coverage == only_row(table, true=0.3).coverage


@pytest.mark.filterwarnings("ignore:.*taken to describe the model")
@pytest.mark.parametrize(("df", "roles"), [(8, {"p", "df"}), (np.inf, {"p"})])
def test_p_values_that_follow_from_the_estimates_are_theirs(df, roles):
    table, model = fits()
    own = (2 * stats.t.sf(abs(table.est / table.se), df)).round(3)
    summary = summarize(table.assign(**model | {"pvalue": own}), true=0.3)
    assert summary.provenance["columns"].keys() & {"p", "df"} == roles


@pytest.mark.filterwarnings("ignore:.*NA is read as a label")
def test_labels_are_read_as_fit_reads_them(tmp_path):
    rows = [
        f"{version},{site},{n},{method},{rep},{rep / 10},[{rep}]"
        for version in ("1.1", "1.10")
        for site in ("01", "02")
        for n in ("50", "5.0")
        for method, rep in (("NA", 1), (" NA", 2), ("ols ", 1), ("ols", 2))
    ]
    text = "\n".join(["version,site,n,method,rep,est,rest", *rows])
    (tmp_path / "a.csv").write_text(text)
    by = ["version", "site", "n"]
    summary = summarize(tmp_path / "a.csv", true=0, by=by)
    assert summary.factors == {"version": ["1.1", "1.10"], "site": ["01", "02"], "n": [5, 50]}
    assert list(summary.frame.method.unique()) == ["NA", "ols"]
    (tmp_path / "a.csv").write_text(text.replace("ols ", "OLS"))
    with pytest.warns(UserWarning, match="both 'OLS' and 'ols'"):
        summarize(tmp_path / "a.csv", true=0, by=by)


def test_a_factors_order_is_kept_and_columns_of_lists_are_ignored():
    table = grid().assign(draws=[[1, 2]] * 320)
    table["n"] = pd.Categorical(table.n.map({50: "small", 500: "large"}), ["small", "large"])
    assert summarize(table).factors["n"] == ["small", "large"]


def test_codes_and_summaries_are_refused_as_in_data(tmp_path):
    table, _ = fits()
    table.loc[4, "est"] = -999
    table.to_csv(tmp_path / "a.csv", index=False, header=False)
    command = ["summarize", str(tmp_path / "a.csv"), "--true", "0.3", "--names", "est,se"]
    assert "--na -999" in CliRunner().invoke(main, command).stderr
    assert CliRunner().invoke(main, [*command, "--na", "-999"]).exit_code == 0
    assert Summary.read(tmp_path / "a-summary").frame.n_failed.tolist() == [1]
    table, _ = fits()
    table.loc[200] = table.mean()
    with pytest.raises(InputError, match="row 201 is a summary"):
        summarize(table, true=0.3)
