"""One group's cases, before any are selected or any value is lost."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.expressions import parse
from simstudy.core.interfaces import Values
from simstudy.core.streams import Streams
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, load, store, where, zeros
from simstudy.sem.population.margins import HALF, SCALE

_NONE = np.empty((0, 0))


class Recipe(NamedTuple):
    """x = mean + W f(L z), for standard normal z, then cut at the thresholds.

    Each source's f divides by the root of any chi-square, applies a cubic, and reads any table.
    """

    root: np.ndarray  # L (sources, sources)
    df: np.ndarray  # (chi-squares,)
    mixed: np.ndarray  # (sources,) which chi-square, or -1
    cubics: np.ndarray  # (sources, 4)
    tabled: np.ndarray  # (sources,) which table, or -1
    tables: np.ndarray  # (tables, margins.TABLE)
    steps: np.ndarray  # (tables, most) where a discrete one changes value, padded with infinity
    weights: np.ndarray  # W (variables, sources)
    means: np.ndarray  # (variables,)
    thresholds: np.ndarray  # (variables, most), padded with infinity
    guessing: np.ndarray  # (variables,), or empty if nobody guesses


@dataclass(frozen=True)
class Cases:
    """`names` are the observed variables, then the latent ones that some score reads."""

    names: tuple[str, ...]
    recipe: Recipe
    values: Values

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """(size, variables). A longer draw begins with the same normal variables."""
        recipe = self.recipe
        normals = rng.standard_normal((size, len(recipe.root)))
        squares = rng.chisquare(recipe.df, (size, len(recipe.df))) if len(recipe.df) else _NONE
        uniforms = rng.random((size, len(recipe.guessing))) if len(recipe.guessing) else _NONE
        return _cases(normals, squares, uniforms, *recipe)

    def score(self, text: str, cases: np.ndarray) -> np.ndarray:
        scores = parse(text)({**self.values, **dict(zip(self.names, cases.T, strict=True))})
        if np.isnan(scores).any():
            raise InputError(f"the score '{text}' is not a number for some cases")
        return np.broadcast_to(scores, len(cases)).astype(float)

    def trial_scores(self, text: str, size: int) -> np.ndarray:
        """The scores of some cases that belong to no replication."""
        return self.score(text, self.draw(Streams(0).rng("trial", 0), size))


@subroutine
def _product(matrix: np.ndarray, x: Lanes, out: Lanes) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(len(x)):
            if matrix[i, j]:
                total += matrix[i, j] * x[j]
        out[i] = total


@subroutine
def _category(x: Lanes, thresholds: np.ndarray) -> Lanes:
    category = 1.0
    for threshold in thresholds:
        category += x > threshold
    return category


@subroutine
def _divide(y: Lanes, squares: Lanes, df: np.ndarray, mixed: np.ndarray) -> None:
    """Make t variables of those that have a chi-square. `squares` is overwritten."""
    for k in range(len(df)):
        squares[k] = sqrt(df[k] / squares[k])
    for i in range(len(y)):
        if mixed[i] >= 0:
            y[i] *= squares[mixed[i]]


@subroutine
def _look_up(y: Lanes, table: np.ndarray, steps: np.ndarray, floats: np.ndarray) -> None:
    """Replace y[0] by a discrete table's value, or by one between a continuous table's knots."""
    if steps[0] < np.inf:
        y[0] = _category(y[0], steps) - 1
    else:
        y[0] = min(HALF * (y[0] / (SCALE + abs(y[0])) + 1), 2 * HALF)
    store(y, 0, floats)
    for lane in range(WIDTH):
        k = int(floats[lane, 0])
        floats[lane, 0] = table[k] + (floats[lane, 0] - k) * (table[k + 1] - table[k])
    load(y, 0, floats)


@kernel
def _cases(
    normals: np.ndarray,
    squares: np.ndarray,
    uniforms: np.ndarray,
    root: np.ndarray,
    df: np.ndarray,
    mixed: np.ndarray,
    cubics: np.ndarray,
    tabled: np.ndarray,
    tables: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    thresholds: np.ndarray,
    guessing: np.ndarray,
) -> np.ndarray:
    """Follow a `Recipe`, with one case in each lane."""
    cases, floats = np.empty((len(normals), len(means))), np.empty((WIDTH, 1))
    z, y, x = zeros((len(root),)), zeros((len(root),)), zeros((len(means),))
    square, uniform = zeros((len(df),)), zeros((len(guessing),))
    for first in range(0, len(normals), WIDTH):
        load(z, first, normals)
        _product(root, z, y)
        if len(df):
            load(square, first, squares)
            _divide(y, square, df, mixed)
        for i in range(len(y)):
            y[i] = cubics[i, 0] + y[i] * (
                cubics[i, 1] + y[i] * (cubics[i, 2] + y[i] * cubics[i, 3])
            )
        for i in range(len(y) if len(tables) else 0):
            if tabled[i] >= 0:
                _look_up(y[i : i + 1], tables[tabled[i]], steps[tabled[i]], floats)
        _product(weights, y, x)
        for i in range(len(x)):
            x[i] += means[i]
            if thresholds[i, 0] < np.inf:
                x[i] = _category(x[i], thresholds[i])
        if len(guessing):
            load(uniform, first, uniforms)
            for i in range(len(guessing)):
                x[i] = where(uniform[i] < guessing[i], 2.0, x[i])
        store(x, first, cases)
    return cases
