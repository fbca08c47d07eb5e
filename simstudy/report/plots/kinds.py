"""Draw a plot of any kind, from a summary or a results folder."""

from pathlib import Path
from typing import Any

from simstudy.design.displays import PlotOptions
from simstudy.performance.summary import Summary
from simstudy.report.plots import curves, failures, loops, replications, style, versus

_FROM_SUMMARY = {
    "power": curves.power,
    "type1_error": curves.dots,
    "bias": curves.dots,
    "coverage": curves.dots,
    "curves": curves.curves,
    "nested_loop": loops.nested_loop,
    "failures": failures.failures,
}


def plot(results: Summary | str | Path, kind: str, **options: Any) -> style.Plot:
    """A matplotlib figure, with a `caption` and a `save` method, of a summary or results folder.

    | `kind` | shows | its own options |
    |---|---|---|
    | power | power curves, with Monte Carlo bands | x, lines, panels |
    | curves | the same for any measure | measure, x, lines, panels |
    | type1_error, bias, coverage | each condition against its target | x, lines, panels |
    | nested_loop | a measure in every combination of factors | measure, loops |
    | failures | where fits failed or were improper | measure, rows, columns |
    | zip | the intervals of one condition | |
    | versus | method against method: one condition's estimates, or a measure | measure |

    `estimand`, `method`, `only`, `labels` and `title` are as in `table`. The plots of one
    condition read the stored estimates, so they need the folder.
    """
    chosen = PlotOptions(kind=kind, **options)
    summary = Summary.read(results)
    chosen.check(summary.all_factors)
    with style.styled():
        if kind in _FROM_SUMMARY:
            figure = _FROM_SUMMARY[kind](summary, chosen)
        elif chosen.measure:
            figure = versus.measures(summary, chosen)
        else:
            draw = replications.zip_plot if kind == "zip" else versus.estimates
            figure = draw(replications.of_one_condition(results, summary, chosen))
        if chosen.title:
            style.add_title(figure, chosen.title)
    return figure
