"""A learned chain as a POMDP. The rewards are fitted in this very model, and it is the one that is exported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.cohort import Cohort, lie_within
from pomdp_inverse.learning.em import Chain
from pomdp_inverse.learning.spec import ENDED, Spec
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rates import moves_from_rates
from pomdp_inverse.process.terms import Term
from pomdp_inverse.process.timeline import Horizon, Timeline


@dataclass(frozen=True, eq=False)
class Outline:
    """What all the records say of the model, apart from its numbers.

    Nobody decides in a state that is `gone`, such as death: entering it shows the observation "ended". A state that is
    `found_later`, such as a cancer, is hidden at one last decision, and then leads to a further state "ended".
    """

    spec: Spec
    horizon: Horizon
    gone: Bools
    found_later: Bools

    @classmethod
    def of(cls, spec: Spec, cohort: Cohort) -> "Outline":
        shown = spec.states_showing
        possible = cohort.label_sets[cohort.labels[cohort.decisions]] & shown[cohort.observations[cohort.decisions]]
        gone, labels = spec.absorbing & ~possible.any(axis=0), cohort.label_sets[np.unique(cohort.labels)]
        is_found = labels[lie_within(labels, spec.absorbing)].any(axis=0)
        longest = int(cohort.epochs(spec.visits.step).max()) + 1
        horizon = spec.process.horizon or longest
        if isinstance(horizon, int) and horizon < longest:
            raise InputError(f"process.horizon is {horizon}, and the longest record has {longest} epochs.")
        return cls(spec, horizon, gone, is_found & ~gone)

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
        """With a term for each action and each state that is not `gone`, and no values for them yet."""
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


def _ended(taken: Sequence[str]) -> str:
    name = ENDED
    while name in taken:
        name += "_"
    return name
