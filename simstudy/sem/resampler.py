"""Resampling of structural equation models: signs, Bollen-Stine, and intervals from a solution."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates
from simstudy.core.resampling import Resampling, is_built_in
from simstudy.core.sample import Rows, Sample
from simstudy.resampling.resampler import (
    BOTH,
    LOWER,
    UPPER,
    Columns,
    Contrast,
    Fit,
    Resampler,
    Tested,
)
from simstudy.sem.generic import generic_point
from simstudy.sem.impact.names import catalogue
from simstudy.sem.method import SemFitter, SemMethod
from simstudy.sem.ml import ML
from simstudy.sem.quantities import evaluated, plan
from simstudy.sem.rivals import ComparingMethod
from simstudy.sem.solved import Solved
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.signs import open_signs, orientation_weights, orienting

_FALL_WITH_MISFIT = ("cfi", "tli", "loglik")
_ONLY_AS_DIFFERENCES = ("loglik", "aic", "bic")
_UNSIGNED = ("dmacs", "fmacs")
_PROFILES_AT_ONCE = 200


@dataclass(frozen=True)
class SemResampler(Resampler):
    """A latent variable whose sign is open is oriented in each resample as in the data set."""

    method: SemMethod

    @classmethod
    def check_options(cls, method: Any, asked: Resampling) -> None:
        is_plain_ml = isinstance(method, ML) and method.estimator == "ml"
        if asked.interval == "likelihood" and not is_plain_ml:
            raise InputError("interval: likelihood needs plain ML, without a robust estimator")
        if asked.interval in ("monte_carlo", "likelihood") and asked.resample_by:
            raise InputError(f"resample_by: a {asked.interval} interval takes rows as independent")
        if asked.p_values == "bollen_stine" and not isinstance(method, ComparingMethod):
            super().check_options(method, asked._replace(interval=""))
        if asked.p_values == "bollen_stine" and method.keeps_incomplete_rows:
            raise InputError("p_values: bollen_stine needs complete rows of continuous scores")

    @classmethod
    def check_data(cls, method: Any, variables: Any, groups: int) -> None:
        super().check_data(method, variables, groups)
        table, asked = method.table(groups), method.resampling
        if asked.resample_by in method.variables(table):
            raise InputError(f"resample_by: '{asked.resample_by}' is a variable of the model")
        if asked.p_values == "bollen_stine" and table.categories:
            raise InputError("p_values: bollen_stine transforms scores, so none can be ordered")
        if asked.p_values == "bollen_stine" and not (table.df or method.rivals()):
            raise InputError("p_values: the model is saturated, so bollen_stine has no test")

    @cached_property
    def table(self) -> ParameterTable:
        return self.method.table(len(self.sample.groups))

    @cached_property
    def solved(self) -> Solved:
        return _solution(self.method, self.fit, self.sample)

    def groups(self) -> np.ndarray:
        values, group = self.sample.rows(self.method.variables(self.table))
        missing = np.isnan(values[0])
        left_out = missing.all(axis=1) if self.method.keeps_incomplete_rows else missing.any(axis=1)
        return np.where(left_out, -1, group[0])

    def estimands(self, found: Estimates) -> tuple[str, ...]:
        """Not the indices of fit: resamples fit worse than the data, so they would be biased."""
        return self.method.estimand_names(self.table)

    def wald_tests(self) -> dict[str, list[Contrast]]:
        wald = self.method.wald if is_built_in(type(self.method)) else {}
        return {test: [*map(Contrast, names)] for test, names in wald.items()}

    def for_estimates(self) -> tuple[Fit, bool]:
        if not is_built_in(type(self.method)):
            return self.for_tests(), self.method.needs_rows
        plain: dict[str, Any] = {"wald": {}, "compare": {}, "indices": (), "score": {}}
        plain["estimands"] = tuple(dict.fromkeys(self.method.names_needed(self.table)))
        if isinstance(self.method, ML):
            plain |= {"estimator": "ml", "information": "expected"}
        fields = type(self.method).model_fields
        method = self.method.model_copy(update={k: v for k, v in plain.items() if k in fields})
        return self._oriented(method), method.needs_rows

    def for_tests(self) -> Fit:
        return self._oriented(self.method)

    def _oriented(self, method: SemMethod) -> Fit:
        if not open_signs(self.table):
            return method if is_built_in(type(method)) else self.fit
        ram = self.table.ram(self.solved.theta)[0]
        weights = orientation_weights(self.table, ram) * ram.entries.ravel()
        return partial(method.fitted, weights=weights)

    def permuted(self, found: Estimates) -> Tested:
        wald = self.method.wald
        nulls = _comparisons(self.table, self.method.names_needed(self.table))
        tests = [t for t in found.tests if all(nulls.get(name) == 0 for name in wald.get(t, ()))]
        unsigned = {name for name, key in catalogue(self.table).items() if key.measure in _UNSIGNED}
        tails = {n: UPPER if n in unsigned else BOTH for n in self.estimands(found) if n in nulls}
        return Tested(tests, tails | self._indices(), nulls)

    def _indices(self) -> dict[str, int]:
        """The indices of fit and their differences, each with the tail of worse fit."""
        tails: dict[str, int] = {}
        for index in getattr(self.method, "indices", ()):
            names = [f"{rival}.d_{index}" for rival in self.method.rivals()]
            names += [] if index in _ONLY_AS_DIFFERENCES else [index]
            if index != "npar":
                tails |= dict.fromkeys(names, LOWER if index in _FALL_WITH_MISFIT else UPPER)
        return tails

    def under_null(self, found: Estimates) -> Iterator[tuple[Resampler, Tested]]:
        """The model is its own test's null, and the more constrained of two is their test's."""
        rivals, indices = self.method.rivals(), self._indices()
        groups = self.table.groups
        tighter = {n: m for n, m in rivals.items() if m.table(groups).df > self.table.df}
        for name, null in [("", self.method), *tighter.items()]:
            tests = [name] if name else ["chisq", *(n for n in rivals if n not in tighter)]
            prefixes = tests if name else ["", *tests]
            own = {k: tail for k, tail in indices.items() if k.rpartition(".d_")[0] in prefixes}
            if tests := [test for test in tests if test in found.tests]:
                transformed = self._fitting(null.solve(self.sample, ()))
                yield replace(self, sample=transformed), Tested(tests, own)

    def _fitting(self, solved: Solved) -> Sample:
        """Rows whose moments are the model's: (y - mean) S^-1/2 Sigma^1/2 + mu in each group."""
        sample, observed = self.sample, solved.table.layout.observed
        implied, p = solved.table.ram(solved.theta).implied, len(observed)
        _, means, covariances = sample.moments(observed)
        values, group = sample.rows(sample.variables)
        values, columns = values.copy(), [sample.variables.index(name) for name in observed]
        for g in range(len(sample.groups)):
            at = np.ix_([0], group[0] == g, columns)
            roots = _power(covariances[0, g], -0.5) @ _power(implied.covariances[0, g, :p, :p], 0.5)
            values[at] = (values[at] - means[0, g]) @ roots + implied.means[0, g, :p]
        rows, span = partial(Rows, values, group), sample.replications
        return Sample(
            sample.variables, sample.groups, span, None, rows, sample.streams, sample.values
        )

    def simulated(self, names: tuple[str, ...]) -> np.ndarray:
        solved, count = self.solved, self.asked.resamples
        covariance = solved.parts.sum(axis=1)[0]
        sd = np.sqrt(covariance.diagonal())
        scale = np.where(sd > 0, sd, 1)
        root = _power(covariance / scale / scale[:, None], 0.5) * sd
        theta = np.repeat(solved.theta, count, axis=0)
        normal = self.sample.rng(0, "monte carlo").standard_normal((count, len(sd)))
        theta[:, list(solved.wanted)] += normal @ root
        values = np.empty((len(names), count))
        for row, found in zip(values, replace(solved, theta=theta).values(names), strict=True):
            row[:] = np.where(np.isfinite(found), found, np.nan)
        return values

    @classmethod
    def likelihood_limits(cls, method: Any, fit: Fit, sample: Sample) -> Columns:
        from simstudy.sem.profile import likelihood_intervals

        names, level = method.estimand_names(method.table(len(sample.groups))), method.level
        parts = [
            likelihood_intervals(method, _solution(method, fit, part), part, names, level)
            for part in sample.split(_PROFILES_AT_ONCE)
        ]
        limits = zip(("lower", "upper"), np.concatenate(parts, axis=1), strict=True)
        return {f"{side}:{n}": found[:, i] for side, found in limits for i, n in enumerate(names)}


