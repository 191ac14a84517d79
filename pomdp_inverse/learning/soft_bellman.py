"""The soft Bellman equation on beliefs, for rewards that are linear in some coefficients.

    Q_t(b, a) = b . reward_t(a) + discount x sum over z of P(z | b, a) V_t+1(b after a and z)
    V_t(b)    = log sum over a of exp Q_t(b, a)

An action is chosen with the probability exp(Q - V). V is kept as the greatest of a few vectors, one for each of a set
of beliefs. A vector is a policy's expected *counts* from each state: one per coefficient, and last the policy's
entropy. So Q = counts . (coefficients, 1), and the counts are also its gradient.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

_ENTRIES_AT_ONCE = 4_000_000
_MOST_ROUNDS = 40  # of policy iteration
_CANDIDATES_PER_BELIEF = 4
_NUDGE = 1e-9  # so that a vector has a good sequel even after an observation that its own belief rules out


@dataclass(frozen=True, eq=False)
class ChoiceModel:
    """A process whose rewards, to be maximised, are `loadings` [term, epoch or 1, coefficient] @ coefficients."""

    pomdp: POMDP
    loadings: Floats

    @property
    def is_endless(self) -> bool:
        return self.pomdp.timeline.is_endless

    def counts(self, epoch: int) -> Floats:
        """[action, state, count] at one epoch, with no entropy yet."""
        pomdp = self.pomdp
        incidence = pomdp.running_incidence(0) if self.is_endless else pomdp.undiscounted_incidence(epoch)
        loadings = self.loadings[:, epoch if self.loadings.shape[1] > 1 else 0]
        return np.asarray(incidence @ np.pad(loadings, ((0, 0), (0, 1))))

    @cached_property
    def needs_beliefs(self) -> bool:
        """One vector is exact where each observation shows the next state, or where no action changes anything."""
        dynamics = self.pomdp.dynamics
        for epoch in range(1 if dynamics.stationary else self.pomdp.horizon):
            kernel = dynamics.kernel(epoch)
            if kernel.any(axis=1).sum(axis=-1).max() > 1:
                return not all((array == array[:, :1]).all() for array in (dynamics.transition, dynamics.observation))
        return False

    def belief_sets(self, recorded: Mapping[int, Floats], size: int) -> list[Floats]:
        """For each epoch, the beliefs at which to keep the next one's V: the corners, and `size` more."""
        if not self.needs_beliefs:
            return []
        corners = np.eye(len(self.pomdp.states))
        sets, reached = [], corners[:0]
        for epoch in range(3 if self.is_endless else self.pomdp.horizon):
            own = _spread_out(recorded.get(0 if self.is_endless else epoch, corners[:0]), _CANDIDATES_PER_BELIEF * size)
            joint = np.tensordot(np.vstack([own, reached]), self.pomdp.dynamics.kernel(epoch), (1, 1))
            following = joint[joint.any(axis=-1)]
            reached = _spread_out(following / following.sum(axis=1, keepdims=True), size)
            sets.append(np.unique(np.vstack([corners, reached]), axis=0))
        return sets[-1:] if self.is_endless else sets


