"""What `simstudy.roc` returns: tables, and curves with their pointwise bands."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from simstudy.core.errors import InputError
from simstudy.display.layout import Number
from simstudy.display.tables import Table, Tables
from simstudy.real_data.results import Results, df_cell, estimates_table, p_cell, plain
from simstudy.real_data.roc.clusters import ByCluster
from simstudy.real_data.roc.people import Columns
from simstudy.roc_models.data import Scores
from simstudy.roc_models.empirical import YOUDEN, Points
from simstudy.roc_models.posterior import central_limits
from simstudy.roc_models.solution import RocSolution

if TYPE_CHECKING:
    from simstudy.report.plots.style import Plot

_CURVE = ["score", "cluster", "group"]
_FPR = np.sin(np.linspace(0, np.pi / 2, 201)) ** 2  # closer at the ends, where curves bend most
_RESAMPLES = 1000
_MOST_CORNERS = 2000


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RocResults(Results):
    """`estimates` and `tests`, and the curves themselves as tables or a `plot()`.

    `draws` holds each parameter's (chains, draws), as `arviz.from_dict` reads a posterior.
    """

    draws: dict[str, np.ndarray]
    data: Scores
    solution: RocSolution
    columns: Columns

    @cached_property
    def points(self) -> pd.DataFrame:
        """The data's own `fpr` and `tpr` at every `cutoff`."""

        def of(curve: int) -> dict[str, np.ndarray]:
            cutoff, negatives, positives = self._points(curve)
            with np.errstate(invalid="ignore"):  # the two-level model allows an empty class
                rates = {"fpr": negatives / negatives[-1], "tpr": positives / positives[-1]}
            return {"cutoff": self._sign(curve) * cutoff} | rates

        return self._by_curve(of)

    @cached_property
    def cutoffs(self) -> pd.DataFrame:
        """Every cut-off of the data that maximises sensitivity + specificity (Youden).

        A curve that never rises above the diagonal has none.
        """

        def of(curve: int) -> dict[str, np.ndarray]:
            best = self._points(curve).youden() * [self._sign(curve), 1, 1]
            return dict(zip(YOUDEN, best.T, strict=True))

        return self._by_curve(of)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The method's `tpr` on a grid of `fpr`, with pointwise `lower` and `upper` limits."""
        if self.status != "ok":
            raise InputError(f"there are no curves, because the fit's status is {self.status}")
        rng = self.data.rng(0)

        def of(curve: int) -> dict[str, np.ndarray]:
            band = self._band(curve, rng)
            return {"fpr": _FPR, "tpr": band[0], "lower": band[1], "upper": band[2]}

        return self._by_curve(of)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Each parameter's rank-normalised R-hat and effective sample sizes."""
        if not self.draws:
            raise InputError("only a Bayesian fit has diagnostics")
        from arviz_stats.base import array_stats

        draws = np.stack([*self.draws.values()])
        columns = {
            "rhat": array_stats.rhat(draws),
            "ess_bulk": array_stats.ess(draws),
            "ess_tail": array_stats.ess(draws, method="tail", prob=0.05),
        }
        return pd.DataFrame(columns, pd.Index(list(self.draws), name="name"))

    def draws_frame(self) -> pd.DataFrame:
        """`draws` with a column for each parameter, indexed by `chain` and `draw`."""
        if not self.draws:
            raise InputError("only a Bayesian fit has draws")
        shape = self.draws[next(iter(self.draws))].shape
        index = pd.MultiIndex.from_product([*map(range, shape)], names=["chain", "draw"])
        return pd.DataFrame({name: x.ravel() for name, x in self.draws.items()}, index)

    def plot(self) -> "Plot":
        """The curves with their bands: a line for each group, and a panel for each cluster."""
        from simstudy.report.roc import curves_plot

        curves, points = self._spelled(self.curves), self._spelled(self.points)
        return curves_plot(curves, points, self._empirical, self.alpha)

    def tables(self) -> Tables:
        notes, layout = [f"Status: {self.status}.", *self.notes], self.data.layout
        tables = Tables(estimates=estimates_table(self.estimates, self.title, self.alpha, notes))
        if len(self.tests):
            shown = self.tests.assign(df=self.tests.df.map(df_cell), p=self.tests.p.map(p_cell))
            shown = shown.rename(columns={"statistic": "Statistic"}).rename_axis(None)
            tables["tests"] = Table.from_frame(shown, "Tests", frame=self.tests)
        if self._empirical and len(self.cutoffs):
            tables["cutoffs"] = self._cutoffs_table()
        if self.draws:
            tables["diagnostics"] = self._diagnostics_table()
        if self.status == "ok" and self.columns.cluster:
            for score, group in product(layout.scores, layout.groups[1:]):
                at = layout.subscript(score, "", group if len(layout.groups) > 2 else "")
                tables[f"clusters{at}"] = ByCluster(self, layout, score, group).table(self.columns)
        return tables

    def to_dict(self) -> dict[str, Any]:
        more = {"cutoffs": self.cutoffs} if self._empirical else {}
        more |= {"diagnostics": self.diagnostics} if self.draws else {}
        return super().to_dict() | plain(more)

    @property
    def _empirical(self) -> bool:
        return "a" not in self.solution.curves.quantities

    def _spelled(self, table: pd.DataFrame) -> pd.DataFrame:
        names = {p: {x: self.columns.spelled(p, x) for x in table[p].unique()} for p in _CURVE[1:]}
        return table.assign(**{part: table[part].map(names[part]) for part in names})

    def _points(self, curve: int) -> Points:
        return Points.of(*self.data.of_curve(0, curve))

    def _sign(self, curve: int) -> int:
        return -1 if self.data.layout.curves[curve][0] in self.columns.reversed else 1

    def _band(self, curve: int, rng: np.random.Generator) -> np.ndarray:
        if self._empirical:
            return _bootstrap_band(self._points(curve), rng, self.alpha)
        if self.draws:
            at = self.data.layout.subscript(*self.data.layout.curves[curve])
            return _posterior_band(self.draws[f"a{at}"], self.draws[f"b{at}"], self.alpha)
        return _likelihood_band(self.solution, curve)

    def _by_curve(self, columns: Callable[[int], dict[str, np.ndarray]]) -> pd.DataFrame:
        tables = [
            pd.DataFrame(dict(zip(_CURVE, labels, strict=True)) | columns(curve))
            for curve, labels in enumerate(self.data.layout.curves)
        ]
        return pd.concat(tables, ignore_index=True)

    def _cutoffs_table(self) -> Table:
        fixed = [
            name for name, n in zip(_CURVE[1:], self.data.layout.shape[1:], strict=True) if n == 1
        ]
        shown = self.cutoffs.drop(columns=fixed).rename(columns=str.capitalize)
        shown["Cutoff"] = [Number(x, _decimals(x)) for x in shown["Cutoff"]]
        stub = list(shown.columns[: -len(YOUDEN)])
        return Table.from_frame(shown.set_index(stub), "Youden's cut-off", frame=self.cutoffs)

    def _diagnostics_table(self) -> Table:
        """The worst of each kind of parameter."""
        worst = self.diagnostics.groupby(lambda name: name.partition("[")[0], sort=False).agg(
            {"rhat": "max", "ess_bulk": "min", "ess_tail": "min"}
        )
        shown = {
            "Largest R-hat": worst.rhat,
            "Least bulk ESS": [Number(x, 0) for x in worst.ess_bulk],
            "Least tail ESS": [Number(x, 0) for x in worst.ess_tail],
        }
        table = pd.DataFrame(shown).rename_axis(None)
        return Table.from_frame(table, "Convergence", frame=self.diagnostics)


