"""Families of rules or thresholds as rivals. All the members are valued at once, and only the best are laid out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.errors import located
from pomdp_inverse.forward.counts import require_exact
from pomdp_inverse.forward.families import family_values
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.families import Family, OnDemand
from pomdp_inverse.process.policies import Policy
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import PolicyLike
from pomdp_inverse.rivals.listed import Rivals
from pomdp_inverse.rivals.oracle import Decision, Query, Separation, SeparationOracle
from pomdp_inverse.wording import describe_rival, in_words

_MOST_LISTED = 5_000
_QUICK_TO_LIST = 3_000  # members x epochs
_MOST_EXTREMES = 4  # unknowns whose extreme members have rows from the start
_MOST_TWINS_TRIED = 50


@dataclass(frozen=True)
class Families(Rivals):
    """The members of some families. `rivals=` makes this from a `Family`, a family's name, or a list with any of those.

    Args:
        families: The families.
        others: More policies, in any form that `POMDP.policy` takes.
        never: Whether never testing is a rival too, in a model that has an idle action.
    """

    families: Sequence[Family]
    others: Sequence[PolicyLike] = ()
    never: bool = True
    depends_on_policy = False
    expects_regret = True  # few guidelines are exactly the best of a family

    @property
    def description(self) -> str:  # type: ignore[override]
        names = [family.name for family in self.families]
        own = "the family" if names == [Family.name] else f"the famil{'ies' if names[1:] else 'y'} {in_words(names)}"
        others = dict.fromkeys(other if isinstance(other, str) else "the given policies" for other in self.others)
        return own + (f", with {in_words(list(others))}" if others else "")

    def policies(self, pomdp: POMDP) -> Sequence[PolicyLike]:
        parts: list[Sequence[PolicyLike]] = [self._beside(pomdp)]
        for family in self.families:
            with located(f"The family {family.name}"):
                parts.append(family.members(pomdp))
        starts = np.cumsum([0, *map(len, parts)])

        def numbered(number: int) -> PolicyLike:
            part = int(np.searchsorted(starts, number, "right")) - 1
            return parts[part][number - int(starts[part])]

        return OnDemand(starts[-1], numbered)

    def _follow_the_belief(self, pomdp: POMDP) -> bool:
        return any(map(pomdp.follows_the_belief, [*self.others, *(family.policy for family in self.families)]))

    def _beside(self, pomdp: POMDP) -> list[PolicyLike]:
        has_never = (
            self.never and pomdp.idle_action and not any(o == "never" for o in self.others if isinstance(o, str))
        )
        return [*(["never"] if has_never else []), *self.others]

    def oracle(self, decision: Decision) -> SeparationOracle:
        require_exact(decision.pomdp, "A family needs")
        return FamilyOracle(decision, self)


class FamilyOracle(SeparationOracle):
    """Holds every member's value as a function of the unknown rewards, so that a query is one matrix product.

    Attributes:
        policies: Every policy of the set, the designated one too if it is among them.
        forms: Their values, as [policy, unknown + 1].
    """

    is_quick = True

    def __init__(self, decision: Decision, rivals: Families) -> None:
        super().__init__(decision)
        pomdp, unknowns, given = decision.pomdp, decision.unknowns, rivals.policies(decision.pomdp)
        self.policies = OnDemand(len(given), functools.cache(lambda n: pomdp.policy(given[n], decision.belief)))
        self._rivals, self._known = rivals, unknowns.rewards(np.zeros(len(unknowns)))
        self.forms = self._values(np.dstack([unknowns.column[..., None] == np.arange(len(unknowns)), self._known]))
        self._gap_forms = decision._gap_of(self.forms, np.abs(self.forms))
        self._is_equivalent = np.asarray(~self._gap_forms.any(axis=1))
        twins = np.flatnonzero(self._is_equivalent)[:_MOST_TWINS_TRIED].tolist()
        self._own = next((n for n in twins if str(self.policies[n]) == str(decision.designated)), None)
        self.count = len(given) - (self._own is not None)
        self.can_list_all = len(given) <= _MOST_LISTED
        self.is_quick_to_list = len(given) * pomdp.horizon <= _QUICK_TO_LIST

    def _values(self, rewards: Floats) -> Floats:
        """[policy, case], under `rewards` [term, epoch, case]."""
        pomdp, belief = self.decision.pomdp, self.decision.belief
        counts = self.decision.counts_of(self.policies[: len(self._rivals._beside(pomdp))])
        members = [family_values(pomdp, belief, family, rewards) for family in self._rivals.families]
        return np.vstack([np.tensordot(counts, rewards), *members])

    def _gaps(self, rewards: Floats) -> Floats:
        unknowns = self.decision.unknowns
        values = np.array([rewards[unknowns.pomdp.term_names.index(term), epoch] for term, epoch in unknowns.keys])
        for sign in (1.0, -1.0):  # value bounds ask for the worst rival, by the opposite rewards
            if np.array_equal(sign * unknowns.rewards(sign * values), rewards):
                return np.asarray(self._gap_forms @ np.append(values, sign))
        return unknowns.pomdp.sign * (self._values(rewards[..., None])[:, 0] - self.decision.value(rewards))

    def separate(self, query: Query) -> Separation:
        decision, excluded = self.decision, set(map(str, query.excluded))
        gaps, bound = self._gaps(query.rewards), np.inf
        gaps[self._is_equivalent & query.skips_equivalent] = np.inf
        while (gap := gaps[number := int(gaps.argmin())]) < np.inf:
            policy, is_as_good = self.policies[number], gaps == gap
            if str(policy) in excluded or (query.skips_equivalent and decision.are_equivalent([policy])[0]):
                gaps[number] = np.inf
                continue
            if str(policy) != str(decision.designated):
                return Separation([policy], float(min(bound, gap)))
            # Many members can be the same policy, so those that are exactly as good are passed over together.
            gaps[is_as_good], bound = np.inf, min(bound, gap) if is_as_good.sum() > 1 else bound
        return Separation([], float(bound))

    def initial_rivals(self) -> list[Policy]:
        """The members that limit each unknown the most from either side."""
        columns = self._gap_forms[:, :-1][:, :_MOST_EXTREMES]
        numbers = dict.fromkeys([*columns.argmin(axis=0).tolist(), *columns.argmax(axis=0).tolist()])
        return [self.policies[number] for number in numbers if not self._is_equivalent[number]]

    def all_rivals(self) -> list[Policy]:
        if not self.can_list_all:
            return super().all_rivals()
        distinct = {str(policy): policy for policy in self.policies[::-1]}  # in which the first of several stays
        return [policy for label, policy in reversed(distinct.items()) if label != str(self.decision.designated)]

    def mean_gap(self) -> Floats:
        return np.asarray(self._gap_forms.sum(axis=0) / self.count)

    def sample_gaps(self, rewards: Floats) -> Floats:
        return np.delete(self._gaps(rewards), [] if self._own is None else [self._own])

    def describe(self, rival: Policy) -> str:
        designated = self.decision.designated
        own = designated if designated.member is not None or self._own is None else self.policies[self._own]
        return describe_rival(self.decision.pomdp, rival, own, self.decision.belief)
