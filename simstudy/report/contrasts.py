"""Which method did better than which, result by result, and whether chance could explain it.

A result is one estimand in one condition. Each criterion's leader is set against its rivals.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from simstudy.core.errors import InputError
from simstudy.design.displays import DisplayOptions
from simstudy.performance.averages import numbered
from simstudy.performance.band import Band
from simstudy.performance.columns import RATES
from simstudy.performance.folder_summary import summarize_folder
from simstudy.performance.measures import SummaryChoices
from simstudy.performance.rows import first_estimands, is_model_test
from simstudy.performance.summary import Summary
from simstudy.performance.view import NothingToShow, View
from simstudy.store.files import folder_of

FALSE_ALARMS = 0.05
"""The most often that a report states any difference that is not there."""

TOLERATED_LOSS = 0.1
"""The share of replications that a method may lack. Beyond it, the rest are too select to rank."""

SMALLEST = 0.01
"""The least gap worth stating: in a rate, in the logarithm of an RMSE, or in SDs."""

USUAL_OUTCOMES = 40
_DIFFERENCES = {
    "rejection_rate": "rejection_difference",
    "coverage": "coverage_difference",
    "bias": "bias_difference",
    "mse": "mse_difference",
    "mean": "mean_difference",
}


class Criterion(NamedTuple):
    """A measure that is best at its `target`, or without one at its highest (MSE: lowest).

    `cells` has a row for each of the view's, and `loss` is on one scale for all results.
    """

    name: str
    view: View
    target: float | None
    cells: pd.DataFrame  # method, result, value, mcse, n, loss, lost and liberal
    of_model_tests: bool

    @property
    def comparable(self) -> pd.DataFrame:
        return self.cells[~(self.cells.lost | self.cells.liberal)]

    @property
    def pairs(self) -> int:
        methods = self.comparable.groupby("result").size()
        return int((methods * (methods - 1) // 2).sum())


class Contrast(NamedTuple):
    """`results` has the leader's `value`, the rival's `value_rival`, their `difference` with its
    `se`, and a `verdict`: 1 where the leader did better, -1 where the rival did, and otherwise 0.
    """

    leader: str
    rival: str
    results: pd.DataFrame


@dataclass
class Pairing:
    """Paired differences from any reference, as far as the stored estimates allow."""

    results: Summary | str | Path
    summary: Summary
    frames: dict[str, pd.DataFrame | None] = field(default_factory=dict)
    lacking: bool = False  # some were asked for in vain

    def against(self, reference: str) -> pd.DataFrame | None:
        if reference not in self.frames:
            own = reference == self.summary.reference
            self.frames[reference] = self.summary.frame if own else self._summarized(reference)
        return self.frames[reference]

    def _summarized(self, reference: str) -> pd.DataFrame | None:
        if isinstance(self.results, Summary):
            return None
        kept = ("alpha", "drop_improper", "all_succeeded", "normal_theory")
        chosen = {key: getattr(self.summary, key) for key in kept}
        choices = SummaryChoices(reference=reference, only_differences=True, **chosen)
        # The folder may hold only a summary, whose warnings were given when it was made.
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            frame = summarize_folder(folder_of(self.results), choices).frame
            if _same_estimates(frame, self.summary.frame):
                return frame
        return None

    def differences(self, both: pd.DataFrame, measure: str) -> tuple[np.ndarray, np.ndarray]:
        """The leader's measure less the rival's, and its Monte Carlo SE."""
        leader, rival, name = both.method.iloc[0], both.method_rival.iloc[0], _DIFFERENCES[measure]
        if rival in self.frames or rival == self.summary.reference:
            frame, rows, sign = self.against(rival), both.row, 1
        else:
            frame, rows, sign = self.against(leader), both.row_rival, -1
        if frame is not None:
            return sign * frame[name][rows].to_numpy(), frame[f"{name}_mcse"][rows].to_numpy()
        self.lacking = True
        # Whatever their correlation, SD(a - b) is at most SD(a) + SD(b).
        return (both.value - both.value_rival).to_numpy(), (both.mcse + both.mcse_rival).to_numpy()


def _same_estimates(new: pd.DataFrame, old: pd.DataFrame) -> bool:
    """A folder may have gained or changed estimates since its summary was made."""
    keys = ["method", "estimand", "n_used"]
    return np.array_equal(new[keys], old[keys]) and np.allclose(
        new["mean"], old["mean"], rtol=1e-6, equal_nan=True
    )


def criteria(summary: Summary) -> list[Criterion]:
    """Those that at least two methods have in some result."""
    frame, alpha = summary.frame, summary.alpha
    of_models = is_model_test(summary)
    single = ~of_models & frame.kind.isin(["estimate", "test"])  # sets would repeat
    wanted = [
        ("type1_error", single, alpha),
        ("power", single, None),
        ("bias", single, 0.0),
        ("mse", single, None),
        ("coverage", single, 1 - alpha),
        ("type1_error", of_models, alpha),
        ("power", of_models, None),
    ]
    is_outcome = frame.kind == "outcome"
    for outcome in first_estimands(frame[is_outcome], USUAL_OUTCOMES):
        wanted.append(("mean", is_outcome & (frame.estimand == outcome), None))
    found = []
    for name, among, target in wanted:
        with suppress(NothingToShow):
            view = View.of(summary, DisplayOptions(), [name], among).by_variant()
            view = view.where(view.rows[view.measure].notna() | (view.rows.n_failed > 0))
            cells = _cells(view, target)
            cells["liberal"] = _may_be_liberal(view, among) if name == "power" else False
            if (shared := cells.result.duplicated(keep=False)).any():
                found.append(Criterion(name, view, target, cells[shared], among is of_models))
    return found


def _cells(view: View, target: float | None) -> pd.DataFrame:
    rows, measure = view.rows, view.measure
    result = numbered(rows, [*view.summary.factors, "estimand", "kind"])
    value, n = rows[measure], rows[RATES.get(measure, "n_used")]
    loss = -value if target is None else (value - target).abs()
    if measure == "mse":
        loss = np.log(value.clip(lower=np.finfo(float).tiny)) / 2
    elif not view.is_rate:  # estimands have their own units
        sd = view.summary.frame.empirical_se[rows.index].groupby(result).transform("median")
        loss /= sd.where(sd > 0, 1)
    lost = ~np.isfinite(loss) | (n < (1 - TOLERATED_LOSS) * rows.n_attempted)
    columns = {"value": value, "mcse": rows[f"{measure}_mcse"], "n": n, "loss": loss, "lost": lost}
    return rows[["method"]].assign(result=result, row=rows.index, **columns)


def _may_be_liberal(power: View, among: pd.Series) -> pd.Series:
    """Whether each test's Type I error is unknown, or above Bradley's band in a matching condition.

    Those match that differ only in the factors that decide whether the null hypothesis holds.
    Where none does, all of the test's null conditions count.
    """
    every = View.of(power.summary, DisplayOptions(), ["rejection_rate"], among)
    rows, test = every.rows, ["method", "estimand"]
    factors = every.factors
    kept = [f for f in factors if every.settles([*test, *set(factors) - {f}], "hypothesis")]
    rates = rows.rejection_rate.where(rows.hypothesis == "null")
    nearby, anywhere = (
        rates.groupby(numbered(rows, by)).transform("max") for by in (test + kept, test)
    )
    band = Band.of("rejection_rate", power.summary.alpha)
    return ~(nearby.fillna(anywhere)[power.rows.index] <= band.upper)


def limit_for(compared: list[Criterion]) -> float:
    """Bonferroni's z. Every pair of methods counts, since the results decide which ones lead."""
    return float(-ndtri(FALSE_ALARMS / 2 / max(sum(c.pairs for c in compared), 1)))


