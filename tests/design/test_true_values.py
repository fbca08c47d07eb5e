"""Whole studies whose true values take more than matching names."""

import numpy as np
import pytest

import simstudy
from support import DATA


def design(name):
    return simstudy.load_design(DATA / f"faults/{name}.toml")


def run(study, folder):
    return simstudy.run(study, folder, workers=1, progress=False)


def estimates(name, folder):
    return run(design(name), folder).frame.query("kind == 'estimate'")


@pytest.mark.parametrize(
    ("name", "true"),
    [
        ("reverse-keyed", [0.4, 0.7]),
        ("weak-first-loading", [0.4] * 3),
        ("recoded-time", [0.6, 2.5, 3.4]),
    ],
)
def test_a_correct_model_shows_no_bias(name, true, tmp_path):
    frame = estimates(name, tmp_path)
    assert list(frame.true) == true
    # ML's own bias is of order 1 / n.
    assert (abs(frame.bias) < 3.5 * frame.bias_mcse + 2 * frame.true / frame.n).all()
    assert (abs(frame.coverage - 0.95) < 3.5 * np.sqrt(0.95 * 0.05 / 1000)).all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("omitted-mediator", "direct=0: .* 'total' is not clear: .* direct and total effects"),
        ("shared-label", r"'l4' stands for both f=~x4, which is 1 .* f=~x4.g2, which is 0.5"),
        ("cut-predictor", "'b' is not clear: .* cut into categories"),
        ("factor-as-label", r"'rho' .* another label, as in rho_est\*y; to fix it"),
    ],
)
def test_an_ambiguous_design_is_refused_before_any_work(name, message, tmp_path):
    with pytest.raises(simstudy.InputError, match=message):
        run(design(name), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_design_can_say_which_effect_it_means(tmp_path):
    study = design("omitted-mediator").replace(true={"total": "direct + 0.5 * 0.4"})
    frame = run(study, tmp_path).frame
    assert list(frame.true) == [0.2, 0.4]
    assert (abs(frame.bias) < 3.5 * frame.bias_mcse).all()


@pytest.mark.parametrize("true", [{}, {"metric": "d"}])
def test_type_1_error_and_power_of_a_model_test_stay_apart(true, tmp_path):
    summary = run(design("test-without-truth").replace(true=true), tmp_path)
    rows = summary.frame.query("estimand == 'metric'")
    assert list(rows.true != 0) == [False, True]
    assert rows.bias.isna().all()
    shown = str(simstudy.table(summary, estimand="metric", rows=["n"]))
    assert all(f"{rate:.3f}".lstrip("0") in shown for rate in rows.rejection_rate)


def test_a_study_counts_the_rows_that_its_methods_leave_out(tmp_path):
    population = {
        "size": 200,
        "model": "x ~~ 1*x; y ~ 0.5*x; y ~~ 1*y; z ~~ 1*z",
        "missing": {"rate": 0.3},
    }
    methods = {"ml": {}, "fiml": {"use": "ml", "missing": "fiml"}, "ols": {}}
    analysis = {"model": "y ~ b*x", "estimands": "b"}
    study = simstudy.Design(
        seed=1, replications=100, population=population, analysis=analysis, methods=methods
    )
    shares = np.array([1 - 0.7**2, 0.3**2, 1 - 0.7**2])
    errors = run(study, tmp_path).frame.rows_left_out / 200 - shares
    assert (abs(errors) < 3.5 * np.sqrt(shares * (1 - shares) / (200 * 100))).all()


def test_a_crosscheck_allows_for_the_orientation_of_latent_variables(tmp_path):
    run(design("reverse-keyed").replace(replications=5), tmp_path)
    assert simstudy.crosscheck(tmp_path, 3).agrees
