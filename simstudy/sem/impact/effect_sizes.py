"""Effect sizes of an item or a total score, from each group's expected score E_g(eta).

With E_h the mean over group h's latent distribution, w the groups' shares and 1 the reference:

    bias_g    = E_g [E_g(eta) - E_1(eta)]
    dMACS_g^2 = E_g [(E_g(eta) - E_1(eta))^2] / V_1g          (Nye and Drasgow, 2011)
    fMACS^2   = sum over h and g of w_h w_g E_h [(E_g(eta) - sum of w_k E_k(eta))^2] / V

V is the score's variance within groups, pooled by w, and V_1g the same for two groups.
"""

from typing import NamedTuple

import numpy as np

from simstudy.core.inference import total
from simstudy.sem.impact.names import has_ordered, items_of, parents
from simstudy.sem.impact.people import People, block

# The trapezoidal rule, whose error falls exponentially for a smooth function of a normal variable.
_NODES = np.linspace(-7, 7, 71)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


class Expected(NamedTuple):
    """Each group's expected score less the reference group's, and that score's own variance."""

    mean: np.ndarray  # (n, groups) over the group's own people
    square: np.ndarray  # (n, groups) the same of its square
    spread: np.ndarray  # (n,) its variance between the groups, averaged over all people
    variances: np.ndarray  # (n, groups)


def _linear(people: People, items: tuple[str, ...]) -> Expected:
    """A curve is its coefficients b, with the mean b'm and the mean square (b'm)^2 + b'Cb."""
    table, ram, w = people.table, people.ram, people.shares[..., None]
    at, by = [table.layout.index[name] for name in items], [*parents(table, items), -1]
    means, covariances = ram.implied.means.take(by, 2), block(ram.implied.covariances, by, by)

    def square(b: np.ndarray, m: np.ndarray, c: np.ndarray) -> np.ndarray:
        return (b * m).sum(axis=2) ** 2 + (b * (c * b[:, :, None]).sum(axis=3)).sum(axis=2)

    curves = block(ram.paths, at, by).sum(axis=2)
    gaps, centre = curves - curves[:, :1], (w * means).sum(axis=1, keepdims=True)
    between = (means - centre)[..., None] * (means - centre)[:, :, None]
    of_all = (w[..., None] * (covariances + between)).sum(axis=1, keepdims=True)
    spread = people.pooled(square(gaps - (w * gaps).sum(axis=1, keepdims=True), centre, of_all))
    own = (gaps * means).sum(axis=2), square(gaps, means, covariances)
    return Expected(*own, spread, people.covariances(at, at))


def _curved(people: People, items: tuple[str, ...]) -> Expected:
    """A curve is its values at each group's nodes. The items are independent there."""
    (parent,), w = parents(people.table, items), people.shares
    mean, square, variances = np.empty((3, *w.shape))
    spread = np.zeros(len(w))
    for h in range(people.table.groups):
        at = people.mean(parent)[:, h, None, None] + people.sd(parent)[:, h, None, None] * _NODES
        each = [_given_latent(people, item, parent, at) for item in items]
        curves, within = (total(parts) for parts in zip(*each, strict=True))
        gaps, own = curves - curves[:, :1], curves[:, h]
        mean[:, h], square[:, h] = _integral(gaps[:, h]), _integral(gaps[:, h] ** 2)
        variances[:, h] = _integral(own**2) - _integral(own) ** 2 + _integral(within[:, h])
        deviations = gaps - (gaps * w[..., None]).sum(axis=1, keepdims=True)
        spread += w[:, h] * people.pooled(_integral(deviations**2))
    return Expected(mean, square, spread, variances)


def _integral(values: np.ndarray) -> np.ndarray:
    return (values * _WEIGHTS).sum(axis=-1)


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
    bias, square, spread, variances = expected(people, items)
    sd = np.sqrt((w[:, :1] * variances[:, :1] + w * variances) / (w[:, :1] + w))
    return {
        "bias": bias,
        "signed_dmacs": bias / sd,
        "dmacs": np.sqrt(square) / sd,
        "fmacs": np.sqrt(spread / people.pooled(variances)),
    }
