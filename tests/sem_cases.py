"""The reference cases for ML and 2SLS, as samples."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.core.sample import ONE_GROUP, Rows, Sample
from support import DATA, SHARED

FOLDERS = {
    path.parent.name: path.parent
    for root in (SHARED / "reference/sem", DATA / "sem")
    for path in sorted(root.glob("*/expected.json"))
}


class Case(NamedTuple):
    model: str
    data: pd.DataFrame
    expected: dict

    @property
    def sample(self):
        return sample_of(self.data, self.expected["group_column"], self.expected["group_order"])


def case(name):
    folder = FOLDERS[name]
    expected = json.loads((folder / "expected.json").read_text())
    return Case((folder / "model.txt").read_text(), pd.read_csv(folder / "data.csv"), expected)


def sample_of(data, column=None, order=None):
    group = np.zeros(len(data), int)
    if column:
        group = pd.Categorical(data[column].astype(str), order).codes
        data = data.drop(columns=column)
    rows = Rows(data.to_numpy(float)[None], group[None])
    return Sample(tuple(data), tuple(order or ONE_GROUP), make_rows=lambda: rows)


def ml_options(fit):
    """Our names for the arguments that lavaan was given."""
    given = fit["options"] or {}
    return {
        "equal": given.get("group.equal", ()),
        "partial": given.get("group.partial", ()),
        "estimator": given.get("estimator", "ml"),
        "missing": "fiml" if "missing" in given else "listwise",
        "meanstructure": given.get("meanstructure", False),
        "information": given.get("information"),
    }
