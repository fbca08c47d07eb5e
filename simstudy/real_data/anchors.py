"""The search by which `mipi` finds the indicators whose intercepts differ, in every cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from simstudy.core.estimates import Status
from simstudy.display.layout import Number
from simstudy.display.tables import Table
from simstudy.item_bias import Dif
from simstudy.real_data import results
from simstudy.real_data.dataset import Source, Unfittable
from simstudy.real_data.fitting import prepared

_SHARED_OPTIONS = ("estimator", "missing", "information", "ordered", "max_iterations")
_COLUMNS = ("statistic", "df", "p", "p_adjusted", "flagged")
_NOTES = (
    "A backward search by score tests of the intercepts or thresholds, at {alpha:g} with Holm's "
    "adjustment. It assumes that most indicators are unbiased, and that loadings are equal "
    "(`simstudy dif` tests those too). Later tests and intervals take its choice as given."
)
_CONTRADICTS = "That contradicts the search's assumption: the wrong ones may have been flagged."


@dataclass(frozen=True, eq=False)
class Search:
    """`items` has each indicator's test and whether it is flagged, by cohort and indicator."""

    items: pd.DataFrame
    problems: dict[int, Unfittable]  # the cohorts for which it has no answer
    are_most: np.ndarray  # (cohorts,) whether half or more of the indicators are flagged
    alpha: float

    @classmethod
    def of(
        cls,
        model: str,
        anchors: Sequence[str],
        source: Source,
        options: Mapping[str, Any],
        alpha: float,
    ) -> Self:
        """`model` is the measurement model, and `options` those of the analysis that follows."""
        shared = {key: options[key] for key in _SHARED_OPTIONS if key in options}
        dif = Dif(model=model, test="intercepts", anchors=anchors, alpha=alpha, **shared)
        base, data = prepared(dif.fitting_method(False), source)
        units, problems = dif.units(base, len(data.groups)), dict(data.problems)
        values = np.full((len(_COLUMNS), len(data.counts), len(units)), np.nan)
        for at, sample in data.batches(base.needs_rows):
            found = dif.find(units, sample)
            values[:, at] = *found.test[:2], found.test.p_value(), found.adjusted, found.flagged
            assert found.lacks_anchors is not None
            for i in np.flatnonzero(found.lacks_anchors):
                problems[int(at[i])] = _stopped(list(compress(units.names, found.flagged[i])))
            for i in np.flatnonzero(found.status > Status.IMPROPER):
                failure = str(Status(found.status[i]))
                problems[int(at[i])] = Unfittable(failure, "the search for anchors has no solution")
        flagged = values[-1] == 1
        index = pd.MultiIndex.from_product(
            [source.cohorts.names, units.names], names=["cohort", "name"]
        )
        items = pd.DataFrame(values.reshape(len(_COLUMNS), -1).T, index, _COLUMNS)
        return cls(items.assign(flagged=flagged.ravel()), problems, units.are_most(flagged), alpha)

    @property
    def flagged(self) -> list[tuple[str, ...]]:
        """Each cohort's biased indicators."""
        names = self.items.index.unique("name")
        rows = self.items.flagged.to_numpy().reshape(-1, len(names))
        return [tuple(names[row]) for row in rows]

    @property
    def _answered(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.are_most)), list(self.problems))

    def answers(self) -> list[str]:
        """Which indicators are biased, in one data set."""
        if not (flagged := self.flagged[0]):
            return ["No indicator is flagged, which does not prove that none is biased."]
        anchors = [name for name in self.items.index.unique("name") if name not in flagged]
        said = [f"Flagged as biased: {', '.join(flagged)}. Anchors: {', '.join(anchors)}."]
        if self.are_most[0]:
            said.append(f"Half or more are flagged. {_CONTRADICTS}")
        return said

    def table(self) -> Table:
        """That of one data set."""
        rows = self.items.droplevel("cohort")
        cells = {
            "Result": np.where(rows.flagged, "flagged", "anchor").tolist(),
            **results.adjusted_test_cells(rows),
        }
        shown, notes = pd.DataFrame(cells, list(rows.index)), [_NOTES.format(alpha=self.alpha)]
        return Table.from_frame(shown, "The search for anchors", notes=notes, frame=rows)

    def cohorts_table(self) -> Table:
        names, answered = self.items.index.unique("name"), self._answered
        flagged = self.items.flagged.to_numpy().reshape(-1, len(names))[answered]
        counts = pd.DataFrame(
            {"cohorts": flagged.sum(axis=0), "share": flagged.mean(axis=0)}, names
        )
        cells = {
            "Flagged in": counts.cohorts.tolist(),
            "Share": [Number(share, bounded=True) for share in counts.share],
        }
        notes = [
            f"Each of {len(answered):,} cohorts has its own search, and its own anchors. An "
            "indicator's difference is estimated only in the cohorts that flag it.",
            _NOTES.format(alpha=self.alpha),
        ]
        if most := self.are_most[answered].sum():
            notes.append(f"In {most:,}, half or more are flagged. {_CONTRADICTS}")
        shown = pd.DataFrame(cells, list(names))
        return Table.from_frame(
            shown, "Biased indicators across cohorts", notes=notes, frame=counts
        )


def _stopped(flagged: Sequence[str]) -> Unfittable:
    return Unfittable(
        "too_few_anchors",
        f"the search stopped with {', '.join(flagged)} flagged: too few indicators are left to "
        "anchor the scale. If some are known to be unbiased, name the others in `test`",
    )
