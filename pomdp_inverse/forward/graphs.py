"""Values and counts of closed-loop policies.

This is the belief tree with the histories that lead to one node of the policy merged: what happens next is
linear in their total mass, so nothing else about them matters.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.policies import Controller, PolicyGraph
from pomdp_inverse.process.pomdp import POMDP

Change = tuple[int, int, int]  # an epoch, a node, and the action that it takes instead
_MOST_NODES = 500
_ALIKE = 1e-7  # of the largest value


def node_masses(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> Iterator[tuple[Floats, Floats]]:
    """For each epoch, P(node, state) and P(node, observation, next state)."""
    mass = graph._first_masses(belief)
    for t, (choices, successors) in enumerate(zip(graph.choices, graph.successors, strict=True)):
        joint = pomdp.dynamics.joint(t, mass, choices)
        yield mass, joint
        mass = np.zeros((len(graph.choices[t + 1]) if t + 1 < len(graph) else 1, len(belief)))
        np.add.at(mass, successors, joint)


def graph_counts(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> Floats:
    """Expected discounted counts as [term, epoch]."""
    counts = np.empty(pomdp.rewards.shape)
    for t, (mass, _) in enumerate(node_masses(pomdp, belief, graph)):
        by_action = (graph.choices[t] == np.arange(len(pomdp.actions))[:, None]) @ mass
        counts[:, t] = by_action.ravel() @ pomdp.undiscounted_incidence(t).reshape(by_action.size, -1)
    return counts * pomdp.discount ** np.arange(pomdp.horizon)


def graph_value(pomdp: POMDP, belief: Floats, graph: PolicyGraph, rewards: Floats) -> float:
    """The value under `rewards` [term, epoch]. It runs backwards, so it checks `graph_counts`."""
    return graph_cost(pomdp, belief, graph, pomdp.sign * pomdp.stage_costs(rewards))


def graph_cost(pomdp: POMDP, belief: Floats, graph: PolicyGraph, costs: Floats) -> float:
    """The expected sum of `costs` [epoch, action, state]."""
    (first,) = deque(_action_values(pomdp, graph, costs), maxlen=1)
    return float((first[np.arange(len(first)), graph.choices[0]] * graph._first_masses(belief)).sum())


def _action_values(pomdp: POMDP, graph: PolicyGraph, earned: Floats) -> Iterator[Floats]:
    """From the last epoch to the first: the value [node, action, state] of taking an action and then going on."""
    n_states = len(pomdp.states)
    to_go = np.zeros((1, n_states))
    for t in reversed(range(len(graph))):
        choices, kernel = graph.choices[t], pomdp.dynamics.kernel(t)
        later = to_go[graph.successors[t]].reshape(len(choices), -1)
        values = earned[t] + (later @ kernel.reshape(-1, later.shape[1]).T).reshape(len(choices), -1, n_states)
        yield values
        to_go = values[np.arange(len(choices)), choices]


def likeliest_actions(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> Ints:
    """The action at each epoch's most probable node."""
    masses = node_masses(pomdp, belief, graph)
    return np.array(
        [choices[mass.sum(axis=1).argmax()] for choices, (mass, _) in zip(graph.choices, masses, strict=True)]
    )


def trimmed(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> PolicyGraph:
    """The same policy from `belief`, without unreachable nodes and with identical ones merged.

    An observation that cannot occur leads where the node's likeliest one does.
    """
    chances = [joint.sum(axis=2) for _, joint in node_masses(pomdp, belief, graph)]
    choices, successors, renumbered = [], [], np.zeros(1, dtype=np.intp)
    for t in reversed(range(len(graph))):
        live = np.flatnonzero(chances[t].any(axis=1))
        targets = renumbered[graph.successors[t][live]]
        likeliest = targets[np.arange(len(live)), chances[t][live].argmax(axis=1)]
        rows = np.column_stack([graph.choices[t][live], np.where(chances[t][live] > 0, targets, likeliest[:, None])])
        distinct: dict[tuple[int, ...], int] = {}
        renumbered = np.zeros(len(graph.choices[t]), dtype=np.intp)
        renumbered[live] = [distinct.setdefault(tuple(row), len(distinct)) for row in rows.tolist()]
        choices.append(np.array([row[0] for row in distinct]))
        successors.append(np.array([row[1:] for row in distinct]))
    return graph._with_layers(choices[::-1], successors[::-1], renumbered)


def likeliest_changes(pomdp: POMDP, belief: Floats, graph: PolicyGraph, most: int) -> list[Change]:
    """Other actions at single reachable nodes. The nodes of the greatest discounted probability come first."""
    masses = [mass.sum(axis=1) for mass, _ in node_masses(pomdp, belief, graph)]
    nodes = [(t, node) for t, mass in enumerate(masses) for node in np.flatnonzero(mass).tolist()]
    nodes.sort(key=lambda place: -masses[place[0]][place[1]] * pomdp.discount ** place[0])
    actions = range(len(pomdp.actions))
    chosen = nodes[: max(1, most // max(len(actions) - 1, 1))]
    return [(t, node, action) for t, node in chosen for action in actions if action != graph.choices[t][node]]


def changed(graph: PolicyGraph, change: Change) -> PolicyGraph:
    t, node, action = change
    layer = graph.choices[t].copy()
    layer[node] = action
    choices = (*graph.choices[:t], layer, *graph.choices[t + 1 :])
    return replace(graph, choices=choices, name=None, description=None, rule=None, member=None)


def change_gains(
    pomdp: POMDP, belief: Floats, graph: PolicyGraph, rewards: Floats, changes: Sequence[Change]
) -> Floats:
    """What each change by itself adds to the policy's value, from one pass forwards and one backwards."""
    masses, gains = [mass for mass, _ in node_masses(pomdp, belief, graph)], []
    backwards = _action_values(pomdp, graph, pomdp.sign * pomdp.stage_costs(rewards))
    for t, values in zip(reversed(range(len(graph))), backwards, strict=True):
        own = values[np.arange(len(values)), graph.choices[t]]
        gains.append(((values - own[:, None]) * masses[t][:, None]).sum(axis=2))
    return np.array([gains[-1 - t][node, action] for t, node, action in changes])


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
    """Fold a graph into a controller, by merging nodes of nearly equal value. None if that leaves too many.

    The controller is nearly always as good as the graph, but only evaluating it can tell.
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
