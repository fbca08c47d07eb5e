"""FIML's own machinery: patterns, the saturated model by EM, and many patterns at once."""

import json
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sem_cases import ml_options, sample_of
from simstudy import ML, Sample, Status
from simstudy.core.sample import Rows
from simstudy.sem.ml.likelihood import has_many_cells
from simstudy.sem.ml.patterns import number_cells
from support import DATA, assert_close


def drawn(seed, rates, n, p):
    """One data set for each of the `rates` of missing values, and a one-factor model."""
    rng = np.random.default_rng(seed)
    values = 5 + rng.normal(size=(len(rates), n, 1)) + rng.normal(size=(len(rates), n, p))
    values[rng.random(values.shape) < np.reshape(rates, (-1, 1, 1))] = np.nan
    names, rows = tuple(f"x{i}" for i in range(p)), Rows(values, np.zeros(values.shape[:2], int))
    sample = Sample(names, replications=range(len(rates)), make_rows=lambda: rows)
    return sample, "f =~ " + " + ".join(names)


def test_many_patterns_match_lavaan():
    fit = json.loads((DATA / "scaled_tests/expected.json").read_text())["patterns"]
    rows, items = pd.read_csv(DATA / "sem_assorted/data.csv"), [f"x{j}" for j in range(1, 13)]
    i, j = np.ogrid[1:451, 1:13]
    rows[items] = rows[items].mask((i * i * j + i * j**3 + 7 * j) % 1009 % 9 == 0)
    sample, method = (
        sample_of(rows, "G", ["a", "b", "c"]),
        ML(model=fit["model"], **ml_options(fit)),
    )
    solved = method.solve(sample, fit["names"])
    ours, indices = solved.estimates(fit["names"]), method.fit_indices(solved, sample)

    assert has_many_cells(solved.data.cells).all()
    assert (abs(ours.estimate[0] - fit["est"]) <= 0.001 * np.array(fit["se"])).all()
    assert_close(ours.se[0], fit["se"], rtol=0.001)
    assert ours.tests["chisq"].statistic[0] == pytest.approx(fit["chisq"], rel=1e-4)
    assert {k: indices[k][0] for k in fit["indices"]} == pytest.approx(fit["indices"], abs=2e-5)


@pytest.mark.parametrize("estimator", ["ml", "mlr"])
def test_few_and_many_patterns_in_one_batch_match_single_fits_to_the_bit(estimator):
    sample, model = drawn(1, [0.1, 0, 0.002, 0.2, 0.01], 200, 14)
    method = ML(model=model, missing="fiml", estimator=estimator, indices=["cfi", "loglik"])
    assert has_many_cells(method.solve(sample, ()).data.cells).tolist() == [1, 0, 0, 1, 0]
    batch = method(sample).columns()
    assert np.isfinite(batch["estimate:cfi"]).all()
    for r, single in enumerate(sample.split(1)):
        for key, column in method(single).columns().items():
            np.testing.assert_array_equal(batch[key][r], column[0], key)


@given(st.integers(0, 1000), st.floats(0, 0.5), st.integers(2, 5))
def test_em_finds_the_maximum_that_scoring_finds(seed, rate, p):
    sample, _ = drawn(seed, [rate], 400, p)
    pairs = combinations_with_replacement(sample.variables, 2)
    solved = ML(model=";".join(f"{a}~~{b}" for a, b in pairs), missing="fiml").solve(sample, ())
    _, means, covariances = (array[0, 0] for array in solved.data.moments)
    assert solved.status[0] == Status.OK
    assert solved.chisq[0] < 1e-7
    assert_close(solved.table.ram(solved.theta).residuals[0, 0, :p, :p], covariances, atol=1e-4)

    values, loglik = sample.rows(sample.variables).values[0], 0
    for seen in np.unique(~np.isnan(values), axis=0):
        if seen.any():
            rows = values[(np.isnan(values) != seen).all(axis=1)][:, seen]
            normal = stats.multivariate_normal(means[seen], covariances[np.ix_(seen, seen)])
            loglik += np.sum(normal.logpdf(rows))
    assert solved.loglik()[0] == pytest.approx(loglik, abs=1e-6)


@given(st.integers(0, 1000), st.floats(0, 1), st.integers(1, 70))
def test_rows_share_a_cell_if_they_share_a_group_and_a_pattern(seed, rate, p):
    rng = np.random.default_rng(seed)
    missing, group = rng.random((60, p)) < rate**3, rng.integers(-1, 3, 60)
    cell, used = number_cells(Rows(np.where(missing, np.nan, 1)[None], group[None]), 3)
    is_used = (group >= 0) & ~missing.all(axis=1)
    assert ((cell[0] >= 0) == is_used).all()
    for g in range(3):
        own = is_used & (group == g)
        codes, patterns = pd.factorize(pd.Series([row.tobytes() for row in missing[own]]))
        assert (cell[0, own].tolist(), used[0, g]) == (codes.tolist(), len(patterns))


def test_mlr_gives_no_test_where_collinearity_would_spoil_its_scaling():
    sample, model = drawn(2, [0.1], 300, 5)
    values = sample.rows(sample.variables).values
    values[..., 4] = values[..., 3] + 5e-4 * values[..., 4]
    solved = ML(model=model, missing="fiml", estimator="mlr").solve(sample, ())
    assert np.isfinite(solved.chisq[0])
    assert np.isnan(solved.tests["chisq"].statistic[0])
