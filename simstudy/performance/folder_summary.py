"""Summarise the estimates in a results folder, a batch of conditions at a time."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core import memory
from simstudy.core.errors import InputError
from simstudy.core.resampling import too_few_resamples
from simstudy.design.outcomes import Declared
from simstudy.design.variants import stored_variants
from simstudy.performance.assembly import SummaryRows, assemble
from simstudy.performance.measures import SummaryChoices
from simstudy.performance.replications import NAMELESS, UNKNOWN, Key
from simstudy.performance.stored import measure_batch
from simstudy.performance.summary import Summary
from simstudy.performance.variants import analysis_factors
from simstudy.store.folder import Folder
from simstudy.store.plan import PlannedCondition
from simstudy.store.reading import Batch


def summarize_folder(
    path: Path, choices: SummaryChoices, mapper: Callable[..., Any] = map
) -> Summary:
    """The summary of a folder's estimates. Nothing is written."""
    folder = Folder(path)
    factors, design, provenance = folder.factors, folder.design, folder.provenance
    methods = stored_variants(design)
    choices = choices.completed(methods, design.get("quantiles") or ())
    if folder.plan.history[-1]["simstudy"] == "0.1.0" and "model" in folder.design["population"]:
        warnings.warn(
            f"{path} has true values from simstudy 0.1.0, which got some wrong (see the "
            "changelog). Run the design again to renew them.",
            stacklevel=1,
        )
    for name, options in design["methods"].items():
        if reason := too_few_resamples(options, choices.alpha):
            warnings.warn(f"{name}: {reason}; its rejection rates may be 0 for that", stacklevel=1)
    _check_memory(folder)
    conditions = pd.DataFrame([p.levels for p in folder.conditions], columns=list(factors))
    parts = _named(
        _measured(folder.batches(), choices, Declared.of(design), mapper), folder.conditions
    )
    del folder  # a large plan is freed as soon as the last part is read
    frame = assemble(parts, conditions, methods, choices, list(analysis_factors(design)))
    if not frame.n_attempted.any():
        raise InputError(f"{path}: no replication is stored yet")
    partial = bool((frame.n_attempted < frame.n_planned).any())
    return Summary(frame, factors, design, provenance, partial=partial, **choices.recorded())


def _check_memory(folder: Folder) -> None:
    largest = max(folder.conditions, key=lambda planned: sum(planned.replications.values()))
    stored = min(folder.stored(largest, method) for method in largest.replications)
    memory.require_for_summary(stored, sum(map(len, largest.estimands.values())))


def _measured(
    batches: list[Batch], choices: SummaryChoices, declared: Declared, mapper: Callable[..., Any]
) -> Iterator[SummaryRows]:
    starts = list(accumulate((len(batch.located) for batch in batches[:-1]), initial=0))
    for parts in mapper(
        measure_batch, batches, starts, [choices] * len(batches), [declared] * len(batches)
    ):
        yield from (SummaryRows(part.positions, part.key, part.columns) for part in parts)


def _named(
    parts: Iterable[SummaryRows], planned: Sequence[PlannedCondition]
) -> Iterator[SummaryRows]:
    """Where a method has no results, give it the rows that it has elsewhere, to hold its counts.

    An estimand that the plan gives only to other conditions does not exist there.
    """
    nameless = []
    first_seen: dict[Key, int] = {}
    for part in parts:
        if part.key.estimand == NAMELESS:
            nameless.append(part)
        else:
            first_seen[part.key] = min(part.positions[0], first_seen.get(part.key, len(planned)))
            yield part
    found = sorted(first_seen, key=first_seen.__getitem__)
    somewhere, everywhere = {}, {}
    for method in {part.key.method for part in nameless}:
        names = [set(p.estimands[method]) for p in planned if method in p.estimands]
        somewhere[method], everywhere[method] = set.union(*names), set.intersection(*names)
    for positions, (method, *_), columns in nameless:
        expected = [planned[position].estimands[method] for position in positions]
        aims = {name: aim for found in expected for name, aim in found.items()}
        planned_keys = [
            Key(method, name, "test" if aim.is_test else "estimate")
            for name, aim in (aims or {"estimate": UNKNOWN}).items()
        ]
        keys = [key for key in found if key.method == method]
        elsewhere = {key.estimand for key in keys} | everywhere[method]
        own_keys = [key for key in planned_keys if key.estimand in aims.keys() - elsewhere]
        for key in keys + own_keys if keys else planned_keys:
            anywhere = key.estimand not in somewhere[method]
            exists = np.array([anywhere or key.estimand in aims for aims in expected])
            true, null = np.array([aims.get(key.estimand, UNKNOWN)[:2] for aims in expected]).T
            own = columns | {"true": true, "null": null}
            if exists.any():
                yield SummaryRows(positions[exists], key, {k: v[exists] for k, v in own.items()})
