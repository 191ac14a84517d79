"""The sets of rivals that are found by an exact search: all schedules, all closed-loop policies, and users' own."""

import time
from abc import ABC, abstractmethod
from collections.abc import Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pomdp_inverse import round_off
from pomdp_inverse.errors import InputError, located
from pomdp_inverse.forward.adaptive import ClosedLoopSolver, Goal
from pomdp_inverse.forward.counts import require_exact
from pomdp_inverse.forward.graphs import change_gains, likeliest_changes
from pomdp_inverse.forward.mdp import duration, first_allowed
from pomdp_inverse.forward.neighbours import neighbours
from pomdp_inverse.forward.schedules import (
    all_schedules,
    as_schedule,
    count_schedules,
    count_tests,
    mean_counts,
    one_epoch_changes,
    require_finite,
)
from pomdp_inverse.forward.search import ENUMERATE_UP_TO, MAX_LABELS, MAX_WORK, Found, Restrictions, search_schedules
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.policies import Policy, Schedule, as_graph
from pomdp_inverse.process.pomdp import EXACT, POMDP
from pomdp_inverse.process.reading import ScheduleLike
from pomdp_inverse.process.table import Table
from pomdp_inverse.rivals.listed import Rivals, require_idle
from pomdp_inverse.rivals.oracle import Decision, Query, Separation, SeparationOracle, smallest_gaps
from pomdp_inverse.solvers.hull import WorkLimit

Actions = tuple[int, ...]
_LEAST_INITIAL_RIVALS = 200
_MOST_EQUIVALENTS = 50
_MOST_CUT_POINTS = 40
_MOST_CHANGES = 400  # of one node each: ties are counted among these, and the first few have rows from the start
_LEAST_INITIAL_CHANGES, _INITIAL_CHANGES_PER_UNKNOWN = 24, 8
_TESTS_PRICED = 100
_GENERATED_PER_ROUND = 10
_MOST_GENERATED_EQUIVALENTS = 200


@dataclass(frozen=True)
class All(Rivals):
    """Every schedule.

    Args:
        budget: Keep only those that leave the idle action at most so many times.
        search: True forces the search, and False enumeration. By default the number of schedules decides.
        max_labels: How many partial schedules the search keeps per epoch before it merges them more coarsely.

    Raises:
        InputError: If the budget is negative or `max_labels` is below 1.
    """

    budget: int | None = None
    search: bool | None = None
    max_labels: int = MAX_LABELS
    name = "all"
    help = "Every schedule. The default for a schedule."
    depends_on_policy = False

    def __post_init__(self) -> None:
        if (self.budget is not None and self.budget < 0) or self.max_labels < 1:
            raise InputError("The budget cannot be negative, and max_labels must be at least 1.")

    @property
    def description(self) -> str:  # type: ignore[override]
        return "all schedules" if self.budget is None else f"schedules with at most {self.budget} tests"

    def schedules(self, pomdp: POMDP) -> Ints:
        if self.budget == 0:
            return np.full((1, pomdp.horizon), pomdp.idle)
        schedules = all_schedules(pomdp)
        return schedules if self.budget is None else schedules[count_tests(pomdp, schedules) <= self.budget]

    def oracle(self, decision: Decision) -> SeparationOracle:
        if self._is_searched(decision):
            return SearchingOracle(decision, self.budget, self.max_labels)
        return super().oracle(decision)

    def _is_searched(self, decision: Decision) -> bool:
        require_finite(decision.pomdp, "the schedules")
        if self.budget is not None:
            require_idle(decision.pomdp, "A budget of tests")
        if self.search:
            require_exact(decision.pomdp, "The search needs")
        too_many = decision.pomdp.arithmetic == EXACT and count_schedules(decision.pomdp) > ENUMERATE_UP_TO
        is_narrowed = type(self).schedules is not All.schedules  # by a subclass, which the search would not know
        return (too_many if self.search is None else self.search) and self.budget != 0 and not is_narrowed

    def _some_member(self, decision: Decision) -> Policy:
        require_finite(decision.pomdp, "the schedules")
        is_changed = type(self).schedules is not All.schedules or type(self).oracle is not All.oracle  # by a subclass
        return Rivals._some_member(self, decision) if is_changed else decision.designated


