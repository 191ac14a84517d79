"""Expectation-maximisation for transitions and observations, vectorised over people.

People move from one entry of their history to the next in whole epochs (`EpochMoves`), or by rates over the true time
between them (`TimedMoves`). Those work on arrays [state, person], where entry t holds only the people whose history
is that long.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln, xlogy

from pomdp_inverse.errors import InputError, check_array
from pomdp_inverse.learning.cohort import MISSING, Cohort, lie_within
from pomdp_inverse.process.arrays import Bools, Floats, Ints

EVERYTHING = ("transitions", "observations")  # what an action can change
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
    """EM's expected counts, on the axes of a chain's arrays."""

    log_likelihood: float
    start: Floats
    moves: Floats
    exposure: Floats  # [action, state]: the epochs or the time spent there
    signals: Floats


@dataclass(frozen=True, eq=False)
class EMFit:
    chain: Chain
    history: list[float]  # the log-likelihood as it rose
    converged: bool


def first_guess(allowed_moves: Bools, allowed_signals: Bools, n_actions: int, gap: float | None = None) -> Chain:
    """States tend to stay, and later states show later observations. That breaks the symmetry deterministically.

    If the usual `gap` between visits is given, the chain has rates in place of probabilities.
    """
    n_states, n_signals = allowed_signals.shape
    moves = allowed_moves * (1 + 4 * n_states * np.eye(n_states))
    signals = allowed_signals * np.exp(-3 * np.abs(np.linspace(0, 1, n_states)[:, None] - np.linspace(0, 1, n_signals)))
    repeated = (np.tile(rows / rows.sum(axis=1, keepdims=True), (n_actions, 1, 1)) for rows in (moves, signals))
    transition, observation = repeated
    if gap is not None:
        transition = allowed_moves * (1 - np.eye(n_states)) * np.ones((n_actions, 1, 1)) / (4 * n_states * gap)
    return Chain(np.full(n_states, 1 / n_states), transition, observation, gap is not None)


class EpochMoves:
    """Moves in whole epochs. `took[t]` is [action, 1, person]: 1 for the action taken before entry t."""

    def __init__(self, transition: Floats, took: list[Floats]) -> None:
        self._transition, self._took, self._slopes = transition, took, np.zeros(transition.shape)

    def _split(self, t: int, mass: Floats) -> Floats:
        """[(action, state), person]."""
        n_people = self._took[t].shape[2]
        return np.asarray(self._took[t] * mass[:, :n_people]).reshape(-1, n_people)

    def forwards(self, t: int, mass: Floats) -> Floats:
        return np.asarray(self._transition.reshape(-1, len(mass)).T @ self._split(t, mass))

    def backwards(self, t: int, before: Floats, arriving: Floats, weights: Floats) -> Floats:
        """Carry the evidence `arriving` back to the entry before, and count the moves on the way."""
        self._slopes += (self._split(t, before) @ (arriving * weights).T).reshape(self._slopes.shape)
        return np.asarray((self._took[t] * (self._transition @ arriving)).sum(axis=0))

    def totals(self) -> tuple[Floats, Floats]:
        """The expected moves [action, state, next state], and the epochs spent in each state [action, state]."""
        moves = self._slopes * self._transition
        return moves, moves.sum(axis=2)


class Gaps:
    """The distinct pairs of an action and its duration, and each person's pair at each entry."""

    def __init__(self, actions: list[Ints], gaps: list[Floats], dies: list[Bools]) -> None:
        pairs, numbers = np.unique(np.concatenate(actions) + 1j * np.concatenate(gaps), return_inverse=True)
        self.actions, self.lengths = pairs.real.astype(np.intp), pairs.imag
        self.numbers = np.split(numbers, np.cumsum([len(part) for part in gaps])[:-1])
        self.dies = dies  # [entry][person]: whether an absorbing state is entered at exactly that time


