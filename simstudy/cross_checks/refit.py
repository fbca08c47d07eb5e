"""What another library makes of one replication."""

from typing import NamedTuple

import numpy as np


class Refit(NamedTuple):
    """NaN stands for what the library does not give."""

    theta: np.ndarray  # (free,)
    covariance: np.ndarray  # (free, free)
    tests: dict[str, float]
    loss: float = 0.0  # what an optimiser has minimised


class Beyond(Exception):
    """The other library cannot fit this. The message says why."""
