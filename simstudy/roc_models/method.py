"""ROC analysis as a method of a design."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, StrictInt, model_validator

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Estimates, Status
from simstudy.core.expressions import CONSTANTS, count, names_in, number, parse
from simstudy.core.interfaces import DataShape, Estimand, Generator, Method, Values
from simstudy.core.memory import NUMBER_BYTES, Need
from simstudy.core.sample import ONE_GROUP, Sample
from simstudy.roc_models import binormal, credible, empirical, posterior, truth
from simstudy.roc_models.contrasts import Contrasts
from simstudy.roc_models.curves import BINORMAL, Curves, CurveTerm, RateRange
from simstudy.roc_models.data import CurveLayout, Scores
from simstudy.roc_models.solution import RocSolution
from simstudy.roc_models.welch import Welch
from simstudy.roc_models.wilson import Wilson

MOST_CURVES = 500
MOST_DRAWS = 2_000_000  # per chain, over all curves
_BATCH_NUMBERS = 500_000  # pairs of curves in one batch, to bound the memory of covariances

PRIORS = {
    "one-level": {"shape": 0.1, "rate": 0.1},
    "two-level": {"location": 5.0, "location_tau": 1.0, "log_sd": 1.0, "log_sd_tau": 0.5},
    "ordinal": {"a": 3.0, "log_b": 1.0, "thresholds": 3.0},
}
_PAPER_ORDINAL = {"a": 1000.0, "log_b": 100.0, "thresholds": 1.0}


def _labelled(score: Any) -> Any:
    """A score without a label is labelled by its formula."""
    formulas = [score] if isinstance(score, str) else score
    return {str(x): x for x in formulas} if isinstance(formulas, list | tuple) else score


Rates = tuple[Annotated[float, Field(ge=0, le=1)], Annotated[float, Field(ge=0, le=1)]]


class ROC(Method):
    """How well scores separate two classes, in each group. docs/roc-studies.md has the options."""

    own_intervals: ClassVar[tuple[str, ...]] = ("adjusted", "wald")
    resampler: ClassVar[str] = "simstudy.roc_models.resampler:RocResampler"

    score: Annotated[dict[str, str], BeforeValidator(_labelled)] = Field(min_length=1)
    status: str = "status"
    cut: float | str | None = None
    method: Literal["empirical", "binormal", "ordinal"]
    by_group: bool = True
    clusters: StrictInt | str | None = None
    cluster: str = "cluster"
    fpr: Rates | None = None
    tpr: Rates | None = None
    youden: bool = False
    boxcox: bool = False
    interval: str = "adjusted"
    bayes: bool = False
    priors: Literal["paper"] | dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]] = {}
    draws: StrictInt = Field(1000, ge=100)
    tests: Literal["calibrated", "broca"] = "calibrated"

    @model_validator(mode="after")
    def _options_go_together(self) -> "ROC":
        needs = {
            "the empirical method": (self.method == "empirical", ("fpr", "tpr", "youden")),
            "the binormal or the ordinal method": (self.method != "empirical", ("bayes",)),
            "the binormal method": (self.method == "binormal", ("boxcox",)),
            "maximum likelihood, not bayes": (not self.bayes, ("boxcox",)),
            "a method that is not Bayesian": (not self.bayes, ("interval",)),
            "bayes": (self.bayes, ("priors", "draws", "tests")),
        }
        for what, (met, options) in needs.items():
            for name in options:
                if not met and getattr(self, name) != type(self).model_fields[name].default:
                    raise InputError(f"'{name}' needs {what}")
        if self.fpr and self.tpr:
            raise InputError("a partial area has a range of fpr or of tpr, not both")
        if self.rates and not self.rates.low < self.rates.high:
            raise InputError("the range of a partial area goes from the lower rate to the higher")
        if self.bayes:
            self.prior_scales()
        return self

    @property
    def revision(self) -> int:
        return 2

    @property
    def is_sampler(self) -> bool:
        return self.bayes

    @property
    def needs_rows(self) -> bool:
        return True

    def memory_need(self, shape: DataShape) -> Need:
        if not self.bayes:
            return Need()
        clusters = 1 if self.clusters is None else count(self.clusters, shape.values)
        curves = len(self.score) * clusters * (shape.groups if self.by_group else 1)
        # Four chains, and each draw's quantities with the copies that their summaries make.
        size = NUMBER_BYTES * 4 * 12 * curves * self.draws
        return Need(size, f"a sampler with {self.draws:,} draws", "Ask for fewer draws")

    @property
    def bayesian_model(self) -> str:
        if self.method == "ordinal":
            return "ordinal"
        return "one-level" if self.clusters is None else "two-level"

    @property
    def rates(self) -> RateRange | None:
        if self.tpr:
            return RateRange(1 - self.tpr[1], 1 - self.tpr[0], mirrored=True)
        return RateRange(*self.fpr) if self.fpr else None

    def names(self) -> set[str]:
        return names_in(self.cut, self.clusters)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"order": list(self.score)}

    def __call__(self, sample: Sample) -> Estimates:
        return self.fitted(sample, self.layout(sample.groups, sample.values))

    def fitted(self, sample: Sample, layout: CurveLayout) -> Estimates:
        pieces = sample.split(max(1, _BATCH_NUMBERS // len(layout.curves) ** 2))
        return Estimates.join([self._estimates(piece, layout) for piece in pieces])

    def _estimates(self, sample: Sample, layout: CurveLayout) -> Estimates:
        data, valid, incomplete = self.scores(sample, layout)
        found = self.solve(data).estimates()
        if self.interval == "wald":  # a summary makes these itself, at any alpha and null
            found = replace(found, lower=None, upper=None, p=None, p_null=None)
        status = np.where(valid, found.status, np.int8(Status.INVALID_DATA))
        left_out = incomplete if sample.known_moments is None else None
        return replace(found, status=status, rows_left_out=left_out)

    @np.errstate(all="ignore")
    def solve(self, data: Scores, alpha: float = 0.05) -> RocSolution:
        curves = self.fit(data, alpha)
        return self._solution_type().of(data, curves, self.rates or RateRange(), alpha)

    def _solution_type(self) -> type[RocSolution]:
        if self.interval == "wald":
            return RocSolution
        if not self.bayes:
            return Wilson if self.method == "empirical" else Welch
        if self.tests == "broca":
            return credible.Broca
        return credible.TwoLevel if self.bayesian_model == "two-level" else credible.Credible

    @np.errstate(all="ignore")  # data that cannot be fitted give NaN, and have a status
    def fit(self, data: Scores, alpha: float = 0.05) -> Curves:
        """The curves of every data set. A posterior keeps its central 1 - alpha."""
        if self.bayes:
            return self.posterior(data).curves(self.draws, alpha)
        if self.method == "empirical":
            return empirical.fit(data, self.rates, self.youden)
        if self.method == "binormal":
            return binormal.fit_boxcox(data) if self.boxcox else binormal.fit(data)
        from simstudy.roc_models import ordinal

        return ordinal.modes(data, ordinal.FLAT_PRIOR).curves

    def posterior(self, data: Scores) -> posterior.Posterior:
        if self.bayesian_model == "one-level":
            return posterior.one_level(
                data, None if self.priors == "paper" else self.prior_scales()
            )
        model = posterior.ordinal if self.method == "ordinal" else posterior.two_level
        return model(data, self.prior_scales())

    def prior_scales(self) -> dict[str, float]:
        defaults = PRIORS[self.bayesian_model]
        if not isinstance(self.priors, dict):
            if self.bayesian_model == "two-level":
                raise InputError("priors: the paper does not give all of the two-level model's")
            return _PAPER_ORDINAL
        if strangers := self.priors.keys() - defaults:
            name = min(strangers)
            raise InputError(f"priors: {unknown(f'{self.bayesian_model} prior', name, defaults)}")
        return defaults | self.priors

    def check_size(self, curves: int) -> None:
        if curves > MOST_CURVES:
            raise InputError(
                f"scores, clusters and groups make {curves:,} curves; the limit is {MOST_CURVES}"
            )
        if curves * self.draws > MOST_DRAWS:
            raise InputError(f"draws: the limit for {curves} curves is {MOST_DRAWS // curves:,}")

    def layout(self, groups: tuple[str, ...], values: Values) -> CurveLayout:
        groups = groups if self.by_group else ONE_GROUP
        k = 1 if self.clusters is None else count(self.clusters, values)
        if k == 1 and self.clusters is not None:
            raise InputError("clusters: there must be at least 2")
        self.check_size(len(self.score) * k * len(groups))
        return CurveLayout(tuple(self.score), tuple(str(i + 1) for i in range(k)), groups)

    @np.errstate(all="ignore")
    def scores(self, sample: Sample, layout: CurveLayout) -> tuple[Scores, np.ndarray, np.ndarray]:
        """The complete rows; whether each data set's values are valid; its incomplete rows."""
        rows, group = sample.rows(sample.variables)
        columns = dict(zip(sample.variables, np.moveaxis(rows, -1, 0), strict=True))
        missing = np.zeros(group.shape, bool)
        for name in names_in(*self.formulas()) & columns.keys():
            missing |= np.isnan(columns[name])
        absent, incomplete = group < 0, np.zeros(len(sample))
        if missing.any():
            absent, incomplete = absent | missing, (missing & ~absent).sum(1, float)
        values = np.stack([parse(formula)(columns) for formula in self.score.values()], 1)
        status = parse(self.status)(columns)
        if self.cut is not None:
            status = status > number(self.cut, sample.values)
        valid = (status == 0) | (status == 1)
        cell = np.multiply(group, 2 * self.by_group, dtype=np.int32, order="C")
        cell += status == 1
        if self.clusters is not None:
            cluster = parse(self.cluster)(columns)
            valid &= cluster == np.clip(np.rint(cluster), 1, len(layout.clusters))
            cell += (cluster.astype(np.int32) - 1) * 2 * len(layout.groups)
        valid &= np.isfinite(values).all(1)
        cell[absent | ~valid] = -1
        values = np.ascontiguousarray(values, float)
        data = Scores(layout, values, cell, lambda position: sample.rng(position, "roc"))
        return data, (valid | absent).all(1), incomplete

    def formulas(self) -> list[str]:
        cluster = [] if self.clusters is None else [self.cluster]
        return [*self.score.values(), self.status, *cluster]

    def quantities(self) -> tuple[str, ...]:
        if self.method == "empirical":
            partial = empirical.PARTIAL if self.rates else ()
            return ("auc", *partial, *(empirical.YOUDEN if self.youden else ()))
        if self.bayes and self.bayesian_model == "two-level":
            return posterior.TWO_LEVEL
        return (*BINORMAL, "lambda") if self.boxcox else BINORMAL

    @np.errstate(all="ignore")
    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        for formula in self.formulas():
            parse(formula).check(generator.variables)
            if not names_in(formula) - CONSTANTS.keys():
                raise InputError(f"'{formula}' uses none of the population's variables")
        layout = self.layout(generator.groups, values)
        with located("cut"):
            cut = None if self.cut is None else number(self.cut, values)
        curves, doubt = self._true_curves(generator, layout, cut)
        true = [curve.quantities(self.rates, self.youden) if curve else {} for curve in curves]
        # What a method without a latent score tests, where the score is a rating.
        observed = [
            curve.rated if curve and curve.rated and self.method != "ordinal" else found
            for curve, found in zip(curves, true, strict=True)
        ]
        rates = self.rates or RateRange()

        def value(term: CurveTerm, quantities: Sequence[Mapping[str, float]]) -> float:
            return float(term.of([found.get(term.quantity, np.nan) for found in quantities]))

        def estimand(term: CurveTerm) -> Estimand:
            known = all(true[at] for at in (term.curve, term.baseline) if at is not None)
            return Estimand(value(term, true), term.null(rates), "" if known else doubt)

        def test(terms: list[CurveTerm]) -> Estimand:
            """0 where the null holds and 1 where not, unless ratings and latent score disagree."""
            terms = [t._replace(quantity="auc") if t.quantity == "z" else t for t in terms]
            latent, rated = (
                truth.null_fails([value(t, quantities) - t.null(rates) for t in terms])
                for quantities in (true, observed)
            )
            return Estimand(latent if latent == rated else np.nan, is_test=True)

        contrasts = Contrasts(layout, self.quantities())
        found = {name: estimand(term) for name, term in contrasts.estimands().items()}
        return found | {name: test(terms) for name, terms in contrasts.hypotheses().items()}

    def _true_curves(
        self, generator: Generator, layout: CurveLayout, cut: float | None
    ) -> tuple[list[truth.TrueCurve | None], str]:
        """Each curve, or None; and the reason for a None."""
        formulas = list(self.score.values())
        if generator.normal is not None:
            normal = {f.strip() for f in formulas} & {*generator.variables}
            if cut is None and self.status.strip() in generator.variables:
                raise InputError(f"'{self.status}' is not 0 or 1: give the `cut` that passes it")
            if normal and (self.boxcox or self.method == "ordinal"):
                needs = "boxcox needs positive scores" if self.boxcox else "ordinal needs ratings"
                raise InputError(f"{needs}, but '{min(normal)}' is normal")
            return truth.of_normal(generator, layout, formulas, self.status, cut)
        plain = self.status == "status" and cut is None and self.cluster == "cluster"
        return truth.of_binormal(generator, layout, formulas if plain else [""] * len(formulas))
