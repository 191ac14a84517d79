"""The forward questions: what is a policy worth, and which one is best?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT, counter, policy_counts
from pomdp_inverse.forward.enumeration import all_schedules, as_schedule, count_schedules, count_tests
from pomdp_inverse.forward.product import all_values
from pomdp_inverse.forward.search import MAX_LABELS, search_schedules, visible_bounds
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.pomdp import POMDP, BeliefsLike, ScheduleLike
from pomdp_inverse.process.schedules import Schedule
from pomdp_inverse.process.wording import describe_schedule

ENUMERATE_UP_TO = 2**14  # past this many schedules the search is quicker
_TIE = 1e-13  # of the largest value: what a test must gain to be preferred to none


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A policy's value and each term's expected (discounted) count, as means over `beliefs`.

    From `optimize`, `bound` is a value that no policy beats. The status is `optimal` where the two meet.
    """

    pomdp: POMDP
    policy: Schedule
    value: float
    expected: Mapping[str, float]
    beliefs: Mapping[str, Floats]
    arithmetic: str
    status: str | None = None
    bound: float | None = None

    @property
    def description(self) -> str:
        return describe_schedule(self.pomdp, self.policy)

    def to_dict(self) -> dict[str, Any]:
        searched = {"status": self.status, "bound": self.bound} if self.status else {}
        return {
            **searched,
            "value": self.value,
            "expected": dict(self.expected),
            "schedule": str(self.policy),
            "description": self.description,
            "model": self.pomdp.name,
            "ages": self.pomdp.timeline.ages.tolist(),
            "arithmetic": self.arithmetic,
            "beliefs": {
                label: dict(zip(self.pomdp.states, belief.tolist(), strict=True))
                for label, belief in self.beliefs.items()
            },
        }

    def __repr__(self) -> str:
        notes = "".join(f", {note}" for note in (self.status, self.arithmetic) if note not in (None, EXACT))
        return f"<Evaluation: {self.description}; value {self.value:.10g}{notes}>"


def evaluate(pomdp: POMDP, policy: ScheduleLike, belief: BeliefsLike = None, *, arithmetic: str = EXACT) -> Evaluation:
    """A policy's value and expected counts under the known rewards."""
    chosen, beliefs = pomdp.schedule(policy), pomdp.beliefs(belief)
    counts = np.mean([policy_counts(pomdp, b, [chosen], arithmetic)[0] for b in beliefs.values()], axis=0)
    expected = dict(zip(pomdp.term_names, counts.sum(axis=1).tolist(), strict=True))
    return Evaluation(pomdp, chosen, float((counts * pomdp.rewards).sum()), expected, beliefs, arithmetic)


def optimize(
    pomdp: POMDP, belief: BeliefsLike = None, *, arithmetic: str = EXACT, max_labels: int = MAX_LABELS
) -> Evaluation:
    """The best schedule under the known rewards. Ties go to fewer tests."""
    count = counter(arithmetic)
    beliefs = list(pomdp.beliefs(belief).values())
    mean_belief = np.mean(beliefs, axis=0)
    scale, shortfall = value_scale(pomdp, mean_belief, pomdp.rewards) or 1.0, 0.0
    if arithmetic != EXACT:
        schedules = all_schedules(pomdp)
        values = np.mean([np.tensordot(count(pomdp, b, schedules), pomdp.rewards) for b in beliefs], axis=0)
        best = schedules[best_of(pomdp, schedules, values, scale)]
    elif count_schedules(pomdp) <= ENUMERATE_UP_TO:
        schedules = all_schedules(pomdp)
        best = schedules[best_of(pomdp, schedules, all_values(pomdp, mean_belief, pomdp.rewards[None])[0], scale)]
    else:
        costs = pomdp.stage_costs(pomdp.rewards)
        costs[:, np.arange(len(pomdp.actions)) != pomdp.idle] += _TIE * scale
        found = search_schedules(pomdp, mean_belief, costs, tolerance=_TIE * scale, max_labels=max_labels)
        assert found.schedule is not None  # nothing is excluded
        best, shortfall = found.schedule, found.cost - found.bound
    result = evaluate(pomdp, as_schedule(pomdp, best), belief, arithmetic=arithmetic)
    status = "optimal" if shortfall <= 1e-8 * scale else "unverified"
    return replace(result, status=status, bound=result.value - pomdp.sign * shortfall)


def best_of(pomdp: POMDP, schedules: Ints, values: Floats, scale: float) -> Ints:
    """The index of the best schedule along the last axis of `values`. Ties go to fewer tests."""
    return np.asarray((pomdp.sign * values + _TIE * scale * count_tests(pomdp, schedules)).argmin(axis=-1))


def value_scale(pomdp: POMDP, beliefs: Floats, rewards: Floats, limits: tuple[float, float] | None = None) -> float:
    """A bound on any policy's absolute value, at any of `beliefs`, under rewards no larger in size than `rewards`."""
    sizes = np.array([np.abs(pomdp.incidence(t)) @ np.abs(rewards[:, t]) for t in range(pomdp.horizon)])
    allowed = max(map(abs, limits or [np.inf])) or np.inf
    return min(float(np.max(beliefs @ visible_bounds(pomdp, sizes)[1][0])), allowed)
