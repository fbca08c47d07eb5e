"""The joint distribution, in each group, of a total score and of being qualified."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
from scipy.special import ndtr, owens_t

from simstudy.kernels.compiling import kernel
from simstudy.sem.impact.names import has_ordered, scales, tested_latent
from simstudy.sem.impact.people import People

_FAR = 7.0  # standard deviations
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_HALVINGS = 24


class Total(Protocol):
    """Cuts are (n,), and results (n, groups). A `target` is what makes a person qualified."""

    def span(self) -> tuple[np.ndarray, np.ndarray]:
        """Cuts that select everyone, and no one."""

    def cuts(self, count: int) -> np.ndarray:
        """For n = 1: every score, or `count` of them across the span."""

    def selected(self, cut: np.ndarray) -> np.ndarray: ...

    def selected_and_qualified(self, cut: np.ndarray, target: str) -> np.ndarray: ...

    def auc(self, target: str) -> np.ndarray:
        """The chance that a qualified person outscores one who is not, with half of the ties."""


def total_of(people: People, standards: Mapping[str, np.ndarray]) -> Total:
    """`standards` has the least value of each target that qualifies, in each group's z scores."""
    items = scales(people.table)[tested_latent(people.table)]
    return (_Discrete if has_ordered(people.table, items) else _Normal)(people, items, standards)


