"""Expectation-maximisation for transitions and observations, vectorised over people."""

from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.learning.cohort import MISSING, Cohort, lie_within
from pomdp_inverse.learning.moves import EpochMoves, Gaps, TimedMoves
from pomdp_inverse.process.arrays import Bools, Floats, Ints

_MOST_MOVES_IN_A_GAP = 20  # visits cannot tell a faster rate from an infinite one


@dataclass(frozen=True, eq=False)
class Chain:
    """A hidden Markov chain with actions. A probability of zero stays zero under EM."""

    start: Floats  # [state], for people with no start belief of their own
    transition: Floats  # [action, state, next state]: probabilities, or rates with a diagonal of 0
    observation: Floats  # [previous action, state, observation]
    has_rates: bool = False

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        return self.start, self.transition, self.observation


@dataclass(frozen=True, eq=False)
class Counts:
    """What the records are expected to hold, on the axes of a chain's arrays."""

    log_likelihood: float
    start: Floats
    moves: Floats
    exposure: Floats  # [action, state]: the epochs or the time spent there
    signals: Floats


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


def first_guess(allowed_moves: Bools, allowed_signals: Bools, n_actions: int, gap: float | None = None) -> Chain:
    """States tend to stay, and later states show later observations. That breaks the symmetry without chance.

    With the usual `gap` between visits, the chain has rates.
    """
    n_states, n_signals = allowed_signals.shape
    moves = allowed_moves * (1 + 4 * n_states * np.eye(n_states))
    signals = allowed_signals * np.exp(-3 * np.abs(np.linspace(0, 1, n_states)[:, None] - np.linspace(0, 1, n_signals)))
    repeated = (np.tile(rows / rows.sum(axis=1, keepdims=True), (n_actions, 1, 1)) for rows in (moves, signals))
    transition, observation = repeated
    if gap is not None:
        transition = allowed_moves * (1 - np.eye(n_states)) * np.ones((n_actions, 1, 1)) / (4 * n_states * gap)
    return Chain(np.full(n_states, 1 / n_states), transition, observation, gap is not None)


