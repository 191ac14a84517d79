"""Plots of many solves: trade-offs, the frontier and the tornado."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from pomdp_inverse.errors import unknown_name
from pomdp_inverse.report.plots.style import GREY, axes, colour, legend_below, literal, marker, per_cohort, with_unit
from pomdp_inverse.studies.compare import Comparison

if TYPE_CHECKING:  # it loads SciPy, which the other plots can do without
    from pomdp_inverse.studies.sensitivity.run import Sensitivity

_MOST_BARS = 15


def tradeoff(
    results: pd.DataFrame,
    x: str,
    y: Sequence[str],
    marked: Mapping[str, str] | None = None,
    ax: Axes | None = None,
    *,
    unit: str = "",
) -> Axes:
    """Plot columns of a sweep's results against each other, with one point per schedule, averaged over the beliefs.

    Args:
        results: The rows of `Sweep.results` for one window of ages.
        x: The column on the horizontal axis.
        y: A list of the columns on the vertical axis.
        marked: Schedules to highlight, such as guidelines: by label, the schedule as the column `schedule` has it.
        ax: The matplotlib axes to draw on; new ones by default.
        unit: The unit of the vertical axis.

    Returns:
        The axes.

    Raises:
        InputError: `x` or one of `y` is not a column of `results`.
    """
    if missing := [column for column in (x, *y) if column not in results.columns]:
        raise unknown_name("column", missing[0], map(str, results.columns))
    means = results.groupby("schedule")[[x, *y]].mean()
    label = y[0] if len(y) == 1 else "imputed reward"
    ax = axes(ax, x.replace("expected_", "expected count of "), with_unit(label, unit))
    for number, column in enumerate(y):
        name = column.replace("mean_", "mean ")
        ax.scatter(
            means[x], means[column], 9, colour(number), marker=marker(number), alpha=0.6, linewidths=0, label=name
        )
    names: dict[str, list[str]] = {}
    for name, schedule in (marked or {}).items():
        names.setdefault(schedule, []).append(name)
    for number, schedule in enumerate(schedule for schedule in names if schedule in means.index):
        row, label = means.loc[[schedule]], ", ".join(names[schedule][:2])
        if len(names[schedule]) > 2:
            label += ", ..."
        style = {"color": "black", "markerfacecolor": "white", "markersize": 7, "linestyle": "none"}
        ax.plot([row[x].iloc[0]] * len(y), row[list(y)].iloc[0], marker=marker(number + 2), label=label, **style)  # type: ignore[arg-type]
    legend_below(ax)
    return ax


def frontier(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot the efficient frontier of value against one term's expected count, with the compared schedules.

    Args:
        comparison: What `compare` returned.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.
    """
    pomdp, words, term = comparison.pomdp, comparison.pomdp.presentation, comparison.term
    title = f"The best that any schedule can do, {pomdp.timeline.label}"
    ax = axes(ax, per_cohort(pomdp, f"expected count of {term}"), per_cohort(pomdp, words.value), title)
    curve = words.cohort * comparison.frontier[["count", "value"]]
    label = f"the frontier: {len(curve)} schedules, each the best at some cost"
    ax.plot(curve["count"], curve["value"], ".-", color=colour(0), markersize=3, linewidth=1.2, label=label)
    points: dict[tuple[float, float], list[str]] = {}
    for name, found in comparison.implications.items():
        place = (words.cohort * found.evaluation.expected[term], words.cohort * found.evaluation.value)
        points.setdefault(place, []).append(name if len(name) <= 30 else name[:27] + "...")
    x, y = np.array(list(points)).T
    ax.plot(x, y, "o", color=colour(1), markersize=5, label="compared schedules")
    ax.set_ymargin(0.09)
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    height = np.inf
    # Labels stand to the side with room, each pushed down until it clears the one above.
    for (px, py), names in sorted(points.items(), key=lambda item: (-round(item[0][1], 1), -item[0][0])):
        height = min(py + 0.05 * (top - bottom), height - 0.045 * (top - bottom), top)
        side = 1 if px < left + 0.75 * (right - left) else -1
        ax.annotate(
            literal(", ".join(names)),
            (px, py),
            (px + side * 0.05 * (right - left), height),
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=9,
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.6, "relpos": (float(side < 0), 0.5)},
        )
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    legend_below(ax)
    return ax


def tornado(found: "Sensitivity", term: str | None = None, ages: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a tornado diagram: how far one imputed reward moves when each factor is perturbed alone.

    Of the outputs that match `term` and `ages`, it shows the one that moves the most, with up to 15 factors.

    Args:
        found: What `sensitivity` returned.
        term: The term's name; any by default.
        ages: The age group's label, such as "50-54"; any by default.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        InputError: The tornado table has no such term or age group.
    """
    table = found.tornado.reset_index()
    for column, wanted in (("term", term), ("ages", ages)):
        if wanted is not None and wanted not in set(table[column]):
            raise unknown_name(column, wanted, table[column].unique())
        table = table if wanted is None else table[table[column] == wanted]
    if table.empty:
        return axes(ax, "", "", "No factor was varied alone")
    widest = table.sort_values("swing", ascending=False).iloc[0]
    bars = table[(table["term"] == widest["term"]) & (table["ages"] == widest["ages"])].head(_MOST_BARS)
    original = found.original[widest["term"], widest["ages"]]
    x = with_unit(f"mean {widest['term']} at {widest['ages']}", found.pomdp.term(widest["term"]).unit)
    ax = axes(ax, x, "", f"Each factor moved alone by up to {100 * found.amount:g}%")
    rows = np.arange(len(bars))
    for number, side in enumerate(("down", "up")):
        ax.barh(
            rows + 0.36 * number - 0.18,
            bars[side] - original,
            0.36,
            original,
            color=colour(number),
            label=f"factor {side}",
        )
    ax.axvline(original, color="black", linewidth=0.8)
    failed = bars[["down", "up"]].isna().any(axis=1)
    labels = [f"{name} (not solved)" if bad else name for name, bad in zip(bars["factor"], failed, strict=True)]
    ax.set_yticks(rows, [literal(label) for label in labels])
    ax.invert_yaxis()
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=7)
    legend_below(ax)
    return ax
