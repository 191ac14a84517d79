"""One pass through the pipeline on one cohort: the process, the beliefs, and each method's rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.beliefs import Decisions, follow
from pomdp_inverse.learning.clusters import Clusters
from pomdp_inverse.learning.cohort import MISSING, Cohort, lie_within, one_later
from pomdp_inverse.learning.covariates import action_effects, move_effects
from pomdp_inverse.learning.em import EMFit, first_guess, fit_chain
from pomdp_inverse.learning.histories import Chain, Histories, Structure
from pomdp_inverse.learning.intervals import Intervals, chain_intervals
from pomdp_inverse.learning.likelihood import NOT_CONVERGED
from pomdp_inverse.learning.petousis import PetousisFit, Settings, fit_petousis, scaled
from pomdp_inverse.learning.rewards import CausalFit, RewardFit, fit_causal
from pomdp_inverse.learning.spec import ENDED, Spec
from pomdp_inverse.learning.visits import FEW_BLANKS
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rates import moves_from_rates
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import Horizon, Timeline

METHODS = ("causal", "petousis", "petousis-scaled")


@dataclass(frozen=True, eq=False)
class Fit:
    em: EMFit
    pomdp: POMDP  # without its rewards
    rewards: dict[str, RewardFit]  # by method; none for a process alone
    others: Floats  # [state]: how the belief outside the target is shared, on average over the decisions

    @property
    def causal(self) -> CausalFit:
        return cast(CausalFit, self.rewards["causal"])

    @property
    def petousis(self) -> PetousisFit:
        return cast(PetousisFit, self.rewards["petousis"])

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
    gives_a_result: Bools  # [action], and last for a first visit: whether one was seen even where it is missing
    ridge: float
    settings: Settings

    @classmethod
    def of(cls, spec: Spec, cohort: Cohort, ridge: float, settings: Settings) -> "Learner":
        possible = cohort.label_sets[cohort.labels[cohort.decisions]]
        if not spec.is_seen_after_action:
            possible &= cohort.states_showing(spec.allowed_signals)[cohort.observations[cohort.decisions]]
        gone, labels = spec.absorbing & ~possible.any(axis=0), cohort.label_sets[np.unique(cohort.labels)]
        is_found = labels[lie_within(labels, spec.absorbing)].any(axis=0)
        # One person's long follow-up says nothing of how far clinicians look ahead.
        longest = int(cohort.epochs(spec.visits.step)[cohort.visited | (spec.visits.follow_up is None)].max()) + 1
        horizon = spec.process.horizon or longest
        if isinstance(horizon, int) and horizon < longest:
            raise InputError(f"process.horizon is {horizon}, and the longest record has {longest} epochs.")
        return cls(spec, horizon, gone, is_found & ~gone, _gives_a_result(spec, cohort), ridge, settings)

    def moves(self, chain: Chain) -> Floats:
        """The transition probabilities over one epoch, where the covariates are 0."""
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
        if self.spec.is_target_hidden and added:
            moves[:, self.spec.target, [self.spec.target, -1]] = chain.diagnosis[:, 0]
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
            order="observe-then-move" if self.spec.is_seen_after_action else "move-then-observe",
            discount=process.discount,
            idle_action=process.actions[0],
            name=self.spec.name,
            named_schedules={"never": "never"},
        )
        if self.spec.is_seen_after_action or not self.spec.observation:
            return pomdp
        firsts = zip(signals, pomdp.belief() * seen[0].T, strict=True)
        return replace(pomdp, named_beliefs={f"after-{name}": [b / b.sum()] for name, b in firsts if b.any()})

    def histories(self, cohort: Cohort) -> Histories:
        spec = self.spec
        ends = spec.deaths.copy()
        if spec.diagnosis is not None and not spec.is_target_hidden:
            ends[spec.target] = True
        structure = Structure(
            len(spec.process.actions),
            (spec.deaths, spec.absorbing),
            move_effects(spec),
            spec.is_seen_after_action,
            spec.target if spec.is_target_hidden else None,
            None if spec.visits.late_entry == "followed" else (ends, ends if spec.process.rates else spec.deaths),
        )
        return Histories(cohort, structure)

    def results(self, cohort: Cohort) -> Ints:
        """[person, entry]: the observation that has come since the entry before."""
        return one_later(cohort.observations, MISSING) if self.spec.is_seen_after_action else cohort.observations

    def _was_seen(self, cohort: Cohort) -> Bools:
        return np.asarray(cohort.visited & self.gives_a_result[_asked_by(self.spec, cohort)])

    def unconfounded(self, cohort: Cohort) -> Cohort:
        """The histories to which the process is fitted. Some may have no visit left.

        An action that follows an unrecorded result tells of the state, and would seem to change it. So where actions
        have effects, a history stops before those of such an action.
        """
        spec = self.spec
        if spec.action is None or not (spec.process.action_changes or spec.is_target_hidden):
            return cohort
        is_lost = self._was_seen(cohort) & (cohort.signal_sets.sum(axis=1) > 1)[cohort.observations] & cohort.decisions
        ends = is_lost.argmax(axis=1) + (spec.is_seen_after_action or not spec.is_target_hidden)
        return replace(cohort, lengths=np.where(is_lost.any(axis=1), ends, cohort.lengths))

    def decisions(self, chain: Chain, histories: Histories) -> tuple[Decisions, Floats]:
        """Those of the distinct histories, and the beliefs [history, entry, state]."""
        spec, cohort = self.spec, histories.cohort
        was_seen = self._was_seen(cohort)
        return follow(
            cohort,
            self.results(cohort),
            one_later(was_seen, False) if spec.is_seen_after_action else was_seen,
            histories.step_of_beliefs(chain, spec.absorbing, self.gone),
            np.ones(len(self.gone), dtype=bool),
            cohort.epochs(spec.visits.step),
            cohort.values_of(action_effects(spec).variables),
        )

    def fit(self, cohort: Cohort, near: Fit | None = None, diagnose: bool = True) -> Fit:
        """Estimate everything from `cohort` alone. A bootstrap sample starts from `near`, the full fit."""
        spec, histories = self.spec, self.histories(cohort)
        merged, cut = histories.cohort, self.unconfounded(histories.cohort)
        is_whole = np.array_equal(cut.lengths, merged.lengths)
        usable = histories if is_whole else self.histories(cut.only(cut.lengths > cut.first_visits))
        guess = near.em.chain if near else self._first_chain(usable)
        em = fit_chain(usable, guess, spec.process.action_changes, 1e-8 if spec.action else 1e-10)
        start = em.chain.start if merged.starts is None else np.average(merged.starts, 0, merged.weights)
        pomdp, moves = self.pomdp(em.chain, start), self.moves(em.chain)
        if spec.action is None:
            return Fit(em, pomdp, {}, start)
        decisions = self.decisions(em.chain, histories)[0]
        weights, effects = merged.weights[decisions.histories], action_effects(spec)
        given = ~self.gone, effects, decisions, weights, self.ridge, near.causal if near else None, diagnose
        fits = [fit_causal(replace(pomdp, discount=own), *given) for own in self._discounts]
        causal = max(fits, key=lambda fit: fit.log_likelihood)
        posteriors = histories.posteriors(em.chain)
        paths = np.where(posteriors.any(axis=2), posteriors.argmax(axis=2), MISSING), merged.actions, merged.weights
        petousis = fit_petousis(*paths, moves, spec.absorbing, pomdp.discount, self.settings, diagnose)

        def excess(fit: RewardFit) -> float:
            advised = fit.recommend(decisions.epochs, decisions.beliefs) == spec.intervention
            return float(weights @ advised - weights @ (decisions.actions == spec.intervention))

        methods = causal, petousis, scaled(petousis, spec.target, excess)
        others = np.where(np.arange(len(start)) == spec.target, 0.0, weights @ decisions.beliefs + 1e-300)
        return Fit(em, causal.model.pomdp, dict(zip(METHODS, methods, strict=True)), others / others.sum())

    @property
    def _discounts(self) -> list[float]:
        """Where a case stays until it is found, clinicians may count on finding it later or not. So try both."""
        process = self.spec.process
        return [process.discount, *[0.0] * (self.spec.is_target_hidden and "discount" not in process.model_fields_set)]

    def _first_chain(self, histories: Histories) -> Chain:
        spec, gap = self.spec, histories.cohort.usual_gap if self.spec.process.rates else None
        guess = replace(
            first_guess(spec.allowed_moves, spec.allowed_signals, len(spec.process.actions), gap),
            start=~spec.deaths / (~spec.deaths).sum(),
            diagnosis=np.full((len(spec.process.actions) * spec.is_target_hidden, 1, 2), 0.5),
            effects=np.zeros(len(move_effects(spec))),
        )
        # With all actions pooled first, a row that one action never reaches keeps the pooled estimate.
        return fit_chain(histories, guess, (), 1e-6).chain if spec.process.action_changes and spec.action else guess

    def intervals(self, chain: Chain, cohort: Cohort, clusters: Ints) -> list[Intervals]:
        """Those of each of the chain's arrays."""
        cut = self.unconfounded(cohort)
        cohort, clusters = cut.only(is_left := cut.lengths > cut.first_visits), clusters[is_left]
        spec, histories = self.spec, self.histories(cohort)
        starts = ~spec.deaths & (cohort.starts is None)
        moves = spec.allowed_moves & ~(np.eye(len(starts), dtype=bool) & chain.has_rates)
        allowed = [starts, moves, spec.allowed_signals, np.ones(2, dtype=bool)]
        own = (
            Clusters(clusters, histories.places, cohort.weights) if spec.visits.cluster or spec.visits.weight else None
        )
        return chain_intervals(histories, chain, allowed, spec.process.action_changes if spec.action else (), own)

    def estimates(self, fit: Fit) -> Floats:
        """For each method in turn, its threshold and its rewards; and last the effects on the causal rewards."""
        spec, fits = self.spec, fit.rewards.values()
        parts = [np.append(each.threshold(spec.target, spec.intervention, fit.others), each.rewards) for each in fits]
        return np.concatenate([*parts, fit.causal.effects]) if parts else np.zeros(0)


