"""The observed-variable equations of a latent model, their instruments, and how strong those are.

Each latent variable is replaced by its marker less the marker's error. An equation's instruments
are the observed variables that the model leaves uncorrelated with its composite error.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.sample import Moments
from simstudy.sem.implied import reachable
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import Parameter, ParameterTable

WEAK = 10.0  # Staiger and Stock's rule of thumb for F

Term = dict[int, np.ndarray]
"""A form for each of some groups."""


@dataclass(frozen=True)
class Equation:
    """One variable's equation, for all groups together.

    A form is a linear combination of the observed variables and the constant, which comes last.
    A coefficient that belongs to one group has no form in the others: a group product.
    """

    name: str
    outcome: np.ndarray  # (groups, p + 1) form, less the terms whose coefficients are fixed
    terms: tuple[Term, ...]  # what each coefficient multiplies
    parameters: tuple[int, ...]  # each coefficient's free parameter; -1 if it is a sum of several
    instruments: tuple[str, ...]  # each enters once for every group, as does the constant

    @property
    def df(self) -> int:
        return len(self.outcome) * (len(self.instruments) + 1) - len(self.parameters)

    @property
    def regressors(self) -> np.ndarray:
        """(coefficients, groups, p + 1): the terms, with zero forms in the other groups."""
        forms = np.zeros((len(self.terms), *self.outcome.shape))
        for row, term in zip(forms, self.terms, strict=True):
            row[list(term)] = list(term.values())
        return forms


def add_form(terms: dict[Any, Term], key: Hashable, group: int, form: np.ndarray) -> None:
    term = terms.setdefault(key, {})
    term[group] = term.get(group, 0) + form


def used_variables(terms: Iterable[Term], variables: int) -> list[int]:
    forms = [form[:-1] for term in terms for form in term.values()]
    return np.flatnonzero(np.reshape(forms, (-1, variables)).any(axis=0)).tolist()


class _StandIn(NamedTuple):
    """variable = form, less errors, less some multiple of the free intercepts in `offsets`."""

    form: np.ndarray
    errors: frozenset[str]
    offsets: tuple[Hashable, ...]


class _System:
    def __init__(self, table: ParameterTable, variables: tuple[str, ...]) -> None:
        self.table, self.layout = table, table.layout
        self.forms = dict(zip((*variables, CONSTANT), np.eye(len(variables) + 1), strict=True))
        self.causes: dict[tuple[str, int], dict[str, Parameter]] = {
            (name, g): {} for name in self.layout.names for g in range(table.groups)
        }
        for p in table.parameters:
            if p.op != "~~" and p.value != 0:
                effect, cause = (p.rhs, p.lhs) if p.op == "=~" else (p.lhs, p.rhs)
                self.causes[effect, p.group][cause] = p
        self.markers = {name: table.marker(name) for name in self.layout.latent}
        paths, residuals = table.pattern
        self.correlated = (reachable(paths) | np.eye(len(paths), dtype=bool)) @ residuals

    def stand_in(self, name: str, g: int, within: tuple[str, ...] = ()) -> _StandIn:
        if name not in self.markers:
            return _StandIn(self.forms[name], frozenset(), ())
        marker = self.markers[name]
        causes = self.causes[marker, g]
        if causes.keys() - {CONSTANT} != {name} or causes[name].free >= 0 or marker in within:
            raise InputError(
                f"2SLS needs a marker for '{name}': an indicator with a fixed loading in every "
                f"group, that depends on nothing else, as in '{name} =~ 1*{marker} + ...'"
            )
        form, errors, offsets = self.stand_in(marker, g, (*within, name))
        if not self.table.has_means or (CONSTANT in causes and causes[CONSTANT].free >= 0):
            offsets += (_identity(causes.get(CONSTANT)),)
        elif CONSTANT in causes:
            form = form - causes[CONSTANT].value * self.stand_in(CONSTANT, g).form
        loading = causes[name].value
        return _StandIn(form / loading, errors | {marker}, (*offsets, loading) if offsets else ())

    def equation(self, name: str, chosen: tuple[str, ...] | None) -> Equation:
        outcome = np.zeros((self.table.groups, len(self.forms)))
        regressors: dict[Hashable, Term] = {}
        errors = {name}
        for g in range(self.table.groups):
            outcome[g], own_errors, offsets = self.stand_in(name, g)
            terms = [(self.stand_in(cause, g), p) for cause, p in self.causes[name, g].items()]
            errors |= own_errors.union(*(term.errors for term, _ in terms))
            offsets += tuple((term.offsets, _identity(p)) for term, p in terms if term.offsets)
            if offsets or not self.table.has_means:
                # The constant is a sum of parameters. Groups share it only if all are shared.
                key = (offsets, _identity(self.causes[name, g].get(CONSTANT)))
                add_form(regressors, key, g, self.forms[CONSTANT])
                terms = [(term, p) for term, p in terms if p.rhs != CONSTANT]
            for term, p in terms:
                if p.free < 0:
                    outcome[g] -= p.value * term.form
                else:
                    add_form(regressors, p.free, g, term.form)
        parameters = tuple(key if isinstance(key, int) else -1 for key in regressors)
        instruments = self.instruments(errors) if chosen is None else chosen
        return Equation(name, outcome, tuple(regressors.values()), parameters, instruments)

    def instruments(self, errors: set[str]) -> tuple[str, ...]:
        spoilt = self.correlated[:, [self.layout.index[name] for name in errors]].any(axis=1)
        return tuple(name for i, name in enumerate(self.layout.observed) if not spoilt[i])

    def outcomes(self) -> list[str]:
        return [name for name in self.layout.names[:-1] if name not in self.markers.values()]

    def is_explained(self, name: str) -> bool:
        return any(self.causes[name, g].keys() - {CONSTANT} for g in range(self.table.groups))


def _identity(parameter: Parameter | None) -> Hashable:
    """Equal for parameters that the model holds equal."""
    if parameter is None:
        return ("fixed", 0.0)
    return ("fixed", parameter.value) if parameter.free < 0 else ("free", parameter.free)


def variables_of(table: ParameterTable, chosen: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The model's observed variables, and then the instruments from outside it."""
    for name, instruments in chosen.items():
        if latent := set(instruments) & {*table.layout.latent, CONSTANT}:
            raise InputError(f"instruments.{name}: '{min(latent)}' is not an observed variable")
    outside = (name for names in chosen.values() for name in names)
    return tuple(dict.fromkeys([*table.layout.observed, *outside]))


