"""How states move and what is seen. Either order of events becomes one kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse.errors import InputError, check_array, check_count, unknown_name
from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_names, distributions, frozen
from pomdp_inverse.process.timeline import Timeline
from pomdp_inverse.workers import without_pyomos_import_hook

Order = Literal["observe-then-move", "move-then-observe"]
_KERNEL_ENTRIES_KEPT = 5_000_000
_MOST_MOVES_PER_EPOCH = 1e9  # the matrix exponential loses its accuracy far beyond this


@dataclass(frozen=True, eq=False)
class Sources:
    """Which column of a table each probability came from, so that a sensitivity analysis can scale it as a whole."""

    columns: tuple[str, ...]
    transition: Ints  # shaped like the probabilities: a column's number, or -1
    observation: Ints


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Checked probabilities with their labels. Build one with `Dynamics.from_arrays`.

    An epoch axis of length 1 holds for every epoch, and likewise the transition's observation axis.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    observations: tuple[str, ...]
    order: Order
    transition: Floats  # [epoch, action, observation, state, next state]
    observation: Floats  # [epoch, action, state, observation]; the state entered, in move-then-observe
    sources: Sources | None = None
    # A model with rates keeps the two steps that make up `transition`, which have its axes.
    at_once: Floats | None = None
    generator: Floats | None = None
    start_is_seen: bool = False  # as in an MDP, where even the first action may depend on the state

    @classmethod
    def from_arrays(
        cls,
        transition: ArrayLike,
        observation: ArrayLike,
        order: Order,
        timeline: Timeline,
        states: Iterable[str] | None = None,
        actions: Iterable[str] | None = None,
        observations: Iterable[str] | None = None,
    ) -> "Dynamics":
        if order not in get_args(Order):
            raise unknown_name("order of events", order, get_args(Order))
        moves, signals = frozen(transition, "transition"), frozen(observation, "observation")
        if moves.ndim not in (3, 4, 5) or signals.ndim not in (3, 4):
            raise InputError(
                f"transition has the shape {moves.shape} and observation {signals.shape}. Give them the axes "
                "[action, state, next state] and [action, state, observation], each with an optional epoch "
                "axis in front."
            )
        moves = np.expand_dims(moves, {3: (0, 2), 4: (2,), 5: ()}[moves.ndim])
        signals = signals[None] if signals.ndim == 3 else signals
        state_names = _names(states, "state", "s", moves.shape[-1])
        action_names = _names(actions, "action", "a", moves.shape[1])
        signal_names = _names(observations, "observation", "z", signals.shape[-1])
        by_action = {"epoch": {1, timeline.horizon}, "action": {len(action_names)}}
        by_state, by_signal = {len(state_names)}, {len(signal_names)}
        branches = {1, len(signal_names)} if order == "observe-then-move" else {1}
        move_axes = {**by_action, "observation": branches, "state": by_state, "next state": by_state}
        _check_axes("transition", moves, move_axes)
        _check_axes("observation", signals, {**by_action, "state": by_state, "observation": by_signal})

        def move_row(index: tuple[int, ...]) -> str:
            epoch, action, signal, state = index
            seen = f" after {signal_names[signal]}" if moves.shape[2] > 1 else ""
            when = f" at {timeline.when(epoch)}" if len(moves) > 1 else ""
            return f"Transitions from {state_names[state]} under {action_names[action]}{seen}{when}"

        def signal_row(index: tuple[int, ...]) -> str:
            epoch, action, state = index
            when = f" at {timeline.when(epoch)}" if len(signals) > 1 else ""
            return f"Observations in {state_names[state]} under {action_names[action]}{when}"

        moves = distributions(moves, move_row, state_names)
        signals = distributions(signals, signal_row, signal_names)
        return cls(state_names, action_names, signal_names, order, moves, signals)

    def followed_by(self, yearly_rates: ArrayLike, timeline: Timeline) -> "Dynamics":
        """The dynamics in which these transitions happen at an epoch's start, and then the rates run through it."""
        rates, (_, n_actions, _, n_states, _) = with_all_axes(yearly_rates), self.transition.shape
        branches = {1, len(self.observations)} if self.order == "observe-then-move" else {1}
        lengths = {"epoch": {1, timeline.horizon}, "action": {1, n_actions}, "observation": branches}
        _check_axes("rates", rates, {**lengths, "state": {n_states}, "next state": {n_states}})
        check_array("The transition probabilities", np.broadcast_shapes(rates.shape, self.transition.shape))
        generator = epoch_generator(rates, timeline, self.states)
        moves = frozen(self.transition @ moves_in_an_epoch(generator), "transition")
        return replace(self, transition=moves, at_once=self.transition, generator=generator)

    def hides_moves(self, counts: Floats) -> bool:
        """Whether `counts` [epoch, action, state, observation, next] depend on the path within an epoch.

        They do not without rates, or if they count only arrivals in absorbing states, alike from everywhere.
        """
        if self.generator is None or counts.shape[2] == 1:
            return False
        is_move = ~np.eye(len(self.states), dtype=bool)[:, None]
        most = np.where(is_move, counts, -np.inf).max(axis=2)
        least = np.where(is_move, counts, np.inf).min(axis=2)
        return bool(((most != least) | ((most != 0) & ~self.absorbing)).any())

    def by_start_and_end(self, counts: Floats) -> Floats:
        """Turn counts of moves into their expectation in an epoch, given its first and last state. The axes stay."""
        if not self.hides_moves(counts):
            return counts
        assert self.at_once is not None and self.generator is not None
        stays, counts = np.eye(len(self.states), dtype=bool), counts.swapaxes(2, 3)
        shape = np.broadcast_shapes(counts.shape, self.transition.shape)
        check_array("Counting the moves within an epoch", (4, *shape))
        on_moves, later = np.where(stays, 0.0, counts), moves_in_an_epoch(self.generator)
        total = (self.at_once * on_moves) @ later + self.at_once @ counts_within_an_epoch(self.generator, on_moves)
        chances = self.at_once @ later
        given_the_end = np.divide(total, chances, out=np.zeros(shape), where=chances > 0)
        return np.asarray(given_the_end + np.where(stays, counts, 0.0)).swapaxes(2, 3)

    @property
    def stationary(self) -> bool:
        return len(self.transition) == len(self.observation) == 1

    def window(self, epochs: range) -> "Dynamics":
        def cut(owner: Any) -> Any:
            return replace(
                owner, transition=during(owner.transition, epochs), observation=during(owner.observation, epochs)
            )

        at_once, generator = (None if step is None else during(step, epochs) for step in (self.at_once, self.generator))
        sources = self.sources and cut(self.sources)
        return replace(cast(Dynamics, cut(self)), sources=sources, at_once=at_once, generator=generator)

    def kernel(self, epoch: int) -> Floats:
        """P(observation, next state | state, action) as [action, state, observation, next state]."""
        if self._kernels is not None:
            return at_epoch(self._kernels, epoch)
        return self._kernel(epoch)

    def joint(self, epoch: int, masses: Floats, actions: Ints) -> Floats:
        """[node, observation, next state], from each node's mass [node, state] and action."""
        kernel = self.kernel(epoch)
        joint = np.empty((len(actions), *kernel.shape[2:]))
        for action in set(actions.tolist()):
            takes = actions == action
            joint[takes] = (masses[takes] @ kernel[action].reshape(len(self.states), -1)).reshape(-1, *kernel.shape[2:])
        return joint

    @cached_property
    def _kernels(self) -> Floats | None:
        """Every epoch's kernel, where they are few or small enough to keep."""
        epochs = max(len(self.transition), len(self.observation))
        if epochs > 1 and epochs * self._kernel(0).size > _KERNEL_ENTRIES_KEPT:
            return None
        return frozen([self._kernel(epoch) for epoch in range(epochs)], "kernels")

    def _kernel(self, epoch: int) -> Floats:
        shape = (len(self.actions), len(self.states), len(self.observations), len(self.states))
        check_array("One epoch's kernel", shape)
        moves = at_epoch(self.transition, epoch).transpose(0, 2, 1, 3)
        signals = at_epoch(self.observation, epoch)
        if self.order == "observe-then-move":
            return signals[:, :, :, None] * moves
        return moves * signals.transpose(0, 2, 1)[:, None]

    @cached_property
    def moves(self) -> Floats:
        """P(next state | state, action) as [epoch or 1, action, state, next state]."""
        if self.transition.shape[2] == 1:
            return self.transition[:, :, 0]
        return frozen(np.einsum("...sz,...zsn->...sn", self.observation, self.transition), "moves")

    @cached_property
    def signals(self) -> Floats:
        """P(observation | state, action) as [epoch or 1, action, state, observation]."""
        if self.order == "observe-then-move":
            return self.observation
        return frozen(self.moves @ self.observation, "signals")

    @cached_property
    def absorbing(self) -> Bools:
        """[state]: whether no action at any epoch leaves it."""
        leaves = (self.moves > 0) & ~np.eye(len(self.states), dtype=bool)
        return np.asarray(~leaves.any(axis=(0, 1, 3)))


