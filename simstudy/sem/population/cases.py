"""One group's cases, before any are selected or any value is lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.core.expressions import number, parse
from simstudy.core.interfaces import Values
from simstudy.core.streams import Streams
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, load, store, zeros
from simstudy.sem.population import fleishman
from simstudy.sem.population.rules import Nonnormal, Ordinal
from simstudy.sem.ram import Ram

ByVariable = dict[str, tuple[float, ...]]


class Recipe(NamedTuple):
    """x = mean + W f(L z), for standard normal z and cubics f, then cut at the thresholds."""

    root: np.ndarray  # L (sources, sources)
    cubics: np.ndarray  # (sources, 4)
    weights: np.ndarray  # W (variables, sources)
    means: np.ndarray  # (variables,)
    thresholds: np.ndarray  # (variables, most), padded with infinity


@dataclass(frozen=True)
class Cases:
    """`names` are the observed variables, then the latent ones that some score reads."""

    names: tuple[str, ...]
    recipe: Recipe
    values: Values

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """(size, variables). A longer draw begins with the same cases."""
        return _cases(rng.standard_normal((size, len(self.recipe.root))), *self.recipe)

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


@kernel
def _cases(
    normals: np.ndarray,
    root: np.ndarray,
    cubics: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Follow a `Recipe`, with one case in each lane."""
    cases = np.empty((len(normals), len(means)))
    z, y, x = zeros((len(root),)), zeros((len(root),)), zeros((len(means),))
    for first in range(0, len(normals), WIDTH):
        load(z, first, normals)
        _product(root, z, y)
        for i in range(len(y)):
            y[i] = cubics[i, 0] + y[i] * (
                cubics[i, 1] + y[i] * (cubics[i, 2] + y[i] * cubics[i, 3])
            )
        _product(weights, y, x)
        for i in range(len(x)):
            x[i] += means[i]
            if thresholds[i, 0] < np.inf:
                x[i] = _category(x[i], thresholds[i])
        store(x, first, cases)
    return cases


def shapes(
    rules: Sequence[Nonnormal], ram: Ram, group: int, values: Values
) -> tuple[ByVariable, ByVariable]:
    """The cubics of non-normal observed variables, and those of latent variables and errors."""
    layout = ram.layout
    observed: ByVariable = {}
    residual: ByVariable = {}
    for rule in rules:
        moments = number(rule.skewness, values), number(rule.kurtosis, values)
        variables = rule.variables if rule.variables or rule.errors else layout.observed
        for name in variables if any(moments) else ():
            if name in layout.latent and ram.paths[group, layout.index[name], :-1].any():
                raise InputError(f"'{name}' depends on other variables; name it under `errors`")
            _give(
                observed if name in layout.observed else residual, name, fleishman.cubic(*moments)
            )
        for name in rule.errors if any(moments) else ():
            _give(residual, name, fleishman.cubic(*moments))
    if observed and residual:
        raise InputError("shape either observed variables, or latent variables and errors")
    return observed, residual


def cuts(rules: Sequence[Ordinal], observed: Sequence[str], values: Values) -> ByVariable:
    """The thresholds of each ordinal item."""
    found: ByVariable = {}
    for rule in rules:
        thresholds = tuple(number(threshold, values) for threshold in rule.thresholds)
        if (np.diff(thresholds) <= 0).any():
            raise InputError(f"thresholds must increase, but are {list(thresholds)}")
        for name in rule.variables or observed:
            _give(found, name, thresholds)
    return found


def _give(found: ByVariable, name: str, numbers: tuple[float, ...]) -> None:
    if name in found:
        raise InputError(f"'{name}' is set twice in the same group and condition")
    found[name] = numbers


def recipes(
    populations: Ram,
    group: int,
    names: Sequence[str],
    shaped: tuple[ByVariable, ByVariable],
    thresholds: ByVariable,
) -> list[Recipe]:
    """One for each of `populations`, (reps, groups, m, m), in which the same sources must vary.

    The sources are the variables themselves or, if any has a shape, the model's residuals.
    """
    (observed, residual), implied = shaped, populations.implied
    at = [populations.layout.index[name] for name in names]
    if residual:
        sources, covariances = populations.layout.names, populations.residuals[:, group]
        effects = implied.effects[:, group, at]
    else:
        sources, covariances = tuple(names), implied.covariances[:, group, at][..., at]
        effects = np.eye(len(at))
    variances = covariances.diagonal(0, 1, 2)
    if ((variances > 0) != (variances[0] > 0)).any():
        raise InputError("a variance is 0 in only some of the populations")
    varying = np.flatnonzero(variances[0] > 0)
    sources = tuple(sources[i] for i in varying)
    sd = np.sqrt(variances[:, None, varying])
    cubics = np.array([(residual or observed).get(name, fleishman.NORMAL) for name in sources])
    with located("nonnormal"):
        roots = _root(covariances[:, varying][..., varying] / (sd * sd.mT), cubics, sources)
    table = np.full((len(names), max(map(len, thresholds.values()), default=1)), np.inf)
    for name, numbers in thresholds.items():
        table[names.index(name), : len(numbers)] = numbers
    arrays = roots, effects[..., varying] * sd, implied.means[:, group, at]
    each = zip(*map(np.ascontiguousarray, arrays), strict=True)
    return [Recipe(root, cubics, weights, means, table) for root, weights, means in each]


def _root(correlations: np.ndarray, cubics: np.ndarray, names: Sequence[str]) -> np.ndarray:
    normal = fleishman.normal_correlations(correlations, cubics, names)
    try:
        # The ridge admits a latent variable that an indicator measures without error.
        return np.linalg.cholesky(normal + 1e-12 * np.eye(len(cubics)))
    except np.linalg.LinAlgError:
        raise InputError(
            "these shapes and correlations cannot hold together: the normal variables behind "
            "them would need a correlation matrix that is not positive definite"
        ) from None
