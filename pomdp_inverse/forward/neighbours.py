"""The policies that differ from a given one in a single action, where that is likeliest to matter."""

from dataclasses import replace

import numpy as np

from pomdp_inverse.forward.graphs import Change, likeliest_changes
from pomdp_inverse.forward.mdp import table_masses
from pomdp_inverse.forward.stationary import chain_of
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.policies import Policy, PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.table import Table

_MOST_PLACES = 50_000  # over all the neighbours that need linear equations of their own


def neighbours(pomdp: POMDP, belief: Floats, policy: Policy, most: int) -> list[Policy]:
    """About the `most` that are asked for, or fewer if each is slow to value."""
    if isinstance(policy, Table):
        return _other_tables(pomdp, belief, policy, min(most, _MOST_PLACES // len(belief) + 1))
    graph = as_graph(policy, pomdp.observations)
    if not graph.is_endless:
        return [_changed(graph, change) for change in likeliest_changes(pomdp, belief, graph, most)[:most]]
    found = chain_of(pomdp, graph, belief)
    visits = np.bincount(found.nodes, found.chain.visits(found.start(belief))).astype(float)
    changes = _changes(pomdp, visits, graph.choices[0], min(most, _MOST_PLACES // found.chain.size + 1))
    return [_changed(graph, (0, node, action)) for node, action in changes]


def _other_tables(pomdp: POMDP, belief: Floats, table: Table, most: int) -> list[Policy]:
    if pomdp.timeline.is_endless:
        visits = chain_of(pomdp, table, belief).chain.visits(belief)
    else:
        visits = np.sum([mass.sum(axis=0) for mass in table_masses(pomdp, belief, table)], axis=0)
    others: list[Policy] = []
    for state, action in _changes(pomdp, visits * pomdp._choice_matters(), table._at(0), most):
        if pomdp.dynamics.barred is None or not pomdp.dynamics.barred[action, state]:
            choices = table._choices.copy()
            choices[:, state] = action
            others.append(Table._of(choices, pomdp))
    return others


def _changes(pomdp: POMDP, visits: Floats, actions: Ints, most: int) -> list[tuple[int, int]]:
    """Each other action, at the places with the most `visits`."""
    places = np.argsort(-visits, kind="stable")[: most // max(len(pomdp.actions) - 1, 1) + 1].tolist()
    return [(place, action) for place in places for action in range(len(pomdp.actions)) if action != actions[place]]


def _changed(graph: PolicyGraph, change: Change) -> PolicyGraph:
    t, node, action = change
    layer = graph.choices[t].copy()
    layer[node] = action
    choices = (*graph.choices[:t], layer, *graph.choices[t + 1 :])
    return replace(graph, choices=choices, name=None, description=None, rule=None, member=None)