def at_epoch(array: Floats, epoch: int) -> Floats:
    """One epoch's slice of an array whose first axis is the epoch, or has length 1."""
    return np.asarray(array[epoch if len(array) > 1 else 0])


def during(array: Floats, epochs: range) -> Floats:
    """A window's slice of an array whose first axis is the epoch, or has length 1."""
    return array[epochs.start : epochs.stop] if len(array) > 1 else array


def _names(given: Iterable[str] | None, kind: str, prefix: str, count: int) -> tuple[str, ...]:
    names = distinct_names((f"{prefix}{i}" for i in range(count)) if given is None else given, kind)
    check_count(f"{kind}s", len(names))
    return names


def _check_axes(what: str, array: Floats, allowed: dict[str, set[int]]) -> None:
    for (axis, lengths), length in zip(allowed.items(), array.shape, strict=True):
        if length not in lengths:
            expected = " or ".join(str(n) for n in sorted(lengths))
            raise InputError(f"The {axis} axis of {what} has the length {length}. It must be {expected}.")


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
    invalid = np.argwhere(~((leaving >= 0) & (leaving <= _MOST_MOVES_PER_EPOCH * timeline.epochs_per_year)))
    if len(invalid):
        epoch, *_, state, following = invalid[0]
        when = f" at {timeline.when(epoch)}" if len(rates) > 1 else ""
        raise InputError(
            f"The rate from {states[state]} to {states[following]}{when} is {leaving[tuple(invalid[0])]:g}. Give a "
            f"number from 0 to {_MOST_MOVES_PER_EPOCH * timeline.epochs_per_year:g}."
        )
    totals, diagonal = leaving.sum(axis=-1), np.diagonal(rates, axis1=-2, axis2=-1)
    if not ((diagonal == 0) | np.isclose(diagonal, -totals, rtol=1e-4, atol=0)).all():
        raise InputError("A rate from a state to itself must be 0, or minus the sum of the state's other rates.")
    return np.asarray((leaving - stays * totals[..., None]) / timeline.epochs_per_year)


