"""ROC curves with their bands."""

import pandas as pd
from matplotlib.axes import Axes

from simstudy.core.errors import InputError
from simstudy.report.plots.style import GREY, Plot, legend, panels, series, styled

MOST_PANELS = 48
_CURVE = ["score", "cluster", "group"]
_FEW_POINTS = 25  # up to this many cut-offs are marked one by one


@styled()
def curves_plot(curves: pd.DataFrame, points: pd.DataFrame, empirical: bool, alpha: float) -> Plot:
    """`curves` are the method's, with their bands, and `points` the corners of the data's own.

    Clusters get a panel each. So do scores, if groups would share their panel.
    """
    varying = [name for name in _CURVE if curves[name].nunique() > 1]
    lines = [name for name in ("group", "score") if name in varying][:1]
    across = [name for name in varying if name not in lines]
    titles = curves[across].drop_duplicates().agg(", ".join, axis=1).tolist() if across else [""]
    if len(titles) > MOST_PANELS:
        raise InputError(f"a plot may have {MOST_PANELS} panels, not {len(titles)}")
    figure, axes = panels(len(titles), aspect=1)
    for ax, title in zip(axes, titles, strict=True):
        roc_axes(ax, title)
    labels = list(curves[lines[0]].unique()) if lines else [""]
    observed = points.groupby(_CURVE)
    for key, curve in curves.groupby(_CURVE, sort=False):
        named = dict(zip(_CURVE, key, strict=True))
        ax = axes[titles.index(", ".join(named[name] for name in across))]
        label = named[lines[0]] if lines else ""
        style, own = series(labels.index(label)), observed.get_group(key)
        ax.fill_between(curve.fpr, curve.lower, curve.upper, color=style["color"], alpha=0.17, lw=0)
        line = own if empirical else curve
        marker = style.pop("marker")
        ax.plot(line.fpr, line.tpr, label=label, **style)
        if len(own) <= _FEW_POINTS:
            ax.plot(own.fpr[1:-1], own.tpr[1:-1], marker, color=style["color"])
    legend(figure)
    figure.supxlabel("False positive rate (1 - specificity)")
    figure.supylabel("True positive rate (sensitivity)")
    kind, band = ("Empirical", "bootstrap bands") if empirical else ("Fitted", "bands")
    figure.caption = f"{kind} ROC curves with pointwise {100 * (1 - alpha):g}% {band}."
    return figure


def roc_axes(ax: Axes, title: str) -> None:
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.5, linestyle=":")
    ticks = [0, 0.25, 0.5, 0.75, 1]
    ax.set(title=title, xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xticks=ticks, yticks=ticks)
    ax.set_aspect("equal")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
