"""Which factors matter: an analysis of variance of a measure over the design."""

import math
from dataclasses import replace
from functools import reduce
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import fdtrc
from threadpoolctl import threadpool_limits

from simstudy.core.errors import InputError
from simstudy.design.displays import DisplayOptions
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table
from simstudy.performance import captions
from simstudy.performance.averages import numbered
from simstudy.performance.rows import first_estimands
from simstudy.performance.summary import Summary
from simstudy.performance.view import NothingToShow, View
from simstudy.report.sums_of_squares import Term, type_two

MAX_PARAMETERS = 1000
DEFAULT_ESTIMANDS = 8  # side by side
SMALL = 0.01  # interactions with a smaller eta squared everywhere are not printed
RESIDUAL = "Residual"
TIMES = " \N{MULTIPLICATION SIGN} "

FALSE_ALARMS = 0.01
"""The most often that a table of pure Monte Carlo error shows any effect."""


class AnovaOptions(DisplayOptions):
    order: int = Field(2, ge=1)


def anova(results: Summary | str | Path, measure: str | None = None, **options: Any) -> Table:
    """An ANOVA of a measure over the conditions, for each estimand and method.

    It has the factors and their interactions up to `order` (2), with Type II sums of squares.
    Type I error and power are analysed apart. Only terms that exceed Monte Carlo error are shown
    as effects. The table's `frame` says which do, in `exceeds_noise` and `noise_p`, and has every
    term's df, sum of squares, F, p, eta squared, partial eta squared and omega squared.
    `estimand`, `method`, `only`, `labels` and `title` are as in `table`.
    """
    summary = Summary.read(results)
    chosen = AnovaOptions(measure=measure or (), **options)
    view = View.of(summary, chosen)
    if len(view.measures) > 1:
        raise InputError("an ANOVA is of one measure")
    view = view.where(np.isfinite(view.rows[view.measure]))
    keys = ["estimand", "method"]
    if view.measure == "rejection_rate":
        keys.insert(0, "hypothesis")
    with threadpool_limits(1):  # the matrices are small
        analyses = {
            levels: _analysis(part, chosen.order)
            for levels, rows in view.parts(view.rows, keys)
            if (part := replace(view, rows=rows)).factors
        }
    if not analyses:
        raise NothingToShow("an ANOVA needs a factor that varies")
    frame = pd.concat(analyses, names=[*keys, "term"]).reset_index()
    frame["exceeds_noise"] = frame.noise_p < FALSE_ALARMS / (frame.df > 0).sum()  # Bonferroni
    placed = [key for key in keys if view.varies(key)]
    effects = _effects(frame)
    shown = first_estimands(view.rows[view.rows.estimand.isin(frame.estimand)], DEFAULT_ESTIMANDS)
    is_chosen = chosen.estimand or "estimand" in chosen.only
    more = 0 if is_chosen else frame.estimand.nunique() - len(shown)
    if more:
        effects = effects[effects.estimand.isin(shown)]
    terms, left_out = _shown_terms(effects)
    if len(analyses) == 1:
        columns, rows = _in_full(view, effects, terms)
        note = "η² is a term's share of the variance."
    else:
        columns, rows = _side_by_side(view, effects, terms, placed or ["method"])
        note = "Entries are η², each term's share of the variance."
    notes = [_verdict(frame), note + left_out, *captions.fixed_note(view, []), _METHOD]
    notes += [f"{more:,} more estimands are not shown."] if more else []
    notes += captions.uneven_note(view, []) + ([_SHARED] if view.analysis_factors else [])
    if summary.design.get("common_random_numbers"):
        notes += ["Conditions share their random numbers, so Monte Carlo error may be overstated."]
    title = chosen.title or f"{captions.subject(view, placed)}: variance explained by the factors"
    return Table(title, columns, rows, notes=notes + captions.summary_notes(view), frame=frame)


_METHOD = (
    "Sums of squares are of Type II, and each condition is one observation. The last row is the "
    "share of the total that Monte Carlo error alone would give."
)


_SHARED = (
    "Levels of an analysis factor share their data sets. Each term is set against the most Monte "
    "Carlo error that this could give it; F and p do not allow for it."
)


def _verdict(frame: pd.DataFrame) -> str:
    if not frame.exceeds_noise.any():
        return "Nothing exceeds Monte Carlo error, so no effect is shown."
    return "A term that does not exceed Monte Carlo error has a dash."


