"""Markov chains for the two-level binormal model, from cell counts, means and sums of squares.

    z ~ N(mu_k + d_k D + g_k G + c_k D G, sigma_kD)        log sigma_kD = lam_k + rho_k D

Each effect is N(B, tau) over the clusters k. An array of effects has a row for each cluster, then
the row of B and the row of tau. Further groups add their own g and c.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.compiling import kernel, subroutine
from simstudy.roc_models.sampling import WIDTH, draw_normal, slice_sampler

B, TAU = -2, -1


class Scales(NamedTuple):
    """The prior SDs of B, and of the half-normal tau, for the location and the scale effects."""

    location: float
    location_tau: float
    log_sd: float
    log_sd_tau: float


class _Model(NamedTuple):
    n: np.ndarray  # (clusters, cells); cell 2 G + D
    mean: np.ndarray
    squares: np.ndarray
    design: np.ndarray  # (cells, location effects)
    prior: Scales


class _State(NamedTuple):
    location: np.ndarray  # (clusters + 2, effects): mu, d, g, c
    scale: np.ndarray  # (clusters + 2, 2): lam, rho
    exact: np.ndarray  # (clusters, effects + 1, effects): the likelihood's precision, then shift
    marginal: np.ndarray  # the same for B, with the cluster's effects integrated out
    pooled: np.ndarray  # the same for B from all clusters
    n: np.ndarray  # (clusters, 2): the size of each class
    misfit: np.ndarray  # (clusters, 2): its sum of squared residuals over sigma^2


def chains(
    rng: np.random.Generator, cells: np.ndarray, prior: Scales, warmup: int, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the location and scale effects, each (chains, draws, clusters + 2, effects).

    `cells` is (3, clusters, cells): counts, means and sums of squares, all 0 in an empty cell.
    """
    n, mean, squares = np.ascontiguousarray(cells)
    clusters, p = n.shape
    by_group = np.eye(p // 2)
    by_group[:, 0] = 1
    model = _Model(n, mean, squares, np.kron(by_group, [[1.0, 0], [1, 1]]), prior)
    sizes, spread = (x.reshape(clusters, -1, 2).sum(1) for x in (n, squares))
    location, scale = np.empty((*size, clusters + 2, p)), np.empty((*size, clusters + 2, 2))
    for chain in range(size[0]):
        state = _State(
            location=np.zeros((clusters + 2, p)),
            scale=np.zeros((clusters + 2, 2)),
            exact=np.zeros((clusters, p + 1, p)),
            marginal=np.zeros((clusters, p + 1, p)),
            pooled=np.zeros((p + 1, p)),
            n=sizes,
            misfit=np.zeros(sizes.shape),
        )
        # Chains start apart: tau from its prior, and each sigma a little off its estimate.
        noise = rng.standard_normal(sizes.shape) / np.sqrt(sizes + 2)
        state.scale[:B] = np.diff(np.log((spread + 1) / (sizes + 1)) / 2 + noise, prepend=0)
        state.scale[TAU] = prior.log_sd_tau * np.abs(rng.standard_normal(2))
        state.location[TAU] = prior.location_tau * np.abs(rng.standard_normal(p))
        _run(rng, model, state, warmup, location[chain], scale[chain])
    return location, scale


@kernel
def _run(
    rng: np.random.Generator,
    model: _Model,
    state: _State,
    warmup: int,
    location: np.ndarray,
    scale: np.ndarray,
) -> None:
    for draw in range(-warmup, len(location)):
        _weigh_cells(model, state)
        _draw_location_means(rng, model, state)
        _draw_location_taus(rng, model, state)
        _draw_locations(rng, state)
        _measure_misfit(model, state)
        _draw_scales(rng, model, state)
        for effect in range(2):
            _draw_scale_hierarchy(rng, model, state, effect)
        if draw >= 0:
            _copy(state.location, location[draw])
            _copy(state.scale, scale[draw])


@subroutine
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


# Location effects. Given sigma they are jointly normal, so B and tau are drawn with the clusters'
# effects integrated out: that is what keeps the chain from sticking where tau is small.


@subroutine
def _weigh_cells(model: _Model, state: _State) -> None:
    """Each cluster's X'WX and X'W mean, where W = n / sigma^2; and the same seen from B."""
    p, x = len(model.design), model.design
    for k in range(len(model.n)):
        system = state.exact[k]
        system[:] = 0
        lam, rho = state.scale[k, 0], state.scale[k, 1]
        precisions = math.exp(-2 * lam), math.exp(-2 * (lam + rho))
        for cell in range(p):
            for i in range(p):
                if x[cell, i]:
                    weight = model.n[k, cell] * precisions[cell & 1]
                    system[p, i] += weight * model.mean[k, cell]
                    for j in range(p):
                        system[i, j] += weight * x[cell, j]
        _copy(system, state.marginal[k])
    for effect in range(p):
        _add_variance(state.marginal, effect, state.location[TAU, effect] ** 2)


@subroutine
def _add_variance(systems: np.ndarray, effect: int, variance: float) -> None:
    """Blur one effect by more `variance`: A <- A - a a' v / (1 + v A_ee), a being its column."""
    _, rows, p = systems.shape
    for k in range(len(systems)):
        kept = 1 / (1 + variance * systems[k, effect, effect])
        for i in range(rows):
            if i != effect:
                factor = variance * kept * systems[k, i, effect]
                for j in range(p):
                    systems[k, i, j] -= factor * systems[k, effect, j]
        for j in range(p):
            systems[k, effect, j] *= kept


@subroutine
def _draw_location_means(rng: np.random.Generator, model: _Model, state: _State) -> None:
    p = len(model.design)
    for i in range(p + 1):
        for j in range(p):
            total = (i == j) / model.prior.location**2
            for k in range(len(model.n)):
                total += state.marginal[k, i, j]
            state.pooled[i, j] = total
    draw_normal(rng, state.pooled[:p], state.pooled[p])
    for i in range(p):
        state.location[B, i] = state.pooled[p, i]
        for k in range(len(model.n)):  # from here on, shifts are about the departures from B
            for j in range(p):
                state.marginal[k, p, j] -= state.marginal[k, j, i] * state.pooled[p, i]
                state.exact[k, p, j] -= state.exact[k, j, i] * state.pooled[p, i]


@subroutine
def _location_tau_density(log_tau: float, given: tuple[np.ndarray, int, float, float]) -> float:
    """The change that `_add_variance` would make to the log likelihood, and the prior."""
    systems, effect, present, prior_sd = given
    variance = math.exp(2 * log_tau)
    total, change = log_tau - variance / (2 * prior_sd**2), variance - present
    for k in range(len(systems)):
        growth = 1 + change * systems[k, effect, effect]
        total += (change * systems[k, -1, effect] ** 2 / growth - math.log(growth)) / 2
    return total


_move_location_tau = slice_sampler(_location_tau_density)


@subroutine
def _draw_location_taus(rng: np.random.Generator, model: _Model, state: _State) -> None:
    for effect in range(len(model.design)):
        old = state.location[TAU, effect]
        given = state.marginal, effect, old**2, model.prior.location_tau
        new = math.exp(_move_location_tau(rng, math.log(old), WIDTH, given))
        state.location[TAU, effect] = new
        _add_variance(state.marginal, effect, new**2 - old**2)


@subroutine
def _draw_locations(rng: np.random.Generator, state: _State) -> None:
    p = state.location.shape[1]
    for k in range(len(state.exact)):
        for i in range(p):
            state.exact[k, i, i] += 1 / state.location[TAU, i] ** 2
        draw_normal(rng, state.exact[k, :p], state.exact[k, p])
        for i in range(p):
            state.location[k, i] = state.location[B, i] + state.exact[k, p, i]


# Scale effects. They cannot be integrated out, so B and tau each move twice: with the clusters'
# effects fixed, which suits large clusters, and carrying them along, which suits small ones.
# Adding x to a class's log sigma adds -n x - misfit (exp(-2 x) - 1) / 2 to the log likelihood.


@subroutine
def _measure_misfit(model: _Model, state: _State) -> None:
    state.misfit[:] = 0
    for k in range(len(model.n)):
        for cell in range(len(model.design)):
            residual = model.mean[k, cell]
            for i in range(len(model.design)):
                residual -= model.design[cell, i] * state.location[k, i]
            state.misfit[k, cell & 1] += model.squares[k, cell] + model.n[k, cell] * residual**2
        for d in range(2):
            state.misfit[k, d] *= math.exp(-2 * (state.scale[k, 0] + d * state.scale[k, 1]))


@subroutine
def _shift_density(x: float, given: tuple[float, float, float]) -> float:
    slope, misfit, precision = given
    return -slope * x - misfit * math.exp(-2 * x) / 2 - precision * x * x / 2


_move_shift = slice_sampler(_shift_density)


@subroutine
def _shift(
    rng: np.random.Generator,
    state: _State,
    clusters: tuple[int, int],
    departure: tuple[float, float],
    sd: tuple[float, float],
) -> tuple[float, float]:
    """Move these clusters' lam and rho together; they lie `departure` from a prior with `sd`.

    Three moves change the log sigma of both classes, of positives and of negatives.
    """
    lam, rho = 0.0, 0.0
    for along_lam, along_rho in ((1, 0), (0, 1), (1, -1)):
        moved = along_lam, along_lam + along_rho
        n = misfit = 0.0
        for k in range(clusters[0], clusters[1]):
            for d in range(2):
                n, misfit = n + moved[d] * state.n[k, d], misfit + moved[d] * state.misfit[k, d]
        of_lam, of_rho = along_lam / sd[0] ** 2, along_rho / sd[1] ** 2
        slope = n + of_lam * (departure[0] + lam) + of_rho * (departure[1] + rho)
        precision = abs(of_lam) + abs(of_rho)
        x = _move_shift(rng, 0.0, WIDTH / math.sqrt(2 * n + precision), (slope, misfit, precision))
        lam, rho, factor = lam + along_lam * x, rho + along_rho * x, math.exp(-2 * x)
        for k in range(clusters[0], clusters[1]):
            for d in range(2):
                state.misfit[k, d] *= factor if moved[d] else 1.0
    for k in range(clusters[0], clusters[1]):
        state.scale[k, 0] += lam
        state.scale[k, 1] += rho
    return lam, rho


@subroutine
def _draw_scales(rng: np.random.Generator, model: _Model, state: _State) -> None:
    scale, clusters = state.scale, len(model.n)
    for k in range(clusters):
        departure = scale[k, 0] - scale[B, 0], scale[k, 1] - scale[B, 1]
        _shift(rng, state, (k, k + 1), departure, (scale[TAU, 0], scale[TAU, 1]))
    sd = model.prior.log_sd
    lam, rho = _shift(rng, state, (0, clusters), (scale[B, 0], scale[B, 1]), (sd, sd))
    scale[B, 0] += lam
    scale[B, 1] += rho


@subroutine
def _spread_density(log_tau: float, given: tuple[int, float, float]) -> float:
    clusters, squares, prior_sd = given
    variance = math.exp(2 * log_tau)
    return (1 - clusters) * log_tau - squares / (2 * variance) - variance / (2 * prior_sd**2)


@subroutine
def _stretch_density(x: float, given: tuple[_State, int, float]) -> float:
    """Of multiplying tau and every departure from B by 1 + x. A negative tau mirrors them."""
    state, effect, prior_sd = given
    total = -(((1 + x) * state.scale[TAU, effect] / prior_sd) ** 2) / 2
    for k in range(len(state.n)):
        shift = x * (state.scale[k, effect] - state.scale[B, effect])
        factor = math.exp(-2 * shift)
        for d in range(effect, 2):
            total -= state.n[k, d] * shift + state.misfit[k, d] * factor / 2
    return total


_move_spread, _move_stretch = slice_sampler(_spread_density), slice_sampler(_stretch_density)


@subroutine
def _draw_scale_hierarchy(
    rng: np.random.Generator, model: _Model, state: _State, effect: int
) -> None:
    column, clusters, prior_sd = state.scale[:, effect], len(model.n), model.prior.log_sd_tau
    total = 0.0
    for k in range(clusters):
        total += column[k]
    weight = clusters + (column[TAU] / model.prior.log_sd) ** 2
    column[B] = total / weight + column[TAU] / math.sqrt(weight) * rng.standard_normal()

    squares = information = 0.0
    for k in range(clusters):
        squares += (column[k] - column[B]) ** 2
        for d in range(effect, 2):
            information += 2 * state.n[k, d] * (column[k] - column[B]) ** 2
    width, given = WIDTH / math.sqrt(clusters), (clusters, squares, prior_sd)
    column[TAU] = math.exp(_move_spread(rng, math.log(column[TAU]), width, given))

    width = WIDTH / math.sqrt(information + (column[TAU] / prior_sd) ** 2)
    x = _move_stretch(rng, 0.0, width, (state, effect, prior_sd))
    column[TAU] *= abs(1 + x)
    for k in range(clusters):
        shift = x * (column[k] - column[B])
        column[k] += shift
        for d in range(effect, 2):
            state.misfit[k, d] *= math.exp(-2 * shift)
