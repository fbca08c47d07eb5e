"""One model fitted to every cohort in one batch, with the case study's summary."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy import registry
from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates, Status
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table, Tables
from simstudy.real_data import impact, resampled, results
from simstudy.real_data.dataset import Dataset, Unfittable
from simstudy.real_data.differences import OBSERVED, differences_in, explained, sd_units
from simstudy.real_data.fitted import heading
from simstudy.sem.impact.names import catalogue
from simstudy.sem.method import SemMethod
from simstudy.sem.ols import OLS
from simstudy.sem.tsls.equations import WEAK, Equation, first_stage

if TYPE_CHECKING:
    from simstudy.real_data.anchors import Search

STRICT = 0.01  # the case study tests measurement invariance at this level
_MOST_SHOWN = 4  # estimates of each cohort
_MOST_WARNINGS = 10
_STATUSES = {status: str(status) for status in Status}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Cohorts(results.Exportable):
    """`cohorts` has each one's status, sizes and fit; `estimates` and `tests` their results.

    `summary` has a row for each `:=` line (or else each parameter), and `test_summary` one for
    each test. They cover the cohorts that have a solution, proper or not.
    """

    title: str
    cohorts: pd.DataFrame
    estimates: pd.DataFrame  # by cohort and name
    tests: pd.DataFrame  # by cohort and name
    summary: pd.DataFrame
    test_summary: pd.DataFrame
    notes: tuple[str, ...]
    details: dict[str, Any]
    alpha: float
    impact: pd.DataFrame | None = None  # the summary of what the option `impact` adds
    search: "Search | None" = None  # where each cohort found its own anchors

    @classmethod
    def of(
        cls,
        methods: SemMethod | Sequence[SemMethod],
        data: Dataset,
        alpha: float,
        observed: tuple[SemMethod, Dataset] | None = None,
        notes: Sequence[str] = (),
    ) -> "Cohorts":
        """`methods` may have one for each cohort; their models differ in what is free.

        `observed` is the analysis of observed scores and its data; by default, by OLS.
        """
        names = data.source.cohorts.names
        if len(data.problems) == len(names):
            first = f"In '{names[0]}', {data.problems[0].message}"
            raise InputError(f"{data.source.name}: no cohort can be fitted. {first}")
        parts = list(_parts(methods, data))
        method, tables = parts[0][0], [own.table(len(data.groups)) for own, _ in parts]
        found, table = _fit_parts([(own.with_indices(), d) for own, d in parts]), tables[0]
        notes = [*notes, *resampled.notes(method, found, seed := data.source.reading.seed)]
        own, columns = _estimate_columns(parts, found, alpha)
        every = (d for each in tables for d in differences_in(each, data.groups))
        differences = [d for d in dict.fromkeys(every) if d.name in own]
        if differences:
            columns["in_sd"] = columns["estimate"] / sd_units(differences, own, data)
            twin, scores = observed or (_on_composites(method, data), data)
            columns |= _observed(twin, own, scores)
        tests = _test_columns(found)
        test_p = pd.DataFrame(tests["p"], columns=list(found.tests))
        cohorts = _cohorts(found, own, data, parts)
        _warn(cohorts.problem.dropna())
        plain = [name for name in own if name not in catalogue(table) or name in method.estimands]
        summarised = [name for name in own if any(name in t.defined for t in tables)] or plain
        at, index = [own.index(name) for name in summarised], results.names_index(summarised)
        wide = {key: pd.DataFrame(array[:, at], columns=index) for key, array in columns.items()}
        return cls(
            title=heading(method),
            cohorts=cohorts,
            estimates=(estimates := _long(columns, names, own)),
            tests=_long(tests, names, list(found.tests)),
            summary=_summary(wide, {d.name: d.label for d in differences}, alpha),
            test_summary=_rejections(_decisions(test_p, alpha), test_p),
            notes=(_count(cohorts), *data.notes(), *method.model_notes(table), *notes),
            details={"method": registry.name_of(method), **data.details()}
            | resampled.details(method, found, seed),
            alpha=alpha,
            impact=impact.across_cohorts(table, estimates) if len(plain) < len(own) else None,
        )

    @property
    def status(self) -> str:
        """It is ok if any cohort has a solution. Each one's own is in `cohorts`."""
        return "ok" if self.cohorts.problem.isna().any() else self.cohorts.status.iloc[0]

    def to_dict(self) -> dict[str, Any]:
        keys = ("status", "estimates", "tests", "cohorts", "summary", "test_summary", "notes")
        found = {key: getattr(self, key) for key in (*keys, "impact")}
        found["search"] = self.search and self.search.items
        return results.plain({k: v for k, v in found.items() if v is not None} | self.details)

    def tables(self) -> Tables:
        tables = Tables(cohorts=self._cohorts_table(), summary=self._summary_table())
        if "observed_significant" in self.summary:
            tables["observed"] = self._observed_table()
        if len(self.test_summary):
            shown = pd.DataFrame(self._rejection_cells(self.test_summary))
            title = "Tests across cohorts"
            tables["tests"] = Table.from_frame(shown, title, frame=self.test_summary)
        if self.search:
            tables["search"] = self.search.cohorts_table()
        if self.impact is not None:
            tables["impact"] = impact.cohorts_table(self.impact)
        return tables

    def _cohorts_table(self) -> Table:
        cells: dict[tuple[str, str], Any] = {("", "n"): self.cohorts.n}
        cells["", "Status"] = self.cohorts.status
        for name in self.summary.index[:_MOST_SHOWN]:
            rows = self.estimates.xs(name, level="name")
            typical = [rows.se.median()] * len(rows)
            cells[name, "Estimate"] = results.precise(rows.estimate, typical)
            cells[name, "SE"] = results.precise(rows.se, typical)
            cells[name, "p"] = rows.p.map(results.p_cell)
        notes = [f"{name}: {problem}." for name, problem in self.cohorts.problem.dropna().items()]
        if len(self.summary) > _MOST_SHOWN:
            notes.append("The other estimates are in --json, and in `.estimates`.")
        return Table.from_frame(pd.DataFrame(cells), self.title, notes=notes, frame=self.cohorts)

    def _rejection_cells(self, rows: pd.DataFrame) -> dict[tuple[str, str], Any]:
        cells: dict[tuple[str, str], Any] = {("", "Cohorts"): rows.cohorts}
        for level, key in {self.alpha: "rejecting", STRICT: "rejecting_at_01"}.items():
            cells["Share rejecting", f"at {level:g}"] = [Number(x, bounded=True) for x in rows[key]]
        return cells

    def _summary_table(self) -> Table:
        rows = self.summary
        cells: dict[tuple[str, str], Any] = {
            ("", "Mean"): results.precise(rows["mean"], rows.sd),
            ("", "SD"): results.precise(rows.sd, rows.sd),
        }
        notes = self.notes
        if "mean_in_sd" in rows:
            cells["", "In SD"], notes = rows.mean_in_sd, (*explained(rows.meaning), *notes)
        shown = pd.DataFrame(cells | self._rejection_cells(rows))
        return Table.from_frame(shown, "Estimates across cohorts", notes=notes, frame=rows)

    def _observed_table(self) -> Table:
        rows = self.summary[self.summary.observed_mean.notna()]
        cells: dict[tuple[str, str], Sequence[Cell]] = {
            ("Mean", "Latent"): results.precise(rows["mean"], rows.sd),
            ("Mean", "Observed"): results.precise(rows.observed_mean, rows.sd),
            ("", "Observed significant"): rows.observed_significant.astype(int),
            ("Vanishing", "Cohorts"): rows.vanishing.astype(int),
            ("Vanishing", "Share"): [Number(x, bounded=True) for x in rows.vanishing_share],
        }
        title = "Significant observed differences that vanish at the latent level"
        notes = [f"Counts are of cohorts, with both tests at {self.alpha:g}."]
        return Table.from_frame(pd.DataFrame(cells, rows.index), title, notes=notes, frame=rows)


