"""Starting values, from rough polychoric correlations and the categories' shares."""

import numpy as np
from scipy.special import ndtri

from simstudy.kernels.compiling import kernel
from simstudy.sem.mml.items import Items
from simstudy.sem.mml.patterns import Patterns
from simstudy.sem.mml.reduction import (
    COVARIANCES,
    MEANS,
    REGRESSIONS,
    VARIANCES,
    Entries,
    Form,
    Reduction,
)

_ROUNDS = 12
_MOST_COMMUNALITY = 0.9
_LEAST_MARKER = 0.2  # a loading in probits, per standard deviation
_LEAST_GAP = 0.05  # between thresholds


@np.errstate(all="ignore")
def rough_moments(
    items: Items, patterns: Patterns, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Probits of P(x > t) as (reps, groups, thresholds), and correlations pooled within groups.

    `counts` is (reps, groups, items, categories). To first order, a covariance of scores is the
    polychoric correlation times each item's sum of the normal densities at its thresholds.
    """
    totals = counts.sum(axis=3, keepdims=True)
    above = np.where(totals > 0, 1 - counts.cumsum(axis=3) / totals, 0.5)
    is_threshold = np.arange(counts.shape[3]) < np.array(items.categories)[:, None] - 1
    probits = ndtri(above)
    densities = (np.exp(-(probits**2) / 2) * is_threshold).sum(axis=3) / np.sqrt(2 * np.pi)
    means = (above * is_threshold).sum(axis=3)
    products, weights = _products(patterns, means, densities)
    return probits[:, :, is_threshold], (products / np.maximum(weights, 1e-9)).clip(-0.95, 0.95)


@kernel
def _products(
    patterns: Patterns, means: np.ndarray, densities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of items, the sums of their deviations' products and of their densities'."""
    reps, groups, p = means.shape
    products, weights = np.zeros((reps, p, p)), np.zeros((reps, p, p))
    deviation, density = np.empty(p), np.empty(p)
    for r in range(reps):
        for g in range(groups):
            for i in range(patterns.bounds[r, g, 0], patterns.bounds[r, g, 1]):
                for j in range(p):
                    is_seen = patterns.codes[i, j] >= 0
                    deviation[j] = is_seen * (patterns.codes[i, j] - means[r, g, j])
                    density[j] = is_seen * densities[r, g, j]
                for j in range(p):
                    a, b = patterns.counts[i] * deviation[j], patterns.counts[i] * density[j]
                    for k in range(p):
                        products[r, j, k] += a * deviation[k]
                        weights[r, j, k] += b * density[k]
    return products, weights


def start(
    form: Form, probits: np.ndarray, correlations: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """(reps, free). `sizes` (reps, groups, items) weigh the groups' thresholds."""
    loadings, correlation = _factored(form, correlations)
    theta = _in_own_units(form, loadings, correlation)
    theta = made_definite(form, theta)
    return _made_ordered(form, theta + _locations(form, theta, probits, sizes))


def _is_used(entries: Entries) -> np.ndarray:
    """Whether each is free or nonzero in some group."""
    return (entries.fixed != 0).any(axis=0)


def _factored(form: Form, correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes (reps, dimensions, items) and the latent correlation, by rough least squares."""
    loads = _is_used(form.loadings).T
    (d, p), reps = loads.shape, len(correlations)
    is_used, apart = _is_used(form.latent), 1 - np.eye(p)
    is_related = is_used[COVARIANCES].any() or is_used[REGRESSIONS].any()
    shares, blocks = loads / np.maximum(loads.sum(axis=0), 1), loads[:, None] * loads[..., None]
    values, vectors = np.linalg.eigh(correlations[:, None] * apart * blocks)
    loadings = vectors[..., -1] * np.sqrt(np.maximum(values[..., -1:], 0.01)) * shares
    correlation = np.zeros((reps, 1, 1))
    for _ in range(_ROUNDS if d > 1 else 2):
        structure = loadings + correlation * loadings[:, ::-1]
        residual = (correlations - loadings.mT @ structure) * apart
        squares = structure**2
        others = squares.sum(axis=2, keepdims=True) - squares + 0.05
        if is_related:
            pairs = loadings[:, 0, :, None] * loadings[:, 1, None] * apart
            pairs = pairs + pairs.mT
            change = (pairs * residual).sum(axis=(1, 2)) / ((pairs**2).sum(axis=(1, 2)) + 0.01)
            correlation = (correlation + change[:, None, None] / 2).clip(-0.9, 0.9)
        loadings = (loadings + shares * (structure @ residual) / others / 2).clip(-1, 1)
    communality = (loadings * (loadings + correlation * loadings[:, ::-1])).sum(axis=1)[:, None]
    kept = np.minimum(communality, _MOST_COMMUNALITY)
    factor = np.sqrt(kept / (np.maximum(communality, 1e-12) * (1 - kept)))
    return form.items.scale * loadings * factor, correlation[:, 0, 0]


def _in_own_units(form: Form, slopes: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Loadings, variances and regressions in the table's units for each latent variable."""
    # B_21 comes first, and has the second latent variable as its outcome.
    is_outcome = _is_used(form.latent)[REGRESSIONS][::-1]
    unexplained = np.ones(slopes.shape[:2])
    unexplained[:, np.flatnonzero(is_outcome)] = 1 - correlation[:, None] ** 2
    sd = np.column_stack([_unit(form, f, slopes[:, f], x) for f, x in enumerate(unexplained.T)])
    latent = np.zeros((len(slopes), form.latent.free.shape[1]))
    latent[:, VARIANCES] = sd**2 * unexplained
    if is_outcome.any():
        latent[:, REGRESSIONS] = correlation[:, None] * sd[:, ::-1] / sd / is_outcome.sum()
    else:
        latent[:, COVARIANCES] = (correlation * sd.prod(axis=1))[:, None]
    loadings = slopes.mT / sd[:, None]
    return _averaged(form.table.size, (form.loadings, loadings), (form.latent, latent))


def _unit(form: Form, f: int, slopes: np.ndarray, unexplained: np.ndarray) -> np.ndarray:
    """(reps,) latent variable f's standard deviation; negative if it runs against `slopes`."""
    fixed, layout = np.nan_to_num(form.loadings.fixed[0, :, f]), form.table.layout
    if size := np.linalg.norm(fixed):
        along = (slopes * fixed).sum(axis=1) / size
        return (
            np.copysign(np.maximum(np.abs(along), _LEAST_MARKER * form.items.scale), along) / size
        )
    sd = np.sqrt(np.nan_to_num(form.latent.fixed[0, VARIANCES][f], nan=1.0) / unexplained)
    marker = form.table.marker(layout.latent[f])
    return np.copysign(sd, slopes[:, layout.index[marker]]) if marker in layout.observed else sd


def _averaged(size: int, *parts: tuple[Entries, np.ndarray]) -> np.ndarray:
    """Each parameter's mean over its entries, which have these values in every group; else 0."""
    totals, counts = np.zeros((size, len(parts[0][1]))), np.zeros(size)
    for entries, values in parts:
        is_free = entries.free >= 0
        each = np.broadcast_to(values[:, None], (len(values), *is_free.shape))[:, is_free]
        np.add.at(totals, entries.free[is_free], each.T)
        np.add.at(counts, entries.free[is_free], 1)
    return np.ascontiguousarray(totals.T / np.maximum(counts, 1))


def made_definite(form: Form, theta: np.ndarray) -> np.ndarray:
    """Where fixed or shared values make S indefinite, raise variances and shrink covariances."""
    factors = np.ones(form.table.size + 1)
    factors[form.latent.free[:, COVARIANCES]], factors[form.latent.free[:, VARIANCES]] = 0.5, 2
    for _ in range(_ROUNDS):
        if (is_definite := Reduction(form, theta).is_definite).all():
            break
        theta = np.where(is_definite[:, None], theta, theta * factors[:-1])
    return theta


def _locations(form: Form, theta: np.ndarray, probits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Thresholds, intercepts and means, by least squares. The reduced form is linear in them."""
    items, at = form.items, Reduction(form, theta)
    owner = items.owner[items.intercepts]
    variances = items.scale**2 + (at.reduced[..., items.slopes] ** 2).sum(axis=3)
    gaps = at.reduced[..., items.intercepts] - probits * np.sqrt(variances[..., owner])
    means = form.latent.slots[:, MEANS]
    moves = np.hstack([form.thresholds.slots, form.intercepts.slots, means]).max(axis=1)
    design = at.jacobian.take(items.intercepts, axis=2) * moves[:, None]
    weighted = design.mT * sizes[:, :, None, owner]
    return form.newton((weighted @ gaps[..., None])[..., 0], weighted @ design).step


def _made_ordered(form: Form, theta: np.ndarray) -> np.ndarray:
    """Push free thresholds apart where fixed or shared ones have put them out of order."""
    free, owner = form.thresholds.free, form.items.owner[form.items.intercepts]
    for _ in range(max(form.items.categories) * 2):
        values = form.thresholds.at(theta)
        crossed = np.argwhere((np.diff(values) <= 0) & (np.diff(owner) == 0))
        for r, g, t in crossed:
            if free[g, t + 1] >= 0 and (free[g, t] < 0 or values[r, g, t] >= 0):
                theta[r, free[g, t + 1]] = values[r, g, t] + _LEAST_GAP
            elif free[g, t] >= 0:
                theta[r, free[g, t]] = values[r, g, t + 1] - _LEAST_GAP
        if not len(crossed):
            break
    return theta
