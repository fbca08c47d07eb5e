"""Alignment: against sirt, its standard errors, its local minima and what it refuses."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simstudy
from simstudy.core.sample import Moments, Rows, Sample
from simstudy.design.design import draw
from simstudy.execution.simulate import simulate
from simstudy.item_bias import Dif
from simstudy.item_bias.aligned_parts import AlignedParts
from simstudy.item_bias.alignment_loss import Simplicity

DATA = Path(__file__).parents[1] / "data/alignment"
EXPECTED = json.loads((DATA / "expected.json").read_text())
ITEMS = tuple(f"x{i}" for i in range(1, 7))
MODEL = "f =~ " + " + ".join(ITEMS)
POPULATION = """
f =~ (0.8 - d*(group == 2))*x1 + 0.7*x{2:6}
x{i} ~~ 0.5*x{i}  for i in 1:6
x4 ~ (1.5*d*(group == 3))*1
f ~ (0.3*(group - 1))*1
f ~~ (1 + 0.2*(group - 1))*f
"""
STRUCTURAL = """
f =~ -0.8*x1 + 0.7*x2 + 0.6*x3
h =~ 0.9*x4 + 0.7*x5 + 0.8*x6
x{i} ~~ 0.5*x{i}  for i in 1:6
x1 ~~ 0.1*x4
x2 ~ (2 + d)*1
f ~ (0.3*(group - 1))*1
f ~~ (1 + 0.2*(group - 1))*f
h ~ 0.4*f + (-0.2*(group - 1))*1
h ~~ (0.6*group)*h
y ~ (0.2*group)*h + 0.3*z
y ~~ 1*y
z ~~ 1*z
"""
STRUCTURAL_MODEL = "f =~ x1 + x2 + x3; h =~ x4 + x5 + x6; x1 ~~ x4; h ~ f; y ~ h + z"


def design(d=0.0, size=500, truth=POPULATION, population=None, **options):
    return simstudy.Design(
        seed=1,
        replications=10,
        factors={"d": [d]},
        population={"groups": 3, "size": size, "model": truth} | (population or {}),
        methods={"dif": {"model": MODEL, "strategy": "alignment"} | options},
    )


def results(study, replications):
    return simulate(study, study.conditions()[0], replications, ["dif"])["dif"]


def true_values(study, names):
    values = study.conditions()[0].values
    aims = study.built_methods["dif"].at(values, study.built_population.at(values)).estimands()
    return np.array([aims[name].true for name in names])


def sample_of(name, order=None, units=1):
    frame = pd.read_csv(DATA / f"{name}.csv")
    group = frame.g.to_numpy() - 1
    group = group if order is None else np.argsort(order)[group]
    rows = Rows(frame[list(ITEMS)].to_numpy(float)[None] * units, group[None])
    groups = tuple(map(str, range(group.max() + 1)))
    return Sample(ITEMS, groups, make_rows=lambda: rows, ordinal=ITEMS * (name == "graded"))


def latent_moments(sample):
    later = range(2, len(sample.groups) + 1)
    names = [f"{kind}.g{g}" for kind in ("f~1", "f~~f") for g in later]
    options = {"std_lv": True, "estimator": "wlsmv" if sample.ordinal else "ml"}
    found = Dif(model=MODEL, strategy="alignment", estimands=names, **options)(sample)
    return np.column_stack([[0, 1], found.estimate.reshape(2, -1)])


def findings(sample, **options):
    method = Dif(model=MODEL, strategy="alignment", **options)
    return method.find(method.units(method.fitting_method(False), len(sample.groups)), sample)


@pytest.mark.parametrize("name", ["two", "eight", "graded"])
def test_latent_means_and_variances_agree_with_sirt(name):
    ours = latent_moments(sample_of(name))
    assert ours == pytest.approx(np.array([*EXPECTED[name]["centred"].values()]), abs=1e-4)
    means, variances = np.array([[*one.values()] for one in EXPECTED[name]["sirt"]]).swapaxes(0, 1)
    # sirt's unit does not weigh the groups by size.
    assert (abs(variances / ours[1] - 1) < 0.01).all()
    # Its origin is its first group, and its means move with that choice.
    # Ours are closer to their average than they are to each other.
    assert (abs(ours[0] - means.mean(axis=0)) <= np.ptp(means, axis=0)).all()


def test_neither_the_order_of_the_groups_nor_the_units_of_items_matter():
    order, units = np.array([5, 2, 7, 0, 1, 3, 6, 4]), np.array([100, 1, -0.01, 3, 1, 1])
    plain, moved = sample_of("eight"), sample_of("eight", order, units)
    means, variances = latent_moments(plain)[:, order]
    expected = (means - means[0]) / variances[0] ** 0.5, variances / variances[0]
    assert latent_moments(moved) == pytest.approx(np.array(expected), abs=1e-5)
    first, second = findings(plain), findings(moved)
    assert second.test.statistic == pytest.approx(first.test.statistic, rel=1e-3)
    assert second.details["r2_intercept"] == pytest.approx(first.details["r2_intercept"], abs=1e-4)
    assert (order[second.details["group"].astype(int)] == first.details["group"].astype(int)).all()


@pytest.mark.parametrize("population", [{}, {"ordinal": {"thresholds": [-0.3, 0.8]}}])
def test_batch_matches_single_fits(population):
    study = design(0.3, 200, population=population, estimands=["f~1.g3", "f=~x2.g2"])
    whole, alone = results(study, range(5)), results(study, range(3, 4))
    assert whole.succeeded.all()
    assert (whole.estimate[3] == alone.estimate[0]).all()
    assert (whole.se[3] == alone.se[0]).all()


@pytest.mark.parametrize("std_lv", [False, True])
def test_every_parameter_of_a_structural_model_finds_its_true_value(std_lv):
    names = ["f~1.g3", "h~1.g2", "f~~f.g2", "h~~h.g3", "h~f.g2", "y~h.g3", "y~1.g3", "y~z.g2"]
    names += ["f=~x1.g2", "h=~x5.g3", "x2~1.g3", "x5~1.g2", "x1~~x4.g2", "std(f=~x2.g2)"]
    study = design(0, 10**7, STRUCTURAL, model=STRUCTURAL_MODEL, estimands=names, std_lv=std_lv)
    found = results(study, range(200))
    z = (found.estimate - true_values(study, names)) / found.se
    assert (abs(z.mean(axis=0)) < 4 / 200**0.5).all()
    assert (abs(z.std(axis=0) - 1) < 4 / 400**0.5).all()


@pytest.mark.parametrize("options", [{}, {"link": "probit"}])
def test_ordered_items_give_the_true_values_and_the_biased_items(options):
    names = ["f~1.g3", "f~~f.g2", "f=~x3.g2", "x2|t1.g3", "x4|t2.g3"]
    population = {"ordinal": {"thresholds": [-0.3, 0.8]}}
    clean = design(0, 5000, population=population, estimands=names, **options)
    found = results(clean, range(8))
    z = (found.estimate - true_values(clean, names)) / found.se
    assert (abs(z.mean(axis=0)) < 4 / 8**0.5).all()
    biased = results(design(0.4, 1500, population=population, alpha=0.001, **options), range(4))
    assert biased.outcomes["exact"].all()


def test_derivatives_of_the_minimum_match_finite_differences():
    rng = np.random.default_rng(1)
    point = np.array([0.7, 0])[:, None, None, None] + rng.normal(0, 0.1, (2, 1, 4, 5))
    weights, direction = np.array([[0.5, 1, 1.2, 1.3]]), rng.normal(size=point.shape)
    for has_intercepts in False, True:

        def problem(at, has_intercepts=has_intercepts):
            return Simplicity(at[0], at[1] if has_intercepts else None, weights, 0.01)

        u = problem(point).least()[0]
        of_intercepts = direction[1, ..., None] if has_intercepts else None
        moves = problem(point).changes(u, direction[0, ..., None], of_intercepts)[1]
        up, down = (problem(point + step * direction).least()[0] for step in (1e-3, -1e-3))
        assert moves.sum(axis=(2, 3)) == pytest.approx((up - down) / 2e-3, abs=0.01)


def test_no_random_start_finds_a_lower_minimum():
    rng = np.random.default_rng(2)
    shape = 40, 4, 6
    loadings = 0.7 + rng.normal(0, 0.05, shape)
    intercepts = rng.normal(0, 0.05, shape) + 0.6 * (rng.random(shape) < 0.3)
    problem = Simplicity(loadings, intercepts, np.ones(shape[:2]), 0.01)
    ours = problem.descend(problem.least()[0][None])[1]
    starts = rng.normal(0, 0.7, (50, *shape[:2]))
    assert (ours < problem.descend(starts)[1] + 1e-6).all()
    assert (ours < problem.descend(starts[:1])[1] - 0.01).any()


def test_false_positives_are_held():
    rate = results(design(size=200), range(1000)).outcomes["any_false_positive"].mean()
    assert rate < 0.05 + 3 * (0.05 * 0.95 / 1000) ** 0.5


def test_false_positives_are_held_in_many_small_groups_with_ordered_items():
    """On each group's own covariances alone, the rate is about .25."""
    truth = "f =~ (0.7 + d)*x{1:6}; f ~~ 1*f\nx{i} ~~ 0.5*x{i}  for i in 1:6"
    population = {"groups": 30, "ordinal": {"thresholds": [-0.8, 0, 0.8]}}
    found = results(design(0, 100, truth, population), range(100))
    rate = found.outcomes["any_false_positive"][found.succeeded].mean()
    assert rate < 0.05 + 3 * (0.05 * 0.95 / 100) ** 0.5


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 12), st.integers(3, 8), st.integers(0, 2**32))
def test_invariant_parameters_are_aligned_exactly(groups, items, seed):
    rng = np.random.default_rng(seed)
    t, b = rng.normal(0, 0.5, (2, 1, groups, 1))
    loadings = np.exp(t) * rng.uniform(0.3, 1, items) * rng.choice([-1, 1], items)
    for intercepts in None, rng.normal(size=items) + b * loadings:
        problem = Simplicity(loadings, intercepts, np.ones((1, groups)), 0.01)
        u, has_converged = problem.least()
        assert has_converged[0]
        if intercepts is None:
            assert u == pytest.approx((t - t.mean())[..., 0], abs=1e-4)
        assert np.ptp(problem.aligned(u), axis=1).max() < 1e-4


