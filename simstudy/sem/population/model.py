"""A population's model: every value is written out, as an expression in the factors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import names_in, number, parse
from simstudy.core.interfaces import Generator
from simstudy.core.sample import Sample
from simstudy.core.streams import Streams
from simstudy.sem.ram import Layout, Position, Ram, per_group
from simstudy.sem.syntax import CONSTANT, Term, read
from simstudy.sem.truth import Paths, Thresholds

LABELS = (
    ". In a population a name before * is a factor or a derived value; "
    "delete any label, since labels belong in the analysis model"
)


@dataclass(frozen=True, kw_only=True)
class SemGenerator(Generator):
    """A generator whose data come from a structural equation model."""

    has_model: ClassVar[bool] = True

    ram: Ram
    varied: Paths = ()  # those whose values the design sets

    @property
    def cuts(self) -> Thresholds:
        """The thresholds of the variables that are cut into categories."""
        return {}

    @property
    def keeps_moments(self) -> bool:
        """Whether the complete rows have the means and covariances of `ram`."""
        return True

    def draw_each(self, streams: Streams, replications: range, populations: Ram) -> Sample:
        """As `draw`, with other parameters in each replication: (reps, groups, m, m)."""
        raise NotImplementedError


@dataclass(frozen=True)
class PopulationModel:
    layout: Layout
    positions: np.ndarray  # (entries, 3)
    expressions: tuple[str, ...]  # each distinct one
    choice: np.ndarray  # (groups, entries), into `expressions`
    standardized: tuple[int, ...] = ()  # the variables whose total variance is made 1

    def names(self) -> set[str]:
        return names_in(self.expressions)

    @cached_property
    def varied(self) -> Paths:
        """The paths that are written in terms of the design's values."""
        reads = np.array([bool(parse(text).names) for text in self.expressions])
        positions = self.positions[reads[self.choice].any(axis=0)].tolist()
        return tuple((row, column) for is_path, row, column in positions if is_path)

    def at(self, values: Mapping[str, Any]) -> Ram:
        """The matrices at one condition's factor levels and derived values."""
        numbers = np.array([number(text, values) for text in self.expressions])
        ram = self._filled(numbers)
        for g, i in np.argwhere(ram.residuals[:, self.standardized, self.standardized] < 0):
            name = self.layout.names[k := self.standardized[i]]
            where = f" in group {g + 1}" if len(self.choice) > 1 else ""
            raise InputError(
                f"'{name}' cannot be standardised{where}: its causes alone give it a variance of "
                f"{1 - ram.residuals[g, k, k]:.4g}"
            )
        if not all(abs(matrices).max() < 1e50 for matrices in ram.implied):
            raise InputError("its moments exceed 1e50, or a feedback loop has no solution")
        return ram

    def batch(self, values: Mapping[str, Any], reps: int) -> Ram:
        """The matrices (reps, groups, m, m), where some of the `values` are arrays (reps,)."""
        numbers = np.empty((reps, len(self.expressions)))
        for i, text in enumerate(self.expressions):
            numbers[:, i] = parse(text)(values)
        return self._filled(numbers)

    @cached_property
    def _kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows of `choice`, and which of them each group has."""
        return np.unique(self.choice, axis=0, return_inverse=True)

    def _filled(self, numbers: np.ndarray) -> Ram:
        """Groups that are written alike are worked out once."""
        kinds, of_group = self._kinds
        ram = Ram.filled(self.layout, self.positions, numbers[..., kinds])
        return self._standardize(ram).of_groups(of_group.ravel())

    def _standardize(self, ram: Ram) -> Ram:
        """Variances are linear in the residual ones: diag(C) = (T * T) s, plus what is written."""
        if not (at := list(self.standardized)):
            return ram
        effects, covariances = ram.implied
        squares, left = effects[..., at, :][..., at] ** 2, 1 - covariances[..., at, at]
        if np.count_nonzero(squares[..., ~np.eye(len(at), dtype=bool)]):
            left = np.linalg.solve(np.nan_to_num(squares), left[..., None])[..., 0]
        else:
            left = left / squares.diagonal(0, -2, -1)
        ram.residuals[..., at, at] = np.where(abs(left) < 1e-12, 0, left)
        return replace(ram)  # without the implied moments of the incomplete model


@lru_cache(maxsize=64)
def population_model(text: str, groups: int, standardized: bool = False) -> PopulationModel:
    """Read a population. Intercepts and covariances left out are 0; nothing else has a default."""
    syntax = read(text)
    for name in syntax.definitions:
        raise InputError(f"'{name} :=' belongs in the analysis model, not in the population")
    layout = Layout.of(syntax.terms)
    entries: dict[Position, tuple[str, ...]] = {}
    for term in syntax.terms:
        position = layout.position(term.lhs, term.op, term.rhs)
        if position in entries:
            term.place.fail(f"this parameter has been given a value already{LABELS}")
        entries[position] = _values(term, groups)
    unwritten = []
    for i, name in enumerate(layout.observed + layout.latent):
        if layout.position(name, "~~", name) in entries:
            continue
        if not standardized:
            raise InputError(
                f"the variance of '{name}' is not given; add '{name} ~~ VALUE*{name}', or "
                "standardized = true for a total variance of 1"
            )
        entries[layout.position(name, "~~", name)] = ("0",) * groups
        unwritten.append(i)
    expressions = tuple(dict.fromkeys(text for texts in entries.values() for text in texts))
    at = {text: i for i, text in enumerate(expressions)}
    choice = np.array([[at[text] for text in texts] for texts in entries.values()]).T
    return PopulationModel(layout, np.array(list(entries)), expressions, choice, tuple(unwritten))


def _values(term: Term, groups: int) -> tuple[str, ...]:
    """The term's value in each group: the product of its modifiers, as in `2*slope*x`."""
    modifiers = [per_group(term, modifier, groups) for modifier in term.modifiers]
    if not modifiers or any("NA" in modifier for modifier in modifiers):
        example = "0*1" if term.rhs == CONSTANT else f"0.5*{term.rhs}"
        term.place.fail(f"a population needs a value here, as in {example}")
    products = tuple(
        items[0] if len(items) == 1 else "*".join(f"({item})" for item in items)
        for items in zip(*modifiers, strict=True)
    )
    with located(f"line {term.place.line}"):
        return tuple(parse(product).text for product in products)
