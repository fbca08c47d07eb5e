"""Alignment (Asparouhov and Muthen, 2014): the latent means and variances that leave least bias.

Everything is a function of the groups' configural estimates, k in each, which are independent
between groups. Derivatives by them end in the axes (groups, k), and give the delta method's
covariances. They include the error of the alignment itself.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status, Test
from simstudy.item_bias.aligned_parts import AlignedParts
from simstudy.item_bias.alignment_loss import Simplicity
from simstudy.item_bias.configural import Configural, Scale, configural
from simstudy.item_bias.strategy import Findings, Task
from simstudy.item_bias.units import Unit, Units
from simstudy.optimiser.block_solve import homes_of
from simstudy.sem.block_parts import is_deferred
from simstudy.sem.dense import inverse
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved
from simstudy.sem.syntax import THRESHOLD
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.signs import open_signs

if TYPE_CHECKING:
    from simstudy.item_bias import Dif

_STEP = 1e-30  # of a complex-step derivative


class Fits(NamedTuple):
    """The configural fits of the replications in which all of them succeeded."""

    values: np.ndarray  # (reps, groups, rows) of `Configural.rows`
    selects: np.ndarray  # (rows, k) their derivatives by the estimates
    covariances: np.ndarray  # (reps, groups, k, k)
    sd: np.ndarray  # (reps, variables) pooled within the groups
    weights: np.ndarray  # (reps, groups) as the roots of their sizes, with the mean 1

    def pooled(self) -> Self:
        """As if the groups' covariances differed only by their sizes."""
        sizes = self.weights[..., None, None] ** 2
        per_case = _mean(sizes * self.covariances, self.weights**2)
        return self._replace(covariances=per_case[:, None] / sizes)

    def weighted(self, slopes: np.ndarray) -> np.ndarray:
        """J V, for the derivatives J (reps, q, groups, k). Its last two axes are joined."""
        return _joined((slopes.swapaxes(1, 2) @ self.covariances).swapaxes(1, 2))


def _joined(slopes: np.ndarray) -> np.ndarray:
    return slopes.reshape(*slopes.shape[:-2], slopes.shape[-2] * slopes.shape[-1])


class Aligned(NamedTuple):
    """The loadings, or the intercepts, of one latent variable. See `Simplicity`."""

    problem: Simplicity
    u: np.ndarray  # (reps, groups)
    x: np.ndarray  # (reps, groups, parameters)
    direct: np.ndarray  # (reps, groups, parameters, k) x's derivatives at a fixed u
    moves: np.ndarray  # (reps, groups, groups, k) u's derivatives
    has_converged: np.ndarray


class Alignment(NamedTuple):
    """The alignment of one latent variable."""

    scale: Scale
    signs: np.ndarray  # (reps, groups) that turn the groups' latent variables the same way
    loadings: Aligned
    intercepts: Aligned


def check(options: "Dif", units: Units) -> None:
    if options.anchors or options.partial:
        key = "anchors" if options.anchors else "partial"
        raise InputError(f"{key}: alignment holds no item equal across groups; leave it out")
    if "residuals" in (*options.test, *options.equal):
        raise InputError("alignment compares loadings and intercepts or thresholds, not residuals")
    if configural(units).aligned.size != units.wide.size and open_signs(units.table):
        raise InputError(
            "test: with std_lv, alignment tests both loadings and intercepts. "
            'Set unit = "parameter" to flag them apart'
        )


