"""The best closed-loop policy (Eqs. 2.24 and 2.33), exactly.

The tree of reachable beliefs, with equal ones merged, grows forwards from the start. Pruned cost vectors grow
backwards from the horizon. Each epoch goes to whichever side is cheaper, until they meet.
"""

import math
import time
from dataclasses import dataclass

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.forward.graphs import trimmed
from pomdp_inverse.forward.search import MAX_WORK, Found, visible_bounds
from pomdp_inverse.process.arrays import Floats, Ints, distinct_rows
from pomdp_inverse.process.policies import PolicyGraph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.solvers.hull import MANY, OverBudget, WorkLimit, lower_hull, planar_sums, plane_of

_MOST_TREE_ENTRIES = 20_000_000  # beliefs x states
_WORK_PER_ENTRY = 150  # what growing the tree costs, in the units of a WorkLimit
_SECONDS_PER_ENTRY = 1e-7  # a level cannot be stopped, so none is begun that would pass the deadline
_WORK_PER_LEVEL = 3e5
_SMALL_TREE = 20_000  # entries; finishing such a tree is quick, and loses nothing to a slack
_SAMPLED_BELIEFS = 300
_SHARE_FOR_FINISHING = 0.3  # of the time, kept back from the exact search
_ENTRIES_AT_ONCE = 1_000_000
_MOST_ENTRIES = 8_000_000  # in one set of candidates


@dataclass(frozen=True, eq=False)
class Vectors:
    costs: Floats  # [vector, state]
    actions: Ints
    successors: Ints  # [vector, observation]: the next epoch's vector

    def only(self, chosen: Ints) -> "Vectors":
        return Vectors(self.costs[chosen], self.actions[chosen], self.successors[chosen])


@dataclass(frozen=True, eq=False)
class _Level:
    beliefs: Floats  # [node, state]
    chances: Floats  # [node, action, observation]
    children: Ints  # the same axes: a node of the next level


def best_policy(
    pomdp: POMDP,
    belief: Floats,
    costs: Floats,
    *,
    tolerance: float = 0.0,
    max_work: float = MAX_WORK,
    deadline: float = np.inf,
) -> Found[PolicyGraph]:
    """The policy of least cost under `costs` [epoch, action, state], to within `tolerance`.

    At a limit, the epochs between the two sides are backed up at sampled beliefs alone. The policy is then
    still a real one, and the bound still true.
    """
    if pomdp.dynamics.start_is_seen:
        return _by_backward_induction(pomdp, belief, costs)
    levels, tail = list[_Level](), list[Vectors]()
    frontier, later, error = belief[None], np.zeros((1, len(belief))), 0.0
    entries, work_left, expected_work = 0, max_work, 0.0  # the last is for the next backup
    last_moment, deadline = deadline, deadline - _SHARE_FOR_FINISHING * np.clip(deadline - time.monotonic(), 0, 1e9)
    branches, budget = len(pomdp.actions) * len(pomdp.observations), WorkLimit(0, deadline)
    while (epoch := pomdp.horizon - 1 - len(tail)) >= len(levels):
        activity.report("Solving the POMDP: {:,} of {:,} epochs", len(levels) + len(tail), pomdp.horizon)
        growth = frontier.size * branches
        can_grow = entries + growth <= _MOST_TREE_ENTRIES and time.monotonic() + growth * _SECONDS_PER_ENTRY < deadline
        tree_work = growth * _WORK_PER_ENTRY + _WORK_PER_LEVEL
        is_nearly_done = (epoch + 1 - len(levels)) * np.log(branches) <= np.log(_SMALL_TREE / frontier.size)
        if (expected_work < tree_work and not is_nearly_done) or not can_grow:
            budget.work = allowed = min(work_left, 4 * tree_work) if can_grow else work_left
            try:
                kernel = pomdp.dynamics.kernel(epoch)
                vectors, loss = exact_backup(kernel, costs[epoch], later, tolerance / pomdp.horizon, budget)
            except OverBudget:
                expected_work = allowed
            else:
                tail.append(vectors)
                later, error, expected_work = vectors.costs, error + loss, allowed - budget.work
                continue
            finally:
                work_left -= allowed - max(budget.work, 0)
        if not can_grow:
            break
        level, frontier = _expand(pomdp.dynamics.kernel(len(levels)), frontier)
        levels.append(level)
        entries += growth
    met = len(levels) + len(tail) == pomdp.horizon
    tail += _at_samples(pomdp, costs, later, frontier, range(len(levels), pomdp.horizon - len(tail)), last_moment)
    policy, cost = _join(pomdp, costs, levels, frontier, tail[::-1])
    if met:
        return Found(trimmed(pomdp, belief, policy), cost, cost - error)
    optimistic = frontier @ visible_bounds(pomdp, costs)[0][len(levels)]
    return Found(trimmed(pomdp, belief, policy), cost, min(cost, _roll_back(costs, levels, optimistic)[1]))


