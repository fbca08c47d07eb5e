"""The part of a summary that one table or plot shows, with the order and names of things."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError
from simstudy.design.displays import NAMED_RATES, DisplayOptions
from simstudy.design.factors import restricted
from simstudy.performance.averages import (
    SIGNED,
    average,
    has_both_signs,
    numbered,
    root_mean_square,
)
from simstudy.performance.columns import (
    COUNTS,
    LOSSES,
    OF_REJECTIONS,
    RATES,
    check_measure,
    hypothesis,
    is_logical,
    measures_in,
)
from simstudy.performance.prose import listed, series_of
from simstudy.performance.rows import (
    NOT_NULL,
    UNREAD,
    has_meaning,
    is_model_test,
    main_measure,
    one_per_fit,
    true_values,
    with_unread,
)
from simstudy.performance.summary_data import SummaryData

FIT_RATES = ("failure_rate", "improper_rate")
OF_FITS = (*FIT_RATES, *LOSSES)
"""The measures that describe a method's fits, whatever the estimand."""

HYPOTHESES = {"null": "Null", "alternative": "Non-null", "unknown": "Truth unknown"}
RATE_NAMES = {"null": "Type I error", "alternative": "Power", "unknown": "Rejection rate"}
_RATE_LABELS = {name: RATE_NAMES[h] for name, h in NAMED_RATES.items()}
_ALWAYS = ("method", "estimand", "kind", "true", "null", *COUNTS)
NEVER_AVERAGED = ("method", "estimand", "hypothesis")
_FEW_TRUTHS = 12
_HEADINGS = {
    "method": "Method",
    "estimand": "Estimand",
    "true": "True value",
    "hypothesis": "Hypothesis",
    "measure": "Measure",
}


class NothingToShow(InputError):
    """The request is sound, but these results have nothing for it."""


