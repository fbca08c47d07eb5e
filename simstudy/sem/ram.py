"""A model in RAM form, z = A z + e with Cov(e) = S: the order of its variables, and its numbers."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.core.errors import InputError
from simstudy.sem.implied import implied_moments
from simstudy.sem.syntax import CONSTANT, Term


class Position(NamedTuple):
    """An entry of A (the effect of `column` on `row`), or of the lower triangle of S."""

    is_path: bool
    row: int
    column: int


@dataclass(frozen=True)
class Layout:
    """The order of the matrices: observed variables, latent variables, then the constant."""

    observed: tuple[str, ...]
    latent: tuple[str, ...]

    @classmethod
    def of(cls, terms: Iterable[Term]) -> "Layout":
        """Indicators come first, then the other observed variables, as they are mentioned."""
        terms = sorted(terms, key=lambda term: term.op != "=~")
        latent = dict.fromkeys(term.lhs for term in terms if term.op == "=~")
        names = dict.fromkeys(name for term in terms for name in term.variables)
        observed = tuple(name for name in names if name not in latent)
        if not observed:
            raise InputError("the model has no observed variable")
        return cls(observed, tuple(latent))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (*self.observed, *self.latent, CONSTANT)

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @property
    def constant(self) -> int:
        return len(self.names) - 1

    def position(self, lhs: str, op: str, rhs: str) -> Position:
        i, j = self.index[lhs], self.index[rhs]
        if op == "~~":
            return Position(False, max(i, j), min(i, j))
        return Position(True, j, i) if op == "=~" else Position(True, i, j)


def per_group(term: Term, modifier: tuple[str, ...], groups: int) -> tuple[str, ...]:
    """A modifier's item for each group."""
    if len(modifier) not in (1, groups):
        there = "there is one group" if groups == 1 else f"there are {groups} groups"
        term.place.fail(f"c() has {len(modifier)} items, but {there}")
    return modifier * (groups // len(modifier))


class Implied(NamedTuple):
    """What a model implies for all of its variables, in the order and shapes of `Ram`."""

    effects: np.ndarray  # T = (I - A)^-1, whose last column holds the means
    covariances: np.ndarray  # C = T S T'

    @property
    def means(self) -> np.ndarray:
        return self.effects[..., -1]


@dataclass(frozen=True)
class Ram:
    """Matrices (..., groups, m, m) whose rows and columns follow `layout`.

    `paths[i, j]` is the effect of j on i, so an intercept is a path from the constant.
    """

    layout: Layout
    positions: np.ndarray  # (entries, 3) those that the model writes, even as 0
    paths: np.ndarray  # A
    residuals: np.ndarray  # S

    @classmethod
    def filled(cls, layout: Layout, positions: np.ndarray, values: np.ndarray) -> "Ram":
        """The matrices with `values` (..., groups, entries) at `positions` (entries, 3)."""
        m = len(layout.names)
        matrices = np.zeros((*values.shape[:-1], 2, m, m))
        is_path, row, column = positions.T
        matrices[..., is_path, row, column] = values
        residuals = matrices[..., 0, :, :]
        residuals = np.where(residuals == 0, residuals.mT, residuals)
        return cls(layout, positions, matrices[..., 1, :, :], residuals)

    def __getitem__(self, at: int | slice | np.ndarray | None) -> "Ram":
        """Part of a stack of models, with its implied moments if those are known."""
        part = Ram(self.layout, self.positions, self.paths[at], self.residuals[at])
        if "implied" in vars(self):
            vars(part)["implied"] = Implied(*(matrices[at] for matrices in self.implied))
        return part

    def of_groups(self, groups: np.ndarray) -> "Ram":
        """The models of these groups, which may repeat, with their implied moments."""
        paths, residuals, *implied = (
            matrices.take(groups, axis=-3)
            for matrices in (self.paths, self.residuals, *self.implied)
        )
        ram = Ram(self.layout, self.positions, paths, residuals)
        vars(ram)["implied"] = Implied(*implied)
        return ram

    @cached_property
    def entries(self) -> np.ndarray:
        """(..., groups, entries): the values at `positions`."""
        is_path, row, column = self.positions.T
        return np.where(is_path, self.paths[..., row, column], self.residuals[..., row, column])

    @cached_property
    def implied(self) -> Implied:
        return Implied(*implied_moments(self.paths, self.residuals))
