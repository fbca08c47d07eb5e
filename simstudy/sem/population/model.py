"""A population's model: every value is written out, as an expression in the factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from math import isclose
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import names_in, number, parse
from simstudy.core.interfaces import Generator
from simstudy.core.sample import Sample
from simstudy.core.streams import Streams
from simstudy.sem.population.definiteness import check_definite
from simstudy.sem.ram import Layout, Position, Ram, per_group
from simstudy.sem.syntax import CONSTANT, SCALE, THRESHOLD, Syntax, Term, read
from simstudy.sem.truth import Paths, Thresholds

if TYPE_CHECKING:
    from simstudy.sem.population.misfit import ModelError
    from simstudy.sem.population.stack import Populations

_REMEMBERED_PATHS = 50_000  # about 2 MB for each model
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
    cuts: Thresholds = field(default_factory=dict)  # in the units of the uncut variables
    logistic: frozenset[str] = frozenset()  # the items whose residuals are logistic
    guessing: frozenset[str] = frozenset()  # the items that can be guessed
    error: "ModelError | None" = None  # by which the observed covariances depart from `ram`'s

    @property
    def keeps_moments(self) -> bool:
        """Whether the complete rows have the means and covariances of `ram`, with any `error`."""
        return True

    @property
    def is_shaped(self) -> bool:
        """Whether a rule makes some variable not normal, other than by cutting it."""
        return False

    def with_error(self) -> Self:
        """The generator whose `ram` takes in the model error, as residual covariances."""
        if self.error is None:
            return self
        p, residuals = len(self.variables), self.ram.residuals.copy()
        inverse = np.linalg.inv(self.ram.implied.effects[:, :p, :p])
        residuals[:, :p, :p] += inverse @ self.error(self.ram) @ inverse.mT
        return replace(self, ram=replace(self.ram, residuals=residuals), error=None)

    def draw_each(
        self, streams: Streams, replications: range, populations: "Populations"
    ) -> Sample:
        """As `draw`, with another population in each replication."""
        raise NotImplementedError


class Given(NamedTuple):
    """A value that a rule fixes in one group, so that the model need not write it."""

    group: int
    term: tuple[str, str, str]
    value: float
    by: str


@dataclass(frozen=True)
class PopulationModel:
    layout: Layout
    positions: np.ndarray  # (entries, 3)
    expressions: tuple[str, ...]  # each distinct one
    choice: np.ndarray  # (groups, entries), into `expressions`
    standardized: tuple[int, ...] = ()  # the variables whose total variance is made 1
    thresholds: dict[str, tuple[tuple[str, ...], ...]] = field(default_factory=dict)  # by group
    restated: tuple[tuple[Given, str], ...] = ()  # each with the value that the model writes

    def names(self) -> set[str]:
        return names_in(self.expressions, self.thresholds)

    @cached_property
    def varied(self) -> Paths:
        """The paths that are written in terms of the design's values."""
        reads = np.array([bool(parse(text).names) for text in self.expressions])
        positions = self.positions[reads[self.choice].any(axis=0)].tolist()
        return tuple((row, column) for is_path, row, column in positions if is_path)

    @cached_property
    def _reads(self) -> list[str]:
        return sorted(names_in(self.expressions, [text for _, text in self.restated]))

    @cached_property
    def _checked(self) -> dict[str, Ram]:
        return {}

    def checked_at(self, values: Mapping[str, Any], groups: tuple[str, ...]) -> Ram:
        """`at`, if that is a population. Conditions that differ only in other values share it."""
        key = repr([values.get(name) for name in self._reads])
        if (ram := self._checked.get(key)) is None:
            check_definite(ram := self.at(values), groups)
            if len(self._checked) * ram.paths.size > _REMEMBERED_PATHS:
                self._checked.clear()
            if ram.paths.size < _REMEMBERED_PATHS:
                self._checked[key] = ram
        return ram

    def at(self, values: Mapping[str, Any]) -> Ram:
        """The matrices at one condition's factor levels and derived values."""
        for given, text in self.restated:
            if not isclose(number(text, values), given.value, rel_tol=1e-3, abs_tol=1e-9):
                raise InputError(
                    f"{given.by} makes '{' '.join(given.term)}' {given.value:.4g}, but the model "
                    f"has {number(text, values):.4g}; leave it out of the model"
                )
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
def population_model(
    text: str, groups: int, standardized: bool = False, given: tuple[Given, ...] = ()
) -> PopulationModel:
    """Read a population. Intercepts and covariances left out are 0; nothing else has a default."""
    syntax = read(text)
    _refuse_analysis_syntax(syntax)
    layout = Layout.of(syntax.terms)
    written: dict[Position, tuple[str, ...]] = {}
    for term in (term for term in syntax.terms if term.op != THRESHOLD):
        position = layout.position(term.lhs, term.op, term.rhs)
        if position in written:
            term.place.fail(f"this parameter has been given a value already{LABELS}")
        written[position] = _values(term, groups)
    entries = {position: list(texts) for position, texts in written.items()}
    restated = []
    for one in given:
        if (position := layout.position(*one.term)) in written:
            restated.append((one, written[position][one.group]))
        entries.setdefault(position, [""] * groups)[one.group] = repr(one.value)
    unwritten = []
    for i, name in enumerate(layout.observed + layout.latent):
        variances = entries.setdefault(layout.position(name, "~~", name), [""] * groups)
        if all(variances):
            continue
        if any(variances) or not standardized:
            cure = "" if any(variances) else ", or standardized = true for a total variance of 1"
            raise InputError(
                f"the variance of '{name}' is not given; add '{name} ~~ VALUE*{name}'{cure}"
            )
        unwritten.append(i)
    table = [[text or "0" for text in texts] for texts in entries.values()]
    at = {text: i for i, text in enumerate(dict.fromkeys(chain.from_iterable(table)))}
    choice = np.array([[at[text] for text in texts] for texts in table]).T
    thresholds = _thresholds(syntax.terms, layout, groups)
    positions = np.array(list(entries))
    return PopulationModel(
        layout, positions, tuple(at), choice, tuple(unwritten), thresholds, tuple(restated)
    )


