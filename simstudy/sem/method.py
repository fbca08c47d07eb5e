"""What the estimators of structural equation models share: options, results and true values."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Estimates, Status, Test
from simstudy.core.interfaces import Estimand, Fitter, Generator, Method, Values
from simstudy.core.sample import Sample
from simstudy.core.settings import Names, listed
from simstudy.kernels.lanes import in_whole_lanes
from simstudy.sem.defaults import parameter_table
from simstudy.sem.generic import generic_moments
from simstudy.sem.impact import ImpactOption, Request
from simstudy.sem.impact import names as impact_names
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.population.random import RandomGenerator, RandomSample
from simstudy.sem.roles import Conventions, Defaults, Equality
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved
from simstudy.sem.syntax import Term, canonical, check_syntax, read
from simstudy.sem.table import ParameterTable
from simstudy.sem.targets import (
    NO_MISFIT,
    check_orientable,
    exact_sample,
    random_targets,
    replication_truths,
    reproduces,
    stated_targets,
    targets,
)
from simstudy.sem.truth.signs import open_signs, orienting

if TYPE_CHECKING:
    from simstudy.sem.objective import Objective
    from simstudy.sem.releases import Release

Equalities = Annotated[tuple[Equality, ...], BeforeValidator(listed)]
_COVARIANCES_AT_ONCE = 4_000_000


class SemMethod(Method):
    """A method that fits a model in lavaan syntax. A subclass needs only `check` and `solve`."""

    estimates_variances: ClassVar[bool] = True  # if not, a fit does not list the fixed ones either
    uses_composites: ClassVar[bool] = False  # in place of latent variables
    takes_constraints: ClassVar[bool] = False  # other than fixed values and shared parameters
    resampler: ClassVar[str] = "simstudy.sem.resampler:SemResampler"

    model: str
    estimands: Names = ()
    equal: Equalities = ()
    partial: Names = ()
    meanstructure: bool = False
    std_lv: bool = False
    orthogonal: bool = False
    defaults: Defaults = "sem"
    wald: dict[str, Names] = {}
    score: dict[str, Names] = {}
    impact: ImpactOption = None

    @model_validator(mode="after")
    def _check_syntax(self) -> Self:
        with located("model"):
            check_syntax(self.model)
        if self.partial and not self.equal:
            raise InputError("partial: it lists exceptions to `equal`, which is not given")
        if self.score and not self.takes_constraints:
            raise InputError("score: score tests need the method ml, wls or mml")
        if self.impact and not self.estimates_variances:
            raise InputError("impact: it needs variances, which 2SLS and OLS lack; use ml or sam")
        if self.impact and self.interval == "likelihood":
            raise InputError("impact: it has no likelihood intervals; use monte_carlo")
        names = [*self.wald, *self.score, *getattr(self, "compare", ())]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two tests are named '{twice[0]}'; rename one")
        return self

    def has_means(self) -> bool:
        return self.meanstructure

    def conventions(self) -> Conventions:
        return Conventions(self.std_lv, self.defaults, orthogonal=self.orthogonal)

    def table(self, groups: int) -> ParameterTable:
        options = self.equal, self.partial, self.has_means(), self.conventions()
        with located("model"):
            table = parameter_table(self.model, groups, *options)
            if table.constraints and not self.takes_constraints:
                raise InputError(
                    f"this method cannot impose '{table.constraints[0].text}'; it takes only "
                    "constraints that equate two labels, or a label and a number"
                )
        if self.impact is None:
            return table
        link = self.conventions().link or "probit"
        return _asking(table, Request(self.impact, getattr(self, "levels", ()), link))

    def among(self, sizes: Sequence[float]) -> Self:
        """The method for a population with groups of these sizes, by which `impact` weighs them."""
        if self.impact is None or self.impact.shares:
            return self
        shares = tuple(size / sum(sizes) for size in sizes)
        return self.model_copy(update={"impact": self.impact.model_copy(update={"shares": shares})})

    def variables(self, table: ParameterTable) -> tuple[str, ...]:
        """Those that it reads from the data: the model's, and then any others."""
        return table.layout.observed

    def check_available(self, table: ParameterTable, variables: Collection[str]) -> None:
        """Raise unless the data's `variables` include those that it reads beyond the model's."""

    @abstractmethod
    def check(self, table: ParameterTable) -> None:
        """Raise an InputError if no data could identify the model, or the estimands."""

    @abstractmethod
    def solve(self, sample: Sample, names: Sequence[str]) -> Solved:
        """Fit the model, with the covariances that the quantities `names` need."""

    def solution(self, sample: Sample, names: Sequence[str]) -> Solved:
        """`solve`, with what the option `impact` needs besides."""
        if self.impact:
            impact_names.check_linked(self.table(len(sample.groups)))
        return self.solve(sample, names).among(sample)

    def estimable(self, table: ParameterTable) -> tuple[str, ...]:
        """The names of the free parameters that this method estimates."""
        return table.own_names

    def defined(self, table: ParameterTable) -> tuple[str, ...]:
        """The `:=` lines that concern this method."""
        return table.defined

    def estimand_names(self, table: ParameterTable) -> tuple[str, ...]:
        own = self.estimands or self.defined(table) or self.estimable(table)
        return impact_names.with_impact(table, own)

    def names_needed(self, table: ParameterTable) -> tuple[str, ...]:
        """The estimands, and the quantities in joint tests."""
        return self.estimand_names(table) + tuple(n for names in self.wald.values() for n in names)

    def on_moments(self) -> Self:
        """The method that gives the same estimates from complete data's moments alone."""
        return self

    def model_tests(self, solved: Any, sample: Sample) -> dict[str, Test]:
        """The tests of the model's own constraints."""
        return solved.tests

    def results(self, solved: Any, sample: Sample) -> Estimates:
        estimates = solved.estimates(self.estimand_names(solved.table))
        wald = {test: solved.wald(names) for test, names in self.wald.items()}
        estimates = replace(estimates, tests=solved.tests | wald | self.model_tests(solved, sample))
        if not self.score:
            return estimates
        from simstudy.sem.score_tests import with_score_tests  # late, since few analyses need it

        return with_score_tests(estimates, self, solved, sample)

    def __call__(self, sample: Sample) -> Estimates:
        return self.fitted(sample, None)

    def at(self, values: Values, generator: Generator) -> Fitter:
        if isinstance(generator, SemGenerator):
            return SemFitter(self.among(generator.sizes), values, generator)
        return super().at(values, generator)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"model": canonical(self.model)}

    def fitted(self, sample: Sample, weights: np.ndarray | None) -> Estimates:
        """With `weights`, latent variables whose signs are open are oriented by them."""
        table = self.table(len(sample.groups))
        names = self.names_needed(table)
        held = max(1, self.covariances_held(table, names))
        size = max(1, in_whole_lanes(_COVARIANCES_AT_ONCE // held))
        parts = []
        for first, part in zip(range(0, len(sample), size), sample.split(size), strict=True):
            solved = self.solution(part, names)
            if weights is not None:
                own = weights if weights.ndim == 1 else weights[first : first + size]
                solved = solved.reflected(orienting(table, solved.theta, own))
            parts.append(self.results(solved, part))
        return replace(Estimates.join(parts), rows_left_out=self.rows_left_out(table, sample))

    @property
    def keeps_incomplete_rows(self) -> bool:
        """Whether it uses every row that has any of the model's variables."""
        return False

    def rows_left_out(self, table: ParameterTable, sample: Sample) -> np.ndarray | None:
        if sample.known_moments is not None:
            return None
        values, group = sample.rows(self.variables(table))
        if not (missing := np.isnan(values)).any():
            return np.zeros(len(sample))
        left_out = missing.all(axis=2) if self.keeps_incomplete_rows else missing.any(axis=2)
        return (left_out & (group >= 0)).sum(axis=1, dtype=float)

    def covariances_held(self, table: ParameterTable, names: Sequence[str]) -> int:
        """How many numbers one replication's covariances take."""
        return table.groups * len(free_parameters(table, tuple(names))) ** 2

    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        table = self.table(len(generator.groups))
        for name in table.layout.observed:
            if generator.variables and name not in generator.variables:
                raise InputError(f"model: {unknown('variable', name, generator.variables)}")
        self.check_available(table, generator.variables or self.variables(table))
        self._check_labels(table, {*values, *generator.random_names})
        self.check(table)
        if self.impact:
            impact_names.check_linked(table)
        free_parameters(table, self.names_needed(table))
        if isinstance(generator, RandomGenerator):
            return random_targets(self.among(generator.sizes), generator)
        if isinstance(generator, SemGenerator):
            check_orientable(found := targets(self.among(generator.sizes), generator), generator)
            return found.estimands
        return stated_targets(self, generator).estimands

    def releases(self, table: ParameterTable) -> "dict[str, Release]":
        """What each of its score tests sets free."""
        if not self.score:
            return {}
        from simstudy.sem.score_tests import releases_of

        return releases_of(self, table)

    def exact_fit(self, generator: SemGenerator) -> tuple[np.ndarray, dict[str, float]]:
        """Parameters that give the population's moments, or NaN; and its tests' statistics."""
        plain, sample = self.on_moments(), exact_sample(generator, np.ones(len(generator.groups)))
        solved = plain.solve(sample, ())
        misfits = {
            name: test.statistic[0] for name, test in plain.model_tests(solved, sample).items()
        }
        converged = solved.status[0] <= Status.IMPROPER
        is_exact = converged and all(misfits[name] < NO_MISFIT for name in solved.tests)
        if "chisq" not in solved.tests and np.isfinite(solved.theta).all():
            fitted = solved.table.ram(solved.theta)
            is_exact = is_exact and reproduces(fitted, solved.table.has_means, sample)
        return solved.theta[0] if is_exact else np.full(solved.table.size, np.nan), misfits

    def foreign_items(self, generator: SemGenerator) -> frozenset[str]:
        """The ordered variables whose responses arise in another way than it assumes."""
        return frozenset()

    def test_names(self, groups: tuple[str, ...]) -> list[str]:
        """The tests of the model's own constraints."""
        plain, table = self.on_moments(), self.table(len(groups))
        moments = generic_moments(table, len(self.variables(table)))
        sample = Sample(self.variables(table), groups, known_moments=moments)
        return list(plain.model_tests(plain.solve(sample, ()), sample))

    def _check_labels(self, table: ParameterTable, names: set[str]) -> None:
        """Refuse `rho*y` if rho is a factor: it fixes a value in a population, but not here.

        A label that is an estimand, or that a `:=` line or a joint test reads, is clearly meant.
        """
        for model in [self.model, *(rival.model for rival in self.rivals().values())]:
            for label in sorted(names & _labels(model).keys()):
                joint = [name for names in self.wald.values() for name in names]
                if label in table.reads([*self.estimands, *table.defined, *joint]):
                    continue
                term = _labels(model)[label]
                with located("model"):
                    term.place.fail(
                        f"'{label}' is one of the design's values, but here it would label a free "
                        f"parameter. To estimate the parameter, give it another label, as in "
                        f"{label}_est*{term.rhs}; to fix it, write {{{label}}}*{term.rhs}"
                    )

    def objective(self, solved: Any, sample: Sample) -> "Objective | None":
        """What it minimised, for score tests and likelihood intervals."""
        return None

    def can_add(self, table: ParameterTable, lhs: str, op: str, rhs: str) -> bool:
        """Whether it could fit the model with this further parameter."""
        return True

    def rivals(self) -> Mapping[str, "SemMethod"]:
        """The nested models that its own is tested against, by the names of the tests."""
        return {}

    # What a fit to real data shows, besides its estimates and tests.

    def heading(self) -> str:
        """Its name with its main options, if that says more than its title in the registry."""
        return ""

    def model_notes(self, table: ParameterTable) -> list[str]:
        """Sentences on the model, such as why it has no test."""
        return []

    def data_notes(self, solved: Any, groups: Sequence[str]) -> list[str]:
        """Sentences on what one data set could not give."""
        return []

    def fit_measures(self, solved: Any, sample: Sample) -> dict[str, float]:
        """One data set's indices of fit."""
        return {}

    def with_indices(self) -> Self:
        """The method that gives all of its indices of fit after its estimands."""
        return self

    def equations(self, table: ParameterTable) -> tuple[Any, ...]:
        """The equations that it fits with instruments."""
        return ()

    def variances(self, solved: Solved, sample: Sample) -> np.ndarray:
        """(groups, variables): those by which one data set's estimates are standardised."""
        return solved.table.ram(solved.theta).implied.covariances[0].diagonal(0, 1, 2)


@dataclass(frozen=True)
class SemFitter(Fitter):
    """A latent variable whose sign the model leaves open is oriented like the population's."""

    method: SemMethod
    generator: SemGenerator

    def __call__(self, sample: Sample) -> Estimates:
        true, rows = self._truths(sample)
        weights = self._weights(rows)
        estimates = self.method(sample) if weights is None else self.method.fitted(sample, weights)
        return estimates.with_true(true)

    @property
    def reads_only_moments(self) -> bool:
        method, generator = self.method, self.generator
        if generator.normal is None or method.needs_rows or method.resampling:
            return False
        return not open_signs(method.table(len(generator.groups)))

    def weights(self, sample: Sample) -> np.ndarray | None:
        """What `fitted` orients these replications by; None if the model leaves no sign open."""
        return self._weights(self._truths(sample)[1])

    def _weights(self, rows: np.ndarray | None) -> np.ndarray | None:
        if not open_signs(self.method.table(len(self.generator.groups))):
            return None
        found = targets(self.method, self.generator)
        return found.weights * (found.rows if rows is None else rows)

    def _truths(self, sample: Sample) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
        if not isinstance(sample, RandomSample):
            return {}, None
        return replication_truths(self.method, self.generator, sample)

    def true_values(self, sample: Sample) -> Mapping[str, np.ndarray]:
        return self._truths(sample)[0]

    def in_the_limit(self) -> tuple[Fitter, Sample] | None:
        if not self.generator.keeps_moments:
            return None
        sample = exact_sample(self.generator.with_error(), np.array(self.generator.sizes))
        return replace(self, method=self.method.on_moments()), sample


def abridged(names: Sequence[str]) -> str:
    if len(names) <= 4:
        return ", ".join(names)
    return f"{', '.join(names[:3])} and {len(names) - 3} more"


@lru_cache(maxsize=64)
def _asking(table: ParameterTable, request: Request) -> ParameterTable:
    impact_names.check(table := replace(table, impact=request))
    return table


@lru_cache(maxsize=64)
def _labels(model: str) -> dict[str, Term]:
    terms = read(model).terms
    return {item: term for term in terms for modifier in term.modifiers for item in modifier}
