"""Maximum likelihood for scores that are normal in each class, as they are or after Box-Cox."""

import numpy as np
from scipy.special import exprel

from simstudy.core.estimates import Status
from simstudy.core.sample import Moments
from simstudy.roc_models.curves import Curves, binormal_curves, paired, separately, within_strata
from simstudy.roc_models.data import Scores, failing, screen

_STEP = 1e-3  # of the finite differences in the power
_MOST_ITERATIONS = 50


def fit(data: Scores) -> Curves:
    return _from_moments(data.moments(), screen(data.ranges, needs_spread=True))


def by_curve(moments: Moments) -> np.ndarray:
    """The counts, means and variances of each curve's classes: (3, reps, curves, 2)."""
    counts, means, covariances = moments
    columns = np.broadcast_arrays(counts[:, :, None], means, np.einsum("rcss->rcs", covariances))
    return np.stack(columns).mT.reshape(3, len(counts), -1, 2)


def _a_and_b(moments: Moments) -> np.ndarray:
    """a = (mu_1 - mu_0) / sigma_1 and b = sigma_0 / sigma_1: (reps, curves, 2)."""
    _, mean, variance = by_curve(moments)
    sd = np.sqrt(variance)
    return np.dstack([mean[..., 1] - mean[..., 0], sd[..., 0]]) / sd[..., 1:]


def _from_moments(moments: Moments, status: np.ndarray) -> Curves:
    """The delta method for two scores with correlations r_0 and r_1 in the classes.

        cov(a, a') = r_1 / n_1 + b b' r_0 / n_0 + a a' r_1^2 / (2 n_1)
        cov(a, b') = a b' r_1^2 / (2 n_1)
        cov(b, b') = b b' (r_0^2 / n_0 + r_1^2 / n_1) / 2

    A score's own covariance is the case r = 1.
    """
    counts, means, covariances = moments
    reps, _, scores = means.shape
    ab = _a_and_b(moments)
    sd = np.sqrt(np.einsum("rcss->rcs", covariances))
    r, n = covariances / sd[..., None] / sd[..., None, :], counts[:, :, None, None]
    (r0, n0), (r1, n1) = (r[:, ::2], n[:, ::2]), (r[:, 1::2], n[:, 1::2])
    stratified = ab.reshape(reps, scores, -1, 2).swapaxes(1, 2)
    products = stratified[..., None, None] * stratified[:, :, None, None]
    covariance = products * (r1**2 / (2 * n1))[:, :, :, None, :, None]
    covariance[..., 0, :, 0] += r1 / n1 + products[..., 1, :, 1] * r0 / n0
    covariance[..., 1, :, 1] += products[..., 1, :, 1] * r0**2 / (2 * n0)
    return binormal_curves(ab, within_strata(covariance), status)


def fit_boxcox(data: Scores) -> Curves:
    """Each curve has the power that maximises its likelihood; its errors allow for that choice."""
    positive = data.ranges[1].min(-1).reshape(len(data), -1) > 0
    status = failing(screen(data.ranges, needs_spread=True), ~positive, Status.INVALID_DATA)
    profile = _Profile(data)
    power, moving = np.zeros(status.shape), status == Status.OK
    for _ in range(_MOST_ITERATIONS):
        slope, information = profile.derivatives(power)
        step = np.clip(slope / np.abs(information), -0.5, 0.5)
        moving &= ~(np.abs(step) < 1e-7)
        if not moving.any():
            break
        power[moving] += step[moving]
    status = failing(status, moving | ~(information > 0), Status.NOT_CONVERGED)
    known = _from_moments(profile.moments(power), status)
    above, below = (_a_and_b(profile.moments(power + h)) for h in (_STEP, -_STEP))
    drift = (above - below) / (2 * _STEP) / np.sqrt(information)[..., None]
    own = known.own_covariance[..., :2, :2] + drift[..., None] * drift[..., None, :]
    curves = paired(binormal_curves(known.value[..., :2], separately(own), status), known)
    return curves.extended({"lambda": power / profile.log_sd})


class _Profile:
    """The Box-Cox likelihood as a function of the power alone.

    Log scores are standardised first. The Jacobian then vanishes, and powers are of order 1.
    """

    def __init__(self, data: Scores) -> None:
        self.data = data
        logs = np.log(data.values)
        n, mean, variance = by_curve(data.moments(logs))
        centre = np.average(mean, -1, np.maximum(n, 1))
        self.log_sd = np.sqrt(np.average(variance, -1, np.maximum(n, 1)))
        self.logs = (logs - self._of_rows(centre)) / self._of_rows(self.log_sd)

    def _of_rows(self, of_curves: np.ndarray) -> np.ndarray:
        strata = of_curves.reshape(*self.data.values.shape[:2], -1)
        return np.take_along_axis(strata, self.data.cell[:, None] // 2, -1)

    def moments(self, power: np.ndarray) -> Moments:
        return self.data.moments(self.logs * exprel(self._of_rows(power) * self.logs))

    def derivatives(self, power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood's slope, and minus its curvature."""
        below, at, above = (self._log_likelihood(power + h) for h in (-_STEP, 0, _STEP))
        return (above - below) / (2 * _STEP), (2 * at - above - below) / _STEP**2

    def _log_likelihood(self, power: np.ndarray) -> np.ndarray:
        n, _, variance = by_curve(self.moments(power))
        return -(n * np.log(variance)).sum(-1) / 2
