"""Marginal ML in a study: true values in its own units, and which hypotheses hold."""

import numpy as np
import pytest

import simstudy

DESIGN = """
seed = 1
replications = 60
factors.shift = [0, 1]
population.groups = 2
population.size = 1500
population.ordinal.link = "LINK"
population.model = '''
f =~ 0.8*x1 + 1.2*x{2:5}
x{i} | (-0.6 + shift*(group == 2 and i == 5))*t1 + 0.9*t2  for i in 1:5
f ~~ c(1, 1.5)*f
f ~ c(0, 0.4)*1
'''
analysis.model = "f =~ x{1:5}"
analysis.estimands = ["f=~x2", "x2|t2", "f~1.g2", "f~~f.g2"]

[methods.mml]
link = "LINK"
equal = ["loadings", "thresholds"]
partial = ["x5|t1"]
compare.dif = { partial = [] }
"""


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_correct_model_shows_no_bias_and_its_test_is_labelled(link, tmp_path):
    (path := tmp_path / "irt.toml").write_text(DESIGN.replace("LINK", link))
    simstudy.run(simstudy.load_design(path), tmp_path / "out", workers=1, progress=False)
    found = simstudy.read_estimates(tmp_path / "out")
    assert (found.status == "ok").all()
    # The first loading sets the unit, so the latent variable is 0.8 times the population's.
    true = {"f=~x2": 1.2 / 0.8, "x2|t2": 0.9, "f~1.g2": 0.4 * 0.8, "f~~f.g2": 1.5 * 0.8**2}
    for name, value in true.items():
        rows = found[found.estimand == name]
        np.testing.assert_allclose(rows.true, value, atol=1e-5)
        assert abs(rows.estimate.mean() - value) < 3.5 * rows.estimate.sem()
    tests = found[found.estimand == "dif"]
    assert (tests.true == tests["shift"]).all()
