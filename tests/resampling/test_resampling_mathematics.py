"""Draws, resampled moments, and the formulas of intervals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from simstudy.core.sample import Rows, moments_of
from simstudy.resampling import statistics
from simstudy.resampling.draws import Cases
from simstudy.resampling.moments import resampled_moments
from support import assert_close

seeds = st.integers(0, 2**32)
quick = settings(max_examples=30, deadline=None, derandomize=True)


def cases_of(group, classes=None, cluster=None):
    group = np.array(group)
    return Cases(np.arange(len(group)), group, 0 * group if classes is None else classes, cluster)


@quick
@given(seeds, st.integers(1, 40))
def test_moments_without_rows_are_those_of_the_rows(seed, count):
    rng = np.random.default_rng(seed)
    values, cases = 1000 + rng.normal(size=(60, 3)), cases_of(np.arange(60) % 3)
    left_out = cases.jackknife(cases.folds(rng), range(count))
    for draws in cases.bootstrap(rng, count), cases.permutation(rng, count), left_out:
        rows, group, _ = draws.packed()
        found = resampled_moments(values, values.mean(axis=0), draws.rows, draws.group, 3)
        for ours, theirs in zip(found, moments_of(Rows(values[rows], group), 3), strict=True):
            assert_close(ours, theirs, atol=1e-11)


def test_a_variable_that_is_constant_in_a_resample_has_no_variance():
    values = np.array([[0.1, 1], [0.1, 2], [0.1, 4], [0.7, 3]])
    found = resampled_moments(values, values.mean(axis=0), np.array([[0, 1, 2]]), np.zeros(3), 1)
    assert found.covariances[0, 0, 0].tolist() == [0, 0]


@quick
@given(seeds)
def test_draws_keep_their_strata_and_do_not_depend_on_how_many_are_made(seed):
    group, classes = np.random.default_rng(seed).integers(0, 2, (2, 30))
    cases = cases_of(group, classes)
    for draw in cases.bootstrap, cases.permutation:
        rng = np.random.default_rng(seed)
        whole = draw(np.random.default_rng(seed), 7)
        assert (np.vstack([draw(rng, 3).rows, draw(rng, 4).rows]) == whole.rows).all()
        cells = np.sort(2 * whole.group + classes[whole.rows])
        assert (cells == np.sort(2 * group + classes)).all()
    assert (np.sort(whole.rows) == np.arange(30)).all()
    drawn = cases.bootstrap(rng, 7)
    assert (group[drawn.rows] == drawn.group).all()


def test_clusters_are_drawn_and_permuted_whole():
    cluster, rng = np.repeat(np.arange(5), [1, 2, 3, 4, 2]), np.random.default_rng(1)
    cases = cases_of(cluster % 2, cluster=cluster)
    for rows, group, label in zip(*cases.bootstrap(rng, 20).packed(), strict=True):
        drawn = [rows[label == k] for k in range(5)]
        assert all((own == np.flatnonzero(cluster == cluster[own[0]])).all() for own in drawn)
        assert sorted(group[label == k][0] for k in range(5)) == [0, 0, 0, 1, 1]
    groups = cases.permutation(rng, 200).group
    assert (groups == groups[:, np.searchsorted(cluster, cluster)]).all()
    assert len(np.unique(groups, axis=0)) == 10


def test_groups_that_share_clusters_are_permuted_within_them():
    cluster = np.arange(12) // 2
    rows = (
        cases_of(np.arange(12) % 2, cluster=cluster).permutation(np.random.default_rng(1), 9).rows
    )
    assert (cluster[rows] == cluster).all()
    assert (rows != np.arange(12)).any()


@pytest.mark.parametrize("sizes", [(30, 12), (2500, 1300)])
def test_acceleration_of_a_difference_in_means_has_its_closed_form(sizes):
    rng, group = np.random.default_rng(2), np.repeat([0, 1], sizes)
    x, cases = rng.exponential(size=len(group)) * (3 - 2 * group), cases_of(group)
    folds = cases.folds(rng)
    kept = cases.jackknife(folds, range(len(folds.kept))).rows >= 0
    means = [(kept & (group == g)) @ x / (kept & (group == g)).sum(axis=1) for g in (0, 1)]
    u = np.concatenate(
        [(1 - 2 * g) * (x[group == g] - x[group == g].mean()) / sizes[g] for g in (0, 1)]
    )
    found = statistics.acceleration((means[0] - means[1])[None], folds)
    # The skewness of K random sets has a standard error of about sqrt(15 / K), or 0.65 / K in a.
    allowed = 1e-12 if sizes[0] < 1000 else 3 * 0.65 / (sizes[0] / 3)
    assert abs(found[0] - (u**3).sum() / (6 * (u**2).sum() ** 1.5)) < allowed


def test_limits_of_the_same_resamples_are_scipys():
    x = np.random.default_rng(3).exponential(size=25)
    theirs = stats.bootstrap((x,), np.var, n_resamples=4999, method="BCa", rng=1)
    values, folds = (
        theirs.bootstrap_distribution[None],
        cases_of(np.zeros(25, int)).folds(np.random.default_rng(0)),
    )
    a = statistics.acceleration(np.array([[np.delete(x, i).var() for i in range(25)]]), folds)
    ours = statistics.limits(values, 0.05, statistics.median_bias(values, x.var()[None]), a)
    ranks = np.searchsorted(np.sort(values[0]), [np.ravel(ours), theirs.confidence_interval])
    assert np.abs(ranks[0] - ranks[1]).max() <= 2  # SciPy interpolates between neighbours


@quick
@given(seeds, st.floats(-0.3, 0.3), st.floats(-0.05, 0.05), st.sampled_from([0.05, 0.1, 0.3]))
def test_p_is_below_alpha_just_when_the_interval_leaves_out_the_null(seed, z0, a, alpha):
    values = np.tile(np.random.default_rng(seed).normal(size=999).round(1), (61, 1))
    null, z0, a = np.arange(-30, 31) / 10, np.full(61, z0), np.full(61, a)
    lower, upper = statistics.limits(values, alpha, z0, a)
    rejected = statistics.inverted(values, null, z0, a) <= alpha + 1e-12
    assert (rejected == ((null < lower) | (upper < null))).all()
