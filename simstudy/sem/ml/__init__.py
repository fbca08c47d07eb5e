"""Multigroup maximum likelihood for structural equation models."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status, Test
from simstudy.core.interfaces import DataShape
from simstudy.core.memory import Need
from simstudy.core.sample import Sample
from simstudy.optimiser import Minimum
from simstudy.sem.defaults import table_revision
from simstudy.sem.fit_indices import Misfit
from simstudy.sem.method import abridged, free_parameters
from simstudy.sem.ml.checks import check_identified, check_nested, largest_need
from simstudy.sem.ml.data import Data, baseline, complete_data, incomplete_data, unstructured
from simstudy.sem.ml.fit import INDICES, SolvedML, added_misfit, likelihood_ratio
from simstudy.sem.ml.moment_space import Saturated, as_if_complete, observed_satorra_bentler
from simstudy.sem.ml.optimum import is_improper, maximise
from simstudy.sem.ml.robust import huber_white, satorra_bentler
from simstudy.sem.rivals import ComparingMethod
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.signs import may_leave_signs_open

_Lower = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)


class ML(ComparingMethod):
    """Normal-theory ML with divisor n and unbounded variances, as in lavaan.

    `information` is "observed" by default for MLR and FIML, and otherwise "expected".
    """

    index_names = INDICES

    estimator: Annotated[Literal["ml", "mlm", "mlr"], _Lower] = "ml"
    missing: Annotated[Literal["listwise", "fiml"], _Lower] = "listwise"
    information: Literal["expected", "observed"] | None = None
    max_iterations: int = Field(200, ge=1, le=100_000)

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.estimator == "mlm" and self.missing == "fiml":
            raise InputError("MLM needs complete rows; with FIML use the estimator mlr")
        return self

    @property
    def needs_rows(self) -> bool:
        return self.estimator != "ml" or self.missing == "fiml"

    def memory_need(self, shape: DataShape) -> Need:
        return largest_need(self.table(shape.groups), self.estimator, self.missing, shape)

    @property
    def keeps_incomplete_rows(self) -> bool:
        return self.missing == "fiml"

    @property
    def revision(self) -> int:
        observed_mlm = self.estimator == "mlm" and self.uses_observed_information
        if self.missing == "fiml" or observed_mlm or (self.estimator == "mlr" and self.indices):
            return 2
        if may_leave_signs_open(self.model) or (self.compare and self.indices):
            return 2
        models = self, *self.rivals().values()
        return max(table_revision(m.model, m.equal, m.partial) for m in models)

    @property
    def uses_observed_information(self) -> bool:
        by_default = self.estimator == "mlr" or self.missing == "fiml"
        return self.information == "observed" if self.information else by_default

    def has_means(self) -> bool:
        return self.meanstructure or self.missing == "fiml"

    def on_moments(self) -> Self:
        plain = {"estimator": "ml", "missing": "listwise", "information": None, "indices": ()}
        search = {"meanstructure": self.has_means(), "max_iterations": 1000}
        return self.model_copy(update=plain | search)

    def check_identified(self, table: ParameterTable) -> None:
        check_identified(table)

    def check_nested(self, first: ParameterTable, second: ParameterTable) -> None:
        check_nested(first, second)

    def covariances_held(self, table: ParameterTable, names: Sequence[str]) -> int:
        if self.estimator == "ml":
            return len(free_parameters(table, tuple(names))) ** 2
        fits_saturated = self.estimator == "mlr" or self.uses_observed_information
        return 16 * (table.size + table.df * fits_saturated) ** 2

    def solve(self, sample: Sample, names: Sequence[str]) -> SolvedML:
        table = self.table(len(sample.groups))
        if self.missing == "fiml":
            data = incomplete_data(table, sample)
        else:
            data = complete_data(table, sample.moments(table.layout.observed))
        return self._solve(table, data, sample, free_parameters(table, tuple(names)))

    def heading(self) -> str:
        name = "Full-information maximum" if self.missing == "fiml" else "Maximum"
        robust = "" if self.estimator == "ml" else f" ({self.estimator.upper()})"
        information = "observed" if self.uses_observed_information else "expected"
        return f"{name} likelihood{robust}, with the {information} information"

    def model_notes(self, table: ParameterTable) -> list[str]:
        if table.df:
            return []
        return ["The model has as many parameters as the data have moments, so it has no test."]

    def data_notes(self, solved: SolvedML, groups: Sequence[str]) -> list[str]:
        if np.isnan(solved.data.least[0]) and not solved.data.singular[0]:
            return ["Some variables are observed together in too few rows for a test or any index."]
        if solved.data.unseen is None or not solved.data.unseen.any():
            return []
        names = solved.table.layout.observed
        pairs = [
            f"{names[j]} with {names[i]}" + (f" in {groups[g]}" if len(groups) > 1 else "")
            for g, i, j in np.argwhere(solved.data.unseen[0])
        ]
        notes = [f"Never observed, and so in neither the df nor the indices: {abridged(pairs)}."]
        return notes if solved.df[0] else [*notes, "That leaves no degree of freedom for a test."]

    def fit_measures(self, solved: SolvedML, sample: Sample) -> dict[str, float]:
        measures = {"chisq": solved.chisq, "df": solved.df}
        if solved.scaling[0] != 1:
            measures["scaling"] = solved.scaling
        measures |= self.fit_indices(solved, sample)
        return {name: float(values[0]) for name, values in measures.items()}

    def own_indices(self, solved: SolvedML) -> dict[str, np.ndarray]:
        return solved.indices()

    def rmsea_cases(self, solved: SolvedML) -> np.ndarray:
        return solved.data.moments.counts.sum(axis=1)

    def misfit(self, solved: SolvedML, sample: Sample) -> Misfit:
        """After a robust test it gives lavaan's robust indices."""
        table, data, plain = solved.table, solved.data, solved.misfit
        if self.estimator != "mlr" or data.unseen is None:
            return plain
        best = self._saturated(table, data)
        observed = self._saturated(table, data, observed=True) if self.information else best
        rows = sample.rows(table.layout.observed)
        with np.errstate(all="ignore"):
            meat = huber_white(unstructured(table), best.theta, data, rows, data.moments.means)
            saturated = Saturated(observed.covariance, best.covariance, meat)
            chisq, trace = as_if_complete(table, solved.theta, data, saturated)
        complete = Misfit.scaled(chisq, solved.df, trace)
        # The correction for missing values needs an estimate of every covariance.
        usable = ~data.unseen.any(axis=(1, 2, 3)) & np.isfinite(solved.chisq)
        return Misfit(*(np.where(usable, *pair) for pair in zip(complete, plain, strict=True)))

    def baseline_misfit(self, solved: SolvedML, sample: Sample) -> Misfit:
        return self.misfit(self._solve(baseline(solved.table), solved.data, sample, ()), sample)

    def added_misfit(self, smaller: SolvedML, larger: SolvedML) -> np.ndarray:
        return added_misfit(smaller, larger)

    def difference_test(self, smaller: SolvedML, larger: SolvedML, sample: Sample) -> Test:
        return likelihood_ratio(smaller, larger)

    def _solve(
        self, table: ParameterTable, data: Data, sample: Sample, wanted: tuple[int, ...]
    ) -> SolvedML:
        robust = self.estimator != "ml"
        solution = self._maximise(table, data, tuple(range(table.size)) if robust else wanted)
        status = np.where(data.singular, np.int8(Status.SINGULAR), solution.status)
        status[(status == Status.OK) & is_improper(table, solution.theta)] = Status.IMPROPER
        chisq = np.maximum(2 * (solution.discrepancy - data.least), 0)
        chisq[status > Status.IMPROPER] = np.nan
        covariance, scaling, df = solution.covariance, np.ones(len(status)), data.df(table)
        if robust:
            with np.errstate(all="ignore"):
                covariance, expectation = self._robust(table, solution, wanted, data, sample)
                scaling = np.where(df > 0, expectation / df, 1)
        return SolvedML(
            *(table, solution.theta, wanted, covariance[:, None], status),
            tests={"chisq": Misfit(chisq, df, scaling).test} if table.df else {},
            data=data,
            chisq=chisq,
            scaling=scaling,
            df=df,
        )

    def _maximise(self, table: ParameterTable, data: Data, wanted: tuple[int, ...]) -> Minimum:
        observed = self.uses_observed_information
        return maximise(table, data.cells, data.moments, wanted, self.max_iterations, observed)

    def _saturated(self, table: ParameterTable, data: Data, observed: bool = False) -> Minimum:
        """The saturated model's fit, with all of its covariances."""
        saturated, observed = unstructured(table), observed or self.uses_observed_information
        wanted = tuple(range(saturated.size))
        return maximise(saturated, data.cells, data.moments, wanted, self.max_iterations, observed)

    def _robust(
        self,
        table: ParameterTable,
        solution: Minimum,
        wanted: tuple[int, ...],
        data: Data,
        sample: Sample,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sandwich covariances, and the expectation of the plain test statistic."""
        rows, means = sample.rows(table.layout.observed), data.moments.means
        if not table.has_means:
            means = sample.moments(table.layout.observed).means
        theta, bread, at = solution.theta, solution.covariance, table.covariate_columns
        if self.estimator == "mlr":
            best = self._saturated(table, data)
            meat = huber_white(unstructured(table), best.theta, data, rows, means)
            saturated_trace = meat.sandwich(best.covariance, ())[1]
            meat = huber_white(table, theta, data, rows, means)
        elif self.uses_observed_information:
            best = self._saturated(table, data)
            meat = satorra_bentler(unstructured(table), best.theta, data, rows, means, at)[0]
            gamma = meat.sandwich(best.covariance, tuple(range(best.theta.shape[1])))[0]
            meat, expectation = observed_satorra_bentler(table, theta, data, gamma)
            return meat.sandwich(bread, wanted)[0], expectation
        else:
            meat, saturated_trace = satorra_bentler(table, theta, data, rows, means, at)
        covariance, trace = meat.sandwich(bread, wanted)
        return covariance, saturated_trace - trace
