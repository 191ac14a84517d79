"""The rivals of one designated policy at one belief: their rows, and the forward solve that checks them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.arithmetic import EXACT, counter, policy_counts
from pomdp_inverse.forward.enumeration import as_schedule, one_epoch_changes
from pomdp_inverse.forward.graphs import graph_value, likeliest_actions
from pomdp_inverse.forward.product import schedule_values
from pomdp_inverse.inverse.evidence import Case
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.schedules import Schedule
from pomdp_inverse.process.unknowns import Unknowns

_ENTRIES_AT_ONCE = 2_000_000
RIVALS_PER_ROUND = 30


@dataclass(frozen=True)
class Effort:
    """How exact a search has to be, and when it has to stop."""

    tolerance: float = 0.0
    deadline: float = np.inf


@dataclass(frozen=True)
class Challenge:
    """The rivals with the smallest gaps found, smallest first. No rival's gap is below `bound`."""

    rivals: Sequence[Policy]
    gaps: Floats
    bound: float

    @property
    def least_gap(self) -> float:
        return float(self.gaps[0]) if len(self.gaps) else np.inf


class Pool(ABC):
    """`size` is the number of rivals, or None where it is not known. `listed` pools can name them all."""

    size: int | None
    listed = False
    reacts = False  # whether the rivals react to observations. Then they have no mean gap and no least one.

    def __init__(self, case: Case, unknowns: Unknowns, arithmetic: str) -> None:
        self.case, self.unknowns, self.arithmetic = case, unknowns, arithmetic
        self.pomdp = unknowns.pomdp
        self._last_valued: tuple[Floats, float] | None = None  # one check asks for it several times
        self.designated_counts = policy_counts(self.pomdp, case.belief, [case.designated], arithmetic)[0]

    @cached_property
    def anchor(self) -> Schedule:
        """The designated schedule, or the schedule that a policy that reacts most often follows."""
        designated = self.case.designated
        if isinstance(designated, Schedule):
            return designated
        return as_schedule(self.pomdp, likeliest_actions(self.pomdp, self.case.belief, designated))

    def counts(self, rivals: Sequence[Policy]) -> Floats:
        return policy_counts(self.pomdp, self.case.belief, list(rivals), self.arithmetic)

    def gap_forms(self, rivals: Sequence[Policy]) -> Floats:
        """Each rival's gap as an affine form [rival, unknown + 1]. An equivalent rival's is all zeros."""
        forms = [self.gap_form(self.counts(rivals[part])) for part in self._parts(len(rivals))]
        return np.concatenate([np.zeros((0, len(self.unknowns) + 1)), *forms])

    def gap_form(self, counts: Floats) -> Floats:
        unknowns, own = self.unknowns, self.designated_counts
        magnitude = unknowns.magnitude(counts) + unknowns.magnitude(own)
        return self.pomdp.sign * unknowns.difference(unknowns.affine(counts), unknowns.affine(own), magnitude)

    def are_equivalent(self, rivals: Sequence[Policy]) -> Bools:
        return np.asarray(~self.gap_forms(rivals).any(axis=1))

    def _parts(self, total: int) -> list[slice]:
        step = max(1, _ENTRIES_AT_ONCE // self.designated_counts.size)
        return [slice(start, start + step) for start in range(0, total, step)]

    def values(self, schedules: Ints, rewards: Floats) -> Floats:
        """Schedules' values by a forward solve, without the program's rows."""
        if self.arithmetic == EXACT:
            return schedule_values(self.pomdp, self.case.belief, schedules, rewards)
        return np.tensordot(counter(self.arithmetic)(self.pomdp, self.case.belief, schedules), rewards)

    def designated_value(self, rewards: Floats) -> float:
        if self.arithmetic != EXACT:
            return float((self.designated_counts * rewards).sum())
        if self._last_valued is None or not np.array_equal(self._last_valued[0], rewards):
            if isinstance(policy := self.case.designated, Schedule):
                value = float(self.values(np.array([policy.indices]), rewards)[0])
            else:
                value = graph_value(self.pomdp, self.case.belief, policy, rewards)
            self._last_valued = rewards.copy(), value
        return self._last_valued[1]

    def gaps(self, schedules: Ints, rewards: Floats) -> Floats:
        return self.pomdp.sign * (self.values(schedules, rewards) - self.designated_value(rewards))

    def strongest(self, schedules: Ints, gaps: Floats, distinct: bool) -> tuple[list[Policy], Floats]:
        """The few schedules with the smallest gaps; with `distinct`, none equivalent to the designated one."""
        order = np.argsort(gaps, kind="stable")
        for start in range(0, len(order), RIVALS_PER_ROUND):
            chosen = order[start : start + RIVALS_PER_ROUND]
            rivals = [as_schedule(self.pomdp, row) for row in schedules[chosen]]
            keep = ~self.are_equivalent(rivals) if distinct else np.ones(len(chosen), dtype=bool)
            if keep.any():
                return [rival for rival, kept in zip(rivals, keep, strict=True) if kept], gaps[chosen[keep]]
        return [], np.empty(0)

    def everyone(self) -> list[Policy]:
        raise LimitError("These rivals are too many to list.")

    @abstractmethod
    def seeds(self) -> list[Policy]:
        """The rivals to start from, where not all of them become rows."""

    @abstractmethod
    def mean_gap(self) -> Floats | None:
        """The mean gap over the rivals as an affine form, or None where it is not defined."""

    @abstractmethod
    def challenge(self, rewards: Floats, distinct: bool, effort: Effort) -> Challenge:
        """Solve forward for the best rivals. With `distinct`, equivalent ones are left out."""

    @abstractmethod
    def ties(self, rewards: Floats, precision: float) -> tuple[int, int]:
        """How many rivals tie, and among how many they were counted."""


class ListedPool(Pool):
    """Rivals given as an array [schedule, epoch]."""

    listed = True

    def __init__(self, case: Case, unknowns: Unknowns, arithmetic: str, schedules: Ints) -> None:
        super().__init__(case, unknowns, arithmetic)
        differences = (schedules != self.anchor.indices).sum(axis=1)
        others = (differences > 0) | (self.anchor is not case.designated)
        self._schedules, self._differences = schedules[others], differences[others]
        self.size = len(self._schedules)
        if not self.size:
            raise InputError("There is no rival to compare with. Give at least one other schedule.")

    @cached_property
    def _all_counts(self) -> Floats:
        """Kept for the dissertation's arithmetics, where each walk of the tree is slow."""
        return counter(self.arithmetic)(self.pomdp, self.case.belief, self._schedules)

    def everyone(self) -> list[Policy]:
        return [as_schedule(self.pomdp, row) for row in self._schedules]

    def seeds(self) -> list[Policy]:
        nearest = np.argsort(self._differences, kind="stable")[: len(one_epoch_changes(self.anchor))]
        return [as_schedule(self.pomdp, row) for row in self._schedules[nearest]]

    def mean_gap(self) -> Floats:
        if self.arithmetic != EXACT:
            return np.asarray(self.gap_form(self._all_counts).mean(axis=0))
        count = counter(EXACT)
        parts = (self._schedules[part] for part in self._parts(len(self._schedules)))
        total = sum(self.gap_form(count(self.pomdp, self.case.belief, part)).sum(axis=0) for part in parts)
        return np.asarray(total / len(self._schedules))

    def _all_gaps(self, rewards: Floats) -> Floats:
        if self.arithmetic == EXACT:
            return self.gaps(self._schedules, rewards)
        return self.pomdp.sign * (np.tensordot(self._all_counts, rewards) - self.designated_value(rewards))

    def challenge(self, rewards: Floats, distinct: bool, effort: Effort) -> Challenge:
        rivals, gaps = self.strongest(self._schedules, self._all_gaps(rewards), distinct)
        return Challenge(rivals, gaps, float(gaps.min(initial=np.inf)))

    def ties(self, rewards: Floats, precision: float) -> tuple[int, int]:
        return int((np.abs(self._all_gaps(rewards)) <= precision).sum()), len(self._schedules)
