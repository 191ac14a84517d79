"""The forward questions: what is a policy worth, and which one is best?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pomdp_inverse.activity import deadline_after
from pomdp_inverse.errors import InputError
from pomdp_inverse.formats.policy_files import policy_to_dict
from pomdp_inverse.forward.adaptive import best_policy
from pomdp_inverse.forward.arithmetic import EXACT, counter, policy_counts, require_exact
from pomdp_inverse.forward.endless import as_controller, tail
from pomdp_inverse.forward.enumeration import all_schedules, as_schedule, count_schedules, count_tests
from pomdp_inverse.forward.product import all_values
from pomdp_inverse.forward.search import MAX_LABELS, MAX_WORK, search_schedules, visible_bounds
from pomdp_inverse.forward.trace import cohort_trace
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.controllers import Controller, Policy, PolicyGraph, as_graph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.wording import describe_policy, in_words
from pomdp_inverse.solvers.hull import Budget

ENUMERATE_UP_TO = 2**14  # past this many schedules the search is quicker
_HEADROOM = 4  # a search adds up differences of values
_TIE = 1e-13  # of the largest value: what a test must gain to be preferred to none


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A policy with its expected value, from `evaluate` or `optimize`.

    Attributes:
        pomdp: The model.
        policy: The policy, as a `Schedule` or a `PolicyGraph`. For a rule on the belief, it is that from the first.
        value: Its expected total discounted reward or cost, averaged over `beliefs`. NaN if a term has no known value.
        expected: Each term's expected discounted count, averaged over `beliefs`.
        beliefs: The start beliefs, by label.
        arithmetic: How the expectations were computed.
        status: From `optimize`, "optimal" if `value` meets `bound`, and otherwise "unverified". None from `evaluate`.
        bound: From `optimize`, a value that no policy of the kind searched can beat. None from `evaluate`.
        controller: From `optimize` over an infinite horizon, the policy as a `Controller`, if a small one is as good.
    """

    pomdp: POMDP
    policy: Policy
    value: float
    expected: Mapping[str, float]
    beliefs: Mapping[str, Floats]
    arithmetic: str
    status: str | None = None
    bound: float | None = None
    controller: Controller | None = None
    _policies: Sequence[Policy] = field(default=())  # one for each belief

    @property
    def description(self) -> str:
        """The policy in words, such as "screen at 50, 52, 54"."""
        return describe_policy(self.pomdp, self.policy)

    @property
    def notes(self) -> list[str]:
        """What a reader should know: what was set in the model, how its tables were read, and any missing value."""
        unvalued = self.pomdp.unvalued
        missing = (
            f"There is no value, since {in_words(unvalued)} {'has' if len(unvalued) == 1 else 'have'} no known value."
        )
        return [*([missing] if unvalued else []), *self.pomdp.notes]

    @cached_property
    def undiscounted(self) -> "Evaluation":
        """The same policy's value and counts with no discounting. Over an infinite horizon they are NaN."""
        if self.pomdp.discount == 1:
            return self
        if self.pomdp.timeline.is_endless:
            return replace(self, value=np.nan, expected=dict.fromkeys(self.expected, np.nan))
        plain = replace(self.pomdp, discount=1.0)
        return _evaluated(plain, self._policies, self.beliefs, self.arithmetic)

    @property
    def trace(self) -> pd.DataFrame:
        """The share of a cohort in each state, at each epoch's start and at the horizon's end. It is always exact."""
        pairs = zip(self.beliefs.values(), self._policies, strict=True)
        first, *others = (cohort_trace(self.pomdp, belief, policy) for belief, policy in pairs)
        return sum(others, first) / len(self.beliefs)

    def to_dict(self) -> dict[str, Any]:
        """The evaluation as plain data that can be written as JSON."""
        searched: dict[str, Any] = {"status": self.status, "bound": self.bound} if self.status else {}
        is_endless = self.pomdp.timeline.is_endless
        if self.controller is not None:
            searched["controller"] = {
                name: {"action": a, "next": dict(n)} for name, (a, n) in self.controller.nodes.items()
            }
        return {
            **searched,
            "value": None if self.pomdp.unvalued else self.value,
            "expected": dict(self.expected),
            "value_undiscounted": None if is_endless or self.pomdp.unvalued else self.undiscounted.value,
            "expected_undiscounted": None if is_endless else dict(self.undiscounted.expected),
            "schedule": None if isinstance(self.policy, PolicyGraph) else str(self.policy),
            **({"policy": policy_to_dict(self.policy, self.pomdp)} if isinstance(self.policy, PolicyGraph) else {}),
            "description": self.description,
            "ages": self.pomdp.timeline.ages.tolist(),
            "trace": self.trace.to_dict("list"),
            **self._inputs(),
            "notes": self.notes,
        }

    def _inputs(self) -> dict[str, Any]:
        return {
            "model": self.pomdp.name,
            "parameters": self.pomdp.parameters,
            "discount": self.pomdp.discount,
            "arithmetic": self.arithmetic,
            "beliefs": {
                label: dict(zip(self.pomdp.states, belief.tolist(), strict=True))
                for label, belief in self.beliefs.items()
            },
        }

    def __repr__(self) -> str:
        notes = "".join(f", {note}" for note in (self.status, self.arithmetic) if note not in (None, EXACT))
        return f"<Evaluation: {self.description}; value {self.value:.10g}{notes}>"


