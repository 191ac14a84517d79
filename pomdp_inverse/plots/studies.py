"""Plots of sweeps, of sensitivity studies and of learning from records."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.plots.style import GREY, axes, colour, first_two, legend_below, literal, marker, with_unit
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.parameters import Z_95

if TYPE_CHECKING:
    from pomdp_inverse.studies.sensitivity.result import Sensitivity

_MOST_BARS = 15


def tradeoff(
    results: pd.DataFrame,
    x: str,
    y: Sequence[str],
    marked: Mapping[str, str] | None = None,
    ax: Axes | None = None,
    *,
    unit: str = "",
    label: str | None = None,
) -> Axes:
    """Plot columns of a sweep's results against each other, with one point per schedule, averaged over the beliefs.

    Args:
        results: The rows of `Sweep.results` for one window of ages.
        x: The column on the horizontal axis.
        y: A list of the columns on the vertical axis.
        marked: Schedules to highlight, such as guidelines: by label, the schedule as the column `schedule` has it.
        ax: The matplotlib axes to draw on; new ones by default.
        unit: The unit of the vertical axis.
        label: That of the horizontal axis. By default, the column's name.

    Returns:
        The axes.

    Raises:
        InputError: `x` or one of `y` is not a column of `results`.
    """
    if missing := [column for column in (x, *y) if column not in results.columns]:
        raise unknown_name("column", missing[0], map(str, results.columns))
    means = results.groupby("schedule")[[x, *y]].mean()
    vertical = y[0].replace("mean_", "mean ") if len(y) == 1 else "imputed reward"
    ax = axes(ax, label or x.removeprefix("expected_"), with_unit(vertical, unit))
    for number, column in enumerate(y):
        name = column.replace("mean_", "mean ")
        ax.scatter(
            means[x], means[column], 9, colour(number), marker=marker(number), alpha=0.6, linewidths=0, label=name
        )
    names: dict[str, list[str]] = {}
    for name, schedule in (marked or {}).items():
        names.setdefault(schedule, []).append(name)
    for number, schedule in enumerate(schedule for schedule in names if schedule in means.index):
        row, words = means.loc[[schedule]], first_two(names[schedule])
        style = {"color": "black", "markerfacecolor": "white", "markersize": 7, "linestyle": "none"}
        ax.plot([row[x].iloc[0]] * len(y), row[list(y)].iloc[0], marker=marker(number + 2), label=words, **style)  # type: ignore[arg-type]
    legend_below(ax)
    return ax


def tornado(
    found: "Sensitivity",
    term: str | None = None,
    ages: str | None = None,
    ax: Axes | None = None,
    *,
    end: Literal["low", "high"] | None = None,
) -> Axes:
    """Draw a tornado diagram: how far one imputed reward moves when each factor is moved alone.

    Of the outputs that match `term` and `ages`, it shows the one that moves the most, with up to 15 factors.

    Args:
        found: What `sensitivity` returned.
        term: The term's name; any by default.
        ages: The age group's label, such as "50-54"; any by default.
        ax: The matplotlib axes to draw on; new ones by default.
        end: An end of the reward's range, to show in place of the imputed point.

    Returns:
        The axes.

    Raises:
        InputError: The tornado table has no such term or age group, or the end is unknown.
    """
    if end not in (None, "low", "high"):
        raise unknown_name("end", end, ["low", "high"])
    suffix, table = f"_{end}" if end else "", _matching(found.tornado.reset_index(), term, ages)
    table = table.sort_values(f"swing{suffix}", ascending=False, kind="stable")
    if table.empty:
        return axes(ax, "", "", "No factor was varied alone")
    output = table["term"].iloc[0], table["ages"].iloc[0]
    bars = table[(table["term"] == output[0]) & (table["ages"] == output[1])].head(_MOST_BARS)
    original = found.original[output] if end is None else found.original_ends[end][output]
    ax = axes(ax, _reward_label(found, *output), "", "One factor at a time" + (f": the {end} end" if end else ""))
    return _bars(ax, bars, original, bars[[f"down{suffix}", f"up{suffix}"]].to_numpy(), found.amount, "not solved")


def icer_tornado(found: "Sensitivity", ax: Axes | None = None) -> Axes:
    """Draw on `ax` the tornado diagram of the ICER that `sensitivity` `found`, with up to 15 factors.

    It raises `InputError` if no policy was given as `versus`, or one of the two dominates and so there is no ratio.
    """
    if found.icer is None or np.isnan(found.icer.icer):
        raise InputError('This needs an ICER against a policy that it trades off with, as in `versus="NAME"`.')
    bars = found.icer.tornado.reset_index().query("swing != 0").head(_MOST_BARS)
    ax = axes(ax, f"ICER ({found.icer.unit})", "", "{} against {}".format(*found.icer.names))
    return _bars(ax, bars, found.icer.icer, bars[["down", "up"]].to_numpy(), found.amount, "one policy dominates")


def _bars(ax: Axes, bars: pd.DataFrame, original: float, ends: Floats, amount: float, if_missing: str) -> Axes:
    rows, steps = np.arange(len(bars)), ends - original
    for side, label in enumerate(("factor at its low end", "factor at its high end")):
        # Where both moves go the same way, the shorter bar is drawn thinner and on top, so that both show.
        is_covered = (steps.prod(axis=1) > 0) & (np.abs(steps[:, side]) <= np.abs(steps[:, 1 - side]))
        drawn = ax.barh(
            rows, steps[:, side], np.where(is_covered, 0.3, 0.62), original, color=colour(side), label=label
        )
        for bar, on_top in zip(drawn, is_covered, strict=True):
            bar.set_zorder(1 + on_top)
    ax.axvline(original, color="black", linewidth=0.8)
    extents = [extent or f"up to \u00b1{100 * amount:g}%" for extent in bars["extent"]]
    failures = np.where(np.isnan(steps).any(axis=1), f", {if_missing}", "")
    labels = zip(bars["factor"], extents, failures, strict=True)
    ax.set_yticks(rows, [literal(f"{name} ({extent}{failure})") for name, extent, failure in labels], fontsize=9)
    ax.invert_yaxis()
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=5)
    legend_below(ax)
    return ax


def spread(found: "Sensitivity", term: str | None = None, ages: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot an imputed reward's distribution over the draws; or, if a whole range explains the policy, its two ends'.

    Args:
        found: What `sensitivity` returned.
        term: The term's name; the first by default.
        ages: The age group's label, such as "50-54"; the first by default.
        ax: The matplotlib axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        InputError: There is no such term or age group, or no draw was solved.
    """
    output = tuple(_matching(found.draws.columns.to_frame(index=False), term, ages).iloc[0])
    series = {"imputed value": (found.draws[output], found.original[output])}
    if found.is_a_range:
        ends = found.original_ends
        series = {f"{end} end of the range": (draws[output], ends[end][output]) for end, draws in found._ends.items()}
    solved = {label: draws[np.isfinite(draws)] for label, (draws, _) in series.items()}
    if not any(map(len, solved.values())):
        raise InputError("No draw was solved, so there is nothing to plot.")
    ax = axes(ax, _reward_label(found, *output), "draws", f"The spread over {len(found.draws):,} draws")
    low, high = np.quantile(np.concatenate(list(solved.values())), [0, 1])
    room = 0 if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 1
    edges = np.linspace(low - room, high + room, int(np.clip(2 * len(found.draws) ** 0.5, 10, 40)) + 1).tolist()
    for number, (label, draws) in enumerate(solved.items()):
        ax.hist(draws, edges, color=colour(number), alpha=0.75, edgecolor="white", linewidth=0.5, label=label)
        ax.axvline(series[label][1], color=GREY, linestyle=":", label="" if number else "with nothing varied")
    ax.locator_params(axis="x", nbins=6)
    ax.locator_params(axis="y", integer=True)
    legend_below(ax, columns=3)
    return ax


