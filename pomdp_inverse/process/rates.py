"""Yearly rates and probabilities, as the moves that they make within one epoch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError
from pomdp_inverse.process.arrays import Bools, Floats, frozen
from pomdp_inverse.process.exponentials import exponentials
from pomdp_inverse.process.timeline import Timeline
from pomdp_inverse.workers import without_pyomos_import_hook

MOST_MOVES_PER_EPOCH = 1e9  # the matrix exponential loses its accuracy far beyond this
_FAR_BELOW_ROUND_OFF = 2.0**100


def with_all_axes(rates: ArrayLike) -> Floats:
    """Rates as [epoch, action, observation, state, next state], where an axis that was left out has length 1."""
    array = frozen(rates, "rates")
    if array.ndim not in (2, 3, 4, 5):
        raise InputError(
            f"rates has the shape {array.shape}. Give it the axes [state, next state], [action, state, next state] or "
            "[epoch, action or 1, state, next state]."
        )
    return np.expand_dims(array, {2: (0, 1, 2), 3: (0, 2), 4: (2,), 5: ()}[array.ndim])


def epoch_generator(rates: Floats, timeline: Timeline, states: Sequence[str]) -> Floats:
    """Check yearly `rates` [epoch, ..., state, next state], and give those of one epoch, with rows that sum to 0."""
    stays = np.eye(len(states))
    leaving = np.where(stays, 0.0, rates)
    invalid = np.argwhere(~((leaving >= 0) & (leaving <= MOST_MOVES_PER_EPOCH * timeline.epochs_per_year)))
    if len(invalid):
        epoch, *_, state, following = invalid[0]
        when = f" at {timeline.when(epoch)}" if len(rates) > 1 else ""
        raise InputError(
            f"The rate from {states[state]} to {states[following]}{when} is {leaving[tuple(invalid[0])]:g}. Give a "
            f"number from 0 to {MOST_MOVES_PER_EPOCH * timeline.epochs_per_year:g}."
        )
    totals, diagonal = leaving.sum(axis=-1), np.diagonal(rates, axis1=-2, axis2=-1)
    if not ((diagonal == 0) | np.isclose(diagonal, -totals, rtol=1e-4, atol=0)).all():
        raise InputError("A rate from a state to itself must be 0, or minus the sum of the state's other rates.")
    return generator_of(leaving, timeline.epochs_per_year)


def generator_of(rates: Floats, epochs_per_year: int) -> Floats:
    """From yearly `rates` [..., state, next state], with a diagonal of 0."""
    generator = np.divide(rates, epochs_per_year, order="C")
    np.einsum("...ii->...i", generator)[:] = -np.einsum("...ij->...i", rates) / epochs_per_year
    return generator


def moves_from_rates(rates: Floats, timeline: Timeline, states: Sequence[str]) -> Floats:
    """Where yearly `rates` [epoch, ..., state, next state] lead within one epoch."""
    return moves_in_an_epoch(epoch_generator(rates, timeline, states))


def moves_in_an_epoch(generator: Floats) -> Floats:
    """Where a `generator` [..., state, next state] leads within its epoch, through any number of moves."""
    if _is_a_batch(generator):
        return exponentials(generator)
    moves = np.maximum(_exponential(generator), 0)
    return np.asarray(moves / moves.sum(axis=-1, keepdims=True))


def counts_within_an_epoch(generator: Floats, counts: Floats, by_end: bool) -> Floats:
    """Sum `counts` [..., state, next state] over the moves that the rates make in one epoch.

    Entry [i, j] is the expectation of that sum from state i, over the paths that end in j. Unless it is asked for
    `by_end`, there is one column for all paths. It is a corner of the exponential of a block matrix (Van Loan 1978).
    """
    n_states, unit = generator.shape[-1], np.abs(counts).max() or 1.0  # large counts would cost it its accuracy
    unit *= _FAR_BELOW_ROUND_OFF if _is_a_batch(generator) else 1  # so that the rows still sum to 0
    flows = np.maximum(generator, 0) * counts / unit
    flows = flows if by_end else flows.sum(axis=-1, keepdims=True)
    blocks = np.zeros((*flows.shape[:-2], n_states + flows.shape[-1], n_states + flows.shape[-1]))
    blocks[..., :n_states, :n_states], blocks[..., :n_states, n_states:] = generator, flows
    blocks[..., n_states:, n_states:] = generator if by_end else 0.0
    return np.asarray(unit * (exponentials if _is_a_batch(blocks) else _exponential)(blocks)[..., :n_states, n_states:])


def _is_a_batch(generator: Floats) -> bool:
    """One model keeps to SciPy, to the last bit, since a stored sweep knows its model by a digest of these numbers."""
    return generator.ndim > 5


def _exponential(matrices: Floats) -> Floats:
    with without_pyomos_import_hook():
        from scipy.linalg import expm  # slow to import, and only models with rates need it

    return np.where(can_reach(matrices != 0), expm(matrices), 0.0)  # round-off must not revive the dead


def can_reach(links: Bools) -> Bools:
    reached = links | np.eye(links.shape[-1], dtype=bool)
    while True:
        paths = reached.astype(np.float32)
        further = paths @ paths > 0
        if np.array_equal(further, reached):
            return reached
        reached = further


def per_epoch(yearly: Floats, years: float) -> Floats:
    """The chance within so many `years` of one event, given its chance within a year."""
    return 1 - (1 - yearly) ** years


def competing_per_epoch(moves: Floats, is_yearly: Bools, is_stay: Bools, years: float) -> Floats:
    """Convert the yearly entries of `moves` [..., state, next state] together, and leave the others.

    Each keeps its share of the chance of leaving. So after a year, each has been the first move with its own chance.
    """
    yearly = np.where(is_yearly, moves, 0.0)
    staying = np.where(is_stay, yearly, 0.0).sum(axis=-1, keepdims=True)
    states_staying = (is_yearly & is_stay).any(axis=-1, keepdims=True)
    leaving = np.where(states_staying, 1 - staying, np.minimum(yearly.sum(axis=-1, keepdims=True), 1))
    shares = np.divide(yearly, leaving, out=np.zeros(yearly.shape), where=leaving > 0)
    return np.where(is_yearly, np.where(is_stay, staying**years, shares * per_epoch(leaving, years)), moves)
