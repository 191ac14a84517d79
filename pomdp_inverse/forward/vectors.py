"""Backing up cost vectors by one epoch (Eq. 2.33). A vector is a policy's cost to go from each state."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.solvers.envelope import Budget, lower_envelope

_WORTH_PRUNING = 2  # states; up to this many, the next epoch prunes without any LP


@dataclass(frozen=True, eq=False)
class Vectors:
    costs: Floats  # [vector, state]
    actions: Ints
    successors: Ints  # [vector, observation]: the next epoch's vector

    def only(self, chosen: Ints) -> "Vectors":
        return Vectors(self.costs[chosen], self.actions[chosen], self.successors[chosen])


def exact_backup(kernel: Floats, costs: Floats, later: Floats, slack: float, budget: Budget) -> tuple[Vectors, float]:
    """Incremental pruning: one observation at a time, add its best continuations and prune. Also gives the loss."""
    parts, losses, widest = [], [], 0
    slack /= 2 * kernel.shape[2] + 1
    for action, by_state in enumerate(kernel):
        total, choices, lost = costs[action][None], np.zeros((1, 0), dtype=np.intp), 0.0
        for projected in later @ by_state.transpose(1, 2, 0):
            widest = max(widest, int((projected != projected[0]).any(axis=0).sum()))
            useful, loss = lower_envelope(projected, slack, budget)
            budget.spend(len(total) * len(useful) / 1000)
            rows, picks = np.divmod(np.arange(len(total) * len(useful)), len(useful))
            grew = len(total) > 1 and len(useful) > 1
            total, choices, lost = (
                total[rows] + projected[useful[picks]],
                np.column_stack([choices[rows], useful[picks]]),
                lost + loss,
            )
            if grew:
                useful, loss = lower_envelope(total, slack, budget)
                total, choices, lost = total[useful], choices[useful], lost + loss
        parts.append((total, np.full(len(total), action), choices))
        losses.append(lost)
    union = Vectors(*(np.concatenate(column) for column in zip(*parts, strict=True)))
    if widest <= _WORTH_PRUNING:
        return union, max(losses)
    useful, loss = lower_envelope(union.costs, slack, budget)
    return union.only(useful), max(losses) + loss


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
