"""Plots of policies: the belief tree and the map of the best schedule."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from pomdp_inverse.errors import LimitError
from pomdp_inverse.forward.tree import BeliefTree
from pomdp_inverse.report.plots.style import GREY, axes, colour, legend_below, literal, with_unit
from pomdp_inverse.studies.validation import PolicyMap

MOST_NODES_DRAWN = 3_000
_LABELLED_UP_TO = 10  # nodes per epoch, and half as many epochs
_LEGEND_UP_TO = 12


def belief_tree(tree: BeliefTree, ax: Axes | None = None) -> Axes:
    """Each node shows its belief as a bar. A branch is as thick as it is likely."""
    if len(tree) > MOST_NODES_DRAWN:
        raise LimitError(
            f"The tree has {len(tree):,} nodes, and at most {MOST_NODES_DRAWN:,} can be drawn. Use fewer epochs."
        )
    pomdp, widest = tree.pomdp, max(map(len, tree.levels))
    ax = axes(ax, pomdp.timeline.unit, "", f"Belief tree: {pomdp.name}")
    labelled = widest <= _LABELLED_UP_TO and pomdp.horizon <= _LABELLED_UP_TO // 2
    places = {
        node: (node.epoch, (len(level) / 2 - 0.5 - row) * widest / len(level))
        for level in tree.levels
        for row, node in enumerate(level)
    }
    for node, (x, y) in places.items():
        for branch in node.branches:
            x_end, y_end = places[branch.child]
            weight = 0.4 + 2.5 * node.probability * branch.probability
            ax.plot([x + 0.2, x_end - 0.2], [y, y_end], color=GREY, linewidth=weight, alpha=0.7, zorder=1)
            if labelled:
                box = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
                ax.text(
                    x + 0.62,
                    y + 0.7 * (y_end - y),
                    literal(branch.observation),
                    fontsize=7,
                    ha="center",
                    va="center",
                    bbox=box,
                )
        if labelled:
            caption = f"p = {node.probability:.3g}" + (f", {node.action}" if node.action else "")
            ax.text(x, y + 0.17, literal(caption), fontsize=7, ha="center", va="bottom")
    beliefs, (xs, ys) = np.array([node.belief for node in places]), np.array(list(places.values())).T
    for state, name in enumerate(pomdp.states):
        left = xs - 0.2 + 0.4 * beliefs[:, :state].sum(axis=1)
        ax.barh(ys, 0.4 * beliefs[:, state], 0.3, left, color=colour(state), label=name, zorder=2)
    epochs = range(0, pomdp.horizon, max(1, pomdp.horizon // 10))
    ax.set_xticks([*epochs, pomdp.horizon], [*(f"{pomdp.timeline.ages[t]:g}" for t in epochs), "end"])
    ax.set(yticks=[], xlim=(-0.35, pomdp.horizon + 0.35), ylim=(-widest / 2, widest / 2))
    ax.spines["left"].set_visible(False)
    legend_below(ax, ax.containers[:16], columns=min(len(pomdp.states), 6))
    return ax


def policy_map(found: PolicyMap, ax: Axes | None = None) -> Axes:
    """The best schedule over two rewards (Figures 5.1 to 5.6). More tests are lighter."""
    pomdp, schedules = found.pomdp, found.schedules
    x, y = (with_unit(name, pomdp.term(name).unit) for name in found.terms)
    ax = axes(ax, x, y, f"The best schedule, {pomdp.timeline.label}, {found.arithmetic}")
    colours = mpl.colormaps["viridis"](np.linspace(0, 1, len(schedules)))
    ax.pcolormesh(
        found.x,
        found.y,
        found.best,
        cmap=ListedColormap(colours),
        vmin=-0.5,
        vmax=len(schedules) - 0.5,
        rasterized=True,
    )
    largest = sorted(schedules.nlargest(_LEGEND_UP_TO, "share").index)
    patches = [Patch(color=colours[row], label=schedules["description"][row]) for row in largest]
    if len(schedules) > len(largest):
        patches.append(Patch(color="none", label=f"and {len(schedules) - len(largest)} with smaller regions"))
    legend_below(ax, patches, columns=2)
    return ax
