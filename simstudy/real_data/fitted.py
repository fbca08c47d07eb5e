"""One model fitted to one data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simstudy import registry
from simstudy.core.estimates import Estimates, Status
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table, Tables
from simstudy.real_data import modifications, resampled, results
from simstudy.real_data.dataset import Dataset
from simstudy.real_data.impact import Impacts
from simstudy.real_data.parameters import (
    covariance_of,
    in_sections,
    standardized_by_name,
    standardized_errors,
)
from simstudy.sem.method import SemMethod, abridged
from simstudy.sem.quantities import standardized
from simstudy.sem.solved import Solved

INDEX_LABELS = {
    "loglik": "Log-likelihood",
    "npar": "Parameters",
    "aic": "AIC",
    "bic": "BIC",
    "cfi": "CFI",
    "tli": "TLI",
    "rmsea": "RMSEA",
    "rmsea_lower": "RMSEA's lower 90% limit",
    "rmsea_upper": "RMSEA's upper 90% limit",
    "srmr": "SRMR",
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit(results.Results):
    """`estimates` has the `:=` lines and the free parameters, by label or by lavaan's name.

    `parameters` has every parameter of every group, `indices` the fit of the model, and
    `instruments` and `first_stage` the equations of 2SLS.
    """

    indices: Mapping[str, float]
    method: SemMethod
    data: Dataset
    solved: Solved
    _values: np.ndarray  # (rows,) of the table
    _variances: np.ndarray  # (groups, variables) by which they are standardised
    shows_modindices: bool = False

    @classmethod
    def of(cls, method: SemMethod, data: Dataset, alpha: float) -> "Fit":
        """The method's estimands must be chosen already, as `fitting.completed` does."""
        sample, table = data.only_sample(), method.table(len(data.groups))
        solved = method.solution(sample, method.names_needed(table))
        found = resampled.with_tested_indices(method, data, method.results(solved, sample))
        indices = method.fit_measures(solved, sample) if found.succeeded[0] else {}
        values = np.full(len(table.parameters), np.nan)
        variances = np.full((table.groups, len(table.layout.names)), np.nan)
        with np.errstate(all="ignore"):
            if found.succeeded[0]:
                values = table.row_values(solved.theta[0])
                variances = method.variances(solved, sample)
            ratio = np.where(found.se[0] > 0, found.estimate[0] / found.se[0], np.nan)
        columns = {key: a[0] for key, a in results.estimate_columns(found, alpha).items()}
        scaled = standardized_by_name(table, values, variances, found.names)
        columns |= {"statistic": ratio, "standardized": scaled}
        notes = method.model_notes(table) + method.data_notes(solved, data.groups)
        notes += resampled.notes(method, found, seed := data.source.reading.seed)
        if "chisq" in found.tests and found.tests["chisq"].df[0] == 0:
            del found.tests["chisq"]  # missing values have used up the degrees of freedom
        return cls(
            title=heading(method),
            status=str(Status(found.status[0])),
            estimates=results.numbers_frame(columns, found.names),
            tests=results.tests_frame(found.tests),
            notes=(*data.notes(), *notes, *_binding(solved), *_status_notes(found, solved)),
            details={"method": registry.name_of(method), **data.details()}
            | resampled.details(method, found, seed),
            alpha=alpha,
            indices=indices,
            method=method,
            data=data,
            solved=solved,
            _values=values,
            _variances=variances,
        )

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """A row for each fixed or estimated parameter in each group, as in lavaan."""
        listed, errors = self._listed, np.full(len(self._listed), np.nan)
        if self.method.estimates_variances and np.isfinite(self._values).any():
            errors = standardized_errors(self.solved, list(listed.index))
        return listed.assign(standardized_se=errors)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The sampling covariances of the `estimates`, as lavaan's `vcov()`."""
        return covariance_of(self.solved, self.method.estimand_names(self.solved.table))

    @cached_property
    def impact(self) -> Impacts | None:
        """The effect sizes and the impact on selection, if the option `impact` asked for them."""
        return Impacts.within(self.estimates, self.solved, self.data.groups, self.alpha)

    @cached_property
    def implied_covariances(self) -> dict[str, pd.DataFrame]:
        """Each group's fitted covariance matrix of the observed and the latent variables."""
        table = self.solved.table
        names, implied = list(table.layout.names[:-1]), table.ram(self.solved.theta).implied
        matrices = zip(self.data.groups, implied.covariances[0, :, :-1, :-1], strict=True)
        return {group: pd.DataFrame(matrix, names, names) for group, matrix in matrices}

    @cached_property
    def _listed(self) -> pd.DataFrame:
        table, rows = self.solved.table, []
        found, implied = self.estimates.to_dict("index"), set(table.implied_rows.flat)
        every = standardized(table, self._values, self._variances)
        for row, (p, scaled) in enumerate(zip(table.parameters, every, strict=True)):
            if p.free >= 0:
                numbers = found.get(table.free_names[p.free])
            elif row in implied:
                numbers = {"estimate": self._values[row]}
            else:
                shown = self.method.estimates_variances or (p.op != "~~" and np.isfinite(scaled))
                numbers = {"estimate": p.value} if shown else None
            if numbers is not None:
                place = {"name": p.name, "lhs": p.lhs, "op": p.op, "rhs": p.rhs}
                place |= {"group": self.data.groups[p.group], "label": p.label}
                rows.append(place | {"free": p.free >= 0} | numbers | {"standardized": scaled})
        columns = ["name", "lhs", "op", "rhs", "group", "label", "free", *self.estimates]
        return pd.DataFrame(rows, columns=columns).set_index("name")

    @cached_property
    def modindices(self) -> pd.DataFrame:
        """The score test of each fixed parameter, with its expected change."""
        return modifications.of_parameters(self.method, self.solved, self.data.only_sample())

    @cached_property
    def equality_tests(self) -> pd.DataFrame:
        """The score test of each equality constraint, with its expected change."""
        return modifications.of_equalities(self.method, self.solved, self.data.only_sample())

    @property
    def instruments(self) -> dict[str, tuple[str, ...]]:
        """Each 2SLS equation's instruments. Each enters once per group, as does the constant."""
        equations = self.method.equations(self.solved.table)
        return {e.name: e.instruments for e in equations if e.instruments}

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """The strength of the instruments, for each equation, instrumented regressor and group."""
        from simstudy.sem.tsls.equations import first_stage  # late, for other methods' sake

        rows = []
        for equation in self.method.equations(self.solved.table):
            s = first_stage(equation, self.data.variables, self.data.moments)
            rows += [
                (equation.name, name, group, s.f[0, g, j], s.df, s.residual_df[0, g, 0], r2)
                for j, name in enumerate(s.regressors)
                for g, (group, r2) in enumerate(
                    zip(self.data.groups, s.partial_r2[0, :, j], strict=True)
                )
            ]
        columns = ["equation", "regressor", "group", "f", "df", "residual_df", "partial_r2"]
        return pd.DataFrame(rows, columns=columns)

    def to_dict(self) -> dict[str, Any]:
        added: dict[str, Any] = {"parameters": self.parameters}
        if self.indices:
            added["fit"] = self.indices
        if self.instruments:
            added |= {"instruments": self.instruments, "first_stage": self.first_stage}
        if self.shows_modindices:
            added |= {"modindices": self.modindices, "equality_tests": self.equality_tests}
        return super().to_dict() | results.plain(added)

    def tables(self) -> Tables:
        notes = [f"Status: {self.status}.", *self.notes]
        if self.estimates.estimate.isna().all():
            return Tables(fit=Table(self.title, [("Status",)], [[self.status]], notes=notes))
        tables = Tables(summary=self.summary_table(self.title, notes))
        table = self.solved.table
        shown_elsewhere = [*table.free_names, *(self.impact.estimates.index if self.impact else ())]
        own = self.estimates[~self.estimates.index.isin(shown_elsewhere)]
        if len(own):
            tables["defined"] = results.estimates_table(own, "Defined parameters", self.alpha)
        listed = in_sections(self._listed)
        groups = listed["group"].to_numpy()
        for g, group in enumerate(self.data.groups):
            rows = listed.iloc[np.flatnonzero(groups == group)]
            title = f"Parameters of group {g + 1}: {group}" if table.groups > 1 else "Parameters"
            if len(rows):
                tables[f"parameters{g + 1}"] = results.estimates_table(rows, title, self.alpha)
        if self.instruments:
            tables["instruments"] = self.instruments_table()
        if self.shows_modindices:
            tables.update(modifications.tables(self.modindices, self.equality_tests))
        if self.impact:
            tables.update(self.impact.tables())
        return tables

    def summary_table(self, title: str, notes: Sequence[str] = ()) -> Table:
        """The tests, then the indices of fit."""
        rows: list[list[Cell]] = [
            [self._test_label(name), Number(statistic), results.df_cell(df), results.p_cell(p)]
            for name, statistic, df, p in self.tests.itertuples()
        ]
        correction = ", scaled" if self.details["method"] == "wls" else ", robust"
        for key in [key for key in INDEX_LABELS if key in self.indices]:
            is_corrected = key.startswith(("cfi", "tli", "rmsea")) and "scaling" in self.indices
            value = Number(self.indices[key], 0 if key == "npar" else 3)
            rows.append([INDEX_LABELS[key] + (correction if is_corrected else ""), value, "", ""])
        if "scaling" in self.indices:
            rows.append(["Unscaled chi-square", Number(self.indices["chisq"]), "", ""])
            rows.append(["Scaling factor", Number(self.indices["scaling"]), "", ""])
        if "shift" in self.indices:
            rows.append(["Shift", Number(self.indices["shift"]), "", ""])
        rows.append(["Cases", Number(self.details["n"], 0), "", ""])
        columns = [("",), ("Value",), ("df",), ("p",)]
        return Table(title, columns, rows, notes=notes, frame=self.tests)

    def _test_label(self, name: str) -> str:
        if name in self.method.wald:
            return f"{name}: Wald test of {abridged(self.method.wald[name])}"
        if name in self.method.score:
            return f"{name}: score test of {abridged(self.method.score[name])}"
        if name in getattr(self.method, "compare", ()):
            is_likelihood = "loglik" in self.indices
            return f"{name}: {'likelihood-ratio' if is_likelihood else 'difference'} test"
        meanings = {
            "chisq": "scaled chi-square" if "scaling" in self.indices else "chi-square",
            "j": "all instruments, calibrated",
            "j_sum": "all instruments, plain sum",
        }
        return f"{name}: {meanings[name]}" if name in meanings else name

    def instruments_table(self) -> Table:
        from simstudy.sem.tsls.equations import WEAK

        rows: list[list[Cell]] = []
        for name, instruments in self.instruments.items():
            stub: list[Cell] = [name, ", ".join(instruments)]
            stages = self.first_stage[self.first_stage.equation == name]
            rows += [[*stub, *_stage_cells(s, WEAK)] for s in stages.itertuples()] or [
                stub + [""] * 5
            ]
        stage = [("First stage", h) for h in ("Regressor", "Group", "F", "df", "Partial R2")]
        weak = {"w": f"Weak instruments (F < {WEAK:g}): expect bias and unreliable tests."}
        footnotes = weak if (self.first_stage.f < WEAK).any() else {}
        columns = [("Equation",), ("Instruments",), *stage]
        return Table("Instruments", columns, rows, 4, footnotes=footnotes, frame=self.first_stage)