def _refuse_analysis_syntax(syntax: Syntax) -> None:
    elsewhere = "belongs in the analysis model, not in the population"
    for name in syntax.definitions:
        raise InputError(f"'{name} :=' {elsewhere}")
    for name, _ in syntax.instruments:
        raise InputError(f"'{name} |~' {elsewhere}")
    for constraint in syntax.constraints:
        constraint.place.fail(f"a constraint {elsewhere}")
    for term in syntax.terms:
        if term.settings:
            term.place.fail(f"{term.settings[0][0]}() {elsewhere}")
        if term.op == SCALE:
            term.place.fail(f"a scale factor {elsewhere}; give the variance of '{term.lhs}'")


def _thresholds(
    terms: Sequence[Term], layout: Layout, groups: int
) -> dict[str, tuple[tuple[str, ...], ...]]:
    """Each item's thresholds in each group."""
    found: dict[str, dict[int, Term]] = {}
    for term in (term for term in terms if term.op == THRESHOLD):
        if term.lhs in layout.latent:
            term.place.fail(f"'{term.lhs}' is latent, but thresholds are for observed variables")
        if found.setdefault(term.lhs, {}).setdefault(int(term.rhs[1:]), term) is not term:
            term.place.fail(f"this parameter has been given a value already{LABELS}")
    for name, own in found.items():
        if lacking := {*range(1, max(own))} - own.keys():
            own[max(own)].place.fail(f"'{name}' lacks the threshold t{min(lacking)}")
    return {
        name: tuple(zip(*(_values(own[k], groups) for k in sorted(own)), strict=True))
        for name, own in found.items()
    }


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
