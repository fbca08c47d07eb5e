"""Draw some replications of one condition and fit them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from simstudy.core.estimates import Estimates, Status
from simstudy.core.interfaces import Fitter, Generator, Method
from simstudy.core.sample import Sample
from simstudy.core.streams import BLOCK
from simstudy.design import building
from simstudy.design.design import Design, draw
from simstudy.design.estimands import with_true_values
from simstudy.design.factors import Condition
from simstudy.kernels.lanes import in_whole_lanes
from simstudy.user_functions import calling, marker
from simstudy.user_functions.method import with_mishaps

_BATCH_NUMBERS = 1_000_000  # the numbers in one batch of data, to bound memory
_MOST_REPLICATIONS = 10 * BLOCK


def simulate(
    design: Design,
    condition: Condition,
    replications: range,
    methods: Iterable[str] | None = None,
    resample: bool = True,
) -> dict[str, Estimates]:
    """The results of the named methods (all, by default) on these replications."""
    chosen = {name: design.built_methods[name] for name in methods or design.methods_at(condition)}
    population = design.built_population
    with _watched(design, "population", condition, replications):
        generator = population.at(condition.values)
    parts: dict[str, list[Estimates]] = {name: [] for name in chosen}
    fitters = {name: method.at(condition.values, generator) for name, method in chosen.items()}
    sharing = sharing_resamples({name: f.method for name, f in fitters.items()}) if resample else []
    with_rows = generator.draws_rows or any(f.method.needs_rows for f in fitters.values())
    with_rows |= bool(sharing)
    for batch in _batches(replications, generator, with_rows):
        with _watched(design, "population", condition, batch):
            sample = draw(design, condition, batch, generator)
        for name in chosen:
            with _watched(design, f"methods.{name}", condition, batch):
                estimates = with_mishaps(fitters[name](sample), sample)
            estimates = with_true_values(estimates, design, name, fitters[name], sample)
            parts[name].append(_failed_where(sample.invalid, estimates))
        for names in sharing:
            alike = [(fitters[name], parts[name].pop()) for name in names]
            with _watched(design, f"methods.{names[0]}", condition, batch):
                for name, estimates in zip(names, _resampled(alike, sample), strict=True):
                    parts[name].append(estimates)
    return {name: Estimates.join(results) for name, results in parts.items()}


def sharing_resamples(methods: Mapping[str, Method]) -> list[list[str]]:
    """The plain methods that resample, in sets that differ only in what they make of it."""
    sets = defaultdict(list)
    for name, method in methods.items():
        if method.resampling:
            apart = method.resampling_options().keys() & {"interval", "bias_correction", "level"}
            same = {k: v for k, v in building.identity(method).items() if k not in apart}
            sets[repr(sorted(same.items()))].append(name)
    return list(sets.values())


def _resampled(alike: list[tuple[Fitter, Estimates]], sample: Sample) -> list[Estimates]:
    from simstudy.resampling import Fitted, resampled

    return resampled([Fitted(fitter.method, fitter, found) for fitter, found in alike], sample)


def _failed_where(invalid: np.ndarray | None, estimates: Estimates) -> Estimates:
    if invalid is None or not invalid.any():
        return estimates
    return replace(
        estimates, status=np.where(invalid, np.int8(Status.INVALID_DATA), estimates.status)
    )


@contextmanager
def _watched(design: Design, place: str, condition: Condition, batch: range) -> Iterator[None]:
    """A user's subclass is watched like a user's function, though only by the batch."""
    if place not in design.own_places or design.parts[place].is_plain_function:
        yield
        return
    with calling.calls(calling.subject(place, condition.values)):
        marker.enter(batch.start, batch.stop)
        yield


def batch_size(generator: Generator, with_rows: bool) -> int:
    """The most replications to draw and fit at once."""
    p = len(generator.variables)
    numbers = max(1, p * (len(generator.groups) * p + with_rows * sum(generator.sizes)))
    return min(max(1, in_whole_lanes(_BATCH_NUMBERS // numbers)), _MOST_REPLICATIONS)


def _batches(replications: range, generator: Generator, with_rows: bool) -> Iterator[range]:
    if len(replications) == 1:
        return iter([replications])
    if generator.batch:  # cut where the generator does, so that it draws no batch twice
        first, stop, size = replications.start, replications.stop, generator.batch
        starts = range(first - first % size, stop, size)
        return (range(max(start, first), min(start + size, stop)) for start in starts)
    size = batch_size(generator, with_rows)
    size = size - size % BLOCK or size
    return (replications[start : start + size] for start in range(0, len(replications), size))
