"""The values of actions to someone who chooses with noise.

Rewards are linear in some coefficients, and choices follow the soft Bellman equation on beliefs:

    Q_t(b, a) = b . reward_t(a) + discount x sum over z of P(z | b, a) V_t+1(b after a and z)
    V_t(b)    = log sum over a of exp Q_t(b, a)

An action is chosen with the probability exp(Q - V). Once the record is over, nobody chooses and there is no noise.

V is kept as the greatest of a few vectors, one for each of a set of beliefs. A vector is a policy's expected *counts*
from each state: one per coefficient, and last the policy's entropy. So Q = counts . (coefficients, 1), and the counts
are also its gradient.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pomdp_inverse.learning.blocks import Blocks
from pomdp_inverse.learning.covariates import Effects
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.sparse import compressed, scipy_sparse

SHARP = 1e7  # scaling the coefficients by this makes the choices deterministic
_ENTRIES_AT_ONCE = 4_000_000
_MOST_ROUNDS = 40  # of policy iteration
_DIGITS, _LAST_BACKUPS = 6, 8
_CANDIDATES_PER_BELIEF = 4
_NUDGE = 1e-9  # so that a vector has a good successor even after an observation that its own belief rules out


@dataclass(frozen=True, eq=False)
class ChoiceModel:
    """A process whose rewards are to be maximised.

    Its coefficients are those of the `loadings`, then one for each of the `effects`, and last any for the end.
    """

    pomdp: POMDP
    loadings: Floats  # [term, epoch or 1, coefficient]
    is_open: Bools  # [state]: whether anyone chooses there
    effects: Effects
    blocks: Blocks
    rewards_the_end: bool = False  # whether each epoch after the record's end has a reward of its own

    @property
    def is_endless(self) -> bool:
        return self.pomdp.timeline.is_endless

    def discount(self, epoch: int) -> float:
        return self.pomdp.discount if self.pomdp.discount_by_epoch is None else self.pomdp.discount_by_epoch[epoch]

    @cached_property
    def counts(self) -> list[Floats]:
        """[epoch][action, state, count], with no entropy yet."""
        pomdp, found = self.pomdp, []
        others = np.zeros((len(pomdp.actions), len(pomdp.states), len(self.effects) + self.rewards_the_end + 1))
        others[:, self.is_open, : len(self.effects)] = self.effects.on.T[:, None]
        others[:, ~self.is_open, len(self.effects) : -1] = 1
        for counts in loaded_counts(pomdp, self.loadings):
            counts[:, ~self.is_open] = counts[pomdp.idle, ~self.is_open]
            found.append(np.concatenate([counts, others], axis=2))
        return found

    @cached_property
    def looks_ahead(self) -> bool:
        """Whether an action changes anything that follows it, and that matters."""
        dynamics = self.pomdp.dynamics
        if not self.pomdp.discount:
            return False
        if dynamics.fully_observed:
            return bool(dynamics.depends_on_the_action.any())
        return not all((array == array[:, :1]).all() for array in (dynamics.transition, dynamics.observation))

    @cached_property
    def needs_beliefs(self) -> bool:
        """Whether V needs several vectors. One is exact if observations show the state, or actions change nothing."""
        dynamics = self.pomdp.dynamics
        for epoch in range(dynamics.n_epochs if self.looks_ahead else 0):
            actions, seen, _, following, _ = dynamics.entries(epoch)
            is_same_outcome = (np.diff(actions) == 0) & (np.diff(seen) == 0)
            if np.diff(following)[is_same_outcome].any():
                return True
        return False

    def belief_sets(self, recorded: Mapping[int, Floats], size: int) -> list[Floats]:
        """[epoch][block, belief, place]: where to keep the next V. Each block has its corners, and `size` more."""
        if not self.needs_beliefs:
            return []
        (n_blocks, width), sets = self.blocks.states.shape, []
        # Over an infinite horizon, the beliefs also get to blocks where no record has been.
        anywhere = np.random.default_rng(0).dirichlet(np.ones(width) / 2, size * (self.is_endless and n_blocks > 1))
        reached = [anywhere] * n_blocks
        for epoch in range(3 if self.is_endless else self.pomdp.horizon):
            kernel, targets = self.blocks.kernel(epoch)
            owners, own = self.blocks.placed(
                recorded.get(0 if self.is_endless else epoch, np.zeros((0, len(self.is_open))))
            )
            following, homes = [], []
            for block in range(n_blocks):
                starts = np.vstack([_spread_out(own[owners == block], _CANDIDATES_PER_BELIEF * size), reached[block]])
                joint = np.tensordot(starts, kernel[block], (1, 1))
                following.append(joint[is_possible := joint.any(axis=-1)])
                homes.append(np.broadcast_to(targets[block], is_possible.shape)[is_possible])
            masses, home = np.vstack(following), np.concatenate(homes)
            masses /= masses.sum(axis=1, keepdims=True)
            reached = [_spread_out(masses[home == block], size) for block in range(n_blocks)]
            kept = [np.unique(np.vstack([np.eye(width), beliefs]), axis=0) for beliefs in reached]
            sets.append(np.array([np.resize(beliefs, (max(map(len, kept)), width)) for beliefs in kept]))
        return sets[-1:] if self.is_endless else sets


def loaded_counts(pomdp: POMDP, loadings: Floats) -> list[Floats]:
    """[epoch][action, state, coefficient]. An infinite horizon has one epoch."""
    if pomdp.timeline.is_endless:
        return [pomdp.running_incidence(0) @ loadings[:, 0]]
    counts = [
        pomdp.undiscounted_incidence(t) @ loadings[:, min(t, loadings.shape[1] - 1)] for t in range(pomdp.horizon)
    ]
    if pomdp.discount_by_epoch is None:
        return counts
    drifts = np.cumprod([1, *pomdp.discount_by_epoch[:-1] / pomdp.discount])  # the noise is discounted alike
    return [own / (drift or 1) for own, drift in zip(counts, drifts, strict=True)]


def soft_values(model: ChoiceModel, coefficients: Floats, belief_sets: list[Floats]) -> "ByState | ByBelief":
    """The solution of the soft Bellman equation at some coefficients."""
    weights = np.append(coefficients, 1)
    return ByBelief(model, weights, belief_sets) if model.needs_beliefs else ByState(model, weights)


class ByState:
    """V as one vector [state, count]."""

    def __init__(self, model: ChoiceModel, weights: Floats) -> None:
        self._model, self._pomdp, self._weights = model, model.pomdp, weights
        nothing = np.zeros(model.counts[0].shape[1:])
        self._later = [nothing] * len(model.counts)  # [epoch]: the V that follows it
        if model.is_endless and model.looks_ahead:
            self._later = [self._infinite(nothing)]
        for epoch in range(len(model.counts) - 1 if model.looks_ahead else 0, 0, -1):
            by_action = self._by_action(epoch, self._later[epoch])
            self._later[epoch - 1] = self._mixed(by_action, log_chances(by_action @ weights))

    def action_counts(self, epoch: int, beliefs: Floats) -> Floats:
        """[belief, action, count]. What all the actions share may be left out."""
        return np.tensordot(beliefs, self._by_action(epoch, self._later[epoch]), 1)

    def _by_action(self, epoch: int, later: Floats) -> Floats:
        """[state, action, count]."""
        ahead = self._model.discount(epoch) * self._pomdp.dynamics.ahead(epoch, later)
        return np.asarray((self._model.counts[epoch] + ahead).swapaxes(0, 1))

    def _mixed(self, by_action: Floats, logs: Floats) -> Floats:
        counts = np.einsum("sa,sak->sk", chances := np.exp(logs), by_action)
        counts[:, -1] -= (chances * logs).sum(axis=1) * self._model.is_open
        return np.asarray(counts)

    def _infinite(self, later: Floats) -> Floats:
        """Soft policy iteration. With a visible state, this is the inner loop of Rust's nested fixed point."""
        earned, moves, chances = self._model.counts[0].swapaxes(0, 1), self._pomdp.moves(0), np.zeros(1)
        for _ in range(5 * _MOST_ROUNDS):
            logs = log_chances(self._by_action(0, later) @ self._weights)
            before, chances = chances, np.exp(logs)
            chain = np.eye(len(logs)) - self._pomdp.discount * np.einsum("sa,asn->sn", chances, moves)
            later = np.linalg.solve(chain, self._mixed(earned, logs))
            if np.abs(chances - before).max() < 1e-9:
                break
        return later


