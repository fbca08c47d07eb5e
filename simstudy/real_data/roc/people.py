"""From a table's columns to the scores that ROC models fit, and why some cannot be fitted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import Status
from simstudy.core.sample import ONE_GROUP, Rows, Sample
from simstudy.core.streams import Streams
from simstudy.readers.columns import Levels, cells, column, numbers, place
from simstudy.readers.screening import screen, screened_levels
from simstudy.roc_models.data import CurveLayout, Scores
from simstudy.roc_models.method import ROC
from simstudy.roc_models.ordinal import MOST_CATEGORIES

_PLAIN_STATUSES = (("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"))


class Columns(NamedTuple):
    """Which columns play which part."""

    status: str
    scores: Sequence[str]
    group: str | None
    cluster: str | None
    positive: object
    reference: object
    reversed: Sequence[str]

    def spelled(self, part: str, level: str) -> str:
        """A cluster or group for a heading. A bare code such as 1 gets its column's name."""
        return level if any(map(str.isalpha, level)) else f"{getattr(self, part)} {level}"

    @property
    def formulas(self) -> dict[str, str]:
        """Each score's variable in the sample. A column's own name may not be a valid formula."""
        return {name: f"score{i}" for i, name in enumerate(self.scores)}

    def check(self) -> None:
        named = [name for name in (self.status, *self.scores, self.group, self.cluster) if name]
        for name in named:
            if named.count(name) > 1:
                raise InputError(f"column '{name}' is named twice")
        if strangers := set(self.reversed) - set(self.scores):
            raise InputError(f"reverse: {unknown('score', min(strangers), self.scores)}")
        if self.reference is not None and self.group is None:
            raise InputError("a reference level needs a group")


def scores_of(
    table: pd.DataFrame, columns: Columns, model: ROC, seed: int
) -> tuple[Sample, Scores, list[str]]:
    """The table as a batch of one, its scores, and sentences that say what was used."""
    scores = {name: _score(table, name) for name in columns.scores}
    screen(table, scores)
    if model.boxcox:
        _check_positive(table, scores)
    status = _status(table, columns.status, columns.positive)
    cluster = _strata(table, columns.cluster)
    group = _strata(table, columns.group, columns.reference)
    variables = {
        formula: -scores[name] if name in columns.reversed else scores[name]
        for name, formula in columns.formulas.items()
    }
    variables["status"] = np.where(status.codes < 0, np.nan, status.codes)
    if columns.cluster is not None:
        variables["cluster"] = np.where(cluster.codes < 0, np.nan, cluster.codes + 1)
    rows = Rows(np.array([*variables.values()]).T[None], group.codes[None])
    sample = Sample(tuple(variables), group.names, make_rows=lambda: rows, streams=Streams(seed))
    layout = CurveLayout(tuple(columns.scores), cluster.names, group.names)
    data = model.scores(sample, layout)[0]
    used = data.cell[data.cell >= 0]
    if not len(used):
        raise InputError("no row has a value in every column that the analysis uses")
    positives = np.count_nonzero(used & 1)
    notes = [
        f"{positives:,} positives ({columns.status} = {status.names[1]}) and "
        f"{len(used) - positives:,} negatives."
    ]
    if left_out := len(table) - len(used):
        notes.append(f"Rows left out for a missing value: {left_out:,} of {len(table):,}.")
    reversal = "1/" if model.boxcox else "-"
    notes += [
        f"{name} is analysed as {reversal}{name}: lower scores point to positives."
        for name in dict.fromkeys(columns.reversed)
    ]
    if subscript := layout.subscript("score", str(columns.cluster), str(columns.group)):
        notes.append(f"Subscripts are {subscript}; x-y is x less y.")
    return sample, data, notes


def _status(table: pd.DataFrame, name: str, positive: object) -> Levels:
    """The negative level, then the positive one."""
    levels = screened_levels(table, name, keep_na=False)
    found = levels.names
    shown = ", ".join(f"'{level}'" for level in found[:6]) + (", ..." if len(found) > 6 else "")
    if len(found) < 2:
        raise InputError(f"column '{name}' needs two classes, but holds {shown or 'nothing'} only")
    if len(found) > 2:
        raise InputError(
            f"column '{name}' must have two values, not {len(found):,} ({shown}); "
            "--na names values that mean missing, and --skip rows that are no data"
        )
    for plain in _PLAIN_STATUSES if positive is None else ():
        if sorted(level.casefold() for level in found) == list(plain):
            positive = max(found, key=str.casefold)
    if positive is None and set(column(table, name).dropna().unique()) == {0, 1}:
        positive = 1  # whatever the labels of an SPSS or Stata file call it
    if positive is None:
        raise InputError(
            f"column '{name}' holds {shown}: which is the positive class? "
            "Name it with --positive (in Python, positive=...)"
        )
    if isinstance(positive, str) and positive == found[1]:
        return levels
    names, codes = screened_levels(table, name, first=positive, keep_na=False)
    return Levels(names[::-1], np.where(codes < 0, codes, 1 - codes))


def _score(table: pd.DataFrame, name: str) -> np.ndarray:
    stored = cells(table, name)
    if isinstance(stored.dtype, pd.CategoricalDtype) and stored.cat.ordered:
        ratings = column(table, name)
        return np.where(ratings.isna(), np.nan, ratings.cat.codes + 1.0)
    return numbers(table, name)


def _check_positive(table: pd.DataFrame, scores: dict[str, np.ndarray]) -> None:
    for name, values in scores.items():
        if (values <= 0).any():
            at = int((values <= 0).argmax())
            raise InputError(
                f"column '{name}', {place(table, at)}: "
                f"Box-Cox needs scores above 0, not {values[at]:g}"
            )


def _strata(table: pd.DataFrame, name: str | None, first: object = None) -> Levels:
    if name is None:
        return Levels(ONE_GROUP, np.zeros(len(table), int))
    found = screened_levels(table, name, first)
    if len(found.names) < 2:
        raise InputError(f"column '{name}' needs at least two levels, not {len(found.names)}")
    return found


def refuse_unfit(data: Scores, status: np.ndarray, method: ROC) -> None:
    """Raise for the first curve whose data are at fault."""
    layout, two_level = data.layout, method.bayes and method.bayesian_model == "two-level"
    by_cluster = len(layout.clusters) > 1 and not two_level
    pooling = "; the two-level model (binormal, bayes) allows such cells" if by_cluster else ""
    causes = {
        Status.ONE_CLASS: f"it needs at least two positives and two negatives{pooling}",
        Status.CONSTANT_SCORE: "the scores are all the same in at least one class",
        Status.SEPARATED: "the classes are separated (no rating of one lies beyond the nearest of "
        "the other), so the likelihood has no maximum; use the empirical method, or bayes",
        Status.TOO_FEW_CATEGORIES: "the ordinal model needs at least three rating categories",
        Status.INVALID_DATA: f"ratings may have {MOST_CATEGORIES} categories; "
        "use the empirical or the binormal method for continuous scores",
    }
    for (score, cluster, group), found in zip(layout.curves, status.tolist(), strict=True):
        if found in causes:
            where = f" in cluster '{cluster}'" if by_cluster else ""
            where += f" in group '{group}'" if len(layout.groups) > 1 else ""
            raise InputError(f"no ROC curve for '{score}'{where}: {causes[found]}")
