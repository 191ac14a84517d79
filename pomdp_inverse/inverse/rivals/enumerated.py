"""The separation oracle of a list of schedules, which values them all."""

from functools import cached_property

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.arithmetic import EXACT, counter
from pomdp_inverse.forward.enumeration import as_schedule, one_epoch_changes
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.rivals.oracle import Query, Separation, SeparationOracle, smallest_gaps
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.controllers import Policy

_ENTRIES_AT_ONCE = 2_000_000


class EnumeratingOracle(SeparationOracle):
    """The rivals are `schedules` [schedule, epoch], each counted once, less the designated one."""

    can_list_all = True

    def __init__(self, decision: Decision, schedules: Ints) -> None:
        super().__init__(decision)
        schedules = schedules[list({row.tobytes(): number for number, row in enumerate(schedules)}.values())]
        differences = (schedules != decision.likeliest_schedule.indices).sum(axis=1)
        others = (differences > 0) | (decision.likeliest_schedule is not decision.designated)
        self._schedules, self._differences = schedules[others], differences[others]
        self.count = len(self._schedules)
        if not self.count:
            raise InputError("There is no rival to compare with. Give at least one other schedule.")

    def separate(self, query: Query) -> Separation:
        rivals, gaps = smallest_gaps(self.decision, self._schedules, self.sample_gaps(query.rewards), query)
        return Separation(rivals, float(gaps.min(initial=np.inf)))

    def initial_rivals(self) -> list[Policy]:
        wanted = len(one_epoch_changes(self.decision.likeliest_schedule))
        nearest = np.argsort(self._differences, kind="stable")[:wanted]
        return [as_schedule(self.decision.pomdp, row) for row in self._schedules[nearest]]

    def all_rivals(self) -> list[Policy]:
        return [as_schedule(self.decision.pomdp, row) for row in self._schedules]

    def mean_gap(self) -> Floats:
        decision, schedules = self.decision, self._schedules
        if decision.arithmetic != EXACT:
            return np.asarray(decision.gap_form(self._all_counts).mean(axis=0))
        step = max(1, _ENTRIES_AT_ONCE // decision.counts.size)
        parts = (self._counts(schedules[first : first + step]) for first in range(0, len(schedules), step))
        return np.asarray(sum(decision.gap_form(part).sum(axis=0) for part in parts) / len(schedules))

    def sample_gaps(self, rewards: Floats) -> Floats:
        decision = self.decision
        if decision.arithmetic == EXACT:
            return decision.gaps(self._schedules, rewards)
        return decision.pomdp.sign * (np.tensordot(self._all_counts, rewards) - decision.value(rewards))

    def _counts(self, schedules: Ints) -> Floats:
        return counter(self.decision.arithmetic)(self.decision.pomdp, self.decision.belief, schedules)

    @cached_property
    def _all_counts(self) -> Floats:
        """Kept for the dissertation's arithmetics, where each walk of the tree is slow."""
        return self._counts(self._schedules)
