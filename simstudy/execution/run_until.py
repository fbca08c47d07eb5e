"""Run each condition until its Monte Carlo standard errors are small enough."""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.streams import BLOCK
from simstudy.design.design import Design
from simstudy.design.factors import Condition
from simstudy.design.files import load_design
from simstudy.execution.run import run
from simstudy.performance.columns import MEASURES, RATES, is_logical

if TYPE_CHECKING:
    import pandas as pd

    from simstudy.performance.summary import Summary

_ROUNDED_TO = 100
_GROWTH = 20  # the most in one round, since a standard error from few replications is rough


def run_until(
    design: Design | str | Path,
    target_mcse: float,
    *,
    measure: str = "rejection_rate",
    replications: int | None = None,
    max_replications: int = 1_000_000,
    **options: Any,
) -> "Summary":
    """Add replications to each condition until every method and estimand reaches `target_mcse`.

    Args:
        measure: The measure whose Monte Carlo standard error is meant. The rates of logical
            outcomes count as rejection rates, and where there are outcomes, `mean` is theirs.
        replications: How many every condition starts with; by default the design's, up to 500.
        max_replications: A condition that would need more is left as it is, with a warning.
        **options: Those of `run`, but for `shard`.
    """
    if measure not in MEASURES:
        raise InputError(f"target measure: {unknown('measure', measure, MEASURES)}")
    if not 0 < target_mcse < math.inf:
        raise InputError(f"the target Monte Carlo SE must be above 0, not {target_mcse}")
    if options.get("shard"):
        raise InputError("a shard cannot run to a target Monte Carlo SE; it sees only its part")
    design = load_design(design)
    start = min(design.replications, BLOCK) if replications is None else replications
    design = design.replace(replications=start)
    counts = {condition.key: start for condition in design.conditions(options.get("only"))}
    while True:
        summary = run(design, replications=counts, **options)
        assert summary
        options["replace"] = ()
        found = _needed(summary, list(design.factors), measure, target_mcse)
        needed = {key: counted for key, counted in found.items() if key in counts}
        short = {key: (have, need) for key, (have, need) in needed.items() if need > have}
        more = {
            key: min(_ROUNDED_TO * math.ceil(need / _ROUNDED_TO), _GROWTH * have, max_replications)
            for key, (have, need) in short.items()
            if need <= max_replications and counts[key] <= have
        }
        if not more:
            break
        counts |= more
    _warn_of_shortfall([need for _, need in short.values()], len(counts) - len(needed), measure)
    return summary


def _needed(
    summary: "Summary", factors: list[str], measure: str, target: float
) -> dict[str, tuple[int, float]]:
    """For each condition that has the measure: the replications that it has, and that it needs."""
    rows, mcse = _targeted(summary.frame, measure)
    excess = np.where(np.isnan(mcse), _GROWTH, (mcse / target) ** 2)
    # Aim a little beyond the target, or half of the conditions would need another round.
    rows = rows.assign(_need=rows.n_attempted * np.where(excess > 1, 1.03 * excess, 0))
    needed: dict[str, tuple[int, float]] = {}
    for *levels, have, need in rows[[*factors, "n_attempted", "_need"]].to_numpy(object):
        key = Condition(dict(zip(factors, levels, strict=True)), {}).key
        needed[key] = max(needed.get(key, (have, need)), (have, need), key=lambda pair: pair[1])
    return needed


def _targeted(frame: "pd.DataFrame", measure: str) -> tuple["pd.DataFrame", np.ndarray]:
    """The rows that must reach the target, and their Monte Carlo standard errors.

    A set's is never above the largest of its members'. A rate's is taken with two more events of
    each kind, lest a run of one kind look precise.
    """
    is_outcome, logical = (frame.kind == "outcome").to_numpy(), is_logical(frame).to_numpy()
    by_mean = logical & (measure in ("mean", "rejection_rate"))
    value = np.where(by_mean, frame["mean"], frame[measure])
    n = np.where(by_mean, frame.n_used, frame[RATES.get(measure, "n_used")])
    is_rate = by_mean | (measure in RATES)
    kept = ~np.isnan(value) & (frame.kind != "set").to_numpy()
    if measure == "mean" and is_outcome.any():
        kept &= is_outcome
    with np.errstate(all="ignore"):
        rate = (value * n + 2) / (n + 4)
        mcse = np.where(is_rate, np.sqrt(rate * (1 - rate) / n), frame[f"{measure}_mcse"])
    return frame[kept], mcse[kept]


def _warn_of_shortfall(needs: list[float], unmeasured: int, measure: str) -> None:
    if needs:
        warnings.warn(
            f"the target Monte Carlo SE is not reached in {len(needs):,} conditions, which would "
            f"need up to {max(needs):,.0f} replications; ask for them with --replications",
            stacklevel=3,
        )
    if unmeasured:
        warnings.warn(f"{unmeasured:,} conditions have no {measure} to make precise", stacklevel=3)
