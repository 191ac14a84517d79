"""One pass through the pipeline on one cohort: the process, the beliefs, and both methods' rewards."""

from dataclasses import dataclass, field

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning import petousis
from pomdp_inverse.learning.causal import RIDGE, Choices, fit_causal
from pomdp_inverse.learning.cohort import Cohort
from pomdp_inverse.learning.em import Chain, EMFit, Histories, Sharing, first_guess, fit_chain
from pomdp_inverse.learning.rewards import RewardFit
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Floats

METHODS = ("causal", "petousis")


@dataclass(frozen=True, eq=False)
class Fit:
    em: EMFit
    rewards: dict[str, RewardFit]  # by method
    others: Floats  # [state]: how the belief outside the target is shared, on average over the decisions


@dataclass(frozen=True, eq=False)
class Learner:
    spec: Spec
    ridge: float = RIDGE
    settings: petousis.Settings = field(default_factory=petousis.Settings)

    def histories(self, cohort: Cohort) -> Histories:
        return Histories(cohort, len(self.spec.process.actions), len(self.spec.process.observations))

    def beliefs(self, chain: Chain, cohort: Cohort) -> Floats:
        """[person, epoch, state]: the belief behind each decision."""
        histories = self.histories(cohort)
        return histories.beliefs(chain, self.spec.absorbing)[histories.places]

    def fit(self, cohort: Cohort, near: Chain | None = None, diagnose: bool = True) -> Fit:
        """Everything is estimated from `cohort` alone. A bootstrap sample starts EM `near` the full fit."""
        spec, process, histories = self.spec, self.spec.process, self.histories(cohort)
        merged, decided = histories.cohort, histories.cohort.decisions
        if not decided.any():
            raise InputError("No visit has an action, so there are no rewards to learn. Check the spec's [action].")
        sharing = Sharing("transitions" not in process.action_changes, "observations" not in process.action_changes)
        if near is None:
            # With all actions pooled first, a row that one action never reaches keeps the pooled estimate.
            guess = first_guess(spec.allowed_moves, spec.allowed_signals, len(process.actions))
            near = fit_chain(histories, guess, Sharing(True, True), 1e-6).chain if process.action_changes else guess
        em = fit_chain(histories, near, sharing)
        weights = np.broadcast_to(merged.weights[:, None], decided.shape)[decided]
        choices = Choices(histories.beliefs(em.chain, spec.absorbing)[decided], merged.actions[decided], weights)
        moves, states = em.chain.transition, histories.likeliest_states(em.chain)
        rewards = {
            "causal": fit_causal(choices, moves, process.discount, self.ridge, diagnose),
            "petousis": petousis.fit_petousis(
                states, merged.actions, merged.weights, moves, spec.absorbing, process.discount, self.settings, diagnose
            ),
        }
        others = np.where(np.arange(len(process.states)) == spec.target, 0.0, weights @ choices.beliefs + 1e-300)
        return Fit(em, rewards, others / others.sum())

    def estimates(self, fit: Fit) -> Floats:
        """[method, quantity]: the threshold, and then each reward."""
        threshold = [fit.rewards[m].threshold(self.spec.target, self.spec.intervention, fit.others) for m in METHODS]
        return np.column_stack([threshold, [fit.rewards[method].rewards.ravel() for method in METHODS]])