class SoftValues:
    """The equation's solution at some coefficients. `belief_sets` are the model's."""

    def __init__(self, model: ChoiceModel, coefficients: Floats, belief_sets: list[Floats]) -> None:
        self._model, self._pomdp, self.weights = model, model.pomdp, np.append(coefficients, 1)
        nothing = np.zeros((1, len(self._pomdp.states), len(self.weights)))
        if model.is_endless:
            self._later = [self._endless(belief_sets[0], nothing) if belief_sets else self._endless_by_state(nothing)]
            return
        self._later = [nothing] * self._pomdp.horizon  # [epoch][vector, state, count]: the V that follows it
        for epoch in range(self._pomdp.horizon - 1, 0, -1):
            if belief_sets:
                self._later[epoch - 1] = self._backup(epoch, belief_sets[epoch - 1], self._later[epoch])[0]
            else:
                by_action = self._by_state(epoch, self._later[epoch])
                self._later[epoch - 1] = _mixed(by_action, log_chances(by_action @ self.weights))[None]

    def action_counts(self, epoch: int, beliefs: Floats) -> Floats:
        """[belief, action, count]."""
        epoch = 0 if self._model.is_endless else epoch
        later, kernel = self._later[epoch], self._pomdp.dynamics.kernel(epoch)
        if len(later) == 1:
            return np.tensordot(beliefs, self._by_state(epoch, later), 1)
        counts = np.tensordot(beliefs, self._model.counts(epoch), (1, 1))
        step = max(1, _ENTRIES_AT_ONCE // (len(kernel) * kernel.shape[2] * max(len(later), later[0].size)))
        for first in range(0, len(beliefs), step):
            joint = np.tensordot(beliefs[first : first + step], kernel, (1, 1))  # [belief, action, observation, state]
            sequels = later[self._best(joint, later)].reshape(len(joint), len(kernel), -1, later.shape[2])
            ahead = joint.reshape(len(joint), len(kernel), 1, -1) @ sequels
            counts[first : first + step] += self._pomdp.discount * ahead[:, :, 0]
        return counts

    def action_values(self, epochs: Ints, beliefs: Floats) -> Floats:
        """Q as [belief, action], each belief at its own epoch."""
        values = np.empty((len(beliefs), len(self._pomdp.actions)))
        for epoch in np.unique(epochs).tolist():
            values[epochs == epoch] = self.action_counts(epoch, beliefs[epochs == epoch]) @ self.weights
        return values

    def _best(self, joint: Floats, later: Floats) -> Ints:
        values = joint.reshape(-1, joint.shape[-1]) @ (later @ self.weights).T
        return np.asarray(values.argmax(axis=1).reshape(joint.shape[:-1]))

    def _by_state(self, epoch: int, later: Floats) -> Floats:
        """[state, action, count], where one vector follows."""
        ahead = self._pomdp.discount * self._pomdp.moves(epoch) @ later[0]
        return np.asarray((self._model.counts(epoch) + ahead).swapaxes(0, 1))

    def _backup(self, epoch: int, beliefs: Floats, later: Floats) -> tuple[Floats, Floats, Ints]:
        """A vector for each belief; its actions' log-probabilities; and its sequels [belief, action, observation]."""
        kernel = self._pomdp.dynamics.kernel(epoch)
        best = self._best(np.tensordot(beliefs + _NUDGE, kernel, (1, 1)), later)
        by_action = np.empty((len(beliefs), *kernel.shape[:2], later.shape[2]))
        for action, moves in enumerate(kernel):
            sequels = later[best[:, action]].reshape(len(beliefs), -1, later.shape[2])
            by_action[:, action] = self._pomdp.discount * moves.reshape(len(moves), -1) @ sequels
        by_action += self._model.counts(epoch)
        logs = log_chances(np.einsum("bs,bas->ba", beliefs, by_action @ self.weights))
        return _mixed(by_action, logs), logs, best

    def _endless_by_state(self, later: Floats) -> Floats:
        """Soft policy iteration. With a visible state, this is the inner loop of Rust's nested fixed point."""
        earned, moves, chances = self._model.counts(0).swapaxes(0, 1), self._pomdp.moves(0), np.zeros(1)
        for _ in range(5 * _MOST_ROUNDS):
            logs = log_chances(self._by_state(0, later) @ self.weights)
            before, chances = chances, np.exp(logs)
            chain = np.eye(len(logs)) - self._pomdp.discount * np.einsum("sa,asn->sn", chances, moves)
            later = np.linalg.solve(chain, _mixed(earned, logs))[None]
            if np.abs(chances - before).max() < 1e-9:
                break
        return later

    def _endless(self, beliefs: Floats, later: Floats) -> Floats:
        """The same on beliefs. The vectors and their sequels form a controller, whose counts are one linear solve."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        kernel, (n_nodes, n_states) = self._pomdp.dynamics.kernel(0), beliefs.shape
        action, state, seen, following = np.nonzero(kernel)
        rows, size = n_states * np.arange(n_nodes)[:, None] + state, beliefs.size
        earned, earlier = np.broadcast_to(self._model.counts(0), (n_nodes, *self._model.counts(0).shape)), set[bytes]()
        later = self._backup(0, beliefs, later)[0]
        for _ in range(_MOST_ROUNDS):
            _, logs, best = self._backup(0, beliefs, later)
            chances = self._pomdp.discount * np.exp(logs)[:, action] * kernel[action, state, seen, following]
            columns = n_states * best[:, action, seen] + following
            moves = sparse.csc_array((chances.ravel(), (rows.ravel(), columns.ravel())), shape=(size, size))
            solver = splu(sparse.eye_array(size, format="csc") - moves)
            later = solver.solve(_mixed(earned, logs).reshape(size, -1)).reshape(n_nodes, n_states, -1)
            if (policy := np.exp(logs).round(7).tobytes()) in earlier:  # it has settled, or goes round near-ties
                break
            earlier.add(policy)
        return later


def log_chances(values: Floats) -> Floats:
    """Each action's log-probability, from Q [..., action]."""
    lead = values - values.max(axis=-1, keepdims=True)
    return np.asarray(lead - np.log(np.exp(lead).sum(axis=-1, keepdims=True)))


def _mixed(by_action: Floats, logs: Floats) -> Floats:
    """Counts [node, action, ..., count] under the actions' probabilities, with those choices' entropy added."""
    chances = np.exp(logs)
    counts = np.einsum("na,na...->n...", chances, by_action)
    counts.T[-1] -= (chances * logs).sum(axis=1)
    return np.asarray(counts)


def _spread_out(beliefs: Floats, size: int) -> Floats:
    """At most `size` of them, each the furthest from those before. Square roots keep rare states in view."""
    if len(beliefs) <= size:
        return beliefs
    roots = np.sqrt(beliefs).T.copy()
    chosen, likeness = [0], np.zeros(len(beliefs))
    while len(chosen) < size:
        likeness = np.maximum(likeness, roots[:, chosen[-1]] @ roots)
        if likeness.min() > 1 - 1e-14:
            break
        chosen.append(int(likeness.argmin()))
    return beliefs[chosen]
