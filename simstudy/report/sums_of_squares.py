"""Type II sums of squares, each beside what Monte Carlo error alone would give."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

Term = tuple[str, ...]


class SumOfSquares(NamedTuple):
    """A sum of squares y'Ay, where A projects on `df` dimensions.

    With errors of covariance matrix V and no effect, it has the mean `noise` = tr(AV), and
    is nearly a multiple of a chi-square on `noise_df` = tr(AV)² / tr(AVAV) (Satterthwaite).
    """

    df: int
    sum_sq: float
    noise: float
    noise_df: float


class Errors(NamedTuple):
    """Errors that are perfectly correlated within a cluster, and independent between clusters.

    So V = LL', where L has a column for each cluster, with its members' standard deviations.
    """

    variances: np.ndarray
    clusters: np.ndarray  # numbered from 0

    def projected(self, basis: np.ndarray) -> np.ndarray:
        """L'B."""
        sums = np.zeros((self.clusters.max() + 1, basis.shape[1]))
        np.add.at(sums, self.clusters, basis * np.sqrt(self.variances)[:, None])
        return sums


def type_two(
    y: np.ndarray,
    variances: np.ndarray,
    columns: Mapping[Term, np.ndarray],
    clusterings: Sequence[np.ndarray] = (),
) -> tuple[dict[Term, SumOfSquares], SumOfSquares]:
    """Each term's gain over the terms that do not contain it, and the residual.

    Degrees of freedom are ranks, so they allow for combinations of levels that are excluded.
    Each source's noise is the largest that independence or any of the `clusterings` gives.
    """
    possible = [Errors(variances, clusters) for clusters in (np.arange(len(y)), *clusterings)]
    # R of a QR decomposition has the columns' cross-products, and so their spans, in few rows.
    q, r = np.linalg.qr(np.column_stack([np.ones_like(y), *columns.values()]))
    owner = [(), *(term for term, block in columns.items() for _ in block.T)]
    terms = {}
    for term in columns:
        others = _basis(r[:, [not set(term) <= set(other) for other in owner]])
        own = r[:, [other == term for other in owner]]
        gain = q @ _basis(own - others @ (others.T @ own))
        if gain.shape[1]:
            terms[term] = _noisiest([_within(gain, y, errors) for errors in possible])
    fitted = q @ _basis(r)
    return terms, _noisiest([_beyond(fitted, y, errors) for errors in possible])


def _noisiest(sources: list[SumOfSquares]) -> SumOfSquares:
    return max(sources, key=lambda source: source.noise)


def _basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns with the same span. Dummies have unit scale, so the cut is absolute."""
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > 1e-8]


def _within(basis: np.ndarray, y: np.ndarray, errors: Errors) -> SumOfSquares:
    """A = BB'."""
    projected = errors.projected(basis)
    inner = projected.T @ projected  # B'VB
    return _source(basis.shape[1], np.sum((y @ basis) ** 2), np.trace(inner), np.sum(inner**2))


def _beyond(basis: np.ndarray, y: np.ndarray, errors: Errors) -> SumOfSquares:
    """A = I - BB'."""
    df = len(y) - basis.shape[1]
    if not df:
        return SumOfSquares(0, 0.0, 0.0, np.nan)
    projected = errors.projected(basis)
    totals = np.bincount(errors.clusters, errors.variances)  # L'L is diagonal
    fitted = np.sum(projected**2, axis=1)
    squared = totals @ (totals - 2 * fitted) + np.sum((projected.T @ projected) ** 2)
    return _source(df, np.sum((y - basis @ (y @ basis)) ** 2), np.sum(totals - fitted), squared)


def _source(df: int, sum_sq: float, trace: float, trace_of_square: float) -> SumOfSquares:
    noise_df = trace**2 / trace_of_square if trace_of_square > 0 else df
    return SumOfSquares(df, sum_sq, trace, noise_df)
