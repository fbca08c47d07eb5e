"""Find the curves whose data cannot be fitted."""

import numpy as np

from simstudy.core.estimates import Status


def screen(ranges: np.ndarray, needs_spread: bool = False) -> np.ndarray:
    """Each curve's status (reps, curves) from `Scores.ranges`.

    A variance needs two people in each class. With `needs_spread`, their scores must differ.
    """
    count, low, high = ranges.reshape(3, ranges.shape[1], -1, 2)
    faults = {
        Status.ONE_CLASS: count.min(-1) < 2,
        Status.INVALID_DATA: np.isinf(low.min(-1)) | np.isinf(high.max(-1)),
        Status.CONSTANT_SCORE: (low.min(-1) == high.max(-1)) | needs_spread & (low == high).any(-1),
    }
    return np.select(list(faults.values()), list(faults), Status.OK).astype(np.int8)


def over_clusters(ranges: np.ndarray, clusters: int) -> np.ndarray:
    """`ranges` with each stratum's replaced by those of its whole group."""
    count, low, high = ranges.reshape(*ranges.shape[:3], clusters, -1, 2)
    return np.tile(np.stack([count.sum(2), low.min(2), high.max(2)]), (clusters, 1))


def failing(status: np.ndarray, where: np.ndarray, reason: Status) -> np.ndarray:
    """`status` with `reason` in the places named that had not already failed."""
    return np.where((status == Status.OK) & where, np.int8(reason), status)