class ByBelief:
    """V as vectors [block, vector, place, count], one for each of the `belief_sets`."""

    def __init__(self, model: ChoiceModel, weights: Floats, belief_sets: list[Floats]) -> None:
        self._model, self._blocks, self._weights = model, model.blocks, weights
        self._is_open = model.blocks.split(model.is_open.astype(float))[:, None]
        nothing = np.zeros((*self._is_open.shape, len(weights)))
        self._later = [self._infinite(belief_sets[0], nothing)] if model.is_endless else [nothing] * len(model.counts)
        for epoch in range(len(model.counts) - 1, 0, -1):
            self._later[epoch - 1] = self._backup(epoch, belief_sets[epoch - 1], self._later[epoch])[0]

    def action_counts(self, epoch: int, beliefs: Floats) -> Floats:
        """[belief, action, count]."""
        later, (kernel, targets) = self._later[epoch], self._blocks.kernel(epoch)
        counts, (owners, placed) = (
            np.tensordot(beliefs, self._model.counts[epoch], (1, 1)),
            self._blocks.placed(beliefs),
        )
        values, step = (
            later @ self._weights,
            max(1, _ENTRIES_AT_ONCE // (targets[0].size * max(later.shape[1], later[0, 0].size))),
        )
        for block in np.unique(owners).tolist():
            own = np.flatnonzero(owners == block)
            for some in np.split(own, range(step, len(own), step)):
                joint, best = _successors(placed[some], kernel[block], values[targets[block]])
                successors = later[targets[block][..., None], best]
                counts[some] += self._model.discount(epoch) * np.einsum("arbp,arbpk->bak", joint, successors)
        return counts

    def _earned(self, epoch: int) -> Floats:
        """[block, action, 1, place, count]."""
        return self._blocks.split(self._model.counts[epoch].swapaxes(0, 1)).swapaxes(1, 2)[:, :, None]

    def _backup(self, epoch: int, beliefs: Floats, later: Floats, best: Ints | None = None) -> tuple[Floats, Floats]:
        """The beliefs' vectors, and their actions' log-probabilities [block, belief, action].

        `best` [block, action, branch, belief] is the vector that follows. By default it is the greatest there.
        """
        kernel, targets = self._blocks.kernel(epoch)
        if best is None:
            best = _successors(beliefs[:, None] + _NUDGE, kernel, (later @ self._weights)[targets])[1]
        successors = later[targets[:, :, None], best.swapaxes(2, 3)]  # [block, action, belief, branch, place, count]
        flat = kernel.reshape(*kernel.shape[:2], 1, kernel.shape[2], -1)
        ahead = flat @ successors.reshape(*successors.shape[:3], flat.shape[-1], -1)
        by_action = self._earned(epoch) + self._model.discount(epoch) * ahead
        given_open = (beliefs + _NUDGE**2) * self._is_open  # whoever chooses knows that the record has not ended
        given_open /= np.maximum(given_open.sum(axis=2, keepdims=True), 1e-300)
        logs = log_chances(np.einsum("ibp,iabp->iba", given_open, by_action @ self._weights))
        return self._mixed(by_action, logs), logs

    def _mixed(self, by_action: Floats, logs: Floats) -> Floats:
        counts = ((chances := np.exp(logs)).swapaxes(1, 2)[..., None, None] * by_action).sum(axis=1)
        counts[..., -1] -= (chances * logs).sum(axis=2, keepdims=True) * self._is_open
        return np.asarray(counts)

    def _infinite(self, beliefs: Floats, later: Floats) -> Floats:
        """Soft policy iteration on a controller with a node for each belief, whose counts take one linear solve.

        A node leads to that of the nearest belief. If it led to the best vector, the iteration could cycle, and the
        likelihood would jump. A few backups with the best vectors then mend most of the difference.
        """
        (kernel, targets), sparse, earlier = self._blocks.kernel(0), scipy_sparse(), set[bytes]()
        masses = (beliefs[:, None, None] + _NUDGE) @ kernel.swapaxes(2, 3)
        nearest = (np.sqrt(masses) @ np.sqrt(beliefs)[targets].swapaxes(3, 4)).argmax(axis=4)
        block, action, place, branch, following = np.nonzero(kernel)
        numbers, entries = np.arange(beliefs.size).reshape(beliefs.shape), self._model.discount(0) * kernel[kernel != 0]
        rows = numbers[block, :, place].ravel()
        columns = numbers[targets[block, action, branch, None], nearest[block, action, branch], following[:, None]]
        logs, changes = self._backup(0, beliefs, later)[1], list[float]()
        for _ in range(_MOST_ROUNDS):
            if (policy := np.exp(logs).round(_DIGITS).tobytes()) in earlier:  # converged, or cycling among near-ties
                break
            earlier.add(policy)
            chances = entries[:, None] * np.exp(logs)[block, :, action]
            moves = compressed((chances.ravel(), (rows, columns.ravel())), (beliefs.size,) * 2)
            solver = sparse.linalg.splu((sparse.eye_array(beliefs.size) - moves).tocsc())
            later = solver.solve(self._mixed(self._earned(0), logs).reshape(beliefs.size, -1)).reshape(
                *beliefs.shape, -1
            )
            before, logs = logs, self._backup(0, beliefs, later, nearest)[1]
            changes.append(np.abs(np.exp(logs) - np.exp(before)).max())
            if changes[-1] < 10**-_DIGITS:
                break
            if len(changes) > 3 and 0.5 > changes[-1] > changes[-2] / 2:  # it swings to and fro
                logs = np.logaddexp(logs, before) - np.log(2)
        for _ in range(_LAST_BACKUPS):
            later = self._backup(0, beliefs, later)[0]
        return later


def _successors(beliefs: Floats, kernel: Floats, values: Floats) -> tuple[Floats, Ints]:
    """The masses [..., action, branch, belief, place] that follow, and the best vector for each.

    `values` is [..., action, branch, vector, place].
    """
    joint = beliefs[..., None, :, :] @ kernel.swapaxes(-3, -2)
    return joint, np.asarray((joint @ values.swapaxes(-1, -2)).argmax(axis=-1))


def log_chances(values: Floats) -> Floats:
    """Each action's log-probability, from Q [..., action]."""
    lead = values - values.max(axis=-1, keepdims=True)
    return np.asarray(lead - np.log(np.exp(lead).sum(axis=-1, keepdims=True)))


def _spread_out(beliefs: Floats, size: int) -> Floats:
    """Choose at most `size` beliefs, each the furthest from those before. Square roots give rare states more weight."""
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