@dataclass(frozen=True)
class View:
    """`rows` are those of the summary's frame that were chosen, with a `hypothesis` column.

    A dimension is a factor of either kind, "method", "estimand", "true" or "hypothesis".
    """

    summary: SummaryData
    rows: pd.DataFrame
    measures: tuple[str, ...]
    labels: Mapping[str, str]

    @classmethod
    def of(
        cls,
        summary: SummaryData,
        chosen: DisplayOptions,
        default: Sequence[str] = (),
        among: Any = None,
    ) -> "View":
        """The results that `chosen` asks for. Without a measure, it gets those in `default`,
        or else the main one.

        `among` marks the rows to choose from. By default, model tests must be named to be chosen.
        """
        chosen.check(summary.all_factors)
        asked = chosen.measure or default or [main_measure(summary, chosen)]
        measures = _measures(summary.frame, asked)
        needed = [*summary.all_factors, *_ALWAYS, *measures, *(f"{m}_mcse" for m in measures)]
        rows = with_unread(summary, summary.frame.filter(needed))
        rows = rows.assign(true=true_values(summary), hypothesis=hypothesis(rows))
        view = cls(summary, rows, measures, summary.labels | chosen.labels)
        only = {"estimand": chosen.estimand, "method": chosen.method}
        only = {name: levels for name, levels in only.items() if levels} | chosen.only
        if among is not None:
            rows = rows[among]
        elif "estimand" not in only:
            rows = rows[~is_model_test(summary)]
        for name, levels in restricted({name: view._known(name) for name in only}, only).items():
            unread = [UNREAD] if name in summary.analysis_factors else []
            rows = rows[rows[name].isin([*levels, *unread])]
        only_outcomes = len(rows) > 0 and (rows.kind == "outcome").all()
        if set(asked) <= NAMED_RATES.keys():
            rows = rows[rows.hypothesis.isin([NAMED_RATES[name] for name in asked])]
        if set(measures) <= set(OF_FITS) and "estimand" not in [*only, *chosen.placed()]:
            rows = one_per_fit(summary, rows)
        rows = rows[has_meaning(rows, measures)]
        if rows[list(measures)].isna().all(axis=None):
            where = f" for this choice of {listed(only)}" if only else ""
            hint = "; an outcome's rate is its mean, as in --measure mean" if only_outcomes else ""
            raise NothingToShow(f"these results have no {listed(asked, 'or')}{where}{hint}")
        return replace(view, rows=rows)

    def where(self, kept: Any) -> "View":
        return replace(self, rows=self.rows[kept])

    @property
    def measure(self) -> str:
        return self.measures[0]

    @property
    def factors(self) -> list[str]:
        """The factors that vary here."""
        return [name for name in self.summary.all_factors if self.varies(name)]

    @property
    def analysis_factors(self) -> list[str]:
        """Those of `factors` whose levels share their data sets."""
        return [name for name in self.summary.analysis_factors if self.varies(name)]

    @property
    def only_outcomes(self) -> bool:
        return "kind" in self.rows and bool((self.rows.kind == "outcome").all())

    @property
    def truth(self) -> str:
        """The dimension that keeps null and non-null conditions apart in a plot."""
        fits = self.only_outcomes and self.count(["estimand", "true"]) <= _FEW_TRUTHS
        return "true" if fits else "hypothesis"

    @property
    def is_rate(self) -> bool:
        """Whether the measure is a proportion, as the mean of a logical outcome is."""
        if self.measure != "mean" or not self.only_outcomes:
            return self.measure in RATES
        frame = self.summary.frame
        return bool(self.rows.estimand.isin(frame.estimand[is_logical(frame)]).all())

    def repeated(self, names: Iterable[str]) -> "View":
        """With a method's rows at every level of those of `names` that it does not read."""
        rows = self.rows
        for name in self.summary.analysis_factors:
            if name in names and (levels := self.read_levels(name)):
                unread = rows[name] == UNREAD
                copies = [rows[unread].assign(**{name: level}) for level in levels]
                rows = pd.concat([rows[~unread], *copies], ignore_index=True)
                rows[name] = rows[name].infer_objects()
        return replace(self, rows=rows)

    def by_variant(self) -> "View":
        """With each method at each level of its analysis factors as a method of its own."""
        if not self.summary.analysis_factors:
            return self
        summary, analysis = self.summary, self.summary.analysis_factors
        stored = {
            (found["method"], *(found["levels"].get(f, UNREAD) for f in analysis)): name
            for name, found in summary.design["variants"].items()
        }
        names = ["method", *analysis]
        keys = map(tuple, with_unread(summary, summary.frame[names]).to_numpy(object))
        frame = summary.frame.assign(method=[stored.get(key, key[0]) for key in keys])
        plain = replace(summary, frame=frame, design=summary.design | {"variants": {}})
        labels = {name: self.described(names, key) for key, name in stored.items()}
        rows = self.rows.assign(method=frame.method)
        return View(plain, rows, self.measures, {**self.labels, **labels})

    def read_levels(self, name: str) -> list[Any]:
        return [level for level in self.levels(name) if level != UNREAD]

    def varies(self, name: str) -> bool:
        if name in self.summary.analysis_factors:
            return len(self.read_levels(name)) > 1
        return self.count([name]) > 1

    def count(self, names: Iterable[str]) -> int:
        """How many combinations of these dimensions there are."""
        return int(self.numbered(names).max(initial=0)) + 1

    def numbered(self, names: Iterable[str]) -> np.ndarray:
        """Each row's combination of these dimensions, numbered in order of appearance."""
        return self._numbered(tuple(dict.fromkeys(names)))

    def _numbered(self, names: tuple[str, ...]) -> np.ndarray:
        """A layout asks about many lists of dimensions that begin alike."""
        if names not in self._numbers:
            if len(names) == 1:
                numbers = pd.factorize(self.rows[names[0]], use_na_sentinel=False)[0]
            else:
                first, last = self._numbered(names[:-1]), self._numbered(names[-1:])
                numbers = pd.factorize(first * np.int64(len(last)) + last)[0]
            self._numbers[names] = numbers.astype(np.int32)
        return self._numbers[names]

    @cached_property
    def _numbers(self) -> dict[tuple[str, ...], np.ndarray]:
        return {(): np.zeros(len(self.rows), np.int32)}

    def settles(self, names: Sequence[str], other: str) -> bool:
        """Whether the levels of the dimensions `names` determine that of `other`."""
        return self.count(names) == self.count([*names, other])

    def fitting(self, names: Iterable[str], most: int, beside: Sequence[str] = ()) -> list[str]:
        """Those of `names` that, taken in turn, keep the combinations with `beside` to `most`."""
        taken: list[str] = []
        for name in names:
            if name not in beside and self.count([*beside, *taken, name]) <= most:
                taken.append(name)
        return taken

    def by_influence(self) -> list[str]:
        """The factors, those that move the measure most first."""

        def spread(factor: str) -> float:
            cells = self.rows.groupby(["method", "estimand", factor], observed=True)[self.measure]
            return -cells.mean().groupby(level=[0, 1], observed=True).var().sum()

        return sorted(self.factors, key=spread)

    def _known(self, name: str) -> list[Any]:
        """A dimension's levels in the whole summary, in the order in which they are shown."""
        if name in self.summary.factors:
            return self.summary.factors[name]
        if name in self.summary.analysis_factors:
            return [*self.summary.analysis_factors[name], UNREAD]
        if name == "hypothesis":
            return list(HYPOTHESES)
        if name == "measure":
            split = {"rejection_rate": [*NAMED_RATES, "rejection_rate"]}
            return [shown for measure in self.measures for shown in split.get(measure, [measure])]
        if name != "true":
            names = self.summary.fullest_first
            sets = names[name][names.kind == "set"] if name == "estimand" else ()
            return list(dict.fromkeys([*sets, *names[name].dropna()]))
        levels = true_values(self.summary).dropna().unique().tolist()
        negative = all(level <= 0 for level in levels if level != NOT_NULL)
        return sorted(levels, key=abs if negative else None)

    def levels(self, name: str) -> list[Any]:
        present = set(self.rows[name].unique())
        return [level for level in self._known(name) if level in present]

    def in_order(self, frame: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
        def rank(column: pd.Series) -> pd.Series:
            ranks = {level: i for i, level in enumerate(self._known(str(column.name)))}
            codes, levels = pd.factorize(column, use_na_sentinel=False)
            places = np.array([ranks.get(level, np.nan) for level in levels], float)
            return pd.Series(places[codes], column.index)

        return frame.sort_values(list(by), key=rank, kind="stable").reset_index(drop=True)

    def parts(
        self, frame: pd.DataFrame, by: Sequence[str]
    ) -> list[tuple[tuple[Any, ...], pd.DataFrame]]:
        """`frame` split by the dimensions `by`, in order, with each part's levels."""
        if not by:
            return [((), frame)]
        return list(self.in_order(frame, by).groupby(list(by), sort=False, dropna=False))

    def averaged(self, by: Sequence[str]) -> pd.DataFrame:
        """The measures for each combination of `by`, in order. `by` must keep hypotheses apart.

        Where `<measure>_unsigned` is true, a mean would cancel, and this is a root mean square.
        Where `<measure>_lacking` is true, some of the rows have no value.
        Where `is uneven` is true, the mean is over fewer conditions than those beside it.
        """
        by = list(dict.fromkeys([*by, *NEVER_AVERAGED]))
        cells = average(self.summary, by, list(self.measures), self.rows)
        cell = self.numbered(by)
        cells["is uneven"] = np.bincount(cell, self.uneven(by)) > 0
        for measure in self.measures:
            cells[f"{measure}_lacking"] = np.bincount(cell, self.rows[measure].isna()) > 0
            cells[f"{measure}_unsigned"] = unsigned = self._cancels(by, measure)
            if np.any(unsigned):
                size, mcse = root_mean_square(self.summary, by, measure, self.rows)
                cells.loc[unsigned, measure], cells.loc[unsigned, f"{measure}_mcse"] = size, mcse
        return self.in_order(cells, by)

    def uneven(self, placed: Sequence[str]) -> np.ndarray:
        """Whether each row's method and estimand exist in only some of the conditions here that
        share its levels of `placed`."""
        factors, frame = list(self.summary.factors), self.summary.frame
        pair, kept = ["method", "estimand"], [name for name in factors if name in placed]
        if len(kept) == len(factors) or self.summary.is_crossed:
            return np.zeros(len(self.rows), bool)
        if (self.rows.estimand == "").all():  # a row for each fit
            pair = ["method"]
        pair += self.summary.analysis_factors
        conditions = self.rows[factors].drop_duplicates()
        conditions["_all"] = np.bincount(part := numbered(conditions, kept))[part]
        existing = with_unread(self.summary, frame[[*factors, *pair]].drop_duplicates())
        filled = [f for f in self.summary.analysis_factors if UNREAD not in self.levels(f)]
        existing = replace(self, rows=existing).repeated(filled).rows.merge(conditions)
        part = numbered(existing, [*kept, *pair])
        existing["_fewer"] = np.bincount(part)[part] < existing["_all"]
        fewer = existing.loc[existing["_fewer"], [*factors, *pair]]
        return pd.MultiIndex.from_frame(self.rows[fewer.columns]).isin(
            pd.MultiIndex.from_frame(fewer)
        )

    def deciding_factors(self) -> list[str]:
        """The factors that decide which methods and estimands exist."""
        varying = [name for name in self.summary.factors if self.varies(name)]
        if not self.uneven([]).any():
            return []
        return [f for f in varying if self.uneven([n for n in varying if n != f]).any()]

    def _cancels(self, by: Sequence[str], measure: str) -> np.ndarray | bool:
        return measure in SIGNED and has_both_signs(self.summary, by, measure, self.rows)

    def mixing_factors(self, placed: Sequence[str]) -> list[str]:
        """The factors over which a mean of rejection rates might mix Type I error with power."""
        rates = self.rows[[name for name in self.measures if name in OF_REJECTIONS]]
        blind = self.where(rates.notna().any(axis="columns") & (self.rows.hypothesis == "unknown"))
        return [f for f in blind.factors if not blind.settles([*placed, *NEVER_AVERAGED], f)]

    def can_average(self, placed: Sequence[str]) -> bool:
        """Whether plain means over all but `placed` would neither cancel nor mix hypotheses."""
        by = list(dict.fromkeys([*placed, *NEVER_AVERAGED]))
        return not self.mixing_factors(placed) and not np.any(self._cancels(by, self.measure))

    def heading(self, name: str) -> str:
        if name == "hypothesis" and self.measures == ("rejection_rate",):
            return "Rate"
        if name == "estimand" and self.only_outcomes:
            return self.labels.get(name, "Outcome")
        return self.labels.get(name, _HEADINGS.get(name, name))

    def measure_name(self, measure: str = "") -> str:
        """A measure's label. The rejection rate's depends on the hypotheses here."""
        measure = measure or self.measure
        if measure != "rejection_rate" or "unknown" in (hypotheses := self.levels("hypothesis")):
            return self.text("measure", measure)
        return series_of(RATE_NAMES[hypothesis] for hypothesis in hypotheses)

    def text(self, name: str, level: Any) -> str:
        """A level as it is shown."""
        if name == "measure":
            return self.labels.get(level, (measures_in([level]) | _RATE_LABELS)[level])
        if name == "hypothesis":
            return (RATE_NAMES if self.measures == ("rejection_rate",) else HYPOTHESES)[level]
        if isinstance(level, str):
            return self.labels.get(level, level)
        if pd.api.types.is_bool(level):
            return str(level).lower()
        if name == "true" and level == NOT_NULL:
            return "non-null"
        return "unknown" if math.isnan(level) else f"{level:z.{6 if name == 'true' else 14}g}"

    def named(self, name: str, level: Any) -> str:
        """A level where no heading says what it is of: `n = 250`, but `ML`."""
        text = self.text(name, level)
        levels = self.summary.analysis_factors.get(name, ()) if level != UNREAD else ()
        seems_method = bool(levels) and not set(levels).isdisjoint(self._known("method"))
        return (
            text
            if isinstance(level, str) and not seems_method
            else f"{self.heading(name)} = {text}"
        )

    def described(self, names: Iterable[str], levels: Iterable[Any]) -> str:
        pairs = zip(names, levels, strict=True)
        return ", ".join(self.named(name, level) for name, level in pairs if level != UNREAD)


def _measures(rows: pd.DataFrame, asked: Sequence[str]) -> tuple[str, ...]:
    for name in asked:
        check_measure(name, [*measures_in(rows), *NAMED_RATES])
    return tuple(dict.fromkeys("rejection_rate" if n in NAMED_RATES else n for n in asked))
