"""Policies that act on the current belief, and laying them out as graphs over the beliefs that they reach."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pomdp_inverse import activity, round_off
from pomdp_inverse.errors import InputError, LimitError, Senseless, check_array, located
from pomdp_inverse.process.arrays import Floats, Ints, action_index, distinct_rows, position, sum_by, without_round_off
from pomdp_inverse.process.dynamics import Dynamics
from pomdp_inverse.process.policies import PolicyGraph, epochs_to_lay_out
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.timeline import AGE_ROUNDING, end_of, parse_ages

if TYPE_CHECKING:
    from pomdp_inverse.process.pomdp import POMDP

MAX_BELIEFS = 500_000  # over all epochs
_MOST_ENTRIES = 20_000_000  # in one epoch's updated beliefs
_HISTORIES = 10_000  # simulated, to measure an approximation
_SIMULATED_EPOCHS = 500  # of an infinite horizon
_NEGLIGIBLE = 1e-18  # a discounted probability that is lost in the round-off of any value
_NOTHING = 1e-40  # of a belief; without such a floor, one that only fades would never come back to itself

Chooser = Callable[[int, Floats], Ints]  # from an epoch and beliefs [belief, state] to their actions


class TooManyBeliefs(LimitError):
    """Its advice is about `resolution`, which a policy from a file does not have."""


class OnTheBelief(ABC):
    """What `Threshold` and `BeliefRule` share."""

    resolution: float | None

    @property
    def _ends(self) -> bool:
        """Whether it takes one action for good after its `_last_epoch`."""
        return False

    @abstractmethod
    def _check(self, pomdp: POMDP) -> Chooser:
        """Check the rule against a model, and make the function that applies it to many beliefs at once."""

    @abstractmethod
    def _words(self, pomdp: POMDP) -> str: ...

    def _last_epoch(self, pomdp: POMDP) -> float:
        """The last epoch at which it heeds the time, as far as that is known; or -1."""
        return -1

    def _unrolled(self, pomdp: POMDP, belief: Floats) -> PolicyGraph | Table:
        if self.resolution is not None and not 0 < self.resolution < 1:
            raise InputError(f"The resolution is {self.resolution:g}. Give a number between 0 and 1, such as 0.0001.")
        choose, words, last = self._check(pomdp), self._words(pomdp), self._last_epoch(pomdp)
        if pomdp.fully_observed:
            return _in_each_state(choose, pomdp, words, last)
        if pomdp.timeline.is_endless:
            settles = 0 if last < 0 else epochs_to_lay_out(pomdp, last) - 1
            graph = _fold(choose, pomdp, belief, self.resolution, settles, self._ends)._smallest()
        else:
            graph = _grow(choose, pomdp, belief, self.resolution, last if self._ends else np.inf)._smallest()
        if self.resolution is None:
            return replace(graph, description=words)
        departures = _count_departures(graph, choose, pomdp.dynamics, belief)
        error = f"it departs from the rule in {departures:,} of {_HISTORIES:,} simulated histories"
        words = f"{words} (approximated to {self.resolution:g}: {error})"
        return replace(graph, description=words, departure=departures / _HISTORIES)


@dataclass(frozen=True)
class Threshold(OnTheBelief):
    """A policy that acts once a risk is high enough, as in "biopsy above a risk of 10%".

    Args:
        risk: The state, states or set of states whose probability is the risk.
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

    @property
    def _span(self) -> tuple[float, float]:
        return parse_ages(self.ages) if isinstance(self.ages, str) else self.ages or (-np.inf, np.inf)

    @property
    def _ends(self) -> bool:
        return bool(np.isfinite(self._span[1]))

    def _last_epoch(self, pomdp: POMDP) -> float:
        return max((pomdp.timeline._last_epoch_in(age) for age in self._span if np.isfinite(age)), default=-1)

    def _check(self, pomdp: POMDP) -> Chooser:
        if not isinstance(self.above, Mapping) or isinstance(self.ages, int | float):
            raise InputError('Give `above` by action, as in {"biopsy": 0.1}, and `ages` as in "50-74".')
        at_risk, among = (1.0 * pomdp.states_in(names) for names in (self.risk, self.among or pomdp.stated_states))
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
        actions, (first, last) = np.array([position(name, pomdp.actions, "action") for name in ladder]), self._span
        if len(set(levels)) < len(levels):
            raise Senseless(needs)
        if last < first:
            raise Senseless(f"The ages {first:g}-{last:g} run backwards. Put the smaller first.")
        span = pomdp.timeline._epochs_until(first - AGE_ROUNDING), pomdp.timeline._last_epoch_in(last)
        pomdp.timeline._require_some_of([span], f"The threshold at {first:g}-{last:g}")

        def choose(epoch: int, beliefs: Floats) -> Ints:
            applies = first - AGE_ROUNDING <= pomdp.timeline._age_at(epoch) < end_of(last)
            limits = np.outer(beliefs @ among, levels) * (1 + round_off.SAME)
            return np.asarray(actions[applies * ((beliefs @ at_risk)[:, None] > limits).sum(axis=1)])

        return choose

    def _words(self, pomdp: POMDP) -> str:
        steps = ", ".join(f"{action} above {100 * level:g}%" for action, level in self.above.items())
        ages = self.ages if isinstance(self.ages, str | None) else "{:g}-{:g}".format(*self.ages)
        risk = self.risk if isinstance(self.risk, str) else " or ".join(self.risk)
        states = pomdp.stated_states
        counted = pomdp.by_stated_state(pomdp.states_in(self.among or states).astype(float))
        left_out = " or ".join(itertools.compress(states, counted == 0))
        details = {" among those not in {}": left_out, ", at {}": ages, ", otherwise {}": self.otherwise}
        return f"{steps} risk of {risk}" + "".join(words.format(what) for words, what in details.items() if what)


