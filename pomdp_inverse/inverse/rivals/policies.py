"""A list of rivals among which some react to what is observed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.errors import InputError
from pomdp_inverse.inverse.evidence import Decision
from pomdp_inverse.inverse.rivals.base import Rivals
from pomdp_inverse.inverse.rivals.oracle import RIVALS_PER_ROUND, Query, Separation, SeparationOracle
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.controllers import Policy
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike


@dataclass(frozen=True)
class Policies(Rivals):
    """The policies in a list, of any kind. A rule on the belief is followed from each belief, in each process.

    Args:
        listed: Policies, in any form that `POMDP.policy` takes.
    """

    listed: Sequence[PolicyLike]
    description = "the given policies"
    depends_on_policy = True  # on its belief, so a sweep builds each program afresh

    def policies(self, pomdp: POMDP) -> Sequence[PolicyLike]:
        """List the set.

        Args:
            pomdp: The process.

        Returns:
            The policies, as they were given.
        """
        return self.listed

    def oracle(self, decision: Decision) -> SeparationOracle:
        return _ListOracle(decision, self._for_frontier(decision))

    def _for_frontier(self, decision: Decision) -> list[Policy]:
        policies = (decision.pomdp.policy(item, decision.belief) for item in self.policies(decision.pomdp))
        return list({str(policy): policy for policy in policies}.values())


def listed_policies(rivals: Rivals, pomdp: POMDP) -> Sequence[PolicyLike]:
    """Those of a set that may hold other policies than schedules; and none of any other set."""
    return rivals.policies(pomdp) if isinstance(rivals, Policies) else ()


class _ListOracle(SeparationOracle):
    can_list_all = True

    def __init__(self, decision: Decision, policies: Sequence[Policy]) -> None:
        super().__init__(decision)
        self._rivals = [policy for policy in policies if str(policy) != str(decision.designated)]
        self.count = len(self._rivals)
        if not self._rivals:
            raise InputError("There is no rival to compare with. Give at least one other policy.")
        self._forms = decision.gap_forms(self._rivals)

    def separate(self, query: Query) -> Separation:
        excluded, is_equivalent = set(map(str, query.excluded)), [not form.any() for form in self._forms]
        rivals = [
            rival
            for rival, ties in zip(self._rivals, is_equivalent, strict=True)
            if str(rival) not in excluded and not (ties and query.skips_equivalent)
        ]
        gaps = self.decision.gaps(rivals, query.rewards)
        return Separation([rivals[i] for i in gaps.argsort()[:RIVALS_PER_ROUND]], float(gaps.min(initial=np.inf)))

    def all_rivals(self) -> list[Policy]:
        return list(self._rivals)

    def mean_gap(self) -> Floats:
        return np.asarray(self._forms.mean(axis=0))

    def sample_gaps(self, rewards: Floats) -> Floats:
        return self.decision.gaps(self._rivals, rewards)
