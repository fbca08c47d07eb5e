"""What the estimators for ordered variables share: which those are, and their categories."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import PrivateAttr

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.estimates import Status
from simstudy.core.interfaces import Estimand, Fitter, Generator, Values
from simstudy.core.ordered import looks_ordered
from simstudy.core.sample import Sample
from simstudy.core.settings import Names
from simstudy.core.streams import Streams
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.sem.method import SemMethod
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.roles import Conventions, Roles
from simstudy.sem.syntax import SCALE, THRESHOLD, read
from simstudy.sem.table import ParameterTable
from simstudy.sem.targets import NO_MISFIT, exact_sample
from simstudy.sem.truth.items import thresholds_in

MAX_CATEGORIES = 20
_TRIAL_DRAWS = 20

Levels = tuple[tuple[str, tuple[float, ...]], ...]
"""Each ordered variable's scores, in order."""


class Responses(NamedTuple):
    """The ordered variables of a batch, in the order of `table.categories`."""

    codes: np.ndarray  # (reps, rows, items) int8, from 0; -1 where missing or left out
    group: np.ndarray  # (reps, rows) int32; -1 for a row that is left out
    counts: np.ndarray  # (reps, groups, items, most categories) of the rows that are used
    status: np.ndarray  # (reps,) not OK if a group lacks a category, or a score is in none


class CategoricalMethod(SemMethod):
    """A method whose table has thresholds. `knowing` gives it the categories of its data."""

    takes_unasked_items: ClassVar[bool] = False  # which some group was never given
    tests_whole_model: ClassVar[bool] = True  # as `chisq`

    ordered: Names = ()
    _levels: Levels | None = PrivateAttr(None)

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def is_for_ordered(self) -> bool:
        """Whether a user's variable with a few whole numbers counts as ordered by default."""
        return getattr(self, "estimator", "wlsmv") in ("wlsmv", "ulsmv")

    def conventions(self) -> Conventions:
        """A subclass adds its parameterisation or link."""
        levels = self._levels
        if levels is None:  # enough to tell the model's variables, before any data are seen
            levels = tuple((name, (0.0,) * MAX_CATEGORIES) for name in self.items(()))
        categories = tuple((name, len(scores)) for name, scores in levels)
        return super().conventions()._replace(categories=categories)

    @property
    def levels(self) -> Levels:
        return self._levels or ()

    def items(self, ordinal: Iterable[str]) -> tuple[str, ...]:
        """The model's ordered variables: those named, or else those of `ordinal`."""
        with located("ordered"):
            return _items(self.model, self.ordered, tuple(ordinal))

    def knowing(self, scores: Mapping[str, np.ndarray]) -> Self:
        """The method for data whose ordered variables have these scores, and no others."""
        levels = []
        for name, seen in scores.items():
            distinct = np.unique(seen[~np.isnan(seen)])
            if len(distinct) > MAX_CATEGORIES:
                raise InputError(
                    f"ordered: '{name}' looks continuous: it has {len(distinct):,} different "
                    f"values, and an ordered variable may have {MAX_CATEGORIES}"
                )
            if len(distinct) < 2:
                raise InputError(f"'{name}' {'is constant' if len(distinct) else 'has no values'}")
            levels.append((name, tuple(distinct.tolist())))
        known = self.model_copy()
        known._levels = tuple(levels)
        return known

    def for_population(self, generator: Generator) -> Self:
        if self._levels is not None:
            return self
        for name in self.items(("all",)):
            if generator.variables and name not in generator.variables:
                raise InputError(f"model: {unknown('variable', name, generator.variables)}")
        if isinstance(generator, SemGenerator):
            return self.knowing(self._scores_by_cuts(generator))
        question = repr((self.items(("all",)), self.items(()), self.ordered, self.is_for_ordered))
        levels = generator.once(question, lambda: self._levels_by_trial(generator))
        return self.knowing({name: np.array(scores) for name, scores in levels})

    def _levels_by_trial(self, generator: Generator) -> Levels:
        """The ordered variables are chosen as for real data."""
        trial = generator.draw(Streams(0), range(_TRIAL_DRAWS))
        values, group = trial.rows(names := self.items(("all",)))
        scores = dict(zip(names, values[group >= 0].T, strict=True))
        items = self.items(trial.ordinal)
        if not (self.ordered or items) and self.is_for_ordered:
            items = self.items(name for name in names if looks_ordered(scores[name]))
        return self.knowing({name: scores[name] for name in items}).levels

    def _scores_by_cuts(self, generator: SemGenerator) -> dict[str, np.ndarray]:
        scores = {}
        for name in self.items(name for _, name in generator.cuts):
            counts = {len(generator.cuts.get((g, name), ())) for g in range(len(generator.groups))}
            if 0 in counts:
                where = " in some groups" if len(counts) > 1 else ""
                raise InputError(f"ordered: '{name}' is continuous in the population{where}")
            if len(counts) > 1:
                raise InputError(f"the groups have different numbers of categories of '{name}'")
            scores[name] = np.arange(1.0, max(counts) + 2)
        return scores

    def at(self, values: Values, generator: Generator) -> Fitter:
        return SemMethod.at(self.for_population(generator), values, generator)

    def estimands_in(self, generator: Generator, values: Values) -> dict[str, Estimand]:
        if self._levels is None:
            return self.for_population(generator).estimands_in(generator, values)
        return super().estimands_in(generator, values)

    def test_names(self, groups: tuple[str, ...]) -> list[str]:
        if not (table := self.table(len(groups))).categories:
            return super().test_names(groups)
        own = ["chisq"] if self.tests_whole_model and table.df else []
        return [*own, *self.rivals()]

    def foreign_items(self, generator: SemGenerator) -> frozenset[str]:
        is_logistic = self.conventions().link == "logit"
        return frozenset(
            name
            for name, _ in self.levels
            if name in generator.guessing or (name in generator.logistic) != is_logistic
        )

    def exact_fit(self, generator: SemGenerator) -> tuple[np.ndarray, dict[str, float]]:
        """By least squares on the latent responses' moments, whatever their distribution."""
        if not (table := self.table(len(generator.groups))).categories:
            return super().exact_fit(generator)
        theta, misfit = _least_squares(table, generator)
        misfits = {"chisq": misfit} if "chisq" in self.test_names(generator.groups) else {}
        for name, rival in self.rivals().items():
            misfits[name] = abs(_least_squares(rival.table(table.groups), generator)[1] - misfit)
        return theta if misfit < NO_MISFIT else np.full(table.size, np.nan), misfits

    def responses(self, sample: Sample) -> Responses:
        """Incomplete rows are left out. A method that keeps them still needs the covariates."""
        table = self.table(len(sample.groups))
        values, group = sample.rows(table.layout.observed)
        most = max(table.categories.values(), default=1)
        scores = np.full((len(table.categories), most), np.nan)
        for row, name in zip(scores, table.categories, strict=True):
            row[: table.categories[name]] = dict(self.levels)[name]
        found = Responses(
            np.empty((*group.shape, len(scores)), np.int8),
            np.array(group, np.int32, order="C"),
            np.zeros((len(group), table.groups, *scores.shape)),
            np.zeros(len(group), np.int8),
        )
        required = np.arange(values.shape[2])
        if self.keeps_incomplete_rows:
            required = np.array(table.covariate_columns, int)
        _code(np.require(values, float, ["C", "W"]), required, table.ordered_columns, scores, found)
        used = np.count_nonzero(found.counts, axis=3)
        if self.takes_unasked_items:
            used = np.where(used == 0, list(table.categories.values()), used)
        lacking = (used < list(table.categories.values())).any(axis=(1, 2))
        faults = [found.status > 0, (used < 2).any(axis=(1, 2)), lacking]
        statuses = [Status.INVALID_DATA, Status.CONSTANT_SCORE, Status.TOO_FEW_CATEGORIES]
        return found._replace(status=np.select(faults, statuses, Status.OK).astype(np.int8))


