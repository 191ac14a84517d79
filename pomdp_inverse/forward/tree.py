"""Bayes updates, and the tree of beliefs that a policy can reach."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.coefficients import Coefficients
from pomdp_inverse.process.arrays import Floats, position
from pomdp_inverse.process.beliefs import BeliefLike
from pomdp_inverse.process.controllers import as_graph
from pomdp_inverse.process.pomdp import POMDP, PolicyLike
from pomdp_inverse.process.unknowns import Unknowns

MAX_NODES = 100_000


def update_belief(pomdp: POMDP, belief: BeliefLike, action: str, observation: str, epoch: int = 0) -> Floats:
    """The belief at the next epoch, after taking `action` and seeing `observation` (Eqs. 2.28 and 2.30)."""
    if not 0 <= epoch < pomdp.horizon:
        raise InputError(f"Epoch {epoch} is outside the model. Choose one from 0 to {pomdp.horizon - 1}.")
    kernel = pomdp.dynamics.kernel(epoch)[position(action, pomdp.actions, "action")]
    joint = pomdp.belief(belief) @ kernel[:, position(observation, pomdp.observations, "observation")]
    if not joint.any():
        raise InputError(f"{observation} cannot be observed after {action} at this belief.")
    return np.asarray(joint / joint.sum())


@dataclass(eq=False)
class Node:
    """A belief that can be held at an epoch, with the probability of getting there."""

    epoch: int
    belief: Floats
    probability: float
    memory: int = 0  # the node of a policy that reacts
    action: str | None = None  # None at a leaf
    branches: list["Branch"] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Branch:
    observation: str
    probability: float  # given the node that it leaves
    child: Node


class BeliefTree:
    """Every belief that a policy can reach. `levels[t]` lists the nodes of epoch t, leaves included.

    With `merge`, nodes of one epoch that hold the same belief and memory become one, and their probabilities add up.
    """

    def __init__(
        self, pomdp: POMDP, policy: PolicyLike, belief: BeliefLike | None = None, *, merge: bool = True
    ) -> None:
        self.pomdp = pomdp
        self.policy = pomdp.policy(policy)
        self._graph = as_graph(self.policy, pomdp.observations)
        self.root = Node(0, pomdp.belief(belief), 1.0)
        self.levels = [[self.root]]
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
        """One row per node: its probability, its action and its belief."""
        rows = {
            (node.epoch, number): (node.probability, node.action, *node.belief)
            for level in self.levels
            for number, node in enumerate(level)
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["epoch", "node"])
        return pd.DataFrame(list(rows.values()), index, ["probability", "action", *self.pomdp.states])

    def counts(self) -> Floats:
        """Expected discounted counts as [term, epoch], summed node by node."""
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
        """The policy's value under the known rewards."""
        return float((self.counts() * self.pomdp.rewards).sum())

    def coefficients(self, unknown: Iterable[str] | None = None) -> Coefficients:
        """The policy's value as coefficients of the unknown rewards."""
        unknowns = Unknowns(self.pomdp, unknown)
        label = self.policy.name or str(self.policy)
        return Coefficients(unknowns, (label,), unknowns.affine(self.counts()[None]))