def _decimals(value: float) -> int:
    """Enough to show a cut-off to seven digits, so that it classifies people as it did here."""
    return len(np.format_float_positional(value, 7, fractional=False).partition(".")[2])


def _likelihood_band(solution: RocSolution, curve: int) -> np.ndarray:
    """Phi(a + b z) with the delta method's limits for a + b z: (3, rates)."""
    a, b, z = solution.position("a", curve), solution.position("b", curve), ndtri(_FPR[1:-1])
    height, gradient = solution.theta[0, a] + solution.theta[0, b] * z, {a: 1.0, b: z}
    margin = solution.critical * np.sqrt(solution.covariance(gradient, gradient)[0])
    return _with_ends(ndtr([height, height - margin, height + margin]))


def _posterior_band(a: np.ndarray, b: np.ndarray, alpha: float) -> np.ndarray:
    """The mean and limits of the curve of each draw: (3, rates)."""
    heights = ndtr(a.ravel() + b.ravel() * ndtri(_FPR[1:-1, None]))
    return _with_ends(np.vstack([heights.mean(1), _limits(heights, alpha)]))


def _limits(draws: np.ndarray, alpha: float) -> np.ndarray:
    return np.array([central_limits(row, alpha) for row in np.sort(draws)]).T


def _with_ends(band: np.ndarray) -> np.ndarray:
    return np.pad(band, [(0, 0), (1, 1)], constant_values=(0, 1))


def _bootstrap_band(points: Points, rng: np.random.Generator, alpha: float) -> np.ndarray:
    """The empirical curve, with percentile limits from resampling each class: (3, rates)."""
    corners = np.array([points.negatives, points.positives])
    kept = np.linspace(0, corners.shape[1] - 1, min(corners.shape[1], _MOST_CORNERS)).round()
    negatives, positives = (
        rng.multinomial(above[-1], np.diff(above, prepend=0) / above[-1], _RESAMPLES).cumsum(1)
        for above in corners[:, kept.astype(int)]
    )
    resampled = np.array([*map(_heights, negatives, positives)])
    return np.vstack([_heights(*corners), _limits(resampled.T, alpha)])


def _heights(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    return np.interp(_FPR, negatives / negatives[-1], positives / positives[-1])
