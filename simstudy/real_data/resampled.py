"""Resampling of real data: its options, the column of clusters, and the sentences on it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located
from simstudy.core.estimates import Estimates, Test
from simstudy.core.interfaces import Method
from simstudy.core.resampling import Resampling, asks_for_resampling
from simstudy.core.sample import Moments, Rows, Sample
from simstudy.core.streams import Streams
from simstudy.readers.columns import place
from simstudy.readers.screening import screened_levels

if TYPE_CHECKING:
    from simstudy.real_data.dataset import Dataset

_TESTED_INDICES = ("cfi", "rmsea", "srmr")
_FAILED = "failed_resamples"
_INTERVALS = {
    "percentile": "percentile",
    "bc": "bias-corrected",
    "bca": "bias-corrected and accelerated",
    "normal": "normal",
}


def at_alpha(options: Mapping[str, Any], alpha: float) -> dict[str, Any]:
    """A method's options, with the `level` that goes with `alpha` if it resamples."""
    if "level" in options:
        raise InputError("level: on real data give alpha, which is 1 less the level")
    return {**options, **({"level": 1 - alpha} if asks_for_resampling(options) else {})}


def for_twin(method: Method) -> dict[str, Any]:
    """The options of `method` that the analysis of observed scores beside it can share."""
    options = method.resampling_options().items()
    shared = {key: value for key, value in options if value not in ("likelihood", "bollen_stine")}
    return shared if asks_for_resampling(shared) else {}


def with_clusters(
    sample: Sample, frame: pd.DataFrame, name: str | None, used: np.ndarray, variable: str
) -> Sample:
    """The frame's rows as a batch of one, with the column `name` as a further `variable`."""
    if not name:
        return sample
    codes = screened_levels(frame, name).codes
    if (lacking := used & (codes < 0)).any():
        raise InputError(f"column '{name}', {place(frame, int(lacking.argmax()))}: no cluster")
    values, group = sample.rows(sample.variables)
    rows = Rows(np.dstack([values, codes[None]]), group)
    return replace(sample, variables=(*sample.variables, variable), make_rows=lambda: rows)


def resampled_fits(method: Any, data: "Dataset", found: Estimates) -> Estimates:
    """`found`, which has a replication for each cohort, with the inference that is asked for."""
    if not (asked := method.resampling):
        return found
    from simstudy.resampling import Fitted, resampled

    source, kind = data.source, method.resampler_type()
    if data.rows is None and asked.refits:
        raise InputError(
            f"{source.name}: resampling draws rows, but these data are moments alone. "
            "A monte_carlo or likelihood interval needs no rows"
        )
    kind.check_data(method, [*data.variables, *source.frame.columns], len(data.groups))
    parts = []
    for at, sample in enumerate(_cohorts(data, asked.resample_by)):
        own = found.take(slice(at, at + 1))
        if asked.is_bootstrap and len(found) == 1:
            check_clusters(kind(method, method, sample, asked))
        parts += resampled([Fitted(method, method, own)], sample, progress=len(found) == 1)
    return Estimates.join(parts)


def check_clusters(resampler: Any) -> None:
    if resampler.cases.has_lone_cluster:
        raise InputError(
            "resample_by: a bootstrap needs at least two clusters in each group or class"
        )


def _cohorts(data: "Dataset", cluster: str) -> Iterable[Sample]:
    """Each cohort as a batch of one, with random numbers that depend on its name alone."""
    from tqdm import tqdm

    source, groups, rows = data.source, data.groups, data.rows
    whole = Sample(data.variables, groups, make_rows=rows and (lambda: rows))
    if rows is not None:
        with located(source.name):
            whole = with_clusters(whole, source.frame, cluster, rows.group[0] >= 0, cluster)
    names = source.cohorts.names
    for at, name in enumerate(tqdm(names, "cohorts", delay=2, leave=False, disable=len(names) < 2)):
        sample = replace(whole, streams=Streams(source.reading.seed, name))
        if rows is None:
            moments = Moments(*(array[at : at + 1] for array in data.moments))
            yield replace(sample, known_moments=moments)
        else:
            values, cell = whole.rows(whole.variables)
            own = cell[0] // len(groups) == at
            own_rows = partial(Rows, values[:, own], cell[:, own] % len(groups))
            yield replace(sample, make_rows=own_rows)


