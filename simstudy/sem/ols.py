"""Least squares on observed scores: the model's regressions, with a composite for each latent.

It is 2SLS whose instruments are its regressors, so the same kernel fits it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Status
from simstudy.core.sample import Rows, Sample
from simstudy.core.settings import Names
from simstudy.sem.defaults import table_revision
from simstudy.sem.quantities import plan
from simstudy.sem.sam.measurement import Measured, Scores, check_measurement, measure, worst
from simstudy.sem.sam.parts import parts_of
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved
from simstudy.sem.syntax import CONSTANT
from simstudy.sem.table import Parameter, ParameterTable
from simstudy.sem.tsls import STANDARD_ERRORS, LeastSquares, SolvedSystem, solve_system
from simstudy.sem.tsls.covariances import summed
from simstudy.sem.tsls.equations import Equation, Term, add_form, check_separate, used_variables
from simstudy.sem.tsls.index import System, system_of

_Composites = tuple[tuple[str, tuple[str, ...]], ...]
_SCORES = {"mean": "observed", "regression": "regression factor", "bartlett": "Bartlett factor"}


class Regressions(NamedTuple):
    """A model's `~` lines, as equations in scores: observed variables and composites."""

    scores: tuple[str, ...]
    weights: np.ndarray  # (scores, observed)
    equations: tuple[Equation, ...]


