"""Slice sampling of one number (Neal 2003), which needs no tuning to be exact."""

from typing import Any

import numpy as np

from simstudy.kernels.compiling import subroutine

WIDTH = 8.0
"""A good width of interval for a density whose standard deviation is about 1."""

_MOST_TRIES = 100  # reached only by a density that is NaN


def slice_sampler(log_density: Any) -> Any:
    """A subroutine that moves x under `log_density(x, given)`. `width` may not depend on x."""

    def move(rng: np.random.Generator, x: float, width: float, given: Any) -> float:
        level = log_density(x, given) - rng.standard_exponential()
        low = x - width * rng.random()
        high = low + width
        for _ in range(_MOST_TRIES):
            proposal = low + (high - low) * rng.random()
            if log_density(proposal, given) > level:
                return proposal
            low, high = (proposal, high) if proposal < x else (low, proposal)
        return x

    move.__qualname__ = f"slice{log_density.__name__}"  # compiled code is linked by name
    return subroutine(move)
