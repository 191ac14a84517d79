"""A closed-loop policy as a clinician would read it: what comes next after each of the commonest histories."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pomdp_inverse.errors import LIMITS
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.policies import PolicyGraph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.rules import in_time, name_of_action

_COMMONEST, _MOST_HISTORIES = 16, 22  # those beyond the commonest each show another result
_MOST_STEPS, _MOST_ENDLESS_STEPS = 1_000, 100  # repeats included
_FADING = 0.9
_RESULTS_SHOWN = 3


@dataclass(eq=False)
class History:
    """Some results, and the policy's next step after them. A step is a test, or an epoch in which something is seen."""

    results: tuple[tuple[int, int], ...]  # each an epoch and an observation
    share: float  # of the cohort: those who have these results, and for whom the choice still matters
    epoch: int | None  # of the next step; None if there is no more
    action: int
    node: int
    mass: Floats
    repeats: list["History"] = field(default_factory=list)  # those that go on with the same result and the same step
    may_go_on: bool = False  # past the last of those

    def __lt__(self, other: "History") -> bool:
        """For a heap that gives the commonest first, with a preference for short ones."""
        return self.share * _FADING ** len(self.results) > other.share * _FADING ** len(other.results)

    @property
    def _pattern(self) -> tuple[int, int, int] | None:
        """The last result, the wait after it and the next action."""
        if not self.results or self.epoch is None:
            return None
        return self.results[-1][1], self.epoch - self.results[-1][0], self.action

    def next_step(self, pomdp: POMDP) -> str:
        """Such as "scan after 2 years, at age 67"."""
        if self.epoch is None:
            return "no more tests" if pomdp.idle_action else "the end"
        wait = f" after {in_time(self.epoch - self.results[-1][0], pomdp)}," if self.results else ""
        words = f"{name_of_action(self.action, pomdp)}{wait} at {pomdp.timeline.when(self.epoch)}"
        if not self.repeats:
            return words
        seen, last = pomdp.observations[self.results[-1][1]], self.repeats[-1].epoch or 0
        until = f" to {pomdp.timeline._age_at(last):g}" + " or beyond" * self.may_go_on
        return f"{words}, and so on{until} while {seen}"


def commonest_histories(pomdp: POMDP, belief: Floats, graph: PolicyGraph) -> list[History]:
    """A tree of histories, with each one followed by those that continue it."""
    matters = pomdp._choice_matters()
    waiting, found = [_until_a_step(pomdp, graph, matters, (), 0, 0, belief * matters)], list[History]()
    rows: dict[tuple[tuple[int, int], ...], History] = {}  # the one that stands for each history
    while waiting and len(rows) < (_MOST_ENDLESS_STEPS if pomdp.timeline.is_endless else _MOST_STEPS):
        history = heapq.heappop(waiting)
        earlier = rows.get(history.results[:-1])
        if earlier is not None and history._pattern is not None and history._pattern == earlier._pattern:
            rows[history.results] = earlier
            earlier.repeats.append(history)
        elif len(found) < _COMMONEST or (len(found) < _MOST_HISTORIES and _has_a_new_result(history, found)):
            rows[history.results] = history
            found.append(history)
        else:
            continue
        if (t := history.epoch) is not None and t + 1 < _last(pomdp):
            for seen, mass in _outcomes(pomdp, matters, t, history.action, history.mass):
                results, node = (*history.results, (t, seen)), graph._layer(t)[1][history.node, seen]
                heapq.heappush(waiting, _until_a_step(pomdp, graph, matters, results, t + 1, node, mass))
    for history in waiting:
        rows[history.results[:-1]].may_go_on |= history._pattern == rows[history.results[:-1]]._pattern
    return sorted(found, key=lambda history: history.results)


def _last(pomdp: POMDP) -> int:
    return LIMITS["epochs"] if pomdp.timeline.is_endless else pomdp.horizon


def _has_a_new_result(history: History, found: list[History]) -> bool:
    return all(other.results[-1][1] != history.results[-1][1] for other in found if other.results)


def _outcomes(pomdp: POMDP, matters: Bools, t: int, action: int, mass: Floats) -> Iterator[tuple[int, Floats]]:
    joint = pomdp.dynamics.joint(t, mass[None], np.array([action]))[0] * matters
    return ((seen, joint[seen]) for seen in np.flatnonzero(joint.any(axis=1)).tolist())


def _until_a_step(
    pomdp: POMDP,
    graph: PolicyGraph,
    matters: Bools,
    results: tuple[tuple[int, int], ...],
    first: int,
    node: int,
    mass: Floats,
) -> History:
    share, waited_in = float(mass.sum()), set[int]()
    for t in range(first, _last(pomdp)):
        action = int(graph._layer(t)[0][node])
        outcomes = list(_outcomes(pomdp, matters, t, action, mass))
        if pomdp.actions[action] != pomdp.idle_action or len(outcomes) > 1:
            return History(results, share, t, action, node, mass)
        if not outcomes or (graph.is_endless and node in waited_in):
            break
        waited_in.add(node)
        node, mass = graph._layer(t)[1][node, outcomes[0][0]], outcomes[0][1]
    return History(results, share, None, pomdp.idle, node, mass)


def histories_frame(pomdp: POMDP, histories: list[History]) -> pd.DataFrame:
    def in_words(history: History) -> str:
        results = []
        for seen, same in itertools.groupby(history.results, key=lambda result: result[1]):
            ages = [f"{pomdp.timeline._age_at(t):g}" for t, _ in same]
            when = f"at {' and '.join(ages)}" if len(ages) < 3 else f"{len(ages)} times from {ages[0]} to {ages[-1]}"
            results.append(f"{pomdp.observations[seen]} {when}")
        return ", ".join([*["..."] * (len(results) > _RESULTS_SHOWN), *results[-_RESULTS_SHOWN:]]) or "none yet"

    rows = [(in_words(history), history.share, history.next_step(pomdp)) for history in histories]
    return pd.DataFrame(rows, columns=["results so far", "share", "next"])
