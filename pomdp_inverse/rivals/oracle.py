"""The separation oracle: what row generation and the forward check ask of a set of rivals, for one `Decision`.

The program has a constraint for every rival, and there can be far too many to write down. So only some have rows.
After each solve the oracle is given the rewards, and solves the POMDP forward for the rivals with the smallest gaps.
Those that violate their constraint get rows, and the program is solved again. When the oracle's bound shows that
none does, that bound is the answer's certificate.
"""

from __future__ import annotations

import itertools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pomdp_inverse.activity import deadline_after
from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.forward.counts import batches, is_a_finite_schedule, policy_cost, policy_counts, schedule_counts
from pomdp_inverse.forward.graphs import likeliest_actions
from pomdp_inverse.forward.scale import difference, roundings
from pomdp_inverse.forward.schedules import as_schedule, count_tests, one_epoch_changes, schedule_values
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.policies import Policy, Schedule
from pomdp_inverse.process.pomdp import EXACT
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.wording import describe_rival

RIVALS_PER_ROUND = 30
Rival: TypeAlias = Any  # a policy, or for one-step rivals a `Deviation`


class Deviation(NamedTuple):
    """Another action in one place, and for a controller its next nodes. Then the designated policy goes on."""

    number: int
    place: int
    action: int
    following: tuple[int, ...] = ()


class Decision:
    """One piece of evidence at one belief, as a program holds it. It values policies and their gaps.

    Wherever a method takes `rewards`, they are an array [term, epoch] of all the terms, known ones included. Policies
    are as `pomdp.policy` gives them.

    Args:
        label: Its index in `model.beliefs`.
        unknowns: Which rewards are unknown, in its process.
        belief: The start belief, as a probability for each state.
        designated: The policy that was chosen.
        follows_the_belief: Whether the policy was given as a rule on the belief, even if it unrolls to a schedule.

    Attributes:
        reacts: Whether its default rivals are closed-loop policies: if it is one itself, or the horizon is infinite.
        pomdp: Its process. The arguments are attributes too.
    """

    def __init__(
        self, label: str, unknowns: Unknowns, belief: Floats, designated: Policy, follows_the_belief: bool = False
    ) -> None:
        self.reacts = follows_the_belief or not isinstance(designated, Schedule) or unknowns.pomdp.timeline.is_endless
        self.label, self.belief, self.designated = label, belief, designated
        self.unknowns, self.pomdp = unknowns, unknowns.pomdp
        self._is_a_table = isinstance(designated, Table) and not follows_the_belief
        self._last_valued: tuple[Floats, float] | None = None  # one forward check asks for it several times

    def __repr__(self) -> str:
        return f"<Decision {self.label}: {self.designated} in {self.pomdp.name}>"

    @cached_property
    def counts(self) -> Floats:
        """The designated policy's expected discounted count of each term, as [term, epoch]."""
        return np.asarray(self.counts_of([self.designated])[0])

    @cached_property
    def likeliest_schedule(self) -> Schedule:
        """The designated schedule, or the schedule that a closed-loop policy most often follows."""
        if isinstance(self.designated, Schedule):
            return self.designated
        if isinstance(self.designated, Table) or self.designated.is_endless:
            return as_schedule(self.pomdp, np.full(self.pomdp.horizon, self._commonest_action()))
        return as_schedule(self.pomdp, likeliest_actions(self.pomdp, self.belief, self.designated))

    def _commonest_action(self) -> int:
        assert not isinstance(self.designated, Schedule)
        choices = self.designated._choices if isinstance(self.designated, Table) else self.designated.choices[0]
        return int(np.bincount(choices.ravel()).argmax())

    def counts_of(self, policies: Sequence[Policy]) -> Floats:
        """The expected discounted counts of some `policies`, as [policy, term, epoch]."""
        return policy_counts(self.pomdp, self.belief, list(policies))

    def gap_form(self, counts: Floats) -> Floats:
        """Turn a policy's expected `counts` [..., term, epoch] into its gap, as a function of the unknown rewards.

        That is one coefficient per unknown and then a constant, as [..., unknown + 1].
        """
        return self._gap_of(self.unknowns.affine(counts), self.unknowns.magnitude(counts))

    def _gap_of(self, value: Floats, magnitude: Floats) -> Floats:
        """From the form of a policy's `value`, and the `magnitude` that its round-off is relative to."""
        unknowns, magnitude = self.unknowns, magnitude + self.unknowns.magnitude(self.counts)
        return self.pomdp.sign * difference(value, unknowns.affine(self.counts), magnitude, roundings(self.pomdp))

    def gap_forms(self, rivals: Sequence[Policy]) -> Floats:
        """The `gap_form` of each of some `rivals`, as [rival, unknown + 1]."""
        forms = [self.gap_form(self.counts_of(rivals[batch])) for batch in batches(self.pomdp, len(rivals))]
        return np.concatenate([np.zeros((0, len(self.unknowns) + 1)), *forms])

    def are_equivalent(self, rivals: Sequence[Policy]) -> Bools:
        """For each of some `rivals`, whether it ties with the designated policy whatever the unknown rewards are."""
        return np.asarray(~self.gap_forms(rivals).any(axis=1))

    def value(self, rewards: Floats) -> float:
        """The designated policy's value under `rewards`, solved forward."""
        if self._last_valued is None or not np.array_equal(self._last_valued[0], rewards):
            self._last_valued = rewards.copy(), float(self._values([self.designated], rewards)[0])
        return self._last_valued[1]

    def gaps(self, rivals: Sequence[Policy] | Ints, rewards: Floats) -> Floats:
        """How much worse each rival is than the designated policy under `rewards`. A better one has a negative gap.

        The `rivals` are policies, or schedules as an array [schedule, epoch] of action indices.
        """
        return self.pomdp.sign * (self._values(rivals, rewards) - self.value(rewards))

    def _values(self, policies: Sequence[Policy] | Ints, rewards: Floats) -> Floats:
        """In the exact arithmetic this forms no counts, so it shares no work with the program's rows."""
        if not len(policies):
            return np.empty(0)
        if not isinstance(policies, np.ndarray):
            schedules = [policy.indices for policy in policies if is_a_finite_schedule(policy)]
            if len(schedules) < len(policies):
                costs = self.pomdp.stage_costs(rewards)
                return np.array([self.pomdp.sign * policy_cost(self.pomdp, self.belief, p, costs) for p in policies])
            policies = np.array(schedules)
        if self.pomdp.arithmetic == EXACT:
            return schedule_values(self.pomdp, self.belief, policies, rewards)
        return np.tensordot(schedule_counts(self.pomdp, self.belief, policies), rewards)


