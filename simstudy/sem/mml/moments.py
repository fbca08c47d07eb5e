"""The thresholds and polychoric correlations that probit items imply, to judge models without data.

A logit model implies more only through the shape of its link, which identifies nothing in practice.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.sem.mml.items import Items
from simstudy.sem.mml.reduction import Reduction, form_of
from simstudy.sem.objective import Objective, Slopes
from simstudy.sem.table import ParameterTable

_CASES = 1e4  # the weight of each moment


class Probits(NamedTuple):
    """The standardised form of probit items: P(x > t) = Phi(beta' z + gamma + error)."""

    gamma: np.ndarray  # (reps, groups, thresholds)
    beta: np.ndarray  # (reps, groups, items, dimensions)
    sd: np.ndarray  # (reps, groups, items, 1) sqrt(1 + b' b), by which both were divided

    @classmethod
    def of(cls, items: Items, reduced: np.ndarray) -> "Probits":
        slopes = reduced[..., items.slopes]
        sd = np.sqrt(1 + (slopes**2).sum(axis=3, keepdims=True))
        gamma = reduced[..., items.intercepts] / sd[:, :, items.owner[items.intercepts], 0]
        return cls(gamma, slopes / sd, sd)

    @property
    def correlations(self) -> np.ndarray:
        """With 0 on the diagonal."""
        return self.beta @ self.beta.mT * (1 - np.eye(self.beta.shape[2]))


@dataclass(frozen=True)
class Distance(Objective):
    """Half the squared distance to one population's moments, with its Gauss-Newton matrix."""

    gamma: np.ndarray  # (1, groups, thresholds)
    correlations: np.ndarray  # (1, groups, items, items)

    @np.errstate(all="ignore")
    def at(
        self, table: ParameterTable, theta: np.ndarray, reps: np.ndarray, observed: bool = False
    ) -> Slopes:
        """With d = beta' db / sd, d beta = db / sd - beta d and d gamma = dc / sd - gamma d."""
        # Complex roots carry the moments past a correlation of 1, where a smaller model may lie.
        at = Reduction(form_of(table, is_logit=False), theta.astype(complex))
        items, own = at.form.items, Probits.of(at.form.items, at.reduced)
        owner, beta = items.owner[items.intercepts], own.beta
        scaled = at.jacobian / own.sd[:, :, items.owner]
        shrinking = (beta[..., None] * scaled[:, :, items.slopes]).sum(axis=3)
        d_gamma = scaled[:, :, items.intercepts] - own.gamma[..., None] * shrinking[:, :, owner]
        d_beta = scaled[:, :, items.slopes] - beta[..., None] * shrinking[:, :, :, None]
        first, second = own.gamma - self.gamma, own.correlations - self.correlations
        value = (first**2).sum(axis=(1, 2)) / 2 + (second**2).sum(axis=(1, 2, 3)) / 4
        gradient = (first[..., None] * d_gamma).sum(axis=2)
        gradient += ((second @ beta)[..., None] * d_beta).sum(axis=(2, 3))
        # The sum over j < l of (beta_l' d beta_j + beta_j' d beta_l)^2, expanded.
        flat = (*beta.shape[:2], -1, d_beta.shape[-1])
        spread = (beta.mT @ beta)[:, :, None] @ d_beta
        turn = np.einsum("rgjm,rgjns->rgmns", beta, d_beta)
        along = (beta[..., None] * d_beta).sum(axis=3)
        matrix = d_gamma.mT @ d_gamma + d_beta.reshape(flat).mT @ spread.reshape(flat)
        matrix += turn.reshape(flat).mT @ turn.swapaxes(2, 3).reshape(flat) - 2 * along.mT @ along
        return Slopes(*(_CASES * part.real for part in (value, gradient, matrix)))
