"""What must hold of ML and 2SLS whatever the data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from sem_cases import case
from simstudy import ML, TSLS, Design, InputError, Sample, Status, load_design
from simstudy.core.sample import Moments, Rows
from simstudy.design.design import draw
from simstudy.sem.ml.fit import INDICES
from support import assert_close

MIPI = load_design("mipi")
MODEL = MIPI.analysis["model"]
NAMES = ("x1", "x2", "x3", "y")
METHODS = [
    ML(model=MODEL),
    ML(model=MODEL, information="observed"),
    ML(model=MODEL, estimator="mlm"),
    ML(model=MODEL, estimator="mlm", information="observed"),
    ML(model=MODEL, estimator="mlmv"),
    ML(model=MODEL, estimator="mlr"),
    ML(model=MODEL, estimator="mlr", missing="fiml"),
    TSLS(model=MODEL),
    TSLS(model=MODEL, se="hc0"),
]


def drawn(reps, n=250, p=0.1, rxx=0.5):
    levels = {"d_kappa": -0.5, "d_tau2": 0, "d_beta0": 0, "d_beta1": -0.25}
    return draw(MIPI, MIPI.condition({"n": n, "p": p, "rxx": rxx} | levels), range(reps))


def with_values(sample, values):
    return replace(
        sample, known_moments=None, make_rows=lambda: Rows(values, sample.rows(NAMES).group)
    )


def assert_identical(first, second):
    assert first.columns().keys() == second.columns().keys()
    for key, column in first.columns().items():
        np.testing.assert_array_equal(column, second.columns()[key], key)


@pytest.mark.parametrize(
    "method",
    [
        *METHODS,
        TSLS(model=MODEL, wald={"joint": ["d_tau2", "d_beta0", "d_beta1"]}),
        ML(model="f =~ x1 + x2 + x3; f ~ y", estimator="mlr", missing="fiml", indices=INDICES),
        ML(
            model="f =~ x1 + x2 + x3; f ~ y",
            estimator="mlmv",
            indices=INDICES,
            compare={"metric": {"equal": "loadings"}},
        ),
    ],
)
def test_batch_matches_single_fits_to_the_bit(method):
    sample = drawn(40)
    values = sample.rows(NAMES).values.copy()
    values[np.random.default_rng(1).random(values.shape) < 0.02] = np.nan
    sample = with_values(sample, values)
    batch = method(sample)
    assert np.isfinite(batch.estimate + batch.p_value())[:, 0].mean() > 0.9  # NaN equals NaN below
    for r, single in enumerate(sample.split(1)):
        assert_identical(batch.take(slice(r, r + 1)), method(single))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_a_bad_replication_costs_its_neighbours_nothing(method):
    sample = drawn(20, p=0.5)
    values = sample.rows(NAMES).values.copy()
    clean = method(with_values(sample, values.copy()))
    values[3, :, 2] = values[3, :, 1]
    values[4, :, 3] = 1
    values[5, 125:] = np.nan
    spoilt, good = method(with_values(sample, values)), np.r_[:3, 6:20]
    assert spoilt.succeeded[good].all()
    assert not spoilt.succeeded[3:6].any()
    assert np.isnan(spoilt.estimate[3:6]).all()
    assert_identical(spoilt.take(good), clean.take(good))


@pytest.mark.parametrize("method", METHODS)
@given(
    st.lists(st.sampled_from([1e-4, 0.3, -1, 100, 1e6]), min_size=4, max_size=4),
    st.lists(st.sampled_from([0, -7, 1000]), min_size=4, max_size=4),
)
def test_units_and_origins_change_no_test(method, scales, shifts):
    sample = drawn(4, p=0.3)
    values = sample.rows(NAMES).values
    shifts[0] = 0  # the marker's origin is the latent variable's, at which intercepts are compared
    before, after = (
        method(with_values(sample, values)),
        method(with_values(sample, (values + shifts) * scales)),
    )
    assert_close(after.p_value(), before.p_value(), atol=1e-4)
    for name, test in before.tests.items():
        assert_close(after.tests[name].statistic, test.statistic, atol=1e-4)


@pytest.mark.parametrize("method", [ML(model=MODEL), TSLS(model=MODEL)])
def test_population_moments_recover_truth(method):
    generator = MIPI.built_population.at(drawn(1).values)
    estimates = method(Sample(NAMES, generator.groups, known_moments=generator.normal))
    assert_close(estimates.estimate[0], [0, 0, -0.25], atol=1e-6)


def test_hard_samples_nearly_always_converge():
    statuses = ML(model=MODEL)(drawn(5000)).status
    assert (statuses > Status.IMPROPER).mean() < 0.005
    assert 0.001 < (statuses == Status.IMPROPER).mean() < 0.1


def test_too_few_iterations_are_a_counted_failure():
    assert (ML(model=MODEL, max_iterations=1)(drawn(20)).status == Status.NOT_CONVERGED).all()


def test_a_correlation_beyond_one_is_improper():
    s = np.array([[1, 0.3, 0.4, 0.4], [0.3, 1, 0.4, 0.4], [0.4, 0.4, 1, 0.3], [0.4, 0.4, 0.3, 1]])
    sample = Sample(
        NAMES, known_moments=Moments(np.array([[200.0]]), np.zeros((1, 1, 4)), s[None, None])
    )
    assert ML(model="f =~ x1 + x2; h =~ x3 + y")(sample).status[0] == Status.IMPROPER


def equations_by_rows(data):
    """The three equations of the MI&PI model, with the textbook's matrices."""
    g, x1, x2, x3, y = data[["G", "X1", "X2", "X3", "Y"]].to_numpy().T
    one = np.ones_like(g)
    for outcome, z, (a, b) in [
        (x2, [one, g, x1], (x3, y)),
        (x3, [one, x1], (x2, y)),
        (y, [one, g, x1, x1 * g], (x2, x3)),
    ]:
        z, v = np.column_stack(z), np.column_stack([one, g, a, b, a * g, b * g])
        p = np.linalg.solve(v.T @ v, v.T @ z)
        h = np.linalg.inv(z.T @ v @ p)
        yield v, p, h, outcome - z @ h @ p.T @ v.T @ outcome


