"""The measures of Morris, White and Crowther (2019), for some conditions at a time."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from simstudy.core.estimates import Status
from simstudy.core.quantiles import quantile_name
from simstudy.design.variants import Variant
from simstudy.performance.columns import LOSSES, same
from simstudy.performance.replications import ABSENT, Choices, Inference, Key, Replications
from simstudy.performance.statistics import Among, Figure, Spread, count, dot
from simstudy.performance.variants import references

Columns = dict[str, np.ndarray]
_Figures = dict[str, Figure | np.ndarray]


class SummaryChoices(Choices):
    """`references` gives each stored method the one that `reference` compares it with."""

    quantiles: tuple[Annotated[float, Field(ge=1e-9, le=1 - 1e-9)], ...] = ()
    references: dict[str, str] = {}
    only_differences: bool = False  # with the means and two counts, and nothing else

    def completed(
        self, methods: Mapping[str, Variant], quantiles: Iterable[float] = ()
    ) -> "SummaryChoices":
        """The choices for a study of these methods, whose design asks for these quantiles."""
        every = tuple(sorted({round(p, 12) for p in (*self.quantiles, *quantiles)}))
        paired = references(self.reference, methods)
        return self.model_copy(update={"quantiles": every, "references": paired})

    def recorded(self) -> dict[str, Any]:
        """Those that a summary keeps as fields. Its columns show the rest."""
        return self.model_dump(exclude={"quantiles", "references", "only_differences"})


@dataclass(frozen=True)
class Scored:
    """Replications, with the replications that are used and what they inferred at `alpha`."""

    results: Replications
    used: np.ndarray
    alpha: float

    @cached_property
    def inference(self) -> Inference:
        return self.results.inference(self.alpha)

    @cached_property
    def estimated(self) -> np.ndarray:
        return self.used & np.isfinite(self.results.estimate)

    @cached_property
    def with_interval(self) -> np.ndarray:
        return self.used & (self.inference.lower <= self.inference.upper)

    @property
    def tested(self) -> np.ndarray:
        return self.used & self.inference.tested

    def covers(self, value: np.ndarray) -> np.ndarray:
        return (self.inference.lower <= value) & (value <= self.inference.upper)


def measure(stack: Mapping[Key, Replications], choices: Choices) -> dict[Key, Columns]:
    """Each method's and estimand's columns of the summary, with a value for each condition.

    The results in `stack` share their conditions, and their replications line up.
    """
    choices = choices if isinstance(choices, SummaryChoices) else SummaryChoices(**dict(choices))
    used = used_in(stack, choices)

    def scored(key: Key) -> Scored:
        return Scored(stack[key], used[key], choices.alpha)

    measured = {}
    for key, results in stack.items():
        if not results.has_intervals_at(choices.alpha):
            warnings.warn(
                f"{key.method} gives its own {np.max(results.level):.0%} intervals, which say "
                f"nothing at alpha = {choices.alpha:g}; their coverage is left blank, and so is "
                "their rejection rate unless they come with p values",
                stacklevel=1,
            )
        with np.errstate(all="ignore"):
            own, reference = scored(key), choices.references.get(key.method)
            figures = _identifying(own) if choices.only_differences else _unpaired(own, choices)
            if reference is not None and (other := key._replace(method=reference)) in stack:
                figures |= _paired(own, scored(other), choices)
        measured[key] = {"true": results.shown_true, "null": results.null[:, 0]} | _flat(figures)
    return measured


def used_in(stack: Mapping[Key, Replications], choices: Choices) -> dict[Key, np.ndarray]:
    """Which replications the measures are taken over."""
    usable = {key: results.usable(choices.drop_improper) for key, results in stack.items()}
    return _in_every_method(usable) if choices.all_succeeded else usable


def _in_every_method(usable: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
    """The replications in which every method succeeded, and gave the estimand if it ever does."""
    by_method: dict[str, np.ndarray] = {}
    by_estimand: dict[tuple[str, ...], np.ndarray] = {}
    for key, mask in usable.items():
        never = ~mask.any(axis=1, keepdims=True)
        by_method[key.method] = mask | by_method.get(key.method, False)
        by_estimand[key[1:]] = (mask | never) & by_estimand.get(key[1:], True)
    every = np.logical_and.reduce(list(by_method.values()))
    return {key: mask & every & by_estimand[key[1:]] for key, mask in usable.items()}


def _identifying(own: Scored) -> _Figures:
    """Enough to tell whether another summary is of the same estimates."""
    return {
        "n_attempted": count(own.results.status != ABSENT),
        "n_used": count(own.used),
        "mean": Among(own.estimated).average(own.results.estimate),
    }


def _unpaired(own: Scored, choices: SummaryChoices) -> _Figures:
    figures = _counts(own) | _losses(own.results) | _performance(own, choices.normal_theory)
    return figures | _quantiles(own, choices.quantiles)


def _counts(own: Scored) -> _Figures:
    results = own.results
    attempted = Among(results.status != ABSENT)
    improper = results.succeeded & results.has(Status.IMPROPER)
    warned = results.warned
    return {
        "n_attempted": attempted.n,
        "n_used": count(own.used),
        "n_failed": attempted.n - count(~results.failed),
        "n_improper": count(improper),
        "n_errors": count(results.has(Status.ERROR)),
        "n_warnings": 0 * attempted.n if warned is None else count(warned & attempted.mask),
        "failure_rate": attempted.rate(results.failed),
        "improper_rate": attempted.rate(improper),
    }


def _losses(results: Replications) -> _Figures:
    """Fits that failed count too, since leaving out rows may be why they did."""
    return {
        name: Among((results.status != ABSENT) & ~np.isnan(lost)).mean(lost)
        for name in LOSSES
        if (lost := getattr(results, name)) is not None
    }


def _performance(own: Scored, normal_theory: bool) -> _Figures:
    """Where true values vary, the measures of spread and error are those of estimate - true."""
    results, estimated, tested = own.results, Among(own.estimated), Among(own.tested)
    varies = results.true.shape[1] > 1
    centred = results.estimate - results.true_deviations if varies else results.estimate
    spread = estimated.spread(centred)
    sd = np.sqrt(spread.variance)
    influence = spread.standardised_squares(0.5)  # on the logarithm of the SD
    sd_mcse = sd * estimated.relative_mcse(0.5 / estimated.df, influence, normal_theory)
    figures: _Figures = {
        "mean": estimated.mean(results.estimate) if varies else spread.mean,
        "empirical_se": Figure(sd, sd_mcse),
        "n_tested": tested.n,
        "rejection_rate": tested.rate(own.inference.rejected),
    }
    if results.kind != "estimate":
        return figures
    median = estimated.median(centred)
    figures["median"] = estimated.median(results.estimate) if varies else median
    unbiased = spread.mean.value[:, None] + (results.true_deviations if varies else 0)
    figures |= _accuracy(results, estimated, spread.mean, median) | _intervals(own, unbiased)
    return figures | _standard_errors(results, estimated, sd, influence, normal_theory)


def _quantiles(own: Scored, probabilities: tuple[float, ...]) -> _Figures:
    if not probabilities:
        return {}
    found = Among(own.estimated).quantiles(own.results.estimate, probabilities)
    return dict(zip(map(quantile_name, probabilities), found, strict=True))


def _accuracy(results: Replications, estimated: Among, mean: Figure, median: Figure) -> _Figures:
    true = results.mean_true
    has_both_signs = (results.true > 0).any(axis=1) & (results.true < 0).any(axis=1)
    mse = estimated.mean((results.estimate - results.true) ** 2)
    bias = mean.minus(true)
    return {
        "bias": bias,
        "relative_bias": bias.over(np.where(same(true, 0.0) | has_both_signs, np.nan, true)),
        "median_bias": median.minus(true),
        "mse": mse,
        "rmse": mse.root(),
    }


def _standard_errors(
    results: Replications,
    estimated: Among,
    sd: np.ndarray,
    influence: np.ndarray,
    normal_theory: bool,
) -> _Figures:
    if results.se is None:
        return {}
    with_se = Among(estimated.mask & (results.se >= 0))
    variances = with_se.spread(results.se**2)
    model_se = variances.mean.root()
    weight = estimated.n / (2 * with_se.n * variances.mean.value)
    ratio_mcse = estimated.relative_mcse(
        (model_se.mcse / model_se.value) ** 2 + 0.5 / estimated.df,
        variances.deviations * weight[:, None] - influence,
        normal_theory,
    )
    ratio = model_se.value / sd
    return {
        "n_se": with_se.n,
        "model_se": model_se,
        "mean_se": with_se.mean(results.se),
        "median_se": with_se.median(results.se),
        "relative_se_error": Figure(ratio - 1, ratio * ratio_mcse),
    }


def _intervals(own: Scored, unbiased: np.ndarray) -> _Figures:
    """`unbiased` is the true value plus the bias."""
    intervals, unknown = Among(own.with_interval), 0 * own.results.mean_true  # 0 or NaN
    return {
        "n_intervals": intervals.n,
        "coverage": intervals.rate(own.covers(own.results.true)).minus(unknown),
        "bias_eliminated_coverage": intervals.rate(own.covers(unbiased)).minus(0 * unbiased[:, 0]),
        "miss_left": intervals.rate(own.results.true < own.inference.lower).minus(unknown),
        "miss_right": intervals.rate(own.inference.upper < own.results.true).minus(unknown),
        "interval_width": intervals.mean(own.inference.upper - own.inference.lower),
    }


def _paired(own: Scored, other: Scored, choices: SummaryChoices) -> _Figures:
    """This method less the reference, over the replications in which both have the quantity."""
    rejections = _difference(own.inference.rejected, other.inference.rejected)
    compared = own.tested & other.tested & ~_opposite_hypotheses(own.results, other.results)
    both = Among(own.estimated & other.estimated)
    x, y = own.results, other.results
    figures: _Figures = {
        "n_paired": count(own.used & other.used),
        "mean_difference": both.mean(x.estimate - y.estimate),
        "rejection_difference": Among(compared).mean(rejections),
    }
    if own.results.kind != "estimate":
        return figures
    error, other_error = x.estimate - x.true, y.estimate - y.true
    covers = _difference(own.covers(x.true), other.covers(y.true))
    if np.isnan(unknown := 0 * (x.true + y.true)).any():
        covers = covers + unknown
    figures |= {
        "bias_difference": both.mean(error - other_error),
        "mse_difference": both.mean(error**2 - other_error**2),
        "coverage_difference": Among(own.with_interval & other.with_interval).mean(covers),
    }
    if choices.only_differences:
        return figures
    spreads = [both.spread(z.estimate - z.true_deviations) for z in (x, y)]
    precision = _relative_precision(both, spreads[0], spreads[1], choices.normal_theory)
    return figures | {"relative_precision": precision}


def _difference(events: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.subtract(events, others, dtype=np.int8)


def _opposite_hypotheses(x: Replications, y: Replications) -> np.ndarray:
    """Where one method's rejection rate is a Type I error rate, and the other's is power."""
    return (same(x.true, x.null) != same(y.true, y.null)) & ~np.isnan(x.true + y.true)


def _relative_precision(both: Among, own: Spread, other: Spread, normal_theory: bool) -> Figure:
    """The reference's variance over this method's, less 1."""
    ratio = other.variance / own.variance
    covariance = dot(own.deviations, other.deviations) / both.df
    unshared = np.maximum(1 - covariance**2 / (own.variance * other.variance), 0)
    influence = other.standardised_squares() - own.standardised_squares()
    mcse = ratio * both.relative_mcse(4 * unshared / both.df, influence, normal_theory)
    return Figure(ratio - 1, mcse)


def _flat(figures: _Figures) -> Columns:
    columns = {}
    for name, figure in figures.items():
        if isinstance(figure, Figure):
            columns[name], columns[f"{name}_mcse"] = figure
        else:
            columns[name] = figure
    return columns
