"""How each robust estimator corrects a fit's covariances and its chi-square.

A correction belongs to a batch of data, and serves every model that is fitted to it. D is the
Jacobian of a model's moments, W the saturated model's information, and Gamma the covariances of
the sample moments.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from simstudy.core.sample import Rows
from simstudy.sem.bread import Bread, bread_of
from simstudy.sem.dense import diagonal, inverse, semidefinite_roots
from simstudy.sem.fit_indices import Misfit
from simstudy.sem.ml.data import Data, complete_data
from simstudy.sem.ml.likelihood import Cells
from simstudy.sem.ml.moment_space import (
    Hessian,
    halves,
    information,
    jacobian,
    moment_count,
    pairs,
    solve_where_used,
)
from simstudy.sem.ml.optimum import search
from simstudy.sem.ml.robust import (
    Meat,
    chain_of,
    complete_groups,
    given_slots,
    huber_white,
    kurtosis_trace,
    on_covariates,
    precisions,
    satorra_bentler,
)
from simstudy.sem.ml.row_products import Root, RowProducts, roots
from simstudy.sem.ram import Implied
from simstudy.sem.table import ParameterTable

_MOST_INFLATION = 1e6  # 1 / (1 - R^2); up to it, the scaling is right to about 0.2%


@dataclass(frozen=True)
class Correction(ABC):
    table: ParameterTable  # any model of these variables and covariates
    data: Data
    rows: Rows
    means: np.ndarray  # (reps, groups, p) the sample's, even without a mean structure
    observed: bool  # whether the information is the observed one

    @abstractmethod
    def meat(self, table: ParameterTable, theta: np.ndarray, observed: bool = False) -> Meat:
        """The covariances of the gradient or, with `observed`, those in the standard errors."""

    @abstractmethod
    def corrected(
        self, table: ParameterTable, theta: np.ndarray, bread: Bread, plain: Misfit
    ) -> tuple[Bread, Misfit]:
        """The sandwich and the scaled chi-square, given the inverse information."""

    def for_indices(self, table: ParameterTable, theta: np.ndarray, scaled: Misfit) -> Misfit:
        """What the robust CFI, TLI and RMSEA read."""
        return scaled


class HuberWhite(Correction):
    """MLR: the chi-square's expectation is tr(I^-1 B) of the saturated model, less the model's."""

    def meat(self, table: ParameterTable, theta: np.ndarray, observed: bool = False) -> Meat:
        return huber_white(table, theta, self.data, self.rows, self.means)

    def corrected(
        self, table: ParameterTable, theta: np.ndarray, bread: Bread, plain: Misfit
    ) -> tuple[Bread, Misfit]:
        sandwich, trace = self.meat(table, theta).sandwich(bread)
        return sandwich, Misfit.scaled(plain.chisq, plain.df, self.saturated_trace - trace)

    @cached_property
    def saturated_trace(self) -> np.ndarray:
        return kurtosis_trace(self.table, self.data, self.rows, self.means)


class IncompleteHuberWhite(HuberWhite):
    """MLR after FIML, where the saturated model's trace has no closed form."""

    @cached_property
    def saturated_trace(self) -> np.ndarray:
        traces = np.empty(self.data.moments.counts.shape)
        for at, factor in self._scores:
            solved = solve_where_used(self._information[at], factor)
            traces[at] = np.vecdot(solved, factor).sum(axis=1)
        return traces.sum(axis=1)

    def for_indices(self, table: ParameterTable, theta: np.ndarray, scaled: Misfit) -> Misfit:
        """The chi-square that complete rows would give: FIML-C (V3) of Zhang and Savalei.

        The saturated moments stand in for complete data, whose information is C. The residual
        moments are R s, for R = W^-1 - D E D' with E = (D'W D)^-1, and the saturated score s with
        covariances B = F'F. So the expectation is tr(C R B R). With Z = F W^-1 that is
        tr(Z C Z') - 2 tr(E D'F'Z C D) + tr(E D'B D E D'C D).
        """
        complete = complete_data(table, self.data.moments)
        chisq = 2 * (search(table, complete.cells, theta, (), 0).discrepancy - complete.least)
        implied = table.ram(theta).implied
        d = jacobian(table, implied, np.eye(self.means.shape[-1]))
        chain = chain_of(table, implied, given_covariates=True)
        b, cross = np.empty((2, *d.shape[:3], d.shape[2]))
        traces, residuals = self._residuals
        for (at, factor), weighted in zip(self._scores, residuals, strict=True):
            y = factor @ d[at].mT
            b[at], cross[at] = y.mT @ y, y.mT @ (weighted @ d[at].mT)
        e = _inverse(Meat(table, d @ self._information @ d.mT, chain), theta)
        trace = traces - 2 * Meat(table, cross, chain).trace(e)
        c = self._complete.times(d) @ d.mT
        trace += Meat(table, b, chain).product_trace(e, Meat(table, c, chain))
        # The correction for missing values needs an estimate of every covariance.
        assert self.data.unseen is not None
        usable = ~self.data.unseen.any(axis=(1, 2, 3)) & np.isfinite(scaled.chisq)
        both = zip(Misfit.scaled(chisq, scaled.df, trace), scaled, strict=True)
        return Misfit(*(np.where(usable, ours, theirs) for ours, theirs in both))

    @cached_property
    def _information(self) -> np.ndarray:
        """W. Its condition is the square of Sigma's, so it is NaN for nearly collinear data."""
        _, means, s = self.data.moments
        w = information(self.data.cells, means, s, self.observed)
        inflation = inverse(s).diagonal(0, 2, 3) * s.diagonal(0, 2, 3)
        w[inflation.max(axis=2) > _MOST_INFLATION] = np.nan
        return w

    @cached_property
    def _complete(self) -> Hessian:
        cells = complete_data(self.table, self.data.moments).cells
        return Hessian.of(cells, *self.data.moments[1:], observed=False)

    @cached_property
    def _scores(self) -> list[Root]:
        """A row's saturated scores are c ((K r)(K r)' - K), with its own cell's K."""
        cell, moments = self.data.cell_of_row, moment_count(self.table)
        assert cell is not None
        s = self.data.moments.covariances
        k = precisions(self.data.cells, s)
        scores = RowProducts(self.rows.values, cell, self.means, s[:, :, :0], k, k)
        found = roots(scores, np.where(cell < 0, -1, self.rows.group), moments)
        return [Root(at, factor * halves(moments)) for at, factor in found]

    @cached_property
    def _residuals(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """tr(Z C Z'), and each Z C. The covariates are conditioned on, and W is observed."""
        w, moments = self._information, self.data.moments
        if not self.observed:
            w = information(self.data.cells, *moments[1:], observed=True)
        fixed = [*self.table.covariate_columns, self.means.shape[-1]]
        is_fixed = np.isin(pairs(w.shape[-1]), fixed).all(axis=0)
        traces, weighted = np.empty(moments.counts.shape), []
        for at, factor in self._scores:
            own = w[at]
            own[:, is_fixed], own[:, :, is_fixed] = 0, 0
            z = solve_where_used(own, factor)
            weighted.append(self._complete.times(z, at))
            traces[at] = np.vecdot(weighted[-1], z).sum(axis=1)
        return traces.sum(axis=1), weighted


class SatorraBentler(Correction):
    """MLM with the expected information, for which sums over the rows suffice."""

    def meat(self, table: ParameterTable, theta: np.ndarray, observed: bool = False) -> Meat:
        return satorra_bentler(table, theta, self.data, self.rows, self.means)[0]

    def corrected(
        self, table: ParameterTable, theta: np.ndarray, bread: Bread, plain: Misfit
    ) -> tuple[Bread, Misfit]:
        meat, saturated_trace = satorra_bentler(table, theta, self.data, self.rows, self.means)
        sandwich, trace = meat.sandwich(bread)
        return sandwich, Misfit.scaled(plain.chisq, plain.df, saturated_trace - trace)


class FourthMoments(Correction):
    """MLM with the observed information, from tr(U Gamma). MLMV adds the trace of its square.

    U = W - W D E D'W, with W at the model's moments and E = (D'W D)^-1. For Gamma = F'F, let
    G = F W F' and Y = F W D, so that the meat is B = Y'Y. The traces are then tr(G) - tr(E B)
    and tr(G G) - 2 tr(E Y'G Y) + tr(E B E B). The variables are whitened first, which changes none
    of this, but spares W the square of their condition.
    """

    shifts: ClassVar[bool] = False

    def meat(self, table: ParameterTable, theta: np.ndarray, observed: bool = False) -> Meat:
        """The gradient is D'W (s - sigma) for the expected W, whichever the information is."""
        implied = table.ram(theta).implied
        d, w = jacobian(table, implied, self._basis), self._hessian(implied, observed)
        b = np.empty((*d.shape[:3], d.shape[2]))
        for at, factor in self._gamma:
            y = w.times(factor, at) @ d[at].mT
            b[at] = y.mT @ y
        return Meat(table, b, chain_of(table, implied, given_covariates=True))

    def corrected(
        self, table: ParameterTable, theta: np.ndarray, bread: Bread, plain: Misfit
    ) -> tuple[Bread, Misfit]:
        implied = table.ram(theta).implied
        d, w = jacobian(table, implied, self._basis), self._hessian(implied, observed=True)
        b, middle = np.empty((2, *d.shape[:3], d.shape[2]))
        traces, squares = np.empty((2, *d.shape[:2]))
        for at, factor in self._gamma:
            weighted = w.times(factor, at)
            y = weighted @ d[at].mT
            b[at], traces[at] = y.mT @ y, np.vecdot(weighted, factor).sum(axis=1)
            if self.shifts:
                g = weighted @ factor.mT
                middle[at], squares[at] = y.mT @ g @ y, np.vecdot(g, g).sum(axis=1)
        chain = chain_of(table, implied, given_covariates=True)
        e = _inverse(Meat(table, w.times(d) @ d.mT, chain), theta) if self.observed else bread
        meat = Meat(table, b, chain)
        sandwich, explained = meat.sandwich(bread)
        trace = traces.sum(axis=1) - (meat.trace(e) if self.observed else explained)
        if not self.shifts:
            return sandwich, Misfit.scaled(plain.chisq, plain.df, trace)
        square = squares.sum(axis=1) - 2 * Meat(table, middle, chain).trace(e)
        square += meat.product_trace(e, meat)
        return sandwich, Misfit.scaled_and_shifted(plain.chisq, plain.df, trace, square)

    @cached_property
    def _basis(self) -> np.ndarray:
        """(reps, groups, p, p): the variables x @ basis are uncorrelated in the sample."""
        s = self.data.moments.covariances
        return semidefinite_roots(precisions(self.data.cells, s)[:, :, 0]).mT.copy()

    def _hessian(self, implied: Implied, observed: bool) -> Hessian:
        """W. With `observed`, it is the observed one if the information is."""
        (n, means, s), basis, p = self.data.moments, self._basis, self.means.shape[-1]
        d = (means - implied.means[..., :p])[:, :, None] @ basis
        cells = Cells(n[:, :, None], d, (basis.mT @ s @ basis)[:, :, None])
        sigma = basis.mT @ implied.covariances[..., :p, :p] @ basis
        return Hessian.of(cells, np.zeros_like(means), sigma, observed and self.observed)

    @cached_property
    def _gamma(self) -> list[Root]:
        """From the rows' centred products, less the part that the covariates account for."""
        (n, _, s), basis = self.data.moments, self._basis
        fitted, cell = on_covariates(self.table, s), np.zeros(self.rows.group.shape, int)
        expected = basis.mT @ (s - s @ fitted if self.table.covariates else s) @ basis
        arrays = self.means, fitted @ basis, basis[:, :, None], expected[:, :, None]
        products = RowProducts(self.rows.values, cell, *arrays)
        found = roots(products, complete_groups(self.rows), moment_count(self.table))
        return [Root(at, factor / n[at][:, None, None]) for at, factor in found]


class ScaledAndShifted(FourthMoments):
    """MLMV."""

    shifts = True


def _inverse(information: Meat, theta: np.ndarray) -> Bread:
    """The inverse information within the constraints. The covariates' moments have none here."""
    table = information.table
    return bread_of(table, theta, information.in_slots() + diagonal(given_slots(table)))
