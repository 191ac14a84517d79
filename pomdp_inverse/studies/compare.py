"""What each of several policies implies about the cost of a test, side by side."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.display import Displayed, View
from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.evaluation import Evaluation, deadline_after, evaluate, optimize, value_scale
from pomdp_inverse.forward.frontier import Frontier, find_frontier
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.objectives import MinRegret
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.record import finite
from pomdp_inverse.inverse.rivals import All, Rivals, RivalsLike, default_rivals, resolve_rivals
from pomdp_inverse.inverse.solve.verdict import RELATIVE_PRECISION
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy, PolicyGraph
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike, InverseDefaults, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns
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
        rivals: What the policies were held against, in words.
        shortfall: The most by which a regret may be understated.
    """

    pomdp: POMDP
    term: str
    status: str
    implications: Mapping[str, Implication]
    curve: Frontier
    rivals: str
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
            "rivals": self.rivals,
            "shortfall": self.shortfall,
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
    rivals: RivalsLike | None = None,
    time_limit: float | None = None,
    arithmetic: str = EXACT,
) -> Comparison:
    """Find the cost of one term that each policy implies, with every other reward at its known value.

    That is the cost at which the policy's regret is least. A schedule's regret is its distance from the exact
    frontier, so one frontier serves them all.

    Args:
        pomdp: The process.
        schedules: The policies, in a list or by name. By default, the model's named schedules.
        belief: The start belief. Of several, the mean is taken.
        term: The term whose cost is implied. By default, the model's `implied_cost`.
        rivals: What each policy is held against, as in `InverseProgram`. By default all schedules for a schedule, and
            all policies that react for one that reacts. The frontier is that of the rivals, or else of all schedules.
        time_limit: In seconds. The result is "unverified" if that cuts a search short.
        arithmetic: "exact", or the dissertation's "buch-recursion" or "buch-example".

    Returns:
        Each policy's implied cost and regret, and the frontier.

    Raises:
        InputError: If there is no policy or no such term, or another term has no known value.
    """
    term, deadline = _cost_term(pomdp, term), deadline_after(time_limit)
    if not isinstance(schedules, Mapping):
        given = pomdp.named_schedules if schedules is None else [schedules] if isinstance(schedules, str) else schedules
        schedules = {(policy := pomdp.policy(item)).name or str(policy): policy for item in given}
    if not schedules:
        raise InputError("There are no schedules to compare. Give some, or name some in the model file.")
    free, beliefs = pomdp.with_values({term: 0}), np.array(list(pomdp.beliefs(belief).values()))
    evaluations = {name: evaluate(free, policy, belief, arithmetic=arithmetic) for name, policy in schedules.items()}
    mean_belief, chosen = beliefs.mean(axis=0), None if rivals is None else resolve_rivals(rivals, pomdp)
    unknowns = Unknowns(free, [term])
    decisions = {name: Decision(name, unknowns, mean_belief, e.policy, arithmetic) for name, e in evaluations.items()}
    against_reacting = [name for name, decision in decisions.items() if _meets_reacting_rivals(decision, chosen)]
    among = (chosen or All())._for_frontier(next(iter(decisions.values())))
    curve = find_frontier(pomdp, term, beliefs, among, arithmetic, _share(deadline, 2 if against_reacting else 1))
    scale = value_scale(free, beliefs, free.rewards) or 1.0
    implications = {name: _implication(found, term, curve, 1e-12 * scale) for name, found in evaluations.items()}
    shortfall, is_proven = curve.shortfall, curve.shortfall <= RELATIVE_PRECISION * scale
    for done, name in enumerate(against_reacting):
        until = _share(deadline, len(against_reacting) - done)
        implications[name], missed = _against_reacting(implications[name], term, mean_belief, chosen, until)
        shortfall, is_proven = max(shortfall, missed or 0.0), is_proven and missed is None
    description = (chosen or default_rivals(decisions.values())).description
    return Comparison(
        pomdp, term, "optimal" if is_proven else "unverified", implications, curve, description, shortfall
    )


def _meets_reacting_rivals(decision: Decision, chosen: Rivals | None) -> bool:
    if chosen is None:
        return isinstance(decision.designated, PolicyGraph)
    return chosen.depends_on_policy is not False and chosen.oracle(decision).reacts


def _share(deadline: float, parts: float) -> float:
    """The deadline of the first of so many equal parts of the time that is left."""
    return time.monotonic() + (deadline - time.monotonic()) / parts


