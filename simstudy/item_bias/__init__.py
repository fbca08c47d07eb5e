"""Differential item functioning: find the items whose parameters differ between groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, StrictBool, model_validator

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Estimates
from simstudy.core.interfaces import Estimand, Fitter, Generator, Method, Values
from simstudy.core.sample import Sample
from simstudy.core.settings import AnyCase, Names, listed
from simstudy.core.streams import Streams
from simstudy.item_bias import truth
from simstudy.item_bias.strategy import Adjustment, Findings, Task
from simstudy.item_bias.units import Kind, Units, holding, kinds_of
from simstudy.sem.categorical import CategoricalMethod
from simstudy.sem.impact import ImpactOption
from simstudy.sem.impact.names import with_impact
from simstudy.sem.method import Equalities, SemFitter, SemMethod
from simstudy.sem.objective import slots
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.population.random import RandomGenerator
from simstudy.sem.ram import Layout
from simstudy.sem.slopes import free_parameters
from simstudy.sem.syntax import CONSTANT, canonical, check_syntax, read
from simstudy.sem.truth.signs import open_signs


class Strategy(NamedTuple):
    path: str  # of a function from a `Task` to `Findings`, imported on first use
    title: str
    fits_model: bool = True  # if not, the model is fitted afterwards, where estimates are wanted
    ties_groups: bool = True  # if not, its model has no matrix of all groups' parameters
    purifies: bool = False  # whether it calls `Task.against_anchors`
    check: str = ""  # of a function of the options and the `Units`, which raises before any work


STRATEGIES = {
    "score": Strategy("simstudy.item_bias.searches:score", "Score tests"),
    "backward": Strategy("simstudy.item_bias.searches:backward", "Backward search by score tests"),
    "wald": Strategy("simstudy.item_bias.searches:wald_tests", "Wald tests", purifies=True),
    "lr": Strategy(
        "simstudy.item_bias.searches:likelihood_ratio_tests",
        "Likelihood-ratio tests",
        purifies=True,
    ),
    "alignment": Strategy(
        "simstudy.item_bias.alignment:alignment",
        "Alignment",
        ties_groups=False,
        check="simstudy.item_bias.alignment:check",
    ),
    "mh": Strategy(
        "simstudy.item_bias.mantel_haenszel:mantel_haenszel",
        "Mantel-Haenszel tests",
        fits_model=False,
        purifies=True,
        check="simstudy.item_bias.mantel_haenszel:check",
    ),
    "logistic": Strategy(
        "simstudy.item_bias.logistic:logistic",
        "Logistic regression",
        fits_model=False,
        purifies=True,
        check="simstudy.item_bias.matching:check",
    ),
}

_ESTIMATORS = {
    "simstudy.sem.ml:ML": ("ml", "mlm", "mlmv", "mlr"),
    "simstudy.sem.wls:WLS": ("wlsmv", "ulsmv", "wls", "dwls", "uls", "gls"),
    "simstudy.sem.mml:MML": ("mml",),
}
_PASSED_ON = ("missing", "information", "ordered", "link", "std_lv", "max_iterations", "impact")
_WARNINGS = ("too_few_anchors", "most_flagged")
_NUMBERS_AT_ONCE = 4_000_000


class Dif(Method):
    """Flags biased items, and estimates the model in which they are free. See docs/dif.md."""

    model: str
    strategy: Annotated[str, AnyCase] = "backward"
    test: Annotated[tuple[Kind, ...], BeforeValidator(listed)] = ()
    equal: Equalities = ()
    partial: Names = ()
    anchors: Names = ()
    unit: Literal["item", "parameter"] = "item"
    alpha: float = Field(0.05, gt=0, lt=1)
    adjust: Annotated[Adjustment, AnyCase] = "holm"
    purify: StrictBool | None = None
    epsilon: float = Field(0.01, gt=0, allow_inf_nan=False)  # of alignment's loss
    estimands: Names = ()
    wald: dict[str, Names] = {}
    impact: ImpactOption = None

    # Those of the method that fits the model.
    estimator: Annotated[str | None, AnyCase] = None
    missing: str | None = None
    information: str | None = None
    ordered: Names = ()
    link: str | None = None
    std_lv: bool = False
    max_iterations: int | None = None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        with located("model"):
            check_syntax(self.model)
        if self.strategy not in STRATEGIES:
            raise InputError(f"strategy: {unknown('strategy', self.strategy, STRATEGIES)}")
        known = [name for names in _ESTIMATORS.values() for name in names]
        if self.estimator not in (None, *known):
            raise InputError(f"estimator: {unknown('estimator', str(self.estimator), known)}")
        if self.purify and not STRATEGIES[self.strategy].purifies:
            raise InputError(f"purify: the strategy {self.strategy} does not test against anchors")
        if "epsilon" in self.document() and self.strategy != "alignment":
            raise InputError("epsilon: it is an option of the strategy alignment")
        kinds_of(self.test, self.equal)
        return self

    @property
    def needs_rows(self) -> bool:
        is_plain = self.estimator in (None, "ml") and self.missing in (None, "listwise")
        is_plain &= self.ordered in ((), ("none",)) and not self.link
        return not (is_plain and STRATEGIES[self.strategy].fits_model)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"model": canonical(self.model)}

    def fitting_method(self, has_ordered: bool) -> SemMethod:
        """The method that fits the model, without equalities. `has_ordered` concerns the data."""
        is_ordered = self.ordered != ("none",) and (has_ordered or bool(self.ordered))
        estimator = self.estimator or ("mml" if self.link else "ulsmv" if is_ordered else "ml")
        kind = resolve_name(next(p for p, names in _ESTIMATORS.items() if estimator in names))
        options = {key: getattr(self, key) for key in _PASSED_ON if getattr(self, key)}
        if "ordered" not in kind.model_fields and self.ordered == ("none",):
            del options["ordered"]
        if foreign := options.keys() - kind.model_fields.keys():
            raise InputError(f"{min(foreign)}: the estimator {estimator} has no such option")
        settled = {"estimator": estimator, "parameterization": "theta"}
        options |= {key: value for key, value in settled.items() if key in kind.model_fields}
        return kind(model=self.model, **options)

    def units(self, base: SemMethod, groups: int) -> Units:
        """What is tested. `base` is the `fitting_method`, once it knows any items' categories."""
        if groups < 2:
            raise InputError("dif compares groups, but there is only one")
        table = base.table(groups)
        is_mixed = {*table.layout.observed} > {*table.categories, *table.covariates}
        if is_mixed and not self.estimator and getattr(base, "estimator", "") == "ulsmv":
            base = base.model_copy(update={"estimator": "wlsmv"})  # ULS depends on the units
        tested, held = kinds_of(self.test, self.equal)
        start = holding(base, groups, held, self.partial)
        units = Units.of(start, groups, tested, self.anchors, self.unit)
        if check := STRATEGIES[self.strategy].check:
            resolve_name(check)(self, units)
        return units

    def find(self, units: Units, sample: Sample, names: Sequence[str] = ()) -> Findings:
        """Run the strategy. With `names`, there is a solution, and it has their covariances."""
        task = Task(sample, units, self, tuple(names))
        found: Findings = resolve_name(STRATEGIES[self.strategy].path)(task)
        if found.solved is None and names:
            from simstudy.item_bias.searches import with_solution

            found = with_solution(task, found)
        if found.lacks_anchors is None:
            found = replace(found, lacks_anchors=~units.are_anchored(~found.flagged))
        return replace(found, solved=found.solved and found.solved.among(sample))

    def estimand_names(self, units: Units) -> tuple[str, ...]:
        """By default the `:=` lines, or else the latent means that are free."""
        table = units.wide
        names, latent = self.estimands or table.defined, table.layout.latent
        if not names and STRATEGIES[self.strategy].fits_model:
            means = [p for p in table.parameters if p.lhs in latent and p.rhs == CONSTANT]
            names = tuple(p.name for p in means if p.free >= 0)
        return with_impact(table, names)

    def __call__(self, sample: Sample) -> Estimates:
        base = self.fitting_method(bool(sample.ordinal))
        if isinstance(base, CategoricalMethod):
            values, group = sample.rows(names := base.items(sample.ordinal))
            base = base.knowing(dict(zip(names, values[group >= 0].T, strict=True)))
        return self.results(self.units(base, len(sample.groups)), sample)

    def results(self, units: Units, sample: Sample, weights: np.ndarray | None = None) -> Estimates:
        """The estimates after selection, with the decisions as outcomes.

        With `weights`, latent variables whose signs are open are oriented by them.
        """
        estimands = self.estimand_names(units)
        names = estimands + tuple(name for joint in self.wald.values() for name in joint)
        blocks = 6 * units.table.groups * slots(units.wide).shape[1] ** 2
        wanted = len(free_parameters(units.wide, names))
        each = units.start.covariances_held(units.table, ()) + blocks + wanted**2
        strategy = STRATEGIES[self.strategy]
        if not (strategy.ties_groups and (strategy.fits_model or names)):
            each = (12 * units.table.groups + 3 * len(names)) * units.wide.size
        size, parts = max(1, _NUMBERS_AT_ONCE // each), []
        for first, part in zip(range(0, len(sample), size), sample.split(size), strict=True):
            found, nothing = self.find(units, part, names), np.empty((len(part), 0))
            estimates = Estimates((), nothing, nothing, found.status)
            if (solved := found.solved) is not None:
                if weights is not None:
                    own = weights if weights.ndim == 1 else weights[first : first + size]
                    solved = solved.reflected(units.orienting(solved, own))
                tests = {name: solved.wald(joint) for name, joint in self.wald.items()}
                estimates = replace(solved.estimates(estimands), tests=tests)
            parts.append(_with_decisions(estimates, units, found))
        left_out = units.start.rows_left_out(units.table, sample)
        return replace(Estimates.join(parts), rows_left_out=left_out)

    def at(self, values: Values, generator: Generator) -> Fitter:
        return DifFitter(self, values, generator)

    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        return self.at(values, generator).estimands()


def _with_decisions(estimates: Estimates, units: Units, found: Findings) -> Estimates:
    failed = np.where(estimates.succeeded, 0, np.nan)
    doubts = found.lacks_anchors, units.are_most(found.flagged)
    outcomes: dict[str, Any] = dict(zip(_WARNINGS, doubts, strict=True))
    for u in np.flatnonzero(units.is_tested):
        outcomes[f"flagged.{units.names[u]}"] = found.flagged[:, u]
    outcomes = {name: values + failed for name, values in outcomes.items()}
    if (stopped := outcomes["too_few_anchors"] == 1).any():
        warnings = np.full(len(stopped), None)
        warnings[stopped] = "too few items were left to anchor the scale, so the search stopped"
        estimates = replace(estimates, warnings=warnings)
    return replace(estimates, outcomes=outcomes)


@dataclass(frozen=True)
class DifFitter(Fitter):
    """It sets the decisions against the population's biased items."""

    method: Dif

    @cached_property
    def units(self) -> Units:
        generator, method = self.generator, self.method
        observed = Layout.of(read(method.model).terms).observed
        base = method.fitting_method(not _ordered_variables(generator).isdisjoint(observed))
        if isinstance(base, CategoricalMethod):
            base = base.for_population(generator)
        base = base.among(generator.sizes) if generator.sizes else base
        return method.units(base, len(generator.groups))

    @cached_property
    def _unlinked(self) -> truth.Unlinked:
        estimands = self.method.estimand_names(self.units)
        return truth.unlinked(self.units, estimands, self.method.wald)

    def __call__(self, sample: Sample) -> Estimates:
        units, none, weights = self.units, np.zeros(len(sample)), None
        if isinstance(self.generator, SemGenerator) and open_signs(units.table):
            weights = SemFitter(self._unlinked, self.values, self.generator).weights(sample)
        estimates = self.method.results(units, sample, weights)
        flagged = [estimates.outcomes.get(f"flagged.{name}", none) for name in units.names]
        is_biased = np.where(estimates.succeeded[:, None], self._biased(sample), np.nan)
        outcomes = truth.accuracy(np.column_stack(flagged) == 1, is_biased, units)
        estimates = replace(estimates, outcomes=outcomes | estimates.outcomes)
        return estimates.with_true(self.true_values(sample))

    def _biased(self, sample: Sample) -> np.ndarray:
        if isinstance(self.generator, SemGenerator):
            return truth.biased(self.units, self.generator, sample)
        stated: dict[str, Any] = {**self.generator.true, **sample.true}
        each = [stated.get(f"flagged.{name}", np.nan) for name in self.units.names]
        return np.column_stack([np.broadcast_to(true, len(sample)) for true in each]).astype(float)

    def estimands(self) -> dict[str, Estimand]:
        units, generator = self.units, self.generator
        found = self._unlinked.estimands_in(generator, self.values)
        kept = {*self.method.estimand_names(units), *self.method.wald}
        asked_for = self.method.estimands or units.wide.defined
        found = {
            name: aim._replace(is_asked_for=name in asked_for)
            for name, aim in found.items()
            if name in kept
        }
        found |= dict.fromkeys([*truth.OUTCOMES, *_WARNINGS], Estimand(np.nan))
        is_biased = np.full(len(units), np.nan)
        if isinstance(generator, SemGenerator) and not isinstance(generator, RandomGenerator):
            is_biased = truth.biased_in(units, generator)
        for u in np.flatnonzero(units.is_tested):
            found[f"flagged.{units.names[u]}"] = Estimand(float(is_biased[u]))
        return found

    def true_values(self, sample: Sample) -> Mapping[str, np.ndarray]:
        if not isinstance(self.generator, SemGenerator):
            return sample.true
        return SemFitter(self._unlinked, self.values, self.generator).true_values(sample)


def _ordered_variables(generator: Generator) -> set[str]:
    if isinstance(generator, SemGenerator):
        return {name for _, name in generator.cuts}
    return set(generator.draw(Streams(0), range(1)).ordinal)
