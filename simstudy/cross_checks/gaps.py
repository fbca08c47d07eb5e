"""One replication: the other library's fit, and how far the stored results lie from it."""

from collections.abc import Iterator

import numpy as np

from simstudy.core.estimates import Estimates
from simstudy.core.sample import Sample
from simstudy.cross_checks import least_squares, likelihood
from simstudy.cross_checks.refit import Beyond, Refit
from simstudy.sem.method import SemMethod, free_parameters
from simstudy.sem.ml import ML
from simstudy.sem.ml.start import starting_values
from simstudy.sem.ols import OLS
from simstudy.sem.solved import Solved
from simstudy.sem.tsls import TSLS


def refitted(method: ML | TSLS | OLS, sample: Sample, stored: Estimates) -> Refit | None:
    table = method.table(len(sample.groups))
    values, group = (array[0] for array in sample.rows(table.layout.observed))
    complete = (group >= 0) & ~np.isnan(values).any(axis=1)
    if getattr(method, "missing", "") == "fiml" and (complete != (group >= 0)).any():
        raise Beyond("semopy cannot fit this kind of model to incomplete rows by FIML")
    rows = values[complete], group[complete]
    if not isinstance(method, ML):
        return least_squares.refit(method, table, *rows)
    moments = sample.moments(table.layout.observed)
    moments = moments._replace(means=moments.means * table.has_means)
    refit = likelihood.refit(method, table, *rows, starting_values(table, moments)[0])
    if refit is None or _differs(dict(gaps_between(method, sample, stored, refit))):
        # A hard sample can have several peaks. semopy judges whether ours is the higher one.
        other = likelihood.refit(method, table, *rows, method.solve(sample, ()).theta[0])
        if refit is None or (other is not None and other.loss < refit.loss + 1e-6):
            return other
    return refit


def _differs(gaps: dict[str, dict[str, float]]) -> bool:
    return any(abs(gap.get("estimate", 0)) > 1e-3 for gap in gaps.values())


def gaps_between(
    method: SemMethod, sample: Sample, stored: Estimates, refit: Refit
) -> Iterator[tuple[str, dict[str, float]]]:
    """Stored less refitted, for all that was refitted. A stored NaN is infinitely far off."""
    table = method.table(len(sample.groups))
    everything, ok = tuple(range(table.size)), np.zeros(1, np.int8)
    solved = Solved(table, refit.theta[None], everything, refit.covariance[None, None], ok)
    theirs = solved.estimates(method.estimand_names(table))
    for name, estimate, se in zip(theirs.names, theirs.estimate[0], theirs.se[0], strict=True):
        at = stored.names.index(name)
        ours = stored.estimate[0, at], stored.se[0, at]
        unit = (ours[1] if np.isnan(se) else se) or 1.0  # a fixed quantity has no standard error
        pairs = zip(("estimate", "se"), ours, (estimate, se), strict=True)
        if gap := {key: _gap(a, b, unit) for key, a, b in pairs if np.isfinite(b)}:
            yield name, gap
    joint = {
        test: solved.wald(names).statistic[0]
        for test, names in method.wald.items()
        if np.isfinite(refit.covariance[np.ix_(*[free_parameters(table, names)] * 2)]).all()
    }
    for name, statistic in (refit.tests | joint).items():
        if np.isfinite(statistic):
            test = stored.tests[name]
            spread = np.sqrt(2 * test.df[0] + 4 * statistic)
            yield name, {"statistic": _gap(test.statistic[0], statistic, spread)}


def _gap(ours: float, theirs: float, unit: float) -> float:
    return np.nan_to_num((ours - theirs) / unit, nan=np.inf, posinf=np.inf, neginf=-np.inf)
