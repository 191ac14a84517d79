"""Sets of rivals that are given by a search for their best schedule."""

import time
from abc import ABC, abstractmethod
from collections.abc import Set

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.reading import ScheduleLike
from pomdp_inverse.process.schedules import Schedule
from pomdp_inverse.rivals.decision import Decision
from pomdp_inverse.rivals.listed import Rivals
from pomdp_inverse.rivals.oracle import Query, Separation, SeparationOracle

Actions = tuple[int, ...]
_RIVALS_PER_ROUND = 10
_MOST_EQUIVALENTS = 200


class Generated(Rivals, ABC):
    """A set of schedules that is never listed. Subclass this and define `best`.

    Attributes:
        is_quick: Whether `best` is quick enough for ranges to be made exact by default.
    """

    is_quick = False

    @abstractmethod
    def best(self, decision: Decision, rewards: Floats, excluded: Set[Actions]) -> ScheduleLike | None:
        """Find the best schedule of the set. It must be exactly the best, since the certificate rests on it.

        Args:
            decision: Holds the process `pomdp`, the start `belief` and the `designated` policy.
            rewards: All the rewards as [term, epoch], of any sign. `pomdp.stage_costs` turns them into costs.
            excluded: Schedules to pass over, each a tuple of action indices.

        Returns:
            Its action indices or names, or None if no schedule is left.
        """

    def oracle(self, decision: Decision) -> SeparationOracle:
        return _BestFirstOracle(decision, self)


class _BestFirstOracle(SeparationOracle):
    """Asks for the best schedule, and then for the next best while they violate their constraints."""

    def __init__(self, decision: Decision, rivals: Generated) -> None:
        super().__init__(decision)
        self._rivals, self.is_quick = rivals, rivals.is_quick
        self._seen: dict[Actions, Schedule] = {}
        self._equivalents: set[Actions] = set()

    def separate(self, query: Query) -> Separation:
        decision = self.decision
        excluded = {policy.indices for policy in (decision.designated, *query.excluded) if isinstance(policy, Schedule)}
        if query.skips_equivalent:
            excluded |= self._equivalents
        rivals, gaps = list[Schedule](), list[float]()
        while len(rivals) < _RIVALS_PER_ROUND and (rival := self._best(query.rewards, excluded)) is not None:
            excluded.add(rival.indices)
            has_time = time.monotonic() < query.deadline
            may_skip = query.skips_equivalent and has_time and len(self._equivalents) < _MOST_EQUIVALENTS
            if may_skip and decision.are_equivalent([rival])[0]:
                self._equivalents.add(rival.indices)
                continue
            rivals.append(rival)
            gaps.append(float(decision.gaps([rival], query.rewards)[0]))
            if gaps[-1] >= query.required_gap - query.tolerance or query.only_the_best or not has_time:
                break
        return Separation(rivals, min(gaps, default=np.inf))

    def _best(self, rewards: Floats, excluded: set[Actions]) -> Schedule | None:
        """The user's answer, held against every schedule that the same search has given before."""
        decision = self.decision
        with located(f"{type(self._rivals).__name__}.best"):
            found = self._rivals.best(decision, rewards.copy(), frozenset(excluded))
            earlier = [schedule for actions, schedule in self._seen.items() if actions not in excluded]
            if found is None:
                if earlier:
                    raise InputError(f"it found no schedule, although {earlier[0]} is in the set.")
                if len(excluded) <= 1 and not self._seen:
                    raise InputError("There is no rival to compare with. Give at least one other schedule.")
                return None
            best = decision.pomdp.schedule(found)
            if best.indices in excluded:
                raise InputError(f"it gave {best}, which is excluded. Pass over the schedules in `excluded`.")
            gaps = decision.gaps([best, *earlier], rewards)
            size = np.abs(decision.counts * rewards).sum() + np.abs(gaps).max()
            if gaps.min() < gaps[0] - round_off.SEARCH * size:
                better = earlier[int(gaps.argmin()) - 1]
                raise InputError(f"it gave {best}, but {better} is better under the same rewards. It must be exact.")
        self._seen[best.indices] = best
        return best
