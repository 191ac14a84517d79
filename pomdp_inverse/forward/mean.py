"""The mean counts over very many schedules, in closed form."""

import math

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP


def count_within(pomdp: POMDP, budget: int | None) -> int:
    """How many schedules take an action other than the idle one at most `budget` times."""
    horizon, others = pomdp.horizon, len(pomdp.actions) - 1
    if budget is None:
        return int((others + 1) ** horizon)
    return sum(math.comb(horizon, tests) * others**tests for tests in range(min(budget, horizon) + 1))


def mean_counts(pomdp: POMDP, belief: Floats, budget: int | None = None) -> Floats:
    """The mean counts [term, epoch] over all schedules, or over those within a budget of tests.

    They are the counts of the random policy that draws a schedule uniformly, one action at a time.
    """
    chances = _action_chances(pomdp, budget)
    spends = np.arange(len(pomdp.actions)) != pomdp.idle
    mass = np.zeros((chances.shape[1], len(belief)))  # [tests left, state]
    mass[-1] = belief
    counts = np.empty(pomdp.rewards.shape)
    for t in range(pomdp.horizon):
        split = chances[t].T[:, :, None] * mass  # [action, tests left, state]
        counts[:, t] = (split @ pomdp.incidence(t)).sum(axis=(0, 1))
        moved = split @ pomdp.moves(t)
        # With no budget there is one row, which rolls onto itself. With one, no test is taken from row 0.
        mass = moved[pomdp.idle] + np.roll(moved[spends].sum(axis=0), -1, axis=0)
    return counts


def _action_chances(pomdp: POMDP, budget: int | None) -> Floats:
    """[epoch, tests left, action]: each action's share of the ways to finish the schedule."""
    horizon, n_actions = pomdp.horizon, len(pomdp.actions)
    if budget is None:
        return np.full((horizon, 1, n_actions), 1 / n_actions)
    chances = np.empty((horizon, min(budget, horizon) + 1, n_actions))
    log_ways = np.zeros(chances.shape[1])
    for t in reversed(range(horizon)):
        after = np.tile(np.concatenate([[-np.inf], log_ways[:-1]])[:, None], n_actions)
        after[:, pomdp.idle] = log_ways
        log_ways = np.logaddexp.reduce(after, axis=1)
        weights = np.exp(after - after.max(axis=1, keepdims=True))
        chances[t] = weights / weights.sum(axis=1, keepdims=True)
    return chances
