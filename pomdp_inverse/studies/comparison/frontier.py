"""The exact frontier, and the price that a policy implies: the one at which it comes nearest to that frontier."""

import heapq
import time
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pomdp_inverse import Evaluation, Floats, InputError, Ints, Policy, Schedule, activity, round_off
from pomdp_inverse.rivals import Optimizer

_MOST_EFFORT = 4  # for all the searches together, in units of what one may do
_MOST_POINTS = 10_000


@dataclass(frozen=True, eq=False)
class Frontier:
    """Schedule k is the best from `prices[k]` to `prices[k + 1]`, and is worth `values[k] + price * counts[k]`.

    Attributes:
        schedules: The policies that are the best at some price, from the lowest price to the highest.
        values: Their values without the priced term.
        counts: Their expected counts of that term.
        prices: The term's lower bound, the prices at which the best policy changes, and its upper bound.
        shortfall: The most by which a policy that was missed at a limit may be better, at any price.
    """

    schedules: tuple[Policy, ...]
    values: Floats
    counts: Floats
    prices: Floats
    shortfall: float

    @property
    def is_cut_short(self) -> bool:
        """Whether a limit may have left out a policy that matters."""
        return bool(self.shortfall > round_off.PRECISION * np.abs(self.values).max())

    def owner(self, price: float, side: Literal["left", "right"] = "right") -> int:
        """The number of the schedule that is the best at a `price`. Where two are, it is that on the given `side`."""
        return int(np.searchsorted(self.prices[1:-1], price, side))

    def best_values(self) -> Floats:
        """The best value at each of `prices`."""
        owner = np.minimum(np.arange(len(self.prices)), len(self.values) - 1)
        return np.asarray(self.values[owner] + self.prices * self.counts[owner])


@dataclass(frozen=True, eq=False)
class _Point:
    """The best schedule that was found at one price. Its cost at any price is level + price x slope."""

    price: float
    schedule: Any  # or its number in a list
    level: float
    slope: float
    optimality_gap: float  # how much cheaper another may be at this price
    tolerance: float  # the round-off in a level

    def cost(self, price: float) -> float:
        return self.level + price * self.slope

    def noise(self, price: float) -> float:
        return self.tolerance + round_off.SAME * abs(price * self.slope)


@dataclass(frozen=True, eq=False)
class _Interval:
    """The prices between two points."""

    left: _Point
    right: _Point
    hidden: float  # the most by which another schedule may beat both there
    crossing: float | None  # where their costs meet, unless that is at an end

    def __lt__(self, other: "_Interval") -> bool:
        return self.hidden > other.hidden  # for a heap that gives the worst first


def find_frontier(optimizer: Optimizer, deadline: float) -> Frontier:
    """The frontier of the optimizer's set, as its one unknown runs through its bounds.

    Where two schedules' values cross, either a third is better there or they are neighbours (Eisner and Severance's
    method). That takes two searches per schedule found. The crossing that could hide the most comes first, so that
    stopping at a limit leaves the least optimality gap.
    """
    pomdp, (term,) = optimizer.unknowns.pomdp, optimizer.unknowns.terms
    low, high = term.bounds
    if not np.isfinite([low, high]).all():
        raise InputError(f"The frontier is traced between the bounds of {term.name}. Give it finite ones.")
    optimizer.scale([max(abs(low), abs(high))])  # which refuses an overflow
    tolerance = round_off.SAME * optimizer.scale([0])

    def best_at(price: float) -> _Point:
        policy, (slope, level), gap = optimizer.best([price], tolerance / 10, deadline)
        return _Point(price, policy, float(level), float(slope), gap, tolerance)

    points, shortfall = [best_at(low), best_at(high)], 0.0
    waiting = [_between(*points)]
    while waiting:
        activity.report("Tracing the frontier: {:,} schedules so far", len(points))
        interval = heapq.heappop(waiting)
        left, right, price = interval.left, interval.right, interval.crossing
        is_spent = (
            optimizer.oracle.effort >= _MOST_EFFORT or len(points) >= _MOST_POINTS or time.monotonic() >= deadline
        )
        if price is None or is_spent:
            shortfall = max(shortfall, interval.hidden)
            continue
        middle = best_at(price)
        if left.cost(price) - middle.cost(price) > left.noise(price):
            points.append(middle)
            heapq.heappush(waiting, _between(left, middle))
            heapq.heappush(waiting, _between(middle, right))
        else:
            shortfall = max(shortfall, left.optimality_gap, middle.optimality_gap, right.optimality_gap)
    best, prices = _lower_envelope(points, low, high)
    values, counts = pomdp.sign * np.array([(point.level, point.slope) for point in best]).T
    return Frontier(tuple(point.schedule for point in best), values, counts, prices, shortfall)


