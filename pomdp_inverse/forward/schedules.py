"""Schedules as arrays [schedule, epoch] of action indices: listing them, and their exact counts and values."""

import math

import numpy as np

from pomdp_inverse.errors import InputError, LimitError, check_array
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.policies import Schedule
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import require_no_barred_actions

MAX_ENUMERATED = 2**18
_ENTRIES_AT_ONCE = 2_000_000
_FEW_SCHEDULES = 250  # for so few, finding the parts that they share takes longer than it saves


def require_finite(pomdp: POMDP, what: str) -> None:
    """Refuse a set of schedules that has no end, or whose members could take a barred action."""
    require_no_barred_actions(pomdp, "A schedule")
    if pomdp.timeline.is_endless:
        raise InputError(
            f"Over an infinite horizon, {what} never run out. Take closed-loop policies or a list of policies instead, "
            "or give a finite horizon."
        )


def count_schedules(pomdp: POMDP, budget: int | None = None) -> int:
    """How many there are; or how many take an action other than the idle one at most `budget` times."""
    horizon, others = pomdp.horizon, len(pomdp.actions) - 1
    if budget is None:
        return int((others + 1) ** horizon)
    return sum(math.comb(horizon, tests) * others**tests for tests in range(min(budget, horizon) + 1))


def all_schedules(pomdp: POMDP) -> Ints:
    """Every schedule, with the last epoch's action changing fastest."""
    n_actions, horizon = len(pomdp.actions), pomdp.horizon
    require_finite(pomdp, "the schedules")
    if count_schedules(pomdp) > MAX_ENUMERATED:
        raise LimitError(
            f"{pomdp.name} at {pomdp.timeline.label} has {n_actions}^{horizon} schedules, too many to "
            f"enumerate (the limit is {MAX_ENUMERATED:,}). Choose fewer ages or a shorter horizon."
        )
    return np.arange(count_schedules(pomdp))[:, None] // _places(pomdp) % n_actions


def schedule_numbers(pomdp: POMDP, schedules: Ints) -> Ints:
    """Where each schedule stands in `all_schedules`."""
    return schedules @ _places(pomdp)


def _places(pomdp: POMDP) -> Ints:
    return np.asarray(len(pomdp.actions) ** np.arange(pomdp.horizon - 1, -1, -1))


def one_epoch_changes(schedule: Schedule) -> Ints:
    """Every schedule that differs from `schedule` at exactly one epoch, earliest change first."""
    n_actions, horizon = len(schedule.action_names), len(schedule)
    epochs = np.repeat(np.arange(horizon), n_actions - 1)
    changes = np.tile(np.array(schedule.indices), (len(epochs), 1))
    rows = np.arange(len(epochs))
    changes[rows, epochs] = (changes[rows, epochs] + np.tile(np.arange(1, n_actions), horizon)) % n_actions
    return changes


def as_schedule(pomdp: POMDP, row: Ints) -> Schedule:
    return Schedule(tuple(row.tolist()), pomdp.actions, None, None, pomdp.timeline.is_endless)


def count_tests(pomdp: POMDP, schedules: Ints) -> Ints:
    """How many epochs of each schedule take an action other than the idle one."""
    return np.asarray((schedules != pomdp.idle).sum(axis=-1))


def extend_prefixes(prefix: Ints, actions: Ints, n_actions: int) -> tuple[Ints, Ints, Ints]:
    """Extend each schedule's prefix by its next action, so that shared prefixes are computed once.

    Returns each schedule's new prefix number, and each new prefix's parent and action.
    """
    codes = prefix * n_actions + actions
    used = np.bincount(codes) > 0
    parents, last_actions = np.divmod(np.flatnonzero(used), n_actions)
    return (np.cumsum(used) - 1)[codes], parents, last_actions


