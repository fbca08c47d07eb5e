"""True values: the population's parameters, as an analysis model defines them.

The population is carried into the analysis's terms in four steps, each in its own module:
`matching` its variables, `mixing` its latent variables, `reduction` to the analysis's variables,
and the `anchors` of scale, sign and origin. docs/true-values.md has the derivation.

A value that could mean two things is never guessed. It comes with a doubt.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.sem.quantities import Quantity
from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import agree, same
from simstudy.sem.truth.anchors import Interpretation, converted, transformed
from simstudy.sem.truth.constraints import constraints, demanded
from simstudy.sem.truth.matching import counterparts
from simstudy.sem.truth.mixing import mixed
from simstudy.sem.truth.reduction import Paths, reduced

Thresholds = Mapping[tuple[int, str], tuple[float, ...]]
"""Where variables are cut into categories, by group and name."""

_ACROSS = "it compares groups whose latent variables the analysis scales or centres differently"
_UNDECIDED = (
    "it depends on the scale or origin of a latent variable, which the analysis's constraints do "
    "not settle in this population"
)
_DIFFERENCE = "a fixed regression that the population does not have changes what this residual is"
_CUT = "it depends on the scale or origin of a variable that is cut into categories"


@dataclass(frozen=True)
class Truth:
    """The population in an analysis model's terms."""

    table: ParameterTable
    at: np.ndarray  # each variable's index in the population
    ram: Ram  # each group on its own scales
    others: dict[str, np.ndarray]  # (groups, entries) read otherwise, by the doubt if they differ
    doubts: np.ndarray  # (groups, entries) why an entry has no value, or ""

    @classmethod
    def of(
        cls,
        table: ParameterTable,
        population: Ram,
        exact_fit: np.ndarray,
        thresholds: Thresholds,
        varied: Paths,
    ) -> "Truth":
        """`exact_fit` has free parameters that give the population's moments, or else NaN."""
        at = counterparts(table, population, fits=not np.isnan(exact_fit).any())
        ram, doubts, zeros = reduced(table, population, at, [], varied)
        if not thresholds and (as_written := cls(table, at, ram, {}, doubts)).holds:
            return as_written
        fitted = table.ram(exact_fit)
        mix, unclear = mixed(table, population, at, fitted, each_group=table.groups > 1)
        if unclear or mix is not population:
            ram, doubts, zeros = reduced(table, mix, at, unclear, varied)
        common, clear = ram, doubts == ""
        if table.groups > 1 and mix is not population:
            common = reduced(table, mixed(table, population, at, fitted, False)[0], at, [], ()).ram
        others = {_UNDECIDED: converted(table, ram, clear, zeros, Interpretation.BOLD)}
        if thresholds:
            others[_CUT] = converted(
                table, _recoded(ram, thresholds), clear, zeros, Interpretation.BOLD
            )
        if table.groups > 1:
            others[_ACROSS] = converted(table, common, clear, zeros, Interpretation.COMMON)
        own = converted(table, ram, clear, zeros, Interpretation.OWN)
        doubts[_is_difference(table, own) & clear] = _DIFFERENCE
        entries = {doubt: other.entries for doubt, other in others.items()}
        return cls(table, at, own, entries, doubts)

    @property
    def holds(self) -> bool:
        """Whether the population meets all of the analysis's constraints."""
        return not self._violated().any()

    def violations(self) -> set[tuple[int, int, str, str]]:
        """The constraints that it does not meet: each one's matrix, group, row and column."""
        names, cells = self.table.layout.names, np.argwhere(self._violated()).tolist()
        return {(matrix, g, names[i], names[j]) for matrix, g, i, j in cells}

    def _violated(self) -> np.ndarray:
        table, ram = self.table, self.ram
        allowed = demanded(table, ram.entries.ravel()).reshape(table.free.shape)
        model = Ram.filled(table.layout, table.positions, allowed)
        violated = ~np.array([same(model.residuals, ram.residuals), same(model.paths, ram.paths)])
        violated[..., -1] &= table.has_means
        return violated

    def values(self, names: Sequence[str]) -> list[tuple[float, str]]:
        """Each quantity's true value, or NaN with the reason why it cannot be told."""
        table, rows = self.table, self._rows(names)
        readings = np.stack([self.ram.entries, *self.others.values()]).reshape(-1, table.free.size)
        values = quantities(table, names, readings)
        found = []
        for name, value in zip(names, values, strict=True):
            reads = {parameter: rows[parameter] for parameter in table.reads([name])}
            doubt = self._entry_doubt(reads) or self._reading_doubt(value, reads)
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

    def _entry_doubt(self, reads: dict[str, list[int]]) -> str:
        for name, rows in reads.items():
            if doubt := max(self.doubts.flat[rows], key=bool):
                return doubt
            values = self.ram.entries.flat[rows]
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


def quantities(table: ParameterTable, names: Sequence[str], values: np.ndarray) -> list[np.ndarray]:
    """The quantities `names`, for each of several sets of the table's `values`, (sets, rows)."""
    read: dict[str, Quantity] = {n: (values[:, row], {}) for n, row in table.reads(names).items()}
    with np.errstate(all="ignore"):
        return [value + np.zeros(len(values)) for value, _ in table.quantities(names, read)]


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
