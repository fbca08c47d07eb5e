"""Renew a results folder's summary, without losing one that the folder could not make again."""

from pathlib import Path

import numpy as np

from simstudy.core.errors import InputError
from simstudy.performance.summary import FILE_NAME, Summary
from simstudy.store.folder import has_made, keep_summary


def renew(summary: Summary, folder: Path) -> None:
    """Write the summary of `folder`'s estimates. An earlier one that held more is moved aside."""
    path = folder / FILE_NAME
    if path.exists():
        try:
            earlier = Summary.read(path)
        except InputError:  # it may be the user's own file, or a later release's
            keep_summary(folder)
        else:
            if summary._agrees_with(earlier):
                return
            if not _supersedes(summary, earlier, folder):
                keep_summary(folder)
    summary.write(path)


def _supersedes(new: Summary, old: Summary, folder: Path) -> bool:
    """Whether the estimates behind `old` are all among those behind `new`."""
    if old.factors.keys() != new.factors.keys():
        return False
    keys = [*new.factors, "method", "estimand", "kind"]
    rows = old.frame[old.frame.n_used > 0]  # the rest hold no measure
    ours, theirs = (f.astype(dict.fromkeys(keys, object)) for f in (new.frame, rows))
    both = theirs[[*keys, "n_attempted", "n_used", "mean"]].merge(
        ours[[*keys, "n_attempted", "n_used", "mean"]],
        how="left",
        on=keys,
        suffixes=("_old", ""),
    )
    if not (both.n_attempted >= both.n_attempted_old).all():
        return False
    same = (both.n_attempted == both.n_attempted_old) & (both.n_used == both.n_used_old)
    agree = np.allclose(both["mean"][same], both.mean_old[same], 1e-6, 1e-9, equal_nan=True)
    # More replications hide a change, so they count only if `old` came from these estimates.
    return agree and bool(same.all() or has_made(folder, old.provenance.get("date")))
