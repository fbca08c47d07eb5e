"""A model test's Type I error is never averaged with its power, whatever is known of its truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import chi2, ncx2

import simstudy
from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates
from simstudy.core.estimates import Test as ModelTest
from simstudy.core.interfaces import Estimand, Method
from simstudy.performance.headline import overview


class Mean(Method):
    """The mean, and a test that it equals `tested`."""

    tested: float = 0.0

    def estimands_in(self, generator, values):
        return {"mu": Estimand(values["d"]), "fit": Estimand(float(values["d"] != self.tested))}

    def __call__(self, sample):
        n, means, _ = sample.moments(["x"])
        estimate, se = means[:, 0], n[:, :1] ** -0.5
        test = ModelTest(((estimate - self.tested) / se)[:, 0] ** 2, np.ones(len(sample)))
        return Estimates(("mu",), estimate, se, np.zeros(len(sample), "i1"), tests={"fit": test})


def design(d=(0, -0.5), n=(50, 60), **methods):
    return simstudy.Design(
        seed=1,
        replications=200,
        factors={"d": list(d), "n": list(n)},
        population={"size": "n", "model": "x ~~ 1*x; x ~ d*1"},
        methods=methods or {"a": Mean()},
    )


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    study = design(n=range(50, 66, 2))
    return simstudy.run(study, tmp_path_factory.mktemp("known"), workers=1, progress=False)


@pytest.fixture(scope="module")
def unknown(known):
    blank = dict.fromkeys(("true", "bias", "rmse", "coverage"), np.nan)
    return replace(known, frame=known.frame.assign(**blank))


def are_apart(rates):
    rates = np.ravel(rates)
    return (rates < 0.15).any() and (rates > 0.85).any() and ((rates < 0.15) | (rates > 0.85)).all()


def test_a_test_gets_both_rates_and_no_measure_of_accuracy(known):
    table = simstudy.table(known, estimand="fit", rows="n")
    assert [column[0] for column in table.columns] == ["n", "Type I error", "Power"]
    assert are_apart(table.frame.value)
    tests = known.frame.query("kind == 'test'")
    assert tests[["bias", "mse", "coverage", "relative_bias"]].isna().all(axis=None)


def test_a_false_null_is_not_shown_as_an_effect_size_of_one(known):
    rows = simstudy.table(known, estimand="fit", rows="true").rows
    assert [row[0] for row in rows] == ["0", "non-null"]
    rows = simstudy.table(known, "bias", rows="true").rows
    assert [row[0] for row in rows] == ["0", "-0.5"]


def test_a_test_with_a_truth_stays_out_of_the_estimates_tables(known):
    assert set(simstudy.table(known).frame.estimand) == {"mu"}
    assert are_apart(simstudy.tables(known)["model_tests"].frame.value)
    assert are_apart(overview(known)["tests"].frame.Median)


@pytest.mark.parametrize("estimand", ["fit", "mu"])
def test_rates_of_unknown_truth_are_not_averaged(unknown, estimand):
    table = simstudy.table(unknown, estimand=estimand, rows="n")
    assert are_apart(table.frame.value)
    assert "Power" not in str(table)
    for kind, layout in ("power", {"x": "n", "panels": []}), ("nested_loop", {"loops": "n"}):
        lines = simstudy.plot(unknown, kind, estimand=estimand, **layout).axes[0].lines
        assert are_apart(np.concatenate([line.get_ydata() for line in lines]))


def test_a_headline_without_room_gives_the_range_of_rates_of_unknown_truth(tmp_path):
    summary = simstudy.run(design(n=range(50, 65)), tmp_path, workers=1, progress=False)
    tables = overview(replace(summary, frame=summary.frame.assign(true=np.nan, bias=np.nan)))
    assert "rejection_rate" not in set(tables["estimands"].frame.measure)
    ranges = tables["tests"].frame
    assert len(ranges) == 2
    assert are_apart(ranges[["Lowest", "Highest"]])
    assert ranges.Median.isna().all()


def test_no_paired_difference_sets_power_against_type_one_error(tmp_path):
    study = design(d=(0, 0.5, 1), n=[50], a=Mean(), b=Mean(tested=0.5))
    simstudy.run(study, tmp_path, workers=1, progress=False)
    frame = simstudy.summarize(tmp_path, reference="a").frame
    rows = frame.query("method == 'b' and estimand == 'fit'")
    assert rows.rejection_difference.isna().tolist() == [True, True, False]


NONCENTRALITY = brentq(lambda value: ncx2.sf(chi2.isf(0.05, 1), 1, value) - 0.8, 1, 20)


def solved(study, *arguments, **options):
    options |= {"estimand": "fit", "mcse": 0.01, "workers": 1}
    return next(simstudy.power(study, *arguments, **options).frame.itertuples())


def test_the_size_for_a_tests_power_matches_the_noncentral_chi_square():
    row = solved(design(), "n", only={"d": -0.5})
    assert abs(row.n - NONCENTRALITY / 0.25) <= row.upper - row.lower + 1
    assert abs(row.type1_error - 0.05) < 4 * row.type1_error_mcse
    assert "no effect" in solved(design(), "n", only={"d": 0}).note


@pytest.mark.parametrize("between", [None, (-1, -0.1)])
def test_the_effect_for_a_tests_power_is_found_though_its_truth_has_no_size(between):
    row = solved(design(n=[50]), "d", between=between)
    assert abs(row.d + (NONCENTRALITY / 50) ** 0.5) <= row.upper - row.lower


def test_a_range_across_a_tests_null_is_refused():
    with pytest.raises(InputError, match="choose a side"):
        solved(design(n=[50]), "d", between=(-1, 1))