def heading(method: SemMethod) -> str:
    return method.heading() or registry.METHODS[registry.name_of(method)].title


def _stage_cells(stage: Any, weak: float) -> list[Cell]:
    f = Number(stage.f, 1, marks="w" if stage.f < weak else "")
    df = f"{stage.df}, {stage.residual_df:.0f}"
    return [stage.regressor, stage.group, f, df, Number(stage.partial_r2, bounded=True)]


def _binding(solved: Solved) -> list[str]:
    """A note on the inequalities that hold as equalities."""
    if not (constraints := solved.table.constraints) or solved.status[0] > Status.IMPROPER:
        return []
    values = zip(constraints, solved.table.constraint_values(solved.theta)[0][0], strict=True)
    binding = [c.text for c, value in values if not c.is_equality and abs(value) < 1e-8]
    if not binding:
        return []
    return [f"At their bounds, which standard errors take as known: {abridged(binding)}."]


def _status_notes(found: Estimates, solved: Solved) -> list[str]:
    table, status = solved.table, found.status[0]
    if status == Status.IMPROPER:
        values = zip(table.parameters, table.row_values(solved.theta[0]), strict=True)
        negative = [p.name for p, value in values if p.lhs == p.rhs and value < 0]
        if negative:
            return [f"The solution has a negative variance: {', '.join(negative)}."]
        return ["The solution has a correlation beyond 1, or covariances that no data could have."]
    if status == Status.NOT_CONVERGED:
        return ["The search did not converge; the model may not suit these data."]
    if status == Status.SINGULAR:
        return ["These data do not determine all of the model's parameters."]
    return []
