"""One policy at one start belief, against which rivals are valued."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pomdp_inverse.forward.counts import batches, policy_counts, schedule_counts
from pomdp_inverse.forward.graphs import graph_value, likeliest_actions, tail_counts
from pomdp_inverse.forward.schedules import as_schedule, schedule_values
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.policies import Policy, PolicyGraph, Schedule
from pomdp_inverse.process.pomdp import EXACT
from pomdp_inverse.process.unknowns import Unknowns

_CLEAR_OF_THE_CUT_OFF = 100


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
        self.reacts = follows_the_belief or isinstance(designated, PolicyGraph) or unknowns.pomdp.timeline.is_endless
        self.label, self.belief, self.designated = label, belief, designated
        self.unknowns, self.pomdp = unknowns, unknowns.pomdp
        self._last_valued: tuple[Floats, float] | None = None  # one forward check asks for it several times

    def __repr__(self) -> str:
        return f"<Decision {self.label}: {self.designated} in {self.pomdp.name}>"

    @cached_property
    def counts(self) -> Floats:
        """The designated policy's expected discounted count of each term, as [term, epoch]."""
        return np.asarray(self.counts_of([self.designated])[0])

    @cached_property
    def _cut_off(self) -> Floats:
        """How far cutting an infinite horizon short can move a gap form."""
        return self.unknowns.magnitude(tail_counts(self.pomdp))

    @cached_property
    def likeliest_schedule(self) -> Schedule:
        """The designated schedule, or the schedule that a closed-loop policy most often follows."""
        if isinstance(self.designated, Schedule):
            return self.designated
        return as_schedule(self.pomdp, likeliest_actions(self.pomdp, self.belief, self.designated))

    def counts_of(self, policies: Sequence[Policy]) -> Floats:
        """The expected discounted counts of some `policies`, as [policy, term, epoch]."""
        return policy_counts(self.pomdp, self.belief, list(policies))

    def gap_form(self, counts: Floats) -> Floats:
        """Turn a policy's expected `counts` [..., term, epoch] into its gap, as a function of the unknown rewards.

        That is one coefficient per unknown and then a constant, as [..., unknown + 1].
        """
        unknowns = self.unknowns
        magnitude = unknowns.magnitude(counts) + unknowns.magnitude(self.counts)
        form = self.pomdp.sign * unknowns.difference(unknowns.affine(counts), unknowns.affine(self.counts), magnitude)
        if self.pomdp.timeline.is_endless:
            # A rival that differs only near the cut-off has a form that is mostly error, and must not become a row.
            form[(np.abs(form) <= _CLEAR_OF_THE_CUT_OFF * self._cut_off).all(axis=-1)] = 0.0
        return form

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
            schedules = [policy.indices for policy in policies if isinstance(policy, Schedule)]
            if len(schedules) < len(policies):
                return np.array([self._value_of_any(policy, rewards) for policy in policies])
            policies = np.array(schedules)
        if self.pomdp.arithmetic == EXACT:
            return schedule_values(self.pomdp, self.belief, policies, rewards)
        return np.tensordot(schedule_counts(self.pomdp, self.belief, policies), rewards)

    def _value_of_any(self, policy: Policy, rewards: Floats) -> float:
        if isinstance(policy, Schedule):
            return float(self._values([policy], rewards)[0])
        return graph_value(self.pomdp, self.belief, policy, rewards)