def _least_squares(table: ParameterTable, generator: SemGenerator) -> tuple[np.ndarray, float]:
    from simstudy.sem.wls.exact import exact_fit  # which imports this module

    moments = exact_sample(generator, np.ones(table.groups)).moments(table.layout.observed)
    return exact_fit(
        table, moments.means[0], moments.covariances[0], thresholds_in(table, generator.cuts)
    )


@lru_cache(maxsize=64)
def _items(model: str, ordered: tuple[str, ...], ordinal: tuple[str, ...]) -> tuple[str, ...]:
    if ordered == ("none",):
        return ()
    terms = read(model).terms
    roles = Roles.of(terms)
    possible = [name for name in roles.layout.observed if name not in roles.covariates]
    for name in ordered if ordered != ("all",) else ():
        if name in roles.covariates:
            raise InputError(f"'{name}' is a covariate, which enters as coded; leave it out")
        if name not in possible:
            raise InputError(unknown("variable", name, possible))
    chosen = {*(ordered or ordinal), *(t.lhs for t in terms if t.op in (THRESHOLD, SCALE))}
    return tuple(name for name in possible if name in chosen or (ordered or ordinal) == ("all",))


@kernel
def _code(
    values: np.ndarray, required: np.ndarray, items: np.ndarray, scores: np.ndarray, out: Responses
) -> None:
    """Look up each response's category, and count it."""
    for r in range(len(values)):
        _leave_out(values[r], required, out.group[r])
        for k, item in enumerate(items):
            column, codes, counts = values[r, :, item], out.codes[r, :, k], out.counts[r, :, k]
            out.status[r] |= _code_item(column, scores[k], out.group[r], codes, counts)


@subroutine
def _leave_out(values: np.ndarray, required: np.ndarray, group: np.ndarray) -> None:
    for j in required:
        for n in range(len(values)):
            if np.isnan(values[n, np.uint64(j)]):
                group[n] = -1


@subroutine
def _code_item(
    column: np.ndarray, scores: np.ndarray, group: np.ndarray, codes: np.ndarray, counts: np.ndarray
) -> bool:
    """Returns whether some score is in no category."""
    is_invalid, lowest, size = False, scores[0], np.uint64(len(scores))
    for n in range(len(column)):
        value, codes[n] = column[n], -1
        if group[n] < 0 or np.isnan(value):
            continue
        code = np.uint64(min(abs(value - lowest), len(scores) - 1))  # right if scores rise by 1
        if scores[code] != value:
            code = np.uint64(0)
            while code < size and scores[code] != value:
                code += np.uint64(1)
        if code < size:
            codes[n] = code
            counts[np.uint64(group[n]), code] += 1
        else:
            is_invalid = True
    return is_invalid
