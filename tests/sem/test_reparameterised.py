"""Correct models, written in other units than their populations: the truth is what a fit finds."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import Design
from simstudy.design.estimands import estimands_at
from simstudy.execution.simulate import simulate

HUGE = 10**8
ITEMS = 4


def by_group(values):
    return f"c({', '.join(repr(float(value)) for value in values)})"


def population_text(loadings, rng, mixes, origins, vary):
    """Items on latent variables f, with a covariate and an outcome, rewritten for B f + c."""
    (groups, p, k), lines = loadings.shape, []
    latent = [f"f{j}" for j in range(k)]
    root = rng.normal(size=(groups, k, k)) / 4 + np.eye(k)
    inverse = np.linalg.inv(mixes)
    slopes = np.concatenate([loadings, rng.uniform(-1, 1, (groups, 1, k))], axis=1) @ inverse
    intercepts = rng.normal(size=(groups if vary else 1, p + 1)) * (vary is not None)
    intercepts = intercepts - (slopes @ origins[..., None])[..., 0]
    means = (mixes @ rng.normal(size=(groups, k, 1)))[..., 0] + origins
    effects, covariances = mixes @ rng.uniform(-0.5, 0.5, (groups, k, 1)), mixes @ root
    covariances = covariances @ covariances.mT
    for i, name in enumerate([*(f"x{i}" for i in range(p)), "y"]):
        lines += [f"{f} =~ {by_group(slopes[:, i, j])}*{name}" for j, f in enumerate(latent)]
        lines += [f"{name} ~ {by_group(intercepts[:, i])}*1"]
        lines += [f"{name} ~~ {by_group(rng.uniform(0.2, 0.6, groups))}*{name}"]
    for j, f in enumerate(latent):
        lines += [f"{f} ~ {by_group(means[:, j])}*1 + {by_group(effects[:, j, 0])}*z"]
        lines += [f"{f} ~~ {by_group(covariances[:, j, i])}*f{i}" for i in range(j + 1)]
    return "\n".join([*lines, "z ~~ 2*z; z ~ 1*1"])


def new_units(rng, groups, k, each_group, mixing):
    """Random scales, signs, origins and, if `mixing`, linear mixes."""
    count = groups if each_group else 1
    scales = rng.uniform(0.3, 3, (count, k, 1)) * rng.choice([-1, 1], (count, k, 1))
    mixes = scales * (np.eye(k) + mixing * rng.uniform(-0.4, 0.4, (count, k, k)))
    origins = rng.normal(size=(count, k))
    return np.broadcast_to(mixes, (groups, k, k)), np.broadcast_to(origins, (groups, k))


def structure(k):
    latent = [f"f{j}" for j in range(k)]
    lines = [f"y ~ {' + '.join(latent)}", *(f"{f} ~ z" for f in latent)]
    return lines + [f"f{j} ~~ f{i}" for j in range(k) for i in range(j)]


def anchored(value, groups, anchor):
    """A modifier that fixes a parameter in the `anchor` group, or in all if that is None."""
    return f"c({', '.join(str(value) if anchor in (None, g) else 'NA' for g in range(groups))})"


def assert_truth_is_found(population, lines, groups):
    design = Design(
        seed=1,
        replications=1,
        population={"model": population, "groups": {f"g{g}": HUGE for g in range(groups)}},
        methods={"ml": {"model": "\n".join(lines), "meanstructure": True}},
    )
    [condition] = design.conditions()
    aims = estimands_at(design, condition)["ml"]
    found = simulate(design, condition, range(1))["ml"]
    assert {name: aim.doubt for name, aim in aims.items() if aim.doubt} == {}
    assert aims["chisq"].true == 0
    errors = (found.estimate[0] - [aims[name].true for name in found.names]) / found.se[0]
    assert found.succeeded[0]
    assert [name for name, z in zip(found.names, errors, strict=True) if not abs(z) < 5.5] == []


shapes = {"seed": st.integers(0, 10**6), "groups": st.integers(1, 3), "mixing": st.booleans()}


@settings(max_examples=150)
@given(k=st.integers(1, 3), invariant=st.booleans(), **shapes)
def test_factor_models(seed, groups, k, invariant, mixing):
    rng = np.random.default_rng(seed)
    shape = 1 if invariant else groups, k * ITEMS, 1
    loadings = rng.uniform(0.5, 1.2, shape) * rng.choice([-1, 1], shape)
    loadings = loadings * np.repeat(np.eye(k), ITEMS, axis=0) + np.zeros((groups, 1, 1))
    units = new_units(rng, groups, k, not invariant, mixing)
    lines = structure(k)
    for j in range(k):
        items = [f"x{i}" for i in range(j * ITEMS, (j + 1) * ITEMS)]
        marker = rng.choice([*items, None, None])
        centred = rng.choice([*items, None, None])
        for item in items:
            loading = rng.choice([1, -2, 0.5]) if item == marker else "NA"
            intercept = rng.choice([0, 3]) if item == centred else "NA"
            lines += [f"f{j} =~ {loading}*{item}", f"{item} ~ {intercept}*1"]
            if invariant:
                lines += [f"f{j} =~ l{item}*{item}", f"{item} ~ t{item}*1"]
        scale, origin = rng.integers(groups, size=2) if invariant else (None, None)
        variance = "NA" if marker else anchored(rng.choice([1, 4]), groups, scale)
        mean = "NA" if centred else anchored(5 if marker else 0, groups, origin)
        lines += [f"f{j} ~~ {variance}*f{j}", f"f{j} ~ {mean}*1"]
    assert_truth_is_found(population_text(loadings, rng, *units, not invariant), lines, groups)


@settings(max_examples=60)
@given(k=st.integers(2, 3), shift=st.integers(-6, 2), unit=st.sampled_from([1, -1, 0.5]), **shapes)
def test_growth_models(seed, groups, k, shift, unit, mixing):
    rng, time = np.random.default_rng(seed), np.arange(6.0)
    loadings = time[:, None] ** np.arange(k) / 5.0 ** np.arange(k) + np.zeros((groups, 1, 1))
    units = new_units(rng, groups, k, True, mixing)
    lines = structure(k) + [f"f{j} ~ 1" for j in range(k)]
    for i, t in enumerate((time + shift) * unit / 4):
        lines += [f"x{i} ~ 0*1", *(f"f{j} =~ {t**j}*x{i}" for j in range(k))]
    assert_truth_is_found(population_text(loadings, rng, *units, None), lines, groups)


@settings(max_examples=60)
@given(k=st.integers(2, 3), orthogonal=st.booleans(), **shapes)
def test_unrestricted_factor_models(seed, groups, k, orthogonal, mixing):
    """Every item loads on every latent variable, but for the zeros that decide the rotation."""
    rng = np.random.default_rng(seed)
    loadings = np.tile(np.eye(k), (groups, ITEMS, 1)) + rng.uniform(-0.2, 0.2, (k * ITEMS, k))
    units = new_units(rng, groups, k, True, mixing)
    lines = structure(k)
    for j in range(k):
        zeros = range(j) if orthogonal else {*range(k)} - {j}
        lines += [f"f{j} =~ NA*x{j}", f"f{j} ~~ 1*f{j}"]
        lines += [f"f{j} =~ {0 if i in zeros else 'NA'}*x{i}" for i in range(k * ITEMS)]
        lines += [f"f{j} ~~ 0*f{i}" for i in range(j * orthogonal)]
    assert_truth_is_found(population_text(loadings, rng, *units, True), lines, groups)