def _seconds_until(deadline: float) -> float | None:
    return max(deadline - time.monotonic(), 1e-9) if deadline < np.inf else None


def _cost_term(pomdp: POMDP, term: str | None) -> str:
    name = term or pomdp.defaults.implied_cost
    if name is None and len(pomdp.defaults.unknown or ()) == 1:
        name = (pomdp.defaults.unknown or ())[0]
    if name is None:
        raise InputError('Say which term\'s cost to imply: `term="TERM"`, or inverse.implied_cost in the model file.')
    return pomdp.term(name).name


def _implication(evaluation: Evaluation, term: str, curve: Frontier, round_off: float) -> Implication:
    """A policy that is not among the rivals can lie beyond their frontier. It has no regret there."""
    prices, sign = curve.prices, evaluation.pomdp.sign
    distances = sign * (evaluation.value + prices * evaluation.expected[term] - curve.best_values())
    distances = np.where(np.abs(distances) > round_off * (1 + np.abs(prices)), distances, 0.0)
    least = max(float(distances.min()), 0.0)
    near = np.flatnonzero(distances <= least * (1 + MinRegret.leeway))
    low, high = (_crossing(prices, distances, end, step, least) for end, step in ((near[0], -1), (near[-1], 1)))
    flat = prices[distances <= least + round_off] if least else np.array([low, high])
    cost = _representative(low, high, float(flat[0]), float(flat[-1]), (prices[0], prices[-1]))
    owner = int(np.clip(np.searchsorted(prices, cost, "right") - 1, 0, len(curve.schedules) - 1))
    return Implication(evaluation, cost, low, high, least, curve.schedules[owner])


def _representative(low: float, high: float, first: float, last: float, bounds: tuple[float, float]) -> float:
    """One cost for a band from `low` to `high`, within which the regret is least from `first` to `last`."""
    if np.isfinite([low, high]).all() or (bounds[0] < first and last < bounds[1]):
        return (first + last) / 2
    return low if np.isfinite(low) else high if np.isfinite(high) else np.nan


def _against_reacting(
    against_schedules: Implication, term: str, belief: Floats, rivals: Rivals | None, deadline: float
) -> tuple[Implication, float | None]:
    """By an inverse program, since these rivals' frontier is too long to list.

    Returns:
        The implication; and None if it is proven, or else the most by which its regret may be understated.
    """
    evaluation = against_schedules.evaluation
    pomdp = replace(evaluation.pomdp.with_per({term: "one"}), defaults=InverseDefaults())
    bounds = pomdp.term(term).bounds
    program = InverseProgram(pomdp, evaluation.policy, belief, unknown=[term], rivals=rivals)
    result = program.solve(MinRegret(), ranges="exact", time_limit=_seconds_until(_share(deadline, 1.25)))
    is_proven = result.status == "optimal" and len(result.ranges) > 0 and bool(result.ranges["exact"].all())
    implied = against_schedules  # whose regret is a lower bound, if time ran out before a first answer
    if result.objective is not None:
        low, high = result.ranges.iloc[0][["low", "high"]] if len(result.ranges) else bounds
        low, high = -np.inf if low <= bounds[0] else float(low), np.inf if high >= bounds[1] else float(high)
        regret, cost = result.objective if result.objective > result.precision else 0.0, program.reward(term).value
        first, last = (cost, cost) if regret or result.status != "optimal" else (low, high)
        implied = replace(
            implied, cost=_representative(low, high, first, last, bounds), low=low, high=high, regret=regret
        )
    priced = pomdp.with_values({term: bounds[1] if np.isnan(implied.cost) else implied.cost})
    best = optimize(priced, belief, adaptive=True, time_limit=_seconds_until(deadline))
    assert best.bound is not None
    regret_bound = pomdp.sign * (evaluate(priced, evaluation.policy, belief).value - best.bound)
    return replace(implied, best=best.policy), None if is_proven else max(regret_bound - implied.regret, 0.0)


def _crossing(prices: Floats, regrets: Floats, inside: int, step: int, least: float) -> float:
    """Where the regret, which is linear between prices, leaves the near-least band."""
    if not 0 <= inside + step < len(prices):
        return step * np.inf
    pair = [inside, inside + step]
    return float(np.interp(least * (1 + MinRegret.leeway), regrets[pair], prices[pair]))
