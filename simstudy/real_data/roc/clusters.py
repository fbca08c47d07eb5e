"""Groups compared within clusters, laid out like Tables 1 and 2 of the BROCA paper."""

from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table
from simstudy.real_data.results import Results, p_cell
from simstudy.real_data.roc.people import Columns
from simstudy.roc_models.data import CurveLayout

OWN_DATA = (
    "Estimates and intervals borrow from the other clusters. The chi-square tests use each "
    "cluster's own class means, so that they hold their level however the clusters differ."
)
_FOOTNOTES = {
    "a": "Tests that the group's AUC is .5 in every cluster.",
    "b": "Tests that the group's AUC is the same in every cluster.",
    "c": "Tests that c = 0 in every cluster.",
}


class ByCluster:
    """One score in the first group and in `group`, with a row for each cluster."""

    def __init__(self, results: Results, layout: CurveLayout, score: str, group: str) -> None:
        self.estimates, self.tests, self.alpha = results.estimates, results.tests, results.alpha
        self.notes, self.layout, self.score = results.notes, layout, score
        self.groups, self.pair = (layout.groups[0], group), f"{group}-{layout.groups[0]}"
        self.has_effects = self._name("all_c_zero", "", self.pair) in self.tests.index

    def _name(self, kind: str, cluster: str, group: str) -> str:
        return kind + self.layout.subscript(self.score, cluster, group)

    def _test(self, kind: str, cluster: str, group: str, marks: str = "") -> tuple[Cell, Cell]:
        statistic, _, p = self.tests.loc[self._name(kind, cluster, group)]
        return Number(statistic, 2, marks=marks), p_cell(p)

    def _row(self, cluster: str) -> list[Cell]:
        row: list[Cell] = [cluster]
        if self.has_effects:
            c = self.estimates.loc[self._name("c", cluster, self.pair)]
            digits = 2 if c.se >= 0.1 else 4
            row += [Number(c.estimate, digits, se=c.se), Number(c.lower, digits)]
            row += [Number(c.upper, digits), *self._test("c_zero", cluster, self.pair)]
        areas = (self.estimates.estimate[self._name("auc", cluster, g)] for g in self.groups)
        row += [Number(area, 2, bounded=True) for area in areas]
        return [*row, *self._test("equal_auc", cluster, self.pair)]

    def _overall(self, kind: str, marks: str, effect: tuple[Cell, Cell]) -> list[list[Cell]]:
        """A row of statistics over all clusters, and a row of their p values."""
        first, second = (self._test(kind, "", group, marks) for group in self.groups)
        dfs = (self.tests.df[self._name(kind, "", group)] for group in self.groups)
        df = ", ".join(dict.fromkeys(f"{df:g}" for df in dfs))  # an empty cell takes one away
        effects = [[cell, "", "", "", ""] if self.has_effects else [] for cell in effect]
        return [
            [label, *effects[i], first[i], second[i], "", ""]
            for i, label in enumerate((f"χ²({df})", "p"))
        ]

    def table(self, named: Columns) -> Table:
        cluster, groups = str(named.cluster), [named.spelled("group", g) for g in self.groups]
        test, tail = ("χ²(1)", "p"), 50 * self.alpha
        effects = ("c (SD)", f"{tail:g}%", f"{100 - tail:g}%", *test) if self.has_effects else ()
        columns = [(cluster,), *(("Group effect", name) for name in effects)]
        columns += [("AUC", name) for name in (*groups, *test)]
        all_zero = self._test("all_c_zero", "", self.pair, "c") if self.has_effects else ("", "")
        rows = [self._row(name) for name in self.layout.clusters]
        rows += self._overall("all_auc_half", "a", all_zero)
        rows += self._overall("equal_clusters", "b", ("", ""))
        note = "The chi-square beside the AUCs tests that they are equal."
        if self.has_effects:
            note = (
                f"c is the distance between the classes' mean scores for {groups[1]} less that "
                f"for {groups[0]}; its chi-square tests c = 0. {note}"
            )
        own_data = [OWN_DATA] if OWN_DATA in self.notes else []
        return Table(
            f"Group effect and AUC of {self.score} by {cluster}",
            columns,
            rows,
            notes=[note, *own_data],
            footnotes={m: _FOOTNOTES[m] for m in ("abc" if self.has_effects else "ab")},
            frame=self.estimates,
        )