def test_groupwise_errors_and_calibrated_j_match_their_formulas():
    reference = case("paper_hard")
    ours = TSLS(model=reference.model)(reference.sample)
    members = [reference.data.G.to_numpy() == g for g in (0, 1)]
    equations = list(equations_by_rows(reference.data))

    v, p, h, u = equations[2]
    dfs = np.array([m.sum() - np.trace(h @ p.T @ v[m].T @ v[m] @ p) for m in members])
    terms = np.array([u[m] @ u[m] * (h @ p.T @ v[m].T @ v[m] @ p @ h)[3, 3] for m in members]) / dfs
    assert ours.se[0, 2] == pytest.approx(np.sqrt(terms.sum()), rel=1e-9)
    assert ours.df[0, 2] == pytest.approx(terms.sum() ** 2 / (terms**2 / dfs).sum(), rel=1e-9)

    # Two-step GMM, whose weight is the inverse of the sum of s2_g (V'V)_g.
    weight = np.linalg.inv(
        sum(u[m] @ u[m] / df * v[m].T @ v[m] for m, df in zip(members, dfs, strict=True))
    )
    pulled = weight @ v.T @ v @ p
    least = weight - pulled @ np.linalg.solve(p.T @ v.T @ v @ pulled, pulled.T)
    assert ours.tests["sargan_Y"].statistic[0] == pytest.approx(u @ v @ least @ v.T @ u, rel=1e-9)

    def omega(j, k):
        (vj, *_, uj), (vk, *_, uk) = equations[j], equations[k]
        return sum(
            (
                vj[m].T @ vk[m] * (uj[m] @ uk[m])
                + (j != k) * np.outer(vj[m].T @ uk[m], vk[m].T @ uj[m])
            )
            / m.sum()
            for m in members
        )

    q = linalg.block_diag(
        *[(np.linalg.inv(v.T @ v) - p @ h @ p.T) / (u**2).mean() for v, p, h, u in equations]
    )
    product = q @ np.block([[omega(j, k) for k in range(3)] for j in range(3)])
    e, half_variance = np.trace(product), np.trace(product @ product)
    assert ours.tests["j"].df[0] == pytest.approx(e**2 / half_variance, rel=1e-9)
    scaled = reference.expected["tsls"]["total"]["sargan"] * e / half_variance
    assert ours.tests["j"].statistic[0] == pytest.approx(scaled, rel=1e-7)


@pytest.mark.parametrize("se", ["groupwise", "hc0"])
def test_errors_across_equations_match_the_spread(se):
    method = TSLS(
        model=MODEL + "both := d_tau2 + d_beta0\nratio := l2 / l3",
        estimands=["both", "ratio"],
        se=se,
    )
    estimates = method(drawn(2000, n=2000, p=0.5))
    ratio = np.sqrt((estimates.se**2).mean(axis=0)) / estimates.estimate.std(axis=0)
    assert_close(ratio, 1, atol=4 / np.sqrt(2 * 2000))  # four Monte Carlo errors


