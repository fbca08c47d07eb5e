"""From a table's free parameters to each group's items in reduced form, and derivatives back.

The latent variables are f = alpha + B f + e with Cov(e) = L L'. So f = M (1, z')' for standard
normal z, where M = (I - B)^-1 [alpha L]. An item with loadings lambda, intercept nu and
thresholds tau then has (shift, b') = lambda' M and c_t = shift + nu - tau_t.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.optimiser.program import Answer, Partition, Program
from simstudy.optimiser.quadratic import solve
from simstudy.optimiser.reduced import Reduced
from simstudy.sem.mml.items import Items
from simstudy.sem.mml.jet import Jet
from simstudy.sem.objective import slots
from simstudy.sem.table import ParameterTable

# The places in `Form.latent`. With one latent variable, the last two are empty.
MEANS, VARIANCES, COVARIANCES, REGRESSIONS = (
    slice(0, 3, 2),
    slice(1, 5, 3),
    slice(3, 4),
    slice(5, 7),
)

_FLOOR = 0.001  # a pivot counts as 0 when the items' slopes on its part of z are this small
_LEAST_SHARE = 0.08  # of a pivot, that a step must leave


class Entries(NamedTuple):
    """Some of the table's entries. One that the table lacks is fixed at 0."""

    free: np.ndarray  # (groups, ...) each one's free parameter, or -1
    fixed: np.ndarray  # (groups, ...)
    slots: np.ndarray  # (groups, ..., slots) its derivatives by the group's slots: 1 or 0

    def at(self, theta: np.ndarray) -> np.ndarray:
        return np.where(self.free < 0, self.fixed, theta.take(self.free, axis=1))


@dataclass(frozen=True, eq=False)
class Form:
    """A table's entries by kind, with S for the covariances of e."""

    table: ParameterTable
    items: Items
    partition: Partition
    loadings: Entries  # (groups, items, dimensions)
    intercepts: Entries  # (groups, items)
    thresholds: Entries  # (groups, thresholds)
    latent: Entries  # (groups, 2 or 7) alpha_1, S_11; then alpha_2, S_21, S_22, B_21, B_12

    @cached_property
    def sources(self) -> np.ndarray:
        """(parameters,) each reduced one's place among the items' shifts and slopes, flattened."""
        items = self.items
        found = items.owner * (1 + items.dimensions)
        found[items.slopes] += 1 + np.arange(items.dimensions)
        return found

    def newton(self, gradient: np.ndarray, hessian: np.ndarray) -> Answer:
        """Newton's step, from derivatives by slot. An indefinite Hessian is `singular`."""
        program = _unconstrained(gradient, hessian)
        return solve(self.partition, program, program.applies)

    def inverse(self, hessian: np.ndarray) -> Reduced:
        program = _unconstrained(np.zeros(hessian.shape[:-1]), hessian)
        return Reduced.of(self.partition, program)


def _unconstrained(gradient: np.ndarray, hessian: np.ndarray) -> Program:
    none = np.zeros((len(gradient), 0))
    return Program(gradient, hessian, none, np.zeros((1, 0, 0)), np.zeros(0, bool), none > 0)


@lru_cache(maxsize=64)
def form_of(table: ParameterTable, is_logit: bool) -> Form:
    layout = table.layout
    p, d, one = len(layout.observed), len(layout.latent), layout.constant

    def entries(free: np.ndarray, fixed: np.ndarray) -> Entries:
        aligned = slots(table).reshape(table.groups, *[1] * (free.ndim - 1), -1)
        return Entries(free, fixed, ((free[..., None] == aligned) & (aligned >= 0)).astype(float))

    free = np.full((table.groups, 2, one + 1, one + 1), -1)
    fixed = np.zeros(free.shape)
    free[:, *table.positions.T], fixed[:, *table.positions.T] = table.free, table.fixed
    latent = [(1, p, one), (0, p, p)]
    if d == 2:
        q = p + 1
        latent += [(1, q, one), (0, q, p), (0, q, q), (1, q, p), (1, p, q)]
    return Form(
        table,
        Items(tuple(table.categories[name] for name in layout.observed), d, is_logit),
        Partition.of(slots(table), np.arange(table.size), np.zeros(0, int)),
        loadings=entries(free[:, 1, :p, p:one], fixed[:, 1, :p, p:one]),
        intercepts=entries(free[:, 1, :p, one], fixed[:, 1, :p, one]),
        thresholds=entries(table.thresholds.free, table.thresholds.fixed),
        latent=entries(free[:, *np.transpose(latent)], fixed[:, *np.transpose(latent)]),
    )


