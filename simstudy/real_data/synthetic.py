"""Made-up admissions data, for trying the cohort analysis. No real scores are behind them."""

import numpy as np
import pandas as pd

# Each test's intercept, loading and error SD, on the scale of 200 to 800.
_TESTS = {"reading": (530, 85, 65), "writing": (520, 85, 65), "math": (540, 80, 70)}
_MATH_SHIFT = -25  # the focal group's measurement intercept, less the reference group's
_ABILITY_GAP = -1.0
_GPA_SHIFT = -0.15  # its prediction intercept, at every second college


def synthetic_cohorts(colleges: int = 40, seed: int = 1) -> pd.DataFrame:
    """Synthetic SAT-like scores and first-year grades of two groups at several colleges.

    The focal group scores 25 points lower in `math` at the same ability. Its `gpa` is 0.15 lower
    at the same ability in the even-numbered colleges; in the others such a difference is spurious.
    """
    rng = np.random.default_rng(seed)
    college = np.repeat(np.arange(colleges), rng.integers(400, 4000, colleges))
    focal = rng.random(len(college)) < rng.uniform(0.05, 0.3, colleges)[college]
    ability = rng.normal(rng.normal(0, 0.3, colleges)[college] + _ABILITY_GAP * focal)
    names = np.array([f"synthetic{i + 1}" for i in range(colleges)])
    table = pd.DataFrame(
        {"college": names[college], "group": np.where(focal, "focal", "reference")}
    )
    for name, (intercept, loading, sd) in _TESTS.items():
        mean = intercept + loading * ability + _MATH_SHIFT * focal * (name == "math")
        table[name] = rng.normal(mean, sd).round(-1).clip(200, 800).astype(int)
    expected = 2.7 + 0.35 * ability + _GPA_SHIFT * focal * (college % 2)
    table["gpa"] = rng.normal(expected, 0.45).round(2).clip(0, 4)
    return table