def frontier_of_a_list(forms: Floats, bounds: tuple[float, float], tolerance: float) -> tuple[Ints, Floats]:
    """The efficient policies among `forms` [policy, (slope, level)], by their numbers, and the prices between them."""
    at_low, at_high = (forms @ [price, 1] for price in bounds)
    order = np.lexsort((at_high, at_low))
    undominated = order[at_high[order] < np.minimum.accumulate(np.append(np.inf, at_high[order[:-1]]))]
    points = [_Point(np.nan, n, forms[n, 1], forms[n, 0], 0.0, tolerance) for n in undominated.tolist()]
    best, prices = _lower_envelope(points, *bounds)

    def first_to_tie(point: _Point) -> int:
        ends = zip((at_low, at_high), bounds, strict=True)
        ties = [np.abs(costs - point.cost(price)) <= point.noise(price) for costs, price in ends]
        return int((ties[0] & ties[1]).argmax())

    return np.array(list(map(first_to_tie, best))), prices


def _between(left: _Point, right: _Point) -> _Interval:
    """The least cost is concave in the price, so between two points it lies above their chord."""
    gap = max(left.optimality_gap, right.optimality_gap)
    lead_left = right.cost(left.price) - left.cost(left.price)
    lead_right = left.cost(right.price) - right.cost(right.price)
    if lead_left <= left.noise(left.price) or lead_right <= right.noise(right.price):
        return _Interval(left, right, gap, None)
    share = lead_left / (lead_left + lead_right)
    return _Interval(left, right, gap + share * lead_right, left.price + share * (right.price - left.price))


def _lower_envelope(points: list[_Point], low: float, high: float) -> tuple[list[_Point], Floats]:
    """The schedules that are the best over more than a single price, in order, and the prices where they change."""
    best: list[_Point] = []
    starts: list[float] = []
    for point in sorted(points, key=lambda point: (-point.slope, point.level)):
        if best and point.cost(high) >= best[-1].cost(high) - point.noise(starts[-1]):
            continue
        while best and point.cost(starts[-1]) <= best[-1].cost(starts[-1]) + point.noise(starts[-1]):
            best.pop()
            starts.pop()
        starts.append(min(high, (point.level - best[-1].level) / (best[-1].slope - point.slope)) if best else low)
        best.append(point)
    return best, np.array([*starts, high])


@dataclass(frozen=True)
class Implication:
    """The price that a policy implies.

    Attributes:
        evaluation: The policy's counts, and its value without the priced term.
        cost: The price at which its regret is least: the frontier's slope where it has the same count. A policy with
            no regret is the best from `low` to `high`. This is then their middle, or the one that is finite.
        low, high: The prices at which the regret is within the leeway of that. An end at the term's bound is infinite.
        regret: What the best rival gains at `cost`.
        best: That rival.
        cost_at_equal_value: The price at which the regret is least if it is counted in the priced term: the frontier's
            slope where it has the same value.
        missed: The most by which `regret` may be understated, where a search stopped at its limit.
        is_proven: False where a search among closed-loop policies did so. Then `cost` is only the best fit so far.
    """

    evaluation: Evaluation
    cost: float
    low: float
    high: float
    regret: float
    best: Policy
    cost_at_equal_value: float
    missed: float = 0.0
    is_proven: bool = True

    @property
    def most_regret(self) -> float:
        """The least regret is proven to lie from `regret` to this."""
        return self.regret + self.missed

    @property
    def is_undetermined(self) -> bool:
        """Whether so wide a gap is left that `cost` says little. The true price still lies from `low` to `high`."""
        return not self.is_proven and not self.missed < 0.1 * self.regret

    @property
    def compares_schedules(self) -> bool:
        """Whether the policy and its best rival are both schedules, with some test to draw side by side."""
        pair, idle = (self.best, self.evaluation.policy), self.evaluation.pomdp.idle_action
        schedules = [policy for policy in pair if isinstance(policy, Schedule) and not policy.is_endless]
        return len(schedules) == 2 and any(action != idle for schedule in schedules for action in schedule.actions)

    def is_beyond(self, price: float, bounds: tuple[float, float]) -> bool:
        """Tell whether one of the two prices is only a bound of the term, beyond which the regret would be less.

        Args:
            price: `cost` or `cost_at_equal_value`.
            bounds: The term's.

        Returns:
            False for a policy with no regret.
        """
        return bool(self.regret) and price in bounds


