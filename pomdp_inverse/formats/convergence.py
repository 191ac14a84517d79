"""Whether a policy graph from pomdp-solve has converged.

Node n takes the action a(n), and on the observation z goes to the node next(n, z). If those are nodes of the same
graph, the nodes' values V solve

    V[n] = r[a(n)] + discount * sum over z of K[a(n), z] @ V[next(n, z)]                       (*)

where r holds the rewards by state and K the chances of each observation and next state. After a finite horizon
they are nodes of another epoch's graph, though their numbers may all exist in this one. Only values can tell.
As in pomdp-solve's files, a cost counts as a negative reward.
"""

from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

# A .pomdp file's rows may each be off by 1e-5, and pomdp-solve does not rescale them as we do.
_TOLERANCE = 1e-4
_ROUND_OFF = 1e-8
_SETTLED = 1e-11
_MOST_SWEEPS = 20_000
_MOST_STEPS = 200
_MOST_BELIEFS = 2_000


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node's action [node], and its next node [node, observation]."""

    actions: Ints
    successors: Ints


def gains(pomdp: POMDP) -> Floats:
    """r[action, state]: the known rewards of the first epoch."""
    return np.asarray(-pomdp.sign * pomdp.running_incidence(0) @ pomdp.rewards[:, 0])


def has_rewards(pomdp: POMDP) -> bool:
    """Whether the model's known rewards can tell one policy from another."""
    return not pomdp.unvalued and bool(pomdp.rewards.any())


def expected_next(pomdp: POMDP, graph: Graph, values: Floats, epoch: int = 0) -> Floats:
    """[node, state]: the expectation of `values` [next node, next state] one step on."""
    kernel, expected = pomdp.dynamics.kernel(epoch), np.empty((len(graph.actions), len(pomdp.states)))
    for action in set(graph.actions.tolist()):
        takes = graph.actions == action
        expected[takes] = np.tensordot(values[graph.successors[takes]], kernel[action], ([1, 2], [1, 2]))
    return expected


def vectors_show_convergence(pomdp: POMDP, graph: Graph, vectors: Floats, known: list[Floats], belief: Floats) -> bool:
    """Whether `vectors` [node, state] solve (*), for any of the `known` rewards r or for others.

    The rewards that pomdp-solve was given need not be known, since they are what an inverse program looks for.
    Then (*) gives them once for each node, and all the nodes that take one action must agree.
    """
    implied = vectors - pomdp.discount * expected_next(pomdp, graph, vectors)
    sizes = np.abs(vectors) + expected_next(pomdp, graph, np.abs(vectors))
    allowed = _TOLERANCE * sizes / 2 + _ROUND_OFF * sizes.max()
    for rewards in known:
        if (np.abs(implied - rewards[graph.actions]) <= allowed).all():
            # A graph for a few epochs solves (*) too, if it never meets a reward after them.
            return not _stops_earning(pomdp, graph, rewards) or _is_greedy(pomdp, graph, rewards, vectors, belief)
    taken, first, kinds = np.unique(graph.actions, return_index=True, return_inverse=True)
    # Agreement shows nothing where no two nodes share an action, or where undiscounted values can grow for ever.
    if len(taken) == len(graph.actions) or pomdp.discount == 1:
        return False
    if (np.abs(implied - implied[first][kinds]) > allowed + allowed[first][kinds]).any():
        return False
    if any(_is_value_to_come(pomdp.moves(0)[taken], implied[first] - rewards[taken]) for rewards in known):
        return False
    rewards = np.full((len(pomdp.actions), len(pomdp.states)), vectors.min() - np.abs(vectors).max())
    rewards[taken] = implied[first]  # and the other actions are too poor to be chosen
    return _is_greedy(pomdp, graph, rewards, vectors, belief)


def _stops_earning(pomdp: POMDP, graph: Graph, rewards: Floats) -> bool:
    """Whether no reward can come after some number of steps."""
    earns = rewards[graph.actions] != 0
    for _ in range(min(earns.size, _MOST_STEPS)):
        earns = expected_next(pomdp, graph, earns.astype(float)) > 0
    return not earns.any()


def _is_value_to_come(moves: Floats, gap: Floats) -> bool:
    """Whether `gap` [action, state] is some value of the next state, as is what value iteration has yet to add."""
    moves, gap = moves.reshape(gap.size, -1), gap.ravel()
    unexplained = gap - moves @ np.linalg.lstsq(moves, gap)[0]
    return bool(np.abs(unexplained).max() < np.abs(gap).max() / 4)


def own_values(pomdp: POMDP, graph: Graph, rewards: Floats) -> Floats | None:
    """The solution V of (*), or None where the values grow without end."""
    values = np.zeros((len(graph.actions), len(pomdp.states)))
    for _ in range(_MOST_SWEEPS):
        before, values = values, rewards[graph.actions] + pomdp.discount * expected_next(pomdp, graph, values)
        if np.abs(values - before).max() <= _SETTLED * np.abs(values).max():
            return values
    return None


def _is_greedy(pomdp: POMDP, graph: Graph, rewards: Floats, values: Floats, start: Floats) -> bool:
    """Whether the graph's `values` lead to its own choices, as those of a converged graph do.

    It is followed from its best node at `start`, for a limited number of beliefs. At each, no
    other action and next nodes may do better than the node that it is in.
    """
    kernel, seen = pomdp.dynamics.kernel(0), set[tuple[int, bytes]]()
    reached = [(int((values @ start).argmax()), start)]
    for node, here in reached:  # which grows as the graph is followed
        joint = np.tensordot(here, kernel, (0, 1))  # [action, observation, next state]
        best = (rewards @ here + pomdp.discount * (joint @ values.T).max(axis=2).sum(axis=1)).max()
        size = np.abs(rewards[graph.actions[node]]) @ here + np.abs(values[node]) @ here
        if best - values[node] @ here > _TOLERANCE * size + _ROUND_OFF * np.abs(values).max():
            return False
        for following, mass in zip(graph.successors[node].tolist(), joint[graph.actions[node]], strict=True):
            if mass.any() and len(seen) < _MOST_BELIEFS:
                after = mass / mass.sum()
                if (key := (following, after.round(6).tobytes())) not in seen:
                    seen.add(key)
                    reached.append((following, after))
    return True
