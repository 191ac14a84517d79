"""The pictures of a cost-effectiveness study."""

import re
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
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
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.policies import Schedule
from pomdp_inverse.studies.comparison.family import FamilyDraws
from pomdp_inverse.studies.comparison.result import Comparison
from pomdp_inverse.studies.comparison.uncertainty import Uncertainty
from pomdp_inverse.wording import per_cohort

_MOST_STATES = 16
_MOST_CURVES = 12
_MANY_POINTS = 2_000
_MOST_SCHEDULES = 20
_LONGEST_NAME = 30


def frontier(comparison: Comparison, ax: Axes | None = None, *, close_up: bool = False) -> Axes:
    """Plot on `ax` a `comparison`'s cost-effectiveness plane: its policies, and the exact frontier of their rivals.

    The members of a family are drawn too. With `close_up`, it shows only the part in which the most policies lie.
    """
    pomdp, tradeoff, table, crowd = comparison.pomdp, comparison._tradeoff, comparison.incremental, comparison._crowd
    x, y = outcome_label(pomdp, tradeoff.term.label), outcome_label(pomdp, tradeoff.rest_with_unit)
    close_up = close_up and bool(crowd)
    ax = axes(ax, x, y, "A close-up" if close_up else f"The policies and the frontier, {pomdp.timeline.label}")
    scale = pomdp.presentation.cohort * np.array([1, tradeoff.rest_sign])
    if comparison.members is not None:
        members = scale * comparison.members[["count", "value"]].to_numpy()
        size, words = float(np.clip(60 / len(members) ** 0.5, 1, 4)), f"the {len(members):,} rivals"
        ax.plot(*members.T, ".", color="#b5b5b5", markersize=size, label=words, rasterized=len(members) > _MANY_POINTS)
    curve = scale * np.column_stack([comparison.curve.counts, comparison.curve.values])
    kind = "frontier so far" if comparison.curve.is_cut_short else "frontier"
    whose = _short(comparison._frontier_of)
    ax.plot(*curve.T, ".-", color=colour(0), markersize=3, linewidth=1.2, label=f"{kind} of {whose}")
    points = {name: scale * comparison._point(name)[::-1] for name in table.index}
    places, is_efficient = np.array(list(points.values())), table["dominance"].isna().to_numpy()
    style: dict[str, Any] = {"color": colour(1), "markersize": 6, "marker": "o"}
    ax.plot(*places[is_efficient].T, linestyle="--", linewidth=0.8, label="efficient among those compared", **style)
    if not is_efficient.all():
        ax.plot(*places[~is_efficient].T, linestyle="none", markerfacecolor="white", label="dominated", **style)
    if comparison.members is not None and comparison.price is not None:
        best = curve[comparison.curve.owner(comparison.price)]
        ax.plot(*best, "*", color=colour(2), markersize=12, label="the best at the known price")
    ax.margins(0.07, 0.09)
    if crowd:
        low, high = _around(np.array([points[name] for name in crowd]), curve, comparison.members is not None)
        if close_up:
            ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
            points = {name: point for name, point in points.items() if ((low <= point) & (point <= high)).all()}
        else:
            ax.add_patch(Rectangle(tuple(low), *(high - low), fill=False, edgecolor=GREY, linewidth=0.6))
            points = {name: point for name, point in points.items() if len(crowd) == 1 or name not in crowd}
    names: dict[tuple[float, float], list[str]] = {}
    for name, (count, rest) in points.items():
        names.setdefault((count, rest), []).append(_short(name))
    if names:
        label_points(ax, {point: first_two(same) for point, same in names.items()})
    legend_below(ax, columns=2)
    return ax


def _around(points: Floats, curve: Floats, is_of_a_family: bool) -> tuple[Floats, Floats]:
    """The corners of a box that holds the points and the nearby part of the frontier, or of a family's whole bend."""
    distances = np.abs((curve - points.mean(axis=0)) / (np.ptp(curve, axis=0) + 1e-300)).max(axis=1)
    nearest = distances.argsort()[: None if is_of_a_family else 4]
    held = np.vstack([points, curve[nearest[distances[nearest] < 0.25]]])
    margin = np.maximum(0.15 * np.ptp(held, axis=0), 1e-6 * np.abs(held).max(axis=0) + 1e-300)
    return held.min(axis=0) - margin, held.max(axis=0) + margin


