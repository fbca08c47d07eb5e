"""What the estimators of structural equation models share: options, results and true values."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from simstudy.errors import InputError, located, unknown
from simstudy.estimates import Estimates, Status, Test
from simstudy.estimators.targets import check_orientable, exact_sample, stated_targets, targets
from simstudy.model.defaults import Equality, parameter_table
from simstudy.model.syntax import Term, read
from simstudy.model.table import Quantity, Table
from simstudy.model.truth.signs import open_signs, orienting
from simstudy.parts import Estimand, Generator, Method, Values
from simstudy.sample import Moments, Sample
from simstudy.settings import Names, listed

Equalities = Annotated[tuple[Equality, ...], BeforeValidator(listed)]
_COVARIANCES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Solved:
    """A model's free parameters in a batch, with the covariances of the `wanted` ones.

    The covariance matrix may come in parts, one from each group's residual variance. With their
    degrees of freedom, tests use t on Welch and Satterthwaite's.
    """

    table: Table
    theta: np.ndarray  # (reps, free); NaN for what the method does not estimate
    wanted: tuple[int, ...]
    parts: np.ndarray  # (reps, parts, wanted, wanted)
    status: np.ndarray
    tests: dict[str, Test] = field(default_factory=dict)
    part_df: np.ndarray | None = None  # (reps, parts, wanted)

    def _quantities(self, names: Sequence[str]) -> list[Quantity]:
        """Each quantity, with its derivatives by position in `wanted`."""
        at = {parameter: position for position, parameter in enumerate(self.wanted)}
        read: dict[str, Quantity] = {}
        for name, row in self.table.reads(names).items():
            free, value = self.table.parameters[row][-2:]
            read[name] = (value, {}) if free < 0 else (self.theta[:, free], {at[free]: 1.0})
        return self.table.quantities(names, read)

    def _covariance(self, first: dict[int, Any], second: dict[int, Any]) -> np.ndarray:
        """The delta method's g' V h, as (parts, reps)."""
        total = np.zeros(self.parts.shape[1::-1])
        for a, slope in first.items():
            for b, other in second.items():
                total += slope * other * self.parts[:, :, a, b].T
        return total

    def reflected(self, signs: np.ndarray) -> Self:
        """The same solution with its parameters multiplied by `signs`, (reps, free)."""
        wanted = signs[:, None, None, list(self.wanted)]
        return replace(self, theta=self.theta * signs, parts=self.parts * wanted * wanted.mT)

    def estimates(self, names: Sequence[str]) -> Estimates:
        """The quantities `names`, with delta-method standard errors."""
        estimate, se, df = np.full((3, len(names), len(self.status)), np.nan)
        with np.errstate(all="ignore"):
            for i, (value, gradient) in enumerate(self._quantities(names)):
                terms = self._covariance(gradient, gradient)
                variance = sum(terms)  # NumPy would add a batch of one in another order
                estimate[i], se[i] = value, np.sqrt(variance)
                if self.part_df is not None and gradient:
                    least = np.min([self.part_df[:, :, a].T for a in gradient], axis=0)
                    df[i] = variance**2 / sum(terms**2 / least)
        failed = np.flatnonzero(self.status > Status.IMPROPER)
        for array in (estimate.T, se.T, df.T, *(test.statistic for test in self.tests.values())):
            array[failed] = np.nan
        own_df = None if self.part_df is None else df.T
        return Estimates(tuple(names), estimate.T, se.T, self.status, own_df, tests=self.tests)

    def wald(self, names: Sequence[str]) -> Test:
        """The joint test that the quantities `names` are zero. Redundant ones add nothing to it."""
        values, gradients = zip(*self._quantities(names), strict=True)
        with np.errstate(all="ignore"):
            v = np.array([[sum(self._covariance(g, h)) for g in gradients] for h in gradients]).T
            z = np.stack(np.broadcast_arrays(*values), axis=-1) / np.sqrt(v.diagonal(0, 1, 2))
            usable = (self.status <= Status.IMPROPER) & np.isfinite(z).all(axis=1)
            # The rank is the gradients': estimates can be nearly collinear yet not redundant.
            df = (_spectrum(self._overlaps(gradients), usable)[0] > 1e-10).sum(axis=1)
            roots, axes = _spectrum(v, usable)
            roots[np.arange(len(names)) < len(names) - df[:, None]] = np.inf
            statistic = (np.einsum("ra,rab->rb", z, axes) ** 2 / roots).sum(axis=1)
        return Test(np.where(usable & (roots.min(axis=1) > 1e-12), statistic, np.nan), 1.0 * df)

    def _overlaps(self, gradients: Sequence[dict[int, Any]]) -> np.ndarray:
        """The covariances that the quantities would have if the parameters were uncorrelated."""
        slopes = np.zeros((len(self.status), len(gradients), len(self.wanted)))
        for i, gradient in enumerate(gradients):
            for a, slope in gradient.items():
                slopes[:, i, a] = slope * np.sqrt(sum(self.parts[:, :, a, a].T))
        return slopes @ slopes.mT


def _spectrum(covariances: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ascending eigenvalues, and the eigenvectors, of the correlation matrices."""
    sd = np.sqrt(covariances.diagonal(0, 1, 2))
    correlations = covariances / sd[:, None] / sd[:, :, None]
    return np.linalg.eigh(np.where(usable[:, None, None], correlations, 0))


