"""The covariances of aligned parameters, by the delta method.

A parameter moves with its own group's configural estimates, and with that group's latent means and
scales u, which depend on the estimates of all groups. With D and A those two derivatives,

    Cov(a, b) = [same group] D_a V D_b' + A_a Cov(u, u) A_b' + A_a Cov(u, estimates) D_b',

plus that last term with a and b exchanged.
"""

from typing import Any

import numpy as np

from simstudy.sem.deferred import DeferredParts


class AlignedParts(DeferredParts):
    """Gives `parts[:, :, a, b]` for two parameters, or for a column and a row of them."""

    def __init__(
        self,
        covariances: np.ndarray,  # V (reps, groups, k, k)
        group: np.ndarray,  # (wanted,)
        direct: np.ndarray,  # D (reps, wanted, k)
        shares: np.ndarray,  # A (reps, wanted, count)
        of_u: np.ndarray,  # (reps, groups, count, groups, k) u's derivatives by the estimates
    ) -> None:
        self._v, self._group, self._direct, self._shares = covariances, group, direct, shares
        reps, groups, count, _, k = of_u.shape
        self.shape = (reps, 1, len(group), len(group))
        slopes, weighted = of_u.reshape(reps, groups * count, groups, k), np.empty(of_u.shape)
        np.matmul(
            slopes.swapaxes(1, 2), covariances, out=weighted.reshape(slopes.shape).swapaxes(1, 2)
        )
        joined = (reps, groups * count, groups * k)
        among = weighted.reshape(joined) @ slopes.reshape(joined).mT
        self._with_estimates = weighted
        self._among = among.reshape(reps, groups, count, groups, count)

    def __getitem__(self, key: Any) -> np.ndarray:
        match key:
            case (slice() as reps, slice() as parts, a, b) if slice not in (type(a), type(b)):
                a, b = np.broadcast_arrays(a, b)
                found = self._half(a.ravel(), b.ravel()) + self._half(b.ravel(), a.ravel())
                return found.reshape(-1, 1, *a.shape)[reps, parts]
        return self._whole[key]

    def _half(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(reps, pairs): with the exchanged pairs', it adds up to their covariances."""
        g, h, direct = self._group[a], self._group[b], self._direct[:, b, None]
        with_u = np.vecdot(self._with_estimates.swapaxes(2, 3)[:, g, h], direct)
        with_u += np.vecdot(self._among.swapaxes(2, 3)[:, g, h], self._shares[:, b, None]) / 2
        found, same = np.vecdot(self._shares[:, a], with_u), g == h
        pulled = np.vecdot(self._v[:, g[same]], direct[:, same])
        found[:, same] += np.vecdot(self._direct[:, a[same]], pulled) / 2
        return found

    def _assembled(self) -> np.ndarray:
        reps, groups, count, _, _ = self._among.shape
        members = {g: np.flatnonzero(self._group == g) for g in np.unique(self._group).tolist()}
        with_u = np.empty((reps, len(self._group), groups * count))
        for g, at in members.items():
            slopes = np.concatenate([self._direct[:, at], self._shares[:, at] / 2], axis=2)
            both = np.concatenate([self._with_estimates[:, :, :, g], self._among[:, :, :, g]], 3)
            with_u[:, at] = slopes @ both.reshape(reps, groups * count, slopes.shape[2]).mT
        half = np.empty((reps, *self.shape[2:]))
        for g, at in members.items():
            own = self._direct.take(at, 1)
            half[:, at] = self._shares.take(at, 1) @ with_u[..., g * count : (g + 1) * count].mT
            half[:, at[:, None], at] += own @ self._v[:, g] @ own.mT / 2
        return (half + half.mT)[:, None]
