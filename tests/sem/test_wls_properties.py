"""What least squares must satisfy for any data, and what it says about bad ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import simstudy
from sem_cases import sample_of
from simstudy import WLS, InputError, Status
from simstudy.core.sample import Rows, Sample
from simstudy.sem.objective import slots
from simstudy.sem.wls.optimum import evaluate
from support import DATA

ROWS = pd.read_csv(DATA / "least_squares/data.csv")
POOLED = ROWS.drop(columns="G")
ITEMS = [name for name in ROWS if name[0] in "pbtr"]
ONE = "f =~ p1 + p2 + p3 + p4"
CHAIN = "p1 ~ x1 + x2; b1 ~ p1; p5 ~ b1 + p1; y ~ p5 + x1"
LOOP = "p1 ~ c2 + x1; c2 ~ p1 + x2; b1 ~ p1; p5 ~ b1"
INVARIANT = {"equal": ["thresholds", "loadings"]}


def method_for(model, data=ROWS, items=ITEMS, **options):
    method = WLS(model=model, **options)
    return method.knowing({name: data[name].to_numpy(float) for name in method.items(items)})


def fit(model, data=POOLED, levels_of=None, **options):
    known = data if levels_of is None else levels_of
    sample = sample_of(data, "G", ["a", "b", "c"]) if "G" in data else sample_of(data)
    return method_for(model, known, **options)(sample)


def polychoric_by_quadrature(x, y):
    table = pd.crosstab(x, y).to_numpy()
    h, k = (stats.norm.ppf(np.r_[0, table.sum(a).cumsum()] / len(x)).clip(-9, 9) for a in (1, 0))

    def deviance(rho):
        def row(share):
            z = h[:-1] + share * np.diff(h)
            below = stats.norm._cdf((k - rho * z[:, None]) / np.sqrt(1 - rho**2))
            return np.diff(below) * (stats.norm._pdf(z) * np.diff(h))[:, None]

        cells = integrate.fixed_quad(lambda t: np.dstack([*map(row, t)]), 0, 1, n=400)[0]
        return -(table * np.log(cells + 1e-300))[table > 0].sum()

    near = np.corrcoef(x, y)[0, 1]
    bounds = sorted([near - np.sign(near) * 0.1, np.sign(near) * 0.999])
    return optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-9}).x


@pytest.mark.parametrize("rho", [-0.998, -0.5, 0.1, 0.75, 0.93, 0.99, 0.9985])
def test_polychorics_maximise_the_likelihood_at_any_size(rho):
    z = np.random.default_rng(1).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 20_000)
    cuts = np.array([-1.5, -0.3, 0.8])
    x, y = np.searchsorted(cuts, z[:, 0]), np.searchsorted(np.sort(np.sign(rho) * cuts), z[:, 1])
    found = fit("p1 ~~ p2", pd.DataFrame({"p1": x, "p2": y}), estimands="p1~~p2")
    assert found.estimate[0, 0] == pytest.approx(polychoric_by_quadrature(x, y), abs=1e-6)
    assert abs(found.estimate[0, 0] - rho) < 4 * found.se[0, 0]


@pytest.mark.parametrize("model", [CHAIN, LOOP, f"{ONE} + c1; f ~ x1; p1 ~~ p2"])
@pytest.mark.parametrize("parameterization", ["delta", "theta"])
def test_derivatives_match_finite_differences(model, parameterization):
    method = method_for(model, parameterization=parameterization, equal=["thresholds"])
    solved = method.solve(sample_of(ROWS, "G", ["a", "b", "c"]), ())
    table, at = solved.table, slots(solved.table)
    theta = solved.theta + np.random.default_rng(0).normal(0, 0.01, solved.theta.shape)
    steps = 1e-6 * np.vstack([np.eye(table.size), -np.eye(table.size)])
    data = solved.problem.data
    up, down = np.split(evaluate(table, data.take([0] * len(steps)), theta + steps).value, 2)
    gradient = np.bincount(at[at >= 0], evaluate(table, data, theta).gradient[0][at >= 0])
    assert gradient == pytest.approx((up - down).sum(axis=1) / 2e-6, abs=1e-4, rel=1e-5)


@pytest.mark.parametrize("model", [CHAIN, LOOP, f"{ONE} + b1"])
def test_delta_and_theta_are_one_model(model):
    paths = [f"std({name})" for name in method_for(model).table(1).own_names if "|" not in name]
    delta, theta = (fit(model, parameterization=p, estimands=paths) for p in ("delta", "theta"))
    assert delta.status[0] == theta.status[0] == Status.OK
    assert delta.tests["chisq"].statistic == pytest.approx(theta.tests["chisq"].statistic, abs=1e-4)
    assert delta.estimate == pytest.approx(theta.estimate, abs=1e-5)
    assert delta.se == pytest.approx(theta.se, rel=1e-3, abs=1e-8)


def test_one_equation_is_a_probit_regression():
    from statsmodels.api import Probit, add_constant

    expected = Probit(ROWS.b1 - 1, add_constant(ROWS[["x1", "x2"]])).fit(disp=0).params
    found = fit("b1 ~ x1 + x2", estimands=["b1|t1", "b1~x1", "b1~x2"])
    assert found.estimate[0] == pytest.approx(expected * [-1, 1, 1], abs=1e-6)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (f"{ONE} + b1", INVARIANT | {"indices": "cfi", "compare": {"free": {"equal": []}}}),
        ("f =~ p1m + p2m + b1m + c2m; f ~ x1m", {"missing": "pairwise", "indices": "srmr"}),
        (f"{ONE} + c1", {"estimator": "wls"}),
        ("f =~ c1 + c2 + c3 + c4", {"estimator": "uls", "equal": "loadings"}),
    ],
)
def test_batch_matches_single_fits(model, options):
    rng, method = np.random.default_rng(2), method_for(model, **options)
    values = POOLED.to_numpy(float)[rng.integers(len(ROWS), size=(19, 700))]
    group = rng.integers(-1, 2, size=(19, 700))
    sample = Sample(tuple(POOLED), ("a", "b"), range(19), None, lambda: Rows(values, group))
    together = method(sample).columns()
    assert np.isfinite(together["test_statistic:chisq"]).all()
    for r in 0, 17:
        for name, column in method(sample.split(1)[r]).columns().items():
            np.testing.assert_array_equal(column[0], together[name][r], name)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(-3, 3), st.floats(-1e3, 1e3), st.permutations(["p2", "c1", "b1", "p3"]))
def test_units_and_the_order_of_variables_change_nothing(power, shift, order):
    model = "f =~ p1 + {}; f ~ x1".format
    moved = POOLED.assign(c1=(ROWS.c1 + shift) * 10.0**power, x1=ROWS.x1 / 10.0**power, p2=-ROWS.p2)
    names = ["std(f=~c1)", "std(f~x1)"]
    first = fit(model("p2 + c1 + b1 + p3"), estimands=names)
    second = fit(model(" + ".join(order)), moved, estimands=names)
    assert second.estimate == pytest.approx(first.estimate, abs=1e-5)
    assert second.se == pytest.approx(first.se, rel=1e-4)
    assert second.tests["chisq"].statistic == pytest.approx(
        first.tests["chisq"].statistic, abs=1e-3
    )


@pytest.mark.parametrize("model", [f"{ONE} + b1", f"{ONE} + c1; f ~ x1"])
@pytest.mark.parametrize("estimator", ["wlsmv", "wls"])
def test_one_group_may_lack_categories(model, estimator):
    data = POOLED.assign(p1=ROWS.p1.clip(2), p2=ROWS.p2.replace(2, 3), p4=ROWS.p4.clip(None, 2))
    found = fit(model, data, ROWS, estimator=estimator)
    expected = fit(model, data, estimator=estimator)
    assert found.status[0] == Status.IMPROPER and "p1, p2, p4" in found.warnings[0]
    is_absent = np.isnan(found.estimate[0])
    assert np.compress(is_absent, found.names).tolist() == ["p1|t1", "p2|t2", "p4|t2"]
    assert np.isnan(found.se[0, is_absent]).all()
    assert found.estimate[0, ~is_absent] == pytest.approx(expected.estimate[0], abs=1e-6)
    assert found.se[0, ~is_absent] == pytest.approx(expected.se[0], rel=1e-5)
    assert found.tests["chisq"].statistic == pytest.approx(expected.tests["chisq"].statistic)


@pytest.mark.parametrize(
    ("model", "data", "options", "status"),
    [
        (ONE, ROWS.assign(p1=ROWS.p1.clip(1 + (ROWS.G == "b"))), {}, Status.TOO_FEW_CATEGORIES),
        (f"{ONE}; p1 | -1*t1", POOLED.assign(p1=ROWS.p1.clip(2)), {}, Status.TOO_FEW_CATEGORIES),
        (ONE, POOLED.assign(p2=3), {}, Status.CONSTANT_SCORE),
        (f"{ONE} + c1", POOLED.assign(c1=0.1), {}, Status.CONSTANT_SCORE),
        ("f =~ c1 + c2 + c3", POOLED.assign(c1=0.1), {}, Status.CONSTANT_SCORE),
        (ONE, POOLED.assign(p2=ROWS.p1.clip(None, 4)), {}, Status.IMPROPER),
        (f"{ONE} + b1; f ~ x1", POOLED.assign(x1=ROWS.b1 + ROWS.x1 / 99), {}, Status.SEPARATED),
        (f"{ONE}; f ~ x1 + x2", POOLED.assign(x2=1), {}, Status.SINGULAR),
        (f"{ONE} + b1", POOLED[:22], {"estimator": "wls"}, Status.SINGULAR),
        (
            ONE,
            POOLED.assign(p1=ROWS.p1[:400], p2=ROWS.p2[400:]),
            {"missing": "pairwise"},
            Status.SINGULAR,
        ),
    ],
)
def test_bad_data_get_a_status(model, data, options, status):
    found = fit(model, data, ROWS, indices=["cfi", "srmr"], **options)
    assert found.status[0] == status
    assert np.isnan(found.estimate[0, 0]) == (status != Status.IMPROPER)


@pytest.mark.filterwarnings("ignore:.*has the status")
@pytest.mark.parametrize(
    ("changed", "note"),
    [
        ({"b2": np.maximum(ROWS.b1, ROWS.b2)}, "empty cell.*b1 with b2 in group a"),
        (
            {"p4": ROWS.p4.where(ROWS.G != "c", ROWS.p2.clip(1, 3))},
            "1 or -1.*p2 with p4 in group c",
        ),
    ],
)
def test_notes_name_the_items_and_the_group(changed, note):
    data = ROWS.assign(**changed)
    fitted = simstudy.fit(data, "f =~ b1 + b2 + p2 + p4", method="wls", group="G", ordered="all")
    assert pd.Series(fitted.notes).str.contains(note).any()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (f"{ONE} + c1", {"ordered": "all"}, "'c1' looks continuous"),
        (ONE, {"ordered": "all", "estimator": "gls"}, "GLS is for continuous"),
        ("f =~ c1 + c2 + c3", {"missing": "pairwise"}, "needs some ordered variable"),
        (f"{ONE}; p1 ~*~ NA*p1", {}, "not identified.*p1"),
        (f"{ONE}; p2 ~ 1", {"ordered": "all"}, "not identified.*p2"),
        (f"{ONE}; p1 ~~ NA*p1", {"ordered": "all", "parameterization": "theta"}, "not identified"),
    ],
)
def test_bad_models_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(POOLED, model, method="wls", **options)


@pytest.mark.parametrize(
    "larger",
    [
        f"{ONE}; f ~ x1",
        "f =~ NA*p1 + p2 + p3 + p4; f ~~ c(1, NA, NA)*f; f ~ x1; p1 ~~ p2",
    ],
)
def test_difference_test_by_blocks_is_that_by_whole_matrices(larger):
    smaller = {"model": f"{ONE}; f ~ x1", "equal": ["thresholds", "loadings", "regressions"]}
    idle = smaller | {"model": "f =~ p1 + c(a, a, a)*p2 + p3 + p4; f ~ x1; a > 0"}
    found = fit(larger, ROWS, compare={"blocks": smaller, "whole": idle}, **INVARIANT).tests
    assert found["blocks"].statistic == pytest.approx(found["whole"].statistic, rel=1e-5)


def test_pairwise_deletion_counts_rows_that_lack_a_covariate():
    found = fit("f =~ p1m + p2m + p4m; f ~ x1m", missing="pairwise")
    lost = ROWS.x1m.isna() | ROWS[["p1m", "p2m", "p4m"]].isna().all(axis=1)
    assert found.rows_left_out[0] == lost.sum()


@pytest.mark.filterwarnings("ignore:.*has the status")
def test_two_values_are_not_called_constant():
    fitted = simstudy.fit(POOLED, f"{ONE} + b1", method="wls", ordered=["p1", "p2", "p3", "p4"])
    assert fitted.status == "singular"
    assert pd.Series(fitted.notes).str.contains("only two values must be ordered.*: b1").any()


def test_rivals_must_be_nested():
    larger = f"{ONE} + b1 + b2; p1 ~~ p2; p3 ~~ p4"
    method = method_for(f"{ONE} + b1 + b2; b1 ~~ b2", compare={"other": {"model": larger}})
    with pytest.raises(InputError, match="not nested"):
        method.check(method.table(1))


def test_flora_and_curran_are_reproduced(tmp_path):
    summary = simstudy.run(
        "flora-curran", tmp_path / "out", only={"n": [100]}, workers=1, progress=False
    )
    comparison = simstudy.compare(summary)
    assert len(comparison.frame) == 19
    assert comparison.agrees, comparison.verdict
