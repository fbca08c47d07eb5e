"""Put the measures of many conditions together as the frame of a summary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.core.quantiles import quantile_name
from simstudy.design.variants import Variant
from simstudy.performance.columns import COUNTS, MEASURES, OF_RESAMPLES, PAIRED, same
from simstudy.performance.measures import Columns, SummaryChoices
from simstudy.performance.replications import Key


class SummaryRows(NamedTuple):
    """One method's and estimand's rows, for the conditions at some `positions` in the study."""

    positions: np.ndarray
    key: Key
    columns: Columns


def assemble(
    parts: Iterable[SummaryRows],
    conditions: pd.DataFrame,
    methods: Mapping[str, Variant],
    choices: SummaryChoices,
    analysis: Sequence[str] = (),
) -> pd.DataFrame:
    """The rows in the order of `conditions`, then of `methods`, with estimates before tests.

    `methods` has the stored names, and `analysis` names the analysis factors.
    """
    paired = choices.reference is not None
    measures = [*MEASURES, *OF_RESAMPLES, *map(quantile_name, choices.quantiles)]
    measures += PAIRED if paired else []
    blanks: dict[str, np.generic] = dict.fromkeys(("true", "null"), np.float64(np.nan))
    blanks |= {name: np.int32(0) for name in COUNTS if paired or name != "n_paired"}
    blanks |= {name: np.float64(np.nan) for m in measures for name in (m, f"{m}_mcse")}
    # Parts are copied as they arrive and columns are sorted one by one, so nothing is held twice.
    filled: Columns = {name: np.empty(0, blank.dtype) for name, blank in blanks.items()}
    places, end = [], 0
    for positions, key, columns in parts:
        places.append((positions, key))
        start, end = end, end + len(positions)
        if end > len(filled["true"]):  # make room for each row so far seen, in every condition
            size = len(conditions) * len({key for _, key in places})
            filled = {name: _grown(old[:start], size) for name, old in filled.items()}
        for name, blank in blanks.items():
            filled[name][start:end] = columns.get(name, blank)
    order, labels = _in_order(places, conditions, methods, analysis)
    for name in OF_RESAMPLES:
        if np.isnan(filled[name][:end]).all():
            del blanks[name], blanks[f"{name}_mcse"]
    ordered = {name: filled.pop(name)[order] for name in blanks}
    ordered["true"] = _cleaned(ordered["true"], ordered["null"])
    return pd.DataFrame(labels | ordered, copy=False)


def _grown(values: np.ndarray, size: int) -> np.ndarray:
    grown = np.empty(size, values.dtype)  # what is never written takes no memory
    grown[: len(values)] = values
    return grown


def _in_order(
    places: list[tuple[np.ndarray, Key]],
    conditions: pd.DataFrame,
    methods: Mapping[str, Variant],
    analysis: Sequence[str],
) -> tuple[np.ndarray, dict[str, pd.Series]]:
    """How to sort the rows, and the columns that label them once they are sorted."""
    where = np.concatenate([positions for positions, _ in places])
    sizes = np.bincount(where)  # the condition with the most estimands has them in their order
    fullest_first = sorted(places, key=lambda place: (-sizes[place[0][0]], place[0][0]))
    keys = list(dict.fromkeys(key for _, key in fullest_first))
    ranks = {method: rank for rank, method in enumerate(methods)}
    keys.sort(key=lambda key: (ranks.get(key.method, len(ranks)), key.kind))
    numbers = {key: number for number, key in enumerate(keys)}
    which = np.concatenate([np.full(len(positions), numbers[key]) for positions, key in places])
    order = np.lexsort((which, where))
    tables = conditions.iloc[where[order]], labels_of(keys, methods, analysis).iloc[which[order]]
    return order, {name: t[name].reset_index(drop=True) for t in tables for name in t}


def labels_of(
    keys: Sequence[Key], methods: Mapping[str, Variant], analysis: Sequence[str]
) -> pd.DataFrame:
    """Each key's analysis factors, method, estimand and kind. A factor not read is blank."""
    variants = [methods.get(key.method, Variant(key.method, {})) for key in keys]
    levels = {name: [variant.levels.get(name) for variant in variants] for name in analysis}
    named = pd.DataFrame(keys).assign(method=[variant.method for variant in variants])
    return pd.DataFrame(levels, named.index).join(named)


def _cleaned(true: np.ndarray, null: np.ndarray) -> np.ndarray:
    """True values without rounding noise, so that (slope - 0.125) - slope groups with -0.125."""
    distinct, which = np.unique(np.where(same(true, null), null, true), return_inverse=True)
    return np.array([float(f"{value:.12g}") + 0.0 for value in distinct])[which]