Part = tuple[SemMethod, Dataset]
"""A method, and the data with only its own cohorts left to fit."""


def leaving_out(data: Dataset, problems: Mapping[int, Unfittable]) -> Dataset:
    """The data, of which these cohorts are not to be fitted either."""
    vars(fewer := replace(data))["problems"] = dict(sorted({**problems, **data.problems}.items()))
    return fewer


def _parts(methods: SemMethod | Sequence[SemMethod], data: Dataset) -> Iterator[Part]:
    if isinstance(methods, SemMethod):
        yield methods, data
        return
    used = {own.model: own for at, own in enumerate(methods) if at not in data.problems}
    for model, method in used.items():
        others = [at for at, own in enumerate(methods) if own.model != model]
        yield method, leaving_out(data, dict.fromkeys(others, Unfittable("", "")))


def _fit_parts(parts: Sequence[Part]) -> Estimates:
    """Each cohort's results from its own part. One that is in none has failed in the first."""
    count = len(parts[0][1].counts)
    rows = np.arange(count)
    for k, (_, data) in enumerate(parts):
        rows[np.setdiff1d(np.arange(count), list(data.problems))] += k * count
    return Estimates.join([fit_each(*part) for part in parts]).take(rows)


def _estimate_columns(
    parts: Sequence[Part], found: Estimates, alpha: float
) -> tuple[list[str], dict[str, np.ndarray]]:
    """The parts' estimands, and their columns (cohorts, estimands)."""
    each = [method.estimand_names(method.table(len(data.groups))) for method, data in parts]
    names = list(dict.fromkeys(name for own in each for name in own))
    at = [found.names.index(name) for name in names]
    return names, {k: a.take(at, 1) for k, a in results.estimate_columns(found, alpha).items()}


