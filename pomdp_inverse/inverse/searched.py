"""Rivals that are too many to list: the best one is found by search."""

from functools import cached_property

import numpy as np

from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.enumeration import as_schedule, count_tests, one_epoch_changes
from pomdp_inverse.forward.mean import count_within, mean_counts
from pomdp_inverse.forward.search import Restrictions, search_schedules
from pomdp_inverse.inverse.evidence import Case
from pomdp_inverse.inverse.pools import Challenge, Effort, Pool
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.unknowns import Unknowns

_MOST_EQUIVALENTS = 50
_MOST_CUT_POINTS = 40


class SearchedPool(Pool):
    """All schedules, or all within a budget of tests."""

    def __init__(self, case: Case, unknowns: Unknowns, budget: int | None, max_labels: int) -> None:
        super().__init__(case, unknowns, EXACT)
        self._budget, self._max_labels = budget, max_labels
        self._own, self._reacts = np.array([self.anchor.indices]), self.anchor is not case.designated
        self._excluded = self._own[:0] if self._reacts else self._own
        self._total = count_within(self.pomdp, budget)
        self.size = self._total - len(self._within_budget(self._excluded))
        self._neighbours = self._within_budget(np.vstack([self._own[: self._reacts], one_epoch_changes(self.anchor)]))
        if not len(self._neighbours):
            self._neighbours = np.full_like(self._own, self.pomdp.idle)

    def _within_budget(self, schedules: Ints) -> Ints:
        return schedules if self._budget is None else schedules[count_tests(self.pomdp, schedules) <= self._budget]

    def seeds(self) -> list[Policy]:
        return [as_schedule(self.pomdp, row) for row in self._neighbours]

    def mean_gap(self) -> Floats:
        assert self.size
        return self.gap_form(mean_counts(self.pomdp, self.case.belief, self._budget)) * (self._total / self.size)

    def ties(self, rewards: Floats, precision: float) -> tuple[int, int]:
        return int((np.abs(self.gaps(self._neighbours, rewards)) <= precision).sum()), len(self._neighbours)

    def challenge(self, rewards: Floats, distinct: bool, effort: Effort) -> Challenge:
        costs = self.pomdp.stage_costs(rewards)
        while True:
            redundant = self._redundant if distinct and not self._reacts else None
            rules = Restrictions(self._budget, self._excluded if distinct else None, redundant)
            found = search_schedules(
                self.pomdp,
                self.case.belief,
                costs,
                rules,
                tolerance=effort.tolerance,
                max_labels=self._max_labels,
                deadline=effort.deadline,
            )
            if found.schedule is None:
                return Challenge([], np.empty(0), np.inf)
            equivalent = distinct and self.are_equivalent([as_schedule(self.pomdp, found.schedule)])[0]
            if not equivalent or len(self._excluded) > _MOST_EQUIVALENTS:
                break
            self._excluded = np.vstack([self._excluded, found.schedule])
        candidates = self._splices(found.schedule)
        rivals, gaps = self.strongest(candidates, self.gaps(candidates, rewards), distinct)
        return Challenge(rivals, gaps, found.bound - self.pomdp.sign * self.designated_value(rewards))

    def _splices(self, best: Ints) -> Ints:
        """`best`, and the designated schedule with short stretches of it spliced in.

        Distant changes add up almost independently, so a row for each stretch cuts far deeper than one
        row for them all.
        """
        changed = np.flatnonzero(best != self._own[0])
        if not len(changed):
            return self._own[: self._reacts]
        cuts = np.unique(np.linspace(0, len(changed), _MOST_CUT_POINTS).round().astype(int))
        edges, epochs = np.append(changed, len(best))[cuts], np.arange(len(best))
        stretches = [(edges[0], edges[-1])]
        stretches += [(a, b) for width in (1, 2, 3, 4, 6) for a, b in zip(edges, edges[width:], strict=False)]
        spliced = [np.where((epochs >= a) & (epochs < b), best, self._own[0]) for a, b in set(stretches)]
        return self._within_budget(np.array(spliced))

    @cached_property
    def _redundant(self) -> Bools:
        """[epoch, action]: whether taking it in place of the designated action changes nothing at all.

        There can be exponentially many equivalent rivals of this kind, too many to exclude one by one.
        """
        pomdp, own = self.pomdp, self._own[0]
        changes = one_epoch_changes(self.anchor)
        same = self.are_equivalent([as_schedule(pomdp, row) for row in changes])
        redundant = np.zeros((pomdp.horizon, len(pomdp.actions)), dtype=bool)
        rows, epochs = np.nonzero(changes != own)
        redundant[epochs, changes[rows, epochs]] = same[rows]
        if self._budget is not None:
            redundant[own != pomdp.idle, pomdp.idle] = False  # it saves a test for later
        mass = self.case.belief
        for t in range(pomdp.horizon - 1):
            after = mass @ pomdp.moves(t)
            mass = after[own[t]]
            redundant[t] &= np.isclose(after, mass, rtol=1e-14, atol=0).all(axis=1)
        return redundant
