"""Fit the replications of several short conditions as one batch.

Setting up a fit takes as long as some hundred replications of a small model. A method that reads
only moments need not know which condition they are from, and a replication's result never depends
on its batch, so neighbouring conditions can share that cost.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

from simstudy.core.estimates import Estimates
from simstudy.core.interfaces import Method
from simstudy.core.sample import Moments, Sample
from simstudy.core.streams import Streams
from simstudy.design.design import Design, draw
from simstudy.design.factors import Condition
from simstudy.execution.simulate import batch_size

_MOST_CONDITIONS = 100


def simulate_pooled(
    design: Design, wanted: Iterable[tuple[Condition, range, Iterable[str]]], most: int
) -> list[dict[str, Estimates]]:
    """What `simulate` gives, for as many of the first `wanted` as can share a batch of `most`."""
    samples: list[Sample] = []
    methods: dict[str, Method] = {}
    first: Any = None
    count = 0
    for condition, replications, names in wanted:
        count += len(replications)
        if count > most or len(samples) == _MOST_CONDITIONS:
            break
        values = condition.values
        generator = design.built_population.at(values)
        fitters = {name: design.built_methods[name].at(values, generator) for name in names}
        own = {name: fitter.method for name, fitter in fitters.items()}
        form = generator.variables, generator.groups, own
        can_pool = all(fitter.reads_only_moments for fitter in fitters.values())
        if not can_pool or form != (first or form) or count > batch_size(generator, False):
            break
        first, methods = form, own
        samples.append(draw(design, condition, replications, generator))
    return fitted_together(methods, samples) if samples else []


def fitted_together(
    methods: dict[str, Method], samples: list[Sample]
) -> list[dict[str, Estimates]]:
    """Each sample's results, by methods that read only moments."""
    edges = list(accumulate(map(len, samples), initial=0))
    moments = zip(*(sample.moments(sample.variables) for sample in samples), strict=True)
    pool = Sample(
        samples[0].variables,
        samples[0].groups,
        range(edges[-1]),
        Moments(*map(np.concatenate, moments)),
        streams=cast(Streams, _PooledStreams(samples, edges)),
    )
    results = {name: method(pool) for name, method in methods.items()}
    return [
        {name: estimates.take(slice(*span)) for name, estimates in results.items()}
        for span in pairwise(edges)
    ]


class _PooledStreams:
    """Gives each replication of a pool the random numbers that it has in its own sample."""

    def __init__(self, samples: Sequence[Sample], edges: Sequence[int]) -> None:
        self._samples, self._edges = samples, edges

    def rng(self, purpose: str, index: int) -> np.random.Generator:
        owner = bisect_right(self._edges, index) - 1
        return self._samples[owner].rng(index - self._edges[owner], purpose)
