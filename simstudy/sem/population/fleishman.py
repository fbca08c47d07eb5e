"""Cubics of normal variables with given skewness and kurtosis.

Y = a + b Z + c Z^2 + d Z^3 has mean 0 and variance 1 (Fleishman, 1978).
"""

from functools import lru_cache

import numpy as np

from simstudy.core.errors import InputError

NORMAL = (0.0, 1.0, 0.0, 0.0)


def _excess(bcd: np.ndarray, skewness: float, kurtosis: float) -> list[float]:
    """By how much Y's variance, skewness and excess kurtosis miss their targets."""
    b, c, d = bcd
    fourth = b * d + c**2 * (1 + b**2 + 28 * b * d)
    fourth += d**2 * (12 + 48 * b * d + 141 * c**2 + 225 * d**2)
    return [
        b**2 + 6 * b * d + 2 * c**2 + 15 * d**2 - 1,
        2 * c * (b**2 + 24 * b * d + 105 * d**2 + 2) - skewness,
        24 * fourth - kurtosis,
    ]


@lru_cache(maxsize=1024)
def cubic(skewness: float, kurtosis: float) -> tuple[float, ...]:
    """a, b, c and d. Of several solutions, this is the one that grows out of Y = Z."""
    from scipy.optimize import root

    pair = f"skewness {skewness:g} and excess kurtosis {kurtosis:g}"
    if kurtosis < skewness * skewness - 2:
        raise InputError(f"no distribution has {pair}: kurtosis is at least skewness^2 - 2")
    bcd = np.array(NORMAL[1:])
    with np.errstate(all="ignore"):
        for share in np.linspace(0, 1, 21)[1:] ** 2:
            bcd = root(_excess, bcd, (share * skewness, share * kurtosis), tol=1e-12).x
        if not np.abs(_excess(bcd, skewness, kurtosis)).max() < 1e-9:
            raise InputError(
                f"no cubic of a normal variable has {pair}: its kurtosis lies between about "
                "1.6 * skewness^2 - 1.15 and 100"
            )
    return (-bcd[1], *bcd)