@np.errstate(all="ignore")
def alignment(task: Task) -> Findings:
    model, reps = configural(task.units), len(task.sample)
    fits, status = _fits(model, task)
    live, table = status <= Status.IMPROPER, model.aligned
    wanted = free_parameters(table, task.names)
    theta = np.full((reps, table.size), np.nan)
    parts: Any = np.broadcast_to(np.nan, (reps, 1, len(wanted), len(wanted)))
    columns = np.full((6, reps, len(task.units)), np.nan)
    if live.any():
        found = [_align(model, fits, scale, task.options.epsilon) for scale in model.scales]
        theta[live], own = _solution(model, fits, found, wanted)
        if live.all() and is_deferred(table, len(wanted)):
            parts = own
        else:
            parts = parts.copy()
            parts[live] = own
        columns[:, live] = np.stack(_unit_columns(model, fits, found, task.units), axis=2)
        ended = np.all([a.loadings.has_converged & a.intercepts.has_converged for a in found], 0)
        is_sound = np.isfinite(columns[0, live]).all(axis=1)
        faults = [Status.NOT_CONVERGED, Status.SINGULAR]
        status[live] = np.select([~ended, ~is_sound], faults, status[live])
    statistic, df, p, furthest, of_loadings, of_intercepts = columns
    details = {
        "group": np.array([*task.sample.groups, ""])[np.nan_to_num(furthest, nan=-1).astype(int)],
        "r2_loading": of_loadings,
        "r2_intercept": of_intercepts,
    }
    solved = Solved(table, theta, wanted, parts, status)
    return task.decided(Test(statistic, df, p), status, details, solved)