@lru_cache(maxsize=64)
def _comparisons(table: ParameterTable, names: tuple[str, ...]) -> dict[str, float]:
    """The quantities that compare groups, each with its value where the groups are alike.

    That value must not depend on what the groups have in common: it is 0 for a difference and 1
    for a ratio, while a mean over the groups has none.
    """
    known, impacts = _alike_groups(table), plan(table, names).impacts
    others = [name for name in names if name not in impacts]
    values = [*zip(others, evaluated(table, others, known), strict=True)]
    if impacts:
        from simstudy.sem.impact.values import values_at

        values += zip(impacts, values_at(table, impacts, known, np.ones(table.groups)), strict=True)
    return {
        name: round(float(first), 9)
        for name, (first, second) in values
        if abs(first - second) < 1e-10 and _spans_groups(table, name)
    }


def _alike_groups(table: ParameterTable) -> np.ndarray:
    """Two arbitrary sets of row values and total variances, the first group's in every group."""
    theta, rows = generic_point(table)[0], table.parameters
    variances = table.ram(theta).implied.covariances[0, 0].diagonal()
    known = np.concatenate([table.row_values(theta[0]), np.tile(variances, table.groups)])
    is_fixed = np.zeros(len(known), bool)
    is_fixed[: len(rows)] = [p.free < 0 for p in rows]
    is_fixed[table.implied_rows] = False
    first = {p[:3]: row for row, p in enumerate(rows) if not p.group}
    source = [row if is_fixed[row] else first[p[:3]] for row, p in enumerate(rows)]
    source += [*range(len(rows), len(rows) + len(variances))] * table.groups
    moved = known * np.where(is_fixed, 1, np.random.default_rng(0).uniform(1, 1.02, len(known)))
    return np.array([known[source], moved[source]])


