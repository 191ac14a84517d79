"""How states move and what is seen.

A small model is held as dense arrays, and either order of events becomes one kernel. A large one is worked on as two
sparse factors, the moves and the observations, whose product is never formed.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, check_array, check_count, unknown_name
from pomdp_inverse.process.arrays import Bools, Floats, Ints, TermArrays, distinct_names, distributions, frozen
from pomdp_inverse.process.rates import counts_within_an_epoch, epoch_generator, moves_in_an_epoch, with_all_axes
from pomdp_inverse.process.sparse import (
    Sparse,
    compressed,
    entries_in,
    is_sparse,
    owners,
    quickest_form,
    reached_from,
    sparse_distributions,
    stacked,
)
from pomdp_inverse.process.timeline import Timeline
from pomdp_inverse.process.tunnels import Stages

Item = TypeVar("Item")
Order = Literal["observe-then-move", "move-then-observe"]
_KERNEL_ENTRIES_KEPT = 5_000_000
_SMALL_STATES, _SMALL_KERNEL = 100, 2_000_000
_NEEDS_DENSE = "This needs dense arrays, so use fewer states."


class Factors(NamedTuple):
    """P(observation, next state | state, action) is `first @ second`. One is the moves, and one the observations."""

    first: Sparse  # [action x state, middle]
    second: Sparse  # [middle, observation x next state]


@dataclass(frozen=True, eq=False)
class Sources:
    """Which column of a table each probability came from, so that a sensitivity analysis can scale it as a whole."""

    columns: tuple[str, ...]
    transition: Ints  # shaped like the probabilities: a column's number, or -1
    observation: Ints


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Checked probabilities with their labels. Build one with `Dynamics.from_arrays`.

    An epoch axis of length 1 holds for every epoch, and likewise the transition's observation axis. In a batch of
    draws, which only a small model has, every array has an axis for the draw after the epoch's.
    """

    states: tuple[str, ...]
    actions: tuple[str, ...]
    observations: tuple[str, ...]
    order: Order
    stated_transition: Floats | Sparse  # as `transition`, or sparse as [action x state, next state]
    stated_observation: Floats | Sparse  # as `observation`, or sparse as [action x state, observation]
    sources: Sources | None = None
    generator: Floats | None = None  # one epoch's rates, which run after `stated_transition` and have its axes
    fully_observed: bool = False  # an MDP: its observations are its states, and the first state is seen too
    barred: Bools | None = None  # [action, state]; such an action has the moves of the state's first allowed one
    stages: Stages | None = None  # in a model with tunnels, whose `states` are these stages

    @classmethod
    def from_arrays(
        cls,
        transition: Any,
        observation: Any,
        order: Order,
        timeline: Timeline,
        states: Iterable[str] | None = None,
        actions: Iterable[str] | None = None,
        observations: Iterable[str] | None = None,
        allowed: ArrayLike | None = None,
    ) -> "Dynamics":
        """With no `observation` it is an MDP."""
        if order not in get_args(Order):
            raise unknown_name("order of events", order, get_args(Order))
        moves, move_shape = _with_axes(transition, "transition", "next state", {3: (0, 2), 4: (2,), 5: ()})
        is_mdp = observation is None
        state_names = _names(states, "state", "s", move_shape[-1], "fully observed states" if is_mdp else "states")
        action_names = _names(actions, "action", "a", move_shape[1], "actions")
        n_actions, n_states = len(action_names), len(state_names)
        signal_shape: tuple[int, ...]
        if is_mdp:
            if order != "move-then-observe" or observations is not None:
                raise InputError(
                    "A fully observed model sees each state that it enters. Give no order or observations."
                )
            seen = np.arange(n_actions * n_states + 1)
            signals = compressed((np.ones(len(seen) - 1), seen[:-1] % n_states, seen))
            signal_shape, signal_names = (1, n_actions, n_states, n_states), state_names
        else:
            signals, signal_shape = _with_axes(observation, "observation", "observation", {3: (0,), 4: ()})
            signal_names = _names(observations, "observation", "z", signal_shape[-1], "observations")
        by_action = {"epoch": {1, timeline.horizon}, "action": {n_actions}}
        by_state, by_signal = {n_states}, {len(signal_names)}
        branches = {1, len(signal_names)} if order == "observe-then-move" else {1}
        move_axes = {**by_action, "observation": branches, "state": by_state, "next state": by_state}
        _check_axes("transition", move_shape, move_axes)
        _check_axes("observation", signal_shape, {**by_action, "state": by_state, "observation": by_signal})
        barred, stand_ins = _barred(allowed, is_mdp, state_names, n_actions), np.indices((n_actions, n_states))[0]
        if barred is not None:
            stand_ins = np.where(barred, barred.argmin(axis=0), stand_ins)
            rows = (stand_ins * n_states + np.arange(n_states)).ravel()
            moves = moves[rows] if is_sparse(moves) else moves.reshape(len(moves), -1, n_states)[:, rows]
            moves = moves if is_sparse(moves) else moves.reshape(move_shape)

        def move_row(epoch: int, action: int, signal: int, state: int) -> str:
            seen = f" after {signal_names[signal]}" if move_shape[2] > 1 else ""
            when = f" at {timeline.when(epoch)}" if move_shape[0] > 1 else ""
            return f"Transitions from {state_names[state]} under {action_names[stand_ins[action, state]]}{seen}{when}"

        def signal_row(epoch: int, action: int, state: int) -> str:
            when = f" at {timeline.when(epoch)}" if signal_shape[0] > 1 else ""
            return f"Observations in {state_names[state]} under {action_names[action]}{when}"

        moves = _checked(moves, move_shape, move_row, state_names)
        signals = signals if is_mdp else _checked(signals, signal_shape, signal_row, signal_names)
        return cls(state_names, action_names, signal_names, order, moves, signals, fully_observed=is_mdp, barred=barred)

    @cached_property
    def transition(self) -> Floats:
        """[epoch, action, observation, state, next state]."""
        shape = (1, len(self.actions), 1, len(self.states), len(self.states))
        at_once = _dense(self.stated_transition, shape, "The transition probabilities")
        return at_once if self.generator is None else _read_only(at_once @ self._by_rates)

    @cached_property
    def _by_rates(self) -> Floats:
        assert self.generator is not None
        return moves_in_an_epoch(self.generator)

    def _over_observations(self, array: Floats) -> Floats:
        """The mean of an `array` with the axes of `transition`, over what is observed before the move."""
        if array.shape[-3] == 1:
            return array[..., 0, :, :]
        return _read_only(np.einsum("...sz,...zsn->...sn", self.observation, array))

    @cached_property
    def observation(self) -> Floats:
        """[epoch, action, state, observation]. In move-then-observe, the state is the one entered."""
        shape = (1, len(self.actions), len(self.states), len(self.observations))
        return _dense(self.stated_observation, shape, "The observation probabilities")

    def followed_by(self, yearly_rates: ArrayLike, timeline: Timeline) -> "Dynamics":
        """The dynamics in which these transitions happen at an epoch's start, and then the rates run through it."""
        rates, (_, n_actions, _, n_states, _) = with_all_axes(yearly_rates), self.transition.shape
        branches = {1, len(self.observations)} if self.order == "observe-then-move" else {1}
        lengths = {"epoch": {1, timeline.horizon}, "action": {1, n_actions}, "observation": branches}
        _check_axes("rates", rates.shape, {**lengths, "state": {n_states}, "next state": {n_states}})
        check_array("The transition probabilities", np.broadcast_shapes(rates.shape, self.transition.shape))
        generator = epoch_generator(rates, timeline, self.states)
        return replace(self, stated_transition=self.transition, generator=generator)

    def hides_moves(self, counts: Floats) -> bool:
        """Whether `counts` [epoch, action, state, observation, next] depend on the path within an epoch.

        They do not without rates, or if they count only arrivals in absorbing states, alike from everywhere.
        """
        if self.generator is None or counts.shape[-3] == 1:
            return False
        is_move = ~np.eye(len(self.states), dtype=bool)[:, None]
        most = np.where(is_move, counts, -np.inf).max(axis=-3)
        least = np.where(is_move, counts, np.inf).min(axis=-3)
        return bool(((most != least) | ((most != 0) & ~self.absorbing)).any())

    def by_start_and_end(self, counts: Floats) -> Floats:
        """Turn counts of moves into their expectation in an epoch, given its first and last state. The axes stay."""
        if not self.hides_moves(counts):
            return counts
        shape = np.broadcast_shapes(counts.swapaxes(-3, -2).shape, self.transition.shape)
        check_array("Counting the moves within an epoch", (4, *shape))
        on_moves, on_stays = self._moves_and_stays(counts)
        at_once = self.stated_transition
        total = (at_once * on_moves) @ self._by_rates + at_once @ self._counted_by_the_rates(on_moves, by_end=True)
        given_the_end = np.divide(total, self.transition, out=np.zeros(shape), where=self.transition > 0)
        return np.asarray(given_the_end + on_stays).swapaxes(-3, -2)

    def _moves_and_stays(self, counts: Floats) -> tuple[Floats, Floats]:
        """The two parts of some counts, with the axes of `transition`."""
        stays, counts = np.eye(len(self.states), dtype=bool), counts.swapaxes(-3, -2)
        return np.where(stays, 0.0, counts), np.where(stays, counts, 0.0)

    def _counted_by_the_rates(self, on_moves: Floats, by_end: bool) -> Floats:
        assert self.generator is not None
        on_moves = on_moves if self.stages is None else on_moves[..., self.stages.earlier, :]
        return counts_within_an_epoch(self.generator, on_moves, by_end)

    def mean_of_moves(self, counts: Floats) -> Floats:
        """The expectation [epoch, action, state] of `counts` [epoch, action, state, observation, next] of each move."""
        if not self.hides_moves(counts) or (counts.shape[-2] > 1 and self.order == "move-then-observe"):
            return self.mean_at_the_end(self.by_start_and_end(counts))
        on_moves, on_stays = self._moves_and_stays(counts)
        at_once, later = self.stated_transition, self._counted_by_the_rates(on_moves, by_end=False)
        if at_once.shape[-3] > 1 and later.shape[-3] == 1:  # the mean first, since `at_once` seldom changes with time
            by_rates = self._over_observations(at_once) @ later[..., 0, :, :]
        else:
            by_rates = self._over_observations(at_once @ later)
        moved = self._over_observations((at_once * on_moves).sum(axis=-1, keepdims=True)) + by_rates
        return moved[..., 0] + (self.mean_at_the_end(on_stays.swapaxes(-3, -2)) if on_stays.any() else 0.0)

    def mean_at_the_end(self, counts: Floats) -> Floats:
        """Likewise, of `counts` that go by the states at an epoch's start and end."""
        if counts.shape[-2] == 1 and not self.is_small:
            return np.array([self._on_sparse_moves(counts, t) for t in range(max(len(counts), self.n_epochs))])
        if counts.shape[-2] == 1:
            return np.asarray(np.einsum("...sn,...sn->...s", self.moves, counts[..., 0, :]))
        n_states = len(self.states)
        check_array("One epoch's kernel", (len(self.actions), n_states, counts.shape[-2], n_states), _NEEDS_DENSE)
        seen = "sz" if self.order == "observe-then-move" else "nz"
        return np.asarray(np.einsum(f"...{seen},...zsn,...szn->...s", self.observation, self.transition, counts))

    def _on_sparse_moves(self, counts: Floats, epoch: int) -> Floats:
        moves, shape = self.sparse_moves(epoch), (len(self.actions), len(self.states))
        rows, every = owners(moves), np.broadcast_to(at_epoch(counts, epoch)[:, :, 0], (*shape, shape[1]))
        counted = moves.data * every[*np.divmod(rows, shape[1]), moves.indices]
        return np.bincount(rows, counted).reshape(shape).astype(float)

    def expected_counts(self, term: TermArrays) -> Floats:
        """A running term's expected count in one epoch, as [epoch, action, state]. An axis may have length 1."""
        pattern = term.pattern
        counts = pattern[..., 0] if pattern.shape[-1] == 1 else np.einsum("...z,...z->...", self.signals, pattern)
        if term.half_cycle:
            counts = (counts + self.mean_at_the_end(pattern.swapaxes(-2, -1)[..., None, :, :])) / 2
        if term.on_move is not None:
            counts = counts + self.mean_of_moves(term.on_move)
        return counts if term.at_end is None else counts + self.mean_at_the_end(term.at_end)

    @cached_property
    def n_epochs(self) -> int:
        """How many epochs the probabilities are given for: 1 if they never change."""
        arrays = self.stated_transition, self.stated_observation, self.generator
        return max(1 if array is None or is_sparse(array) else len(array) for array in arrays)

    @property
    def stationary(self) -> bool:
        return self.n_epochs == 1

    def window(self, epochs: range) -> "Dynamics":
        if self.stationary:
            return self

        def cut(array: Any) -> Any:
            return array if array is None or is_sparse(array) else during(array, epochs)

        sources = self.sources and Sources(
            self.sources.columns, cut(self.sources.transition), cut(self.sources.observation)
        )
        arrays = ("stated_transition", "stated_observation", "generator")
        return replace(self, sources=sources, **{name: cut(getattr(self, name)) for name in arrays})

    @cached_property
    def is_small(self) -> bool:
        """Whether the dense kernel is the quickest way to work with it."""
        n_states = len(self.states)
        return n_states < _SMALL_STATES and len(self.actions) * len(self.observations) * n_states**2 <= _SMALL_KERNEL

    @property
    def has_room_for_a_kernel(self) -> bool:
        return len(self.actions) * len(self.observations) * len(self.states) ** 2 <= _KERNEL_ENTRIES_KEPT

    def kernel(self, epoch: int) -> Floats:
        """P(observation, next state | state, action) as [action, state, observation, next state]."""
        if self._kernels is not None:
            return at_epoch(self._kernels, epoch)
        return self._kernel(epoch)

    @cached_property
    def _kernels(self) -> Floats | None:
        """Every epoch's kernel, where they are few or small enough to keep."""
        if self.n_epochs > 1 and self.n_epochs * self._kernel(0).size > _KERNEL_ENTRIES_KEPT:
            return None
        return frozen([self._kernel(epoch) for epoch in range(self.n_epochs)], "kernels")

    def _kernel(self, epoch: int) -> Floats:
        shape = (len(self.actions), len(self.states), len(self.observations), len(self.states))
        check_array("One epoch's kernel", shape, _NEEDS_DENSE)
        moves = at_epoch(self.transition, epoch).transpose(0, 2, 1, 3)
        signals = at_epoch(self.observation, epoch)
        if self.order == "observe-then-move":
            return signals[:, :, :, None] * moves
        return moves * signals.transpose(0, 2, 1)[:, None]

    @cached_property
    def moves(self) -> Floats:
        """P(next state | state, action) as [epoch or 1, action, state, next state]."""
        if self.generator is None or self.generator.shape[-3] > 1:
            return self._over_observations(self.transition)
        return _read_only(self._over_observations(self.stated_transition) @ self._by_rates[..., 0, :, :])

    @cached_property
    def signals(self) -> Floats:
        """P(observation | state, action) as [epoch or 1, action, state, observation]."""
        if self.order == "observe-then-move":
            return self.observation
        return frozen(self.moves @ self.observation, "signals")

    def sparse_moves(self, epoch: int) -> Sparse:
        """P(next state | state, action) as [action x state, next state]."""
        return at_epoch_of(self._sparse_moves, epoch)

    @cached_property
    def _sparse_moves(self) -> list[Sparse]:
        if is_sparse(self.stated_transition):
            return [self.stated_transition]
        return [compressed(moves.reshape(-1, len(self.states))) for moves in self.moves]

    def factors(self, epoch: int) -> Factors:
        return at_epoch_of(self._factors, epoch)

    @cached_property
    def _factors(self) -> list[Factors]:
        return [self._factors_at(epoch) for epoch in range(self.n_epochs)]

    def _factors_at(self, epoch: int) -> Factors:
        n_states, n_signals, stated = len(self.states), len(self.observations), self.stated_observation
        signals: Sparse = stated if is_sparse(stated) else compressed(at_epoch(stated, epoch).reshape(-1, n_signals))
        (actions, states), seen = np.divmod(owners(signals), n_states), signals.indices.astype(np.intp)
        if self.order == "move-then-observe":  # a middle is an action and the state entered
            first, second = self.sparse_moves(epoch), signals
            middles, outcomes = first.indices + owners(first) // n_states * n_states, seen * n_states + states
        else:  # a middle is an action, the state left and the observation
            moves = at_epoch(self.transition, epoch)
            first, second = signals, compressed(moves[actions, np.minimum(seen, moves.shape[1] - 1), states])
            middles, outcomes = np.arange(signals.nnz), seen[owners(second)] * n_states + second.indices
        return Factors(
            compressed((first.data, middles, first.indptr), (first.shape[0], second.shape[0])),
            compressed((second.data, outcomes, second.indptr), (second.shape[0], n_signals * n_states)),
        )

    @cached_property
    def _by_action(self) -> list[list[tuple[Factors, Factors]]]:
        """[epoch][action]: that action's own factors, and their transposes."""
        size, found = len(self.states), []
        check_array("One belief's outcomes", (len(self.observations), size), _NEEDS_DENSE)
        for first, second in self._factors:
            rows = [first[action * size : (action + 1) * size] for action in range(len(self.actions))]
            spans = [slice(part.indices.min(), part.indices.max() + 1) for part in rows]
            own = [Factors(quickest_form(part[:, span]), second[span]) for part, span in zip(rows, spans, strict=True)]
            found.append([(factors, Factors(factors.first.T, factors.second.T)) for factors in own])
        return found

    @cached_property
    def _quickest_moves(self) -> list[Sparse | Floats]:
        return [quickest_form(moves) for moves in self._sparse_moves]

    def ahead(self, epoch: int, values: Floats) -> Floats:
        """The expectation [action, state, ...] of some `values` [next state, ...]."""
        if self.is_small:
            return at_epoch(self.moves, epoch) @ values
        expected = at_epoch_of(self._quickest_moves, epoch) @ values
        return np.asarray(expected).reshape(len(self.actions), *values.shape)

    def moved(self, epoch: int, masses: Floats, actions: Ints) -> Floats:
        """[node, next state], from each node's mass [node, state] and action."""
        if self.is_small:
            return np.asarray((masses @ at_epoch(self.moves, epoch))[actions, np.arange(len(actions))])
        placed = np.zeros((len(self.actions), len(self.states), len(actions)))
        placed[actions, :, np.arange(len(actions))] = masses
        return np.asarray(at_epoch_of(self._quickest_moves, epoch).T @ placed.reshape(-1, len(actions))).T

    def joint(self, epoch: int, masses: Floats, actions: Ints) -> Floats:
        """[node, observation, next state], from each node's mass [node, state] and action."""
        shape = len(actions), len(self.observations), len(self.states)
        if not self.is_small:
            check_array("The outcomes of the policy's nodes", shape, "Use a smaller policy.")
        joint = np.empty((len(actions), shape[1] * shape[2]))
        for action in set(actions.tolist()):
            takes = actions == action
            if self.is_small:
                joint[takes] = masses[takes] @ self.kernel(epoch)[action].reshape(shape[2], -1)
            else:
                first, second = at_epoch_of(self._by_action, epoch)[action][1]
                joint[takes] = (second @ (first @ masses[takes].T)).T
        return joint.reshape(shape)

    def joint_of_draws(self, epoch: int, masses: Floats, action: int) -> Floats:
        """In a batch: [draw, observation, node, next state], from the `masses` [draw, node, state] under one action."""
        signals = at_epoch(self.observation, epoch)[:, action].swapaxes(1, 2)[:, :, None]
        joint = masses[:, None] * signals if self.order == "observe-then-move" else masses[:, None]
        joint = joint @ at_epoch(self.stated_transition, epoch)[:, action]
        if self.generator is not None:
            by_rates = at_epoch(self._by_rates, epoch)
            joint = joint @ by_rates[:, min(action, by_rates.shape[1] - 1)]
        return np.asarray(joint if self.order == "observe-then-move" else joint * signals)

    def expected(self, epoch: int, later: Floats, actions: Ints) -> Floats:
        """[node, state]: the expectation of `later` [node, observation, next state] under each node's action."""
        later, n_states = later.reshape(len(actions), -1), len(self.states)
        if self.is_small:
            every = later @ self.kernel(epoch).reshape(-1, later.shape[1]).T
            return np.asarray(every.reshape(len(actions), -1, n_states)[np.arange(len(actions)), actions])
        expected = np.empty((len(actions), n_states))
        for action in set(actions.tolist()):
            first, second = at_epoch_of(self._by_action, epoch)[action][0]
            expected[actions == action] = (first @ (second @ later[actions == action].T)).T
        return expected

    def entries(self, epoch: int) -> tuple[Ints, Ints, Ints, Ints, Floats]:
        """Each action, observation, state and next state that can go together, in that order; and the probability."""
        if self.is_small:
            kernel = self.kernel(epoch).swapaxes(1, 2)
            actions, seen, states, following = np.nonzero(kernel)
            return actions, seen, states, following, kernel[actions, seen, states, following]
        first, second = self.factors(epoch)
        check_array("The moves with their observations", [3 * int(np.diff(second.indptr)[first.indices].sum())])
        steps, outcomes, chances = entries_in(second, first.indices)
        actions, states = np.divmod(owners(first)[steps], len(self.states))
        seen, following = np.divmod(outcomes, len(self.states))
        order = np.lexsort((seen, actions))
        return actions[order], seen[order], states[order], following[order], (first.data[steps] * chances)[order]

    @cached_property
    def links(self) -> tuple[Ints, Ints]:
        """The moves from one state to another that some action can make at some epoch, as those two states."""
        if self.is_small:
            states, following = np.nonzero(self.moves.reshape(-1, *self.moves.shape[-2:]).any(axis=0))
        else:
            states = np.concatenate([owners(moves) % len(self.states) for moves in self._sparse_moves])
            following = np.concatenate([moves.indices for moves in self._sparse_moves])
        return states[states != following], following[states != following]

    @cached_property
    def absorbing(self) -> Bools:
        """[state]: whether no action at any epoch leaves it."""
        return np.asarray(np.bincount(self.links[0], minlength=len(self.states)) == 0)

    def carried_forward(self, belief: Floats, epoch: int, action: int) -> Floats:
        """A `belief` at a later epoch, under one action and given that no absorbing state was reached; or NaN."""
        if epoch == 0:
            return belief
        homes = np.arange(len(self.states)) if self.stages is None else self.stages.owners  # a tunnel is one state
        states, following = (homes[ends] for ends in self.links)
        can_leave = np.isin(homes, states[states != following])
        for t in range(epoch):
            if self.is_small:
                belief = (belief[..., None, :] @ at_epoch(self.moves, t)[..., action, :, :])[..., 0, :] * can_leave
            else:
                belief = self.moved(t, belief[None], np.array([action]))[0] * can_leave
            with np.errstate(invalid="ignore"):
                belief = belief / belief.sum(axis=-1, keepdims=True)
        return belief

    def leading_to(self, marked: Bools) -> Bools:
        """[state]: the `marked` ones, and those from which they can be reached."""
        states, following = self.links
        if not self.is_small:
            return reached_from(compressed((np.ones(len(states)), (following, states)), (len(marked),) * 2), marked)
        marked = marked.copy()
        while (new := marked[following] & ~marked[states]).any():
            marked[states[new]] = True
        return marked

    @cached_property
    def depends_on_the_action(self) -> Bools:
        """[state]: whether the moves from it ever do."""
        if self.is_small:
            return np.asarray((np.ptp(self.moves, axis=1) > round_off.SAME * self.moves.max(axis=1)).any(axis=(0, 2)))
        differs, size = np.zeros(len(self.states), dtype=bool), len(self.states)
        for moves in self._sparse_moves:
            excess = abs(moves - moves[np.arange(moves.shape[0]) % size]) - round_off.SAME * moves
            differs[owners(excess)[excess.data > 0] % size] = True
        return differs

    @cached_property
    def revealed(self) -> Ints | None:
        """[action, observation]: the state entered, in a model whose every observation always tells that; or None."""
        if not self.stationary or self.order != "move-then-observe":
            return None
        first, second = self.factors(0)
        middles = np.unique(first.indices)
        places, outcomes, _ = entries_in(second, middles)
        actions, (seen, entered) = middles[places] // len(self.states), np.divmod(outcomes, len(self.states))
        revealed = np.zeros((len(self.actions), len(self.observations)), dtype=np.intp)
        revealed[actions, seen] = entered
        return revealed if (revealed[actions, seen] == entered).all() else None