def _fits(model: Configural, task: Task) -> tuple[Fits, np.ndarray]:
    """The configural fits, and each replication's status: the worst of its groups'."""
    solved, groups = model.fit(task.sample), len(task.sample.groups)
    status = solved.status.reshape(-1, groups).max(axis=1)
    live, table = status <= Status.IMPROPER, solved.table
    theta = solved.theta.reshape(len(live), groups, -1)[live]
    values = np.concatenate([table.values(theta), table.thresholds.values(theta)], axis=3)
    free = np.array([table.parameters[row].free for row in model.own_rows])
    k, sizes = len(solved.wanted), model.sizes(task.sample)[live]
    order = [table.layout.index[name] for name in model.aligned.layout.observed]
    variances = table.ram(theta).implied.covariances[:, :, 0, order, order]
    fits = Fits(
        values[:, :, 0].take(model.own_rows, 2),
        (free[:, None] == solved.wanted).astype(float),
        solved.parts.reshape(len(live), groups, k, k)[live],
        np.sqrt(_mean(np.ascontiguousarray(variances), sizes)),
        np.sqrt(sizes) / np.sqrt(sizes).mean(axis=1, keepdims=True),
    )
    return fits, status


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean over the groups, which are the second axis."""
    shares = weights[:, None] / weights.sum(axis=1)[:, None, None]
    shape = values.shape
    flat = values.reshape(*shape[:2], int(np.prod(shape[2:])))
    return (shares @ flat).reshape(shape[0], *shape[2:])


def _align(model: Configural, fits: Fits, scale: Scale, epsilon: float) -> Alignment:
    """Items are divided by their pooled standard deviations, so that their units do not matter.

    A threshold is the negative of an intercept. Each group's latent variable is turned towards
    the first principal axis of all groups' loadings.
    """
    index = model.aligned.layout.index
    sd = fits.sd.take([index[model.parameter(i).rhs] for i in scale.loadings], 1)[:, None]
    unsigned = fits.values.take(scale.loadings, 2) / sd
    axis = np.linalg.eigh(unsigned.mT @ unsigned)[1][:, :, -1:]
    signs = np.where(unsigned @ axis < 0, -1.0, 1.0)
    loadings, of_loadings = signs * unsigned, (signs / sd)[..., None] * fits.selects[scale.loadings]
    kinds = np.array([-1 if model.parameter(i).op == THRESHOLD else 1 for i in scale.intercepts])
    factors = kinds / sd.take(scale.item_of, 2)
    intercepts = factors * fits.values.take(scale.intercepts, 2)
    of_intercepts = factors[..., None] * fits.selects[scale.intercepts]
    by_loadings = Simplicity(loadings, None, fits.weights, epsilon)
    by_intercepts = Simplicity(loadings.take(scale.item_of, 2), intercepts, fits.weights, epsilon)
    return Alignment(
        scale,
        signs[..., 0],
        _aligned(by_loadings, of_loadings, None),
        _aligned(by_intercepts, of_loadings.take(scale.item_of, 2), of_intercepts),
    )


def _aligned(
    problem: Simplicity, of_loadings: np.ndarray, of_intercepts: np.ndarray | None
) -> Aligned:
    u, has_converged = problem.least()
    changes = problem.changes(u, of_loadings, of_intercepts)
    return Aligned(problem, u, problem.aligned(u), *changes, has_converged)


def _unit_columns(
    model: Configural, fits: Fits, found: list[Alignment], units: Units
) -> list[np.ndarray]:
    """For each unit (6, reps): its `_test`, and its item's R-squared.

    An ordered item's loading that is too low by chance has too low a standard error as well,
    which would flag it too often. So its statistic is at most that on pooled covariances.
    """
    columns, readings = {}, [fits, fits.pooled()] if model.aligned.categories else [fits]
    for one in found:
        deviations, scale = [Deviations.of(reading, one) for reading in readings], one.scale
        rows = model.rows[0, [*scale.loadings, *scale.intercepts]].tolist()
        items = [model.parameter(place).rhs for place in scale.loadings]
        explained = dict(zip(items, _r_squared(one), strict=True))
        for unit in units.each:
            if unit.item in items:
                at = [rows.index(row) for row in unit.rows[0]]
                each = np.min([own.wald(at) for own in deviations], axis=0)
                columns[unit.name] = np.array([*_test(each, unit), *explained[unit.item]])
    return [columns[name] for name in units.names]


class Deviations(NamedTuple):
    """Each group's aligned loadings and then intercepts, less their weighted means over groups.

    The derivative of one is x' du - d(mean) + its direct part. Their covariances within a group
    are built from those of the three parts, which spares a (groups, groups, k) array for each.
    """

    values: np.ndarray  # (reps, groups, parameters)
    slopes: np.ndarray  # (reps, groups, parameters) x'
    kinds: np.ndarray  # (parameters,) which u moves it: 0 for t, 1 for b
    of_u: np.ndarray  # (reps, groups, 2, 2) Cov(u, u)
    with_means: np.ndarray  # (reps, groups, 2, parameters) Cov(u, mean)
    of_means: np.ndarray  # (reps, parameters, parameters) Cov(mean, mean)
    direct: np.ndarray  # (reps, groups, parameters, k) times V
    local: np.ndarray  # the same shape: x' du - d(mean) + direct / 2, by the group's own estimates

    @classmethod
    def of(cls, fits: Fits, one: Alignment) -> Self:
        both, (reps, groups) = (one.loadings, one.intercepts), fits.weights.shape
        x = np.concatenate([kind.x for kind in both], axis=2)
        direct = np.concatenate([kind.direct for kind in both], axis=2)
        each = [kind.problem.slopes(kind.u) for kind in both]
        slopes, kinds = np.concatenate(each, axis=2), np.repeat([0, 1], [s.shape[2] for s in each])
        shares, own = fits.weights[..., None] / groups, np.arange(groups)
        moved = [(shares * s).mT @ _joined(kind.moves) for s, kind in zip(each, both, strict=True)]
        means = (shares[..., None] * direct).swapaxes(1, 2)
        means = means + np.concatenate(moved, axis=1).reshape(means.shape)
        moves = np.stack([kind.moves for kind in both], axis=2)
        weighted = fits.weighted(moves.reshape(reps, 2 * groups, groups, -1))
        local = slopes[..., None] * moves[:, own, :, own].swapaxes(0, 1).take(kinds, 2)
        return cls(
            x - _mean(x, fits.weights)[:, None],
            slopes,
            kinds,
            weighted.reshape(reps, groups, 2, -1) @ _joined(moves).mT,
            (weighted @ _joined(means).mT).reshape(reps, groups, 2, -1),
            fits.weighted(means) @ _joined(means).mT,
            direct @ fits.covariances,
            local - means.swapaxes(1, 2) + direct / 2,
        )

    def wald(self, at: list[int]) -> np.ndarray:
        """(reps, groups): each group's statistic for the parameters `at`."""
        x, slopes, kinds = self.values.take(at, 2), self.slopes.take(at, 2), self.kinds[at]
        of_u = self.of_u.take(kinds, 2).take(kinds, 3) * slopes[:, :, None]
        half = slopes[..., None] * (of_u / 2 - self.with_means.take(kinds, 2).take(at, 3))
        half += self.direct.take(at, 2) @ self.local.take(at, 2).mT
        covariance = half + half.mT + self.of_means.take(at, 1).take(at, 2)[:, None]
        return np.vecdot(x, (inverse(covariance) @ x[..., None])[..., 0])