def _analysis(view: View, order: int) -> pd.DataFrame:
    """One row for each term that the data can tell from the others, and one for the residual."""
    y = view.rows[view.measure].to_numpy(float)
    variances = view.rows[f"{view.measure}_mcse"] ** 2
    variances = variances.fillna(variances.max()).to_numpy(float)
    dummies, clusterings = _dummies(view.rows[view.factors], order), _clusterings(view)
    terms, error = type_two(y - y.mean(), variances, dummies, clusterings)
    sharing = len(y) / view.count(view.summary.factors)  # rows for each data set
    variance_df = _estimated_df(variances, view.rows.n_used.to_numpy()) / sharing
    table = pd.DataFrame([*terms.values(), error], [*map(TIMES.join, terms), RESIDUAL])
    effects = table.drop(RESIDUAL)
    total = y.var() * len(y) if np.ptp(y) else math.nan
    mean_square = error.sum_sq / error.df if error.df else math.nan
    ratio = effects.sum_sq / effects.df / (mean_square or math.nan)
    return table[["df", "sum_sq"]].assign(
        F=ratio,
        p=fdtrc(effects.df, error.df, ratio),
        eta_sq=table.sum_sq / total,
        partial_eta_sq=effects.sum_sq / (effects.sum_sq + error.sum_sq) if error.df else math.nan,
        omega_sq=(effects.sum_sq - effects.df * mean_square) / (total + mean_square),
        noise_share=np.minimum(variances.mean() * (len(y) - 1) / total, 1),
        noise_p=_against_noise(table, total, variance_df),
    )


def _clusterings(view: View) -> list[np.ndarray]:
    """The ways in which rows may share their errors: any analysis factors may change nothing."""
    analysis = view.analysis_factors
    return [
        numbered(view.rows, [*view.summary.factors, *kept])
        for size in range(len(analysis))
        for kept in combinations(analysis, size)
    ]


def _against_noise(sources: pd.DataFrame, total: float, variance_df: float) -> pd.Series:
    """The chance that Monte Carlo error alone gives so large a sum of squares."""
    noise = sources.noise + 1e-12 * total  # rounding is no effect, even where there is no error
    return fdtrc(sources.noise_df, variance_df, sources.sum_sq / noise)


def _estimated_df(variances: np.ndarray, replications: np.ndarray) -> float:
    """Satterthwaite's degrees of freedom for a sum of variances that are themselves estimates."""
    df = np.maximum(replications - 1, 1)
    return variances.sum() ** 2 / np.sum(variances**2 / df) if variances.any() else df.sum()


def _dummies(levels: pd.DataFrame, order: int) -> dict[Term, np.ndarray]:
    """Each term's columns of the model matrix."""
    sizes = levels.nunique() - 1
    terms = [t for k in range(1, min(order, levels.shape[1]) + 1) for t in combinations(levels, k)]
    if (count := sum(math.prod(sizes[list(term)]) for term in terms)) > MAX_PARAMETERS:
        raise InputError(
            f"the ANOVA would have {count:,} parameters, but the limit is {MAX_PARAMETERS:,}; "
            "lower its order, or choose some levels"
        )
    main = {f: pd.get_dummies(levels[f], drop_first=True).to_numpy(float) for f in levels}

    def crossed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)

    return {term: reduce(crossed, (main[factor] for factor in term)) for term in terms}


def _term_name(view: View, term: str) -> str:
    return TIMES.join(map(view.heading, term.split(TIMES)))


def _effects(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` without the tests and effect sizes of terms that Monte Carlo error explains."""
    figures = frame[["F", "p", "eta_sq", "partial_eta_sq", "omega_sq"]]
    return frame.assign(**figures.where(frame.exceeds_noise, axis="index"))


def _shown_terms(frame: pd.DataFrame) -> tuple[list[str], str]:
    """The terms to print, the largest first, and a sentence on the others."""
    largest = frame[frame.term != RESIDUAL].groupby("term", sort=False).eta_sq.max()
    largest = largest.sort_values(ascending=False, kind="stable")
    shown = [term for term, size in largest.items() if TIMES not in term or size >= SMALL]
    rest = len(largest) - len(shown)
    note = f" Interactions within that error, or under {SMALL:.0%}, are not shown ({rest})."
    return [*shown, RESIDUAL], note if rest else ""


_Content = tuple[list[tuple[str, ...]], list[list[Cell]]]


def _in_full(view: View, frame: pd.DataFrame, terms: list[str]) -> _Content:
    rows: list[list[Cell]] = []
    for term, row in frame.set_index("term").loc[terms].iterrows():
        p = "< .001" if row.p < 0.001 else Number(row.p, bounded=True)
        sizes = [Number(row[k], bounded=True) for k in ("eta_sq", "partial_eta_sq", "omega_sq")]
        rows.append([_term_name(view, term), Number(row.df, 0), Number(row.F, 1), p, *sizes])
    noise = Number(frame.noise_share.iloc[0], bounded=True)
    rows.append(["Monte Carlo error", "", "", "", noise, "", ""])
    headings = ("Source", "df", "F", "p", "η²", "Partial η²", "ω²")
    return [(text,) for text in headings], rows


def _side_by_side(view: View, frame: pd.DataFrame, terms: list[str], by: list[str]) -> _Content:
    columns: list[tuple[str, ...]] = [("Source",)]
    rows: list[list[Cell]] = [[_term_name(view, term)] for term in [*terms, "Monte Carlo error"]]
    for levels, part in frame.groupby(by, sort=False):
        columns.append(tuple(map(view.text, by, levels)))
        sizes = [*part.set_index("term").eta_sq.reindex(terms), part.noise_share.iloc[0]]
        applies = [*(term in set(part.term) for term in terms), True]
        for row, size, has_term in zip(rows, sizes, applies, strict=True):
            row.append(Number(size, bounded=True) if has_term else "")
    return columns, rows