def _spans_groups(table: ParameterTable, name: str) -> bool:
    """Whether it reads several groups, or a latent mean whose origin is in another group."""
    read = [table.parameters[row] for row in table.reads([name]).values()]
    origins = {p.lhs for p in table.parameters if (p.rhs, p.group, p.value) == ("1", 0, 0)}
    origins &= {*table.layout.latent}
    is_shift = all(p.rhs == "1" and p.lhs in origins and p.free >= 0 for p in read)
    return bool(read) and (is_shift or len({p.group for p in read}) > 1)


def _solution(method: SemMethod, fit: Fit, sample: Sample) -> Solved:
    """The solution behind the estimates of `fit`, with the same signs."""
    table = method.table(len(sample.groups))
    solved = method.solution(sample, method.names_needed(table))
    weights = fit.weights(sample) if isinstance(fit, SemFitter) else None
    return solved if weights is None else solved.reflected(orienting(table, solved.theta, weights))


@np.errstate(all="ignore")
def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """The symmetric power of a covariance matrix. NaN if it is not positive semidefinite."""
    if not np.isfinite(matrix).all():
        return np.full(matrix.shape, np.nan)
    values, vectors = np.linalg.eigh(matrix)
    values[(values < 0) & (values > -1e-8 * values.max(initial=0))] = 0
    return (vectors * values**exponent) @ vectors.T
