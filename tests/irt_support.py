"""Item responses for tests of marginal ML, drawn without the package's generators."""

import numpy as np

from simstudy.core.sample import Rows, Sample
from simstudy.sem.mml import MML


def measures(latent, items):
    return f"{latent} =~ " + " + ".join(f"x{j}" for j in items)


def responses(rng, latent, slopes, thresholds, link="logit"):
    """(reps, rows, items), from `latent` (reps, rows, d), `slopes` (items, d) and (items, k)."""
    signal = latent @ np.transpose(slopes)
    noise = (rng.logistic if link == "logit" else rng.normal)(size=signal.shape)
    return ((signal + noise)[..., None] > thresholds).sum(axis=3).astype(float)


def sample_of(values, sizes=None):
    """Groups of these `sizes` follow each other in `values` (reps, rows, items)."""
    reps, rows, items = values.shape
    sizes = sizes or [rows]
    group = np.tile(np.repeat(range(len(sizes)), sizes), (reps, 1))
    names = tuple(f"x{j + 1}" for j in range(items))
    groups = tuple(f"g{g + 1}" for g in range(len(sizes)))
    return Sample(names, groups, range(reps), make_rows=lambda: Rows(values, group), ordinal=names)


def method_for(sample, **options):
    """The method for this sample's categories, checked as it is before a run."""
    method = MML(**options)
    values, _ = sample.rows(names := method.items(sample.ordinal))
    method = method.knowing({name: values[..., j].ravel() for j, name in enumerate(names)})
    method.check(method.table(len(sample.groups)))
    return method


def fitted_to(sample, **options):
    return method_for(sample, **options)(sample)