@dataclass(frozen=True, eq=False)
class Query:
    """What a separation oracle is asked.

    Attributes:
        rewards: All the rewards, known and imputed, as [term, epoch].
        required_gap: A rival whose gap is less violates its constraint.
        excluded: Rivals to leave out, since their rows are relaxed and they are checked one by one.
        tolerance: How far below the least gap that is found the bound may lie.
        deadline: When to give up, on the clock of `time.monotonic`.
        enough_gap: A rival whose gap is less will do for now, so a search that finds one may stop with a loose bound.
        only_the_best: Whether the best policy alone is wanted, which may then be the designated one. An oracle may
            ignore this and those below.
        tie_break: A price on each action but the idle one, so that of two equal policies that with fewer tests wins.
        incumbent: The best policy that is known so far, and its gap.
        acceptable: A wider optimality gap than `tolerance`, which will do if that one is slow to reach.
    """

    rewards: Floats
    required_gap: float = 0.0
    excluded: Sequence[Rival] = ()
    tolerance: float = 0.0
    deadline: float = field(default_factory=deadline_after)
    enough_gap: float = -np.inf
    only_the_best: bool = False
    tie_break: float = 0.0
    incumbent: tuple[Policy, float] | None = None
    acceptable: float = 0.0

    @property
    def skips_equivalent(self) -> bool:
        """Whether to leave out the rivals that tie under all rewards, too. They could meet no positive gap."""
        return self.required_gap > 0