class OLS(LeastSquares):
    """The usual regression on observed scores, for all groups together.

    A latent variable is replaced by the mean of its indicators, or of those that `composites`
    names for it, or by its factor `scores` from the blocks that SAM would fit. `se` is "groupwise"
    (a residual variance for each group), "pooled" (one, with divisor n - k) or "hc0". With one
    group the first two are the same, with the usual t and F tests. All treat the scores as data.
    In a study its true values are the latent-level ones.
    """

    uses_composites: ClassVar[bool] = True

    composites: dict[str, Names] = {}
    scores: Literal["mean", "regression", "bartlett"] = "mean"
    measurement: dict[str, Names] = {}

    @model_validator(mode="after")
    def _check_scores(self) -> Self:
        if self.composites and self.scores != "mean":
            raise InputError("composites: it lists what to average, and so excludes `scores`")
        if self.measurement and self.scores == "mean":
            raise InputError('measurement: it concerns the `scores` "regression" and "bartlett"')
        return self

    @property
    def revision(self) -> int:
        return 2 if self.se == "groupwise" else table_revision(self.model, self.equal, self.partial)

    @model_serializer(mode="wrap")
    def _with_se(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """`se` is always recorded, because a stored run without it used "pooled"."""
        return dump(self) | {"se": self.se}

    def identity(self) -> dict[str, Any]:
        return {k: v for k, v in super().identity().items() if (k, v) != ("se", "pooled")}

    def has_means(self) -> bool:
        return True

    def regressions(self, table: ParameterTable) -> Regressions:
        return _regressions(table, tuple(self.composites.items()))

    def estimable(self, table: ParameterTable) -> tuple[str, ...]:
        """The names of the regressions' free coefficients."""
        equations = self.regressions(table).equations
        return tuple(table.free_names[f] for e in equations for f in e.parameters if f >= 0)

    def defined(self, table: ParameterTable) -> tuple[str, ...]:
        own = {free for e in self.regressions(table).equations for free in e.parameters}
        plain = [name for name in table.defined if not plan(table, (name,)).variances]
        return tuple(name for name in plain if own >= {*free_parameters(table, (name,))})

    def check(self, table: ParameterTable) -> None:
        wanted = self.wanted(table, self.names_needed(table))
        _system(table, tuple(self.composites.items()), wanted)
        if self.scores != "mean":
            check_measurement(table, tuple(self.measurement.items()))

    def measured(self, sample: Sample) -> Measured:
        """The weights of the regressions' scores, with the fits that gave them."""
        table = self.table(len(sample.groups))
        names, weights, _ = self.regressions(table)
        if self.scores == "mean":
            shared = Scores(weights[None, None], np.zeros((1, 1, len(names))))
            return Measured((), shared, np.full(len(sample), Status.OK, np.int8))
        joined = tuple(self.measurement.items())
        variables = parts_of(table, joined).variables
        found = measure(table, joined, sample.moments(table.layout.observed), self.scores)
        at = [variables.index(name) for name in names]
        return found._replace(scores=Scores(*(array.take(at, 2) for array in found.scores)))

    def scored(self, sample: Sample, scores: Scores) -> Sample:
        """The sample of scores. A row counts only if it has all of the model's variables."""
        table = self.table(len(sample.groups))
        names, observed = self.regressions(table).scores, table.layout.observed

        def rows() -> Rows:
            return scores.rows(sample.rows(observed))

        moments = scores.moments(sample.moments(observed))
        groups, span = sample.groups, sample.replications
        return Sample(names, groups, span, moments, rows, sample.streams, sample.values)

    def solve(self, sample: Sample, names: Sequence[str]) -> SolvedSystem:
        table, measured = self.table(len(sample.groups)), self.measured(sample)
        scored = self.scored(sample, measured.scores)
        system = _system(table, tuple(self.composites.items()), self.wanted(table, names))
        solved = solve_system(table, system, scored, self.se)
        for fit in measured.fits:  # by these, a factor whose sign is open is oriented
            fit.store(solved.theta)
        solved = replace(solved, tests={}, status=worst(measured.status, solved.status))
        if self.se != "pooled":
            return solved
        n = scored.moments(scored.variables).counts.sum(axis=1, keepdims=True)
        df = n - [len(equation.terms) for equation in system.equations]
        with np.errstate(all="ignore"):
            scale = np.sqrt(n / np.where(df > 0, df, np.nan))[:, list(solved.homes)]
        covariance = summed(solved.parts) * scale[:, None] * scale[:, :, None]
        return replace(solved, parts=covariance[:, None], part_df=df[:, None])

    def heading(self) -> str:
        return f"OLS on {_SCORES[self.scores]} scores, with {STANDARD_ERRORS[self.se]}"

    def variances(self, solved: Solved, sample: Sample) -> np.ndarray:
        table, scored = solved.table, self.scored(sample, self.measured(sample).scores)
        variances = np.full((table.groups, len(table.layout.names)), np.nan)
        at = [table.layout.index[name] for name in scored.variables]
        variances[:, at] = scored.moments(scored.variables).covariances[0].diagonal(0, 1, 2)
        return variances


@lru_cache(maxsize=64)
def _system(table: ParameterTable, composites: _Composites, wanted: tuple[int, ...]) -> System:
    scores, _, equations = _regressions(table, composites)
    if others := set(wanted).difference(*(equation.parameters for equation in equations)):
        name = table.free_names[min(others)]
        raise InputError(f"OLS estimates only the coefficients of regressions, not '{name}'")
    return system_of(equations, scores, wanted)


@lru_cache(maxsize=64)
def _regressions(table: ParameterTable, composites: _Composites) -> Regressions:
    slopes = [p for p in table.parameters if p.op == "~" and p.rhs != CONSTANT and p.value != 0]
    if not slopes:
        raise InputError("the model has no regression (~) for OLS to estimate")
    for name, _ in composites:
        if name not in table.layout.latent:
            raise InputError(f"composites: {unknown('latent variable', name, table.layout.latent)}")
    scores = tuple(dict.fromkeys(name for p in slopes for name in (p.rhs, p.lhs)))
    weights = np.array([_weights(table, name, dict(composites)) for name in scores])
    if np.linalg.matrix_rank(weights) < len(scores):
        raise InputError("a composite is a combination of the regressions' other variables")
    equations = [_equation(table, name, scores) for name in dict.fromkeys(p.lhs for p in slopes)]
    check_separate(table, equations, "OLS")
    return Regressions(scores, weights, tuple(equations))


def _weights(
    table: ParameterTable, name: str, composites: dict[str, tuple[str, ...]]
) -> np.ndarray:
    observed = table.layout.observed
    if name in observed:
        return np.array([name == other for other in observed], float)
    loadings = [p for p in table.parameters if p[:2] == (name, "=~") and p.value != 0]
    members = composites.get(name) or tuple(dict.fromkeys(p.rhs for p in loadings))
    if strange := set(composites.get(name, ())) - set(observed):
        raise InputError(f"composites.{name}: {unknown('variable', min(strange), observed)}")
    return np.mean([_weights(table, member, composites) for member in members], axis=0)


def _equation(table: ParameterTable, name: str, scores: tuple[str, ...]) -> Equation:
    terms = [p for p in table.parameters if p[:2] == (name, "~")]
    outcome = np.zeros((table.groups, len(scores) + 1))
    outcome[:, scores.index(name)] = 1
    # A fixed intercept only sets a latent variable's origin, which its composite does not share.
    is_origin = name in table.layout.latent and any(p.rhs == CONSTANT and p.free < 0 for p in terms)
    regressors: dict[int | Parameter, Term] = {}
    forms = dict(zip((*scores, CONSTANT), np.eye(len(scores) + 1), strict=True))
    for p in terms:
        is_constant = is_origin and p.rhs == CONSTANT
        if is_constant or p.value != 0:
            if is_constant or p.free >= 0:
                add_form(regressors, p if is_constant else p.free, p.group, forms[p.rhs])
            else:
                outcome[p.group] -= p.value * forms[p.rhs]
    parameters = tuple(key if isinstance(key, int) else -1 for key in regressors)
    predictors = tuple(scores[i] for i in used_variables(regressors.values(), len(scores)))
    return Equation(name, outcome, tuple(regressors.values()), parameters, predictors)
