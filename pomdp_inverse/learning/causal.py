"""Maximum causal entropy on beliefs, with a reward for each action and state: the default way to learn rewards.

Choices reveal only differences, so the routine action's rewards are fixed at 0. Each other reward then holds all that
its action gains over the routine for ever after, and a finite horizon means that only the routine follows it.
"""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.learning.likelihood import NO_OPTIMUM, NOT_IDENTIFIED, Choices, maximise
from pomdp_inverse.learning.rewards import RewardFit
from pomdp_inverse.learning.soft_bellman import ChoiceModel, SoftValues, log_chances
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

RIDGE = 1e-3
_SHARP = 1e7  # rewards so many times as large leave no noise in the choices


@dataclass(frozen=True, eq=False)
class CausalFit(RewardFit):
    noisy: SoftValues
    best: SoftValues
    n_beliefs: int
    n_states: int  # the model's, which may add one to the records'

    def action_values(self, epochs: Ints, beliefs: Floats) -> Floats:
        """Those of the best policy, as `optimize` would find them."""
        return self.best.action_values(epochs, _padded(beliefs, self.n_states)) / _SHARP

    def log_chances(self, epochs: Ints, beliefs: Floats) -> Floats:
        """[decision, action], as fitted."""
        return log_chances(self.noisy.action_values(epochs, _padded(beliefs, self.n_states)))


def fit_causal(
    pomdp: POMDP,
    deciding: Bools,
    decisions: tuple[Ints, Floats, Ints, Floats],
    ridge: float = RIDGE,
    near: CausalFit | None = None,
    diagnose: bool = True,
) -> CausalFit:
    """Estimate the rewards of `pomdp`, which has a term for each action and `deciding` state, in that order.

    Args:
        decisions: Each one's epoch, belief, action and weight.
        near: A fit to like records, to start from.
    """
    (epochs, beliefs, actions, weights), n_states = decisions, len(pomdp.states)
    is_free = np.outer(np.arange(len(pomdp.actions)) > 0, deciding)
    model = ChoiceModel(pomdp, np.eye(len(pomdp.terms))[:, None, is_free[:, deciding].ravel()])
    choices = Choices.of(model, epochs, _padded(beliefs, n_states), actions, weights)
    start = np.zeros(is_free.sum()) if near is None else near.rewards[is_free]
    found = maximise([choices], start, ridge, near.n_beliefs if near else None)
    rewards, is_estimable = np.zeros(is_free.shape), np.tile(deciding, (len(is_free), 1))
    rewards[is_free], problems = found.point.coefficients, found.problems() if diagnose else {}
    if NO_OPTIMUM in problems:
        problems[NO_OPTIMUM] += " Only the ridge penalty keeps them finite: read the threshold, not their size."
    if diagnose:  # at 0 no action is so sure that its decisions count for nothing
        is_estimable[is_free] = found.at_zero().is_estimable(np.eye(len(start)))
        if not is_estimable[is_free].all():
            problems[NOT_IDENTIFIED] = "The beliefs do not vary enough to tell the states' rewards apart."
    noisy, best = (
        SoftValues(model, scale * rewards[is_free], found.likelihood.belief_sets[0]) for scale in (1, _SHARP)
    )
    paths = {"Fisher scoring": np.array(found.path)}
    return CausalFit(rewards, is_estimable, problems, paths, noisy, best, found.likelihood.n_beliefs, n_states)


def _padded(beliefs: Floats, n_states: int) -> Floats:
    return np.pad(beliefs, ((0, 0), (0, n_states - beliefs.shape[1])))
