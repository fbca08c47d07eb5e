"""What users are told about their data: empty cells, perfect correlations and the like."""

from collections.abc import Iterator, Sequence

import numpy as np

from simstudy.core.estimates import Status
from simstudy.sem.method import abridged
from simstudy.sem.wls.statistics import Statistics

_PAIRS = {
    "adjusted": "A 2 by 2 table has an empty cell, which was given 0.5 with the margins kept, "
    "as in lavaan",
    "perfect": "A correlation is at 1 or -1, so its variance and the results are unreliable",
    "unseen": "No case has both variables",
}


def data_notes(statistics: Statistics, rep: int, groups: Sequence[str]) -> Iterator[str]:
    """Sentences on one replication, which name the variables and groups."""
    shape, findings = statistics.shape, statistics.findings
    names, (_, first, second) = shape.variables, shape.statistics.T
    places = [f" in group {group}" if len(groups) > 1 else "" for group in groups]
    for finding, sentence in _PAIRS.items():
        found = np.argwhere(getattr(findings, finding)[rep])
        if pairs := [f"{names[second[m]]} with {names[first[m]]}{places[g]}" for g, m in found]:
            yield f"{sentence}: {abridged(pairs)}."
    if unsolved := [names[i] + places[g] for g, i in np.argwhere(findings.unsolved[rep])]:
        cause = "A variable is constant"
        if statistics.status[rep] == Status.SINGULAR:
            cause = "A variable with only two values must be ordered, or else a covariate"
        if shape.covariates:
            cause = "The covariates are constant or collinear, or they predict a variable perfectly"
        yield f"{cause}: {abridged(unsolved)}."
    if lacking := [names[i] for i in np.unique(first[findings.absent[rep, 0]])]:
        yield f"A category is empty, so a threshold has no estimate: {abridged(lacking)}."


def warnings_of(statistics: Statistics, groups: Sequence[str]) -> np.ndarray | None:
    """(reps,): the notes on those that were fitted despite a finding, if there are any."""
    findings = statistics.findings
    is_noted = (findings.adjusted | findings.perfect).any(axis=(1, 2))
    is_noted |= findings.absent.any(axis=(1, 2))
    if not is_noted.any():
        return None
    warnings = np.full(len(is_noted), None)
    for rep in np.flatnonzero(is_noted).tolist():
        warnings[rep] = "\n".join(data_notes(statistics, rep, groups))
    return warnings