def _asked_by(spec: Spec, cohort: Cohort) -> Ints:
    """[person, entry]: the action whose result is due there, or MISSING at a first visit."""
    if spec.is_seen_after_action:
        return np.maximum(cohort.actions, 0)
    return np.where(cohort.visit_numbers > 1, one_later(cohort.acting, 0), MISSING)


def _gives_a_result(spec: Spec, cohort: Cohort) -> Bools:
    """An action after which none is ever recorded gives none. If most are missing, the spec must say why."""
    stated = next((coding.missing for coding in spec.observation if coding.missing), None)
    names, counted = [*spec.process.actions, "a first visit"], cohort.decisions
    asked, is_blank = _asked_by(spec, cohort)[counted] % len(names), cohort.observations[counted] == MISSING
    recorded, blank = (np.bincount(asked[marks], minlength=len(names)) for marks in (~is_blank, is_blank))
    if spec.process.first_state is not None:
        recorded[-1] = 0
    for action in np.flatnonzero((recorded > 0) & (blank > np.maximum(recorded, FEW_BLANKS)) & (stated is None)):
        raise InputError(
            f'most results of {names[action]} are missing. Set observation.missing to "seen" if whoever decided knew '
            'them, or to "not seen" if there were none.'
        )
    return np.asarray((recorded > 0) & (stated != "not seen"))


def _ended(taken: Sequence[str]) -> str:
    name = ENDED
    while name in taken:
        name += "_"
    return name