def contrasts(criterion: Criterion, pairing: Pairing, limit: float) -> Iterator[Contrast]:
    """The method that gains most on the others, against each that shares results with it."""
    cells = criterion.comparable
    while cells.result.duplicated().any():  # methods with other estimands get their own leader
        cells = cells[cells.result.duplicated(keep=False)]
        gain = cells.groupby("result").loss.transform("mean") - cells.loss
        leader = str(gain.groupby(cells.method, sort=False).sum().idxmax())
        own, others = cells[cells.method == leader], cells[cells.method != leader]
        both = own.merge(others, on="result", suffixes=("", "_rival"))
        for rival, results in both.groupby("method_rival", sort=False):
            yield Contrast(leader, str(rival), _judged(results, criterion, pairing, limit))
        cells = others[~others.result.isin(own.result)]


def _judged(
    both: pd.DataFrame, criterion: Criterion, pairing: Pairing, limit: float
) -> pd.DataFrame:
    """With a target t, |a - t| < |b - t| if a - b and a + b - 2t have opposite signs, so both
    signs must be clear. The methods' own figures must agree with the paired difference, which
    is over the replications that both have.
    """
    measure, target = criterion.view.measure, criterion.target
    difference, se = pairing.differences(both, measure)
    n, gap = np.minimum(both.n, both.n_rival), both.loss_rival - both.loss

    def is_clear(mean: Any, mcse: Any) -> Any:
        """By the variance about 0, as in McNemar's test, which few replications cannot deflate."""
        return np.abs(mean) > limit * np.sqrt(mcse**2 + mean**2 / n)

    clear = is_clear(difference, se)
    clear &= (difference * (both.value - both.value_rival) > 0) & (gap.abs() >= SMALLEST)
    if target is not None:
        least = np.sqrt(target * (1 - target) / n)  # a rate of 0 or 1 has no SE of its own
        se_of_sum = np.maximum(both.mcse, least) + np.maximum(both.mcse_rival, least)
        clear &= is_clear(both.value + both.value_rival - 2 * target, se_of_sum)
    return both.assign(difference=difference, se=se, gap=gap, verdict=np.sign(gap) * clear)
