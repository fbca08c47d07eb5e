"""Tests between nested fits to one data set."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located
from simstudy.display.tables import Table, Tables
from simstudy.real_data import resampled, results
from simstudy.real_data.fitted import INDEX_LABELS, Fit
from simstudy.sem.rivals import ComparingMethod

_SHOWN = ("cfi", "rmsea", "srmr", "aic", "bic")
_SCALINGS = dict.fromkeys(("mlm", "mlr"), "scaled as by Satorra and Bentler (2001)")
_SCALINGS |= dict.fromkeys(("mlmv", "wlsmv", "ulsmv"), "scaled and shifted as by Satorra (2000)")


@dataclass(frozen=True, repr=False, eq=False)
class Nested(results.Exportable):
    """`models` has each fit's indices, and `tests` tests each against the one before it."""

    fits: dict[str, Fit]
    models: pd.DataFrame
    tests: pd.DataFrame

    @property
    def _with_intervals(self) -> dict[str, Fit]:
        """The fits whose estimates are shown, since intervals or corrections were asked for."""
        return {
            name: fitted
            for name, fitted in self.fits.items()
            if (asked := fitted.method.resampling) and (asked.interval or asked.bias_correction)
        }

    def to_dict(self) -> dict[str, Any]:
        first = next(iter(self.fits.values()))
        status = next((status for status in self.models.status if status != "ok"), "ok")
        estimates = [
            {"model": name} | row
            for name, fitted in self._with_intervals.items()
            for row in results.plain(fitted.estimates)
        ]
        found: dict[str, Any] = {"status": status, "estimates": estimates}
        found |= {"tests": self.tests, "models": self.models}
        return results.plain(found | dict(first.details) | {"notes": first.data.notes()})

    def tables(self) -> Tables:
        first = next(iter(self.fits.values()))
        models, tests = self.models, self.tests.reindex(self.models.index)
        cells = {
            ("Model", "Chi-square"): models.chisq,
            ("Model", "df"): models.df.map(results.df_cell),
            ("Model", "p"): models.p.map(results.p_cell),
            ("Against the one above", "Chi-square"): tests.statistic,
            ("Against the one above", "df"): tests.df.map(results.df_cell),
            ("Against the one above", "p"): tests.p.map(results.p_cell),
            ("Against the one above", "CFI change"): models.cfi.diff(),
        }
        if "p_d_cfi" in tests:
            cells["Against the one above", "Its p"] = tests.p_d_cfi.map(results.p_cell)
        notes = [f"{name}: {status}." for name, status in models.status.items() if status != "ok"]
        notes += first.data.notes()
        notes += resampled.of_ladder(self.fits, self.tests)
        if scaling := _SCALINGS.get(getattr(first.method, "estimator", "")):
            notes.append(f"Differences are {scaling}.")
        if "chisq" not in first.indices:  # its models are tested only against each other
            cells = {key: cell for key, cell in cells.items() if key[0] != "Model"}
        shown = pd.DataFrame(cells).rename_axis(None)
        shown = shown.drop(columns=[key for key in cells if shown[key].isna().all()])
        indices = models[list(_SHOWN)].dropna(axis=1, how="all").rename_axis(None)
        indices = indices.rename(columns=INDEX_LABELS)
        tables = Tables(
            tests=Table.from_frame(shown, first.title, notes=notes, frame=self.tests),
            indices=Table.from_frame(indices, "Indices of fit", frame=models),
        )
        for number, (name, fitted) in enumerate(self._with_intervals.items(), 1):
            estimates = results.estimates_table(
                fitted.estimates, f"Estimates: {name}", fitted.alpha
            )
            tables[f"estimates{number}"] = estimates
        return tables


def compare_fits(*fits: Fit, **named: Fit) -> Nested:
    """Test fits of nested models to the same data, each against the next larger one."""
    given = {f"model {i}": fitted for i, fitted in enumerate(fits, 1)} | named
    if len(given) < 2:
        raise InputError("comparing takes two fits or more")
    for name, fitted in given.items():
        if not isinstance(fitted, Fit) or not isinstance(fitted.method, ComparingMethod):
            raise InputError(f"{name}: only fits of one data set by ml, wls or mml are compared")
    ordered = dict(sorted(given.items(), key=lambda item: item[1].solved.table.df))
    tests = {}
    for (larger, a), (smaller, b) in pairwise(ordered.items()):
        assert isinstance(a.method, ComparingMethod)
        with located(f"{larger} and {smaller}"):
            _check_alike(a, b)
            a.method.check_nested(a.solved.table, b.solved.table)
            _check_same_data(a, b)
        tests[smaller] = a.method.difference_test(b.solved, a.solved, a.data.only_sample())
    frame = results.tests_frame(tests)
    for (_, a), (smaller, b) in pairwise(ordered.items()):
        for key, p in resampled.between(a.method, b.method, b.data).items():
            frame.loc[smaller, key] = p
    return Nested(ordered, _models(ordered), frame)


def _check_alike(first: Fit, second: Fit) -> None:
    if type(first.method) is not type(second.method):
        raise InputError("the fits differ in their method")
    for option in ("estimator", "missing", "uses_observed_information", "link"):
        if getattr(first.method, option, None) != getattr(second.method, option, None):
            raise InputError(f"the fits differ in their {option.rpartition('_')[2]} option")
    if dict(first.data.levels) != dict(second.data.levels):
        raise InputError("the fits differ in their ordered variables")


def _check_same_data(first: Fit, second: Fit) -> None:
    ours, theirs = (f.data.only_sample().moments(first.data.variables) for f in (first, second))
    same = np.array_equal(first.data.counts, second.data.counts) and all(
        np.allclose(a, b, rtol=1e-9, atol=1e-12 * np.nanmax(abs(a), initial=0), equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )
    # There may be no complete row, so each variable's own moments are compared too.
    order = [second.data.variables.index(name) for name in first.data.variables]
    margins = first.data.margins, second.data.margins[..., order]
    if not same or not np.allclose(*margins, rtol=1e-9, atol=1e-12, equal_nan=True):
        raise InputError("the fits are of different data, rows or groups")


def _models(fits: Mapping[str, Fit]) -> pd.DataFrame:
    rows = []
    for fitted in fits.values():
        chisq, df, p = (
            fitted.tests.loc["chisq"] if "chisq" in fitted.tests.index else (0, 0, np.nan)
        )
        test = {"status": fitted.status, "chisq": chisq, "df": int(df), "p": p}
        rows.append(test | {key: fitted.indices.get(key, np.nan) for key in INDEX_LABELS})
    return pd.DataFrame(rows, pd.Index(list(fits), name="name"))
