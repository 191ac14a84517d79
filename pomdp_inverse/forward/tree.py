"""Bayes updates, and the tree of beliefs that a policy can reach."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, LimitError, check_array
from pomdp_inverse.forward.counts import Coefficients
from pomdp_inverse.forward.mdp import costs_ahead, least_to_go, with_bars
from pomdp_inverse.process.arrays import Floats, position
from pomdp_inverse.process.policies import as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefLike, PolicyLike
from pomdp_inverse.process.rebuilding import during
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.unknowns import Unknowns

MAX_NODES = 100_000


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
    taken, seen = position(action, pomdp.actions, "action"), position(observation, pomdp.observations, "observation")
    joint = pomdp.dynamics.joint(epoch, pomdp.belief(belief)[None], np.array([taken]))[0, seen]
    if not joint.any():
        raise InputError(f"{observation} cannot be observed after {action} at this belief.")
    return np.asarray(joint / joint.sum())


def _check_epoch(pomdp: POMDP, epoch: int) -> None:
    if not 0 <= epoch < (np.inf if pomdp.timeline.is_endless else pomdp.horizon):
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
        levels: `levels[t]` lists the nodes of epoch t. The last level holds the leaves. A `Table` sees the first
            state, so it has a node in `levels[0]` for each, in place of `root`.

    Raises:
        InputError: The policy or the belief does not fit the model, or the horizon is infinite.
        LimitError: The tree has more than 100,000 nodes.
    """

    def __init__(
        self, pomdp: POMDP, policy: PolicyLike, belief: BeliefLike | None = None, *, merge: bool = True
    ) -> None:
        if pomdp.timeline.is_endless:
            raise InputError("A belief tree needs a finite horizon. Take the first epochs, with `window(horizon=5)`.")
        self.pomdp = pomdp
        self.policy = pomdp.policy(policy, belief)
        self._steps = self.policy if isinstance(self.policy, Table) else as_graph(self.policy, pomdp.observations)
        self.root = Node(0, pomdp.belief(belief), 1.0)
        self.levels = [[self.root]]
        if isinstance(self.policy, Table):
            held = [(state, chance) for state, chance in enumerate(self.root.belief.tolist()) if chance]
            check_array("The belief tree", (len(held), len(pomdp.states)))
            self.levels = [[Node(0, np.eye(1, len(pomdp.states), s)[0], chance, s) for s, chance in held]]
        for epoch in range(pomdp.horizon):
            self.levels.append(self._grow(epoch, merge))

    def _grow(self, epoch: int, merge: bool) -> list[Node]:
        room, steps = MAX_NODES - len(self), self._steps
        choices = steps._at(epoch) if isinstance(steps, Table) else steps.choices[epoch]
        children: dict[object, Node] = {}
        for node in self.levels[epoch]:
            action = choices[node.memory]
            node.action = self.pomdp.actions[action]
            for signal, joint in enumerate(self.pomdp.dynamics.joint(epoch, node.belief[None], np.array([action]))[0]):
                chance = float(joint.sum())
                if chance > 0:
                    belief = joint / chance
                    memory = signal if isinstance(steps, Table) else int(steps.successors[epoch][node.memory, signal])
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
            (node.epoch, number): (node.probability, node.action, *self.pomdp.by_stated_state(node.belief))
            for level in self.levels
            for number, node in enumerate(level)
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["epoch", "node"])
        return pd.DataFrame(list(rows.values()), index, ["probability", "action", *self.pomdp.stated_states])

    def counts(self) -> Floats:
        """Each term's expected discounted count as [term, epoch], summed over the nodes."""
        pomdp = self.pomdp
        counts = np.zeros(pomdp.rewards.shape)
        for epoch, level in enumerate(self.levels[:-1]):
            incidence = dict(zip(pomdp.actions, pomdp.running_incidence(epoch), strict=True))
            for node in level:
                counts[:, epoch] += node.probability * node.belief @ incidence[str(node.action)]
        for leaf in self.levels[-1]:
            counts[:, -1] += pomdp._final_discounts * leaf.probability * (leaf.belief @ pomdp.terminal_patterns)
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
    if pomdp.average:
        raise InputError("QMDP is for a sum of rewards, and not for a long-run average.")
    rest = pomdp if pomdp.timeline.is_endless else during(pomdp, range(epoch, pomdp.horizon))
    costs = rest.stage_costs(rest.rewards)
    later, held = costs_ahead(rest, 0, least_to_go(rest, costs)), pomdp.belief(belief)
    by_action = with_bars(pomdp, costs[0] + later)[:, held > 0] @ held[held > 0]
    return {pomdp.actions[a]: float(pomdp.sign * by_action[a]) for a in np.argsort(by_action, kind="stable")}
