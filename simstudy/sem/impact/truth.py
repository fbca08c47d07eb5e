"""Where a population's impact does not follow from its values of the analysis's parameters."""

from collections.abc import Sequence

import numpy as np

from simstudy.sem.impact.names import Key, catalogue, causes_of, has_ordered, items_of, variables_of
from simstudy.sem.ram import Ram
from simstudy.sem.truth import Truth
from simstudy.sem.truth.algebra import same

_OMITTED = "it depends on a path or a covariance that the population has and the analysis lacks"
_SHAPED = "it depends on the shapes of the population's variables, which are not all normal"


def true_values(truth: Truth, names: Sequence[str], is_shaped: bool) -> list[tuple[float, str]]:
    """`truth.values`, with the further doubts about the quantities of the option `impact`."""
    found, keys = truth.values(names), catalogue(truth.table)
    if not keys:
        return found
    omitted = _omitted(truth.own.ram)
    for i, name in enumerate(names):
        if name in keys and (doubt := _doubt(truth, keys[name], omitted, is_shaped)):
            found[i] = np.nan, doubt
    return found


def _omitted(ram: Ram) -> np.ndarray:
    """(2, m, m): the paths and the covariances that lie outside the analysis's entries."""
    kept = Ram.filled(ram.layout, ram.positions, ram.entries)
    pairs = (kept.paths, ram.paths), (kept.residuals, ram.residuals)
    return np.array([~same(*pair).all(axis=0) for pair in pairs])


def _doubt(truth: Truth, key: Key, omitted: np.ndarray, is_shaped: bool) -> str:
    table, (paths, residuals) = truth.table, omitted
    causes = causes_of(table, variables_of(table, key))
    if paths[causes].any() or residuals[np.ix_(causes, causes)].any():
        return _OMITTED
    needs_only_moments = key.is_effect_size and not has_ordered(table, items_of(table, key.subject))
    return _SHAPED if is_shaped and not needs_only_moments else ""
