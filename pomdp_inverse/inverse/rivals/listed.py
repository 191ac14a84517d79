"""Sets of rivals that are short enough to list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.rivals.base import Listed, Rivals, require_idle
from pomdp_inverse.inverse.rivals.oracle import SeparationOracle
from pomdp_inverse.inverse.rivals.policies import Policies
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.limits import check_array
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike, ScheduleLike


@dataclass(frozen=True)
class Given(Rivals):
    """The schedules in a list.

    Args:
        listed: Schedules, their names, their actions or age rules.
    """

    listed: Sequence[ScheduleLike]
    description = "the given schedules"

    def schedules(self, pomdp: POMDP) -> Listed:
        return list(dict.fromkeys(pomdp.schedule(item) for item in self.listed))


class Named(Rivals):
    """The schedules and the policies that the model names."""

    name = "named"
    help = "The schedules and the policies that the model names."
    description = "the given schedules"
    depends_on_policy = False

    def _in_model(self, pomdp: POMDP) -> Rivals:
        return _NamedWithPolicies() if pomdp.named_policies else self

    def oracle(self, decision: Decision) -> SeparationOracle:
        return _NamedWithPolicies().oracle(decision) if decision.pomdp.named_policies else super().oracle(decision)

    def schedules(self, pomdp: POMDP) -> Listed:
        return Given(list(pomdp.named_schedules)).schedules(pomdp)


class _NamedWithPolicies(Policies):
    """`Named` where some are no schedules, so that a sweep cannot compile its program. Each process names its own."""

    def __init__(self) -> None:
        super().__init__(())

    def policies(self, pomdp: POMDP) -> Sequence[PolicyLike]:
        return [*pomdp.named_schedules, *pomdp.named_policies]


@dataclass(frozen=True)
class Regular(Rivals):
    """Never testing, and every schedule that tests from a start to a stop at one interval.

    Args:
        intervals: In years. By default, every whole number of epochs.
    """

    intervals: Sequence[float] | None = None
    name = "regular"
    help = "Never testing, and every start, stop and interval. regular:1,2 keeps to those intervals, in years."
    description = "regular schedules"

    @classmethod
    def from_text(cls, argument: str) -> Self:
        return cls([float(years) for years in argument.split(",")] if argument else None)

    def schedules(self, pomdp: POMDP) -> Ints:
        require_idle(pomdp, "A regular schedule")
        horizon, per_year = pomdp.horizon, pomdp.timeline.epochs_per_year
        steps = range(1, horizon) if self.intervals is None else [years * per_year for years in self.intervals]
        if not all(step >= 1 and float(step).is_integer() for step in steps):
            raise InputError(f"Give intervals that are positive multiples of {1 / per_year:g}.")
        actions = [action for action in range(len(pomdp.actions)) if action != pomdp.idle]
        total = len(actions) * sum(horizon * horizon // (2 * int(step)) for step in steps)
        check_array("The regular schedules", (total, horizon), "Give a few intervals, as in regular:1,2,3.")
        runs = [range(0), *(range(start, start + 1) for start in range(horizon))]
        for step in sorted({int(step) for step in steps}):
            runs += [range(a, b + 1, step) for a in range(horizon) for b in range(a + step, horizon, step)]
        tested = np.zeros((len(runs), horizon), dtype=bool)
        for row, run in zip(tested, runs, strict=True):
            row[run.start : run.stop : run.step] = True
        return np.concatenate([np.where(tested[i > 0 :], a, pomdp.idle) for i, a in enumerate(actions)])
