"""The two kinds of policy, and the forms in which users write them.

A `Schedule` fixes every action in advance, and is written as its actions or as age rules. A `PolicyGraph` is
closed-loop: its actions depend on what is observed. A `Controller` or a `Rule` is unrolled into one.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, check_array, located
from pomdp_inverse.process.arrays import Floats, Ints, position
from pomdp_inverse.process.timeline import Timeline

if TYPE_CHECKING:
    from pomdp_inverse.process.families import FamilyMember
    from pomdp_inverse.process.pomdp import POMDP
    from pomdp_inverse.process.rules import Rule

_NUMBER = r"\s*(\d+(?:\.\d+)?|\.\d+)\s*"
_AGE_RULE = re.compile(rf"{_NUMBER}(?:[-\u2013]{_NUMBER}/{_NUMBER})?(?::([^+]+))?")


@dataclass(frozen=True)
class Schedule:
    """An open-loop policy: one action per epoch, fixed in advance.

    Make one with `POMDP.schedule`. Two schedules of a model are equal when their actions are.

    Args:
        indices: Each epoch's action, as its position in `action_names`.
        action_names: The model's actions.
        name: A name for reports.
        member: The member of a family that it is, if it came from one.
    """

    indices: tuple[int, ...]
    action_names: tuple[str, ...] = field(repr=False)
    name: str | None = field(default=None, compare=False)
    member: FamilyMember | None = field(default=None, compare=False)

    @property
    def actions(self) -> tuple[str, ...]:
        """The name of each epoch's action."""
        return tuple(self.action_names[index] for index in self.indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __str__(self) -> str:
        return ",".join(self.actions)

    def __repr__(self) -> str:
        return f"<Schedule {f'{self.name}: ' if self.name else ''}{self}>"


def is_age_rule(text: str) -> bool:
    return all(_AGE_RULE.fullmatch(part) for part in text.split("+"))


def from_actions(given: Iterable[str | int], pomdp: POMDP) -> tuple[int, ...]:
    """Action indices, from the actions' names or indices."""
    indices = tuple(action_index(action, pomdp.actions) for action in given)
    if len(indices) != pomdp.horizon:
        raise InputError(
            f"The schedule has {len(indices)} actions, but {pomdp.timeline.label} have {pomdp.horizon} epochs. "
            "Give one action per epoch, or choose other ages or another horizon."
        )
    return indices


def action_index(action: str | int, actions: tuple[str, ...]) -> int:
    if isinstance(action, str):
        return position(action.strip(), actions, "action")
    if not (isinstance(action, int | np.integer | np.bool_) and 0 <= action < len(actions)):
        raise InputError(f"{action!r} is neither an action's name nor an index from 0 to {len(actions) - 1}.")
    return int(action)


def from_age_rules(text: str, pomdp: POMDP) -> tuple[int, ...]:
    """Read rules such as "45-54/1+55-99/2": from, to, and every so many years.

    A rule may be one age, and may end in ":ACTION". Each counts from its own first age, whatever the
    window, and a later rule wins over an earlier one.
    """
    indices, epochs, spans = np.full(pomdp.horizon, pomdp.idle), np.arange(pomdp.horizon), []
    for rule in text.split("+"):
        first, last, every, action = read_band(rule, pomdp)
        if last < first:
            raise InputError(f"The rule {rule!r} runs backwards. Put the smaller age first.")
        indices[(first <= epochs) & (epochs <= last) & ((epochs - first) % every == 0)] = action
        spans.append((first, last))
    pomdp.timeline._require_some_of(spans, f"The rule {text!r}")
    return tuple(indices.tolist())


def read_band(text: str, pomdp: POMDP) -> tuple[int, int, int, int]:
    """One rule FROM-TO/EVERY:ACTION, as its first and last epoch, its interval and its action.

    The epochs may lie outside the window.
    """
    timeline, match, what = pomdp.timeline, _AGE_RULE.fullmatch(text), f"The rule {text!r}"
    if pomdp.idle_action is None:
        raise InputError(f"{what} needs to know the action between tests. Set the model's idle_action.")
    if not match:
        raise InputError(f"Cannot read the rule {text!r}. Write FROM-TO/EVERY, such as 50-74/2.")
    if not match[4] and len(pomdp.actions) != 2:
        raise InputError(f"{what} must name its action, as in {text.strip()}:{pomdp.actions[-1]}.")
    every = whole_epochs(float(match[3]) * timeline.epochs_per_year, what, timeline) if match[3] else 1
    if every == 0:
        raise InputError(f"{what} repeats every 0 years. Give a positive interval.")
    first = whole_epochs(timeline._epochs_until(float(match[1])), what, timeline)
    last = timeline._last_epoch_in(float(match[2])) if match[2] else first
    return first, last, every, position(match[4].strip(), pomdp.actions, "action") if match[4] else 1 - pomdp.idle


def whole_epochs(epochs: float, what: str, timeline: Timeline) -> int:
    # Loose enough for ages printed to six digits, such as 50.0833 in a monthly model.
    if not abs(epochs) < 1e15 or abs(epochs - round(epochs)) > 1e-2:
        raise InputError(f"{what} falls between epochs. Use multiples of {1 / timeline.epochs_per_year:g}.")
    return round(epochs)


@dataclass(frozen=True, eq=False, repr=False)
class PolicyGraph:
    """A policy that depends on the observations, as a graph with one layer of nodes per epoch.

    It starts in node 0 of epoch 0, unless it has `starts`. `POMDP.policy`, `read_policy` and `optimize` make them.

    Args:
        choices: `choices[t][n]` is the index of the action that node n of epoch t takes.
        successors: `successors[t][n, z]` is the node of epoch t + 1 that follows it after observation z.
        action_names: The model's actions.
        observation_names: The model's observations.
        name: A name for reports.
        description: The policy in words.
        departure: If it approximates a rule on the belief: the share of simulated histories in which it ever differs.
        starts: In an MDP, where the first state is seen: the node in which it starts, for each state.
        rule: The `Rule` that it follows, if it came from one.
        member: The member of a family that it is, if it came from one.
    """

    choices: tuple[Ints, ...]
    successors: tuple[Ints, ...]
    action_names: tuple[str, ...]
    observation_names: tuple[str, ...]
    name: str | None = None
    description: str | None = None
    departure: float | None = None
    starts: Ints | None = None
    rule: Rule | None = None
    member: FamilyMember | None = None

    def __len__(self) -> int:
        return len(self.choices)

    @property
    def size(self) -> int:
        """The number of nodes over all epochs."""
        return sum(map(len, self.choices))

    def _first_masses(self, belief: Floats) -> Floats:
        """P(node, state) at epoch 0."""
        masses = np.zeros((len(self.choices[0]), len(belief)))
        masses[0 if self.starts is None else self.starts, np.arange(len(belief))] = belief
        return masses

    def _with_layers(self, choices: Sequence[Ints], successors: Sequence[Ints], renumbered: Ints) -> PolicyGraph:
        """The same policy with other nodes. `renumbered` gives the new number of each node of epoch 0."""
        starts = None if self.starts is None or len(choices[0]) == 1 else renumbered[self.starts]
        return replace(self, choices=tuple(choices), successors=tuple(successors), starts=starts)

    @cached_property
    def _label(self) -> str:
        layers = [*self.choices, *self.successors, *([] if self.starts is None else [self.starts])]
        parts = np.concatenate([layer.ravel() for layer in layers])
        return f"policy-{hashlib.sha256(parts.astype('<i8').tobytes()).hexdigest()[:16]}"

    def __str__(self) -> str:
        return self._label

    def __repr__(self) -> str:
        return f"<PolicyGraph {self.name or self}: {self.size} nodes over {len(self)} epochs>"

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per node: its action, and the next epoch's node after each observation."""
        index = [(epoch, node) for epoch, layer in enumerate(self.choices) for node in range(len(layer))]
        columns = [f"after {name}" for name in self.observation_names]
        rows = pd.MultiIndex.from_tuples(index, names=["epoch", "node"])
        table = pd.DataFrame(np.concatenate(self.successors), rows, columns).astype("Int64")
        table.iloc[self.size - len(self.choices[-1]) :] = pd.NA
        table.insert(0, "action", [self.action_names[action] for action in np.concatenate(self.choices)])
        if self.starts is not None:  # an MDP's observations are its states
            names = np.array(self.observation_names)
            table["starts in"] = [", ".join(names[self.starts == node]) if t == 0 else "" for t, node in index]
        return table


Policy = Schedule | PolicyGraph
Layers = tuple[tuple[Ints, ...], tuple[Ints, ...]]  # a graph's choices and successors


def as_graph(policy: Policy, observations: tuple[str, ...]) -> PolicyGraph:
    if isinstance(policy, PolicyGraph):
        return policy
    stay = (np.zeros((1, len(observations)), dtype=np.intp),) * len(policy)
    choices = tuple(np.array([action]) for action in policy.indices)
    return PolicyGraph(choices, stay, policy.action_names, observations, policy.name)


def unroll(start: Hashable, step: Callable[[int, Hashable], tuple[int, Sequence[Hashable]]], horizon: int) -> Layers:
    """Lay out a policy whose `step(epoch, memory)` gives its action and its memory after each observation."""
    choices, successors, layer, total = [], [], [start], 0
    for epoch in range(horizon):
        steps, following = [step(epoch, memory) for memory in layer], dict[Hashable, int]()
        total += len(layer)
        check_array("The policy", (total, len(steps[0][1])), "Use fewer nodes or epochs.")
        choices.append(np.array([action for action, _ in steps]))
        successors.append(np.array([[following.setdefault(m, len(following)) for m in after] for _, after in steps]))
        layer = list(following)
    successors[-1] = np.zeros_like(successors[-1])
    return tuple(choices), tuple(successors)


@dataclass(frozen=True)
class Controller:
    """A finite-state controller: a policy that takes its node's action, and changes node on each observation.

    It is checked against a model when it is used.

    Args:
        nodes: By node name, (action, {observation: next node}). The observation `"*"` stands for all the others,
            and a node's name alone for {"*": that node}.
        start: The node that it starts in; the first by default.
    """

    nodes: Mapping[str, tuple[str, Mapping[str, str]]]
    start: str | None = None

    def __init__(self, nodes: Mapping[str, tuple[str, Mapping[str, str] | str]], start: str | None = None) -> None:
        whole = {name: (action, {"*": to} if isinstance(to, str) else to) for name, (action, to) in nodes.items()}
        object.__setattr__(self, "nodes", whole)
        object.__setattr__(self, "start", start)

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per node: its action, and the next node after each observation."""
        rows = {
            name: {"action": action, **{f"after {seen}": target for seen, target in following.items()}}
            for name, (action, following) in self.nodes.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("node")

    def unrolled(self, pomdp: POMDP) -> PolicyGraph:
        """The equivalent policy graph over the horizon of `pomdp`. `POMDP.policy` calls this for you.

        It raises `InputError` if there are no nodes, a name is unknown, or a node has no successor for some
        observation; and `LimitError` if the graph would be too large.
        """
        start, steps = self._check(pomdp)
        words = f"a controller of {len(steps)} nodes, from node {start}"
        layers = unroll(start, lambda _, node: steps[node], pomdp.horizon)
        return PolicyGraph(*layers, pomdp.actions, pomdp.observations, description=words)

    def _check(self, pomdp: POMDP) -> tuple[str, dict[Hashable, tuple[int, list[str]]]]:
        """Gives the first node, and each node's action and its successor after each observation."""
        names, steps = list(self.nodes), dict[Hashable, tuple[int, list[str]]]()
        if not names:
            raise InputError("A controller needs at least one node.")
        for name, (action, following) in self.nodes.items():
            with located(f"node {name}"):
                for observation, target in following.items():
                    position(observation, [*pomdp.observations, "*"], "observation")
                    position(target, names, "node")
                if missing := [z for z in pomdp.observations if z not in following and "*" not in following]:
                    raise InputError(
                        f'there is no next node after {", ".join(missing)}. Add one for each, or one for "*".'
                    )
                after = [following.get(z) or following["*"] for z in pomdp.observations]
                steps[name] = position(action, pomdp.actions, "action"), after
        return names[position(self.start or names[0], names, "node")], steps
