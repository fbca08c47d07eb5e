"""Outcomes are shown as what they are: neither estimates nor tests."""

from dataclasses import replace

import numpy as np
import pytest

import simstudy
from simstudy.performance.headline import losses, overview
from simstudy.report.findings import findings


class Flagging(simstudy.Method):
    """The mean, with a logical outcome and one that is missing where the mean is negative."""

    def __call__(self, sample):
        x = sample.moments(["x"]).means[:, 0]
        plain = simstudy.Estimates(("mu",), x, np.full_like(x, 0.3), np.zeros(len(x), np.int8))
        positive = np.where(x[:, 0] > 0, x[:, 0], np.nan)
        return replace(plain, outcomes={"flagged": x[:, 0] > 0.5, "positive": positive})

    def estimands_in(self, generator, values):
        return {"mu": simstudy.Estimand(values["m"])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    design = simstudy.Design(
        seed=1,
        replications=100,
        factors={"n": [10, 20], "m": [0, 0.5]},
        population={"size": "n", "model": "x ~~ 1*x; x ~ m*1"},
        methods={"flagging": Flagging()},
    )
    path = tmp_path_factory.mktemp("outcomes")
    simstudy.run(design, path, workers=1, progress=False)
    return path


def test_outcomes_have_their_own_table_of_means(folder):
    summary = simstudy.Summary.read(folder)
    shown = overview(summary)
    assert set(shown["estimands"].frame.estimand) == {"mu"}
    means = shown["outcomes"].frame.groupby("estimand").value.mean()
    assert len(shown["outcomes"].rows) == 8  # by condition, since they fit
    assert list(means.index) == ["flagged", "positive"]
    expected = summary.frame.query("estimand == 'flagged'")["mean"].mean()
    assert means["flagged"] == pytest.approx(expected)
    assert set(simstudy.tables(folder)["outcomes"].frame.estimand) == {"flagged", "positive"}


def test_a_missing_outcome_is_no_failed_fit(folder):
    summary = simstudy.Summary.read(folder)
    assert (summary.frame.query("estimand == 'positive'").n_used < 100).any()
    assert losses(summary) == ["No fit failed."]
    assert not simstudy.table(summary, "failure_rate").frame.value.any()


def test_the_report_finds_no_bias_in_an_outcome(folder):
    summary = simstudy.Summary.read(folder)
    with_truth = replace(summary, frame=summary.frame.fillna({"true": 0, "bias": 0.5}))
    assert "of 4 results" in findings(with_truth)["Bias"]["flagging"]
    assert "Means of outcomes" in simstudy.write_report(folder).read_text("utf-8")