def moves_from_rates(rates: Floats, timeline: Timeline, states: Sequence[str]) -> Floats:
    """Where yearly `rates` [epoch, ..., state, next state] lead within one epoch."""
    return moves_in_an_epoch(epoch_generator(rates, timeline, states))


def moves_in_an_epoch(generator: Floats) -> Floats:
    """Where a `generator` [..., state, next state] leads within its epoch, through any number of moves."""
    moves = np.maximum(_exponential(generator), 0)
    return np.asarray(moves / moves.sum(axis=-1, keepdims=True))


def counts_within_an_epoch(generator: Floats, counts: Floats) -> Floats:
    """Sum `counts` [..., state, next state] over the moves that the rates make in one epoch.

    Entry [i, j] is the expectation of that sum from state i, over the paths that end in j. It is a corner of the
    exponential of a block matrix (Van Loan 1978).
    """
    n_states = generator.shape[-1]
    flows = np.maximum(generator, 0) * counts
    unit = np.abs(counts).max() or 1.0  # large counts would cost the exponential its accuracy
    generator = np.broadcast_to(generator, flows.shape)
    blocks = np.block([[generator, flows / unit], [np.zeros(flows.shape), generator]])
    return np.asarray(unit * _exponential(blocks)[..., :n_states, n_states:])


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


def competing_per_epoch(moves: Floats, is_yearly: Bools, years: float) -> Floats:
    """Convert the yearly entries of `moves` [..., state, next state] together, and leave the others.

    Each keeps its share of the chance of leaving. So after a year, each has been the first move with its own chance.
    """
    is_stay = np.eye(moves.shape[-1], dtype=bool)
    yearly = np.where(is_yearly, moves, 0.0)
    staying = np.where(is_stay, yearly, 0.0).sum(axis=-1, keepdims=True)
    states_staying = (is_yearly & is_stay).any(axis=-1, keepdims=True)
    leaving = np.where(states_staying, 1 - staying, np.minimum(yearly.sum(axis=-1, keepdims=True), 1))
    shares = np.divide(yearly, leaving, out=np.zeros(yearly.shape), where=leaving > 0)
    return np.where(is_yearly, np.where(is_stay, staying**years, shares * per_epoch(leaving, years)), moves)
