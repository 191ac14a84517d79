"""Plots of imputed rewards and parameters, and of what they recommend."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.plots.style import GREY, axes, colour, legend_below, literal, marker, with_shared_unit, with_unit
from pomdp_inverse.process.timeline import parse_ages

if TYPE_CHECKING:
    from pomdp_inverse.inverse.sampling import Samples
    from pomdp_inverse.studies.profile import Profile
    from pomdp_inverse.studies.recommendation.result import Recommendation

_MOST_TERMS, _MOST_SINGLE_NUMBERS = 8, 30


def rewards(result: Result, ranges: pd.DataFrame | None = None, ax: Axes | None = None) -> Axes:
    """Plot the imputed rewards with their ranges and the known values.

    Rewards that vary with age are drawn against age, with the times of the tests. At most eight terms are then drawn,
    and ranges and known values only for three or fewer.

    Args:
        result: The result of an inverse program.
        ranges: `program.ranges()`, for a band per epoch. By default, the bands are those of each age group's mean.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        InputError: The result has no rewards, as when the program is infeasible.
    """
    record, table = result.record, result.rewards
    if record.regret is None:
        raise InputError(f"The result is {record.status}, so there are no rewards to plot.")
    if all(record.per[name] == "one" for name in record.unknown):
        return _single_numbers(result, ax)
    names = [name for name in record.unknown if name in table and table[name].notna().any()]
    ages = np.array(record.ages)
    title = f"Imputed rewards: {record.model}" + ("" if record.arithmetic == "exact" else f", {record.arithmetic}")
    title += f" (the first {_MOST_TERMS} of {len(names)} terms)" if len(names) > _MOST_TERMS else ""
    ax = axes(ax, record.time_unit, with_shared_unit("reward", (record.units[name] for name in names)), title)
    bands, step = result.ranges if ranges is None else ranges, float(np.diff(ages).min(initial=1))
    kind = ("range" if bands["exact"].all() else "outer range") + (" of the group's mean" if ranges is None else "")
    few, size = len(names) <= 3, 5 if len(ages) <= 40 else 0
    for number, name in enumerate(names[:_MOST_TERMS]):
        own = colour(number)
        ax.plot(ages, table[name], color=own, marker=marker(number), markersize=size, linewidth=1.3, label=name)
        if few:
            known = record.known.get(name, np.nan * ages)
            ax.plot(ages, known, color=own, linestyle="--", linewidth=1.2, label="known value")
        if few and name in bands.index:
            spans, ends = zip(*((str(label), row) for label, row in bands.loc[name].iterrows()), strict=True)
            edges = [parse_ages(span)[0] for span in spans]
            x = np.array([*edges, ages[-1] + step]) - step / 2
            low, high = ([row[side] for row in (*ends, ends[-1])] for side in ("low", "high"))
            fill, edge = (own, 0.08), (own, 0.6)
            ax.fill_between(x, low, high, step="post", facecolor=fill, edgecolor=edge, linestyle=":", label=kind)
    if tests := record.beliefs[0].tests:
        on_the_axis = ax.get_xaxis_transform()
        ax.plot(
            ages[tests], [0.015] * len(tests), "^", color="black", markersize=5, transform=on_the_axis, label="test"
        )
        ax.set_ymargin(0.08)
        if few:
            for _ in range(2):  # blank entries, so that each term has a column of the legend
                ax.plot([], [], " ", label=" ")
    legend_below(ax, columns=len(names) + bool(tests) if few else 4)
    return ax


def _single_numbers(result: Result, ax: Axes | None) -> Axes:
    record, ranges = result.record, result.ranges.droplevel("ages")
    names = record.unknown[:_MOST_SINGLE_NUMBERS]
    (imputed, known), rows, ranges = _means(result, names), np.arange(len(names)), ranges.iloc[: len(names)]
    part = f" (the first {len(names)} of {len(record.unknown):,})" * (len(names) < len(record.unknown))
    x = with_shared_unit("reward", (record.units[name] for name in names))
    ax = axes(ax, x, "", f"Imputed rewards: {record.model}{part}")
    if len(ranges):
        kind = "range" if ranges["exact"].all() else "outer range"
        ax.hlines(
            rows,
            ranges["low"],
            ranges["high"],
            color=colour(0),
            alpha=0.3,
            linewidth=min(10, 160 / len(names)),
            label=kind,
        )
    ax.plot(imputed, rows, "o", color=colour(0), label="imputed")
    ax.plot(known, rows, "x", color=colour(1), label="known value")
    ax.set_yticks(rows, [literal(name) for name in names])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    legend_below(ax, columns=3)
    return ax


def _means(result: Result, terms: Sequence[str]) -> tuple[list[float], list[float]]:
    """Some terms' imputed and known values, each a mean over the epochs."""
    imputed = {**result.rewards.mean(), **result.terminal_rewards}
    return [imputed[name] for name in terms], [float(np.mean(result.record.known.get(name, np.nan))) for name in terms]


def feasible_set(polygon: pd.DataFrame, result: Result | None = None, ax: Axes | None = None) -> Axes:
    """Plot on `ax` the feasible rewards, projected onto two quantities: the `polygon` from `program.polygon(x, y)`.

    If both quantities are terms, the imputed and known values of any `result` are marked.
    """
    names, record = [str(name) for name in polygon.columns], result.record if result else None
    labels = [
        with_unit(f"mean {name}", record.units[name]) if record and name in record.units else name for name in names
    ]
    ax = axes(ax, *labels, "The rewards that explain the policy")  # type: ignore[call-arg]
    x, y = polygon.to_numpy().T
    ax.fill(x, y, facecolor=colour(5) + "55", edgecolor=colour(0), linewidth=1.5, label="feasible set")
    ax.plot(x, y, ".", color=colour(0), markersize=3 if len(x) > 2 else 8)
    if result and record and set(names) <= set(record.units):
        imputed, known = _means(result, names)
        ax.plot(*imputed, "o", color=colour(1), label=f"imputed ({record.objective_name})")
        ax.plot(*known, "X", color=GREY, markersize=8, label="known values")
    legend_below(ax, columns=3)
    return ax


def profile(found: "Profile", ax: Axes | None = None) -> Axes:
    """Plot on `ax` the least regret that `profile` has `found`, and where the policy can be the best.

    It is a curve over one parameter, or a map over two.
    """
    names, table = list(found.values), found.table.replace(np.inf, np.nan)
    own = [found.pomdp.value_of(name) for name in names]
    regret = with_shared_unit("least regret", (term.unit for term in found.pomdp.terms if term.unit))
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
    """Plot on `ax` what `sample_rewards` has `found`: two unknowns against each other, or a histogram of one.

    `x` and `y` are columns of its table, by default the first and the last that vary. It raises `InputError` if there
    is no such column.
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
    """Plot on `ax` what `recommend` has `found`, and the safest schedule.

    At each age it shows the share of the explaining rewards under which each action is taken. It raises `InputError` if
    some of the policies are closed-loop, since those have no one action at each age.
    """
    pomdp, table = found.pomdp, found.by_age
    if table.empty:
        raise InputError("Some of the policies are closed-loop, so they have no one action at each age.")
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
