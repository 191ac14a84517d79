"""Plots of what was learned from records."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.report.plots.style import axes, colour, legend_below, literal, marker


def convergence(path: Floats, names: Sequence[str], title: str = "", y: str = "reward", ax: Axes | None = None) -> Axes:
    """Plot some quantities against the iterations of a fit.

    Args:
        path: The values as [iteration, quantity].
        names: Each quantity's name in the legend.
        title: The plot's title.
        y: The label of the vertical axis.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.
    """
    ax = axes(ax, "iteration", y, title)
    for number, name in enumerate(names):
        every = max(1, len(path) // 12)
        ax.plot(path[:, number], color=colour(number), marker=marker(number), markersize=4, markevery=every, label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(ax, columns=3)
    return ax


def held_out(metrics: pd.DataFrame, measure: str, title: str = "", ax: Axes | None = None) -> Axes:
    """Plot one cross-validated measure by epoch, for each policy.

    Args:
        metrics: The table `Learned.metrics`.
        measure: One of its columns, such as "recall", "fp_rate" or "kappa".
        title: The plot's title.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        KeyError: `measure` is not a column of `metrics`.
    """
    ax = axes(ax, "epoch", measure.replace("fp_rate", "false-positive rate"), title)
    epochs, policies = list(metrics["epoch"].unique()), list(metrics["policy"].unique())
    for number, policy in enumerate(policies):
        rows = metrics[metrics["policy"] == policy]
        shift = 0.5 * ((number + 0.5) / len(policies) - 0.5)
        ax.plot(np.arange(len(epochs)) + shift, rows[measure], marker(number), color=colour(number), label=policy)
    ax.set_xticks(range(len(epochs)), [literal(epoch).removeprefix("visit ") for epoch in epochs])
    ax.set_xlabel("visit" if str(epochs[0]).startswith("visit") else "epoch")
    legend_below(ax, columns=4)
    return ax
