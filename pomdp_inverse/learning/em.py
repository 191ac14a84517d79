"""Expectation-maximisation for transitions and observations, vectorised over people."""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.cohort import MISSING, Cohort
from pomdp_inverse.process.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Chain:
    """A hidden Markov chain with actions. A probability of zero stays zero under EM."""

    start: Floats  # [state], for people with no start belief of their own
    transition: Floats  # [action, state, next state]
    observation: Floats  # [previous action, state, observation]

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        return self.start, self.transition, self.observation


@dataclass(frozen=True)
class Sharing:
    """Which arrays are the same under every action."""

    transitions: bool = False
    observations: bool = False


@dataclass(frozen=True, eq=False)
class EMFit:
    chain: Chain
    history: list[float]  # the log-likelihood as it rose
    converged: bool


def first_guess(allowed_moves: Bools, allowed_signals: Bools, n_actions: int) -> Chain:
    """States tend to stay, and later states show later observations. That breaks the symmetry without chance."""
    n_states, n_signals = allowed_signals.shape
    moves = allowed_moves * (1 + 4 * n_states * np.eye(n_states))
    signals = allowed_signals * np.exp(-3 * np.abs(np.linspace(0, 1, n_states)[:, None] - np.linspace(0, 1, n_signals)))
    repeated = (np.tile(rows / rows.sum(axis=1, keepdims=True), (n_actions, 1, 1)) for rows in (moves, signals))
    return Chain(np.full(n_states, 1 / n_states), *repeated)


class Histories:
    """A cohort laid out for the forward and backward passes. Each epoch holds only the people still in it.

    Inside, people run along the last axis: NumPy sums over a short last axis slowly.
    """

    def __init__(self, cohort: Cohort, n_actions: int, n_signals: int) -> None:
        self.cohort, self.places = cohort.merged()
        cohort, self._shape = self.cohort, (n_actions, n_signals + 1)
        self._starts = None if cohort.starts is None else cohort.starts.T.copy()
        present = [int((cohort.lengths > t).sum()) for t in range(int(cohort.lengths.max()))]
        previous = np.column_stack([np.zeros(len(cohort), dtype=np.intp), np.maximum(cohort.actions, 0)])
        signals = np.where(cohort.observations == MISSING, n_signals, cohort.observations)
        self._took = [(previous[:n, t] == np.arange(n_actions)[:, None])[:, None] * 1.0 for t, n in enumerate(present)]
        self._seen = [previous[:n, t] * (n_signals + 1) + signals[:n, t] for t, n in enumerate(present)]
        self._allowed = [cohort.label_sets[cohort.labels[:n, t]].T * 1.0 for t, n in enumerate(present)]

    def _likelihoods(self, chain: Chain) -> Floats:
        """[state, code of the previous action and the observation]; 1 where nothing was seen."""
        padded = np.concatenate([chain.observation, np.ones((*chain.observation.shape[:2], 1))], axis=2)
        return padded.transpose(1, 0, 2).reshape(len(chain.start), -1)

    def _split(self, t: int, mass: Floats) -> Floats:
        """[(action, state), person]: the mass, under the action that each took before epoch t."""
        n_people = len(self._seen[t])
        return np.asarray(self._took[t] * mass[:, :n_people]).reshape(-1, n_people)

    def _predict(self, chain: Chain, t: int, before: Floats | None) -> Floats:
        if before is None:
            return np.repeat(chain.start[:, None], len(self.cohort), axis=1) if self._starts is None else self._starts
        return np.asarray(chain.transition.reshape(-1, len(chain.start)).T @ self._split(t, before))

    def passes(self, chain: Chain) -> tuple[float, list[Floats], Floats]:
        """The log-likelihood, each epoch's posterior [state, person], and the expected transitions.

        Each step is rescaled to sum to 1, so no history is long enough to underflow.
        """
        weights, table = self.cohort.weights, self._likelihoods(chain)
        filtered, evidence, log_likelihood = list[Floats](), list[Floats](), 0.0
        for t, seen in enumerate(self._seen):
            predicted = self._predict(chain, t, filtered[-1] if t else None)
            # An unreachable state gets no weight backwards either, or a long stay elsewhere would overflow it.
            likelihood = table.take(seen, axis=1) * self._allowed[t] * (predicted > 1e-250)
            joint = predicted * likelihood
            total = joint.sum(axis=0)
            if not total.all():
                raise InputError(
                    f"At epoch {t}, the records of {weights[: len(seen)][total == 0].sum():,.0f} people are impossible "
                    "under the process. Check its moves, shows and absorbing states, and the start beliefs."
                )
            filtered.append(joint / total)
            evidence.append(likelihood / total)
            log_likelihood += float(weights[: len(seen)] @ np.log(total))
        moves, ahead = np.zeros(chain.transition.shape), np.ones(filtered[-1].shape)
        for t in range(len(self._seen) - 1, 0, -1):
            n_people, arriving = len(self._seen[t]), evidence[t] * ahead
            moves += (self._split(t, filtered[t - 1]) @ (arriving * weights[:n_people]).T).reshape(moves.shape)
            filtered[t] *= ahead
            ahead = np.ones(filtered[t - 1].shape)
            ahead[:, :n_people] = (self._took[t] * (chain.transition @ arriving)).sum(axis=0)
        filtered[0] *= ahead
        return log_likelihood, filtered, moves * chain.transition

    def step(self, chain: Chain, sharing: Sharing) -> tuple[float, Chain]:
        """The log-likelihood of `chain`, and the chain that one EM step makes of it."""
        log_likelihood, posteriors, moves = self.passes(chain)
        seen = np.concatenate(self._seen)
        mass = np.hstack([posterior * self.cohort.weights[: posterior.shape[1]] for posterior in posteriors])
        signals = np.array([np.bincount(seen, row, np.prod(self._shape)).reshape(self._shape) for row in mass], float)
        counts = (
            mass[:, : len(self.cohort)].sum(axis=1),
            moves,
            signals.transpose(1, 0, 2)[..., :-1],
        )
        shared = (False, sharing.transitions, sharing.observations)
        return log_likelihood, Chain(*(_frequencies(*part) for part in zip(counts, chain.arrays, shared, strict=True)))

    def likeliest_states(self, chain: Chain) -> Ints:
        """[merged person, epoch], given everything that is known; MISSING past a history's end."""
        states = np.full(self.cohort.labels.shape, MISSING)
        for t, posterior in enumerate(self.passes(chain)[1]):
            states[: posterior.shape[1], t] = posterior.argmax(axis=0)
        return states

    def beliefs(self, chain: Chain, gone: Bools) -> Floats:
        """[merged person, epoch, state]: what could be known when each action was chosen.

        That is the observations so far, the earlier actions, and that earlier labels did not put the person in a
        state in `gone`, or they would have left. Otherwise labels are hindsight, and play no part.
        """
        table, before = self._likelihoods(chain), None
        beliefs = np.zeros((*self.cohort.labels.shape, len(chain.start)))
        for t, seen in enumerate(self._seen):
            belief = _conditioned(self._predict(chain, t, before), table.take(seen, axis=1))
            beliefs[: len(seen), t], before = (
                belief.T,
                _conditioned(belief, np.where(gone[:, None], self._allowed[t], 1.0)),
            )
        return beliefs


