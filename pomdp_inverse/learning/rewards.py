"""Learned rewards for each action and state, and the default way to fit them: maximum causal entropy on beliefs.

Choices reveal only differences, so the routine action's rewards are fixed at 0. Each other reward then includes all
the future gain of its action over the routine one, and after a finite horizon only the routine action is taken.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.learning.beliefs import Decisions
from pomdp_inverse.learning.blocks import Blocks
from pomdp_inverse.learning.covariates import Effects
from pomdp_inverse.learning.likelihood import FIRST_BELIEFS, NO_OPTIMUM, NOT_IDENTIFIED, Choices, Likelihood, maximise
from pomdp_inverse.learning.soft_values import SHARP, ChoiceModel
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

_RISKS = np.linspace(0, 1, 1001)

RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class RewardFit(ABC):
    rewards: Floats  # [action, state]
    is_estimable: Bools  # on the same axes
    problems: Mapping[str, str]  # such as "not converged", with what that means
    paths: Mapping[str, Floats]  # [iteration, reward], by the name of each run

    @abstractmethod
    def action_values(self, epochs: Ints, beliefs: Floats, covariates: Floats | None = None) -> Floats:
        """[decision, action], for decisions at these epochs and beliefs. The covariates are 0 by default."""

    def recommend(self, epochs: Ints, beliefs: Floats, covariates: Floats | None = None) -> Ints:
        """The action of greatest value. A tie goes to the routine one."""
        return np.asarray(self.action_values(epochs, beliefs, covariates).argmax(axis=1))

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
    model: ChoiceModel
    coefficients: Floats  # the free rewards, and then the effects of the covariates
    are_effects_estimable: Bools
    belief_sets: list[Floats]
    n_beliefs: int
    log_likelihood: float

    @property
    def effects(self) -> Floats:
        return self.coefficients[self.model.loadings.shape[2] :]

    def action_values(self, epochs: Ints, beliefs: Floats, covariates: Floats | None = None) -> Floats:
        """The action values of the optimal policy, as `optimize` would find them, less the routine action's."""
        covariates = np.zeros((len(epochs), len(self.effects))) if covariates is None else covariates
        choices = _choices(self.model, Decisions.at(epochs, beliefs, covariates))
        return np.asarray(choices.values(SHARP * self.coefficients, self.belief_sets)[0][choices.cases] / SHARP)

    def log_chances(self, decisions: Decisions) -> Floats:
        """The fitted log-probabilities, as [decision, action]."""
        choices = _choices(self.model, decisions)
        return np.asarray(choices.predict(self.coefficients, self.belief_sets)[0][choices.rows])


def fit_causal(
    pomdp: POMDP,
    deciding: Bools,
    effects: Effects,
    decisions: Decisions,
    weights: Floats,
    ridge: float = RIDGE,
    near: CausalFit | None = None,
    diagnose: bool = True,
) -> CausalFit:
    """Estimate the rewards of `pomdp`, which has a term for each action and `deciding` state, in that order.

    `near` is a fit to similar records, to start from.
    """
    is_free = np.outer(np.arange(len(pomdp.actions)) > 0, deciding)
    loadings, n_free = np.eye(len(pomdp.terms))[:, None, is_free[:, deciding].ravel()], is_free.sum()
    is_open = np.pad(deciding, (0, len(pomdp.states) - len(deciding)))
    model = ChoiceModel(pomdp, loadings, is_open, effects, Blocks(pomdp.dynamics))
    likelihood = Likelihood([_choices(model, decisions)], weights, near.n_beliefs if near else FIRST_BELIEFS)
    found = maximise(likelihood, near.coefficients if near else np.zeros(n_free + len(effects)), ridge, near is None)
    coefficients, problems = found.point.coefficients, found.problems() if diagnose else {}
    if NO_OPTIMUM in problems:
        problems[NO_OPTIMUM] += " Only the ridge penalty keeps them finite: read the threshold, not their size."
    # This is tested at zero rewards, where no action is certain, so every decision carries information.
    are_known = found.at_zero().is_estimable(np.eye(len(coefficients))) if diagnose else np.isfinite(coefficients)
    if not are_known.all():
        problems[NOT_IDENTIFIED] = "The beliefs and any covariates do not vary enough to tell the rewards apart."
    rewards, is_estimable = np.zeros(is_free.shape), np.tile(deciding, (len(is_free), 1))
    rewards[is_free], is_estimable[is_free] = coefficients[:n_free], are_known[:n_free]
    paths, last = {"Fisher scoring": np.array(found.path)[:, :n_free]}, found.likelihood
    return CausalFit(
        rewards,
        is_estimable,
        problems,
        paths,
        model,
        coefficients,
        are_known[n_free:],
        last.belief_sets[0],
        last.n_beliefs,
        found.point.log_likelihood,
    )


def _choices(model: ChoiceModel, decisions: Decisions) -> Choices:
    """The model may add one state to the records'."""
    added = len(model.is_open) - decisions.nodes.shape[1]
    return Choices(model, replace(decisions, nodes=np.pad(decisions.nodes, ((0, 0), (0, added)))))