def explained_equations(
    table: ParameterTable, chosen: Mapping[str, tuple[str, ...]]
) -> tuple[Equation, ...]:
    """An equation for each variable that others explain, with any `chosen` instruments."""
    system = _System(table, variables_of(table, chosen))
    explained = [name for name in system.outcomes() if system.is_explained(name)]
    _check_chosen(chosen, explained)
    return tuple(system.equation(name, chosen.get(name)) for name in explained)


def mean_equations(
    table: ParameterTable, variables: tuple[str, ...], wanted: tuple[int, ...]
) -> tuple[Equation, ...]:
    """An equation for each other variable whose mean is `wanted`."""
    free = set(wanted)
    if not (means := {p.lhs for p in table.parameters if p.rhs == CONSTANT and p.free in free}):
        return ()
    system = _System(table, variables)
    names = [name for name in system.outcomes() if name in means and not system.is_explained(name)]
    return tuple(system.equation(name, ()) for name in names)


def check_separate(table: ParameterTable, equations: Sequence[Equation], method: str) -> None:
    """Raise if two equations share a parameter."""
    homes: dict[int, str] = {}
    for equation in equations:
        for free in set(equation.parameters) - {-1}:
            if homes.setdefault(free, equation.name) != equation.name:
                raise InputError(
                    f"{method} fits one equation at a time, so those of {homes[free]} and "
                    f"{equation.name} cannot share '{table.free_names[free]}'"
                )


def _check_chosen(chosen: Mapping[str, tuple[str, ...]], names: list[str]) -> None:
    for name, instruments in chosen.items():
        if name not in names:
            raise InputError(f"instruments: {unknown('equation', name, names)}")
        if name in instruments:
            raise InputError(f"instruments.{name}: an outcome cannot be its own instrument")
        if len(set(instruments)) < len(instruments):
            raise InputError(f"instruments.{name}: an instrument is repeated")


class Strength(NamedTuple):
    """The first stage of an equation's instrumented regressors. Arrays are (reps, groups, them)."""

    regressors: tuple[str, ...]
    f: np.ndarray
    df: int
    residual_df: np.ndarray  # (reps, groups, 1)
    partial_r2: np.ndarray


def first_stage(equation: Equation, variables: tuple[str, ...], moments: Moments) -> Strength:
    """Sanderson and Windmeijer's conditional F, which is the usual F for a lone regressor.

    With E the regressors' covariances that the excluded instruments explain and R the rest,
    regressor j's part that the others do not predict has the weights w = E^-1 e_j, and
    F = (w'E w / df) / (w'R w / residual df).
    """
    used = used_variables(equation.terms, len(variables))
    instruments = [variables.index(name) for name in equation.instruments]
    x, included = [i for i in used if i not in instruments], [i for i in used if i in instruments]
    sd = np.sqrt(moments.covariances.diagonal(0, 2, 3))
    correlations = moments.covariances / sd[..., None] / sd[..., None, :]
    rest = _unexplained(correlations, x, instruments)
    explained = _unexplained(correlations, x, included) - rest
    w = np.linalg.pinv(explained, hermitian=True)
    signal, noise = w.diagonal(0, 2, 3), (w @ rest @ w).diagonal(0, 2, 3)
    df = len(instruments) - len(included) - len(x) + 1
    residual_df = moments.counts[..., None] - len(instruments) - 1
    with np.errstate(all="ignore"):
        f = signal / noise * residual_df / (df if df > 0 else np.nan)
        r2 = signal / (signal + noise)
    return Strength(tuple(variables[i] for i in x), f, df, residual_df, r2)


def _unexplained(s: np.ndarray, x: list[int], given: list[int]) -> np.ndarray:
    """The covariances of `x` about its regression on `given`."""
    cross = s[..., given, :][..., x]
    return s[..., x, :][..., x] - cross.mT @ np.linalg.solve(s[..., given, :][..., given], cross)