def _by_backward_induction(pomdp: POMDP, belief: Floats, costs: Floats) -> Found[PolicyGraph]:
    """In an MDP every state is seen, so each has a node in each epoch."""
    states, to_go, choices = np.arange(len(belief)), np.zeros(len(belief)), []
    for epoch in reversed(range(pomdp.horizon)):
        by_action = costs[epoch] + pomdp.moves(epoch) @ to_go
        choices.append(by_action.argmin(axis=0))
        to_go = by_action.min(axis=0)
    following = np.broadcast_to(states, (len(states), len(states)))
    successors = (*[following] * (pomdp.horizon - 1), 0 * following)
    graph = PolicyGraph(tuple(choices[::-1]), successors, pomdp.actions, pomdp.observations, starts=states)
    return Found(trimmed(pomdp, belief, graph), float(belief @ to_go), float(belief @ to_go))


def _expand(kernel: Floats, beliefs: Floats) -> tuple[_Level, Floats]:
    joint = np.tensordot(beliefs, kernel, (1, 1))
    chances = joint.sum(axis=-1)
    reached = joint[chances > 0] / chances[chances > 0][:, None]
    first, merged = distinct_rows(reached.round(13))
    children = np.zeros(chances.shape, dtype=np.intp)
    children[chances > 0] = merged
    return _Level(beliefs, chances, children), reached[first]


def _at_samples(
    pomdp: POMDP, costs: Floats, later: Floats, frontier: Floats, epochs: range, deadline: float
) -> list[Vectors]:
    """Back up these epochs, last first, at as many sampled beliefs as leave time for all and for using the policy."""
    backups, share = list[Vectors](), 1.0
    for epoch in reversed(epochs):
        activity.report("Approximating the best policy: {:,} of {:,} epochs", len(backups), len(epochs))
        started, beliefs = time.monotonic(), _sample(frontier, epoch)
        kept = np.linspace(0, len(beliefs) - 1, math.ceil(share * len(beliefs)), dtype=np.intp)
        backups.append(backup_at(pomdp.dynamics.kernel(epoch), costs[epoch], later, beliefs[kept]))
        later, now = backups[-1].costs, time.monotonic()
        allowed = (deadline - now) / (2 * (epoch - epochs.start + 1))
        share = max(share / 2, 1 / len(beliefs)) if now - started > allowed else min(1.2 * share, 1.0)
    return backups


def _sample(frontier: Floats, epoch: int) -> Floats:
    """Beliefs that were reached, the corners, and mixtures spread between them."""
    rng, n_states = np.random.default_rng(epoch), frontier.shape[1]
    reached = frontier[rng.integers(len(frontier), size=_SAMPLED_BELIEFS)]
    return np.vstack([reached, np.eye(n_states), rng.dirichlet(np.full(n_states, 0.3), _SAMPLED_BELIEFS)])


def _roll_back(costs: Floats, levels: list[_Level], to_go: Floats) -> tuple[list[Ints], float]:
    """The best action at each node of the tree, and the cost at its root, given the frontier's costs."""
    choices = []
    for t, level in reversed(list(enumerate(levels))):
        by_action = level.beliefs @ costs[t].T + (level.chances * to_go[level.children]).sum(axis=2)
        choices.append(by_action.argmin(axis=1))
        to_go = by_action.min(axis=1)
    return choices[::-1], float(to_go[0])