class Budget(All):
    """`All` with a budget, under its name in options."""

    name = "budget"
    help = "budget:3 is every schedule with at most three tests."

    @classmethod
    def from_text(cls, argument: str) -> Self:
        return cls(budget=int(argument))


class SearchingOracle(SeparationOracle):
    """All schedules, or all within a budget of tests."""

    def __init__(self, decision: Decision, budget: int | None, max_labels: int) -> None:
        super().__init__(decision)
        self._pomdp, self._budget, self._max_labels = decision.pomdp, budget, max_labels
        self._own = np.array([decision.likeliest_schedule.indices])
        is_schedule = isinstance(decision.designated, Schedule)
        # For a closed-loop policy, its likeliest schedule is a rival like any other.
        self._equivalents = self._own if is_schedule else self._own[:0]
        self._own_as_rival = self._own[:0] if is_schedule else self._own
        self._last_proof: tuple[object, Separation, float] | None = None
        self._is_small = True  # once a search has loaded the compiled kernel, the later ones use it throughout
        self._total = count_schedules(self._pomdp, budget)
        self.count = self._total - len(self._within_budget(self._equivalents))

    @cached_property
    def _neighbours(self) -> Ints:
        changes = one_epoch_changes(self.decision.likeliest_schedule)
        neighbours = self._within_budget(np.vstack([self._own_as_rival, changes]))
        return neighbours if len(neighbours) else np.full_like(self._own, self._pomdp.idle)

    def initial_rivals(self) -> list[Policy]:
        most = max(_LEAST_INITIAL_RIVALS, len(self._pomdp.actions) * len(self.decision.unknowns))
        spread = np.unique(np.linspace(0, len(self._neighbours) - 1, most).round().astype(int))
        return [as_schedule(self._pomdp, row) for row in self._neighbours[spread]]

    def mean_gap(self) -> Floats:
        assert self.count
        counts = mean_counts(self._pomdp, self.decision.belief, self._budget)
        return self.decision.gap_form(counts) * (self._total / self.count)

    def sample_gaps(self, rewards: Floats) -> Floats:
        return self.decision.gaps(self._neighbours, rewards)

    def separate(self, query: Query) -> Separation:
        """The last reply is kept, since finding the ranges begins by asking the same question again."""
        question = (query.rewards.tobytes(), query.skips_equivalent, tuple(query.excluded), query.only_the_best)
        if self._last_proof is not None:
            asked, found, optimality_gap = self._last_proof
            if asked == question and optimality_gap <= query.tolerance:
                return found
        found, optimality_gap = self._search(query)
        self._last_proof = question, found, optimality_gap
        return found

    def _search(self, query: Query) -> tuple[Separation, float]:
        """Also gives how far the bound is below the best schedule that was found."""
        decision, pomdp = self.decision, self._pomdp
        costs, own = _costs(pomdp, query), _own_cost(decision, query)
        known: Found[Ints | None] | None = None
        if query.incumbent is not None and isinstance(query.incumbent[0], Schedule):
            known = Found(np.array(query.incumbent[0].indices), own + query.incumbent[1], -np.inf)
        while True:
            work = WorkLimit(MAX_WORK, query.deadline, self._is_small)
            found = search_schedules(
                pomdp,
                decision.belief,
                costs,
                self._restrictions(query),
                tolerance=query.tolerance,
                max_labels=self._max_labels,
                budget=work,
                known=known,
                good_enough=own + query.enough_gap,
            )
            self.effort += 1 - work.work / MAX_WORK
            self._is_small = work.is_small
            if found.policy is None:
                return Separation([], np.inf), 0.0
            is_skipped = query.skips_equivalent and decision.are_equivalent([as_schedule(pomdp, found.policy)])[0]
            if not is_skipped or len(self._equivalents) > _MOST_EQUIVALENTS:
                break
            self._equivalents = np.vstack([self._equivalents, found.policy])
        rivals: list[Policy] = [as_schedule(pomdp, found.policy)]
        if not query.only_the_best:
            candidates = self._splices(found.policy)
            rivals, _ = smallest_gaps(decision, candidates, decision.gaps(candidates, query.rewards), query)
        return Separation(rivals, found.bound - own - query.tie_break * pomdp.horizon), found.cost - found.bound

    def _restrictions(self, query: Query) -> Restrictions:
        excluded = [rival.indices for rival in query.excluded if isinstance(rival, Schedule)]
        redundant = None
        if query.skips_equivalent:
            excluded += self._equivalents.tolist()
            # A schedule that ties with a relaxed rival has no relaxation of its own, so none may be passed over.
            redundant = None if len(self._own_as_rival) or query.excluded else self._redundant
        return Restrictions(self._budget, np.array(excluded, dtype=np.intp) if excluded else None, redundant)

    def _within_budget(self, schedules: Ints) -> Ints:
        return schedules if self._budget is None else schedules[count_tests(self._pomdp, schedules) <= self._budget]

    def _splices(self, best: Ints) -> Ints:
        """`best`, and the designated schedule with short stretches of it spliced in.

        Distant changes add up almost independently, so a row for each stretch cuts far deeper than one
        row for them all.
        """
        changed = np.flatnonzero(best != self._own[0])
        if not len(changed):
            return self._own_as_rival
        cuts = np.unique(np.linspace(0, len(changed), _MOST_CUT_POINTS).round().astype(int))
        edges, epochs = np.append(changed, len(best))[cuts], np.arange(len(best))
        stretches = [(edges[0], edges[-1])]
        stretches += [(a, b) for width in (1, 2, 3, 4, 6) for a, b in zip(edges, edges[width:], strict=False)]
        spliced = [np.where((epochs >= a) & (epochs < b), best, self._own[0]) for a, b in set(stretches)]
        return self._within_budget(np.array(spliced))

    @cached_property
    def _redundant(self) -> Bools:
        """[epoch, action]: whether taking it in place of the designated action changes nothing at all.

        There can be exponentially many equivalent rivals of this kind, too many to exclude one by one.
        """
        pomdp, own = self._pomdp, self._own[0]
        changes = one_epoch_changes(self.decision.likeliest_schedule)
        same = self.decision.are_equivalent([as_schedule(pomdp, row) for row in changes])
        redundant = np.zeros((pomdp.horizon, len(pomdp.actions)), dtype=bool)
        rows, epochs = np.nonzero(changes != own)
        redundant[epochs, changes[rows, epochs]] = same[rows]
        if self._budget is not None:
            redundant[own != pomdp.idle, pomdp.idle] = False  # it saves a test for later
        mass = self.decision.belief
        for t in range(pomdp.horizon - 1):
            after = mass @ pomdp.moves(t)
            mass = after[own[t]]
            redundant[t] &= np.isclose(after, mass, rtol=1e-14, atol=0).all(axis=1)
        return redundant


