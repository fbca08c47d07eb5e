"""Tables of each item's responses by group and matching score, for the methods that fit no model.

The matching score sums the category numbers of the item itself and of the anchors that share a
latent variable with it (Holland and Thayer, 1988). Rows with a missing response are left out.
"""

from collections import defaultdict
from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.estimates import Status, Test
from simstudy.item_bias.strategy import Findings, Task
from simstudy.item_bias.units import Unit, Units, items_of
from simstudy.sem.categorical import CategoricalMethod

if TYPE_CHECKING:
    from simstudy.item_bias import Dif

_COUNTS_AT_ONCE = 20_000


class Tested(NamedTuple):
    """One unit's results. All arrays are (reps,)."""

    statistic: np.ndarray
    df: np.ndarray
    status: np.ndarray
    details: dict[str, np.ndarray]


def check(options: "Dif", units: Units) -> None:
    name, table = options.strategy, units.table
    if continuous := [item for item in items_of(table) if item not in table.categories]:
        raise InputError(
            f"the strategy {name} takes only binary and ordered items, but '{continuous[0]}' is "
            "treated as continuous. Name the items in `ordered`, or choose another strategy"
        )
    if options.missing not in (None, "listwise"):
        raise InputError(f"missing: the strategy {name} needs complete rows for its total score")
    if "residuals" in options.test:
        raise InputError(f"test: the strategy {name} cannot test residuals")


def kinds_in(units: Units, unit: Unit) -> tuple[bool, bool]:
    """Whether it has a loading, and whether it has thresholds."""
    are_loadings = [units.table.parameters[row].op == "=~" for row in unit.rows[0]]
    return any(are_loadings), not all(are_loadings)


def matched(task: Task, test: Callable[[np.ndarray, bool, bool], Tested]) -> Findings:
    """`test` is given a unit's counts (reps, groups, scores, categories), and its `kinds_in`.

    Units that are alike in those are tested together, as further replications.
    """
    units, table = task.units, task.units.table
    assert isinstance(units.start, CategoricalMethod)
    codes, group, _, faults = units.start.responses(task.sample)
    names, sizes = list(table.categories), np.array(list(table.categories.values()))
    belongs = np.array([[unit.item == name for name in names] for unit in units.each])
    loadings = {(p.lhs, p.rhs) for p in table.parameters if p.op == "=~" and p.value != 0}
    loads = np.array([[(f, name) in loadings for f in table.layout.latent] for name in names])
    related = loads @ loads.T
    # A group may lack a category, since no threshold is estimated for it.
    invalid = np.where(faults == Status.INVALID_DATA, faults, Status.OK)
    alike = defaultdict(list)
    for u in np.flatnonzero(units.is_tested).tolist():
        item = belongs[u].argmax()
        cells = table.groups, int((sizes - 1) @ related[item]) + 1, int(sizes[item])
        alike[cells, kinds_in(units, units.each[u])].append(u)

    def tester(
        anchors: np.ndarray, reps: np.ndarray
    ) -> tuple[Test, np.ndarray, dict[str, np.ndarray]]:
        is_anchor = belongs.any(axis=0) & ~(~anchors[reps] @ belongs)
        answers, shape = codes[reps].astype(np.float32), (len(reps), len(units))
        cell = np.arange(len(reps))[:, None] * table.groups + group[reps]
        is_used = (group[reps] >= 0) & (invalid[reps] == Status.OK)[:, None]
        tests, status = Test(*np.full((2, *shape), np.nan)), invalid[reps]
        details: dict[str, np.ndarray] = {}

        def counts_of(u: int, cells: tuple[int, ...]) -> np.ndarray:
            item = belongs[u].argmax()
            counted = (is_anchor & related[item]) | belongs[u]
            score = (answers @ counted[..., None].astype(np.float32))[..., 0].astype(int)
            at = (cell * cells[1] + score) * cells[2] + codes[reps, :, item]
            return np.bincount(at[is_used], minlength=len(reps) * prod(cells)).reshape(-1, *cells)

        for (cells, kinds), every in alike.items():
            step = max(1, _COUNTS_AT_ONCE // (len(reps) * prod(cells)))
            for some in (every[first : first + step] for first in range(0, len(every), step)):
                counts = np.concatenate([counts_of(u, cells) for u in some], dtype=float)
                found, by_unit = test(counts, *kinds), (len(some), len(reps))
                tests.statistic[:, some] = found.statistic.reshape(by_unit).T
                tests.df[:, some] = found.df.reshape(by_unit).T
                status = np.maximum(status, _status(counts, found.status).reshape(by_unit).max(0))
                for name, values in found.details.items():
                    blank = "" if values.dtype.kind == "U" else np.nan
                    details.setdefault(name, np.full(shape, blank, values.dtype))
                    details[name][:, some] = values.reshape(by_unit).T
        return tests, status.astype(np.int8), details

    return task.against_anchors(tester)


def _status(counts: np.ndarray, own: np.ndarray) -> np.ndarray:
    is_constant = np.count_nonzero(counts.sum(axis=(1, 2)), axis=1) < 2
    lacks_group = counts.sum(axis=(2, 3)).min(axis=1) == 0
    return np.select([lacks_group, is_constant], [Status.SINGULAR, Status.CONSTANT_SCORE], own)
