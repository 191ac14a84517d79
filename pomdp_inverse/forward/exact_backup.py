"""The best closed-loop policy (Eqs. 2.24 and 2.33), exactly.

The tree of reachable beliefs, with equal ones merged, grows forwards from the start. Pruned cost vectors grow
backwards from the horizon. Each epoch goes to whichever side is cheaper, until they meet.
"""

import time
from dataclasses import dataclass

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.forward.search import Found
from pomdp_inverse.process.arrays import Floats, Ints, distinct_rows, without_round_off
from pomdp_inverse.process.policies import PolicyGraph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.solvers.hull import MANY, OverBudget, WorkLimit, lower_hull, planar_sums, plane_of

_MOST_TREE_ENTRIES = 20_000_000  # beliefs x states
_WORK_PER_ENTRY = 150  # what growing the tree costs, in the units of a WorkLimit
_SECONDS_PER_ENTRY = 1e-7  # a level cannot be stopped, so none is begun that would pass the deadline
_WORK_PER_LEVEL, _WORK_PER_BRANCH = 3e5, 1e5  # the interpreter's, for a level of the tree and in a backup
_SMALL_TREE = 20_000  # entries; finishing such a tree is quick, and loses nothing to a slack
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


def solve_exactly(
    pomdp: POMDP, belief: Floats, costs: Floats, tolerance: float, budget: WorkLimit
) -> Found[PolicyGraph] | None:
    """The policy of least cost under `costs` [epoch, action, state], to within `tolerance`.

    None as soon as one epoch needs more than its share of the `budget`, since later ones are seldom cheaper.
    """
    levels, tail = list[_Level](), list[Vectors]()
    frontier, later, error = belief[None], np.zeros((1, len(belief))), 0.0
    entries, work_left, expected_work = 0, budget.work, 0.0  # the last is for the next backup
    branches = len(pomdp.actions) * len(pomdp.observations)
    while (epoch := pomdp.horizon - 1 - len(tail)) >= len(levels):
        activity.report("Solving the POMDP: {:,} of {:,} epochs", len(levels) + len(tail), pomdp.horizon)
        growth, most = frontier.size * branches, work_left / min(epoch + 1 - len(levels), 60)
        tree_work = growth * _WORK_PER_ENTRY + _WORK_PER_LEVEL
        is_in_time = time.monotonic() + growth * _SECONDS_PER_ENTRY < budget.deadline
        can_grow = entries + growth <= _MOST_TREE_ENTRIES and tree_work <= most and is_in_time
        is_nearly_done = (epoch + 1 - len(levels)) * np.log(branches) <= np.log(_SMALL_TREE / frontier.size)
        if (expected_work + branches * _WORK_PER_BRANCH < tree_work and not is_nearly_done) or not can_grow:
            budget.work = allowed = min(most, 4 * tree_work) if can_grow else most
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
            return None
        level, frontier = _expand(pomdp.dynamics.kernel(len(levels)), frontier)
        levels.append(level)
        entries, work_left = entries + growth, work_left - tree_work
    policy, cost = _join(pomdp, costs, levels, frontier, tail[::-1])
    return Found(policy, cost, cost - error)


def _expand(kernel: Floats, beliefs: Floats) -> tuple[_Level, Floats]:
    joint = np.tensordot(beliefs, kernel, (1, 1))
    chances = joint.sum(axis=-1)
    reached = joint[chances > 0] / chances[chances > 0][:, None]
    first, merged = distinct_rows(without_round_off(reached))
    children = np.zeros(chances.shape, dtype=np.intp)
    children[chances > 0] = merged
    return _Level(beliefs, chances, children), reached[first]


def _roll_back(costs: Floats, levels: list[_Level], to_go: Floats) -> tuple[list[Ints], float]:
    """The best action at each node of the tree, and the cost at its root, given the frontier's costs."""
    choices = []
    for t, level in reversed(list(enumerate(levels))):
        by_action = level.beliefs @ costs[t].T + (level.chances * to_go[level.children]).sum(axis=2)
        to_go = by_action.min(axis=1)
        ties = by_action <= (to_go + 8 * np.spacing(np.abs(to_go)))[:, None]
        choices.append(ties.argmax(axis=1))  # always the first, or round-off would make the policy irregular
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
