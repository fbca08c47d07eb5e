"""A system of equations as index tables, arranged so that its cost is linear in the groups.

A coefficient that belongs to one group is that group's own, and the rest are shared. A slot holds
one shared coefficient, or one own coefficient of every group. An equation's own slots come first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.kernels.lanes import indices
from simstudy.sem.tsls.equations import Equation

SHARED = -1
_FEW_GROUPS = 2  # with no more, it is quicker to treat every coefficient as shared


class EquationIndex(NamedTuple):
    """The equations end to end.

    An equation's probes are orthonormal vectors: a basis of its instruments, or of their
    complement if that is smaller, and then the Q of its fitted regressors, slot by slot.
    """

    outcomes: np.ndarray  # (equations, groups, p + 1)
    regressors: np.ndarray  # (slots, groups, p + 1)
    is_complement: np.ndarray  # (equations,)
    complements: np.ndarray  # the equations for which that is true
    listed: np.ndarray  # (equations, p) the instruments, or else the other variables; padded
    own: np.ndarray  # (equations,) how many own slots
    used: np.ndarray  # (equations, groups) how many of them each group fills
    most_shared: int  # of the equations that have own slots
    first_slot: np.ndarray  # (equations + 1,)
    first_coefficient: np.ndarray  # (equations + 1,) the shared ones, then (own slots, groups)
    first_probe: np.ndarray  # (equations + 1,)
    probes: np.ndarray  # (probes, 3) its equation, whether J subtracts it, whether it spans groups
    wanted: np.ndarray  # (wanted slots, 2) a slot's equation, and its place there


class Wanted(NamedTuple):
    """Where to find the covariances of one coefficient."""

    equation: int
    slot: int  # among the wanted slots
    group: int  # or SHARED
    shared: tuple[int, ...]  # if it is a group's own, its equation's shared slots


class System(NamedTuple):
    equations: tuple[Equation, ...]
    variables: tuple[str, ...]  # those that the forms combine
    tables: EquationIndex
    parameters: np.ndarray  # the free parameter of each coefficient that the fit leaves, or -1
    wanted: dict[int, Wanted]  # by free parameter


class _Slots(NamedTuple):
    """One equation's."""

    homes: list[tuple[int, int]]  # each coefficient's slot, and its group or SHARED
    used: np.ndarray  # (groups,)
    own: int
    shared: int

    def place(self, slot: int, group: int) -> int:
        """Among the equation's fitted coefficients."""
        return slot - self.own if group == SHARED else self.shared + slot * len(self.used) + group


def system_of(
    equations: tuple[Equation, ...], variables: tuple[str, ...], wanted: tuple[int, ...]
) -> System:
    slots = [_slots(equation) for equation in equations]
    listed, is_complement, probes = np.zeros((len(equations), len(variables)), int), [], []
    for j, (equation, own) in enumerate(zip(equations, slots, strict=True)):
        inside = [variables.index(name) for name in equation.instruments]
        outside = sorted(set(range(len(variables))).difference(inside))
        is_complement.append(len(outside) <= len(inside))
        basis = outside if is_complement[j] else inside
        listed[j, : len(basis)] = basis
        probes += [(j, 1, 0)] * len(outside) if is_complement[j] else [(j, 0, 0)] * (len(basis) + 1)
        probes += [(j, 1, 0)] * own.own + [(j, 1, 1)] * own.shared
    first_coefficient = np.cumsum([0] + [s.shared + s.own * len(s.used) for s in slots])
    wanted_slots, found = _wanted(equations, slots, wanted)
    index = EquationIndex(
        np.array([equation.outcome for equation in equations]),
        np.concatenate([*map(_regressors, equations, slots)]),
        np.array(is_complement),
        np.flatnonzero(is_complement),
        indices(listed),
        np.array([s.own for s in slots]),
        np.array([s.used for s in slots]),
        max((s.shared for s in slots if s.own), default=0),
        np.cumsum([0] + [s.own + s.shared for s in slots]),
        first_coefficient,
        np.searchsorted([probe[0] for probe in probes], np.arange(len(equations) + 1)),
        indices(probes),
        indices(wanted_slots).reshape(-1, 2),
    )
    parameters = np.full(first_coefficient[-1], -1)
    for first, equation, own in zip(first_coefficient[:-1], equations, slots, strict=True):
        parameters[[first + own.place(*home) for home in own.homes]] = equation.parameters
    return System(equations, variables, index, parameters, found)


def _slots(equation: Equation) -> _Slots:
    used = np.zeros(len(equation.outcome), int)
    groups = [
        min(term) if len(term) == 1 and len(used) > _FEW_GROUPS else SHARED
        for term in equation.terms
    ]
    own = int(np.bincount([g for g in groups if g != SHARED], minlength=1).max())
    homes, shared = [], 0
    for group in groups:
        if group == SHARED:
            homes.append((own + shared, SHARED))
            shared += 1
        else:
            homes.append((int(used[group]), group))
            used[group] += 1
    return _Slots(homes, used, own, shared)


def _regressors(equation: Equation, slots: _Slots) -> np.ndarray:
    forms = np.zeros((slots.own + slots.shared, *equation.outcome.shape))
    for term, (slot, _) in zip(equation.terms, slots.homes, strict=True):
        for group, form in term.items():
            forms[slot, group] = form
    return forms


def _wanted(
    equations: Sequence[Equation], slots: Sequence[_Slots], wanted: tuple[int, ...]
) -> tuple[list[tuple[int, int]], dict[int, Wanted]]:
    """The slots whose covariances are needed, and how the `wanted` parameters read them."""
    homes = {
        free: (j, *home)
        for j, equation in enumerate(equations)
        for free, home in zip(equation.parameters, slots[j].homes, strict=True)
    }
    numbers: dict[tuple[int, int], int] = {}
    found = {}
    for free in wanted:
        j, slot, group = homes[free]
        shared = range(slots[j].own, slots[j].own + slots[j].shared) if group != SHARED else ()
        own, *others = (numbers.setdefault((j, t), len(numbers)) for t in (slot, *shared))
        found[free] = Wanted(j, own, group, tuple(others))
    return list(numbers), found