class TimedMoves:
    """A continuous-time chain with `rates` [action, state, next state]. A death is seen at its exact time.

    The moves over a gap are found by uniformisation: a Poisson mixture of the powers of one jump matrix. That serves
    all the gaps at once, and gives the derivatives too.
    """

    def __init__(self, rates: Floats, gaps: Gaps) -> None:
        self._rates, self._gaps, stay = rates, gaps, np.eye(rates.shape[1])
        self._pace = max(float(rates.sum(axis=2).max()), 1e-12)
        self._jump = stay + (rates - stay * rates.sum(axis=2, keepdims=True)) / self._pace
        means = self._pace * gaps.lengths[:, None]
        jumps = np.arange(int(means.max() + 8 * np.sqrt(means.max())) + len(stay) + 12)
        check_array("The moves over the gaps", (len(means), max(len(jumps), stay.size)), "Round the times.")
        self._poisson = np.exp(xlogy(jumps, means) - means - gammaln(jumps + 1))
        self._powers = np.empty((len(jumps), *rates.shape))
        self._powers[0] = stay
        for count in jumps[1:]:
            self._powers[count] = self._powers[count - 1] @ self._jump
        self._over = np.empty((len(means), *stay.shape))
        for action in range(len(rates)):
            own = gaps.actions == action
            self._over[own] = np.tensordot(self._poisson[own], self._powers[:, action], 1)
        self._slopes, self._deaths = np.zeros(self._over.shape), np.zeros(rates.shape)

    def _dying(self, t: int) -> tuple[Bools, Ints, Floats]:
        """Who dies at the entry t, under which action, and their rates [person, state, next state]."""
        dies = self._gaps.dies[t]
        actions = self._gaps.actions[self._gaps.numbers[t][dies]]
        return dies, actions, self._rates[actions]

    def _just_before(self, t: int, mass: Floats) -> Floats:
        numbers = self._gaps.numbers[t]
        return np.asarray(np.einsum("sp,psn->np", mass[:, : len(numbers)], self._over[numbers]))

    def forwards(self, t: int, mass: Floats) -> Floats:
        after, (dies, _, rates) = self._just_before(t, mass), self._dying(t)
        after[:, dies] = np.einsum("sp,psn->np", after[:, dies], rates)
        return after

    def backwards(self, t: int, before: Floats, arriving: Floats, weights: Floats) -> Floats:
        """As in `EpochMoves`."""
        numbers, (dies, actions, rates), arriving = self._gaps.numbers[t], self._dying(t), arriving.copy()
        dying = np.einsum("sp,psn,np->psn", self._just_before(t, before)[:, dies], rates, (arriving * weights)[:, dies])
        np.add.at(self._deaths, actions, dying)
        arriving[:, dies] = np.einsum("psn,np->sp", rates, arriving[:, dies])
        np.add.at(self._slopes, numbers, np.einsum("sp,np->psn", before[:, : len(numbers)], arriving * weights))
        return np.asarray(np.einsum("psn,np->sp", self._over[numbers], arriving))

    def totals(self) -> tuple[Floats, Floats]:
        """The expected moves, and the time spent in each state. Both follow from the slopes in the jump matrix."""
        owners = [self._gaps.actions == action for action in range(len(self._rates))]
        by_power = np.stack([np.tensordot(self._poisson[own].T, self._slopes[own], 1) for own in owners], axis=1)
        slopes, carried = np.zeros(self._rates.shape), by_power[-1]
        for count in range(len(by_power) - 2, -1, -1):
            slopes += self._powers[count].swapaxes(1, 2) @ carried / self._pace
            carried = by_power[count] + carried @ self._jump.swapaxes(1, 2)
        return slopes * self._rates + self._deaths, np.diagonal(slopes, axis1=1, axis2=2)


class Histories:
    """A cohort laid out for the forward and backward passes. Each epoch holds only the people still in it.

    Inside, people run along the last axis: NumPy sums over a short last axis slowly.
    """

    def __init__(
        self, cohort: Cohort, n_actions: int, n_signals: int, exact: tuple[Bools, Bools] | None = None
    ) -> None:
        """With rates, `exact` marks the states whose time of entry is exact: at a visit, and between visits."""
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

    def step(self, chain: Chain, changes: Collection[str] = EVERYTHING) -> tuple[float, Chain]:
        """The log-likelihood of `chain`, and its EM update. `changes` says what the action affects."""
        counts = self.counts(chain)
        transition = _frequencies(counts.moves, counts.exposure, chain.transition, "transitions" in changes)
        seen = counts.signals.sum(axis=2)
        observation = _frequencies(counts.signals, seen, chain.observation, "observations" in changes)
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
        """[merged person, epoch, state]: the clinician's belief when each action was chosen.

        It uses the observations so far and the earlier actions. State labels are hindsight, and are used for only two
        things: whether the person is now in a `gone` state, and whether they were earlier in an `absorbing` one.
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


def _frequencies(counts: Floats, exposure: Floats, before: Floats, by_action: bool) -> Floats:
    """Counts over exposure, pooled over the actions unless `by_action`. A row that nobody visited is unchanged."""
    if not by_action:
        counts, exposure = counts.sum(axis=0), exposure.sum(axis=0)
    return np.where(exposure[..., None] > 1e-200, counts / np.maximum(exposure[..., None], 1e-200), before)


def fit_chain(
    histories: Histories,
    chain: Chain,
    changes: Collection[str] = EVERYTHING,
    tolerance: float = 1e-8,
    max_rounds: int = 300,
) -> EMFit:
    """EM until the log-likelihood gains less than `tolerance` of itself in a round.

    A round takes two steps and extrapolates from them (Varadhan and Roland's SQUAREM). An extrapolation that lowers
    the likelihood is rejected.
    """
    history: list[float] = []
    for _ in range(max_rounds):
        value, once = histories.step(chain, changes)
        history.append(value)
        if len(history) > 1 and value - history[-2] <= tolerance * abs(value):
            return EMFit(chain, history, True)
        value, twice = histories.step(once, changes)
        leap, chain = _leap(chain, once, twice), twice
        landed, after = histories.step(leap, changes)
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
        # Keep each probability above zero, since EM could never raise it again.
        rows = np.maximum(origin + 2 * length * first + length**2 * bend, safe / 10)
        leaps.append(rows if twice.has_rates and safe is twice.transition else rows / rows.sum(axis=-1, keepdims=True))
    return replace(twice, start=leaps[0], transition=leaps[1], observation=leaps[2])
