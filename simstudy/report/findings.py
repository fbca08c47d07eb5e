"""What a summary shows, in sentences. Nothing here is averaged: ranges are over conditions."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pandas as pd

from simstudy.design.displays import DisplayOptions
from simstudy.display.formats.typography import typeset
from simstudy.display.layout import Number
from simstudy.performance.band import Band
from simstudy.performance.columns import RATES
from simstudy.performance.rows import is_model_test
from simstudy.performance.summary import Summary
from simstudy.performance.view import NothingToShow, View

ENOUGH_POWER = 0.8


def findings(summary: Summary) -> dict[str, dict[str, str]]:
    """For each main measure and each method, a sentence or two."""
    describers: dict[str, Callable[[View], str]] = {
        "type1_error": _against_band,
        "power": _power,
        "bias": _bias,
        "coverage": _against_band,
    }
    # A set would count its members twice.
    found, among = {}, ~is_model_test(summary) & summary.frame.kind.isin(["estimate", "test"])
    for measure, describe in describers.items():
        with suppress(NothingToShow):
            view = View.of(summary, DisplayOptions(), [measure], among)
            view = view.where(view.rows[view.measure].notna())
            found[view.measure_name()] = {
                view.text("method", method): describe(view.where(view.rows.method == method))
                for method in view.levels("method")
            }
    return found


def _rate(value: float) -> str:
    return str(Number(value, bounded=True))


def _range(rates: pd.Series) -> str:
    if len(rates) == 1:
        return f"It is {_rate(rates.iloc[0])}"
    low, middle, high = map(_rate, rates.quantile([0, 0.5, 1]))
    return f"It ranges from {low} to {high} (median {middle})"


def _count(found: pd.Series) -> str:
    return f"{found.sum():,}" if found.any() else "none"


def _share(found: pd.Series) -> str:
    """In how many of the results, each of one condition and estimand, something was found."""
    if len(found) == 1:
        return "in the one result" if found.any() else "nowhere"
    return f"in {_count(found)} of {len(found):,} results"


def place(view: View, label: Any) -> str:
    """The estimand and the condition of one of the view's rows."""
    row = view.rows.loc[label]
    estimand = f" for {view.text('estimand', row.estimand)}" if view.varies("estimand") else ""
    levels = [f"{view.heading(f)} = {view.text(f, row[f])}" for f in view.factors]
    return estimand + (f" at {', '.join(map(typeset, levels))}" if levels else "")


def _clearly(found: pd.Series, clear: pd.Series) -> str:
    """In how many results something was found, and in how many of them beyond chance."""
    beyond_chance = f" (in {_count(clear)}, by more than two Monte Carlo SEs)"
    return _share(found) + (beyond_chance if found.any() else "")


def _against_band(view: View) -> str:
    rates, tested = view.rows[view.measure], view.rows[RATES[view.measure]]
    band = Band.of(view.measure, view.summary.alpha)
    beyond = band.beyond(rates)
    edge = rates.clip(band.lower, band.upper)
    clear = beyond > 2 * (edge * (1 - edge) / tested) ** 0.5
    text = f"{_range(rates)}, and is outside Bradley's band {_clearly(beyond > 0, clear)}."
    if beyond.any() and len(rates) > 1:
        worst = beyond.idxmax()
        text += f" It is furthest out ({_rate(rates[worst])}){place(view, worst)}."
    return text


def _power(view: View) -> str:
    rates = view.rows.rejection_rate
    return f"{_range(rates)}, and reaches {ENOUGH_POWER:.0%} {_share(rates >= ENOUGH_POWER)}."


def _bias(view: View) -> str:
    rows = view.rows
    # Estimands have their own units, so their biases are compared in standard deviations.
    sd = view.summary.frame.empirical_se[rows.index]
    excess = rows.bias.abs() - sd / 10
    relative = (rows.bias / sd).abs().fillna(0)
    worst = rows.loc[relative.idxmax()]
    found = _clearly(excess > 0, excess > 2 * rows.bias_mcse)
    size = f"{typeset(f'{worst.bias:.3g}')}, with a Monte Carlo SE of {worst.bias_mcse:.2g}"
    return (
        f"It exceeds a tenth of the estimates' SD {found}. "
        f"It reaches {relative.max():.2f} SD ({size}){place(view, worst.name)}."
    )
