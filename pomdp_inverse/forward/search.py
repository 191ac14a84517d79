"""The exact best schedule without enumeration, by carrying labels forward.

A label is a prefix of actions with its cost so far c and its state distribution x. Whatever follows, the
cost to go from each state lies between L and U, the best and worst that one could do seeing the state.
So label i is at least as good as label j after every continuation when

    c_i - c_j + (x_i - x_j) . (L + U) / 2 + |x_i - x_j| . (U - L) / 2 <= 0.
"""

import time
from dataclasses import dataclass

import numpy as np

from pomdp_inverse.process.arrays import Bools, Floats, Ints
from pomdp_inverse.process.pomdp import POMDP

MAX_LABELS = 1_000
_LABELS_WHEN_LATE = 16
_WORTH_SCIPY = 2_000_000  # operations; below this, its import would cost more than it saves


@dataclass(frozen=True)
class Found:
    """The best schedule found and its cost. No schedule costs less than `bound`."""

    schedule: Ints | None  # None where every schedule is excluded
    cost: float
    bound: float


@dataclass(frozen=True)
class Restrictions:
    """Which schedules a search may return."""

    budget: int | None = None  # the most epochs with an action other than the idle one
    excluded: Ints | None = None  # [schedule, epoch]
    redundant: Bools | None = None  # [epoch, action]: steps off the first excluded schedule that change nothing


def visible_bounds(pomdp: POMDP, costs: Floats) -> tuple[Floats, Floats]:
    """The least and greatest cost to go [epoch + 1, state] for someone who sees the state."""
    least, greatest = np.zeros((2, pomdp.horizon + 1, len(pomdp.states)))
    for t in reversed(range(pomdp.horizon)):
        least[t] = (costs[t] + pomdp.moves(t) @ least[t + 1]).min(axis=0)
        greatest[t] = (costs[t] + pomdp.moves(t) @ greatest[t + 1]).max(axis=0)
    return least, greatest


def search_schedules(
    pomdp: POMDP,
    belief: Floats,
    costs: Floats,
    restrictions: Restrictions | None = None,
    *,
    tolerance: float = 0.0,
    max_labels: int = MAX_LABELS,
    deadline: float = np.inf,
) -> Found:
    """The schedule of least cost under `costs` [epoch, action, state], to within `tolerance`.

    Past `max_labels` or the `deadline`, labels are merged more coarsely. The answer is then still a real
    schedule, and the bound still true, but the two may lie further apart.
    """
    rules = restrictions or Restrictions()
    n_actions = len(pomdp.actions)
    excluded = np.zeros((0, pomdp.horizon), dtype=np.intp) if rules.excluded is None else rules.excluded
    least, greatest = visible_bounds(pomdp, costs)
    middle, radius = (least + greatest) / 2, (greatest - least) / 2
    cost, mass, tests = np.zeros(1), belief[None], np.zeros(1, dtype=np.intp)
    follows = np.ones((1, len(excluded)), dtype=bool)  # [label, excluded schedule]: is it a prefix of that one?
    spends = np.arange(n_actions) != pomdp.idle
    history, error = [], 0.0
    for t in range(pomdp.horizon):
        actions, parents = np.divmod(np.arange(n_actions * len(cost)), len(cost))
        allowed = np.ones(len(actions), dtype=bool)
        if rules.redundant is not None:
            allowed &= ~(follows[parents, 0] & rules.redundant[t, actions])
        cost = (cost + costs[t] @ mass.T).ravel()
        mass = (mass @ pomdp.moves(t)).reshape(len(cost), -1)
        follows = follows[parents] & (excluded[:, t] == actions[:, None])
        tests = tests[parents] + spends[actions]
        if rules.budget is not None:
            allowed &= tests <= rules.budget
        if t == pomdp.horizon - 1:
            allowed &= ~follows.any(axis=1)
        live = np.flatnonzero(allowed)
        if not len(live):
            return Found(None, np.inf, np.inf)
        outlook = cost + mass @ middle[t + 1]
        live = live[np.argsort(outlook[live], kind="stable")]
        excess = _excess(outlook[live], mass[live] * radius[t + 1])
        # A label cannot stand in for another if it has spent more tests, or may end as an excluded schedule.
        if rules.budget is not None and t < pomdp.horizon - 1:
            excess[tests[live, None] > tests[live]] = np.inf
        if len(excluded):
            excess[follows[live].any(axis=1)] = np.inf
        room = max_labels if time.monotonic() < deadline else _LABELS_WHEN_LATE
        kept, loss = _prune(excess, tolerance / pomdp.horizon, room)
        live, error = live[kept], error + loss
        cost, mass, follows, tests = cost[live], mass[live], follows[live], tests[live]
        history.append((parents[live], actions[live]))
    label = int(cost.argmin())
    best, schedule = float(cost[label]), np.empty(pomdp.horizon, dtype=np.intp)
    for t in reversed(range(pomdp.horizon)):
        label, schedule[t] = history[t][0][label], history[t][1][label]
    return Found(schedule, best, min(best, max(best - error, float(belief @ least[0]))))


def _excess(outlook: Floats, spread: Floats) -> Floats:
    """[i, j]: the most that label i can cost above label j, over all continuations."""
    spread = spread[:, (spread != spread[0]).any(axis=0)]
    excess = outlook[:, None] - outlook
    if excess.size * spread.shape[1] > _WORTH_SCIPY:
        from scipy.spatial.distance import cdist

        excess += cdist(spread, spread, "cityblock")
        return excess
    distance = np.empty_like(excess)
    for column in spread.T.copy():
        excess += np.abs(np.subtract(column[:, None], column, out=distance), out=distance)
    return excess


def _prune(excess: Floats, slack: float, room: int) -> tuple[Bools, float]:
    """Labels that cover all the others to within a slack, and the cost that this may lose.

    The labels come best first, and only an earlier one may cover a later one.
    """
    ranks = np.arange(len(excess))
    earlier = ranks[:, None] < ranks
    while True:
        covers = (excess <= slack) & earlier
        kept = np.asarray(~covers.any(axis=0))
        # A label that only dropped labels cover must stay, or the slack would add up along the chain.
        for label in np.flatnonzero(~kept & ~covers[kept].any(axis=0)):
            kept[label] = not covers[kept, label].any()
        surplus = int(kept.sum()) - room
        if surplus <= 0:
            break
        needed = np.sort(np.where(earlier, excess, np.inf)[np.ix_(kept, kept)].min(axis=0))
        needed = needed[np.isfinite(needed)]
        if not len(needed):
            break
        slack = max(1.5 * slack, float(needed[min(surplus, len(needed)) - 1]))
    return kept, float(excess[kept].min(axis=0)[~kept].max(initial=0.0))
