"""The best closed-loop policy. This is the one place that chooses how to find it.

Where the state is seen, the best table is the answer. Otherwise, over a finite horizon the exact backup goes first,
since it is the quickest where the whole value function is simple. Once a step of it becomes dear, the two-sided search
takes over, and keeps its work. An infinite horizon goes to that search at once.
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from pomdp_inverse import activity, round_off
from pomdp_inverse.forward.counts import policy_cost
from pomdp_inverse.forward.exact_backup import solve_exactly
from pomdp_inverse.forward.graphs import trimmed
from pomdp_inverse.forward.mdp import best_table, costs_ahead, duration, greatest_sum, least_to_go
from pomdp_inverse.forward.search import MAX_WORK, Found
from pomdp_inverse.forward.stationary import trimmed_controller
from pomdp_inverse.forward.two_sided.search import TooLarge, TwoSidedSearch
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.process.policies import Policy, PolicyGraph, as_graph, controller_graph, schedule_of
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.process.table import Table
from pomdp_inverse.solvers.hull import WorkLimit

# In the units of a WorkLimit, of which a second holds some five billion.
CHEAP_SOLVE = 6e8
_SLOW = 2e9  # past this, a search settles for the acceptable gap
_LEAST_SLICE = 3e8  # of work in one call, before it may return a policy that is far from proven


@dataclass(frozen=True)
class Goal:
    """When a search may stop.

    Attributes:
        tolerance: The optimality gap that it aims for.
        acceptable: A wider gap, which will do once that proves slow.
        known: The cost of a policy that the caller has. Only a better one matters.
        good_enough: A policy that clearly costs less than this will do for now, with a loose bound.
        deadline: When to give up, on the clock of `time.monotonic`. See also `activity.searches_get`.
        max_work: The most work for this call.
    """

    tolerance: float = 0.0
    acceptable: float = 0.0
    known: float = np.inf
    good_enough: float = -np.inf
    deadline: float = np.inf
    max_work: float = np.inf


class ClosedLoopSolver:
    """Finds the best policy from one start belief, under one set of costs after another."""

    def __init__(self, pomdp: POMDP, belief: Floats) -> None:
        self.pomdp, self.belief = pomdp, belief
        self._search: TwoSidedSearch | None = None

    def serves(self, pomdp: POMDP, belief: Floats) -> bool:
        """Whether that is the same problem, apart from its rewards."""
        own = self.pomdp
        is_same = own.dynamics is pomdp.dynamics and (own.timeline, own.discount) == (pomdp.timeline, pomdp.discount)
        is_same = is_same and (own.idle, own.average) == (pomdp.idle, pomdp.average)
        is_same = is_same and np.array_equal(self.belief, belief) and np.array_equal(own._carried, pomdp._carried)
        return is_same and np.array_equal(own._choice_matters(), pomdp._choice_matters())

    def best(self, costs: Floats, goal: Goal, near: Policy | None = None) -> Found[Policy]:
        """The policy of least cost under `costs` [epoch, action, state]. Its bound is true at any limit.

        Args:
            near: A policy that may well be the best.
        """
        pomdp, belief, is_endless, found = self.pomdp, self.belief, self.pomdp.timeline.is_endless, None
        if pomdp.fully_observed or (is_endless and pomdp.dynamics.revealed is not None):
            return self._by_the_state(costs, goal, near)
        can_back_up = not is_endless and pomdp.dynamics.has_room_for_a_kernel
        if self._search is None and can_back_up:
            budget = WorkLimit(min(goal.max_work, CHEAP_SOLVE), goal.deadline)
            found = solve_exactly(pomdp, belief, costs, goal.tolerance, budget)
        if found is None:
            self._search = self._search or _new_search(pomdp, belief, goal.deadline)
            with activity.searches_get(1):
                goal = replace(goal, deadline=min(goal.deadline, activity.search_deadline()))
            if self._search is not None:
                found = _by_search(self._search, costs, goal)
            elif can_back_up:
                budget = WorkLimit(min(goal.max_work, MAX_WORK), goal.deadline)
                found = solve_exactly(pomdp, belief, costs, goal.tolerance, budget)
        found = found or _greedy(pomdp, belief, costs)
        return Found(
            (trimmed_controller if is_endless else trimmed)(pomdp, belief, found.policy), found.cost, found.bound
        )

    def _by_the_state(self, costs: Floats, goal: Goal, near: Policy | None) -> Found[Policy]:
        pomdp, belief = self.pomdp, self.belief
        best = best_table(pomdp, costs, near._at(0) if isinstance(near, Table) else None, goal.tolerance, goal.deadline)
        error = float(best.gains.max()) * duration(pomdp)
        if pomdp.fully_observed:
            cost = float(belief @ best.costs)
            if error > max(goal.tolerance, round_off.SEARCH * abs(cost)) and time.monotonic() < goal.deadline:
                error = min(error, float(belief @ greatest_sum(pomdp, best.gains)))
            return Found(Table._of(best.choices, pomdp), cost, cost - error)
        # Only the first state is hidden. So there is a node for the first action, and then one for each action.
        first = (costs[0] + costs_ahead(pomdp, 0, best.costs[None])) @ belief
        actions = np.append(first.argmin(), range(len(pomdp.actions)))
        graph = controller_graph(pomdp, actions, 1 + best.choices[0][pomdp.dynamics.revealed][actions])
        return Found(trimmed_controller(pomdp, belief, graph), first.min(), first.min() - error)


def _new_search(pomdp: POMDP, belief: Floats, deadline: float) -> TwoSidedSearch | None:
    """None if the model is too large for it, or if its kernel is still being compiled at the deadline."""
    from pomdp_inverse.solvers.compilation import SEARCH_KERNEL, kernel_by  # which loads Numba

    try:
        return TwoSidedSearch(pomdp, belief, kernel) if (kernel := kernel_by(deadline, SEARCH_KERNEL)) else None
    except TooLarge:
        return None


def _by_search(search: TwoSidedSearch, costs: Floats, goal: Goal) -> Found[PolicyGraph]:
    before = last_valued = search.work
    search.reprice(costs)
    found: list[Found[PolicyGraph]] = []

    def will_do(upper: float, share: float = 0.85) -> bool:
        gap, lead = min(upper, goal.known) - search.lower, goal.good_enough - upper
        aim = max(
            goal.tolerance,
            goal.acceptable if search.work > _SLOW else 0.0,
            (6 if search.is_endless else 3) * search.noise,
        )
        has_had_a_slice = search.work - before > max(_LEAST_SLICE, before / 4)
        return gap <= share * aim or (lead > 0 and gap <= lead * (20 if has_had_a_slice else 0.3))

    def least_cost() -> float:
        """Of the policies so far, with that of the present points."""
        policy = search.found(max(0.1 * goal.tolerance, 0.03 * (search.upper - search.lower)))
        found[:] = [min([policy, *found], key=lambda each: each.cost)]
        return found[0].cost

    while not search.is_stuck and search.work - before < goal.max_work and time.monotonic() < goal.deadline:
        if not search.is_endless and will_do(search.upper):
            break
        # Round a cycle the upper side is only an estimate, and a later policy can be the worse. So they are valued.
        if search.is_endless and (will_do(search.upper) or search.work - last_valued > max(_SLOW, search.work / 8)):
            if will_do(least_cost(), 1.0):
                return replace(found[0], bound=min(search.lower, found[0].cost))
            last_valued = search.work
            search.settle(_LEAST_SLICE, goal.deadline)
        activity.report("Searching closed-loop policies: the optimality gap is {:.3g}", search.upper - search.lower)
        search.refine(goal.deadline)
    cost = least_cost()
    return replace(found[0], bound=min(search.lower, cost))


def _greedy(pomdp: POMDP, belief: Floats, costs: Floats) -> Found[PolicyGraph]:
    """The last resort: the schedule that would be the best at each epoch, if the state were seen from the next on."""
    least, mass, actions = least_to_go(pomdp, costs), belief, []
    for t in range(pomdp.horizon):
        actions.append(int(((costs[t] + costs_ahead(pomdp, t, least)) @ mass).argmin()))
        mass = pomdp.dynamics.moved(t, mass[None], np.array(actions[-1:]))[0]
    graph = as_graph(schedule_of(actions, pomdp), pomdp.observations)
    cost = policy_cost(pomdp, belief, graph, costs)
    return Found(graph, cost, min(cost, float(belief @ least[0])))
