"""What the rewards have to explain: policies that were chosen, each at a start belief and in a process."""

import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pomdp_inverse.activity import require_time
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.forward.arithmetic import EXACT, counter, policy_counts
from pomdp_inverse.forward.endless import tail_counts
from pomdp_inverse.forward.enumeration import as_schedule
from pomdp_inverse.forward.graphs import graph_value, likeliest_actions
from pomdp_inverse.forward.product import schedule_values
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.controllers import Policy, PolicyGraph
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.reading import BeliefsLike, PolicyLike
from pomdp_inverse.process.schedules import Schedule
from pomdp_inverse.process.unknowns import Unknowns

_ENTRIES_AT_ONCE = 2_000_000
_CLEAR_OF_THE_CUT_OFF = 100


@dataclass(frozen=True)
class Evidence:
    """One observed choice: someone with this belief chose this policy.

    Args:
        policy: The policy that was chosen.
        belief: The start belief, or several. By default, the process's own.
        weight: How much it counts beside the other evidence, in objectives that take a mean.
        label: Its index in the Pyomo model and its name in results. By default the belief's label; or, where there are
            several populations, its process's scenario or name.
        process: The POMDP in which it was chosen, if not the program's. Its states, probabilities and known rewards are
            its own, and unknown terms of the same name are shared. It needs the program's sense, and its ages too if
            an unknown changes with age.
    """

    policy: PolicyLike
    belief: BeliefsLike = None
    weight: float = 1.0
    label: str | None = None
    process: POMDP | None = None

    @classmethod
    def in_scenarios(
        cls, policy: PolicyLike, pomdp: POMDP, names: Iterable[str] | None = None, belief: BeliefsLike = None
    ) -> list["Evidence"]:
        """Designate one policy in several of a model's scenarios.

        Args:
            policy: The policy.
            pomdp: The model.
            names: The scenarios; all by default.
            belief: The start belief; each scenario's own by default.

        Returns:
            One piece of evidence for each.

        Raises:
            InputError: A scenario is unknown, or there is none.
        """
        chosen = list(pomdp.scenarios if names is None else names)
        if not chosen:
            raise InputError(f"{pomdp.name} has no scenarios.")
        return [cls(policy, belief, label=name, process=pomdp.with_parameters(scenario=name)) for name in chosen]


