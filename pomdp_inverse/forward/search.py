"""The exact best schedule without enumeration, by carrying labels forward.

A label is a prefix of actions, with its cost so far c and its state distribution x. Whatever follows, it ends with the
cost c + x . v, where v is the rest of the schedule's cost to go from each state. That lies in a box: between L and U,
the best and the worst that one could do seeing the state. So only the labels that are the cheapest for some v in the
box are needed, and those are a lower convex hull.

A first pass keeps few labels. If that had to approximate, its schedule narrows the box for a second, exact pass.
"""

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.forward.mdp import visible_bounds
from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP
from pomdp_inverse.solvers.hull import OverBudget, TooMany, WorkLimit, lower_hull

ENUMERATE_UP_TO = 2**14  # past this many schedules the search is quicker
MAX_LABELS = 20_000  # per epoch
MAX_WORK = 2e11  # in one search: about half a minute
_MOST_ENTRIES = 8_000_000  # in one epoch's candidates, and in all epochs' labels: a few hundred MB at the peak
_LABELS_IN_FIRST_PASS = 100
_LABELS_WHEN_LATE = 16

PolicyT = TypeVar("PolicyT")


@dataclass(frozen=True)
class Found(Generic[PolicyT]):
    """The best policy that a search found, and its cost. No policy costs less than `bound`."""

    policy: PolicyT
    cost: float
    bound: float


FoundSchedule = Found[Ints | None]  # None where every schedule is excluded


@dataclass(frozen=True)
class Restrictions:
    """Which schedules a search may return."""

    budget: int | None = None  # the most epochs with an action other than the idle one
    excluded: Ints | None = None  # [schedule, epoch]
    redundant: Bools | None = None  # [epoch, action]: steps off the first excluded schedule that change nothing


