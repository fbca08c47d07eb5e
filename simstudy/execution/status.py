"""What is done, missing and failed in a results folder."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from simstudy.core.estimates import Status
from simstudy.display.displayed import Displayed, counted
from simstudy.performance.columns import share_stored
from simstudy.store import parquet
from simstudy.store.folder import Folder
from simstudy.store.plan import PlannedCondition
from simstudy.store.reading import once_each

_COUNTS = ["n_planned", "n_attempted", "n_missing", "n_failed", "n_improper"]


@dataclass(frozen=True, repr=False, eq=False)
class Progress(Displayed):
    """`frame` counts the replications of each condition and method; `failures`, each cause."""

    path: Path
    frame: pd.DataFrame
    failures: dict[str, Counter[str]]  # by method
    damaged: list[Path]
    foreign: list[Path]  # intact, but from another design

    @property
    def complete(self) -> bool:
        return not self.frame.n_missing.any()

    def _parts(self) -> list[str | pd.DataFrame]:
        totals = self.frame.groupby("method", sort=False)[_COUNTS].sum()
        state = "complete" if self.complete else f"partial, {share_stored(self.frame)} done"
        parts: list[str | pd.DataFrame] = [f"{self.path} is {state}."]
        parts.append(totals.map("{:,}".format).reset_index())
        for method, causes in self.failures.items():
            listed = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
            parts.append(f"Failures of {method}: {listed}. `simstudy replay` shows the first.")
        if not self.complete:
            missing = self.frame[self.frame.n_missing > 0].drop(columns=_COUNTS[3:])
            parts += ["Missing; run or submit the design again to compute just these:", missing]
        for paths, which in (
            (self.damaged, "truncated or altered"),
            (self.foreign, "from another design"),
        ):
            if paths:
                heading = f"Left out, {which} ({counted(len(paths), 'file')}):"
                parts.append("\n  ".join([heading, *map(str, paths[:20])]))
        return parts


def status(folder: str | Path, *, verify: bool = False) -> Progress:
    """Count a results folder's done, missing and failed replications, from its files' footers.

    With `verify`, every file is read in full, which also finds altered numbers.
    """
    opened = Folder(folder, quiet=True)
    if verify:
        opened.verify()
    rows = []
    failures: dict[str, Counter[str]] = {method: Counter() for method in opened.methods}
    for planned in opened.conditions:
        for method, asked in planned.replications.items():
            stored, failed = opened.stored(planned, method), _flagged(opened, planned, method)
            improper = failed.pop(str(Status.IMPROPER), 0)
            counts = asked, stored, asked - stored, failed.total(), improper
            rows.append([*(planned.levels[name] for name in opened.factors), method, *counts])
            failures[method] += failed
    frame = pd.DataFrame(rows, columns=[*opened.factors, "method", *_COUNTS])
    failures = {method: causes for method, causes in failures.items() if causes}
    return Progress(opened.path, frame, failures, opened.damaged, opened.foreign)


def _flagged(folder: Folder, planned: PlannedCondition, method: str) -> Counter[str]:
    """How many replications have each status other than ok."""
    counts: Counter[str] = Counter()
    segments = folder.segments(planned.fingerprints[method])
    for segment, part in once_each(segments, planned.replications[method]):
        if segment.flagged and part != segment.replications:  # its footer cannot say which
            [(_, stored)] = folder.read([planned])
            found = stored.get(method)
            return Counter(parquet.flagged(found.estimates.status) if found else {})
        counts.update(segment.flagged)
    return counts
