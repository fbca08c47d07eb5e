"""Bradley's (1978) band, within which a Type I error rate or a coverage is acceptable."""

from typing import NamedTuple

import pandas as pd


class Band(NamedTuple):
    lower: float
    nominal: float
    upper: float

    @classmethod
    def of(cls, measure: str, alpha: float, width: float = 0.5) -> "Band":
        """`width` is the distance of either limit from the nominal rate, as a share of alpha."""
        nominal = alpha if measure == "rejection_rate" else 1 - alpha
        return cls(round(nominal - width * alpha, 12), nominal, round(nominal + width * alpha, 12))

    def beyond(self, rates: pd.Series) -> pd.Series:
        """How far each rate is outside it."""
        return (rates.clip(self.lower, self.upper) - rates).abs().round(12)

    def __str__(self) -> str:
        return f"{self.lower:g} to {self.upper:g}".replace("0.", ".")
