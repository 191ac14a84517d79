"""Pictures of a profile, of sampled rewards and of a recommendation."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.report.plots.style import GREY, axes, colour, legend_below, literal, with_unit

if TYPE_CHECKING:
    from pomdp_inverse.studies.decisions.recommend import Recommendation
    from pomdp_inverse.studies.decisions.sampling import Samples
    from pomdp_inverse.studies.profile import Profile


def profile(found: "Profile", ax: Axes | None = None) -> Axes:
    """Plot the least regret against one parameter, or as a map over two, and where the policy can be the best.

    Args:
        found: What `profile` returned.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.
    """
    names, table = list(found.values), found.table.replace(np.inf, np.nan)
    own = [found.pomdp.value_of(name) for name in names]
    units = {term.unit for term in found.pomdp.terms if term.unit}
    regret = with_unit("least regret", units.pop() if len(units) == 1 else "")
    grid, best = table[table["on_the_grid"]], table[table["verdict"] == "best"]
    if len(names) == 1:
        ax = axes(ax, names[0], regret, f"The policy against {found.rivals}")
        ax.plot(table[names[0]], table["regret"], color=colour(0), linewidth=1)
        ax.plot(grid[names[0]], grid["regret"], ".", color=colour(0), label="certified points")
        for number, (low, high) in enumerate(found.intervals[names[0]]):
            ax.axvspan(low, high, color=colour(2), alpha=0.25, label="" if number else "it can be the best")
        ax.axvline(own[0], color=GREY, linestyle=":", label="the model's value")
    else:
        ax = axes(ax, names[0], names[1], f"The policy against {found.rivals}")
        regrets = grid.pivot_table(index=names[1], columns=names[0], values="regret", dropna=False)
        shading = ax.pcolormesh(regrets.columns, regrets.index, regrets, cmap="Blues", shading="nearest", vmin=0)
        ax.figure.colorbar(shading, ax=ax, label=literal(regret), format="{x:,g}")
        if len(best):
            ax.plot(best[names[0]], best[names[1]], ".", color=colour(2), markersize=5, label="it can be the best")
        ax.plot(*own, "X", color=colour(1), markersize=9, markeredgecolor="white", label="the model's values")
    legend_below(ax, columns=3)
    return ax


def samples(found: "Samples", x: str | None = None, y: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot sampled rewards: two unknowns against each other, or a histogram where only one varies.

    Args:
        found: What `sample_rewards` returned.
        x: A column of its table. By default, the first that varies.
        y: Another. By default, the last that varies.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        InputError: There is no such column.
    """
    table = found.table
    varying = list(table.columns[table.nunique() > 1]) or list(table.columns[:1])
    x, y = x or varying[0], y or varying[-1]
    for name in (x, y):
        if name not in table:
            raise unknown_name("reward", name, table.columns)
    ax = axes(ax, x, "samples" if x == y else y, f"{len(table):,} samples of the rewards that explain the policy")
    if x == y:
        ax.hist(table[x], 25, color=colour(0), edgecolor="white", linewidth=0.5)
    else:
        ax.plot(table[x], table[y], ".", color=colour(0), markersize=3, alpha=0.6)
    ax.locator_params(axis="x", nbins=6)
    return ax


def recommendation(found: "Recommendation", ax: Axes | None = None) -> Axes:
    """Plot, by age, the share of the explaining rewards under which each action is taken, and the safest schedule.

    Args:
        found: What `recommend` returned.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        InputError: Some of the policies react, so they have no one action at each age.
    """
    pomdp, table = found.pomdp, found.by_age
    if table.empty:
        raise InputError("Some of the policies react, so they have no one action at each age.")
    ages, title = pomdp.timeline.ages, "What the rewards recommend" + " (sampled)" * found.is_sampled
    ax = axes(ax, pomdp.timeline.unit, "share of the rewards that explain the policy", title)
    bottom, width = np.zeros(len(ages)), 0.85 * float(np.diff(ages).min(initial=1))
    safest = np.array(getattr(found.safest, "indices", [-1] * len(ages)))
    for number, action in enumerate(a for a, name in enumerate(pomdp.actions) if name != pomdp.idle_action):
        shares, verb = table.iloc[:, action].to_numpy(), pomdp.verbs.get(pomdp.actions[action], pomdp.actions[action])
        if shares.any():
            ax.bar(ages, shares, width, bottom, color=colour(number), label=verb)
        if len(when := ages[safest == action]):
            ax.plot(when, np.full(len(when), 1.05), "v", color=colour(number), label=f"{verb}, in the safest schedule")
        bottom = bottom + shares
    ax.set(ylim=(0, 1.09), xlim=(ages[0] - width, ages[-1] + width))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend_below(ax)
    return ax
