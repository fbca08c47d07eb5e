"""Average measures over a set's members, with Monte Carlo SEs that allow for their dependence.

To first order, the error of member j's measure is a sum over replications r of influences u_jr,
and its Monte Carlo SE is s_j = sqrt(sum_r u_jr^2). The error of the mean over m members is then a
sum over independent replications too, with the standard error

    sqrt(sum_r (sum_j u_jr)^2) / m.

Since s_j is known, u_j is needed only up to a positive factor and a constant.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simstudy.core.estimates import Status
from simstudy.core.inference import total
from simstudy.performance.columns import COUNTS, hypothesis, probability_of, same
from simstudy.performance.measures import Columns, Scored, SummaryChoices, measure, used_in
from simstudy.performance.replications import ABSENT, Key, Replications
from simstudy.performance.statistics import Among, dot

_OF_MISHAPS = ("n_failed", "n_improper", "n_errors", "n_warnings")
_CLEAR_SIGN = 4  # Monte Carlo standard errors


class _Member(NamedTuple):
    columns: Columns
    own: Scored
    reference: Scored | None


def measure_with_sets(
    stack: Mapping[Key, Replications],
    sets: Mapping[Key, Sequence[Key]],
    stated: Mapping[Key, np.ndarray],
    choices: SummaryChoices,
) -> dict[Key, Columns]:
    """The columns of `stack`, and of its `sets`, whose true values the design may have `stated`."""
    stack = dict(stack)
    for key, members in sets.items():
        for member in members:
            true = stack[member].true
            stack[member] = replace(
                stack[member], true=np.where(np.isnan(true), stated[key][:, None], true)
            )
    measured = measure(stack, choices)
    used = used_in(stack, choices) if sets else {}

    def scored(key: Key) -> Scored:
        return Scored(stack[key], used[key], choices.alpha)

    def member_of(key: Key) -> _Member:
        reference = key._replace(method=choices.references.get(key.method, ""))
        return _Member(
            measured[key], scored(key), scored(reference) if reference in stack else None
        )

    for key, members in sets.items():
        with np.errstate(all="ignore"):
            found = [member_of(member) for member in members]
            measured[key] = _with_hypothesis(_averaged(found), found, stated[key])
            _warn_of_cancelling(key.estimand, found)
    return measured


def _averaged(members: Sequence[_Member]) -> Columns:
    """A measure that a member lacks is lacking. A count is that of the member that fared worst."""
    averaged = {}
    for name in members[0].columns:
        if name.endswith("_mcse") or any(name not in member.columns for member in members):
            continue
        values = [member.columns[name] for member in members]
        if name in COUNTS:
            averaged[name] = (
                np.max(values, axis=0) if name in _OF_MISHAPS else np.min(values, axis=0)
            )
            continue
        averaged[name] = np.mean(values, axis=0)
        if f"{name}_mcse" in members[0].columns:
            added = total(_influences(member, name) for member in members)
            averaged[f"{name}_mcse"] = np.sqrt(dot(added, added)) / len(members)
    return averaged


def _with_hypothesis(columns: Columns, members: Sequence[_Member], stated: np.ndarray) -> Columns:
    """Rates of rejection are averaged only if all are Type I error rates, or all are power.

    True values of both signs may average to the null, which would label power as Type I error.
    """
    hypotheses = np.array([hypothesis(member.columns) for member in members])
    is_mixed = (hypotheses != hypotheses[0]).any(axis=0)
    is_mixed |= np.any([member.own.results.is_mixed for member in members], axis=0)
    for name in [name for name in columns if name.startswith("rejection_")]:
        columns[name] = np.where(is_mixed, np.nan, columns[name])
    seems_null = same(columns["true"], columns["null"]) & (hypotheses != "null").any(axis=0)
    true = np.where(seems_null, np.nan, columns["true"])
    return columns | {"true": np.where(np.isnan(stated), true, stated)}


def _warn_of_cancelling(name: str, members: Sequence[_Member]) -> None:
    if "bias" not in members[0].columns:
        return
    z = np.array([member.columns["bias"] / member.columns["bias_mcse"] for member in members])
    if ((z > _CLEAR_SIGN).any(axis=0) & (z < -_CLEAR_SIGN).any(axis=0)).any():
        warnings.warn(
            f"sets.{name}: in some conditions its members have biases of both signs, which "
            "cancel in the set's bias; its RMSE and the members' own rows show them",
            stacklevel=1,
        )


def _influences(member: _Member, name: str) -> np.ndarray:
    """u_jr, as (conditions, replications)."""
    among, values = _driver(member, name)
    deviations = Among(among).spread(values).deviations
    length, mcse = np.sqrt(dot(deviations, deviations)), member.columns[f"{name}_mcse"]
    return deviations * np.where(length > 0, mcse / length, 0 * mcse)[:, None]


def _driver(member: _Member, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The replications that a measure is taken over, and a quantity whose mean it moves with."""
    own, results = member.own, member.own.results
    if probability_of(name) or name == "median":
        return own.estimated, results.estimate > member.columns[name][:, None]
    if name in _PAIRED:
        assert member.reference
        return _PAIRED[name](own, member.reference)
    if name == "relative_bias":
        return own.estimated, _error(own) / results.mean_true[:, None]
    if name == "median_bias":
        return own.estimated, _error(own) > member.columns[name][:, None]
    if name == "median_se":
        return _with_se(own), _se(own) > member.columns[name][:, None]
    if name == "bias_eliminated_coverage":
        return own.with_interval, own.covers(
            member.columns["mean"][:, None] + results.true_deviations
        )
    return _DRIVERS[name](own)


