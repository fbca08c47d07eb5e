"""What a summary holds. Averages and tables are made from this, and `Summary` shows them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from simstudy.performance.columns import share_stored

if TYPE_CHECKING:  # its module is slow to import
    from simstudy.core.interfaces import Level


@dataclass(frozen=True, repr=False, eq=False)
class SummaryData:
    """The fields of a `Summary`, which describes them."""

    frame: pd.DataFrame
    factors: "dict[str, list[Level]]"
    design: dict[str, Any]
    provenance: dict[str, Any] = field(default_factory=dict)
    alpha: float = 0.05
    drop_improper: bool = False
    all_succeeded: bool = False
    reference: str | None = None
    normal_theory: bool = False
    partial: bool = False  # some planned replications are not stored

    @cached_property
    def analysis_factors(self) -> "dict[str, list[Level]]":
        """The factors that are crossed with the methods, on the same data sets."""
        from simstudy.performance.variants import analysis_factors  # slow to import

        return analysis_factors(self.design)

    @property
    def all_factors(self) -> "dict[str, list[Level]]":
        return self.factors | self.analysis_factors

    @cached_property
    def fullest_first(self) -> pd.DataFrame:
        """The methods and estimands, in the order of the conditions that have the most."""
        names = self.frame[["method", "estimand", "kind"]]
        if not self.is_crossed:
            sizes = self.frame.groupby(list(self.factors), sort=False).method.transform("size")
            names = names.iloc[(-sizes.to_numpy()).argsort(kind="stable")]
        return names.drop_duplicates()

    @cached_property
    def is_crossed(self) -> bool:
        """Whether every method and estimand exists in every condition."""
        keys = ["method", "estimand", "kind", *self.analysis_factors]
        counts = self.frame.value_counts(keys, dropna=False)
        return not self.factors or counts.min() == (~self.frame.duplicated([*self.factors])).sum()

    @property
    def labels(self) -> dict[str, str]:
        """What the design calls its factors, levels, methods and estimands in tables."""
        return self.design.get("labels", {})

    @property
    def notes(self) -> list[str]:
        """What a reader of these measures must be told, as sentences."""
        notes = [f"Tests and intervals are at alpha = {self.alpha:g}."]
        if self.partial:
            fits = self.frame[~self.frame.duplicated([*self.all_factors, "method"])]
            notes += [f"The run is partial: {share_stored(fits)} of it is stored."]
        if self.drop_improper:
            notes += ["Improper solutions are left out."]
        if self.all_succeeded:
            notes += ["Only replications in which every method succeeded are used."]
        if self.reference is not None:
            notes += [f"Differences are from {self.reference}, on the same replications."]
        if self.provenance.get("true_varies"):
            notes += ["True values differ between replications; each estimate is held to its own."]
        return notes
