"""The base class of all sets of rivals, and the sets that are short enough to list."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pomdp_inverse.errors import InputError, check_array, located
from pomdp_inverse.formulas import text
from pomdp_inverse.forward.schedules import require_finite
from pomdp_inverse.part import Part
from pomdp_inverse.process.arrays import Ints
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike, ScheduleLike, require_no_barred_actions
from pomdp_inverse.rivals.oracle import Decision, ListOracle, Query, SeparationOracle

Listed = Ints | Iterable[ScheduleLike]


class Rivals(Part):
    """The policies that the designated one must beat.

    For a set that can be listed, subclass this and define `schedules` or `policies`. For one that must be searched,
    subclass `Generated`, or define `oracle`. Every study asks a set one question, through its oracle: which policies
    are the best under these rewards, and how good can any other be?

    Attributes:
        description: What results call the set, as in "the best against ...".
        expects_regret: True has the least regret sought by default, even where the rivals have a mean gap.
    """

    description = "the chosen schedules"
    expects_regret = False
    depends_on_policy: bool | None = False
    _defining_methods = ("oracle",)

    @classmethod
    def from_text(cls, argument: str) -> Self:
        """Make the set from the `argument` after the colon in a name such as "budget:3". With no colon it is empty.

        It raises `ValueError` if that cannot be read.
        """
        if argument:
            raise ValueError(argument)
        return cls()

    def schedules(self, pomdp: POMDP) -> Listed:
        """List the set in `pomdp`: each schedule as action indices, or as `pomdp.schedule` takes it.

        The designated schedule may be among them. By default there are none.
        """
        return []

    def policies(self, pomdp: POMDP) -> Sequence[PolicyLike]:
        """List more of the set in `pomdp`: policies in any form, which are valued one by one. By default, none."""
        return []

    def oracle(self, decision: Decision) -> SeparationOracle:
        """The separation oracle for one `decision`. By default, it values all of `schedules` and `policies`."""
        pomdp = decision.pomdp
        policies = [pomdp.policy(policy, decision.belief) for policy in self.policies(pomdp)]
        if pomdp.timeline.is_endless:  # its schedules differ in length
            schedules = [pomdp.schedule(schedule) for schedule in self.schedules(pomdp)]
            return ListOracle(decision, np.zeros((0, 1), dtype=np.intp), [*schedules, *policies])
        return ListOracle(decision, listed_indices(self, pomdp), policies)

    def _follow_the_belief(self, pomdp: POMDP) -> bool:
        """Whether some act on the belief, and so are another policy from each start belief."""
        return any(map(pomdp.follows_the_belief, self.policies(pomdp)))

    def _some_member(self, decision: Decision) -> Policy:
        """Any policy of the set. The decision's own need not be one."""
        pomdp = decision.pomdp
        for schedule in self.schedules(pomdp) if pomdp.timeline.is_endless else listed_indices(self, pomdp)[:1]:
            return pomdp.schedule(schedule)
        for policy in self.policies(pomdp):
            return pomdp.policy(policy, decision.belief)
        for policy in self.oracle(decision).separate(Query(pomdp.rewards, enough_gap=np.inf)).rivals:
            return pomdp.policy(policy)
        raise InputError(f"The set of rivals {type(self).__name__} is empty.")

    def latex(self) -> str:
        """The set as a formula. By default, its description."""
        return rf"\{{ {text(self.description)} \}}"

    def notes(self) -> Iterable[str]:
        """Sentences to add to every result's notes. By default there are none."""
        return ()


def listed_indices(rivals: Rivals, pomdp: POMDP) -> Ints:
    """What `rivals.schedules` gives, as a checked array [schedule, epoch] of action indices."""
    with located(f"The rivals {type(rivals).__name__}"):
        listed = rivals.schedules(pomdp)
        if isinstance(listed, np.ndarray) and listed.dtype.kind in "iub":
            return _checked(pomdp, listed)
        return np.array([pomdp.schedule(item).indices for item in listed], np.intp).reshape(-1, pomdp.horizon)


def _checked(pomdp: POMDP, schedules: Ints) -> Ints:
    require_no_barred_actions(pomdp, "A schedule")
    if schedules.shape[1:] != (pomdp.horizon,) or not np.isin(schedules, range(len(pomdp.actions))).all():
        raise InputError(f"each schedule needs {pomdp.horizon} action indices, from 0 to {len(pomdp.actions) - 1}.")
    return schedules.astype(np.intp, copy=False)


def require_idle(pomdp: POMDP, what: str) -> None:
    if pomdp.idle_action is None:
        raise InputError(f"{what} needs to know which action is no test. Set the model's idle_action.")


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


@dataclass(frozen=True)
class Policies(Rivals):
    """The policies in a list, of any kind. A rule on the belief is followed from each belief, in each process.

    Args:
        listed: Policies, in any form that `POMDP.policy` takes.
    """

    listed: Sequence[PolicyLike]
    description = "the given policies"

    def policies(self, pomdp: POMDP) -> Sequence[PolicyLike]:
        return self.listed


class Named(Rivals):
    """The schedules and the policies that the model names."""

    name = "named"
    help = "The schedules and the policies that the model names."
    description = "the model's named policies"

    def schedules(self, pomdp: POMDP) -> Listed:
        return list(pomdp.named_schedules)

    def policies(self, pomdp: POMDP) -> Sequence[PolicyLike]:
        return list(pomdp.named_policies)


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
        require_finite(pomdp, "the regular schedules")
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
