"""How to draw a group's cases so that they have the shapes given and the model's moments."""

from collections.abc import Sequence
from math import inf

import numpy as np

from simstudy.core.errors import InputError, located
from simstudy.sem.population import copula, independent, margins
from simstudy.sem.population.cases import Recipe
from simstudy.sem.population.margins import Shape, Steps
from simstudy.sem.population.shapes import Shapes
from simstudy.sem.population.stack import Populations


def recipes(
    populations: Populations, group: int, names: Sequence[str], shaped: Shapes
) -> list[Recipe]:
    """One for each of `populations`, in which the same sources must vary."""
    sources, covariances, effects = _sources(populations, group, names, shaped)
    shapes = [(shaped.residual or shaped.observed).get(name, margins.NORMAL) for name in sources]
    sd = np.sqrt(covariances.diagonal(0, 1, 2)[:, None])
    ram, p = populations.ram, len(populations.ram.layout.observed)
    means = ram.implied.means[:, group, [ram.layout.index[name] for name in names]]
    with located("nonnormal" if any(_is_continuous(shape) for shape in shapes) else "discrete"):
        roots = _roots(covariances / (sd * sd.mT), shapes, sources)
    for i, shape in enumerate(shapes):
        if isinstance(shape.margin, Steps):  # its table holds its values as they are
            sd[..., i] = 1
            means = means - effects[..., i] * shape.margin.mean
    weights, transforms = effects * sd, [_transforms(shapes)] * len(roots)
    if shaped.independent:
        moments = np.array([shaped.independent.get(name, (0.0, 0.0)) for name in names[:p]])
        with located("nonnormal"):
            found = [independent.generators(root, moments, names) for root in roots]
        weights = weights @ np.array([mixing for mixing, _ in found])
        transforms = [_transforms(generators) for _, generators in found]
        roots = np.broadcast_to(np.eye(len(sources)), roots.shape)
    cuts, guessing = (array[:, group] for array in populations.items)
    thresholds = np.full((len(cuts), len(names), cuts.shape[-1]), inf)
    thresholds[:, :p] = cuts
    arrays = (np.require(array, float, ["C", "W"]) for array in (roots, weights, means, thresholds))
    chances = (own.copy() if np.count_nonzero(own) else np.empty(0) for own in guessing)
    return [
        Recipe(root=root, weights=w, means=m, thresholds=t, guessing=c, **own)
        for root, w, m, t, c, own in zip(*arrays, chances, transforms, strict=True)
    ]


def _is_continuous(shape: Shape) -> bool:
    return shape != margins.NORMAL and not isinstance(shape.margin, Steps)


def _sources(
    populations: Populations, group: int, names: Sequence[str], shaped: Shapes
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Their names, their covariances, and their effects on the variables `names`.

    They are the variables themselves or, if any has a shape, the model's residuals.
    """
    ram = populations.ram
    at = [ram.layout.index[name] for name in names]
    if shaped.residual:
        sources, covariances = ram.layout.names, ram.residuals[:, group]
        effects = ram.implied.effects[:, group, at]
    else:
        sources, covariances = tuple(names), populations.covariances[:, group, at][..., at]
        effects = np.eye(len(at))
    variances = covariances.diagonal(0, 1, 2)
    if ((variances > 0) != (variances[0] > 0)).any():
        raise InputError("a variance is 0 in only some of the populations")
    varying = np.flatnonzero(variances[0] > 0)
    covariances = covariances[:, varying][..., varying]
    return [sources[i] for i in varying], covariances, effects[..., varying]


def _roots(correlations: np.ndarray, shapes: Sequence[Shape], names: Sequence[str]) -> np.ndarray:
    """L, where L L' holds the normal variables' correlations."""
    ties = [shape.tie if isinstance(shape.margin, Steps) else "" for shape in shapes]
    leader = np.array([ties.index(tie) if tie else i for i, tie in enumerate(ties)])
    if any(ties):  # they are given their leader's row, and so its normal variable
        is_tied = (leader[:, None] == leader) & ~np.eye(len(ties), dtype=bool)
        correlations = np.where(is_tied, 0, correlations)
    normal = copula.normal_correlations(correlations, shapes, names)
    try:
        # The ridge admits a latent variable that an indicator measures without error.
        return np.linalg.cholesky(normal + 1e-12 * np.eye(len(shapes)))[:, leader]
    except np.linalg.LinAlgError:
        raise InputError(
            "these shapes and correlations cannot hold together: the normal variables behind "
            "them would need a correlation matrix that is not positive definite"
        ) from None


def _transforms(shapes: Sequence[Shape]) -> dict[str, np.ndarray]:
    """A recipe's fields that describe the sources' f."""
    df = {shape.tie: shape.df for shape in shapes if shape.df < inf}
    tabled = list(dict.fromkeys((s.margin, s.df) for s in shapes if s.margin is not None))
    cuts = [margin.cuts if isinstance(margin, Steps) else np.empty(0) for margin, _ in tabled]
    steps = np.full((len(tabled), max([1, *map(len, cuts)])), inf)
    for row, own in zip(steps, cuts, strict=True):
        row[: len(own)] = own
    tables = [-1 if s.margin is None else tabled.index((s.margin, s.df)) for s in shapes]
    return {
        "df": np.array([*df.values()], float),
        "mixed": np.array([[*df].index(s.tie) if s.df < inf else -1 for s in shapes]),
        "cubics": np.array([shape.cubic for shape in shapes]),
        "tabled": np.array(tables),
        "tables": np.array([margins.table(*key) for key in tabled]).reshape(-1, margins.TABLE),
        "steps": steps,
    }
