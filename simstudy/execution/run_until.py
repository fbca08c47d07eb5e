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
from simstudy.performance.columns import MEASURES, RATES

if TYPE_CHECKING:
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
        measure: The measure whose Monte Carlo standard error is meant.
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
        needed = {k: n for k, n in _needed(summary, measure, target_mcse).items() if k in counts}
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


def _needed(summary: "Summary", measure: str, target: float) -> dict[str, tuple[int, float]]:
    """For each condition that has the measure: the replications that it has, and that it needs."""
    rows = summary.frame[summary.frame[measure].notna()]
    mcse = rows[f"{measure}_mcse"].to_numpy()
    if measure in RATES:  # with two more of each outcome, lest a run of one kind look precise
        n = rows[RATES[measure]].to_numpy()
        rate = (rows[measure].to_numpy() * n + 2) / (n + 4)
        mcse = np.sqrt(rate * (1 - rate) / n)
    excess = np.where(np.isnan(mcse), _GROWTH, (mcse / target) ** 2)
    # Aim a little beyond the target, or half of the conditions would need another round.
    rows = rows.assign(_need=rows.n_attempted * np.where(excess > 1, 1.03 * excess, 0))
    needed: dict[str, tuple[int, float]] = {}
    for *levels, have, need in rows[[*summary.factors, "n_attempted", "_need"]].to_numpy(object):
        key = Condition(dict(zip(summary.factors, levels, strict=True)), {}).key
        needed[key] = max(needed.get(key, (have, need)), (have, need), key=lambda pair: pair[1])
    return needed


def _warn_of_shortfall(needs: list[float], unmeasured: int, measure: str) -> None:
    if needs:
        warnings.warn(
            f"the target Monte Carlo SE is not reached in {len(needs):,} conditions, which would "
            f"need up to {max(needs):,.0f} replications; ask for them with --replications",
            stacklevel=3,
        )
    if unmeasured:
        warnings.warn(f"{unmeasured:,} conditions have no {measure} to make precise", stacklevel=3)