def at_epoch_of(items: Sequence[Item], epoch: int) -> Item:
    return items[epoch if len(items) > 1 else 0]


def at_epoch(array: Floats, epoch: int) -> Floats:
    """One epoch's slice of an array whose first axis is the epoch, or has length 1."""
    return np.asarray(array[epoch if len(array) > 1 else 0])


def during(array: Floats, epochs: range) -> Floats:
    """A window's slice of an array whose first axis is the epoch, or has length 1."""
    return array[epochs.start : epochs.stop] if len(array) > 1 else array


def _names(given: Iterable[str] | None, kind: str, prefix: str, count: int, limit: str) -> tuple[str, ...]:
    check_count(limit, count)
    return distinct_names((f"{prefix}{i}" for i in range(count)) if given is None else given, kind)


def _with_axes(given: Any, what: str, outcome: str, missing: dict[int, tuple[int, ...]]) -> tuple[Any, tuple[int, ...]]:
    """Probabilities as `Dynamics` holds them, and their dense shape. `missing` has the axes to add, by those given."""
    if is_sparse(given):
        raise InputError(f"{what} is one sparse matrix. Give a list, with one matrix for each action.")
    is_a_list = isinstance(given, list | tuple) or (getattr(given, "dtype", None) == np.dtype(object))
    if is_a_list and any(map(is_sparse, given)):
        matrix = stacked(given, what)
        full = np.broadcast_to(0, (len(given), matrix.shape[0] // len(given), matrix.shape[1]))
        return matrix, np.expand_dims(full, missing[3]).shape
    if is_a_list and len({shape for part in given if (shape := getattr(part, "shape", None))}) > 1:
        stacked(given, what)  # which names the matrix whose shape differs
    array = frozen(given, what)
    if array.ndim not in missing:
        raise InputError(
            f"{what} has the shape {array.shape}. Give it the axes [action, state, {outcome}], with an optional epoch "
            "axis in front."
        )
    array = np.expand_dims(array, missing[array.ndim])
    return array, array.shape


def _checked(array: Any, shape: tuple[int, ...], describe_row: Callable[..., str], outcomes: Sequence[str]) -> Any:
    if is_sparse(array):
        return sparse_distributions(array, lambda row: describe_row(*np.unravel_index(row, shape[:-1])), outcomes)
    return distributions(array, lambda index: describe_row(*index), outcomes)


def _dense(array: Floats | Sparse, shape: tuple[int, ...], what: str) -> Floats:
    if isinstance(array, np.ndarray):
        return array
    check_array(what, [length for length in shape if length > 1], _NEEDS_DENSE)
    return _read_only(array.toarray().reshape(shape))


def _read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array


def _barred(allowed: ArrayLike | None, is_mdp: bool, states: Sequence[str], n_actions: int) -> Bools | None:
    if allowed is None:
        return None
    if not is_mdp:
        raise InputError("Actions can be barred only in a fully observed model, where it is known which state it is.")
    flags = frozen(allowed, "allowed")
    if not np.isin(flags, (0, 1)).all():
        raise InputError(f"allowed holds {flags[~np.isin(flags, (0, 1))][0]:g}. Give True or False for each entry.")
    if flags.shape != (n_actions, len(states)):
        raise InputError(
            f"allowed has the shape {flags.shape}. Give True or False by [action, state], as {n_actions, len(states)}."
        )
    if not flags.any(axis=0).all():
        raise InputError(f"No action is allowed in {states[int(flags.any(axis=0).argmin())]}. Allow at least one.")
    return None if flags.all() else np.asarray(flags == 0)


def _check_axes(what: str, shape: tuple[int, ...], allowed: dict[str, set[int]]) -> None:
    for (axis, lengths), length in zip(allowed.items(), shape, strict=True):
        if length not in lengths:
            expected = " or ".join(str(n) for n in sorted(lengths))
            raise InputError(f"The {axis} axis of {what} has the length {length}. It must be {expected}.")
