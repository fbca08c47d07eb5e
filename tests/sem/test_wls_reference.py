"""Least squares against lavaan, by tests/data/least_squares/reference.R."""

import json

import numpy as np
import pandas as pd
import pytest

from sem_cases import sample_of
from simstudy import WLS, Status
from support import DATA

FITS = json.loads((DATA / "least_squares/expected.json").read_text())["fits"]
ROWS = pd.read_csv(DATA / "least_squares/data.csv")
_RENAMED = {"group.equal": "equal", "group.partial": "partial", "std.lv": "std_lv"}


def _options(given):
    return {_RENAMED.get(name, name): value for name, value in given.items() if name != "group"}


def _name(lhs, op, rhs, group):
    return lhs if op == ":=" else f"{lhs}{op}{rhs}" + (f".g{group}" if group > 1 else "")


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit["name"])
def test_model_matches_lavaan(fit):
    given, rows = fit["options"] or {}, ROWS[: fit["rows"]]
    sample = (
        sample_of(rows, "G", ["a", "b", "c"])
        if "group" in given
        else sample_of(rows.drop(columns="G"))
    )
    names = [_name(*row[:4]) for row in fit["parameters"]]
    compare = {"rival": _options(fit["rival"])} if fit["rival"] else {}
    method = WLS(model=fit["model"], estimands=names, compare=compare, **_options(given))
    method = method.with_indices().knowing({x: rows[x].to_numpy(float) for x in fit["ordered"]})
    method.check(table := method.table(len(sample.groups)))
    found = method(sample)
    assert found.status[0] <= Status.IMPROPER
    assert table.df == fit["test"]["df"]

    estimate, se = np.array([row[4:] for row in fit["parameters"]]).T
    assert abs((found.estimate[0, : len(names)] - estimate) / se).max() < 0.01
    assert abs(found.se[0, : len(names)] / se - 1).max() < 0.01
    has_p = fit["test"]["p"] is not None
    if table.df:
        _assert_same_test(found.tests["chisq"], fit["test"], has_p)
    indices = dict(zip(found.names, found.estimate[0], strict=True))
    expected = {name: value for name, value in fit["indices"].items() if value is not None}
    if "group.equal" in given or table.constraints:
        del expected["npar"]  # lavaan counts each of the parameters that are held equal
    assert {name: indices[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    if compare:
        _assert_same_test(found.tests["rival"], fit["difference"], has_p)
        change = abs(fit["difference"]["cfi"] - fit["indices"]["cfi"])
        assert abs(indices["rival.d_cfi"]) == pytest.approx(change, abs=1e-4)


def _assert_same_test(test, expected, has_p):
    assert test.statistic[0] == pytest.approx(expected["statistic"], abs=0.01)
    assert test.df[0] == expected["df"]
    assert np.isfinite(test.p_value()[0]) == has_p
