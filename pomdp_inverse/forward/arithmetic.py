"""The choice between the exact expectation and the dissertation's arithmetics."""

from collections.abc import Callable, Sequence

import numpy as np

from pomdp_inverse.errors import InputError, unknown_name
from pomdp_inverse.forward import buch
from pomdp_inverse.forward.graphs import graph_counts
from pomdp_inverse.forward.product import schedule_counts
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.controllers import Policy, PolicyGraph
from pomdp_inverse.process.pomdp import POMDP

EXACT = "exact"
Counter = Callable[[POMDP, Floats, Ints], Floats]
_COUNTERS: dict[str, Counter] = {
    EXACT: schedule_counts,
    "buch-recursion": buch.recursion_counts,
    "buch-example": buch.example_counts,
}


def counter(arithmetic: str) -> Counter:
    """The function that gives schedules' counts [schedule, term, epoch] in an arithmetic."""
    if arithmetic not in _COUNTERS:
        raise unknown_name("arithmetic", arithmetic, _COUNTERS)
    return _COUNTERS[arithmetic]


def require_exact(arithmetic: str, what: str) -> None:
    if counter(arithmetic) is not schedule_counts:
        raise InputError(f"{what} the exact arithmetic, not {arithmetic}.")


def policy_counts(pomdp: POMDP, belief: Floats, policies: Sequence[Policy], arithmetic: str = EXACT) -> Floats:
    """Expected discounted counts as [policy, term, epoch]."""
    schedules = {row: policy.indices for row, policy in enumerate(policies) if not isinstance(policy, PolicyGraph)}
    batch = counter(arithmetic)(pomdp, belief, np.array(list(schedules.values()))) if schedules else 0.0
    counts = np.empty((len(policies), *pomdp.rewards.shape))
    counts[list(schedules)] = batch
    for row, policy in enumerate(policies):
        if isinstance(policy, PolicyGraph):
            require_exact(arithmetic, "A policy that depends on the observations needs")
            counts[row] = graph_counts(pomdp, belief, policy)
    return counts