def search_schedules(
    pomdp: POMDP,
    belief: Floats,
    costs: Floats,
    restrictions: Restrictions | None = None,
    *,
    tolerance: float = 0.0,
    max_labels: int = MAX_LABELS,
    budget: WorkLimit | None = None,
    known: FoundSchedule | None = None,
    good_enough: float = -np.inf,
) -> FoundSchedule:
    """The schedule of least cost under `costs` [epoch, action, state], to within `tolerance`.

    Past `max_labels` or the `budget` of work and time, labels are merged more coarsely. The answer is then still a
    real schedule, and the bound still true, but the two may lie further apart.

    Args:
        known: An allowed schedule and its cost, which takes the first pass's place.
        good_enough: The second pass is left out if the first finds a schedule that costs less than this.
    """
    per_label = max(len(pomdp.actions) * (len(pomdp.states) + 4), pomdp.horizon // 4)
    room = max(1, min(max_labels, _MOST_ENTRIES // per_label))
    search = _Search(pomdp, belief, costs, restrictions or Restrictions(), tolerance, budget or WorkLimit(MAX_WORK))
    labels = search.first_labels
    if known is None:
        known, last_exact = search.run(labels, min(room, _LABELS_IN_FIRST_PASS), None)
        if last_exact is None or room <= _LABELS_IN_FIRST_PASS or search.is_late or known.cost < good_enough:
            return known
        labels = last_exact
    found, _ = search.run(labels, room, known)
    return replace(found, bound=min(found.cost, max(found.bound, known.bound)))


@dataclass(eq=False, slots=True)
class _Labels:
    """The labels after some epochs."""

    cost: Floats
    states: Floats  # [label, state]
    tests: Ints | None  # where there is a budget
    follows: Bools | None  # [label, excluded schedule]: whether it is a prefix of that one
    loss: float = 0.0  # the most by which dropping labels has raised the best cost that is still within reach
    steps: list[tuple[Ints, int]] = field(default_factory=list)  # per epoch: each label's candidate, and the parents

    @property
    def epoch(self) -> int:
        return len(self.steps)

    def schedule_of(self, label: int) -> Ints:
        actions = []
        for candidates, n_parents in reversed(self.steps):
            action, label = divmod(int(candidates[label]), n_parents)
            actions.append(action)
        return np.array(actions[::-1], dtype=np.intp)


class _Search:
    def __init__(
        self, pomdp: POMDP, belief: Floats, costs: Floats, rules: Restrictions, tolerance: float, budget: WorkLimit
    ) -> None:
        self._pomdp, self._costs, self._rules, self._budget = pomdp, costs, rules, budget
        self._least, greatest = visible_bounds(pomdp, costs)
        self._widths, self._moves = greatest - self._least, pomdp.all_moves
        self._slack = tolerance / pomdp.horizon
        self._coarse_slack = 0.0  # what the last epoch needed, if that was more
        self.is_late = False
        self._visible_bound = float(belief @ self._least[0])
        tests = None if rules.budget is None else np.zeros(1, dtype=np.intp)
        follows = None if rules.excluded is None or not len(rules.excluded) else np.ones((1, len(rules.excluded)), bool)
        self.first_labels = _Labels(np.zeros(1), belief[None], tests, follows)

    def run(self, labels: _Labels, room: int, known: FoundSchedule | None) -> tuple[FoundSchedule, _Labels | None]:
        """Carry `labels` to the horizon. If that takes an approximation, also return the last labels before it."""
        last_exact, self._coarse_slack = None, 0.0
        labels, ceiling = replace(labels, steps=list(labels.steps)), known.cost if known else np.inf
        for t in range(labels.epoch, self._pomdp.horizon):
            activity.report("Searching schedules: epoch {:,} of {:,}", t + 1, self._pomdp.horizon)
            before, labels = labels, self._advance(labels, room, ceiling)
            if self._coarse_slack and last_exact is None:
                last_exact = replace(before, steps=before.steps[:t])
            if not len(labels.cost):
                break
        best = known or Found(None, np.inf, np.inf)
        if len(labels.cost) and labels.cost.min() < best.cost:
            best = Found(labels.schedule_of(int(labels.cost.argmin())), float(labels.cost.min()), np.inf)
        bound = min(best.cost, max(best.cost - labels.loss, self._visible_bound))
        return replace(best, bound=bound), last_exact

    def _advance(self, labels: _Labels, room: int, ceiling: float) -> _Labels:
        """Extend each label by each action, and prune. Candidate a n + i is label i with the action a."""
        t, n_parents = labels.epoch, len(labels.cost)
        cost = (labels.cost + self._costs[t] @ labels.states.T).ravel()
        states = (labels.states @ self._moves[t]).reshape(len(cost), -1)
        tests, follows, candidates, following = self._restrict(labels)
        floor, width = cost + states @ self._least[t + 1], self._widths[t + 1]
        if ceiling < np.inf:
            candidates, following = (some[floor[some] < ceiling] for some in (candidates, following))
            width = np.minimum(width, _reach(states[candidates], ceiling - floor[candidates]))
        vectors = np.empty((len(cost), len(width) + 1))
        vectors[:, -1] = floor
        np.multiply(states, width, out=vectors[:, :-1])
        kept, loss = self._prune(vectors, candidates, tests, room)
        if len(following):
            kept = np.concatenate([kept, following])
        labels.steps.append((kept.astype(np.int32), n_parents))
        return _Labels(
            cost[kept],
            states.take(kept, axis=0),
            None if tests is None else tests[kept],
            None if follows is None else follows[kept],
            labels.loss + loss,
            labels.steps,
        )

    def _restrict(self, labels: _Labels) -> tuple[Ints | None, Bools | None, Ints, Ints]:
        """Each candidate's tests, and the excluded schedules that it follows; and the allowed candidates, in two lists.

        The second has those that may yet end as an excluded schedule. They can stand in for no other, so all are kept.
        """
        pomdp, rules, t = self._pomdp, self._rules, labels.epoch
        actions, everyone = np.arange(len(pomdp.actions)), np.arange(len(pomdp.actions) * len(labels.cost))
        tests = None
        if rules.budget is not None and labels.tests is not None:
            tests = (labels.tests + (actions != pomdp.idle)[:, None]).ravel()
            everyone = everyone[tests <= rules.budget]
            tests = np.maximum(tests, rules.budget - (pomdp.horizon - 1 - t))  # what is left over is of no use
        if rules.excluded is None or labels.follows is None:
            return tests, None, everyone, everyone[:0]
        follows = (labels.follows & (rules.excluded[:, t] == actions[:, None, None])).reshape(-1, len(rules.excluded))
        if rules.redundant is not None:
            everyone = everyone[~(rules.redundant[t][:, None] & labels.follows[:, 0]).ravel()[everyone]]
        is_following = follows[everyone].any(axis=1)
        return tests, follows, everyone[~is_following], everyone[is_following & (t < pomdp.horizon - 1)]

    def _prune(self, vectors: Floats, candidates: Ints, tests: Ints | None, room: int) -> tuple[Ints, float]:
        """The hull of the candidates, with as small a slack as leaves room for it."""
        slack = max(self._slack, self._coarse_slack / 2)
        while True:
            room = min(room, _LABELS_WHEN_LATE) if self.is_late else room
            try:
                found = self._hull(vectors, candidates, tests, slack, room)
            except OverBudget:
                self.is_late, self._budget = True, replace(self._budget, work=np.inf, deadline=np.inf)
            except TooMany:
                slack = max(4 * slack, 1e-6 * float(np.ptp(vectors[candidates], axis=0).sum()))
            else:
                self._coarse_slack = slack if slack > self._slack else 0.0
                return found

    def _hull(
        self, vectors: Floats, candidates: Ints, tests: Ints | None, slack: float, room: int
    ) -> tuple[Ints, float]:
        """With a budget of tests, a label can stand in only for those that have spent at least as many."""
        groups = [candidates]
        if tests is not None:
            groups = [candidates[tests[candidates] == spent] for spent in np.unique(tests[candidates])]
        kept, loss = candidates[:0], 0.0
        for group in groups:
            together = np.concatenate([kept, group]) if len(kept) else group
            chosen, lost = lower_hull(vectors.take(together, axis=0), "box", slack, self._budget, room, len(kept))
            kept, loss = together[chosen], max(loss, lost)
        return kept, loss


def _reach(states: Floats, headroom: Floats) -> Floats:
    """[state]: how far above L a cost to go can lie, if it is to add less than its `headroom` to some label."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray((headroom[:, None] / states).max(axis=0, initial=0.0))
