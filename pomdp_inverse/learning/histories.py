"""The likelihood of people's histories under a hidden Markov chain, and the counts that it expects in them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pomdp_inverse.errors import InputError, check_array
from pomdp_inverse.learning.beliefs import Step
from pomdp_inverse.learning.cohort import MISSING, Cohort, lie_within, one_later
from pomdp_inverse.learning.covariates import Effects
from pomdp_inverse.learning.moves import Moves, Steps
from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows

_MOST_MOVES_IN_A_GAP = 20  # visits cannot tell a faster rate from an infinite one
_PASSED_OVER = 1e-50


@dataclass(frozen=True, eq=False)
class Chain:
    """A hidden Markov chain with actions. A probability of zero stays zero under EM."""

    start: Floats  # [state], for people with no start belief of their own
    transition: Floats  # [action, state, next state] with covariates of 0: probabilities, or rates with no diagonal
    observation: Floats  # [the action before it, state, observation]
    has_rates: bool = False
    diagnosis: Floats = field(default_factory=lambda: np.zeros((0, 1, 2)))  # [action, 1, (missed, found)], if hidden
    effects: Floats = field(default_factory=lambda: np.zeros(0))  # of the covariates on the moves

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in ("start", "transition", "observation", "diagnosis", "effects")}


@dataclass(frozen=True, eq=False)
class Counts:
    """EM's expected counts, on the axes of a chain's arrays."""

    log_likelihood: float
    by_history: Floats  # the log-likelihood of one person with each
    start: Floats
    moves: Floats  # [kind, state, next state]
    exposure: Floats  # [kind, state]: the epochs or the time spent there
    signals: Floats
    diagnoses: Floats


@dataclass(frozen=True)
class Structure:
    """What a spec says of how histories arise."""

    n_actions: int
    exact: tuple[Bools, Bools] | None = None  # with rates, the states entered at a known time: at and between visits
    effects: Effects | None = None
    is_seen_after_action: bool = False
    hidden_target: int | None = None  # a state whose diagnosis can be missed
    bar_entry: tuple[Bools, Bools] | None = None  # the states that keep people out: before their first visit, and at it


class Histories:
    """A cohort laid out for the forward and backward passes. Each epoch holds only the people still in it.

    Inside, people run along the last axis: NumPy sums over a short last axis slowly.

    Attributes:
        cohort: The distinct histories.
        places: Each person's history.
        actions: Each kind of move's action.
        covariates: [kind, effect].
    """

    def __init__(self, cohort: Cohort, structure: Structure) -> None:
        (self.cohort, self.places), self.structure = cohort.merged(), structure
        rows = self._rows = self._with_late_entry(self.cohort)
        self._present = [int((rows.lengths > t).sum()) for t in range(int(rows.lengths.max()))]
        acting = rows.acting
        self._tested = acting if structure.is_seen_after_action else one_later(acting, 0)
        self._starts = None if rows.starts is None else rows.starts.T.copy()
        self._seen = self._by_entry(self._tested * len(rows.signal_sets) + rows.observations % len(rows.signal_sets))
        self._allowed = [rows.label_sets[labels].T * 1.0 for labels in self._by_entry(rows.labels)]
        self._diagnoses = None if structure.hidden_target is None else self._by_entry(self._diagnosis_codes(acting))
        kinds, self.fastest_rate = self._kinds(one_later(acting, 0)), np.inf
        if rows.gaps is None or structure.exact is None:
            self._steps = Steps(kinds)
        else:
            at_a_row, between = (lie_within(rows.label_sets, states) for states in structure.exact)
            dies = self._by_entry(np.where(rows.visited, at_a_row[rows.labels], between[rows.labels]))
            self._steps = Steps(kinds, self._by_entry(rows.gaps), dies)
            self.fastest_rate = _MOST_MOVES_IN_A_GAP / self.cohort.usual_gap

    def _by_entry(self, array: np.ndarray) -> list[np.ndarray]:
        return [array[:count, t].copy() for t, count in enumerate(self._present)]

    def _with_late_entry(self, cohort: Cohort) -> Cohort:
        """Add two rows for each way of entering late: the people who got that far, and all who set out with them.

        The first has a negative weight, which conditions the likelihood on entry. With the second, the counts include
        those who were lost before entry, as Turnbull's method does.
        """
        self._own, self._late = np.arange(len(cohort)), np.flatnonzero(cohort.first_visits > 0)
        if self.structure.bar_entry is None or not (self.structure.bar_entry[0].any() and len(self._late)):
            self._late = self._entry_of = self._entered = self._set_out = self._own[:0]
            return cohort
        late = cohort.only(self._late)
        to_go, nothing = (
            late.first_visits[:, None] - np.arange(late.labels.shape[1]),
            np.full_like(late.labels, MISSING),
        )
        entered, entry_of = replace(
            late,
            observations=nothing,
            actions=nothing,
            visited=np.zeros_like(late.visited),
            lengths=late.first_visits + 1,
            labels=np.where(to_go < 0, 0, len(cohort.label_sets) + (to_go == 0)),
            gaps=None if late.gaps is None else late.gaps * (to_go >= 0),
            covariates=None if late.covariates is None else late.covariates * (to_go > 0)[..., None],
        ).merged()
        parts = cohort, replace(entered, weights=-entered.weights), replace(entered, labels=0 * entered.labels)
        rows = replace(
            cohort,
            label_sets=np.vstack([cohort.label_sets, ~np.array(self.structure.bar_entry)]),
            **{name: np.concatenate([part.arrays[name] for part in parts]) for name in cohort.arrays},
        )
        order = np.argsort(-rows.lengths, kind="stable")
        self._own, self._entered, self._set_out = np.split(np.argsort(order), [len(cohort), len(rows) - len(entered)])
        self._entry_of = self._entered[entry_of]
        return rows.only(order)

    def _diagnosis_codes(self, acting: Ints) -> Ints:
        """Places in a chain's flat `diagnosis`, or one past its end where no diagnosis could have been recorded."""
        rows, target = self._rows, self.structure.hidden_target or 0
        is_watched = rows.visited if rows.gaps is not None else rows.visit_numbers > 0
        return np.where(is_watched, 2 * acting + (rows.known_to_be(target) == 1), 2 * self.structure.n_actions)

    def _kinds(self, actions: Ints) -> list[Ints]:
        effects = self.structure.effects
        values = one_later(self._rows.values_of(effects.variables if effects else np.zeros(0, dtype=np.intp)), 0.0)
        every = np.concatenate(self._by_entry(np.concatenate([actions[..., None], values], axis=2)))
        first, kinds = distinct_rows(every) if effects else np.unique(every, return_index=True, return_inverse=True)[1:]
        check_array("The moves for each value of the covariates", (len(first), *self._rows.label_sets.shape[1:] * 2))
        self.actions, self.covariates = every[first, 0].astype(np.intp), every[first, 1:]
        return np.split(kinds.ravel(), np.cumsum(self._present)[:-1])

    def multipliers(self, chain: Chain) -> Floats:
        """[kind, state, next state]: what the covariates multiply the chain's `transition` by."""
        if not self.structure.effects:
            return np.ones((len(self.actions), *chain.transition.shape[1:]))
        factors = np.exp(np.tensordot(self.covariates * chain.effects, self.structure.effects.on, 1).clip(-200, 200))
        if chain.has_rates:
            return np.asarray(factors)
        return np.asarray(factors / (factors * chain.transition[self.actions]).sum(axis=2, keepdims=True))

    def _moves(self, chain: Chain) -> Moves:
        return self._steps.moves(
            np.minimum(chain.transition[self.actions] * self.multipliers(chain), self.fastest_rate)
        )

    def _start(self, chain: Chain) -> Floats:
        return np.repeat(chain.start[:, None], len(self._rows), axis=1) if self._starts is None else self._starts

    def _passes(self, chain: Chain) -> tuple[Floats, Floats, list[Floats], Moves]:
        """Each row's log-likelihood and weight, each epoch's posterior [state, row], and the moves with their counts.

        Each step is rescaled to sum to 1, so no history is long enough to underflow.
        """
        weights, moves, logs = self._rows.weights.copy(), self._moves(chain), np.zeros(len(self._rows))
        table = (chain.observation @ self._rows.signal_sets.T).swapaxes(0, 1).reshape(len(chain.start), -1)
        filtered, evidence = list[Floats](), list[Floats]()
        for t, seen in enumerate(self._seen):
            predicted = moves.forwards(t, filtered[-1]) if t else self._start(chain)
            # An unreachable state gets no weight backwards either, or a long stay elsewhere would overflow it.
            likelihood = table.take(seen, axis=1) * self._allowed[t] * (predicted > 1e-250)
            if self._diagnoses is not None:
                likelihood[self.structure.hidden_target] *= np.append(chain.diagnosis, 1)[self._diagnoses[t]]
            joint = predicted * likelihood
            total = joint.sum(axis=0)
            if not total.all():
                raise InputError(
                    f"At epoch {t}, the records of {weights[: len(seen)].clip(0)[total == 0].sum():,.0f} people are "
                    "impossible under the process. Check its moves, shows and absorbing states, and the start beliefs."
                )
            filtered.append(joint / total)
            evidence.append(likelihood / total)
            logs[: len(seen)] += np.log(total)
        weights[self._set_out] *= np.exp(-logs[self._entered].clip(-30))
        ahead = np.ones(filtered[-1].shape)
        for t in range(len(self._seen) - 1, 0, -1):
            n_people, arriving = len(self._seen[t]), evidence[t] * ahead
            filtered[t] *= ahead
            ahead = np.ones(filtered[t - 1].shape)
            ahead[:, :n_people] = moves.backwards(t, filtered[t - 1], arriving, weights[:n_people])
        filtered[0] *= ahead
        return logs, weights, filtered, moves

    def counts(self, chain: Chain) -> Counts:
        logs, weights, posteriors, moves = self._passes(chain)
        by_history, sets = logs[self._own], self._rows.signal_sets[:-1]
        by_history[self._late] -= logs[self._entry_of]
        mass = np.hstack([posterior * weights[: posterior.shape[1]] for posterior in posteriors])
        seen, shape = np.concatenate(self._seen), (self.structure.n_actions, len(sets) + 1)
        by_code = np.array([np.bincount(seen, row, np.prod(shape)).reshape(shape) for row in mass]).swapaxes(0, 1)
        signals = chain.observation * ((by_code[..., :-1] / np.maximum(chain.observation @ sets.T, 1e-300)) @ sets)
        diagnoses = np.zeros(chain.diagnosis.size + 1)
        if self._diagnoses is not None:
            np.add.at(diagnoses, np.concatenate(self._diagnoses), mass[self.structure.hidden_target])
        counts = mass[:, : len(weights)].sum(axis=1), *moves.totals(), signals, diagnoses[:-1].reshape(-1, 1, 2)
        return Counts(float(self.cohort.weights @ by_history), by_history, *(np.maximum(own, 0) for own in counts))

    def posteriors(self, chain: Chain) -> Floats:
        """[history, epoch, state], given everything that is known; 0 past a history's end."""
        found = np.zeros((*self._rows.labels.shape, len(chain.start)))
        # The chain may have been fitted to only a part of each history.
        floored: dict[str, Any] = {name: array + _PASSED_OVER for name, array in chain.arrays.items()}
        chain = replace(chain, **floored)
        for t, posterior in enumerate(self._passes(chain)[2]):
            found[: posterior.shape[1], t] = posterior.T
        return found[self._own]

    def step_of_beliefs(self, chain: Chain, absorbing: Bools, gone: Bools) -> Step:
        """How the clinician's belief gets from one entry to the next.

        State labels are hindsight, and are used for only two things: whether the person is now in a `gone` state, and
        whether they were earlier in an `absorbing` one.
        """
        moves, starts, target = self._moves(chain), self._start(chain), self.structure.hidden_target
        chances = np.concatenate([chain.observation, np.ones((*chain.observation.shape[:2], 1))], axis=2)

        def step(t: int, histories: Ints, beliefs: Floats, seen: Ints) -> Floats:
            rows, is_after = self._own[histories], self.structure.is_seen_after_action
            result = chances[self._tested[rows, t - is_after], :, seen].T
            if t:
                earlier = np.where(absorbing[:, None], self._allowed[t - 1][:, rows], 1.0)
                if self._diagnoses is not None:
                    earlier[target] *= np.append(chain.diagnosis, 1)[self._diagnoses[t - 1][rows]]
                mass = moves.carried(t, _given(_given(beliefs.T, result) if is_after else beliefs.T, earlier), rows)
            else:
                mass = starts[:, rows]
            mass = mass if is_after else _given(mass, result)
            return _given(mass, np.where(gone[:, None], self._allowed[t][:, rows], 1.0)).T

        return step


def _given(mass: Floats, likelihood: Floats) -> Floats:
    """Evidence that the model thinks impossible, as held-out data can be, is passed over."""
    joint = mass * likelihood
    return np.where(joint.any(axis=0), joint, _PASSED_OVER * mass)