def against_frontier(
    evaluation: Evaluation, term: str, curve: Frontier, direction: float, leeway: float, ties: Floats
) -> Implication:
    """A policy that is not among the rivals can lie beyond their frontier. It has no regret there.

    Args:
        ties: How little regret counts as none, at each of the frontier's prices.
    """
    prices, sign = curve.prices, evaluation.pomdp.sign
    distances = sign * (evaluation.value + prices * evaluation.expected[term] - curve.best_values())
    cost, low, high, least = nearest_price(prices, distances, leeway, ties)
    at_equal_value, allowed = np.nan if least else cost, (np.sign(cost) or direction) * prices > 0
    if least and allowed.any():
        in_the_term = distances[allowed] / np.abs(prices[allowed])
        nearest = prices[allowed][in_the_term <= in_the_term.min() * (1 + 1e-9)]
        at_equal_value = middle_of(nearest, (prices[0], prices[-1]))
    side: Literal["left", "right"] = "left" if not least and cost == high else "right"  # of two that tie, its own
    best = curve.schedules[curve.owner(prices[-1] if np.isnan(cost) else cost, side)]
    return Implication(evaluation, cost, low, high, least, best, at_equal_value, curve.shortfall)


def nearest_price(prices: Floats, distances: Floats, leeway: float, ties: Floats) -> tuple[float, float, float, float]:
    """An `Implication`'s cost, low, high and regret, from a policy's `distances` behind a frontier at its `prices`."""
    distances = np.where(np.abs(distances) > ties, distances, 0.0)
    least, bounds = max(float(distances.min()), 0.0), (prices[0], prices[-1])
    near = np.flatnonzero(distances <= least * (1 + leeway))
    low, high = (
        _crossing(prices, distances, end, step, least * (1 + leeway)) for end, step in ((near[0], -1), (near[-1], 1))
    )
    cost = middle_of(prices[distances <= least + ties] if least else np.clip([low, high], *bounds), bounds)
    return cost, low, high, least


def ties_at(prices: Floats, optimizer: Optimizer) -> Floats:
    """How little regret counts as none at each of the `prices`. It is in the model's unit, whatever that is."""
    reach = np.abs(prices).max()
    return round_off.SAME * np.interp(np.abs(prices), [0, reach], [optimizer.scale([0]), optimizer.scale([reach])])


def middle_of(prices: Floats, bounds: tuple[float, float]) -> float:
    """One price for an interval of equally good ones. If they run into a bound, it is their other end."""
    first, last = float(prices[0]), float(prices[-1])
    if first < last and (first <= bounds[0] or last >= bounds[1]):
        return first if first > bounds[0] else last if last < bounds[1] else np.nan
    return (first + last) / 2


def _crossing(prices: Floats, regrets: Floats, inside: int, step: int, limit: float) -> float:
    """Where the regret, which is linear between prices, leaves the near-least band."""
    if not 0 <= inside + step < len(prices):
        return step * np.inf
    pair = [inside, inside + step]
    return float(np.interp(limit, regrets[pair], prices[pair]))
