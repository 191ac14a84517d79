"""Each reward term's expected count in one epoch, by action and state."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import check_array
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.dynamics import Dynamics, at_epoch
from pomdp_inverse.process.sparse import Sparse, compressed
from pomdp_inverse.process.terms import Cell, Term

_FEW_ENTRIES = 100_000  # up to which cells are quicker as arrays too


class Incidence:
    """The counts of some terms, before `discount`. Terminal terms are counted in the last epoch, one epoch later.

    A model can have a term for every action and state. So terms on single cells are held as a list, and the others as
    an array [epoch, action, state, term].

    Args:
        last: The last epoch, or None if there is none.
        drift: What other discount rates add, as in `drift_from`.
    """

    def __init__(
        self, terms: Sequence[Term], dynamics: Dynamics, last: int | None, discount: float, drift: Floats | None
    ) -> None:
        self._shape = n_actions, n_states = len(dynamics.actions), len(dynamics.states)
        self._n_terms, self._last_epoch = len(terms), last
        are_many = n_actions * n_states * len(terms) > _FEW_ENTRIES and drift is None
        cells = {k: term.pattern for k, term in enumerate(terms) if are_many and isinstance(term.pattern, Cell)}
        listed = [
            (action * n_states + cell.state, k)
            for k, cell in cells.items()
            for action in (range(n_actions) if cell.action is None else [cell.action])
        ]
        self._pairs, self._cell_terms = np.array(listed, dtype=np.intp).reshape(-1, 2).T
        self._others = np.array([k for k in range(len(terms)) if k not in cells], dtype=np.intp)
        others = [terms[k] for k in self._others]
        check_array("The reward terms", (*self._shape, len(others)), "Use fewer terms.")
        running = {k: dynamics.expected_counts(term._arrays) for k, term in enumerate(others) if not term.terminal}
        if drift is not None:
            running = {k: expected * drift[:-1, k, None, None] for k, expected in running.items()}
        shape = max(map(len, running.values()), default=1), *self._shape, len(others)
        check_array("The reward terms", shape, "Use fewer terms.")
        self._running = np.zeros(shape)
        for k, expected in running.items():
            self._running[..., k] = expected
        if dynamics.barred is not None:  # as with the moves, so that a barred action is never a way out
            actions, states = np.nonzero(dynamics.barred)
            self._running[:, actions, states] = self._running[:, dynamics.barred.argmin(axis=0)[states], states]
        self._last = at_epoch(self._running, last or 0)
        if last is not None and len(running) < len(others):
            at_the_end = terminal_patterns(others, n_states) * (1.0 if drift is None else drift[-1])
            self._last = self._last + discount * dynamics.ahead(last, at_the_end)
        self._running.flags.writeable = self._last.flags.writeable = False

    def _of_others(self, epoch: int) -> Floats:
        return self._last if epoch == self._last_epoch else at_epoch(self._running, epoch)

    def array(self, epoch: int, with_terminal: bool = True) -> Floats:
        """[action, state, term]."""
        others = self._of_others(epoch) if with_terminal else at_epoch(self._running, epoch)
        if not len(self._pairs):
            return others
        check_array("The reward terms", (*self._shape, self._n_terms), "This needs dense arrays, so use fewer terms.")
        counts = np.zeros((*self._shape, self._n_terms))
        counts[..., self._others] = others
        counts.reshape(-1, self._n_terms)[self._pairs, self._cell_terms] = 1
        return counts

    def matrix(self, epoch: int) -> Sparse:
        """[action x state, term]."""
        others = self._of_others(epoch).reshape(self._shape[0] * self._shape[1], -1)
        pairs, terms = np.nonzero(others)
        places = np.append(pairs, self._pairs), np.append(self._others[terms], self._cell_terms)
        return compressed(
            (np.append(others[pairs, terms], np.ones(len(self._pairs))), places), (len(others), self._n_terms)
        )

    def total(self, epoch: int, masses: Floats) -> Floats:
        """[term], from the `masses` [action, state] at an epoch."""
        others = masses.ravel() @ self._of_others(epoch).reshape(masses.size, -1)
        if not len(self._pairs):
            return others
        counts = np.bincount(self._cell_terms, masses.ravel()[self._pairs], self._n_terms).astype(float)
        counts[self._others] = others
        return counts

    def of_each(self, epoch: int, masses: Floats, actions: Ints) -> Floats:
        """[node, term], from each node's mass [node, state] and action."""
        counts = np.zeros((len(actions), self._n_terms))
        counts[:, self._others] = (masses @ self._of_others(epoch))[actions, np.arange(len(actions))]
        taken, states = np.divmod(self._pairs, self._shape[1])
        nodes, cells = np.nonzero(actions[:, None] == taken)
        counts[nodes, self._cell_terms[cells]] = masses[nodes, states[cells]]
        return counts

    def earned(self, rewards: Floats, absolute: bool = False) -> Floats:
        """[epoch, action, state], under `rewards` [term, epoch]. `absolute` takes each count by its size."""
        running, last = self._sizes if absolute else (self._running, self._last)
        others = rewards[self._others] if len(self._pairs) else rewards
        earned = (running @ others.T[:, None, :, None])[..., 0]
        earned[-1] = last @ others[:, -1]
        for epoch, stage in enumerate(earned if len(self._pairs) else ()):
            stage += np.bincount(self._pairs, rewards[self._cell_terms, epoch], stage.size).reshape(stage.shape)
        return np.asarray(earned)

    @cached_property
    def _sizes(self) -> tuple[Floats, Floats]:
        return np.abs(self._running), np.abs(self._last)

    def depends_on_the_action(self, ends: Bools | None = None) -> Bools:
        """[state]: whether some count there ever does. A count that is the same in every state is ignored in `ends`."""
        counts = np.concatenate([self._running, self._last[None]])
        if ends is not None:
            sizes = np.abs(counts).max(axis=2, keepdims=True)
            counts = np.where(
                (np.ptp(counts, axis=2, keepdims=True) <= round_off.SAME * sizes) & ends[:, None], 0, counts
            )
        differs = (np.ptp(counts, axis=1) > round_off.SAME * np.abs(counts).max(axis=1)).any(axis=(0, 2))
        is_for_some_actions = np.bincount(self._cell_terms, minlength=1)[self._cell_terms] < self._shape[0]
        differs[self._pairs[is_for_some_actions] % self._shape[1]] = True
        return np.asarray(differs)


def terminal_patterns(terms: Sequence[Term], n_states: int) -> Floats:
    """Each terminal term's count in each final state, as [state, term]; zeros for the other terms."""
    patterns = [term._timed_pattern[-1] if term.terminal else 0.0 for term in terms]
    return np.stack([np.broadcast_to(pattern, n_states) for pattern in patterns], axis=1)
