"""Normal data: moments drawn directly, and rows that have exactly those moments on demand."""

from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from simstudy.core.sample import Moments, Rows, Sample, moments_of
from simstudy.core.streams import BLOCK, Streams, blocks
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.kernels.lanes import WIDTH, Lanes, flat, load, store, zeros
from simstudy.kernels.linalg import dot
from simstudy.sem.population.model import SemGenerator
from simstudy.sem.population.stack import Populations


@dataclass(frozen=True, kw_only=True)
class NormalGenerator(SemGenerator):
    """Each group's mean is N(mu, Sigma / n), and independently n S is Wishart(Sigma, n - 1).

    The cost does not depend on n, which must exceed the number of variables.
    """

    normal: Moments
    draws_rows: bool = False

    def draw(self, streams: Streams, replications: range) -> Sample:
        roots = np.linalg.cholesky(self.normal.covariances[0])
        means, covariances = self._drawn(streams, replications, self.normal.means[0], roots)
        return self._sample(streams, replications, means, covariances)

    def draw_each(self, streams: Streams, replications: range, populations: Populations) -> Sample:
        """Moments of standard normal data, carried to each population by its mu and L."""
        (groups, p), implied = self.normal.means[0].shape, populations.ram.implied
        unit = np.zeros((groups, p)), np.tile(np.eye(p), (groups, 1, 1))
        means, covariances = self._drawn(streams, replications, *unit)
        roots = np.linalg.cholesky(populations.covariances[..., :p, :p])
        means = implied.means[..., :p] + (roots @ means[..., None])[..., 0]
        covariances = roots @ covariances @ np.ascontiguousarray(roots.mT)
        return self._sample(streams, replications, means, (covariances + covariances.mT) / 2)

    def _drawn(
        self, streams: Streams, replications: range, centres: np.ndarray, roots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        reps, (groups, p), sizes = len(replications), centres.shape, np.array(self.sizes, float)
        means, covariances = np.empty((reps, groups * p)), np.empty((reps, groups * p * p))
        centres, shapes, done = flat(centres), (sizes[:, None] - 1 - np.arange(p)).ravel() / 2, 0
        rng = streams.rng("moments", 0)  # one for all blocks, since a kernel is slow to take it
        for block, part in blocks(replications):
            rng.bit_generator.state = streams.rng("moments", block).bit_generator.state
            stop = done + part.stop - part.start
            out = means[done:stop], covariances[done:stop]
            _moments(rng, part.start, sizes, shapes, centres, roots, *out)
            done = stop
        return means.reshape(reps, groups, p), covariances.reshape(reps, groups, p, p)

    def _sample(
        self, streams: Streams, replications: range, means: np.ndarray, covariances: np.ndarray
    ) -> Sample:
        counts = np.tile(np.array(self.sizes, float), (len(replications), 1))
        moments = Moments(counts, means, covariances)
        rows = partial(_rows_with, moments, streams, replications)
        return Sample(self.variables, self.groups, replications, moments, rows, streams)


@subroutine
def _variates(
    rng: np.random.Generator, shapes: np.ndarray, normals: np.ndarray, gammas: np.ndarray
) -> None:
    """N(0, 1) and chi-square(2 * shapes) / 2 variates: NumPy's own numbers, in half its time."""
    for r in range(len(gammas)):
        for i in range(len(shapes)):
            gammas[r, i] = rng.standard_gamma(shapes[i])
    for r in range(len(normals)):
        for i in range(normals.shape[1]):
            normals[r, i] = rng.standard_normal()


@subroutine
def _bartlett(normals: Lanes, gammas: Lanes, out: Lanes) -> None:
    """out = [B, z], where z ~ N(0, I) and B is lower triangular with B B' ~ Wishart(I, n - 1)."""
    p, used = len(out), 0
    for i in range(p):
        for j in range(i):
            out[i, j] = normals[used + j]
        out[i, i], out[i, p] = sqrt(2 * gammas[i]), normals[used + i]
        used += i + 1


@subroutine
def _colour(root: np.ndarray, scale: float, x: Lanes, out: Lanes) -> None:
    """out = scale * L x."""
    for i in range(len(root)):
        for j in range(x.shape[1]):
            total = 0.0
            for k in range(i + 1):
                total += root[i, k] * x[k, j]
            out[i, j] = scale * total


@kernel
def _moments(
    rng: np.random.Generator,
    skipped: int,
    sizes: np.ndarray,
    shapes: np.ndarray,
    centres: np.ndarray,
    roots: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
) -> None:
    """mean = mu + L z / sqrt(n) and S = (L B)(L B)' / n, where L L' = Sigma.

    They are the replications of `rng`'s block that follow the `skipped` ones.
    """
    reps, (groups, p) = len(means), centres.shape
    normals = np.empty((skipped + reps, groups * p * (p + 1) // 2))
    gammas = np.empty((BLOCK, groups * p))
    _variates(rng, shapes, normals, gammas)
    normal, gamma = zeros((groups, p * (p + 1) // 2)), zeros((groups, p))
    standard, coloured = zeros((p, p + 1)), zeros((p, p + 1))
    mean, covariance = zeros((groups, p)), zeros((groups, p, p))
    for first in range(0, reps, WIDTH):
        load(normal, skipped + first, normals)
        load(gamma, skipped + first, gammas)
        for g in range(groups):
            _bartlett(normal[g], gamma[g], standard)
            _colour(roots[g], 1 / sqrt(sizes[g]), standard, coloured)
            for i in range(p):
                mean[g, i] = centres[g, i] + coloured[i, p]
                for j in range(i + 1):
                    covariance[g, i, j] = covariance[g, j, i] = dot(
                        coloured[i], coloured[j], 0, j + 1
                    )
        store(mean, first, means)
        store(covariance, first, covariances)


def _rows_with(moments: Moments, streams: Streams, replications: range) -> Rows:
    """Normal rows given their moments: centre and whiten standard normal rows, then colour them."""
    reps, groups, p = moments.means.shape
    group = np.repeat(np.arange(groups, dtype=np.int32), moments.counts[0].astype(int))
    rows = Rows(np.empty((reps, len(group), p)), np.broadcast_to(group, (reps, len(group))))
    for values, replication in zip(rows.values, replications, strict=True):
        streams.rng("rows", replication).standard_normal(out=values)
    own = moments_of(rows, groups)
    maps = np.linalg.cholesky(moments.covariances) @ np.linalg.inv(
        np.linalg.cholesky(own.covariances)
    )
    _transform(rows.values, group, moments.means - (maps @ own.means[..., None])[..., 0], maps)
    return rows


@kernel
def _transform(values: np.ndarray, group: np.ndarray, shifts: np.ndarray, maps: np.ndarray) -> None:
    """x <- shift + M x in each row, where M is lower triangular."""
    reps, _, p = values.shape
    for r in range(reps):
        for row, g in enumerate(group):
            for i in range(p - 1, -1, -1):
                total = shifts[r, g, i]
                for j in range(i + 1):
                    total += maps[r, g, i, j] * values[r, row, j]
                values[r, row, i] = total
