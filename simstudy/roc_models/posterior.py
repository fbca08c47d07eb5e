"""Draw each replication's posterior, check that its chains mixed, and summarise it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from simstudy.core.estimates import Status
from simstudy.roc_models import binormal
from simstudy.roc_models.contrasts import Contrasts
from simstudy.roc_models.credible import Unpooled
from simstudy.roc_models.curves import BINORMAL, Curves, CurveTerm, RateRange, paired, probit_area
from simstudy.roc_models.data import CurveLayout, Scores, over_clusters, screen

CHAINS = 4
WARMUP = 250
LARGEST_RHAT = 1.05
SMALLEST_ESS = 200
_THINNING = 5  # of the draws of the variances, which need little precision

TWO_LEVEL = (*BINORMAL, "d")

Draws = dict[str, np.ndarray]
"""`a`, `b` and perhaps `d` are (curves, chains, draws); other parameters are (chains, draws).

The two-level model adds the classes' `variances`, which are (curves, 2, draws).
"""


@dataclass(frozen=True)
class Posterior:
    """A model that is ready to draw for any data set of a batch."""

    layout: CurveLayout
    status: np.ndarray  # (reps, curves)
    draw: Callable[[int, tuple[int, int]], Draws]  # from a position and (chains, draws)
    quantities: tuple[str, ...] = BINORMAL
    twin: Curves | None = None  # a fit that knows how the scores' curves are correlated
    exact: bool = False  # the draws are independent
    classes: np.ndarray | None = None  # of a model that pools its curves: `binormal.by_curve`

    def curves(self, draws: int, alpha: float) -> Curves:
        """Posterior means, covariances and tails, from `draws` per chain."""
        # Two scores' draws are independent though their people are not, so the quantiles of their
        # difference would be too wide. Its limits follow from its paired standard error.
        every = Contrasts(self.layout, self.quantities).estimands()
        terms = {name: term for name, term in every.items() if self._of_one_score(term)}
        nulls = {name: term.null(RateRange()) for name, term in terms.items()}
        reps, shape = len(self.status), (self.status.shape[1], len(self.quantities))
        value, covariance = np.full((reps, *shape), np.nan), np.full((reps, *shape, *shape), np.nan)
        tails, status = np.full((len(terms), 3, reps), np.nan), self.status.copy()
        unpooled = np.full((len(Unpooled._fields), shape[0], reps), np.nan)
        kept: Draws = {}
        for r in np.flatnonzero(~status.any(1)).tolist():
            drawn = self.draw_with_areas(r, draws)
            if self.classes is not None:
                unpooled[..., r] = Unpooled.of(self.classes[:, r], drawn.pop("variances"))
            others = {name: x for name, x in drawn.items() if name not in self.quantities}
            if not self.exact and not mixed([*drawn["a"], *drawn["b"], *others.values()]).all():
                status[r] = Status.NOT_MIXED
            flat = np.stack([drawn[q] for q in self.quantities], 1).reshape(value[r].size, -1)
            value[r].flat, covariance[r].flat = flat.mean(1), np.cov(flat)
            named = {name: term.of(drawn[term.quantity]) for name, term in terms.items()}
            tails[..., r] = [_tails(x, nulls[name], alpha) for name, x in named.items()]
            kept = named | others if reps == 1 else {}
        unpooled[..., status.any(1)] = np.nan
        fit = Curves(self.quantities, value, covariance, status, kept, unpooled=unpooled)
        for term, (_, _, share) in zip(terms.values(), tails, strict=True):
            share[:] = _tail_deviate(share, CHAINS * draws, fit, term)
        fit = replace(fit, tails=dict(zip(terms.values(), tails, strict=True)))
        if self.twin is None or len(self.layout.scores) == 1:
            return fit
        return paired(fit, self.twin, noise=1 / draws)  # as if one draw in four were effective

    def draw_with_areas(self, position: int, draws: int) -> Draws:
        drawn = self.draw(position, (CHAINS, draws))
        z = probit_area(drawn["a"], drawn["b"])
        return drawn | {"z": z, "auc": ndtr(z)}

    def _of_one_score(self, term: CurveTerm) -> bool:
        strata = self.layout.strata
        return term.baseline is None or term.curve // strata == term.baseline // strata


def central_limits(ordered: np.ndarray, alpha: float) -> np.ndarray:
    """The central 1 - alpha of sorted draws. Sorting is several times quicker than np.quantile."""
    return np.interp([alpha / 2, 1 - alpha / 2], _shares(len(ordered)), ordered)


def _tails(draws: np.ndarray, null: float, alpha: float) -> tuple[float, ...]:
    """The central limits of a term, and their inverse: the share of its draws below the null."""
    ordered = np.sort(draws, axis=None)
    return (*central_limits(ordered, alpha), np.interp(null, ordered, _shares(len(ordered))))


def _tail_deviate(share: np.ndarray, draws: int, fit: Curves, term: CurveTerm) -> np.ndarray:
    """The normal deviate of a share. Beyond the last draw, the posterior is taken as normal."""
    mean, variance = fit.moments(term)
    deviate, normal = -ndtri(share), (mean - term.null(RateRange())) / np.sqrt(variance)
    beyond = (share <= _shares(draws)[0]) | (share >= _shares(draws)[-1])
    return np.where(beyond & (np.abs(normal) > np.abs(deviate)), normal, deviate)


@lru_cache(4)
def _shares(draws: int) -> np.ndarray:
    """The quantiles that sorted draws stand for."""
    return np.arange(1, draws + 1) / (draws + 1)


def mixed(parameters: list[np.ndarray]) -> np.ndarray:
    """Whether each parameter's (chains, draws) pass on split R-hat and effective sample size."""
    from arviz_stats.base import array_stats

    draws = np.stack(parameters)
    agree = array_stats.rhat(draws, method="split") <= LARGEST_RHAT
    return agree & (array_stats.ess(draws, method="mean") >= SMALLEST_ESS)


