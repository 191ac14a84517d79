"""Backing up cost vectors by one epoch (Eq. 2.33). A vector is a policy's cost to go from each state."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.hull import MANY, Budget, OverBudget, lower_hull
from pomdp_inverse.solvers.planar import planar_sums, plane_of

_MOST_ENTRIES = 8_000_000  # in one set of candidates


@dataclass(frozen=True, eq=False)
class Vectors:
    costs: Floats  # [vector, state]
    actions: Ints
    successors: Ints  # [vector, observation]: the next epoch's vector

    def only(self, chosen: Ints) -> "Vectors":
        return Vectors(self.costs[chosen], self.actions[chosen], self.successors[chosen])


def exact_backup(kernel: Floats, costs: Floats, later: Floats, slack: float, budget: Budget) -> tuple[Vectors, float]:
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


def _cross_sum(first: Floats, second: Floats, slack: float, budget: Budget) -> tuple[Floats, Ints | None, float]:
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