class Histories:
    """A cohort laid out for the forward and backward passes. Each epoch holds only the people still in it.

    Inside, people run along the last axis: NumPy sums over a short last axis slowly.
    """

    def __init__(
        self, cohort: Cohort, n_actions: int, n_signals: int, exact: tuple[Bools, Bools] | None = None
    ) -> None:
        """`exact` has the states that are entered at just the time of a row, and of an entry between the visits."""
        self.cohort, self.places = cohort.merged()
        cohort, self._shape = self.cohort, (n_actions, n_signals + 1)
        self._starts = None if cohort.starts is None else cohort.starts.T.copy()
        present = [int((cohort.lengths > t).sum()) for t in range(int(cohort.lengths.max()))]
        previous = np.column_stack([np.zeros(len(cohort), dtype=np.intp), np.maximum(cohort.actions, 0)])
        signals = np.where(cohort.observations == MISSING, n_signals, cohort.observations)
        self._took = [(previous[:n, t] == np.arange(n_actions)[:, None])[:, None] * 1.0 for t, n in enumerate(present)]
        self._seen = [previous[:n, t] * (n_signals + 1) + signals[:n, t] for t, n in enumerate(present)]
        self._allowed = [cohort.label_sets[cohort.labels[:n, t]].T * 1.0 for t, n in enumerate(present)]
        self._gaps, self.fastest_rate = None, np.inf
        if cohort.gaps is not None and exact is not None:
            at_a_row, between = (lie_within(cohort.label_sets, states) for states in exact)
            is_exact = np.where(cohort.visited, at_a_row[cohort.labels], between[cohort.labels])
            dies = [is_exact[:n, t] for t, n in enumerate(present)]
            gaps = [cohort.gaps[:n, t] for t, n in enumerate(present)]
            self._gaps = Gaps([previous[:n, t] for t, n in enumerate(present)], gaps, dies)
            self.fastest_rate = _MOST_MOVES_IN_A_GAP / cohort.usual_gap

    def _likelihoods(self, chain: Chain) -> Floats:
        """[state, code of the previous action and the observation]; 1 where nothing was seen."""
        padded = np.concatenate([chain.observation, np.ones((*chain.observation.shape[:2], 1))], axis=2)
        return padded.transpose(1, 0, 2).reshape(len(chain.start), -1)

    def _moves(self, chain: Chain) -> EpochMoves | TimedMoves:
        if self._gaps is None:
            return EpochMoves(chain.transition, self._took)
        return TimedMoves(np.minimum(chain.transition, self.fastest_rate), self._gaps)

    def _start(self, chain: Chain) -> Floats:
        return np.repeat(chain.start[:, None], len(self.cohort), axis=1) if self._starts is None else self._starts

    def passes(self, chain: Chain) -> tuple[float, list[Floats], tuple[Floats, Floats]]:
        """The log-likelihood, each epoch's posterior [state, person], and the expected moves and exposure.

        Each step is rescaled to sum to 1, so no history is long enough to underflow.
        """
        weights, table, moves = self.cohort.weights, self._likelihoods(chain), self._moves(chain)
        filtered, evidence, log_likelihood = list[Floats](), list[Floats](), 0.0
        for t, seen in enumerate(self._seen):
            predicted = moves.forwards(t, filtered[-1]) if t else self._start(chain)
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
        ahead = np.ones(filtered[-1].shape)
        for t in range(len(self._seen) - 1, 0, -1):
            n_people, arriving = len(self._seen[t]), evidence[t] * ahead
            filtered[t] *= ahead
            ahead = np.ones(filtered[t - 1].shape)
            ahead[:, :n_people] = moves.backwards(t, filtered[t - 1], arriving, weights[:n_people])
        filtered[0] *= ahead
        return log_likelihood, filtered, moves.totals()

    def counts(self, chain: Chain) -> Counts:
        log_likelihood, posteriors, moves = self.passes(chain)
        seen = np.concatenate(self._seen)
        mass = np.hstack([posterior * self.cohort.weights[: posterior.shape[1]] for posterior in posteriors])
        signals = np.array([np.bincount(seen, row, np.prod(self._shape)).reshape(self._shape) for row in mass], float)
        start = mass[:, : len(self.cohort)].sum(axis=1)
        return Counts(log_likelihood, start, *moves, signals.transpose(1, 0, 2)[..., :-1])

    def step(self, chain: Chain, sharing: Sharing) -> tuple[float, Chain]:
        """The log-likelihood of `chain`, and the chain that one EM step makes of it."""
        counts = self.counts(chain)
        transition = _frequencies(counts.moves, counts.exposure, chain.transition, sharing.transitions)
        observation = _frequencies(counts.signals, counts.signals.sum(axis=2), chain.observation, sharing.observations)
        start = counts.start / counts.start.sum()
        return counts.log_likelihood, Chain(
            start, np.minimum(transition, self.fastest_rate), observation, chain.has_rates
        )

    def likeliest_states(self, chain: Chain) -> Ints:
        """[merged person, epoch], given everything that is known; MISSING past a history's end."""
        states = np.full(self.cohort.labels.shape, MISSING)
        for t, posterior in enumerate(self.passes(chain)[1]):
            states[: posterior.shape[1], t] = posterior.argmax(axis=0)
        return states

    def beliefs(self, chain: Chain, absorbing: Bools, gone: Bools) -> Floats:
        """[merged person, epoch, state]: what could be known when each action was chosen.

        That is the observations so far, the earlier actions, that the person is in none of the states `gone`, and that
        earlier labels did not put them in an `absorbing` one, or they would have left. Otherwise labels are hindsight,
        and play no part.
        """
        table, moves, before = self._likelihoods(chain), self._moves(chain), self._start(chain)
        beliefs = np.zeros((*self.cohort.labels.shape, len(chain.start)))
        for t, seen in enumerate(self._seen):
            belief = _conditioned(moves.forwards(t, before) if t else before, table.take(seen, axis=1))
            belief = _conditioned(belief, np.where(gone[:, None], self._allowed[t], 1.0))
            beliefs[: len(seen), t] = belief.T
            before = _conditioned(belief, np.where(absorbing[:, None], self._allowed[t], 1.0))
        return beliefs


def _conditioned(belief: Floats, likelihood: Floats) -> Floats:
    """Bayes' rule. Evidence that the model thinks impossible, as held-out data can be, is passed over."""
    joint = belief * likelihood
    total = joint.sum(axis=0)
    return np.where(total > 0, joint / np.where(total > 0, total, 1), belief)


def _frequencies(counts: Floats, exposure: Floats, before: Floats, shared: bool) -> Floats:
    """A row that nobody visited stays as it was."""
    if shared:
        counts, exposure = counts.sum(axis=0), exposure.sum(axis=0)
    return np.where(exposure[..., None] > 1e-200, counts / np.maximum(exposure[..., None], 1e-200), before)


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
        leaps.append(rows if twice.has_rates and safe is twice.transition else rows / rows.sum(axis=-1, keepdims=True))
    return replace(twice, start=leaps[0], transition=leaps[1], observation=leaps[2])
