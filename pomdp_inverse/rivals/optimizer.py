"""The best policy of a set: once, under the known rewards, or again and again as some rewards change."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pomdp_inverse import round_off
from pomdp_inverse.activity import deadline_after, limited_to, searches_get
from pomdp_inverse.errors import InputError, check_precision
from pomdp_inverse.forward.counts import batches, policy_counts
from pomdp_inverse.forward.evaluation import Evaluation, evaluate
from pomdp_inverse.forward.scale import scale_of_contenders, value_scale
from pomdp_inverse.forward.schedules import as_schedule
from pomdp_inverse.forward.search import MAX_LABELS
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.policies import Policy, Schedule, as_graph
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.reading import BeliefsLike
from pomdp_inverse.process.table import Table
from pomdp_inverse.process.unknowns import Unknowns
from pomdp_inverse.rivals.families import Families, FamilyOracle
from pomdp_inverse.rivals.names import RivalsLike, resolve_rivals
from pomdp_inverse.rivals.one_step import NO_WHOLE_POLICIES
from pomdp_inverse.rivals.one_step.base import Deviations
from pomdp_inverse.rivals.oracle import Decision, Query
from pomdp_inverse.rivals.searched import Adaptive, All
from pomdp_inverse.wording import on_closing_a_gap, rounded

_MOST_NODES_NAMED = 500


class Optimizer:
    """Finds the best policy of a set under any values of some rewards, and keeps its work from one call to the next.

    It gives each policy with its *form*: its cost as one coefficient per unknown, and then a constant. In a model
    that maximises, a cost is a negated value.

    Args:
        pomdp: The process.
        rivals: The set, given as for `InverseProgram`.
        belief: The start belief. Of several, the mean cost counts.
        unknown: The terms whose values change. The others keep their known values.
        around: For a set that depends on the designated policy, that policy. It counts as a member too.

    Attributes:
        unknowns: The layout of the unknown rewards.
        oracle: The set's separation oracle, which does the searching.

    Raises:
        InputError: If the set is empty, or an argument does not fit the model.
    """

    def __init__(
        self,
        pomdp: POMDP,
        rivals: RivalsLike = "all",
        belief: BeliefsLike = None,
        *,
        unknown: Iterable[str] = (),
        around: Policy | None = None,
    ) -> None:
        self.unknowns, chosen = Unknowns(pomdp, unknown, may_be_none=True), resolve_rivals(rivals, pomdp)
        self._beliefs = np.array(list(pomdp.beliefs(belief).values()))
        if len(self._beliefs) > 1 and chosen._follow_the_belief(pomdp):
            raise InputError("Policies that act on the belief are ranked from one start belief at a time. Give one.")
        self._known_scale = self.scale(np.zeros(len(self.unknowns)))  # which refuses an overflow
        # An oracle leaves the designated policy out. So designate a member, and weigh it against the reply.
        first = as_schedule(pomdp, np.full(pomdp.horizon, pomdp.idle)) if around is None else around
        decision = Decision("", self.unknowns, self._beliefs.mean(axis=0), first)
        member = chosen._some_member(decision) if around is None else around
        if member is not first:
            decision = Decision("", self.unknowns, decision.belief, member)
        self.oracle, self._has_a_stranger = chosen.oracle(decision), around is not None
        if isinstance(self.oracle, Deviations):
            raise InputError(NO_WHOLE_POLICIES)
        self._found, self._forms = [member], pomdp.sign * self.unknowns.affine(decision.counts[None])
        self._numbers = {str(member): 0}  # of the policies found so far, and of their forms

    @cached_property
    def listed(self) -> tuple[Sequence[Policy], Floats] | None:
        """The whole set and its forms, or None if it is too large to list.

        Those with the fewest tests come first, but a family keeps its own order.
        """
        if isinstance(self.oracle, FamilyOracle) and not self._has_a_stranger:
            return self.oracle.policies, self.unknowns.pomdp.sign * self.oracle.forms
        if not self.oracle.can_list_all:
            return None
        policies = sorted([self.oracle.decision.designated, *self.oracle.all_rivals()], key=self._order)
        return policies, self.forms(policies)

    def forms(self, policies: Sequence[Policy]) -> Floats:
        """The forms [policy, unknown + 1] of any `policies`, as `pomdp.policy` gives them."""
        pomdp, forms = self.unknowns.pomdp, []
        # An exact count is linear in the belief, and one in the dissertation's arithmetics is not.
        beliefs = [self.oracle.decision.belief] if pomdp.arithmetic == EXACT else self._beliefs
        for batch in batches(pomdp, len(policies)):
            counts = [policy_counts(pomdp, belief, policies[batch]) for belief in beliefs]
            forms.append(self.unknowns.affine(np.mean(counts, axis=0)))
        return np.asarray(pomdp.sign * np.vstack([np.empty((0, len(self.unknowns) + 1)), *forms]))

    def scale(self, values: ArrayLike = ()) -> float:
        """A bound on any policy's cost, where each unknown is no larger in size than its entry in `values`.

        Round-off is measured as a share of this. It raises `InputError` if a cost could overflow.
        """
        return value_scale(self.unknowns.pomdp, self._beliefs, self.unknowns.rewards(np.asarray(values, dtype=float)))

    def best(
        self,
        values: ArrayLike = (),
        tolerance: float = 0.0,
        deadline: float | None = None,
        tie_break: float = 0.0,
        acceptable: float = 0.0,
    ) -> tuple[Policy, Floats, float]:
        """Find the best policy of the set.

        Args:
            values: One for each unknown.
            tolerance: How much cheaper a policy that is missed may be.
            deadline: When to settle for a bound, on the clock of `time.monotonic`. By default, at the time limit.
            tie_break: What a test must gain for a search to prefer it to no test.
            acceptable: A wider `tolerance`, which will do if that one is slow to reach.

        Returns:
            The policy; its form; and its optimality gap, which is the most by which another may be cheaper.
        """
        point, decision = np.append(values, 1.0), self.oracle.decision
        is_worth_listing = len(self.unknowns) or decision.pomdp.arithmetic != EXACT
        if is_worth_listing and self.listed is not None:
            policies, forms = self.listed
            costs = forms @ point
            best = int((costs <= costs.min() + max(tolerance, tie_break)).argmax())
            return policies[best], forms[best], 0.0
        costs = self._forms @ point
        own, incumbent = float(costs[0]), int(costs.argmin())
        query = Query(
            self.unknowns.rewards(point[:-1]),
            tolerance=tolerance,
            deadline=deadline_after() if deadline is None else deadline,
            only_the_best=True,
            tie_break=tie_break,
            acceptable=acceptable,
            incumbent=(self._found[incumbent], float(costs[incumbent]) - own) if len(self._found) > 1 else None,
        )
        reply = self.oracle.separate(query)
        numbers = sorted({incumbent, *self._remember(reply.rivals)}, key=lambda n: self._order(self._found[n]))
        costs = self._forms[numbers] @ point
        place = int((costs <= costs.min() + tie_break).argmax())
        if self.oracle.reacts and decision.pomdp.fully_observed:
            place = numbers.index(self._numbers[str(reply.rivals[0])])  # it is the best in the states never met, too
        gap, noise = costs[place] - own - min(reply.bound, 0.0), round_off.FORWARD * (abs(own) + abs(costs[place]))
        return self._found[numbers[place]], self._forms[numbers[place]], float(gap) if gap > noise else 0.0

    def remember(self, policies: Sequence[Policy]) -> Floats:
        """Note some `policies` of the set, and give their forms. A search is quicker once a good policy is known."""
        self._remember(policies)
        return self._forms[[self._numbers[str(policy)] for policy in policies]]

    def _remember(self, policies: Sequence[Policy]) -> list[int]:
        """Their numbers among the policies found so far."""
        named = {str(policy): policy for policy in policies}
        if new := {name: policy for name, policy in named.items() if name not in self._numbers}:
            self._numbers.update(zip(new, itertools.count(len(self._found))))
            self._found += new.values()
            self._forms = np.vstack([self._forms, self.forms(list(new.values()))])
        return [self._numbers[name] for name in named]

    def _order(self, policy: Policy) -> tuple[float, tuple[int, ...]]:
        """Of policies that tie, the one with the fewest tests comes first."""
        if not isinstance(policy, Schedule):
            return 0.5, ()  # after doing nothing, and before any schedule that tests
        return len(policy) - policy.indices.count(self.unknowns.pomdp.idle), policy.indices


def optimize(
    pomdp: POMDP,
    belief: BeliefsLike = None,
    *,
    adaptive: bool | None = None,
    among: RivalsLike | None = None,
    arithmetic: str | None = None,
    max_labels: int = MAX_LABELS,
    time_limit: float | None = None,
    precision: float | None = None,
) -> Evaluation:
    """Find the best policy under the model's known rewards.

    Ties go to the policy that takes the idle action more often.

    Args:
        pomdp: The model.
        belief: One or more start beliefs, as in `POMDP.beliefs`; the model's by default. With several, one policy is
            chosen for its mean value over them.
        adaptive: Whether to search all closed-loop policies, rather than only the schedules.
            By default, only in an MDP or over an infinite horizon. In an MDP the answer is a `Table`.
        among: The set to choose from, such as a family, given as rivals are. It takes the place of all schedules.
        arithmetic: How expectations are computed, as in `POMDP.with_arithmetic`.
        max_labels: How many partial schedules the search keeps per epoch before it starts to approximate. It applies
            only where there are too many schedules to enumerate.
        time_limit: The seconds after which a search approximates in order to finish. By default a search among
            closed-loop policies gets about half a minute, and any other has no limit.
        precision: The optimality gap that counts as none. By default, 1e-8 of the largest value, leaving out
            huge penalties that good policies never pay.

    Returns:
        The best policy found. If a limit prevented a proof, its status is "unverified", and the optimum lies between
        its `value` and its `bound`.

    Raises:
        InputError: A term has no known value, a belief or the arithmetic does not fit, the time limit or the precision
            is not positive, or the values overflow.
    """
    if among is not None and adaptive is not None:
        raise InputError("Give either `among` or `adaptive`, not both.")
    pomdp, deadline = pomdp.with_arithmetic(arithmetic), deadline_after(time_limit)
    pomdp.require_values()
    check_precision(precision)
    if among is None:
        adaptive = pomdp.timeline.is_endless or pomdp.fully_observed if adaptive is None else adaptive
        among = Adaptive() if adaptive else All(max_labels=max_labels)
    among = resolve_rivals(among, pomdp, never=False)
    optimizer = Optimizer(pomdp, among, belief)
    scale = optimizer._known_scale or 1.0
    with limited_to(time_limit), searches_get(0.95):
        best, gap = _search(optimizer, scale, precision, deadline)
        own = float(np.abs(policy_counts(pomdp, optimizer.oracle.decision.belief, [best]) * pomdp.rewards).sum())
        narrower = scale_of_contenders(pomdp, optimizer._beliefs, pomdp.rewards, own)
        if 0 < narrower < scale and gap <= round_off.PRECISION * scale:
            scale = narrower  # a huge penalty that the best policies never pay must not loosen the proof
            best, gap = _search(optimizer, scale, precision, deadline)
    precision = precision or round_off.PRECISION * scale
    result = evaluate(pomdp, best, belief)
    bound = result.value - pomdp.sign * gap
    if pomdp.timeline.is_endless and not isinstance(best, Table) and best.member is None:
        graph = as_graph(best, pomdp.observations)
        result = replace(result, controller=graph._as_controller() if graph.size <= _MOST_NODES_NAMED else None)
    is_proven = pomdp.sign * (result.value - bound) <= precision
    remarks = [] if is_proven else [on_closing_a_gap(1.3 * abs(result.value - bound))]
    if isinstance(among, Families) and pomdp.idle_action:
        gain = pomdp.sign * (result.value - evaluate(pomdp, "never", belief).value)
        remarks += [f"Never testing is better than every member, by {rounded(gain)}."] * (gain > round_off.SAME * scale)
    status = "optimal" if is_proven else "unverified"
    return replace(result, status=status, bound=bound, among=among.description, _remarks=remarks)


def _search(optimizer: Optimizer, scale: float, precision: float | None, deadline: float) -> tuple[Policy, float]:
    """The best policy and its optimality gap, with round-off measured against `scale`."""
    default, tie = round_off.PRECISION * scale, round_off.TIE * scale
    tolerance = min(precision or default, default) / 10 if optimizer.oracle.reacts else tie
    best, _, gap = optimizer.best((), tolerance, deadline, tie, 0.85 * (precision or default))
    return best, gap