def _error(own: Scored) -> np.ndarray:
    return own.results.estimate - own.results.true


def _se(own: Scored) -> np.ndarray:
    assert own.results.se is not None
    return own.results.se


def _with_se(own: Scored) -> np.ndarray:
    return own.estimated & (_se(own) >= 0)


def _squares(own: Scored, among: np.ndarray) -> np.ndarray:
    """The influence on the logarithm of the variance of the errors."""
    centred = own.results.estimate - own.results.true_deviations
    return Among(among).spread(centred).standardised_squares()


def _se_ratio(own: Scored) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of the mean squared SE, less that of the variance."""
    with_se, estimated = Among(_with_se(own)), Among(own.estimated)
    variances = with_se.spread(_se(own) ** 2)
    weight = estimated.n / (with_se.n * variances.mean.value)
    return own.estimated, variances.deviations * weight[:, None] - _squares(own, own.estimated)


def _attempted(own: Scored) -> np.ndarray:
    return own.results.status != ABSENT


def _lost(own: Scored, name: str) -> tuple[np.ndarray, np.ndarray]:
    lost = getattr(own.results, name)
    return _attempted(own) & ~np.isnan(lost), lost


def _precision(own: Scored, other: Scored) -> tuple[np.ndarray, np.ndarray]:
    both = own.estimated & other.estimated
    return both, _squares(other, both) - _squares(own, both)


_DRIVERS: dict[str, Callable[[Scored], tuple[np.ndarray, np.ndarray]]] = {
    "mean": lambda x: (x.estimated, x.results.estimate),
    "bias": lambda x: (x.estimated, _error(x)),
    "mse": lambda x: (x.estimated, _error(x) ** 2),
    "rmse": lambda x: (x.estimated, _error(x) ** 2),
    "empirical_se": lambda x: (x.estimated, _squares(x, x.estimated)),
    "model_se": lambda x: (_with_se(x), _se(x) ** 2),
    "mean_se": lambda x: (_with_se(x), _se(x)),
    "relative_se_error": _se_ratio,
    "coverage": lambda x: (x.with_interval, x.covers(x.results.true)),
    "miss_left": lambda x: (x.with_interval, x.results.true < x.inference.lower),
    "miss_right": lambda x: (x.with_interval, x.inference.upper < x.results.true),
    "interval_width": lambda x: (x.with_interval, x.inference.upper - x.inference.lower),
    "rejection_rate": lambda x: (x.tested, x.inference.rejected),
    "failure_rate": lambda x: (_attempted(x), x.results.failed),
    "improper_rate": lambda x: (
        _attempted(x),
        x.results.succeeded & x.results.has(Status.IMPROPER),
    ),
    "rows_left_out": lambda x: _lost(x, "rows_left_out"),
    "failed_resamples": lambda x: _lost(x, "failed_resamples"),
}


def _difference(name: str) -> Callable[[Scored, Scored], tuple[np.ndarray, np.ndarray]]:
    def driver(own: Scored, other: Scored) -> tuple[np.ndarray, np.ndarray]:
        (here, x), (there, y) = _DRIVERS[name](own), _DRIVERS[name](other)
        return here & there, 1.0 * x - y

    return driver


_PAIRED = {
    "mean_difference": _difference("mean"),
    "bias_difference": _difference("bias"),
    "mse_difference": _difference("mse"),
    "coverage_difference": _difference("coverage"),
    "rejection_difference": _difference("rejection_rate"),
    "relative_precision": _precision,
}