def _test(each: np.ndarray, unit: Unit) -> list[np.ndarray]:
    """The largest of the groups' Wald statistics, its df, its p value and its group.

    The p value has Bonferroni's correction. Two groups have the same test, which counts once.
    """
    first = int(each.shape[1] == 2)
    each = each[:, first:]
    statistic, df = each.max(axis=1), np.full(len(each), float(unit.rows.shape[1]))
    p = np.minimum(1, each.shape[1] * chdtrc(df, statistic))
    return [statistic, df, p, first + each.argmax(axis=1)]


def _r_squared(one: Alignment) -> np.ndarray:
    """(items, 2, reps): how much of their configural variance the latent variable explains.

    With L and N the means over groups of the aligned loading and intercept, invariance predicts
    the loading exp(t) L and the intercept N + b exp(t) L. An item's thresholds are pooled, and a
    share below 0 counts as 0.
    """
    t, b, item_of = one.loadings, one.intercepts, one.scale.item_of
    assert b.problem.intercepts is not None
    predicted = np.exp(t.u)[..., None] * t.x.mean(axis=1, keepdims=True)
    left = b.problem.intercepts - b.u[..., None] * predicted.take(item_of, 2)
    pooling = (item_of[:, None] == np.arange(predicted.shape[2])).astype(float)
    of_loadings = (t.problem.loadings - predicted).var(axis=1) / t.problem.loadings.var(axis=1)
    residual, total = (a.var(axis=1)[:, None] @ pooling for a in (left, b.problem.intercepts))
    return np.maximum(1 - np.stack([of_loadings, (residual / total)[:, 0]], axis=1), 0).T


