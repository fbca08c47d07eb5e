"""`simstudy.roc`: ROC analysis of a table of people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status
from simstudy.core.settings import listed
from simstudy.readers import read_table
from simstudy.real_data.results import names_index, tests_frame
from simstudy.real_data.roc.clusters import OWN_DATA
from simstudy.real_data.roc.people import Columns, refuse_unfit, scores_of
from simstudy.real_data.roc.results import RocResults
from simstudy.roc_models.data import Scores
from simstudy.roc_models.empirical import Points
from simstudy.roc_models.method import ROC
from simstudy.roc_models.posterior import CHAINS
from simstudy.roc_models.solution import RocSolution

_DRAWS, _DRAWS_IN_ALL = 5000, 1_000_000  # per chain: for each curve, and over very many curves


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
        interval: "wald" for plain Wald intervals and tests, in place of the "adjusted" ones.
        alpha: 1 less the level of the intervals and bands.
        bayes: Summarise the posterior in place of maximum likelihood.
        tests: "broca" for the paper's chi-squares of a posterior, in place of "calibrated" ones.
        priors: "paper", or the scales that differ from the defaults, by name.
        draws: Posterior draws in each of four chains; by default, up to 5,000.
        seed: Of the posterior draws and of the bootstrap bands of empirical curves.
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
    options |= {"interval": interval, "tests": tests}
    options = {key: value for key, value in options.items() if value is not None}
    options |= {"score": columns.formulas, "method": method, "boxcox": boxcox, "bayes": bayes}
    model = ROC(**options, clusters=cluster)  # refuses bad options before any file is read
    people = read_table(data, **reading)
    scores, notes = scores_of(people, columns, model, seed)
    used = int(np.count_nonzero(scores.cell >= 0))
    count = len(scores.layout.curves)
    if bayes and draws is None:
        model = model.model_copy(update={"draws": max(1000, min(_DRAWS, _DRAWS_IN_ALL // count))})
    model.check_size(count)
    solution = model.solve(_reciprocals(scores) if boxcox else scores, alpha)
    refuse_unfit(scores, solution.curves.status[0], model)
    found = solution.estimates()
    numbers = {key: getattr(found, key)[0] for key in ("estimate", "se", "lower", "upper", "p")}
    table = pd.DataFrame(numbers, names_index(found.names))
    reasons = _withhold(table, scores, solution) if method == "empirical" else []
    return RocResults(
        title=f"{_title(model)}: {', '.join(columns.scores)}",
        status=str(Status(found.status[0])),
        estimates=table,
        tests=tests_frame(found.tests),
        notes=(*notes, *_method_notes(model, Status(found.status[0])), *reasons),
        alpha=alpha,
        details={"n": used, "n_left_out": len(people) - used},
        draws=solution.curves.draws,
        data=scores,
        solution=solution,
        columns=columns,
    )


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


def _reciprocals(scores: Scores) -> Scores:
    """Box-Cox needs positive scores, so a reversed one is 1 / score in place of -score."""
    return replace(scores, values=np.where(scores.values < 0, -1 / scores.values, scores.values))


def _title(model: ROC) -> str:
    if model.bayes:
        return f"Bayesian {model.bayesian_model} ROC model"
    if model.method == "empirical":
        return "Empirical ROC curve"
    return f"{'Box-Cox binormal' if model.boxcox else model.method.capitalize()} ROC model (ML)"


def _method_notes(model: ROC, status: Status) -> list[str]:
    notes = []
    if model.method == "empirical":
        notes.append("Standard errors are DeLong's; p tests an area against chance.")
    else:
        notes.append("p tests auc = .5, a = 0, b = 1, or a difference of 0.")
    if not model.bayes:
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