def evaluate(pomdp: POMDP, policy: PolicyLike, belief: BeliefsLike = None, *, arithmetic: str = EXACT) -> Evaluation:
    """Compute a policy's expected value under the model's known rewards.

    Where a term has no known value, there are the counts alone, and the value is NaN.

    Args:
        pomdp: The model.
        policy: The policy, in any form that `POMDP.policy` takes.
        belief: One or more start beliefs, in any form that `POMDP.beliefs` takes; the model's by default.
        arithmetic: "exact" for the true expectation. "buch-recursion" and "buch-example" reproduce the tables of Buch's
            dissertation, and take only schedules.

    Returns:
        The value and each term's expected count, averaged over the beliefs.

    Raises:
        InputError: The policy, a belief or the arithmetic does not fit the model, or the value overflows.
    """
    beliefs = pomdp.beliefs(belief)
    if pomdp.follows_the_belief(policy):
        return _evaluated(pomdp, [pomdp.policy(policy, vector) for vector in beliefs.values()], beliefs, arithmetic)
    return _evaluated(pomdp, [pomdp.policy(policy)] * len(beliefs), beliefs, arithmetic)


def _evaluated(pomdp: POMDP, policies: Sequence[Policy], beliefs: Mapping[str, Floats], arithmetic: str) -> Evaluation:
    pairs = zip(beliefs.values(), policies, strict=True)
    counts = np.mean([policy_counts(pomdp, belief, [policy], arithmetic)[0] for belief, policy in pairs], axis=0)
    expected = dict(zip(pomdp.term_names, counts.sum(axis=1).tolist(), strict=True))
    with np.errstate(over="ignore", invalid="ignore"):
        value = float((counts * pomdp.rewards).sum())
    _refuse_overflow([value, *expected.values()])
    value = np.nan if pomdp.unvalued else value
    return Evaluation(pomdp, policies[0], value, expected, beliefs, arithmetic, _policies=policies)


