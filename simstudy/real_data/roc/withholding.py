"""What has no meaning for an empirical curve below the diagonal, and the reasons to give."""

import numpy as np
import pandas as pd

from simstudy.roc_models.contrasts import Contrasts
from simstudy.roc_models.curves import Curves, Part
from simstudy.roc_models.data import Scores
from simstudy.roc_models.empirical import Points


def withheld(
    table: pd.DataFrame, data: Scores, curves: Curves, part: Part | None
) -> tuple[pd.DataFrame, list[str]]:
    """The estimates less those without meaning, and why they or Youden's cut-offs are missing."""
    reasons = []
    if part:
        below = part.below_diagonal(curves.of("pauc")[:, 0])
        names = [
            name
            for name, term in Contrasts(data.layout, ("pauc_mcclish",)).estimands().items()
            if below[term.curve] or (term.baseline is not None and below[term.baseline])
        ]
        table = table.copy()
        table.loc[names] = np.nan
        if names:
            reasons.append(
                f"No {', '.join(names)}: the partial area is less than that under the diagonal, "
                "where McClish's rescaling has no meaning."
            )
    for curve in np.flatnonzero(curves.of("auc")[:, 0] <= 0.5 + 1e-12).tolist():
        if not len(Points.of(*data.of_curve(0, curve)).youden()):
            at = data.layout.subscript(*data.layout.curves[curve])
            reasons.append(
                f"No cutoff{at}: the curve never rises above the diagonal, so no cut-off does "
                "better than chance. If lower scores point to positives, reverse the score."
            )
    return table, reasons
