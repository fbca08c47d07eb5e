"""Draw rows: shape them, cut them into categories, select cases, and then lose values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.interfaces import Values
from simstudy.core.sample import Rows, Sample
from simstudy.core.streams import Streams
from simstudy.sem.population import dropout, missing, selection
from simstudy.sem.population.cases import Cases, Recipe
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.population.recipes import recipes
from simstudy.sem.population.shapes import Shapes
from simstudy.sem.population.stack import Populations

Mechanism = missing.ByChance | missing.ByPlan | dropout.Dropout


@dataclass(frozen=True)
class Group:
    """How one group's rows arise. It is `plain` if they are simply normal."""

    cases: Cases
    recipes_for: Callable[[Populations], list[Recipe]]
    selected: selection.Draw
    mechanisms: Sequence[Mechanism]
    plain: bool
    keeps_moments: bool
    is_shaped: bool
    at_once: int | None  # the most populations whose recipes should be held together

    @classmethod
    def under(
        cls,
        rules: Mapping[str, Any],
        population: Populations,
        shaped: Shapes,
        group: int,
        values: Values,
    ) -> "Group":
        """The group at one condition, given the rules of each kind that hold there."""
        layout = population.ram.layout
        observed = layout.observed
        with located("missing"):
            by_chance = missing.by_chance(rules["missing"], observed, values)
            by_wave = dropout.by_wave(rules["missing"], observed, values)
        with located("planned"):
            by_plan = missing.by_plan(rules["planned"], observed, values)
        scored = {name for kind in rules.values() for rule in kind for name in rule.scored()}
        names = observed + tuple(name for name in layout.latent if name in scored)
        recipes_for = partial(recipes, group=group, names=names, shaped=shaped)
        source = Cases(names, recipes_for(population)[0], values)
        for kind in ("selection", "missing"):
            with located(kind):
                for score in filter(None, (rule.score for rule in rules[kind])):
                    source.trial_scores(score, 1000)  # raises if they are not numbers
        with located("selection"):
            selector = selection.in_force(rules["selection"], values)
            selected = selection.selecting(selector, source)
        mechanisms: list[Mechanism] = [*by_chance, *by_plan, *by_wave]
        is_cut = np.isfinite(source.recipe.thresholds).any()
        keeps_moments = not (is_cut or selector or mechanisms)
        plain = keeps_moments and not any(shaped)
        at_once = 4 if shaped.independent else None  # each has tables of its own
        is_shaped = bool(rules["nonnormal"] or rules["discrete"])
        traits = plain, keeps_moments, is_shaped
        return cls(source, recipes_for, selected, mechanisms, *traits, at_once)

    def cases_in(self, populations: Populations) -> list[Cases | None]:
        """Its cases in each of some populations; None where its shapes cannot hold there."""
        try:
            found = self.recipes_for(populations)
        except InputError:
            if not (half := len(populations) // 2):
                return [None]
            return self.cases_in(populations[:half]) + self.cases_in(populations[half:])
        return [Cases(self.cases.names, recipe, self.cases.values) for recipe in found]


@dataclass(frozen=True, kw_only=True)
class RealisticGenerator(SemGenerator):
    """With `random_sizes`, each case falls in a group by chance, and `sizes` are the means."""

    members: Sequence[Group]
    random_sizes: bool

    @property
    def keeps_moments(self) -> bool:
        return all(member.keeps_moments for member in self.members)

    @property
    def is_shaped(self) -> bool:
        return any(member.is_shaped for member in self.members)

    def draw(self, streams: Streams, replications: range) -> Sample:
        sources = [member.cases for member in self.members]
        return self._drawn(streams, replications, [sources] * len(replications))

    def draw_each(self, streams: Streams, replications: range, populations: Populations) -> Sample:
        invalid: list[bool] = []
        size = min(member.at_once or len(populations) for member in self.members)

        def sources() -> Iterator[list[Cases]]:
            for first in range(0, len(populations), size):
                part = populations[first : first + size]
                for own in zip(*(member.cases_in(part) for member in self.members), strict=True):
                    invalid.append(not all(own))
                    yield [c or m.cases for c, m in zip(own, self.members, strict=True)]

        sample = self._drawn(streams, replications, sources())
        return replace(sample, invalid=np.array(invalid))

    def _drawn(
        self, streams: Streams, replications: range, sources: Iterable[Sequence[Cases]]
    ) -> Sample:
        shape = len(replications), sum(self.sizes)
        rows = Rows(np.empty((*shape, len(self.variables))), np.empty(shape, np.int32))
        rows.group[:] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        for values, group, replication, own in zip(*rows, replications, sources, strict=True):
            self._fill(values, group, streams.rng("cases", replication), own)
        groups = range(len(self.groups))
        ordinal = tuple(n for n in self.variables if all((g, n) in self.cuts for g in groups))
        return Sample(
            self.variables, self.groups, replications, None, lambda: rows, streams, ordinal=ordinal
        )

    def _fill(
        self,
        values: np.ndarray,
        group: np.ndarray,
        rng: np.random.Generator,
        sources: Sequence[Cases],
    ) -> None:
        sizes: Any = self.sizes
        if self.random_sizes:
            sizes = rng.multinomial(len(values), np.divide(sizes, len(values)))
            group[:] = np.repeat(np.arange(len(sizes)), sizes)
        # All cases come first, so that common random numbers give the same ones at every rate.
        each = zip(self.members, sources, sizes, strict=True)
        drawn = [member.selected(source, rng, size) for member, source, size in each]
        start = 0
        for member, complete in zip(self.members, drawn, strict=True):
            part = slice(start, start := start + len(complete))
            values[part] = complete[:, : values.shape[1]]
            for mechanism in member.mechanisms:
                np.putmask(values[part], mechanism.lost(member.cases, complete, rng), np.nan)
