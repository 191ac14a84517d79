"""The kinds of policy, and the forms in which users write them.

A `Schedule` fixes every action in advance, and is written as its actions or as age rules. A `PolicyGraph` is
closed-loop: its actions depend on what is observed. A `Controller` or a `Rule` is laid out as one. In an MDP, a `Table`
acts on the state.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pomdp_inverse.errors import InputError, check_array, check_count, located, unknown_name
from pomdp_inverse.process.arrays import Ints, action_index, distinct_rows, position
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.timeline import Timeline

if TYPE_CHECKING:
    from pomdp_inverse.process.families import FamilyMember
    from pomdp_inverse.process.pomdp import POMDP
    from pomdp_inverse.process.rules import Rule

AND_SO_ON = "..."
_MOST_SPLITS = 300  # a controller that counts further than this is left as it is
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
        is_endless: Whether its last action goes on for ever. Its text then ends in ",...".
    """

    indices: tuple[int, ...]
    action_names: tuple[str, ...] = field(repr=False)
    name: str | None = field(default=None, compare=False)
    member: FamilyMember | None = field(default=None, compare=False)
    is_endless: bool = False

    @property
    def actions(self) -> tuple[str, ...]:
        """The name of each epoch's action."""
        return tuple(self.action_names[index] for index in self.indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __str__(self) -> str:
        return ",".join([*self.actions, *[AND_SO_ON] * self.is_endless])

    def __repr__(self) -> str:
        return f"<Schedule {f'{self.name}: ' if self.name else ''}{self}>"


def is_age_rule(text: str) -> bool:
    return all(_AGE_RULE.fullmatch(part) for part in text.split("+"))


def schedule_of(indices: Sequence[int], pomdp: POMDP, name: str | None = None) -> Schedule:
    """Over an infinite horizon the last action goes on for ever, and its repeats are left out."""
    is_endless, length = pomdp.timeline.is_endless, len(indices)
    while is_endless and length > 1 and indices[length - 2] == indices[-1]:
        length -= 1
    return Schedule(tuple(indices[:length]), pomdp.actions, name, None, is_endless)


def from_actions(given: Iterable[str | int], pomdp: POMDP) -> tuple[int, ...]:
    """Action indices, from the actions' names or indices. A last "..." has the action before it go on."""
    listed = list(given)
    goes_on = len(listed) > 1 and str(listed[-1]).strip() == AND_SO_ON
    indices = tuple(action_index(action, pomdp.actions) for action in listed[: len(listed) - goes_on])
    if pomdp.timeline.is_endless:
        check_count("epochs", len(indices))
        if not goes_on and len(indices) != 1:
            raise InputError(
                f'The schedule has {len(indices)} actions, and the horizon is infinite. End it with "{AND_SO_ON}" to '
                f"keep taking its last action, or write a {'`Table`' if pomdp.fully_observed else 'controller'}."
            )
        return indices
    if goes_on:
        return (*indices, *[indices[-1]] * pomdp.horizon)[: pomdp.horizon]
    if len(indices) != pomdp.horizon:
        raise InputError(
            f"The schedule has {len(indices)} actions, but {pomdp.timeline.label} have {pomdp.horizon} epochs. "
            "Give one action per epoch, or choose other ages or another horizon."
        )
    return indices


def epochs_to_lay_out(pomdp: POMDP, last: float) -> int:
    """The horizon. Or, if that is infinite, the epochs until one after the `last` at which a policy heeds the age."""
    if not pomdp.timeline.is_endless:
        return pomdp.horizon
    with located("Over an infinite horizon, a policy's ages"):
        check_count("epochs", last)
    return max(math.ceil(last), 0) + 2


def from_age_rules(text: str, pomdp: POMDP) -> tuple[int, ...]:
    """Read rules such as "45-54/1+55-99/2": from, to, and every so many years.

    A rule may be one age, and may end in ":ACTION". Each counts from its own first age, whatever the
    window, and a later rule wins over an earlier one.
    """
    bands = [(rule, *read_band(rule, pomdp)) for rule in text.split("+")]
    epochs, spans = np.arange(epochs_to_lay_out(pomdp, max(band[2] for band in bands))), []
    indices = np.full(len(epochs), pomdp.idle)
    for rule, first, last, every, action in bands:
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

    It starts in node 0 of epoch 0. Over an infinite horizon it has one layer, whose nodes lead back into it.
    `POMDP.policy`, `read_policy` and `optimize` make them.

    Args:
        choices: `choices[t][n]` is the index of the action that node n of epoch t takes.
        successors: `successors[t][n, z]` is the node of epoch t + 1 that follows it after observation z.
        action_names: The model's actions.
        observation_names: The model's observations.
        name: A name for reports.
        description: The policy in words.
        departure: If it approximates a rule on the belief: the share of simulated histories in which it ever differs.
        is_endless: Whether it is one layer for all epochs.
        rule: The `Rule` that it follows, if it came from one.
        member: The member of a family that it is, if it came from one.
        node_names: Over an infinite horizon, the names of the nodes, if it came from a `Controller`.
    """

    choices: tuple[Ints, ...]
    successors: tuple[Ints, ...]
    action_names: tuple[str, ...]
    observation_names: tuple[str, ...]
    name: str | None = None
    description: str | None = None
    departure: float | None = None
    is_endless: bool = False
    rule: Rule | None = None
    member: FamilyMember | None = None
    node_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.choices)

    @property
    def size(self) -> int:
        """The number of nodes over all epochs."""
        return sum(map(len, self.choices))

    def _layer(self, epoch: int) -> tuple[Ints, Ints]:
        """The choices and the successors at an epoch."""
        layer = 0 if self.is_endless else epoch
        return self.choices[layer], self.successors[layer]

    def _over(self, horizon: int) -> PolicyGraph:
        """Its first epochs, as a policy for a finite `horizon`."""

        def step(epoch: int, node: Any) -> tuple[int, list[int]]:
            choices, successors = self._layer(epoch)
            return int(choices[node]), successors[node].tolist()

        choices, successors = unroll(0, step, horizon)
        return replace(self, choices=choices, successors=successors, is_endless=False, node_names=())

    def _looped(self) -> PolicyGraph:
        """The policy for an infinite horizon that goes through these layers, and then stays in its last node."""
        firsts = np.cumsum([0, *map(len, self.choices)])
        stays = np.broadcast_to(np.arange(firsts[-2], firsts[-1])[:, None], self.successors[-1].shape)
        successors = [*(layer + first for layer, first in zip(self.successors[:-1], firsts[1:], strict=False)), stays]
        layer = np.concatenate(self.choices), np.concatenate(successors)
        return replace(self, choices=layer[:1], successors=layer[1:], is_endless=True)

    def _smallest(self) -> PolicyGraph:
        """The same policy, with the nodes merged that act alike from then on."""
        if self.is_endless:
            actions, targets = _smallest_controller(self.choices[0], self.successors[0])
            return replace(self, choices=(actions,), successors=(targets,))
        choices, successors, renumbered = [], [], np.zeros(1, dtype=np.intp)
        for actions, targets in zip(self.choices[::-1], self.successors[::-1], strict=True):
            rows = np.column_stack([actions, renumbered[targets]])
            first, renumbered = distinct_rows(rows)
            choices.append(rows[first, 0])
            successors.append(rows[first, 1:])
        return replace(self, choices=tuple(choices[::-1]), successors=tuple(successors[::-1]))

    def _as_controller(self) -> Controller:
        """For one that is endless."""
        nodes = {}
        for node, (action, targets) in enumerate(zip(self.choices[0], self.successors[0].tolist(), strict=True)):
            nodes[str(node)] = (
                self.action_names[action],
                dict(zip(self.observation_names, map(str, targets), strict=True)),
            )
        return Controller(nodes)

    @cached_property
    def _label(self) -> str:
        parts = np.concatenate([layer.ravel() for layer in (*self.choices, *self.successors)])
        return f"policy-{hashlib.sha256(parts.astype('<i8').tobytes()).hexdigest()[:16]}"

    def __str__(self) -> str:
        return self._label

    def __repr__(self) -> str:
        epochs = "an infinite horizon" if self.is_endless else f"{len(self)} epochs"
        return f"<PolicyGraph {self.name or self}: {self.size} nodes over {epochs}>"

    def to_frame(self) -> pd.DataFrame:
        """A table with one row per node: its action, and the next node after each observation."""
        index = [(epoch, node) for epoch, layer in enumerate(self.choices) for node in range(len(layer))]
        columns = [f"after {name}" for name in self.observation_names]
        rows = pd.MultiIndex.from_tuples(index, names=["epoch", "node"])
        table = pd.DataFrame(np.concatenate(self.successors), rows, columns).astype("Int64")
        if not self.is_endless:
            table.iloc[self.size - len(self.choices[-1]) :] = pd.NA
        table.insert(0, "action", [self.action_names[action] for action in np.concatenate(self.choices)])
        if self.is_endless and self.node_names:
            table[columns] = np.array(self.node_names, dtype=object)[self.successors[0]]
            return table.set_axis(pd.Index(self.node_names, name="node"))
        return table.droplevel("epoch") if self.is_endless else table


Policy = Schedule | PolicyGraph | Table
Layers = tuple[tuple[Ints, ...], tuple[Ints, ...]]  # a graph's choices and successors


def as_graph(policy: Schedule | PolicyGraph, observations: tuple[str, ...]) -> PolicyGraph:
    if isinstance(policy, PolicyGraph):
        return policy
    stay = (np.zeros((1, len(observations)), dtype=np.intp),) * len(policy)
    choices = tuple(np.array([action]) for action in policy.indices)
    graph = PolicyGraph(choices, stay, policy.action_names, observations, policy.name)
    return graph._looped() if policy.is_endless else graph


def reached_part(actions: Ints, successors: Ints, start: int = 0) -> tuple[Ints, Ints]:
    """A controller's nodes that its `start` leads to, numbered in the order in which they are first reached."""
    numbers, order = {start: 0}, [start]
    for node in order:
        for target in dict.fromkeys(successors[node].tolist()):
            if numbers.setdefault(target, len(order)) == len(order):
                order.append(target)
    renumbered = np.zeros(len(actions), dtype=np.intp)
    renumbered[order] = np.arange(len(order))
    return actions[order], renumbered[successors[order]]


def _smallest_controller(actions: Ints, successors: Ints) -> tuple[Ints, Ints]:
    """Moore's method: split the sets of nodes that act alike, until their successors are alike too."""
    first, alike = distinct_rows(actions[:, None])
    for _ in range(_MOST_SPLITS):
        count, (first, alike) = len(first), distinct_rows(np.column_stack([alike, alike[successors]]))
        if len(first) == count:
            return reached_part(actions[first], alike[successors[first]], int(alike[0]))
    return reached_part(actions, successors)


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
        """The equivalent policy graph for the horizon of `pomdp`. `POMDP.policy` calls this for you.

        It raises `InputError` if there are no nodes, a name is unknown, or a node has no successor for some
        observation; and `LimitError` if the graph would be too large.
        """
        start, actions, successors = self._check(pomdp)
        words = f"a controller of {len(actions)} nodes, from node {list(self.nodes)[start]}"
        graph = controller_graph(pomdp, actions, successors, start, words)
        reached = reached_part(np.array(list(self.nodes), dtype=object), successors, start)[0]
        return replace(graph, node_names=tuple(reached)) if graph.is_endless else graph

    def _check(self, pomdp: POMDP) -> tuple[int, Ints, Ints]:
        """Gives the first node, each node's action, and its successor [node, observation]."""
        nodes = {name: number for number, name in enumerate(self.nodes)}
        if not nodes:
            raise InputError("A controller needs at least one node.")
        check_array("The controller", (len(nodes), len(pomdp.observations)), "Use fewer nodes.")
        seen = {name: number for number, name in enumerate(pomdp.observations)}
        actions, successors = np.empty(len(nodes), np.intp), np.full((len(nodes), len(seen)), -1)
        for node, (name, (action, following)) in enumerate(self.nodes.items()):
            with located(f"node {name}"):
                for observation, target in following.items():
                    if observation not in seen and observation != "*":
                        raise unknown_name("observation", observation, [*seen, "*"])
                    if target not in nodes:
                        raise unknown_name("node", target, nodes)
                    if observation in seen:
                        successors[node, seen[observation]] = nodes[target]
                if "*" in following:
                    successors[node, successors[node] < 0] = nodes[following["*"]]
                if missing := [pomdp.observations[z] for z in np.flatnonzero(successors[node] < 0)]:
                    raise InputError(
                        f'there is no next node after {", ".join(missing)}. Add one for each, or one for "*".'
                    )
                actions[node] = position(action, pomdp.actions, "action")
        return position(self.start, list(nodes), "node") if self.start else 0, actions, successors


def controller_graph(
    pomdp: POMDP, actions: Ints, successors: Ints, start: int = 0, words: str | None = None
) -> PolicyGraph:
    """A controller's arrays as a policy for the horizon of `pomdp`."""
    actions, successors = reached_part(actions, successors, start)
    graph = PolicyGraph((actions,), (successors,), pomdp.actions, pomdp.observations, None, words, is_endless=True)
    return graph if pomdp.timeline.is_endless else graph._over(pomdp.horizon)
