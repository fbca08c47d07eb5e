"""The report says which method did better only where the replications show it."""

from dataclasses import replace

import numpy as np
import pytest

import simstudy
from simstudy.report import contrasts
from simstudy.report.rankings import rankings

N, REPLICATIONS = 25, 400


def _draw(mu, rng):
    return mu + rng.standard_normal(N)


def _result(estimate, se=N**-0.5):
    return {"location": {"estimate": estimate, "se": se}}


def _mean(x):
    return _result(x.mean())


def _shifted(x):
    """Its bias is a quarter of an SD, which only pairing can tell from the mean's."""
    return _result(x.mean() + 0.05)


def _half(x):
    return _result(x[:12].mean(), 12**-0.5)


def _other_half(x):
    return _result(x[12:24].mean(), 12**-0.5)


def _liberal(x):
    return _result(x.mean(), 0.1)


def _selective(x):
    """It seems precise, because it fails wherever it would be far out."""
    if abs(x.mean() - 0.5) > 0.15:
        raise ValueError("no luck")
    return _mean(x)


def _run(folder, mu=(0, 0.5), replications=REPLICATIONS, **methods):
    design = simstudy.Design(
        seed=1,
        replications=replications,
        factors={"mu": list(mu)},
        population=_draw,
        methods=methods,
        true={"location": "mu"},
    )
    return simstudy.run(design, folder, workers=1, progress=False)


def _said(folder):
    found = rankings(folder, simstudy.Summary.read(folder))
    return {heading: " ".join(sentences) for heading, sentences in found.sentences.items()}


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rankings")
    _run(folder, half=_half, liberal=_liberal, mean=_mean)
    return folder


def test_findings_name_the_better_method_the_place_and_the_paired_gap(three):
    paired = simstudy.summarize(three, reference="half", out=three.parent / "paired").frame
    row = paired.query("method == 'mean' and mu == 0.5").iloc[0]
    rate, gap, se = row[["rejection_rate", "rejection_difference", "rejection_difference_mcse"]]
    figures = f"{rate:.3f} against {rate - gap:.3f} (difference {gap:.3f}, SE {se:.3f})"
    said = _said(three)
    assert f"mean had more power than half: {figures.replace('0.', '.')}." in said["Power"]
    assert "had a lower RMSE than half in 2 of 2 results. The gap is widest at mu" in said["RMSE"]
    assert "nearer the nominal coverage than liberal in 2 of 2" in said["Coverage"]
    assert "bias" in said["No clear difference"]


def test_a_liberal_test_wins_nothing_by_its_power(three):
    power = simstudy.Summary.read(three).frame.query("mu > 0").set_index("method").rejection_rate
    assert power.idxmax() == "liberal"
    assert "liberal had more power" not in _said(three)["Power"]
    assert "above .075: liberal in 1 of 1." in _said(three)["Power"]


def test_power_is_not_compared_without_a_null_condition(tmp_path):
    _run(tmp_path, [0.5], mean=_mean, half=_half)
    assert _said(tmp_path)["Power"].startswith("No result is compared, because the Type I error")


def test_equally_good_methods_are_not_ranked_in_many_conditions(tmp_path):
    _run(tmp_path, np.arange(30) / 50, 60, half=_half, other=_other_half)
    assert not any(" than " in text for text in _said(tmp_path).values())


def test_opposite_biases_of_one_size_are_not_ranked(tmp_path):
    _run(tmp_path, up=_shifted, down=lambda x: _result(x.mean() - 0.05))
    assert "Bias" not in _said(tmp_path)


def test_a_method_that_often_fails_is_not_ranked_on_the_rest(tmp_path):
    _run(tmp_path, [0.5], mean=_mean, selective=_selective)
    assert _said(tmp_path)["RMSE"] == (
        "Results are not compared where over 10% of replications gave no figure: "
        "selective in 1 of 1."
    )


def test_without_the_same_estimates_the_largest_possible_se_is_used(three):
    summary = simstudy.Summary.read(three)
    stale = replace(summary, frame=summary.frame.assign(mean=summary.frame["mean"] + 1))
    assert "Differences are paired" in rankings(three, summary).basis
    assert "not at hand" in rankings(three, stale).basis
    for criterion in contrasts.criteria(summary):
        paired, bounded = (
            contrasts.contrasts(criterion, contrasts.Pairing(source, summary), 3)
            for source in (three, summary)
        )
        for exact, loose in zip(paired, bounded, strict=True):
            np.testing.assert_allclose(
                exact.results.difference, loose.results.difference, atol=1e-12
            )
            assert (exact.results.se <= 1.01 * loose.results.se).all()  # n - 1 against n


def test_model_tests_are_compared_apart_from_the_estimands(tmp_path):
    def fit(inflation):
        return lambda x: _mean(x) | {"fit": {"statistic": inflation * x[0] ** 2, "df": 1}}

    summary = _run(tmp_path, [0], plain=fit(1), inflated=fit(4))
    frame = summary.frame.assign(true=0.0, null=0.0)
    found = rankings(tmp_path, replace(summary, frame=frame)).sentences
    assert "Type I error" not in found
    assert found["Type I error of model tests"][0].startswith("plain was nearer the nominal level")


def test_the_report_shows_them_and_leaves_the_summary_alone(three, tmp_path):
    before = (three / "summary.parquet").read_bytes()
    page = simstudy.write_report(three, tmp_path / "r.html").read_text("utf-8")
    assert "mean had more power than half" in page
    assert (three / "summary.parquet").read_bytes() == before


def test_differences_alone_are_those_of_a_whole_summary(tmp_path):
    summary = _run(tmp_path, mean=_mean, shifted=_shifted, half=_half)
    alone = contrasts.Pairing(tmp_path, summary).against("mean")
    whole = simstudy.summarize(tmp_path, reference="mean").frame
    names = whole.filter(like="_difference").columns
    assert whole.bias_difference.notna().any()
    np.testing.assert_array_equal(alone[names], whole[names])
