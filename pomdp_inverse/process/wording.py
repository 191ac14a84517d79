"""Schedules in the words that people use for them."""

import itertools
from collections.abc import Sequence

import numpy as np

from pomdp_inverse.process.arrays import Bools
from pomdp_inverse.process.controllers import Policy, PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP

_MOST_TIMES_LISTED = 8
_SHORTEST_RUN = 5
_LAST_SEEN = 4
_Pairs = dict[tuple[int, int], tuple[tuple[str, ...], Bools]]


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
    # Each pair of nodes keeps the first history that reaches it, and the states that it allows.
    pairs: _Pairs = {(0, 0): ((), np.ones(len(pomdp.states), dtype=bool))}
    for t in range(pomdp.horizon):
        following: _Pairs = {}
        for (mine, theirs), (history, states) in pairs.items():
            old, new = int(own.choices[t][mine]), int(other.choices[t][theirs])
            if old != new:
                seen = (
                    f" after {'..., ' * (len(history) > _LAST_SEEN)}{', '.join(history[-_LAST_SEEN:])}"
                    if history
                    else ""
                )
                change = f"{_verb(pomdp, new)} rather than {_verb(pomdp, old)} at {_times(pomdp, [t], 1)}{seen}"
                return (
                    change if isinstance(rival, PolicyGraph) else f"{describe_policy(pomdp, rival)}, whatever is seen"
                )
            for z, after in enumerate(pomdp.dynamics.kernel(t)[old][states].any(axis=0)):
                if after.any():
                    pair = int(own.successors[t][mine, z]), int(other.successors[t][theirs, z])
                    first, allowed = following.get(pair, ((*history, pomdp.observations[z]), after))
                    following[pair] = first, allowed | after
        pairs = following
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
