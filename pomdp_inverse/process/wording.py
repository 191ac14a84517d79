"""Schedules in the words that people use for them."""

import itertools
from collections.abc import Sequence

import numpy as np

from pomdp_inverse.process.controllers import Policy, PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP

_MOST_TIMES_LISTED = 8
_SHORTEST_RUN = 5
_LAST_SEEN = 4


def describe_policy(pomdp: POMDP, schedule: Policy) -> str:
    """Such as "screen at 50, 52, 54". Without an idle action, the list of actions."""
    if isinstance(schedule, PolicyGraph):
        return schedule.description or f"a policy that reacts, with {schedule.size:,} nodes"
    if pomdp.idle_action is None:
        return str(schedule)
    parts = [
        f"{_verb(pomdp, action)} at {_times(pomdp, epochs, len(epochs))}"
        for action in range(len(pomdp.actions))
        if action != pomdp.idle and (epochs := [t for t, a in enumerate(schedule.indices) if a == action])
    ]
    return "; ".join(parts) or f"{_verb(pomdp, pomdp.idle)} throughout"


def describe_change(pomdp: POMDP, designated: Policy, rival: Policy) -> str:
    """How `rival` differs from `designated`, such as "also screen at 51.5"."""
    if isinstance(designated, PolicyGraph) or isinstance(rival, PolicyGraph):
        return _first_difference(pomdp, designated, rival)
    changes: dict[tuple[int, int], list[int]] = {}
    for epoch, change in enumerate(zip(designated.indices, rival.indices, strict=True)):
        if change[0] != change[1]:
            changes.setdefault(change, []).append(epoch)
    idle = pomdp.idle if pomdp.idle_action else None
    parts = []
    for (old, new), epochs in changes.items():
        times = _times(pomdp, epochs, _MOST_TIMES_LISTED)
        if old == idle:
            parts.append(f"also {_verb(pomdp, new)} at {times}")
        elif new == idle:
            parts.append(f"do not {_verb(pomdp, old)} at {times}")
        else:
            parts.append(f"{_verb(pomdp, new)} rather than {_verb(pomdp, old)} at {times}")
    return "; ".join(parts) or "the designated schedule"


def _first_difference(pomdp: POMDP, designated: Policy, rival: Policy) -> str:
    """Follow both policies through the same observations, until their actions part."""
    own, other = as_graph(designated, pomdp.observations), as_graph(rival, pomdp.observations)
    # Each pair of nodes keeps the last observations of the first history that reaches it, and the states it allows.
    mine, theirs = np.zeros((2, 1), dtype=np.intp)
    histories, states = np.zeros((1, 0), dtype=np.intp), np.ones((1, len(pomdp.states)), dtype=bool)
    for t in range(pomdp.horizon):
        old, new = own.choices[t][mine], other.choices[t][theirs]
        if (old != new).any():
            if not isinstance(rival, PolicyGraph):
                return f"{describe_policy(pomdp, rival)}, whatever is seen"
            pair = int((old != new).argmax())
            seen = [*(["..."] if t > _LAST_SEEN else []), *(pomdp.observations[z] for z in histories[pair])]
            change = f"{_verb(pomdp, new[pair])} rather than {_verb(pomdp, old[pair])} at {_times(pomdp, [t], 1)}"
            return f"{change} after {', '.join(seen)}" if seen else change
        kernel = pomdp.dynamics.kernel(t)
        after = np.empty((len(old), *kernel.shape[2:]), dtype=bool)  # [pair, observation, state]
        for action in np.unique(old).tolist():
            after[old == action] = np.tensordot(states[old == action], kernel[action], 1) > 0
        pairs, signals = np.nonzero(after.any(axis=2))
        mine, theirs = own.successors[t][mine[pairs], signals], other.successors[t][theirs[pairs], signals]
        _, first, merged = np.unique(mine * (theirs.max() + 1) + theirs, return_index=True, return_inverse=True)
        states = np.zeros((len(first), len(pomdp.states)), dtype=bool)
        np.logical_or.at(states, merged, after[pairs, signals])
        states, first = states[first.argsort()], np.sort(first)
        histories = np.column_stack([histories[pairs[first]], signals[first]])[:, -_LAST_SEEN:]
        mine, theirs = mine[first], theirs[first]
    return "the designated policy"


def epochs_of_tests(pomdp: POMDP, schedule: Policy) -> list[int]:
    if isinstance(schedule, PolicyGraph):
        return []
    return [t for t, action in enumerate(schedule.indices) if pomdp.idle_action and action != pomdp.idle]


def _verb(pomdp: POMDP, action: int) -> str:
    name = pomdp.actions[action]
    return pomdp.verbs.get(name, f"take {name}")


def _times(pomdp: POMDP, epochs: Sequence[int], most: int) -> str:
    """At most `most` items, each an age or a run such as "50 to 74 every 2"."""
    ages = [float(pomdp.timeline.ages[t]) for t in epochs]
    steps = [later - earlier for earlier, later in itertools.pairwise(epochs)]
    items: list[str] = []
    start = 0
    while start < len(epochs) and len(items) < most:
        length = 2
        while start + length < len(epochs) and steps[start + length - 1] == steps[start]:
            length += 1
        if length < _SHORTEST_RUN:
            items.append(f"{ages[start]:g}")
            start += 1
        else:
            items.append(f"{ages[start]:g} to {ages[start + length - 1]:g} every {ages[start + 1] - ages[start]:g}")
            start += length
    rest = f" and {len(epochs) - start} more" if start < len(epochs) else ""
    return f"{'epoch ' if pomdp.timeline.first_age is None else ''}{', '.join(items)}{rest}"
