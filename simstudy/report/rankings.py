"""Which method did better, where and by how much, in sentences."""

import math
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from simstudy.display.formats.typography import typeset
from simstudy.display.layout import Number
from simstudy.performance.band import Band
from simstudy.performance.prose import listed, uncapitalised
from simstudy.performance.summary import Summary
from simstudy.performance.view import View
from simstudy.report import contrasts
from simstudy.report.contrasts import Contrast, Criterion
from simstudy.report.findings import place

_FEW = 3
_BETTER = {
    "type1_error": "was nearer the nominal level than",
    "power": "had more power than",
    "bias": "had less bias than",
    "mse": "had a lower RMSE than",
    "coverage": "was nearer the nominal coverage than",
    "mean": "had a higher mean than",
}


class Rankings(NamedTuple):
    sentences: dict[str, list[str]]  # by measure or outcome
    basis: str  # how differences were told from chance


def rankings(results: Summary | str | Path, summary: Summary) -> Rankings:
    """The differences between methods. Pairing them needs `results` to be a folder of estimates."""
    compared, pairing = contrasts.criteria(summary), contrasts.Pairing(results, summary)
    limit = contrasts.limit_for(compared)
    sentences, undecided = {}, []
    for criterion in compared:
        found = list(contrasts.contrasts(criterion, pairing, limit))
        name, left_out = _subject(criterion), list(_left_out(criterion))
        is_outcome = criterion.name == "mean"
        if left_out or any(contrast.results.verdict.any() for contrast in found):
            heading = f"Outcome: {name}" if is_outcome else name
            sentences[heading] = [*_differences(criterion, found), *left_out]
        else:
            undecided.append(name if is_outcome else uncapitalised(name))
    if undecided:
        sentences["No clear difference"] = [
            f"No method was clearly behind or ahead of the leader in {listed(undecided, 'or')}."
        ]
    basis = (
        "For each measure, the leader, which did best overall, is compared with each other method. "
        f"A difference is stated only if it exceeds {limit:.1f} Monte Carlo SEs (Bonferroni's "
        f"limit at {contrasts.FALSE_ALARMS:.0%} for {sum(c.pairs for c in compared):,} possible "
        f"comparisons), and is at least {contrasts.SMALLEST:.0%} in a rate, of an RMSE or of an SD."
    )
    if pairing.lacking:
        basis += " The estimates are not at hand, so each SE is the most that a paired one can be."
    else:
        basis += " Differences are paired, over the replications that both methods have."
    return Rankings(sentences, basis)


def _subject(criterion: Criterion) -> str:
    view = criterion.view
    if criterion.name == "mean":
        return view.text("estimand", view.rows.estimand.iloc[0])
    name = view.measure_name("rmse" if criterion.name == "mse" else "")
    return f"{name} of model tests" if criterion.of_model_tests else name


def _name(view: View, method: str) -> str:
    """A method at levels of analysis factors reads as `ml (robust)`."""
    name = view.text("method", method)
    base, comma, levels = name.partition(", ")
    return f"{base} ({levels})" if comma and "[" in method else name


def _differences(criterion: Criterion, found: list[Contrast]) -> Iterator[str]:
    view = criterion.view
    for leader, group in groupby(found, lambda contrast: contrast.leader):
        alike = []
        for _, rival, results in group:
            names = _name(view, leader), _name(view, rival)
            wins = [
                _win(criterion, results, sign, *names[::sign])
                for sign in (1, -1)
                if (results.verdict == sign).any()
            ]
            if wins:
                yield " ".join(wins)
            else:
                alike.append(names[1])
        if alike:
            rivals = listed(alike, "or")
            yield f"{_name(view, leader)} was not clearly ahead of or behind {rivals}."


def _win(criterion: Criterion, results: pd.DataFrame, sign: int, winner: str, loser: str) -> str:
    view, won = criterion.view, results[results.verdict == sign]
    widest = won.loc[won.gap.abs().idxmax()]
    text = f"{winner} {_BETTER[criterion.name]} {loser}"
    if len(results) > 1:
        text += f" in {len(won):,} of {len(results):,} results"
    if len(won) > 1:
        text += f"{_in_common(view, won.row, results.row)}. The gap is widest"
    elif len(results) > 1:
        text += ","
    return f"{text}{place(view, widest.row)}: {_figures(criterion, widest, sign)}."


def _in_common(view: View, won: pd.Series, compared: pd.Series) -> str:
    """The levels to which the wins are confined, for the few factors that confine them most."""
    some, every = (view.where(view.rows.index.isin(rows)) for rows in (won, compared))
    shares = {name: some.count([name]) / every.count([name]) for name in view.factors}
    narrow = [name for name in shares if shares[name] < 1 and some.count([name]) <= _FEW]
    confined = [
        f"{view.heading(name)} is "
        + listed((typeset(view.text(name, level)) for level in some.levels(name)), "or")
        for name in sorted(narrow, key=shares.__getitem__)[:_FEW]
    ]
    return f", all where {' and '.join(confined)}" if confined else ""


def _figures(criterion: Criterion, result: pd.Series, sign: int) -> str:
    """The winner's figure and the loser's, and their difference."""
    values, difference, se = [result.value, result.value_rival], result.difference, result.se
    if criterion.name == "mse":  # √a - √b = (a - b) / (√a + √b)
        values = [math.sqrt(value) for value in values]
        difference, se = difference / sum(values), se / sum(values)
    is_rate = criterion.view.is_rate
    digits = 3 if is_rate else max(3, 1 - math.floor(math.log10(abs(difference))))
    first, second, gap, error = (
        typeset(str(Number(value, digits, is_rate)))
        for value in (*values[::sign], abs(difference), se)
    )
    return f"{first} against {second} (difference {gap}, SE {error})"


def _left_out(criterion: Criterion) -> Iterator[str]:
    view, cells = criterion.view, criterion.cells
    upper = Number(Band.of("rejection_rate", view.summary.alpha).upper, bounded=True)
    reasons = {
        f"the Type I error in matching conditions is unknown or above {upper}": cells.liberal,
        f"over {contrasts.TOLERATED_LOSS:.0%} of replications gave no figure": cells.lost,
    }
    for reason, left_out in reasons.items():
        counts = left_out.groupby(cells.method, sort=False).agg(["sum", "size"])
        methods = [
            f"{_name(view, method)} in {some:,} of {every:,}"
            for method, some, every in counts.itertuples(name=None)
            if some
        ]
        if left_out.all():
            yield f"No result is compared, because {reason}."
        elif methods:
            yield f"Results are not compared where {reason}: {listed(methods)}."
