"""Each group's ROC curve for selection by a total score, with the items' bias and without it."""

import pandas as pd

from simstudy.report.plots.style import Plot, legend, panels, series, styled
from simstudy.report.roc import roc_axes


@styled()
def selection_plot(curves: pd.DataFrame, points: pd.DataFrame, alpha: float) -> Plot:
    """A panel for each target. `points` are the groups' at the cut, with their limits."""
    targets, groups = (list(curves[key].unique()) for key in ("against", "group"))
    figure, axes = panels(len(targets), aspect=1)
    for ax, target in zip(axes, targets, strict=True):
        roc_axes(ax, f"Against {target}")
    at_cut = points.set_index(keys := ["against", "group", "has_bias"])
    for (target, group, has_bias), curve in curves.groupby(keys, sort=False):
        ax, style = axes[targets.index(target)], series(groups.index(group))
        colour, point = style["color"], at_cut.loc[target, group, has_bias]
        label = group if has_bias else f"{group}, without the bias"
        dashes, fill = ("-", colour) if has_bias else (":", "white")
        ax.plot(curve.fpr, curve.tpr, dashes, color=colour, label=label)
        ax.plot(point.fpr, point.tpr, style["marker"], color=colour, mfc=fill, zorder=3)
        if has_bias:
            ax.plot([point.left, point.right], [point.tpr] * 2, color=colour, linewidth=0.7)
            ax.plot([point.fpr] * 2, [point.lower, point.upper], color=colour, linewidth=0.7)
    legend(figure)
    figure.supxlabel("Selected among the unqualified (1 - specificity)")
    figure.supylabel("Selected among the qualified (sensitivity)")
    figure.caption = (
        "ROC curves of the total score over all cuts. Filled points are the groups at the cut, "
        f"with {100 * (1 - alpha):g}% intervals; open points are the same without the bias."
    )
    return figure
