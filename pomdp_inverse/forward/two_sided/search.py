"""The rounds of the two-sided search, and the policy that it has found."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pomdp_inverse.forward.counts import policy_cost
from pomdp_inverse.forward.mdp import best_table, costs_ahead, duration, greatest_sum, visible_bounds
from pomdp_inverse.forward.search import Found
from pomdp_inverse.forward.stationary import chain_of
from pomdp_inverse.forward.two_sided.tables import (
    BACKWARD,
    FORWARD,
    NONE,
    VALUES_ONLY,
    branches_among,
    corners_and_root,
    live_entries,
    model_without_costs,
    no_points,
    with_room,
)
from pomdp_inverse.process.arrays import Floats, Ints, sum_by
from pomdp_inverse.process.policies import PolicyGraph, controller_graph, reached_part
from pomdp_inverse.process.pomdp import POMDP

MAX_BYTES = 600_000_000
_WORK_AT_ONCE = 5e8  # between looks at the clock
_WORK_PER_LAYOUT = 300  # and at least so much for each number of a layer, which every call lays out again
_FIRST_SHARE = 0.02  # of the gap, over all epochs: what mixing may lose before a successor becomes a point
_LEAST_GROWTH = 0.08  # of the points that a round visits; if it adds fewer, that share is halved
_MOST_IDLE_ROUNDS, _ROUNDS_IN_TURN = 30, 4
_MOST_SWEEPS = 28  # per expected epoch, after which a cycle has next to no weight left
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
        self._live, self.is_endless = pomdp._choice_matters(), pomdp.timeline.is_endless
        self._live[self._live.argmax()] = True  # so that no array is empty
        steps, n_layers, n_states = live_entries(pomdp, self._live), pomdp.horizon, int(self._live.sum())
        self._branches = branches_among(pomdp, steps)
        one = no_points(1, n_states, len(pomdp.actions), len(self._branches[0]))
        most_points, self._root = MAX_BYTES // sum(array.nbytes for array in one), n_layers * n_states
        if 2 * self._root > most_points:
            raise TooLarge
        self._model = model_without_costs(pomdp, self._live, steps, self._branches)
        self._points, self._progress = corners_and_root(self._model, belief[self._live], pomdp.idle, most_points)
        self._epochs = duration(pomdp)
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
        later = [costs_ahead(pomdp, t, least) for t in range(pomdp.horizon)]
        shaped = np.maximum(costs + later - least[: pomdp.horizon, None], 0)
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
        self._share, self._idle_rounds, self._least_gap = max(self._share, _FIRST_SHARE / 10), 0, np.inf
        self._progress.counts[3] = 0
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
        self._least_gap = min(self._least_gap, gap) if self.is_endless else gap
        is_idle = self.size == size and self.upper - self.lower > (1 - 0.01 / self._epochs) * self._least_gap
        self._idle_rounds = self._idle_rounds + 1 if is_idle else 0
        if self.is_endless and self._idle_rounds % _ROUNDS_IN_TURN == _ROUNDS_IN_TURN - 1:
            self._progress.counts[3] ^= 1  # nodes may be spoiling one another, or be held back by their old vectors

    def settle(self, work: float, deadline: float = np.inf) -> None:
        """Carry the values round the cycles of an infinite horizon, until they rest or so much `work` is done."""
        limit, points, used = self.work + work, self._points, slice(self.size)
        for _ in range(int(_MOST_SWEEPS * self._epochs) if self.is_endless else 0):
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
            at_once = max(_WORK_AT_ONCE, _WORK_PER_LAYOUT * self.size * self._root / len(self._model.costs) ** 2)
            point, work = self._kernel(self._model, self._points, self._progress, kind, point, least_loss, at_once)
            self.work += work

    def found(self, slack: float) -> Found[PolicyGraph]:
        """The best policy so far, without the nodes that together gain less than the `slack`. Its cost is exact."""
        graph, cost = self._controller(slack) if self.is_endless else self._graph(slack)
        return Found(graph, cost, min(self.lower, cost))

    def _controller(self, slack: float) -> tuple[PolicyGraph, float]:
        """Thinning goes by the points' own vectors, which a cycle can make too hopeful. So its result is valued."""
        pomdp, points, belief, (actions, observations) = self._pomdp, self._points, self._belief, self._branches
        choices = points.action[: self.size].astype(np.intp)
        successors = np.tile(np.arange(self.size)[:, None], len(pomdp.observations))
        rows, branches = np.nonzero(choices[:, None] == actions)
        successors[rows, observations[branches]] = points.successor[rows, branches]
        nodes, successors = reached_part(np.arange(self.size), successors, self._root)
        whole = controller_graph(pomdp, choices[nodes], successors)
        found = chain_of(pomdp, whole, belief)
        masses = np.zeros((len(nodes), len(belief)))
        masses[found.nodes, found.states] = found.chain.visits(found.start(belief))
        cost = float((masses * self._costs[0, choices[nodes]]).sum())
        slack = max(slack, 3 * self.noise)
        for allowed in (slack, slack / 30):
            kept, places, _ = _thinned(masses[:, self._live], points.vector[nodes], allowed)
            thinned = controller_graph(pomdp, choices[nodes[kept]], places[successors[kept]], int(places[0]))
            if (own := policy_cost(pomdp, belief, thinned, self._costs)) <= cost + 2 * slack:
                return thinned, own
        return whole, cost

    def _graph(self, slack: float) -> tuple[PolicyGraph, float]:
        pomdp, points, (actions, observations) = self._pomdp, self._points, self._branches
        nodes, masses, choices, successors = np.array([self._root]), self._belief[None], [], []
        for t in range(pomdp.horizon - 1):
            choices.append(points.action[nodes].astype(np.intp))
            joint = pomdp.dynamics.joint(t, masses, choices[-1])
            rows, branches = np.nonzero(choices[-1][:, None] == actions)
            targets = np.full(joint.shape[:2], (t + 1) * self._live.sum())  # a corner
            targets[rows, observations[branches]] = points.successor[nodes[rows], branches]
            nodes, numbers = np.unique(targets, return_inverse=True)
            masses = sum_by(numbers.ravel(), joint.reshape(numbers.size, -1), len(nodes))
            allowed = slack / (pomdp.horizon - t)
            kept, places, loss = _thinned(masses[:, self._live], points.vector[nodes], allowed)
            nodes, masses, slack = nodes[kept], sum_by(places, masses, len(kept)), slack - max(loss, 0)
            successors.append(places[numbers].reshape(targets.shape))
        choices.append(points.action[nodes].astype(np.intp))
        successors.append(np.zeros((len(nodes), len(pomdp.observations)), np.intp))
        graph = PolicyGraph(tuple(choices), tuple(successors), pomdp.actions, pomdp.observations)
        return graph, policy_cost(pomdp, self._belief, graph, self._costs)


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


def _visible(pomdp: POMDP, costs: Floats) -> tuple[Floats, Floats, Floats]:
    """The least and the greatest cost to go [layer, state] if the state is seen, and their possible errors."""
    rounding = 4 * np.finfo(float).eps
    if not pomdp.timeline.is_endless:
        return *visible_bounds(pomdp, costs), rounding * pomdp.horizon * visible_bounds(pomdp, np.abs(costs))[1]
    least, opposite = best_table(pomdp, costs), best_table(pomdp, -costs)
    sizes = np.abs(least.costs) + np.abs(opposite.costs)
    sizes = np.abs(costs[0]) + sizes + costs_ahead(pomdp, 0, sizes[None])
    errors = greatest_sum(pomdp, least.gains + opposite.gains + rounding * sizes / 2)
    return least.costs[None], -opposite.costs[None], errors[None]
