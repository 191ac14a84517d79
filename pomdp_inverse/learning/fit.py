"""One pass through the pipeline on one cohort: the process, the beliefs, and both methods' rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.cohort import Cohort, lie_within
from pomdp_inverse.learning.em import Chain, EMFit, Histories, first_guess, fit_chain
from pomdp_inverse.learning.intervals import Intervals, chain_intervals
from pomdp_inverse.learning.likelihood import NOT_CONVERGED
from pomdp_inverse.learning.petousis import PetousisFit, Settings, fit_petousis
from pomdp_inverse.learning.rewards import CausalFit, RewardFit, fit_causal
from pomdp_inverse.learning.spec import ENDED, Spec
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rates import moves_from_rates
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import Horizon, Timeline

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

    @property
    def failures(self) -> dict[str, str]:
        """For each method that did not converge, why."""
        return {
            method: f"{problem.capitalize()}: {why}"
            for method, fit in self.rewards.items()
            for problem, why in fit.problems.items()
            if problem.endswith(NOT_CONVERGED)
        }


@dataclass(frozen=True, eq=False)
class Learner:
    """Fits a process and its rewards to any sample of the records. All the records together fix the model's structure.

    The rewards are fitted in the same POMDP that is exported.
    """

    spec: Spec
    horizon: Horizon
    gone: Bools  # [state]: nobody decides there, as in death. Entering it shows the observation "ended".
    found_later: Bools  # [state]: hidden at one last decision, as a cancer is. It then leads to a new state "ended".
    ridge: float
    settings: Settings

    @classmethod
    def of(cls, spec: Spec, cohort: Cohort, ridge: float, settings: Settings) -> "Learner":
        shown = spec.states_showing
        possible = cohort.label_sets[cohort.labels[cohort.decisions]] & shown[cohort.observations[cohort.decisions]]
        gone, labels = spec.absorbing & ~possible.any(axis=0), cohort.label_sets[np.unique(cohort.labels)]
        is_found = labels[lie_within(labels, spec.absorbing)].any(axis=0)
        longest = int(cohort.epochs(spec.visits.step).max()) + 1
        horizon = spec.process.horizon or longest
        if isinstance(horizon, int) and horizon < longest:
            raise InputError(f"process.horizon is {horizon}, and the longest record has {longest} epochs.")
        return cls(spec, horizon, gone, is_found & ~gone, ridge, settings)

    def moves(self, chain: Chain) -> Floats:
        """The transition probabilities over one epoch."""
        if not chain.has_rates:
            return chain.transition
        per_epoch = chain.transition[None] * self.spec.visits.step
        return np.asarray(moves_from_rates(per_epoch, Timeline(1), self.spec.process.states)[0])

    @property
    def shows_its_end(self) -> Bools:
        """The states that are `gone`, and have no observations of their own to show it."""
        spec = self.spec
        return np.asarray(self.gone & spec.allowed_signals[:, ~spec.shown_only_in(self.gone)].any(axis=1))

    def pomdp(self, chain: Chain, start: Floats) -> POMDP:
        """The chain as a POMDP, with an unvalued term for each action and each state that is not `gone`."""
        process, (n_states, n_signals) = self.spec.process, chain.observation.shape[1:]
        states = [*process.states, *[_ended(process.states)] * bool(self.found_later.any())]
        has_an_end = bool(self.found_later.any() or self.shows_its_end.any())
        signals = [*process.observations, *[_ended(process.observations)] * has_an_end]
        added = len(states) - n_states
        moves = np.pad(self.moves(chain), ((0, 0), (0, added), (0, added)))
        moves[:, np.append(self.found_later, [True])[: len(states)]] = np.eye(len(states))[-1]
        seen = np.pad(chain.observation, ((0, 0), (0, added), (0, len(signals) - n_signals)))
        seen[:, np.append(self.shows_its_end, [True])[: len(states)]] = np.eye(len(signals))[-1]
        terms = [
            Term(
                f"{action}@{states[s]}", np.outer(np.eye(len(process.actions))[a], np.eye(len(states))[s]), valued=False
            )
            for a, action in enumerate(process.actions)
            for s in np.flatnonzero(~self.gone)
        ]
        start = np.pad(start * ~self.gone, (0, added))
        pomdp = POMDP.from_arrays(
            moves,
            seen,
            terms,
            horizon=self.horizon,
            start=start / start.sum(),
            states=states,
            actions=process.actions,
            observations=signals,
            sense="maximize",
            discount=process.discount,
            idle_action=process.actions[0],
            name=self.spec.name,
            named_schedules={"never": "never"},
        )
        firsts = zip(signals, pomdp.belief() * seen[0].T, strict=True)
        return replace(pomdp, named_beliefs={f"after-{name}": [b / b.sum()] for name, b in firsts if b.any()})

    def histories(self, cohort: Cohort) -> Histories:
        spec = self.spec
        return Histories(
            cohort, len(spec.process.actions), len(spec.process.observations), (spec.deaths, spec.absorbing)
        )

    def beliefs(self, chain: Chain, cohort: Cohort) -> Floats:
        """[person, epoch, state]: the belief behind each decision."""
        histories = self.histories(cohort)
        return histories.beliefs(chain, self.spec.absorbing, self.gone)[histories.places]

    def fit(self, cohort: Cohort, near: Fit | None = None, diagnose: bool = True) -> Fit:
        """Estimate everything from `cohort` alone. A bootstrap sample starts from `near`, the full fit."""
        spec, histories = self.spec, self.histories(cohort)
        merged, decided = histories.cohort, histories.cohort.decisions
        guess = near.em.chain if near else self._first_chain(histories)
        em = fit_chain(histories, guess, spec.process.action_changes)
        start = em.chain.start if merged.starts is None else np.average(merged.starts, 0, merged.weights)
        pomdp, beliefs = self.pomdp(em.chain, start), histories.beliefs(em.chain, spec.absorbing, self.gone)
        weights = np.broadcast_to(merged.weights[:, None], decided.shape)[decided]
        decisions = merged.epochs(spec.visits.step)[decided], beliefs[decided], merged.actions[decided], weights
        causal = fit_causal(pomdp, ~self.gone, decisions, self.ridge, near.causal if near else None, diagnose)
        paths = histories.likeliest_states(em.chain), merged.actions, merged.weights
        petousis = fit_petousis(*paths, self.moves(em.chain), spec.absorbing, pomdp.discount, self.settings, diagnose)
        others = np.where(np.arange(len(start)) == spec.target, 0.0, weights @ beliefs[decided] + 1e-300)
        return Fit(em, pomdp, causal, petousis, others / others.sum())

    def _first_chain(self, histories: Histories) -> Chain:
        spec, gap = self.spec, histories.cohort.usual_gap if self.spec.process.rates else None
        guess = first_guess(spec.allowed_moves, spec.allowed_signals, len(spec.process.actions), gap)
        # With all actions pooled first, a row that one action never reaches keeps the pooled estimate.
        return fit_chain(histories, guess, (), 1e-6).chain if spec.process.action_changes else guess

    def intervals(self, chain: Chain, cohort: Cohort) -> list[Intervals]:
        """The intervals of the start, the transitions and the observations."""
        spec = self.spec
        starts = ~spec.deaths & (cohort.starts is None)
        moves = spec.allowed_moves & ~(np.eye(len(starts), dtype=bool) & chain.has_rates)
        allowed = [starts, moves, spec.allowed_signals]
        return chain_intervals(self.histories(cohort), chain, allowed, spec.process.action_changes)

    def estimates(self, fit: Fit) -> Floats:
        """[method, quantity]: the threshold, and then each reward."""
        fits = fit.rewards.values()
        thresholds = [each.threshold(self.spec.target, self.spec.intervention, fit.others) for each in fits]
        return np.column_stack([thresholds, [each.rewards.ravel() for each in fits]])


def _ended(taken: Sequence[str]) -> str:
    name = ENDED
    while name in taken:
        name += "_"
    return name
