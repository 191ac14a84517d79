"""The likelihood of recorded choices, and its maximum by Fisher scoring.

Rewards are linear in some coefficients, and choices follow the soft Bellman equation on beliefs:

    Q_t(b, a) = b . reward_t(a) + discount x sum over z of P(z | b, a) V_t+1(b after a and z)
    V_t(b)    = log sum over a of exp Q_t(b, a)

An action is chosen with the probability exp(Q - V). V is kept as the greatest of a few vectors, one for each of a set
of beliefs. A vector is a policy's expected *counts* from each state: one per coefficient, and last the policy's
entropy. So Q = counts . (coefficients, 1), and the counts are also its gradient.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.process.arrays import Bools, Floats, Ints, distinct_rows
from pomdp_inverse.process.pomdp import POMDP

_ENTRIES_AT_ONCE = 4_000_000
_MOST_ROUNDS = 40  # of policy iteration
_CANDIDATES_PER_BELIEF = 4
_NUDGE = 1e-9  # so that a vector has a good successor even after an observation that its own belief rules out

FIRST_BELIEFS, MOST_BELIEFS = 16, 512  # per epoch
NOT_CONVERGED, NOT_IDENTIFIED, NO_OPTIMUM = "not converged", "not identified", "no finite optimum"
_MOST_TRIALS = 200
_DAMPINGS = (0.0, *np.logspace(-3, 9, 13).tolist())
# Distances between estimates are squared, and in standard errors.
_ARRIVED, _NEAR_ENOUGH = 1e-8, 0.04
_SINGULAR = 1e-10  # an eigenvalue of the information, once its diagonal is 1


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
        """Whether V needs several vectors. One is exact if observations show the state, or actions change nothing."""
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
    """The solution of the soft Bellman equation at some coefficients, with V kept at the given `belief_sets`."""

    def __init__(self, model: ChoiceModel, coefficients: Floats, belief_sets: list[Floats]) -> None:
        self._model, self._pomdp, self.weights = model, model.pomdp, np.append(coefficients, 1)
        nothing = np.zeros((1, len(self._pomdp.states), len(self.weights)))
        if model.is_endless:
            self._later = [self._infinite(belief_sets[0], nothing) if belief_sets else self._infinite_by_state(nothing)]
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
            successors = later[self._best(joint, later)].reshape(len(joint), len(kernel), -1, later.shape[2])
            ahead = joint.reshape(len(joint), len(kernel), 1, -1) @ successors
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
        """For each belief: its vector, its actions' log-probabilities, and its successors [action, observation]."""
        kernel = self._pomdp.dynamics.kernel(epoch)
        best = self._best(np.tensordot(beliefs + _NUDGE, kernel, (1, 1)), later)
        by_action = np.empty((len(beliefs), *kernel.shape[:2], later.shape[2]))
        for action, moves in enumerate(kernel):
            successors = later[best[:, action]].reshape(len(beliefs), -1, later.shape[2])
            by_action[:, action] = self._pomdp.discount * moves.reshape(len(moves), -1) @ successors
        by_action += self._model.counts(epoch)
        logs = log_chances(np.einsum("bs,bas->ba", beliefs, by_action @ self.weights))
        return _mixed(by_action, logs), logs, best

    def _infinite_by_state(self, later: Floats) -> Floats:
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

    def _infinite(self, beliefs: Floats, later: Floats) -> Floats:
        """Soft policy iteration on beliefs. The vectors form a controller, whose counts take one linear solve."""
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
            if (policy := np.exp(logs).round(7).tobytes()) in earlier:  # converged, or cycling among near-ties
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


@dataclass(frozen=True, eq=False)
class Choices:
    """The decisions in one process: by epoch, the distinct beliefs, and how often each action was taken."""

    model: ChoiceModel
    beliefs: Mapping[int, Floats]  # [belief, state]
    tallies: Mapping[int, Floats]  # [belief, action]

    @classmethod
    def of(cls, model: ChoiceModel, epochs: Ints, beliefs: Floats, actions: Ints, weights: Floats) -> "Choices":
        """Tally arrays that have one entry per decision."""
        epochs, n_actions, distinct, tallies = epochs * (not model.is_endless), len(model.pomdp.actions), {}, {}
        for epoch in np.unique(epochs).tolist():
            now = epochs == epoch
            first, merged = distinct_rows(beliefs[now].round(13))
            tally = np.bincount(merged * n_actions + actions[now], weights[now], len(first) * n_actions)
            distinct[epoch], tallies[epoch] = beliefs[now][first], np.reshape(tally, (-1, n_actions)).astype(float)
        return cls(model, distinct, tallies)


