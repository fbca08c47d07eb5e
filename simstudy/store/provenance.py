"""The software that a result came from."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

import numpy as np
from xxhash import xxh3_64_hexdigest

from simstudy.core.streams import Streams

_PACKAGES = ("simstudy", "numpy", "scipy", "numba", "pyarrow")
_DISTRIBUTIONS = {
    "beta": (0.5, 3),
    "exponential": (1,),
    "gamma": (0.7, 1),
    "geometric": (0.01,),
    "hypergeometric": (500, 700, 300),
    "laplace": (0, 1),
    "logistic": (0, 1),
    "negative_binomial": (50, 0.3),
    "poisson": (500,),
}


def now() -> dict[str, str]:
    """The date, the platform and the versions in use."""
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    } | {package: version(package) for package in _PACKAGES}


def software(provenance: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in provenance.items() if key != "date"}


def condensed(history: Sequence[dict[str, str]]) -> dict[str, str]:
    """The latest date, and every version that had a part in the results."""
    keys = dict.fromkeys(key for entry in history for key in entry)
    joined = {key: ", ".join(dict.fromkeys(e[key] for e in history if key in e)) for key in keys}
    return joined | {"date": max(entry["date"] for entry in history)}


@cache
def random_numbers() -> str:
    """A digest of some draws. NumPy may change its streams in any version, but seldom does."""
    rng = Streams(0).rng("probe", 0)
    draws = [
        rng.random(50),
        rng.standard_normal(50),
        rng.chisquare([0.5, 1, 2, 30, 1000], (10, 5)),
        rng.standard_t(5, 50),
        rng.binomial([1, 20, 1000], 0.3, (10, 3)),
        rng.integers(1000, size=50),
        rng.permutation(50),
    ]
    return _digest(draws)


@cache
def further_random_numbers() -> str:
    """A digest of other distributions, and of enough binomial draws to meet their rare cases.

    NumPy 2.5 changed about one in 10,000 of those, for large n.
    """
    rng = Streams(0).rng("probe", 1)
    draws = [getattr(rng, name)(*arguments, 500) for name, arguments in _DISTRIBUTIONS.items()]
    return _digest([*draws, rng.binomial(1000, 0.3, 50_000)])


def drew_other_counts(history: Sequence[dict[str, str]]) -> bool:
    """For results that record no digest: whether one NumPy is before 2.5 and another is not."""
    versions = {entry["numpy"] for entry in history} | {version("numpy")}
    return len({np.lib.NumpyVersion(found) >= "2.5.0.dev0" for found in versions}) > 1


def _digest(draws: list[np.ndarray]) -> str:
    # Single precision hides the last bits, in which maths libraries differ.
    return xxh3_64_hexdigest(np.concatenate(draws, axis=None).astype("<f4").tobytes())
