"""Resampling of ROC analyses, within each class of each group and cluster."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates
from simstudy.core.expressions import names_in
from simstudy.core.resampling import Resampling
from simstudy.resampling.resampler import BOTH, Contrast, Fit, Resampler, Tested
from simstudy.roc_models.contrasts import Contrasts
from simstudy.roc_models.curves import CurveTerm, RateRange
from simstudy.roc_models.data import CurveLayout
from simstudy.roc_models.method import ROC


@dataclass(frozen=True)
class RocResampler(Resampler):
    method: ROC
    named: CurveLayout | None = None  # real data have their own names for the curves

    @classmethod
    def check_options(cls, method: Any, asked: Resampling) -> None:
        super().check_options(method, asked)
        if asked.p_values and not method.by_group:
            raise InputError("p_values: a permutation shuffles groups, so it needs by_group")
        if asked.resample_by in names_in(*method.formulas()):
            raise InputError(f"resample_by: '{asked.resample_by}' already defines the curves")

    @cached_property
    def layout(self) -> CurveLayout:
        return self.named or self.method.layout(self.sample.groups, self.sample.values)

    @cached_property
    def _cell(self) -> np.ndarray:
        return self.method.scores(self.sample, self.layout)[0].cell[0]

    def groups(self) -> np.ndarray:
        return np.where(self._cell < 0, -1, super().groups())

    def classes(self) -> np.ndarray:
        cluster = self._cell // (2 * len(self.layout.groups))
        return 2 * cluster + self._cell % 2

    @cached_property
    def _contrasts(self) -> Contrasts:
        return Contrasts(self.layout, self.method.quantities())

    def wald_tests(self) -> dict[str, list[Contrast]]:
        names = {term: name for name, term in self._contrasts.estimands().items()}

        def contrast(term: CurveTerm) -> Contrast:
            if term.quantity == "z":  # the same hypothesis, in terms of what is reported
                term = term._replace(quantity="auc")
            if term in names:
                return Contrast(names[term], null=term.null(self.method.rates or RateRange()))
            own, other = (names[CurveTerm(term.quantity, c)] for c in (term.curve, term.baseline))
            return Contrast(own, other)

        return {test: [*map(contrast, ts)] for test, ts in self._contrasts.hypotheses().items()}

    def for_estimates(self) -> tuple[Fit, bool]:
        plain = self.method.model_copy(update={} if self.method.bayes else {"interval": "wald"})
        return partial(plain.fitted, layout=self.layout), True

    def for_tests(self) -> Fit:
        return partial(self.method.fitted, layout=self.layout)

    def permuted(self, found: Estimates) -> Tested:
        contrasts = self._contrasts
        tests = [n for n, terms in contrasts.hypotheses().items() if self._between_groups(terms[0])]
        names = [n for n, term in contrasts.estimands().items() if self._between_groups(term)]
        return Tested(tests, dict.fromkeys(names, BOTH))

    def _between_groups(self, term: CurveTerm) -> bool:
        groups = len(self.layout.groups)
        return term.baseline is not None and (term.curve - term.baseline) % groups != 0
