"""The exact frontier, and the price that a policy implies: the one at which it comes nearest to that frontier."""

import heapq
import time
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pomdp_inverse import Evaluation, Floats, InputError, Policy, Recipe, activity, objectives, round_off
from pomdp_inverse.rivals import Optimizer, Rivals

_MOST_EFFORT = 4  # for all the searches together, in units of what one may do
_MOST_POINTS = 10_000
_MOST_SEARCHES = 100
_SAME = 1e-6  # of the term's range: a narrower interval is one price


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

    def best_values(self) -> Floats:
        """The best value at each of `prices`."""
        owner = np.minimum(np.arange(len(self.prices)), len(self.values) - 1)
        return np.asarray(self.values[owner] + self.prices * self.counts[owner])


@dataclass(frozen=True, eq=False)
class _Point:
    """The best schedule that was found at one price. Its cost at any price is level + price x slope."""

    price: float
    schedule: Policy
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
    """

    evaluation: Evaluation
    cost: float
    low: float
    high: float
    regret: float
    best: Policy
    cost_at_equal_value: float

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
    distances = np.where(np.abs(distances) > ties, distances, 0.0)
    least, bounds = max(float(distances.min()), 0.0), (prices[0], prices[-1])
    near = np.flatnonzero(distances <= least * (1 + leeway))
    low, high = (
        _crossing(prices, distances, end, step, least * (1 + leeway)) for end, step in ((near[0], -1), (near[-1], 1))
    )
    if least:
        cost, at_equal_value = _middle(prices[distances <= least + ties], bounds), np.nan
        allowed = (np.sign(cost) or direction) * prices > 0
        if allowed.any():
            in_the_term = distances[allowed] / np.abs(prices[allowed])
            at_equal_value = _middle(prices[allowed][in_the_term <= in_the_term.min() * (1 + 1e-9)], bounds)
    else:
        cost = at_equal_value = _middle(np.clip([low, high], *bounds), bounds)
    shown = bounds[1] if np.isnan(cost) else cost
    side: Literal["left", "right"] = "left" if not least and cost == high else "right"  # of two that tie, its own
    owner = int(np.clip(np.searchsorted(prices, shown, side) - 1, 0, len(curve.schedules) - 1))
    return Implication(evaluation, cost, low, high, least, curve.schedules[owner], at_equal_value)


def _middle(prices: Floats, bounds: tuple[float, float]) -> float:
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


def against_closed_loop(
    against_schedules: Implication,
    optimizer: Optimizer,
    rivals: Rivals,
    direction: float,
    leeway: float,
    deadline: float,
) -> tuple[Implication, float | None]:
    """By an inverse program, since these rivals' frontier is too long to list.

    Returns:
        The implication; and None if it is proven, or else the most by which its regret may be understated.
    """
    evaluation, pomdp, (term,) = against_schedules.evaluation, optimizer.unknowns.pomdp, optimizer.unknowns.names
    bounds, declared = pomdp.term(term).bounds, [block["type"] for block in pomdp.defaults.blocks]
    recipe = Recipe(unknown=[term], rivals=rivals, tolerance=None, value_bounds=None, without=declared)
    program = recipe.build(pomdp, evaluation.policy, evaluation.mean_belief)
    result = program.solve(
        objectives.MinRegret(leeway), ranges="exact", time_limit=_seconds_until(share_of_time(deadline, 1.5))
    )
    is_proven = result.status == "optimal" and len(result.ranges) > 0 and bool(result.ranges["exact"].all())
    implied = replace(against_schedules, cost_at_equal_value=np.nan)  # its regret is a lower bound, if time runs out
    if result.objective is not None:
        low, high = result.ranges.iloc[0][["low", "high"]] if len(result.ranges) else bounds
        regret, cost = result.objective if result.objective > result.precision else 0.0, program.reward(term).value
        if cost is None:  # no rival's gap depends on it
            cost = np.nan
        elif is_proven and not regret:
            cost = _middle(np.array([low, high]), bounds)
        elif is_proven and cost in bounds:  # the regret may be as small at other prices
            ends = program.solve(objectives.MinRegret(0), ranges="exact", time_limit=_seconds_until(deadline)).ranges
            if len(ends) and ends["exact"].all() and np.ptp(ends[["low", "high"]].to_numpy()) > _SAME * np.ptp(bounds):
                cost = _middle(ends[["low", "high"]].to_numpy()[0], bounds)
        low, high = -np.inf if low <= bounds[0] else float(low), np.inf if high >= bounds[1] else float(high)
        implied = replace(implied, cost=cost, low=low, high=high, regret=regret)
    price, own = bounds[1] if np.isnan(implied.cost) else implied.cost, optimizer.forms([evaluation.policy])[0]
    scale, until = optimizer.scale([price]), share_of_time(deadline, 2)
    best, form, gap = optimizer.best([price], 10 * round_off.SEARCH * scale, until, round_off.TIE * scale)
    if not is_proven:
        return replace(implied, best=best), max(float((own - form) @ [price, 1]) + gap - implied.regret, 0.0)
    at_equal_value = implied.cost
    if implied.regret and not np.isnan(implied.cost):
        far = bounds[1] if (np.sign(implied.cost) or direction) > 0 else bounds[0]
        at_equal_value = _slope_at_equal_value(optimizer, own, implied.cost, far, result.precision, deadline)
    return replace(implied, best=best, cost_at_equal_value=at_equal_value), None


def _slope_at_equal_value(
    optimizer: Optimizer, own: Floats, near: float, far: float, precision: float, deadline: float
) -> float:
    """Narrow down the two best rivals whose values lie on either side of the policy's. NaN if a search is cut short."""

    def best_at(price: float) -> Floats:
        """The best rival's gap, as (slope, level)."""
        _, form, gap = optimizer.best([price], precision / 10, deadline)
        is_exact = gap <= precision + round_off.PRECISION * abs(price * (form - own)[0])
        return np.asarray(form - own if is_exact else np.nan * form)

    better, worse = best_at(near), best_at(far)
    if better[1] >= 0 or worse[1] <= 0:
        return near if better[1] >= 0 else far
    for _ in range(_MOST_SEARCHES):
        price = float((worse[1] - better[1]) / (better[0] - worse[0]))
        if np.isnan(price) or np.isnan((middle := best_at(price)).sum()):
            break
        if (better - middle) @ [price, 1] <= precision:
            return price
        better, worse = (middle, worse) if middle[1] < 0 else (better, middle)
    return np.nan


def share_of_time(deadline: float, parts: float) -> float:
    """The deadline of the first of so many equal parts of the time that is left."""
    return time.monotonic() + (deadline - time.monotonic()) / parts


def _seconds_until(deadline: float) -> float | None:
    return max(deadline - time.monotonic(), 1e-9) if deadline < np.inf else None
