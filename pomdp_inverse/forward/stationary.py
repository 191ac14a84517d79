"""Policies over an infinite horizon. Each makes a Markov chain, whose linear equations give its counts and value."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from pomdp_inverse.errors import check_array
from pomdp_inverse.forward.chains import Chain
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.policies import Policy, PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.sparse import compressed, entries_in
from pomdp_inverse.process.table import Table

_PLACES_KEPT, _CHAINS_KEPT = 300_000, 200
_recent: "WeakKeyDictionary[POMDP, dict[Hashable, PolicyChain]]" = WeakKeyDictionary()  # factorisations do not pickle


@dataclass(frozen=True, eq=False)
class PolicyChain:
    """A policy's chain. Its places are the states of a table, or a controller's nodes with the states that it meets."""

    chain: Chain
    nodes: Ints  # [place]; all 0 for a table
    states: Ints
    actions: Ints
    can_see: Bools | None = None  # [node, observation]

    def start(self, belief: Floats) -> Floats:
        return np.where(self.nodes == 0, belief[self.states], 0.0)

    def masses(self, belief: Floats, n_actions: int) -> Floats:
        """The visits as [action, state]."""
        pairs, visits = self.actions * len(belief) + self.states, self.chain.visits(self.start(belief))
        return np.bincount(pairs, visits, n_actions * len(belief)).reshape(n_actions, -1).astype(float)

    def cost(self, belief: Floats, costs: Floats) -> float:
        """The value of `costs` [action, state]. It solves the other way round from `masses`, and so checks it."""
        values, gain = self.chain.values(costs[self.actions, self.states])
        return float(gain if self.chain.is_average else self.start(belief) @ values)

    def shares(self, belief: Floats) -> Iterator[Floats]:
        """Each state's probability at each epoch in turn."""
        mass = self.start(belief)
        while True:
            yield np.bincount(self.states, mass, len(belief)).astype(float)
            mass = self.chain.step(mass)


def chain_of(pomdp: POMDP, policy: Policy, belief: Floats | None) -> PolicyChain:
    """A controller's places are those that it reaches from `belief`; or with None, every node in every state."""
    if isinstance(policy, Table):
        return table_chain(pomdp, policy._at(0))
    graph = as_graph(policy, pomdp.observations)
    key = str(graph), None if belief is None else (belief > 0).tobytes()
    return _remembered(pomdp, key, lambda: _controller_chain(pomdp, graph, belief))


def table_chain(pomdp: POMDP, actions: Ints) -> PolicyChain:
    """The chain of someone who sees the state, and takes these `actions` [state]."""

    def build() -> PolicyChain:
        states = np.arange(len(actions))
        moves = pomdp.dynamics.sparse_moves(0)[actions * len(states) + states]
        chain = Chain([moves], pomdp._carried, pomdp.average, pomdp.states.__getitem__)
        return PolicyChain(chain, 0 * states, states, actions)

    return _remembered(pomdp, actions.tobytes(), build)


def _remembered(pomdp: POMDP, key: Hashable, build: Callable[[], PolicyChain]) -> PolicyChain:
    kept = _recent.setdefault(pomdp, {})
    if key in kept:
        kept[key] = kept.pop(key)
        return kept[key]
    while len(kept) > _CHAINS_KEPT or (len(kept) > 1 and sum(each.chain.size for each in kept.values()) > _PLACES_KEPT):
        del kept[next(iter(kept))]
    return kept.setdefault(key, build())


def _controller_chain(pomdp: POMDP, graph: PolicyGraph, belief: Floats | None) -> PolicyChain:
    """The first factor leads from places to *middles*, each with its node, and the second from those to places."""
    (actions, successors), (first, second), n_states = graph._layer(0), pomdp.dynamics.factors(0), len(pomdp.states)
    check_array("The controller's nodes in each state", (len(actions), n_states), "Use fewer nodes.")
    n_middles, can_see = second.shape[0], np.zeros(successors.shape, dtype=bool)

    def to_middles(places: Ints) -> tuple[Ints, Ints, Floats]:
        nodes, states = np.divmod(places, n_states)
        rows, middles, chances = entries_in(first, actions[nodes] * n_states + states)
        return rows, nodes[rows] * n_middles + middles, chances

    def to_places(middles: Ints) -> tuple[Ints, Ints, Floats]:
        rows, outcomes, chances = entries_in(second, middles % n_middles)
        nodes, (seen, states) = (middles // n_middles)[rows], np.divmod(outcomes, n_states)
        can_see[nodes, seen] = True
        return rows, successors[nodes, seen] * n_states + states, chances

    is_reached = np.full(len(actions) * n_states, belief is None)
    new = np.flatnonzero(() if belief is None else belief)
    while len(new):
        is_reached[new] = True
        following = to_places(np.unique(to_middles(new)[1]))[1]
        new = np.unique(following[~is_reached[following]])
    places = np.flatnonzero(is_reached)
    rows, middles, chances = to_middles(places)
    middles, numbers = np.unique(middles, return_inverse=True)
    factors = [compressed((chances, (rows, numbers)), (len(places), len(middles)))]
    rows, following, chances = to_places(middles)
    factors.append(compressed((chances, (rows, np.cumsum(is_reached)[following] - 1)), (len(middles), len(places))))
    nodes, states = np.divmod(places, n_states)
    chain = Chain(factors, pomdp._carried[states], pomdp.average, lambda place: pomdp.states[states[place]])
    return PolicyChain(chain, nodes, states, actions[nodes], can_see)


def trimmed_controller(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> PolicyGraph:
    """The same policy from `belief`, in fewer nodes. An observation that cannot occur leads where another does."""
    (actions, successors), can_see = graph._layer(0), chain_of(pomdp, graph, belief).can_see
    assert can_see is not None
    stand_ins = successors[np.arange(len(actions)), can_see.argmax(axis=1)]
    return replace(graph, successors=(np.where(can_see, successors, stand_ins[:, None]),))._smallest()
