"""Every belief-dependent policy as a rival."""

from dataclasses import dataclass
from functools import cached_property

from pomdp_inverse.errors import InputError
from pomdp_inverse.forward.adaptive import best_policy
from pomdp_inverse.forward.arithmetic import require_exact
from pomdp_inverse.forward.frontier import Searcher
from pomdp_inverse.forward.graphs import Change, change_gains, changed, likeliest_changes
from pomdp_inverse.forward.search import MAX_WORK
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.rivals.base import Rivals
from pomdp_inverse.inverse.rivals.oracle import Query, Separation, SeparationOracle
from pomdp_inverse.inverse.rivals.searched import All
from pomdp_inverse.process.arrays import Floats, Ints
from pomdp_inverse.process.controllers import Policy, as_graph

_MOST_CHANGES = 400  # of one node each: ties are counted among these, and the first few have rows from the start
_LEAST_INITIAL_RIVALS, _INITIAL_RIVALS_PER_UNKNOWN = 24, 8


@dataclass(frozen=True)
class Adaptive(Rivals):
    """Every belief-dependent policy.

    Args:
        max_work: The most arithmetic operations that each forward solve may spend on pruning.
    """

    max_work: float = MAX_WORK
    name = "adaptive"
    help = "Every belief-dependent policy. The default for a closed-loop policy."
    description = "all belief-dependent policies"

    def oracle(self, decision: Decision) -> SeparationOracle:
        require_exact(decision.arithmetic, "Belief-dependent rivals need")
        return AdaptiveOracle(decision, self.max_work)

    def _for_frontier(self, decision: Decision) -> Ints | list[Policy] | Searcher:
        return All()._for_frontier(decision)  # these policies' own frontier is too long to list


def no_least_gap(what: str) -> InputError:
    """The error for a margin or an objective that needs the rivals' gaps to stay away from 0."""
    return InputError(
        f"{what} is not defined over belief-dependent policies: one that differs only after a history of almost no "
        'probability has almost no gap. Do without it, or take schedules as the rivals, with `rivals="all"`.'
    )


class AdaptiveOracle(SeparationOracle):
    """Solves the POMDP exactly."""

    reacts = True

    def __init__(self, decision: Decision, max_work: float) -> None:
        super().__init__(decision)
        self._max_work, self._graph = max_work, as_graph(decision.designated, decision.pomdp.observations)

    def separate(self, query: Query) -> Separation:
        pomdp = self.decision.pomdp
        found = best_policy(
            pomdp,
            self.decision.belief,
            pomdp.stage_costs(query.rewards),
            tolerance=query.tolerance,
            max_work=self._max_work,
            deadline=query.deadline,
        )
        own = pomdp.sign * self.decision.value(query.rewards)
        return Separation([pomdp.policy(found.policy)], found.bound - own)

    def initial_rivals(self) -> list[Policy]:
        most = max(_LEAST_INITIAL_RIVALS, _INITIAL_RIVALS_PER_UNKNOWN * len(self.decision.unknowns))
        pomdp = self.decision.pomdp
        last = pomdp.horizon // 4 if pomdp.timeline.is_endless else pomdp.horizon  # later rows feel the cut-off
        return [pomdp.policy(changed(self._graph, change)) for change in self._changes[:most] if change[0] <= last]

    def sample_gaps(self, rewards: Floats) -> Floats:
        pomdp = self.decision.pomdp
        return pomdp.sign * change_gains(pomdp, self.decision.belief, self._graph, rewards, self._changes)

    @cached_property
    def _changes(self) -> list[Change]:
        return likeliest_changes(self.decision.pomdp, self.decision.belief, self._graph, _MOST_CHANGES)
