"""Reference cases and small samples for the ROC tests."""

import json

import numpy as np
import pandas as pd
import pytest

from simstudy import Design, Sample
from simstudy.core.sample import Rows
from support import DATA, SHARED


def case(name):
    """A reference data set and its expected values. Third-party data are only in ../shared."""
    folder = DATA / "roc" / name
    folder = folder if folder.is_dir() else SHARED / "reference/roc" / name
    if not folder.is_dir():
        pytest.skip("third-party data are not here")
    return pd.read_csv(folder / "data.csv"), json.loads((folder / "expected.json").read_text())


def sample_of(table, group=None):
    """A batch of one. `group` names a column of 0s and 1s."""
    table = pd.DataFrame(table)
    rows = Rows(table.to_numpy(float)[None], np.zeros((1, len(table)), int))
    if group is None:
        return Sample(tuple(table), make_rows=lambda: rows)
    rows = rows._replace(group=table[group].to_numpy()[None])
    return Sample(tuple(table), ("0", "1"), make_rows=lambda: rows)


def first(estimates):
    """The first replication's estimates as a table."""
    lower, upper = estimates.interval()
    columns = {"estimate": estimates.estimate, "se": estimates.se, "lower": lower, "upper": upper}
    return pd.DataFrame({k: v[0] for k, v in columns.items()}, estimates.names)


def design_of(method, **population):
    return Design(
        seed=1,
        replications=1,
        population={"use": "binormal", **population},
        methods={"roc": method},
    )
