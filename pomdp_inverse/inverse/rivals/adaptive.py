"""Every belief-dependent policy as a rival."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.adaptive import MAX_PROGRAMS, best_policy
from pomdp_inverse.forward.arithmetic import require_exact
from pomdp_inverse.forward.enumeration import as_schedule, one_epoch_changes
from pomdp_inverse.forward.graphs import one_node_changes
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.rivals.base import Rivals
from pomdp_inverse.inverse.rivals.oracle import Query, Separation, SeparationOracle
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy, PolicyGraph

_MOST_INITIAL_RIVALS = 400


@dataclass(frozen=True)
class Adaptive(Rivals):
    """Every belief-dependent policy.

    Args:
        max_programs: The most linear programs that each forward solve may use for pruning.
    """

    max_programs: int = MAX_PROGRAMS
    name = "adaptive"
    help = "Every belief-dependent policy. The default for a policy that reacts."
    description = "all belief-dependent policies"

    def oracle(self, decision: Decision) -> SeparationOracle:
        require_exact(decision.arithmetic, "Belief-dependent rivals need")
        return AdaptiveOracle(decision, self.max_programs)


def no_least_gap(what: str) -> InputError:
    """The error for a margin or an objective that needs the rivals' gaps to stay away from 0."""
    return InputError(
        f"{what} is not defined over belief-dependent policies: one that differs only after a history of almost no "
        'probability has almost no gap. Do without it, or take schedules as the rivals, with `rivals="all"`.'
    )


class AdaptiveOracle(SeparationOracle):
    """Solves the POMDP exactly."""

    reacts = True

    def __init__(self, decision: Decision, max_programs: int) -> None:
        super().__init__(decision)
        self._max_programs = max_programs

    def separate(self, query: Query) -> Separation:
        pomdp = self.decision.pomdp
        found = best_policy(
            pomdp,
            self.decision.belief,
            pomdp.stage_costs(query.rewards),
            tolerance=query.tolerance,
            max_programs=self._max_programs,
            deadline=query.deadline,
        )
        own = pomdp.sign * self.decision.value(query.rewards)
        return Separation([pomdp.policy(found.policy)], found.bound - own)

    def initial_rivals(self) -> list[Policy]:
        return self._neighbours

    def sample_gaps(self, rewards: Floats) -> Floats:
        decision = self.decision
        return decision.pomdp.sign * np.tensordot(decision.counts_of(self._neighbours) - decision.counts, rewards)

    @cached_property
    def _neighbours(self) -> list[Policy]:
        pomdp, designated = self.decision.pomdp, self.decision.designated
        if isinstance(designated, PolicyGraph):
            return list(one_node_changes(pomdp, self.decision.belief, designated, _MOST_INITIAL_RIVALS))
        return [as_schedule(pomdp, row) for row in one_epoch_changes(designated)]
