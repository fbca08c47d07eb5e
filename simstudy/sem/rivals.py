"""Methods with a test of the whole model: their indices of fit, and tests against rival models."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Estimates, Test
from simstudy.core.interfaces import Estimand, Generator, Values
from simstudy.core.sample import Sample
from simstudy.core.settings import Names, Settings
from simstudy.sem.fit_indices import (
    COMPARATIVE,
    MISFIT_INDICES,
    Misfit,
    cfi,
    rmsea,
    rmsea_limit,
    tli,
)
from simstudy.sem.method import Equalities, SemMethod
from simstudy.sem.table import ParameterTable


class Rival(Settings):
    """Another model, by how it differs from the method's own."""

    model: str | None = None
    equal: Equalities | None = None
    partial: Names | None = None


class ComparingMethod(SemMethod):
    """Each of `compare` adds a test against a nested model, and `indices` adds estimates.

    With both, `NAME.d_cfi` and the like are the more constrained model's index less the other's.
    """

    index_names: ClassVar[tuple[str, ...]]  # for any of MISFIT_INDICES, write `misfit` too

    compare: dict[str, Rival] = {}
    indices: Names = ()

    @model_validator(mode="after")
    def _check_indices(self) -> Self:
        if strange := set(self.indices) - set(self.index_names):
            raise InputError(f"indices: {unknown('index', min(strange), self.index_names)}")
        return self

    @abstractmethod
    def check_identified(self, table: ParameterTable) -> None:
        """Raise an InputError if no data could identify this one model."""

    @abstractmethod
    def check_nested(self, first: ParameterTable, second: ParameterTable) -> None:
        """Raise an InputError unless one of the models is nested in the other."""

    @abstractmethod
    def added_misfit(self, smaller: Any, larger: Any) -> np.ndarray:
        """The plain chi-square that the constraints add; NaN unless both fits can be trusted."""

    @abstractmethod
    def difference_test(self, smaller: Any, larger: Any, sample: Sample) -> Test:
        """The test between two solutions, of which `smaller` has more constraints."""

    @abstractmethod
    def own_indices(self, solved: Any) -> dict[str, np.ndarray]:
        """Those of `index_names` that are not among MISFIT_INDICES."""

    def misfit(self, solved: Any, sample: Sample) -> Misfit:
        """The chi-square from which the CFI, TLI and RMSEA are made."""
        raise NotImplementedError

    def baseline_misfit(self, solved: Any, sample: Sample) -> Misfit:
        """The same for the model in which only covariates covary."""
        raise NotImplementedError

    def rmsea_cases(self, solved: Any) -> np.ndarray:
        """(reps,): the number of cases by which the RMSEA is divided."""
        raise NotImplementedError

    def rivals(self) -> dict[str, Self]:
        return {
            name: self.model_copy(update=rival.model_dump(exclude_none=True) | {"compare": {}})
            for name, rival in self.compare.items()
        }

    def check(self, table: ParameterTable) -> None:
        self.check_identified(table)
        for name, rival in self.rivals().items():
            with located(f"compare.{name}"):
                other = rival.table(table.groups)
                rival.check_identified(other)
                self.check_nested(table, other)

    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        differences = [f"{name}.d_{index}" for name in self.compare for index in self.indices]
        indices = dict.fromkeys([*self.indices, *differences], Estimand(np.nan))
        return super().estimands_in(generator, values) | indices

    def with_indices(self) -> Self:
        return self.model_copy(update={"indices": self.index_names})

    def fit_indices(
        self, solved: Any, sample: Sample, baseline: Misfit | None = None
    ) -> dict[str, np.ndarray]:
        """The `indices`, or else all. `baseline` is the baseline's misfit, if that is at hand."""
        names, found = self.indices or self.index_names, self.own_indices(solved)
        if set(names) & set(MISFIT_INDICES):
            own, size = self.misfit(solved, sample), (self.rmsea_cases(solved), solved.table.groups)
            found["rmsea"] = rmsea(own, *size)
            for name, quantile in ("rmsea_lower", 0.95), ("rmsea_upper", 0.05):
                if name in names:
                    found[name] = rmsea_limit(own, *size, quantile)
            if set(names) & set(COMPARATIVE):
                baseline = baseline or self.baseline_misfit(solved, sample)
                found |= {"cfi": cfi(own, baseline), "tli": tli(own, baseline)}
        return {name: found[name] for name in names}

    def model_tests(self, solved: Any, sample: Sample) -> dict[str, Test]:
        tests = {
            name: self.difference_test(*_by_size(solved, rival.solve(sample, ())), sample)
            for name, rival in self.rivals().items()
        }
        return solved.tests | tests

    def results(self, solved: Any, sample: Sample) -> Estimates:
        if not self.indices:
            return super().results(solved, sample)
        # Each rival is fitted once, below, for both its test and its indices.
        estimates = SemMethod.results(self.model_copy(update={"compare": {}}), solved, sample)
        is_compared = set(self.indices) & set(COMPARATIVE)
        baseline = self.baseline_misfit(solved, sample) if is_compared else None
        indices = self.fit_indices(solved, sample, baseline)
        added = {f"estimate:{index}": values for index, values in indices.items()}
        for name, rival in self.rivals().items():
            fit = rival.solve(sample, ())
            smaller, larger = _by_size(solved, fit)
            estimates.tests[name] = self.difference_test(smaller, larger, sample)
            is_shared = _moments_of(fit.table) == _moments_of(solved.table)
            others = rival.fit_indices(fit, sample, baseline if is_shared else None)
            sign = 1 if smaller is solved else -1
            signs = np.where(np.isnan(self.added_misfit(smaller, larger)), np.nan, sign)
            for index, values in indices.items():
                added[f"estimate:{name}.d_{index}"] = signs * (values - others[index])
        return Estimates.from_columns(estimates.columns() | added)


def _by_size(first: Any, second: Any) -> tuple[Any, Any]:
    """The solution of the more constrained model, then the other."""
    return (first, second) if first.table.df > second.table.df else (second, first)


def _moments_of(table: ParameterTable) -> tuple[object, ...]:
    """Equal for models of the same groups that have the same baseline."""
    return table.layout.observed, table.covariates, table.has_means
