"""The decisions of someone who sees the state: a table's counts and values, and the best table.

That is the whole answer in an MDP, and a bound in a POMDP. A finite horizon is solved by backward induction, and an
infinite one by policy iteration.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from pomdp_inverse import activity, round_off
from pomdp_inverse.forward.stationary import table_chain
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.table import Table

_MOST_ROUNDS = 1_000
_FEW_STATES = 400  # with more, differences far below the largest value are not chased
_LOOK_AHEAD = 0.2  # sweeps of value iteration after each evaluation, per square root of the number of states
_durations: "WeakKeyDictionary[POMDP, float]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class BestTable:
    choices: Ints  # [epoch, state]
    costs: Floats  # [state]: its cost from the first epoch on; for a long-run average, that average
    gains: Floats  # [state]: the most that another action gains in one step

    def floor(self, pomdp: POMDP) -> Floats:
        """[state]: no policy costs less."""
        return self.costs - float(self.gains.max()) * duration(pomdp)


def greatest_sum(pomdp: POMDP, amounts: Floats) -> Floats:
    """[state]: the most that any policy can collect of some `amounts` [action or 1, state] in an infinite horizon."""
    costs = -np.broadcast_to(amounts, (1, len(pomdp.actions), len(pomdp.states)))
    return np.asarray(-best_table(pomdp, costs).floor(pomdp))


def best_table(
    pomdp: POMDP, costs: Floats, start: Ints | None = None, tolerance: float = 0.0, deadline: float = np.inf
) -> BestTable:
    """The table of least cost in all states, under `costs` [epoch, action, state]. Ties go to the idle or first action.

    Args:
        start: The actions [state] that policy iteration starts from.
        tolerance: How far above its `floor` it may stop. With any, it keeps its first actions wherever they tie.
    """
    costs = with_bars(pomdp, costs)
    if pomdp.timeline.is_endless:
        return _by_policy_iteration(pomdp, costs[0], start, tolerance, deadline)
    to_go, choices = np.zeros(len(pomdp.states)), np.empty((pomdp.horizon, len(pomdp.states)), dtype=np.intp)
    for epoch in reversed(range(pomdp.horizon)):
        by_action = costs[epoch] + pomdp.dynamics.ahead(epoch, to_go)
        to_go = by_action.min(axis=0)
        choices[epoch] = np.where(by_action[pomdp.idle] == to_go, pomdp.idle, by_action.argmin(axis=0))
    return BestTable(choices, to_go, 0 * to_go)


def with_bars(pomdp: POMDP, costs: Floats) -> Floats:
    """The `costs` [..., action, state], made infinite where an action is barred."""
    return costs if pomdp.dynamics.barred is None else np.where(pomdp.dynamics.barred, np.inf, costs)


def first_allowed(pomdp: POMDP) -> Ints:
    """[state]: the idle action, or the first one that is not barred."""
    barred = pomdp.dynamics.barred
    if barred is None:
        return np.full(len(pomdp.states), pomdp.idle)
    return np.where(barred[pomdp.idle], barred.argmin(axis=0), pomdp.idle)


def _by_policy_iteration(
    pomdp: POMDP, costs: Floats, start: Ints | None, tolerance: float, deadline: float
) -> BestTable:
    """If no action gains more than d in one step, no policy gains more than d in each of its epochs."""
    states, carried, dynamics = np.arange(len(pomdp.states)), pomdp._carried, pomdp.dynamics
    sweeps = 0 if pomdp.average else int(_LOOK_AHEAD * np.sqrt(len(states)))
    table, tried = first_allowed(pomdp) if start is None else start, set[int]()
    while True:
        values, gain = table_chain(pomdp, table).chain.values(costs[table, states])
        by_action = costs + carried * dynamics.ahead(0, values)
        gains = by_action[table, states] - by_action.min(axis=0)
        sizes = np.abs(costs[table, states]) + np.abs(values) + np.abs(gain)
        noise = round_off.FORWARD * (sizes + sizes.max() / 100 * (len(states) > _FEW_STATES))
        is_best = (gains <= noise).all() or (tolerance > 0 and gains.max() * duration(pomdp) <= tolerance)
        tried.add(hash(table.tobytes()))
        following = table
        if not is_best and len(tried) < _MOST_ROUNDS and time.monotonic() < deadline:
            activity.report("Policy iteration: round {:,}", len(tried))
            following = np.where(gains > noise, by_action.argmin(axis=0), table)
            # Looking further ahead costs far less than an evaluation, and saves many in a large model.
            for _ in range(sweeps):
                by_action = costs + carried * dynamics.ahead(0, by_action.min(axis=0))
            ahead = np.where(
                by_action[following, states] - by_action.min(axis=0) > noise, by_action.argmin(axis=0), following
            )
            following = following if hash(ahead.tobytes()) in tried else ahead
        if hash(following.tobytes()) in tried:  # which round-off can cause, too
            if is_best and not tolerance:  # so that round-off does not choose among ties
                ties = by_action <= by_action[table, states] + noise / 4
                table = np.where(ties[pomdp.idle], pomdp.idle, ties.argmax(axis=0))
            return BestTable(table[None], values * (not pomdp.average) + gain, gains)
        table = following


def duration(pomdp: POMDP) -> float:
    """The most epochs that a value adds up: the horizon, or their greatest expected discounted number; 1 in a mean."""
    if not pomdp.timeline.is_endless or pomdp.average:
        return pomdp.horizon
    if pomdp.discount < 1:
        return 1 / (1 - pomdp.discount)
    if pomdp not in _durations:
        longest = best_table(pomdp, -np.ones((1, len(pomdp.actions), len(pomdp.states))))
        _durations[pomdp] = -float(longest.costs.min())
    return _durations[pomdp]


def visible_bounds(pomdp: POMDP, costs: Floats) -> tuple[Floats, Floats]:
    """The least and greatest cost to go [epoch + 1, state]. Over an infinite horizon they are [1, state]."""
    if pomdp.timeline.is_endless:
        return least_to_go(pomdp, costs), -least_to_go(pomdp, -costs)
    signed = np.stack([with_bars(pomdp, costs), with_bars(pomdp, -costs)], axis=-1)  # greatest is minus least opposite
    to_go, dynamics = np.zeros((pomdp.horizon + 1, len(pomdp.states), 2)), pomdp.dynamics
    moves = pomdp.all_moves if dynamics.is_small else None
    for epoch in reversed(range(pomdp.horizon)):
        stage = signed[epoch]
        stage += dynamics.ahead(epoch, to_go[epoch + 1]) if moves is None else moves[epoch] @ to_go[epoch + 1]
        np.minimum.reduce(stage, out=to_go[epoch])
    return to_go[:, :, 0].copy(), -to_go[:, :, 1]


def least_to_go(pomdp: POMDP, costs: Floats) -> Floats:
    """The first of the `visible_bounds`. Over an infinite horizon, that saves a policy iteration."""
    if pomdp.timeline.is_endless:
        return best_table(pomdp, costs).floor(pomdp)[None]
    return visible_bounds(pomdp, costs)[0]


def costs_ahead(pomdp: POMDP, epoch: int, to_go: Floats) -> Floats:
    """[action, state]: the expected cost after an `epoch`, from a cost `to_go` with the axes of `visible_bounds`."""
    if pomdp.timeline.is_endless:
        return pomdp._carried * pomdp.dynamics.ahead(0, to_go[0])
    return pomdp.dynamics.ahead(epoch, to_go[epoch + 1])


def table_masses(pomdp: POMDP, belief: Floats, table: Table) -> Iterator[Floats]:
    """For each epoch of a finite horizon and the one after it, P(action, state)."""
    states, mass = np.arange(len(belief)), belief
    for epoch in range(pomdp.horizon + 1):
        placed = np.zeros((len(pomdp.actions), len(belief)))
        placed[table._at(min(epoch, pomdp.horizon - 1)), states] = mass
        yield placed
        mass = placed.ravel() @ pomdp.dynamics.sparse_moves(min(epoch, pomdp.horizon - 1))


def table_costs(pomdp: POMDP, table: Table, costs: Floats) -> Floats:
    """[state]: the cost from the first epoch on. For a long-run average, it is the relative cost."""
    states, to_go = np.arange(len(pomdp.states)), np.zeros(len(pomdp.states))
    if pomdp.timeline.is_endless:
        return table_chain(pomdp, table._at(0)).chain.values(costs[0, table._at(0), states])[0]
    for epoch in reversed(range(pomdp.horizon)):
        to_go = (costs[epoch] + pomdp.dynamics.ahead(epoch, to_go))[table._at(epoch), states]
    return to_go
