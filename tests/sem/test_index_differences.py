"""The differences in fit indices that `compare` gives, against lavaan."""

import json

import numpy as np
import pandas as pd
import pytest

from sem_cases import sample_of
from simstudy import ML
from support import DATA

FITS = json.loads((DATA / "fit_differences/expected.json").read_text())["fits"]
ROWS = pd.read_csv(DATA / "sem_assorted/data.csv")
METRIC, SCALAR = ["loadings"], ["loadings", "intercepts"]


@pytest.mark.parametrize(("own", "other"), [(METRIC, SCALAR), (SCALAR, METRIC)])
@pytest.mark.parametrize("fit", FITS, ids=lambda fit: f"{fit['estimator']}-{fit['missing']}")
def test_the_more_constrained_models_index_comes_first_as_in_lavaan(fit, own, other):
    options = {key: fit[key] for key in ("model", "estimator", "missing")}
    options |= {"equal": own, "compare": {"scalar": {"equal": other}}}
    sample = sample_of(ROWS, "G", ["a", "b", "c"])
    found = ML(**options, indices=list(fit["differences"]))(sample).columns()
    for index, expected in fit["differences"].items():
        assert found[f"estimate:scalar.d_{index}"][0] == pytest.approx(expected, 1e-4, 4e-5), index
    for name, column in ML(**options)(sample).columns().items():
        np.testing.assert_array_equal(found[name], column)


def test_results_without_the_differences_are_never_mixed_with_these():
    options = {"model": "f =~ x1 + x2 + x3", "compare": {"metric": {"equal": METRIC}}}
    assert (ML(**options).revision, ML(**options, indices=["cfi"]).revision) == (1, 2)
