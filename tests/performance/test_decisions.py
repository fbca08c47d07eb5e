"""One rule decides a test everywhere: the method's p value, then its interval, then its SE."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simstudy
from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates
from simstudy.core.interfaces import Estimand
from simstudy.performance.replications import replications_of


def design(**returned):
    return simstudy.Design(
        seed=1,
        replications=20,
        factors={"n": [10]},
        population=lambda n, rng: rng.standard_normal(n),
        methods={"own": lambda x: returned},
        true={"estimate": 1},
    )


def row_of(tmp_path, **returned):
    return simstudy.run(design(**returned), tmp_path, workers=1, progress=False).frame.iloc[0]


@pytest.mark.parametrize(
    ("returned", "rate"),
    [
        ({"lower": 0.2, "upper": 3}, 1),
        ({"lower": 0.2, "upper": 3, "se": 0.7}, 1),
        ({"lower": -0.2, "upper": 3, "se": 0.1}, 0),
        ({"lower": 0.2, "upper": 3, "se": 0.1, "p": 0.2}, 0),
        ({"lower": 0.2, "upper": 3, "se": 0.0}, 1),
        ({"se": 0.1}, 1),
        ({"se": 0.0}, 0),
        ({"lower": 1.0, "upper": 1.0, "se": 0.0}, 0),
    ],
)
def test_what_decides(tmp_path, returned, rate):
    row = row_of(tmp_path, estimate=1.0, **returned)
    assert (row.n_tested, row.rejection_rate) == (20, rate)


def test_an_own_interval_gives_no_test_at_another_alpha(tmp_path):
    returned = {"estimate": 1.0, "lower": 0.2, "upper": 3, "se": 0.1}
    row_of(tmp_path, **returned)
    with pytest.warns(UserWarning, match="say nothing at alpha = 0.01"):
        assert simstudy.summarize(tmp_path, alpha=0.01).frame.rejection_rate.isna().all()
    with pytest.raises(InputError, match=r"no test at alpha = 0\.01"):
        simstudy.power(design(**returned), alpha=0.01, workers=1)


@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.05, 0.2]))
def test_estimates_and_summaries_agree_and_no_p_value_contradicts_its_interval(seed, alpha):
    rng = np.random.default_rng(seed)
    estimate, below, above = rng.normal(0, 2, (200, 1)), *rng.exponential(2, (2, 200, 1))
    below[::2] = above[::2] = np.nan
    se, df = rng.choice([0, 0.5, 1, np.nan], (200, 1)), rng.choice([4, np.nan], (200, 1))
    found = Estimates(("b",), estimate, se, np.zeros(200), df, estimate - below, estimate + above)
    decided = replications_of([found], "b", "estimate", [Estimand(0.0, 0.3)]).inference(alpha)
    np.testing.assert_allclose(np.squeeze(found.interval(alpha)), np.squeeze(decided[:2]))
    p = found.p_value(0.3)[:, 0]
    assert np.array_equal(~np.isnan(p), np.isnan(below[:, 0]) & (se[:, 0] > 0))
    assert np.array_equal((p <= alpha)[::2], decided.rejected[0, ::2])