@dataclass(frozen=True, eq=False)
class Point:
    """The log-likelihood at some coefficients, with its gradient and Fisher's information. None includes a penalty."""

    coefficients: Floats
    log_likelihood: float
    score: Floats
    information: Floats


class Likelihood:
    """The likelihood of several groups' choices, with V approximated at `n_beliefs` beliefs per epoch."""

    def __init__(self, groups: Sequence[Choices], n_beliefs: int) -> None:
        self.groups, self.n_beliefs = groups, n_beliefs
        self.belief_sets = [group.model.belief_sets(group.beliefs, n_beliefs) for group in groups]

    @cached_property
    def sizes(self) -> Floats:
        """For each coefficient, the most that a unit of it adds to one epoch's reward."""
        models = [group.model for group in self.groups]
        counts = [m.counts(t) for m in models for t in range(1 if m.is_endless else m.pomdp.horizon)]
        return np.asarray(np.abs(counts).max(axis=(0, 1, 2))[:-1])

    def counts_and_tallies(self, coefficients: Floats) -> Iterator[tuple[Floats, Floats]]:
        """For each group and epoch: the counts [belief, action, count] less the first action's, and the tallies."""
        for group, belief_sets in zip(self.groups, self.belief_sets, strict=True):
            values = SoftValues(group.model, coefficients, belief_sets)
            for epoch, beliefs in group.beliefs.items():
                counts = values.action_counts(epoch, beliefs)
                differences = counts - counts[:, :1]
                # Otherwise round-off would look like information on a term that no action changes.
                differences[np.abs(differences) <= 1e-11 * np.abs(counts[:, :1])] = 0.0
                yield differences, group.tallies[epoch]

    def at(self, coefficients: Floats) -> Point:
        """The score is the chosen actions' counts less their mean, and the information is their covariance."""
        total, score, information = 0.0, np.zeros(len(coefficients)), np.zeros((len(coefficients),) * 2)
        for counts, tallies in self.counts_and_tallies(coefficients):
            logs = log_chances(counts @ np.append(coefficients, 1))
            chances = np.exp(logs)
            centred = (counts - np.einsum("ba,bak->bk", chances, counts)[:, None])[..., :-1].reshape(logs.size, -1)
            total += float((tallies * logs).sum())
            score += tallies.ravel() @ centred
            information += (centred.T * (chances * tallies.sum(axis=1, keepdims=True)).ravel()) @ centred
        return Point(coefficients, total, score, information)


@dataclass(frozen=True, eq=False)
class Maximum:
    likelihood: Likelihood
    point: Point
    path: list[Floats]  # of the coefficients
    is_converged: bool
    is_fine: bool = True  # whether doubling the number of beliefs leaves the estimate unchanged

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats, Floats]:
        return _inverted(self.point.information)

    @property
    def covariance(self) -> Floats:
        """The coefficients' covariance. It is valid only for functions of them that pass `is_estimable`."""
        return self._inverse[0]

    def is_estimable(self, gradients: Floats) -> Bools:
        """For each function of the coefficients, given its gradient: whether the choices determine it."""
        _, blind, units = self._inverse
        scaled = gradients * units
        return np.asarray(np.linalg.norm(scaled @ blind, axis=1) <= 1e-4 * np.linalg.norm(scaled, axis=1))

    def at_zero(self) -> "Maximum":
        """A copy whose information is evaluated with every coefficient at 0."""
        return replace(self, point=self.likelihood.at(0 * self.point.coefficients))

    def problems(self) -> dict[str, str]:
        found = {}
        if _is_separated(self.likelihood, self.point.coefficients):
            found[NO_OPTIMUM] = (
                "The beliefs separate some actions, or one is never taken, so larger rewards always fit better."
            )
        elif not self.is_converged:
            found[NOT_CONVERGED] = "The likelihood's gradient did not vanish."
        if not self.is_fine:
            found["approximate"] = (
                f"With {self.likelihood.n_beliefs} beliefs per epoch, the estimates were still moving by over a fifth "
                "of a standard error."
            )
        return found


