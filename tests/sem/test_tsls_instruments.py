"""2SLS with instruments from outside the model, with many instruments, and with many groups."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import simstudy
from sem_cases import sample_of
from simstudy import OLS, TSLS, Design, InputError, Sample
from simstudy.core.sample import Rows
from support import DATA, assert_close

ROWS = pd.read_csv(DATA / "sem_sam/data.csv")
EXPECTED = json.loads((DATA / "sem_sam/expected.json").read_text())["outside"]
BY_GROUP = [term + group for term in ("w~1", "w~y") for group in ("", ".g2", ".g3")]
OUTSIDE = {
    "one_group": ("w ~ 1 + y + z2; w |~ z2 + z1 + t1 + t2", ["w~1", "w~y", "w~z2"], {}),
    "marker": ("f =~ x1 + x2 + x3; y ~ f", ["y~f"], {"instruments": {"y": ["x2", "t1", "t2"]}}),
    "groups": ("w ~ y", BY_GROUP, {"instruments": {"w": ["z1", "t1"]}, "group": "G"}),
}


@pytest.mark.parametrize("name", OUTSIDE)
@pytest.mark.parametrize(("se", "key"), [("pooled", "se"), ("hc0", "hc0")])
def test_outside_instruments_match_aer(name, se, key):
    (model, names, options), theirs = OUTSIDE[name], EXPECTED[name]
    fit = simstudy.fit(ROWS, model, "2sls", se=se, **options)
    assert_close(fit.estimates.estimate[names], theirs["estimate"][-len(names) :], rtol=1e-7)
    assert_close(fit.estimates.se[names], theirs[key][-len(names) :], rtol=1e-7)
    if se == "pooled":
        assert fit.tests.statistic[f"sargan_{names[0][0]}"] == pytest.approx(theirs["sargan"])
    if name != "groups":
        assert fit.first_stage.f.iloc[-1] == pytest.approx(theirs["weak"])


def test_rows_that_lack_an_outside_instrument_are_left_out():
    holed = ROWS.assign(t1=ROWS.t1.where(ROWS.index >= 50))
    fits = [simstudy.fit(rows, "w ~ y; w |~ t1", "2sls") for rows in (holed, ROWS[50:])]
    assert fits[0].details["n"] == 550
    assert_close(fits[0].estimates.estimate, fits[1].estimates.estimate)


def test_a_study_sees_which_outside_instruments_are_valid(tmp_path):
    population = """
    x ~ 0.6*z1 + 0.6*z2 + 0.6*bad; y ~ 0.5*x; x ~~ 0.5*y; y ~~ 0.3*bad
    x ~~ 1*x; y ~~ 1*y; z1 ~~ 1*z1; z2 ~~ 1*z2; bad ~~ 1*bad
    """
    design = Design(
        seed=1,
        replications=2000,
        population={"size": 1000, "model": population},
        analysis={"model": "y ~ b*x; y ~~ x", "estimands": ["b"]},
        methods={
            "valid": {"use": "2sls", "instruments": {"y": ["z1", "z2"]}},
            "invalid": {"use": "2sls", "instruments": {"y": ["z1", "bad"]}},
        },
    )
    frame = simstudy.run(design, tmp_path, workers=1, progress=False).frame
    valid, invalid = (frame[frame.method == m].set_index("estimand") for m in design.methods)
    assert (valid.true["b"], valid.true["sargan_y"], invalid.true["sargan_y"]) == (0.5, 0, 1)
    rates = [1 - valid.coverage["b"], valid.rejection_rate["sargan_y"]]
    assert_close(rates, 0.05, atol=3.5 * np.sqrt(0.95 * 0.05 / 2000))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("w ~ y; w |~ tt1", {}, "instruments.w: unknown variable 'tt1'; did you mean 't1'"),
        ("w ~ y + x1; w |~ t1", {}, "too few instruments"),
        ("w ~ y; w |~ t1", {"instruments": {"w": "t2"}}, "the model gives them too"),
        ("f =~ x1 + x2; y ~ f; y |~ f", {}, "'f' is not an observed variable"),
        ("w ~ b*y", {"estimands": "std(b)"}, r"'std\(b\)' is standardised, but 2SLS and OLS"),
        ("w ~ b*y", {"estimands": "std(b)", "method": "ols"}, "is standardised"),
        ("f =~ x1 + x2 + x3", {"std_lv": True}, "needs a marker"),
    ],
)
def test_what_cannot_be_estimated_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.fit(ROWS, model, **{"method": "2sls"} | options)


def by_the_formulas(equations, variables):
    """Coefficients, their covariances and the calibrated J, from whole matrices of the rows."""
    x, group = np.c_[ROWS[list(variables)], np.ones(len(ROWS))], ROWS.G.factorize()[0]
    member = group[:, None] == np.arange(3)
    b, influences, u, df, bases, leftovers = [], [], [], [], [], []
    for e in equations:
        y, z = np.vecdot(x, e.outcome[group]), np.vecdot(x, e.regressors[:, group]).T
        v = x[:, [*map(variables.index, e.instruments), -1]]
        bases.append(basis := linalg.orth(np.hstack([v * m[:, None] for m in member.T])))
        influences.append(np.linalg.pinv(fitted := basis @ basis.T @ z))
        b.append(influences[-1] @ y)
        u.append(y - z @ b[-1])
        df.append((1 - np.vecdot(fitted, influences[-1].T)) @ member)
        leftovers.append(basis @ linalg.null_space(z.T @ basis))

    def covariances(vectors, scales):
        """Cov(a'u_j, b'u_k), summed over the groups."""
        total = 0
        for g, m in enumerate(member.T):
            r = [u[j][m] * scales[j][g] for j in range(len(u))]
            a = [vector[m] for vector in vectors]
            total += np.block(
                [
                    [
                        r[j] @ r[k] * a[j].T @ a[k] + (j != k) * np.outer(r[k] @ a[j], r[j] @ a[k])
                        for k in range(len(u))
                    ]
                    for j in range(len(u))
                ]
            )
        return total

    omega = covariances(leftovers, [(member.sum(axis=0) * np.mean(r**2)) ** -0.5 for r in u])
    j = sum(((r @ w) ** 2).sum() / np.mean(r**2) for r, w in zip(u, leftovers, strict=True))
    mean, half_variance = np.trace(omega), (omega**2).sum()
    covariance = covariances([f.T for f in influences], np.array(df) ** -0.5)
    return np.concatenate(b), covariance, [j * mean / half_variance, mean**2 / half_variance]


@pytest.mark.parametrize("equal", [(), ("loadings",), ("loadings", "intercepts", "regressions")])
def test_own_and_shared_coefficients_with_many_and_few_instruments_follow_the_formulas(equal):
    model = """
    f =~ x1 + x2 + x3 + x4; h =~ x5 + x6 + x7; x1 + x5 ~ 0*1; f + h ~ NA*1
    h ~ f + z1; y ~ h + c(a, a, 0)*z1 + c(0, b, c)*z2
    """
    method, sample = TSLS(model=model, equal=equal), sample_of(ROWS, "G", ["a", "b", "c"])
    table = method.table(3)
    solved = method.solve(sample, method.estimable(table))
    b, covariance, j = by_the_formulas(solved.equations, table.layout.observed)
    free = [f for equation in solved.equations for f in equation.parameters]
    at = [solved.wanted.index(f) for f in free]
    assert_close(solved.theta[0, free], b, rtol=1e-8)
    assert_close(solved.parts[0].sum(axis=0)[np.ix_(at, at)], covariance, atol=1e-10)
    assert_close(solved.parts.sum(axis=1)[0][np.ix_(at, at)], covariance, atol=1e-10)
    se = solved.estimates([table.free_names[f] for f in free]).se[0]
    assert_close(se**2, covariance.diagonal(), rtol=1e-8)
    assert_close(np.ravel(solved.tests["j"][:2]), j, rtol=1e-8)


def test_a_batch_of_many_groups_matches_single_fits_to_the_bit():
    model = "f =~ x1 + x2 + x3 + x4 + x5; x1 ~ 0*1; f ~ NA*1; y ~ f"
    rows = Rows(
        ROWS.drop(columns="G").to_numpy().reshape(3, 200, -1), np.tile(np.arange(10), (3, 20))
    )
    sample = Sample(tuple(ROWS)[1:], tuple("abcdefghij"), range(3), make_rows=lambda: rows)
    for kind, se in product((TSLS, OLS), ("groupwise", "pooled", "hc0")):
        method = kind(model=model, equal="loadings", se=se, wald={"both": ["y~f", "y~f.g3"]})
        batch = method(sample)
        assert np.isfinite(batch.se).all()
        for r, single in enumerate(map(method, sample.split(1))):
            for key, column in single.columns().items():
                np.testing.assert_array_equal(column[0], batch.columns()[key][r])


def test_only_collinear_instruments_are_singular():
    method = TSLS(model="y ~ x1 + x2 + x3 + x4")
    rows = ROWS.drop(columns="G")
    assert method(sample_of(rows.assign(y=rows.x1 + 2 * rows.x3))).estimate[0, 2] == pytest.approx(
        2
    )
    method = TSLS(model="y ~ x1; y |~ x2 + x3 + x4")
    assert method(sample_of(rows.assign(x1=rows.x2 - rows.x3))).status[0] == simstudy.Status.OK
    assert (
        method(sample_of(rows.assign(x4=rows.x2 - rows.x3))).status[0] == simstudy.Status.SINGULAR
    )


def test_a_marker_names_its_latent_variables_equation():
    rows, model = (
        pd.read_csv(DATA / "sem_assorted/data.csv"),
        "f =~ x1 + x2 + x4; h =~ x5 + x6; h ~ f",
    )
    by_marker = simstudy.fit(rows, f"{model}; x5 |~ x2", "2sls")
    assert by_marker.instruments["h"] == ("x2",)
