"""What each of several policies implies about the cost of a test, side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.display import Displayed, View
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.evaluation import Evaluation, evaluate, optimize, value_scale
from pomdp_inverse.forward.frontier import Frontier, find_frontier
from pomdp_inverse.inverse.objectives import MinRegret
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.inverse.solve.verdict import RELATIVE_PRECISION
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy, PolicyGraph
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike, InverseDefaults, PolicyLike
from pomdp_inverse.process.wording import describe_policy


@dataclass(frozen=True)
class Implication:
    """The cost at which a policy's regret is least, and the costs at which it is within 5% of that.

    Where those run into a bound of the term, that end is infinite, and `cost` is the other end.
    """

    evaluation: Evaluation
    cost: float
    low: float
    high: float
    regret: float
    best: Policy  # at `cost`


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """What `compare` found. Values leave out the term whose cost is implied.

    Attributes:
        pomdp: The process.
        term: That term.
        status: "optimal", or "unverified" if a search reached its limit.
        implications: What `table` shows, as an object for each policy.
        curve: What `frontier` shows, as arrays.
        shortfall: The most by which a regret may be understated.
    """

    pomdp: POMDP
    term: str
    status: str
    implications: Mapping[str, Implication]
    curve: Frontier
    shortfall: float = 0.0

    @property
    def table(self) -> pd.DataFrame:
        """One row per policy. `accepted` is how many of the term it accepts for one unit of value."""
        rows = {name: self._row(implied) for name, implied in self.implications.items()}
        for row in rows.values():
            row |= {f"expected_{name}": count for name, count in row.pop("expected").items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("schedule")

    @property
    def frontier(self) -> pd.DataFrame:
        """The schedules that are the best at some cost, from the cheapest cost to the dearest."""
        curve = self.curve
        return pd.DataFrame(
            {
                "value": curve.values,
                "count": curve.counts,
                "cost_from": curve.prices[:-1],
                "cost_to": curve.prices[1:],
                "description": [describe_policy(self.pomdp, schedule) for schedule in curve.schedules],
                "schedule": [str(schedule) for schedule in curve.schedules],
            }
        )

    def _row(self, implied: Implication) -> dict[str, Any]:
        return {
            "value": implied.evaluation.value,
            "implied_cost": implied.cost,
            "cost_low": implied.low,
            "cost_high": implied.high,
            "accepted": 1 / abs(implied.cost) if implied.cost else np.inf,
            "regret": implied.regret,
            "best_description": describe_policy(self.pomdp, implied.best),
            "best_schedule": str(implied.best),
            "expected": dict(implied.evaluation.expected),
        }

    def to_dict(self) -> dict[str, Any]:
        """The tables and the inputs as plain data, ready for JSON."""
        inputs = next(iter(self.implications.values())).evaluation.to_dict()
        return {
            "status": self.status,
            "term": self.term,
            "schedules": {
                name: {key: finite(v) if isinstance(v, float) else v for key, v in self._row(implied).items()}
                for name, implied in self.implications.items()
            },
            "frontier": self.frontier.to_dict("records"),
            **{key: inputs[key] for key in ("model", "arithmetic", "beliefs")},
        }

    def __repr__(self) -> str:
        return str(self)

    def _view(self) -> View:
        heading = (
            f"The cost of {self.term} that each policy implies in {self.pomdp.name}, {self.pomdp.timeline.label}: the "
            f"one at which its regret is least. From cost_low to cost_high it is within {MinRegret.leeway:.0%} of that."
        )
        doubt = f"A search reached its limit, so a regret may be understated by up to {self.shortfall:.3g}."
        table = self.table[["value", "implied_cost", "cost_low", "cost_high", "regret"]]
        return View([heading], {"": table}, [] if self.status == "optimal" else [doubt])


def compare(
    pomdp: POMDP,
    schedules: Iterable[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    belief: BeliefsLike = None,
    *,
    term: str | None = None,
    arithmetic: str = EXACT,
) -> Comparison:
    """Find the cost of one term that each policy implies, with every other reward at its known value.

    That is the cost at which the policy's regret is least. A schedule's regret is its distance from the exact
    frontier, so one frontier serves them all. A policy that reacts is held against all policies that react.

    Args:
        pomdp: The process.
        schedules: The policies, in a list or by name. By default, the model's named schedules.
        belief: The start belief. Of several, the mean is taken.
        term: The term whose cost is implied. By default, the model's `implied_cost`.
        arithmetic: "exact", or the dissertation's "buch-recursion" or "buch-example".

    Returns:
        Each policy's implied cost and regret, and the frontier.

    Raises:
        InputError: If there is no policy or no such term, or another term has no known value.
    """
    term = _cost_term(pomdp, term)
    if not isinstance(schedules, Mapping):
        given = pomdp.named_schedules if schedules is None else [schedules] if isinstance(schedules, str) else schedules
        schedules = {(policy := pomdp.policy(item)).name or str(policy): policy for item in given}
    if not schedules:
        raise InputError("There are no schedules to compare. Give some, or name some in the model file.")
    free, beliefs = pomdp.with_values({term: 0}), np.array(list(pomdp.beliefs(belief).values()))
    evaluations = {name: evaluate(free, policy, belief, arithmetic=arithmetic) for name, policy in schedules.items()}
    curve = find_frontier(pomdp, term, beliefs, arithmetic)
    scale = value_scale(free, beliefs, free.rewards) or 1.0
    implications, shortfall = {}, curve.shortfall
    for name, found in evaluations.items():
        if isinstance(found.policy, PolicyGraph):
            implications[name], missed = _implication_against_reacting(found, term, beliefs.mean(axis=0))
            shortfall = max(shortfall, missed)
        else:
            implications[name] = _implication(found, term, curve, 1e-12 * scale)
    status = "optimal" if shortfall <= RELATIVE_PRECISION * scale else "unverified"
    return Comparison(pomdp, term, status, implications, curve, shortfall)


def _cost_term(pomdp: POMDP, term: str | None) -> str:
    name = term or pomdp.defaults.implied_cost
    if name is None and len(pomdp.defaults.unknown or ()) == 1:
        name = (pomdp.defaults.unknown or ())[0]
    if name is None:
        raise InputError('Say which term\'s cost to imply: `term="TERM"`, or inverse.implied_cost in the model file.')
    return pomdp.term(name).name


def _implication(evaluation: Evaluation, term: str, curve: Frontier, round_off: float) -> Implication:
    prices, sign = curve.prices, evaluation.pomdp.sign
    regrets = sign * (evaluation.value + prices * evaluation.expected[term] - curve.best_values())
    regrets = np.where(regrets > round_off * (1 + np.abs(prices)), regrets, 0.0)
    least = float(regrets.min())
    near = np.flatnonzero(regrets <= least * (1 + MinRegret.leeway))
    low, high = (_crossing(prices, regrets, end, step, least) for end, step in ((near[0], -1), (near[-1], 1)))
    flat = prices[regrets <= least + round_off]
    if np.isfinite([low, high]).all() or (least > 0 and prices[0] < flat[0] and flat[-1] < prices[-1]):
        cost = float(flat[0] + flat[-1]) / 2
    else:
        cost = low if np.isfinite(low) else high if np.isfinite(high) else np.nan
    owner = int(np.clip(np.searchsorted(prices, cost, "right") - 1, 0, len(curve.schedules) - 1))
    return Implication(evaluation, cost, low, high, least, curve.schedules[owner])


def _implication_against_reacting(evaluation: Evaluation, term: str, belief: Floats) -> tuple[Implication, float]:
    """By an inverse program, since these rivals' frontier is too long to list. Also what a search may have missed."""
    pomdp = replace(evaluation.pomdp.with_per({term: "one"}), defaults=InverseDefaults())
    program = InverseProgram(pomdp, evaluation.policy, belief, unknown=[term])
    result = program.solve(MinRegret(), ranges="none")
    if result.objective is None or result.regret_bound is None:
        raise InputError(f"The cost of {term} could not be implied. {result.message}")
    bounds, cost = pomdp.term(term).bounds, program.reward(term).value
    low, high = program.ranges(tighten=True).iloc[0][["low", "high"]] if result.status == "optimal" else bounds
    low, high = -np.inf if low <= bounds[0] else float(low), np.inf if high >= bounds[1] else float(high)
    regret = result.objective if result.objective > result.precision else 0.0
    if not np.isfinite([low, high]).all() and (not regret or cost in bounds):
        cost = low if np.isfinite(low) else high if np.isfinite(high) else np.nan
    elif not regret:
        cost = (low + high) / 2
    best = optimize(pomdp.with_values({term: bounds[1] if np.isnan(cost) else cost}), belief, adaptive=True).policy
    missed = 0.0 if result.status == "optimal" else result.regret_bound - result.objective
    return Implication(evaluation, cost, low, high, regret, best), missed


def _crossing(prices: Floats, regrets: Floats, inside: int, step: int, least: float) -> float:
    """Where the regret, which is linear between prices, leaves the near-least band."""
    if not 0 <= inside + step < len(prices):
        return step * np.inf
    pair = [inside, inside + step]
    return float(np.interp(least * (1 + MinRegret.leeway), regrets[pair], prices[pair]))
