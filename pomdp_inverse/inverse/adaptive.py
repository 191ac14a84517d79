"""Every belief-dependent policy as a rival."""

from functools import cached_property

import numpy as np

from pomdp_inverse.forward.adaptive import best_policy
from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.forward.enumeration import as_schedule, one_epoch_changes
from pomdp_inverse.forward.graphs import one_node_changes
from pomdp_inverse.inverse.evidence import Case
from pomdp_inverse.inverse.pools import Challenge, Effort, Pool
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy, PolicyGraph
from pomdp_inverse.process.unknowns import Unknowns

NO_LEAST_GAP = (
    "is not defined over belief-dependent policies: one that differs only after a history of almost no probability "
    "has almost no gap. Use min-regret, a nearest objective or smoothest, with no margin; or take schedules as the "
    "rivals, by the name all."
)
_MOST_SEEDS = 400


class AdaptivePool(Pool):
    size = None
    reacts = True

    def __init__(self, case: Case, unknowns: Unknowns, max_programs: int) -> None:
        super().__init__(case, unknowns, EXACT)
        self._max_programs = max_programs

    @cached_property
    def _neighbours(self) -> list[Policy]:
        designated = self.case.designated
        if isinstance(designated, PolicyGraph):
            return list(one_node_changes(self.pomdp, self.case.belief, designated, _MOST_SEEDS))
        return [as_schedule(self.pomdp, row) for row in one_epoch_changes(designated)]

    def seeds(self) -> list[Policy]:
        return self._neighbours

    def mean_gap(self) -> None:
        return None

    def challenge(self, rewards: Floats, distinct: bool, effort: Effort) -> Challenge:
        pomdp, costs = self.pomdp, self.pomdp.stage_costs(rewards)
        found = best_policy(
            pomdp,
            self.case.belief,
            costs,
            tolerance=effort.tolerance,
            max_programs=self._max_programs,
            deadline=effort.deadline,
        )
        own = pomdp.sign * self.designated_value(rewards)
        return Challenge([pomdp.policy(found.policy)], np.array([found.cost - own]), found.bound - own)

    def ties(self, rewards: Floats, precision: float) -> tuple[int, int]:
        gaps = np.tensordot(self.counts(self._neighbours) - self.designated_counts, rewards)
        return int((np.abs(gaps) <= precision).sum()), len(gaps)
