"""The option `impact` on real data: its tables, its sentences and its figure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table, Tables
from simstudy.real_data import results
from simstudy.sem.impact import names
from simstudy.sem.impact.names import ACCURACY, RATIOS, SCENARIOS, Key
from simstudy.sem.solved import Solved
from simstudy.sem.table import ParameterTable

if TYPE_CHECKING:
    from simstudy.report.plots.style import Plot

_LABELS = {
    "cut": "Cut score",
    "selected": "Share selected",
    "selected_ratio": "Ratio of shares selected",
    "adverse_impact": "Adverse-impact ratio",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "success_ratio": "Success ratio",
    "auc": "AUC",
}
_CUTS_DRAWN = 200


@dataclass(frozen=True, repr=False, eq=False)
class Impacts(results.Exportable):
    """What the items' bias does in one data set. `estimates` is indexed by the estimands' names."""

    estimates: pd.DataFrame
    solved: Solved
    groups: Sequence[str]
    alpha: float

    @classmethod
    def within(
        cls, estimates: pd.DataFrame, solved: Solved, groups: Sequence[str], alpha: float
    ) -> "Impacts | None":
        """The part of a fit's `estimates` that the option added, unless only some were chosen."""
        listed = list(names.listed(solved.table))
        if not listed or not {*listed} <= {*estimates.index}:
            return None
        own = estimates.loc[listed, ["estimate", "se", "lower", "upper"]]
        return cls(own, solved, groups, alpha)

    @property
    def _table(self) -> ParameterTable:
        return self.solved.table

    def _row(self, *key: Any) -> Any:
        return self.estimates.loc[Key(*key).name(len(self.groups))]

    def _cells(self, *key: Any) -> list[Cell]:
        """An estimate and its interval. What the model makes exactly 0 or 1 has none."""
        row = self._row(*key)
        is_exact = row.estimate in (0, 1) or row.se == 0
        limits = np.full(2, np.nan) if is_exact else np.array([row.lower, row.upper])
        if key[0] in ("dmacs", "fmacs"):
            limits = np.maximum(limits, 0)
        return [*map(Number, (row.estimate, *limits))]

    def _quoted(self, *key: Any, form: str = "+.2f") -> str:
        row = self._row(*key)
        return f"{row.estimate:{form}} [{row.lower:{form}}, {row.upper:{form}}]"

    def answers(self) -> list[str]:
        """How large the bias is and what it does, in a few sentences."""
        if self.estimates.estimate.isna().all():
            return ["The model has no solution, so the impact is not known."]
        said = [*self._on_scores(), *self._on_selection()]
        return said or ["The model gives all groups the same expected scores: no impact."]

    def _on_scores(self) -> Iterator[str]:
        totals = names.scales(self._table)
        for g, group in list(enumerate(self.groups))[1:]:
            biased = [s for s in names.subjects(self._table) if self._row("dmacs", s, g).estimate]
            if items := [subject for subject in biased if subject not in totals]:
                worst = max(items, key=lambda item: self._row("dmacs", item, g).estimate)
                size = self._row("dmacs", worst, g).estimate
                yield f"In {group}, the largest bias is that of {worst}: dMACS {size:.2f}."
            for total in [subject for subject in biased if subject in totals]:
                yield (
                    f"The bias adds {self._quoted('bias', total, g)} points to the total score of "
                    f"{group}, or {self._row('signed_dmacs', total, g).estimate:+.2f} SD."
                    + (f" That is on {total}." if len(totals) > 1 else "")
                )

    def _on_selection(self) -> Iterator[str]:
        if not names.options_of(self._table).selects:
            return
        for g, group in list(enumerate(self.groups))[1:]:
            share, fair = (self._row("selected", "", g, s).estimate for s in ("", "unbiased"))
            if self._row("selected", "", g, "change").estimate:
                yield (
                    f"Of {group}, {share:.1%} are selected; without the bias, {fair:.1%}. The "
                    f"adverse-impact ratio is {self._quoted('adverse_impact', '', g, form='.2f')}."
                )

    def to_dict(self) -> dict[str, Any]:
        return results.plain({"estimates": self.estimates, "answers": self.answers()})

    def tables(self) -> Tables:
        tables = Tables(effect_sizes=self._effect_sizes())
        if names.options_of(self._table).selects:
            tables["selection"] = self._selection()
            for target, key in zip(names.targets_of(self._table), ("", "_criterion"), strict=False):
                tables[f"accuracy{key}"] = self._accuracy(target)
        return tables

    def _columns(self, *headings: str) -> list[tuple[str, ...]]:
        return [(heading, part) for heading in headings for part in ("Value", "Lower", "Upper")]

    def _effect_sizes(self) -> Table:
        table, rows = self._table, []
        subjects, totals = names.subjects(table), names.scales(table)
        for subject, g in product(subjects, range(1, table.groups)):
            row: list[Cell] = [f"Total of {subject}" if subject in totals else subject]
            row += [self.groups[g], *self._cells("bias", subject, g)]
            row += self._cells("dmacs", subject, g)
            rows.append(row + (self._cells("fmacs", subject) if g == 1 else [""] * 3))
        notes = [
            f"Bias: the mean gap from {self.groups[0]} at the same latent value, in points. "
            "dMACS: its root mean square, in pooled SDs. fMACS: the spread of all groups' expected "
            f"scores, in SDs. Limits are of {100 * (1 - self.alpha):g}% intervals; those of dMACS "
            "and fMACS exclude 0 too often to serve as tests.",
            *self._caveats(subjects),
        ]
        columns = [("Score",), ("Group",), *self._columns("Bias", "dMACS", "fMACS")]
        return Table("Effect sizes", columns, rows, 2, notes=notes, frame=self.estimates)

    def _caveats(self, subjects: Sequence[str]) -> Iterator[str]:
        table, totals = self._table, names.scales(self._table)
        every = dict.fromkeys([*(item for own in totals.values() for item in own), *totals])
        if lacking := [name for name in every if name not in subjects]:
            yield (
                f"None for {', '.join(lacking)}: ordered items must depend on one latent variable "
                "and nothing else."
            )
        if self.solved.status[0] == Status.IMPROPER:
            yield "The solution is improper, so these figures are doubtful."
        values = table.row_values(self.solved.theta[0])
        for latent, items in totals.items():
            if reverse := [x for x in items if values[table.rows[f"{latent}=~{x}"]] < 0]:
                yield (
                    f"The total of {latent} adds its items as they are scored, although "
                    f"{', '.join(reverse)} load negatively: reverse the scores first."
                )

    def _compared(self, title: str, keys: Sequence[Key], notes: Sequence[str]) -> Table:
        rows: list[list[Cell]] = []
        for key in keys:
            found, fair, change = (self._cells(*key._replace(scenario=s)) for s in SCENARIOS)
            group = "" if key.group is None else self.groups[key.group]
            rows.append([_LABELS[key.measure], group, *found, fair[0], *change])
        columns = [*self._columns("With the bias"), ("Without",), *self._columns("Change")]
        return Table(
            title, [("",), ("Group",), *columns], rows, 2, notes=notes, frame=self.estimates
        )

    def _selection(self) -> Table:
        options, every = names.options_of(self._table), range(len(self.groups))
        keys = [Key("selected", "", g) for g in every]
        keys += [Key(measure, "", g) for measure, g in product(RATIOS, every[1:])]
        if options.select is None:
            title = f"Selection of total scores of at least {options.cut:g}"
        else:
            title, keys = f"Selection of the top {100 * options.select:g}%", [Key("cut"), *keys]
        reference, mix = self.groups[0], self._selector.people.shares[0]
        mixed = ", ".join(
            f"{share:.0%} {name}" for share, name in zip(mix, self.groups, strict=True)
        )
        notes = [
            f"Without the bias, all groups have the item parameters of {reference}, residual "
            f"variances included. Ratios are to {reference}; the adverse-impact ratio is for a "
            f"group as able as {reference}. Applicants are {mixed}, and normal within groups."
        ]
        return self._compared(title, keys, notes)

    def _accuracy(self, target: str) -> Table:
        selector = self._selector
        share = selector.people.pooled(selector.scenario("").qualified(target))[0]
        note = (
            f"The top {100 * share:.3g}% of all people on {target} count as qualified. Sensitivity "
            "is the share of them who are selected, and the success ratio the reverse."
        )
        keys = [Key(m, target, g) for m, g in product(ACCURACY, range(len(self.groups)))]
        return self._compared(f"Accuracy of selection against {target}", keys, [note])

    @cached_property
    def _selector(self) -> Any:
        from simstudy.sem.impact.values import selection_at

        return selection_at(self._table, self.solved.theta, self.solved.sizes)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Each group's ROC curve over all cuts, against each target, with and without the bias."""
        if not names.options_of(self._table).selects:
            raise InputError("the curves of selection need `select` or `cut`")
        parts = []
        for target, name in product(names.targets_of(self._table), ("", "unbiased")):
            cuts, fpr, tpr = self._selector.scenario(name).curve(target, _CUTS_DRAWN)
            for g, group in enumerate(self.groups):
                place = {"against": target, "group": group, "has_bias": not name}
                parts.append(
                    pd.DataFrame(place | {"cut": cuts, "fpr": fpr[:, g], "tpr": tpr[:, g]})
                )
        return pd.concat(parts, ignore_index=True)

    def plot(self) -> "Plot":
        """The curves, with each group's point at the cut and its intervals."""
        from simstudy.report.plots.impact import selection_plot

        curves, points = self.curves, []
        for target, (g, group), name in product(
            names.targets_of(self._table), enumerate(self.groups), ("", "unbiased")
        ):
            tpr, tnr = (self._row(m, target, g, name) for m in ("sensitivity", "specificity"))
            point = {"against": target, "group": group, "has_bias": not name}
            point |= {"fpr": 1 - tnr.estimate, "left": 1 - tnr.upper, "right": 1 - tnr.lower}
            points.append(point | {"tpr": tpr.estimate, "lower": tpr.lower, "upper": tpr.upper})
        return selection_plot(curves, pd.DataFrame(points), self.alpha)