def with_impact(cohorts: Cohorts, methods: Sequence[SemMethod], data: Dataset) -> Cohorts:
    """With the estimates of further methods, one for each cohort, that have the option `impact`."""
    parts = list(_parts(methods, data))
    names, columns = _estimate_columns(parts, _fit_parts(parts), cohorts.alpha)
    added = _long(columns, order := data.source.cohorts.names, names)
    return replace(
        cohorts,
        estimates=pd.concat([cohorts.estimates, added]).loc[list(order)],
        impact=impact.across_cohorts(parts[0][0].table(len(data.groups)), added),
    )


def fit_each(method: SemMethod, data: Dataset) -> Estimates:
    """One replication for each cohort, in order. Those that cannot be fitted are singular."""
    batches = [(at, method(sample)) for at, sample in data.batches(method.needs_rows)]
    unfit = Estimates.from_columns(
        {"status": np.full(len(data.problems), np.int8(Status.SINGULAR))}
    )
    positions = np.concatenate([*(at for at, _ in batches), list(data.problems)])
    found = Estimates.join([*(found for _, found in batches), unfit]).take(np.argsort(positions))
    return resampled.resampled_fits(method, data, found)


def observed_twin(latent: SemMethod, model: str) -> OLS:
    """OLS of `model`, with the latent method's equalities and any `se` that was asked for."""
    shared = {"equal", "partial", "se"} & latent.model_fields_set
    options = {key: getattr(latent, key) for key in shared} | resampled.for_twin(latent)
    if "thresholds" in latent.equal:
        options["equal"] = tuple(kind for kind in latent.equal if kind != "thresholds")
    return OLS(model=model, **options)


def _on_composites(method: SemMethod, data: Dataset) -> SemMethod | None:
    """The observed-score twin of a latent model, if OLS can fit its regressions."""
    with suppress(InputError):
        twin = observed_twin(method, method.model)
        table = twin.table(len(data.groups))
        if table.layout.latent and not method.uses_composites and twin.defined(table):
            return twin
    return None


def _observed(method: SemMethod | None, names: Sequence[str], data: Dataset) -> dict[str, Any]:
    if method is None:
        return {}
    found = fit_each(method, data)
    columns = results.estimate_columns(found)
    frames = {key: pd.DataFrame(columns[key], columns=found.names) for key in OBSERVED}
    return {f"observed_{key}": f.reindex(columns=names).to_numpy() for key, f in frames.items()}


def _test_columns(found: Estimates) -> dict[str, np.ndarray]:
    values = np.array([(t.statistic, t.df, t.p_value()) for t in found.tests.values()])
    values = values.reshape(-1, 3, len(found))
    return {key: values[:, i].T for i, key in enumerate(("statistic", "df", "p"))}


def _long(
    columns: dict[str, np.ndarray], cohorts: Sequence[str], names: Sequence[str]
) -> pd.DataFrame:
    """A row for each cohort and name, from arrays (cohorts, names)."""
    codes = np.indices((len(cohorts), len(names))).reshape(2, -1)
    index = pd.MultiIndex([cohorts, names], codes, names=["cohort", "name"])
    return pd.DataFrame({key: array.ravel() for key, array in columns.items()}, index)


