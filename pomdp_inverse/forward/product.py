"""Schedules as matrix products: under a schedule the belief tree collapses to x[t+1] = x[t] M[t, a]."""

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.pomdp import POMDP

_FEW_SCHEDULES = 250  # for so few, finding the parts that they share takes longer than it saves


def extend_prefixes(prefix: Ints, actions: Ints, n_actions: int) -> tuple[Ints, Ints, Ints]:
    """Extend each schedule's prefix by its next action, so that shared prefixes are computed once.

    Returns each schedule's new prefix number, and each new prefix's parent and action.
    """
    codes = prefix * n_actions + actions
    used = np.bincount(codes) > 0
    parents, last_actions = np.divmod(np.flatnonzero(used), n_actions)
    return (np.cumsum(used) - 1)[codes], parents, last_actions


def schedule_counts(pomdp: POMDP, belief: Floats, schedules: Ints) -> Floats:
    """Expected discounted counts [schedule, term, epoch] of `schedules` [schedule, epoch]."""
    shape = (len(schedules), len(pomdp.terms), pomdp.horizon)
    check_array("The schedules' counts", shape, "Use fewer schedules or a shorter horizon.")
    counts = np.empty(shape)
    shares_prefixes = len(schedules) > _FEW_SCHEDULES
    prefix = parents = np.zeros(len(schedules), dtype=np.intp) if shares_prefixes else np.arange(len(schedules))
    mass = np.tile(belief, (1 if shares_prefixes else len(schedules), 1))
    for t, (moves, actions) in enumerate(zip(pomdp.all_moves, schedules.T, strict=True)):
        if shares_prefixes:
            prefix, parents, actions = extend_prefixes(prefix, actions, len(pomdp.actions))
        earned = (mass @ pomdp.incidence(t))[actions, parents]
        counts[:, :, t] = earned[prefix] if shares_prefixes else earned
        mass = (mass @ moves)[actions, parents]
    return counts


def schedule_values(pomdp: POMDP, belief: Floats, schedules: Ints, rewards: Floats) -> Floats:
    """The value of each of `schedules` [schedule, epoch] under `rewards` [term, epoch].

    It runs backwards and forms no counts, so it checks `schedule_counts` rather than repeats it.
    """
    earned = pomdp.sign * pomdp.stage_costs(rewards)[:, :, None]
    shares_suffixes = len(schedules) > _FEW_SCHEDULES
    suffix = tails = np.zeros(len(schedules), dtype=np.intp) if shares_suffixes else np.arange(len(schedules))
    to_go = np.zeros((1 if shares_suffixes else len(schedules), len(pomdp.states)))
    for stage, moves, actions in zip(
        earned[::-1], pomdp.all_moves.swapaxes(2, 3)[::-1], schedules.T[::-1], strict=True
    ):
        if shares_suffixes:
            suffix, tails, actions = extend_prefixes(suffix, actions, len(pomdp.actions))
        to_go = (stage + to_go @ moves)[actions, tails]
    return (to_go @ belief)[suffix]


def all_values(pomdp: POMDP, belief: Floats, rewards: Floats) -> Floats:
    """Every schedule's value, as [case, schedule], under many `rewards` [case, term, epoch].

    Schedules are in `all_schedules`' order. First halves run forwards and second halves backwards, so
    that joining them is one matrix product.
    """
    n_cases, n_states, middle = len(rewards), len(pomdp.states), pomdp.horizon // 2
    check_array("The values of all schedules", (n_cases, len(pomdp.actions) ** pomdp.horizon))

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
