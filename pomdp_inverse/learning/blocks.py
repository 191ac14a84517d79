"""The part of a model's state that is seen, as blocks of states among which a belief can be spread."""

import numpy as np

from pomdp_inverse.errors import check_array
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.sparse import compressed, scipy_sparse

_LEAST_GAIN = 3  # how many times narrower than the model its blocks must be
_ENTRIES_KEPT = 30_000_000


class Blocks:
    """From a belief within one block, each action and observation lead to a belief within one block.

    Args:
        dynamics: The model's.
        beliefs: [belief, state]: those that must each lie within a block. Without them, there is only one.

    Attributes:
        of: [state]: its block.
        states: [block, place]. A narrower block is padded with -1.
    """

    def __init__(self, dynamics: Dynamics, beliefs: Floats | None = None) -> None:
        self._dynamics, self._kernels, size = dynamics, dict[int, tuple[Floats, Ints]](), len(dynamics.states)
        self.of = np.zeros(size, dtype=np.intp) if beliefs is None else _partition(dynamics, beliefs)
        order, widths = np.argsort(self.of, kind="stable"), np.bincount(self.of)
        self._places = np.argsort(order) - (widths.cumsum() - widths)[self.of]
        self.states = np.full((len(widths), widths.max()), -1)
        self.states[self.of, self._places] = np.arange(size)

    def split(self, by_state: Floats) -> Floats:
        """From [state, ...] to [block, place, ...]."""
        return np.asarray(np.concatenate([by_state, 0 * by_state[:1]])[self.states])

    def placed(self, beliefs: Floats) -> tuple[Ints, Floats]:
        """Each belief's block, and the belief as [belief, place]."""
        blocks = self.of[beliefs.argmax(axis=1)]
        states = self.states[blocks]
        return blocks, np.take_along_axis(beliefs, states, axis=1) * (states >= 0)

    def kernel(self, epoch: int) -> tuple[Floats, Ints]:
        """The chances [block, action, place, branch, next place], and the block [block, action, branch] that follows.

        A branch is one of the observations that the action can give there.
        """
        dynamics = self._dynamics
        if (epoch := min(epoch, dynamics.n_epochs - 1)) in self._kernels:
            return self._kernels[epoch]
        actions, seen, states, following, chances = dynamics.entries(epoch)
        (n_blocks, width), n_actions, n_signals = self.states.shape, len(dynamics.actions), len(dynamics.observations)
        sources = self.of[states] * n_actions + actions
        outcomes, numbers = np.unique(sources * n_signals + seen, return_inverse=True)
        branches = numbers - outcomes.searchsorted(sources * n_signals)
        shape = n_blocks, n_actions, width, int(branches.max()) + 1, width
        check_array("One epoch's kernel", shape)
        kernel, targets = np.zeros(shape), np.zeros((n_blocks, n_actions, shape[3]), dtype=np.intp)
        kernel[self.of[states], actions, self._places[states], branches, self._places[following]] = chances
        targets[self.of[states], actions, branches] = self.of[following]
        if kernel.size * dynamics.n_epochs <= _ENTRIES_KEPT:
            self._kernels[epoch] = kernel, targets
        return kernel, targets


def _partition(dynamics: Dynamics, beliefs: Floats) -> Ints:
    """Join the states that one belief holds, and then those that one observation leaves possible, until none are."""
    size, n_signals = len(dynamics.states), len(dynamics.observations)
    blocks = _joined(np.arange(size), *np.nonzero(beliefs))
    while np.bincount(blocks).max() * _LEAST_GAIN <= size:
        before = blocks
        for epoch in range(dynamics.n_epochs):
            actions, seen, states, following, _ = dynamics.entries(epoch)
            blocks = _joined(blocks, (actions * n_signals + seen) * size + blocks[states], following)
        if blocks.max() == before.max():
            break
    width = np.bincount(blocks).max()
    is_a_gain = width * _LEAST_GAIN <= size and width * (blocks.max() + 1) <= size * _LEAST_GAIN
    return blocks if is_a_gain else 0 * blocks


def _joined(blocks: Ints, sets: Ints, states: Ints) -> Ints:
    """The new blocks, once the `states` that have the same number in `sets` are in one."""
    _, firsts, numbers = np.unique(sets, return_index=True, return_inverse=True)
    links = compressed(
        (np.ones(len(states)), (blocks[states], blocks[states[firsts]][numbers])), (blocks.max() + 1,) * 2
    )
    return np.asarray(scipy_sparse().csgraph.connected_components(links, directed=False)[1][blocks], dtype=np.intp)