@dataclass(frozen=True, eq=False)
class Separation:
    """A separation oracle's reply.

    Args:
        rivals: The rivals with the smallest gaps that were found, in any order, as `pomdp.policy` gives them.
            Include the best, even if it loses. The forward check values them itself.
        bound: No rival's gap is less, apart from those left out. It is the least gap after an exact search, lower
            after one that was cut short, and infinite if no rival is left.

    Raises:
        InputError: If a rival is no policy, or the bound is no number.
    """

    rivals: Sequence[Rival]
    bound: float

    def __post_init__(self) -> None:
        if not all(isinstance(rival, Policy | Deviation) for rival in self.rivals):
            raise InputError("A Separation needs a list of policies. Pass each rival through `pomdp.policy`.")
        if not isinstance(self.bound, numbers.Real) or math.isnan(self.bound):
            raise InputError(f"A Separation's bound is {self.bound}. Give a number, or -math.inf if none is known.")


class SeparationOracle(ABC):
    """The rivals of one designated policy at one belief. A subclass must define `separate`, and may define the rest.

    Args:
        decision: The process, the belief and the designated policy.

    Attributes:
        count: The number of rivals, or None where it is not known.
        can_list_all: Whether `all_rivals` is defined.
        is_quick_to_list: False has rows generated by default, even for a few rivals that can be listed.
        reacts: Whether the rivals are all the closed-loop policies. Their gaps come arbitrarily near
            0 and none can be excluded, so margins and objectives that need either are refused.
        is_quick: Whether `separate` is quick enough for ranges to be made exact by default.
        effort: The work of its searches so far, in units of the most that one search may do.
    """

    count: int | None = None
    can_list_all = False
    is_quick_to_list = True
    reacts = False
    is_quick = False
    effort = 0.0

    def __init__(self, decision: Decision) -> None:
        self.decision = decision

    @abstractmethod
    def separate(self, query: Query) -> Separation:
        """Solve forward for the rivals with the smallest gaps under a `query`, and bound the gaps of all."""

    def _key(self, rival: Rival) -> tuple[str, str]:
        """The index of its row."""
        return self.decision.label, str(rival)

    def _forms_of(self, rivals: Sequence[Rival]) -> Floats:
        return self.decision.gap_forms(rivals)

    @property
    def _form_errors(self) -> Floats:
        """[unknown + 1]: how far round-off may have moved those. A gap is a difference of two expected counts."""
        decision = self.decision
        return 8 * np.finfo(float).eps * roundings(decision.pomdp) * decision.unknowns.magnitude(decision.counts)

    def _gaps_of(self, rivals: Sequence[Rival], rewards: Floats) -> Floats:
        return self.decision.gaps(rivals, rewards)

    def initial_rivals(self) -> list[Rival]:
        """The rivals that have rows from the start, to save rounds. By default, the best under the known rewards."""
        return list(self.separate(Query(self.decision.pomdp.rewards)).rivals)

    def all_rivals(self) -> list[Rival]:
        """Every rival, where they can be listed.

        Raises:
            LimitError: If they are too many.
        """
        raise LimitError("These rivals are too many to list. Leave out `generate=False`.")

    def describe(self, rival: Rival) -> str:
        """A `rival` in words, for duals and conflicts. By default, how it differs from the designated policy."""
        return describe_rival(self.decision.pomdp, rival, self.decision.designated, self.decision.belief)

    def mean_gap(self) -> Floats | None:
        """The mean gap over all the rivals, in the form that `Decision.gap_form` gives; by default None."""
        return None

    def sample_gaps(self, rewards: Floats) -> Floats:
        """The gaps under `rewards` [term, epoch] among which ties are counted.

        They are every rival's where those can be listed, and by default those of the best and the worst rivals.
        """
        extremes = [rival for signed in (rewards, -rewards) for rival in self.separate(Query(signed)).rivals]
        return self.decision.gaps(list({str(rival): rival for rival in extremes}.values()), rewards)