def optimize(
    pomdp: POMDP,
    belief: BeliefsLike = None,
    *,
    adaptive: bool | None = None,
    arithmetic: str = EXACT,
    max_labels: int = MAX_LABELS,
    time_limit: float | None = None,
) -> Evaluation:
    """Find the best policy under the model's known rewards.

    Ties go to the policy that takes the idle action more often.

    Args:
        pomdp: The model.
        belief: One or more start beliefs, as in `POMDP.beliefs`; the model's by default. With several, one policy is
            chosen for its mean value over them.
        adaptive: Whether to search all policies that depend on the observations, rather than only the schedules.
            By default, only over an infinite horizon.
        arithmetic: "exact" for the true expectation. "buch-recursion" and "buch-example" reproduce the tables of Buch's
            dissertation, and take only schedules.
        max_labels: How many partial schedules the search keeps per epoch before it starts to approximate. It applies
            only where there are too many schedules to enumerate.
        time_limit: The seconds after which a search approximates in order to finish; no limit by default.

    Returns:
        The best policy found. If a limit prevented a proof, its status is "unverified", and the optimum lies between
        its `value` and its `bound`.

    Raises:
        InputError: A term has no known value, a belief or the arithmetic does not fit, the time limit is not positive,
            or the values overflow.
    """
    if max_labels < 1:
        raise InputError(f"`max_labels` is {max_labels}. Give at least 1.")
    pomdp.require_values()
    adaptive = pomdp.timeline.is_endless if adaptive is None else adaptive
    count, deadline = counter(arithmetic), deadline_after(time_limit)
    beliefs = list(pomdp.beliefs(belief).values())
    mean_belief = np.mean(beliefs, axis=0)
    scale, shortfall = value_scale(pomdp, mean_belief, pomdp.rewards) or 1.0, 0.0
    costs = pomdp.stage_costs(pomdp.rewards)
    # Vectors prune far faster while absorbing states cost the same under every policy.
    nudge = _TIE * scale * (pomdp.discount ** np.arange(pomdp.horizon) if pomdp.timeline.is_endless else np.ones(1))
    costs[:, np.arange(len(pomdp.actions)) != pomdp.idle] += nudge[:, None, None] * ~(
        pomdp.dynamics.absorbing & adaptive
    )
    best: Policy
    if adaptive:
        require_exact(arithmetic, "Belief-dependent policies need")
        reacting = best_policy(pomdp, mean_belief, costs, tolerance=1e-10 * scale, deadline=deadline)
        best, shortfall = reacting.policy, reacting.cost - reacting.bound
    elif arithmetic == EXACT and count_schedules(pomdp) > ENUMERATE_UP_TO:
        found = search_schedules(
            pomdp, mean_belief, costs, tolerance=_TIE * scale, max_labels=max_labels, budget=Budget(MAX_WORK, deadline)
        )
        assert found.schedule is not None  # nothing is excluded
        best, shortfall = as_schedule(pomdp, found.schedule), found.cost - found.bound
    else:
        schedules = all_schedules(pomdp)
        if arithmetic == EXACT:
            values = all_values(pomdp, mean_belief, pomdp.rewards[None])[0]
        else:
            values = np.mean([np.tensordot(count(pomdp, b, schedules), pomdp.rewards) for b in beliefs], axis=0)
        best = as_schedule(pomdp, schedules[best_of(pomdp, schedules, values, scale)])
    result = evaluate(pomdp, best, belief, arithmetic=arithmetic)
    shortfall += tail(pomdp, pomdp.rewards)
    bound = result.value - pomdp.sign * shortfall
    if pomdp.timeline.is_endless and (controller := as_controller(pomdp, as_graph(best, pomdp.observations))):
        folded = evaluate(pomdp, controller, belief)
        if pomdp.sign * (folded.value - result.value) <= 1e-9 * scale:
            result, shortfall = replace(folded, controller=controller), pomdp.sign * (folded.value - bound)
    return replace(result, status="optimal" if shortfall <= 1e-8 * scale else "unverified", bound=bound)


def best_of(pomdp: POMDP, schedules: Ints, values: Floats, scale: float) -> Ints:
    """The index of the best schedule along the last axis of `values`. Ties go to fewer tests."""
    _refuse_overflow([values.min(), values.max(), scale])
    return np.asarray((pomdp.sign * values + _TIE * scale * count_tests(pomdp, schedules)).argmin(axis=-1))


def checked_sizes(pomdp: POMDP, rewards: Floats) -> Floats:
    """The rewards' sizes [epoch, action, state]. Raises InputError where some policy's value could overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = pomdp.stage_sizes(rewards)
        _refuse_overflow([_HEADROOM * sum(epoch.max() for epoch in sizes)])
    return sizes


def _refuse_overflow(numbers: Sequence[float]) -> None:
    if not np.isfinite(numbers).all():
        raise InputError(
            "The values overflow: they reach about 1e308, the largest number that can be held. Give the rewards and "
            "their bounds in larger units."
        )


def value_scale(pomdp: POMDP, beliefs: Floats, rewards: Floats) -> float:
    """A bound on any policy's absolute value, at any of `beliefs`, under rewards no larger in size than `rewards`."""
    is_bounded = np.isfinite(rewards).all()  # an infinite bound is no overflow
    sizes = checked_sizes(pomdp, rewards) if is_bounded else pomdp.stage_sizes(rewards)
    return float(np.max(beliefs @ visible_bounds(pomdp, sizes)[1][0]))