class _Latest(list[ClosedLoopSolver]):
    """The last solver, so that the oracles of one problem share its work. It is not sent to other processes."""

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[()]]:
        return _Latest, ()


@dataclass(frozen=True)
class Adaptive(Rivals):
    """Every closed-loop policy.

    Args:
        max_work: The most arithmetic operations for each forward solve. By default only time limits it.
    """

    max_work: float = np.inf
    _latest: _Latest = field(default_factory=_Latest, init=False, repr=False, compare=False)
    name = "adaptive"
    help = "Every closed-loop policy. The default for a closed-loop policy."
    description = "all closed-loop policies"

    def oracle(self, decision: Decision) -> SeparationOracle:
        require_exact(decision.pomdp, "Closed-loop policies need")
        if not (self._latest and self._latest[0].serves(decision.pomdp, decision.belief)):
            self._latest[:] = [ClosedLoopSolver(decision.pomdp, decision.belief)]
        return AdaptiveOracle(decision, self._latest[0], self.max_work)

    def _some_member(self, decision: Decision) -> Policy:
        pomdp = decision.pomdp
        return Table._of(first_allowed(pomdp)[None], pomdp) if pomdp.fully_observed else decision.designated


def no_least_gap(what: str) -> InputError:
    """The error for a margin or an objective that needs the rivals' gaps to stay away from 0."""
    return InputError(
        f"{what} is not defined over closed-loop policies: one that differs only after a history of almost no "
        'probability has almost no gap. Do without it, or take `rivals="one-step"` or `rivals="all"`.'
    )