def smallest_gaps(decision: Decision, schedules: Ints, gaps: Floats, query: Query) -> tuple[list[Policy], Floats]:
    """The few of `schedules` [schedule, epoch] with the smallest `gaps`, less those that the query leaves out."""
    order, excluded = np.argsort(gaps, kind="stable"), set(query.excluded)
    for start in range(0, len(order), RIVALS_PER_ROUND):
        chosen = order[start : start + RIVALS_PER_ROUND]
        rivals = [as_schedule(decision.pomdp, row) for row in schedules[chosen]]
        keep = np.array([rival not in excluded for rival in rivals])
        if query.skips_equivalent:
            keep &= ~decision.are_equivalent(rivals)
        if keep.any():
            return [rival for rival, kept in zip(rivals, keep, strict=True) if kept], gaps[chosen[keep]]
    return [], np.empty(0)


class ListOracle(SeparationOracle):
    """The rivals are some `schedules` [schedule, epoch] and `policies`, each counted once, less the designated one."""

    can_list_all = True

    def __init__(self, decision: Decision, schedules: Ints, policies: Sequence[Policy]) -> None:
        super().__init__(decision)
        others = {str(policy): policy for policy in policies if str(policy) != str(decision.designated)}
        own = [policy.indices for policy in (decision.designated, *policies) if isinstance(policy, Schedule)]
        repeated = {np.array(indices, np.intp).tobytes() for indices in own}
        numbers = {row.tobytes(): number for number, row in enumerate(schedules)}
        self._schedules = schedules[[number for row, number in numbers.items() if row not in repeated]]
        self._policies = list(others.values())
        self.count = len(self._schedules) + len(self._policies)

    def separate(self, query: Query) -> Separation:
        decision, excluded = self.decision, set(map(str, query.excluded))
        gaps = self._gaps_of_schedules(query.rewards)
        price = query.tie_break * count_tests(decision.pomdp, self._schedules) if query.tie_break else 0.0
        rivals, least = smallest_gaps(decision, self._schedules, gaps + price, query)
        others = [policy for policy in self._policies if str(policy) not in excluded]
        if query.skips_equivalent:
            others = list(itertools.compress(others, ~decision.are_equivalent(others)))
        their_gaps = decision.gaps(others, query.rewards)
        rivals += [others[number] for number in their_gaps.argsort()[:RIVALS_PER_ROUND]]
        bound = np.append(gaps if query.tie_break else least, their_gaps).min(initial=np.inf)
        return Separation(rivals, float(bound))

    def initial_rivals(self) -> list[Policy]:
        decision = self.decision
        if not len(self._schedules):
            return self._policies[:RIVALS_PER_ROUND]
        differences = (self._schedules != decision.likeliest_schedule.indices).sum(axis=1)
        nearest = np.argsort(differences, kind="stable")[: len(one_epoch_changes(decision.likeliest_schedule))]
        return [
            *(as_schedule(decision.pomdp, row) for row in self._schedules[nearest]),
            *self._policies[:RIVALS_PER_ROUND],
        ]

    def all_rivals(self) -> list[Policy]:
        return [*(as_schedule(self.decision.pomdp, row) for row in self._schedules), *self._policies]

    def mean_gap(self) -> Floats:
        decision = self.decision
        total = decision.gap_forms(self._policies).sum(axis=0)
        for batch in batches(decision.pomdp, len(self._schedules)):
            counts = schedule_counts(decision.pomdp, decision.belief, self._schedules[batch])
            total += decision.gap_form(counts).sum(axis=0)
        return np.asarray(total / self.count)

    def sample_gaps(self, rewards: Floats) -> Floats:
        return np.append(self._gaps_of_schedules(rewards), self.decision.gaps(self._policies, rewards))

    def _gaps_of_schedules(self, rewards: Floats) -> Floats:
        decision = self.decision
        if decision.pomdp.arithmetic == EXACT or not len(self._schedules):
            return decision.gaps(self._schedules, rewards)
        return decision.pomdp.sign * (np.tensordot(self._all_counts, rewards) - decision.value(rewards))

    @cached_property
    def _all_counts(self) -> Floats:
        """Kept for the dissertation's arithmetics, where each walk of the tree is slow."""
        return schedule_counts(self.decision.pomdp, self.decision.belief, self._schedules)
