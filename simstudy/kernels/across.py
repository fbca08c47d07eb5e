"""Sums and maxima across the lanes, for kernels whose lanes hold parts of one replication."""

from simstudy.kernels.compiling import instruction
from simstudy.kernels.lanes import Lanes


@instruction
def lane_sum(value: Lanes) -> float:
    """The sum of the lanes of `value`, as a float."""


@instruction
def lane_max(value: Lanes) -> float:
    """The largest of the lanes of `value`, none of which may be NaN."""