class _Latent(NamedTuple):
    rows: list[list[Jet]]  # M
    pivots: list[Jet]  # the squares of L's diagonal


@np.errstate(all="ignore")
def _latent(entries: list[Jet]) -> _Latent:
    if len(entries) == 2:
        mean, variance = entries
        return _Latent([[mean, variance.sqrt()]], [variance])
    alpha_1, s_11, alpha_2, s_21, s_22, b_21, b_12 = entries
    l_11 = s_11.sqrt()
    l_21 = s_21 * l_11.reciprocal()
    rest = s_22 - l_21 * l_21
    zero = b_21 - b_21
    columns = (alpha_1, alpha_2), (l_11, l_21), (zero, rest.sqrt())
    loops = zero - (b_21 * b_12).reciprocal(origin=1)
    first = [loops * (top + b_12 * bottom) for top, bottom in columns]
    second = [loops * (bottom + b_21 * top) for top, bottom in columns]
    return _Latent([first, second], [s_11, rest])


@dataclass(frozen=True)
class Reduction:
    """The reduced form at `theta` (reps, free). It is NaN where S is not positive semidefinite."""

    form: Form
    theta: np.ndarray

    @cached_property
    def _loadings(self) -> np.ndarray:
        return self.form.loadings.at(self.theta)

    @cached_property
    def _jets(self) -> _Latent:
        return _latent(Jet.variables(self.form.latent.at(self.theta)))

    @cached_property
    def _values(self) -> tuple[np.ndarray, np.ndarray]:
        """M (reps, groups, d, 1 + d) and the pivots (reps, groups, d), for d dimensions."""
        rows, pivots = _latent(Jet.variables(self.form.latent.at(self.theta), differentiate=False))
        matrix = np.block([[jet.value for jet in row] for row in rows])
        return matrix, np.concatenate([jet.value[..., 0] for jet in pivots], axis=-1)

    @property
    def is_definite(self) -> np.ndarray:
        """(reps,) whether the latent variables' covariance matrix is, in every group."""
        return np.asarray((self._values[1] > 0).all(axis=(1, 2)))

    @property
    def is_feasible(self) -> np.ndarray:
        return self.is_definite & self.form.items.are_ordered(self.reduced)

    @cached_property
    def reduced(self) -> np.ndarray:
        """(reps, groups, parameters)."""
        form = self.form
        terms = (self._loadings[..., None] * self._values[0][:, :, None]).sum(axis=3)
        terms[..., 0] += form.intercepts.at(self.theta)
        reduced = terms.reshape(*terms.shape[:2], -1).take(form.sources, axis=2)
        reduced[..., form.items.intercepts] -= form.thresholds.at(self.theta)
        return reduced

    @cached_property
    def _latent_slopes(self) -> np.ndarray:
        """dM by slot: (reps, groups, dimensions, 1 + dimensions, slots)."""
        rows = [np.concatenate([jet.gradient.mT for jet in row], axis=2) for row in self._jets.rows]
        return np.stack(rows, axis=2) @ self.form.latent.slots[:, None]

    @cached_property
    def jacobian(self) -> np.ndarray:
        """(reps, groups, parameters, slots)."""
        form, slopes = self.form, self._latent_slopes
        stack, size = slopes.shape[:2], slopes.shape[-1]
        terms = self._values[0].mT[:, :, None] @ form.loadings.slots
        terms += (self._loadings @ slopes.reshape(*slopes.shape[:3], -1)).reshape(terms.shape)
        terms[..., 0, :] += form.intercepts.slots
        jacobian = terms.reshape(*stack, -1, size).take(form.sources, axis=2)
        jacobian[:, :, form.items.intercepts] -= form.thresholds.slots
        return jacobian

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """By slot, from a gradient by the reduced parameters."""
        return (gradient[:, :, None] @ self.jacobian)[:, :, 0]

    def change(self, step: np.ndarray) -> np.ndarray:
        """That of the reduced parameters, to first order, for a `step` (reps, free)."""
        by_slot = step.take(self.form.partition.parameters, axis=1)
        return (self.jacobian @ by_slot[..., None])[..., 0]

    def information(self, information: np.ndarray) -> np.ndarray:
        """J' I J by slot, from a matrix I by the reduced parameters."""
        return self.jacobian.mT @ information @ self.jacobian

    def curvature(self, gradient: np.ndarray) -> np.ndarray:
        """A Hessian's term besides J' I J: the reduced parameters' Hessians times `gradient`."""
        form, slopes = self.form, self._latent_slopes
        by_term = self._by_term(gradient)
        by_loading = by_term.mT[:, :, None] @ form.loadings.slots.swapaxes(1, 2)
        flat = (*slopes.shape[:2], -1, slopes.shape[-1])
        mixed = by_loading.reshape(flat).mT @ slopes.reshape(flat)
        weights = self._loadings.mT @ by_term
        latent = sum(
            weights[:, :, f, m, None, None] * jet.hessian
            for f, row in enumerate(self._jets.rows)
            for m, jet in enumerate(row)
        )
        return mixed + mixed.mT + form.latent.slots.mT @ latent @ form.latent.slots

    def _by_term(self, gradient: np.ndarray) -> np.ndarray:
        """By each item's shift and slopes: (reps, groups, items, 1 + dimensions)."""
        items = self.form.items
        firsts = items.slopes[:, 0] - items.dimensions * np.arange(len(items.slopes))
        shifts = np.add.reduceat(gradient.take(items.intercepts, axis=2), firsts, axis=2)
        return np.concatenate([shifts[..., None], gradient.take(items.slopes, axis=2)], axis=3)

    @cached_property
    def _steepest(self) -> np.ndarray:
        """(reps, groups, dimensions): the largest slope on each z, which falls with its pivot."""
        return np.abs(self.reduced.take(self.form.items.slopes, axis=2)).max(axis=2)

    def barrier(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Terms for the gradient and the Hessian that keep Newton's steps from a negative pivot v.

        The Hessian's is that of -r log v, where r is the derivative of F by log v if that is
        positive (Coleman and Li, 1996). A step then removes most of v, and never all of it. The
        gradient's cancels r as v comes to its floor.
        """
        by_slot = self.form.latent.slots
        products = (gradient * self.reduced).take(self.form.items.slopes.T, axis=2)
        pressures = np.maximum(products.sum(axis=3) / 2, 0)[..., None, None]
        shares = np.minimum(_FLOOR / self._steepest, 1)[..., None, None] ** 2
        first, second = np.zeros(()), np.zeros(())
        for f, v in enumerate(self._jets.pivots):
            minus_log = v.mapped(-np.log(v.value), -1 / v.value, 1 / (v.value * v.value))
            first = first + pressures[:, :, f] * shares[:, :, f] * minus_log.gradient
            second = second + 1.1 * pressures[:, :, f] * minus_log.hessian
        return (by_slot.mT @ first)[..., 0], by_slot.mT @ second @ by_slot

    @np.errstate(all="ignore")
    def kept_from_wall(self, theta: np.ndarray) -> np.ndarray:
        """`theta`, moved along each pivot's gradient until it keeps a share of its value here."""
        free, theta = self.form.latent.free, np.pad(theta, [(0, 0), (0, 1)])
        least = self._values[1] * np.clip((_FLOOR / self._steepest) ** 2, _LEAST_SHARE, 1)
        for f in range(self.form.items.dimensions):
            for _ in range(1 + 2 * f):  # the first pivot is linear
                v = Reduction(self.form, theta)._jets.pivots[f]
                slopes = v.gradient[..., 0] * (free >= 0)
                shortfall = least[..., f, None] - v.value[..., 0]
                moves = shortfall / np.vecdot(slopes, slopes)[..., None]
                np.add.at(theta.T, free.T, np.where(moves > 0, moves * slopes, 0).T)
        return np.ascontiguousarray(theta[:, :-1])

    @property
    def vanishing(self) -> np.ndarray:
        """(reps, free): whether each parameter belongs to a pivot that is at its floor."""
        free = self.form.latent.free
        found = np.zeros((len(self.theta), self.form.table.size + 1), bool)
        for rep, g, f in np.argwhere(self._steepest < 10 * _FLOOR):
            found[rep, free[g, self._jets.pivots[f].gradient[rep, g, :, 0] != 0]] = True
        return found[:, :-1]
