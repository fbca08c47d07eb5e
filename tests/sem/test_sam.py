"""SAM and factor scores against lavaan, against ML where both are exact, and in a study."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simstudy
from sem_cases import sample_of
from simstudy import OLS, Design, InputError, Sample, Status
from simstudy.core.sample import Moments, Rows
from simstudy.sem.generic import generic_point
from simstudy.sem.sam import SAM
from support import DATA, assert_close

ROWS = pd.read_csv(DATA / "sem_sam/data.csv")
EXPECTED = json.loads((DATA / "sem_sam/expected.json").read_text())
OPTIONS = {"mm.list": "measurement", "group.equal": "equal", "group.partial": "partial"}
F, H, K = "f =~ x1 + x2 + x3 + x4\n", "h =~ x5 + x6 + x7 + x8\n", "k =~ x9 + x10 + x11 + x12\n"
SCALAR = ("loadings", "intercepts")

# lavaan's default errors are those of a second step that sees every indicator. They are the local
# estimator's only if the structural part is saturated, and Fuller's correction is not needed.
APPROXIMATE = {"full_mediation", "observed_mediator", "equal_slopes", "nearly_collinear"}
# They also take the blocks' intercepts to be independent, which overstates those of latent means.
WITH_LATENT_MEANS = {"scalar", "partial", "equal_regressions"}


def fitted(name, data=None, **options):
    case = EXPECTED["sam"][name]
    options |= {OPTIONS.get(key, key): value for key, value in dict(case["options"]).items()}
    if data is None:
        data = ROWS[case["rows"][0] - 1 : case["rows"][1]]
    else:
        options.pop("group", None)
    fit = simstudy.fit(data, case["model"], "sam", **options)
    assert fit.status == "ok"
    both = pd.concat([fit.parameters, fit.estimates])
    return fit, both[~both.index.duplicated()].loc[list(case["estimate"])]


@pytest.mark.parametrize("name", EXPECTED["sam"])
def test_estimates_errors_and_tests_match_lavaan(name):
    case, (fit, ours) = EXPECTED["sam"][name], fitted(name)
    # In `partial`, lavaan frees the first group's intercept for the second step, and reports 0.
    gaps = (ours.estimate - pd.Series(case["estimate"])) / ours.se
    assert_close(gaps, 0, atol=0.01 if name == "partial" else 1e-4)
    assert_close(fit.tests.statistic.filter(like="chisq"), case["chisq"], rtol=1e-5)
    if name not in WITH_LATENT_MEANS:
        assert_close(ours.se, list(case["se"].values()), rtol=0.01 if name in APPROXIMATE else 1e-4)


@pytest.mark.parametrize("name", [name for name in EXPECTED["sam"] if name != "nearly_collinear"])
def test_errors_match_lavaans_delta_method_where_the_model_fits_exactly(name):
    exact = EXPECTED["sam"][name]["exact"]
    groups = [
        {"n": n, "means": means, "covariances": covariances, "variables": exact["variables"]}
        for n, means, covariances in zip(
            *map(exact.get, ("n", "means", "covariances")), strict=True
        )
    ]
    ours = fitted(
        name, dict(zip("abc", groups, strict=True)) if groups[1:] else groups[0], divisor="n"
    )
    assert_close(ours[1].se, list(exact["se"].values()), rtol=1e-4)


OTHER_UNITS = {
    "covariate": (1, {"model": F + H + "f ~ z1; h ~ f; y ~ h", "meanstructure": True}),
    "std_lv": (1, {"model": F + H + "h ~ f + z1", "std_lv": True, "meanstructure": True}),
    "scalar": (2, {"model": F + "f ~ z1; y ~ f", "equal": SCALAR, "std_lv": True}),
    "configural": (2, {"model": F + "f ~ z1"}),
    "cross_loading": (2, {"model": F + H + "h =~ x4; f + h ~ z1", "equal": SCALAR}),
    "second_order": (1, {"model": F + H + K + "g =~ f + h + k; g ~ z1; x1 ~ 1", "std_lv": True}),
    "growth": (
        1,
        {"model": "i =~ 1*a + 1*b + 1*c; s =~ 1*b + 2*c + 0*a; i + s ~ z", "defaults": "growth"},
    ),
}


@pytest.mark.parametrize(("groups", "options"), OTHER_UNITS.values(), ids=OTHER_UNITS)
def test_exact_moments_give_the_models_parameters_and_the_delta_method(groups, options):
    """Also where a block must measure its factor in other units than the model's."""
    method = SAM(**options)
    table = method.table(groups)
    theta, (counts, means, sigma) = generic_point(table)
    p, names = means.shape[-1], table.free_names
    # The sampling errors of the moments are sums of these nudges, with independent weights.
    roots, nudges = np.linalg.cholesky(sigma[0]), []
    for g, i, j in np.argwhere(np.tril(np.ones((groups, p, p)))):
        nudge = np.zeros((groups, p + 1, p))
        product = np.outer(roots[g, :, i], roots[g, :, j])
        nudge[g, :p] = (product + product.T) / np.sqrt(1 + (i == j))
        nudges.append(nudge)
    for g, i in np.ndindex(groups, p):
        nudges.append(np.zeros((groups, p + 1, p)))
        nudges[-1][g, p] = roots[g, :, i]
    steps = 1e-3 * np.array([0 * nudges[0], *nudges, *-np.array(nudges)])
    moments = Moments(
        counts + 0 * steps[..., 0, 0], means + steps[:, :, p], sigma + steps[:, :, :p]
    )
    sample = Sample(table.layout.observed, tuple("ab"[:groups]), range(len(steps)), moments)
    found = method.solve(sample, ())
    assert not found.status.any()
    assert_close(found.theta[0], theta[0], atol=1e-5)
    up, down = np.split(found.theta[1:], 2)
    slopes = (up - down) / 2e-3
    covariance = method.solve(sample.split(1)[0], names).parts[0, 0]
    sd = np.sqrt(covariance.diagonal())
    assert_close((slopes.T @ slopes / counts[0, 0] - covariance) / np.outer(sd, sd), 0, atol=5e-3)


