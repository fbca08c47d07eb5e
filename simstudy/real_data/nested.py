"""Likelihood-ratio tests between nested fits, and the ladder of measurement invariance."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, located
from simstudy.core.settings import listed
from simstudy.display.tables import Table, Tables
from simstudy.real_data import results
from simstudy.real_data.dataset import Data, Source
from simstudy.real_data.fitted import INDEX_LABELS, Fit
from simstudy.real_data.fitting import build_method, prepared, split_options, warned
from simstudy.sem.ml.checks import check_nested
from simstudy.sem.ml.fit import SolvedML, likelihood_ratio

LADDER = {
    "configural": (),
    "metric": ("loadings",),
    "scalar": ("loadings", "intercepts"),
    "strict": ("loadings", "intercepts", "residuals"),
}
_SHOWN = ("cfi", "rmsea", "srmr", "aic", "bic")


@dataclass(frozen=True, repr=False, eq=False)
class Nested(results.Exportable):
    """`models` has each fit's indices, and `tests` tests each against the one before it."""

    fits: dict[str, Fit]
    models: pd.DataFrame
    tests: pd.DataFrame

    def to_dict(self) -> dict[str, Any]:
        first = next(iter(self.fits.values()))
        status = next((status for status in self.models.status if status != "ok"), "ok")
        found = {"status": status, "estimates": [], "tests": self.tests, "models": self.models}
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
        notes = [f"{name}: {status}." for name, status in models.status.items() if status != "ok"]
        notes += first.data.notes()
        if getattr(first.method, "estimator", "ml") != "ml":
            notes.append("Differences are scaled as by Satorra and Bentler (2001).")
        shown = pd.DataFrame(cells).rename_axis(None)
        indices = models[list(_SHOWN)].rename(columns=INDEX_LABELS).rename_axis(None)
        return Tables(
            tests=Table.from_frame(shown, first.title, notes=notes, frame=self.tests),
            indices=Table.from_frame(indices, "Indices of fit", frame=models),
        )


def compare_fits(*fits: Fit, **named: Fit) -> Nested:
    """Test ML fits of nested models to the same data, each against the next larger one."""
    given = {f"model {i}": fitted for i, fitted in enumerate(fits, 1)} | named
    if len(given) < 2:
        raise InputError("comparing takes two fits or more")
    for name, fitted in given.items():
        if not isinstance(fitted, Fit) or not isinstance(fitted.solved, SolvedML):
            raise InputError(f"{name}: likelihood-ratio tests compare ML fits of one data set")
    ordered = dict(sorted(given.items(), key=lambda item: item[1].solved.table.df))
    tests = {}
    for (larger, a), (smaller, b) in pairwise(ordered.items()):
        with located(f"{larger} and {smaller}"):
            check_nested(a.solved.table, b.solved.table)
            _check_alike(a, b)
        tests[smaller] = likelihood_ratio(a.solved, b.solved)  # type: ignore[arg-type]
    return Nested(ordered, _models(ordered), results.tests_frame(tests))


def _check_alike(first: Fit, second: Fit) -> None:
    for option in ("estimator", "missing", "uses_observed_information"):
        if getattr(first.method, option) != getattr(second.method, option):
            raise InputError(f"the fits differ in their {option.rpartition('_')[2]} option")
    ours, theirs = (f.data.only_sample().moments(first.data.variables) for f in (first, second))
    same = np.array_equal(first.data.counts, second.data.counts) and all(
        np.allclose(a, b, rtol=1e-9, atol=1e-12 * np.nanmax(abs(a), initial=0), equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )
    # Under FIML there may be no complete row, so the saturated model's fits are compared too.
    least = [f.solved.data.least[0] for f in (first, second)]  # type: ignore[attr-defined]
    if not same or abs(least[0] - least[1]) > 1e-6 + 1e-9 * abs(least[0]):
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


def invariance(data: Data, model: str | Path, *, alpha: float = 0.05, **options: Any) -> Nested:
    """Fit the configural, metric, scalar and strict models by ML, and test each step.

    `options` are those of `fit`, and must name the `group`. `partial` lists the parameters that
    stay free, and `equal` what is equal at every step. A step that adds nothing shares the row
    before it, as in `configural = metric`.
    """
    reading, own = split_options(options, alpha)
    if reading.by is not None:
        raise InputError("the ladder takes one data set; for cohorts, use `fit` with `compare`")
    source, always = Source.of(data, reading), tuple(listed(own.get("equal", ())))
    if len(source.groups.names) < 2:
        raise InputError("name the column of the groups")
    fits: dict[str, Fit] = {}
    for name, equal in LADDER.items():
        step = {"equal": always + equal} if always + equal else {"partial": ()}
        method = build_method("ml", model, own | step)
        fitted = Fit.of(*prepared(method, source), alpha)
        same = [key for key in fits if fits[key].solved.table.df >= fitted.solved.table.df]
        if same:
            fits[f"{same[-1]} = {name}"] = fits.pop(same[-1])
        else:
            fits[name] = warned(fitted, f"the {name} model")
    if len(fits) < 2:
        raise InputError("the ladder adds no constraint to this model")
    return compare_fits(**fits)
