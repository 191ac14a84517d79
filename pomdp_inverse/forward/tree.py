"""Bayes updates, and the tree of beliefs that a policy can reach."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.counts import Coefficients
from pomdp_inverse.process.arrays import Floats, position
from pomdp_inverse.process.policies import as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefLike, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns

MAX_NODES = 100_000
_MOST_ROUNDS = 200


def update_belief(pomdp: POMDP, belief: BeliefLike, action: str, observation: str, epoch: int = 0) -> Floats:
    """Update a belief by Bayes' rule, after one action and one observation.

    Args:
        pomdp: The model.
        belief: The belief at `epoch`, in any form that `POMDP.belief` takes.
        action: The name of the action taken.
        observation: The name of the observation that followed.
        epoch: The epoch of the action, counted from 0.

    Returns:
        The probability of each state at the next epoch.

    Raises:
        InputError: An argument does not fit the model, or the observation has probability 0.
    """
    _check_epoch(pomdp, epoch)
    kernel = pomdp.dynamics.kernel(epoch)[position(action, pomdp.actions, "action")]
    joint = pomdp.belief(belief) @ kernel[:, position(observation, pomdp.observations, "observation")]
    if not joint.any():
        raise InputError(f"{observation} cannot be observed after {action} at this belief.")
    return np.asarray(joint / joint.sum())


def _check_epoch(pomdp: POMDP, epoch: int) -> None:
    if not 0 <= epoch < pomdp.horizon:
        raise InputError(f"Epoch {epoch} is outside the model. Choose one from 0 to {pomdp.horizon - 1}.")


@dataclass(eq=False)
class Node:
    """A belief that can be held at an epoch, with the probability of getting there."""

    epoch: int
    belief: Floats
    probability: float
    memory: int = 0  # the node of a closed-loop policy
    action: str | None = None  # None at a leaf
    branches: list[Branch] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Branch:
    observation: str
    probability: float  # given the node that it leaves
    child: Node


class BeliefTree:
    """The tree of all beliefs that a policy can reach.

    Args:
        pomdp: The model.
        policy: The policy, in any form that `POMDP.policy` takes.
        belief: The start belief, in any form that `POMDP.belief` takes; the model's by default.
        merge: Whether to merge the nodes of an epoch that have the same belief and the same node of the policy, adding
            up their probabilities.

    Attributes:
        root: The node of the start belief. A node has an `epoch`, a `belief`, a `probability`, an `action` and
            `branches`; a branch has an `observation`, a conditional `probability` and a `child`.
        levels: `levels[t]` lists the nodes of epoch t. The last level holds the leaves. In an MDP, a policy that sees
            the first state has a node in `levels[0]` for each way that it starts, in place of `root`.

    Raises:
        InputError: The policy or the belief does not fit the model.
        LimitError: The tree has more than 100,000 nodes.
    """

    def __init__(
        self, pomdp: POMDP, policy: PolicyLike, belief: BeliefLike | None = None, *, merge: bool = True
    ) -> None:
        self.pomdp = pomdp
        self.policy = pomdp.policy(policy, belief)
        self._graph = as_graph(self.policy, pomdp.observations)
        self.root = Node(0, pomdp.belief(belief), 1.0)
        self.levels = [[self.root]]
        if self._graph.starts is not None:
            masses = enumerate(self._graph._first_masses(self.root.belief))
            self.levels = [[Node(0, mass / mass.sum(), float(mass.sum()), node) for node, mass in masses if mass.any()]]
        for epoch in range(pomdp.horizon):
            self.levels.append(self._grow(epoch, merge))

    def _grow(self, epoch: int, merge: bool) -> list[Node]:
        kernel = self.pomdp.dynamics.kernel(epoch)
        room = MAX_NODES - len(self)
        children: dict[object, Node] = {}
        for node in self.levels[epoch]:
            action = self._graph.choices[epoch][node.memory]
            node.action = self.pomdp.actions[action]
            for signal, joint in enumerate(np.tensordot(node.belief, kernel[action], 1)):
                chance = float(joint.sum())
                if chance > 0:
                    belief = joint / chance
                    memory = int(self._graph.successors[epoch][node.memory, signal])
                    key = (memory, belief.round(14).tobytes()) if merge else len(children)
                    child = children.setdefault(key, Node(epoch + 1, belief, 0.0, memory))
                    child.probability += node.probability * chance
                    node.branches.append(Branch(self.pomdp.observations[signal], chance, child))
            if len(children) > room:
                raise LimitError(
                    f"The belief tree passes {MAX_NODES:,} nodes at epoch {epoch + 1}. Choose a shorter horizon; "
                    "`evaluate` and `coefficients` need no tree."
                )
        return list(children.values())

    def __len__(self) -> int:
        return sum(map(len, self.levels))

    def __repr__(self) -> str:
        return f"<BeliefTree of {self.policy}: {len(self)} nodes>"

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per node: its probability, its action and its belief."""
        rows = {
            (node.epoch, number): (node.probability, node.action, *node.belief)
            for level in self.levels
            for number, node in enumerate(level)
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["epoch", "node"])
        return pd.DataFrame(list(rows.values()), index, ["probability", "action", *self.pomdp.states])

    def counts(self) -> Floats:
        """Each term's expected discounted count as [term, epoch], summed over the nodes."""
        pomdp = self.pomdp
        counts = np.zeros(pomdp.rewards.shape)
        for epoch, level in enumerate(self.levels[:-1]):
            incidence = dict(zip(pomdp.actions, pomdp.running_incidence(epoch), strict=True))
            for node in level:
                counts[:, epoch] += node.probability * node.belief @ incidence[str(node.action)]
        for leaf in self.levels[-1]:
            counts[:, -1] += pomdp.discount**pomdp.horizon * leaf.probability * leaf.belief @ pomdp.terminal_patterns
        return counts

    @property
    def value(self) -> float:
        """The policy's value under the known rewards. It raises `InputError` if a term has none."""
        self.pomdp.require_values()
        return float((self.counts() * self.pomdp.rewards).sum())

    def coefficients(self, unknown: Iterable[str] | None = None) -> Coefficients:
        """The policy's value as an affine function of the `unknown` terms; the model's own unknowns by default.

        It raises `InputError` if a name is repeated or matches no term.
        """
        unknowns = Unknowns(self.pomdp, unknown)
        label = self.policy.name or str(self.policy)
        return Coefficients(unknowns, (label,), unknowns.affine(self.counts()[None]))


