"""Values and counts of policies that react.

This is the belief tree with the histories that lead to one node of the policy merged: what happens next is
linear in their total mass, so nothing else about them matters.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.controllers import PolicyGraph
from pomdp_inverse.process.pomdp import POMDP


def node_masses(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> Iterator[tuple[Floats, Floats]]:
    """For each epoch, P(node, state) and P(node, observation, next state)."""
    mass = np.zeros((len(graph.choices[0]), len(belief)))
    mass[0] = belief
    for t, (choices, successors) in enumerate(zip(graph.choices, graph.successors, strict=True)):
        kernel = pomdp.dynamics.kernel(t)
        joint = np.empty((len(choices), *kernel.shape[2:]))
        for action in set(choices.tolist()):
            takes = choices == action
            joint[takes] = (mass[takes] @ kernel[action].reshape(len(belief), -1)).reshape(-1, *kernel.shape[2:])
        yield mass, joint
        mass = np.zeros((len(graph.choices[t + 1]) if t + 1 < len(graph) else 1, len(belief)))
        np.add.at(mass, successors, joint)


def graph_counts(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> Floats:
    """Expected discounted counts as [term, epoch]."""
    counts = np.empty(pomdp.rewards.shape)
    for t, (mass, _) in enumerate(node_masses(pomdp, belief, graph)):
        by_action = (graph.choices[t] == np.arange(len(pomdp.actions))[:, None]) @ mass
        counts[:, t] = by_action.ravel() @ pomdp.incidence(t).reshape(by_action.size, -1)
    return counts


def graph_value(pomdp: POMDP, belief: Floats, graph: PolicyGraph, rewards: Floats) -> float:
    """The value under `rewards` [term, epoch]. It runs backwards, so it checks `graph_counts`."""
    to_go = np.zeros((1, len(belief)))
    for t in reversed(range(len(graph))):
        choices, kernel = graph.choices[t], pomdp.dynamics.kernel(t)
        later = to_go[graph.successors[t]].reshape(len(choices), -1)
        to_go = (pomdp.incidence(t) @ rewards[:, t])[choices]
        for action in set(choices.tolist()):
            to_go[choices == action] += later[choices == action] @ kernel[action].reshape(len(belief), -1).T
    return float(to_go[0] @ belief)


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
    return replace(graph, choices=tuple(choices[::-1]), successors=tuple(successors[::-1]))


def one_node_changes(pomdp: POMDP, belief: Floats, graph: PolicyGraph, most: int) -> list[PolicyGraph]:
    """The policies that take another action at one reachable node, likeliest nodes first."""
    reach = [
        (-p, t, n)
        for t, (mass, _) in enumerate(node_masses(pomdp, belief, graph))
        for n, p in enumerate(mass.sum(axis=1))
        if p > 0
    ]
    changes = []
    for _, t, node in sorted(reach)[: max(1, most // max(len(pomdp.actions) - 1, 1))]:
        for action in (action for action in range(len(pomdp.actions)) if action != graph.choices[t][node]):
            layer = graph.choices[t].copy()
            layer[node] = action
            changes.append(
                replace(
                    graph, choices=(*graph.choices[:t], layer, *graph.choices[t + 1 :]), name=None, description=None
                )
            )
    return changes