def _conditioned(belief: Floats, likelihood: Floats) -> Floats:
    """Bayes' rule. Evidence that the model thinks impossible, as held-out data can be, is passed over."""
    joint = belief * likelihood
    total = joint.sum(axis=0)
    return np.where(total > 0, joint / np.where(total > 0, total, 1), belief)


def _frequencies(counts: Floats, before: Floats, shared: bool) -> Floats:
    """A row that nobody visited stays as it was."""
    counts = np.broadcast_to(counts.sum(axis=0), counts.shape) if shared else counts
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > 1e-200, counts / np.maximum(totals, 1e-200), before)


def fit_chain(
    histories: Histories, chain: Chain, sharing: Sharing, tolerance: float = 1e-8, max_rounds: int = 300
) -> EMFit:
    """EM until the log-likelihood gains less than `tolerance` of itself in a round.

    A round takes two steps and leaps along their direction (Varadhan and Roland's SQUAREM). A leap that would
    lose likelihood is not taken, so the likelihood never falls.
    """
    history: list[float] = []
    for _ in range(max_rounds):
        value, once = histories.step(chain, sharing)
        history.append(value)
        if len(history) > 1 and value - history[-2] <= tolerance * abs(value):
            return EMFit(chain, history, True)
        value, twice = histories.step(once, sharing)
        leap, chain = _leap(chain, once, twice), twice
        landed, after = histories.step(leap, sharing)
        if landed >= value:
            chain = after
    return EMFit(chain, history, False)


def _leap(start: Chain, once: Chain, twice: Chain) -> Chain:
    firsts = [b - a for a, b in zip(start.arrays, once.arrays, strict=True)]
    bends = [c - b - first for b, c, first in zip(once.arrays, twice.arrays, firsts, strict=True)]
    length = np.sqrt(sum((x**2).sum() for x in firsts) / (sum((x**2).sum() for x in bends) or np.inf))
    if length <= 1:
        return twice
    leaps = []
    for origin, first, bend, safe in zip(start.arrays, firsts, bends, twice.arrays, strict=True):
        # No probability may be thrown to zero, from where EM could not bring it back.
        rows = np.maximum(origin + 2 * length * first + length**2 * bend, safe / 10)
        leaps.append(rows / rows.sum(axis=-1, keepdims=True))
    return Chain(*leaps)
