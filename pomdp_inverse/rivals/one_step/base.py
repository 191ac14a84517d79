"""What the one-step deviations from a table and from a controller share."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pomdp_inverse.forward.adaptive import ClosedLoopSolver
from pomdp_inverse.process.arrays import Bools, Floats
from pomdp_inverse.process.sparse import Sparse, compressed
from pomdp_inverse.rivals.oracle import RIVALS_PER_ROUND, Decision, Deviation, Query, Separation, SeparationOracle
from pomdp_inverse.rivals.searched import AdaptiveOracle

ROUNDINGS = 100  # that can add up in one gap
_QUICK_TO_LIST = 40_000  # coefficients


class Deviations(SeparationOracle):
    """Deviations that are numbered, so that all their gaps are one array. A gap is not discounted to the start.

    Attributes:
        prefix: What the label of each of its places starts with, in a program with other evidence too.
        whole_policies: The oracle of all closed-loop policies, which gives the regret.
    """

    can_list_all = is_quick = True
    prefix = ""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.whole_policies = AdaptiveOracle(decision, ClosedLoopSolver(decision.pomdp, decision.belief), np.inf)
        self._latest: tuple[Floats, Floats] | None = None  # some rewards, and the gaps under them

    @property
    def is_quick_to_list(self) -> bool:  # type: ignore[override]
        return (self.count or 0) * len(self.decision.unknowns) <= _QUICK_TO_LIST

    @property
    @abstractmethod
    def is_equivalent(self) -> Bools:
        """[number]: whether that deviation ties whatever the unknown rewards are."""

    @property
    @abstractmethod
    def n_choices(self) -> int:
        """The number of places that have a deviation that is not equivalent."""

    @abstractmethod
    def _deviation(self, number: int) -> Deviation: ...

    @abstractmethod
    def _solve_forward(self, rewards: Floats) -> Floats:
        """[number]: the gaps, from the policy's values under these `rewards`."""

    def separate(self, query: Query) -> Separation:
        return self._smallest(self.sample_gaps(query.rewards), query)

    def _smallest(self, gaps: Floats, query: Query) -> Separation:
        if query.excluded or query.skips_equivalent:
            gaps = np.where(self.is_equivalent & query.skips_equivalent, np.inf, gaps)
            gaps[[rival.number for rival in query.excluded]] = np.inf
        numbers = np.argpartition(gaps, min(RIVALS_PER_ROUND, len(gaps)) - 1)[:RIVALS_PER_ROUND]
        return Separation([self._deviation(n) for n in numbers.tolist() if gaps[n] < np.inf], float(gaps.min()))

    def sample_gaps(self, rewards: Floats) -> Floats:
        if self._latest is None or not np.array_equal(self._latest[0], rewards):
            self._latest = rewards.copy(), self._solve_forward(rewards)
        return self._latest[1]

    def _gaps_of(self, rivals: Sequence[Deviation], rewards: Floats) -> Floats:
        return self.sample_gaps(rewards)[[rival.number for rival in rivals]]

    def all_rivals(self) -> list[Deviation]:
        if not self.can_list_all:
            return super().all_rivals()
        return [self._deviation(number) for number in range(self.count or 0)]

    def earned_forms(self, epoch: int) -> Sparse:
        """[action x state, unknown + 1]: what is earned in one epoch."""
        return self.decision.pomdp._incidence.matrix(epoch) @ self._loadings[epoch]

    @cached_property
    def _loadings(self) -> list[Sparse]:
        """For each epoch, the terms' rewards as [term, unknown + 1]."""
        unknowns = self.decision.unknowns
        terms, width = np.arange(len(unknowns.column)), len(unknowns) + 1
        return [
            compressed((np.where(columns < 0, known, 1.0), (terms, columns % width)), (len(terms), width))
            for columns, known in zip(unknowns.column.T, unknowns.pomdp.rewards.T, strict=True)
        ]
