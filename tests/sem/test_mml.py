"""Marginal ML: its derivatives, its quadrature, its failures and what it refuses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp, ndtr

from irt_support import fitted_to, measures, method_for, responses, sample_of
from simstudy import InputError, Status
from simstudy.core.sample import Rows
from simstudy.sem.mml import MML, quadrature
from simstudy.sem.objective import slots

ONE = measures("f", range(1, 7))
TWO = f"{measures('f', (1, 2, 3))}\n{measures('h', (4, 5, 6))}"
SCALAR = ("loadings", "thresholds")


def drawn(sizes=(300,), reps=1, correlation=1.0, cuts=(-0.8, 0.7), missing=0.0, seed=1):
    """Six items, of which the first three and the last three measure the same."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(reps, sum(sizes), 2))
    latent = z @ [[1, correlation], [0, (1 - correlation**2) ** 0.5]]
    slopes = np.kron(np.eye(2), [[1.4], [1.8], [1.6]])
    values = responses(rng, latent, slopes, np.add.outer(np.linspace(-0.4, 0.4, 6), cuts))
    values[rng.random(values.shape) < missing] = np.nan
    return sample_of(values, list(sizes))


def values_of(sample):
    return sample.rows(sample.variables).values.copy()


def solved_for(sample, **options):
    method = method_for(sample, **options)
    return method, method.solve(sample, method.table(len(sample.groups)).own_names)


def direct_loglik(solved, sample, link="logit", nodes=2001, reach=14):
    """The log-likelihood from the table's implied moments, on one very fine grid."""
    table, total = solved.table, 0.0
    ram, (values, group) = table.ram(solved.theta[0]), sample.rows(sample.variables)
    p, d = len(table.layout.observed), len(table.layout.latent)
    z = np.stack(np.meshgrid(*[np.linspace(-reach, reach, nodes)] * d), axis=-1).reshape(-1, d)
    prior = -(z**2).sum(axis=1) / 2
    for g in range(table.groups):
        root = np.linalg.cholesky(ram.implied.covariances[g, p:-1, p:-1])
        signal = (ram.implied.means[g, p:-1] + z @ root.T) @ ram.paths[g, :p, p:-1].T
        signal += ram.paths[g, :p, -1]
        thresholds = table.thresholds.values(solved.theta[0])[g].reshape(p, -1)
        joint = prior - logsumexp(prior)
        for j, codes in enumerate(values[0, group[0] == g].T):
            cuts = np.r_[-np.inf, thresholds[j], np.inf][:, None]
            shares = np.diff((expit if link == "logit" else ndtr)(cuts - signal[:, j]), axis=0)
            logs = np.log(np.vstack([np.maximum(shares, 1e-300), np.ones(len(z))]))
            joint = joint + logs[np.nan_to_num(codes, nan=-1).astype(int)]
        total += logsumexp(joint, axis=1).sum()
    return total


MODELS = [
    {"model": ONE},
    {"model": f"{ONE}\nx2 ~ c(0, NA)*1", "equal": SCALAR, "std_lv": True, "link": "probit"},
    {"model": f"{TWO}\nf =~ x4", "equal": SCALAR},
    {"model": f"{TWO}\nh ~ f", "equal": SCALAR, "partial": "x3|t1"},
    {"model": f"{TWO}\nf ~ h", "std_lv": True, "link": "probit"},
]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(MODELS), st.integers(0, 1000))
def test_derivatives_match_finite_differences(options, seed):
    sample = drawn((300, 300), correlation=0.5, missing=0.1)
    method, solved = solved_for(sample, **options)
    table, objective, rng = (
        solved.table,
        method.objective(solved, sample),
        np.random.default_rng(seed),
    )
    theta = solved.theta[0] * rng.uniform(0.9, 1.1, table.size)
    direction = rng.normal(size=table.size)
    points = theta + np.outer([0, 1e-5, -1e-5], direction)
    value, gradient, hessian = objective.at(table, points, np.zeros(3, int), observed=True)
    by_slot = np.where(slots(table) < 0, 0, direction[slots(table)])
    assert (value[1] - value[2]) / 2e-5 == pytest.approx((gradient[0] * by_slot).sum(), abs=1e-3)
    expected = (hessian[0] @ by_slot[..., None])[..., 0]
    np.testing.assert_allclose((gradient[1] - gradient[2]) / 2e-5, expected, atol=1e-3)


