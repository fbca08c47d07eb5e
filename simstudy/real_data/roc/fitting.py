"""`simstudy.roc`: ROC analysis of a table of people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates, Status
from simstudy.core.sample import Rows, Sample
from simstudy.core.settings import listed
from simstudy.readers import read_table
from simstudy.real_data import resampled
from simstudy.real_data.results import numbers_frame, tests_frame
from simstudy.real_data.roc.clusters import OWN_DATA
from simstudy.real_data.roc.people import Columns, refuse_unfit, scores_of
from simstudy.real_data.roc.results import RocResults
from simstudy.roc_models.data import CurveLayout, Scores
from simstudy.roc_models.empirical import Points
from simstudy.roc_models.method import ROC
from simstudy.roc_models.posterior import CHAINS
from simstudy.roc_models.solution import RocSolution

_DRAWS, _DRAWS_IN_ALL = 5000, 1_000_000  # per chain: for each curve, and over very many curves
_UNITS = "unit"  # the sample's name for `resample_by`, whose own may be that of another variable


def roc(
    data: str | Path | pd.DataFrame,
    status: str,
    score: str | Sequence[str],
    method: str = "empirical",
    *,
    group: str | None = None,
    cluster: str | None = None,
    positive: object = None,
    reference: object = None,
    reverse: str | Sequence[str] = (),
    fpr: tuple[float, float] | None = None,
    tpr: tuple[float, float] | None = None,
    boxcox: bool = False,
    interval: str | None = None,
    p_values: str | None = None,
    bias_correction: bool | None = None,
    resamples: int | None = None,
    resample_by: str | None = None,
    alpha: float = 0.05,
    bayes: bool = False,
    tests: str | None = None,
    priors: str | Mapping[str, float] | None = None,
    draws: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> RocResults:
    """How well scores separate the two classes of `status`, and whether their curves differ.

    Args:
        data: A data frame, or a file as for `simstudy.fit`, with one row per person.
        status: The column of classes.
        score: One or more columns. A higher score points to the positive class.
        method: "empirical", "binormal" or "ordinal".
        group: A column whose levels each get a curve, compared with that of the first.
        cluster: A column whose levels each get their own curves. With the binormal method and
            `bayes`, the two-level model fits them together.
        positive: The positive class, unless it is 1, true, yes or positive.
        reference: The group that the others are compared with.
        reverse: The scores whose lower values point to the positive class.
        fpr: A range of false positive rates, for the empirical partial area.
        tpr: The same for a range of true positive rates.
        boxcox: Transform the scores towards normality before a binormal fit.
        interval: "wald" for plain Wald intervals and tests, in place of the "adjusted" ones;
            or "percentile", "bc", "bca" or "normal" for a bootstrap within classes and groups.
        p_values: "permutation" compares the groups by shuffling them within each class.
        bias_correction: Subtract the bootstrap's estimate of bias.
        resamples: How many; by default, 1,000.
        resample_by: A column whose levels are resampled whole, such as a patient's lesions.
        alpha: 1 less the level of the intervals and bands.
        bayes: Summarise the posterior in place of maximum likelihood.
        tests: "broca" for the paper's chi-squares of a posterior, in place of "calibrated" ones.
        priors: "paper", or the scales that differ from the defaults, by name.
        draws: Posterior draws in each of four chains; by default, up to 5,000.
        seed: Of the posterior draws, the resamples and the bands of empirical curves.
        **reading: The file's `sheet`, `na`, `names`, `skip` and `encoding`.

    Raises:
        InputError: If a column cannot be used, or a curve cannot be fitted to these data.
    """
    score, reverse = list(listed(score)), list(listed(reverse))
    columns = Columns(status, score, group, cluster, positive, reference, reverse)
    columns.check()
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed: it must be a whole number from 0, not {seed!r:.80}")
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, not {alpha}")
    options: dict[str, Any] = {"fpr": fpr, "tpr": tpr, "priors": priors, "draws": draws}
    options |= {"interval": interval, "tests": tests, "p_values": p_values, "resamples": resamples}
    options |= {"bias_correction": bias_correction, "resample_by": resample_by and _UNITS}
    options = resampled.at_alpha({k: v for k, v in options.items() if v is not None}, alpha)
    options |= {"score": columns.formulas, "method": method, "boxcox": boxcox, "bayes": bayes}
    model = ROC(**options, clusters=cluster)  # refuses bad options before any file is read
    people = read_table(data, **reading)
    sample, scores, notes = scores_of(people, columns, model, seed)
    used = int(np.count_nonzero(scores.cell >= 0))
    count = len(scores.layout.curves)
    if bayes and draws is None:
        model = model.model_copy(update={"draws": max(1000, min(_DRAWS, _DRAWS_IN_ALL // count))})
    model.check_size(count)
    positives = replace(scores, values=_reciprocals(scores.values)) if boxcox else scores
    solution = model.solve(positives, alpha)
    refuse_unfit(scores, solution.curves.status[0], model)
    found = solution.estimates()
    if model.resampling:
        if resample_by in (status, *score, group, cluster) and resample_by:
            raise InputError(f"column '{resample_by}' is named twice")
        sample = resampled.with_clusters(sample, people, resample_by, scores.cell[0] >= 0, _UNITS)
        found = _resampled(model, sample, scores.layout, found)
        model = model.model_copy(update={"resample_by": resample_by or ""})
        notes += resampled.notes(model, found, seed)
    numbers = {key: getattr(found, key)[0] for key in ("estimate", "se", "lower", "upper", "p")}
    if model.interval == "normal":
        null = np.array([solution.terms[name].null(solution.rates) for name in found.names])
        lower, upper = found.interval(alpha)
        numbers |= {"lower": lower[0], "upper": upper[0], "p": found.p_value(null)[0]}
    table = numbers_frame(numbers, found.names)
    reasons = _withhold(table, scores, solution) if method == "empirical" else []
    return RocResults(
        title=f"{_title(model)}: {', '.join(columns.scores)}",
        status=str(Status(found.status[0])),
        estimates=table,
        tests=tests_frame(found.tests),
        notes=(*notes, *_method_notes(model, Status(found.status[0])), *reasons),
        alpha=alpha,
        details={"n": used, "n_left_out": len(people) - used}
        | resampled.details(model, found, seed),
        draws=solution.curves.draws,
        data=scores,
        solution=solution,
        columns=columns,
    )


def _resampled(model: ROC, sample: Sample, layout: CurveLayout, found: Estimates) -> Estimates:
    from simstudy.resampling import Fitted
    from simstudy.resampling import resampled as resample

    asked, kind = model.resampling, partial(model.resampler_type(), named=layout)
    assert asked is not None
    model.resampler_type().check_data(model, sample.variables, len(layout.groups))
    if model.boxcox:
        values, group = sample.rows(sample.variables)
        sample = replace(sample, make_rows=partial(Rows, _reciprocals(values), group))
    if asked.is_bootstrap:
        resampled.check_clusters(kind(model, model, sample, asked))
    return resample([Fitted(model, model, found)], sample, progress=True, kind=kind)[0]


def _withhold(table: pd.DataFrame, data: Scores, solution: RocSolution) -> list[str]:
    """Blank what has no meaning below the diagonal, and say why it or a cut-off is missing."""
    reasons, curves = [], solution.curves
    if "pauc" in curves.quantities:
        below = set(np.flatnonzero(solution.rates.below_diagonal(curves.of("pauc")[:, 0])))
        names = [
            name
            for name, term in solution.terms.items()
            if term.quantity == "pauc_mcclish" and below & {term.curve, term.baseline}
        ]
        if names:
            table.loc[names] = np.nan
            reasons.append(
                f"No {', '.join(names)}: the partial area is less than that under the diagonal, "
                "where McClish's rescaling has no meaning."
            )
    for curve in np.flatnonzero(curves.of("auc")[:, 0] <= 0.5 + 1e-12).tolist():
        if not len(Points.of(*data.of_curve(0, curve)).youden()):
            at = data.layout.subscript(*data.layout.curves[curve])
            reasons.append(
                f"No cutoff{at}: the curve never rises above the diagonal, so no cut-off does "
                "better than chance. If lower scores point to positives, reverse the score."
            )
    return reasons


@np.errstate(divide="ignore")
def _reciprocals(values: np.ndarray) -> np.ndarray:
    """Box-Cox needs positive scores, so a reversed one is 1 / score in place of -score."""
    return np.where(values < 0, -1 / values, values)


def _title(model: ROC) -> str:
    if model.bayes:
        return f"Bayesian {model.bayesian_model} ROC model"
    if model.method == "empirical":
        return "Empirical ROC curve"
    return f"{'Box-Cox binormal' if model.boxcox else model.method.capitalize()} ROC model (ML)"


def _method_notes(model: ROC, status: Status) -> list[str]:
    notes = []
    if model.method == "empirical":
        source = "Standard errors are DeLong's; " if model.interval in model.own_intervals else ""
        notes.append(f"{source}p tests an area against chance.")
    else:
        notes.append("p tests auc = .5, a = 0, b = 1, or a difference of 0.")
    if not model.bayes and model.interval in model.own_intervals:
        adjusted = "adjusted for small samples" if model.interval == "adjusted" else "Wald's"
        notes.append(f"Intervals and p values are {adjusted}.")
    for name, rates in (("false", model.fpr), ("true", model.tpr)):
        if rates:
            notes.append(f"pauc is over {name} positive rates from {rates[0]:g} to {rates[1]:g}.")
    if model.bayes:
        priors = "the paper's" if model.priors == "paper" else model.prior_scales()
        if isinstance(priors, dict):
            priors = ", ".join(f"{name} = {scale:g}" for name, scale in priors.items())
        notes.append(
            f"Estimates and SEs are posterior means and SDs, from {CHAINS} chains of "
            f"{model.draws:,} draws. Priors: {priors}."
        )
        if model.bayesian_model == "two-level" and model.tests == "calibrated":
            notes.append(OWN_DATA)
    if status == Status.NOT_MIXED:
        notes.append("The chains have not mixed, so no estimates are given. Try more draws.")
    if status == Status.NOT_CONVERGED:
        notes.append("No maximum of the likelihood was found: the data may not determine one.")
    return notes
