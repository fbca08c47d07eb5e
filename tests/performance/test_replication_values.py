"""True values, interval levels and outcomes that come with each replication."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy.core.sample import Moments
from simstudy.execution.simulate import simulate
from support import DATA

Z90 = stats.norm.ppf(0.95)


@dataclass(frozen=True, kw_only=True)
class Drawn(simstudy.Generator):
    """One score from N(mu, 1), where mu is drawn anew: from N(1, 9), or as 0 or 1."""

    binary: bool

    def draw(self, streams, replications):
        z = np.array([streams.rng("mu", r).standard_normal(2) for r in replications])
        mu = 1.0 * (z[:, 0] > 0) if self.binary else 1 + 3 * z[:, 0]
        ones = np.ones((len(z), 1))
        moments = Moments(ones, (mu + z[:, 1])[:, None, None], ones[..., None, None])
        return simstudy.Sample(("x",), ("all",), replications, moments, true={"mu": mu})


class RandomMean(simstudy.Population):
    binary: bool = False

    def at(self, values):
        return Drawn(variables=("x",), sizes=(1,), binary=self.binary)


class Shifted(simstudy.Method):
    """The score plus 0.5, with a 90% interval."""

    def __call__(self, sample):
        x = sample.moments(["x"]).means[:, 0] + 0.5
        plain = simstudy.Estimates(("mu",), x, np.ones_like(x), np.zeros(len(x), np.int8))
        return replace(
            plain, lower=x - Z90, upper=x + Z90, level=0.9, outcomes={"high": x[:, 0] > 1.5}
        )

    def estimands_in(self, generator, values):
        return {"mu": simstudy.Estimand(np.nan)}


def design(replications=4000, binary=False, **settings):
    parts = {"population": RandomMean(binary=binary), "methods": {"shifted": Shifted()}}
    return simstudy.Design(seed=1, replications=replications, **parts, **settings)


def rows(study, folder):
    with pytest.warns(UserWarning, match="own 90% intervals"):
        assert simstudy.run(study, folder, workers=1, progress=False).frame.coverage.isna().all()
    return simstudy.summarize(folder, alpha=0.1).frame.set_index("estimand")


def test_measures_are_taken_against_each_replications_own_truth(tmp_path):
    frame = rows(design(), tmp_path)
    expected = {
        "mean": 1.5,
        "median": 1.5,
        "bias": 0.5,
        "median_bias": 0.5,
        "empirical_se": 1,
        "mse": 1.25,
        "coverage": stats.norm.cdf(Z90 - 0.5) - stats.norm.cdf(-Z90 - 0.5),
        "bias_eliminated_coverage": 0.9,
    }
    for measure, value in expected.items():
        assert abs(frame[measure]["mu"] - value) < 3.5 * frame[f"{measure}_mcse"]["mu"], measure
    assert frame.bias_mcse["mu"] == pytest.approx(4000**-0.5, rel=0.05)
    assert frame.mean_mcse["mu"] == pytest.approx((10 / 4000) ** 0.5, rel=0.05)


def test_an_outcome_has_a_mean_and_is_no_test(tmp_path):
    high = rows(design(), tmp_path).loc["high"]
    assert high.kind == "outcome"
    assert abs(high["mean"] - 0.5) < 3.5 * high.mean_mcse
    assert np.isnan([high.rejection_rate, high.bias, high.coverage]).all()


def test_a_null_that_holds_in_some_replications_is_neither_size_nor_power(tmp_path):
    mu = rows(design(binary=True), tmp_path).loc["mu"]
    assert np.isnan(mu.true)
    assert abs(mu.bias - 0.5) < 3.5 * mu.bias_mcse


def test_the_designs_own_true_value_comes_first(tmp_path):
    mu = rows(design(true={"mu": 1}), tmp_path).loc["mu"]
    assert mu.bias == pytest.approx(mu["mean"] - 1)
    assert abs(mu.empirical_se - 10**0.5) < 3.5 * mu.empirical_se_mcse


def test_a_folder_of_format_2_still_opens(tmp_path):
    folder = shutil.copytree(DATA / "folder-format-2", tmp_path / "old")
    stored = pd.read_parquet(folder / "estimates")
    assert simstudy.status(folder, verify=True).complete
    mu, high = simstudy.summarize(folder, alpha=0.1).frame.itertuples()
    true = stored["true:mu"]
    assert mu.bias == pytest.approx((stored["estimate:mu"] - true).mean())
    assert mu.coverage == true.between(stored["lower:mu"], stored["upper:mu"]).mean()
    assert high.mean == stored["outcome:high"].mean()


def test_a_sample_says_which_variables_are_ordinal():
    class Ordinal(Shifted):
        def __call__(self, sample):
            assert sample.ordinal == ("y",)
            return super().__call__(sample)

    population = {"size": 9, "model": "x ~~ 1*x; y ~~ 1*y"}
    population["ordinal"] = {"variables": "y", "thresholds": [0]}
    study = design().replace(population=population, methods={"m": Ordinal()})
    assert len(simulate(study, study.conditions()[0], range(2))["m"]) == 2
