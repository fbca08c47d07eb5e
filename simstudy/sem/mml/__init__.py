"""Marginal maximum likelihood for binary and graded items: item response theory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from simstudy.core.estimates import Status, Test
from simstudy.core.interfaces import DataShape
from simstudy.core.memory import NUMBER_BYTES, Need
from simstudy.core.sample import Sample
from simstudy.sem.categorical import CategoricalMethod
from simstudy.sem.constrained import with_starts
from simstudy.sem.method import abridged
from simstudy.sem.mml import checks
from simstudy.sem.mml.objective import Marginal, maximise_within
from simstudy.sem.mml.patterns import Patterns, patterns_of
from simstudy.sem.mml.quadrature import FINER, is_affordable
from simstudy.sem.mml.reduction import Form, Reduction, form_of
from simstudy.sem.mml.search import STEEPEST, Maximum, maximise, steepness
from simstudy.sem.mml.start import rough_moments, start
from simstudy.sem.rivals import ComparingMethod
from simstudy.sem.roles import Conventions, Link
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved
from simstudy.sem.table import ParameterTable

_MATRICES = 8  # of a group's size, held at once during a step
_WORSE_BY_ROUNDING = 0.01  # in a chi-square, by the errors of two quadratures


@dataclass(frozen=True, kw_only=True)
class SolvedMML(Solved):
    form: Form
    patterns: Patterns
    loglik: np.ndarray  # (reps,) NaN where the fit failed
    grids: np.ndarray  # (reps, 2) the level and the reach of its quadrature


class MML(CategoricalMethod, ComparingMethod):
    """P(x > k) = F(loading * f - threshold k), for one or two normal latent variables f.

    Every response that was given counts. Standard errors are from the observed information.
    """

    index_names = ("loglik", "npar", "aic", "bic")
    takes_constraints = True
    takes_unasked_items = True
    tests_whole_model = False

    link: Link = "logit"
    max_iterations: int = Field(200, ge=1, le=100_000)

    def conventions(self) -> Conventions:
        return super().conventions()._replace(parameterization="theta", link=self.link)

    @property
    def keeps_incomplete_rows(self) -> bool:
        return True

    def form(self, table: ParameterTable) -> Form:
        return form_of(table, self.link == "logit")

    def check_identified(self, table: ParameterTable) -> None:
        checks.check_identified(table)

    def check_nested(self, first: ParameterTable, second: ParameterTable) -> None:
        checks.check_nested(first, second)

    def covariances_held(self, table: ParameterTable, names: Sequence[str]) -> int:
        side = len(table.threshold_items) + len(table.categories) * len(table.layout.latent)
        return len(free_parameters(table, tuple(names))) ** 2 + _MATRICES * table.groups * side**2

    def memory_need(self, shape: DataShape) -> Need:
        table = self.table(shape.groups)
        work = f"an item response model with {table.size:,} parameters"
        return Need(NUMBER_BYTES * self.covariances_held(table, ()), work, "Use a smaller model")

    def solve(self, sample: Sample, names: Sequence[str]) -> SolvedMML:
        table = self.table(len(sample.groups))
        form, wanted = self.form(table), free_parameters(table, tuple(names))
        codes, group, counts, status = self.responses(sample)
        patterns = patterns_of(codes, group, table.groups)
        # Any shares will do for the start of a replication that is not fitted.
        counts = np.where(status[:, None, None, None] == Status.OK, counts, 1)
        theta = start(form, *rough_moments(form.items, patterns, counts), counts.sum(axis=3))
        first = Maximum.starting_at(Reduction(form, with_starts(table, theta)), status, len(wanted))
        search = maximise_within if table.constraints else maximise
        found = search(form, patterns, first, wanted, self.max_iterations)
        return SolvedMML(
            table,
            found.theta,
            wanted,
            found.covariance[:, None],
            found.status,
            form=form,
            patterns=patterns,
            loglik=found.loglik,
            grids=found.grids,
        )

    def objective(self, solved: SolvedMML, sample: Sample) -> Marginal:
        return Marginal(solved.patterns, self.link == "logit", solved.grids + FINER)

    def can_add(self, table: ParameterTable, lhs: str, op: str, rhs: str) -> bool:
        return not checks.objection(table, lhs, op, rhs)

    def added_misfit(self, smaller: SolvedMML, larger: SolvedMML) -> np.ndarray:
        """A larger model that fits worse has missed its maximum."""
        difference = 2 * (larger.loglik - smaller.loglik)
        return np.where(difference > -_WORSE_BY_ROUNDING, np.maximum(difference, 0), np.nan)

    def difference_test(self, smaller: SolvedMML, larger: SolvedMML, sample: Sample) -> Test:
        df = float(smaller.table.df - larger.table.df)
        return Test(self.added_misfit(smaller, larger), np.full(len(sample), df))

    def own_indices(self, solved: SolvedMML) -> dict[str, np.ndarray]:
        loglik, n = solved.loglik, solved.patterns.sizes.sum(axis=1)
        npar = np.full(len(n), float(solved.table.size - solved.table.equalities))
        return {
            "loglik": loglik,
            "npar": npar,
            "aic": 2 * npar - 2 * loglik,
            "bic": np.log(np.maximum(n, 1)) * npar - 2 * loglik,
        }

    def fit_measures(self, solved: SolvedMML, sample: Sample) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self.own_indices(solved).items()}

    def heading(self) -> str:
        return f"Marginal maximum likelihood, with the {self.link} link"

    def model_notes(self, table: ParameterTable) -> list[str]:
        return ["Marginal ML has no test of the whole model; it tests one model against another."]

    def data_notes(self, solved: Any, groups: Sequence[str]) -> list[str]:
        items, names = solved.form.items, solved.table.layout.observed
        if solved.status[0] == Status.SEPARATED:
            slopes = steepness(items, Reduction(solved.form, solved.theta).reduced)[0]
            steep = [
                names[j] + (f" in {groups[g]}" if len(groups) > 1 else "")
                for g, j in np.argwhere(slopes > STEEPEST)
            ]
            return [f"The likelihood has no maximum: the slope of {abridged(steep)} diverges."]
        if solved.status[0] == Status.IMPROPER:
            return ["A latent variance is at 0 or a correlation at 1, and has no standard error."]
        if not is_affordable(items.dimensions, solved.grids + FINER)[0]:
            return ["The latent variables could not be integrated out accurately enough."]
        return []
