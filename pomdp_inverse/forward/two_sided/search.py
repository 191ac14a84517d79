"""The rounds of the two-sided search, and the policy that it has found."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pomdp_inverse.forward.graphs import graph_cost
from pomdp_inverse.forward.search import Found, visible_bounds
from pomdp_inverse.forward.tree import action_values
from pomdp_inverse.forward.two_sided.tables import (
    BACKWARD,
    FORWARD,
    NONE,
    VALUES_ONLY,
    branches_among,
    corners_and_root,
    model_without_costs,
    no_points,
    with_room,
)
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.policies import PolicyGraph
from pomdp_inverse.process.pomdp import POMDP

MAX_BYTES = 600_000_000
_WORK_AT_ONCE = 5e8  # between looks at the clock
_FIRST_SHARE = 0.02  # of the gap, over all epochs: what mixing may lose before a successor becomes a point
_LEAST_GROWTH = 0.08  # of the points that a round visits; if it adds fewer, that share is halved
_MOST_IDLE_ROUNDS = 30
_WORK_ON_CYCLES = 0.08  # of a round's work


class TooLarge(Exception):
    """Not even the corners fit in the memory that a search may take."""


class TwoSidedSearch:
    """The search from one start belief. Call `reprice`, and then `refine` as often as the gap requires.

    Args:
        kernel: The compiled passes.

    Attributes:
        noise: The most that round-off can move a cost. `lower` allows for it.
        work: All that it has done so far, in the units of a `WorkLimit`.
    """

    def __init__(self, pomdp: POMDP, belief: Floats, kernel: Callable[..., Any]) -> None:
        self._pomdp, self._belief, self._kernel = pomdp, belief, kernel
        self._live, self._is_endless = pomdp._choice_matters(), pomdp.timeline.is_endless
        self._live[self._live.argmax()] = True  # so that no array is empty
        self._branches = branches_among(pomdp, self._live)
        n_layers, n_states = 1 if self._is_endless else pomdp.horizon, int(self._live.sum())
        one = no_points(1, n_states, len(pomdp.actions), len(self._branches[0]))
        most_points, self._root = MAX_BYTES // sum(array.nbytes for array in one), n_layers * n_states
        if 2 * self._root > most_points:
            raise TooLarge
        self._model = model_without_costs(pomdp, self._live, self._branches, n_layers)
        self._points, self._progress = corners_and_root(self._model, belief[self._live], pomdp.idle, most_points)
        self._epochs = min(1 / (1 - pomdp.discount), pomdp.horizon) if self._is_endless else pomdp.horizon
        self._reach, self._share, self._idle_rounds, self.work = float(belief[self._live].sum()), _FIRST_SHARE, 0, 0.0

    @property
    def size(self) -> int:
        """The number of points."""
        return int(self._progress.counts[0])

    @property
    def lower(self) -> float:
        """No policy costs less."""
        return self._base - self.noise + self._reach * float(self._points.bound[self._root])

    @property
    def upper(self) -> float:
        """What the graph of points costs. Over an infinite horizon that is an estimate, until `found` values it."""
        return self._base + self._reach * float(self._points.vector[self._root] @ self._points.belief[self._root])

    @property
    def is_stuck(self) -> bool:
        """Whether more rounds are of no use, as when its memory is full or the gap is round-off."""
        return self._idle_rounds > _MOST_IDLE_ROUNDS

    def reprice(self, costs: Floats) -> None:
        """Take other `costs` [epoch, action, state], and keep all the work."""
        pomdp, points, model, live = self._pomdp, self._points, self._model, self._live
        least, greatest, errors = _visible(pomdp, costs)
        if self._is_endless:
            shaped = costs[:1] + pomdp.discount * pomdp.moves(0) @ least[0] - least[0]
        else:
            shaped = costs + (pomdp.all_moves @ least[1:, None, :, None])[..., 0] - least[:-1, None]
        shaped = np.maximum(shaped, 0)
        if self.work:  # a bound falls by at most what the change could gain someone who sees the state
            change = np.zeros(shaped.shape)
            change[..., live] = shaped[..., live] - model.costs
            gains, _, slack = _visible(pomdp, change)
            used = slice(self.size)
            shifts = (points.belief[used] * (gains - slack)[:, live][points.layer[used]]).sum(axis=1)
            points.bound[used] = np.maximum(points.bound[used] + shifts, 0)
            points.action_bound[used] = np.maximum(points.action_bound[used] + shifts[:, None], 0)
        model.costs[:], model.ceilings[:] = shaped[..., live], (greatest - least + errors)[: len(shaped), live]
        self._costs, self._base, self.noise = costs, float(self._belief @ least[0]), float(self._belief @ errors[0])
        self._share, self._idle_rounds = max(self._share, _FIRST_SHARE / 10), 0
        self._pass(VALUES_ONLY, np.inf)
        self.settle(_WORK_AT_ONCE)

    def refine(self, deadline: float) -> None:
        """Do one round. At the `deadline` it is cut short, and both bounds are still true."""
        size, work, gap = self.size, self.work, self.upper - self.lower
        self._progress.counts[1] += 1
        self._points.inflow[self._root] += 1
        self._pass(FORWARD, deadline, self._share * max(gap, self.noise) / (self._reach or 1.0) / self._epochs)
        self._pass(BACKWARD, deadline)
        self.settle((self.work - work) * _WORK_ON_CYCLES, deadline)
        visited = np.count_nonzero(self._points.mass[: self.size])
        is_slow = self.size - size < max(self._epochs / 4, _LEAST_GROWTH * visited)
        self._share = max(self._share / 2, 1e-9) if is_slow else min(self._share * 1.2, 10.0)
        is_idle = self.size == size and self.upper - self.lower > (1 - 0.01 / self._epochs) * gap
        self._idle_rounds = self._idle_rounds + 1 if is_idle else 0

    def settle(self, work: float, deadline: float = np.inf) -> None:
        """Carry the values round the cycles of an infinite horizon, until they rest or so much `work` is done."""
        limit, points, used = self.work + work, self._points, slice(self.size)
        for _ in range(self._pomdp.horizon if self._is_endless else 0):
            bounds, vectors = points.bound[used].copy(), points.vector[used].copy()
            self._pass(VALUES_ONLY, np.inf)
            moved = max((points.bound[used] - bounds).max(), np.abs(points.vector[used] - vectors).max())
            if moved * self._epochs <= 0.01 * abs(self.upper - self.lower) or self.work > limit:
                break
            if time.monotonic() > deadline:
                break

    def _pass(self, kind: int, deadline: float, least_loss: float = 0.0) -> None:
        point, most = 0 if kind == FORWARD else int(self._progress.last[-1]), int(self._progress.counts[2])
        while point != NONE:
            if time.monotonic() > deadline:
                if kind == FORWARD:
                    self._points.inflow[:] = 0
                    return
                kind = VALUES_ONLY
            needed = self.size + self._points.successor.shape[1]
            if needed > len(self._points.layer) < most:
                self._points = with_room(self._points, min(2 * needed, most))
            point, work = self._kernel(
                self._model, self._points, self._progress, kind, point, least_loss, _WORK_AT_ONCE
            )
            self.work += work

    def found(self, slack: float) -> Found[PolicyGraph]:
        """The best policy so far, without the nodes that together gain less than the `slack`. Its cost is exact."""
        pomdp, points, (actions, observations) = self._pomdp, self._points, self._branches
        nodes, masses, choices, successors = np.array([self._root]), self._belief[None], [], []
        for t in range(pomdp.horizon - 1):
            choices.append(points.action[nodes].astype(np.intp))
            joint = pomdp.dynamics.joint(t, masses, choices[-1]) * (pomdp.discount if self._is_endless else 1)
            rows, branches = np.nonzero(choices[-1][:, None] == actions)
            targets = np.full(joint.shape[:2], (0 if self._is_endless else t + 1) * self._live.sum())  # a corner
            targets[rows, observations[branches]] = points.successor[nodes[rows], branches]
            nodes, numbers = np.unique(targets, return_inverse=True)
            masses = _sum_by(numbers.ravel(), joint.reshape(numbers.size, -1), len(nodes))
            allowed = slack / min(self._epochs, pomdp.horizon - t)
            kept, places, loss = _thinned(masses[:, self._live], points.vector[nodes], allowed)
            nodes, masses, slack = nodes[kept], _sum_by(places, masses, len(kept)), slack - max(loss, 0)
            successors.append(places[numbers].reshape(targets.shape))
        choices.append(points.action[nodes].astype(np.intp))
        successors.append(np.zeros((len(nodes), len(pomdp.observations)), np.intp))
        graph = PolicyGraph(tuple(choices), tuple(successors), pomdp.actions, pomdp.observations)
        cost = graph_cost(pomdp, self._belief, graph, self._costs)
        return Found(graph, cost, min(self.lower, cost))


def _thinned(masses: Floats, vectors: Floats, slack: float) -> tuple[Ints, Ints, float]:
    """The few nodes that the others' masses can follow instead; each node's place among those; and the loss."""
    own, kept = (masses * vectors).sum(axis=1), np.array([masses.sum(axis=1).argmax()])
    while True:
        costs = masses @ vectors[kept].T
        places = costs.argmin(axis=1)
        losses = costs[np.arange(len(places)), places] - own
        losses[kept] = np.minimum(losses[kept], 0)
        if losses.sum() <= slack or losses.max() <= 0:
            return kept, places, float(losses.sum())
        worst = np.argsort(-losses)[: 4 + len(kept)]
        kept = np.append(kept, worst[losses[worst] > 0])


def _sum_by(groups: Ints, rows: Floats, n_groups: int) -> Floats:
    cells = groups[:, None] * rows.shape[1] + np.arange(rows.shape[1])
    return np.bincount(cells.ravel(), rows.ravel(), n_groups * rows.shape[1]).reshape(n_groups, -1).astype(float)


def _visible(pomdp: POMDP, costs: Floats) -> tuple[Floats, Floats, Floats]:
    """The least and the greatest cost to go [layer, state] for someone who sees the state, and their possible errors.

    Over an infinite horizon the first epoch's `costs` stand for all, and the errors allow for what that leaves out.
    """
    rounding = 4 * np.finfo(float).eps
    if not pomdp.timeline.is_endless:
        return *visible_bounds(pomdp, costs), rounding * pomdp.horizon * visible_bounds(pomdp, np.abs(costs))[1]
    discount, moves, first, unit = pomdp.discount, pomdp.moves(0), costs[0], np.abs(costs[0]).max() or 1.0
    least, greatest, size = (
        sign * unit * action_values(moves, sign * stage / unit, discount).max(axis=0)
        for sign, stage in ((-1, first), (1, first), (1, np.abs(first)))
    )
    too_high, too_low = least - first - discount * moves @ least, first + discount * moves @ greatest - greatest
    fading = discount ** np.arange(pomdp.horizon)[:, None, None]
    errors = fading * (np.maximum(np.maximum(too_high, too_low), 0) + rounding * size)
    errors[: len(costs)] += np.abs(costs - fading[: len(costs)] * first)
    errors[-1] += discount**pomdp.horizon * moves @ size
    return least[None], greatest[None], visible_bounds(pomdp, errors)[1][:1]