def with_tested_indices(method: Any, data: "Dataset", found: Estimates) -> Estimates:
    """One data set's results. With resampled p values, the indices of fit join the tests."""
    names = [name for name in _TESTED_INDICES if name in getattr(method, "index_names", ())]
    if not (method.resampling and method.resampling.p_values and names):
        return resampled_fits(method, data, found)
    method = method.model_copy(update={"indices": tuple(names)})
    every = resampled_fits(method, data, method(data.only_sample()))
    columns, indices = every.columns(), [n for n in every.names if n not in found.names]
    tests = {
        name: Test(columns[f"estimate:{name}"], np.full(1, np.nan), columns[f"p:{name}"])
        for name in indices
        if f"p:{name}" in columns and (name not in names or "chisq" in every.tests)
    }
    kept = {key: column for key, column in columns.items() if key.partition(":")[2] not in indices}
    return replace(Estimates.from_columns(kept), tests=every.tests | tests)


def between(larger: Any, smaller: Any, data: "Dataset") -> dict[str, float]:
    """`p`, `p_d_cfi`... of the test between two methods' models, if that is by resampling."""
    from simstudy.sem.rivals import Rival

    if not (smaller.resampling and smaller.resampling.p_values):
        return {}
    if getattr(larger, "parameterization", "") != getattr(smaller, "parameterization", ""):
        raise InputError("p_values: the models must share their parameterization; use theta")
    rival = Rival(model=larger.model, equal=larger.equal, partial=larger.partial)
    plain = {"compare": {"step": rival}, "interval": "wald", "bias_correction": False}
    method = smaller.model_copy(update=plain)
    found = with_tested_indices(method, data, method(data.only_sample()))
    return {_FAILED: _failed(found)} | {
        "p" + name.removeprefix("step").replace(".", "_"): float(test.p_value()[0])
        for name, test in found.tests.items()
        if name.partition(".")[0] == "step"
    }


def of_ladder(fits: Mapping[str, Any], tests: pd.DataFrame) -> list[str]:
    """Sentences on the resampling of nested fits and of the `tests` between them."""
    described = [fit.details["resampling"] for fit in fits.values() if fit.method.resampling]
    if not described:
        return []
    failed = sum(each["failed"] for each in described) + int(np.sum(tests.get(_FAILED, 0)))
    first = next(fit for fit in fits.values() if fit.method.resampling)
    return _sentences(
        first.method.resampling, [*tests.index, *first.tests.index], failed, described[0]["seed"]
    )


def _failed(found: Estimates) -> int:
    return 0 if found.failed_resamples is None else int(np.nansum(found.failed_resamples))


def details(method: Method, found: Estimates, seed: int) -> dict[str, Any]:
    """The JSON keys that describe the resampling."""
    if not (asked := method.resampling):
        return {}
    return {"resampling": asked._asdict() | {"seed": seed, "failed": _failed(found)}}


def notes(method: Method, found: Estimates, seed: int) -> list[str]:
    """Sentences on what comes from resampling, and on the resamples that failed."""
    asked = method.resampling
    return _sentences(asked, found.tests, _failed(found), seed) if asked else []


def _sentences(asked: Resampling, tests: Collection[str], failed: int, seed: int) -> list[str]:
    count, said = f"{asked.resamples:,}", []
    by = f" by {asked.resample_by}" if asked.resample_by else ""
    if asked.interval in _INTERVALS:
        said.append(
            f"Standard errors, and {_INTERVALS[asked.interval]} intervals with their p values, "
            f"are from {count} bootstrap resamples{by}."
        )
        if tests:
            said.append("So are the covariances in any joint (Wald) test.")
    if asked.interval == "monte_carlo":
        said.append(f"Intervals and their p values are from {count} Monte Carlo draws.")
    if asked.interval == "likelihood":
        said.append("Intervals are likelihood-based.")
    if asked.bias_correction:
        said.append(f"Estimates are corrected for their bias in {count} bootstrap resamples{by}.")
    if asked.p_values == "permutation":
        said.append(f"Comparisons of groups have p values from {count} permutations{by}.")
        if "chisq" in tests:
            said.append(
                "So has a model's chi-square: it asks if the groups differ, not if it fits."
            )
    elif asked.p_values:
        said.append(f"Tests of fit have p values from {count} Bollen-Stine resamples{by}.")
    elif tests:
        said.append(
            f"{'Other' if asked.interval in _INTERVALS else 'The'} tests keep their own p values."
        )
    if asked.resample_by and (tests or asked.interval not in _INTERVALS):
        said.append("Whatever is not from resamples ignores the clusters.")
    if asked.draws_anything:
        lost = f"{failed:,} failed and are left out (a result that needs them is blank if most did)"
        said.append(f"Seed: {seed}. Of the resamples, {lost if failed else 'none failed'}.")
    return [" ".join(said)]
