"""Refit some of a run's replications with other libraries, and compare with what is stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from simstudy import registry
from simstudy.core.errors import InputError
from simstudy.core.estimates import Estimates
from simstudy.cross_checks import least_squares, likelihood
from simstudy.cross_checks.refit import Uncheckable, gaps_between
from simstudy.design import building
from simstudy.design.design import Design, draw
from simstudy.display.displayed import Part
from simstudy.display.tables import Table, Tables
from simstudy.execution.stored_design import REVISED, design_of, revised
from simstudy.real_data import results
from simstudy.store.folder import Folder
from simstudy.store.plan import PlannedCondition

# The methods that another library can fit too. Any other is reported as not checked.
_COUNTERPARTS: dict[str, tuple[str, Callable[..., Any]]] = {
    "ml": ("semopy", likelihood.refit),
    "2sls": ("statsmodels", least_squares.two_stage),
    "ols": ("statsmodels", least_squares.ordinary),
}
_GAPS = {"estimate": "Estimate", "se": "SE", "statistic": "Statistic"}


@dataclass(frozen=True, repr=False, eq=False)
class Crosscheck(results.Exportable):
    """`differences` has a row for each method, replication and estimand or test that was refitted.

    Its `estimate` and `se` are differences in units of the standard error. Its `statistic` is one
    in units of a noncentral chi-square's standard deviation, sqrt(2 df + 4 statistic).
    """

    differences: pd.DataFrame
    notes: tuple[str, ...]  # what could not be checked, and why
    tolerance: float

    @property
    def disagreements(self) -> pd.DataFrame:
        gaps = self.differences[list(_GAPS)].abs().max(axis=1)
        return self.differences.loc[gaps[gaps > self.tolerance].sort_values(ascending=False).index]

    @property
    def agrees(self) -> bool:
        return self.disagreements.empty

    @property
    def largest(self) -> pd.DataFrame:
        """The largest absolute differences, by method and name."""
        keys = [self.differences[key] for key in ("method", "library", "name")]
        grouped = self.differences[list(_GAPS)].abs().groupby(keys, sort=False)
        return grouped.max().assign(refits=grouped.size())

    @property
    def verdict(self) -> str:
        if self.agrees:
            return f"The refits agree to within {self.tolerance:g} standard errors."
        worst = self.disagreements.iloc[0]
        return (
            f"DISAGREEMENT: {len(self.disagreements)} results differ by more than "
            f"{self.tolerance:g} standard errors. The worst is {worst['name']} of {worst.method}, "
            f"in replication {worst.replication} of {worst.condition}."
        )

    def to_dict(self) -> dict[str, Any]:
        keys = ("agrees", "tolerance", "largest", "disagreements", "notes")
        return results.plain({key: getattr(self, key) for key in keys})

    def tables(self) -> Tables:
        largest = self.largest
        shown = largest[list(_GAPS)].map(lambda gap: "" if np.isnan(gap) else f"{gap:.1e}")
        shown = shown.rename(columns=_GAPS).assign(Refits=largest.refits)
        title, notes = "Largest differences, in standard errors", [*self.notes]
        return Tables(largest=Table.from_frame(shown, title, notes=notes, frame=largest))

    def _parts(self) -> list[Part]:
        return [*super()._parts(), self.verdict]


def crosscheck(
    folder: str | Path,
    replications: int = 20,
    *,
    seed: int = 0,
    tolerance: float = 0.01,
    design: Design | str | Path | None = None,
    progress: bool = False,
) -> Crosscheck:
    """Draw some of a run's data sets again, and refit them with statsmodels and semopy.

    Args:
        replications: How many to choose at random for each method, from all conditions.
        seed: Decides which are chosen.
        tolerance: The largest difference that counts as agreement, in standard errors.
        design: Needed only if the run's own generator has moved, was defined in Python, or was
            not run into this folder by you.
    """
    if replications < 1 or seed < 0 or not 0 < tolerance < np.inf:
        raise InputError("replications and tolerance must be positive, and the seed not negative")
    opened = Folder(folder)
    tables = opened.design["methods"]
    built_in = [name for name in opened.methods if tables[name]["use"] in registry.METHODS]
    built = design_of(opened, built_in, design)
    older = revised(built, opened.plan)
    rows: list[tuple[Any, ...]] = []
    notes: list[str] = []
    for name in opened.methods:
        chosen = _chosen(opened, name, replications, seed)
        chosen = tqdm(chosen, name, replications, leave=False, disable=None if progress else True)
        try:
            if name in older:
                raise Uncheckable(f"it {REVISED}")
            found, remarks = _check(built, name, chosen)
        except Uncheckable as reason:
            found, remarks = [], [f"not checked, since {reason}"]
        rows += found
        notes += [f"{name}: {remark}." for remark in remarks]
    if not rows:
        raise InputError(" ".join(["nothing could be checked.", *notes]))
    columns = ["method", "library", "condition", "replication", "name", *_GAPS]
    return Crosscheck(pd.DataFrame(rows, columns=columns), tuple(notes), tolerance)


def _chosen(
    folder: Folder, method: str, count: int, seed: int
) -> Iterator[tuple[PlannedCondition, int, Estimates]]:
    """A simple random sample of the stored replications, each with its results."""
    conditions = [planned for planned in folder.conditions if method in planned.fingerprints]
    ends = np.cumsum([0, *(folder.stored(planned, method) for planned in conditions)])
    picks = np.random.default_rng(seed).choice(ends[-1], min(count, ends[-1]), replace=False)
    owners = np.searchsorted(ends, picks, "right") - 1
    used = np.unique(owners).tolist()
    for at, (planned, stored) in zip(used, folder.read(conditions[i] for i in used), strict=True):
        if method not in stored or len(stored[method].replications) < ends[at + 1] - ends[at]:
            raise InputError(f"{folder.path}: some estimates are damaged; run the design again")
        numbers, estimates = stored[method]
        for i in np.sort(picks[owners == at]) - ends[at]:
            yield planned, int(numbers[i]), estimates.take(slice(i, i + 1))


def _check(
    design: Design, name: str, chosen: Iterator[tuple[PlannedCondition, int, Estimates]]
) -> tuple[list[tuple[Any, ...]], list[str]]:
    """One method's differences, and remarks on what was left unchecked."""
    use = building.document(design.built_methods[name])["use"] if name in design.variants else ""
    if use not in _COUNTERPARTS:
        raise Uncheckable("only ml, 2sls and ols have a counterpart in semopy or statsmodels")
    library, refitted = _COUNTERPARTS[use]
    rows, failed, unsolved, unchecked = [], 0, 0, dict[str, None]()
    for planned, replication, stored in chosen:
        if not stored.succeeded[0]:
            failed += 1
            continue
        method: Any = design.method_at(name, planned.condition)
        if method.resampling:
            raise Uncheckable("its inference is by resampling")
        sample = draw(design, planned.condition, range(replication, replication + 1))
        if (refit := refitted(method, sample, stored)) is None:
            unsolved += 1
            continue
        place = (name, library, str(planned.condition), replication + 1)
        gaps = dict(gaps_between(method, sample, stored, refit))
        rows += [(*place, key, *(gap.get(k, np.nan) for k in _GAPS)) for key, gap in gaps.items()]
        unchecked |= {key: None for key in (*stored.names, *stored.tests) if key not in gaps}
        unchecked |= {f"the SE of {k}": None for k, g in gaps.items() if g.keys() == {"estimate"}}
    remarks = {
        f"{failed} chosen replications had failed, and hold nothing to check": failed,
        f"{library} found no solution in {unsolved} replications": unsolved,
        f"{library} does not give {', '.join(unchecked)}": len(unchecked),
    }
    return rows, [remark for remark, count in remarks.items() if count]