def action_values(moves: Floats, rewards: Floats, discount: float) -> Floats:
    """Q [action, state] over an infinite horizon, for `moves` [action, state, next] and `rewards` [action, state].

    Policy iteration converges in a few rounds.
    """
    values = rewards
    for _ in range(_MOST_ROUNDS):
        policy = np.eye(len(values))[values.argmax(axis=0)].T
        chain = np.einsum("as,asn->sn", policy, moves)
        to_go = np.linalg.solve(np.eye(len(chain)) - discount * chain, (policy * rewards).sum(axis=0))
        before, values = values, rewards + discount * moves @ to_go
        if np.abs(values - before).max() <= 1e-13 * (1 + np.abs(values).max()):
            break
    return values


def qmdp(pomdp: POMDP, belief: BeliefLike | None = None, epoch: int = 0) -> dict[str, float]:
    """Approximate each action's value by QMDP, which assumes that the state is observed from the next epoch on.

    Args:
        pomdp: The model.
        belief: The belief at `epoch`, in any form that `POMDP.belief` takes; the start belief by default.
        epoch: The epoch of the decision, counted from 0.

    Returns:
        By action, best first, its value under the known rewards from `epoch` to the end of the horizon.

    Raises:
        InputError: The epoch or the belief does not fit the model, or a term has no known value.
    """
    pomdp.require_values()
    _check_epoch(pomdp, epoch)
    to_go = np.zeros(len(pomdp.states))
    for t in reversed(range(epoch, pomdp.horizon)):
        stage = pomdp.sign * pomdp.undiscounted_incidence(t) @ pomdp.rewards[:, t]
        costs = stage + pomdp.discount * pomdp.moves(t) @ to_go
        to_go = costs.min(axis=0)
    by_action = costs @ pomdp.belief(belief)
    return {pomdp.actions[a]: float(pomdp.sign * by_action[a]) for a in np.argsort(by_action, kind="stable")}