class AdaptiveOracle(SeparationOracle):
    """Solves the POMDP."""

    reacts = True

    def __init__(self, decision: Decision, solver: ClosedLoopSolver, max_work: float) -> None:
        super().__init__(decision)
        self._solver, self._max_work = solver, max_work

    def separate(self, query: Query) -> Separation:
        pomdp = self.decision.pomdp
        costs = _costs(pomdp, query, spared=pomdp.dynamics.absorbing)  # vectors prune far faster if those are alike
        own = _own_cost(self.decision, query)
        goal = Goal(query.tolerance, query.acceptable, own, own + query.enough_gap, query.deadline, self._max_work)
        if query.only_the_best and pomdp.fully_observed:  # a table is wanted for every state, however seldom met
            goal = replace(goal, tolerance=0.0)
        found = self._solver.best(costs, goal, query.incumbent[0] if query.incumbent else self.decision.designated)
        return Separation([pomdp.policy(found.policy)], found.bound - own - _tie_price(pomdp, query) * duration(pomdp))

    def initial_rivals(self) -> list[Policy]:
        return self._neighbours

    def sample_gaps(self, rewards: Floats) -> Floats:
        decision, pomdp = self.decision, self.decision.pomdp
        if isinstance(decision.designated, Table) or pomdp.timeline.is_endless:
            return decision.gaps(self._neighbours, rewards)
        graph = as_graph(decision.designated, pomdp.observations)
        changes = likeliest_changes(pomdp, decision.belief, graph, _MOST_CHANGES)
        return pomdp.sign * change_gains(pomdp, decision.belief, graph, rewards, changes)

    @cached_property
    def _neighbours(self) -> list[Policy]:
        decision = self.decision
        most = min(max(_LEAST_INITIAL_CHANGES, _INITIAL_CHANGES_PER_UNKNOWN * len(decision.unknowns)), _MOST_CHANGES)
        return [
            decision.pomdp.policy(p) for p in neighbours(decision.pomdp, decision.belief, decision.designated, most)
        ]


def _own_cost(decision: Decision, query: Query) -> float:
    """A forward check must not rest on the counts that the rows come from. Anything else may, which is quicker."""
    value = np.vdot(decision.counts, query.rewards) if query.only_the_best else decision.value(query.rewards)
    return float(decision.pomdp.sign * value)


def _costs(pomdp: POMDP, query: Query, spared: Bools | bool = False) -> Floats:
    """[epoch, action, state], with the price that breaks ties in all states but the `spared` ones."""
    costs = pomdp.stage_costs(query.rewards)
    if query.tie_break:
        costs[:, np.arange(len(pomdp.actions)) != pomdp.idle] += _tie_price(pomdp, query) * np.logical_not(spared)
    return costs


def _tie_price(pomdp: POMDP, query: Query) -> float:
    """Over very many epochs the price of each test is lower, so that their sum stays far within the precision."""
    if pomdp.fully_observed:  # whose solver breaks ties itself
        return 0.0
    return query.tie_break * (min(1, _TESTS_PRICED / duration(pomdp)) if pomdp.timeline.is_endless else 1)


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
        require_finite(decision.pomdp, "the schedules")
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
        while len(rivals) < _GENERATED_PER_ROUND and (rival := self._best(query.rewards, excluded)) is not None:
            excluded.add(rival.indices)
            has_time = time.monotonic() < query.deadline
            may_skip = query.skips_equivalent and has_time and len(self._equivalents) < _MOST_GENERATED_EQUIVALENTS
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
