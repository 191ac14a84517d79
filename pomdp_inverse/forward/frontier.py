"""The exact frontier: every schedule that is the best at some value of one term."""

import heapq
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT, counter, policy_counts
from pomdp_inverse.forward.enumeration import as_schedule
from pomdp_inverse.forward.evaluation import checked_sizes, value_scale
from pomdp_inverse.forward.search import MAX_WORK, Found
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.solvers.hull import Budget

_ROUND_OFF = 1e-12  # of the values compared
_MAX_WORK = 4 * MAX_WORK  # for all the searches together
_MOST_SEARCHES = 20_000
_ENTRIES_AT_ONCE = 2_000_000

# Finds the best schedule, given rewards [term, epoch], a tolerance, a budget and perhaps a schedule to beat.
Searcher = Callable[[Floats, float, Budget, Found | None], Found]


@dataclass(frozen=True, eq=False)
class Frontier:
    """Schedule k is the best from `prices[k]` to `prices[k + 1]`, and is worth `values[k] + price * counts[k]`."""

    schedules: tuple[Policy, ...]
    values: Floats
    counts: Floats
    prices: Floats
    shortfall: float  # the most by which a schedule that was missed at a limit may be better, at any price

    def best_values(self) -> Floats:
        """The best value at each of `prices`."""
        owner = np.minimum(np.arange(len(self.prices)), len(self.values) - 1)
        return np.asarray(self.values[owner] + self.prices * self.counts[owner])


@dataclass(frozen=True, eq=False)
class _Point:
    """The best schedule that was found at one price. Its cost at any price is level + price x slope."""

    price: float
    schedule: Ints | Policy
    level: float
    slope: float
    doubt: float  # how much cheaper another may be at this price

    def cost(self, price: float) -> float:
        return self.level + price * self.slope


@dataclass(frozen=True, eq=False)
class _Interval:
    """The prices between two points."""

    left: _Point
    right: _Point
    hidden: float  # the most by which another schedule may beat both there
    crossing: float | None  # where their costs meet, unless that is at an end

    def __lt__(self, other: "_Interval") -> bool:
        return self.hidden > other.hidden  # for a heap that gives the worst first


def find_frontier(
    pomdp: POMDP,
    term: str,
    beliefs: Floats,
    among: Ints | list[Policy] | Searcher,
    arithmetic: str = EXACT,
    deadline: float = np.inf,
) -> Frontier:
    """The frontier as `term` runs through its bounds, for the mean over `beliefs` [belief, state].

    Where two schedules' values cross, either a third is better there or they are neighbours (Eisner and Severance's
    method). That takes two searches per schedule found. The crossing that could hide the most comes first, so that
    stopping at a limit leaves the least in doubt.

    Args:
        among: The schedules, as an array [schedule, epoch] or as a search for the best of them; or a list of policies.
    """
    pomdp.require_bounds(term)
    low, high = pomdp.term(term).bounds
    if not np.isfinite([low, high]).all():
        raise InputError(f"The frontier is traced between the bounds of {term}. Give it finite ones.")
    checked_sizes(pomdp, pomdp.with_values({term: max(abs(low), abs(high))}).rewards)  # refuses an overflow
    solver = _PriceSolver(pomdp, term, beliefs, among, arithmetic, Budget(_MAX_WORK, deadline))
    points, shortfall = [solver.best_at(low, None), solver.best_at(high, None)], 0.0
    waiting = [_between(points[0], points[1], solver)]
    while waiting:
        activity.report("Tracing the frontier: {:,} schedules so far", len(points))
        interval = heapq.heappop(waiting)
        left, right, price = interval.left, interval.right, interval.crossing
        if price is None or not solver.can_go_on:
            shortfall = max(shortfall, interval.hidden)
            continue
        middle = solver.best_at(price, left)
        if left.cost(price) - middle.cost(price) > solver.round_off(left, price):
            points.append(middle)
            heapq.heappush(waiting, _between(left, middle, solver))
            heapq.heappush(waiting, _between(middle, right, solver))
        else:
            shortfall = max(shortfall, left.doubt, middle.doubt, right.doubt)
    best, prices = _lower_envelope(points, low, high, solver)
    values, counts = pomdp.sign * np.array([(point.level, point.slope) for point in best]).T
    policies = (as_schedule(pomdp, p.schedule) if isinstance(p.schedule, np.ndarray) else p.schedule for p in best)
    return Frontier(tuple(policies), values, counts, prices, shortfall)


