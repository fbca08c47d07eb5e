"""Whether two computations of the same replications agree, as far as they can be expected to."""

from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import TEXTS, Estimates, Status
from simstudy.core.interfaces import Method
from simstudy.user_functions import marker

# Processors and libraries differ in the last digits, and an optimiser magnifies that.
_ROUNDING = 1e-5
_ROUNDING_IN_BATCHES = 1e-3  # a user's vectorised sums and iterations vary with the batch

# On another processor a chain can take another path. A fit has an effective sample size of 200 or
# more, so two runs' means differ with an SE of at most sqrt(2 / 200) = 0.1 posterior SDs, their
# SDs with 0.07, and their 2.5% quantiles with 0.27. Five times that is allowed.
_MONTE_CARLO = {"estimate": 0.5, "se": 0.35, "lower": 1.35, "upper": 1.35}


class Mismatch(NamedTuple):
    position: int
    description: str


def differing(
    method: Method, now: Estimates, before: Estimates, exactly: bool = False
) -> list[Mismatch]:
    """The first difference in each replication that has one.

    A sampler is allowed its Monte Carlo error, unless it is to agree `exactly`, to rounding.
    """
    sampled = method.is_sampler and not exactly
    rounding = _ROUNDING_IN_BATCHES if method.is_batched_function else _ROUNDING
    comparable = ~_cut_short(now) & ~_cut_short(before)
    if sampled:
        comparable &= (now.status != Status.NOT_MIXED) & (before.status != Status.NOT_MIXED)
    found = {
        i: f"the status was {Status(before.status[i])}, is now {Status(now.status[i])}"
        for i in np.flatnonzero(comparable & (now.status != before.status))
    }
    new, old = now.columns(), before.columns()
    missing = np.full(len(now), np.nan)
    for key in [key for key in old | new if key != "status" and key not in TEXTS]:
        quantity, _, name = key.partition(":")
        if key == "rows_left_out" or (sampled and quantity not in _MONTE_CARLO):
            continue
        se = np.nan_to_num(old.get(f"se:{name}", missing), posinf=0)
        if sampled:
            allowed = _MONTE_CARLO[quantity] * se
        elif quantity in _MONTE_CARLO:
            allowed = 10 * rounding * se
        else:  # p values and test statistics have no units
            allowed = np.full(len(now), rounding)
        was, is_now = old.get(key, missing), new.get(key, missing)
        close = np.isclose(is_now, was, rounding, allowed + 1e-9, equal_nan=True)
        for i in np.flatnonzero(comparable & before.succeeded & ~close):
            found.setdefault(i, f"{key} was {was[i]:.7g}, is now {is_now[i]:.7g}")
    return [Mismatch(int(position), found[position]) for position in sorted(found)]


def _cut_short(results: Estimates) -> np.ndarray:
    """Time and memory depend on the machine, so these failures tell nothing."""
    errors = [None] * len(results) if results.errors is None else results.errors
    return np.array([(e or "").startswith((marker.TIME_LIMIT, marker.CRASH)) for e in errors], bool)