@pytest.mark.parametrize("options", MODELS)
def test_loglik_matches_a_direct_integral(options):
    sample = drawn((150, 150), correlation=0.6, missing=0.1, seed=2)
    method, solved = solved_for(sample, **options)
    expected = direct_loglik(solved, sample, method.link, nodes=81, reach=8)
    assert solved.loglik[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_long_steep_test_and_a_distant_group_are_integrated_accurately(link):
    rng = np.random.default_rng(3)
    latent = np.r_[rng.normal(0, 1, 200), rng.normal(2.5, 1.4, 200)][None, :, None]
    slopes = rng.uniform(2, 4, (100, 1)) / (1 if link == "logit" else 1.7)
    values = responses(rng, latent, slopes, slopes * rng.uniform(0.7, 1.7, (100, 1)), link)
    sample = sample_of(values, [200, 200])
    options = {"model": measures("f", range(1, 101)), "equal": SCALAR, "std_lv": True, "link": link}
    solved = solved_for(sample, **options)[1]
    assert solved.status[0] == Status.OK
    assert solved.loglik[0] == pytest.approx(direct_loglik(solved, sample, link), abs=1e-3)


def test_the_grid_widens_for_a_case_beyond_it():
    rng = np.random.default_rng(4)
    cuts = np.tile([-1.0, 1.0, 12.0], (40, 1))
    latent = np.r_[rng.normal(size=500), 12][None, :, None]
    values = responses(rng, latent, np.full((40, 1), 1.5), cuts)
    values[0, -1] = 3
    fixed = "\n".join(f"f =~ 1.5*x{j}; x{j} | 12*t3" for j in range(1, 41))
    solved = solved_for(sample := sample_of(values), model=fixed)[1]
    assert solved.status[0] == Status.OK
    assert solved.grids[0, 1] > quadrature.FIRST_REACH
    assert solved.loglik[0] == pytest.approx(direct_loglik(solved, sample), abs=1e-3)


def test_a_grid_that_is_too_coarse_is_refined_or_counted_as_a_failure(monkeypatch):
    rng = np.random.default_rng(5)
    values = responses(rng, rng.normal(size=(1, 300, 1)), np.full((30, 1), 3), np.zeros((30, 1)))
    sample, options = sample_of(values), {"model": measures("f", range(1, 31)), "std_lv": True}
    good = fitted_to(sample, **options)
    monkeypatch.setattr("simstudy.sem.mml.search.level_for", lambda _, x: np.zeros(len(x), int))
    refined = fitted_to(sample, **options)
    np.testing.assert_allclose((refined.estimate - good.estimate) / good.se, 0, atol=0.01)
    np.testing.assert_allclose(refined.se, good.se, rtol=0.01)
    monkeypatch.setattr(quadrature, "_MOST_NODES", 32)
    method, solved = solved_for(sample, **options)
    assert solved.status[0] == Status.NOT_CONVERGED
    assert "integrated" in method.data_notes(solved, sample.groups)[0]


@pytest.mark.parametrize(
    "options", [*MODELS[:4], {"model": f"{ONE}\nf =~ a*x2 + b*x3\na > b", "equal": SCALAR}]
)
def test_batch_matches_single_fits(options):
    values = values_of(drawn((150, 150), reps=5, correlation=0.6, missing=0.1))
    values[2, :, 0] = 1
    group = np.tile(np.repeat([0, 1], 150), (5, 1))
    group[4, -9:] = -1
    sample = replace(sample_of(values, [150, 150]), make_rows=lambda: Rows(values, group))
    method = method_for(sample, **options, indices="loglik")
    batch, singles = method(sample), [method(one) for one in sample.split(1)]
    assert batch.succeeded.sum() >= 3
    for name, column in batch.columns().items():
        np.testing.assert_array_equal(column, np.hstack([one.columns()[name] for one in singles]))


def test_reversing_an_item_mirrors_its_parameters():
    values = values_of(sample := drawn())
    values[..., 1] = 2 - values[..., 1]
    plain = fitted_to(sample, model=ONE, estimands=["f=~x2", "x2|t1", "x2|t2"])
    mirrored = fitted_to(sample_of(values), model=ONE, estimands=["f=~x2", "x2|t2", "x2|t1"])
    np.testing.assert_allclose(mirrored.estimate, -plain.estimate, atol=1e-4)
    np.testing.assert_allclose(mirrored.se, plain.se, rtol=1e-3)


def test_repeating_the_cases_divides_the_variances_and_blank_rows_add_nothing():
    values = values_of(sample := drawn())
    more = np.concatenate([np.tile(values, (1, 4, 1)), np.full((1, 5, 6), np.nan)], axis=1)
    plain, repeated = fitted_to(sample, model=ONE), fitted_to(sample_of(more), model=ONE)
    np.testing.assert_allclose(repeated.estimate, plain.estimate, atol=1e-4)
    np.testing.assert_allclose(2 * repeated.se, plain.se, rtol=1e-3)
    assert repeated.rows_left_out[0] == 5


def test_groups_may_be_linked_by_anchor_items_alone():
    values = values_of(drawn((400, 400)))
    values[:, :400, 5] = values[:, 400:, 0] = np.nan
    sample = sample_of(values, [400, 400])
    solved = solved_for(sample, model=ONE, equal=SCALAR, std_lv=True)[1]
    assert solved.status[0] == Status.OK
    assert solved.loglik[0] == pytest.approx(direct_loglik(solved, sample), abs=1e-3)
    assert fitted_to(sample, model=ONE, std_lv=True).status[0] == Status.SINGULAR


def test_faults_in_the_data_are_statuses():
    values = values_of(drawn((200, 200), reps=4))
    values[1, 200:, 2] = np.minimum(values[1, 200:, 2], 1)
    values[2, :200, 3] = 1
    values[3, :, 4] = values[3, :, 5]
    sample = sample_of(values, [200, 200])
    method = method_for(sample, model=ONE, equal=SCALAR, indices="aic")
    found = method(sample)
    faults = [Status.TOO_FEW_CATEGORIES, Status.CONSTANT_SCORE, Status.SEPARATED]
    assert found.status.tolist() == [Status.OK, *faults]
    assert np.isfinite(found.estimate[0]).all()
    assert np.isnan(found.estimate[1:, :-1]).all()
    (note,) = method.data_notes(method.solve(sample.split(1)[3], ()), sample.groups)
    assert "diverges" in note
    assert "x5 in g" in note or "x6 in g" in note


@pytest.mark.parametrize("std_lv", [True, False])
def test_a_correlation_at_one_is_improper_and_fits_as_one_latent_variable(std_lv):
    sample = drawn(reps=8)
    options = {"estimands": "std(f~~h)", "indices": "loglik", "compare": {"one": {"model": ONE}}}
    two = fitted_to(sample, model=TWO, std_lv=std_lv, **options)
    one = fitted_to(sample, model=ONE, estimands="f=~x2", indices="loglik")
    at = two.status == Status.IMPROPER
    assert two.succeeded.all()
    assert 0 < at.sum() < 8
    np.testing.assert_allclose(two.estimate[at, 0], 1, atol=1e-4)
    np.testing.assert_allclose(two.estimate[at, 1], one.estimate[at, 1], atol=1e-3)
    np.testing.assert_allclose(two.tests["one"].statistic[at], 0, atol=2e-3)
    assert np.isnan(two.se[at, 0]).all()
    assert (two.estimate[~at, 1] > one.estimate[~at, 1]).all()


def test_effects_coding_is_a_change_of_units():
    sample = drawn()
    labels = "f =~ NA*x1 + " + " + ".join(f"l{j}*x{j}" for j in range(1, 7))
    total = " + ".join(f"l{j}" for j in range(1, 7))
    options = {"estimands": "share", "indices": ["loglik", "npar"]}
    coded = fitted_to(sample, model=f"{labels}\n{total} == 6\nshare := l2 / 6", **options)
    plain = fitted_to(sample, model=f"{labels}\nshare := l2 / ({total})", std_lv=True, **options)
    np.testing.assert_allclose(coded.estimate, plain.estimate, atol=2e-4)
    assert coded.se[0, 0] == pytest.approx(plain.se[0, 0], rel=1e-3)


def test_an_inequality_that_binds_fits_as_the_equality():
    sample, options = drawn(), {"std_lv": True, "estimands": ["a", "f=~x3"], "indices": "loglik"}
    model = f"{ONE}\nf =~ a*x2"
    assert fitted_to(sample, model=model, **options).estimate[0, 0] > 1
    bounded = fitted_to(sample, model=f"{model}\na < 1", **options)
    fixed = fitted_to(sample, model=f"{model}\na == 1", **options)
    np.testing.assert_allclose(bounded.estimate, fixed.estimate, atol=2e-4)


def test_score_tests_are_near_likelihood_ratios_where_the_model_holds():
    sample = drawn((1500, 1500), correlation=0.5)
    cross = {"model": f"{TWO}\nf =~ c(0, NA)*x5", "partial": "f=~x5"}
    freed = {"dif": {"partial": ["f=~x2", "x2|t1"]}, "cross": cross}
    score = {"dif": ["f=~x2.g2", "x2|t1.g2"], "cross": "f=~x5.g2"}
    ratios = fitted_to(sample, model=TWO, equal=SCALAR, compare=freed).tests
    for name, test in fitted_to(sample, model=TWO, equal=SCALAR, score=score).tests.items():
        assert test.df == ratios[name].df
        # They differ by a term of order 1 / sqrt(n).
        assert test.statistic == pytest.approx(ratios[name].statistic, rel=0.05, abs=0.02)


def test_a_release_that_only_rotates_the_latent_variables_has_no_score_test():
    model = f"{TWO}\nf =~ x5 + x6\nh =~ x2 + x3"
    test = fitted_to(drawn((3000,), correlation=0.3), model=model, score={"s": "f=~x4"}).tests["s"]
    assert test.df[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "a =~ x1 + x2\nb =~ x3 + x4\nc =~ x5 + x6"}, "one or two latent variables"),
        ({"model": f"{TWO}\ng =~ a*f + a*h"}, "one or two latent variables"),
        ({"model": "x1 ~~ x2"}, "needs a latent variable"),
        ({"model": ONE, "ordered": ["x1", "x2", "x3", "x4", "x5"]}, "only ordered items.*x6"),
        ({"model": "f =~ x1 + x2 + x3 + x4\nf ~ x5"}, r"no covariates \(x5\)"),
        ({"model": f"{ONE}\nx1 ~~ x2"}, "independent.*x1 ~~ x2"),
        ({"model": f"{ONE}\nx1 ~~ 0.2*x2"}, "independent.*x1 ~~ x2"),
        ({"model": f"{ONE}\nx1 ~ x2"}, "item as a predictor"),
        ({"model": f"{ONE}\nx1 ~~ 2*x1"}, "that of the link"),
        ({"model": "f =~ x1 + x2"}, "not identified"),
        ({"model": f"{ONE}\nf =~ NA*x1"}, "not identified"),
        ({"model": f"{ONE}\nf ~ NA*1"}, "not identified"),
        ({"model": f"{ONE}\n{measures('h', range(6, 0, -1))}"}, "not identified"),
        ({"model": f"{ONE}\nf ~~ 0*f"}, "positive variances"),
        ({"model": f"{TWO}\nf ~~ 1*h", "std_lv": True}, "correlate perfectly"),
        ({"model": f"{ONE}\nx2 | 1*t1 + 0*t2"}, "x2"),
        ({"model": f"{ONE}\nx2 | a*t1 + a*t2"}, "thresholds of 'x2' must increase"),
        ({"model": ONE, "compare": {"same": {"model": ONE}}}, "nothing to test"),
        (
            {"model": ONE, "compare": {"two": {"model": f"{TWO}\nf ~~ 0.1*h\nh =~ 1*x5"}}},
            "not nested",
        ),
        ({"model": ONE, "compare": {"short": {"model": "f =~ x1 + x2 + x3"}}}, "items differ"),
        (
            {
                "model": f"{ONE}\nf =~ a*x2 + a*x3",
                "compare": {"b": {"model": f"{ONE}\nx1 | 0*t1 + 1*t2"}},
            },
            "are not nested",
        ),
    ],
)
def test_bad_models_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        method_for(drawn(), **options)


def test_indices_that_need_a_saturated_model_are_refused():
    with pytest.raises((InputError, ValueError), match="cfi"):
        MML(model=ONE, indices="cfi")


def test_a_rival_may_list_the_items_in_another_order_and_set_another_scale():
    sample, equal = drawn(), "\nf =~ a*x2 + a*x3"
    rivals = {
        "same": {"model": ONE + equal},
        "other": {"model": measures("f", range(6, 0, -1)) + equal},
    }
    tests = fitted_to(sample, model=ONE, compare=rivals).tests
    assert tests["other"].statistic == pytest.approx(tests["same"].statistic, abs=1e-3)
