"""Effect sizes of an item or a total score, from each group's expected score E_g(eta).

With E_h the mean over group h's latent distribution, w the groups' shares and 1 the reference:

    bias_g    = E_g [E_g(eta) - E_1(eta)]
    dMACS_g^2 = E_g [(E_g(eta) - E_1(eta))^2] / V_1g          (Nye and Drasgow, 2011)
    fMACS^2   = sum over h and g of w_h w_g E_h [(E_g(eta) - sum of w_k E_k(eta))^2] / V

V is the score's variance within groups, pooled by w, and V_1g the same for two groups.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simstudy.core.inference import total
from simstudy.sem.impact.names import has_ordered, items_of, parents
from simstudy.sem.impact.people import People

# The trapezoidal rule, whose error falls exponentially for a smooth function of a normal variable.
_NODES = np.linspace(-7, 7, 71)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


class Expected(NamedTuple):
    """Each group's expected score, in a form in which such scores can be added and subtracted."""

    curves: np.ndarray  # (h or 1, n, groups, terms)
    moments: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # E_h of curves, and of squares
    variances: np.ndarray  # (n, groups) of the score itself


def _linear(people: People, items: tuple[str, ...]) -> Expected:
    """A curve is its coefficients b, with the mean b'm and the mean square (b'm)^2 + b'Cb."""
    table, ram = people.table, people.ram
    at, by = [table.layout.index[name] for name in items], [*parents(table, items), -1]
    means = ram.implied.means.take(by, 2).swapaxes(0, 1)[:, :, None]
    spread = ram.implied.covariances.take(by, 2).take(by, 3).swapaxes(0, 1)[:, :, None]

    def moments(b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = (b * means).sum(axis=-1)
        return mean, mean**2 + (b * (spread * b[..., None, :]).sum(axis=-1)).sum(axis=-1)

    curves = ram.paths.take(at, 2).take(by, 3).sum(axis=2)
    return Expected(curves[None], moments, people.covariances(at, at))


def _curved(people: People, items: tuple[str, ...]) -> Expected:
    """A curve is its values at each group's nodes. The items are independent there."""
    table, (parent,) = people.table, parents(people.table, items)
    at = (people.mean(parent).T[..., None] + people.sd(parent).T[..., None] * _NODES)[:, :, None]
    each = [_given_latent(people, item, parent, at) for item in items]
    curves, within = (total(parts) for parts in zip(*each, strict=True))

    def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (values * _WEIGHTS).sum(axis=-1), (values**2 * _WEIGHTS).sum(axis=-1)

    mean, square = moments(curves)
    variances = square - mean**2 + moments(within)[0]
    own = np.arange(table.groups)
    return Expected(curves, moments, variances[own, :, own].T)


def _given_latent(
    people: People, item: str, parent: int, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An item's mean and variance. An ordered one's is measured from its lowest score."""
    if item not in people.table.categories:
        i, mean = people.table.layout.index[item], people.response(item, parent, at)
        return mean, np.broadcast_to(people.ram.residuals[..., i, i, None], mean.shape)
    above, scores = people.exceedances(item, parent, at), people.scores(item)
    mean, square = (
        (above * np.diff((scores - scores[0]) ** power)[:, None]).sum(axis=-2) for power in (1, 2)
    )
    return mean, square - mean**2


def effect_sizes(people: People, subject: str) -> dict[str, np.ndarray]:
    """Those of an item or a total score: each (n, groups), but fMACS (n,)."""
    items, w = items_of(people.table, subject), people.shares
    expected = _curved if has_ordered(people.table, items) else _linear
    curves, moments, variances = expected(people, items)
    gaps = curves - curves[:, :, :1]
    own = np.arange(people.table.groups)
    bias, square = (found[own, :, own].T for found in moments(gaps))
    sd = np.sqrt((w[:, :1] * variances[:, :1] + w * variances) / (w[:, :1] + w))
    deviations = gaps - (gaps * w[..., None]).sum(axis=2, keepdims=True)
    spread = sum(w[:, h] * people.pooled(each) for h, each in enumerate(moments(deviations)[1]))
    return {
        "bias": bias,
        "signed_dmacs": bias / sd,
        "dmacs": np.sqrt(square) / sd,
        "fmacs": np.sqrt(spread / people.pooled(variances)),
    }
