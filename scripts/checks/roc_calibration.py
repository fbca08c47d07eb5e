"""Simulation-based calibration of the two-level and ordinal samplers (Talts et al. 2018).

Parameters are drawn from the prior and data from the model. If a sampler is right, the rank of
each true value among its posterior draws is uniform. Exits 1 if any parameter's ranks are not.

    python scripts/checks/roc_calibration.py [DATA SETS PER CASE]
"""

import sys
from functools import partial

import numpy as np
from scipy.special import ndtr
from scipy.stats import chisquare

from simstudy.roc_models import posterior, two_level
from simstudy.roc_models.data import CurveLayout, Scores
from simstudy.roc_models.method import PRIORS

BINS = 10
KEPT, THINNING = 49, 10  # ranks from 0 to 49
SIZE = (1, KEPT * THINNING)


def ranks(true, draws):
    """`draws` has the draws first, then the shape of `true`."""
    return (draws[::THINNING] < true).sum(0).ravel()


def two_level_ranks(rng, clusters, cell_size, groups=2):
    """The prior is on standardised scores, so they are drawn on that scale. Cells may be empty."""
    prior = two_level.Scales(**PRIORS["two-level"])

    def effects(count, sd, tau_sd):
        mean, tau = rng.normal(0, sd, count), np.abs(rng.normal(0, tau_sd, count))
        return np.vstack([rng.normal(mean, tau, (clusters, count)), mean, tau])

    location = effects(2 * groups, prior.location, prior.location_tau)
    scale = effects(2, prior.log_sd, prior.log_sd_tau)
    cells = np.zeros((3, clusters, 2 * groups))
    for k, g, d in np.ndindex(clusters, groups, 2):
        mean = location[k, 0] + d * location[k, 1]
        mean += location[k, 2 * g] + d * location[k, 2 * g + 1] if g else 0
        z = rng.normal(mean, np.exp(scale[k, 0] + d * scale[k, 1]), rng.poisson(cell_size))
        if len(z):
            cells[:, k, 2 * g + d] = len(z), z.mean(), len(z) * z.var()
    drawn = np.concatenate(two_level.chains(rng, cells, prior, posterior.WARMUP, SIZE), -1)[0]
    shown = [0, two_level.B, two_level.TAU]
    return ranks(np.hstack([location, scale])[shown], drawn[:, shown])


def ordinal_ranks(rng, categories, class_size):
    """Tables with an empty category or separated classes are drawn again: a rule on data alone."""
    prior = PRIORS["ordinal"]
    while True:
        a, b = rng.normal(0, prior["a"]), rng.lognormal(0, prior["log_b"])
        cuts = np.sort(rng.normal(0, prior["thresholds"], categories - 1))
        edges = ndtr([np.r_[-np.inf, x, np.inf] for x in (cuts, b * cuts - a)])
        counts = rng.multinomial(class_size, np.diff(edges))
        if not counts.any(0).all():
            continue
        ratings = np.tile(np.arange(categories, dtype=float), 2).repeat(counts.ravel())
        cell = np.arange(2, dtype=np.int32).repeat(class_size)
        data = Scores(CurveLayout(("y",)), ratings[None, None], cell[None], lambda _: rng)
        with np.errstate(all="ignore"):
            model = posterior.ordinal(data, prior)
        if not model.status.any():
            drawn = np.vstack([x.reshape(1, -1) for x in model.draw(0, SIZE).values()])
            return ranks(np.r_[a, b, cuts], drawn.T)


CASES = {
    "two-level, 5 clusters of about 400": partial(two_level_ranks, clusters=5, cell_size=100),
    "two-level, 12 clusters of about 6": partial(two_level_ranks, clusters=12, cell_size=1.5),
    "two-level, 3 groups": partial(two_level_ranks, clusters=3, cell_size=8, groups=3),
    "ordinal, 6 ratings of 2,000 people": partial(ordinal_ranks, categories=6, class_size=1000),
    "ordinal, 4 ratings of 40 people": partial(ordinal_ranks, categories=4, class_size=20),
}


def uniformity(case, data_sets):
    """Each parameter's p value for uniform ranks."""
    rng = np.random.default_rng(2018)
    bins = np.array([case(rng) for _ in range(data_sets)]) * BINS // (KEPT + 1)
    return chisquare([np.bincount(column, minlength=BINS) for column in bins.T], axis=1).pvalue


if __name__ == "__main__":
    data_sets = int(sys.argv[1]) if sys.argv[1:] else 2000
    p = {name: uniformity(case, data_sets) for name, case in CASES.items()}
    for name, values in p.items():
        print(f"{name}: {len(values)} parameters, smallest p = {values.min():.4f}")
    bound = 0.01 / sum(map(len, p.values()))
    print(f"A correct sampler has any p under {bound:.5f} in one run of 100.")
    sys.exit(any(values.min() < bound for values in p.values()))
