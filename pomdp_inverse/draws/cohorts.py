"""Following some policies through all the draws of a batch at once."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.dynamics import Dynamics, at_epoch
from pomdp_inverse.process.policies import PolicyGraph


class _Layer(NamedTuple):
    """The nodes of all the policies at one epoch, in runs that are treated alike."""

    runs: list[tuple[slice, int, bool]]  # the nodes, their action, and whether what they observe matters
    owners: Floats  # [policy x action, node]
    routes: Floats  # [next node, outcome], where a node has one outcome, or one for each observation


class Cohorts:
    """Some policies, laid side by side as one graph."""

    def __init__(self, graphs: Sequence[PolicyGraph]) -> None:
        self._n_policies, n_actions, self._layers = len(graphs), len(graphs[0].action_names), list[_Layer]()
        places = np.zeros(len(graphs), dtype=np.intp)  # where each of the next epoch's nodes stands
        starts = np.arange(len(graphs))  # and where each policy's begin among those
        for epoch in reversed(range(len(graphs[0]))):
            actions = np.concatenate([graph.choices[epoch] for graph in graphs])
            policies = np.repeat(np.arange(len(graphs)), [len(graph.choices[epoch]) for graph in graphs])
            successors = np.concatenate([graph.successors[epoch] for graph in graphs])
            successors = places[starts[policies, None] + successors * (epoch + 1 < len(graphs[0]))]
            kinds = 2 * actions + (successors != successors[:, :1]).any(axis=1)
            order, runs, outcomes = kinds.argsort(kind="stable"), [], []
            edges = [0, *(np.flatnonzero(np.diff(kinds[order])) + 1).tolist(), len(order)]
            for first, last in itertools.pairwise(edges):
                action, reacts = divmod(int(kinds[order[first]]), 2)
                runs.append((slice(first, last), action, bool(reacts)))
                outcomes.append(successors[order[first:last], : None if reacts else 1].T.ravel())
            owners = _one_hot((policies * n_actions + actions)[order], len(graphs) * n_actions)
            self._layers.insert(0, _Layer(runs, owners, _one_hot(np.concatenate(outcomes), len(places))))
            places, starts = order.argsort(), policies.searchsorted(np.arange(len(graphs)))
        self._first_nodes = places[starts]

    def occupancy(self, dynamics: Dynamics, start: Floats) -> Iterator[Floats]:
        """For each epoch, the share of the cohort at each [draw, policy, action, state], from `start` [draw, state]."""
        n_draws, n_states = start.shape
        masses = np.zeros((self._layers[0].owners.shape[1], n_draws, n_states))
        masses[self._first_nodes] = start
        for epoch, layer in enumerate(self._layers):
            yield (layer.owners @ masses.swapaxes(0, 1)).reshape(n_draws, self._n_policies, -1, n_states)
            outcomes, moves = [], at_epoch(dynamics.moves, epoch)
            for nodes, action, reacts in layer.runs:
                own = masses[nodes].swapaxes(0, 1)
                moved = dynamics.joint_of_draws(epoch, own, action) if reacts else own @ moves[:, action]
                outcomes.append(moved.reshape(n_draws, -1, n_states).swapaxes(0, 1))
            masses = (layer.routes @ np.concatenate(outcomes).reshape(-1, start.size)).reshape(-1, *start.shape)


def _one_hot(rows: Ints, n_rows: int) -> Floats:
    return np.asarray(np.arange(n_rows)[:, None] == rows, dtype=float)
