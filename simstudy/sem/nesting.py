"""A smaller model's inverse information in a larger model's slots, for tests of the difference."""

from typing import NamedTuple

import numpy as np

from simstudy.sem.bread import Bread, eliminated, over_groups
from simstudy.sem.dense import diagonal
from simstudy.sem.table import ParameterTable


class Nesting(NamedTuple):
    """N, which takes a change x in a smaller model to L x + E z in each group of a larger one.

    The change z in the larger model's shared parameters is the sum over groups of P'x.
    """

    local: np.ndarray  # L (reps, groups, slots, the smaller model's slots)
    follow: np.ndarray  # E (reps, groups, slots, shared)
    pulls: np.ndarray  # P (reps, groups, the smaller model's slots, shared)


def nested_bread(
    table: ParameterTable, is_given: np.ndarray, information: np.ndarray, nesting: Nesting
) -> Bread:
    """N (N'I N)^-1 N', for a smaller model's `table` and the larger one's whole `information`.

    z joins the shared parameters, as do the Lagrange multipliers of its definition. `is_given`
    (groups, slots) marks the smaller model's parameters that change nothing.
    """
    (local, e, pulls), count = nesting, nesting.follow.shape[3]
    pulled = local.mT @ information
    own, follow, corner = eliminated(table, pulled @ local + diagonal(is_given))
    joins = np.concatenate([pulled @ e, -pulls], axis=3)
    further = np.zeros((len(e), 2 * count, 2 * count))
    further[:, :count, :count] = over_groups(e.mT @ information @ e)
    further += np.eye(2 * count, k=count) + np.eye(2 * count, k=-count)
    moved, side = own @ joins, over_groups(follow.mT @ joins)
    system = np.block([[corner, side], [side.mT, further - over_groups(joins.mT @ moved)]])
    is_regular = np.isfinite(np.linalg.slogdet(system)[1])[:, None, None]
    shared = np.linalg.inv(np.where(is_regular, system, np.eye(system.shape[1])))
    follows = local @ follow, np.concatenate([e, 0 * e], axis=3) - local @ moved
    shared = np.where(is_regular, shared, np.nan)
    return Bread(local @ own @ local.mT, np.concatenate(follows, axis=3), shared)
