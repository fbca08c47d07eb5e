"""How often the interval of `simstudy power` covers the answer, on power curves that are known.

python scripts/checks/power_coverage.py [SEEDS]
"""

import sys

import numpy as np
from scipy.special import ndtr
from scipy.stats import chi2, ncx2

from simstudy.power_analysis.axis import Axis
from simstudy.power_analysis.search import PowerSearch

SIZES = Axis(2, 15000, 1, is_size=True)


def z_test(shift):
    return ndtr(shift - 1.96) + ndtr(-shift - 1.96)


CURVES = {
    "z test, n near 144": (SIZES, 150, lambda n: z_test(0.2336 * n**0.5)),
    "z test, n near 4,900": (SIZES, 150, lambda n: z_test(0.04 * n**0.5)),
    "chi-square on 40 df": (SIZES, 150, lambda n: ncx2.sf(chi2.isf(0.05, 40), 40, 0.1 * n)),
    "a negative effect": (Axis(0, -2), -0.5, lambda d: z_test(9 * d)),
    "a ratio": (Axis(1, 9), 4, lambda ratio: z_test(3 * np.log(ratio))),
    "a group of round(n / 10)": (SIZES, 150, lambda n: z_test(0.555 * np.round(n / 10) ** 0.5)),
    "power levels off at .84": (SIZES, 150, lambda n: 0.84 * z_test(0.2 * n**0.5)),
    "power levels off at .81": (SIZES, 150, lambda n: 0.81 * z_test(0.2 * n**0.5)),
}


def coverage(axis, start, curve, seeds):
    count = axis.strongest - axis.weakest + 1 if axis.is_size else 10**6
    values = np.linspace(axis.weakest, axis.strongest, count)
    truth = abs(values[np.argmax(curve(values) >= 0.8)])
    covered = 0
    for rng in map(np.random.default_rng, range(seeds)):
        search = PowerSearch(axis, lambda x, n, rng=rng: rng.binomial(n, curve(x)), 0.8, 0.0025)
        answer = search.solve(start)
        covered += abs(answer.lower) <= truth and not abs(answer.upper) < truth  # NaN: no limit
    return covered / seeds


for name, case in CURVES.items():
    print(f"{name:28}{coverage(*case, int(sys.argv[1]) if len(sys.argv) > 1 else 1000):.3f}")