def exact_counts(pomdp: POMDP, belief: Floats, schedules: Ints) -> Floats:
    """Expected discounted counts [schedule, term, epoch] of `schedules` [schedule, epoch]."""
    shape = (len(schedules), len(pomdp.terms), pomdp.horizon)
    check_array("The schedules' counts", shape, "Use fewer schedules or a shorter horizon.")
    counts = np.empty(shape)
    if not pomdp.dynamics.is_small:
        return _counts_by_sparse_steps(pomdp, belief, schedules, counts)
    shares_prefixes = len(schedules) > _FEW_SCHEDULES
    prefix = parents = np.zeros(len(schedules), dtype=np.intp) if shares_prefixes else np.arange(len(schedules))
    mass = np.tile(belief, (1 if shares_prefixes else len(schedules), 1))
    for t, (moves, actions) in enumerate(zip(pomdp.all_moves, schedules.T, strict=True)):
        if shares_prefixes:
            prefix, parents, actions = extend_prefixes(prefix, actions, len(pomdp.actions))
        earned = (mass @ pomdp.undiscounted_incidence(t))[actions, parents] * pomdp.discount**t
        counts[:, :, t] = earned[prefix] if shares_prefixes else earned
        mass = (mass @ moves)[actions, parents]
    return counts


def _counts_by_sparse_steps(pomdp: POMDP, belief: Floats, schedules: Ints, counts: Floats) -> Floats:
    step = max(1, _ENTRIES_AT_ONCE // (len(pomdp.actions) * len(belief)))
    for first in range(0, len(schedules), step):
        some = schedules[first : first + step]
        masses = np.tile(belief, (len(some), 1))
        for t, actions in enumerate(some.T):
            counts[first : first + step, :, t] = pomdp._incidence.of_each(t, masses, actions) * pomdp.discount**t
            masses = pomdp.dynamics.moved(t, masses, actions)
    return counts


def schedule_values(pomdp: POMDP, belief: Floats, schedules: Ints, rewards: Floats) -> Floats:
    """The value of each of `schedules` [schedule, epoch] under `rewards` [term, epoch].

    It runs backwards and forms no counts, so it checks `exact_counts` rather than repeats it.
    """
    earned = pomdp.sign * pomdp.stage_costs(rewards)[:, :, None]
    shares_suffixes = len(schedules) > _FEW_SCHEDULES
    suffix = tails = np.zeros(len(schedules), dtype=np.intp) if shares_suffixes else np.arange(len(schedules))
    to_go = np.zeros((1 if shares_suffixes else len(schedules), len(pomdp.states)))
    moves = pomdp.all_moves.swapaxes(2, 3) if pomdp.dynamics.is_small else None
    for t, actions in reversed(list(enumerate(schedules.T))):
        if shares_suffixes:
            suffix, tails, actions = extend_prefixes(suffix, actions, len(pomdp.actions))
        later = pomdp.dynamics.ahead(t, to_go.T).swapaxes(1, 2) if moves is None else to_go @ moves[t]
        to_go = (earned[t] + later)[actions, tails]
    return (to_go @ belief)[suffix]


def all_values(pomdp: POMDP, belief: Floats, rewards: Floats) -> Floats:
    """Every schedule's value, as [case, schedule], under many `rewards` [case, term, epoch].

    Schedules are in `all_schedules`' order. First halves run forwards and second halves backwards, so
    that joining them is one matrix product.
    """
    n_cases, n_states, middle = len(rewards), len(pomdp.states), pomdp.horizon // 2
    check_array("The values of all schedules", (n_cases, count_schedules(pomdp)))

    def stage(t: int) -> Floats:  # [case, action, state]
        return np.moveaxis(pomdp.incidence(t) @ rewards[:, :, t].T, -1, 0)

    mass, so_far = belief[None], np.zeros((n_cases, 1))
    for t in range(middle):
        so_far = (so_far[:, :, None] + mass @ stage(t).transpose(0, 2, 1)).reshape(n_cases, -1)
        mass = (mass @ pomdp.moves(t)).transpose(1, 0, 2).reshape(-1, n_states)
    to_go = np.zeros((n_cases, 1, n_states))
    for t in reversed(range(middle, pomdp.horizon)):
        later = to_go[:, None] @ pomdp.moves(t).transpose(0, 2, 1)
        to_go = (stage(t)[:, :, None] + later).reshape(n_cases, -1, n_states)
    return np.asarray(so_far[:, :, None] + mass @ to_go.transpose(0, 2, 1)).reshape(n_cases, -1)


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