def across_cohorts(table: ParameterTable, estimates: pd.DataFrame) -> pd.DataFrame:
    """A row for each quantity that is 0 without bias, from `estimates` by cohort and name."""
    found = estimates.index.get_level_values("name")
    chosen = [
        name
        for name, key in names.catalogue(table).items()
        if name in found and (key.scenario == "change" or key.measure in ("bias", "signed_dmacs"))
        if key.measure != "bias" or key.subject in names.scales(table)
    ]
    rows = estimates[found.isin(chosen)]
    by_name = rows.estimate.groupby("name")
    summary = by_name.agg(cohorts="count", mean="mean", sd="std", least="min", most="max")
    summary["below"] = ((rows.upper < 0) & (rows.estimate != 0)).groupby("name").sum()
    summary["above"] = ((rows.lower > 0) & (rows.estimate != 0)).groupby("name").sum()
    return summary.reindex(chosen)


def cohorts_table(summary: pd.DataFrame) -> Table:
    headings = [("", h) for h in ("Cohorts", "Mean", "SD", "Least", "Most")]
    headings += [("Intervals", "below 0"), ("Intervals", "above 0")]
    shown = summary.set_axis(pd.MultiIndex.from_tuples(headings), axis=1).rename_axis(None)
    notes = [
        "bias is in points of the total score, and signed_dmacs in SDs. A change is the value with "
        "the bias less that without. Each cohort's own are in --json, and in `.estimates`."
    ]
    return Table.from_frame(shown, "Impact across cohorts", notes=notes, frame=summary)
