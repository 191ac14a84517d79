"""Expectation-maximisation for a hidden Markov chain, and for the effects of covariates on its moves."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse.learning.histories import Chain, Counts, Histories
from pomdp_inverse.process.arrays import Bools, Floats

EVERYTHING = ("transitions", "observations")  # what an action can change
_NEWTON_STEPS = 2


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


def em_step(histories: Histories, chain: Chain, changes: Collection[str] = EVERYTHING) -> tuple[float, Chain]:
    """The log-likelihood of `chain`, and its EM update. `changes` says what the action affects."""
    counts, by_action = histories.counts(chain), "transitions" in changes
    chain = _with_new_moves(histories, chain, counts, by_action)
    for _ in range(_NEWTON_STEPS if len(chain.effects) else 0):
        chain = replace(chain, effects=chain.effects + _newton_step(histories, chain, counts, by_action))
        chain = _with_new_moves(histories, chain, counts, by_action)
    seen, tested = (array.sum(axis=2, keepdims=True) for array in (counts.signals, counts.diagnoses))
    return counts.log_likelihood, replace(
        chain,
        start=counts.start / counts.start.sum(),
        observation=_frequencies(counts.signals, seen, chain.observation, "observations" in changes),
        diagnosis=_frequencies(counts.diagnoses, tested, chain.diagnosis, True),
    )


def moves_and_exposure(histories: Histories, chain: Chain, counts: Counts) -> tuple[Floats, Floats]:
    """[action, state, next state]: the moves, and the exposure to each, which covariates scale."""
    owners = (histories.actions == np.arange(len(chain.transition))[:, None]) * 1.0
    by_kind = np.stack([counts.moves, counts.exposure[..., None] * histories.multipliers(chain)])
    moves, exposure = (owners @ by_kind.reshape(2, len(histories.actions), -1)).reshape(2, *chain.transition.shape)
    return moves, exposure


def _with_new_moves(histories: Histories, chain: Chain, counts: Counts, by_action: bool) -> Chain:
    transition = _frequencies(*moves_and_exposure(histories, chain, counts), chain.transition, by_action)
    if not chain.has_rates:
        transition /= transition.sum(axis=2, keepdims=True)
    return replace(
        chain, transition=transition if len(chain.effects) else np.minimum(transition, histories.fastest_rate)
    )


def slopes_of_effects(histories: Histories, chain: Chain, counts: Counts) -> tuple[Floats, Floats]:
    """The log-likelihood's derivatives in the effects; and the moves [kind, state, next] that the exposure predicts."""
    assert histories.structure.effects is not None
    predicted = counts.exposure[..., None] * chain.transition[histories.actions] * histories.multipliers(chain)
    surplus = np.tensordot(counts.moves - predicted, histories.structure.effects.on, ((1, 2), (1, 2)))
    return (histories.covariates * surplus).sum(axis=0), predicted


def _newton_step(histories: Histories, chain: Chain, counts: Counts, by_action: bool) -> Floats:
    """A step of Poisson regression, in which each move's own level follows the effects."""
    assert histories.structure.effects is not None
    (slopes, predicted), on = slopes_of_effects(histories, chain, counts), histories.structure.effects.on
    curvature, reach = np.zeros((len(on), len(on))), []
    for action in np.unique(histories.actions * by_action):
        own = histories.actions * by_action == action
        for state, following in np.argwhere(on.any(axis=0) & (predicted[own].sum(axis=0) > 0)):
            values, weights = histories.covariates[own] * on[:, state, following], predicted[own, state, following]
            reach.append(centred := values - np.average(values, 0, weights))
            curvature += centred.T * weights @ centred
    units = np.sqrt(curvature.diagonal() + 1e-12)
    step = np.linalg.lstsq(curvature / np.outer(units, units), slopes / units, 1e-10)[0] / units
    return np.asarray(step / max([1, *(np.abs(centred @ step).max() for centred in reach)]))


def _frequencies(counts: Floats, exposure: Floats, before: Floats, by_action: bool) -> Floats:
    """Counts over exposure, pooled over the actions unless `by_action`. A row that nobody visited is unchanged."""
    if not by_action:
        counts, exposure = counts.sum(axis=0), exposure.sum(axis=0)
    return np.where(exposure > 1e-200, counts / np.maximum(exposure, 1e-200), before)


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
        value, once = em_step(histories, chain, changes)
        history.append(value)
        if len(history) > 1 and abs(value - history[-2]) <= tolerance * abs(value):
            return EMFit(chain, history, True)
        value, twice = em_step(histories, once, changes)
        leap, chain = _leap(chain, once, twice), twice
        landed, after = em_step(histories, leap, changes)
        if landed >= value:
            chain = after
    return EMFit(chain, history, False)


def _leap(start: Chain, once: Chain, twice: Chain) -> Chain:
    firsts = {name: once.arrays[name] - array for name, array in start.arrays.items()}
    bends = {name: twice.arrays[name] - array - firsts[name] for name, array in once.arrays.items()}
    length = np.sqrt(sum((x**2).sum() for x in firsts.values()) / (sum((x**2).sum() for x in bends.values()) or np.inf))
    if length <= 1:
        return twice
    leaps = {name: array + 2 * length * firsts[name] + length**2 * bends[name] for name, array in start.arrays.items()}
    for name in leaps.keys() - {"effects"}:
        # Keep each probability above zero, since EM could never raise it again.
        rows = np.maximum(leaps[name], twice.arrays[name] / 10)
        leaps[name] = rows if twice.has_rates and name == "transition" else rows / rows.sum(axis=-1, keepdims=True)
    return replace(twice, **leaps)
