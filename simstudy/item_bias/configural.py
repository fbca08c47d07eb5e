"""The configural model that alignment starts from: each group fitted alone, in standard units.

The groups of a batch are fitted as so many replications of a one-group model, whose latent
variables have the intercept 0 and the (residual) variance 1.
"""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.sample import Moments, Rows, Sample
from simstudy.item_bias.units import Units, item_parameters, items_of
from simstudy.sem.method import SemMethod
from simstudy.sem.releases import Release, freed
from simstudy.sem.solved import Solved
from simstudy.sem.syntax import CONSTANT, THRESHOLD
from simstudy.sem.table import Parameter, ParameterTable


class Scale(NamedTuple):
    """One latent variable and its items. Parameters are given by their places in a group's rows."""

    latent: str
    loadings: np.ndarray  # (items,)
    intercepts: np.ndarray  # (intercepts,) a continuous item's own, or an ordered one's thresholds
    item_of: np.ndarray  # (intercepts,) among the loadings
    unit: int  # the loading or variance that the first group fixes


@dataclass(frozen=True)
class Configural:
    method: SemMethod  # of one group
    aligned: ParameterTable  # of all groups, with nothing equal across them
    rows: np.ndarray  # (groups, k) each group's entries and thresholds in `aligned`
    own_rows: np.ndarray  # (k,) the same in the one-group table
    scales: tuple[Scale, ...]

    def parameter(self, place: int, group: int = 0) -> Parameter:
        return self.aligned.parameters[self.rows[group, place]]

    def fit(self, sample: Sample) -> Solved:
        """Row r * groups + g of the solution is group g of replication r."""
        table = self.method.table(1)
        names, count = table.layout.observed, len(sample) * len(sample.groups)
        if self.method.needs_rows:
            rows = _by_group(sample.rows(names), len(sample.groups))
            apart = Sample(names, replications=range(count), make_rows=lambda: rows)
        else:
            moments = Moments(*(a.reshape(count, 1, *a.shape[2:]) for a in sample.moments(names)))
            apart = Sample(names, replications=range(count), known_moments=moments)
        return self.method.solve(apart, table.own_names)

    def sizes(self, sample: Sample) -> np.ndarray:
        """(reps, groups): the cases that are used."""
        names = self.aligned.layout.observed
        if not self.method.keeps_incomplete_rows:
            return sample.moments(names).counts
        values, group = sample.rows(names)
        used = np.where(np.isnan(values).all(axis=2), -1, group)
        return np.array([np.bincount(own + 1, minlength=len(self.rows) + 1)[1:] for own in used])


def _by_group(rows: Rows, groups: int) -> Rows:
    """Each group's rows as a data set of their own."""
    rep, row = np.nonzero(rows.group >= 0)
    home = rep * groups + rows.group[rep, row]
    order, counts = home.argsort(kind="stable"), np.bincount(home, None, len(rows.group) * groups)
    is_filled = np.arange(max(1, counts.max())) < counts[:, None]
    values = np.zeros((*is_filled.shape, rows.values.shape[2]))
    values[is_filled] = rows.values[rep[order], row[order]]
    return Rows(values, np.where(is_filled, 0, -1))


@lru_cache(maxsize=16)
def configural(units: Units) -> Configural:
    """Raises an InputError if alignment cannot take the model."""
    own = [rows[1:] for _, kind, rows in item_parameters(units.table) if kind != "residuals"]
    table = freed(Release(units.table, tuple(np.concatenate(own).tolist()))).table
    rows = np.hstack([table.entries.rows, table.thresholds.rows])
    first = [table.parameters[row] for row in rows[0]]
    scales = tuple(_scale(table, first, latent) for latent in table.layout.latent)
    _check_items(first, scales)
    _check_free(table, rows, {scale.unit for scale in scales})
    changes = {"model": _one_group_model(table, first, scales), "equal": (), "partial": ()}
    method = units.start.model_copy(update=changes | {"std_lv": True})
    method.check(one := method.table(1))
    return Configural(method, table, rows, np.array([one.rows[p.name] for p in first]), scales)


def _scale(table: ParameterTable, first: list[Parameter], latent: str) -> Scale:
    loadings = [i for i, p in enumerate(first) if p[:2] == (latent, "=~") and p.value != 0]
    items = [first[i].rhs for i in loadings]
    if foreign := set(items) - set(items_of(table)):
        raise InputError(
            f"alignment takes no latent variable of a higher order, but '{latent}' is measured "
            f"by '{min(foreign)}'. Let the first-order ones correlate instead"
        )
    if len(items) < 3:
        raise InputError(f"alignment needs 3 items of '{latent}' or more, but it has {len(items)}")
    intercepts = [
        i
        for i, p in enumerate(first)
        if p.lhs in items and (p.op == THRESHOLD if p.lhs in table.categories else _is_mean(p))
    ]
    variance = next(i for i, p in enumerate(first) if p[:3] == (latent, "~~", latent))
    fixed = [i for i in [*loadings, variance] if first[i].free < 0]
    if len(fixed) != 1:
        raise InputError(
            f"alignment needs the scale of '{latent}' set by one fixed loading or by std_lv, and "
            "its other loadings free"
        )
    item_of = [items.index(first[i].lhs) for i in intercepts]
    return Scale(latent, np.array(loadings), np.array(intercepts), np.array(item_of), fixed[0])


def _is_mean(p: Parameter) -> bool:
    return p.op == "~" and p.rhs == CONSTANT


def _check_items(first: list[Parameter], scales: tuple[Scale, ...]) -> None:
    item, count = Counter(first[i].rhs for s in scales for i in s.loadings).most_common(1)[0]
    if count > 1:
        raise InputError(f"alignment takes no cross-loadings, but '{item}' has {count} loadings")


def _check_free(table: ParameterTable, rows: np.ndarray, units: set[int]) -> None:
    """Rescaling a group keeps no equality, nor any fixed value but a path or covariance of 0."""
    uses = Counter(p.free for p in table.parameters)
    for (g, place), row in np.ndenumerate(rows):
        p, first = table.parameters[row], table.parameters[rows[0, place]]
        if p.free >= 0:
            is_fine = uses[p.free] == 1 and (g > 0 or not _is_latent_mean(table, p))
            is_fine &= first.free >= 0 or place in units or _is_latent_mean(table, p)
        elif place in units:
            is_fine = g == 0
        elif p.lhs in table.categories and (_is_mean(p) or p.lhs == p.rhs):
            is_fine = p.value == first.value
        else:
            is_origin = _is_mean(p) and not _is_latent_mean(table, p)
            is_fine = p.value == first.value == 0 and not is_origin and p.op != THRESHOLD
        if not is_fine:
            raise InputError(
                f"alignment fits each group alone and then rescales it, so it cannot keep what the "
                f"model says of '{p.name}'. Leave out fixed values and labels that groups share; "
                "to give the first group a latent variance of 1, set std_lv"
            )


def _is_latent_mean(table: ParameterTable, p: Parameter) -> bool:
    return p.lhs in table.layout.latent and _is_mean(p)


def _one_group_model(
    table: ParameterTable, first: list[Parameter], scales: tuple[Scale, ...]
) -> str:
    """Variances, intercepts and thresholds are left to the defaults."""
    markers = {scale.unit for scale in scales}
    return "\n".join(
        f"{p.lhs} {p.op} {'' if p.free >= 0 or i in markers else '0*'}{p.rhs}"
        for i, p in enumerate(first)
        if p.op != THRESHOLD and p.rhs not in (p.lhs, CONSTANT) and p.lhs not in table.covariates
    )
