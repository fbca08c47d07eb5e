"""Structural-after-measurement estimation: the local SAM of Rosseel and Loh."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from simstudy.core.errors import located
from simstudy.core.estimates import Test
from simstudy.core.sample import Moments, Sample
from simstudy.core.settings import Names
from simstudy.kernels.linalg import log_determinants
from simstudy.sem.method import SemMethod
from simstudy.sem.ml.checks import check_identified
from simstudy.sem.ram import Implied
from simstudy.sem.sam.covariance import two_step_covariance
from simstudy.sem.sam.measurement import Scores, check_measurement, fit_part, measure, worst
from simstudy.sem.sam.parts import Parts, parts_of
from simstudy.sem.slopes import free_parameters
from simstudy.sem.solved import Solved
from simstudy.sem.table import ParameterTable


class SAM(SemMethod):
    """ML on each measurement block, and then on the factors' means and covariances.

    Factors are measured together if they share an indicator, a residual covariance or a label, or
    if `measurement` lists them under one name. The blocks' variances are at least 0, as in
    lavaan's `sam()`. Standard errors allow for both steps.
    """

    measurement: dict[str, Names] = {}

    def parts(self, table: ParameterTable) -> Parts:
        return parts_of(table, tuple(self.measurement.items()))

    def check(self, table: ParameterTable) -> None:
        check_measurement(table, tuple(self.measurement.items()))
        with located("the structural part is fitted to the factors' moments"):
            check_identified(self.parts(table).structure.table)

    def covariances_held(self, table: ParameterTable, names: Sequence[str]) -> int:
        k, m = len(free_parameters(table, tuple(names))), len(table.layout.names)
        return (table.size + k) ** 2 + 8 * (table.groups * m**2 + len(table.positions) ** 2)

    @np.errstate(all="ignore")
    def solve(self, sample: Sample, names: Sequence[str]) -> Solved:
        table, joined = self.table(len(sample.groups)), tuple(self.measurement.items())
        parts, wanted = self.parts(table), free_parameters(table, tuple(names))
        moments = sample.moments(table.layout.observed)
        measured = measure(table, joined, moments, "bartlett", bool(wanted), bounded=True)
        found = np.zeros((len(sample), parts.size))
        for fit in measured.fits:
            fit.store(found)
        latent = _factor_moments(parts, found, measured.scores, moments)
        structure = fit_part(parts.structure, latent, bool(wanted), observed=True)
        structure.store(found)
        theta, jacobian = _in_model_units(parts, found, wanted)
        covariance = np.empty((len(sample), 0, 0))
        if wanted:
            joint = _joint(parts, found, structure.moments)
            covariance = two_step_covariance(parts, measured, structure, joint, jacobian)
        tests = {
            f"chisq_{block.name}": Test(fit.chisq, np.full(len(sample), float(df)))
            for block, fit in zip(parts.blocks, measured.fits, strict=True)
            if (df := block.part.table.df)
        }
        status = worst(measured.status, structure.status)
        return Solved(table, theta[:, : table.size], wanted, covariance[:, None], status, tests)

    def heading(self) -> str:
        return "Structural after measurement (local), with two-step standard errors"

    def model_notes(self, table: ParameterTable) -> list[str]:
        blocks = "; ".join(", ".join(block.factors) for block in self.parts(table).blocks)
        return [f"Measurement blocks, each fitted and tested by itself: {blocks}."]


def _factor_moments(parts: Parts, found: np.ndarray, scores: Scores, moments: Moments) -> Moments:
    """The Bartlett scores' moments, with covariances C less their errors' covariances E.

    If C - r E is singular for a least r below 1 + 1 / (n - 1), only r - 1 / (n - 1) times E is
    taken away (Fuller's correction), so that the result is positive definite.
    """
    counts, means, c = scores.moments(moments)
    p = moments.means.shape[-1]
    residuals = parts.measurement.ram(found).implied.covariances[..., :p, :p]
    e = scores.weights @ residuals @ scores.weights.mT
    margin, share = 1 / (counts - 1), np.ones(counts.shape)
    low = np.isnan(log_determinants(c - (1 + margin[..., None, None]) * e))
    low &= np.isfinite(log_determinants(c)) & np.isfinite(e).all(axis=(2, 3))
    whitening = np.linalg.inv(np.linalg.cholesky(c[low]))
    least = 1 / np.linalg.eigvalsh(whitening @ e[low] @ whitening.mT)[:, -1]
    share[low] = np.minimum(least - margin[low], 1)
    return Moments(counts, means, c - share[..., None, None] * e)


def _joint(parts: Parts, found: np.ndarray, latent: Moments) -> Implied:
    """What the measurement implies if the factors have the moments `latent`."""
    ram = parts.measurement.ram(found)
    at = np.array([ram.layout.index[name] for name in parts.variables])
    paths, residuals = ram.paths.copy(), ram.residuals.copy()
    paths[..., at, -1], residuals[..., at[:, None], at] = latent.means, latent.covariances
    return replace(ram, paths=paths, residuals=residuals).implied


def _in_model_units(
    parts: Parts, found: np.ndarray, wanted: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The model's parameters, and the `wanted` ones' derivatives by those that were `found`."""
    theta, jacobian = found.copy(), np.zeros((len(found), len(wanted), parts.size))
    for free, terms in parts.conversions.items():
        theta[:, free] = sum(prod((found[:, i] for i in at), start=c) for c, at in terms)
    for row, free in enumerate(wanted):
        for c, at in parts.conversions.get(free, [(1.0, (free,))]):
            for j, i in enumerate(at):
                jacobian[:, row, i] += prod((found[:, o] for o in at[:j] + at[j + 1 :]), start=c)
    return theta, jacobian
