"""Infinite horizons. They are cut where the discounted tail no longer counts, and that tail goes into every bound."""

from collections import deque

import numpy as np

from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Controller, PolicyGraph
from pomdp_inverse.process.pomdp import POMDP

_MOST_NODES = 500
_ALIKE = 1e-7  # of the largest value


def tail(pomdp: POMDP, rewards: Floats) -> float:
    """The most that one policy can gain on another after the last epoch that is computed."""
    if not pomdp.timeline.is_endless:
        return 0.0
    running, terminal = pomdp.running_incidence(0) @ rewards[:, 0], pomdp.terminal_patterns @ rewards[:, -1]
    return float(pomdp.discount**pomdp.horizon * (np.ptp(running) / (1 - pomdp.discount) + np.ptp(terminal)))


def tail_counts(pomdp: POMDP) -> Floats:
    """[term, epoch]: the most by which two policies' counts can differ after the last epoch, entered at that epoch."""
    counts = np.zeros(pomdp.rewards.shape)
    if pomdp.timeline.is_endless:
        running = np.ptp(pomdp.running_incidence(0), axis=(0, 1)) / (1 - pomdp.discount)
        counts[:, -1] = pomdp.discount**pomdp.horizon * (running + np.ptp(pomdp.terminal_patterns, axis=0))
    return counts


def as_controller(pomdp: POMDP, graph: PolicyGraph) -> Controller | None:
    """Fold a graph up, by taking nodes of like action and value as one. None if that leaves too many.

    The result is some policy, and nearly always as good a one. Evaluate it to see.
    """
    if graph.starts is not None:
        return None  # a controller has one start node
    values, kernel = _node_values(pomdp, graph), pomdp.dynamics.kernel(0)
    tolerance = _ALIKE * max(float(np.abs(layer).max()) for layer in values)
    kept, waiting = values[0][:1], deque([(0, 0)])
    nodes: dict[str, tuple[str, dict[str, str]]] = {}
    while waiting:
        epoch, node = waiting.popleft()
        if len(kept) > _MOST_NODES or epoch + 1 == len(graph):
            return None
        following, action = {}, graph.choices[epoch][node]
        for seen in np.flatnonzero(kernel[action].any(axis=(0, 2))):
            child = epoch + 1, int(graph.successors[epoch][node, seen])
            distances = np.abs(kept - values[child[0]][child[1]]).max(axis=1)
            is_new = distances.min() > tolerance
            following[pomdp.observations[seen]] = str(len(kept) if is_new else distances.argmin())
            if is_new:
                kept = np.vstack([kept, values[child[0]][child[1]]])
                waiting.append(child)
        impossible = {"*": str(len(nodes))} if len(following) < len(pomdp.observations) else {}
        nodes[str(len(nodes))] = pomdp.actions[action], following | impossible
    return Controller(nodes)


def _node_values(pomdp: POMDP, graph: PolicyGraph) -> list[Floats]:
    """For each epoch, its nodes' values [node, state], discounted to that epoch."""
    earned, kernel = pomdp.running_incidence(0) @ pomdp.rewards[:, 0], pomdp.dynamics.kernel(0)
    values = [np.zeros((1, len(pomdp.states)))]
    for actions, targets in zip(graph.choices[::-1], graph.successors[::-1], strict=True):
        layer = earned[actions]
        for action in np.unique(actions):
            later = values[-1][targets[actions == action]]
            layer[actions == action] += pomdp.discount * np.tensordot(later, kernel[action], ([1, 2], [1, 2]))
        values.append(layer)
    return values[:0:-1]