def test_r_squared_is_1_without_bias_and_falls_with_it():
    study = design(0.4, 10**7)
    found = findings(draw(study, study.conditions()[0], range(1)), unit="parameter")
    assert found.details["r2_loading"][0, 0] < 0.5
    assert (found.details["r2_intercept"][0, [3, 5, 9, 11]] > 0.99).all()
    assert found.details["r2_intercept"][0, 7] < 0.9
    assert list(found.details["group"][0, [0, 7]]) == ["2", "3"]


def test_bias_in_most_items_is_flagged_as_a_contradiction():
    truth = POPULATION + "x2 ~ (-0.8*(group == 2))*1"
    assert results(design(0.4, 2000, truth), range(5)).outcomes["most_flagged"].all()


def test_a_group_that_cannot_be_fitted_fails_its_replication_alone():
    study = design()
    sample = draw(study, study.conditions()[0], range(3))
    counts, means, covariances = (a.copy() for a in sample.moments(ITEMS))
    covariances[1, 2] = 1
    broken = replace(sample, variables=ITEMS, known_moments=Moments(counts, means, covariances))
    method = study.built_methods["dif"]
    found = method(broken)
    assert list(found.succeeded) == [True, False, True]
    assert (found.estimate[::2] == method(sample).estimate[::2]).all()
    assert not method(broken.split(1)[1]).succeeded[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchors": "x1"}, "anchors: alignment holds no item equal"),
        ({"test": ["loadings", "intercepts", "residuals"]}, "not residuals"),
        ({"model": "f =~ x1 + x2 + x3 + x4; h =~ x5 + x4 + x6"}, "'x4' has 2 loadings"),
        ({"model": "f =~ x1 + x2 + x3 + x4; h =~ x5 + x6"}, "3 items of 'h'"),
        ({"model": "f =~ x1 + 1*x2 + x3 + x4"}, "one fixed loading"),
        ({"model": "f =~ NA*x1 + x2 + x3 + x4; f ~~ 1*f"}, "says of 'f~~f.g2'"),
        ({"model": MODEL + "; x1 ~~ c(v, v, v)*x1"}, "says of 'x1~~x1'"),
    ],
)
def test_what_it_cannot_take_is_refused(options, message):
    method = Dif(**{"model": MODEL, "strategy": "alignment"} | options)
    with pytest.raises(simstudy.InputError, match=message):
        method.units(method.fitting_method(False), 3)


def test_deferred_covariances_are_the_delta_methods():
    rng, (reps, groups, count, k) = np.random.default_rng(1), (2, 3, 2, 4)
    roots, group = rng.normal(size=(reps, groups, k, k)), np.array([2, 0, 0, 2, 1])
    direct, shares = rng.normal(size=(reps, 5, k)), rng.normal(size=(reps, 5, count))
    of_u = rng.normal(size=(reps, groups, count, groups, k))
    slopes = np.einsum("rac,racgk->ragk", shares, of_u[:, group])
    slopes[:, np.arange(5), group] += direct
    expected = np.einsum("ragk,rgkl,rbgl->rab", slopes, roots @ roots.mT, slopes)[:, None]
    parts = AlignedParts(roots @ roots.mT, group, direct, shares, of_u)
    np.testing.assert_allclose(parts[:, :, 1, 2], expected[:, :, 1, 2])
    np.testing.assert_allclose(parts[:, :, *np.ix_(range(5), range(5))], expected)
    np.testing.assert_allclose(np.asarray(parts), expected)
