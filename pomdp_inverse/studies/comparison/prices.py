"""The price that one policy implies: where its regret is least, counted in the model's unit or in the priced term."""

import time
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pomdp_inverse.forward.evaluation import Evaluation, evaluate, optimize
from pomdp_inverse.forward.frontier import Frontier
from pomdp_inverse.inverse.objectives import MinRegret
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.rivals import Query, Rivals, SeparationOracle
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.core import InverseDefaults

_MOST_SEARCHES = 100
_SAME = 1e-6  # of the term's range: a narrower interval is one price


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
    evaluation: Evaluation, term: str, curve: Frontier, direction: float, leeway: float, round_off: Floats
) -> Implication:
    """A policy that is not among the rivals can lie beyond their frontier. It has no regret there.

    Args:
        round_off: How little regret counts as none, at each of the frontier's prices.
    """
    prices, sign = curve.prices, evaluation.pomdp.sign
    distances = sign * (evaluation.value + prices * evaluation.expected[term] - curve.best_values())
    distances = np.where(np.abs(distances) > round_off, distances, 0.0)
    least, bounds = max(float(distances.min()), 0.0), (prices[0], prices[-1])
    near = np.flatnonzero(distances <= least * (1 + leeway))
    low, high = (
        _crossing(prices, distances, end, step, least * (1 + leeway)) for end, step in ((near[0], -1), (near[-1], 1))
    )
    if least:
        cost, at_equal_value = _middle(prices[distances <= least + round_off], bounds), np.nan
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


def against_reacting(
    against_schedules: Implication,
    term: str,
    belief: Floats,
    rivals: Rivals,
    direction: float,
    leeway: float,
    deadline: float,
) -> tuple[Implication, float | None]:
    """By an inverse program, since these rivals' frontier is too long to list.

    Returns:
        The implication; and None if it is proven, or else the most by which its regret may be understated.
    """
    evaluation = against_schedules.evaluation
    pomdp = replace(evaluation.pomdp.with_per({term: "one"}), defaults=InverseDefaults())
    bounds = pomdp.term(term).bounds
    program = InverseProgram(pomdp, evaluation.policy, belief, unknown=[term], rivals=rivals)
    result = program.solve(MinRegret(leeway), ranges="exact", time_limit=_seconds_until(share_of_time(deadline, 1.5)))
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
            ends = program.solve(MinRegret(0), ranges="exact", time_limit=_seconds_until(deadline)).ranges
            if len(ends) and ends["exact"].all() and np.ptp(ends[["low", "high"]].to_numpy()) > _SAME * np.ptp(bounds):
                cost = _middle(ends[["low", "high"]].to_numpy()[0], bounds)
        low, high = -np.inf if low <= bounds[0] else float(low), np.inf if high >= bounds[1] else float(high)
        implied = replace(implied, cost=cost, low=low, high=high, regret=regret)
    priced = pomdp.with_values({term: bounds[1] if np.isnan(implied.cost) else implied.cost})
    best = optimize(priced, belief, adaptive=True, time_limit=_seconds_until(share_of_time(deadline, 2)))
    assert best.bound is not None
    if not is_proven:
        regret_bound = pomdp.sign * (evaluate(priced, evaluation.policy, belief).value - best.bound)
        return replace(implied, best=best.policy), max(regret_bound - implied.regret, 0.0)
    at_equal_value = implied.cost
    if implied.regret and not np.isnan(implied.cost):
        (oracle,) = program.rival_rows.oracles.values()
        far = bounds[1] if (np.sign(implied.cost) or direction) > 0 else bounds[0]
        at_equal_value = _slope_at_equal_value(oracle, implied.cost, far, result.precision, deadline)
    return replace(implied, best=best.policy, cost_at_equal_value=at_equal_value), None


def _slope_at_equal_value(
    oracle: SeparationOracle, near: float, far: float, precision: float, deadline: float
) -> float:
    """Narrow down the two best rivals whose values lie on either side of the policy's. NaN if a search is cut short."""
    decision = oracle.decision

    def best_at(price: float) -> Floats:
        """The best rival's gap, as (slope, level)."""
        rewards = decision.unknowns.rewards(np.array([price]))
        found = oracle.separate(Query(rewards, tolerance=precision / 10, deadline=deadline))
        lines = np.vstack([decision.gap_forms(list(found.rivals)), [0.0, 0.0]])
        best = lines[(lines @ [price, 1]).argmin()]
        is_exact = best @ [price, 1] - found.bound <= precision + 1e-8 * abs(price * best[0])
        return np.asarray(best if is_exact else np.nan * best)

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
