"""Group differences in measurement and prediction, at the latent level and in observed scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simstudy.real_data.dataset import Dataset
from simstudy.sem.generic import generic_point
from simstudy.sem.quantities import plan
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import ParameterTable

MEASUREMENT, PREDICTION, SLOPE = "measurement intercept", "prediction intercept", "slope"
OBSERVED = ("estimate", "se", "p")


class GroupDifference(NamedTuple):
    """A `:=` line that takes one group's intercept or slope from another's."""

    name: str
    kind: str
    variable: str  # the one that the intercept or slope predicts
    label: str


def differences_in(table: ParameterTable, groups: Sequence[str]) -> list[GroupDifference]:
    """The `:=` lines that are differences between two groups, whatever their names."""
    found, theta = [], generic_point(table)[0][0]
    indicators = {p.rhs for p in table.parameters if p.op == "=~"}
    outcomes = {p.lhs for p in table.parameters if p.op == "~" and p.rhs != CONSTANT}
    for name in table.defined:
        if plan(table, (name,)).variances:
            continue
        reads = {label: table.parameters[row] for label, row in table.reads([name]).items()}
        read = {label: (theta[p.free], {p.group: 1.0}) for label, p in reads.items()}
        slopes = table.quantities([name], read)[0][1]
        if len({p[:3] for p in reads.values()}) != 1 or sorted(slopes.values()) != [-1, 1]:
            continue
        lhs, op, rhs = next(iter(reads.values()))[:3]
        if op != "~" or lhs not in indicators | outcomes:
            continue
        kind = SLOPE if rhs != CONSTANT else MEASUREMENT if lhs in indicators else PREDICTION
        minus, plus = sorted(slopes, key=slopes.__getitem__)
        label = f"{kind} on {rhs}" if kind == SLOPE else f"{kind} of {lhs}"
        found.append(GroupDifference(name, kind, lhs, f"{label}, {groups[plus]} - {groups[minus]}"))
    return found


def explained(meanings: Mapping[str, str]) -> list[str]:
    """A table's notes on what its differences are."""
    return [f"{name}: {meaning}." for name, meaning in meanings.items() if meaning]


def sd_units(
    differences: Sequence[GroupDifference], names: Sequence[str], data: Dataset
) -> np.ndarray:
    """(cohorts, names): for an intercept, its variable's pooled within-group SD; else NaN."""
    n, _, variances = data.margins
    with np.errstate(all="ignore"):
        pooled = np.sqrt((n * variances).sum(axis=1) / (n - 1).sum(axis=1))
    units = np.full((len(pooled), len(names)), np.nan)
    for name, kind, variable, _ in differences:
        is_continuous = variable in data.variables and variable not in dict(data.levels)
        if kind != SLOPE and is_continuous and name in names:
            units[:, names.index(name)] = pooled[:, data.variables.index(variable)]
    return units