def one_level(data: Scores, prior: dict[str, float] | None) -> Posterior:
    """Each curve on its own. Without a `prior`, under the paper's."""
    from simstudy.roc_models.one_level import exact_draws, paper_draws

    twin = binormal.fit(data)
    classes = np.ascontiguousarray(np.moveaxis(binormal.by_curve(data.moments()), 0, 2))

    def draw(position: int, size: tuple[int, int]) -> Draws:
        rng = data.rng(position)
        drawn = [
            exact_draws(rng, curve, prior["shape"], prior["rate"], size)
            if prior
            else paper_draws(rng, curve, WARMUP, size)
            for curve in classes[position]
        ]
        return {"a": np.stack([a for a, _ in drawn]), "b": np.stack([b for _, b in drawn])}

    return Posterior(data.layout, twin.status, draw, twin=twin, exact=bool(prior))


def ordinal(data: Scores, prior: dict[str, float]) -> Posterior:
    """Each curve on its own."""
    from simstudy.roc_models.ordinal import modes
    from simstudy.roc_models.ordinal_chains import chains

    precisions = np.array([prior["a"], prior["log_b"], prior["thresholds"], 1.0]) ** -2
    best = modes(data, precisions)

    def draw(position: int, size: tuple[int, int]) -> Draws:
        rng, a, b = data.rng(position), [], []
        thresholds: Draws = {}
        for curve, labels in enumerate(data.layout.curves):
            at, m = (position, curve), best.categories[position, curve] + 1
            mode = best.theta[at][:m], best.covariance[at][:m, :m]
            theta = chains(rng, best.counts[at][:, : m - 1], precisions, mode, WARMUP, size)
            a.append(theta[0])
            b.append(np.exp(theta[1]))
            subscript = data.layout.subscript(*labels)
            thresholds |= {f"l{j}{subscript}": x for j, x in enumerate(theta[2:], 1)}
        return {"a": np.stack(a), "b": np.stack(b)} | thresholds

    return Posterior(data.layout, best.curves.status, draw, twin=best.curves)


def two_level(data: Scores, prior: dict[str, float]) -> Posterior:
    """Each score on its own, with all of its clusters and groups together."""
    from simstudy.roc_models.two_level import Scales, chains

    layout = data.layout
    classes = binormal.by_curve(data.moments())
    cells, unit = _standardised(classes, layout)

    def draw(position: int, size: tuple[int, int]) -> Draws:
        rng, parts = data.rng(position), []
        for s, score in enumerate(layout.scores):
            drawn = chains(rng, cells[:, position, s], Scales(**prior), WARMUP, size)
            location, scale = (np.moveaxis(x, (0, 1), (2, 3)) for x in drawn)
            parts.append(_two_level_draws(location, scale, unit[position, s], layout, score))
        by_curve = ("a", "b", "d", "variances")
        curves = {q: np.concatenate([part.pop(q) for part in parts]) for q in by_curve}
        return curves | {name: x for part in parts for name, x in part.items()}

    ranges = over_clusters(data.ranges, len(layout.clusters))  # any one cell may be empty
    return Posterior(layout, screen(ranges, needs_spread=True), draw, TWO_LEVEL, classes=classes)


def _standardised(classes: np.ndarray, layout: CurveLayout) -> tuple[np.ndarray, np.ndarray]:
    """Cell counts, means and sums of squares of z = (score - its mean) / s; and that s.

    s is the pooled SD within the two classes, whatever the cluster and group.
    """
    reps, scores = classes.shape[1], len(layout.scores)
    n, mean, variance = np.nan_to_num(classes).reshape(3, reps, scores, -1, 2)

    def total(x: np.ndarray, axes: Any = (2, 3)) -> np.ndarray:
        return (n * x).sum(axes, keepdims=True)

    one = np.ones(n.shape)
    between = mean - total(mean, 2) / total(one, 2)
    unit = np.sqrt(total(variance + between**2) / (total(one) - 2))
    cells = np.stack([n, (mean - total(mean) / total(one)) / unit, n * variance / unit**2])
    return cells.reshape(3, reps, scores, len(layout.clusters), -1), unit[..., 0, 0]


def _two_level_draws(
    location: np.ndarray, scale: np.ndarray, unit: float, layout: CurveLayout, score: str
) -> Draws:
    """The curves, and each effect's mean and tau, from (clusters + 2, effects, chains, draws)."""
    distance = location[:-2, 1::2].copy()
    distance[:, 1:] += distance[:, :1]
    b = np.exp(-scale[:-2, 1:]).repeat(len(layout.groups), 1)
    a = distance * np.exp(-scale[:-2].sum(1, keepdims=True))
    draws = {
        q: x.reshape(-1, *a.shape[2:]) for q, x in {"a": a, "b": b, "d": unit * distance}.items()
    }
    variances = unit**2 * np.exp(2 * scale[:-2, :, :, ::_THINNING].cumsum(1))
    draws["variances"] = variances.reshape(len(variances), 2, -1).repeat(len(layout.groups), 0)
    names = [("mu", ""), ("d", ""), *((e, group) for group in layout.groups[1:] for e in "gc")]
    hierarchy = np.concatenate([unit * location[-2:], scale[-2:]], 1).swapaxes(0, 1)
    for (name, group), both in zip([*names, ("lam", ""), ("rho", "")], hierarchy, strict=True):
        at = layout.subscript(score, "", group)
        draws |= {f"mean_{name}{at}": both[0], f"tau_{name}{at}": both[1]}
    return draws
