"""Follow general constraints that set a latent variable's scale, sign or origin.

Effects coding is the usual case: `l1 + l2 + l3 == 3` gives the scale that a marker would. The
latent variables are moved to a f + b only in ways that keep the `anchors` that hold.
"""

from collections.abc import Callable

import numpy as np

from simstudy.sem.ram import Ram
from simstudy.sem.table import ParameterTable
from simstudy.sem.truth.algebra import TOLERANCE, same
from simstudy.sem.truth.anchors import latent_columns, transformed
from simstudy.sem.truth.constraints import demanded
from simstudy.sem.truth.readings import Reading, shortfalls, violations

_MOST_MOVED = 1e6  # beyond this factor, a constraint is met only by shrinking its terms to 0
_STEPS, _NUDGE = 30, 1e-6


def settled(table: ParameterTable, ram: Ram, read: Callable[[Ram], Reading]) -> Reading:
    """`read(ram)`, after any move by which it meets more of the model's constraints."""
    best = read(ram)
    if not table.layout.latent or (abs(shortfalls(table, best)) < TOLERANCE).all():
        return best
    latent = latent_columns(table)
    for signs in (np.ones(len(latent)), *(1 - 2 * latent.T)):
        reflected = transformed(ram, np.tile(signs, (table.groups, 1)))
        for trial in (reflected, _moved(table, reflected, read)):
            if violations(table, read(trial)) < violations(table, best):
                ram, best = trial, read(trial)
    return best


@np.errstate(all="ignore")
def _moved(table: ParameterTable, ram: Ram, read: Callable[[Ram], Reading]) -> Ram:
    """Solve for log a and b by Gauss-Newton. Equalities that no move changes are left out."""
    latent, rows = latent_columns(table), read(ram).rows
    holding = same(rows, demanded(table, rows))

    def moved(x: np.ndarray) -> Ram:
        logs, origins = x.reshape(2, table.groups, -1) @ latent.T
        return transformed(ram, np.exp(logs), origins)

    def misses(x: np.ndarray) -> np.ndarray:
        reading = read(moved(x))
        anchors = (reading.rows - demanded(table, reading.rows))[holding]
        return np.concatenate([anchors, shortfalls(table, reading)[table.is_equality]])

    x = np.zeros(2 * table.groups * latent.shape[1])
    for _ in range(_STEPS):
        miss = misses(x)
        slopes = (
            np.array([misses(x + nudge) - miss for nudge in _NUDGE * np.eye(len(x))]).T / _NUDGE
        )
        if not np.isfinite(slopes).all():
            return ram
        step = np.linalg.lstsq(slopes, miss, 1e-7)[0]
        x -= step / max(1, abs(step[: len(x) // 2]).max())
        if abs(step).max() < 1e-13:
            break
    return moved(x) if abs(x[: len(x) // 2]).max() < np.log(_MOST_MOVED) else ram