def _join(
    pomdp: POMDP, costs: Floats, levels: list[_Level], frontier: Floats, tail: list[Vectors]
) -> tuple[PolicyGraph, float]:
    """One policy from the tree's best actions and the vectors beyond it, with only the nodes that it uses."""
    later = tail[0].costs if tail else np.zeros((1, frontier.shape[1]))
    step = max(1, _ENTRIES_AT_ONCE // len(later))
    entry = np.concatenate([(frontier[i : i + step] @ later.T).argmin(axis=1) for i in range(0, len(frontier), step)])
    best, cost = _roll_back(costs, levels, (frontier * later[entry]).sum(axis=1))
    choices, successors, nodes = [], [], np.zeros(1, dtype=np.intp) if levels else entry
    for t in range(pomdp.horizon):
        if t < len(levels):
            actions = best[t][nodes]
            targets = levels[t].children[nodes, actions]
            targets = entry[targets] if t + 1 == len(levels) else targets
        else:
            actions, targets = tail[t - len(levels)].actions[nodes], tail[t - len(levels)].successors[nodes]
        nodes, numbers = np.unique(targets, return_inverse=True)
        choices.append(actions)
        successors.append(numbers.reshape(targets.shape))
    return PolicyGraph(tuple(choices), tuple(successors), pomdp.actions, pomdp.observations), cost


def exact_backup(
    kernel: Floats, costs: Floats, later: Floats, slack: float, budget: WorkLimit
) -> tuple[Vectors, float]:
    """Incremental pruning: one observation at a time, add its best continuations and prune. Also gives the loss."""
    parts, losses = [], []
    slack /= 2 * kernel.shape[2] + 1
    for action, by_state in enumerate(kernel):
        total, steps, lost = costs[action][None], [], 0.0
        for projected in later @ by_state.transpose(1, 2, 0):
            useful, loss = lower_hull(projected, "simplex", slack, budget)
            total, pairs, further_loss = _cross_sum(total, projected[useful], slack, budget)
            steps.append((pairs, useful))
            lost += loss + further_loss
        parts.append((total, np.full(len(total), action), _successors(len(total), steps)))
        losses.append(lost)
    union = Vectors(*(np.concatenate(column) for column in zip(*parts, strict=True)))
    useful, loss = lower_hull(union.costs, "simplex", slack, budget)
    return union.only(useful), max(losses) + loss


def _cross_sum(first: Floats, second: Floats, slack: float, budget: WorkLimit) -> tuple[Floats, Ints | None, float]:
    """The useful sums of a vector from each; their numbers among all the pairs, or None for all; and the loss."""
    is_large = len(first) * len(second) > MANY
    if is_large and first.size + second.size <= _MOST_ENTRIES and (plane := plane_of(first, second)) is not None:
        rows, columns = planar_sums(first[:, plane], second[:, plane])
        sums = first[rows] + second[columns]
        useful, loss = lower_hull(sums, "simplex", slack, budget)
        return sums[useful], (rows * len(second) + columns)[useful], loss
    if first.size * len(second) > _MOST_ENTRIES:
        raise OverBudget
    sums = (first[:, None] + second).reshape(-1, first.shape[1])
    if len(first) == 1 or len(second) == 1:
        return sums, None, 0.0
    useful, loss = lower_hull(sums, "simplex", slack, budget)
    return sums[useful], useful, loss


def _successors(size: int, steps: list[tuple[Ints | None, Ints]]) -> Ints:
    """[vector, observation]: trace the cross sums back, given each one's useful pairs and its continuations."""
    rows, successors = np.arange(size), np.empty((size, len(steps)), dtype=np.intp)
    for observation, (pairs, useful) in reversed(list(enumerate(steps))):
        rows, picks = np.divmod(rows if pairs is None else pairs[rows], len(useful))
        successors[:, observation] = useful[picks]
    return successors


def backup_at(kernel: Floats, costs: Floats, later: Floats, beliefs: Floats) -> Vectors:
    """The best vector at each of some beliefs alone. They are real policies, but may miss the best elsewhere."""
    candidates, choices = [], []
    for action, by_state in enumerate(kernel):
        projected = later @ by_state.transpose(1, 2, 0)  # [observation, vector, state]
        best = np.array([(options @ beliefs.T).argmin(axis=0) for options in projected])
        candidates.append(costs[action] + np.take_along_axis(projected, best[:, :, None], axis=1).sum(axis=0))
        choices.append(best.T)
    actions, points = (np.array(candidates) * beliefs).sum(axis=2).argmin(axis=0), np.arange(len(beliefs))
    found = Vectors(np.array(candidates)[actions, points], actions, np.array(choices)[actions, points])
    return found.only(np.unique(found.costs, axis=0, return_index=True)[1])
