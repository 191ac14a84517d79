"""Plots of policies: the belief tree, the policy graph and the map of the best schedule."""

from __future__ import annotations

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.evaluation import Evaluation
from pomdp_inverse.forward.graphs import node_masses
from pomdp_inverse.forward.tree import BeliefTree
from pomdp_inverse.plots.style import COLOURS, GREY, axes, colour, legend_below, literal, marker, with_unit
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.policies import as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.rebuilding import first_epochs
from pomdp_inverse.process.rules import name_of_action
from pomdp_inverse.process.table import Table
from pomdp_inverse.studies.validation import PolicyMap
from pomdp_inverse.wording import as_percent

MOST_NODES_DRAWN = 3_000
_MOST_NODES_IN_AN_EPOCH = 40
_MOST_POLICY_NODES = 2_000
_EPOCHS_OF_AN_INFINITE_POLICY = 16
_LABELLED_UP_TO = 10  # nodes per epoch, and half as many epochs
_LEGEND_UP_TO = 12


def belief_tree(tree: BeliefTree, ax: Axes | None = None) -> Axes:
    """Draw on `ax` a belief `tree`, with each belief as a stacked bar and more probable branches thicker.

    In a small tree, the nodes are labelled with their probabilities and actions. One with more than 3,000 nodes raises
    `LimitError`.
    """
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
        for child in dict.fromkeys(branch.child for branch in node.branches):
            branches, end = [branch for branch in node.branches if branch.child is child], places[child]
            weight = 0.4 + 2.5 * node.probability * sum(branch.probability for branch in branches)
            ends = np.array([(x + 0.2, y), (end[0] - 0.2, end[1])])
            ax.plot(*ends.T, color=GREY, linewidth=weight, alpha=0.7, zorder=1)
            if labelled and len(branches) < len(node.branches):
                _label_edge(ax, ends, [branch.observation for branch in branches])
        if labelled:
            words = f"{node.probability:.3g}\n{node.action or ''}".strip()
            ax.text(x, y + 0.17, literal(words), fontsize=7, ha="center", va="bottom")
    beliefs, (xs, ys) = np.array([node.belief for node in places]), np.array(list(places.values())).T
    beliefs, is_many = pomdp.by_stated_state(beliefs), len(pomdp.stated_states) > len(COLOURS)
    for state, name in enumerate(pomdp.stated_states):
        fill = mpl.colormaps["tab20"](2 * state % 20 + state // 10 % 2) if is_many else colour(state)
        left = xs - 0.2 + 0.4 * beliefs[:, :state].sum(axis=1)
        ax.barh(ys, 0.4 * beliefs[:, state], 0.3, left, color=fill, label=name, zorder=2)
    epochs = range(0, pomdp.horizon, max(1, pomdp.horizon // 10))
    ax.set_xticks([*epochs, pomdp.horizon], [*(f"{pomdp.timeline.ages[t]:g}" for t in epochs), "end"])
    ax.set(yticks=[], xlim=(-0.35, pomdp.horizon + 0.35), ylim=(-widest / 2, widest / 2 + 0.2))
    ax.spines["left"].set_visible(False)
    legend_below(ax, ax.containers[:20], columns=min(len(pomdp.stated_states), 6))
    return ax


def policy_graph(pomdp: POMDP, policy: PolicyLike, belief: BeliefsLike = None, ax: Axes | None = None) -> Axes:
    """Draw on `ax` the nodes that a `policy` reaches in `pomdp`, by epoch.

    The policy is in any form, and starts from `belief` or else the model's own. The most probable nodes are on top, and
    more probable edges are thicker. Of a large policy, or over an infinite horizon, only the first epochs are drawn. It
    raises `InputError` if the policy or the belief does not fit the model.
    """
    start = pomdp.belief(belief)
    if isinstance(read := pomdp.policy(policy, start), Table):
        raise InputError("A table has no graph. List it with `to_frame()`, or draw it with `plots.grid`.")
    graph, is_endless = as_graph(read, pomdp.observations), pomdp.timeline.is_endless
    if is_endless:
        pomdp, graph = first_epochs(pomdp, _EPOCHS_OF_AN_INFINITE_POLICY), graph._over(_EPOCHS_OF_AN_INFINITE_POLICY)
    chances = [joint.sum(axis=2) for _, joint in node_masses(pomdp, start, graph)]
    widths = np.array([layer.any(axis=1).sum() for layer in chances])
    is_legible = (widths.cumsum() <= _MOST_POLICY_NODES) & (np.maximum.accumulate(widths) <= _MOST_NODES_IN_AN_EPOCH)
    chances = chances[: max(int(is_legible.sum()), 2)]
    part = f", the first {len(chances)} epochs" if len(chances) < pomdp.horizon or is_endless else ""
    rows = [np.argsort(np.argsort(-layer.sum(axis=1), kind="stable")) for layer in chances]
    ages, widest = pomdp.timeline.ages, widths[: len(chances)].max()
    ax = axes(ax, pomdp.timeline.unit, "", f"Policy: {graph.name or pomdp.name}{part}")
    labelled = widest <= _LABELLED_UP_TO and len(chances) <= _LABELLED_UP_TO + 2
    segments, thicknesses = [], []
    for t, layer in enumerate(chances[:-1]):
        for node in np.flatnonzero(layer.any(axis=1)):
            targets = graph.successors[t][node]
            for target in set(targets[layer[node] > 0].tolist()):
                seen = np.flatnonzero((targets == target) & (layer[node] > 0))
                ends = np.array([(ages[t], rows[t][node]), (ages[t + 1], rows[t + 1][target])])
                segments.append(ends)
                thicknesses.append(0.4 + 2.5 * layer[node, seen].sum())
                if labelled and len(seen) < (layer[node] > 0).sum():
                    _label_edge(ax, ends, [pomdp.observations[z] for z in seen])
    ax.add_collection(LineCollection(segments, colors=GREY, linewidths=thicknesses, alpha=0.6, zorder=1))
    for action, name in enumerate(pomdp.actions):
        taken = [
            (ages[t], rows[t][n])
            for t, layer in enumerate(chances)
            for n in np.flatnonzero(layer.any(axis=1) & (graph.choices[t] == action))
        ]
        if taken:
            size = 11 if labelled else 3.5
            ax.plot(*zip(*taken, strict=True), marker(action), color=colour(action), markersize=size, label=name)
    ax.set(yticks=[], ylim=(widest - 0.5, -0.5))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.spines["left"].set_visible(False)
    legend_below(ax, columns=4)
    return ax


def _label_edge(ax: Axes, ends: Floats, observations: list[str]) -> None:
    """Rising and falling edges are labelled at different points, so that labels miss each other where they cross."""
    along = 0.42 + 0.13 * np.sign(ends[1, 1] - ends[0, 1])
    x, y = (1 - along) * ends[0] + along * ends[1]
    words = ", ".join(observations) if len(observations) < 3 else "other"
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.3}
    ax.text(x, y, literal(words), fontsize=6.5, ha="center", va="center", bbox=backing)


def policy_map(found: PolicyMap, ax: Axes | None = None) -> Axes:
    """Plot on `ax` what `policy_map` has `found`: the region of two rewards in which each schedule is optimal.

    Schedules with more tests are lighter.
    """
    pomdp, schedules = found.pomdp, found.schedules
    x, y = (with_unit(name, pomdp.term(name).unit) for name in found.terms)
    ax = axes(ax, x, y, f"The best schedule, {pomdp.timeline.label}, {found.arithmetic}")
    colours = mpl.colormaps["viridis"](np.linspace(0, 1, len(schedules)))
    palette = ListedColormap(colours)
    ax.pcolormesh(found.x, found.y, found.best, cmap=palette, vmin=-0.5, vmax=len(schedules) - 0.5, rasterized=True)
    largest = sorted(schedules.nlargest(_LEGEND_UP_TO, "share").index)
    patches = [Patch(color=colours[row], label=schedules["description"][row]) for row in largest]
    if len(schedules) > len(largest):
        patches.append(Patch(color="none", label=f"and {len(schedules) - len(largest)} with smaller regions"))
    legend_below(ax, patches, columns=2)
    return ax


def histories(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Draw on `ax` what an `evaluation`'s closed-loop policy does next, after each of the commonest histories.

    Each row branches from the step whose result it starts with. It raises `InputError` for a schedule or an MDP.
    """
    pomdp, found = evaluation.pomdp, evaluation._histories
    if not found:
        raise InputError("Histories are drawn for a closed-loop policy in a model that hides its state.")
    ax = axes(ax, pomdp.timeline.unit, "", "What comes next, after the commonest histories")
    rows = {step.results: row for row, history in enumerate(found) for step in (history, *history.repeats)}
    steps = [(step, rows[step.results]) for history in found for step in (history, *history.repeats)]
    age_at = pomdp.timeline._age_at  # an infinite horizon lists only its first age
    first, last = age_at(0), age_at(max(step.epoch or 0 for step, _ in steps))
    span, actions = max(last - first, 1), sorted({h.action for h in found if h.epoch is not None})
    for row, history in enumerate(found):
        start = age_at(history.results[-1][0]) if history.results else first
        until, width = [history, *history.repeats][-1].epoch, 0.6 + 3 * history.share
        end = start + 0.03 * span if until is None else age_at(until)
        ax.plot([start, start, end], [rows.get(history.results[:-1], row), row, row], color=GREY, linewidth=width)
        words = history.next_step(pomdp).rsplit(", at ", 1)[0] + ", and again" * bool(history.repeats)
        ax.annotate(literal(words), (end, row), (7, 3), textcoords="offset points", fontsize=8.5, va="center")
    for action in actions:
        places = [(age_at(step.epoch), row) for step, row in steps if step.epoch is not None and step.action == action]
        label = name_of_action(action, pomdp)
        ax.plot(*zip(*places, strict=True), marker(action), color=colour(action), markersize=6, label=label)
    results = [pomdp.observations[h.results[-1][1]] if h.results else "at the start" for h in found]
    ax.set_yticks(
        range(len(found)), [literal(f"{r} ({as_percent(h.share)})") for r, h in zip(results, found, strict=True)]
    )
    ax.set(xlim=(first - 0.04 * span, first + 1.55 * span), ylim=(len(found) - 0.5, -0.7))
    ax.set_ylabel("the last result, and the share of the cohort")
    ax.grid(axis="y", color="#eeeeee")
    legend_below(ax, columns=4)
    return ax