def normal_span(mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (mean - _FAR * sd).min(axis=1), (mean + _FAR * sd).max(axis=1)


def cut_for(
    share: np.ndarray | float,
    above: Callable[[np.ndarray], np.ndarray],
    span: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Where the falling function `above` equals `share`: bisection, and then interpolation."""
    low, high = span
    for _ in range(_HALVINGS):
        is_low = above(middle := (low + high) / 2) > share
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    at_low = above(low)
    return low + (high - low) * (at_low - share) / (at_low - above(high))


def upper_orthant(h: np.ndarray, k: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """P(X > h, Y > k) for standard normal X and Y, by Owen's (1956) T function."""
    h, k = (np.where(x == 0, 1e-100, -x) for x in (h, k))
    root = np.sqrt(1 - rho**2)
    wedges = owens_t(h, (k / h - rho) / root) + owens_t(k, (h / k - rho) / root)
    return (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - wedges


class _Normal:
    """The total of continuous items, as in Millsap and Kwok (2004)."""

    def __init__(
        self, people: People, items: tuple[str, ...], standards: Mapping[str, np.ndarray]
    ) -> None:
        index = people.table.layout.index
        at = [index[name] for name in items]
        self.standards, self.mean = standards, people.ram.implied.means.take(at, 2).sum(axis=2)
        self.sd = np.sqrt(people.covariances(at, at))
        self.correlations = {
            name: people.covariances(at, [index[name]]) / self.sd / people.sd(index[name])
            for name in standards
        }

    def span(self) -> tuple[np.ndarray, np.ndarray]:
        return normal_span(self.mean, self.sd)

    def cuts(self, count: int) -> np.ndarray:
        return np.linspace(*self.span(), count)[:, 0]

    def selected(self, cut: np.ndarray) -> np.ndarray:
        return ndtr((self.mean - cut[:, None]) / self.sd)

    def selected_and_qualified(self, cut: np.ndarray, target: str) -> np.ndarray:
        z = (cut[:, None] - self.mean) / self.sd
        return upper_orthant(z, self.standards[target], self.correlations[target])

    def auc(self, target: str) -> np.ndarray:
        """Of two people, the first is qualified and scores higher: S1 - S2 > 0 and T1 > z.

        Those two have the correlation rho / sqrt(2). Both people are qualified in p^2 / 2 of it.
        """
        z, rho = self.standards[target], self.correlations[target]
        p = ndtr(-z)
        return (upper_orthant(0 * z, z, rho / np.sqrt(2)) - p**2 / 2) / (p * (1 - p))


class _Discrete:
    """The total of ordered items, integrated over the latent variable on each side of its standard.

    A cut between two scores selects some of those at the lower one: 12.3 takes 70% of the 12s.
    """

    def __init__(
        self, people: People, items: tuple[str, ...], standards: Mapping[str, np.ndarray]
    ) -> None:
        latent = tested_latent(people.table)
        i = people.table.layout.index[latent]
        z, weights = _two_sided_rule(standards.get(latent, 0 * people.shares))
        chances = [_qualifying(people, z, target, standards[target]) for target in standards]
        weights = np.stack([weights, *(weights * chance for chance in chances)], axis=2)
        at = people.mean(i)[..., None] + people.sd(i)[..., None] * z
        above = np.concatenate([people.exceedances(item, i, at) for item in items], axis=2)
        scores = [people.scores(item) for item in items]
        points = np.concatenate([own - own[0] for own in scores]).astype(np.int64)
        masses = _masses(above, weights, points, np.array([len(own) for own in scores]))
        self.lowest, self.places = (
            sum(own[0] for own in scores),
            {t: k for k, t in enumerate(standards, 1)},
        )
        self.masses = masses  # (n, groups, all people and then each target's qualified, scores)
        self.tails = masses[..., ::-1].cumsum(axis=3)[..., ::-1]

    def span(self) -> tuple[np.ndarray, np.ndarray]:
        low = np.full(len(self.masses), self.lowest)
        return low, low + self.masses.shape[3]

    def cuts(self, count: int) -> np.ndarray:
        return self.lowest + np.arange(self.masses.shape[3] + 1)

    def _tail(self, cut: np.ndarray, place: int) -> np.ndarray:
        count, each = self.masses.shape[3], np.arange(len(cut))
        offset = np.clip(cut - self.lowest, 0, count)
        score = np.minimum(np.nan_to_num(offset).astype(int), count - 1)
        left_out = (offset - score)[:, None] * self.masses[each, :, place, score]
        return self.tails[each, :, place, score] - left_out

    def selected(self, cut: np.ndarray) -> np.ndarray:
        return self._tail(cut, 0)

    def selected_and_qualified(self, cut: np.ndarray, target: str) -> np.ndarray:
        return self._tail(cut, self.places[target])

    def auc(self, target: str) -> np.ndarray:
        qualified, tails = (a[:, :, self.places[target]] for a in (self.masses, self.tails))
        others = self.masses[:, :, 0] - qualified
        pairs = tails[..., 0] * others.sum(axis=2)
        return (others * (tails - qualified / 2)).sum(axis=2) / pairs


def _two_sided_rule(split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights for a standard normal variable, below and above `split`."""
    split = np.clip(split, -_FAR, _FAR)[..., None]
    sides = [(-_FAR, split), (split, _FAR)]
    z = np.concatenate([(a + b + (b - a) * _NODES) / 2 for a, b in sides], axis=-1)
    weights = np.concatenate([(b - a) * _WEIGHTS for a, b in sides], axis=-1) * np.exp(-z * z / 2)
    return z, weights / weights.sum(axis=-1, keepdims=True)


def _qualifying(people: People, z: np.ndarray, target: str, standard: np.ndarray) -> np.ndarray:
    """The chance that the target is above its standard, given the latent variable's z score."""
    latent = tested_latent(people.table)
    if target == latent:
        return z > standard[..., None]
    i, j = (people.table.layout.index[name] for name in (latent, target))
    rho = (people.covariances([i], [j]) / people.sd(i) / people.sd(j))[..., None]
    return ndtr((rho * z - standard[..., None]) / np.sqrt(1 - rho**2))


@kernel
def _masses(
    above: np.ndarray, weights: np.ndarray, points: np.ndarray, categories: np.ndarray
) -> np.ndarray:
    """Lord and Wingersky's recursion for the total's distribution at each node, and its integrals.

    `above` is (n, groups, thresholds, nodes) and `weights` (n, groups, integrals, nodes). `points`
    has each item's scores in turn, less its lowest.
    """
    n, groups, integrals, nodes = weights.shape
    count, first = 1, 0
    for size in categories:
        first += size
        count += points[first - 1]
    out = np.empty((n, groups, integrals, count))
    old, new, chance = np.empty((count, nodes)), np.empty((count, nodes)), np.empty(nodes)
    for r in range(n):
        for g in range(groups):
            old[0], reach, first = 1.0, 1, 0
            for item in range(len(categories)):
                size = categories[item]
                new[: reach + points[first + size - 1]] = 0.0
                for c in range(size):
                    k, shift = first - item + c, points[first + c]
                    for q in range(nodes):
                        upper = above[r, g, k, q] if c < size - 1 else 0.0
                        chance[q] = (above[r, g, k - 1, q] if c else 1.0) - upper
                    for s in range(reach):
                        for q in range(nodes):
                            new[s + shift, q] += old[s, q] * chance[q]
                first += size
                old, new, reach = new, old, reach + points[first - 1]
            for t in range(integrals):
                for s in range(count):
                    mass = 0.0
                    for q in range(nodes):
                        mass += old[s, q] * weights[r, g, t, q]
                    out[r, g, t, s] = mass
    return out
