"""The pictures of a cost-effectiveness study."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.evaluation import Evaluation
from pomdp_inverse.plots.style import (
    GREY,
    axes,
    colour,
    dashes,
    first_two,
    label_points,
    legend_below,
    literal,
    marker,
    outcome_label,
)
from pomdp_inverse.process.policies import Schedule
from pomdp_inverse.studies.comparison.result import Comparison
from pomdp_inverse.studies.comparison.uncertainty import Uncertainty

_MOST_STATES = 12
_MOST_SCHEDULES = 20
_LONGEST_NAME = 30


def frontier(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot on `ax` a `comparison`'s cost-effectiveness plane: its policies, and the exact frontier of their rivals."""
    pomdp, tradeoff, table = comparison.pomdp, comparison._tradeoff, comparison.incremental
    x, y = outcome_label(pomdp, tradeoff.term.label), outcome_label(pomdp, tradeoff.rest_with_unit)
    ax = axes(ax, x, y, f"The policies and the frontier, {pomdp.timeline.label}")
    scale = pomdp.presentation.cohort * np.array([1, tradeoff.rest_sign])
    curve = scale * np.column_stack([comparison.curve.counts, comparison.curve.values])
    kind = "frontier" if comparison.status == "optimal" else "frontier so far"
    label = f"{kind} of {comparison.rivals}" if len(comparison.rivals) < 40 else f"{kind} of all schedules"
    ax.plot(*curve.T, ".-", color=colour(0), markersize=3, linewidth=1.2, label=label)
    points = scale * np.array([comparison._point(name)[::-1] for name in table.index])
    is_efficient = table["dominance"].isna().to_numpy()
    style = {"color": colour(1), "markersize": 6, "marker": "o"}
    ax.plot(*points[is_efficient].T, linestyle="--", linewidth=0.8, label="efficient among those compared", **style)  # type: ignore[arg-type]
    if not is_efficient.all():
        ax.plot(*points[~is_efficient].T, linestyle="none", markerfacecolor="white", label="dominated", **style)  # type: ignore[arg-type]
    ax.margins(0.07, 0.09)
    names: dict[tuple[float, float], list[str]] = {}
    for name, (count, rest) in zip(table.index, points.tolist(), strict=True):
        names.setdefault((count, rest), []).append(_short(name))
    label_points(ax, {point: first_two(same) for point, same in names.items()})
    legend_below(ax, columns=3)
    return ax


def schedules(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot on `ax` when each schedule of a `comparison` tests, above the best one at the price that it implies.

    Closed-loop policies are left out, and at most 20 schedules are drawn.
    """
    pomdp, ages = comparison.pomdp, comparison.pomdp.timeline.ages
    ax = axes(ax, pomdp.timeline.unit, "", "Each schedule, and the best one at the price that it implies")
    pairs = [
        (name, (found.evaluation.policy, found.best))
        for name, found in comparison.implications.items()
        if isinstance(found.evaluation.policy, Schedule) and isinstance(found.best, Schedule)
    ][:_MOST_SCHEDULES]
    actions = [a for a, name in enumerate(pomdp.actions) if name != pomdp.idle_action]
    size, used = float(np.clip(400 / pomdp.horizon, 3.2, 5.5)), set()
    for row, (_, pair) in enumerate(pairs):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f2f2" if row % 2 else "white", linewidth=0)
        for side, schedule in enumerate(pair):
            for number, action in enumerate(actions):
                when = ages[np.array(schedule.indices) == action]
                used |= {number} if len(when) else set()
                height = np.full(len(when), row + 0.36 * side - 0.18)
                ax.plot(when, height, marker(number), color=colour(1 - side), markersize=size, markeredgewidth=0)
    ax.set_yticks(range(len(pairs)), [literal(_short(name)) for name, _ in pairs])
    ax.set(ylim=(max(len(pairs), 1) - 0.5, -0.5), xlim=(ages[0] - 1, ages[-1] + 1))
    ax.tick_params(axis="y", length=0)
    keys = [
        Line2D([], [], color=colour(1 - side), linewidth=5, label=label)
        for side, label in enumerate(["as stated", "the best"])
    ]
    for number in sorted(used) if len(actions) > 1 else ():
        name = pomdp.actions[actions[number]]
        verb = pomdp.verbs.get(name, name)
        keys.append(Line2D([], [], linestyle="none", marker=marker(number), color=GREY, label=verb))
    legend_below(ax, keys, columns=min(len(keys), 5))
    return ax


def acceptability(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot on `ax` a `comparison`'s acceptability curves: the chance that each policy is the best, by price.

    A policy that is never the best is left out. It raises `InputError` if the comparison has no draws.
    """
    found, ax = _by_price(comparison, ax, "chance of being the best", "Acceptability among the compared policies")
    curves = found.acceptability()
    for number, (name, shares) in enumerate(curves.loc[:, curves.any()].items()):
        ax.plot(curves.index, shares, color=colour(number), linestyle=dashes(number), label=_short(str(name)))
    ax.set_ylim(-0.02, 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend_below(ax, columns=3)
    return ax


def evpi(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot on `ax` a `comparison`'s expected value of perfect information, by price.

    It raises `InputError` if the comparison has no draws.
    """
    pomdp, tradeoff = comparison.pomdp, comparison._tradeoff
    y = outcome_label(pomdp, f"EVPI ({tradeoff.term.unit or tradeoff.rest_name})")
    found, ax = _by_price(comparison, ax, y, "The expected value of perfect information")
    curve = found.value_of_information()["evpi"]
    ax.plot(curve.index, pomdp.presentation.cohort * curve, color=colour(0), label="EVPI")
    ax.set_ylim(bottom=0)
    legend_below(ax)
    return ax


def _by_price(comparison: Comparison, ax: Axes | None, y: str, title: str) -> tuple[Uncertainty, Axes]:
    found = comparison.uncertainty
    if found is None:
        raise InputError("This comparison has no draws. Ask for some, as in `draws=1000`.")
    ax = axes(ax, f"price ({comparison._tradeoff.price_unit})", y, f"{title}, {len(found.values):,} draws")
    if found.price is not None:
        ax.axvline(found.price, color=GREY, linewidth=0.8, linestyle=":", label="the model's price")
    ax.locator_params(axis="x", nbins=7)
    return found, ax


def trace(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot on `ax` the share of an `evaluation`'s cohort that is in each state, by age.

    Past 12 states, the rarest are added together.
    """
    pomdp, table = evaluation.pomdp, evaluation.trace
    table = table.loc[:, table.any()]
    if len(table.columns) > _MOST_STATES:
        is_shown = table.columns.isin(table.max().nlargest(_MOST_STATES - 1).index)
        table = table.loc[:, is_shown].assign(**{"all other states": table.loc[:, ~is_shown].sum(axis=1)})
    title = f"The cohort under {_short(evaluation.policy.name or 'the policy')}"
    has_rare_states = bool(table.max().min() < 0.02)
    ax = axes(ax, pomdp.timeline.unit, "share of the cohort" + " (log scale)" * has_rare_states, title)
    for number, (state, shares) in enumerate(table.items()):
        ax.plot(table.index, shares, color=colour(number), linestyle=dashes(number), label=_short(str(state)))
    if has_rare_states:
        ax.set_yscale("log", nonpositive="mask")
        ax.set_ylim(max(table.max().min() / 20, 1e-9), 1.3)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    legend_below(ax, columns=4)
    return ax


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."
