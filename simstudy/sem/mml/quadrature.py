"""Integration over standard normal z by the trapezoid rule, on a grid that suits the items.

Each group's latent variables are a linear function of z, so the grid follows their means,
variances and correlation. For a normal posterior of standard deviation s, the relative error at
spacing h is about exp(-2 pi^2 s^2 / h^2). A logistic item of slope b adds exp(-2 pi^2 / (b h)).
"""

from functools import lru_cache

import numpy as np

from simstudy.kernels.lanes import WIDTH
from simstudy.sem.mml.items import LOGIT_SCALE, Items
from simstudy.sem.mml.likelihood import Likelihood, add_likelihood
from simstudy.sem.mml.patterns import Patterns

MOST_DIMENSIONS = 2
FIRST_REACH = 6  # standard deviations
FINER = np.array([1, 0])  # added to a level and a reach
GRID_ERROR = 2e-3  # by how much the finer grid may change the log-likelihood
EDGE_CASES = 2e-3  # how many cases may be expected at the edge of a grid

_COARSEST = 0.8
_LEVELS_TO_HALVE = 3
_EDGE = 0.5
_MOST_REACH = 16
_MOST_NODES = 50_000
_FINEST = 0.005


def spacing(level: np.ndarray | int) -> np.ndarray | float:
    return _COARSEST * 0.5 ** (level / _LEVELS_TO_HALVE)


def level_for(items: Items, reduced: np.ndarray) -> np.ndarray:
    """(reps,) a level of spacing that is likely to do, from (reps, groups, parameters)."""
    slopes = reduced[..., items.slopes] * (LOGIT_SCALE / items.scale)
    # A logistic item's information is at most b^2 / 4 if it is binary, and always below b^2 / 3.
    weights = 0.36 - 0.36 / np.array(items.categories)
    information = np.linalg.eigvalsh(slopes.mT @ (weights[:, None] * slopes))[..., -1].max(axis=1)
    steepest = np.abs(slopes).max(axis=(1, 2, 3))
    density = np.maximum(np.sqrt(1 + information) / 1.2, steepest / 1.6)
    return np.ceil(_LEVELS_TO_HALVE * np.log2(_COARSEST * density)).clip(0).astype(int)


def is_affordable(dimensions: int, grids: np.ndarray) -> np.ndarray:
    """(reps,) for `grids` (reps, 2), each a level and a reach."""
    step, reach = spacing(grids[:, 0]), grids[:, 1]
    nodes = 2 * reach / step if dimensions == 1 else np.pi * (reach / step) ** 2
    return (nodes <= _MOST_NODES) & (step >= _FINEST) & (reach <= _MOST_REACH)


@lru_cache(maxsize=32)
def grid_of(dimensions: int, level: int, reach: int) -> np.ndarray:
    """(WIDTH, tiles, dimensions + 2): z, its log weight, and whether it is at the edge.

    A tile is a run or a square of neighbouring nodes. The tiles cover a ball of radius `reach`.
    """
    step, side = spacing(level), round(WIDTH ** (1 / dimensions))
    count = int(np.ceil(2 * reach / step / side))
    corners = side * np.indices([count] * dimensions).reshape(dimensions, -1).T
    offsets = np.indices([side] * dimensions).reshape(dimensions, -1).T
    z = step * (offsets[:, None] + corners - (count * side - 1) / 2)
    z = z[:, np.linalg.norm(z, axis=-1).min(axis=0) < reach]
    radius = np.linalg.norm(z, axis=-1)
    log_weights = -(radius**2) / 2 - np.log(np.exp(-(radius**2) / 2).sum())
    is_edge = radius > reach - max(_EDGE, step)
    return np.ascontiguousarray(np.dstack([z, log_weights, is_edge]))


def integrate(
    items: Items,
    patterns: Patterns,
    reduced: np.ndarray,
    grids: np.ndarray,
    with_information: bool = True,
    only: np.ndarray | bool = True,
) -> Likelihood:
    """Minus the log-likelihood at `reduced` (reps, groups, parameters), each on its own grid.

    It is left at 0 where `only` is false.
    """
    out = Likelihood.blank(reduced.shape, with_information)
    reduced = np.ascontiguousarray(reduced)
    for level, reach in {*map(tuple, grids.tolist())}:
        if len(rows := np.flatnonzero((grids == (level, reach)).all(axis=1) & only)):
            grid = grid_of(items.dimensions, level, reach)
            add_likelihood(items.places, patterns, grid, reduced, rows, out)
    return out
