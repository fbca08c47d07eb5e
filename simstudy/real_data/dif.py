"""Biased items in one data set: which they are, how they differ, and what that does."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy import registry
from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Estimates, Status
from simstudy.core.sample import Sample
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table, Tables
from simstudy.item_bias import STRATEGIES, Dif
from simstudy.item_bias.partial import Partial
from simstudy.item_bias.strategy import Findings
from simstudy.item_bias.units import Units
from simstudy.real_data import ordinal, results
from simstudy.real_data.dataset import Data, Dataset, Source
from simstudy.real_data.fitted import heading
from simstudy.real_data.fitting import model_text, ready, split_options, with_data
from simstudy.real_data.impact import Impacts
from simstudy.sem.impact import Impact
from simstudy.sem.impact.names import with_impact
from simstudy.sem.ml.optimum import is_improper
from simstudy.sem.roles import Roles
from simstudy.sem.solved import Solved
from simstudy.sem.syntax import CONSTANT, read

_ESTIMATORS = {"ml": "ml", "wls": "ulsmv", "mml": "mml"}
_ADJUSTMENTS = {
    "holm": "with Holm's adjustment",
    "bh": "with Benjamini and Hochberg's adjustment",
    "none": "without adjustment",
}
_MOST_FOR_IMPACT = 400  # free parameters, each of which costs two evaluations of every effect
_COMMON_COLUMNS = ("item", "anchor", "statistic", "df", "p", "p_adjusted", "flagged")


def dif(data: Data, model: str | Path, method: str | None = None, **options: Any) -> "BiasedItems":
    """Find the items whose parameters differ between groups, and estimate the model without them.

    `data`, `model`, `method` and the options that concern the data are those of `fit`, and must
    name the `group`. The rest are those of the method `dif` in a design: `strategy`, `test`,
    `equal`, `partial`, `anchors`, `unit`, `alpha`, `adjust`, `purify`, `epsilon`, `estimands`,
    `wald`, `estimator`, `ordered`, `link`, `missing`, `information`, `std_lv`, `max_iterations`
    and `impact`, whose effect sizes are given by default unless the model is large.
    """
    reading, own = split_options(options, options.get("alpha", 0.05))
    if reading.by is not None or (reading.group is None and not isinstance(data, dict)):
        raise InputError("dif takes one data set, and the name of the column of its groups")
    if method is not None and method not in _ESTIMATORS:
        raise InputError(unknown("method", method, _ESTIMATORS))
    by_method = {"estimator": _ESTIMATORS[method]} if method else {}
    chosen = Dif(model=model_text(model), **by_method | own)
    if method and (owner := registry.name_of(chosen.fitting_method(False))) != method:
        raise InputError(
            f"estimator: {chosen.estimator} belongs to the method {owner}, not to {method}"
        )
    if chosen.resampling:
        raise InputError("on real data, dif has only its own intervals and p values")
    source = Source.of(data, reading)
    base, dataset = with_data(chosen.fitting_method(_has_ordered(chosen, source)), source)
    if is_fitted := _is_fitted(chosen):
        base = ready(base, dataset)
    units = chosen.units(base, len(dataset.groups))
    if is_fitted and "impact" not in own and units.wide.size <= _MOST_FOR_IMPACT:
        with suppress(InputError):  # some models have no effect sizes
            units = chosen.units(base.model_copy(update={"impact": Impact()}), len(dataset.groups))
    found = BiasedItems.of(chosen, units, dataset)
    if found.status != "ok":
        warnings.warn(f"the search has the status {found.status}. {found.answer}", stacklevel=2)
    return found


def _is_fitted(method: Dif) -> bool:
    """A strategy of counts fits the model only if something is asked of it."""
    is_asked_for = (
        method.estimands or method.wald or method.impact or read(method.model).definitions
    )
    return bool(STRATEGIES[method.strategy].fits_model or is_asked_for)


def _has_ordered(method: Dif, source: Source) -> bool:
    """Whether an item is declared ordered or, for a strategy of counts, looks it."""
    if method.ordered:  # then the data do not decide
        return False
    roles = Roles.of(read(method.model).terms)
    names = {*chain(*roles.indicators.values())} & {*roles.layout.observed}
    frame, columns = source.frame, [source.column_of(name) for name in names]
    if any(ordinal.is_declared(frame, column) for column in columns):
        return True
    if STRATEGIES[method.strategy].fits_model:
        return False
    return all(ordinal.looks_ordered(ordinal.scores(frame, column)) for column in columns)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BiasedItems(results.Results):
    """`items` has a row for each item, or each parameter, with its test and whether it is flagged.

    `estimates` are those of the model in which the flagged ones are free, and `differences` has
    their parameters in each later group less the first. `impact` has the effect sizes.
    """

    answer: str
    items: pd.DataFrame
    differences: pd.DataFrame
    impact: Impacts | None
    solved: Solved

    @classmethod
    def of(cls, method: Dif, units: Units, data: Dataset) -> "BiasedItems":
        sample, names = data.only_sample(), _estimand_names(method, units)
        joint = [name for names in method.wald.values() for name in names]
        free = (p.name for p in units.wide.parameters if p.free >= 0)
        found = method.find(units, sample, (*names, *joint, *free) if _is_fitted(method) else ())
        (status, answer), solved = _verdict(units, found), found.solved
        if solved is None or status == "too_few_anchors":  # the groups have no common scale
            solved = _no_solution(units)
        tests = _tests(units, found)
        if joint_tests := {name: solved.wald(of) for name, of in method.wald.items()}:
            tests = pd.concat([tests, results.tests_frame(joint_tests)])
        is_solved = solved.status[0] <= Status.IMPROPER
        if is_solved and (method.impact or found.flagged.any()):
            estimates = _frame(solved.estimates(with_impact(units.wide, names)), method.alpha)
        else:
            estimates = _frame(solved.estimates(names if is_solved else ()), method.alpha)
        estimates["if_invariant"] = _if_invariant(units, sample, names) if is_solved else np.nan
        if impact := Impacts.within(estimates, solved, data.groups, method.alpha):
            answer = " ".join([answer, *impact.answers()])
        details = {"method": "dif", "strategy": method.strategy, "adjust": method.adjust}
        return cls(
            title=STRATEGIES[method.strategy].title,
            status=status,
            answer=answer,
            estimates=estimates,
            tests=tests,
            notes=(*_notes(method, units, found), *data.notes()),
            details=details | data.details(),
            alpha=method.alpha,
            items=_items(units, found),
            differences=_differences(units, found, solved, data.groups, method.alpha),
            impact=impact,
            solved=solved,
        )

    @property
    def flagged(self) -> list[str]:
        """The names of what was flagged."""
        return list(self.items.index[self.items.flagged])

    def to_dict(self) -> dict[str, Any]:
        added = {"answer": self.answer, "flagged": self.flagged, "items": self.items}
        return super().to_dict() | results.plain(added | {"differences": self.differences})

    def tables(self) -> Tables:
        notes = [self.answer, *self.notes]
        if self.status not in ("ok", "improper", "too_few_anchors"):
            return Tables(items=Table(self.title, [("Status",)], [[self.status]], notes=notes))
        tables = Tables(items=_items_table(self.items, f"{self.title}: {self._headline}", notes))
        if self.solved.status[0] > Status.IMPROPER:
            return tables
        if len(self.differences):
            title = f"How they differ from group {self.details['reference']}"
            shown = self.differences.set_index(["parameter", "group"])
            tables["differences"] = results.estimates_table(shown, title, self.alpha)
        if self.impact:
            tables.update(self.impact.tables())
        if len(own := self.estimates.drop(self.impact.estimates.index if self.impact else [])):
            tables["estimates"] = self._estimates_table(own)
        return tables

    @property
    def _headline(self) -> str:
        if self.status == "too_few_anchors":
            return "too few anchors are left"
        return f"{', '.join(self.flagged) or 'nothing'} flagged"

    def _estimates_table(self, own: pd.DataFrame) -> Table:
        notes = [
            f"{name}: Wald test {statistic:.2f} on {df:.0f} df, p = {p:.3f}."
            for name, statistic, df, p in self.tests.itertuples()
            if name not in self.items.index
        ]
        title = "Aligned estimates"
        if self.details["strategy"] != "alignment":
            title = "Estimates with the flagged items free"
            notes.append("Intervals take the choice of items as given.")
        table = results.estimates_table(own, title, self.alpha, notes)
        if not self.flagged:
            return table
        naive = results.precise(own.if_invariant, own.se)
        rows = [[*row, cell] for row, cell in zip(table.rows, naive, strict=True)]
        return replace(table, columns=[*table.columns, ("", "If all were equal")], rows=rows)


def _estimand_names(method: Dif, units: Units) -> tuple[str, ...]:
    """Those asked for; or else the `:=` lines, and the latent means and variances that are free."""
    table = units.wide
    moments = [
        p.name
        for p in sorted(table.parameters, key=lambda p: p.op != "~")
        if p.free >= 0 and p.lhs in table.layout.latent and p.rhs in (CONSTANT, p.lhs)
    ]
    return method.estimands or (*table.defined, *moments)


def _no_solution(units: Units) -> Solved:
    size, status = units.wide.size, np.full(1, Status.SINGULAR, np.int8)
    unknown = np.broadcast_to(np.nan, (1, 1, size, size))
    return Solved(units.wide, np.full((1, size), np.nan), tuple(range(size)), unknown, status)


def _if_invariant(units: Units, sample: Sample, names: tuple[str, ...]) -> pd.Series:
    """The estimates if no item were set free."""
    partial = Partial.of(units, sample)
    found = partial.solution(partial.start, names).among(sample).estimates(names)
    return pd.Series(found.estimate[0], names, float)


def _frame(found: Estimates, alpha: float) -> pd.DataFrame:
    columns = {key: a[0] for key, a in results.estimate_columns(found, alpha).items()}
    return results.numbers_frame(columns, found.names)


def _tests(units: Units, found: Findings) -> pd.DataFrame:
    values = found.test.statistic, found.test.df, found.test.p_value()
    columns = {
        key: a[0, units.is_tested] for key, a in zip(results.TEST_COLUMNS, values, strict=True)
    }
    return results.numbers_frame(columns, compress(units.names, units.is_tested))


def _items(units: Units, found: Findings) -> pd.DataFrame:
    items = [unit.item for unit in units.each]
    per_unit = (
        a[0] for a in (*found.test[:2], found.test.p_value(), found.adjusted, found.flagged)
    )
    columns = dict(zip(_COMMON_COLUMNS, (items, ~units.is_tested, *per_unit), strict=True))
    columns |= {name: values[0] for name, values in found.details.items()}
    return pd.DataFrame(columns, results.names_index(units.names))


def _differences(
    units: Units, found: Findings, solved: Solved, groups: Sequence[str], alpha: float
) -> pd.DataFrame:
    """Each flagged parameter in each later group, less its value in the first."""
    parameters, places, values = units.wide.parameters, [], []
    for u in np.flatnonzero(found.flagged[0] & (solved.status <= Status.IMPROPER)):
        for rows in units.each[u].rows.T:
            names = [parameters[row].name for row in rows]
            (first, base), *later = solved.quantities(names)
            for group, (value, own) in zip(groups[1:], later, strict=True):
                slopes = {a: own.get(a, 0) - base.get(a, 0) for a in own | base}
                variance = solved.covariance(slopes, slopes).sum()
                places.append((names[0], group, np.ravel(first)[0]))
                values.append((np.ravel(value - first)[0], np.sqrt(variance)))
    estimate, se = np.reshape(values, (-1, 2)).T[:, None]
    estimates = Estimates(tuple(map(str, places)), estimate, se, solved.status)
    whose, where, base_values = np.array(places, object).reshape(-1, 3).T
    described = {"parameter": whose, "group": where, "reference_value": base_values.astype(float)}
    numbers = {key: a[0] for key, a in results.estimate_columns(estimates, alpha).items()}
    return pd.DataFrame(described | numbers)


def _verdict(units: Units, found: Findings) -> tuple[str, str]:
    """The status, and the answer in a sentence."""
    status, flagged = Status(found.status[0]), ", ".join(compress(units.names, found.flagged[0]))
    if status > Status.IMPROPER:
        return str(status), f"A fit failed ({status}), so nothing can be said about any item."
    if found.lacks_anchors is not None and found.lacks_anchors[0]:
        return "too_few_anchors", (
            f"The search stopped with {flagged} flagged: too few items are left to anchor the "
            "scale, so the data cannot say which are biased, and the groups cannot be compared. "
            "If some item is known to be unbiased, name it in `anchors`."
        )
    if not flagged:
        return str(status), "Nothing is flagged, which does not prove that nothing is biased."
    answer = f"Flagged as biased: {flagged}."
    if units.are_most(found.flagged)[0]:
        answer += (
            " That is half or more of a latent variable's items, which contradicts the assumption "
            "that most are unbiased: the wrong ones may have been flagged."
        )
    return str(status), answer


def _notes(method: Dif, units: Units, found: Findings) -> list[str]:
    tested = {units.table.parameters[row].op for unit in units.each for row in unit.rows[0]}
    words = {"=~": "loadings", "~": "intercepts", "|": "thresholds", "~~": "residual variances"}
    kinds = " and ".join(word for op, word in words.items() if op in tested)
    of = f" of the {kinds}" if STRATEGIES[method.strategy].fits_model else ""
    notes = [f"Tests{of} at {method.alpha:g}, {_ADJUSTMENTS[method.adjust]}."]
    if method.strategy == "alignment":
        notes.append("Each is of the group furthest from the mean; p allows for their number.")
    if method.anchors:
        notes.append(f"The anchors ({', '.join(method.anchors)}) are assumed to be unbiased.")
    if not all(link.is_anchored for link in units.links):
        notes.append(
            "Most items are assumed to be unbiased: a bias that all of them share cannot be "
            "told from a difference in the latent variable."
        )
    if found.solved is None:
        return notes
    if units.wide.impact is None and units.wide.size > _MOST_FOR_IMPACT and found.flagged.any():
        notes.append("In a model of this size, effect sizes are given only with `impact`.")
    notes.append(f"Model: {heading(units.start)}.")
    if (
        found.status[0] <= Status.IMPROPER
        and is_improper(found.solved.table, found.solved.theta)[0]
    ):
        notes.append("Its solution has a negative variance, or a correlation above 1.")
    return notes


def _items_table(items: pd.DataFrame, title: str, notes: Sequence[str]) -> Table:
    cells: dict[str, list[Cell]] = {
        "Result": [*np.select([items.flagged, items.anchor], ["flagged", "anchor"], "").tolist()],
        **results.adjusted_test_cells(items),
    }
    own = items.drop(columns=list(_COMMON_COLUMNS))
    for name, values in own.loc[:, (own.notna() & (own != "")).any()].items():
        is_count = values.dtype.kind == "f" and (values.dropna() % 1 == 0).all()
        cells[name.replace("_", " ").capitalize().replace("Ets", "ETS")] = [
            Number(v, 0) if is_count else v for v in values
        ]
    shown = pd.DataFrame(cells, items.index).rename_axis(None)
    return Table.from_frame(shown, title, notes=notes, frame=items)
