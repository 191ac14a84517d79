"""The values of all the members of a family of rules at once.

A rule is worth what never testing is worth, plus the advantage of each of its tests:

    value = V[0] . belief + sum over tests (t, a) of x[t, a] . (c[t, a] + P[t, a] V[t + 1] - V[t])

V is the value of never testing again, and x[t, a] is the mass, by state, of those who take the test a at the epoch t.
So the idle epochs need no visit, and states in which no test changes anything drop out. The matrices that carry x from
one test to the next are the same for all members, and are computed once.
"""

import math

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.errors import check_array
from pomdp_inverse.forward.counts import policy_counts
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.families import Family
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rates import can_reach
from pomdp_inverse.process.rules import Plan, Rule

ONE_BY_ONE_UP_TO = 2_000  # members x epochs: so few take less time than loading Numba
_MOST_SHARED_ENTRIES = 20_000_000
_WORK_AT_ONCE = 5e8  # between looks at the clock
_COLUMNS_AT_ONCE = 4  # in the kernel's matrix product


def family_values(pomdp: POMDP, belief: Floats, family: Family, rewards: Floats) -> Floats:
    """Each member's value as [member, case], under `rewards` [term, epoch, case]."""
    members = family.members(pomdp)
    check_array(f"The values of {family.name}", (len(members), rewards.shape[-1]), "Use fewer choices or unknowns.")
    if (
        isinstance(family.policy, Rule)
        and len(members) * pomdp.horizon > ONE_BY_ONE_UP_TO
        and not pomdp.timeline.is_endless
    ):
        values = rule_values(pomdp, belief, family, rewards)
        if values is not None:
            return values
    values = np.empty((len(members), rewards.shape[-1]))
    for number, member in enumerate(members):
        _report(family, number, len(members))
        values[number] = np.tensordot(policy_counts(pomdp, belief, [pomdp.policy(member, belief)])[0], rewards)
    return values


def _report(family: Family, done: int, total: int) -> None:
    activity.report("Valuing {}: {:,} of {:,} members", family.name, done, total)
    activity.require_time(f"valuing {family.name}")


def rule_values(pomdp: POMDP, belief: Floats, family: Family, rewards: Floats) -> Floats | None:
    """`family_values` for rules. None if the model's matrices are too large to keep, or the kernel is not ready."""
    from pomdp_inverse.solvers.compilation import FAMILY_KERNEL, kernel_by  # which loads Numba

    plan, numbers = family._plan(pomdp), family._sensible(pomdp)
    horizon = int(np.clip(max(plan.until.max(), *(band[..., 1].max() for band in plan.bands)) + 1, 1, pomdp.horizon))
    never, advantages = _advantages(pomdp, rewards, horizon)
    live = can_reach(pomdp.dynamics.moves.max(axis=(0, 1)) > 0) @ advantages.any(axis=(0, 1, 3))
    width = _COLUMNS_AT_ONCE * math.ceil(live.sum() / _COLUMNS_AT_ONCE)
    branches = _branches(pomdp, plan, live)
    size = horizon * max(branches.max() + 1, 1) * max(int(live.sum()) * width, 1)
    kernel = kernel_by(activity.deadline_after(), FAMILY_KERNEL) if size <= _MOST_SHARED_ENTRIES else None
    if kernel is None:
        return None
    waits = _waits(plan, horizon)[: _MOST_SHARED_ENTRIES // size]
    idle, moves = _shared_moves(pomdp, live, branches, waits, horizon, width)
    shared = (
        np.array(plan.first_steps),
        np.array(plan.following),
        belief[live],
        np.ascontiguousarray(advantages[:, :, live].swapaxes(2, 3)),
        branches,
        waits,
        moves,
        idle,
    )
    values, at_once = np.empty((len(numbers), rewards.shape[-1])), math.ceil(min(_WORK_AT_ONCE / size, 50_000))
    for first in range(0, len(numbers), at_once):
        _report(family, first, len(numbers))
        values[first : first + at_once] = kernel(*plan.of_members(family._shape, numbers[first:][:at_once]), *shared)
    return np.asarray(values + belief @ never)


def _advantages(pomdp: POMDP, rewards: Floats, horizon: int) -> tuple[Floats, Floats]:
    """The value of never testing as [state, case], and each action's advantage as [epoch, action, state, case]."""
    shape = (horizon, len(pomdp.actions), len(pomdp.states), rewards.shape[-1])
    check_array("The advantages of the tests", shape, "Use fewer unknowns.")
    to_go, advantages, idle = np.zeros(shape[2:]), np.empty(shape), pomdp.idle
    for t in reversed(range(pomdp.horizon)):
        earned, moves = pomdp.incidence(t) @ rewards[:, t], pomdp.moves(t)
        if t < horizon:  # differences are taken first, so that they are exactly 0 where an action changes nothing
            advantages[t] = earned - earned[idle] + (moves - moves[idle]) @ to_go
        to_go = earned[idle] + moves[idle] @ to_go
    return to_go, advantages


def _branches(pomdp: POMDP, plan: Plan, live: Bools) -> Ints:
    """[action, observation]: a number for each result of a test that can leave someone in a live state, or else -1."""
    dynamics, actions = pomdp.dynamics, np.arange(len(pomdp.actions))
    is_used = np.isin(actions, np.concatenate([part[..., -1].ravel() for part in [*plan.bands, *plan.steps[1:]]]))
    stays_live = dynamics.transition[..., live, :][..., live].any(axis=(0, 3, 4))
    is_branch = is_used[:, None] & stays_live & dynamics.observation[:, :, live].any(axis=(0, 2))
    return np.where(is_branch, is_branch.cumsum().reshape(is_branch.shape) - 1, -1)


def _waits(plan: Plan, horizon: int) -> Ints:
    """The epochs between two tests, shortest first. The kernel makes up any other wait from idle epochs."""
    named = [*(band[..., 2].ravel() for band in plan.bands), *(step[..., 0].ravel() for step in plan.steps[1:])]
    return np.union1d([1], np.minimum(np.concatenate(named), horizon))


def _shared_moves(
    pomdp: POMDP, live: Bools, branches: Ints, waits: Ints, horizon: int, width: int
) -> tuple[Floats, Floats]:
    """The idle moves [epoch, state, next], and those from a test to the next [epoch, wait, branch, state, next]."""
    n_live, (actions, results) = int(live.sum()), np.nonzero(branches >= 0)
    idle = np.zeros((horizon, n_live, width))
    idle[..., :n_live] = pomdp.all_moves[:horizon, pomdp.idle][:, live][..., live]
    carried = np.array([pomdp.dynamics.kernel(t)[actions, :, results] for t in range(horizon)])[:, :, live][..., live]
    moves = np.zeros((horizon, len(waits), len(actions), n_live, width))
    for wait in range(1, waits[-1] + 1):
        if wait in waits:
            moves[: len(carried), np.searchsorted(waits, wait), ..., :n_live] = carried
        carried = carried[:-1] @ idle[wait:, None, :, :n_live]
    return idle, moves