def maximise(groups: Sequence[Choices], start: Floats, ridge: float = 0.0, n_beliefs: int | None = None) -> Maximum:
    """Maximise the log-likelihood less ridge / 2 |coefficients|^2.

    Without `n_beliefs`, the number of beliefs is doubled until the estimates stop moving.
    """
    found = _climb(Likelihood(groups, n_beliefs or FIRST_BELIEFS), start, ridge)
    while n_beliefs is None and any(group.model.needs_beliefs for group in groups):
        if found.likelihood.n_beliefs >= MOST_BELIEFS:
            return replace(found, is_fine=False)
        coarse, found = found, _climb(Likelihood(groups, 2 * found.likelihood.n_beliefs), found.path[-1], ridge)
        found, moved = replace(found, path=coarse.path + found.path[1:]), found.path[-1] - found.path[0]
        if found.is_converged and moved @ found.point.information @ moved <= _NEAR_ENOUGH:
            break
    return found


def _climb(likelihood: Likelihood, start: Floats, ridge: float) -> Maximum:
    """Fisher scoring. A step that fails is damped, as in the Levenberg-Marquardt method."""

    def step_from(point: Point, damping: float) -> tuple[Floats, float]:
        slope = point.score - ridge * point.coefficients
        step = _inverted(point.information + np.diag(ridge + damping * likelihood.sizes**2))[0] @ slope
        return step, float(step @ slope)

    def value(point: Point) -> float:
        return point.log_likelihood - ridge / 2 * float(point.coefficients @ point.coefficients)

    point, path, level = likelihood.at(start), [start], 0
    for _ in range(_MOST_TRIALS):
        activity.report("Fitting the rewards: log-likelihood {:,.2f}", point.log_likelihood)
        step, distance = step_from(point, _DAMPINGS[level])
        if distance <= _ARRIVED:
            break
        trial = likelihood.at(point.coefficients + step)
        # Near the maximum, the error in V can hide a true gain. A shrinking gradient still shows it.
        is_nearer = (
            distance < 4 and value(trial) > value(point) - 1 and step_from(trial, _DAMPINGS[level])[1] < distance / 2
        )
        if value(trial) > value(point) or is_nearer:
            point, level = trial, max(level - 1, 0)
            path.append(point.coefficients)
        elif distance < _NEAR_ENOUGH / 100 or level + 1 == len(_DAMPINGS):
            break
        else:
            level += 1
    return Maximum(likelihood, point, path, step_from(point, _DAMPINGS[1])[1] <= _NEAR_ENOUGH)


def _inverted(information: Floats) -> tuple[Floats, Floats, Floats]:
    """A generalised inverse of the information, its null directions, and the units that those are measured in."""
    diagonal = np.diag(information)
    units = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1.0))
    sizes, directions = np.linalg.eigh(information * np.outer(units, units))
    seen = units[:, None] * directions[:, sizes > _SINGULAR]
    return (seen / sizes[sizes > _SINGULAR]) @ seen.T, directions[:, sizes <= _SINGULAR], units


def _is_separated(likelihood: Likelihood, coefficients: Floats) -> bool:
    """Whether some direction makes no recorded action less likely, and one more (Albert and Anderson).

    This is a linear program with a row for each decision. Few rows bind, so they are generated as needed.
    """
    from scipy.optimize import linprog

    parts = []
    for counts, tallies in likelihood.counts_and_tallies(coefficients):
        belief, action = np.nonzero(tallies)
        parts.append((counts[belief, action, None] - counts[belief])[..., :-1].reshape(-1, len(coefficients)))
    rows = np.vstack(parts)
    rows /= np.abs(rows).max(axis=0) + 1e-300
    held = np.zeros(len(rows), dtype=bool)
    while True:
        found = linprog(-rows.mean(axis=0), -1e3 * rows[held], np.zeros(held.sum()), bounds=(-1, 1))
        margins = rows @ (np.zeros(rows.shape[1]) if found.x is None else found.x)
        worst = [
            row for row in np.argsort(np.where(held, np.inf, margins))[:50] if margins[row] < -1e-9 and not held[row]
        ]
        if not worst:
            return bool(margins.max() > 1e-4)
        held[worst] = True