class SemMethod(Method):
    """A method that fits a model in lavaan syntax."""

    model: str
    estimands: Names = ()
    equal: Equalities = ()
    partial: Names = ()
    meanstructure: bool = False
    wald: dict[str, Names] = {}

    @model_validator(mode="after")
    def _check_syntax(self) -> Self:
        with located("model"):
            read(self.model)
        if self.partial and not self.equal:
            raise InputError("partial: it lists exceptions to `equal`, which is not given")
        return self

    def has_means(self) -> bool:
        return self.meanstructure

    def table(self, groups: int) -> Table:
        with located("model"):
            return parameter_table(self.model, groups, self.equal, self.partial, self.has_means())

    @abstractmethod
    def check(self, table: Table) -> None:
        """Raise an InputError if no data could identify the model, or the estimands."""

    @abstractmethod
    def solve(self, sample: Sample, names: Sequence[str]) -> Solved:
        """Fit the model, with the covariances that the quantities `names` need."""

    def estimable(self, table: Table) -> tuple[str, ...]:
        """The names of the free parameters that this method estimates."""
        return table.own_names

    def defined(self, table: Table) -> tuple[str, ...]:
        """The `:=` lines that concern this method."""
        return table.defined

    def estimand_names(self, table: Table) -> tuple[str, ...]:
        return self.estimands or self.defined(table) or self.estimable(table)

    def names_needed(self, table: Table) -> tuple[str, ...]:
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
        return replace(estimates, tests=solved.tests | wald | self.model_tests(solved, sample))

    def __call__(self, sample: Sample) -> Estimates:
        return self._fitted(sample, None)

    def at(self, generator: Generator) -> Callable[[Sample], Estimates]:
        """A latent variable whose sign the model leaves open is oriented like the population's."""
        if generator.ram is None or not open_signs(self.table(len(generator.groups))):
            return self
        return partial(self._fitted, weights=targets(self, generator).weights)

    def _fitted(self, sample: Sample, weights: np.ndarray | None) -> Estimates:
        table = self.table(len(sample.groups))
        names = self.names_needed(table)
        size = max(1, _COVARIANCES_AT_ONCE // max(1, self.covariances_held(table, names)))
        parts = []
        for part in sample.split(size):
            solved = self.solve(part, names)
            if weights is not None:
                solved = solved.reflected(orienting(table, solved.theta, weights))
            parts.append(self.results(solved, part))
        return replace(Estimates.join(parts), rows_left_out=self._rows_left_out(table, sample))

    @property
    def keeps_incomplete_rows(self) -> bool:
        """Whether it uses every row that has any of the model's variables."""
        return False

    def _rows_left_out(self, table: Table, sample: Sample) -> np.ndarray | None:
        if sample.known_moments is not None:
            return None
        values, group = sample.rows(table.layout.observed)
        if not (missing := np.isnan(values)).any():
            return np.zeros(len(sample))
        left_out = missing.all(axis=2) if self.keeps_incomplete_rows else missing.any(axis=2)
        return (left_out & (group >= 0)).sum(axis=1, dtype=float)

    def covariances_held(self, table: Table, names: Sequence[str]) -> int:
        """How many numbers one replication's covariances take."""
        return table.groups * len(free_parameters(table, tuple(names))) ** 2

    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        table = self.table(len(generator.groups))
        for name in table.layout.observed if generator.variables else ():
            if name not in generator.variables:
                raise InputError(f"model: {unknown('variable', name, generator.variables)}")
        self._check_labels(table, values)
        self.check(table)
        free_parameters(table, self.names_needed(table))
        if generator.ram is not None:
            check_orientable(found := targets(self, generator), generator)
            return found.estimands
        moments = generic_point(table)[1]
        any_sample = Sample(table.layout.observed, generator.groups, known_moments=moments)
        return stated_targets(self, generator, any_sample).estimands

    def _check_labels(self, table: Table, values: Values) -> None:
        """A population reads `rho*y` as the value of rho, where an analysis would free it.

        A label that is an estimand, or that a `:=` line or a joint test reads, is clearly meant.
        """
        for model in self.models():
            for label in sorted(values.keys() & _labels(model).keys()):
                joint = [name for names in self.wald.values() for name in names]
                if label in table.reads([*self.estimands, *table.defined, *joint]):
                    continue
                term = _labels(model)[label]
                with located("model"):
                    term.place.fail(
                        f"'{label}' is one of the design's values, but here it would label a free "
                        f"parameter. To estimate the parameter, give it another label, as in "
                        f"{label}_est*{term.rhs}; to fix it, write the number, as in 0.3*{term.rhs}"
                    )

    def models(self) -> list[str]:
        """The text of every model that it fits."""
        return [self.model]

    def limits_in(self, generator: Generator) -> dict[str, float]:
        if generator.ram is None or not generator.keeps_moments:
            return {}
        fit = self.on_moments().at(generator)
        estimates = fit(exact_sample(generator, np.array(generator.sizes)))
        return dict(zip(estimates.names, estimates.estimate[0].tolist(), strict=True))


@lru_cache(maxsize=64)
def _labels(model: str) -> dict[str, Term]:
    terms = read(model).terms
    return {item: term for term in terms for modifier in term.modifiers for item in modifier}


@lru_cache(maxsize=64)
def free_parameters(table: Table, names: tuple[str, ...]) -> tuple[int, ...]:
    """The free parameters that the quantities `names` depend on."""
    return tuple(sorted({table.parameters[row].free for row in table.reads(names).values()} - {-1}))


@lru_cache(maxsize=64)
def generic_point(table: Table) -> tuple[np.ndarray, Moments]:
    """Arbitrary parameter values and their moments: what is singular there is so everywhere."""
    is_path, row, column = table.positions.T
    neighbours = np.bincount(2 * row + is_path)[2 * row + is_path]
    largest = np.abs(np.nan_to_num(table.fixed[:, is_path == 0])).max()
    size = np.where(is_path, 1 / neighbours**0.5, np.where(row == column, 2 + 4 * largest, 0.3))
    size = size / np.where((is_path == 0) & (row != column), (is_path == 0).sum() ** 0.5, 1)
    theta = np.zeros(table.size + 1)
    theta[table.free] = size * np.random.default_rng(0).uniform(0.5, 1, table.free.shape)
    implied, p = table.ram(theta[None, :-1]).implied, len(table.layout.observed)
    counts = np.full((1, table.groups), 1000.0)
    return theta[None, :-1], Moments(
        counts, implied.means[..., :p], implied.covariances[..., :p, :p]
    )
