"""Drawn moments and rows against their exact distributions. Each test's level is 0.001."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from simstudy.core.sample import Moments, moments_of
from simstudy.core.streams import Streams
from simstudy.sem.population.normal import NormalGenerator
from support import assert_close

SIZES, NAMES = (5, 40), ("a", "b", "c")
MEANS = np.array([[0, 10, -3], [1, 2, 3.0]])
SIGMA = np.array([[[4, 1, -1], [1, 1, 0.2], [-1, 0.2, 2]], [[1, 0, 0.5], [0, 9, 1], [0.5, 1, 1]]])
GENERATOR = NormalGenerator(
    ram=None,
    variables=NAMES,
    groups=("small", "large"),
    sizes=SIZES,
    normal=Moments(np.array([SIZES], float), MEANS[None], SIGMA[None]),
)
DIRECTIONS = np.array([[1, 0, 0], [0, 0, 1], [1, -2, 1.0]])


@pytest.mark.parametrize("g", [0, 1])
def test_moments_are_normal_and_wishart(g):
    _, means, covariances = GENERATOR.draw(Streams(1), range(20_000)).moments(NAMES)
    n, p_values = SIZES[g], []
    for w in DIRECTIONS:
        variance = w @ SIGMA[g] @ w
        z = (means[:, g] - MEANS[g]) @ w / np.sqrt(variance / n)
        scatter = n * (covariances[:, g] @ w @ w) / variance
        # Bartlett's last pivot sees the whole matrix: w' Sigma^-1 w / w' (n S)^-1 w.
        last = n * (w @ np.linalg.inv(SIGMA[g]) @ w) / (np.linalg.inv(covariances[:, g]) @ w @ w)
        p_values += [
            stats.kstest(z, "norm").pvalue,
            stats.kstest(scatter, stats.chi2(n - 1).cdf).pvalue,
            stats.kstest(last, stats.chi2(n - 3).cdf).pvalue,
            stats.spearmanr(abs(z), scatter).pvalue,
        ]
    assert min(p_values) > 0.001 / len(p_values)


def test_rows_are_independent_and_normal():
    values, _ = GENERATOR.draw(Streams(1), range(4000)).rows(NAMES)
    p_values = []
    for g, first, second in ((0, 0, 4), (1, 5, 44)):
        for w in DIRECTIONS:
            z = (values[:, [first, second]] - MEANS[g]) @ w / np.sqrt(w @ SIGMA[g] @ w)
            p_values += [stats.kstest(column, "norm").pvalue for column in z.T]
            p_values.append(stats.kstest((z**2).sum(axis=1), stats.chi2(2).cdf).pvalue)
            p_values.append(stats.pearsonr(*z.T).pvalue)
    assert min(p_values) > 0.001 / len(p_values)


def test_rows_and_moments_agree():
    sample = GENERATOR.draw(Streams(1), range(50))
    for drawn, computed in zip(
        sample.moments(NAMES), moments_of(sample.rows(NAMES), 2), strict=True
    ):
        assert_close(drawn, computed, atol=1e-9)
    assert_close(
        sample.moments(NAMES).covariances[7, 1], np.cov(sample.rows(NAMES).values[7, 5:].T, ddof=0)
    )


WHOLE = GENERATOR.draw(Streams(3, "key"), range(1100))


@given(st.integers(0, 1050), st.integers(1, 50))
def test_a_replication_is_the_same_in_any_batch(start, count):
    part, at = (
        GENERATOR.draw(Streams(3, "key"), range(start, start + count)),
        slice(start, start + count),
    )
    np.testing.assert_array_equal(
        part.moments(NAMES).covariances, WHOLE.moments(NAMES).covariances[at]
    )
    np.testing.assert_array_equal(part.rows(NAMES).values, WHOLE.rows(NAMES).values[at])


def test_moments_are_made_of_the_numbers_that_numpy_draws():
    """The kernel's generator must not drift from NumPy's, or a seed would give other results."""
    sizes, p = np.array([4, 40]), 3  # gamma shapes below, at and above 1
    unit = Moments(1.0 * sizes[None], 0 * MEANS[None], np.tile(np.eye(p), (1, 2, 1, 1)))
    generator = replace(GENERATOR, sizes=tuple(sizes), normal=unit)
    _, means, covariances = generator.draw(Streams(1), range(490, 1000)).moments(NAMES)

    rng = Streams(1).rng("moments", 1)
    gammas = rng.standard_gamma((sizes[:, None] - 1 - np.arange(p)) / 2, (500, 2, p))
    b = np.zeros((500, 2, p, p))
    b[..., *np.tril_indices(p)] = rng.standard_normal((500, 2, 6))
    assert_close(means[10:], b.diagonal(0, 2, 3) / np.sqrt(sizes[:, None]), rtol=1e-12)
    b[..., range(p), range(p)] = np.sqrt(2 * gammas)
    assert_close(covariances[10:], b @ b.mT / sizes[:, None, None], rtol=1e-9)
