"""Which units a population biases, and the true values of what is estimated after selection.

Both are read on the population's own scale, which all groups share. So the table is one in which
no item links the groups: were a biased anchor left equal, it would move a group's scale or origin,
and the other items would seem biased in its place.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.core.sample import Sample
from simstudy.item_bias.units import Units, item_parameters
from simstudy.sem.method import SemMethod
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.population.random import RandomSample
from simstudy.sem.releases import Release, freed
from simstudy.sem.solved import Solved
from simstudy.sem.table import ParameterTable
from simstudy.sem.targets import by_population, fitted_truth, one_of
from simstudy.sem.truth.algebra import same
from simstudy.sem.truth.batch import truths

OUTCOMES = (
    "false_positive_rate",
    "true_positive_rate",
    "any_false_positive",
    "any_missed",
    "exact",
)


class Unlinked(SemMethod):
    """The model of `start` with all its items' parameters free in later groups. It fits nothing."""

    start: Any
    described: str  # so that remembered true values follow all of `start`'s options
    frees_latents: bool  # their means and variances too, which the model may fix in every group

    def table(self, groups: int) -> ParameterTable:
        return _unlinked(self.start.table(groups), self.frees_latents)

    def check(self, table: ParameterTable) -> None:
        self.start.check(self.start.table(table.groups))

    def solve(self, sample: Sample, names: Sequence[str]) -> Solved:
        raise NotImplementedError

    def exact_fit(self, generator: SemGenerator) -> tuple[np.ndarray, dict[str, float]]:
        return np.full(self.table(len(generator.groups)).size, np.nan), {}

    def test_names(self, groups: tuple[str, ...]) -> list[str]:
        return []

    def foreign_items(self, generator: SemGenerator) -> frozenset[str]:
        return frozenset(self.start.foreign_items(generator))


def unlinked(
    units: Units, estimands: tuple[str, ...], wald: dict[str, Any], frees_latents: bool = False
) -> Unlinked:
    start = units.start
    described = repr((start.conventions(), start.equal, start.partial, start.impact))
    return Unlinked.model_construct(
        model=start.model,
        estimands=estimands,
        wald=wald,
        start=start,
        described=described,
        frees_latents=frees_latents,
    )


@lru_cache(maxsize=64)
def _unlinked(table: ParameterTable, frees_latents: bool) -> ParameterTable:
    rows = [int(row) for *_, own in item_parameters(table) for row in own[1:]]
    for latent in table.layout.latent if frees_latents else ():
        for entry in table.rows[f"{latent}~1"], table.rows[f"{latent}~~{latent}"]:
            rows += table.entries.rows[1:, entry].tolist()
    return freed(Release(table, tuple(rows))).table


def biased(units: Units, generator: SemGenerator, sample: Sample) -> np.ndarray:
    """(reps, units): 1 where some parameter differs between groups, and NaN if that is unclear."""
    if not isinstance(sample, RandomSample):
        return np.tile(biased_in(units, generator), (len(sample), 1))
    found, method = np.empty((len(sample), len(units))), unlinked(units, (), {}, True)
    populations, cuts = sample.populations, sample.cuts

    def truth_of(at: int) -> Any:
        return fitted_truth(method, one_of(generator, populations, cuts, at))[0]

    for at, example, values in truths(populations, cuts, truth_of):
        found[at] = _differ(units, values, example.doubts, {k: v[at] for k, v in cuts.items()})
    return found


def biased_in(units: Units, generator: SemGenerator) -> np.ndarray:
    """(units,): the same for a population without random parameters."""
    rows, doubts = _true_rows(unlinked(units, (), {}, True), generator)
    cuts = {key: np.array([own]) for key, own in generator.cuts.items()}
    return _differ(units, rows[None], doubts, cuts)[0]


@by_population
def _true_rows(method: SemMethod, generator: SemGenerator) -> tuple[np.ndarray, np.ndarray]:
    truth = fitted_truth(method, generator)[0]
    return truth.own.rows, truth.doubts


def _differ(
    units: Units, values: np.ndarray, doubts: np.ndarray, cuts: Mapping[Any, np.ndarray]
) -> np.ndarray:
    table, found = units.table, np.empty((len(values), len(units)))
    for u, unit in enumerate(units.each):
        own = values[:, unit.rows]
        found[:, u] = ~same(own, own[:, :1]).all(axis=(1, 2))
        if unit.item not in table.categories and table.rows[f"{unit.item}~1"] in unit.rows:
            found[:, u] = np.maximum(found[:, u], _are_cut_apart(table, unit.item, cuts))
        # An ordered item's doubts about its link are the same in every group.
        is_doubted = unit.item not in table.categories and (doubts[unit.rows] != "").any()
        if is_doubted or np.isnan(own).any():
            found[:, u] = np.nan
    return found


def _are_cut_apart(table: ParameterTable, item: str, cuts: Mapping[Any, np.ndarray]) -> Any:
    """Whether an ordered item that is analysed as continuous has other thresholds in some group."""
    each = [cuts.get((g, item), np.zeros((1, 0))) for g in range(table.groups)]
    if len({own.shape[1] for own in each}) > 1:
        return True
    return ~same(np.array(each), each[0]).all(axis=(0, 2))


def accuracy(flagged: np.ndarray, is_biased: np.ndarray, units: Units) -> dict[str, np.ndarray]:
    """Each replication's outcomes. A biased anchor counts as missed. A rate of 0 / 0 is NaN."""
    unknown = np.where(np.isnan(is_biased).any(axis=1), np.nan, 0)
    positive, negative = is_biased == 1, (is_biased == 0) & units.is_tested
    false, found = (flagged & negative).sum(axis=1), (flagged & positive).sum(axis=1)
    is_missed = found < positive.sum(axis=1)
    with np.errstate(invalid="ignore"):
        rates = false / negative.sum(axis=1), found / positive.sum(axis=1)
    outcomes = *rates, false > 0, is_missed, (false == 0) & ~is_missed
    return {name: values + unknown for name, values in zip(OUTCOMES, outcomes, strict=True)}