@dataclass(frozen=True)
class BeliefRule(OnTheBelief):
    """Any function of the epoch and the belief. A bare function will do too, wherever a policy may stand.

    Args:
        function: Takes the epoch, counted from 0, and the probability of each state. Returns an action's name or index.
            Over an infinite horizon it must not use the epoch.
        resolution: As in `Threshold`.
    """

    function: Callable[[int, Floats], str | int]
    resolution: float | None = None

    def _check(self, pomdp: POMDP) -> Chooser:
        def choose(epoch: int, beliefs: Floats) -> Ints:
            given: Any = _AnyEpoch() if pomdp.timeline.is_endless else epoch
            chosen = [self.function(given, belief) for belief in beliefs.copy()]
            with located(f"The policy at {pomdp.timeline.when(epoch)}"):
                return np.array([action_index(action, pomdp.actions) for action in chosen])

        return choose

    def _words(self, pomdp: POMDP) -> str:
        name = getattr(self.function, "__name__", "")
        return f"the rule {name} on the belief" if name.isidentifier() else "a rule on the belief"


class _AnyEpoch:
    """Stands for the epoch over an infinite horizon, where no number of calls could show how a function uses it."""

    def _refuse(self, *_: object) -> Any:
        raise InputError(
            "Over an infinite horizon, a function of the belief must not use the epoch. Give the model a finite "
            "horizon, or write a controller."
        )

    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __hash__ = __index__ = __float__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __divmod__ = __and__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __array__ = _refuse


def _in_each_state(choose: Chooser, pomdp: POMDP, words: str, last_epoch: float) -> Table:
    """In an MDP the belief is always one state."""
    n_states = len(pomdp.states)
    if pomdp.timeline.is_endless and last_epoch >= 0:
        raise InputError("Over an infinite horizon, the policy of an MDP cannot depend on the age. Leave out `ages`.")
    check_array("A belief for each state", (n_states, n_states), "Give the policy as a `Table`.")
    return Table._of(np.array([choose(epoch, np.eye(n_states)) for epoch in range(pomdp.horizon)]), pomdp, words)


def _grow(choose: Chooser, pomdp: POMDP, belief: Floats, resolution: float | None, last: float) -> PolicyGraph:
    """A node for each epoch and distinct belief; but only one after the `last` epoch at which the belief matters."""
    beliefs, choices, successors, total = belief[None], [], [], 0
    chances: Floats = np.ones(1)
    for epoch in range(pomdp.horizon):
        total += len(beliefs)
        _require_room(pomdp, epoch, total, beliefs, resolution)
        choices.append(choose(epoch, beliefs))
        if epoch < pomdp.horizon - 1:
            beliefs, chances, targets = _updated(pomdp, epoch, beliefs, chances, choices[-1], resolution)
            beliefs, chances = (beliefs, chances) if epoch < last else (beliefs[:1], chances[:1])
            successors.append(targets * (epoch < last))
    successors.append(np.zeros((len(choices[-1]), len(pomdp.observations)), dtype=np.intp))
    return PolicyGraph(tuple(choices), tuple(successors), pomdp.actions, pomdp.observations)


