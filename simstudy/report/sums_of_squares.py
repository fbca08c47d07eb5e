"""Type II sums of squares, each beside what Monte Carlo error alone would give."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

Term = tuple[str, ...]


class SumOfSquares(NamedTuple):
    """A sum of squares y'Ay, where A projects on `df` dimensions.

    With independent errors of variances V and no effect, it has the mean `noise` = tr(AV), and
    is nearly a multiple of a chi-square on `noise_df` = tr(AV)² / tr(AVAV) (Satterthwaite).
    """

    df: int
    sum_sq: float
    noise: float
    noise_df: float


def type_two(
    y: np.ndarray, variances: np.ndarray, columns: Mapping[Term, np.ndarray]
) -> tuple[dict[Term, SumOfSquares], SumOfSquares]:
    """Each term's gain over the terms that do not contain it, and the residual.

    Degrees of freedom are ranks, so they allow for combinations of levels that are excluded.
    """
    # R of a QR decomposition has the columns' cross-products, and so their spans, in few rows.
    q, r = np.linalg.qr(np.column_stack([np.ones_like(y), *columns.values()]))
    owner = [(), *(term for term, block in columns.items() for _ in block.T)]
    terms = {}
    for term in columns:
        others = _basis(r[:, [not set(term) <= set(other) for other in owner]])
        own = r[:, [other == term for other in owner]]
        gain = q @ _basis(own - others @ (others.T @ own))
        if gain.shape[1]:
            terms[term] = _within(gain, y, variances)
    return terms, _beyond(q @ _basis(r), y, variances)


def _basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns with the same span. Dummies have unit scale, so the cut is absolute."""
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > 1e-8]


def _within(basis: np.ndarray, y: np.ndarray, variances: np.ndarray) -> SumOfSquares:
    """A = BB'."""
    errors = (basis.T * variances) @ basis
    return _source(basis.shape[1], np.sum((y @ basis) ** 2), np.trace(errors), np.sum(errors**2))


def _beyond(basis: np.ndarray, y: np.ndarray, variances: np.ndarray) -> SumOfSquares:
    """A = I - BB'."""
    df = len(y) - basis.shape[1]
    if not df:
        return SumOfSquares(0, 0.0, 0.0, np.nan)
    leverage, errors = np.sum(basis**2, axis=1), (basis.T * variances) @ basis
    squared = variances**2 @ (1 - 2 * leverage) + np.sum(errors**2)
    return _source(df, np.sum((y - basis @ (y @ basis)) ** 2), variances @ (1 - leverage), squared)


def _source(df: int, sum_sq: float, trace: float, trace_of_square: float) -> SumOfSquares:
    noise_df = trace**2 / trace_of_square if trace_of_square > 0 else df
    return SumOfSquares(df, sum_sq, trace, noise_df)
