"""Marginal ML against mirt. tests/data/irt/reference.R made the data and the results."""

import json
from pathlib import Path

import numpy as np
import pytest

from irt_support import fitted_to, sample_of

CASES = sorted((Path(__file__).parents[1] / "data/irt").glob("*.json"))


def loaded(path):
    case = json.loads(path.read_text())
    columns = [[np.nan if c == "." else int(c) for c in text] for text in case["items"].values()]
    return case, sample_of(np.transpose(columns)[None], case["sizes"])


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_estimates_standard_errors_and_tests_match_mirt(path):
    case, sample = loaded(path)
    names, indices = list(case["parameters"]), list(case["indices"])
    found = fitted_to(sample, **case["options"], estimands=names, indices=indices)
    estimate, se = np.transpose(list(case["parameters"].values()))
    assert found.status[0] == 0
    assert len(names) >= case["indices"]["npar"]
    np.testing.assert_allclose((found.estimate[0, : len(names)] - estimate) / se, 0, atol=0.01)
    np.testing.assert_allclose(found.se[0, : len(names)], se, rtol=0.01)
    for name, value in case["indices"].items():
        assert found.estimate[0, found.names.index(name)] == pytest.approx(value, abs=0.01)
    assert set(found.tests) == set(case["tests"])
    for name, test in found.tests.items():
        assert [test.statistic[0], test.df[0]] == pytest.approx(case["tests"][name], abs=0.01)


@pytest.mark.parametrize(("outcome", "cause"), [("f2", "f1"), ("f1", "f2")])
def test_a_latent_regression_gives_mirts_correlation(outcome, cause):
    case, sample = loaded(CASES[0].with_name("two_close.json"))
    model = f"{case['options']['model']}\n{outcome} ~ {cause}"
    found = fitted_to(sample, model=model, estimands=[f"std({outcome}~{cause})"], indices="loglik")
    estimate, se = case["parameters"]["f1~~f2"]
    assert found.estimate[0, 0] == pytest.approx(estimate, abs=0.01 * se)
    assert found.se[0, 0] == pytest.approx(se, rel=0.01)
    assert found.estimate[0, 1] == pytest.approx(case["indices"]["loglik"], abs=0.005)
