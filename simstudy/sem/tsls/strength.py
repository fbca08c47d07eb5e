"""How well an equation's instruments predict its regressors, within each group."""

from typing import NamedTuple

import numpy as np

from simstudy.core.sample import Moments
from simstudy.sem.tsls.equations import Equation

WEAK = 10.0  # Staiger and Stock's rule of thumb for F


class Strength(NamedTuple):
    """The first stage of an equation's instrumented regressors. Arrays are (reps, groups, them)."""

    regressors: tuple[str, ...]
    f: np.ndarray
    df: int
    residual_df: np.ndarray  # (reps, groups, 1)
    partial_r2: np.ndarray


def first_stage(equation: Equation, variables: tuple[str, ...], moments: Moments) -> Strength:
    """Sanderson and Windmeijer's conditional F, which is the usual F for a lone regressor.

    With E the regressors' covariances that the excluded instruments explain and R the rest,
    regressor j's part that the others do not predict has the weights w = E^-1 e_j, and
    F = (w'E w / df) / (w'R w / residual df).
    """
    used = [i for i in range(len(variables)) if equation.regressors[..., i].any()]
    instruments = [variables.index(name) for name in equation.instruments]
    x, included = [i for i in used if i not in instruments], [i for i in used if i in instruments]
    sd = np.sqrt(moments.covariances.diagonal(0, 2, 3))
    correlations = moments.covariances / sd[..., None] / sd[..., None, :]
    rest = _unexplained(correlations, x, instruments)
    explained = _unexplained(correlations, x, included) - rest
    w = np.linalg.pinv(explained, hermitian=True)
    signal, noise = w.diagonal(0, 2, 3), (w @ rest @ w).diagonal(0, 2, 3)
    df = len(instruments) - len(included) - len(x) + 1
    residual_df = moments.counts[..., None] - len(instruments) - 1
    with np.errstate(all="ignore"):
        f = signal / noise * residual_df / (df if df > 0 else np.nan)
        r2 = signal / (signal + noise)
    return Strength(tuple(variables[i] for i in x), f, df, residual_df, r2)


def _unexplained(s: np.ndarray, x: list[int], given: list[int]) -> np.ndarray:
    """The covariances of `x` about its regression on `given`."""
    cross = s[..., given, :][..., x]
    return s[..., x, :][..., x] - cross.mT @ np.linalg.solve(s[..., given, :][..., given], cross)
