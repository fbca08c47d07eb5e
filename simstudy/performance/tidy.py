"""A folder's replications as one data frame."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from simstudy.core import memory
from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Status
from simstudy.core.settings import Names, Settings
from simstudy.design.factors import restricted
from simstudy.design.outcomes import Declared
from simstudy.design.variants import stored_variants
from simstudy.performance.assembly import labels_of
from simstudy.performance.columns import apart
from simstudy.performance.outcomes import derive
from simstudy.performance.replications import ABSENT, NAMELESS, Key, Replications
from simstudy.performance.stored import lined_up_results, stack_of
from simstudy.performance.variants import analysis_factors
from simstudy.store.folder import Folder
from simstudy.store.plan import PlannedCondition
from simstudy.store.reading import StoredEstimates

_ROW_BYTES = 170
_Columns = dict[str, np.ndarray]


class _Selection(Settings):
    only: dict[str, Any]
    method: Names
    estimand: Names
    replications: int | None = Field(ge=1)
    alpha: float = Field(gt=0, lt=1)


def read_estimates(
    folder: str | Path,
    *,
    only: Mapping[str, Any] = {},
    method: str | Sequence[str] = (),
    estimand: str | Sequence[str] = (),
    replications: int | None = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """A row for each stored replication, method and estimand, test or outcome.

    The columns are the factors, the analysis factors, `method`, `estimand`, `kind`,
    `replication` (from 1), `status`, `estimate`, `se`, `df`, `lower`, `upper`, `p`, `true` and
    `null`. A failed fit keeps its rows, with blank results.

    Args:
        only: Keep some levels of factors or analysis factors, as in `{"n": [250, 500]}`.
        method: Keep these methods.
        estimand: Keep these estimands, tests or outcomes.
        replications: Keep the first so many of each condition.
        alpha: 1 less the level of the intervals.
    """
    chosen = _Selection(
        only=only, method=method, estimand=estimand, replications=replications, alpha=alpha
    )
    source = Folder(Path(folder).expanduser())
    analysis, variants = analysis_factors(source.design), stored_variants(source.design)
    names = list(dict.fromkeys(variant.method for variant in variants.values()))
    wanted = chosen.only | ({"method": chosen.method} if chosen.method else {})
    kept = restricted(source.factors | analysis | {"method": [*names]}, wanted)

    methods = {
        name for name, v in variants.items() if v.method in kept["method"] and v.is_among(kept)
    }
    conditions = [p for p in source.conditions if all(v in kept[f] for f, v in p.levels.items())]
    _check_memory(source, conditions, methods, chosen)
    declared = Declared.of(source.design)
    levels, keys, parts, seen = [], [], [], set()
    # Asked for all conditions, the folder also checks that they can be used together.
    is_whole = len(conditions) == len(source.conditions)
    for planned, stored in source.read(None if is_whole else conditions):
        for key, columns in _parts(planned, stored, methods, declared, chosen):
            seen.add(key.estimand)
            if key.estimand in chosen.estimand or not chosen.estimand:
                levels.append(planned.levels)
                keys.append(key)
                parts.append(dict(columns))
    if not seen:
        raise InputError(
            f"{folder}: no replication is stored{' for this choice' if wanted else ''}"
        )
    if missing := [name for name in chosen.estimand if name not in seen]:
        raise InputError(unknown("estimand", missing[0], sorted(seen)))
    labels = pd.DataFrame(levels).join(labels_of(keys, variants, list(analysis)))
    return _frame(labels, parts)


def _check_memory(
    source: Folder, conditions: list[PlannedCondition], methods: set[str], chosen: _Selection
) -> None:
    rows = sum(
        min(source.stored(planned, method), chosen.replications or np.inf)
        * (len(chosen.estimand) or len(planned.estimands[method]))
        for planned in conditions
        for method in methods.intersection(planned.replications)
    )
    cure = "Choose a part with only, method, estimand or replications"
    memory.require(_ROW_BYTES * rows, f"a frame of {rows:,} rows", cure)


def _parts(
    planned: PlannedCondition,
    stored: Mapping[str, StoredEstimates],
    methods: set[str],
    declared: Declared,
    chosen: _Selection,
) -> Iterator[tuple[Key, _Columns]]:
    """One condition's rows for each key."""
    if not stored:
        return
    numbers = 1 + reduce(np.union1d, [found.replications for found in stored.values()])
    stack = stack_of(planned, stored)
    if declared:
        lined_up, values = (
            lined_up_results(stored, list(planned.replications)),
            planned.condition.values,
        )
        stack |= derive(declared, values, lined_up, planned.estimands, chosen.alpha).outcomes
    for key, results in stack.items():
        kept = (results.status[0] != ABSENT) & (numbers <= (chosen.replications or np.inf))
        if key.method not in methods or not kept.any():
            continue
        columns = {"replication": numbers.astype(np.int32)} | _values(results, chosen.alpha)
        columns = {name: values[kept] for name, values in columns.items()}
        aims = planned.estimands[key.method] if key.estimand == NAMELESS else {}
        for name, aim in aims.items():  # every fit failed before it could name its results
            truth = {"true": np.full(kept.sum(), aim.true), "null": np.full(kept.sum(), aim.null)}
            yield Key(key.method, name, "test" if aim.is_test else "estimate"), columns | truth
        if not aims:
            yield key, columns


def _values(results: Replications, alpha: float) -> _Columns:
    lower, upper, *_ = results.inference(alpha)
    with np.errstate(all="ignore"):
        p = results.p_value()
    found = {"estimate": results.estimate, "se": results.se, "df": results.df}
    found |= {"lower": lower, "upper": upper, "p": p}
    fitted = np.isin(results.status, (Status.OK, Status.IMPROPER))
    columns = {"status": results.status.astype(np.int8)}
    columns |= {k: np.where(fitted, np.nan if v is None else v, np.nan) for k, v in found.items()}
    columns |= {"true": results.true, "null": results.null}
    return {name: np.broadcast_to(v, results.status.shape)[0] for name, v in columns.items()}


def _frame(labels: pd.DataFrame, parts: list[_Columns]) -> pd.DataFrame:
    """`labels` has a row for each of the `parts`, which are emptied so that none is held twice."""
    which = np.repeat(np.arange(len(parts)), [len(part["status"]) for part in parts])
    columns: dict[str, Any] = {apart(n, parts[0]): labels[n].array.take(which) for n in labels}
    for name in list(parts[0]):
        columns[name] = np.concatenate([part.pop(name) for part in parts])
    columns["status"] = pd.Series([*map(str, Status)]).array.take(columns["status"])
    return pd.DataFrame(columns, copy=False)