@given(st.integers(0, 99), st.floats(0.01, 100), st.floats(-100, 100))
@settings(max_examples=10, deadline=None)
def test_a_slopes_test_does_not_depend_on_the_units(seed, scale, shift):
    method = SAM(model=F + H + "h ~ b*f + z1", estimands=("b", "std(b)"), meanstructure=True)
    rows = ROWS.drop(columns="G").sample(200, random_state=seed)
    changed = rows.assign(x2=rows.x2 * scale + shift, x7=shift - rows.x7, z1=rows.z1 * scale)
    first, second = method(sample_of(rows)), method(sample_of(changed))
    assert_close([second.estimate, second.se], [first.estimate, first.se], rtol=1e-4)


@pytest.mark.parametrize(
    "method",
    [
        SAM(model="f =~ x1 + x2 + x3; h =~ x5 + x6 + x7; h ~ f + z1"),
        SAM(model=F + "y ~ f", equal=SCALAR),
        OLS(model=F + H + "h ~ f", scores="regression", se="hc0"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_batch_matches_single_fits_and_a_failure_spoils_no_neighbour(method):
    values = ROWS.drop(columns="G").to_numpy().reshape(20, 30, -1).copy()
    values[3, :, 1] = 1
    groups = ("a", "b") if method.equal else ("all",)
    rows = Rows(values, np.tile(np.arange(30) % len(groups), (20, 1)))
    sample = Sample(tuple(ROWS)[1:], groups, range(20), make_rows=lambda: rows)
    batch = method(sample)
    assert batch.status[3] == Status.SINGULAR
    assert np.isfinite(batch.se).all(axis=1).sum() >= 17
    for r, single in enumerate(map(method, sample.split(1))):
        for key, column in single.columns().items():
            np.testing.assert_array_equal(column[0], batch.columns()[key][r])


def test_intervals_cover_and_a_joint_test_holds_its_level(tmp_path):
    population = """
    f =~ 1*x1 + 0.8*x2 + 0.9*x3; h =~ 1*x5 + 0.8*x6 + 0.9*x7
    x1 ~~ 0.6*x1; x2 ~~ 0.6*x2; x3 ~~ 0.6*x3; x5 ~~ 0.6*x5; x6 ~~ 0.6*x6; x7 ~~ 0.6*x7
    f ~~ 1*f; f ~ c(0, -0.5)*1; z ~~ 1*z; z ~ 2*1; f ~~ 0.4*z; h ~ 0.7*f + 0.3*z; h ~~ 0.5*h
    """
    model = """
    f =~ x1 + x2 + x3; h =~ x5 + x6 + x7; h ~ c(b1, b2)*f + z; h ~ c(0, a)*1; f ~~ z
    d := b2 - b1
    """
    estimands = ["a", "d", "b1", "std(b1)", "h~~h", "x6~1", "f=~x2"]
    design = Design(
        seed=1,
        replications=2000,
        population={"groups": {"a": 900, "b": 600}, "model": population},
        analysis={"model": model, "estimands": estimands},
        methods={"sam": {"equal": SCALAR, "wald": {"both": ["a", "d"]}}},
    )
    frame = simstudy.run(design, tmp_path, workers=1, progress=False).frame.set_index("estimand")
    margin = 3.5 * np.sqrt(0.95 * 0.05 / 2000)
    assert_close(frame.coverage[estimands], 0.95, atol=margin)
    assert_close(frame.rejection_rate[["both", "chisq_f"]], 0.05, atol=margin)


@pytest.mark.parametrize("kind", ["regression", "bartlett"])
def test_regressions_on_factor_scores_match_lavpredict_and_lm(kind):
    def check(key, model, names, **options):
        ours = simstudy.fit(ROWS, model, "ols", scores=kind, se="pooled", **options).estimates
        theirs = np.array(EXPECTED["scores"][kind][key])[-len(names) :]
        assert_close(ours.loc[names, ["estimate", "se"]], theirs, rtol=1e-4)

    model, slopes = F + H + K + "k ~ f + h + z1; f ~~ h", ["k~f", "k~h", "k~z1"]
    check("apart", model, slopes)
    check("together", model, slopes, measurement={"all": ["f", "h", "k"]})
    names = [term + group for term in ("y~1", "y~f") for group in ("", ".g2", ".g3")]
    check("groups", F + "y ~ f", names, group="G", equal=SCALAR, partial=["x2~1", "y~1"])


def test_robust_errors_use_each_groups_own_scores():
    """Configural scores depend on no other group, so each group's regression is its own."""
    options = {"method": "ols", "scores": "bartlett", "se": "hc0", "model": F + "y ~ f"}
    together = simstudy.fit(ROWS, group="G", **options).estimates.loc["y~f.g3"]
    alone = simstudy.fit(ROWS[ROWS.G == "c"], **options).estimates.loc["y~f"]
    assert_close(together[["estimate", "se"]], alone[["estimate", "se"]], rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ x1", {}, "no latent variable"),
        ("f =~ x1 + x2; y ~ f", {}, "measurement of f is fitted by itself .* not identified"),
        (F + "x2 ~ z1", {}, "'x2~z1' joins an indicator to the structural part"),
        ("f =~ x1 + a*x2 + x3; y ~ a*f", {}, "cannot share 'a' with the structural part"),
        (F + "y ~ f", {"measurement": {"b": "ff"}}, "measurement.b: unknown factor 'ff'"),
        (F + H + "f ~ h; h ~ f", {}, "structural part .* not identified"),
        (F + "f ~ z1", {"group": "G", "equal": SCALAR, "partial": "f=~x2"}, "'x2~1' is held equal"),
        (F + "y ~ f", {"method": "ols", "measurement": {"b": "f"}}, "concerns the `scores`"),
        (
            F + "y ~ f",
            {"method": "ols", "scores": "bartlett", "composites": {"f": "x1"}},
            "excludes",
        ),
    ],
)
def test_what_cannot_be_measured_first_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(ROWS, model, **{"method": "sam"} | options)
