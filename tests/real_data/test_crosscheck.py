"""crosscheck passes on sound results, fails on altered ones, and says what it cannot check."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import simstudy
from simstudy import InputError
from simstudy.cli import main

PAPER = simstudy.load_design("mipi")
ONLY = {"n": 250, "p": 0.3, "d_kappa": -0.5, "d_tau2": -0.25, "d_beta0": 0, "d_beta1": -0.25}


def run(folder, design=PAPER, only=ONLY, **changes):
    design = design.replace(replications=10, tables={}, plots={}, **changes)
    simstudy.run(design, folder, only=only, workers=1, progress=False)
    return folder


def command(folder):
    return CliRunner().invoke(main, ["crosscheck", str(folder), "--replications", "3"])


def test_papers_run_passes(tmp_path):
    result = command(run(tmp_path))
    assert result.exit_code == 0
    assert {"semopy", "statsmodels", "d_beta1", "chisq", "j_sum"} <= set(result.stdout.split())


@pytest.mark.parametrize("kind", [simstudy.ML, simstudy.TSLS])
@pytest.mark.parametrize(
    "alter",
    [
        lambda found: replace(found, estimate=found.estimate + 0.03 * found.se),
        lambda found: replace(found, se=1.03 * found.se),
        lambda found: replace(found, estimate=np.nan * found.estimate),
        lambda found: replace(
            found, tests={k: t._replace(statistic=t.statistic + 1) for k, t in found.tests.items()}
        ),
    ],
    ids=["estimate", "se", "missing", "test"],
)
def test_altered_results_fail(tmp_path, monkeypatch, kind, alter):
    with monkeypatch.context() as patch:
        sound = kind.__call__
        patch.setattr(kind, "__call__", lambda self, sample: alter(sound(self, sample)))
        run(tmp_path, methods={"altered": "ml" if kind is simstudy.ML else "2sls"})
    result = command(tmp_path)
    assert result.exit_code == 1
    assert "DISAGREEMENT" in result.stdout


def test_every_kind_of_standard_error_is_checked_or_named(tmp_path):
    joint = {"wald": {"both": ["d_tau2", "d_beta0"], "one": ["d_beta0", "d_beta1"]}}
    methods = {
        "groupwise": {"use": "2sls", **joint},
        "hc0": {"use": "2sls", "se": "hc0"},
        "ols": {"use": "ols"},
        "ols_hc0": {"use": "ols", "se": "hc0"},
        "observed": {"use": "ml", "information": "observed", **joint},
        "mlm": {"use": "ml", "estimator": "mlm"},
    }
    checked = simstudy.crosscheck(run(tmp_path, methods=methods), 2, tolerance=0.001)
    assert checked.agrees
    with_errors = checked.differences.dropna(subset="se").method
    assert set(with_errors) == methods.keys() - {"mlm"}
    assert checked.notes[0] == "groupwise: statsmodels does not give j, both."
    assert "mlm: semopy does not give chisq, the SE of d_tau2" in checked.notes[-1]


def test_model_without_means_in_large_units_is_checked(tmp_path):
    population = """f =~ 100*a + 80*b + 90*c; a + b + c ~ 500*1
        f ~ 0.5*z + 0.01*w; y ~ 0.4*f + 0.2*z
        a ~~ 3000*a; b ~~ 3000*b; c ~~ 3000*c; f ~~ 1*f; y ~~ 1*y; z ~~ 1*z; w ~~ 900*w"""
    design = simstudy.Design(
        seed=1,
        replications=10,
        population={"size": 300, "model": population},
        analysis={"model": "f =~ a + b + c; f ~ z + w; y ~ f + z"},
        methods={"ml": "ml", "2sls": "2sls", "ols": "ols"},
    )
    checked = simstudy.crosscheck(run(tmp_path, design, None), 2, tolerance=0.001)
    assert checked.agrees
    assert set(checked.largest.refits) == {2}
    assert {"ml", "2sls", "ols"} == set(checked.differences.method)


def test_run_that_no_other_library_can_fit_does_not_pass(tmp_path):
    population = PAPER.population | {"missing": {"variables": ["x2"], "rate": 0.2}}
    run(tmp_path, population=population, methods={"fiml": {"use": "ml", "missing": "fiml"}})
    with pytest.raises(InputError, match=r"nothing could be checked.* semopy cannot fit"):
        simstudy.crosscheck(tmp_path)