def _cohorts(
    found: Estimates, estimands: Sequence[str], data: Dataset, parts: Sequence[Part]
) -> pd.DataFrame:
    status = [_STATUSES[code] for code in found.status.tolist()]
    problems = [None if ok else "no solution was found" for ok in found.succeeded.tolist()]
    for at, problem in data.problems.items():
        status[at], problems[at] = problem
    counts = data.counts.astype(int)
    columns = {"status": status, "n": counts.sum(axis=1)}
    if len(data.groups) > 1:
        columns |= {f"n_{group}": n for group, n in zip(data.groups, counts.T, strict=True)}
    for at, name in enumerate(found.names):
        if name not in estimands:  # an index of fit
            columns[name] = np.where(found.succeeded, found.estimate[:, at], np.nan)
    for method, own in parts:
        if equations := method.equations(method.table(len(data.groups))):
            columns["least_f"] = np.fmin(columns.get("least_f", np.nan), _least_f(equations, own))
    index = pd.Index(data.source.cohorts.names, name="cohort")
    return pd.DataFrame(columns | {"problem": problems}, index)


def _least_f(equations: Sequence[Equation], data: Dataset) -> np.ndarray:
    """Each cohort's weakest first stage, over equations and groups."""
    least = np.full(len(data.counts), np.nan)
    for at, sample in data.batches(with_rows=False):
        for equation in equations:
            f = first_stage(equation, data.variables, sample.moments(data.variables)).f
            least[at] = np.fmin(least[at], np.fmin.reduce(f, axis=(1, 2), initial=np.nan))
    return least


def _warn(problems: pd.Series) -> None:
    for name, problem in problems.head(_MOST_WARNINGS).items():
        warnings.warn(f"cohort '{name}' is left out: {problem}", stacklevel=4)
    if len(problems) > _MOST_WARNINGS:
        warnings.warn(f"in all, {len(problems):,} cohorts are left out", stacklevel=4)


def _count(cohorts: pd.DataFrame) -> str:
    each = ", ".join(f"{n} {s.replace('_', ' ')}" for s, n in cohorts.status.value_counts().items())
    weak = (cohorts.least_f < WEAK).sum() if "least_f" in cohorts else 0
    warning = f" Instruments are weak (F < {WEAK:g}) in {weak}." if weak else ""
    return f"Cohorts: {each}.{warning}"


def _decisions(p: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """1 where a test rejects, 0 where it does not, and NaN where there is none."""
    return pd.DataFrame(np.heaviside(alpha - p.to_numpy(float), 1), p.index, p.columns)


def _rejections(rejects: pd.DataFrame, p: pd.DataFrame) -> pd.DataFrame:
    """From the decisions and the p values of cohorts by names."""
    columns = [rejects.count(), rejects.mean(), _decisions(p, STRICT).mean()]
    named = zip(("cohorts", "rejecting", "rejecting_at_01"), columns, strict=True)
    return pd.DataFrame({k: c.to_numpy() for k, c in named}, results.names_index(p.columns))


def _summary(wide: dict[str, pd.DataFrame], meanings: dict[str, str], alpha: float) -> pd.DataFrame:
    """From a table of cohorts by names for each quantity, and what the differences mean."""
    # A likelihood-based interval has no p value, and rejects 0 by leaving it out.
    lower, upper = wide["lower"], wide["upper"]
    excludes = ((lower > 0) | (upper < 0)).astype(float).where(lower < upper)
    rejects = _decisions(wide["p"], alpha).where(wide["p"].notna(), excludes)
    summary = _rejections(rejects, wide["p"])
    summary["mean"], summary["sd"] = wide["estimate"].mean(), wide["estimate"].std()
    if meanings:
        summary["meaning"] = [meanings.get(name, "") for name in summary.index]
        summary["mean_in_sd"] = wide["in_sd"].mean()
    if "observed_p" in wide:
        solved = rejects.notna()
        significant = (wide["observed_p"] <= alpha) & solved
        summary["observed_mean"] = wide["observed_estimate"].where(solved).mean()
        counts = {
            "observed_significant": significant,
            "vanishing": significant & (rejects == 0),
        }
        for key, cohorts in counts.items():
            summary[key] = cohorts.sum().where(summary.observed_mean.notna())
        summary["vanishing_share"] = summary.vanishing / summary.observed_significant
    return summary
