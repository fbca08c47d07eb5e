"""What one fit says of its parameters: standardised values, covariances and their listing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from simstudy.sem.quantities import evaluated, is_standardised, standardized
from simstudy.sem.slopes import quantities_at
from simstudy.sem.solved import Solved
from simstudy.sem.syntax import CONSTANT, SCALE, THRESHOLD
from simstudy.sem.table import ParameterTable

SECTIONS = (
    "Loadings",
    "Regressions",
    "Intercepts and means",
    "Thresholds",
    "Covariances",
    "Variances",
    "Scale factors",
)


def standardized_by_name(
    table: ParameterTable, values: np.ndarray, variances: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    """A shared parameter has its first group's value. A `:=` line that spans groups has none."""
    scaled, known = standardized(table, values, variances), np.append(values, variances)[None]

    def defined(name: str) -> float:
        if name not in table.definitions and not is_standardised(name):
            return np.nan  # such as an expected change
        if len({table.parameters[row].group for row in table.reads([name]).values()}) != 1:
            return np.nan
        return evaluated(table, [name if is_standardised(name) else f"std({name})"], known)[0][0]

    return np.array([scaled[table.rows[n]] if n in table.rows else defined(n) for n in names])


@np.errstate(all="ignore")
def standardized_errors(solved: Solved, names: Sequence[str]) -> np.ndarray:
    """By the delta method. NaN where the fit lacks the covariances that one would need."""
    at = {free: position for position, free in enumerate(solved.wanted)}
    errors = np.full(len(names), np.nan)
    found = quantities_at(solved.table, solved.theta, [f"std({name})" for name in names])
    for i, (_, gradient) in enumerate(found):
        if gradient.keys() <= at.keys():
            places, slopes = [at[free] for free in gradient], np.hstack([[], *gradient.values()])
            rows, columns = np.ix_(places, places)
            covariance = solved.parts[:, :, rows, columns][0].sum(axis=0)
            errors[i] = np.sqrt(abs(slopes @ covariance @ slopes))
    return errors


@np.errstate(all="ignore")
def covariance_of(solved: Solved, names: Sequence[str]) -> pd.DataFrame:
    """J V J', for the Jacobian J of the quantities `names`."""
    jacobian = np.zeros((len(names), len(solved.wanted)))
    for row, (_, gradient) in zip(jacobian, solved.quantities(names), strict=True):
        row[list(gradient)] = np.hstack([[], *gradient.values()])
    return pd.DataFrame(jacobian @ solved.parts.sum(axis=1)[0] @ jacobian.T, names, names)


def _section(lhs: str, op: str, rhs: str) -> str:
    if op == "~~":
        return "Variances" if lhs == rhs else "Covariances"
    if op == "~":
        return "Intercepts and means" if rhs == CONSTANT else "Regressions"
    return {"=~": "Loadings", THRESHOLD: "Thresholds", SCALE: "Scale factors"}[op]


def in_sections(rows: pd.DataFrame) -> pd.DataFrame:
    """Parameters by kind, named as the syntax writes them."""
    sections, names = [], []
    for *formula, label in rows[["lhs", "op", "rhs", "label"]].to_numpy().tolist():
        sections.append(_section(*formula))
        names.append(" ".join(formula) + (f" ({label})" if label else ""))
    index = pd.MultiIndex.from_arrays([sections, names])
    return rows.set_axis(index).iloc[np.argsort([*map(SECTIONS.index, sections)], kind="stable")]
