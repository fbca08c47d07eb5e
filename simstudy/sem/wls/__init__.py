"""Least squares for ordered and continuous variables: WLSMV and its relatives."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr

from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates, Status, Test
from simstudy.core.interfaces import DataShape
from simstudy.core.memory import NUMBER_BYTES, Need
from simstudy.core.sample import Sample
from simstudy.core.settings import AnyCase
from simstudy.kernels.lanes import WIDTH
from simstudy.sem.categorical import CategoricalMethod
from simstudy.sem.fit_indices import MISFIT_INDICES, Misfit
from simstudy.sem.objective import Objective, slots
from simstudy.sem.rivals import ComparingMethod
from simstudy.sem.roles import Conventions
from simstudy.sem.slopes import free_parameters
from simstudy.sem.table import Parameterization, ParameterTable
from simstudy.sem.wls import difference, exact, notes
from simstudy.sem.wls.fit import Estimator, Problem, SolvedWLS
from simstudy.sem.wls.ordered import of_ordered
from simstudy.sem.wls.robust import Robust
from simstudy.sem.wls.shape import Shape, shape_of
from simstudy.sem.wls.statistics import Statistics, of_continuous, with_normal_spreads

_TITLES = {
    "wlsmv": "Diagonally weighted least squares, with a scaled and shifted test (WLSMV)",
    "ulsmv": "Unweighted least squares, with a scaled and shifted test (ULSMV)",
    "wls": "Weighted least squares (WLS)",
    "dwls": "Diagonally weighted least squares (DWLS)",
    "uls": "Unweighted least squares (ULS)",
    "gls": "Generalised least squares (GLS)",
}

_latest: "dict[object, tuple[weakref.ref[Sample], Statistics]]" = {}
"""The last statistics that were computed, which rival models and other estimators share."""


class WLS(CategoricalMethod, ComparingMethod):
    """Muthen's (1984) three steps, with lavaan's conventions. `fit.Problem` has the estimators.

    After WLSMV or ULSMV, the CFI, TLI and RMSEA are made from the scaled and shifted tests.
    """

    index_names = ("npar", *MISFIT_INDICES, "srmr")
    takes_constraints = True

    estimator: Annotated[Estimator, AnyCase] = "wlsmv"
    parameterization: Annotated[Parameterization, AnyCase] = "delta"
    missing: Annotated[Literal["listwise", "pairwise"], AnyCase] = "listwise"
    max_iterations: int = Field(200, ge=1, le=100_000)
    _is_on_moments: bool = PrivateAttr(False)

    def conventions(self) -> Conventions:
        return super().conventions()._replace(parameterization=self.parameterization)

    @property
    def needs_rows(self) -> bool:
        assumes_normality = self.estimator in ("gls", "uls", "dwls")
        return not assumes_normality or bool(self.conventions().categories)

    @property
    def keeps_incomplete_rows(self) -> bool:
        return self.missing == "pairwise"

    def on_moments(self) -> Self:
        """For continuous data: the weights become those of normal data with the same moments."""
        estimator = "gls" if self.estimator == "wls" else self.estimator
        plain = self.model_copy(
            update={"estimator": estimator, "indices": (), "max_iterations": 1000}
        )
        plain._is_on_moments = True
        return plain

    def check(self, table: ParameterTable) -> None:
        if table.categories and self.estimator == "gls":
            raise InputError(
                f"GLS is for continuous variables, but '{next(iter(table.categories))}' is "
                'ordered; use the estimator wlsmv, or set ordered = "none"'
            )
        if not table.categories and self.missing == "pairwise":
            raise InputError(
                "pairwise deletion needs some ordered variable; for continuous data with missing "
                "values use maximum likelihood with FIML"
            )
        super().check(table)

    def check_identified(self, table: ParameterTable) -> None:
        exact.check_identified(table)

    def check_nested(self, first: ParameterTable, second: ParameterTable) -> None:
        exact.check_nested(first, second)

    def covariances_held(self, table: ParameterTable, names: Sequence[str]) -> int:
        wanted = len(free_parameters(table, tuple(names)))
        each = shape_of(table).size ** 2 + (20 if self.compare else 12) * slots(table).shape[1] ** 2
        for_constraints = 4 * table.size**2 if table.constraints else 0
        return table.groups * each + wanted**2 + for_constraints

    def memory_need(self, shape: DataShape) -> Need:
        table = self.table(shape.groups)
        # Until the categories are known, the table has more thresholds than the fit will.
        unknown = 0 if self.levels else len(table.threshold_items)
        size, own = shape_of(table).size - unknown, max(slots(table).shape[1] - unknown, 0)
        lanes = WIDTH * NUMBER_BYTES * table.groups
        spread = NUMBER_BYTES * size * min(table.groups * size, shape.rows)
        if self.estimator == "wls":
            spread = 2 * NUMBER_BYTES * table.groups * size**2  # and its inverse
        work = f"{self.estimator.upper()} for {table.groups * size:,} sample statistics"
        cure = "Use a smaller model or WLSMV" if self.estimator == "wls" else "Use a smaller model"
        return Need(spread + lanes * own**2, work, cure)

    def solve(self, sample: Sample, names: Sequence[str]) -> SolvedWLS:
        table = self.table(len(sample.groups))
        statistics = self._statistics(shape_of(table), sample)
        problem = Problem(self.estimator, statistics, self.max_iterations)
        return problem.solve(table, free_parameters(table, tuple(names)))

    def _statistics(self, shape: Shape, sample: Sample) -> Statistics:
        if not shape.is_ordered.any():
            return self._continuous_statistics(shape, sample)
        key = shape, self.levels, self.missing
        if (known := _latest.get(key)) and known[0]() is sample:
            return known[1]
        _latest.clear()
        statistics = of_ordered(shape, sample, self.responses(sample))
        _latest[key] = weakref.ref(sample, lambda _: _latest.clear()), statistics
        return statistics

    def _continuous_statistics(self, shape: Shape, sample: Sample) -> Statistics:
        moments = sample.moments(shape.variables)
        if not self._is_on_moments:
            rows = sample.rows(shape.variables) if self.needs_rows else None
            return of_continuous(shape, moments, rows)
        shrunk = moments.covariances * (1 - 1 / moments.counts)[..., None, None]
        return with_normal_spreads(of_continuous(shape, moments._replace(covariances=shrunk), None))

    def rows_left_out(self, table: ParameterTable, sample: Sample) -> np.ndarray | None:
        """Even pairwise deletion needs every covariate, and some other variable."""
        if not (self.keeps_incomplete_rows and table.covariates):
            return super().rows_left_out(table, sample)
        shape = shape_of(table)
        (values, group), covariates = sample.rows(shape.variables), sample.rows(shape.covariates)[0]
        left_out = np.isnan(values).all(axis=2) | np.isnan(covariates).any(axis=2)
        return (left_out & (group >= 0)).sum(axis=1, dtype=float)

    def results(self, solved: Any, sample: Sample) -> Estimates:
        warnings = notes.warnings_of(solved.problem.statistics, sample.groups)
        return replace(super().results(solved, sample), warnings=warnings)

    def objective(self, solved: SolvedWLS, sample: Sample) -> Objective:
        return solved.problem.objective

    def can_add(self, table: ParameterTable, lhs: str, op: str, rhs: str) -> bool:
        """Covariates that are conditioned on can only be predictors."""
        return {lhs, lhs if op == "~" else rhs}.isdisjoint(shape_of(table).covariates)

    def added_misfit(self, smaller: SolvedWLS, larger: SolvedWLS) -> np.ndarray:
        """A larger model that fits worse has missed its minimum."""
        added = smaller.misfit.chisq - larger.misfit.chisq
        is_trusted = (added > -1e-6 * larger.problem.unit) | larger.problem.has_residual_test
        return np.where(is_trusted, np.maximum(added, 0), np.nan)

    @np.errstate(all="ignore")
    def difference_test(self, smaller: SolvedWLS, larger: SolvedWLS, sample: Sample) -> Test:
        problem, added = larger.problem, self.added_misfit(smaller, larger)
        if problem.is_scaled and isinstance(problem.objective, Robust):
            fits = (smaller.table, smaller.theta), (larger.table, larger.theta)
            return difference.difference_test(problem.objective, *fits, added / problem.unit)
        return problem.as_reported(Test(added, smaller.misfit.df - larger.misfit.df))

    def own_indices(self, solved: SolvedWLS) -> dict[str, np.ndarray]:
        table = solved.table
        given = table.moment_count(len(shape_of(table).covariates))
        npar = table.size - given - table.equalities
        return {"npar": np.full(len(solved.status), float(npar)), "srmr": solved.srmr()}

    def misfit(self, solved: SolvedWLS, sample: Sample) -> Misfit:
        return _as_plain(solved.misfit)

    def baseline_misfit(self, solved: SolvedWLS, sample: Sample) -> Misfit:
        return _as_plain(solved.problem.baseline_misfit(solved.table))

    def rmsea_cases(self, solved: SolvedWLS) -> np.ndarray:
        return (solved.problem.statistics.counts - 1).sum(axis=1)

    def heading(self) -> str:
        title = _TITLES[self.estimator]
        return f"{title}, in the {self.parameterization} parameterisation" if self.levels else title

    def model_notes(self, table: ParameterTable) -> list[str]:
        if not table.df:
            return ["The model has as many parameters as the data have statistics: it has no test."]
        if self.estimator not in ("dwls", "uls"):
            return []
        if not table.categories:
            return ["The standard errors assume normal data, as does the test, which is Browne's."]
        scaled = "wlsmv" if self.estimator == "dwls" else "ulsmv"
        return [f"This statistic is no chi-square, so it has no p value. For a test use {scaled}."]

    def data_notes(self, solved: SolvedWLS, groups: Sequence[str]) -> list[str]:
        statistics = solved.problem.statistics
        found = list(notes.data_notes(statistics, 0, groups))
        if statistics.status[0] <= Status.IMPROPER and not solved.problem.data.is_usable[0]:
            cause = "the variables or their products are constant or collinear"
            if self.estimator == "wls" and statistics.counts.min() <= statistics.shape.size:
                cause = f"WLS needs more than {statistics.shape.size:,} cases in each group"
            found.append(f"The weight matrix is singular: {cause}.")
        return found

    def fit_measures(self, solved: SolvedWLS, sample: Sample) -> dict[str, float]:
        chisq, df, scaling, shift = solved.misfit
        measures: dict[str, Any] = {"chisq": chisq, "df": df}
        if solved.problem.is_scaled:
            measures |= {"scaling": scaling, "shift": shift}
        measures |= self.fit_indices(solved, sample)
        return {name: float(values[0]) for name, values in measures.items()}


def _as_plain(misfit: Misfit) -> Misfit:
    """The test statistic in the place of the plain one, which gives lavaan's `.scaled` indices."""
    return Misfit(np.where(misfit.df > 0, misfit.test.statistic, misfit.chisq), misfit.df)
