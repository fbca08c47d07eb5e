"""The empirical curve: its whole or partial area, DeLong's covariance and Youden's cut-off."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.kernels.compiling import kernel, subroutine
from simstudy.roc_models.curves import Curves, RateRange, within_strata
from simstudy.roc_models.data import Scores, screen

PARTIAL = ("pauc", "pauc_mcclish")
YOUDEN = ("cutoff", "sensitivity", "specificity")


def fit(data: Scores, rates: RateRange | None = None, youden: bool = False) -> Curves:
    """Areas are means of placements, and their covariance is that of those means (DeLong)."""
    quantities = ("auc", *(PARTIAL if rates else ()))
    (reps, scores, rows), strata, q = data.values.shape, data.layout.strata, len(quantities)
    order, placements = np.argsort(data.values), np.zeros((q, reps, scores, rows))
    _place(data, order, RateRange(), placements[0])
    if rates:
        _place(data, order, rates, placements[1])
        placements[2] = rates.mcclish(placements[1])
    side_by_side = placements.transpose(1, 2, 0, 3).reshape(reps, scores * q, rows)
    counts, means, covariances = data.moments(side_by_side)
    of_means = covariances / (counts - 1)[:, :, None, None]
    covariance = (of_means[:, ::2] + of_means[:, 1::2]).reshape(reps, strata, scores, q, scores, q)
    areas = means[:, 1::2].reshape(reps, strata, scores, q)
    if rates and rates.mirrored:
        areas[..., 1:] = means[:, ::2].reshape(areas.shape)[..., 1:]
    value = areas.swapaxes(1, 2).reshape(reps, -1, q)
    curves = Curves(quantities, value, within_strata(covariance), screen(data.ranges))
    return curves.extended(_cutoffs(data, curves.status)) if youden else curves


def _place(data: Scores, order: np.ndarray, rates: RateRange, out: np.ndarray) -> None:
    if rates.mirrored:  # the classes change places, and so do high and low scores
        data = replace(data, cell=np.where(data.cell < 0, data.cell, data.cell ^ 1))
        order = np.ascontiguousarray(order[:, :, ::-1])
    _placements(data.values, data.cell, order, data.layout.strata, rates.low, rates.high, out)


@kernel
def _placements(
    values: np.ndarray,
    cell: np.ndarray,
    order: np.ndarray,
    strata: int,
    low: float,
    high: float,
    out: np.ndarray,
) -> None:
    """Each person's share in the area between false positive rates `low` and `high`."""
    reps, scores, rows = values.shape
    ranked, ends = np.empty(rows, np.int64), np.empty(strata, np.int64)
    for r in range(reps):
        counts = np.zeros(2 * strata, np.int64)
        for c in cell[r]:
            if c >= 0:
                counts[c] += 1
        for s in range(scores):
            _by_stratum(order[r, s], cell[r], counts, ranked, ends)
            for t in range(strata):
                n0, n1 = counts[2 * t], counts[2 * t + 1]
                people = ranked[ends[t] - n0 - n1 : ends[t]]
                _walk(values[r, s], cell[r], people, n0, n1, low, high, out[r, s])


@subroutine
def _by_stratum(
    order: np.ndarray, cell: np.ndarray, counts: np.ndarray, ranked: np.ndarray, ends: np.ndarray
) -> None:
    """Fill `ranked` with each stratum's rows in turn, highest score first, up to its `ends`."""
    start = 0
    for t in range(len(ends)):
        ends[t] = start
        start += counts[2 * t] + counts[2 * t + 1]
    for row in order[::-1]:
        if cell[row] >= 0:
            ranked[ends[cell[row] >> 1]] = row
            ends[cell[row] >> 1] += 1


@subroutine
def _walk(
    values: np.ndarray,
    cell: np.ndarray,
    people: np.ndarray,
    n0: int,
    n1: int,
    low: float,
    high: float,
    placements: np.ndarray,
) -> None:
    """Follow one curve from (0, 0). People with the same score make one straight segment.

    A positive's placement is the width of the range to its right, and a negative's is the height
    that the curve has gained within the range, each averaged over its segment.
    """
    across, up = 1 / n0, 1 / n1
    first, passed, height = 0, 0, 0.0
    while first < len(people):
        stop, positives = first + 1, cell[people[first]] & 1
        while stop < len(people) and values[people[stop]] == values[people[first]]:
            positives += cell[people[stop]] & 1
            stop += 1
        negatives = stop - first - positives
        left, right = passed * across, (passed + negatives) * across
        before, after = _outside(left, right, low, high)
        inside = 1 - before - after
        middle = (max(left, low) + min(right, high)) / 2
        width = before * (high - low) + inside * (high - middle)
        rise = inside * positives * up
        for row in people[first:stop]:
            placements[row] = width if cell[row] & 1 else height + rise * (after + inside / 2)
        first, passed, height = stop, passed + negatives, height + rise


@subroutine
def _outside(left: float, right: float, low: float, high: float) -> tuple[float, float]:
    """The shares of a segment that lie before and after the range."""
    if low <= left and right <= high:
        return 0.0, 0.0
    if right <= low or left >= high:
        return 1.0 * (right <= low), 1.0 * (left >= high)
    return max(low - left, 0) / (right - left), max(right - high, 0) / (right - left)


class Points(NamedTuple):
    """The corners of one curve from (0, 0): who scores above each cut-off, in each class."""

    cutoff: np.ndarray  # midway between neighbouring scores, from +inf to -inf
    negatives: np.ndarray
    positives: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, positive: np.ndarray) -> "Points":
        levels, at = np.unique(-scores, return_inverse=True)
        above = [np.bincount(at[c] + 1, minlength=len(levels) + 1) for c in (~positive, positive)]
        return cls(-np.r_[-np.inf, (levels[1:] + levels[:-1]) / 2, np.inf], *np.cumsum(above, 1))

    def youden(self) -> np.ndarray:
        """Every cut-off with the greatest sensitivity + specificity: (cut-offs, YOUDEN).

        There is none unless the curve somewhere rises above the diagonal.
        """
        n0, n1 = self.negatives[-1], self.positives[-1]
        gain = self.positives * n0 - self.negatives * n1  # whole numbers, so that ties are exact
        table = np.column_stack([self.cutoff, self.positives / n1, 1 - self.negatives / n0])
        return table[(gain == gain.max()) & (gain > 0)]


def _cutoffs(data: Scores, status: np.ndarray) -> dict[str, np.ndarray]:
    """Youden's cut-off for each curve; the middle one, if several are equally good."""
    found = np.full((len(YOUDEN), *status.shape), np.nan)
    for r, curve in np.argwhere(status == Status.OK):
        best = Points.of(*data.of_curve(r, curve)).youden()
        if len(best):
            found[:, r, curve] = best[len(best) // 2]
    return dict(zip(YOUDEN, found, strict=True))
