"""The words that go with a view: its subject, and notes on what is fixed or averaged."""

import re
from collections.abc import Sequence

import pandas as pd

from simstudy.performance.prose import listed, series_of, span
from simstudy.performance.view import NEVER_AVERAGED, View

_UNNAMED = ("", "estimate", "test")


def subject(view: View, placed: Sequence[str]) -> str:
    """The measure, and the estimand and method where the layout does not name them."""
    return series_of(map(view.measure_name, view.measures)) + about(view, placed)


def about(view: View, placed: Sequence[str]) -> str:
    text = ""
    for word, name in (("for", "estimand"), ("with", "method")):
        level = view.rows[name].iloc[0]
        if name not in placed and not view.varies(name) and level not in _UNNAMED:
            text += f" {word} {view.text(name, level)}"
    return text


def fixed_note(view: View, placed: Sequence[str]) -> list[str]:
    """A sentence giving the factors that have one level here, if the layout does not."""
    fixed = [f for f in view.summary.all_factors if f not in placed and not view.varies(f)]
    levels = [
        f"{view.heading(f)} = {view.text(f, level)}" for f in fixed for level in view.read_levels(f)
    ]
    return [f"Throughout, {listed(levels)}."] if levels else []


def averaging_note(view: View, placed: Sequence[str], cells: pd.DataFrame, what: str) -> list[str]:
    """Sentences saying what each of `cells`, from `averaged`, is a mean over."""
    kept, notes = [*placed, *NEVER_AVERAGED], []
    if cells.n_conditions.max() > 1:
        factors = [f for f in view.summary.factors if view.varies(f)]
        over = [view.heading(f) for f in factors if not view.settles(kept, f)]
        differ = "" if len(over) == len(factors) > 3 else f" that differ in {listed(over)}"
        notes += [f"Each {what} is a mean over {span(cells.n_conditions)} conditions{differ}."]
    if shared := [view.heading(f) for f in view.analysis_factors if not view.settles(kept, f)]:
        notes += [
            f"Results are averaged over {listed(shared)}, whose levels share their data sets, "
            "so the SE of a mean is an upper bound."
        ]
    return notes


def uneven_note(view: View, placed: Sequence[str]) -> list[str]:
    """A sentence on means that cannot be compared, since they are over other conditions."""
    if not view.uneven(placed).any():
        return []
    by = [view.heading(f) for f in view.deciding_factors() if f not in placed]
    return [
        "Some methods or estimands exist in only some of the conditions, so their results "
        f"compare with the others' only at fixed {listed(by) or 'levels'}."
    ]


def summary_notes(view: View) -> list[str]:
    """Those that apply here. The first, on alpha, would make outcomes look like tests."""
    notes = view.summary.notes
    if not view.only_outcomes:
        return notes
    formulas = " ".join((view.summary.design.get("outcomes") or {}).values())
    level = f"Outcomes read {100 * (1 - view.summary.alpha):g}% intervals."
    return [level, *notes[1:]] if re.search(r"\b(lower|upper)\s*\(", formulas) else notes[1:]
