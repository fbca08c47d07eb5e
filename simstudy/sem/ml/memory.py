"""The least memory that an ML fit takes."""

from collections.abc import Sequence

import numpy as np

from simstudy.core.interfaces import DataShape
from simstudy.core.memory import NEGLIGIBLE_BYTES, NUMBER_BYTES, Need, process_limit
from simstudy.sem.table import ParameterTable

_LANES = 16 * NUMBER_BYTES  # the kernels hold each number for 16 replications, even for one


def largest_need(table: ParameterTable, estimator: str, missing: str, shape: DataShape) -> Need:
    groups = shape.groups
    p, robust = len(table.layout.observed), estimator != "ml"
    own = max(len(np.unique(free[free >= 0])) for free in table.free)
    moments = p * (p + 1) // 2 + p * table.has_means
    model = f"a model with {table.size:,} parameters"
    saturated = f"the saturated model of {p} variables, with {groups * moments:,} parameters,"
    smaller = "Use a smaller model"
    needs = [Need(_covariances(groups, own, table.size, robust), model, smaller)]
    if estimator == "mlr":
        size = _covariances(groups, moments, groups * moments, robust)
        needs.append(Need(size, f"under MLR, {saturated}", f"{smaller} or MLM"))
    if missing == "fiml":
        patterns = _patterns(table.layout.observed, shape)
        information, cells = _LANES * groups * moments**2, _LANES * groups * patterns * p**2
        work = f"FIML for {p} variables in {shape.rows:,} rows"
        if patterns > 1:
            work += f" with {patterns:,} patterns of missing values"
        size = max(information + cells, 2 * NUMBER_BYTES * shape.rows * p)
        needs.append(Need(size, work, f"{smaller} or fewer rows"))
    return max(needs)


def _covariances(groups: int, own: int, total: int, robust: bool) -> int:
    """The inverse information of `total` parameters, of which `own` concern any one group."""
    inverting = _LANES * own * (groups * own + total) + NUMBER_BYTES * total**2
    return max(inverting, 4 * NUMBER_BYTES * total**2) if robust else inverting


def _patterns(variables: Sequence[str], shape: DataShape) -> int:
    """The most patterns of missing values in any group, if they could matter, or else 1."""
    if _LANES * len(variables) ** 2 * min(shape.rows, 2 ** len(variables)) < NEGLIGIBLE_BYTES:
        return 1
    if 4 * NUMBER_BYTES * shape.rows * len(variables) > process_limit():
        return 1  # there is no room to count them
    values, group = shape.sample().rows(variables)
    missing = np.packbits(np.isnan(values[0]), axis=1)
    patterns = missing.view(f"V{missing.shape[1]}")[:, 0]
    return max(len(np.unique(patterns[group[0] == g])) for g in range(shape.groups))