def _fold(
    choose: Chooser, pomdp: POMDP, belief: Floats, resolution: float | None, settles: int, ends: bool
) -> PolicyGraph:
    """A controller with a node for each distinct belief. Before the epoch at which the rule `settles`, also by epoch.

    From then on it needs only one node, if it `ends` there. Otherwise new beliefs may never run out. Once their
    discounted probability is lost in round-off, a node stands for them.
    """
    beliefs, choices, successors = belief[None], [], []
    chances: Floats = np.ones(1)
    nodes = {(0, _keys(beliefs, resolution).tobytes()): 0}
    for epoch in itertools.count():
        _require_room(pomdp, epoch, len(nodes), beliefs, resolution)
        choices.append(choose(epoch, beliefs))
        parents = np.arange(len(nodes) - len(beliefs), len(nodes))
        beliefs, chances, targets = _updated(pomdp, epoch, beliefs, chances, choices[-1], resolution)
        beliefs[beliefs < _NOTHING], chances = 0, chances * (beliefs @ pomdp._carried)
        numbers, new = np.full(len(beliefs), -1), []
        for place, row in enumerate(_keys(beliefs, resolution)):
            key = min(epoch + 1, settles), b"" if ends and epoch + 1 >= settles else row.tobytes()
            if key not in nodes and chances[place] > _NEGLIGIBLE:
                nodes[key] = len(nodes)
                new.append(place)
            numbers[place] = nodes.get(key, -1)
        successors.append(np.where(numbers[targets] < 0, parents[:, None], numbers[targets]))
        beliefs, chances = beliefs[new], chances[new]
        if not new:
            break
    layer = (np.concatenate(choices),), (np.concatenate(successors),)
    return PolicyGraph(*layer, pomdp.actions, pomdp.observations, is_endless=True)


def _require_room(pomdp: POMDP, epoch: int, total: int, beliefs: Floats, resolution: float | None) -> None:
    activity.report("Following the policy: {:,} beliefs by {}", total, pomdp.timeline.when(epoch))
    activity.require_time("following the policy")
    held = total * len(pomdp.states) if pomdp.timeline.is_endless else 0
    if total > MAX_BELIEFS or max(beliefs.size * len(pomdp.observations), held) > _MOST_ENTRIES:
        advice = "`resolution`, such as 0.0001, to approximate it" if resolution is None else "coarser `resolution`"
        raise TooManyBeliefs(
            f"By {pomdp.timeline.when(epoch)} the policy reaches too many beliefs: the limit is {MAX_BELIEFS:,}, "
            f"and fewer with many states. Give it a {advice}, or use fewer epochs."
        )


def _keys(beliefs: Floats, resolution: float | None) -> Floats:
    """Beliefs that are merged have the same row."""
    return without_round_off(beliefs) if resolution is None else np.round(beliefs / resolution)


def _updated(
    pomdp: POMDP, epoch: int, beliefs: Floats, chances: Floats, actions: Ints, resolution: float | None
) -> tuple[Floats, Floats, Ints]:
    """The next epoch's distinct beliefs, their probabilities, and which follows each [belief, observation].

    An observation that cannot occur leads where the likeliest one does.
    """
    joint = pomdp.dynamics.joint(epoch, beliefs, actions)
    seen = joint.sum(axis=2)
    updated, weights = joint[seen > 0] / seen[seen > 0][:, None], (chances[:, None] * seen)[seen > 0]
    first, merged = distinct_rows(_keys(updated, resolution))
    targets = np.zeros(seen.shape, dtype=np.intp)
    targets[seen > 0] = merged
    targets = np.where(seen > 0, targets, targets[np.arange(len(seen)), seen.argmax(axis=1)][:, None])
    weights = np.maximum(weights, 1e-200)  # so that a very unlikely node still has a belief
    chances = np.asarray(np.bincount(merged, weights), dtype=float)
    if resolution is None:
        return updated[first], chances, targets
    return sum_by(merged, weights[:, None] * updated, len(first)) / chances[:, None], chances, targets


def _count_departures(graph: PolicyGraph, choose: Chooser, dynamics: Dynamics, belief: Floats) -> int:
    """In how many seeded histories, each with its exact beliefs, the graph ever acts otherwise than the rule."""
    rng, everyone = np.random.default_rng(0), np.arange(_HISTORIES)
    beliefs, nodes, has_departed = np.tile(belief, (_HISTORIES, 1)), 0 * everyone, np.zeros(_HISTORIES, dtype=bool)
    for epoch in range(_SIMULATED_EPOCHS if graph.is_endless else len(graph)):
        actions, (choices, successors) = choose(epoch, beliefs), graph._layer(epoch)
        has_departed |= actions != choices[nodes]
        joint = dynamics.joint(epoch, beliefs, actions)
        cumulative = joint.sum(axis=2).cumsum(axis=1)
        seen = (cumulative > rng.random((_HISTORIES, 1)) * cumulative[:, -1:]).argmax(axis=1)
        beliefs = joint[everyone, seen] / joint[everyone, seen].sum(axis=1, keepdims=True)
        nodes = successors[nodes, seen]
    return int(has_departed.sum())
