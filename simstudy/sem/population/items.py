"""Ordinal items: their thresholds, from the model or a rule, with any link and guessing."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import pi
from typing import Any, NamedTuple, TypeVar

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import number, parse
from simstudy.core.interfaces import Values
from simstudy.sem.population.model import Given, PopulationModel
from simstudy.sem.population.rules import Ordinal, Setting, between, give
from simstudy.sem.truth import Thresholds

_LINK_VARIANCES = {"logit": pi**2 / 3, "probit": 1.0}

_Setting = TypeVar("_Setting")
ByItem = dict[tuple[int, str], _Setting]
"""By group and name."""


class ItemValues(NamedTuple):
    """The items of several populations. The variables are the observed ones."""

    thresholds: np.ndarray  # (reps, groups, variables, most), padded with infinity
    guessing: np.ndarray  # (reps, groups, variables)


@dataclass(frozen=True)
class Items:
    """One condition's items. Their settings may read random values."""

    observed: tuple[str, ...]
    groups: int
    thresholds: ByItem[tuple[Setting, ...]]
    guessing: ByItem[Setting]
    links: dict[str, str]

    @classmethod
    def under(
        cls, rules: Sequence[Sequence[Ordinal]], model: PopulationModel, discrete: Collection[str]
    ) -> "Items":
        """The items given the rules that hold in each group. `discrete` variables are none."""
        observed = model.layout.observed
        thresholds: ByItem[tuple[Setting, ...]] = {}
        guessing: ByItem[Setting] = {}
        links = []
        for g, own in enumerate(rules if model.thresholds or any(rules) else ()):
            written = {name: by_group[g] for name, by_group in model.thresholds.items()}
            cut = _thresholds(own, written, [name for name in observed if name not in discrete])
            for name in sorted(cut.keys() & discrete):
                raise InputError(f"'{name}' is discrete, and so cannot have thresholds")
            link, chances = _links_and_guessing(own, [n for n in observed if n in cut], observed)
            thresholds |= {(g, name): cuts for name, cuts in cut.items()}
            guessing |= {(g, name): chance for name, chance in chances.items()}
            links.append(link)
        if any(link != links[0] for link in links):
            raise InputError("an item's link must be the same in all groups")
        return cls(observed, len(rules), thresholds, guessing, links[0] if links else {})

    @property
    def logistic(self) -> frozenset[str]:
        return frozenset(name for name, link in self.links.items() if link == "logit")

    def given(self) -> list[Given]:
        """The residual variances that the links fix."""
        return [
            Given(g, (name, "~~", name), _LINK_VARIANCES[link], f"the {link} link")
            for name, link in self.links.items()
            for g in range(self.groups)
        ]

    @cached_property
    def _alike(self) -> dict[tuple[tuple[Setting, ...], Setting], list[tuple[int, str]]]:
        """The items that have each distinct pair of thresholds and guessing."""
        found = defaultdict(list)
        for item, settings in self.thresholds.items():
            found[settings, self.guessing.get(item, 0)].append(item)
        return found

    def cuts(self, values: Values) -> Thresholds:
        """The thresholds in one population. Raises if its items are not valid."""
        found: ByItem[tuple[float, ...]] = {}
        for (settings, guessing), items in self._alike.items():
            g, name = items[0]
            with located(f"'{name}'" + (f" in group {g + 1}" if self.groups > 1 else "")):
                cuts = tuple(number(setting, values) for setting in settings)
                if any(lower >= upper for lower, upper in pairwise(cuts)):
                    raise InputError(f"thresholds must increase, but are {list(cuts)}")
                chance = between(guessing, values, "guessing", 0, 1)
                if chance and len(cuts) > 1:
                    raise InputError("guessing is for items with one threshold")
            found |= dict.fromkeys(items, cuts)
        return {item: found[item] for item in self.thresholds}

    def batch(self, values: Mapping[str, Any], reps: int) -> tuple[ItemValues, np.ndarray]:
        """Where some `values` are arrays (reps,): the items, and whether each rep's are valid."""

        def numbers(setting: Setting) -> Any:
            return parse(setting)(values) if isinstance(setting, str) else setting

        shape = reps, self.groups, len(self.observed)
        most = max(map(len, self.thresholds.values()), default=1)
        thresholds, guessing = np.full((*shape, most), np.inf), np.zeros(shape)
        is_valid = np.ones(reps, bool)
        for (settings, guessed), items in self._alike.items():
            cuts, chance = np.empty((reps, len(settings))), numbers(guessed)
            for k, setting in enumerate(settings):
                cuts[:, k] = numbers(setting)
            is_valid &= np.isfinite(cuts).all(axis=1) & (cuts[:, 1:] > cuts[:, :-1]).all(axis=1)
            is_valid &= (chance >= 0) & (chance <= (1 if len(settings) == 1 else 0))
            for g, name in items:
                i = self.observed.index(name)
                thresholds[:, g, i, : len(settings)], guessing[:, g, i] = cuts, chance
        return ItemValues(thresholds, guessing), is_valid

    def cuts_in(self, items: ItemValues) -> ByItem[np.ndarray]:
        """Each item's thresholds, (reps, k)."""
        return {
            (g, name): items.thresholds[:, g, self.observed.index(name), : len(settings)]
            for (g, name), settings in self.thresholds.items()
        }

    def guessed_in(self, items: ItemValues) -> frozenset[str]:
        return frozenset(self.observed[i] for i in np.flatnonzero(items.guessing.any(axis=(0, 1))))


def _thresholds(
    rules: Sequence[Ordinal], written: Mapping[str, tuple[Setting, ...]], default: Sequence[str]
) -> dict[str, tuple[Setting, ...]]:
    """One group's. A rule without `variables` leaves the model's own thresholds alone."""
    found = dict(written)
    for rule in (rule for rule in rules if rule.thresholds):
        for name in rule.variables or [name for name in default if name not in written]:
            give(found, name, rule.thresholds)
    return found


def _links_and_guessing(
    rules: Sequence[Ordinal], items: Sequence[str], observed: Sequence[str]
) -> tuple[dict[str, str], dict[str, Setting]]:
    links: dict[str, str] = {}
    guessing: dict[str, Setting] = {}
    for rule in (rule for rule in rules if rule.link or rule.guessing):
        names = rule.variables or items or observed
        if len(rule.guessing) not in (0, 1, len(names)):
            raise InputError(f"guessing has {len(rule.guessing)} values for {len(names)} items")
        for i, name in enumerate(names):
            if name not in items:
                raise InputError(
                    f"'{name}' has no thresholds; add '{name} | VALUE*t1' to the model"
                )
            if rule.link:
                give(links, name, rule.link)
            if rule.guessing:
                give(guessing, name, rule.guessing[i % len(rule.guessing)])
    return links, guessing