class Decision:
    """One piece of evidence at one belief, as a program holds it. It values policies and their gaps.

    Wherever a method takes `rewards`, they are an array [term, epoch] of all the terms, known ones included.

    Args:
        label: Its index in `model.beliefs`.
        unknowns: Which rewards are unknown, in its process.
        belief: The start belief, as a probability for each state.
        designated: The policy that was chosen.
        arithmetic: "exact", or one of the dissertation's.
        follows_the_belief: Whether the policy was given as a rule on the belief, though it may never react.

    Attributes:
        reacts: Whether its natural rivals depend on the belief: if it does so itself, or the horizon is infinite.
        pomdp: Its process. The arguments are attributes too.
        counts: The designated policy's expected discounted count of each term, as [term, epoch].
    """

    def __init__(
        self,
        label: str,
        unknowns: Unknowns,
        belief: Floats,
        designated: Policy,
        arithmetic: str,
        follows_the_belief: bool = False,
    ) -> None:
        self.reacts = follows_the_belief or isinstance(designated, PolicyGraph) or unknowns.pomdp.timeline.is_endless
        self.label, self.belief, self.designated = label, belief, designated
        self.unknowns, self.pomdp, self.arithmetic = unknowns, unknowns.pomdp, arithmetic
        self.counts = self.counts_of([designated])[0]
        self._cut_off = unknowns.magnitude(tail_counts(self.pomdp))  # how far cutting the horizon can move a gap form
        self._last_valued: tuple[Floats, float] | None = None  # one forward check asks for it several times

    def __repr__(self) -> str:
        return f"<Decision {self.label}: {self.designated} in {self.pomdp.name}>"

    @cached_property
    def likeliest_schedule(self) -> Schedule:
        """The designated schedule, or the schedule that a closed-loop policy most often follows."""
        if isinstance(self.designated, Schedule):
            return self.designated
        return as_schedule(self.pomdp, likeliest_actions(self.pomdp, self.belief, self.designated))

    def counts_of(self, policies: Sequence[Policy]) -> Floats:
        """Count each term's events under some policies.

        Args:
            policies: As `pomdp.policy` gives them.

        Returns:
            Expected discounted counts, as [policy, term, epoch].
        """
        return policy_counts(self.pomdp, self.belief, list(policies), self.arithmetic)

    def gap_form(self, counts: Floats) -> Floats:
        """Turn a policy's counts into its gap, as a function of the unknown rewards.

        Args:
            counts: Expected counts as [..., term, epoch].

        Returns:
            One coefficient per unknown and then a constant, as [..., unknown + 1].
        """
        unknowns = self.unknowns
        magnitude = unknowns.magnitude(counts) + unknowns.magnitude(self.counts)
        form = self.pomdp.sign * unknowns.difference(unknowns.affine(counts), unknowns.affine(self.counts), magnitude)
        if self.pomdp.timeline.is_endless:
            # A rival that differs only near the cut-off has a form that is mostly error, and must not become a row.
            form[(np.abs(form) <= _CLEAR_OF_THE_CUT_OFF * self._cut_off).all(axis=-1)] = 0.0
        return form

    def gap_forms(self, rivals: Sequence[Policy]) -> Floats:
        """Find the `gap_form` of each of some rivals.

        Args:
            rivals: As `pomdp.policy` gives them.

        Returns:
            An array [rival, unknown + 1].
        """
        step = max(1, _ENTRIES_AT_ONCE // self.counts.size)
        forms = [self.gap_form(self.counts_of(rivals[first : first + step])) for first in range(0, len(rivals), step)]
        return np.concatenate([np.zeros((0, len(self.unknowns) + 1)), *forms])

    def are_equivalent(self, rivals: Sequence[Policy]) -> Bools:
        """Tell which rivals tie with the designated policy whatever the unknown rewards are.

        Args:
            rivals: As `pomdp.policy` gives them.

        Returns:
            One truth value per rival.
        """
        return np.asarray(~self.gap_forms(rivals).any(axis=1))

    def value(self, rewards: Floats) -> float:
        """Solve forward for the designated policy's value.

        Args:
            rewards: An array [term, epoch].

        Returns:
            The value.
        """
        if self._last_valued is None or not np.array_equal(self._last_valued[0], rewards):
            self._last_valued = rewards.copy(), float(self._values([self.designated], rewards)[0])
        return self._last_valued[1]

    def gaps(self, rivals: Sequence[Policy] | Ints, rewards: Floats) -> Floats:
        """Solve forward for how much worse each rival is than the designated policy.

        Args:
            rivals: Policies, or schedules as an array [schedule, epoch] of action indices.
            rewards: An array [term, epoch].

        Returns:
            One gap per rival. A negative gap means that the rival is better.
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
        if self.arithmetic == EXACT:
            return schedule_values(self.pomdp, self.belief, policies, rewards)
        return np.tensordot(counter(self.arithmetic)(self.pomdp, self.belief, policies), rewards)

    def _value_of_any(self, policy: Policy, rewards: Floats) -> float:
        if isinstance(policy, Schedule):
            return float(self._values([policy], rewards)[0])
        return graph_value(self.pomdp, self.belief, policy, rewards)


def as_evidence(
    designated: PolicyLike | Sequence[Evidence], belief: BeliefsLike, weights: Sequence[float] | None
) -> list[Evidence]:
    items: Sequence[object] = designated if isinstance(designated, Sequence) else [designated]
    evidence = [item for item in items if isinstance(item, Evidence)]
    if evidence and (belief is not None or weights is not None or len(evidence) != len(items)):
        raise InputError("Each piece of Evidence holds its own policy, belief and weight. Give nothing beside them.")
    return evidence or [Evidence(designated, belief)]  # type: ignore[arg-type]


def resolve_evidence(
    unknowns: Unknowns, evidence: Sequence[Evidence], weights: Sequence[float] | None, arithmetic: str
) -> tuple[dict[str, Decision], dict[str, float]]:
    """A decision for each belief of each piece of evidence, and their weights, which sum to 1. Both are by label."""
    decisions: dict[str, Decision] = {}
    shares, has_populations = [], any(item.process is not None for item in evidence)
    for item in evidence:
        with located(f"The evidence {item.label}") if has_populations else nullcontext():
            own = unknowns if item.process is None else in_another_process(unknowns, item.process)
            beliefs, follows = own.pomdp.beliefs(item.belief), own.pomdp.follows_the_belief(item.policy)
            policy = item.policy if follows else own.pomdp.policy(item.policy)
            for belief_label, vector in beliefs.items():
                label = f"{item.label}: {belief_label}" if has_populations else belief_label
                label = item.label if item.label and len(beliefs) == 1 else label
                require_time("building the program")
                while label in decisions:
                    label = f"{label} #{len(decisions) + 1}"
                decisions[label] = Decision(label, own, vector, own.pomdp.policy(policy, vector), arithmetic, follows)
                shares.append(item.weight)
    shares = shares if weights is None else list(weights)
    if len(shares) != len(decisions):
        raise InputError(f"There are {len(shares)} weights for {len(decisions)} beliefs. Give one each.")
    if not all(0 <= share < math.inf for share in shares) or not any(shares):
        raise InputError("Weights must be finite, none negative and at least one positive.")
    return decisions, {label: share / sum(shares) for label, share in zip(decisions, shares, strict=True)}


def in_another_process(unknowns: Unknowns, other: POMDP) -> Unknowns:
    """The same unknowns, among the known rewards of a process that has the same terms."""
    main = unknowns.pomdp
    if other.sense != main.sense:
        raise InputError(f"its sense is to {other.sense}, and the program's to {main.sense}.")
    if [term.terminal for term in other.terms] != [term.terminal for term in main.terms]:
        raise InputError("a term is terminal in one process and not in another. Rename one.")
    by_age = [term.name for term in unknowns.terms if term.per != "one"]
    if by_age and not np.array_equal(other.timeline.ages, main.timeline.ages):
        raise InputError(
            f"it covers {other.timeline.label}, and the program {main.timeline.label}, epoch by epoch. They must "
            f"agree, since {by_age[0]} changes with {main.timeline.unit}."
        )
    own = Unknowns(other.with_per({term.name: term.per for term in unknowns.terms}), unknowns.names)
    if by_age and own.spans != unknowns.spans:
        raise InputError("its age groups differ from the program's.")
    return own
