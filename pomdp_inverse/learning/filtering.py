"""The beliefs behind one group's decisions, in a given model."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.beliefs import Decisions, ImpossibleHistory, follow
from pomdp_inverse.learning.cohort import MISSING, Cohort, one_later
from pomdp_inverse.learning.covariates import action_effects
from pomdp_inverse.learning.records import Records
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.dynamics import Dynamics, at_epoch
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import parse_belief
from pomdp_inverse.process.sparse import Sparse, compressed, entries_in


class Group:
    """The distinct histories of the people who share a model. An epoch with no recorded action takes the idle one.

    Attributes:
        people: Their numbers in the records.
        cohort: The histories, as far as the model goes.
        places: [person]: the history.
        results: [history, epoch]: what has been seen since the last action.
        effects: Those on the rewards.
    """

    def __init__(self, records: Records, people: Ints, pomdp: POMDP) -> None:
        self._records, self.people, self.effects = records, people, action_effects(records.spec)
        cohort, self.places = records.cohort.only(people).merged()
        self._examples = people[np.unique(self.places, return_index=True)[1]]  # a person for each history
        n_epochs = cohort.labels.shape[1] if pomdp.timeline.is_endless else pomdp.horizon
        for history, epoch in np.argwhere(cohort.decisions & (np.arange(cohort.labels.shape[1]) >= n_epochs))[:1]:
            raise InputError(
                f"{self._place(history, epoch)}: this decision falls after the model's {pomdp.timeline.label}. Check "
                "visits.origin and visits.step, or lengthen the model."
            )
        self.cohort = replace(cohort, lengths=np.minimum(cohort.lengths, n_epochs))
        self.results = _results_in_place(pomdp, cohort)
        self._entries = self._first_epochs(pomdp)
        self._taken, codings = np.where(cohort.decisions, cohort.actions, pomdp.idle), records.spec.observation
        self._was_seen = one_later(self._taken != pomdp.idle, False)
        at_later_visits = cohort.visited & (cohort.visit_numbers > 1)
        for coding in codings:
            self._was_seen |= one_later(cohort.decisions, False) if coding.is_after_action else at_later_visits
        self._was_seen &= all(coding.missing != "not seen" for coding in codings)

    def _place(self, history: int, epoch: int) -> str:
        return f"{self._records.path}, line {self._records.lines[self._examples[history], epoch]}"

    def _first_epochs(self, pomdp: POMDP) -> Ints:
        """For each history, the epoch at which its start belief holds."""
        stated, firsts = self._records.spec.visits.late_entry, self.cohort.first_visits
        if stated not in (None, "idle"):
            return firsts
        # Over an infinite horizon, times may as well count from 1.
        earliest = min(self._records.cohort.first_visits.min(), 1) if pomdp.timeline.is_endless else 0
        is_shown = (self.results[np.arange(len(firsts)), firsts] != MISSING) & (pomdp.dynamics.revealed is not None)
        for history in np.flatnonzero((firsts > earliest) & ~is_shown & (stated is None))[:1]:
            raise InputError(
                f"{self._place(history, firsts[history])}: this person's first row comes after the model's start, "
                'and what was done before is unknown. Set visits.late_entry to "idle" if nothing was, to "start" if '
                "the start belief holds at the first row, or to the belief there."
            )
        return 0 * firsts

    def decisions(self, pomdp: POMDP, is_open: Bools) -> tuple[Decisions, Floats]:
        """Those that are made in an open state, and the beliefs [history, epoch, state]."""
        cohort, stated = self.cohort, self._records.spec.visits.late_entry
        starts = np.tile(pomdp.belief(), (len(cohort), 1)) if cohort.starts is None else cohort.starts
        if isinstance(stated, dict):
            starts = np.where(self._entries[:, None] > 0, parse_belief(stated, pomdp.states), starts)

        def step(epoch: int, histories: Ints, beliefs: Floats, seen: Ints) -> Floats:
            mass, goes_on = starts[histories], self._entries[histories] < epoch
            if goes_on.any():
                actions = self._taken[histories[goes_on], epoch - 1]
                mass[goes_on] = _updated(pomdp.dynamics, epoch - 1, beliefs[goes_on], actions, seen[goes_on])
            if (is_first := ~goes_on & (seen != MISSING)).any():  # as if the idle action had been taken
                mass[is_first] *= at_epoch(pomdp.dynamics.observation, epoch)[pomdp.idle].T[seen[is_first]]
            decides = cohort.decisions[histories, epoch] & (np.bincount(histories, mass @ is_open)[histories] > 0)
            mass[decides] *= is_open  # anyone who is given an action has not yet left the process
            return mass

        try:
            covariates = cohort.values_of(self.effects.variables)
            return follow(cohort, self.results, self._was_seen, step, is_open, cohort.epochs(1), covariates)
        except ImpossibleHistory as error:
            raise self._impossible(pomdp, *error.args) from None

    def _impossible(self, pomdp: POMDP, history: int, epoch: int) -> InputError:
        shown = " or ".join(np.compress(self.cohort.signal_sets[self.results[history, epoch]], pomdp.observations))
        after = f"after {pomdp.actions[self._taken[history, epoch - 1]]} and what came before"
        cause = f"The model never shows {shown or 'all its results at once'} "
        if epoch > self._entries[history]:
            cause += f"{after}. Check it, and observation.timing."
        else:
            cause += "at its start, where a result counts as the idle action's. Check observation.timing, or leave it "
            cause += "blank and put what it tells into the start belief."
        return self._records.impossible(self._examples[history], epoch, cause)


def _results_in_place(pomdp: POMDP, cohort: Cohort) -> Ints:
    """The observations, with late results moved back to the action that produced them.

    An observation after missed epochs is such a result if the idle action can never show it.
    """
    is_idle = np.zeros(len(pomdp.observations), dtype=bool)
    for actions, seen, *_ in map(pomdp.dynamics.entries, range(pomdp.dynamics.n_epochs)):
        is_idle[seen[actions == pomdp.idle]] = True
    is_never_idle = ~(cohort.signal_sets @ is_idle)
    last = np.maximum.accumulate(np.where(cohort.decisions, np.arange(cohort.actions.shape[1]), -1), axis=1)
    person, epoch = np.nonzero(is_never_idle[cohort.observations[:, 1:]] & (last[:, :-1] >= 0))
    observations, due = cohort.observations.copy(), last[person, epoch] + 1
    is_late = observations[person, due] == MISSING
    person, due, epoch = person[is_late], due[is_late], epoch[is_late] + 1
    observations[person, due], observations[person, epoch] = observations[person, epoch], MISSING
    return observations


def _updated(dynamics: Dynamics, epoch: int, beliefs: Floats, actions: Ints, seen: Ints) -> Floats:
    (branches, states), n_outcomes = np.nonzero(beliefs), len(dynamics.observations) + 1
    rows = (actions * n_outcomes + seen % n_outcomes)[branches] * beliefs.shape[1] + states
    places, following, chances = entries_in(_by_outcome(dynamics, min(epoch, dynamics.n_epochs - 1)), rows)
    masses = chances * beliefs[branches, states][places]
    totals = np.bincount(branches[places] * beliefs.shape[1] + following, masses, beliefs.size)
    return np.asarray(totals, dtype=float).reshape(beliefs.shape)


@lru_cache(maxsize=1)  # since a model often has the same probabilities at every epoch
def _by_outcome(dynamics: Dynamics, epoch: int) -> Sparse:
    """[(action, observation, state), next state]. A last observation stands for any."""
    actions, seen, states, following, chances = dynamics.entries(epoch)
    size, n_outcomes = len(dynamics.states), len(dynamics.observations) + 1
    rows = np.concatenate([(actions * n_outcomes + own) * size + states for own in (seen, n_outcomes - 1)])
    return compressed(
        (np.tile(chances, 2), (rows, np.tile(following, 2))), (len(dynamics.actions) * n_outcomes * size, size)
    )


def open_states(group: Group, pomdp: POMDP, counts: list[Floats]) -> tuple[Bools, Decisions, Floats]:
    """Which states are not the end of a record; and the group's decisions and beliefs.

    An end is a state from which on no action changes the moves or the `counts`. Or it is an absorbing one whose arrival
    is always seen, and in which nobody is recorded to decide.
    """
    dynamics = pomdp.dynamics
    earns_the_same = np.all([np.isclose(own, own[0], round_off.SAME, 0).all(axis=(0, 2)) for own in counts], axis=0)
    is_open = dynamics.leading_to(~earns_the_same | dynamics.depends_on_the_action)
    decisions, beliefs = group.decisions(pomdp, is_open)
    is_end = dynamics.absorbing & ~decisions.beliefs.any(axis=0)
    for actions, seen, states, following, _ in map(
        dynamics.entries, range(dynamics.n_epochs * (is_end & is_open).any())
    ):
        outcomes, arrives = actions * len(dynamics.observations) + seen, ~dynamics.absorbing[states]
        is_unclear = np.isin(outcomes, outcomes[arrives & ~dynamics.absorbing[following]])
        is_end[following[arrives & is_unclear]] = False
    return is_open & ~is_end, decisions, beliefs
