"""The exact frontier: every schedule that is the best at some value of one term."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.enumeration import all_schedules, as_schedule
from pomdp_inverse.forward.evaluation import checked_sizes, value_scale
from pomdp_inverse.forward.search import search_schedules
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.schedules import Schedule

_ROUND_OFF = 1e-12  # of the values compared


@dataclass(frozen=True, eq=False)
class Frontier:
    """Schedule k is the best from `prices[k]` to `prices[k + 1]`, and is worth `values[k] + price * counts[k]`."""

    schedules: tuple[Schedule, ...]
    values: Floats
    counts: Floats
    prices: Floats
    shortfall: float  # the most by which a search that reached its limit may have missed

    def best_values(self) -> Floats:
        """The best value at each of `prices`."""
        owner = np.minimum(np.arange(len(self.prices)), len(self.values) - 1)
        return np.asarray(self.values[owner] + self.prices * self.counts[owner])


def find_frontier(pomdp: POMDP, term: str, beliefs: Floats, arithmetic: str = EXACT) -> Frontier:
    """The frontier as `term` runs through its bounds, for the mean over `beliefs` [belief, state].

    Where two schedules' values cross, either a third is better there or they are neighbours (Eisner and
    Severance's method). That takes two searches per schedule found.
    """
    pomdp.require_bounds(term)
    low, high = pomdp.term(term).bounds
    if not np.isfinite([low, high]).all():
        raise InputError(f"The frontier is traced between the bounds of {term}. Give it finite ones.")
    checked_sizes(pomdp, pomdp.with_values({term: max(abs(low), abs(high))}).rewards)  # refuses an overflow
    free, index, count = pomdp.with_values({term: 0}), pomdp.term_names.index(term), counter(arithmetic)

    def lines(schedules: Ints) -> Floats:  # [schedule, 2]: the cost is lines[0] + price * lines[1]
        counts = np.mean([count(pomdp, belief, schedules) for belief in beliefs], axis=0)
        return pomdp.sign * np.stack([np.tensordot(counts, free.rewards), counts[:, index].sum(axis=1)], axis=1)

    belief = beliefs.mean(axis=0)
    tolerance = _ROUND_OFF * value_scale(free, belief, free.rewards)
    base, slope = free.stage_costs(free.rewards), free.stage_costs(np.eye(len(pomdp.terms))[:, [index] * pomdp.horizon])
    listed = None if arithmetic == EXACT else (everyone := all_schedules(pomdp), lines(everyone))
    shortfalls = []

    def best_at(price: float) -> tuple[Ints, Floats]:
        if listed is not None:
            best = int((listed[1] @ [1, price]).argmin())
            return listed[0][best], listed[1][best]
        found = search_schedules(pomdp, belief, base + price * slope, tolerance=tolerance / 10)
        assert found.schedule is not None  # nothing is excluded
        shortfalls.append(found.cost - found.bound)
        return found.schedule, lines(found.schedule[None])[0]

    settled, ahead, prices = [best_at(low)], [best_at(high)], [low]
    while ahead:
        left, right = settled[-1][1], ahead[-1][1]
        margin = tolerance + _ROUND_OFF * max(abs(prices[-1]), tolerance) * abs(left[1])
        if (left - right) @ [1, high] <= margin:
            ahead.pop()  # the right one is never better
            continue
        price = float(np.clip((right[0] - left[0]) / (left[1] - right[1]), prices[-1], high))
        middle = best_at(price)
        if (left - middle[1]) @ [1, price] > tolerance + _ROUND_OFF * abs(price * left[1]):
            ahead.append(middle)
        elif (right - left) @ [1, prices[-1]] <= margin:
            settled[-1] = ahead.pop()  # the left one only ties, at a single price
        else:
            settled.append(ahead.pop())
            prices.append(price)
    values, counts = pomdp.sign * np.array([line for _, line in settled]).T
    schedules = tuple(as_schedule(pomdp, row) for row, _ in settled)
    return Frontier(schedules, values, counts, np.array([*prices, high]), max(shortfalls, default=0.0))
