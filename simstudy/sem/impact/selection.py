"""Selection by a total score, with the items' bias and without it (Millsap and Kwok, 2004)."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from simstudy.sem.impact.names import MATCHED, Key, has_ordered, options_of, scales, targets_of
from simstudy.sem.impact.people import People
from simstudy.sem.impact.totals import Total, cut_for, normal_span, total_of


@dataclass(frozen=True)
class Scenario:
    """One way for the groups to be measured. Results are (n, groups)."""

    total: Total
    standards: dict[str, np.ndarray]  # the least of each target that qualifies, as z scores
    cut: np.ndarray  # (n,)
    _rates: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def selected(self) -> np.ndarray:
        return self.total.selected(self.cut)

    def qualified(self, target: str) -> np.ndarray:
        return ndtr(-self.standards[target])

    def rates_at(self, cut: np.ndarray, target: str) -> dict[str, np.ndarray]:
        selected, qualified = self.total.selected(cut), self.qualified(target)
        hits = self.total.selected_and_qualified(cut, target)
        rejections = 1 - selected - qualified + hits
        return {
            "true_positive": hits,
            "false_positive": selected - hits,
            "true_negative": rejections,
            "false_negative": qualified - hits,
            "sensitivity": hits / qualified,
            "specificity": rejections / (1 - qualified),
            "success_ratio": hits / selected,
        }

    @np.errstate(all="ignore")
    def curve(self, target: str, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For n = 1: cuts, with the false and true positive rates (cuts, groups) at each."""
        cuts = self.total.cuts(count)
        rates = [self.rates_at(cut, target) for cut in cuts[:, None]]
        tnr, tpr = (np.concatenate([r[m] for r in rates]) for m in ("specificity", "sensitivity"))
        return cuts, 1 - tnr, tpr

    def accuracy(self, measure: str, target: str) -> np.ndarray:
        if target not in self._rates:
            self._rates[target] = self.rates_at(self.cut, target) | {"auc": self.total.auc(target)}
        return self._rates[target][measure]


class Selection:
    """Who is qualified stays the same in every scenario, and so does a `select` or a `cut`."""

    def __init__(self, people: People) -> None:
        self.people, self.options = people, options_of(people.table)
        self._scenarios: dict[str, Scenario] = {}

    @cached_property
    def _given_cut(self) -> np.ndarray:
        table, cut = self.people.table, self.options.cut
        assert cut is not None
        is_whole = has_ordered(table, scales(table)[targets_of(table)[0]])
        return np.full(len(self.people.shares), np.ceil(cut) if is_whole else cut)

    @cached_property
    def _qualified(self) -> np.ndarray | float:
        """The share of all people who are."""
        if share := self.options.qualified or self.options.select:
            return share
        return self.people.pooled(total_of(self.people, {}).selected(self._given_cut))

    @cached_property
    def least_qualified(self) -> dict[str, np.ndarray]:
        """(n,) for each target, in its own units."""
        return {target: self._least_qualified(target) for target in targets_of(self.people.table)}

    def _least_qualified(self, target: str) -> np.ndarray:
        people, options = self.people, self.options
        if target == options.criterion and options.criterion_cut is not None:
            return np.full(len(people.shares), options.criterion_cut)
        i = people.table.layout.index[target]
        mean, sd = people.mean(i), people.sd(i)

        def above(cut: np.ndarray) -> np.ndarray:
            return people.pooled(ndtr((mean - cut[:, None]) / sd))

        return cut_for(self._qualified, above, normal_span(mean, sd))

    def scenario(self, name: str) -> Scenario:
        """As it is (""), "unbiased", or "matched" with the reference group at the same cut."""
        if name not in self._scenarios:
            people = getattr(self.people, name)() if name else self.people
            index = people.table.layout.index
            standards = {
                target: (least[:, None] - people.mean(index[target])) / people.sd(index[target])
                for target, least in self.least_qualified.items()
            }
            total = total_of(people, standards)
            cut = self.scenario("").cut if name == MATCHED else self._cut(total)
            self._scenarios[name] = Scenario(total, standards, cut)
        return self._scenarios[name]

    def _cut(self, total: Total) -> np.ndarray:
        if (share := self.options.select) is None:
            return self._given_cut
        return cut_for(share, lambda cut: self.people.pooled(total.selected(cut)), total.span())

    def value(self, key: Key) -> np.ndarray:
        """(n,)"""
        measure, target, g, name = key
        if name == "change":
            biased, unbiased = (self.value(key._replace(scenario=s)) for s in ("", "unbiased"))
            return biased - unbiased
        if measure == "cut":
            return self.least_qualified[target] if target else self.scenario(name).cut
        if measure == "adverse_impact" and name == "unbiased":
            return np.ones(len(self.people.shares))
        if target:
            return self.scenario(name).accuracy(measure, target)[:, g]
        selected = self.scenario(MATCHED if measure == "adverse_impact" else name).selected
        return selected[:, g] if measure == "selected" else selected[:, g] / selected[:, 0]
