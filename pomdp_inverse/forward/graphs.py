"""Values and counts of closed-loop policies over a finite horizon.

This is the belief tree with the histories that lead to one node of the policy merged: what happens next is
linear in their total mass, so nothing else about them matters.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.policies import PolicyGraph
from pomdp_inverse.process.pomdp import POMDP

Change = tuple[int, int, int]  # an epoch, a node, and the action that it takes instead


def node_masses(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> Iterator[tuple[Floats, Floats]]:
    """For each epoch, P(node, state) and P(node, observation, next state)."""
    mass = np.zeros((len(graph.choices[0]), len(belief)))
    mass[0] = belief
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
        counts[:, t] = pomdp._incidence.total(t, by_action)
    return counts * pomdp.discount ** np.arange(pomdp.horizon)


def graph_cost(pomdp: POMDP, belief: Floats, graph: PolicyGraph, costs: Floats) -> float:
    """The expected sum of `costs` [epoch, action, state]."""
    (first,) = deque(_node_costs(pomdp, graph, costs), maxlen=1)
    return float(first[0] @ belief)


def _node_costs(pomdp: POMDP, graph: PolicyGraph, costs: Floats) -> Iterator[Floats]:
    """From after the last epoch to the first: the cost to go [node, state]."""
    yield (to_go := np.zeros((1, len(pomdp.states))))
    for t in reversed(range(len(graph))):
        choices = graph.choices[t]
        yield (to_go := costs[t, choices] + pomdp.dynamics.expected(t, to_go[graph.successors[t]], choices))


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


def likeliest_changes(pomdp: POMDP, belief: Floats, graph: PolicyGraph, most: int) -> list[Change]:
    """Other actions at single reachable nodes. The nodes of the greatest discounted probability come first."""
    masses = [mass.sum(axis=1) for mass, _ in node_masses(pomdp, belief, graph)]
    nodes = [(t, node) for t, mass in enumerate(masses) for node in np.flatnonzero(mass).tolist()]
    nodes.sort(key=lambda place: -masses[place[0]][place[1]] * pomdp.discount ** place[0])
    actions = range(len(pomdp.actions))
    chosen = nodes[: max(1, most // max(len(actions) - 1, 1))]
    return [(t, node, action) for t, node in chosen for action in actions if action != graph.choices[t][node]]


def change_gains(
    pomdp: POMDP, belief: Floats, graph: PolicyGraph, rewards: Floats, changes: Sequence[Change]
) -> Floats:
    """What each change by itself adds to the policy's value, from one pass forwards and one backwards."""
    masses, earned = [mass for mass, _ in node_masses(pomdp, belief, graph)], pomdp.sign * pomdp.stage_costs(rewards)
    values, gains = list(_node_costs(pomdp, graph, earned))[::-1], np.empty(len(changes))
    epochs, nodes, actions = np.array(changes, dtype=np.intp).reshape(-1, 3).T
    for t in np.unique(epochs).tolist():
        at, taken = nodes[epochs == t], actions[epochs == t]
        other = earned[t, taken] + pomdp.dynamics.expected(t, values[t + 1][graph.successors[t][at]], taken)
        gains[epochs == t] = ((other - values[t][at]) * masses[t][at]).sum(axis=1)
    return gains
