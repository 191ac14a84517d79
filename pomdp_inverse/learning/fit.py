"""One pass through the pipeline on one cohort: the process, the beliefs, and both methods' rewards."""

from dataclasses import dataclass, field

import numpy as np

from pomdp_inverse.learning.causal import RIDGE, CausalFit, fit_causal
from pomdp_inverse.learning.cohort import Cohort
from pomdp_inverse.learning.em import Chain, EMFit, Histories, Sharing, first_guess, fit_chain
from pomdp_inverse.learning.intervals import Intervals, chain_intervals
from pomdp_inverse.learning.petousis import PetousisFit, Settings, fit_petousis
from pomdp_inverse.learning.process import Outline
from pomdp_inverse.learning.rewards import RewardFit
from pomdp_inverse.learning.spec import Spec
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.pomdp import POMDP

METHODS = ("causal", "petousis")


@dataclass(frozen=True, eq=False)
class Fit:
    em: EMFit
    pomdp: POMDP  # without its rewards
    causal: CausalFit
    petousis: PetousisFit
    others: Floats  # [state]: how the belief outside the target is shared, on average over the decisions

    @property
    def rewards(self) -> dict[str, RewardFit]:
        return dict(zip(METHODS, (self.causal, self.petousis), strict=True))


@dataclass(frozen=True, eq=False)
class Learner:
    outline: Outline
    ridge: float = RIDGE
    settings: Settings = field(default_factory=Settings)

    @property
    def spec(self) -> Spec:
        return self.outline.spec

    @property
    def sharing(self) -> Sharing:
        changes = self.spec.process.action_changes
        return Sharing("transitions" not in changes, "observations" not in changes)

    def histories(self, cohort: Cohort) -> Histories:
        spec = self.spec
        return Histories(
            cohort, len(spec.process.actions), len(spec.process.observations), (spec.deaths, spec.absorbing)
        )

    def beliefs(self, chain: Chain, cohort: Cohort) -> Floats:
        """[person, epoch, state]: the belief behind each decision."""
        histories = self.histories(cohort)
        return histories.beliefs(chain, self.spec.absorbing, self.outline.gone)[histories.places]

    def fit(self, cohort: Cohort, near: Fit | None = None, diagnose: bool = True) -> Fit:
        """Everything is estimated from `cohort` alone. A bootstrap sample starts `near` the full fit."""
        spec, outline, histories = self.spec, self.outline, self.histories(cohort)
        merged, decided = histories.cohort, histories.cohort.decisions
        em = fit_chain(histories, near.em.chain if near else self._first_chain(histories), self.sharing)
        start = em.chain.start if merged.starts is None else np.average(merged.starts, 0, merged.weights)
        pomdp, beliefs = outline.pomdp(em.chain, start), histories.beliefs(em.chain, spec.absorbing, outline.gone)
        weights = np.broadcast_to(merged.weights[:, None], decided.shape)[decided]
        decisions = merged.epochs(spec.visits.step)[decided], beliefs[decided], merged.actions[decided], weights
        causal = fit_causal(pomdp, ~outline.gone, decisions, self.ridge, near.causal if near else None, diagnose)
        paths = histories.likeliest_states(em.chain), merged.actions, merged.weights
        petousis = fit_petousis(
            *paths, outline.moves(em.chain), spec.absorbing, pomdp.discount, self.settings, diagnose
        )
        others = np.where(np.arange(len(start)) == spec.target, 0.0, weights @ beliefs[decided] + 1e-300)
        return Fit(em, pomdp, causal, petousis, others / others.sum())

    def _first_chain(self, histories: Histories) -> Chain:
        spec, gap = self.spec, histories.cohort.usual_gap if self.spec.process.rates else None
        guess = first_guess(spec.allowed_moves, spec.allowed_signals, len(spec.process.actions), gap)
        # With all actions pooled first, a row that one action never reaches keeps the pooled estimate.
        return fit_chain(histories, guess, Sharing(True, True), 1e-6).chain if spec.process.action_changes else guess

    def intervals(self, chain: Chain, cohort: Cohort) -> list[Intervals]:
        """For the start, the transitions and the observations."""
        spec = self.spec
        starts = ~spec.deaths & (cohort.starts is None)
        moves = spec.allowed_moves & ~(np.eye(len(starts), dtype=bool) & chain.has_rates)
        return chain_intervals(self.histories(cohort), chain, [starts, moves, spec.allowed_signals], self.sharing)

    def estimates(self, fit: Fit) -> Floats:
        """[method, quantity]: the threshold, and then each reward."""
        fits = fit.rewards.values()
        thresholds = [each.threshold(self.spec.target, self.spec.intervention, fit.others) for each in fits]
        return np.column_stack([thresholds, [each.rewards.ravel() for each in fits]])