class _PriceSolver:
    """Finds the best schedule at any price of the term."""

    def __init__(
        self,
        pomdp: POMDP,
        term: str,
        beliefs: Floats,
        among: Ints | list[Policy] | Searcher,
        arithmetic: str,
        budget: Budget,
    ) -> None:
        self._free, self._index = pomdp.with_values({term: 0}), pomdp.term_names.index(term)
        self._beliefs, self._among, self._count, self._budget = beliefs, among, counter(arithmetic), budget
        self._tolerance = _ROUND_OFF * value_scale(self._free, beliefs.mean(axis=0), self._free.rewards)
        self._searches = 0
        if isinstance(among, np.ndarray):
            step = max(1, _ENTRIES_AT_ONCE // pomdp.rewards.size)
            self._listed = np.vstack([self._lines(among[first : first + step]) for first in range(0, len(among), step)])
        elif isinstance(among, list):
            self._listed = self._lines_of([policy_counts(pomdp, belief, among, arithmetic) for belief in beliefs])

    @property
    def can_go_on(self) -> bool:
        return self._budget.work > 0 and self._searches < _MOST_SEARCHES and time.monotonic() < self._budget.deadline

    def round_off(self, point: _Point, price: float) -> float:
        return self._tolerance + _ROUND_OFF * abs(price * point.slope)

    def best_at(self, price: float, to_beat: _Point | None) -> _Point:
        self._searches += 1
        if not callable(self._among):
            best = int((self._listed @ [1, price]).argmin())
            level, slope = self._listed[best].tolist()
            return _Point(price, self._among[best], level, slope, 0.0)
        rewards = self._free.rewards.copy()
        rewards[self._index] = price
        known = None
        if to_beat is not None and isinstance(to_beat.schedule, np.ndarray):
            known = Found(to_beat.schedule, to_beat.cost(price), -np.inf)
        found = self._among(rewards, self._tolerance / 10, self._budget, known)
        assert found.schedule is not None  # nothing is excluded
        if to_beat is not None and found.schedule is to_beat.schedule:
            level, slope = to_beat.level, to_beat.slope
        else:
            level, slope = self._lines(found.schedule[None])[0].tolist()
        return _Point(price, found.schedule, level, slope, found.cost - found.bound)

    def _lines(self, schedules: Ints) -> Floats:
        """[schedule, 2]: each one's level and slope."""
        return self._lines_of([self._count(self._free, belief, schedules) for belief in self._beliefs])

    def _lines_of(self, counts_by_belief: list[Floats]) -> Floats:
        free, counts = self._free, np.mean(counts_by_belief, axis=0)
        return free.sign * np.column_stack([np.tensordot(counts, free.rewards), counts[:, self._index].sum(axis=1)])


def _between(left: _Point, right: _Point, solver: _PriceSolver) -> _Interval:
    """The least cost is concave in the price, so between two points it lies above their chord."""
    doubt = max(left.doubt, right.doubt)
    lead_left = right.cost(left.price) - left.cost(left.price)
    lead_right = left.cost(right.price) - right.cost(right.price)
    if lead_left <= solver.round_off(left, left.price) or lead_right <= solver.round_off(right, right.price):
        return _Interval(left, right, doubt, None)
    share = lead_left / (lead_left + lead_right)
    return _Interval(left, right, doubt + share * lead_right, left.price + share * (right.price - left.price))


def _lower_envelope(points: list[_Point], low: float, high: float, solver: _PriceSolver) -> tuple[list[_Point], Floats]:
    """The schedules that are the best over more than a single price, in order, and the prices where they change."""
    best: list[_Point] = []
    starts: list[float] = []
    for point in sorted(points, key=lambda point: (-point.slope, point.level)):
        if best and point.cost(high) >= best[-1].cost(high) - solver.round_off(point, starts[-1]):
            continue
        while best and point.cost(starts[-1]) <= best[-1].cost(starts[-1]) + solver.round_off(point, starts[-1]):
            best.pop()
            starts.pop()
        starts.append(min(high, (point.level - best[-1].level) / (best[-1].slope - point.slope)) if best else low)
        best.append(point)
    return best, np.array([*starts, high])