def _rescaling(
    model: Configural, fits: Fits, one: Alignment
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """m and s (reps, groups) for which the latent variable is m + s times its configural self.

    The first group gets the mean 0 and the model's unit, c times its configural one. With
    r = exp(t - t_1), s = c r and m = c (r b - b_1). Their derivatives come second.
    """
    unit, (t, b) = model.parameter(one.scale.unit), (one.loadings, one.intercepts)
    of_log_c = np.zeros(t.moves[:, :1].shape)
    if unit.op == "=~":
        marker = fits.values[:, :1, one.scale.unit]
        c = marker / unit.value
        of_log_c[:, 0, 0] = fits.selects[one.scale.unit] / marker
    else:
        c = np.copysign(np.sqrt(unit.value), fits.values[:, :1, one.scale.loadings[0]])
    c, r = c * one.signs[:, :1], np.exp(t.u - t.u[:, :1])
    m, s = c * (r * b.u - b.u[:, :1]), c * r * one.signs
    of_log_r, by = t.moves - t.moves[:, :1], (..., None, None)
    of_m = m[by] * of_log_c + c[by] * (r[by] * (b.moves + b.u[by] * of_log_r) - b.moves[:, :1])
    return [m, s], [of_m, s[by] * (of_log_r + of_log_c)]


def _solution(
    model: Configural, fits: Fits, found: list[Alignment], wanted: tuple[int, ...]
) -> tuple[np.ndarray, Any]:
    """The free parameters of `model.aligned`, and the covariances of those wanted."""
    table, (reps, _, count) = model.aligned, fits.values.shape
    free = np.hstack([table.free, table.thresholds.free])
    rescalings = [_rescaling(model, fits, one) for one in found]
    latent = np.stack([values[i] for i in (0, 1) for values, _ in rescalings], axis=2)
    of_latent = np.stack([slopes[i] for i in (0, 1) for _, slopes in rescalings], axis=2)
    has_mean = [table.rows[f"{scale.latent}~1.g2"] for scale in model.scales]
    is_used = np.array([table.parameters[row].free >= 0 for row in has_mean] + [1] * len(found))
    point = np.concatenate([fits.values, latent * is_used], axis=2)
    theta = np.empty((reps, table.size))
    theta[:, free[free >= 0]] = _rescaled(table, point)[:, free >= 0]
    if not wanted:
        return theta, np.empty((reps, 1, 0, 0))
    group, place = homes_of(free, table.size).take(wanted, 1)
    is_zero = ~fits.selects.any(axis=1) & (fits.values[0, 0] == 0)
    local, matters = _local_slopes(table, point, is_zero, group, place)
    direct = local[:, :, :count] @ fits.selects
    used = np.flatnonzero(is_used & matters[count:])
    shares, of_used = local[:, :, count + used], of_latent.take(used, 2)
    return theta, AlignedParts(fits.covariances, group, direct, shares, of_used)


def _local_slopes(
    table: ParameterTable,
    point: np.ndarray,
    is_zero: np.ndarray,
    group: np.ndarray,
    place: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives (reps, wanted, n) of `_rescaled` by complex steps, and which are not 0."""
    size = point.shape[2]
    steps, arbitrary = 1j * _STEP * np.eye(size), np.sqrt(np.arange(2.0, size + 2))
    arbitrary[np.flatnonzero(is_zero)] = 0  # what is fixed there
    matters = np.asarray(_rescaled(table, arbitrary + steps).imag[:, place].any(axis=1))
    local = np.zeros((len(point), len(place), size))
    nudged = _rescaled(table, point[:, :, None] + steps[matters])
    local[:, :, matters] = nudged.imag.mT[:, group, place] / _STEP
    return local, matters


def _rescaled(table: ParameterTable, point: np.ndarray) -> np.ndarray:
    """A group's entries and thresholds once each latent variable f has become m + s f.

    `point` (..., n) has the old ones, all m and all s. A path from j to i is multiplied by
    s_i / s_j, and a covariance by s_i s_j. An intercept also gains m_i, and loses what the new
    paths carry of the other m. An ordered item's thresholds gain that instead.
    """
    layout, (is_path, row, column) = table.layout, table.positions.T
    latent, lead = len(layout.latent), point.shape[:-1]
    cuts = np.cumsum([len(row), len(table.threshold_items), latent])
    entries, thresholds, *shifts = np.split(point, cuts, axis=-1)
    m, s = (np.full((*lead, len(layout.names)), fill, point.dtype) for fill in (0, 1))
    m[..., len(layout.observed) : -1], s[..., len(layout.observed) : -1] = shifts
    entries = entries * s[..., row] * np.where(is_path, 1 / s[..., column], s[..., column])
    carried = np.zeros_like(m)
    for i in np.flatnonzero(
        is_path & (column >= len(layout.observed)) & (column < layout.constant)
    ):
        carried[..., row[i]] += entries[..., i] * m[..., column[i]]
    means = np.flatnonzero(is_path & (column == layout.constant))
    entries[..., means] += (m - carried)[..., row[means]]
    thresholds = thresholds + carried[..., table.ordered_columns[table.threshold_items]]
    return np.concatenate([entries, thresholds], axis=-1)