def _matching(table: pd.DataFrame, term: str | None, ages: str | None) -> pd.DataFrame:
    for column, wanted in (("term", term), ("ages", ages)):
        if wanted is not None and wanted not in set(table[column]):
            raise unknown_name(column, wanted, table[column].unique())
        table = table if wanted is None else table[table[column] == wanted]
    return table


def _reward_label(found: "Sensitivity", name: str, ages: str) -> str:
    term = found.pomdp.term(name)
    if term.per != "one":
        return with_unit(f"mean {name} at {ages}", term.unit)
    return f"price ({term.unit} per {term.singular})" if term.unit else name


def convergence(path: Floats, names: Sequence[str], title: str = "", y: str = "reward", ax: Axes | None = None) -> Axes:
    """Plot on `ax` the `path` [iteration, quantity] of a fit, under a `title`.

    The legend has the quantities' `names`, and `y` labels the vertical axis.
    """
    ax = axes(ax, "iteration", y, title)
    for number, name in enumerate(names):
        every = max(1, len(path) // 12)
        ax.plot(path[:, number], color=colour(number), marker=marker(number), markersize=4, markevery=every, label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(ax, columns=3)
    return ax


def held_out(metrics: pd.DataFrame, measure: str, title: str = "", ax: Axes | None = None) -> Axes:
    """Plot on `ax` one cross-validated measure by epoch, for each policy, under a `title`.

    `metrics` is the table `Learned.metrics`, and `measure` one of its columns, such as "recall", "fp_rate" or "kappa".
    Any other raises `KeyError`.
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


def predicted(predictions: pd.DataFrame, by: str, action: str, title: str = "", ax: Axes | None = None) -> Axes:
    """Plot on `ax` how often one `action` was taken and how often the fit predicts it, under a `title`.

    `predictions` is the table `LearnedTerms.predictions`, and `by` one of the values in its column "by".
    """
    rows = predictions[(predictions["by"] == by) & (predictions["action"] == action)]
    ax, x = axes(ax, by, "share of the decisions", title), np.arange(len(rows))
    reach = np.minimum(Z_95 * rows["std_error"].to_numpy(), [rows["observed"], 1 - rows["observed"]]).clip(0)
    ax.errorbar(x, rows["observed"], reach, fmt="o", color="black", capsize=3, label="observed, 95%")
    ax.plot(x, rows["predicted"], marker="D", markersize=4, color=colour(0), label="predicted")
    labels = [literal(band).replace(" to ", " to\n") for band in rows["band"]]
    every = len(x) * max(len(line) for label in labels for line in label.split("\n")) // 70 + 1
    ax.set_xticks(x[::every], labels[::every])
    ax.set_ylim(bottom=0)
    legend_below(ax)
    return ax
