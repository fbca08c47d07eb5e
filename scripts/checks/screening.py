"""How often are clean data refused for a summary row or a missing-value code, and how often are
real ones found?

Each data set has an identifier, a group and 1, 4 or 10 correlated scores, of which 3% are missing.
Usage: python scripts/checks/screening.py [DATA_SETS]   (for each kind and size; by default 1,000)
"""

import sys

import numpy as np
import pandas as pd

from simstudy.readers.screening import missing_codes
from simstudy.readers.summaries import summaries_in

KINDS = {
    "continuous": lambda z: (50 + 10 * z).round(2),
    "whole scores": lambda z: (75 + 12 * z).round().clip(0, 100),
    "differences": lambda z: (15 + 12 * z).round(),
    "Likert": lambda z: (3 + 1.1 * z).round().clip(1, 5),
    "binary": lambda z: (z > 0.3) * 1.0,
    "skewed": lambda z: np.exp(2 + z).round(1),
    "skewed counts": lambda z: np.exp(2 + z).round(),
}
SIZES = (8, 30, 300)
MOST_FALSE_ALARMS = 0.005


def drawn(kind: str, n: int, width: int, rng: np.random.Generator) -> np.ndarray:
    z = np.sqrt(0.5) * (rng.normal(size=(n, 1)) + rng.normal(size=(n, width)))
    return np.where(rng.random(z.shape) < 0.03, np.nan, KINDS[kind](z))


def has_summary(scores: np.ndarray, identifiers: np.ndarray) -> bool:
    table = pd.DataFrame(np.c_[identifiers, np.arange(len(scores)) % 2, scores]).rename(columns=str)
    columns = dict(zip(table.columns[2:], scores.T, strict=True))
    return summaries_in(table, columns) is not None


def outcomes(kind: str, n: int, width: int, rng: np.random.Generator) -> dict[str, bool]:
    scores = drawn(kind, n, width, rng)
    means = np.r_[scores, [np.nanmean(scores, axis=0).round(2)]]
    first = scores[:, 0]
    return {
        "false summary": has_summary(scores, np.arange(n)),
        "false code": any(map(missing_codes, scores.T)),
        "means found": has_summary(means, np.r_[np.arange(n), np.nan]),
        "bare means found": has_summary(means, np.arange(n + 1)),
        "-999 found": -999 in missing_codes(np.r_[first, -999]),
        "999 found": 999 in missing_codes(np.r_[first, 999]),
        "-9 twice found": -9 in missing_codes(np.r_[first, -9, -9]),
    }


def main(data_sets: int = 1000) -> int:
    rng = np.random.default_rng(1)
    rows = [
        {"kind": kind, "n": n} | outcomes(kind, n, (1, 4, 10)[i % 3], rng)
        for kind in KINDS
        for n in SIZES
        for i in range(data_sets)
    ]
    found = pd.DataFrame(rows)
    rates = found.groupby(["kind", "n"], sort=False).mean()
    print(rates.to_string(float_format="{:.4f}".format))
    print(found.drop(columns=["kind", "n"]).agg(["sum", "mean"]).to_string())
    return int(rates[["false summary", "false code"]].to_numpy().max() > MOST_FALSE_ALARMS)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
