"""Policies that act on the current belief, and unrolling them into graphs over the beliefs that they reach."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pomdp_inverse import activity, round_off
from pomdp_inverse.errors import InputError, LimitError, Senseless, located
from pomdp_inverse.process.arrays import Floats, Ints, distinct_rows, position, without_round_off
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.policies import PolicyGraph, action_index
from pomdp_inverse.process.timeline import AGE_ROUNDING, end_of, parse_ages

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

MAX_BELIEFS = 500_000  # over all epochs
_MOST_ENTRIES = 20_000_000  # in one epoch's updated beliefs
_HISTORIES = 10_000  # simulated, to measure an approximation

Chooser = Callable[[int, Floats], Ints]  # from an epoch and beliefs [belief, state] to their actions


class OnTheBelief(ABC):
    """What `Threshold` and `BeliefRule` share."""

    resolution: float | None

    @abstractmethod
    def _check(self, pomdp: POMDP) -> Chooser:
        """Check the rule against a model, and make the function that applies it to many beliefs at once."""

    @abstractmethod
    def _words(self, states: Sequence[str]) -> str: ...

    def _unrolled(self, pomdp: POMDP, belief: Floats) -> PolicyGraph:
        if self.resolution is not None and not 0 < self.resolution < 1:
            raise InputError(f"The resolution is {self.resolution:g}. Give a number between 0 and 1, such as 0.0001.")
        choose = self._check(pomdp)
        graph = _smallest(_grow(choose, pomdp, belief, self.resolution))
        if self.resolution is None or pomdp.dynamics.start_is_seen:  # an MDP's beliefs are too far apart to be merged
            return replace(graph, description=self._words(pomdp.states))
        departures = _count_departures(graph, choose, pomdp.dynamics, belief)
        error = f"it departs from the rule in {departures:,} of {_HISTORIES:,} simulated histories"
        words = f"{self._words(pomdp.states)} (approximated to {self.resolution:g}: {error})"
        return replace(graph, description=words, departure=departures / _HISTORIES)


@dataclass(frozen=True)
class Threshold(OnTheBelief):
    """A policy that acts once a risk is high enough, as in "biopsy above a risk of 10%".

    Args:
        risk: The state or states whose probability is the risk.
        above: By action, the risk above which it is taken. Of those that are passed, the highest counts.
        otherwise: The action below them all, and outside `ages`. By default, the idle one.
        ages: When the rule applies, as in "50-74". By default, always.
        among: The states that the risk is conditional on, such as the living ones. By default, all those in
            which the choice of action can still change a move or a count.
        resolution: Beliefs that agree to within this are merged, where they would be too many to hold. Reports then
            say how often that changes an action. By default the policy is exact.
    """

    risk: str | Sequence[str]
    above: Mapping[str, float]
    otherwise: str | None = None
    ages: str | tuple[float, float] | None = None
    among: Sequence[str] | None = None
    resolution: float | None = None

    def _check(self, pomdp: POMDP) -> Chooser:
        if not isinstance(self.above, Mapping) or isinstance(self.ages, int | float):
            raise InputError('Give `above` by action, as in {"biopsy": 0.1}, and `ages` as in "50-74".')
        at_risk, among = (_marked(names, pomdp.states) for names in (self.risk, self.among or pomdp.states))
        if (at_risk > among).any():
            raise InputError("The states of `risk` must be `among` those that it is conditional on.")
        otherwise = self.otherwise or pomdp.idle_action
        if otherwise is None:
            raise InputError("A threshold needs an action for below it. Give `otherwise`, or the model an idle_action.")
        levels = sorted(self.above.values())
        needs = "`above` needs a different risk from 0 to 1 for each of its actions: 0.1 is 10%."
        if not levels or not all(0 <= level < 1 for level in levels):
            raise InputError(needs)
        ladder = [otherwise, *sorted(self.above, key=self.above.__getitem__)]
        actions, ages = np.array([position(name, pomdp.actions, "action") for name in ladder]), pomdp.timeline.ages
        first, last = parse_ages(self.ages) if isinstance(self.ages, str) else self.ages or (-np.inf, np.inf)
        if len(set(levels)) < len(levels):
            raise Senseless(needs)
        if last < first:
            raise Senseless(f"The ages {first:g}-{last:g} run backwards. Put the smaller first.")
        span = pomdp.timeline._epochs_until(first - AGE_ROUNDING), pomdp.timeline._last_epoch_in(last)
        pomdp.timeline._require_some_of([span], f"The threshold at {first:g}-{last:g}")
        applies = (ages >= first - AGE_ROUNDING) & (ages < end_of(last))

        def choose(epoch: int, beliefs: Floats) -> Ints:
            limits = np.outer(beliefs @ among, levels) * (1 + round_off.SAME)
            return np.asarray(actions[applies[epoch] * ((beliefs @ at_risk)[:, None] > limits).sum(axis=1)])

        return choose

    def _words(self, states: Sequence[str]) -> str:
        steps = ", ".join(f"{action} above {100 * level:g}%" for action, level in self.above.items())
        ages = self.ages if isinstance(self.ages, str | None) else "{:g}-{:g}".format(*self.ages)
        risk = self.risk if isinstance(self.risk, str) else " or ".join(self.risk)
        left_out = " or ".join(state for state in states if state not in (self.among or states))
        details = {" among those not in {}": left_out, ", at {}": ages, ", otherwise {}": self.otherwise}
        return f"{steps} risk of {risk}" + "".join(words.format(what) for words, what in details.items() if what)


@dataclass(frozen=True)
class BeliefRule(OnTheBelief):
    """Any function of the epoch and the belief. A bare function will do too, wherever a policy may stand.

    Args:
        function: Takes the epoch, counted from 0, and the probability of each state. Returns an action's name or index.
        resolution: As in `Threshold`.
    """

    function: Callable[[int, Floats], str | int]
    resolution: float | None = None

    def _check(self, pomdp: POMDP) -> Chooser:
        def choose(epoch: int, beliefs: Floats) -> Ints:
            chosen = [self.function(epoch, belief) for belief in beliefs.copy()]
            with located(f"The policy at {pomdp.timeline.when(epoch)}"):
                return np.array([action_index(action, pomdp.actions) for action in chosen])

        return choose

    def _words(self, states: Sequence[str]) -> str:
        name = getattr(self.function, "__name__", "")
        return f"the rule {name} on the belief" if name.isidentifier() else "a rule on the belief"


def _marked(names: str | Sequence[str], states: Sequence[str]) -> Floats:
    marks = np.zeros(len(states))
    marks[[position(name, states, "state") for name in ([names] if isinstance(names, str) else names)]] = 1
    return marks


def _grow(choose: Chooser, pomdp: POMDP, belief: Floats, resolution: float | None) -> PolicyGraph:
    """A node for each distinct belief. An observation that cannot occur leads where the likeliest one does."""
    dynamics, horizon = pomdp.dynamics, pomdp.horizon
    beliefs, starts = belief[None], None
    chances: Floats = np.ones(1)
    if dynamics.start_is_seen:
        beliefs, chances = np.eye(len(belief))[belief > 0], belief[belief > 0]
        starts = np.asarray(beliefs.argmax(axis=0))
    choices, successors, total = [], [], 0
    for epoch in range(horizon):
        activity.report("Following the policy: epoch {:,} of {:,}", epoch + 1, horizon)
        activity.require_time("following the policy")
        total += len(beliefs)
        if total > MAX_BELIEFS or beliefs.size * len(pomdp.observations) > _MOST_ENTRIES:
            advice = "`resolution`, such as 0.0001, to approximate it" if resolution is None else "coarser `resolution`"
            raise LimitError(
                f"By {pomdp.timeline.when(epoch)} the policy reaches too many beliefs: the limit is {MAX_BELIEFS:,}, "
                f"and fewer with many states. Give it a {advice}, or use fewer epochs."
            )
        choices.append(choose(epoch, beliefs))
        if epoch == horizon - 1:
            break
        joint = dynamics.joint(epoch, beliefs, choices[-1])
        seen = joint.sum(axis=2)
        updated, weights = joint[seen > 0] / seen[seen > 0][:, None], (chances[:, None] * seen)[seen > 0]
        merged = distinct_rows(without_round_off(updated) if resolution is None else np.round(updated / resolution))[1]
        targets = np.zeros(seen.shape, dtype=np.intp)
        targets[seen > 0] = merged
        successors.append(np.where(seen > 0, targets, targets[np.arange(len(seen)), seen.argmax(axis=1)][:, None]))
        weights = np.maximum(weights, 1e-200)  # so that a very unlikely node still has a belief
        chances = np.asarray(np.bincount(merged, weights), dtype=float)
        beliefs = np.column_stack([np.bincount(merged, weights * column) for column in updated.T]) / chances[:, None]
    successors.append(np.zeros((len(choices[-1]), len(pomdp.observations)), dtype=np.intp))
    return PolicyGraph(tuple(choices), tuple(successors), pomdp.actions, pomdp.observations, starts=starts)


def _smallest(graph: PolicyGraph) -> PolicyGraph:
    """The same policy, with the nodes merged that act alike from then on."""
    choices, successors, renumbered = [], [], np.zeros(1, dtype=np.intp)
    for actions, targets in zip(graph.choices[::-1], graph.successors[::-1], strict=True):
        rows = np.column_stack([actions, renumbered[targets]])
        first, renumbered = distinct_rows(rows)
        distinct = rows[first]
        choices.append(distinct[:, 0])
        successors.append(distinct[:, 1:])
    return graph._with_layers(choices[::-1], successors[::-1], renumbered)


def _count_departures(graph: PolicyGraph, choose: Chooser, dynamics: Dynamics, belief: Floats) -> int:
    """In how many seeded histories, each with its exact beliefs, the graph ever acts otherwise than the rule."""
    rng, everyone = np.random.default_rng(0), np.arange(_HISTORIES)
    beliefs, nodes, has_departed = np.tile(belief, (_HISTORIES, 1)), 0 * everyone, np.zeros(_HISTORIES, dtype=bool)
    for epoch in range(len(graph)):
        actions = choose(epoch, beliefs)
        has_departed |= actions != graph.choices[epoch][nodes]
        joint = dynamics.joint(epoch, beliefs, actions)
        cumulative = joint.sum(axis=2).cumsum(axis=1)
        seen = (cumulative > rng.random((_HISTORIES, 1)) * cumulative[:, -1:]).argmax(axis=1)
        beliefs = joint[everyone, seen] / joint[everyone, seen].sum(axis=1, keepdims=True)
        nodes = graph.successors[epoch][nodes, seen]
    return int(has_departed.sum())
