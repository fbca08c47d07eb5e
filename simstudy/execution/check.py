"""Check a design, and foresee the time and disk space that running it would take."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.memory import in_bytes
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.design.files import load_design
from simstudy.design.study import Study
from simstudy.design.varying import Varying
from simstudy.display.displayed import ROWS, Displayed, counted
from simstudy.execution import disk_space, inputs, memory_needs
from simstudy.execution.limits import limits_at
from simstudy.execution.preflight import prepare
from simstudy.execution.scheduler import WorkersKeepDying, refuse_if_always_raising
from simstudy.execution.shards import cost
from simstudy.execution.simulate import sharing_resamples
from simstudy.execution.task import Chunk, Task, TaskResult, compute
from simstudy.execution.workers import Workers, local_workers, usable_cpus
from simstudy.performance.columns import apart, hypothesis
from simstudy.store import parquet

_TIMED_CONDITIONS = 5
_SECONDS_EACH = 0.1
_SLOW_SECONDS = 2  # for one replication with its resamples; then only the extremes are timed
_MODELS_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class Forecast(Displayed):
    """A design that is ready to run.

    `conditions` has the levels and derived values of each condition, and `true` the true and
    null value of each condition, method and estimand or test, with the method's `limit` in
    infinitely large samples.
    """

    design: Design
    conditions: pd.DataFrame
    true: pd.DataFrame
    cpu_seconds: float
    disk_bytes: float
    methods: list[str]
    models: dict[str, str]  # the expanded ones, each under its place and the values that it reads
    resamples: int = 0  # those to be fitted in all, besides a jackknife's
    random: frozenset[tuple[str, str]] = frozenset()  # methods' estimands whose true values vary

    def _parts(self) -> list[str | pd.DataFrame]:
        design, cpus, free = self.design, usable_cpus(), disk_space.free_bytes(Path.cwd())
        size = f"{counted(len(self.conditions), 'condition')} x {design.replications:,}"
        parts: list[str | pd.DataFrame] = [
            f"{design.name} is ready: {size} replications, fitted by {', '.join(self.methods)}."
        ]
        if self.resamples:
            parts[0] = f"{parts[0]} It also fits {self.resamples:,} resamples."
        if not self.conditions.empty:
            levels = (f"{f}: {_listed(self.conditions[f])}" for f in self.conditions)
            parts.append("\n".join(levels) if len(self.conditions) > ROWS else self.conditions)
        parts += _shown(self.models)
        by = ["method", "estimand"]
        if not (estimates := self.true[self.true.kind == "estimate"]).empty:
            values = estimates.groupby(by, sort=False)[["true", "limit", "null"]].agg(_listed)
            is_random = values.index.isin(self.random)
            values.loc[is_random, "true"] = values.true[is_random].str.replace("unknown", "random")
            parts += [
                "True values, the methods' limits in large samples, and the tests' null values:",
                values.reset_index(),
            ]
        if not (tests := self.true[self.true.kind == "test"]).empty:
            states = tests.assign(state=hypothesis(tests)).groupby(by, sort=False)
            holds = states.state.agg(_where_null_holds).rename_axis(["method", "test"])
            parts += [holds.reset_index(name="null holds in")]
        fits = "of" if self.disk_bytes < free else "MORE THAN"
        return [
            *parts,
            f"Time: about {_duration(self.cpu_seconds)} of CPU, or "
            f"{_duration(self.cpu_seconds / cpus)} on the {counted(cpus, 'CPU')} here.\n"
            f"Disk: about {in_bytes(self.disk_bytes)}, "
            f"{fits} the {in_bytes(free)} free here.",
        ]


def check(
    design: Design | str | Path,
    *,
    replications: int | None = None,
    seed: int | None = None,
    only: Mapping[str, Any] | None = None,
) -> Forecast:
    """Check every condition of a design and time a few, without writing anything.

    The arguments are those of `run`. A design that could not run raises an InputError.
    """
    design = load_design(design).replace(replications=replications, seed=seed)
    inputs.declared(design)  # raises if a file is missing
    memory_needs.of_design(design, only).require()
    with local_workers(design) as workers:
        study = prepare(workers, only)
        resamples = workers.tolerating(_resamples, study.conditions, only)
        seconds, size, tried = _measured(study, workers, bool(resamples))
        limits = workers.tolerating(limits_at, study.conditions)
        models = workers.tolerating(_models, study.conditions, only)
    true = [
        [
            *condition.levels.values(),
            method,
            name,
            "test" if estimand.is_test else "estimate",
            estimand.true,
            limit.get(method, {}).get(name, np.nan),
            estimand.null,
        ]
        for condition, found, limit in zip(study.conditions, study.estimands, limits, strict=True)
        for method, estimands in found.items()
        for name, estimand in estimands.items()
    ]
    own = ["method", "estimand", "kind", "true", "limit", "null"]
    columns = [*(apart(factor, own) for factor in design.factors), *own]
    return Forecast(
        study.design,
        pd.DataFrame([condition.values for condition in study.conditions]),
        pd.DataFrame(true, columns=columns),
        seconds,
        size,
        list(dict.fromkeys(method for found in study.estimands for method in found)),
        models,
        resamples,
        frozenset(_with_random_truths(design, tried)),
    )


def _with_random_truths(design: Design, tried: list[TaskResult]) -> Iterator[tuple[str, str]]:
    """The methods and estimands whose trial replications came with true values of their own."""
    methods = {parquet.method_folder(name): name for name in design.variants}
    for path, content in (file for result in tried for file in result.files.items()):
        for column, values in parquet.decode(content).items():
            key, _, estimand = column.partition(":")
            if key == "true" and not np.isnan(values).all():
                yield methods[path.rpartition("/")[0]], estimand


def _resamples(design: Design, conditions: list[Condition], only: Mapping[str, Any] | None) -> int:
    """Methods that share a bootstrap count it once."""
    each = 0
    for condition in conditions:
        methods = {m: design.method_at(m, condition) for m in design.methods_at(condition, only)}
        for names in sharing_resamples(methods):
            asked = [asks for name in names if (asks := methods[name].resampling)]
            sets = any(a.is_bootstrap for a in asked) + sum(bool(a.p_values) for a in asked)
            each += sets * asked[0].resamples
    return each * design.replications


def _models(
    design: Design, conditions: list[Condition], only: Mapping[str, Any] | None
) -> dict[str, str]:
    """Each distinct expansion of a model, under the first place and values that give it."""
    headings: dict[tuple[bool, str], str] = {}
    for condition in conditions:
        for place in ["population", *(f"methods.{m}" for m in design.methods_at(condition, only))]:
            if isinstance(part := design.parts[place], Varying):
                where = Condition({name: condition.values[name] for name in part.recipe.reads}, {})
                for path, model in part.models(condition.values).items():
                    heading = f"{place}.{path}" + (f", at {where}" if where.levels else "")
                    headings.setdefault((place == "population", model), heading)
    ordered = sorted(headings.items(), key=lambda item: not item[0][0])
    return {heading: model for (_, model), heading in ordered}


def _shown(models: dict[str, str]) -> list[str]:
    """Of many models, the first and the last of each place."""
    by_place = defaultdict(list)
    for heading in models:
        by_place[heading.partition(", at ")[0]].append(heading)
    shown = list(models)
    if len(models) > _MODELS_SHOWN:
        shown = [h for found in by_place.values() for h in dict.fromkeys([found[0], found[-1]])]
    parts = [f"{heading}:\n{indent(models[heading], '    ')}" for heading in shown]
    if left := len(models) - len(shown):
        parts.append(f"{counted(left, 'further model')} can be seen with --only.")
    return parts


def _measured(
    study: Study, workers: Workers, resamples: bool
) -> tuple[float, float, list[TaskResult]]:
    """Seconds and bytes in all, and their trials, from the cheapest condition to the dearest."""
    design = study.design
    chunks = [
        Chunk(condition, range(design.replications), dict.fromkeys(methods, ""))
        for condition, methods in zip(study.conditions, study.estimands, strict=True)
    ]
    costs = np.array([cost(design, chunk) for chunk in chunks], float)
    warm = _tried(workers, chunks[0].part(None, 1), None)
    most = 2 if resamples and (warm.pace or 0) > _SLOW_SECONDS else _TIMED_CONDITIONS
    ranks = np.linspace(0, len(chunks) - 1, min(len(chunks), most)).round().astype(int)
    timed = np.argsort(costs, kind="stable")[ranks]
    for method in design.variants.keys() - warm.working:
        if used := [chunk.condition for chunk in chunks if method in chunk.fingerprints]:
            refuse_if_always_raising(method, used, workers)
    results = [_tried(workers, chunks[position], warm.pace) for position in timed]
    paces = np.array([result.pace for result in results])
    known, group = np.unique(costs[timed], return_inverse=True)
    by_cost = np.bincount(group, paces) / np.bincount(group)
    size = np.mean([sum(result.bytes_each.values()) for result in results]) * len(chunks)
    seconds = np.interp(costs, known, by_cost).sum()
    return seconds * design.replications, size * design.replications, results


def _tried(workers: Workers, chunk: Chunk, pace: float | None) -> TaskResult:
    try:
        return workers.tolerating(compute, Task([chunk], _SECONDS_EACH, pace), None)
    except workers.death:
        if len(chunk.replications) == 1:
            raise WorkersKeepDying([chunk]) from None
        return _tried(workers, chunk.part(None, 1), pace)


def _listed(values: pd.Series) -> str:
    if values.dtype.kind not in "if":
        return ", ".join(map(str, values.unique()))
    distinct = values.dropna().round(7).unique() + 0.0
    if len(distinct) > 6:
        return f"{len(distinct)} values from {distinct.min():.6g} to {distinct.max():.6g}"
    known = [f"{value:.6g}" for value in distinct]
    return ", ".join([*known, "unknown"] if values.hasnans else known)


def _where_null_holds(states: pd.Series) -> str:
    held, unknown = (states == "null").sum(), (states == "unknown").sum()
    if unknown == len(states):
        return "unknown"
    text = f"{held:,} of {counted(len(states), 'condition')}"
    return f"{text}, unknown in {unknown:,}" if unknown else text


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return counted(max(1, round(seconds)), "second")
