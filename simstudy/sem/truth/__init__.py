"""True values: the population's parameters, as an analysis model defines them.

The population is carried into the analysis's terms in four steps, each in its own module:
`matching` its variables, `mixing` its latent variables, `reduction` to the analysis's variables,
and the `anchors` of scale, sign and origin. Ordered variables are put in the analysis's units by
`items`, and general constraints are followed by `settling`. docs/true-values.md has the derivation.

A value that could mean two things is never guessed. It comes with a doubt.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.sem.quantities import evaluated, plan
from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import agree, same
from simstudy.sem.truth.anchors import Interpretation, converted, transformed
from simstudy.sem.truth.constraints import constraints
from simstudy.sem.truth.items import Items, continuous
from simstudy.sem.truth.matching import counterparts
from simstudy.sem.truth.mixing import mixed
from simstudy.sem.truth.readings import Reading, violations
from simstudy.sem.truth.reduction import Paths, reduced
from simstudy.sem.truth.settling import settled

Thresholds = Mapping[tuple[int, str], tuple[float, ...]]
"""Where variables are cut into categories, by group and name."""

_ACROSS = "it compares groups whose latent variables the analysis scales or centres differently"
_UNDECIDED = (
    "it depends on the scale or origin of a latent variable, which the analysis's constraints do "
    "not settle in this population"
)
_DIFFERENCE = "a fixed regression that the population does not have changes what this residual is"
_CUT = "it depends on the scale or origin of a variable that is cut into categories"
_UNITS = (
    "it depends on the units of an item whose link or guessing the analysis does not have, or "
    "whose scale or origin it sets only indirectly"
)
_MOVED = "an item that predicts a latent variable has another origin in the analysis"


@dataclass(frozen=True)
class Truth:
    """The population in an analysis model's terms."""

    table: ParameterTable
    at: np.ndarray  # each variable's index in the population
    ram: Ram  # each group on its own scales, in the terms of `items.continuous`
    own: Reading  # the same in the table's terms
    others: dict[str, Reading]  # other readings, by the doubt if they differ
    doubts: np.ndarray  # (rows,) why a parameter has no value, or ""

    @classmethod
    def of(
        cls,
        table: ParameterTable,
        population: Ram,
        exact_fit: np.ndarray,
        cuts: Thresholds,
        varied: Paths,
        foreign: frozenset[str] = frozenset(),
    ) -> "Truth":
        """`exact_fit` has free parameters that give the population's moments, or else NaN.

        `foreign` are the items whose responses arise in another way than the analysis assumes.
        """
        plain = continuous(table)
        at = counterparts(plain, population, fits=not np.isnan(exact_fit).any())
        items = Items.of(table, population, at, cuts)
        population, foreign = items.population, foreign | items.unsettled
        recodings = {
            _CUT: {key: cut for key, cut in cuts.items() if key[1] not in table.categories},
            _UNITS: {key: cut for key, cut in cuts.items() if key[1] in foreign},
        }
        ram, doubts, zeros = reduced(plain, population, at, [], varied)
        if not any(recodings.values()) and not violations(table, own := items.reading(ram)):
            return cls(table, at, ram, own, {}, _row_doubts(items, doubts, own, foreign))
        fitted = table.ram(exact_fit)
        mix, unclear = mixed(plain, population, at, fitted, each_group=table.groups > 1)
        if unclear or mix is not population:
            ram, doubts, zeros = reduced(plain, mix, at, unclear, varied)
        common, clear = ram, doubts == ""
        if table.groups > 1 and mix is not population:
            common = reduced(plain, mixed(plain, population, at, fitted, False)[0], at, [], ()).ram

        def read(ram: Ram, interpretation: Interpretation) -> Reading:
            ram = converted(plain, ram, clear, zeros, interpretation)
            return settled(table, ram, items.reading)

        others = {_UNDECIDED: read(ram, Interpretation.BOLD)}
        for doubt, recoded in recodings.items():
            if recoded:
                others[doubt] = read(_recoded(ram, recoded), Interpretation.BOLD)
        if table.groups > 1:
            others[_ACROSS] = read(common, Interpretation.COMMON)
        ram = converted(plain, ram, clear, zeros, Interpretation.OWN)
        doubts[_is_difference(plain, ram) & clear] = _DIFFERENCE
        own = settled(table, ram, items.reading)
        return cls(table, at, ram, own, others, _row_doubts(items, doubts, own, foreign))

    @property
    def holds(self) -> bool:
        """Whether the population meets all of the analysis's constraints."""
        return not self.violations()

    def violations(self) -> set[tuple[object, ...]]:
        return violations(self.table, self.own)

    def values(self, names: Sequence[str]) -> list[tuple[float, str]]:
        """Each quantity's true value, or NaN with the reason why it cannot be told."""
        table, rows, readings = self.table, self._rows(names), (self.own, *self.others.values())
        needs_variances = plan(table, tuple(names)).variances
        known = np.array([r.with_variances if needs_variances else r.rows for r in readings])
        values = evaluated(table, names, known)
        found = []
        for name, value in zip(names, values, strict=True):
            reads = {parameter: rows[parameter] for parameter in table.reads([name])}
            doubt = self._entry_doubt(known[0], reads) or self._reading_doubt(value, reads)
            found.append((np.nan if doubt else float(value[0]), doubt))
        return found

    def _rows(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The rows that each parameter stands for: a label for all that have it.

        So does the first group's name of a parameter that `equal` ties, unless another group's
        name for it is asked for too.
        """
        table, reads = self.table, self.table.reads(names)
        first = constraints(table).first
        named_later = {first[row] for row in reads.values() if first[row] != row}
        rows = {name: [row] for name, row in reads.items()}
        for name, row in reads.items():
            if name == (label := table.parameters[row].label):
                rows[name] = constraints(table).labelled[label]
            elif not label and row not in named_later:
                rows[name] = constraints(table).tied.get(row, [row])
        return rows

    def _entry_doubt(self, known: np.ndarray, reads: dict[str, list[int]]) -> str:
        for name, rows in reads.items():
            if doubt := max(self.doubts[rows], key=bool):
                return doubt
            values = known[rows]
            if len(rows) > 1 and not (equal := same(values, values[0])).all():
                other = int(np.argmin(equal))
                first, second = (self.table.parameters[rows[i]].name for i in (0, other))
                return (
                    f"'{name}' stands for both {first}, which is {values[0]:.6g} in the "
                    f"population, and {second}, which is {values[other]:.6g}"
                )
        return ""

    def _reading_doubt(self, value: np.ndarray, reads: dict[str, list[int]]) -> str:
        if not np.isfinite(value[0]):
            return "it is not a finite number in the population"
        groups = {self.table.parameters[row].group for rows in reads.values() for row in rows}
        for doubt, equal in zip(self.others, same(value[1:], value[0]), strict=True):
            if not equal and (doubt != _ACROSS or len(groups) > 1):
                return doubt
        return ""


def _row_doubts(
    items: Items, doubts: np.ndarray, own: Reading, foreign: frozenset[str]
) -> np.ndarray:
    """(rows,) from the entries'. An item's thresholds and scale are as clear as its intercept."""
    table = items.table
    if not table.categories:
        return doubts.ravel()
    of_items = doubts[:, [table.rows[f"{name}~1"] for name in table.categories]]
    of_items[:, [name in foreign for name in table.categories]] = _UNITS
    found = np.concatenate([doubts, of_items[:, table.threshold_items], of_items], axis=None)
    latent = np.arange(len(table.layout.observed), table.layout.constant)
    predicts = table.causes[latent][:, table.ordered_columns[table.threshold_items]].any(axis=0)
    thresholds = own.rows[table.thresholds.rows]
    if not same(thresholds, items.thresholds)[:, predicts].all():
        found[table.thresholds.rows] = found[constraints(table).is_intercept] = _MOVED
    return found


def _is_difference(table: ParameterTable, ram: Ram) -> np.ndarray:
    """(groups, entries): the moments of a residual such as y - x, from `y ~ 1*x; y ~~ x`."""
    is_path, row, column = table.positions.T
    fixed = np.nan_to_num(constraints(table).fixed.paths)
    differs = ((fixed != 0) & ~agree(fixed, ram.paths) & table.pattern[1]).any(axis=2)
    is_moment = (is_path == 0) | (column == table.layout.constant)
    return is_moment & (differs[:, row] | differs[:, column])


def _recoded(ram: Ram, thresholds: Thresholds) -> Ram:
    """The population with an arbitrary scale and origin for each cut of each variable."""
    scales, origins = np.ones(ram.paths.shape[:2]), np.zeros(ram.paths.shape[:2])
    cuts: dict[tuple[str, tuple[float, ...]], int] = {}
    for (g, name), cut in thresholds.items():
        if name in ram.layout.observed:
            number, i = cuts.setdefault((name, cut), len(cuts)), ram.layout.index[name]
            scales[g, i], origins[g, i] = np.log(number + 4), np.sqrt(number + 2)
    return transformed(ram, scales, origins)