def test_likelihood_ratio_and_wald_tests_hold_their_level():
    rival = {"model": MODEL.replace("c(t0, t1)", "t0").replace("t1 - t0", "0")}
    method = ML(
        model=MODEL, compare={"lr": rival}, wald={"joint": ["d_tau2", "d_beta0"]}, indices="rmsea"
    )
    estimates = method(drawn(4000, n=2000, p=0.5))
    for name, df in (("lr", 1), ("joint", 2), ("chisq", 7)):
        assert estimates.tests[name].df[0] == df
        rate = (estimates.tests[name].p_value() < 0.05).mean()
        assert rate == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / 4000))
    assert estimates.names[-2:] == ("rmsea", "lr.d_rmsea")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (ML(model="f =~ x1 + x2"), "not identified: it has 12 free parameters"),
        (ML(model="f =~ NA*x1 + x2 + x3 + y"), "not identified: no data could tell"),
        (ML(model="f =~ x1 + x2 + x3 + y; f ~ 1"), "not identified"),
        (
            ML(
                model=MODEL,
                compare={"other": {"model": "f =~ x1 + x2; h =~ x3 + y; f ~~ 0.1*h; f ~~ 1*f"}},
            ),
            "not .*nested",
        ),
        (ML(model=MODEL, estimands="d_tau"), "did you mean 'd_tau2'"),
        (TSLS(model="f =~ x1 + x2"), "equation of x2 has too few instruments"),
        (TSLS(model="f =~ NA*x1 + x2 + x3; f ~~ 1*f"), "needs a marker for 'f'"),
        (TSLS(model="f =~ x1 + a*x2 + a*x3 + y"), "cannot share 'a'"),
        (TSLS(model="f =~ x1 + x2 + x3; x2 ~ c(s, t)*1; d := t - s"), "markers' intercepts"),
        (TSLS(model=MODEL, estimands="y~~y"), "does not estimate variances"),
        (TSLS(model=MODEL, instruments={"y": "y"}), "its own instrument"),
        (TSLS(model=MODEL, instruments={"y": "x4"}), "instruments.y: unknown variable"),
    ],
)
def test_a_model_that_cannot_be_estimated_is_refused(method, message):
    with pytest.raises(InputError, match=message):
        method.estimands_in(MIPI.built_population.at(drawn(1).values), {})


def test_a_weak_marker_fits_as_well_as_a_strong_one():
    population = (
        "f =~ 0.15*w + 1*x1 + 1*x2 + 1*x3; f ~~ 1*f; w ~~ 1*w; x1 ~~ 1*x1; x2 ~~ 1*x2; x3 ~~ 1*x3"
    )
    weak, strong = ML(model="f =~ w + x1 + x2 + x3"), ML(model="f =~ x1 + x2 + x3 + w")
    design = Design(
        seed=1, replications=1, population={"size": 60, "model": population}, methods={"ml": weak}
    )
    sample = draw(design, design.conditions()[0], range(500))
    ours, theirs = (method(sample).tests["chisq"].statistic for method in (weak, strong))
    assert np.isnan(ours).mean() < 0.05
    assert np.isnan(theirs).mean() < 0.05
    both = ~np.isnan(ours + theirs)
    assert (ours <= theirs + 1e-5)[both].all()  # it may be better: a sample can have two peaks


@pytest.mark.parametrize("method", METHODS)
def test_a_joint_test_survives_large_means_and_redundant_lines(method):
    sample = drawn(4, p=0.3)
    lines = ("d_tau2", "d_beta0", "d_beta1")
    plain = method.model_copy(update={"wald": {"joint": lines}})
    padded = method.model_copy(
        update={"model": MODEL + "both := d_tau2 - d_beta1", "wald": {"joint": (*lines, "both")}}
    )
    shifted = with_values(sample, sample.rows(NAMES).values + np.array([1e4, 1e4, 1e4, 0]))
    expected = plain(sample).tests["joint"]
    for found in (plain(shifted).tests["joint"], padded(sample).tests["joint"]):
        assert (found.df == 3).all()
        assert_close(found.statistic, expected.statistic, rtol=1e-3)


def test_exceptions_without_equalities_are_refused():
    with pytest.raises(InputError, match="exceptions to `equal`"):
        ML(model=MODEL, partial="x2~1")


@pytest.mark.parametrize("estimator", ["mlm", "mlmv", "mlr"])
def test_a_sandwich_loses_only_the_square_of_large_means(estimator):
    """With means of 1e5 SDs, that leaves five digits. Their fourth power would leave none."""
    sample, joint = drawn(8, p=0.3), {"joint": ("d_tau2", "d_beta0", "d_beta1")}
    method = ML(model=MODEL, estimator=estimator, information="observed", wald=joint)
    shifted = with_values(sample, sample.rows(NAMES).values + np.array([1e5, 1e5, 1e5, 0]))
    for name, expected in method(sample).tests.items():
        assert_close(method(shifted).tests[name].statistic, expected.statistic, rtol=1e-3)
