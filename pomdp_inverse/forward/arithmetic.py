"""The choice between the exact expectation and the dissertation's arithmetics."""

from collections.abc import Callable

import numpy as np

from pomdp_inverse.errors import unknown_name
from pomdp_inverse.forward import buch
from pomdp_inverse.forward.product import schedule_counts
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.schedules import Schedule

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


def policy_counts(pomdp: POMDP, belief: Floats, policies: list[Schedule], arithmetic: str = EXACT) -> Floats:
    """Expected discounted counts as [policy, term, epoch]."""
    rows = np.array([policy.indices for policy in policies], dtype=np.intp).reshape(-1, pomdp.horizon)
    return counter(arithmetic)(pomdp, belief, rows) if policies else np.zeros((0, *pomdp.rewards.shape))
