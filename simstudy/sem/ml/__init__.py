"""Multigroup maximum likelihood for structural equation models."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status, Test
from simstudy.core.interfaces import DataShape
from simstudy.core.memory import Need
from simstudy.core.sample import Sample
from simstudy.core.settings import AnyCase
from simstudy.sem.block_parts import is_deferred, numbers_held, parts_from
from simstudy.sem.bread import bread_of
from simstudy.sem.constrained import with_variance_bounds
from simstudy.sem.defaults import table_revision
from simstudy.sem.fit_indices import Misfit
from simstudy.sem.method import abridged
from simstudy.sem.ml.checks import (
    check_identified,
    check_nested,
    model_need,
    patterns_need,
    saturated_need,
)
from simstudy.sem.ml.corrections import (
    Correction,
    FourthMoments,
    HuberWhite,
    IncompleteHuberWhite,
    SatorraBentler,
    ScaledAndShifted,
)
from simstudy.sem.ml.data import Data, baseline, complete_data, incomplete_data
from simstudy.sem.ml.difference import shifted_difference
from simstudy.sem.ml.fit import INDICES, SolvedML, added_misfit, likelihood_ratio
from simstudy.sem.ml.moment_space import moment_count
from simstudy.sem.ml.optimum import Likelihood, information_at, is_improper, maximise
from simstudy.sem.rivals import ComparingMethod
from simstudy.sem.slopes import free_parameters
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.signs import may_leave_signs_open


class ML(ComparingMethod):
    """Normal-theory ML with divisor n and, without `bounds`, unbounded variances, as in lavaan.

    `information` is "observed" by default for MLR and FIML, and otherwise "expected".
    """

    index_names = INDICES
    takes_constraints = True

    estimator: Annotated[Literal["ml", "mlm", "mlmv", "mlr"], AnyCase] = "ml"
    missing: Annotated[Literal["listwise", "fiml"], AnyCase] = "listwise"
    information: Literal["expected", "observed"] | None = None
    max_iterations: int = Field(200, ge=1, le=100_000)
    bounds: Literal["variances"] | None = None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.estimator in ("mlm", "mlmv") and self.missing == "fiml":
            name = self.estimator.upper()
            raise InputError(f"{name} needs complete rows; with FIML use the estimator mlr")
        return self

    @property
    def needs_rows(self) -> bool:
        return self.estimator != "ml" or self.missing == "fiml"

    def memory_need(self, shape: DataShape) -> Need:
        table = self.table(shape.groups)
        wanted = len(free_parameters(table, self.names_needed(table)))
        needs = [model_need(table, wanted)]
        if self.missing == "fiml":
            needs.append(patterns_need(table, shape))
        if self.missing == "fiml" and self.estimator == "mlr":
            needs.append(saturated_need(table))
        return max(needs)

    @property
    def keeps_incomplete_rows(self) -> bool:
        return self.missing == "fiml"

    @property
    def revision(self) -> int:
        observed_mlm = self.estimator == "mlm" and self.uses_observed_information
        if self.missing == "fiml" or observed_mlm or self.estimator == "mlr":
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

    def table(self, groups: int) -> ParameterTable:
        table = super().table(groups)
        return with_variance_bounds(table) if self.bounds else table

    def on_moments(self) -> Self:
        plain = {"estimator": "ml", "missing": "listwise", "information": None, "indices": ()}
        search = {"meanstructure": self.has_means(), "max_iterations": 1000}
        return self.model_copy(update=plain | search)

    def check_identified(self, table: ParameterTable) -> None:
        check_identified(table)

    def check_nested(self, first: ParameterTable, second: ParameterTable) -> None:
        check_nested(first, second)
        if self.estimator == "mlmv" and first.has_means != second.has_means:
            raise InputError("MLMV compares models with the same moments: set meanstructure")

    def covariances_held(self, table: ParameterTable, names: Sequence[str]) -> int:
        p, moments = len(table.layout.observed), moment_count(table)
        patterns = 2 * p**3 if self.missing == "fiml" else 0
        count = len(free_parameters(table, tuple(names)))
        wanted = count**2 if self.impact else numbers_held(table, count)  # impact reads them all
        if self.estimator == "ml":
            return max(patterns, wanted)
        entries = len(table.positions)
        joined = table.size**2 if table.constraints else 0
        each = 16 * entries**2
        if self._correction_kind not in (HuberWhite, SatorraBentler):
            each += moments * (max(2 * moments, 512) + 4 * entries * bool(self.compare))
        return wanted + joined + table.groups * each

    def solve(self, sample: Sample, names: Sequence[str]) -> SolvedML:
        table = self.table(len(sample.groups))
        if self.missing == "fiml":
            data = incomplete_data(table, sample)
        else:
            data = complete_data(table, sample.moments(table.layout.observed))
        wanted = free_parameters(table, tuple(names))
        return self._solve(table, data, self._correction(table, data, sample), wanted)

    def objective(self, solved: SolvedML, sample: Sample) -> Likelihood:
        cells, correction = solved.data.cells, solved.correction
        if correction is None:
            return Likelihood(cells, self.uses_observed_information)
        return Likelihood(cells, correction.observed, lambda *at: correction.meat(*at).in_slots())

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
        if np.isfinite(solved.chisq[0]) and not solved.scaling[0] > 0:
            return ["The test has no scaling factor: rows may be too few, or variables collinear."]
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
        if solved.shift[0]:
            measures["shift"] = solved.shift
        measures |= self.fit_indices(solved, sample)
        return {name: float(values[0]) for name, values in measures.items()}

    def own_indices(self, solved: SolvedML) -> dict[str, np.ndarray]:
        return solved.indices()

    def rmsea_cases(self, solved: SolvedML) -> np.ndarray:
        return solved.data.moments.counts.sum(axis=1)

    def misfit(self, solved: SolvedML, sample: Sample) -> Misfit:
        """After a robust test it gives lavaan's robust indices."""
        if solved.correction is None:
            return solved.misfit
        with np.errstate(all="ignore"):
            return solved.correction.for_indices(solved.table, solved.theta, solved.misfit)

    def baseline_misfit(self, solved: SolvedML, sample: Sample) -> Misfit:
        table, data = baseline(solved.table), solved.data.for_baseline()
        return self.misfit(self._solve(table, data, solved.correction, ()), sample)

    def added_misfit(self, smaller: SolvedML, larger: SolvedML) -> np.ndarray:
        return added_misfit(smaller, larger)

    def difference_test(self, smaller: SolvedML, larger: SolvedML, sample: Sample) -> Test:
        test = shifted_difference if self.estimator == "mlmv" else likelihood_ratio
        return test(smaller, larger)

    @property
    def _correction_kind(self) -> Callable[..., Correction]:
        if self.estimator == "mlr":
            return IncompleteHuberWhite if self.missing == "fiml" else HuberWhite
        if self.estimator == "mlmv":
            return ScaledAndShifted
        return FourthMoments if self.uses_observed_information else SatorraBentler

    def _correction(self, table: ParameterTable, data: Data, sample: Sample) -> Correction | None:
        if self.estimator == "ml":
            return None
        names, observed = table.layout.observed, self.uses_observed_information
        means = data.moments.means if table.has_means else sample.moments(names).means
        return self._correction_kind(table, data, sample.rows(names), means, observed)

    def _solve(
        self,
        table: ParameterTable,
        data: Data,
        correction: Correction | None,
        wanted: tuple[int, ...],
    ) -> SolvedML:
        is_from_bread = correction is not None or is_deferred(table, len(wanted))
        needed = () if is_from_bread else wanted
        observed = self.uses_observed_information
        found = maximise(table, data.cells, data.moments, needed, self.max_iterations, observed)
        status = np.where(data.singular, np.int8(Status.SINGULAR), found.status)
        status[(status == Status.OK) & is_improper(table, found.theta)] = Status.IMPROPER
        chisq = np.maximum(2 * (found.discrepancy - data.least), 0)
        chisq[status > Status.IMPROPER] = np.nan
        misfit, parts = Misfit(chisq, data.df(table)), found.covariance[:, None]
        if is_from_bread:
            with np.errstate(all="ignore"):
                information = information_at(table, data.cells, found.theta, observed)
                blocks = bread_of(table, found.theta, information)
                if correction:
                    blocks, misfit = correction.corrected(table, found.theta, blocks, misfit)
                parts = parts_from(blocks, table, wanted)
        return SolvedML(
            table,
            found.theta,
            wanted,
            parts,
            status,
            tests={"chisq": misfit.test} if table.df else {},
            data=data,
            chisq=chisq,
            df=misfit.df,
            scaling=np.broadcast_to(misfit.scaling, chisq.shape),
            shift=np.broadcast_to(misfit.shift, chisq.shape),
            correction=correction,
        )
