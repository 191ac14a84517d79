"""Learned rewards for each action and state, and the default way to fit them: maximum causal entropy on beliefs.

Choices reveal only differences, so the routine action's rewards are fixed at 0. Each other reward then includes all
the future gain of its action over the routine one, and after a finite horizon only the routine action is taken.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.learning.likelihood import (
    NO_OPTIMUM,
    NOT_IDENTIFIED,
    ChoiceModel,
    Choices,
    SoftValues,
    log_chances,
    maximise,
)
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

_RISKS = np.linspace(0, 1, 1001)

RIDGE = 1e-3
_SHARP = 1e7  # scaling the rewards by this makes the choices deterministic


@dataclass(frozen=True, eq=False)
class RewardFit(ABC):
    rewards: Floats  # [action, state]
    is_estimable: Bools  # on the same axes
    problems: Mapping[str, str]  # such as "not converged", with what that means
    paths: Mapping[str, Floats]  # [iteration, reward], by the name of each run

    @abstractmethod
    def action_values(self, epochs: Ints, beliefs: Floats) -> Floats:
        """[decision, action], for decisions at these epochs and beliefs."""

    def recommend(self, epochs: Ints, beliefs: Floats) -> Ints:
        """The action of greatest value. A tie goes to the routine one."""
        return np.asarray(self.action_values(epochs, beliefs).argmax(axis=1))

    def threshold(self, target: int, intervention: int, others: Floats) -> float:
        """The belief in the target above which the intervention beats the routine action, at the first epoch.

        The rest of the belief is shared as in `others`. It is 0 where the intervention always wins, and NaN where
        it does not win even when the target is certain.
        """
        beliefs = np.outer(1 - _RISKS, others)
        beliefs[:, target] = _RISKS
        values = self.action_values(np.zeros(len(beliefs), dtype=np.intp), beliefs)
        advantage = values[:, intervention] - values[:, 0]
        if advantage[-1] <= 0 or advantage.min() >= 0:
            return np.nan if advantage[-1] <= 0 else 0.0
        last = np.flatnonzero(advantage < 0)[-1]
        return float(np.interp(0, advantage[last : last + 2], _RISKS[last : last + 2]))


@dataclass(frozen=True, eq=False)
class CausalFit(RewardFit):
    noisy: SoftValues
    best: SoftValues
    n_beliefs: int
    n_states: int  # the model's, which may add one to the records'

    def action_values(self, epochs: Ints, beliefs: Floats) -> Floats:
        """The action values of the optimal policy, as `optimize` would find them."""
        return self.best.action_values(epochs, _padded(beliefs, self.n_states)) / _SHARP

    def log_chances(self, epochs: Ints, beliefs: Floats) -> Floats:
        """The fitted log-probabilities, as [decision, action]."""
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
        near: A fit to similar records, to start from.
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
    if diagnose:  # tested at zero rewards, where no action is certain, so every decision carries information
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