def schedules(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot on `ax` when each schedule of a `comparison` tests, above the best one at the price that it implies.

    Closed-loop policies are left out, and at most 20 schedules are drawn.
    """
    pomdp, ages = comparison.pomdp, comparison.pomdp.timeline.ages
    ax = axes(ax, pomdp.timeline.unit, "", "Each schedule, and the best one at the price that it implies")
    pairs = [
        (name, (found.evaluation.policy, found.best))
        for name, found in comparison.implications.items()
        if found.compares_schedules
    ][:_MOST_SCHEDULES]
    actions = [a for a, name in enumerate(pomdp.actions) if name != pomdp.idle_action]
    size, used = float(np.clip(400 / pomdp.horizon, 3.2, 5.5)), set()
    for row, (_, pair) in enumerate(pairs):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f2f2" if row % 2 else "white", linewidth=0)
        for side, schedule in enumerate(pair):
            for number, action in enumerate(actions):
                assert isinstance(schedule, Schedule)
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


def implied_prices(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot on `ax` how the price that each policy of a `comparison` implies varies over the draws.

    It raises `InputError` unless the comparison has draws, and a family as its rivals.
    """
    costs = _against_a_family(comparison).prices.dropna(axis=1, how="all")
    ax = axes(ax, f"price ({comparison._tradeoff.price_unit})", "", f"The implied price, over {len(costs):,} draws")
    for row, (_, drawn) in enumerate(costs.items()):
        low, first, median, third, high = drawn.quantile([0.025, 0.25, 0.5, 0.75, 0.975])
        ax.plot([low, high], [row, row], color=colour(0), linewidth=1.2, label="95% of the draws" * (not row))
        ax.plot([first, third], [row, row], color=colour(0), linewidth=7, label="half of them" * (not row))
        ax.plot(median, row, "|", color=colour(1), markersize=16, markeredgewidth=2, label="median" * (not row))
    if comparison.price is not None:
        ax.axvline(comparison.price, color=GREY, linewidth=0.8, linestyle=":", label="the model's price")
    ax.set_yticks(range(costs.shape[1]), [literal(_short(str(name))) for name in costs])
    ax.set_ylim(max(costs.shape[1], 1) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=7)
    legend_below(ax, columns=2)
    return ax


def best_members(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Plot on `ax` the chance that each member of a `comparison`'s family is the best, by price.

    It has the 12 members with the greatest chances. The compared policies' curves are thick. It raises `InputError`
    unless the comparison has draws, and a family as its rivals.
    """
    family = _against_a_family(comparison)
    found, ax = _by_price(comparison, ax, "chance of being the best", "The best of the family")
    policies, members = family.policy_shares(found.prices), family.member_shares(found.prices)
    policies = policies.loc[:, policies.any()]
    is_compared = [any(np.allclose(own, shares) for _, own in policies.items()) for _, shares in members.items()]
    members = members.loc[:, members.any() & ~np.array(is_compared)]
    members = members.loc[:, members.columns.isin(members.max().nlargest(_MOST_CURVES).index)]
    members = members[members.idxmax().sort_values().index]
    choices = [re.split("[:,]", name) for name in members.columns]
    of_families = [own for own in choices if len(own) > 1]
    shared = set(of_families[0]).intersection(*of_families) if len(of_families) > 1 else set()
    members.columns = [", ".join(part for part in own if part not in shared) or own[0] for own in choices]
    for number, (name, shares) in enumerate([*policies.items(), *members.items()]):
        width = 2.8 if number < policies.shape[1] else 1.2
        ax.plot(
            shares, color=colour(number), linestyle=dashes(number), linewidth=width, label=textwrap.fill(str(name), 42)
        )
    ax.set_ylim(-0.02, 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend_below(ax, columns=2)
    return ax


def _against_a_family(comparison: Comparison) -> FamilyDraws:
    if comparison.uncertainty is None or comparison.uncertainty.family is None:
        raise InputError('This needs a comparison with draws against a family, as in `rivals="NAME", draws=1000`.')
    return comparison.uncertainty.family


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

    Past 16 states, the rarest are added together.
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
        ax.set_ylim(max(table.max().min() / 20, 1e-7), 1.3)
    ax.yaxis.set_major_formatter(lambda share, _: f"{np.format_float_positional(100 * share, 10, trim='-')}%")
    legend_below(ax, columns=4)
    return ax


def events(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plot on `ax` each term's undiscounted count in an `evaluation`, epoch by epoch.

    It has the 16 terms that are counted the most. Those that come only at some ages, as tests do, are drawn as dots.
    """
    pomdp, table = evaluation.pomdp, evaluation.pomdp.presentation.cohort * evaluation.events
    table = table.loc[:, table.any() & table.columns.isin(table.abs().max().nlargest(_MOST_STATES).index)]
    has_rare_events = bool(table.min().min() >= 0 and table.max().min() < 0.02 * table.max().max())
    y = per_cohort(pomdp, "count in each epoch") + " (log scale)" * has_rare_events
    ax = axes(
        ax, pomdp.timeline.unit, y, f"Events under {_short(evaluation.policy.name or 'the policy')}, undiscounted"
    )
    for number, (name, counts) in enumerate(table.items()):
        style: dict[str, Any] = {"linestyle": dashes(number)}
        if (counts.iloc[1:-1] == 0).any():
            style, counts = {"linestyle": "none", "marker": marker(number), "markersize": 4}, counts[counts != 0]
        ax.plot(counts.index, counts, color=colour(number), label=_short(pomdp.term(str(name)).label), **style)
    if has_rare_events:
        ax.set_yscale("log", nonpositive="mask")
        ax.set_ylim(bottom=max(table[table > 0].min().min() / 2, table.max().min() / 300))
        ax.yaxis.set_major_formatter(lambda count, _: np.format_float_positional(count, 12, trim="-"))
    legend_below(ax, columns=3)
    return ax


def _short(name: str) -> str:
    """A member of a family is told by its last choices, so the middle is what is cut."""
    return name if len(name) <= _LONGEST_NAME else f"{name[:12]}...{name[15 - _LONGEST_NAME :]}"
